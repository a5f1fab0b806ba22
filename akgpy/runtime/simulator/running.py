"""Runs the launches of a program in order, with the contract of a CPU's executable."""

from collections.abc import Sequence

import numpy as np

from akgpy.errors import CompilerBugError
from akgpy.ir.dtypes import INT64, Array
from akgpy.ir.graph import Check
from akgpy.runtime.simulator.counts import Counts
from akgpy.runtime.simulator.native import Library
from akgpy.runtime.simulator.translation import Signature, signature, translated
from akgpy.schedule.device import ALIGNMENT, DeviceCode, DeviceKernel, GridLaunch, Pointer


class Simulator:
    """``main`` and ``setup`` take dense arrays. They return 0, or the number of a failed check plus 1.

    With ``checking``, a bad access raises CompilerBugError, and ``counts`` describes each launch of each
    kernel that the latest call has run.
    """

    def __init__(self, code: DeviceCode, *, checking: bool = False) -> None:
        self._code, self._checking = code, checking
        self._signatures = {name: signature(name, text) for name, text in code.functions.items()}
        for kernel in code.setup + code.kernels:
            for launch in kernel.launches:
                _verify_launch(launch, self._signatures.get(launch.function))
        self._library = Library(translated(code), checking=checking)
        self.counts: tuple[tuple[Counts, ...], ...] = ()

    def main(self, *arrays: Array) -> int:
        return self._call(self._code.kernels, arrays)

    def setup(self, *arrays: Array) -> int:
        return self._call(self._code.setup, arrays)

    def _call(self, kernels: Sequence[DeviceKernel], arrays: Sequence[Array]) -> int:
        given = [_bytes_of(k, array) for k, array in enumerate(arrays)]
        pointers = [p for kernel in kernels for launch in kernel.launches for p in launch.pointers]
        for pointer in pointers + [witness for kernel in kernels for _, witness in kernel.checks]:
            _verify_pointer(pointer, given)
        memory = [*map(_aligned, given)]
        failure = self._run(kernels, memory)
        for k in {pointer.argument for pointer in pointers if pointer.written}:
            if memory[k] is not given[k]:
                given[k][:] = memory[k]
        if failure is None:
            return 0
        number, witness = failure
        given[-1][: INT64.itemsize].view(INT64)[0] = witness
        return number + 1

    def _run(self, kernels: Sequence[DeviceKernel], memory: Sequence[Array]) -> tuple[int, int] | None:
        """Stop at the first check that fails, and return its number and its witness."""
        addresses = [block.ctypes.data for block in memory]
        self.counts = ()
        for kernel in kernels:
            counts = tuple(
                self._library.run(launch, self._signatures[launch.function], addresses)
                for launch in kernel.launches
            )
            if self._checking:
                self.counts += (counts,)
            for number, at in kernel.checks:
                witness = int(memory[at.argument][at.offset : at.offset + INT64.itemsize].view(INT64)[0])
                if witness != Check.PASSED:
                    return number, witness
        return None


def _bytes_of(argument: int, array: Array) -> Array:
    if not array.flags.c_contiguous:
        raise CompilerBugError(f"argument {argument} of the simulator is not dense")
    return array.reshape(-1).view(np.uint8)


def _aligned(block: Array) -> Array:
    if block.ctypes.data % ALIGNMENT == 0:
        return block
    spare = np.empty(block.size + ALIGNMENT, np.uint8)
    copy = spare[-spare.ctypes.data % ALIGNMENT :][: block.size]
    copy[:] = block
    return copy


def _verify_launch(launch: GridLaunch, head: Signature | None) -> None:
    """A device would refuse these."""
    name = launch.function
    if head is None:
        raise CompilerBugError(f"{name} is launched, but has no text")
    if len(launch.pointers) != len(head.parameters):
        raise CompilerBugError(f"{name} takes {len(head.parameters)} pointers, not {len(launch.pointers)}")
    if not 0 < launch.threads <= head.most_threads:
        raise CompilerBugError(f"{name} takes 1 to {head.most_threads} threads, not {launch.threads}")
    if not 0 < launch.blocks < 2**31:
        raise CompilerBugError(f"{name} cannot be launched with {launch.blocks} blocks")


def _verify_pointer(pointer: Pointer, given: Sequence[Array]) -> None:
    if not 0 <= pointer.argument < len(given):
        raise CompilerBugError(f"{pointer} names none of the {len(given)} arguments")
    block = given[pointer.argument]
    if not 0 <= pointer.offset <= pointer.offset + pointer.nbytes <= block.size:
        raise CompilerBugError(f"{pointer} does not lie within its argument of {block.size} bytes")
    if pointer.written and not block.flags.writeable:
        raise CompilerBugError(f"{pointer} is written, but its argument is read-only")

"""An NPU's program on the simulator, behind the entry points that a CPU's code has."""

import functools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from akgpy.errors import AkgError
from akgpy.hwmodels import Hardware
from akgpy.ir.dtypes import INT64, Array
from akgpy.ir.graph import Check
from akgpy.runtime.executable import Executable, Needs, as_bytes
from akgpy.runtime.npu import rules
from akgpy.runtime.npu.chip import Chip
from akgpy.runtime.npu.executing import execute
from akgpy.runtime.npu.memories import Bytes
from akgpy.runtime.npu.stream import Fault, Stream
from akgpy.runtime.npu.timeline import Timeline
from akgpy.runtime.program import Kernel
from akgpy.schedule.npu.kernels import NpuCode, PipedKernel
from akgpy.schedule.npu.listing import kernel_text
from akgpy.tiling import TilePlan


def executable(code: NpuCode, *, simulate: bool) -> Executable:
    hardware, schedule, inputs = code.hardware, code.schedule, code.inputs
    constants, has_checks = tuple(map(as_bytes, code.constants)), any(x.checks for x in schedule.kernels)
    needs = Needs(constants, schedule.kept_bytes, schedule.arena_bytes, 1, has_checks)
    chip, outputs = Chip(hardware), range(inputs, inputs + code.outputs)

    def run(kernels: Sequence[PipedKernel], *arrays: Array) -> int:
        if not simulate:
            raise AkgError(
                f"{hardware.name} is an NPU, and akgpy drives no such device; compile with simulate=True to "
                "run the program on the simulator"
            )
        given = outputs.stop + len(constants) + (bool(needs.kept_bytes) and kernels is schedule.kernels)
        flat = (array.reshape(-1).view(np.uint8) for array in arrays)
        arguments = [Bytes(x, is_written=k < given and k not in outputs) for k, x in enumerate(flat)]
        if failed := _run(kernels, chip, arguments):
            return failed
        for k in outputs if kernels is schedule.kernels else ():
            if not np.all(arguments[k].written):
                raise Fault(f"unwritten: the program leaves bytes of output {k - inputs} as they were")
        return 0

    main, setup = (functools.partial(run, kernels) for kernels in (schedule.kernels, schedule.setup))
    return Executable(main, setup if needs.kept_bytes else None, needs, np.asarray)


def _run(kernels: Sequence[PipedKernel], chip: Chip, arguments: Sequence[Bytes]) -> int:
    for kernel in kernels:
        for stage in (stage for launch in kernel.launches for stage in launch):
            rules.check(stream := Stream(stage.code), chip)
            execute(stream, chip, stage.places, arguments)
        for number, place in kernel.checks:
            arena = arguments[place.argument]
            if (witness := int(arena.view(place.offset, INT64, (), (), writes=False))) != Check.PASSED:
                arena.view(0, INT64, (), (), writes=True)[...] = witness
                return number + 1
    return 0


def piped_kernel(tiles: TilePlan, kernel: PipedKernel, hardware: Hardware) -> Kernel:
    codes = [stage.code for launch in kernel.launches for stage in launch]

    def tir() -> str:
        from akgpy.codegen.npu import emit_core

        return "\n\n".join(str(emit_core(code).script()) for code in codes)

    arithmetic: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for (_, kind, dtype), count in (item for code in codes for item in code.arithmetic.items()):
        arithmetic[kind][dtype] += count
    return Kernel(
        tiles,
        functools.partial(kernel_text, kernel),
        tir,
        arithmetic={kind: dict(counts) for kind, counts in arithmetic.items()},
        _timeline=lambda: Timeline(kernel, Chip(hardware)),
    )

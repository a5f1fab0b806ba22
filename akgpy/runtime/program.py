"""A compiled graph as users call it."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal, Protocol, TypeVar

import numpy as np

from akgpy.errors import AkgError
from akgpy.ir.dtypes import BFLOAT16, INT64, Array
from akgpy.ir.graph import Check, Graph
from akgpy.runtime import allocator, kept, profiling
from akgpy.runtime.arguments import (
    accepted,
    as_array,
    element_strides,
    is_addressable,
    overlapping,
)
from akgpy.runtime.executable import Demand, Executable
from akgpy.runtime.gpu.nvrtc import Usage
from akgpy.runtime.linking import CpuCode
from akgpy.runtime.npu.timeline import Timeline
from akgpy.runtime.simulator import Counts
from akgpy.runtime.threads import run_on_cores
from akgpy.schedule.device import DeviceCode, GridLaunch
from akgpy.schedule.npu.kernels import NpuCode
from akgpy.tiling import TilePlan

Layouts = tuple[tuple[int, tuple[int, ...]], ...]  # (input, strides) for each input that is not dense
Code = CpuCode | DeviceCode | NpuCode
Simulate = bool | Literal["check"]

_T = TypeVar("_T")
_MOST_VARIANTS = 64  # of layouts or of shapes; older ones are read from the disk cache again


@dataclass(frozen=True, eq=False)
class Kernel:
    """One group of the fusion plan. Its text is made when it is first asked for."""

    tiles: TilePlan
    _source: Callable[[], str] = field(repr=False)
    _assembly: Callable[[], str] = field(repr=False)
    launches: tuple[GridLaunch, ...] = ()  # on a GPU
    _usage: Callable[[], tuple[Usage, ...]] = field(default=tuple, repr=False)
    #: On an NPU, the operations by the kind of their unit ("matrix", "vector" or "scalar") and by dtype.
    arithmetic: Mapping[str, Mapping[str, int]] = field(default_factory=dict, repr=False)
    _timeline: Callable[[], Timeline] | None = field(default=None, repr=False)

    @cached_property
    def source(self) -> str:
        """For a CPU the TIR that TVM compiles, for a GPU CUDA text, and for an NPU a listing."""
        return self._source()

    @cached_property
    def assembly(self) -> str:
        """For a GPU this is SASS, and for an NPU the TIR that issues its instructions."""
        return self._assembly()

    @cached_property
    def usage(self) -> tuple[Usage, ...]:
        """What NVRTC reports for each of ``launches``."""
        return self._usage()

    @cached_property
    def timeline(self) -> Timeline:
        """Of an NPU's kernel on the simulator. It is the same for all data, so it needs no call."""
        if self._timeline is None:
            raise AkgError("only an NPU's kernel has a timeline; compile for one, as in hardware='ascend910'")
        return self._timeline()


class Compilation(Protocol):
    """A graph compiled for one layout of its inputs."""

    @property
    def executable(self) -> Executable: ...
    @property
    def kernels(self) -> tuple[Kernel, ...]: ...
    @property
    def checks(self) -> tuple[Check, ...]: ...
    @property
    def timed(self) -> profiling.Timed: ...
    @property
    def demand(self) -> Demand: ...
    @property
    def cache_entries(self) -> Sequence[str]: ...
    @property
    def code(self) -> Code: ...
    @property
    def simulate(self) -> Simulate: ...


class Program:
    """``program(*inputs, out=None)`` gives a tuple of outputs, and writes the graph's updates in place.

    Strided inputs are read where they are, by code that is compiled on the first call with that layout.
    A plan holds only for dense inputs, so with ``dense_only`` others are copied.
    """

    _largest_held_arena = 1 << 20  # a larger one goes back to the allocator, whose microseconds it hides
    #: Given this program and a call's inputs and destinations, another that should take them, or None.
    _detour: Callable[["Program", Sequence[Any]], "Program | None"] | None = None
    _proviso: str | None = None  # what it assumes of its arguments, and leaves to ``jit`` to check

    def __init__(
        self,
        graph: Graph,
        constants: Collection[int],
        compile_for: Callable[[Mapping[int, tuple[int, ...]]], Compilation],
        *,
        dense_only: bool = False,
    ) -> None:
        self._declare(graph)
        self._compile_for, self._dense_only = compile_for, dense_only
        self._dense = compile_for({})
        self._needs = self._dense.executable.needs  # which builds the code now, and not in the first call
        self._variants: dict[Layouts, Compilation] = {}
        self._constants, self._kept = sorted(constants), kept.Latest()
        self._arenas: dict[Compilation, tuple[Array, ...]] = {}  # a call takes it out while it runs
        self._is_plain = all(t.dtype != BFLOAT16 for t in graph.inputs + graph.outputs)

    def _declare(self, graph: Graph) -> None:
        """What the arguments are, however the program runs."""
        self._graph, self._supplied = graph, dict[int, Any]()
        self._inputs = [(k, t.shape, t.dtype) for k, t in enumerate(graph.inputs)]
        self._outputs = [
            (np.empty if t.nbytes < allocator.SMALLEST_KEPT else allocator.empty, t.shape, t.dtype)
            for t in graph.outputs
        ]
        self._written = [graph.inputs.index(target) for target, _ in graph.updates]
        self._names = [f"argument {k} ({t.origin})" for k, t in enumerate(graph.inputs)]
        self._names += [f"out[{k}]" for k in range(len(graph.outputs))]

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        return self._dense.kernels

    @property
    def peak_bytes(self) -> int:
        """The planned peak of its temporaries and of every core's scratch."""
        return self._needs.arena_bytes

    @property
    def counts(self) -> tuple[tuple[Counts, ...], ...]:
        """What the simulator counted in the latest call: for each kernel, a record for each launch."""
        counts: tuple[tuple[Counts, ...], ...] | None = self._dense.executable.counts()
        if counts is None:
            raise AkgError(
                f"{self._graph.name} has no counts; compile it for a GPU with simulate='check', and call it"
            )
        return counts

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, from which ``akgpy.load_program`` makes this program again without compiling."""
        from akgpy.artefacts.saving import save_program

        self._require_no_proviso("save")
        save_program(self, path)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Writes a CPU's program as the C library ``libNAME.so``, with ``NAME.h`` beside it. Needs ``cc``."""
        from akgpy.artefacts.native import export_library

        self._require_no_proviso("export")
        export_library(self, path)

    def _require_no_proviso(self, method: str) -> None:
        if self._proviso:
            raise AkgError(f"{method}: this program of {self._graph.name} is right only while {self._proviso}")

    def _supply(self, values: Mapping[int, Any]) -> None:
        """Copies of these inputs stand in for them in calls that leave them out."""
        for k, value in values.items():
            self._supplied[k] = accepted(
                value, self._graph.inputs[k], f"the constant {self._graph.inputs[k].origin}"
            ).copy()

    def _completed(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        count, rest = len(self._graph.inputs), iter(inputs)
        if len(inputs) + len(self._supplied) != count:
            raise AkgError(
                f"{self._graph.name} takes {count - len(self._supplied)} arguments, not {len(inputs)}"
            )
        return tuple(self._supplied[k] if k in self._supplied else next(rest) for k in range(count))

    def __call__(self, *inputs: Any, out: Any = None) -> tuple[Array, ...]:
        if len(inputs) != len(self._inputs):
            inputs = self._completed(inputs)
        if out is None and self._is_plain:
            for k, shape, dtype in self._inputs:  # zip and a comprehension would each add a tenth to a call
                x = inputs[k]
                if type(x) is not np.ndarray or x.dtype is not dtype or x.shape != shape or not x.flags.carray:
                    break
            else:
                if not self._written or not overlapping(inputs, self._written):
                    arrays = [*inputs]
                    for empty, shape, dtype in self._outputs:
                        arrays.append(empty(shape, dtype))
                    outputs = tuple(arrays[len(inputs) :])
                    self._run(self._dense, arrays, inputs)
                    return outputs
        return self._call_with_care(inputs, out)

    def _call_with_care(self, inputs: Sequence[Any], out: Any) -> tuple[Array, ...]:
        """Arrays that a kernel cannot take as they are go through a copy: all inputs are read as they
        were before the call, and what is written lands in the order of the arguments.
        """
        graph, count, destinations = self._graph, len(inputs), self._destinations(out)
        if self._detour and (other := self._detour(self, (*inputs, *destinations))):
            return other(*inputs, out=out)
        written = [*self._written, *range(count, count + len(destinations))]
        arguments = zip((*inputs, *destinations), graph.inputs + graph.outputs, self._names, strict=False)
        given = [accepted(x, t, name, written=k in written) for k, (x, t, name) in enumerate(arguments)]
        tangled = overlapping(given, written) if written else set()
        if tangled:
            self._refuse_shared_updates(
                overlapping([given[k] for k in self._written], range(len(self._written)))
            )

        arrays = []
        for k, (x, t) in enumerate(zip(given, graph.inputs + graph.outputs, strict=False)):
            usable = is_addressable(x, written=k in written) and not (k in tangled and k in written)
            if k < count:
                usable = usable and (x.flags.c_contiguous or not self._dense_only)
                arrays.append(x if usable else x.astype(t.dtype, order="C"))
            else:  # a failed check must leave it untouched
                usable = usable and x.flags.c_contiguous and not self._needs.has_checks
                arrays.append(x if usable else allocator.empty(t.shape, t.dtype))
        arrays += [empty(shape, dtype) for empty, shape, dtype in self._outputs[len(destinations) :]]

        layouts = tuple(
            (k, element_strides(x)) for k, x in enumerate(arrays[:count]) if not x.flags.c_contiguous
        )
        compilation = (
            remembered(self._variants, layouts, lambda: self._compile_for(dict(layouts)))
            if layouts
            else self._dense
        )
        self._run(compilation, [*map(compilation.executable.export, arrays)], given)
        for k in written:
            if arrays[k] is not given[k]:
                given[k][...] = arrays[k]
        return tuple(as_array(x, "out") for x in destinations) or tuple(arrays[count:])

    def _refuse_shared_updates(self, updates: Collection[int]) -> None:
        if updates:
            names = " and ".join(self._graph.inputs[self._written[k]].origin for k in sorted(updates))
            raise AkgError(f"{names} share memory and are each written, so one would undo the other; use jit")

    def _run(self, compilation: Compilation, arrays: list[Any], inputs: Sequence[Array]) -> None:
        executable = compilation.executable
        needs = executable.needs
        arrays += needs.constants
        arena: tuple[Array, ...] = ()
        if needs.arena_bytes:
            spare = self._arenas.pop(compilation, None)
            arena = spare or (allocator.empty((needs.arena_bytes // INT64.itemsize,), INT64),)
        if executable.setup is not None:
            fill = partial(_set_up, executable, arrays, arena)
            constants = [inputs[k] for k in self._constants]
            arrays.append((kept.keeper.get() or self._kept).block(compilation, constants, fill))
        arrays += arena
        profile = profiling.active.get()
        main = executable.main if profile is None else partial(profile.call, compilation.timed)
        failed = main(*arrays) if needs.cores == 1 else run_on_cores(main, arrays, needs.cores)
        if not failed and 0 < needs.arena_bytes <= self._largest_held_arena and compilation is self._dense:
            self._arenas[compilation] = arena
        if failed:
            raise self._failure(compilation.checks[failed - 1], arrays[-1][0])

    def _run_in(self, room: Array, inputs: Sequence[Any], outputs: Sequence[Array]) -> None:
        """For dense arrays and a graph without checks. It keeps nothing, and takes no memory but ``room``."""
        compilation = self._dense
        executable, needs = compilation.executable, compilation.executable.needs
        assert room.nbytes >= needs.kept_bytes + needs.arena_bytes, "the room was planned for other code"
        blocks = room[: needs.kept_bytes], room[needs.kept_bytes : needs.kept_bytes + needs.arena_bytes]
        arrays = [*map(executable.export, (*inputs, *outputs)), *needs.constants]
        arrays += [block.view(INT64) for block in blocks if block.size]
        profile = profiling.active.get()
        main = executable.main if profile is None else partial(profile.call, compilation.timed)
        for entry in filter(None, (executable.setup, main)):
            entry(*arrays) if needs.cores == 1 else run_on_cores(entry, arrays, needs.cores)

    def _failure(self, check: Check, witness: int) -> AkgError:
        return failure(check, witness)

    def _destinations(self, out: Any) -> Sequence[Any]:
        if out is None:
            return ()
        destinations = out if isinstance(out, tuple | list) else (out,)
        if len(destinations) != len(self._outputs):
            raise AkgError(f"out: {self._graph.name} has {len(self._outputs)} outputs, not {len(destinations)}")
        return destinations

    def __repr__(self) -> str:
        return f"<Program {self._graph.name!r}>"


def _set_up(executable: Executable, arrays: Sequence[Any], arena: Sequence[Array]) -> Array:
    assert executable.setup is not None
    needs = executable.needs
    block = allocator.empty((needs.kept_bytes // INT64.itemsize,), INT64)
    if needs.cores == 1:
        executable.setup(*arrays, block, *arena)
    else:
        run_on_cores(executable.setup, (*arrays, block, *arena), needs.cores)
    return block


def failure(check: Check, witness: int) -> AkgError:
    return AkgError(failure_text(check, witness))


def failure_text(check: Check, witness: object) -> str:
    return f"{check.witness.origin or 'an operator'}: {check.subscript.complaint(witness)}"


def remembered(known: dict[Any, _T], key: Any, make: Callable[[], _T], most: int = _MOST_VARIANTS) -> _T:
    found = known.get(key)
    if found is None:
        found = known[key] = make()
        for old in list(known)[:-most]:
            known.pop(old, None)
    return found


def as_simulate(value: object, *, has_simulator: bool, name: str) -> Simulate:
    if not isinstance(value, bool) and not (isinstance(value, str) and value == "check"):
        raise AkgError(f"simulate must be False, True or 'check', not {value!r}")
    if value and not has_simulator:
        raise AkgError(
            f"simulate: {name} is a CPU, and only GPUs and NPUs are simulated; "
            "leave the option out, or name one, as in hardware='a100'"
        )
    return value if isinstance(value, bool) else "check"

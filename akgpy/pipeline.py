"""The way from a graph to a program. Each stage is a function of the one before.

All back ends share the stages up to the fusion plan; each is a subclass of ``_Stages`` that adds the rest.
Stages are computed on demand: after a hit in the disk cache none runs until someone asks for the
kernels. ``AKGPY_DEBUG=1`` skips the cache and prints every stage.
"""

from __future__ import annotations

import functools
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NoReturn, TypeVar

from akgpy import hwmodels, progress
from akgpy.errors import AkgError
from akgpy.fusion.inlining import Given
from akgpy.fusion.layouts import Layout
from akgpy.fusion.plan import FusionPlan, plan_fusion
from akgpy.fusion.saved import plan_dict, saved_mode, with_tiles
from akgpy.ir.constants import as_keys, constant_inputs
from akgpy.ir.graph import Check, Graph, OpenGraph
from akgpy.ranges.family import Family, Limits, Values
from akgpy.ranges.opened import OpenProgram
from akgpy.rewrite.options import Mode, Rewrite, Search, as_mode
from akgpy.runtime import cache, linking
from akgpy.runtime.executable import Executable, Needs, as_bytes
from akgpy.runtime.gpu import records
from akgpy.runtime.gpu.kernels import cuda_kernel
from akgpy.runtime.gpu.program import DeviceProgram
from akgpy.runtime.gpu.simulation import simulated
from akgpy.runtime.npu import simulation as npu
from akgpy.runtime.profiling import Timed
from akgpy.runtime.program import Kernel, Program
from akgpy.schedule.device import DeviceCode
from akgpy.schedule.gpu.target import for_cuda, runs_cuda
from akgpy.schedule.launches import Launch, Schedule
from akgpy.schedule.npu.listing import kernel_text
from akgpy.schedule.npu.program import schedule_pipes
from akgpy.schedule.program import build_schedule
from akgpy.tiling.files import read_plan
from akgpy.tiling.machine import Machine, machine

Simulate = bool | Literal["check"]

_T = TypeVar("_T")


def compile(
    graph: Graph | OpenGraph,
    *,
    hardware: str | os.PathLike[str] | hwmodels.Hardware = "host",
    threads: int | None = None,
    simulate: Simulate = False,
    rewrite: Rewrite = "basic",
    constants: Iterable[int | str] | Mapping[Any, Any] | None = None,
    plan: object = None,
    ranges: Mapping[str, tuple[int, int]] | None = None,
    **unknown: Any,
) -> Program:
    """Fuse, tile and compile ``graph`` for ``hardware``, to run on ``threads`` cores (default: all).

    With ``simulate=True`` a GPU's or an NPU's program runs on the CPU; with ``"check"`` each of a GPU's
    accesses is also checked and counted, as an NPU's always are. ``constants`` has the names or positions of
    inputs whose values do not change between calls. If it maps them to their values, calls may leave those
    inputs out. ``plan`` is a saved or edited plan, or its path, whose tile sizes replace the solver's.
    ``ranges`` has the least and the greatest value of some open extents, by their names. ``rewrite`` says how
    far to look for a cheaper formula: "none", "basic", "search", or an ``akgpy.Search``.
    """
    if unknown:
        raise AkgError(
            f"there is no option {next(iter(unknown))!r}; "
            "the options are hardware, threads, simulate, rewrite, constants, plan and ranges"
        )
    chip = hwmodels.load(hardware)
    backend, target = _backend(chip, threads)
    if not isinstance(simulate, bool) and not (isinstance(simulate, str) and simulate == "check"):
        raise AkgError(f"simulate must be False, True or 'check', not {simulate!r}")
    if simulate and not backend.has_simulator:
        raise AkgError(
            f"simulate: {chip.name} is a CPU, and only GPUs and NPUs are simulated; "
            "leave the option out, or name one, as in hardware='a100'"
        )
    saved, mode = None if plan is None else read_plan(plan), as_mode(rewrite)
    if saved:
        mode = saved_mode(mode, *saved)
    if isinstance(graph, OpenGraph):
        if saved:
            raise AkgError("a plan is for one set of extents; compile graph.bind(shapes) with it")
        keys = as_keys(constants)
        constant_inputs(graph.example, keys)  # refuses wrong names now
        bound = functools.partial(
            compile, hardware=chip, threads=threads, simulate=simulate, rewrite=mode, constants=keys
        )
        can_open = backend is _CpuStages and not isinstance(mode, Search)  # a search needs the extents
        program: Program = OpenProgram(graph, bound, ranges, can_open=can_open)
        graph = graph.example
    elif ranges:
        raise AkgError("ranges: the graph has no open extents; leave the option out")
    elif isinstance(graph, Graph):
        program = backend.program(
            _Request(graph, chip, target, constant_inputs(graph, constants), saved, simulate, mode)
        )
    else:
        raise AkgError(f"compile takes a graph from akgpy.trace or akgpy.load, not a {type(graph).__name__}")
    if isinstance(constants, Mapping):
        program._supply({k: value for key, value in constants.items() for k in constant_inputs(graph, key)})
    return program


def compile_family(build: Callable[[Values], Graph], limits: Limits, **options: Any) -> Family:
    """The programs for ``build(values)``, for all values of some symbols. ``options`` are those of ``compile``.

    ``limits`` has each symbol's least and greatest value, or None for no greatest.
    """
    searches = isinstance(as_mode(options.get("rewrite", "basic")), Search)
    exact = 0 if runs_on_host(**options) and options.get("plan") is None and not searches else None
    return Family(build, limits, functools.partial(compile, **options), exact)


def runs_on_host(
    hardware: str | os.PathLike[str] | hwmodels.Hardware = "host", threads: int | None = None, **_: Any
) -> bool:
    """Whether programs with these options are for a CPU."""
    return _backend(hwmodels.load(hardware), threads)[0] is _CpuStages


def _backend(chip: hwmodels.Hardware, threads: int | None) -> tuple[type[_Stages], Machine]:
    """The back end for a tree, and the machine that it plans with."""
    found = machine(chip, threads)
    if found.staging is None:
        return _CpuStages, found
    if runs_cuda(found):
        return _CudaStages, for_cuda(found)
    return _NpuStages, found


@dataclass(frozen=True, slots=True)
class _Request:
    graph: Graph
    chip: hwmodels.Hardware
    machine: Machine
    constants: frozenset[int]
    saved: tuple[Mapping[str, Any], str] | None  # a plan, and where it is from
    simulate: Simulate
    rewrite: Mode


class _Stages(ABC):
    """TVM is imported inside the methods, since that takes seconds and planning does not need it."""

    has_simulator: ClassVar[bool]
    executable: Executable

    def __init__(self, request: _Request, strides: Mapping[int, tuple[int, ...]]) -> None:
        self.request, self.strides = request, strides
        _shown("graph", request.graph)

    @classmethod
    @abstractmethod
    def program(cls, request: _Request) -> Program: ...

    @functools.cached_property
    def plan(self) -> FusionPlan:
        request = self.request
        given = Given({k: Layout(steps) for k, steps in self.strides.items()}, request.constants)
        plan = plan_fusion(request.graph, request.machine, given, request.rewrite)
        return _shown("fusion plan", with_tiles(plan, *request.saved) if request.saved else plan)

    @property
    def checks(self) -> tuple[Check, ...]:
        return self.plan.graph.checks

    @functools.cached_property
    def timed(self) -> Timed:
        raise AkgError(
            f"profile: {self.request.graph.name} is not for a CPU, and only a CPU's kernels are timed"
        )

    def _key(self, target: str) -> str:
        """No text stands for a user's rule, and a search that runs out of time may end elsewhere next time.

        So the rewritten graph is in the key where there are such rules, or the code must match the plan.
        """
        request, mode = self.request, self.request.rewrite
        is_unsure = isinstance(mode, Search) and (mode.rules or request.machine.staging or request.saved)
        return cache.key(
            [
                str(request.graph),
                str(self.plan.graph) if is_unsure else repr(mode),
                repr([sorted(self.strides.items()), sorted(request.constants)]),
                repr(request.machine),
                repr(request.saved and plan_dict(self.plan)),
                target,
            ]
        )


class _CpuStages(_Stages):
    """Plan, schedule, TIR, and LLVM's machine code."""

    has_simulator = False

    def __init__(self, request: _Request, strides: Mapping[int, tuple[int, ...]]) -> None:
        from akgpy.codegen import target

        super().__init__(request, strides)
        self.processor = target.processor(request.chip.target)
        if obstacle := target.why_not_runnable(self.processor):
            self._parts(1, timed=False)[0]()
            refuse, needs = functools.partial(_refuse, obstacle), self._needs()
            self.executable = Executable(refuse, refuse if needs.kept_bytes else None, needs)
        else:
            self.executable = self._built(timed=False)

    def _built(self, *, timed: bool) -> Executable:
        name = self._key(self.processor.identity + " timed" * timed)
        if not _debugging() and (found := cache.load(name)):
            return found
        with progress.shown(self.request.graph.name):
            whole = functools.cache(functools.partial(self._parts, timed=timed))
            return cache.store(name, lambda most: whole(1 if _debugging() else most), self._needs())

    def _parts(self, most: int, *, timed: bool) -> list[linking.Part]:
        from akgpy.codegen import module

        def built(emit: Callable[[], Any]) -> Any:
            return module.build(_shown("TIR", emit()), self.processor)

        emitters = module.emit_parts(self.schedule, self.processor, most, timed=timed)
        return [functools.cache(functools.partial(built, emit)) for emit in emitters]

    @functools.cached_property
    def timed(self) -> Timed:
        from akgpy.codegen import target

        if obstacle := target.why_not_runnable(self.processor):
            _refuse(obstacle)
        kernels = [(self.plan.flow.operators(group.nests), group.seconds) for group in self.plan.groups]
        return Timed(self.request.graph.name, self._built(timed=True).main, kernels)

    @classmethod
    def program(cls, request: _Request) -> Program:
        compile_for = functools.partial(cls, request)
        return Program(request.graph, request.constants, compile_for, dense_only=bool(request.saved))

    @functools.cached_property
    def schedule(self) -> Schedule:
        return _shown("schedule", build_schedule(self.plan))

    @functools.cached_property
    def kernels(self) -> tuple[Kernel, ...]:
        return tuple(
            Kernel(
                group.tiles,
                functools.partial(self._text, launch, False),
                functools.partial(self._text, launch, True),
            )
            for group, launch in zip(self.plan.groups, self.schedule.launches, strict=True)
        )

    def _text(self, launch: Launch, assembly: bool) -> str:
        from akgpy.codegen import module

        tir = module.emit_module(replace(self.schedule, launches=(launch,), setup=()), self.processor)
        return module.assembly(tir, self.processor) if assembly else str(tir.script())

    def _needs(self) -> Needs:
        constants = tuple(map(as_bytes, self.plan.program.constants))
        cores = max((launch.cores for launch in self.schedule.launches + self.schedule.setup), default=1)
        return Needs(constants, self.schedule.kept_bytes, self.schedule.arena_bytes, cores, bool(self.checks))


class _CudaStages(_Stages):
    """Plan, and CUDA text with its launches. NVRTC or the simulator takes the text at the first call."""

    has_simulator = True

    def __init__(self, request: _Request) -> None:
        super().__init__(request, {})
        name = f"{self._key('cuda')}.json"
        stored = None if _debugging() else cache.load_bytes(name)
        self.code = records.decoded(stored) if stored else self._generated()
        if not stored:
            cache.store_bytes(name, records.encoded(self.code))
        self.executable = simulated(self.code, checking=request.simulate == "check")

    @classmethod
    def program(cls, request: _Request) -> Program:
        stages = cls(request)
        if request.simulate:
            return Program(request.graph, request.constants, lambda _: stages, dense_only=True)
        return DeviceProgram(request.graph, request.constants, stages, stages.code)

    def _generated(self) -> DeviceCode:
        from akgpy.codegen.cuda.module import device_code

        code = device_code(self.plan)
        _shown("CUDA", code.source)
        return code

    @functools.cached_property
    def kernels(self) -> tuple[Kernel, ...]:
        pairs = zip(self.plan.groups, self.code.kernels, strict=True)
        return tuple(cuda_kernel(group.tiles, self.code, kernel) for group, kernel in pairs)


class _NpuStages(_Stages):
    """Plan, and each core's instructions. TVM compiles their loops when the simulator first needs them."""

    has_simulator = True

    def __init__(self, request: _Request) -> None:
        super().__init__(request, {})
        self.schedule = schedule_pipes(self.plan)
        for kernel in self.schedule.setup + self.schedule.kernels if _debugging() else ():
            _shown("instructions", kernel_text(kernel))
        self.executable = npu.executable(
            self.plan, self.schedule, request.chip, simulate=bool(request.simulate)
        )

    @classmethod
    def program(cls, request: _Request) -> Program:
        stages = cls(request)
        return Program(request.graph, request.constants, lambda _: stages, dense_only=True)

    @functools.cached_property
    def kernels(self) -> tuple[Kernel, ...]:
        pairs = zip(self.plan.groups, self.schedule.kernels, strict=True)
        return tuple(npu.piped_kernel(group.tiles, kernel, self.request.chip) for group, kernel in pairs)


def _refuse(obstacle: str, *_: object) -> NoReturn:
    raise AkgError(f"this program cannot run here: {obstacle}; compile it with hardware='host'")


def _debugging() -> bool:
    return os.environ.get("AKGPY_DEBUG", "0") not in ("", "0")


def _shown(title: str, stage: _T) -> _T:
    if _debugging():
        print(f"==== {title}\n{stage}", file=sys.stderr)
    return stage

"""The way from a graph to code. Each stage is a function of the one before.

All back ends share the stages up to the fusion plan; each is a subclass of ``_Stages`` that adds the rest.
Stages are computed on demand: after a hit in the disk cache none runs until someone asks for the
kernels. ``AKGPY_DEBUG=1`` skips the cache and prints every stage.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import logging
import os
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, NoReturn, TypeVar

from akgpy import hwmodels, progress, words
from akgpy.errors import AkgError
from akgpy.fusion.inlining import Given
from akgpy.fusion.layouts import Layout
from akgpy.fusion.plan import FusionPlan, plan_fusion, prepared_for_chunks
from akgpy.fusion.saved import plan_dict, with_tiles
from akgpy.fusion.steering import Steering
from akgpy.fusion.workloads import Workload, steered, uses_in
from akgpy.ir.graph import Check, Graph
from akgpy.rewrite.options import Mode, Search
from akgpy.runtime import cache, linking
from akgpy.runtime.database import Database, Key
from akgpy.runtime.executable import Demand, Executable, Needs, as_bytes
from akgpy.runtime.gpu import records
from akgpy.runtime.gpu.kernels import cuda_kernel
from akgpy.runtime.gpu.program import gpu_program
from akgpy.runtime.gpu.simulation import simulated
from akgpy.runtime.npu import simulation as npu
from akgpy.runtime.profiling import Timed
from akgpy.runtime.program import Kernel, Program, Simulate
from akgpy.schedule.device import DeviceCode
from akgpy.schedule.gpu.program import GridSchedule, schedule_grids
from akgpy.schedule.gpu.target import for_cuda, runs_cuda
from akgpy.schedule.launches import Launch, Schedule
from akgpy.schedule.npu.kernels import NpuCode, PipedSchedule
from akgpy.schedule.npu.listing import kernel_text
from akgpy.schedule.npu.program import schedule_pipes
from akgpy.schedule.program import build_schedule
from akgpy.tiling.machine import Machine, machine

_T = TypeVar("_T")
_STALE = "%s has plans for %d kernels of %s, but for other hardware, threads or releases; tune it again"


def backend_for(chip: hwmodels.Hardware, threads: int | None) -> tuple[type[_Stages], Machine]:
    """The back end for a tree, and the machine that it plans with."""
    found = machine(chip, threads)
    if found.staging is None:
        return _CpuStages, found
    if runs_cuda(found):
        return _CudaStages, for_cuda(found)
    return _NpuStages, found


@dataclass(frozen=True)
class Compiler:
    """The options that hold for a graph and for each of its pieces."""

    chip: hwmodels.Hardware
    threads: int | None
    simulate: Simulate
    rewrite: Mode

    @property
    def machine(self) -> Machine:
        return backend_for(self.chip, self.threads)[1]

    @property
    def is_for_gpu(self) -> bool:
        return runs_cuda(self.machine)

    @property
    def device_bytes(self) -> int | None:
        return None if self.machine.staging is None else self.chip.memory.capacity

    @property
    def for_merging(self) -> Compiler:
        """States of chunks lie in main memory, and merge there."""
        return self if self.machine.staging is None else Compiler(hwmodels.load("host"), 1, False, "basic")

    def tuning_key(self, workload: Workload) -> Key:
        processor = ""
        if self.machine.staging is None:
            from akgpy.codegen import target

            processor = target.processor(self.chip.target).identity
        hardware = hashlib.sha256(f"{words.steady(self.machine)} {processor}".encode()).hexdigest()
        return Key(workload.key, hardware[:32], cache.key([])[:32])

    def stages(self, request: Request) -> _Stages:
        return backend_for(self.chip, self.threads)[0](request, {})

    def _of_piece(self, graph: Graph) -> _Stages:
        """A search has had its turn with the whole graph."""
        own = replace(self, rewrite="basic") if isinstance(self.rewrite, Search) else self
        return own.stages(Request(graph, own))

    def prepared(self, graph: Graph) -> Graph:
        return prepared_for_chunks(graph, self.machine, self.rewrite)

    def demand(self, graph: Graph) -> Demand:
        """Choosing chunks asks for dozens, so another process finds them in the cache."""
        stages = self._of_piece(graph)
        if stored := cache.load_bytes(name := f"{stages.key('demand')}.json"):
            return Demand(*json.loads(stored))
        cache.store_bytes(name, json.dumps(stages.demand).encode())
        return stages.demand

    def program(self, graph: Graph) -> Program:
        return self._of_piece(graph).program(dense_only=True)


@dataclass(frozen=True, slots=True)
class Request:
    graph: Graph
    compiler: Compiler
    constants: frozenset[int] = frozenset()
    saved: tuple[Mapping[str, Any], str] | None = None  # a plan, and where it is from
    database: str | os.PathLike[str] | None = None
    planned: FusionPlan | None = None  # by a search, whose many candidates stay out of the cache


class _Stages(ABC):
    """TVM is imported inside the methods, since that takes seconds and planning does not need it."""

    has_simulator: ClassVar[bool]

    def __init__(self, request: Request, strides: Mapping[int, tuple[int, ...]]) -> None:
        self.request, self.compiler, self.strides = request, request.compiler, strides
        _shown("graph", request.graph)

    @abstractmethod
    def program(self, *, dense_only: bool) -> Program: ...

    @property
    @abstractmethod
    def demand(self) -> Demand: ...

    @property
    def cache_entries(self) -> Sequence[str]:
        return ()

    @property
    def simulate(self) -> Simulate:
        return self.compiler.simulate

    @functools.cached_property
    def _given(self) -> Given:
        return Given({k: Layout(steps) for k, steps in self.strides.items()}, self.request.constants)

    @functools.cached_property
    def _analytic(self) -> FusionPlan:
        return plan_fusion(self.request.graph, self.compiler.machine, self._given, self.compiler.rewrite)

    @functools.cached_property
    def steering(self) -> Steering:
        """What the database has for the graph's workloads."""
        found, stale = Steering(), 0
        if self.request.database is not None:
            with contextlib.closing(Database(self.request.database)) as database:
                for use in uses_in(self._analytic, self._given):
                    if winner := database.winner(key := self.compiler.tuning_key(use.workload)):
                        found |= use.lifted(winner.steering)
                    else:
                        stale += database.has_other_winners(key)
            if stale:
                logging.getLogger("akgpy").warning(_STALE, database.name, stale, self.request.graph.name)
        return found

    @functools.cached_property
    def plan(self) -> FusionPlan:
        request = self.request
        plan = request.planned or self._analytic
        plan = steered(plan, self._given, self.steering) if self.steering else plan
        return _shown("fusion plan", with_tiles(plan, *request.saved) if request.saved else plan)

    @property
    def _is_cached(self) -> bool:
        return not _debugging() and self.request.planned is None

    @property
    def checks(self) -> tuple[Check, ...]:
        return self.plan.graph.checks

    @functools.cached_property
    def timed(self) -> Timed:
        raise AkgError(
            f"profile: {self.request.graph.name} is not for a CPU, and only a CPU's kernels are timed"
        )

    def key(self, target: str) -> str:
        """No text stands for a user's rule, and a search that runs out of time may end elsewhere next time.

        So the rewritten graph is in the key where there are such rules, or the code must match the plan.
        """
        request, mode, target_machine = self.request, self.compiler.rewrite, self.compiler.machine
        is_unsure = isinstance(mode, Search) and (mode.rules or target_machine.staging or request.saved)
        return cache.key(
            [
                str(request.graph),
                str(self.plan.graph) if is_unsure else repr(mode),
                repr([sorted(self.strides.items()), sorted(request.constants), request.graph.is_checked]),
                words.steady(target_machine),
                repr(request.saved and plan_dict(self.plan)),
                repr(self.steering),
                target,
            ]
        )


class _CpuStages(_Stages):
    """Plan, schedule, TIR, and LLVM's machine code."""

    has_simulator = False

    def __init__(self, request: Request, strides: Mapping[int, tuple[int, ...]]) -> None:
        from akgpy.codegen import target

        super().__init__(request, strides)
        self.processor = target.processor(self.compiler.chip.target)
        self._obstacle = target.why_not_runnable(self.processor)

    @functools.cached_property
    def cache_entries(self) -> Sequence[str]:
        return (self.key(self.processor.identity),)

    @functools.cached_property
    def _cached(self) -> Executable | None:
        return None if self._obstacle or not self._is_cached else cache.load(*self.cache_entries)

    @property
    def demand(self) -> Demand:
        needs = self._cached.needs if self._cached else self._needs
        return Demand(needs.kept_bytes + needs.arena_bytes, needs.seconds)

    @functools.cached_property
    def executable(self) -> Executable:
        if self._obstacle:
            self._parts(1, timed=False)[0]()
            refuse = functools.partial(_refuse, self._obstacle)
            return Executable(refuse, refuse if self._needs.kept_bytes else None, self._needs)
        return self._cached or self._built(self.cache_entries[0], timed=False)

    def _built(self, name: str, *, timed: bool) -> Executable:
        if self.request.planned is not None:
            return cache.unstored(functools.partial(self._parts, timed=timed), self._needs)
        with progress.shown(self.request.graph.name):
            whole = functools.cache(functools.partial(self._parts, timed=timed))
            return cache.store(name, lambda most: whole(1 if _debugging() else most), self._needs)

    def _parts(self, most: int, *, timed: bool) -> list[linking.Part]:
        from akgpy.codegen import llvm, module

        def built(emit: Callable[[], Any]) -> Any:
            return llvm.build(_shown("TIR", emit()), self.processor)

        emitters = module.emit_parts(self.schedule, self.processor, most, timed=timed)
        return [functools.cache(functools.partial(built, emit)) for emit in emitters]

    @property
    def code(self) -> linking.CpuCode:
        parts, found = (
            functools.partial(self._parts, timed=False),
            self._is_cached and cache.stored(*self.cache_entries),
        )
        image, needs = found or (linking.image(parts, Path(tempfile.gettempdir())), self._needs)
        processor = self.processor
        return linking.CpuCode(
            processor.triple, processor.cpu, (*sorted(processor.features),), image, needs, parts
        )

    @functools.cached_property
    def timed(self) -> Timed:
        if self._obstacle:
            _refuse(self._obstacle)
        kernels = [(self.plan.flow.operators(group.nests), group.seconds) for group in self.plan.groups]
        name = self.key(f"{self.processor.identity} timed")
        return Timed(
            self.request.graph.name,
            ((self._is_cached and cache.load(name)) or self._built(name, timed=True)).main,
            kernels,
        )

    def program(self, *, dense_only: bool) -> Program:
        def compile_for(strides: Mapping[int, tuple[int, ...]]) -> _CpuStages:
            return _CpuStages(self.request, strides) if strides else self

        return Program(self.request.graph, self.request.constants, compile_for, dense_only=dense_only)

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
        from akgpy.codegen import llvm, module

        tir = module.emit_module(replace(self.schedule, launches=(launch,), setup=()), self.processor)
        return llvm.assembly(tir, self.processor) if assembly else str(tir.script())

    @functools.cached_property
    def _needs(self) -> Needs:
        constants, schedule = tuple(map(as_bytes, self.plan.program.constants)), self.schedule
        cores = max((launch.cores for launch in schedule.launches + schedule.setup), default=1)
        sizes = schedule.kept_bytes, schedule.arena_bytes
        return Needs(constants, *sizes, cores, bool(self.checks), self.plan.seconds)


class _CudaStages(_Stages):
    """Plan, and CUDA text with its launches. NVRTC or the simulator takes the text at the first call."""

    has_simulator = True

    @functools.cached_property
    def cache_entries(self) -> Sequence[str]:
        return (f"{self.key('cuda')}.json",)

    @functools.cached_property
    def _cached(self) -> DeviceCode | None:
        stored = None if not self._is_cached else cache.load_bytes(*self.cache_entries)
        return records.decoded(stored) if stored else None

    @functools.cached_property
    def schedule(self) -> GridSchedule:
        return schedule_grids(self.plan)

    @property
    def demand(self) -> Demand:
        if code := self._cached:
            return Demand(code.kept_bytes + code.arena_bytes, code.seconds)
        return Demand(self.schedule.kept_bytes + self.schedule.arena_bytes, self.plan.seconds)

    @functools.cached_property
    def code(self) -> DeviceCode:
        if self._cached:
            return self._cached
        from akgpy.codegen.cuda.module import device_code

        code = device_code(self.plan, self.schedule)
        _shown("CUDA", code.source)
        if self.request.planned is None:
            cache.store_bytes(self.cache_entries[0], records.encoded(code))
        return code

    @functools.cached_property
    def executable(self) -> Executable:
        return simulated(self.code, checking=self.simulate == "check")

    def program(self, *, dense_only: bool) -> Program:
        return gpu_program(self.request.graph, self.request.constants, self, self.code)

    @functools.cached_property
    def kernels(self) -> tuple[Kernel, ...]:
        pairs = zip(self.plan.groups, self.code.kernels, strict=True)
        return tuple(cuda_kernel(group.tiles, self.code, kernel) for group, kernel in pairs)


class _NpuStages(_Stages):
    """Plan, and each core's instructions. TVM compiles their loops when the simulator first needs them."""

    has_simulator = True

    @functools.cached_property
    def schedule(self) -> PipedSchedule:
        schedule = schedule_pipes(self.plan)
        for kernel in schedule.setup + schedule.kernels if _debugging() else ():
            _shown("instructions", kernel_text(kernel))
        return schedule

    @property
    def demand(self) -> Demand:
        return Demand(self.schedule.kept_bytes + self.schedule.arena_bytes, self.plan.seconds)

    @property
    def code(self) -> NpuCode:
        graph, constants = self.plan.graph, tuple(self.plan.program.constants)
        return NpuCode(self.compiler.chip, self.schedule, constants, len(graph.inputs), len(graph.outputs))

    @functools.cached_property
    def executable(self) -> Executable:
        return npu.executable(self.code, simulate=bool(self.simulate))

    def program(self, *, dense_only: bool) -> Program:
        return Program(self.request.graph, self.request.constants, lambda _: self, dense_only=True)

    @functools.cached_property
    def kernels(self) -> tuple[Kernel, ...]:
        pairs = zip(self.plan.groups, self.schedule.kernels, strict=True)
        return tuple(npu.piped_kernel(group.tiles, kernel, self.compiler.chip) for group, kernel in pairs)


def _refuse(obstacle: str, *_: object) -> NoReturn:
    raise AkgError(f"this program cannot run here: {obstacle}; compile it with hardware='host'")


def _debugging() -> bool:
    return os.environ.get("AKGPY_DEBUG", "0") not in ("", "0")


def _shown(title: str, stage: _T) -> _T:
    if _debugging():
        print(f"==== {title}\n{stage}", file=sys.stderr)
    return stage

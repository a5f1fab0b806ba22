"""A CPU's stages: plan, schedule, TIR, and LLVM's machine code."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from akgpy import progress
from akgpy.backends.stages import Request, Stages, debugging, shown
from akgpy.errors import AkgError
from akgpy.runtime import cache, linking
from akgpy.runtime.executable import Demand, Executable, Needs, as_bytes
from akgpy.runtime.profiling import Timed
from akgpy.runtime.program import Kernel, Program
from akgpy.schedule.launches import Launch, Schedule
from akgpy.schedule.program import build_schedule


class CpuStages(Stages):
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
            return cache.store(name, lambda most: whole(1 if debugging() else most), self._needs)

    def _parts(self, most: int, *, timed: bool) -> list[linking.Part]:
        from akgpy.codegen import llvm, module

        def built(emit: Callable[[], Any]) -> Any:
            return llvm.build(shown("TIR", emit()), self.processor)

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
        def compile_for(strides: Mapping[int, tuple[int, ...]]) -> CpuStages:
            return CpuStages(self.request, strides) if strides else self

        return Program(self.request.graph, self.request.constants, compile_for, dense_only=dense_only)

    @functools.cached_property
    def schedule(self) -> Schedule:
        return shown("schedule", build_schedule(self.plan))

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


def _refuse(obstacle: str, *_: object) -> NoReturn:
    raise AkgError(f"this program cannot run here: {obstacle}; compile it with hardware='host'")

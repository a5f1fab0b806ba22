"""Schedules a fusion plan: a routine for each nest, and a place for each buffer."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from akgpy.fusion.nests import Nest
from akgpy.fusion.plan import FusionPlan, Group
from akgpy.fusion.slices import Part, Slices
from akgpy.ir.dtypes import as_dtype
from akgpy.ir.graph import Tensor
from akgpy.ir.statements import buffer
from akgpy.poly.slices import live_counts
from akgpy.poly.tiles import once_each
from akgpy.schedule.buffers import Buffers, interface, place_buffers
from akgpy.schedule.launches import Call, Launch, Schedule, SliceLoop, Step
from akgpy.schedule.locations import BETWEEN_CORES, Location
from akgpy.schedule.nest import NestSchedule, schedule_nest
from akgpy.schedule.passes import Opening, Routine
from akgpy.tiling.machine import Machine
from akgpy.tiling.problem import ALIGNMENT, round_up

_BYTE = as_dtype("uint8")


@dataclass(frozen=True)
class _Scheduled:
    """A part's routines, with the buffers that they take in this order."""

    work: Routine | SliceLoop
    tasks: int
    outside: Sequence[Tensor]
    kept: Sequence[Tensor] = ()
    partials: Sequence[Tensor] = ()
    scratch: Sequence[Tensor] = ()
    setup: Routine | SliceLoop | None = None
    merge: Routine | None = None  # takes no scratch
    has_siblings: bool = False  # in its launch, which other cores may run

    @cached_property
    def _scratch_offsets(self) -> list[int]:
        """Where each scratch buffer starts in a task's block, and where the last one ends."""
        return [0, *itertools.accumulate(round_up(t.nbytes, ALIGNMENT) for t in self.scratch)]

    @property
    def _pitch(self) -> int:
        return self._scratch_offsets[-1] + BETWEEN_CORES * (self.tasks > 1 or self.has_siblings)

    @property
    def buffers(self) -> Buffers:
        """The first scratch buffer stands for the blocks of all tasks."""
        passing = {t: t.nbytes for t in self.partials}
        passing |= dict.fromkeys(self.scratch[:1], self._pitch * self.tasks)
        return Buffers(self.outside, {t: t.nbytes for t in self.kept}, passing)

    def scratch_from(self, start: Location) -> tuple[Location, ...]:
        offsets = self._scratch_offsets[:-1]
        return tuple(replace(start, offset=start.offset + offset, per_task=self._pitch) for offset in offsets)


def build_schedule(plan: FusionPlan, known: dict[Hashable, NestSchedule] | None = None) -> Schedule:
    """Nests that are alike share their routines, through ``known``."""
    known = {} if known is None else known
    groups = plan.setup + plan.groups
    scheduled = {
        part: replace(
            _nest(part, plan, known) if isinstance(part, Nest) else _slices(part, plan, known),
            has_siblings=len(group.nests) > 1 and plan.machine.cores > 1,
        )
        for group in groups
        for part in group.nests
    }
    places, *sizes = place_buffers(plan, {part: own.buffers for part, own in scheduled.items()})
    setup, launches = list[Launch](), list[Launch]()
    for group in groups:
        packing, launch = _launch(group, scheduled.__getitem__, places, plan)
        setup += packing
        (setup if group in plan.setup else launches).append(launch)
    return Schedule(tuple(launches), tuple(setup), *sizes)


def _launch(
    group: Group, scheduled: Callable[[Part], _Scheduled], places: dict[Hashable, Location], plan: FusionPlan
) -> tuple[list[Launch], Launch]:
    """The launches that pack a group's constants, and its own."""
    packing, calls, merges = [], [], []
    for part, core in zip(group.nests, _first_cores(group.nests, plan.machine), strict=True):
        own = scheduled(part)
        shared = (*(places[t] for t in own.outside), *(places[part, t] for t in (*own.kept, *own.partials)))
        scratch = own.scratch_from(places[part, own.scratch[0]]) if own.scratch else ()
        calls.append(Call(own.work, shared + scratch, own.tasks, core))
        packing += [Launch((Call(own.setup, shared + scratch),))] if own.setup else []
        merges += [Call(own.merge, shared)] if own.merge else []
    written = {tensor for part in group.nests for tensor in part.targets}
    checks = tuple((k, places[t]) for k, t in enumerate(plan.program.witnesses) if t in written)
    return packing, Launch(tuple(calls), tuple(merges), checks)


def _nest(nest: Nest, plan: FusionPlan, known: dict[Hashable, NestSchedule]) -> _Scheduled:
    outside, key = interface(nest, plan)
    if (symbols := plan.program.symbols) is not None:
        outside.append((symbols,))
    if key not in known:
        known[key] = schedule_nest(nest, outside, plan.machine, Opening(symbols, plan.program.pitches))
    own = known[key]
    buffers = [same[0] for same in outside]
    return _Scheduled(own.work, own.tasks, buffers, own.kept, own.partials, own.scratch, own.setup, own.merge)


def _slices(slices: Slices, plan: FusionPlan, known: dict[Hashable, NestSchedule]) -> _Scheduled:
    """Each step is a program of its own. They take turns in one arena per core."""
    schedules = [build_schedule(step.plan, known) for step in slices.steps]
    outside = [*slices.sources, *slices.targets]
    kept = {k: buffer(inner.kept_bytes, _BYTE) for k, inner in enumerate(schedules) if inner.kept_bytes}
    arena = buffer(max(1, *(inner.arena_bytes for inner in schedules)), _BYTE)
    scratch = [*slices.states, arena]
    position = {tensor: k for k, tensor in enumerate([*outside, *kept.values(), *scratch])}

    def steps(launches: Callable[[Schedule], Sequence[Launch]]) -> tuple[Step, ...]:
        return tuple(
            Step(
                tuple(call for launch in launches(inner) for call in launch.calls + launch.merges),
                tuple(position[t] for t in (*step.buffers, *([kept[k]] if k in kept else []), arena)),
            )
            for k, (step, inner) in enumerate(zip(slices.steps, schedules, strict=True))
        )

    work = SliceLoop(slices.loops(), steps(lambda s: s.launches), len(slices.shape))
    if plan.program.symbols is not None:
        counts = live_counts([step.counts for step in slices.steps])
        work = replace(work, counts=counts, symbols=position[plan.program.symbols])
    setup = SliceLoop(once_each(len(schedules)), steps(lambda s: s.setup), 0) if kept else None
    return _Scheduled(work, slices.tasks, outside, list(kept.values()), (), scratch, setup)


def _first_cores(nests: Sequence[Part], machine: Machine) -> list[int]:
    """Where each nest's tasks start. Nests of a single task go, longest first, to the idlest core."""
    cores = [0] * len(nests)
    single = [k for k, nest in enumerate(nests) if nest.tasks == 1]
    busy = [0.0] * machine.cores
    for k in sorted(single, key=lambda k: -nests[k].tiles.seconds):
        cores[k] = busy.index(min(busy))
        busy[cores[k]] += nests[k].tiles.seconds
    launches_anyway = len(single) < len(nests)
    return cores if launches_anyway or sum(busy) - max(busy) > machine.launch else [0] * len(nests)

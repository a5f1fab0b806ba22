"""A whole program: which routine each core calls in each launch, and where every buffer lives."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import islpy as isl

from akgpy.ir.affine import Affine
from akgpy.schedule.locations import Location
from akgpy.schedule.passes import Routine


@dataclass(frozen=True, slots=True)
class Call:
    """Task t of the routine runs on the core ``first_core + t``."""

    routine: Routine | SliceLoop
    locations: tuple[Location, ...]
    tasks: int = 1
    first_core: int = 0


@dataclass(frozen=True, slots=True)
class Step:
    """A small program that one core runs on one slice."""

    calls: tuple[Call, ...]
    arguments: tuple[int, ...]  # which of the loop's locations each of its own arguments is


@dataclass(frozen=True, eq=False)
class SliceLoop:
    loops: isl.AstNode  # over the slices of the task ``core``; statement k is ``steps[k]``
    steps: tuple[Step, ...]
    rank: int  # the number of a slice's coordinates
    counts: Mapping[str, Affine] = field(default_factory=dict)  # the other parameters of the loops
    symbols: int = 0  # which of its locations has the symbols that those need


@dataclass(frozen=True, slots=True)
class Launch:
    calls: tuple[Call, ...]
    merges: tuple[Call, ...] = ()  # run on one core, afterwards
    checks: tuple[tuple[int, Location], ...] = ()  # those that it decides: their numbers, and their witnesses

    @property
    def cores(self) -> int:
        return max(call.first_core + call.tasks for call in self.calls)


@dataclass(frozen=True, slots=True)
class Schedule:
    launches: tuple[Launch, ...]
    setup: tuple[Launch, ...]  # these fill the kept block, from constants alone
    arguments: int  # with the kept block and the arena, unless they are empty
    kept_bytes: int
    arena_bytes: int

    def __str__(self) -> str:
        lines = [f"arena: {self.arena_bytes} bytes; kept between calls: {self.kept_bytes} bytes"]
        for title, launches in (("setup", self.setup), ("kernel", self.launches)):
            for number, launch in enumerate(launches):
                lines.append(f"{title} {number} on {launch.cores} cores")
                lines += [f"  {line}" for call in launch.calls + launch.merges for line in _lines(call)]
        return "\n".join(lines)


def _lines(call: Call) -> Iterator[str]:
    yield f"{call.tasks} tasks from core {call.first_core}"
    yield from (f"  {line}" for line in call.routine.loops.to_C_str().splitlines())
    if isinstance(call.routine, SliceLoop):
        for k, step in enumerate(call.routine.steps):
            yield f"  S{k}:"
            yield from (f"    {line}" for inner in step.calls for line in _lines(inner))
        return
    for k, sweep in enumerate(call.routine.passes):
        loops = ", ".join(f"{loop.axis} by {loop.step}" for loop in sweep.loops)
        yield f"  S{k}: {loops}; {sweep.lanes} lanes along {sweep.lane}"

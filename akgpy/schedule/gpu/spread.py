"""Which points of a tile one thread takes.

Along each axis the threads take *turns*, so that neighbours touch neighbouring memory. Along the lanes a
turn is a *run* of points, which one wide access moves.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from akgpy.ir.affine import Affine, Iter, affine
from akgpy.schedule.gpu.steps import Recorder
from akgpy.tiling.problem import ceil_div


class Span(NamedTuple):
    """A tile along one axis."""

    origin: Affine
    size: int
    extent: int  # of the axis

    def limits(self, offset: Affine) -> tuple[Affine, ...]:
        """Zero or more if the point at ``offset`` from the origin is in the tile."""
        in_axis = self.extent - 1 - self.origin - offset
        return (in_axis,) if self.size >= self.extent else (in_axis, self.size - 1 - offset)


class Walk(NamedTuple):
    """One thread's way along one axis."""

    span: Span
    turn: Iter
    run: Iter
    offset: Affine  # from the tile's origin
    digit: Affine  # of the thread's number; the thread with 0 acts for all where a sweep lacks the axis

    @property
    def point(self) -> Affine:
        return self.span.origin + self.offset

    @property
    def length(self) -> int:
        return self.turn.extent * self.run.extent


def taking_turns(rec: Recorder, span: Span, digit: Affine, workers: int, run: int = 1) -> Walk:
    turn, step = rec.iterator(ceil_div(span.size, workers * run)), rec.iterator(run)
    return Walk(span, turn, step, (affine(turn) * workers + digit) * run + affine(step), digit)


@dataclass(frozen=True)
class Spread:
    walks: dict[Iter, Walk]  # by axis; those whose turns are best unrolled come first
    present: Affine  # negative in a thread that has no points

    def among(self, axes: Collection[Iter]) -> list[Walk]:
        return [walk for axis, walk in self.walks.items() if axis in axes]

    @property
    def points(self) -> dict[Iter, Affine]:
        return {axis: walk.point for axis, walk in self.walks.items()}

    def limits(self, axes: Collection[Iter]) -> list[Affine]:
        """All are zero or more at the points that exist."""
        every = [self.present, *(limit for walk in self.among(axes) for limit in walk.span.limits(walk.offset))]
        return [limit for limit in every if limit.bounds()[0] < 0]

    def run(self, axes: Collection[Iter]) -> Iter | None:
        return next((walk.run for walk in self.among(axes) if walk.run.extent > 1), None)

    def counters(self, axes: Collection[Iter]) -> list[Iter]:
        """Of the loops over all of a thread's points, the outermost first."""
        return [counter for walk in self.among(axes)[::-1] for counter in (walk.turn, walk.run)]

    def count(self, axes: Collection[Iter]) -> int:
        return math.prod(walk.length for walk in self.among(axes))

    def index(self, axes: Collection[Iter]) -> Affine:
        """Numbers a thread's points."""
        return number(self.counters(axes))


def number(counters: Sequence[Iter]) -> Affine:
    """Counts the iterations of loops, which are listed from the outermost in."""
    index = Affine()
    for counter in counters:
        index = index * counter.extent + affine(counter)
    return index


def dealt(rec: Recorder, axes: Sequence[Iter], run: int) -> Spread:
    """All threads of the block over a whole box, whose first axis is contiguous."""
    left, radices = rec.thread.extent, []
    for k, axis in enumerate(axes):
        radices.append(min(left, ceil_div(axis.extent, 1 if k else run)))
        left //= radices[-1]
    digits = rec.digits(affine(rec.thread), radices)
    walks = {
        axis: taking_turns(rec, Span(Affine(), axis.extent, axis.extent), digit, radix, 1 if k else run)
        for k, (axis, digit, radix) in enumerate(zip(axes, digits, radices, strict=True))
    }
    return Spread(walks, math.prod(radices) - 1 - affine(rec.thread))

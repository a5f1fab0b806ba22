"""One trip through a counter's values, in which several loops and unrolled copies take their terms together."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tvm import tirx

from akgpy.codegen.builder import Tir, Value, floor_divide, integer, intrinsic
from akgpy.ir import expr
from akgpy.ir.dtypes import INT64
from akgpy.ir.expr import Expr, Loop, Read
from akgpy.ir.reducers import LONGEST_LOOP_RUN, Fold, State

if TYPE_CHECKING:
    from akgpy.codegen.points import Place, Points


class _Sum(NamedTuple):
    """A loop at one copy."""

    loop: Loop
    place: Place
    lanes: int
    register: Tir

    @property
    def fold(self) -> Fold:
        return Fold(self.loop.primitive)


class Trip:
    """``loops`` have one counter, whose bounds are the same at all ``places``. ``gathers`` are prefetched."""

    def __init__(
        self, points: Points, loops: Sequence[Loop], places: Sequence[Place], gathers: Sequence[Read]
    ) -> None:
        self.points, self.builder, self.math, self.vectors = points, points.builder, points.math, points.vectors
        self.loops, self.places, self.gathers, self.counter = loops, places, gathers, loops[0].counter
        self.sums = [
            _Sum(loop, place, lanes, self.builder.registers(loop.dtype, lanes))
            for loop in loops
            for place in points.distinct(loop, places)
            for lanes in [points.lanes_of(loop)]
        ]

    def emit(self) -> None:
        """Afterwards the points know the loops' values."""
        points = self.points
        points.place = self.places[0]
        bounds = self.counter.bounds
        first, stop = map(points.value, bounds)
        length = self.math.apply("sub", stop, first)
        if length.lanes > 1:
            length = self.math.select(self.vectors.mask(points.active), length, self.math.constant(0, INT64))
        most = length.tir if length.lanes == 1 else intrinsic("llvm.vector.reduce.smax", "int64", length.tir)
        count, run = self.builder.let(most), functools.partial(self._run, first, length)
        longest = self.counter.extent
        if all(isinstance(x, expr.Const) for x in bounds):
            longest = expr.as_index(bounds[1] - bounds[0]).constant
        carried = [own for own in self.sums if own.fold.carrier(own.loop.dtype) != own.fold]
        self._restart(self.sums)
        if not carried or longest <= LONGEST_LOOP_RUN:
            run(integer(0), count)
        else:
            is_short = tirx.LE(count, integer(LONGEST_LOOP_RUN))
            with points.when(is_short):
                run(integer(0), count)
            with points.when(tirx.Not(is_short)):
                self._in_runs(carried, count, run)
        for own in self.sums:
            points.place = own.place
            points.supply(own.loop, self._get(own))

    def _in_runs(self, carried: Sequence[_Sum], count: Tir, run: Callable[[Tir, Tir], None]) -> None:
        """A long float sum hands over to its carrier after each run, which keeps it accurate."""
        points, step = self.points, integer(LONGEST_LOOP_RUN)
        carriers = [own.fold.carrier(own.loop.dtype) for own in carried]
        totals = [
            [
                (points.register(x.dtype, own.lanes, points.value(x)), x.dtype)
                for x in how.identity(own.loop.dtype)
            ]
            for own, how in zip(carried, carriers, strict=True)
        ]

        def state(k: int) -> State:
            parts = (self.vectors.get(held, integer(0), dtype, carried[k].lanes) for held, dtype in totals[k])
            return tuple(map(points.wrap, parts))

        runs = floor_divide(tirx.Add(count, integer(LONGEST_LOOP_RUN - 1)), LONGEST_LOOP_RUN, signed=False)
        with self.builder.loop(runs) as number, points.when(None):
            start = self.builder.let(tirx.Mul(number, step))
            run(start, self.builder.let(tirx.Min(tirx.Sub(count, start), step)))
            for k, own in enumerate(carried):
                new = carriers[k].update(state(k), (points.wrap(self._get(own)),))
                for (held, _), part in zip(totals[k], [*map(points.value, new)], strict=True):
                    self.vectors.put(held, integer(0), part, own.lanes)
            self._restart(carried)
        for k, own in enumerate(carried):
            self._put(own, points.value(carriers[k].finish(state(k), own.loop.dtype)))

    def _run(self, first: Value, length: Value, start: Tir, count: Tir) -> None:
        """Where the bounds differ between lanes, those that have ended keep what they have."""
        points, last = self.points, self.math.constant(self.counter.extent - 1, INT64)
        with self.builder.loop(count) as step:
            taken = self.builder.bind(tirx.Add(start, step), INT64)
            at = self.math.apply("add", first, taken)
            if length.lanes > 1:
                at, goes_on = self.math.apply("min", at, last), self.math.apply("lt", taken, length)
            elif self.gathers:
                self._prefetch(at, last)
            with points.at_term(self.counter, at):
                points.evaluate([loop.term for loop in self.loops], self.places)
                for own in self.sums:
                    points.place, old = own.place, self._get(own)
                    new = points.value(own.fold.update((points.wrap(old),), (own.loop.term,))[0])
                    self._put(own, new if length.lanes == 1 else self.math.select(goes_on, new, old))

    def _prefetch(self, at: Value, last: Value) -> None:
        """The term that lies ahead may belong to a later row, which is as good."""
        points, lookahead = self.points, self.points.frame.lookahead
        assert lookahead is not None
        ahead = self.math.apply("add", at, self.math.constant(lookahead.terms, INT64))
        with points.at_term(self.counter, self.math.apply("min", ahead, last)):
            for read in self.gathers:
                places, buffer = points.distinct(read, self.places), points.frame.buffers[read.tensor]
                for place in places:
                    points.place = place
                    if (run := points.run(read.affines[0], read.tensor)) is None or abs(run[1]) > 1:
                        continue
                    along = place.offsets.get(points.lane_axis, 0) if points.lane_axis else 0
                    if along * read.dtype.itemsize % lookahead.line == 0:
                        self.vectors.prefetch(buffer, run[0])
                    if place is places[-1] and (end := run[1] * (place.active.count - 1)):
                        self.vectors.prefetch(buffer, tirx.Add(run[0], integer(end)))  # rows straddle lines

    def _restart(self, sums: Sequence[_Sum]) -> None:
        for own in sums:
            nothing: Expr = own.fold.identity(own.loop.dtype)[0]
            self._put(own, self.points.value(nothing))

    def _get(self, own: _Sum) -> Value:
        return self.vectors.get(own.register, integer(0), own.loop.dtype, own.lanes)

    def _put(self, own: _Sum, value: Value) -> None:
        self.vectors.put(own.register, integer(0), value, own.lanes)

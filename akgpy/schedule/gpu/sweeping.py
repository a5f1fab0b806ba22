"""Runs a sweep over a thread's points.

The points go in *batches*. All loads of a batch are issued before its arithmetic starts, so that one
thread keeps several in flight.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from akgpy.fusion.sweeps import Sweep
from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine, Iter, affine
from akgpy.ir.expr import Expr, Read
from akgpy.ir.statements import Statement
from akgpy.schedule.gpu.accesses import access_width, load_conditions, steadied, transfer
from akgpy.schedule.gpu.reducing import Accumulator
from akgpy.schedule.gpu.spread import Spread, number
from akgpy.schedule.gpu.steps import Let, Place, Recorder, holds
from akgpy.tiling.problem import ceil_div
from akgpy.tiling.space import REGISTER_BYTES, STREAMING_REGISTERS

_MOST_POINTS = 64  # of a batch
_MOST_WORK = 1024  # instructions of a batch, unless it is a single run


class _Load(NamedTuple):
    to: Place
    source: Place
    axes: frozenset[Iter]
    run: Iter | None
    constraints: list[Affine]


class _Batch:
    """All turns of the first axes, some of the next one's, and one of each other's."""

    def __init__(
        self, rec: Recorder, spread: Spread, sweep: Sweep, loaded: Mapping[Read, frozenset[Iter]]
    ) -> None:
        self.rec, self.spread, self._loaded = rec, spread, loaded
        self._work = walk.work(sweep.expressions) + len(sweep.statements)
        self._least_bytes = 1 if spread.run(sweep.axes) else REGISTER_BYTES  # only a run shares registers
        self.inner: dict[Iter, Iter] = {}  # by axis, the counters inside a batch
        self.outer: dict[Iter, Iter] = {}  # by turn, those that step from batch to batch; the innermost first
        self._cut: tuple[Iter, Let] | None = None
        self._points = {axis: own.run.extent for axis, own in spread.walks.items() if axis in sweep.axes}
        for axis, run in list(self._points.items()):
            turn, size = spread.walks[axis].turn, 1
            while not self.outer and size < turn.extent and self._fits({axis: (size + 1) * run}):
                size += 1
            count = ceil_div(turn.extent, size)
            size = ceil_div(turn.extent, count)
            self._points[axis] = size * run
            if count == 1:
                self.inner[axis] = turn
            elif size == 1:
                self.outer[turn] = turn
            else:
                self.outer[turn], self.inner[axis] = rec.iterator(count), rec.iterator(size)
                self._cut = axis, Let(turn, number([self.outer[turn], self.inner[axis]]))

    def _fits(self, change: dict[Iter, int], slack: int = 1) -> bool:
        points = self._points | change
        nbytes = sum(
            max(self._least_bytes, read.dtype.itemsize) * math.prod(points.get(axis, 1) for axis in axes)
            for read, axes in self._loaded.items()
        )
        count = math.prod(points.values())
        is_short = not change or (count <= _MOST_POINTS and count * self._work <= _MOST_WORK)
        return is_short and nbytes <= slack * STREAMING_REGISTERS * REGISTER_BYTES

    @property
    def has_room(self) -> bool:
        """For all its loads at once, which a sweep of very many operands has not."""
        return self._fits({}, slack=2)

    def counters(self, axes: Collection[Iter]) -> list[Iter]:
        return [counter for axis, counter in self.inner.items() if axis in axes][::-1]

    @contextmanager
    def turns(self, axes: Collection[Iter]) -> Iterator[None]:
        with self.rec.unrolled(self.counters(axes)):
            if self._cut is None or self._cut[0] not in axes:
                yield
                return
            let = self._cut[1]
            with self.rec.when(holds([let.name.extent - 1 - let.value])):
                self.rec.add(let)
                yield


class Sweeper:
    def __init__(self, rec: Recorder, spread: Spread) -> None:
        self.rec, self.spread = rec, spread
        #: Where elements are that a sweep does not take from main memory, or put there.
        self.residents: dict[Expr, Place] = {}

    def run(
        self, sweep: Sweep, accumulators: Mapping[Statement, Accumulator] = {}, only: Sequence[Affine] = ()
    ) -> None:
        """At the points where all of ``only`` are zero or more."""
        if not sweep.statements:
            return
        rec, spread = self.rec, self.spread
        only_axes = frozenset[Iter]().union(*(constraint.iters() for constraint in only))
        conditions = {
            read: own
            for read, own in load_conditions(sweep.expressions).items()
            if read not in self.residents and not rec.owns(read.tensor)
        }
        loaded = {
            read: read.iters.union(only_axes, *(constraint.iters() for constraint in own))
            for read, own in conditions.items()
        }
        batch, loads = _Batch(rec, spread, sweep, loaded), list[_Load]()
        points = spread.points

        def from_nearby(node: Expr, _: object, at: tuple[Affine, ...]) -> Expr | None:
            if node in self.residents:
                return self.residents[node].value
            if not isinstance(node, Read) or node not in loaded or not batch.has_room:
                return None
            tests = [test.replace(points) for test in (*only, *sorted(conditions[node], key=str))]
            loads.append(self._load(Place(node.tensor, at[0]), loaded[node], tests, batch))
            return loads[-1].to.value

        local = sweep.with_expressions(walk.transform(sweep.expressions, from_nearby, points))
        run = spread.run(sweep.axes)
        stores, outgoing = list[tuple[Place, Expr]](), list[tuple[Place, Place]]()
        for statement, own in zip(sweep.statements, local.statements, strict=True):
            if statement.reducer:
                stores += accumulators[statement].updated(own.values)
                continue
            place = Place(statement.target, statement.address)
            place = self.residents.get(place.value) or place.at(points)
            if run and not rec.is_registers(place.tensor) and access_width(place, run) > 1:
                outgoing.append((place, Place(rec.registers(run.extent, place.tensor.dtype), affine(run))))
                place = outgoing[-1][1]
            stores.append((place, own.values[0]))

        tests = [steadied(x, run) for x in (*spread.limits(sweep.axes), *(x.replace(points) for x in only))]
        edges = [test for test in tests if run in test.iters()]
        touched = walk.reads([x for place, value in stores for x in (place.value, value)])
        indexing = {i for read in touched if rec.is_registers(read.tensor) for i in read.iters}
        with ExitStack() as loops:
            for turn, counter in reversed(batch.outer.items()):
                loops.enter_context(rec.loop(counter, unrolled=turn in indexing))
            for load in loads:
                with batch.turns(load.axes):
                    transfer(rec, load.to, load.source, load.run, load.constraints)
            with batch.turns(sweep.axes), rec.when(holds(test for test in tests if test not in edges)):
                with rec.unrolled([run] if run else []), rec.when(holds(edges)):
                    rec.assign(*stores, first=local.shared)
                for to, source in outgoing:
                    transfer(rec, to, source, run, edges)
            for accumulator in (accumulators[s] for s in sweep.statements if s.reducer):
                lanes = spread.run(accumulator.axes)
                if flushed := accumulator.flushed():
                    with batch.turns(accumulator.axes), rec.unrolled([lanes] if lanes else []):
                        rec.assign(*flushed)

    def _load(self, source: Place, axes: frozenset[Iter], tests: list[Affine], batch: _Batch) -> _Load:
        run, limits = self.spread.run(axes), self.spread.limits(axes)
        tests = [steadied(test, run) for test in tests]
        if run and not any(run in x.iters() for x in (source.address, *tests)):
            limits = [limit.replace({run: Affine()}) for limit in limits]
            run = None
        counters = batch.counters(axes) + ([run] if run else [])
        registers = self.rec.registers(math.prod(counter.extent for counter in counters), source.tensor.dtype)
        return _Load(Place(registers, number(counters)), source, axes, run, limits + tests)


def storing(place: Place, axes: frozenset[Iter], value: Expr) -> Sweep:
    """The sweep that only puts a value in its place."""
    return Sweep(axes, (Statement(place.tensor, place.address, axes, (expr.cast(value, place.tensor.dtype),)),))

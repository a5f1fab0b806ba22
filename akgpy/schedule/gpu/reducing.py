"""Reductions in a block: each thread's own states, merged by shuffles and then through shared memory.

The order of all merges is fixed, so a result has the same bits in every run and in every thread.
"""

import math
from collections.abc import Sequence

from akgpy.ir import dtypes
from akgpy.ir.affine import Affine, Iter, affine
from akgpy.ir.expr import Expr
from akgpy.ir.reducers import MAX, MIN, State
from akgpy.ir.statements import Statement
from akgpy.schedule.gpu.spread import Spread
from akgpy.schedule.gpu.steps import ALL_LANES, VECTOR_BYTES, Place, Recorder, holds, int32
from akgpy.schedule.gpu.target import WARP
from akgpy.tiling.crew import Crew
from akgpy.tiling.problem import round_up

Stores = list[tuple[Place, Expr]]
_LONGEST_UNROLLED = 8  # warps' states to merge


class Accumulator:
    """A thread's states of one reduction, one for each of its results."""

    def __init__(self, rec: Recorder, spread: Spread, statement: Statement, *, is_long: bool = False) -> None:
        """A long sum hands its state to a more exact one after each batch."""
        assert statement.reducer is not None
        self.rec, self.spread, self.statement, self.reducer = rec, spread, statement, statement.reducer
        self.axes, self.dtype = statement.axes - statement.reduced, statement.values[0].dtype
        self.places = self._started(self.reducer.identity(self.dtype))
        self._carrier = self.reducer.carrier(self.dtype) if is_long else self.reducer
        self._carried = (
            [] if self._carrier is self.reducer else self._started(self._carrier.identity(self.dtype))
        )

    def _started(self, identity: State) -> list[Place]:
        count, index = self.spread.count(self.axes), self.spread.index(self.axes)
        places = [Place(self.rec.registers(count, part.dtype), index) for part in identity]
        with self.rec.unrolled(self.spread.counters(self.axes)):
            self.rec.assign(*_paired(places, identity))
        return places

    @property
    def state(self) -> State:
        return _values(self.places)

    def updated(self, values: State) -> Stores:
        return _paired(self.places, self.reducer.update(self.state, values))

    def merged(self, other: Sequence[Place]) -> Stores:
        return _paired(self.places, self.reducer.merge(self.state, _values(other)))

    def flushed(self) -> Stores:
        if not self._carried:
            return []
        carried = self._carrier.update(_values(self._carried), self.state)
        return _paired(self._carried, carried) + _paired(self.places, self.reducer.identity(self.dtype))

    def settle(self) -> None:
        """After the last batch."""
        if self._carried:
            with self.rec.unrolled(self.spread.counters(self.axes)):
                self.rec.assign((self.places[0], self._carrier.finish(_values(self._carried), self.dtype)))


def _values(places: Sequence[Place]) -> State:
    return tuple(place.value for place in places)


def _paired(places: Sequence[Place], values: State) -> Stores:
    return list(zip(places, values, strict=True))


def merge_across_threads(rec: Recorder, accumulators: Sequence[Accumulator], crew: Crew) -> None:
    """Afterwards all threads that share a result hold its whole state."""
    merges = [_Merge(accumulator, crew) for accumulator in accumulators]
    for merge in merges:
        merge.accumulator.settle()
        merge.within_warp()
    merges = [merge for merge in merges if merge.warps > 1]
    offers = [merge.offered() for merge in merges]
    if merges:
        rec.barrier()
    for merge, places in zip(merges, offers, strict=True):
        merge.collect(places)


class _Merge:
    def __init__(self, accumulator: Accumulator, crew: Crew) -> None:
        self.accumulator, self.rec, self.spread = accumulator, accumulator.rec, accumulator.spread
        self.counters = self.spread.counters(accumulator.axes)
        self.results = math.prod(int(crew.own[axis.number]) for axis in accumulator.axes)  # at most
        self.masks: list[int] = []  # the bits of a lane's number in which those that share a result differ
        self.leading: list[Affine] = []
        self.warp, self.warps = Affine(), 1  # among those that share a result
        self.rest, self.rests = Affine(), 1  # the thread's other digits
        axes, weight = {axis.number: axis for axis in self.spread.walks}, 1
        for k in crew.mapping.digits:
            digit, radix, inside = self.spread.walks[axes[k]].digit, int(crew.radices[k]), int(crew.in_warp[k])
            if axes[k] in accumulator.statement.reduced:
                self.masks += [weight << bit for bit in range(int(math.log2(inside)))]
                self.leading.append(-(digit % inside))
                self.warp, self.warps = self.warp + digit // inside * self.warps, self.warps * (radix // inside)
            else:
                self.rest, self.rests = self.rest + digit * self.rests, self.rests * radix
            weight *= radix
        self.other: Iter = self.rec.iterator(self.warps)

    def within_warp(self) -> None:
        rec, own = self.rec, self.accumulator
        if not self.masks:
            return
        taken = [Place(rec.registers(1, place.tensor.dtype), Affine()) for place in own.places]
        with rec.unrolled(self.counters):
            for mask in self.masks:
                for place, to in zip(own.places, taken, strict=True):
                    rec.call("__shfl_xor_sync", ALL_LANES, place.value, int32(affine(mask)), result=to)
                rec.assign(*own.merged(taken))
            # Which of two zeros or two NaNs is the larger may depend on their order.
            if self.warps == 1 and own.reducer in (MIN, MAX) and dtypes.kind(own.dtype) == "f":
                leader = int32(affine(rec.thread)) & (WARP - 1 - sum(self.masks))
                rec.call("__shfl_sync", ALL_LANES, own.state[0], leader, result=own.places[0])

    def offered(self) -> list[Place]:
        """Each warp's states go to shared memory. Returns the places of those of the ``other`` warp."""
        rec, own = self.rec, self.accumulator
        count = self.results * self.warps * self.rests
        address = (self.spread.index(own.axes) * self.warps + affine(self.other)) * self.rests + self.rest
        types = (place.tensor.dtype for place in own.places)
        places = [Place(rec.shared(round_up(count * t.itemsize, VECTOR_BYTES), t), address) for t in types]
        with rec.when(holds([self.spread.present, *self.leading])), rec.unrolled(self.counters):
            rec.assign(*_paired([place.at({self.other: self.warp}) for place in places], own.state))
        return places

    def collect(self, places: Sequence[Place]) -> None:
        rec, own, later = self.rec, self.accumulator, self.rec.iterator(self.warps - 1)
        with rec.when(holds([self.spread.present])), rec.unrolled(self.counters):
            rec.assign(*_paired(own.places, _values([place.at({self.other: Affine()}) for place in places])))
            with rec.loop(later, unrolled=self.warps <= _LONGEST_UNROLLED) as k:
                rec.assign(*own.merged([place.at({self.other: k + 1}) for place in places]))

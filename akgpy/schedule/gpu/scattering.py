"""A scatter, whose updates of one element take effect in their order and without atomics.

Threads lie along the axes on which points never collide, and go through the others one point at a time.
To have more blocks, each place in the target gets one *owner* among several. A warp looks at 32 updates
at once, and applies those that fall to its own block.
"""

import functools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from akgpy.fusion.nests import Nest
from akgpy.ir import expr
from akgpy.ir.affine import Affine, Iter, affine
from akgpy.ir.dtypes import INT32
from akgpy.schedule.gpu.accesses import places_of
from akgpy.schedule.gpu.grid import Grid
from akgpy.schedule.gpu.spread import Span, taking_turns
from akgpy.schedule.gpu.steps import ALL_LANES, FALSE, Place, Recorder
from akgpy.schedule.gpu.streaming import crew_spread
from akgpy.schedule.gpu.sweeping import Sweeper, storing
from akgpy.schedule.gpu.target import WARP
from akgpy.tiling.crew import Crew
from akgpy.tiling.problem import ceil_div

_UPDATES_EACH = 4  # that an owner has on average, at least


class Scatter:
    def __init__(self, nest: Nest, crew: Crew) -> None:
        ((self.statement,),) = (sweep.statements for sweep in nest.sweeps)
        self.nest, self.crew = nest, crew
        self.ordered = [nest.axes[k] for k in sorted(crew.mapping.sweep.ordered)]
        self.updates = math.prod(axis.extent for axis in self.ordered)

    @functools.cached_property
    def key(self) -> Affine:
        """The part of the address that the ordered axes decide, if it is the same for all threads."""
        terms = [
            (atom, k) for atom, k in self.statement.address.terms if affine(atom).iters() & {*self.ordered}
        ]
        if not all(affine(atom).iters() <= {*self.ordered} for atom, _ in terms):
            return Affine()
        return Affine.of(terms) // (math.gcd(*(k for _, k in terms)) or 1)

    @functools.cached_property
    def owners(self) -> int:
        occupancy, (low, high) = self.nest.tiles.occupancy, self.key.bounds()
        assert occupancy is not None
        room = self.crew.mapping.engine.cores * occupancy.resident // occupancy.blocks
        return max(1, min(room, high - low + 1, self.updates // _UPDATES_EACH))

    def record(self, grid: Grid) -> None:
        rec, statement = grid.rec, self.statement
        place, value = Place(statement.target, statement.address), statement.values[0]
        if statement.combiner:
            value = expr.apply(statement.combiner, place.value, value)
        sweep = storing(place, statement.axes, value)
        spread = crew_spread(grid, places_of(sweep))
        with self._own_updates(grid) as number:
            points = self._points(rec, number).items()
            fixed = {axis: taking_turns(rec, Span(at, 1, axis.extent), Affine(), 1) for axis, at in points}
            Sweeper(rec, replace(spread, walks=spread.walks | fixed)).run(sweep)

    def _points(self, rec: Recorder, number: Affine) -> dict[Iter, Affine]:
        axes = self.ordered[::-1]
        return dict(zip(axes, rec.digits(number, [axis.extent for axis in axes]), strict=True))

    @contextmanager
    def _own_updates(self, grid: Grid) -> Iterator[Affine]:
        rec = grid.rec
        if self.owners == 1:
            with rec.loop(rec.iterator(self.updates)) as number:
                yield number
            return
        lane = rec.let(affine(rec.thread) % WARP, WARP)
        pending, count, first = (Place(rec.registers(1, INT32), Affine()) for _ in range(3))
        with rec.loop(rec.iterator(ceil_div(self.updates, WARP))) as chunk:
            number = chunk * WARP + lane
            key = Place(self.statement.target, self.key).at(self._points(rec, number)).address
            is_own = expr.position(key % self.owners).equals(expr.position(grid.copy))
            vote = expr.guard([self.updates - 1 - number], is_own, FALSE)
            rec.call("__ballot_sync", ALL_LANES, vote, result=pending)
            rec.call("__popc", pending.value, result=count)
            with rec.loop(rec.iterator(WARP), count=expr.loaded(count.value, WARP + 1)):
                rec.call("__ffs", pending.value, result=first)
                rec.assign((pending, pending.value & (pending.value - 1)))
                yield rec.let(chunk * WARP + expr.loaded(first.value - 1, WARP), self.updates)

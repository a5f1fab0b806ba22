"""A nest without a product: elementwise work, transposes, gathers, reductions, and all of these stitched.

A block first steps along the reduced axes that its tile does not hold whole, with the sweeps that have those
axes. Then it goes through all sweeps in their order: those of the loop give their results, and the others run.
"""

import math
from collections.abc import Collection, Sequence
from contextlib import ExitStack

from akgpy.fusion.describing import LONGEST_RUN
from akgpy.fusion.splitting import Split
from akgpy.fusion.sweeps import Sweep
from akgpy.ir.affine import Iter, affine
from akgpy.ir.graph import Tensor
from akgpy.ir.statements import Statement
from akgpy.schedule.gpu.accesses import places_of, run_length
from akgpy.schedule.gpu.block import Block
from akgpy.schedule.gpu.grid import Grid
from akgpy.schedule.gpu.reducing import Accumulator, merge_across_threads
from akgpy.schedule.gpu.spread import Spread, taking_turns
from akgpy.schedule.gpu.staging import Stage
from akgpy.schedule.gpu.steps import Place, holds


def crew_spread(grid: Grid, streams: Sequence[Place]) -> Spread:
    """Runs are as long as suits ``streams``, which threads take straight from main memory."""
    rec, crew, mapping, axes = grid.rec, grid.crew, grid.mapping, grid.nest.axes
    radices = [int(crew.radices[k]) for k in mapping.digits]
    walks = {}
    for k, radix, digit in zip(mapping.digits, radices, rec.digits(affine(rec.thread), radices), strict=True):
        span, run = grid.spans[axes[k]], 1
        if k == mapping.lane:
            run = run_length(streams, axes[k], math.gcd(int(crew.own[k]), *(x for _, x in span.origin.terms)))
        walks[axes[k]] = taking_turns(rec, span, digit, radix, run)
    # A batch that is long along the reduced axes seldom has to hand on its sums.
    order = sorted(walks, key=lambda axis: axis.number not in mapping.reduced)
    return Spread({axis: walks[axis] for axis in order}, math.prod(radices) - 1 - affine(rec.thread))


class Streaming:
    def __init__(self, grid: Grid, in_place: Collection[Tensor]) -> None:
        self.grid, self.rec, self.stage = grid, grid.rec, Stage(grid)
        nest = grid.nest
        places = (x for sweep in nest.sweeps for x in places_of(sweep) if x.tensor not in nest.local)
        self.spread = crew_spread(grid, [place for place in places if not self.stage.passes(place)])
        self.block = Block(grid, self.spread, in_place)

    def record(self, split: Split | None) -> None:
        grid, block = self.grid, self.block
        stepped = {grid.nest.axes[k] for k in grid.mapping.reduced - grid.mapping.whole}
        looped = [sweep for sweep in grid.nest.sweeps if sweep.axes & stepped]
        accumulators = self._reduced(looped, [grid.steps[axis] for axis in grid.steps if axis in stepped])
        for sweep in looped if split else grid.nest.sweeps:
            with self.rec.when(holds(grid.sole_block(sweep.axes))):
                own = accumulators if sweep in looped else self._reduced([sweep], [])
                for statement in (statement for statement in sweep.statements if statement.reducer):
                    if split:
                        block.store_partial(statement, own[statement].state, split)
                    else:
                        block.store_result(statement, own[statement].state)

    def _reduced(self, sweeps: Sequence[Sweep], steps: Sequence[Iter]) -> dict[Statement, Accumulator]:
        """Runs the sweeps in each step."""
        rec, count = self.rec, math.prod(step.extent for step in steps)
        accumulators = {
            s: Accumulator(rec, self.spread, s, is_long=count * self.spread.count(s.reduced) > LONGEST_RUN)
            for sweep in sweeps
            for s in sweep.statements
            if s.reducer
        }
        with ExitStack() as loops:
            for step in steps:
                loops.enter_context(rec.loop(step))
            if count > 1:
                self.stage.forget()
            for sweep in sweeps:
                sole = self.grid.sole_block(sweep.axes) if steps else []
                with rec.when(holds(sole)), self.stage.around(sweep, self.block.sweeper):
                    self.block.run(sweep, accumulators)
        merge_across_threads(rec, list(accumulators.values()), self.grid.crew)
        return accumulators

"""What all kinds of nest share once their points are spread: local values, owners and results."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

from akgpy.fusion.splitting import Split
from akgpy.fusion.sweeps import Sweep
from akgpy.ir.affine import affine
from akgpy.ir.graph import Tensor
from akgpy.ir.reducers import State
from akgpy.ir.statements import Statement
from akgpy.schedule.gpu.grid import Grid
from akgpy.schedule.gpu.reducing import Accumulator
from akgpy.schedule.gpu.spread import Spread
from akgpy.schedule.gpu.steps import Place
from akgpy.schedule.gpu.sweeping import Sweeper, storing
from akgpy.schedule.gpu.target import WARP


class Block:
    """Threads that differ only along axes which a sweep lacks all compute its local values, each for itself.

    So no local value passes from one thread to another. One of those threads stores what leaves the nest.
    """

    def __init__(self, grid: Grid, spread: Spread, in_place: Collection[Tensor]) -> None:
        self.grid, self.spread, self.in_place = grid, spread, in_place
        self.sweeper = Sweeper(grid.rec, spread)
        self._place_local_values()

    def _place_local_values(self) -> None:
        nest, rec, crew, spread = self.grid.nest, self.grid.rec, self.grid.crew, self.spread
        owners, places = nest.problem.slots(), dict[str, Place]()
        for statement in (s for sweep in nest.sweeps for s in sweep.statements if s.target in nest.local):
            slot, target = owners[nest.local[statement.target]], statement.target
            if slot.tensor not in places:
                axes = [nest.axes[k] for k in slot.axes]
                nbytes = 0 if nest.factors else int(crew.slot_bytes(slot)[1])
                in_shared = spread.index(axes) * (WARP * math.ceil(crew.warps)) + affine(rec.thread)
                places[slot.tensor] = (
                    Place(rec.shared(nbytes, target.dtype), in_shared)
                    if nbytes
                    else Place(rec.registers(spread.count(axes), target.dtype), spread.index(axes))
                )
            self.sweeper.residents[Place(target, statement.address).value] = places[slot.tensor]

    def run(self, sweep: Sweep, accumulators: Mapping[Statement, Accumulator] = {}) -> None:
        walks = self.spread.walks
        leading = [-walk.digit for axis, walk in walks.items() if axis not in sweep.axes and walk.digit.terms]
        leaving = tuple(s for s in sweep.statements if not s.reducer and s.target not in self.grid.nest.local)
        if not (leading and leaving):
            self.sweeper.run(sweep, accumulators)
            return
        staying = tuple(s for s in sweep.statements if s not in leaving)
        self.sweeper.run(replace(sweep, statements=staying), accumulators)
        if any(statement.target in self.in_place for statement in leaving):
            self.grid.rec.barrier()  # the others may still need the old values
        self.sweeper.run(replace(sweep, statements=leaving), only=leading)

    def store_result(self, statement: Statement, state: State) -> None:
        assert statement.reducer is not None
        value = statement.reducer.finish(state, statement.values[0].dtype)
        self.run(storing(Place(statement.target, statement.address), statement.axes - statement.reduced, value))

    def store_partial(self, statement: Statement, state: State, split: Split) -> None:
        for tensor, value in zip(split.partials[statement], state, strict=True):
            place = Place(tensor, split.address(self.grid.part))
            self.run(storing(place, statement.axes - statement.reduced, value))

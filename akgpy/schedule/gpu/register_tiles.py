"""A thread's tile of a contraction in its own registers, for any body and any type."""

import math
from collections.abc import Sequence

from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine, Iter, affine
from akgpy.ir.expr import Expr
from akgpy.ir.statements import Statement
from akgpy.schedule.gpu.accesses import transfer
from akgpy.schedule.gpu.factors import StagedFactor
from akgpy.schedule.gpu.grid import Grid
from akgpy.schedule.gpu.reducing import Accumulator
from akgpy.schedule.gpu.spread import Spread, Walk, number, taking_turns
from akgpy.schedule.gpu.steps import VECTOR_BYTES, Place, holds

_MOST_UNROLLED = 2048  # instructions of one step


class RegisterTile:
    """A thread takes its runs of a factor along the lines in which that lies in shared memory."""

    def __init__(self, grid: Grid, factors: Sequence[StagedFactor], statement: Statement) -> None:
        self.grid, self.rec, self.factors, self.statement = grid, grid.rec, factors, statement
        rec, crew, mapping = grid.rec, grid.crew, grid.mapping
        row, column = (grid.nest.axes[group[0]] for group in (mapping.rows, mapping.columns))
        radices = [int(crew.workers[axis.number]) for axis in (column, row)]
        self.sides: dict[Iter, Walk] = {}
        for axis, radix, digit in zip(
            (column, row), radices, rec.digits(affine(rec.thread), radices), strict=True
        ):
            widths = [_width(f) for f in factors if f.side == axis and not f.along_depth]
            run = math.gcd(int(crew.own[axis.number]), min(widths, default=1))
            self.sides[axis] = taking_turns(rec, grid.spans[axis], digit, radix, run)

        # Results leave in runs only along the columns.
        down = self.sides[row]
        turn = rec.iterator(down.length)
        offset = down.offset.replace(
            {down.turn: affine(turn) // down.run.extent, down.run: affine(turn) % down.run.extent}
        )
        walks = {column: self.sides[column], row: down._replace(turn=turn, run=rec.iterator(1), offset=offset)}
        for axis in (grid.nest.axes[k] for k in mapping.batch):
            walks[axis] = taking_turns(rec, grid.spans[axis], Affine(), 1)
        self.spread = Spread(walks, math.prod(radices) - 1 - affine(rec.thread))
        self.accumulator = Accumulator(rec, self.spread, statement)
        self.state = self.accumulator.state

    def multiply(self, stage: Affine) -> None:
        rec, spread, axis = self.rec, self.spread, self.factors[0].depth
        span, kept = self.grid.spans[axis], self.accumulator.axes
        widths = [_width(factor) for factor in self.factors if factor.along_depth]
        run = rec.iterator(math.gcd(span.size, min(widths, default=1)))
        turn = rec.iterator(span.size // run.extent)
        depth = number([turn, run])
        work = max(1, self.grid.mapping.sweep.work)
        with rec.loop(turn, unrolled=span.size * spread.count(kept) * work <= _MOST_UNROLLED):
            held = {f.value: self._loaded(f, stage, depth, run) for f in self.factors if f.along_depth}
            # The zeros beyond the end of the depth change nothing in a sum of products.
            is_plain = self.grid.mapping.sweep.reductions[0].sums_products and len(self.factors) == 2
            with rec.loop(run, unrolled=True), rec.when(holds(() if is_plain else span.limits(depth))):
                held |= {
                    f.value: self._loaded(f, stage, depth, None) for f in self.factors if not f.along_depth
                }
                points = spread.points | {axis: span.origin + depth}
                values = walk.transform(self.statement.values, lambda node, *_: held.get(node), points)
                with rec.unrolled(spread.counters(kept)):
                    rec.assign(*self.accumulator.updated(values))

    def _loaded(self, factor: StagedFactor, stage: Affine, depth: Affine, run: Iter | None) -> Expr:
        """Loads the thread's values at one depth, or along a ``run`` of it. Returns the current point's."""
        rec, own = self.rec, self.sides[factor.side]
        deep = [run] if run else []
        registers = rec.registers(own.length * (run.extent if run else 1), factor.stored.dtype)
        to = Place(registers, number([own.turn, own.run, *deep]))
        with rec.unrolled([own.turn, own.run] if run else [own.turn]):
            transfer(rec, to, factor.place(stage, own.offset, depth), run or own.run)
        here = number([*self.spread.counters([factor.side]), *deep])
        return expr.cast(Place(registers, here).value, factor.value.dtype)


def _width(factor: StagedFactor) -> int:
    return VECTOR_BYTES // factor.stored.dtype.itemsize

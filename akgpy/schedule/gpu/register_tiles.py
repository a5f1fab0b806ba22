"""A thread's tile of a contraction in its own registers, for any body and any type."""

import math
from collections.abc import Sequence

from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine, Iter, affine
from akgpy.ir.expr import Apply, Expr
from akgpy.ir.reducers import SUM
from akgpy.ir.statements import Statement
from akgpy.schedule.gpu.accesses import transfer
from akgpy.schedule.gpu.factors import StagedFactor
from akgpy.schedule.gpu.grid import Grid
from akgpy.schedule.gpu.reducing import Accumulator
from akgpy.schedule.gpu.sides import Side, batch_walks
from akgpy.schedule.gpu.spread import Spread, Walk, number, taking_turns
from akgpy.schedule.gpu.steps import VECTOR_BYTES, Place, holds

_MOST_UNROLLED = 2048  # instructions of one step
_LEAST_WORK = 64  # counted for each depth, since the compiler would load many shallow ones at once


class RegisterTile:
    """A thread takes its runs of a factor along the lines in which that lies in shared memory."""

    def __init__(
        self,
        grid: Grid,
        rows: Side,
        columns: Side,
        factors: Sequence[StagedFactor],
        statement: Statement,
        *,
        row_runs: bool = True,
    ) -> None:
        self.rec, self.statement, self.row_lanes = grid.rec, statement, columns.workers
        rec, row, column, radices = grid.rec, rows.axis, columns.axis, [columns.workers, rows.workers]
        self.sides: dict[Iter, Walk] = {}
        for side, digit in zip((columns, rows), rec.digits(affine(rec.thread), radices), strict=True):
            widths = [_width(f) for f in factors if f.side == side.axis and not f.along_depth]
            run = math.gcd(side.own, min(widths, default=1)) if row_runs or side is columns else 1
            self.sides[side.axis] = taking_turns(rec, side.span, digit, side.workers, run)

        # Results leave in runs only along the columns.
        down = self.sides[row]
        turn = rec.iterator(down.length)
        offset = down.offset.replace(
            {down.turn: affine(turn) // down.run.extent, down.run: affine(turn) % down.run.extent}
        )
        walks = {column: self.sides[column], row: down._replace(turn=turn, run=rec.iterator(1), offset=offset)}
        self.spread = Spread(walks | batch_walks(grid), math.prod(radices) - 1 - affine(rec.thread))
        self.accumulator = Accumulator(rec, self.spread, statement)
        (self.sums,) = self.accumulator.places

    def multiply(self, stage: Affine, factors: Sequence[StagedFactor]) -> None:
        rec, spread, axis, (value,) = self.rec, self.spread, factors[0].depth, self.statement.values
        span, kept, parts = factors[0].spans[axis], self.accumulator.axes, {f.value for f in factors}
        widths = [_width(factor) for factor in factors if factor.along_depth]
        run = rec.iterator(math.gcd(span.size, min(widths, default=1)))
        turn = rec.iterator(span.size // run.extent)
        depth = number([turn, run])
        body = [
            x for x in walk.postorder([value], lambda x: () if x in parts else x.operands) if x not in parts
        ]
        work = max(1, sum(map(walk.node_work, body)))
        # The zeros beyond the end of the depth change nothing in a sum of products.
        is_plain = (
            self.statement.reducer == SUM
            and body == [value]
            and isinstance(value, Apply)
            and value.primitive == "mul"
        )
        with rec.loop(turn, unrolled=span.size * max(_LEAST_WORK, spread.count(kept) * work) <= _MOST_UNROLLED):
            held = {f.value: self._loaded(f, stage, depth, run) for f in factors if f.along_depth}
            with rec.loop(run, unrolled=True), rec.when(holds(() if is_plain else span.limits(depth))):
                held |= {f.value: self._loaded(f, stage, depth, None) for f in factors if not f.along_depth}
                points = spread.points | {axis: span.origin + depth}
                values = walk.transform([value], lambda node, *_: held.get(node), points)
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

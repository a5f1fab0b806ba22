"""A product whose left factor is a softmax, taken a tile of keys at a time.

The tile of scores and that of results give each thread the same rows, and a row's threads share a warp. So a
row's top score and its total stay in registers. On tensor cores the weights do too; else they pass through
shared memory.
"""

import math
from dataclasses import replace

from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine, Parameter, affine
from akgpy.ir.dtypes import as_dtype
from akgpy.ir.expr import Expr
from akgpy.ir.reducers import SUM, SoftmaxSum, State
from akgpy.ir.statements import Statement, buffer
from akgpy.poly.masks import unmasked_band
from akgpy.schedule.gpu.factors import StagedFactor, staged_factor
from akgpy.schedule.gpu.grid import Grid
from akgpy.schedule.gpu.pipelining import pipeline
from akgpy.schedule.gpu.register_tiles import RegisterTile
from akgpy.schedule.gpu.sides import Side, sides_of
from akgpy.schedule.gpu.spread import Span, Spread
from akgpy.schedule.gpu.steps import ALL_LANES, Place, holds, int32
from akgpy.schedule.gpu.sweeping import Sweeper, storing
from akgpy.schedule.gpu.tensor_cores import MatrixTile


class Attention:
    def __init__(self, grid: Grid) -> None:
        self.grid, self.rec, nest = grid, grid.rec, grid.nest
        (statement,) = nest.sweeps[nest.problem.main].statements
        assert isinstance(statement.reducer, SoftmaxSum)
        self.reducer, (self.score, weight), (key,) = statement.reducer, statement.values, statement.reduced
        self.dtype, (self.rows, columns) = self.score.dtype, sides_of(grid)
        self.keys = Side(key, grid.spans[key], int(grid.crew.keys_each), columns.workers)
        self.axes = statement.axes - {columns.axis}  # of the scores
        self.values = staged_factor(grid, 1, weight, grid.stages)
        self.product = nest.scores.statements[0] if nest.scores else None
        self.factors = self._score_factors(self.product) if self.product else []
        self.out: MatrixTile | RegisterTile
        if grid.mapping.is_matrix:
            self.out = MatrixTile(grid, self.rows, columns)
        else:
            stored = Place(buffer(1, as_dtype(self.reducer.rounded or self.dtype)), Affine()).value
            self.shares = staged_factor(grid, 0, expr.cast(stored, self.dtype), 1)
            weighted = replace(statement, values=(self.shares.value * weight,), reducer=SUM)
            self.out = RegisterTile(grid, self.rows, columns, [self.shares, self.values], weighted)
        count = self.out.spread.count([self.rows.axis])
        self.top, self.total, self.scale = (self.rec.registers(count, self.dtype) for _ in range(3))

    def _score_factors(self, product: Statement) -> list[StagedFactor]:
        grid, (depth,) = self.grid, product.reduced
        spans = grid.spans | {depth: Span(Affine(), depth.extent, depth.extent)}
        sides = zip(
            product.values[0].args,
            grid.crew.score_tiles(),
            (self.rows, self.keys),
            (1, grid.stages),
            strict=True,
        )
        return [
            StagedFactor(self.rec, x, tile, side.axis, depth, spans, stages) for x, tile, side, stages in sides
        ]

    def record(self) -> tuple[Spread, State]:
        rec, spread, rows = self.rec, self.out.spread, [self.rows.axis]
        top, total = (Place(tensor, spread.index(rows)) for tensor in (self.top, self.total))
        with rec.unrolled(spread.counters(rows)):
            rec.assign(*zip((top, total), self.reducer.identity(self.dtype), strict=False))
        for queries in self.factors[:1]:
            queries.fill(Affine(), {})
        step = self.grid.steps[self.keys.axis]
        pipeline(rec, step, [self.values, *self.factors[1:]], self._step, self._unmasked())
        with rec.unrolled(spread.counters(rows)):
            self._along_row("add", total)
        return spread, (top.value, total.value, self.out.sums.value)

    def _unmasked(self) -> list[Affine]:
        """Constraints that fail only at steps whose scores are all minus infinity."""
        rows, keys = self.rows, self.keys
        tiles = [Parameter(k, -(-x.span.extent // x.span.size)) for k, x in enumerate((rows, keys))]
        points = {
            x.axis: affine(tile) * x.span.size + affine(self.rec.iterator(x.span.size))
            for x, tile in zip((rows, keys), tiles, strict=True)
        }
        band = unmasked_band(walk.substitute([self.score], points)[0], tiles, (-rows.span.size, keys.span.size))
        ahead = keys.span.origin - rows.span.origin
        return [ahead - band[0], band[1] - ahead] if band else []

    def _step(self, stage: Affine) -> None:
        rec, grid, out = self.rec, self.grid, self.out
        tile: MatrixTile | RegisterTile
        if isinstance(out, MatrixTile):
            tile = MatrixTile(grid, self.rows, self.keys)
        else:
            product = self.product or Statement(self.top, Affine(), self.axes, (self.score,), SUM)
            tile = RegisterTile(grid, self.rows, self.keys, self.factors, product, row_runs=False)
        spread, sweeper = tile.spread, Sweeper(rec, tile.spread)
        if self.product:
            tile.multiply(stage, self.factors)
            sweeper.residents[Place(self.product.target, self.product.address).value] = tile.sums
        scores = Place(rec.registers(spread.count(self.axes), self.dtype), spread.index(self.axes))
        with rec.unrolled(spread.counters(self.axes)):
            rec.assign((scores, expr.const(-math.inf, self.dtype)))  # and so they stay beyond the edges
        sweeper.run(storing(scores, self.axes, self.score))
        self._exponentiate(spread, scores)

        scale = Place(self.scale, out.spread.index([self.rows.axis]))
        with rec.unrolled(out.spread.counters(out.spread.walks)):
            rec.assign((out.sums, out.sums.value * scale.value))
        if isinstance(out, MatrixTile) and isinstance(tile, MatrixTile):
            out.multiply_held(stage, tile, scores, self.values)
            return
        row, key = (spread.walks[side.axis].offset for side in (self.rows, self.keys))
        with (
            rec.unrolled(spread.counters(self.axes)),
            rec.when(holds([spread.present, self.keys.span.size - 1 - key])),
        ):
            rec.assign((self.shares.place(stage, row, key), expr.cast(scores.value, self.shares.stored.dtype)))
        rec.barrier()
        out.multiply(stage, [self.shares, self.values])

    def _exponentiate(self, spread: Spread, scores: Place) -> None:
        """Replaces scores by their weights beside the new top, and notes how much the earlier ones shrink."""
        rec, rows, keys = self.rec, [self.rows.axis], spread.counters([self.keys.axis])
        top, total, scale = (Place(tensor, spread.index(rows)) for tensor in (self.top, self.total, self.scale))
        with rec.unrolled(spread.counters(rows)):
            rec.assign((scale, top.value))
            with rec.unrolled(keys):
                rec.assign((top, expr.apply("max", top.value, scores.value)))
            self._along_row("max", top)
            self._relative(scale, top.value)
            rec.assign((total, total.value * scale.value))
            with rec.unrolled(keys):
                self._relative(scores, top.value)
                rec.assign((total, total.value + scores.value))

    def _relative(self, score: Place, top: Expr) -> None:
        """Weights that are rounded to half floats take the hardware's quick exponential."""
        if isinstance(self.out, MatrixTile):
            self.rec.call("akg_exp2", self.reducer.below(score.value, top) * math.log2(math.e), result=score)
        else:
            self.rec.assign((score, self.reducer.relative(score.value, top)))

    def _along_row(self, primitive: str, place: Place) -> None:
        rec, other = self.rec, Place(self.rec.registers(1, self.dtype), Affine())
        for bit in range(int(math.log2(self.out.row_lanes))):
            rec.call("__shfl_xor_sync", ALL_LANES, place.value, int32(affine(1 << bit)), result=other)
            rec.assign((place, expr.apply(primitive, place.value, other.value)))

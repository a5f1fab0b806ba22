"""A warp's tile of a product on tensor cores, with the lanes' layout of ``mma.sync.m16n8k16``."""

import math
from collections.abc import Callable, Sequence

from akgpy.ir import expr
from akgpy.ir.affine import Affine, affine
from akgpy.ir.dtypes import FLOAT32, as_dtype
from akgpy.ir.graph import Tensor
from akgpy.schedule.gpu.factors import StagedFactor
from akgpy.schedule.gpu.grid import Grid
from akgpy.schedule.gpu.sides import Side, batch_walks
from akgpy.schedule.gpu.spread import Spread, Walk
from akgpy.schedule.gpu.steps import Place
from akgpy.schedule.gpu.target import MMA_SHAPE, WARP
from akgpy.tiling.problem import ceil_div

_ROWS, _COLUMNS, _DEPTH = MMA_SHAPE
_SIDE = 8  # of the matrices that one register of each lane holds together
_HALF, _PAIR = as_dtype("uint16"), as_dtype("uint32")  # the bits of one half float, and of two


class MatrixTile:
    row_lanes = 4  # the neighbours that share a row

    def __init__(self, grid: Grid, rows: Side, columns: Side) -> None:
        self.rec = rec = grid.rec
        self.rows, self.columns = ceil_div(rows.own, _ROWS), ceil_div(columns.own, _COLUMNS)
        radices = [WARP, columns.workers, rows.workers]
        self.lane, across, down = rec.digits(affine(rec.thread), radices)
        self.first_row, self.first_column = down * (self.rows * _ROWS), across * (self.columns * _COLUMNS)

        # A lane has two neighbours in every eighth row.
        pair, line = rec.digits(self.lane, (self.row_lanes, _SIDE))
        i, j, run = rec.iterator(2 * self.rows), rec.iterator(self.columns), rec.iterator(2)
        along = self.first_column + affine(j) * _COLUMNS + pair * 2 + affine(run)
        walks = {
            columns.axis: Walk(columns.span, j, run, along, Affine()),
            rows.axis: Walk(rows.span, i, rec.iterator(1), self.first_row + affine(i) * _SIDE + line, Affine()),
        }
        self.spread = Spread(walks | batch_walks(grid), math.prod(radices) - 1 - affine(rec.thread))
        self._counters = i, j, run
        index = (affine(i) // 2 * self.columns + affine(j)) * 4 + affine(i) % 2 * 2 + affine(run)
        self.sums = Place(rec.registers(4 * self.rows * self.columns, FLOAT32), index)
        with rec.unrolled(self._counters):
            rec.assign((self.sums, expr.const(0, FLOAT32)))

    def multiply(self, stage: Affine, factors: Sequence[StagedFactor]) -> None:
        (left, right), rec = sorted(factors, key=lambda factor: factor.is_right), self.rec
        fragments = rec.registers(4 * self.rows, _PAIR)

        def loaded(k: Affine) -> Place:
            low, high = rec.digits(self.lane // _SIDE, (2, 2))
            with rec.loop(rec.iterator(self.rows), unrolled=True) as i:
                side = self.first_row + i * _ROWS + low * _SIDE
                self._load(Place(fragments, i * 4), left, stage, side, k * _DEPTH + high * _SIDE, 4)
            return Place(fragments, Affine())

        self._multiply(stage, loaded, right)

    def multiply_held(self, stage: Affine, left: "MatrixTile", values: Place, right: StagedFactor) -> None:
        """The left factor is ``values``, which lie as the sums of ``left`` do. Those are in the right lanes."""
        rec, (i, j, run) = self.rec, left._counters
        fragments: Tensor = rec.registers(2 * left.rows * left.columns, _PAIR)
        low, high = (
            expr.cast(
                expr.bitcast(expr.cast(values.at({run: affine(k)}).value, right.stored.dtype), _HALF), _PAIR
            )
            for k in range(2)
        )
        index = (affine(j) // 2 * self.rows + affine(i) // 2) * 4 + affine(j) % 2 * 2 + affine(i) % 2
        with rec.unrolled([i, j]):
            rec.assign((Place(fragments, index), low | (high << 16)))
        self._multiply(stage, lambda k: Place(fragments, k * (4 * self.rows)), right)

    def _multiply(self, stage: Affine, left: Callable[[Affine], Place], right: StagedFactor) -> None:
        rec, b = self.rec, self.rec.registers(2 * self.columns, _PAIR)
        low, high = rec.digits(self.lane // _SIDE, (2, 2))
        with rec.loop(rec.iterator(ceil_div(right.spans[right.depth].size, _DEPTH)), unrolled=True) as k:
            a, depth = left(k), k * _DEPTH + low * _SIDE
            if self.columns > 1:
                with rec.loop(rec.iterator(self.columns // 2), unrolled=True) as j:
                    self._load(
                        Place(b, j * 4), right, stage, self.first_column + (j * 2 + high) * _COLUMNS, depth, 4
                    )
            if self.columns % 2:
                last = affine(self.columns - 1)
                self._load(Place(b, last * 2), right, stage, self.first_column + last * _COLUMNS, depth, 2)
            with (
                rec.loop(rec.iterator(self.rows), unrolled=True) as i,
                rec.loop(rec.iterator(self.columns), unrolled=True) as j,
            ):
                sums, name = Place(self.sums.tensor, (i * self.columns + j) * 4), right.stored.dtype.name
                rec.call(f"akg_mma_{name}", sums, Place(a.tensor, a.address + i * 4), Place(b, j * 2))

    def _load(
        self, to: Place, factor: StagedFactor, stage: Affine, side: Affine, depth: Affine, count: int
    ) -> None:
        """Of ``count`` matrices. Each eight lanes name the corner of one, and each of them gives one line."""
        line = self.rec.let(self.lane % _SIDE, _SIDE)
        side, depth = (side + line, depth) if factor.along_depth else (side, depth + line)
        name = f"akg_matrices_{count}" + ("" if factor.along_depth else "_transposed")
        self.rec.call(name, to, factor.place(stage, side, depth))

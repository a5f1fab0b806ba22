"""A warp's tile of a product on tensor cores, with the lanes' layout of ``mma.sync.m16n8k16``."""

import math
from collections.abc import Sequence

from akgpy.ir.affine import Affine, affine
from akgpy.ir.dtypes import FLOAT32, as_dtype
from akgpy.ir.expr import const
from akgpy.schedule.gpu.factors import StagedFactor
from akgpy.schedule.gpu.grid import Grid
from akgpy.schedule.gpu.spread import Spread, Walk, taking_turns
from akgpy.schedule.gpu.steps import Place
from akgpy.schedule.gpu.target import MMA_SHAPE, WARP
from akgpy.tiling.problem import ceil_div

_ROWS, _COLUMNS, _DEPTH = MMA_SHAPE
_SIDE = 8  # of the matrices that one register of each lane holds together
_PAIR = as_dtype("uint32")  # of half floats


class MatrixTile:
    def __init__(self, grid: Grid, factors: Sequence[StagedFactor]) -> None:
        self.rec = rec = grid.rec
        self.left, self.right = sorted(factors, key=lambda factor: factor.is_right)
        row, column, crew = self.left.side, self.right.side, grid.crew
        self.rows, self.columns, self.depth = (
            ceil_div(int(crew.own[axis.number]), size)
            for axis, size in zip((row, column, self.left.depth), MMA_SHAPE, strict=True)
        )
        radices = [WARP, int(crew.workers[column.number]), int(crew.workers[row.number])]
        self.lane, across, down = rec.digits(affine(rec.thread), radices)
        self.first_row, self.first_column = down * (self.rows * _ROWS), across * (self.columns * _COLUMNS)

        # A lane has two neighbours in every eighth row, and four lanes share a row.
        pair, line = rec.digits(self.lane, (4, _SIDE))
        i, j, run = rec.iterator(2 * self.rows), rec.iterator(self.columns), rec.iterator(2)
        along = self.first_column + affine(j) * _COLUMNS + pair * 2 + affine(run)
        walks = {
            column: Walk(grid.spans[column], j, run, along, Affine()),
            row: Walk(grid.spans[row], i, rec.iterator(1), self.first_row + affine(i) * _SIDE + line, Affine()),
        }
        for axis in (grid.nest.axes[k] for k in grid.mapping.batch):
            walks[axis] = taking_turns(rec, grid.spans[axis], Affine(), 1)
        self.spread = Spread(walks, math.prod(radices) - 1 - affine(rec.thread))
        self.sums = rec.registers(4 * self.rows * self.columns, FLOAT32)
        index = (affine(i) // 2 * self.columns + affine(j)) * 4 + affine(i) % 2 * 2 + affine(run)
        self.state = (Place(self.sums, index).value,)
        with rec.loop(rec.iterator(self.sums.size), unrolled=True) as k:
            rec.assign((Place(self.sums, k), const(0, FLOAT32)))

    def multiply(self, stage: Affine) -> None:
        rec = self.rec
        a, b = rec.registers(4 * self.rows, _PAIR), rec.registers(2 * self.columns, _PAIR)
        line, low, high = rec.digits(self.lane, (_SIDE, 2, 2))

        def load(to: Place, factor: StagedFactor, side: Affine, depth: Affine, count: int) -> None:
            side, depth = (side + line, depth) if factor.along_depth else (side, depth + line)
            name = f"akg_matrices_{count}" + ("" if factor.along_depth else "_transposed")
            rec.call(name, to, factor.place(stage, side, depth))

        with rec.loop(rec.iterator(self.depth), unrolled=True) as k:
            with rec.loop(rec.iterator(self.rows), unrolled=True) as i:
                side = self.first_row + i * _ROWS + low * _SIDE
                load(Place(a, i * 4), self.left, side, k * _DEPTH + high * _SIDE, 4)
            depth = k * _DEPTH + low * _SIDE
            if self.columns > 1:
                with rec.loop(rec.iterator(self.columns // 2), unrolled=True) as j:
                    load(Place(b, j * 4), self.right, self.first_column + (j * 2 + high) * _COLUMNS, depth, 4)
            if self.columns % 2:
                last = self.columns - 1
                load(Place(b, affine(last * 2)), self.right, self.first_column + last * _COLUMNS, depth, 2)
            with (
                rec.loop(rec.iterator(self.rows), unrolled=True) as i,
                rec.loop(rec.iterator(self.columns), unrolled=True) as j,
            ):
                sums = Place(self.sums, (i * self.columns + j) * 4)
                rec.call(f"akg_mma_{self.left.stored.dtype.name}", sums, Place(a, i * 4), Place(b, j * 2))

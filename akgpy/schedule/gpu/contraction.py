"""A nest around a product: its factors, its tile, and the sweeps that follow it."""

from collections.abc import Collection

from akgpy.fusion.splitting import Split
from akgpy.ir.graph import Tensor
from akgpy.ir.reducers import State
from akgpy.schedule.gpu.attention import Attention
from akgpy.schedule.gpu.block import Block
from akgpy.schedule.gpu.factors import staged_factor
from akgpy.schedule.gpu.grid import Grid
from akgpy.schedule.gpu.pipelining import pipeline
from akgpy.schedule.gpu.register_tiles import RegisterTile
from akgpy.schedule.gpu.sides import sides_of
from akgpy.schedule.gpu.spread import Spread
from akgpy.schedule.gpu.tensor_cores import MatrixTile


def record_contraction(grid: Grid, in_place: Collection[Tensor], split: Split | None) -> None:
    nest = grid.nest
    main = nest.sweeps[nest.problem.main]
    (product,) = main.statements
    spread, state = Attention(grid).record() if nest.problem.scores else _multiplied(grid)
    block = Block(grid, spread, in_place)
    if split:
        block.store_partial(product, state, split)
        return
    for sweep in nest.sweeps:
        if sweep is main:
            block.store_result(product, state)
        else:
            block.run(sweep)


def _multiplied(grid: Grid) -> tuple[Spread, State]:
    nest = grid.nest
    (product,) = nest.sweeps[nest.problem.main].statements
    factors = [staged_factor(grid, k, value, grid.stages) for k, value in enumerate(nest.factors)]
    rows, columns = sides_of(grid)
    tile = (
        MatrixTile(grid, rows, columns)
        if grid.mapping.is_matrix
        else RegisterTile(grid, rows, columns, factors, product)
    )
    pipeline(grid.rec, grid.steps[factors[0].depth], factors, lambda stage: tile.multiply(stage, factors))
    return tile.spread, (tile.sums.value,)

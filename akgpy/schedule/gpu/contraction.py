"""A nest around a product: the pipeline that feeds it, and what follows it.

While a block multiplies one stage of its factors, the copies for the next stages are under way.
"""

from collections.abc import Callable, Collection, Sequence

from akgpy.fusion.splitting import Split
from akgpy.ir.affine import Affine, Iter, affine
from akgpy.ir.graph import Tensor
from akgpy.schedule.gpu.block import Block
from akgpy.schedule.gpu.factors import StagedFactor
from akgpy.schedule.gpu.grid import Grid
from akgpy.schedule.gpu.register_tiles import RegisterTile
from akgpy.schedule.gpu.steps import Recorder, holds
from akgpy.schedule.gpu.tensor_cores import MatrixTile


def record_contraction(grid: Grid, in_place: Collection[Tensor], split: Split | None) -> None:
    nest, mapping = grid.nest, grid.mapping
    main = nest.sweeps[nest.problem.main]
    (product,) = main.statements
    stages = next(cost.buffers for cost in nest.tiles.costs if cost.level == nest.tiles.working)
    factors = [
        StagedFactor(grid, *pair, stages) for pair in zip(nest.factors, mapping.sweep.factors, strict=True)
    ]
    tile = MatrixTile(grid, factors) if mapping.is_matrix else RegisterTile(grid, factors, product)
    _pipeline(grid.rec, grid.steps[factors[0].depth], stages, factors, tile.multiply)
    block = Block(grid, tile.spread, in_place)
    if split:
        block.store_partial(product, tile.state, split)
        return
    for sweep in nest.sweeps:
        if sweep is main:
            block.store_result(product, tile.state)
        else:
            block.run(sweep)


def _pipeline(
    rec: Recorder, step: Iter, stages: int, factors: Sequence[StagedFactor], multiply: Callable[[Affine], None]
) -> None:
    def start(number: Affine) -> None:
        with rec.when(holds([step.extent - 1 - number])):
            stage = rec.let(number % stages, stages)
            for factor in factors:
                factor.fill(stage, number)
        rec.call("akg_commit")  # also where there is nothing to copy, since waiting counts groups

    ahead = stages - 1
    if ahead:
        with rec.loop(rec.iterator(ahead), unrolled=True) as number:
            start(number)
    with rec.loop(step):
        if ahead:
            rec.call(f"akg_wait<{ahead - 1}>")
        if ahead or step.extent > 1:
            rec.barrier()  # all are done with the stage that is filled next
        start(affine(step) + ahead)
        if not ahead:
            rec.call("akg_wait<0>")
            rec.barrier()
        multiply(rec.let(affine(step) % stages, stages))

"""The threads' code for one nest."""

from collections.abc import Collection

from akgpy.errors import CompilerBugError
from akgpy.fusion.nests import Nest
from akgpy.fusion.splitting import Split
from akgpy.ir.graph import Tensor
from akgpy.schedule.gpu.contraction import record_contraction
from akgpy.schedule.gpu.grid import Grid, crew_of
from akgpy.schedule.gpu.scattering import Scatter
from akgpy.schedule.gpu.steps import ThreadCode
from akgpy.schedule.gpu.streaming import Streaming
from akgpy.tiling.machine import Machine


def thread_code(
    nest: Nest, machine: Machine, threads: int, in_place: Collection[Tensor], split: Split | None = None
) -> ThreadCode:
    """For blocks of ``threads``, which may be more than the nest has work for."""
    crew = crew_of(nest, machine)
    scatter = Scatter(nest, crew) if nest.sweeps[0].statements[0].scatters else None
    grid = Grid(nest, crew, threads, scatter.owners if scatter else 1)
    if scatter:
        scatter.record(grid)
    elif nest.factors:
        record_contraction(grid, in_place, split)
    else:
        Streaming(grid, in_place).record(split)
    code = grid.rec.finish()
    if code.shared_bytes != nest.tiles.scratch_bytes:
        raise CompilerBugError(
            f"{code.shared_bytes} bytes of shared memory are taken, {nest.tiles.scratch_bytes} planned"
        )
    return code

"""The rows or the columns of a block's tile of a product."""

from typing import NamedTuple

from akgpy.ir.affine import Affine, Iter
from akgpy.schedule.gpu.grid import Grid
from akgpy.schedule.gpu.spread import Span, Walk, taking_turns


class Side(NamedTuple):
    axis: Iter
    span: Span
    own: int  # the points of one worker
    workers: int


def sides_of(grid: Grid) -> tuple[Side, Side]:
    """The rows and the columns."""
    axes, crew = grid.nest.axes, grid.crew
    rows, columns = (
        Side(axes[k], grid.spans[axes[k]], int(crew.own[k]), int(crew.workers[k]))
        for k in (*grid.mapping.rows, *grid.mapping.columns)
    )
    return rows, columns


def batch_walks(grid: Grid) -> dict[Iter, Walk]:
    axes = (grid.nest.axes[k] for k in grid.mapping.batch)
    return {axis: taking_turns(grid.rec, grid.spans[axis], Affine(), 1) for axis in axes}

"""Shares an axis among the cores by the terms that its loops take, which only the data tells.

In a sparse matrix a few rows may hold most entries. Where a row's loop starts tells how many terms lie before
it, so each core finds the ends of its share by bisection. No result is shared, so the bits stay the same.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from akgpy.fusion.nests import Nest
from akgpy.ir import walk
from akgpy.ir.affine import Affine, Iter, affine
from akgpy.ir.expr import Expr, Loop, LoopCounter
from akgpy.ir.extents import is_open
from akgpy.ir.graph import Tensor
from akgpy.poly.tiles import Tiling
from akgpy.schedule.passes import Deal

_TERMS_PER_ROW = 4  # a row's own start and end take about as long as so many terms


@dataclass(frozen=True, slots=True)
class Rows:
    axis: Iter
    counter: LoopCounter

    def deal(self, tiling: Tiling) -> Deal:
        """Loads are doubled, so that a row can count as lying at its middle."""
        axis, unit = self.axis, tiling.units[self.axis.number]
        first, stop = self.counter.bounds

        def at(value: Expr, row: Affine | int) -> Expr:
            return walk.substitute([value], {axis: affine(row)})[0]

        step = Iter(axis.number, -(-axis.extent // unit))
        return Deal(
            step,
            at(first + stop + affine(axis) * (2 * _TERMS_PER_ROW), affine(step) * unit),
            2 * at(first, 0),
            2 * (at(stop, axis.extent - 1) + axis.extent * _TERMS_PER_ROW),
            tiling.coordinate(0, axis.number),
            *tiling.start_and_share(axis.number),
        )


def uneven_rows(nest: Nest, outside: Sequence[tuple[Tensor, ...]]) -> Rows | None:
    """The axis to deal, by the longest loop whose bounds follow from it and from what the nest leaves alone."""
    if len(nest.tiles.tiles) < 2 or not any(sweep.loops for sweep in nest.problem.sweeps):
        return None
    statements = [statement for sweep in nest.sweeps for statement in sweep.statements]
    written = {statement.target for statement in statements}
    written.update(*(same for same in outside if not written.isdisjoint(same)))
    found = [
        Rows(axis, node.counter)
        for sweep in nest.sweeps
        for node in walk.unguarded_nodes(sweep.expressions)
        if isinstance(node, Loop) and len(node.counter.iters) == 1
        for axis in node.counter.iters
        if nest.tiles.parts[axis.number] > 1 and not is_open(axis)
        if all(axis in statement.axes - statement.reduced for statement in statements)
        if written.isdisjoint(read.tensor for read in walk.reads(node.counter.args))
    ]
    return max(found, key=lambda rows: rows.counter.trips, default=None)

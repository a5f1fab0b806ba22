"""The blocks of one nest: which share of each axis a block takes, and the steps in which it takes it."""

import math
from collections.abc import Collection, Sequence

from akgpy.errors import AkgError
from akgpy.fusion.nests import Nest
from akgpy.ir.affine import Affine, Iter, affine
from akgpy.schedule.gpu.spread import Span
from akgpy.schedule.gpu.steps import Recorder
from akgpy.tiling.crew import Crew
from akgpy.tiling.machine import Machine
from akgpy.tiling.mapping import Mapping
from akgpy.tiling.problem import ceil_div

MOST_BLOCKS = 2**31 - 1
_BAND = 8  # rows of a product's tiles that run side by side, so that their columns are shared in the cache


def crew_of(nest: Nest, machine: Machine) -> Crew:
    mapping, tiles = Mapping(nest.problem, machine), nest.tiles
    return Crew(mapping, tuple(tiles.tile.values()), tiles.tiles[-1].sizes)


class Grid:
    def __init__(self, nest: Nest, crew: Crew, threads: int, copies: int = 1) -> None:
        """Each share goes to ``copies`` blocks."""
        self.nest, self.crew, self.mapping = nest, crew, crew.mapping
        axes, shares, parts = nest.axes, nest.tiles.tiles[0].sizes, nest.tiles.parts
        self._refuse_what_cannot_run(parts, copies)
        self.rec = rec = Recorder(math.prod(parts) * copies, threads)
        order = [(k, parts[k]) for k in self.mapping.digits if k not in self.mapping.reduced]
        if nest.factors:
            (row,), (column,) = self.mapping.rows, self.mapping.columns
            band = max(size for size in range(1, _BAND + 1) if parts[row] % size == 0)
            order = [(row, band), (column, parts[column]), (row, parts[row] // band)]
            order += [(k, parts[k]) for k in self.mapping.batch]
        order += [(k, parts[k]) for k in self.mapping.digits if k in self.mapping.reduced]
        *digits, self.copy = rec.digits(affine(rec.block), [radix for _, radix in order] + [copies])
        self.shares = dict.fromkeys(axes, Affine())  # the number of the block's share of each axis
        for (k, radix), digit in reversed(list(zip(order, digits, strict=True))):
            self.shares[axes[k]] = self.shares[axes[k]] * radix + digit

        self.steps: dict[Iter, Iter] = {}  # by axis, the outermost loop first
        self.spans: dict[Iter, Span] = {}
        for k in reversed(self.mapping.digits):
            axis, size = axes[k], int(crew.outer[k])
            self.steps[axis] = rec.iterator(ceil_div(min(shares[k], axis.extent), size))
            origin = self.shares[axis] * shares[k] + affine(self.steps[axis]) * size
            self.spans[axis] = Span(origin, size, axis.extent)

        self.stages = next(cost.buffers for cost in nest.tiles.costs if cost.level == nest.tiles.working)

        #: Which of the blocks that share a reduction this is, and how many they are.
        self.part, self.parts = Affine(), 1
        for k in sorted(self.mapping.reduced):
            self.part, self.parts = self.part * parts[k] + self.shares[axes[k]], self.parts * parts[k]

    def _refuse_what_cannot_run(self, parts: Sequence[int], copies: int) -> None:
        mapping, names = self.mapping, self.nest.problem.names
        for k in mapping.reduced.difference(mapping.splittable):
            if parts[k] > 1:
                raise AkgError(f"the plan shares {names[k]} among blocks, but one block must take all of it")
        for k in mapping.batch:
            if self.crew.outer[k] > 1:
                raise AkgError(
                    f"the plan gives a block several steps of {names[k]}, a product's batch; give it 1"
                )
        if (blocks := math.prod(parts) * copies) > MOST_BLOCKS:
            raise AkgError(f"a kernel would need {blocks} blocks, and a launch has at most {MOST_BLOCKS}")

    def sole_block(self, axes: Collection[Iter]) -> list[Affine]:
        """Constraints that leave one of the blocks whose tiles agree along ``axes``."""
        others = (axis for axis in self.shares if axis not in axes and axis.number not in self.mapping.reduced)
        return [-self.shares[axis] for axis in others]

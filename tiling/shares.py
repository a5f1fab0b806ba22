"""How the blocks of each candidate share the reduced axes, and what they fetch from main memory."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from akgpy.tiling.candidates import Candidates
from akgpy.tiling.footprints import Operand
from akgpy.tiling.limits import FREE, Rule
from akgpy.tiling.sizes import cut, padded_to, product


def tiles_per(unit: int, size: Any) -> Any:
    """The fewest tiles of ``size`` that make a multiple of ``unit``."""
    return unit / np.gcd(np.asarray(size, np.int64), unit)


class Shares:
    """Where there are too few blocks for the cores, they may also share the longest reduced axis."""

    def __init__(self, grid: Candidates, counts: Sequence[Any], blocks: Any, places: Any) -> None:
        """``counts`` has the tiles along each axis, and all cores together have ``places`` for blocks."""
        mapping, extents = grid.mapping, grid.extents
        self.grid, self.counts = grid, counts
        self.along: list[Any] = list(counts)  # the steps of a block along each reduced axis
        self.parts: Any = 1
        self.covers: dict[int, int] = {}  # the sizes of shares that a rule makes cover their axes
        self.lawful: Any = True
        grains = {axis: unit for axis in mapping.splittable if (unit := mapping.grains[axis])}
        longest = max(grains, key=lambda axis: extents[axis] / grains[axis], default=None)
        for axis in mapping.reduced:
            count = counts[axis]
            if axis == longest and grid.share_rules[axis] == FREE and type(grid.splits) is not int:
                self.along[axis] = cut(count, np.maximum(1, np.floor(places / blocks) * grid.splits))
                if grains[axis] > 1:
                    run = tiles_per(grains[axis], grid.outer[axis])
                    self.along[axis] = np.minimum(count, padded_to(self.along[axis], run))
            if (rule := grid.share_rules[axis]) != FREE:
                if rule.most >= extents[axis]:  # it covers the axis, with as much to spare as it must
                    covering = (rule & Rule(least=extents[axis])).nearest(1)
                    self.along[axis], self.covers[axis] = count, covering or 0
                    self.lawful = self.lawful & (covering is not None)
                else:
                    size = rule.nearest(rule.most) or 0
                    self.along[axis] = np.maximum(1, size // grid.outer[axis])
                    self.lawful = self.lawful & (self.along[axis] * grid.outer[axis] == size)
                    if mapping.routes:
                        self.lawful = self.lawful & (axis in grains and size % grains[axis] == 0)
            if self.along[axis] is not count:
                self.parts = self.parts * cut(count, self.along[axis])
        self.steps = product(self.along, mapping.reduced)
        self.blocks = blocks * self.parts

    def from_main(self, x: Operand, size: Any, each: Any) -> Any:
        """The bytes from main memory, where one pass over ``x`` takes ``size`` and one tile ``each``.

        Blocks that run together share them through a cache.
        """
        mapping, axes = self.grid.mapping, x.axes
        levels = mapping.machine.levels
        again = product(self.counts, [axis for axis in mapping.kept if axis not in axes])
        once = each * product(self.counts, axes)
        if len(levels) == 1:
            return once * again
        once = np.minimum(once, size)
        if (type(again) is int and again == 1) or x.nbytes <= levels[1].capacity // 2:
            return once
        return once * np.maximum(1, again / math.sqrt(mapping.engine.cores))

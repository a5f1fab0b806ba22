"""How each candidate's tiles fall to an NPU's cores. Every quantity is a number or an array over the grid."""

import math
from typing import Any

import numpy as np

from akgpy.tiling.limits import FREE, Rule
from akgpy.tiling.piped.space import Space
from akgpy.tiling.shares import Shares, tiles_per
from akgpy.tiling.sizes import cut, padded_to, product


class Blocks:
    """The cores take them in rounds. Along each kept axis a block has a run of tiles that ends on a line."""

    def __init__(self, space: Space) -> None:
        mapping, counts, cores = space.mapping, space.counts, space.routes.cores
        self.space, self.lawful = space, space.lawful
        self.covers: dict[int, int] = {}  # the sizes of shares that a rule makes cover their axes
        self.runs = [self._run(axis) if axis in mapping.kept else 1 for axis in range(len(counts))]
        self.shares = Shares(
            space.grid, counts, math.prod(cut(counts[a], self.runs[a]) for a in mapping.kept), cores
        )
        self.lawful = self.lawful & self.shares.lawful
        self.active = np.minimum(cores, self.shares.blocks)
        self.rounds = cut(self.shares.blocks, cores)
        self.tiles = self.rounds * product(self.runs, mapping.kept)  # of the results, on the busiest core
        self.steps = self.tiles * self.shares.steps
        self.all_steps = product(counts, range(len(counts)))  # of all cores
        self.live = [np.minimum(size, extent) for size, extent in zip(space.outer, space.extents, strict=True)]

    def _run(self, axis: int) -> Any:
        space = self.space
        outer, extent, count = space.outer[axis], space.extents[axis], space.counts[axis]
        unit, rule = space.mapping.grains[axis], space.grid.share_rules[axis]
        if rule == FREE:
            return 1 if unit == 1 else np.minimum(count, tiles_per(unit, outer)) if unit else count
        if rule.most >= extent and (rule.least >= extent or not unit):
            self.covers[axis] = (rule & Rule(least=extent)).nearest(1) or 0
            self.lawful = self.lawful & bool(self.covers[axis])
            return count
        size = padded_to(rule.least, np.lcm(np.asarray(outer, np.int64), math.lcm(unit or 1, rule.multiple)))
        is_allowed = not rule.power_of_two or size == 2 ** np.round(np.log2(size))
        self.lawful = self.lawful & (size <= rule.most) & is_allowed & bool(unit)
        return size / outer

    def cold_share(self, axes: frozenset[int]) -> Any:
        """Of a tensor's tiles in the later rounds, those that no earlier round has had."""
        mapping, counts = self.space.mapping, self.space.counts
        room, share = self.active, 1
        for axis in reversed(mapping.order_of(mapping.kept)):
            together = np.minimum(counts[axis], room)
            room = room / together
            share = share if axis in axes else share * together / counts[axis]
        return np.maximum(0, share * self.rounds - 1) / np.maximum(1, self.rounds - 1)

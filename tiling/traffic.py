"""The bytes that a tiling moves through each cache.

A cache is taken to keep whatever one iteration of a loop touches, if that fits. So the traffic into it
is the footprint of the first loop, going outwards, whose whole run does not fit, times its runs.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

from akgpy.tiling.footprints import operands
from akgpy.tiling.looping import LoopTraffic
from akgpy.tiling.machine import Machine
from akgpy.tiling.plan import AHEAD, LevelCost, Pack, RegisterTile, Tile
from akgpy.tiling.problem import Box, Problem, ceil_div, points, resized

MISSES_IN_FLIGHT = 2  # how many runs of consecutive bytes a core starts fetching at once


class Traffic:
    """The memory behaviour of one problem on one machine."""

    def __init__(self, problem: Problem, machine: Machine) -> None:
        self.problem, self.machine, self.line = problem, machine, machine.line
        self.operands = operands(
            ([a for a in own if a.trips is None] for own in problem.outside), problem.extents
        )
        self.loops = LoopTraffic(problem, machine)
        self.slots = list(dict.fromkeys(problem.slots().values()))
        self.nbytes = problem.nbytes
        self.home = machine.home(max(self.nbytes, problem.context_bytes))
        self._sources = [machine.home(2 * x.nbytes) for x in self.operands]
        # A contraction gathers its sums where its result goes.
        self._scratch = [(slot.axes, slot.itemsize) for slot in self.slots] + [
            (tuple(frozenset(sweep.axes) - reduction.axes), reduction.state_bytes)
            for sweep in problem.sweeps
            for reduction in sweep.reductions
            if not sweep.factors
        ]
        self._footprints: dict[Box, list[tuple[int, int]]] = {}

    def _touched(self, box: Box) -> list[tuple[int, int]]:
        """For each operand, its runs and their bytes."""
        if box not in self._footprints:
            self._footprints[box] = [x.footprint(box, self.line) for x in self.operands]
        return self._footprints[box]

    def scratch_bytes(self, box: Box) -> int:
        """What the intermediates and the unfinished reductions of a box take."""
        return sum([points(box, axes) * itemsize for axes, itemsize in self._scratch])

    def footprint(self, box: Box) -> int:
        touched = zip(self.operands, self._touched(box), strict=True)
        return sum([len(x.names) * nbytes for x, (_, nbytes) in touched]) + self.scratch_bytes(box)

    def needed(self, level: int, box: Box) -> int:
        """The bytes that must stay in a cache for its tile to be of use."""
        return self.footprint(box) if level >= self.machine.working else 0

    def fetch_seconds(self, box: Box, kept: int = 0) -> float:
        """The time to bring a box in, each tensor from the innermost memory that holds all of it.

        Tensors of at most ``kept`` bytes are taken to be there already.
        """
        seconds = 0.0 if kept else self.loops.seconds(box)
        for x, source, (runs, nbytes) in zip(self.operands, self._sources, self._touched(box), strict=True):
            if x.nbytes > kept:
                seconds += len(x.names) * (
                    runs * source.latency / MISSES_IN_FLIGHT + nbytes / source.port_bandwidth
                )
        return seconds

    def costs(self, tiles: Sequence[Tile], inner: RegisterTile, packs: Sequence[Pack]) -> tuple[LevelCost, ...]:
        """What each cache holds and moves, where ``inner`` walks the last tile."""
        task = tiles[0].sizes
        cores = math.prod(map(ceil_div, self.problem.extents, task))
        boxes = list(dict.fromkeys(_growing_boxes(tiles, inner)))
        copies = [(pack, self._source_of(pack)) for pack in packs if pack.level != AHEAD]
        parts = [self._parts(box, tiles, copies) for box in boxes]
        held = [
            sum(own) + extra + self.scratch_bytes(box) for box, (own, extra) in zip(boxes, parts, strict=True)
        ]
        levels, costs, cold = self.machine.levels, [], False
        for k, (above, level) in enumerate(itertools.pairwise(levels), 1):
            cold, capacity = cold or above is self.home, level.share(cores)
            largest = max([inside.share(cores) for inside in levels[k:]])  # an inner cache may be the larger
            fitting = sum([nbytes <= largest for nbytes in held])
            at = min(fitting, len(boxes) - 1)
            spills = fitting <= boxes.index(tiles[-1].sizes)  # then each sweep fetches for itself
            moved = 2 * self.scratch_bytes(boxes[at]) * spills + sum(
                nbytes * ((x.visits if spills else 1) + x.written)
                for x, nbytes in zip(self.operands, parts[at][0], strict=True)
            )
            moved = round(moved * math.prod(task) / math.prod(boxes[at])) * cold
            staged, resident = self._staged(tiles[k].sizes, capacity)
            looped, waiting = self.loops.moved(task, above, largest, cores, is_cold=cold)
            moved, seconds = moved + looped, moved / above.rate(cores) + waiting
            costs.append(LevelCost(level.name, above.name, capacity, resident, moved, seconds, staged))
        return tuple(costs)

    def _staged(self, box: Box, capacity: int) -> tuple[tuple[str, ...], int]:
        """The tensors whose parts of a tile a cache has room for, smallest first. The others stream through."""
        parts = [
            (len(x.names) * n, x.names) for x, (_, n) in zip(self.operands, self._touched(box), strict=True)
        ]
        parts += [(points(box, slot.axes) * slot.itemsize, (slot.tensor,)) for slot in self.slots]
        staged, total = set[str](), 0
        for nbytes, names in sorted(parts):
            if total + nbytes <= capacity:
                staged.update(names)
                total += nbytes
        return tuple(sorted(staged)), total

    def _source_of(self, pack: Pack) -> list[int]:
        """The positions of the operands that go into a packed factor."""
        names = {access.tensor for access in self.problem.sweeps[pack.sweep].factors[pack.factor].accesses}
        return [k for k, x in enumerate(self.operands) if names.issuperset(x.names)]

    def _parts(
        self, box: Box, tiles: Sequence[Tile], copies: Sequence[tuple[Pack, list[int]]]
    ) -> tuple[list[int], int]:
        """The bytes that a box touches of each operand, and of packed copies besides.

        Within one packing a loop touches only the copy. One that reaches past it touches copy and source.
        """
        own = [len(x.names) * nbytes for x, (_, nbytes) in zip(self.operands, self._touched(box), strict=True)]
        extra = 0
        for pack, sources in copies:
            sizes = tiles[pack.level].sizes
            itemsize = self.problem.sweeps[pack.sweep].factors[pack.factor].itemsize
            if any(box[axis] > sizes[axis] for axis in pack.layout):
                extra += points(sizes, pack.layout) * itemsize
            elif box != tiles[0].sizes:
                for k in sources:
                    own[k] = min(own[k], points(box, pack.layout) * itemsize)
        return own, extra


def _growing_boxes(tiles: Sequence[Tile], inner: RegisterTile) -> Iterator[Box]:
    """The box that each loop covers in one run, from the innermost loop to the outermost."""
    box = tuple(map(min, inner.steps, tiles[-1].sizes))
    yield box
    orders = [*(tile.order for tile in tiles[1:]), inner.order]
    for tile, order in reversed(list(zip(tiles, orders, strict=True))):
        for axis in reversed(order):
            box = resized(box, axis, tile.sizes[axis])
            yield box

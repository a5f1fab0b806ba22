"""Sweeps that run a loop at each point, as a sum over a row of a sparse matrix does, on a machine with caches.

All the points of a register tile go through one trip together. So the tile is as wide as the registers allow
along the axes that leave the bounds alone, and what does not change along those is done once for all.
"""

import math
from collections.abc import Iterator

from akgpy.tiling.machine import Level, Machine
from akgpy.tiling.plan import RegisterTile
from akgpy.tiling.problem import Access, Box, Problem, Sweep, ceil_div, points, power_of_two_above

_UNROLLED_INSTRUCTIONS = 240  # of one term; more only costs compile time
_NARROW = 4  # vectors; so few leave registers for several rows, where those share what they load
_LINES_IN_FLIGHT = 10  # that a core can await at once


def looping_tiles(sweep: Sweep, extents: Box, machine: Machine, divided: Box) -> Iterator[RegisterTile]:
    """Each step divides the axis's size in ``divided``, which is 0 where any step will do."""
    assert sweep.loops is not None
    stores = [access for access in sweep.accesses if access.role != "read"]
    free = [a for a in sweep.axes if a not in sweep.ordered | sweep.loops.ragged]
    unrolled = sweep.work - sweep.loops.work
    unrolled += sum(work for axes, work, _ in sweep.loops.parts if not axes.isdisjoint(free))
    needed = 2 if sweep.loops.ragged else 3  # a sum, its term, and what several rows share
    most = machine.registers // needed // (sweep.loops.sums + len(sweep.reductions))
    most = max(1, min(most, int(_UNROLLED_INSTRUCTIONS / max(unrolled, 1))))
    for lane in [None, *(a for a in reversed(free) if all(s.strides[a] is not None for s in stores))]:
        lanes = 1 if lane is None else min(machine.lanes(sweep.itemsize), power_of_two_above(extents[lane]))
        lanes = 1 if lane is None else math.gcd(lanes, divided[lane])
        order = (*(a for a in sweep.axes if a not in free), *sorted(free, key=lambda axis: axis == lane))
        for widest in dict.fromkeys((most, min(most, _NARROW))):
            steps, room = [1] * len(extents), most
            for axis in order[::-1][: len(free)]:
                unit = lanes if axis == lane else 1
                copies = _pieces(
                    ceil_div(extents[axis], unit), widest if axis == lane else room, divided[axis] // unit
                )
                steps[axis], room = copies * unit, room // copies
            cost = _cost(sweep, extents, tuple(steps), lane, lanes)
            yield RegisterTile(order, tuple(steps), lane, lanes, None, cost)


def _pieces(count: int, most: int, divided: int) -> int:
    """The size of the fewest equal pieces of ``count`` that are at most ``most``."""
    if divided:
        return next(size for size in range(min(most, count), 0, -1) if divided % size == 0)
    return ceil_div(count, ceil_div(count, most))


def _copies(steps: Box, lane: int | None, lanes: int) -> Box:
    return tuple(ceil_div(step, lanes) if axis == lane else step for axis, step in enumerate(steps))


def _cost(sweep: Sweep, extents: Box, steps: Box, lane: int | None, lanes: int) -> float:
    """Instructions per point. What lacks an axis is done once in each register tile along it."""
    assert sweep.loops is not None
    tiles, copies = tuple(map(ceil_div, extents, steps)), _copies(extents, lane, lanes)
    parts = [(axes, work * trips) for axes, work, trips in sweep.loops.parts]
    parts.append((frozenset(sweep.axes), sweep.work - sweep.loops.work + len(sweep.reductions)))
    parts += [(a.axes, a.cost(lane, lanes) * (1 if a.trips is None else a.trips)) for a in sweep.accesses]
    total = sum(
        work * math.prod((copies if a in axes else tiles)[a] for a in sweep.axes) for axes, work in parts
    )
    return total / points(extents, sweep.axes)


class LoopTraffic:
    """What the loops read. It never stays for a tile's sake: it streams, or is gathered from anywhere."""

    def __init__(self, problem: Problem, machine: Machine) -> None:
        self.machine = machine
        self.accesses = [a for group in problem.outside for a in group if a.trips is not None]

    def moved(self, box: Box, above: Level, kept: int, cores: int, *, is_cold: bool) -> tuple[int, float]:
        """The bytes that a box brings into a cache with room for ``kept`` bytes, and the time that takes.

        The accesses share that room by how much each touches, unless it holds them all.
        """
        total, seconds = 0.0, 0.0
        touches = [self._touched(access, box) for access in self.accesses]
        holds_all = sum(access.size * access.itemsize for access in self.accesses) <= kept
        for access, touched in zip(self.accesses, touches, strict=True):
            whole = access.size * access.itemsize
            first = min(whole, touched) * is_cold
            room = whole if holds_all else kept * touched / (sum(touches) or 1)
            nbytes = first + (touched - first) * max(0, 1 - room / whole)
            waiting = above.latency / self.machine.line / _LINES_IN_FLIGHT * access.gathered
            total, seconds = total + nbytes, seconds + nbytes * max(1 / above.rate(cores), waiting)
        return round(total), seconds

    def seconds(self, box: Box) -> float:
        """On a core that has the machine to itself."""
        levels = self.machine.levels if self.accesses else ()
        each = (self.moved(box, levels[k], x.capacity, 1, is_cold=False)[1] for k, x in enumerate(levels[1:]))
        return max(each, default=0)

    def _touched(self, access: Access, box: Box) -> float:
        """Each gathered run takes whole lines."""
        count = points(box, access.axes) * (access.trips or 0)
        if not access.gathered:
            return count * access.itemsize
        run = 1
        for stride, axis in sorted((abs(s), axis) for axis, s in enumerate(access.strides) if s):
            run *= box[axis] if stride == run else 1
        nbytes, line = run * access.itemsize, self.machine.line
        return count / run * (nbytes + line - math.gcd(nbytes, line))

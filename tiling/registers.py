"""Register tiles for sweeps that reuse nothing in registers: which axis gets the lanes, and what unrolls.

Candidates are few (the axes along which something is contiguous), and each is priced in instructions
per point.
"""

import math

from akgpy.tiling.looping import looping_tiles
from akgpy.tiling.machine import Machine
from akgpy.tiling.plan import RegisterTile
from akgpy.tiling.problem import Box, Sweep, ceil_div, points, power_of_two_above, resized

_LIGHT_BODY = 6  # instructions; beside so few, a visit to the results in memory is dear
_LOOP_COST = 3  # of entering an inner loop
_UNROLLED_INSTRUCTIONS = 160  # unrolling beyond this only costs compile time


def register_tile(
    sweep: Sweep, extents: Box, machine: Machine, within: Box | None = None, limits: Box = ()
) -> RegisterTile:
    """The cheapest way through a sweep. Its steps divide the tile ``within``, or are at most ``limits``."""
    if sweep.loops:
        divided = limits or tuple(size * (size < n) for size, n in zip(within or extents, extents, strict=True))
        return min(looping_tiles(sweep, extents, machine, divided), key=lambda tile: tile.cost)
    limits = limits or tuple(
        1 << 30 if within is None or within[axis] >= extent else within[axis] & -within[axis]
        for axis, extent in enumerate(extents)
    )
    stores = [access for access in sweep.accesses if access.role != "read"]
    free = [a for a in sweep.axes if a not in sweep.ordered and all(s.strides[a] is not None for s in stores)]
    contiguous = [axis for axis in free if any(a.strides[axis] in (1, -1) for a in sweep.accesses)]
    longest = sorted(free, key=lambda axis: extents[axis])[-1:]
    candidates = [_candidate(sweep, extents, machine, limits, None, None)]
    for lane in dict.fromkeys(contiguous[::-1] + free[-1:] + longest):
        candidates.append(_candidate(sweep, extents, machine, limits, lane, None))
        if not sweep.ordered:
            candidates += [
                _candidate(
                    sweep, extents, machine, resized(limits, across, min(limits[across], n)), lane, across
                )
                for across in contiguous
                if any(a.is_crossed(lane, across) for a in sweep.accesses)
                for n in _block_widths(extents[across], machine.lanes(sweep.itemsize))
            ]
    return min(candidates, key=lambda tile: tile.cost)


def _block_widths(extent: int, lanes: int) -> list[int]:
    """One block that is partly empty, or a full one and an edge."""
    covering = power_of_two_above(extent)
    return [covering, covering // 2] if extent < covering <= lanes else [covering]


def _candidate(
    sweep: Sweep, extents: Box, machine: Machine, limits: Box, lane: int | None, across: int | None
) -> RegisterTile:
    steps = [1] * len(extents)
    lanes = 1
    if lane is not None:
        lanes = steps[lane] = min(
            machine.lanes(sweep.itemsize), power_of_two_above(extents[lane]), limits[lane]
        )
    crossed_cost = 0.0
    if across is not None:
        width = min(lanes, power_of_two_above(extents[across]), limits[across])
        steps[across] = width
        whole, rest = divmod(extents[across], width)
        each, edge = (n * (math.log2(n) + 1) + lanes for n in (width, power_of_two_above(rest or 1)))
        crossed_cost = (whole * each + (rest and edge)) / extents[across]

    body = sweep.work + len(sweep.reductions)
    for access in sweep.accesses:
        if lane is not None and across is not None and access.is_crossed(lane, across):
            body += crossed_cost
        elif access.role != "result":
            body += access.cost(lane, lanes)

    inner = [axis for axis in (across, lane) if axis is not None]
    if lanes > 1 and across is None and not sweep.ordered:
        inner = _unroll(sweep, extents, machine, limits, steps, inner[0], body)
    order = [axis for axis in sweep.axes if axis not in inner] + inner
    # An axis of the result that takes a single step goes outside, so that it cuts no reduction short.
    if sweep.reductions and across is None:
        reduced = frozenset().union(*(reduction.axes for reduction in sweep.reductions))
        order.sort(key=lambda axis: axis in reduced or steps[axis] < extents[axis])

    fill = 1.0 if lane is None else extents[lane] / ceil_div(extents[lane], lanes)
    cost = body / fill + (_LOOP_COST / extents[order[-1]] if order else 0)
    loops = order + ([] if across is None else [across])
    for reduction in sweep.reductions:
        run = 1  # the points that one result takes in before it leaves the registers
        for axis in reversed(loops):
            if axis not in reduction.axes:
                break
            run *= steps[axis] if axis == across else extents[axis]
        if lane in reduction.axes:
            cost += _folding(lanes) / max(run, fill)
        else:
            stores = max(a.cost(lane, lanes) for a in sweep.accesses if a.role == "result")
            cost += (
                4 / max(run, points(tuple(steps), reduction.axes)) + stores / points(extents, reduction.axes)
            ) / fill
    return RegisterTile(tuple(order), tuple(steps), lane, lanes, across, cost)


def _folding(lanes: int) -> float:
    """The instructions that fold a vector's lanes into a result."""
    return 2 * math.log2(lanes) + 4


def cutting_cost(sweep: Sweep, tile: RegisterTile, extents: Box, box: Box) -> float:
    """What a point costs more where ``box`` cuts reductions along the lanes, which fold at each of its ends."""
    cut = [r.axes for r in sweep.reductions if tile.lane in r.axes and not sweep.factors]
    return _folding(tile.lanes) * sum(1 / points(box, axes) - 1 / points(extents, axes) for axes in cut)


def _unroll(
    sweep: Sweep, extents: Box, machine: Machine, limits: Box, steps: list[int], lane: int, body: float
) -> list[int]:
    """Widen ``steps``, so that independent copies hide each other's latency. Returns the innermost loops."""
    # A reduction across vectors keeps its results in memory: several rows then share one visit.
    rows = [axis for r in sweep.reductions if lane not in r.axes for axis in r.axes]
    axis = max(rows, default=lane)
    # A reduction along vectors takes several results at once, where they share a long operand.
    shared = [a for a in sweep.accesses if a.role == "read" and a.strides[lane]]
    reusing = [
        k
        for k in sweep.axes
        if any(a.strides[k] == 0 for a in shared) and all(k not in r.axes for r in sweep.reductions)
    ]
    if sweep.reductions and not rows and reusing and body <= _LIGHT_BODY:
        axis = reusing[-1]
    is_light = bool(sweep.reductions) and body <= _LIGHT_BODY
    room = min(4, _UNROLLED_INSTRUCTIONS / body, machine.registers / (2 * len(sweep.reductions) or 1))
    copies = 1 << int(math.log2(max(1, room * 2 if rows and is_light else room)))

    def widen(axis: int, copies: int) -> int:
        """Returns the copies that the axis has no room for."""
        before = steps[axis]
        steps[axis] = min(before * copies, max(before, power_of_two_above(extents[axis])), limits[axis])
        return copies * before // max(before, steps[axis])

    left = widen(axis, copies)
    if (
        is_light
        and not rows
        and machine.in_flight > copies
        and machine.registers >= 8 * copies * len(sweep.reductions)
    ):
        widen(lane, 2)  # each sum is a chain, and it takes so many to keep the pipes full
    elif left > 1 and not sweep.reductions and body > _LIGHT_BODY:  # short rows take several at once
        axis = max((other for other in sweep.axes if other < lane and extents[other] > 1), default=lane)
        widen(axis, left if axis != lane else 1)
    return list(dict.fromkeys((axis, lane)))

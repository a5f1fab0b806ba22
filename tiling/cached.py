"""Tiles for a machine with caches. It works from the inside out, then from the outside in:

1. The sweeps that cover all axes choose their register tiles. Every tile is a multiple of those.
2. The cores take their shares, one prime factor of their number at a time.
3. Each cache gets a box: by closed forms for a contraction, else by doubling whichever side saves the
   most fetching per point until half of the cache is full.
4. The boxes move to the nearest that the user's limits allow.
5. The smaller sweeps take register tiles that divide the innermost box.
6. The traffic model prices the result.

Rounding to whole tiles can leave one core with much more than another. A contraction then gets a second
plan, with a register tile that divides an even share, and the faster one stands.
"""

import math
from collections.abc import Iterator, Mapping

from akgpy.tiling import contraction
from akgpy.tiling.blocks import Blocks
from akgpy.tiling.bounding import Bounds
from akgpy.tiling.limits import DoesNotFitError, Limits
from akgpy.tiling.machine import Machine
from akgpy.tiling.plan import AHEAD, Effort, LevelCost, Pack, RegisterTile, Tile, TilePlan
from akgpy.tiling.problem import Box, Problem, ceil_div, points, prime_factors, resized, round_up
from akgpy.tiling.registers import cutting_cost, register_tile
from akgpy.tiling.timing import NEST_SECONDS, overlapped
from akgpy.tiling.traffic import MISSES_IN_FLIGHT, Traffic
from akgpy.tiling.wishes import Wish

_EVEN_ENOUGH, _BALANCED = 1.01, 1.03  # a core's share over an even one


def cached_plan(problem: Problem, machine: Machine, limits: Limits, wish: Wish) -> TilePlan:
    plan = _plan(problem, machine, limits, wish, {})
    if plan.local_lane is None or limits.rules or math.prod(plan.parts) == 1:
        return plan
    even = {
        axis: ceil_div(n, k) for axis, (n, k) in enumerate(zip(plan.extents, plan.parts, strict=True)) if k > 1
    }
    if all(plan.tiles[0].sizes[axis] <= _BALANCED * size for axis, size in even.items()):
        return plan
    try:
        return min(plan, _plan(problem, machine, limits, wish, even), key=lambda own: own.seconds)
    except DoesNotFitError:
        return plan


def _plan(problem: Problem, machine: Machine, limits: Limits, wish: Wish, even: Mapping[int, int]) -> TilePlan:
    """A contraction's register tile divides the sizes that ``even`` has for some axes."""
    extents, main, bounds = problem.extents, problem.main, Bounds(problem, machine, limits)
    blocking = (
        contraction.blocking(problem, main, machine, bounds.steps, dict(wish.packs), even)
        if problem.sweeps[main].factors
        else None
    )
    packs = tuple(pack for pack in blocking.packs if pack.level != AHEAD) if blocking else ()
    if blocking:
        problem = contraction.laid_out(problem, main, blocking)
    sweeps, traffic = problem.sweeps, Traffic(problem, machine)
    chosen = {
        k: bounds.register_tile(sweep, k == main) if blocking is None or k != main else blocking.registers
        for k, sweep in enumerate(sweeps)
        if k == main or len(sweep.axes) == len(extents)
    }
    steps = [tile.steps for tile in chosen.values()]
    steps += contraction.least_steps(problem, blocking, machine) if blocking else ()
    least = tuple(
        extent if axis in problem.whole else min(extent, math.lcm(*(step[axis] for step in steps)))
        for axis, extent in enumerate(extents)
    )

    per_point = sum(tile.cost for tile in chosen.values())
    task = bounds.share(_share(problem, traffic, least, per_point, packs), least)
    if wish.parts:
        task = wish.share(extents, least)
        if any(task[axis] < extents[axis] for axis in problem.serial) or _tasks(extents, task) > machine.cores:
            raise DoesNotFitError(f"{machine.cores} cores cannot share the nest in {wish.parts} parts")
    cores = _tasks(extents, task)
    if blocking:
        blocks = Blocks(problem, main, blocking, task, least, machine, cores)
        boxes, order, needed = blocks.cache_boxes(), blocking.registers.order, blocks.needed
        units = resized(least, blocks.lane, blocks.lane_unit([task, *boxes][-1][blocks.lane]))
    else:
        boxes, order = list(_cache_boxes(traffic, task, least, cores))[::-1], tuple(range(len(extents)))
        needed, units = traffic.needed, least
    boxes = bounds.fitted(_nested([task, *boxes], units, extents), least, needed)
    if wish.sizes:
        boxes = _nested(
            [task, *wish.boxes([tuple(map(min, box, task)) for box in boxes[1:]], task, least, machine)],
            least,
            extents,
        )
    orders = [order] * (len(boxes) - 1) + [
        order if blocking else _innermost_order(problem, boxes, chosen[main])
    ]
    levels = zip(machine.levels, boxes, orders, strict=True)
    tiles = tuple(Tile(level.name, box, wish.order(level.name, own)) for level, box, own in levels)
    registers = tuple(
        chosen.get(k) or register_tile(sweep, extents, machine, boxes[-1]) for k, sweep in enumerate(sweeps)
    )
    costs, compute, seconds = _price(problem, traffic, tiles, registers, main, packs)
    return TilePlan(
        problem.names,
        extents,
        tiles,
        machine.levels[machine.working].name,
        costs,
        _effort(problem, traffic, boxes[0], registers[main], costs),
        compute,
        0,
        seconds,
        None,
        machine.register_name,
        registers,
        main,
        blocking.packs if blocking else (),
        blocking.registers.lane if blocking else None,
    )


def _innermost_order(problem: Problem, boxes: list[Box], tile: RegisterTile) -> tuple[int, ...]:
    """Of the loops over the first cache's tiles. Totals in memory stay there if their terms come in a row."""
    across = {a for r in problem.sweeps[problem.main].reductions if tile.lane not in r.axes for a in r.axes}
    is_free = len(boxes) > 2 and not problem.serial
    return tuple(sorted(range(len(problem.extents)), key=lambda axis: is_free and axis in across))


def _effort(
    problem: Problem, traffic: Traffic, task: Box, inner: RegisterTile, costs: tuple[LevelCost, ...]
) -> Effort:
    machine, extents = traffic.machine, problem.extents
    row = 1 if inner.lane is None else extents[inner.lane]
    return Effort(
        machine.unit,
        problem.operations,
        2 * machine.lanes(problem.sweeps[problem.main].itemsize) * machine.rate * machine.cores,
        max(traffic.nbytes, sum(cost.moved_bytes for cost in costs[:1]) * _tasks(extents, task)),
        row / round_up(row, inner.lanes),
        math.prod(extents) / math.prod(map(min, task, extents)) / machine.cores,
    )


def _tasks(extents: Box, task: Box) -> int:
    return math.prod(ceil_div(n, size) for n, size in zip(extents, task, strict=True))


def _merge_seconds(problem: Problem, machine: Machine, task: Box) -> float:
    """The time that one core takes to merge the partial results of reductions that cores share."""
    seconds = 0.0
    for sweep in problem.sweeps:
        for reduction in sweep.reductions:
            parts = math.prod(ceil_div(problem.extents[axis], task[axis]) for axis in reduction.axes)
            if parts > 1:
                nbytes = (
                    parts
                    * points(problem.extents, frozenset(sweep.axes) - reduction.axes)
                    * reduction.state_bytes
                )
                shared = machine.levels[min(1, len(machine.levels) - 1)]
                # Each line of another core's goes over, and must be taken back before it is written again.
                waiting = nbytes * (parts - 1) / parts / machine.line * shared.latency * 2 / MISSES_IN_FLIGHT
                seconds += NEST_SECONDS + nbytes / shared.port_bandwidth + waiting
    return seconds


def _share(problem: Problem, traffic: Traffic, least: Box, per_point: float, packs: tuple[Pack, ...]) -> Box:
    """One core's box. Work that would not repay waking the other cores stays on one."""
    extents, machine = problem.extents, traffic.machine

    def seconds(task: Box) -> float:
        work = per_point * math.prod(task) + sum([p.registers.cost * points(task, p.layout) for p in packs])
        busy = work / machine.rate + traffic.fetch_seconds(task) + _merge_seconds(problem, machine, task)
        return busy + machine.launch * (task != extents)

    parts, task, time = (1,) * len(extents), extents, seconds(extents)
    free = [axis for axis in range(len(extents)) if axis not in problem.whole | problem.serial]
    for prime in prime_factors(machine.cores):
        counts, before = parts, task
        for axis in free:
            size = round_up(ceil_div(extents[axis], counts[axis] * prime), least[axis])
            box, doubt = resized(before, axis, size), contraction.doubt(problem, axis)
            if size < before[axis] and (own := seconds(box) * doubt) < time:
                parts, task, time = resized(counts, axis, counts[axis] * prime), box, own
    return task


def _cache_boxes(traffic: Traffic, task: Box, least: Box, cores: int) -> Iterator[Box]:
    """One box per cache, innermost first."""
    box = tuple(map(min, least, task))
    for level in reversed(traffic.machine.levels[1:]):
        budget = level.share(cores) // 2
        if traffic.footprint(task) <= budget:
            box = task
        while box != task:
            larger = [
                resized(box, a, min(task[a], 2 * box[a])) for a in reversed(range(len(box))) if box[a] < task[a]
            ]
            best = min(larger, key=lambda b: _rounded(traffic.fetch_seconds(b, budget) / math.prod(b)))
            if traffic.footprint(best) > budget:
                break
            box = best
        yield box


def _rounded(seconds: float) -> float:
    """Without the digits that only rounding errors fill, so that equal times tie."""
    return float(f"{seconds:.9e}")


def _nested(boxes: list[Box], least: Box, extents: Box) -> list[Box]:
    """The boxes, with each side made a multiple of the innermost box's unless it covers the axis."""
    columns = []
    for sizes, unit, extent in zip(zip(*boxes, strict=True), least, extents, strict=True):
        share, inner = sizes[0], sizes[-1]
        if share < extent:  # rounding a share up unbalances the cores, so even the tiles out if that helps
            counts = range(ceil_div(share, inner), 3 * ceil_div(share, inner) // 2 + 1)[:8]
            evened = [round_up(ceil_div(share, count), unit) for count in counts]
            inner = min(inner, *evened, key=lambda size: max(round_up(share, size), share * _EVEN_ENOUGH))
        grown = min(extent, round_up(share, inner))
        between = [max(inner, size // inner * inner) if size > sizes[-1] else inner for size in sizes]
        columns.append([grown if size == share else own for size, own in zip(sizes, between, strict=True)])
    return [tuple(column[level] for column in columns) for level in range(len(boxes))]


def _price(
    problem: Problem,
    traffic: Traffic,
    tiles: tuple[Tile, ...],
    registers: tuple[RegisterTile, ...],
    main: int,
    packs: tuple[Pack, ...],
) -> tuple[tuple[LevelCost, ...], float, float]:
    """Each cache's traffic, the time spent computing, and the whole time."""
    machine, task = traffic.machine, tuple(map(min, tiles[0].sizes, problem.extents))
    work = sum(
        (tile.cost + cutting_cost(sweep, tile, problem.extents, tiles[-1].sizes)) * points(task, sweep.axes)
        for tile, sweep in zip(registers, problem.sweeps, strict=True)
    )
    for pack in packs:
        sizes = tiles[pack.level].sizes
        repeats = math.prod(ceil_div(task[a], sizes[a]) for a in range(len(task)) if a not in pack.layout)
        waiting = (
            problem.sweeps[main].itemsize * machine.rate / machine.levels[machine.pack_level].port_bandwidth
        )
        work += max(pack.registers.cost, 2 * waiting) * points(task, pack.layout) * repeats  # in, and out
    costs = traffic.costs(tiles, registers[main], packs)
    compute, fetch = work / machine.rate, max((cost.seconds for cost in costs), default=0)
    seconds = overlapped(compute, fetch) + _merge_seconds(problem, machine, task)
    return costs, compute, seconds + NEST_SECONDS + machine.launch * (task != problem.extents)

"""The register tile and the packing for a sweep whose factors are each reused along some axis of the result.

One axis of the result gets the lanes and another is unrolled, so that each loaded vector and each
loaded scalar feeds several accumulators. The factor that varies along the lanes stays packed in an
outer cache while strips of the other pass through the innermost one.
"""

import math
import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from akgpy.tiling.bounding import Steps
from akgpy.tiling.machine import Machine
from akgpy.tiling.plan import AHEAD, Pack, RegisterTile
from akgpy.tiling.problem import (
    Access,
    Box,
    Factor,
    Problem,
    Sweep,
    ceil_div,
    points,
    power_of_two_above,
    resized,
    round_up,
)
from akgpy.tiling.registers import register_tile

_MOST_VECTORS = 6
_MOST_ROWS = 14
_WAYS, _SET_PERIOD = 8, 4096  # a first cache holds only so many lines that lie multiples of this apart
_FEW_USES = 128  # up to here, a copy costs more than loads that may straddle two lines
_SOME_USES = 512  # and up to here, more than loads that are only far apart
_FEWEST_USES, _FEW_TERMS = 32, 64  # with both, a copy costs more than rows that are any distance apart
_LONG_LOOP = 16
_LINES_PER_RUN = 3
_DOUBT = 1.25
_FAR = 1 << 20  # a stride of which only its being long matters
_LOAD_WEIGHT = 0.15  # a load is not free even while the load ports have room


@dataclass(frozen=True, slots=True)
class Blocking:
    registers: RegisterTile
    packs: tuple[Pack, ...]


_Shape = tuple[float, int, int, int]  # instructions per point, the unrolled axis, its rows, and vectors


def doubt(problem: Problem, axis: int) -> float:
    """An open axis may be too short to fill vectors or cores, so it must promise more than a fixed one."""
    return _DOUBT if axis in problem.open else 1


def blocking(
    problem: Problem,
    number: int,
    machine: Machine,
    allowed: Steps,
    packed: Mapping[int, bool],
    even: Mapping[int, int],
) -> Blocking:
    """The cheapest register tile for the sweep ``number``, with the packing that it needs or is wished.

    Along the axes of ``even`` its steps divide those sizes.
    """
    sweep, extents = problem.sweeps[number], problem.extents

    def total(candidate: Blocking) -> float:
        lane, cost = candidate.registers.lane, candidate.registers.cost * points(extents, sweep.axes)
        assert lane is not None
        for pack in (pack for pack in candidate.packs if pack.level != AHEAD):
            repeats = 1 if lane in pack.layout else ceil_div(extents[lane], _balanced_side(sweep, machine))
            cost += pack.registers.cost * points(extents, pack.layout) * repeats
        return cost * doubt(problem, lane)

    best: tuple[float, Blocking] | None = None
    tiles = sorted(_register_tiles(problem, number, machine, allowed, even), key=lambda tile: -tile.cost)
    for registers in reversed(tiles):  # of equals, the later axis takes the lanes
        if best and registers.cost * points(extents, sweep.axes) >= best[0]:
            break  # packing only adds to that
        candidate = Blocking(registers, tuple(_packs(problem, number, registers, machine, allowed, packed)))
        if (cost := total(candidate)) < (best[0] if best else math.inf):
            best = cost, candidate
    if best is None:
        raise allowed.refusal(sweep)
    return best[1]


def _register_tiles(
    problem: Problem, number: int, machine: Machine, allowed: Steps, even: Mapping[int, int]
) -> Iterator[RegisterTile]:
    """For each axis that can take the lanes: its best tile, and its best that spans all rows."""
    sweep, extents = problem.sweeps[number], problem.extents
    (reduction,) = sweep.reductions
    kept = [axis for axis in sweep.axes if axis not in reduction.axes]
    # The longest reduced axis goes innermost: a short loop there would be all overhead.
    reduced = sorted(reduction.axes, key=lambda axis: (min(extents[axis], _LONG_LOOP), axis))
    for lane in kept:
        reusing = [a for a in kept if all(a not in f.axes for f in sweep.factors if lane in f.axes)]
        if not reusing or all(lane not in f.axes for f in sweep.factors):
            continue
        lanes = min(machine.lanes(sweep.itemsize), power_of_two_above(extents[lane]), allowed.lanes(lane))
        leaving = _leaving_cost(problem, number, lane, lanes) / lanes / points(extents, reduction.axes)
        # Axes of one extent give the same shapes.
        alike = {extents[a]: a for a in reusing if allowed.is_free} or dict(enumerate(reusing))
        shapes = [
            shape
            for rows in sorted(alike.values(), reverse=True)
            for shape in _shapes(sweep, extents, rows, lane, lanes, machine, allowed)
            if even.get(rows, 0) % shape[2] == round_up(even.get(lane, 0), lanes) % (shape[3] * lanes) == 0
        ]
        shapes.sort(key=operator.itemgetter(0))
        everything = points(extents, tuple(reusing))
        spanning = [shape for shape in shapes if shape[2] == everything]
        for cost, rows, height, vectors in dict.fromkeys(shapes[:1] + spanning[:1]):
            steps = resized(resized((1,) * len(extents), rows, height), lane, vectors * lanes)
            order = [axis for axis in kept if axis not in (rows, lane)] + [rows, lane, *reduced]
            yield RegisterTile(tuple(order), steps, lane, lanes, None, cost + leaving)


def laid_out(problem: Problem, number: int, chosen: Blocking) -> Problem:
    """The problem with the strides that a blocking brings: of constants packed ahead, and of local values."""
    lane, sweeps = chosen.registers.lane, list(problem.sweeps)
    local = {value.tensor for value in problem.intermediates if lane in value.axes}

    if not local and all(pack.level != AHEAD for pack in chosen.packs):
        return problem

    def turned(access: Access) -> Access:
        strides = (1 if axis == lane else stride and _FAR for axis, stride in enumerate(access.strides))
        return replace(access, strides=tuple(strides)) if access.tensor in local else access

    factors = list(sweeps[number].factors)
    for pack in (pack for pack in chosen.packs if pack.level == AHEAD):
        factor, extents = factors[pack.factor], problem.extents
        steps = {axis: points(extents, pack.layout[k + 1 :]) for k, axis in enumerate(pack.layout)}
        strides = tuple(steps.get(axis, 0) for axis in range(len(extents)))
        copy = Access(f"packed {pack.factor}", factor.itemsize, points(extents, factor.axes), strides)
        factors[pack.factor] = replace(factor, accesses=(copy,))
    sweeps[number] = replace(sweeps[number], factors=tuple(factors))
    return replace(problem, sweeps=tuple(replace(s, accesses=tuple(map(turned, s.accesses))) for s in sweeps))


def _leaving_cost(problem: Problem, number: int, lane: int, lanes: int) -> float:
    """Instructions to store one finished vector of results, with those of the sweeps that follow."""
    local = {value.tensor for value in problem.intermediates}
    touched = [a for a in problem.sweeps[number].accesses if a.role == "result"]
    touched += [a for sweep in problem.sweeps[number + 1 :] for a in sweep.accesses]
    # A reduction across the vectors visits its totals after the few rows of each register tile.
    visits = sum(lane not in r.axes for sweep in problem.sweeps[number + 1 :] for r in sweep.reductions)
    return 2 + visits + sum(1 if a.tensor in local else a.cost(lane, lanes) for a in touched)


def _balanced_side(sweep: Sweep, machine: Machine) -> int:
    """The side of a square block of panels."""
    return math.isqrt(machine.levels[machine.pack_level].share(machine.cores) // 2 // sweep.itemsize) or 1


def _shapes(
    sweep: Sweep, extents: Box, rows: int, lane: int, lanes: int, machine: Machine, allowed: Steps
) -> Iterator[_Shape]:
    """The register tiles that do not spill."""
    work = max(sweep.work, 1)
    width = ceil_div(extents[lane], lanes)
    held = ceil_div(sweep.reductions[0].state_bytes, sweep.itemsize)
    source = machine.levels[machine.pack_level]
    streaming = lanes * sweep.itemsize * machine.rate / source.port_bandwidth  # instruction slots per vector
    strides = (a.strides[rows] for f in sweep.factors if lane not in f.axes for a in f.accesses)
    collide = any(stride and stride * sweep.itemsize % _SET_PERIOD == 0 for stride in strides)

    height_count, vector_load, least = extents[rows], _LOAD_WEIGHT * max(1, streaming / 2), machine.in_flight

    def step(height: int, vectors: int) -> float:
        busiest = max(height * vectors * work, height + vectors, least, vectors * streaming)
        return busiest + _LOAD_WEIGHT * height + vector_load * vectors

    if not all(allowed.admits(axis, 1) for axis in sweep.axes if axis not in (rows, lane)):
        return
    for size in allowed.choices(lane, range(lanes, min(width, _MOST_VECTORS) * lanes + 1, lanes)):
        vectors = size // lanes
        over, right = divmod(width, vectors)
        room = (machine.registers - vectors - (1 if work == 1 else 3)) // (vectors * held)
        tallest = min(height_count, _WAYS if collide else _MOST_ROWS, room)
        for height in allowed.choices(rows, range(1, max(1, tallest) + 1))[-4:]:
            if height <= room or height == vectors == 1:
                down, lower = divmod(height_count, height)
                total = down * (over * step(height, vectors) + (right and step(height, right)))
                if lower:
                    total += over * step(lower, vectors) + (right and step(lower, right))
                yield total / (height_count * extents[lane]), rows, height, vectors


def _packs(
    problem: Problem,
    number: int,
    registers: RegisterTile,
    machine: Machine,
    allowed: Steps,
    packed: Mapping[int, bool],
) -> Iterator[Pack]:
    sweep, extents, lane = problem.sweeps[number], problem.extents, registers.lane
    assert lane is not None
    for k, factor in enumerate(sweep.factors):
        plain = factor.work == 0 and len(factor.accesses) == 1 and None not in factor.accesses[0].strides
        layout = [axis for axis in registers.order if axis in factor.axes]
        if lane in factor.axes:
            serves = plain and not factor.constant and _serves_as_panel(factor, problem, registers, machine)
            if plain and not packed.get(k, not serves):
                continue
            level, panel = machine.pack_level, (lane, registers.steps[lane])
            innermost = lane
        else:
            if plain and not packed.get(k, not _serves_as_strip(factor, registers, machine)):
                continue
            layout.sort(key=lambda axis: -factor.shortest_stride(axis))
            level, panel, innermost = len(machine.levels) - 1, None, layout[-1]
            if plain and allowed.is_free and not factor.constant and innermost not in problem.open:
                height, lanes = registers.steps[innermost], machine.lanes(sweep.itemsize)
                if 1 < height <= lanes and factor.accesses[0].strides[innermost] == 1:
                    yield _pack_in_rows(number, k, level, layout, height, len(extents))
                    continue
        strides = tuple(
            0 if a not in factor.axes else 1 if a == innermost else _FAR for a in range(len(extents))
        )
        store = Access("", factor.itemsize, points(extents, factor.axes), strides, "write")
        axes = tuple(sorted(layout, key=lambda axis: -factor.shortest_stride(axis)))
        copy = Sweep(axes, sweep.itemsize, factor.work, (*factor.accesses, store))
        within = resized(allowed.within, lane, registers.steps[lane])
        if panel is None and innermost not in sweep.reductions[0].axes:
            within = resized(within, innermost, min(machine.lanes(sweep.itemsize), allowed.lanes(innermost)))
        level = AHEAD if factor.constant else level
        yield Pack(number, k, level, tuple(layout), panel, register_tile(copy, extents, machine, within))


def _pack_in_rows(number: int, factor: int, level: int, layout: list[int], height: int, rank: int) -> Pack:
    """For a strip that is contiguous along the unrolled axis: each register tile gets lines of its own."""
    rows, steps = layout[-1], resized((1,) * rank, layout[-1], height)
    copying = RegisterTile(tuple(layout), steps, rows, power_of_two_above(height), None, 2 / height)
    return Pack(number, factor, level, (rows, *layout[:-1]), (rows, height), copying)


def least_steps(problem: Problem, chosen: Blocking, machine: Machine) -> Iterator[Box]:
    """What a tile's sides must be multiples of. Strips are copied from runs of several lines."""
    for pack in (pack for pack in chosen.packs if pack.level != AHEAD):
        yield (steps := pack.registers.steps)
        if pack.panel and (axis := pack.panel[0]) != chosen.registers.lane:
            run = _LINES_PER_RUN * machine.line // problem.sweeps[pack.sweep].factors[pack.factor].itemsize
            yield resized(steps, axis, round_up(run, steps[axis]))


def _serves_as_panel(factor: Factor, problem: Problem, registers: RegisterTile, machine: Machine) -> bool:
    """Whether a factor that varies along the lanes is best read where it is."""
    (access,), users = factor.accesses, tuple(a for a in registers.order if a not in factor.axes)
    uses, term = points(problem.extents, users), registers.order[-1]
    assert registers.lane is not None
    rows = points(problem.extents, factor.axes - {registers.lane})
    is_aligned = abs(access.strides[term] or 0) * access.itemsize % machine.line == 0
    return access.strides[registers.lane] == 1 and (
        uses <= points(registers.steps, users)
        or (uses <= _FEWEST_USES and _has_few_rows(access, rows, term))
        or (uses <= _FEW_USES and _is_compact(access, term, machine))
        or (uses <= _SOME_USES and is_aligned and _is_spread(access, term, machine))
    )


def _has_few_rows(access: Access, rows: int, axis: int) -> bool:
    """Whether so many steps of ``axis`` are few enough for prefetching to follow, and overflow no cache set."""
    sets = _SET_PERIOD // math.gcd(abs(access.strides[axis] or 0) * access.itemsize, _SET_PERIOD)
    return rows <= min(_FEW_TERMS, _WAYS * sets)


def _serves_as_strip(factor: Factor, registers: RegisterTile, machine: Machine) -> bool:
    """Likewise, for one that does not."""
    (access,), term = factor.accesses, registers.order[-1]
    return _is_spread(access, term, machine) or _is_compact(access, term, machine)


def _is_spread(access: Access, axis: int, machine: Machine) -> bool:
    """Whether steps of ``axis`` are shorter than a page, and reach most of a cache's sets."""
    apart = abs(access.strides[axis] or 0) * access.itemsize
    return apart < _SET_PERIOD and math.gcd(apart, _SET_PERIOD) <= 2 * machine.line


def _is_compact(access: Access, axis: int, machine: Machine) -> bool:
    """Whether steps of ``axis`` stay close enough for a factor to be read where it is."""
    return abs(access.strides[axis] or 0) * access.itemsize <= 8 * machine.line

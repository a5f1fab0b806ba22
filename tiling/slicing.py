"""The shape of a slice for a chain of loop nests: small enough that its intermediates stay in a core's
own cache, and with as little halo and as few fetches as that allows.
"""

import functools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from akgpy.tiling.machine import Machine
from akgpy.tiling.plan import TilePlan
from akgpy.tiling.problem import Box, ceil_div, resized, round_up
from akgpy.tiling.timing import NEST_SECONDS, overlapped
from akgpy.tiling.traffic import MISSES_IN_FLIGHT

_MOST_UNEVEN_AXES = 2  # each doubles the code
_LEAST_SHRINKING = 0.2  # of the intermediates, for a side to be worth halving
_LEAST_GAIN = 0.03  # for which slices that fit already are made smaller
_SLICES_PER_CORE = 4
_BLOW_UP = 2
_BLOCK_ROWS = 24  # packing an attention's block and rescaling its state cost as much as so many of its rows


@dataclass(frozen=True, slots=True)
class Growth:
    """How the window of one tensor depends on the slice."""

    itemsize: int
    whole: Box  # its shape if the slice is everything
    halved: tuple[Box, ...]  # and for each of ``probes``

    def shape(self, extents: Box, box: Box) -> tuple[float, ...]:
        return _window(self.whole, self.halved, extents, box)

    def nbytes(self, extents: Box, box: Box) -> float:
        return math.prod(_window(self.whole, self.halved, extents, box)) * self.itemsize


@functools.lru_cache(maxsize=4096)
def _window(whole: Box, halved: tuple[Box, ...], extents: Box, box: Box) -> tuple[float, ...]:
    sides = list(map(float, whole))
    for extent, size, probe in zip(extents, box, halved, strict=True):
        for k, (before, after) in enumerate(zip(whole, probe, strict=True)):
            if before != after:
                sides[k] *= (
                    max(1, before - (before - after) * (extent - size) / (extent - extent // 2)) / before
                )
    return tuple(sides)


@dataclass(frozen=True, slots=True)
class Stage:
    compute_seconds: float  # for everything, on one core
    results: tuple[Growth, ...]


@dataclass(frozen=True, slots=True)
class Chain:
    extents: Box  # of the result, each at least 2, outermost in memory first
    stages: tuple[Stage, ...]  # the last comes first
    sources: tuple[Growth, ...]

    def scratch_bytes(self, box: Box) -> float:
        return sum(result.nbytes(self.extents, box) for stage in self.stages[1:] for result in stage.results)


def probes(extents: Box) -> list[Box]:
    return [resized(extents, axis, extent // 2) for axis, extent in enumerate(extents)]


def budget(machine: Machine) -> int:
    """The bytes that the intermediates of one slice may take."""
    return machine.levels[machine.pack_level].share(machine.cores) // 2


def seconds(chain: Chain, box: Box, machine: Machine, compute: float | None = None) -> tuple[float, int]:
    """The predicted time, and the cores to use. ``compute`` is the work of all slices, if that is known."""
    extents = chain.extents
    slices, count = (
        math.prod(n / size for n, size in zip(extents, box, strict=True)),
        math.prod(map(ceil_div, extents, box)),
    )
    if compute is None:
        compute = slices * sum(
            NEST_SECONDS
            + stage.compute_seconds
            * max((g.nbytes(extents, box) / g.nbytes(extents, extents) for g in stage.results), default=0)
            for stage in chain.stages
        )
    outside = [*chain.sources, *chain.stages[0].results * 2]
    home = machine.home(max(2 * budget(machine) + 1, round(sum(g.nbytes(extents, extents) for g in outside))))
    moving = [g for g in outside if g.nbytes(extents, extents) > budget(machine) / 2]
    scratch = chain.scratch_bytes(box)
    nbytes = sum(g.nbytes(extents, box) for g in moving) + 3 * scratch * (scratch > 2 * budget(machine))
    waiting = sum(_runs(g.shape(extents, box), g.whole) for g in moving) * home.latency / MISSES_IN_FLIGHT

    def on(cores: int) -> tuple[float, int]:
        share, fetch = ceil_div(count, cores) / count, slices * (nbytes / home.rate(cores) + waiting)
        return overlapped(compute * share, fetch * share) + machine.launch * (cores > 1), cores

    return min(on(1), on(min(count, machine.cores)))


def _runs(shape: tuple[float, ...], whole: Box) -> float:
    cut = [k for k, (size, extent) in enumerate(zip(shape, whole, strict=True)) if size < extent]
    return math.prod(shape[: max(cut, default=0)])


def core_seconds(tiles: TilePlan) -> float:
    """The time of one nest in a slice, but for what it fetches from beyond the slice's cache."""
    return NEST_SECONDS + overlapped(tiles.compute_seconds, sum(cost.seconds for cost in tiles.costs[-1:]))


def choose_shape(chain: Chain, machine: Machine) -> tuple[Box, float]:
    """Halves whichever side costs least, until the slice fits and all cores have even shares."""

    @functools.cache
    def fits(box: Box) -> bool:
        return chain.scratch_bytes(box) <= budget(machine)

    @functools.cache
    def time(box: Box) -> float:
        return seconds(chain, box, machine)[0]

    best = box = chain.extents
    while not fits(box) or math.prod(map(ceil_div, chain.extents, box)) < _SLICES_PER_CORE * machine.cores:
        if not (smaller := list(_halves(chain, box, machine))):
            break
        needed = _LEAST_GAIN if fits(box) else 0
        box = min(smaller, key=lambda other: float(f"{time(other):.3e}"))
        is_faster = time(box) < time(best) * (1 - needed + _LEAST_GAIN * (fits(box) and not fits(best)))
        if is_faster or _is_blown_up(chain, best, machine):
            best = box
    return best, time(best)


def _is_blown_up(chain: Chain, box: Box, machine: Machine) -> bool:
    """Whether the intermediates of all cores' slices dwarf both the caches and the chain's own tensors."""
    own = sum(g.nbytes(chain.extents, chain.extents) for g in (*chain.sources, *chain.stages[0].results))
    cached = max((level.capacity for level in machine.levels[1:]), default=0)
    slices = min(machine.cores, math.prod(map(ceil_div, chain.extents, box)))
    return slices * chain.scratch_bytes(box) > max(_BLOW_UP * own, cached)


def saves_memory(chain: Chain, box: Box, machine: Machine) -> bool:
    return _is_blown_up(chain, chain.extents, machine) and not _is_blown_up(chain, box, machine)


def _halves(chain: Chain, box: Box, machine: Machine) -> Iterator[Box]:
    shortest = [1] * (len(box) - 1) + [8 * machine.lanes(4)]  # runs along the last axis stay long
    for axis in (axis for axis, size in enumerate(box) if size >= 2 * shortest[axis]):
        half = resized(box, axis, even_size(chain.extents[axis], ceil_div(box[axis], 2)))
        uneven = sum(extent % size > 0 for extent, size in zip(chain.extents, half, strict=True))
        shrinks = chain.scratch_bytes(half) < (1 - _LEAST_SHRINKING) * chain.scratch_bytes(box)
        if shrinks and uneven <= _MOST_UNEVEN_AXES:
            yield half


def even_size(extent: int, most: int, unit: int = 1) -> int:
    """A size of about ``most`` or less that cuts ``extent`` evenly, and if one is near, without a rest."""
    if extent <= most:
        return extent
    divisors = (size for size in range(most // unit * unit, most * 2 // 3, -unit) if extent % size == 0)
    return next(divisors, round_up(ceil_div(extent, ceil_div(extent, most)), unit))


def online_shape(
    extents: Box,
    sliced: Collection[int],
    query: int | None,
    keys: int,
    itemsize: int,
    machine: Machine,
    *,
    is_masked: bool,
) -> tuple[Box, int]:
    """A slice of an attention's result, and its keys per block. Scores and exponentials share the budget.

    Blocks of side b that lie across a mask's edge waste b / n of the work on n keys, and each block's own
    costs add c / b. Their sum is least where b is the root of c n. The nearest power of two is taken,
    as that mostly divides n.
    """
    points, lanes = max(1, budget(machine) // (2 * itemsize)), machine.lanes(itemsize)
    if is_masked:
        points = min(points, 4 ** round(math.log(_BLOCK_ROWS * keys, 4)))
    box = tuple(1 if axis in sliced else extent for axis, extent in enumerate(extents))
    if query is not None:
        others = math.prod(map(ceil_div, extents, box)) // extents[query]
        rows = min(math.isqrt(points), ceil_div(extents[query], ceil_div(machine.cores, others)))
        box = resized(box, query, even_size(extents[query], rows))
        points //= box[query]
        if is_masked:  # so that the edge runs through the blocks' corners
            points = min(points, round_up(box[query], lanes))
    return box, min(keys, even_size(keys, max(points, lanes), lanes))

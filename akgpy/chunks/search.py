"""Chooses the stages, and the sizes of their chunks.

Every price comes from planning a piece for real, so what fits here fits when it runs. For some results:

1. If they fit as one stage without cuts, that stands.
2. Otherwise the cut that costs least is made finer, again and again, until a chunk fits.
3. If that fails or wastes time, the graph is split where little has to be held, and each half is solved in
   what memory is left. Whatever is too large to hold is computed again in each stage that needs it.
"""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from akgpy.chunks.cuts import Cut, find_cuts, load
from akgpy.chunks.merging import fewest_points
from akgpy.chunks.route import aligned
from akgpy.chunks.stages import Costs, Price, Stage
from akgpy.ir import walk
from akgpy.ir.expr import Read
from akgpy.ir.graph import Compute, Scatter, Tensor
from akgpy.rewrite.records import between
from akgpy.tiling.problem import round_up
from akgpy.tiling.slicing import even_size

_WASTE = 1.1  # of the time, up to which one stage is taken without trying several
_MOST_SLOWDOWN, _PATIENCE = 30, 1.0  # smaller chunks are not tried past both that factor and those seconds
_MEMORY_WEIGHT = 0.3  # while too much is needed, halving that is worth a quarter more time
_LEAST_SHARE, _LEAST_SHARE_OF_SEVERAL = 0.02, 0.4  # of the work, that a cut must divide
_WORTH_POLISHING, _LEAST_GAIN = 0.5, 0.02  # seconds, and a share of them
_LANES = 16

Counts = dict[Cut, int]  # into about how many chunks each divides its axis


class Goal(NamedTuple):
    nbytes: int
    longest: float  # the seconds that a chunk should take at most
    impatience: float  # the share of the time that it is worth to halve chunks which are too long

    def score(self, seconds: float, longest: float) -> float:
        return (
            seconds * (1 + self.impatience * math.log2(longest / self.longest))
            if longest > self.longest
            else seconds
        )


class Placed(NamedTuple):
    """A stage has the room from offset 0, and the tensors that are held meanwhile lie beyond."""

    stage: Stage
    room: int
    held: Mapping[Tensor, int]  # with their offsets; one that is computed again later may then lie elsewhere


@dataclass(frozen=True)
class Solution:
    placed: tuple[Placed, ...]
    nbytes: int
    seconds: float
    score: float  # the seconds, and a penalty for chunks that are too long

    @property
    def stages(self) -> list[Stage]:
        return [own.stage for own in self.placed]

    def then(self, later: "Solution", passed: Sequence[Tensor]) -> "Solution":
        sizes = (aligned(tensor.nbytes) for tensor in passed)
        *offsets, end = itertools.accumulate(sizes, initial=max(self.nbytes, later.nbytes))
        held = dict(zip(passed, offsets, strict=True))
        placed = tuple(own._replace(held={**own.held, **held}) for own in self.placed + later.placed)
        return Solution(placed, end, self.seconds + later.seconds, self.score + later.score)


class Search:
    """``stuck`` has the tensors of the latest stage that could not be made to fit."""

    def __init__(self, costs: Costs, name: str) -> None:
        self.costs, self.name = costs, name
        self.stuck: Sequence[Tensor] = ()
        self._problems: dict[tuple[tuple[Tensor, ...], tuple[Tensor, ...]], _Problem] = {}

    def solve(self, roots: Sequence[Tensor], held: frozenset[Tensor], goal: Goal) -> Solution | None:
        if not roots:
            return Solution((), 0, 0, 0) if goal.nbytes >= 0 else None
        inside = tuple(t for t in between(roots, held) if isinstance(t.definition, Compute | Scatter))
        key = tuple(roots), inside
        if key not in self._problems:
            self._problems[key] = _Problem(*key, self.costs, self.name)
        problem = self._problems[key]
        splits = list(problem.splits(goal.nbytes))
        is_hopeless = bool(splits) and problem.needs_several_stages(goal.nbytes)
        best = (
            None if is_hopeless else problem.refined(goal, _LEAST_SHARE_OF_SEVERAL if splits else _LEAST_SHARE)
        )
        if best and best.score <= _WASTE * self.costs.best_span(problem.whole.seconds):
            return best
        for first, passed in splits:
            rest = goal._replace(nbytes=goal.nbytes - sum(aligned(tensor.nbytes) for tensor in passed))
            before = self.solve(first, held, rest)
            after = before and self.solve([t for t in roots if t not in first], held.union(first), rest)
            if before and after:
                both = before.then(after, passed)
                return both if best is None or both.score < best.score else best
        best = best or (problem.refined(goal, _LEAST_SHARE) if splits and not is_hopeless else None)
        if best is None and not splits:
            self.stuck = inside
        return best


class _Problem:
    """Some roots, with all that has to be computed for them."""

    def __init__(self, roots: tuple[Tensor, ...], inside: tuple[Tensor, ...], costs: Costs, name: str) -> None:
        self.roots, self.inside, self.costs, self.name = roots, inside, costs, name
        self._stages: dict[tuple[tuple[Cut, int], ...], tuple[Stage, Price]] = {}

    @property
    def whole(self) -> Price:
        return self._priced({})[1]

    def needs_several_stages(self, nbytes: int) -> bool:
        """Whether a tensor that is too large must wait through several passes, as in an iterative method.

        That spares planning every part of a long graph.
        """
        waits: dict[Tensor, int] = {}  # the passes over such tensors that each follows
        is_large: dict[Tensor, bool] = {}
        for tensor in self.inside:
            operands = [x for x in tensor.operands if x in waits]
            is_made = len(tensor.domain) > tensor.ndim or any(is_large[x] for x in operands)
            is_large[tensor] = tensor.nbytes > nbytes and is_made
            ends_a_pass = not is_large[tensor] and any(is_large[x] for x in operands)
            waits[tensor] = ends_a_pass + max((waits[x] for x in operands), default=0)
        large = [tensor for tensor in self.inside if is_large[tensor]]
        return max(waits.values()) > 1 and not any(cut.spares.isdisjoint(large) for cut in self.cuts)

    @cached_property
    def cuts(self) -> list[Cut]:
        return find_cuts(self.roots, self.inside)

    def _priced(self, counts: Counts) -> tuple[Stage, Price]:
        sizes = ((cut, _size(cut, counts[cut])) for cut in (self.cuts if counts else ()) if cut in counts)
        key = tuple((cut, size) for cut, size in sizes if size < cut.extent)
        if key not in self._stages:
            stage = Stage(self.roots, self.inside, key, self.name)
            self._stages[key] = stage, stage.price(self.costs, roughly=True)
        return self._stages[key]

    def refined(self, goal: Goal, least_share: float) -> Solution | None:
        """The best single stage that fits."""
        counts: Counts = {}
        best, stalls = None, 0
        stage, price = self._priced(counts)
        while True:
            found = self._solution(counts, goal)
            if best and (found is None or found.score >= best[0].score):
                break
            best = (found, counts) if found else None
            if found and price.longest <= goal.longest and stage.count >= self.costs.workers:
                break
            excess = max(price.nbytes / max(goal.nbytes, 1), price.longest / goal.longest, 2)
            factor = 2 ** (math.ceil(min(math.log2(excess), 18) / 3) + stalls)
            finer = [
                more
                for cut in self.cuts
                if cut.share >= least_share and (more := self._finer(counts, cut, factor))
            ]
            if not finer:
                break
            before, counts = price, min(finer, key=lambda more: _potential(self._priced(more)[1], goal))
            stage, price = self._priced(counts)
            stalls = stalls + 1 if _potential(price, goal) >= _potential(before, goal) else 0
        return self._polished(*best, goal) if best else None

    def _finer(self, counts: Counts, cut: Cut, factor: int) -> Counts | None:
        slowest = max(_PATIENCE, _MOST_SLOWDOWN * self.whole.seconds)
        for step in dict.fromkeys((factor, 2)):
            stage, price = self._priced(more := counts | {cut: counts.get(cut, 1) * step})
            if stage is not self._priced(counts)[0] and price.seconds <= slowest:
                return more
        return None

    def _solution(self, counts: Counts, goal: Goal) -> Solution | None:
        stage, price = self._priced(counts)
        if price.nbytes > goal.nbytes or (price := stage.price(self.costs)).nbytes > goal.nbytes:
            return None
        return Solution(
            (Placed(stage, price.nbytes, {}),),
            price.nbytes,
            price.seconds,
            goal.score(price.span, price.longest),
        )

    def _polished(self, best: Solution, counts: Counts, goal: Goal) -> Solution:
        """Large steps overshoot. So a long stage tries each cut coarser, alone or with another finer."""
        while best.seconds > max(_WORTH_POLISHING, (1 + _LEAST_GAIN) * self.whole.seconds):
            coarser = [counts | {cut: count // 2} for cut, count in counts.items() if count > 1]
            traded = [
                less | {cut: less.get(cut, 1) * 2}
                for less in coarser
                for cut in self.cuts
                if less.get(cut) == counts.get(cut) and cut.share >= _LEAST_SHARE_OF_SEVERAL
            ]
            for other in coarser + traded:
                price = self._priced(other)[1]
                is_better = goal.score(price.span, price.longest) < (1 - _LEAST_GAIN) * best.score
                if is_better and (found := self._solution(other, goal)):
                    best, counts = found, other
                    break
            else:
                break
        return best

    def splits(self, nbytes: int) -> Iterator[tuple[list[Tensor], list[Tensor]]]:
        """The roots of a first half, and those of them that are only held for the second."""
        seen, largest = set(), nbytes * 7 // 8
        for most in (nbytes // 2, largest):
            limit = most
            while True:
                first = self._first_half(limit)
                passed = [tensor for tensor in first if tensor not in self.roots]
                if sum(aligned(tensor.nbytes) for tensor in passed) <= most or limit <= 0:
                    break
                limit = min(limit, max(tensor.nbytes for tensor in passed)) // 2
            if first and tuple(first) not in seen:
                seen.add(tuple(first))
                yield first, passed

    def _first_half(self, limit: int) -> list[Tensor]:
        """About half of the work, where no tensor of more than ``limit`` bytes can be held.

        Tensors go in the order of how many passes over large ones they wait for, so that those stay together
        which could share a pass.
        """
        anchors = [t for t in self.inside if t in self.roots or (0 < t.nbytes <= limit and not _is_free(t))]
        can_hold, own = set(anchors), set(self.inside)
        passes: dict[Tensor, int] = {}
        is_heavy: dict[Tensor, bool] = {}
        for tensor in self.inside:
            operands = [x for x in tensor.operands if x in own]
            passes[tensor] = max((passes[x] + (x in can_hold and is_heavy[x]) for x in operands), default=0)
            is_large = (
                not _is_free(tensor)
                and math.prod(a.extent for a in tensor.domain) * tensor.dtype.itemsize > limit
            )
            is_heavy[tensor] = is_large or any(is_heavy[x] for x in operands if x not in can_hold)
        anchors.sort(key=lambda tensor: (passes[tensor], is_heavy[tensor]))
        if len(anchors) < 2:
            return []
        work = list(itertools.accumulate(_loads(anchors, own)))
        kinds = [(passes[tensor], is_heavy[tensor]) for tensor in anchors]
        places = [k for k in range(1, len(anchors)) if kinds[k - 1] != kinds[k]] or range(1, len(anchors))
        middle = min(places, key=lambda k: abs(work[k - 1] - work[-1] / 2))
        early = set(anchors[:middle])
        later = [root for root in self.roots if root not in early]
        needed = set(walk.postorder(later, lambda t: t.operands if t in own and t not in early else ()))
        return [tensor for tensor in anchors[:middle] if tensor in needed or tensor in self.roots]


def _loads(anchors: Sequence[Tensor], among: Collection[Tensor]) -> Iterator[float]:
    """Each has its own work, and that of whatever no earlier one needs."""
    left = set(among)
    for anchor in anchors:
        cone = walk.postorder([anchor], lambda tensor: [x for x in tensor.operands if x in left])
        left.difference_update(cone)
        yield sum(map(load, cone)) + 1


def _is_free(tensor: Tensor) -> bool:
    """Whether it is a view or reads nothing, so that holding it saves nothing."""
    if not isinstance(how := tensor.definition, Compute) or how.reducer:
        return False
    return not tensor.operands or (isinstance(value := how.values[0], Read) and not value.operands)


def _size(cut: Cut, count: int) -> int:
    least = max(fewest_points(root) if cut.reduces(root) else 1 for root in cut.axes)
    most = max(-(-cut.extent // count), least)
    size = even_size(cut.extent, most, cut.grain if cut.grain <= most else 1)
    if cut.extent % size and cut.grain == 1 and size >= _LANES * _LANES:
        size = round_up(size, _LANES)
    return max(size, least)


def _potential(price: Price, goal: Goal) -> float:
    excess = max(1, price.nbytes / max(goal.nbytes, 1))
    return math.log(goal.score(price.span, price.longest)) + _MEMORY_WEIGHT * math.log(excess)

"""The stages of a whole graph, with its checks and its updates."""

import functools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from akgpy import words
from akgpy.chunks.route import Grid, Leg, Route, aligned
from akgpy.chunks.search import Goal, Search, Solution
from akgpy.chunks.stages import Arrival, Costs, Stage
from akgpy.ir.graph import Compute, Data, Graph, Tensor
from akgpy.rewrite.mapping import Owners, replaced
from akgpy.rewrite.ties import in_one_order, sums_that_must_tie
from akgpy.runtime.executable import Demand


@dataclass(frozen=True)
class ChunkPlan:
    graph: Graph
    solution: Solution

    @property
    def route(self) -> Route:
        solution = self.solution
        legs = tuple(
            Leg(Grid(x.roots, x.extents, x.sizes, {form: x.piece(form) for form in x.forms}), room, held)
            for x, room, held in solution.placed
        )
        constants = {t: t.definition.array for t in self.graph.tensors if isinstance(t.definition, Data)}
        lines = [f"peak {words.size(solution.nbytes)}, predicted {words.duration(solution.seconds)}"]
        lines += [f"stage {k}: {stage}" for k, stage in enumerate(solution.stages)]
        return Route(self.graph, legs, solution.nbytes, constants, "\n".join(lines))


class Planner:
    """``brought`` has the positions, among inputs and then outputs, of arguments that come in by windows."""

    def __init__(
        self,
        graph: Graph,
        of_piece: Callable[[Graph], Demand],
        of_merging: Callable[[Graph], Demand],
        *,
        brought: Mapping[int, Arrival],
        is_remote: bool,
    ) -> None:
        self._graph, self.stuck = graph, list[Tensor]()
        costs = Costs(of_piece, of_merging, {}, {}, is_remote)
        self._attempt = functools.cache(functools.partial(_Attempt, costs=costs, brought=brought))
        self._tied = functools.cache(lambda old, sums: replaced(old, {t: in_one_order(t) for t in sums}))

    def plan(self, goal: Goal) -> ChunkPlan | None:
        """An update goes straight into its input if that proves safe, and else waits in a temporary."""
        graph = self._graph
        deferred = frozenset(range(len(graph.updates)) if graph.checks else ())
        while True:
            attempt = self._attempt(graph, deferred)
            if (solution := attempt.solve(goal)) is None:
                self.stuck = [*(attempt.search.stuck or attempt.waiting)]
                return None
            unsafe = set(_unsafe_updates(attempt.graph, solution.stages)) - deferred
            untied = frozenset(sums_that_must_tie(attempt.graph, _repeated(solution.stages)))
            if not unsafe and not untied:
                return ChunkPlan(attempt.graph, solution)
            graph, deferred = self._tied(graph, untied), deferred | unsafe

    def smallest(self, goal: Goal) -> int:
        """A limit that works, where one byte less does not. ``goal`` has failed."""
        low, high = goal.nbytes, max(2 * goal.nbytes, 1024)
        while (found := self.plan(goal._replace(nbytes=high))) is None:
            low, high = high, 4 * high
        while high - low > 1:
            peak = found.solution.nbytes
            guess = peak if low < peak < high else (low + high) // 2
            if smaller := self.plan(goal._replace(nbytes=guess)):
                high, found = guess, smaller
            else:
                low = guess
        return high


class _Attempt:
    """The graph with some of its updates deferred."""

    def __init__(
        self, graph: Graph, deferred: Collection[int], costs: Costs, brought: Mapping[int, Arrival]
    ) -> None:
        own = Owners(graph)
        checks = tuple(replace(check, witness=own(check.witness)) for check in graph.checks)
        outputs, values = tuple(map(own, graph.outputs)), [own(new) for _, new in graph.updates]
        written = [own(new) if k in deferred else new for k, new in enumerate(values)]
        updates = tuple((old, new) for (old, _), new in zip(graph.updates, written, strict=True))
        self.graph = replace(graph, outputs=outputs, updates=updates, checks=checks)
        self.waiting = [*(check.witness for check in checks), *(values[k] for k in sorted(deferred))]
        self._first = [t for t in (*(check.witness for check in checks), *outputs, *values) if t.size]
        self._last = [written[k] for k in sorted(deferred) if written[k].size]
        outside = {t: brought[k] for k, t in enumerate((*graph.inputs, *outputs)) if k in brought}
        outside |= {new: outside[old] for old, new in updates if old in outside}
        self.search = Search(
            replace(costs, brought=outside, updated={new: old for old, new in updates}), graph.name
        )

    def solve(self, goal: Goal) -> Solution | None:
        self.search.stuck = ()
        rest = goal._replace(nbytes=goal.nbytes - sum(aligned(tensor.nbytes) for tensor in self.waiting))
        if rest.nbytes < 0:
            return None
        first = self.search.solve(self._first, frozenset(), rest)
        last = first and self.search.solve(self._last, frozenset(self._first), rest)
        return first.then(last, self.waiting) if first and last else None


def _repeated(stages: Sequence[Stage]) -> set[Tensor]:
    counts = Counter(tensor for stage in stages for tensor in stage.inside)
    twice = (tensor for stage in stages for piece in stage.pieces for tensor in piece.twice)
    return {*twice, *(tensor for tensor, count in counts.items() if count > 1)}


def _unsafe_updates(graph: Graph, stages: Sequence[Stage]) -> Iterator[int]:
    """Those whose old values some chunk might read after they have been written."""
    for number, (old, new) in enumerate(graph.updates):
        for k, stage in ((k, stage) for k, stage in enumerate(stages) if new in stage.roots):
            is_safe = not any(
                part.tensor is old
                for later in stages[k + 1 :]
                for piece in later.pieces
                for part in piece.sources
            )
            for piece in stage.pieces if stage.cuts else ():
                ((share, written),) = ((s, x) for s in piece.shares for x in s.results if x.tensor is new)
                read = {part.window for part in piece.sources if part.tensor is old}
                is_safe &= not read or (read == {written.window} and not share.reduced + share.idle)
            if not is_safe:
                yield number


def culprit(tensors: Sequence[Tensor]) -> Tensor:
    """The largest of those that no kernel could keep in its registers, or else the largest."""

    def weight(tensor: Tensor) -> tuple[bool, int]:
        return not isinstance(how := tensor.definition, Compute) or how.reducer is not None, tensor.nbytes

    return max(tensors, key=weight)

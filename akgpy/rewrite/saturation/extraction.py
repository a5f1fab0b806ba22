"""Choosing one node for each class that the results need, cheaply and without a cycle."""

import functools
import heapq
import itertools
import operator
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import networkx as nx
import numpy as np
from scipy import optimize, sparse

from akgpy.ir import walk

_OBJECTIVE = 1e6  # what the costs are scaled to, since the solver's tolerances are absolute


class Option(NamedTuple):
    node: int
    operands: frozenset[int]  # classes
    cost: float


Choice = dict[int, Option]  # by class
Options = Mapping[int, Sequence[Option]]


class Extractor:
    def __init__(self, options: Options, roots: Collection[int]) -> None:
        """Each root must have some choice."""
        self._roots = roots
        self._options = {
            home: [x for x in options.get(home, ()) if home not in x.operands]
            for home in _reached(options, roots)
        }
        self._knots = self._in_order()
        self._choice, totals = self._cheapest(lambda _: 1)
        self._options = {
            home: [x for x in self._options[home] if x.operands <= totals.keys()] for home in sorted(totals)
        }
        # What costs nothing with all below it is settled, and of no concern to its readers.
        free = {home for home, total in totals.items() if not total}
        self._originals = {x.node: x for own in self._options.values() for x in own}
        self._options = {
            home: _undominated([x._replace(operands=x.operands - free) for x in self._options[home]])
            for home in _reached(self._options, roots)
            if home not in free
        }
        self._knots = self._in_order()
        self._certain = self._in_every_choice()

    def greedy(self, uses: Counter[int]) -> Choice:
        """Each class takes the node that is cheapest with all below it, which is optimal for a tree.

        A class that every choice needs adds nothing to its readers, and another is split among its ``uses``.
        """
        return self._whole(self._cheapest(lambda x: 0 if x in self._certain else 1 / max(1, uses[x]))[0])

    def optimal(self, seconds: float) -> tuple[Choice | None, bool]:
        """By an integer program, which pays for shared work once. Also whether the choice is proved the best.

        A chosen node needs a chosen node in each class that it reads. Within a knot each class also has a
        rank, which must exceed those that its node reads.
        """
        if not self._options:
            return self._whole({}), True
        columns = [(home, option) for home, own in self._options.items() for option in own]
        members: dict[int, list[int]] = {home: [] for home in self._options}
        readers: dict[tuple[int, int], list[int]] = {}
        for k, (home, option) in enumerate(columns):
            members[home].append(k)
            for operand in sorted(option.operands):
                readers.setdefault((home, operand), []).append(k)
        knot_of = {home: knot for knot in self._knots if len(knot) > 1 for home in knot}
        rank = dict(zip(knot_of, itertools.count(len(columns))))
        rows: list[tuple[dict[int, float], float, float]] = [
            (dict.fromkeys(own, 1), home in self._certain, 1) for home, own in members.items()
        ]
        for (home, operand), own in readers.items():
            rows.append((dict.fromkeys(members[operand], 1.0) | dict.fromkeys(own, -1), 0, np.inf))
            if home in rank and knot_of[home] is knot_of.get(operand):
                size = len(knot_of[home])
                rows.append(({rank[home]: 1, rank[operand]: -1} | dict.fromkeys(own, -size), 1 - size, np.inf))
        at, column, weight = zip(*((r, *x) for r, row in enumerate(rows) for x in row[0].items()), strict=True)
        costs = np.array([option.cost for _, option in columns] + [0] * len(rank))
        solved = optimize.milp(
            costs * (_OBJECTIVE / (costs.max() or 1)),
            constraints=optimize.LinearConstraint(
                sparse.csr_matrix((weight, (at, column)), (len(rows), len(costs))),
                [row[1] for row in rows],
                [row[2] for row in rows],
            ),
            integrality=[1] * len(columns) + [0] * len(rank),
            bounds=optimize.Bounds(0, [1] * len(columns) + [len(knot_of[home]) for home in rank]),
            options={"time_limit": max(0, seconds)},
        )
        if solved.x is None:
            return None, False
        return self._whole(dict(itertools.compress(columns, solved.x > 0.5))), solved.status == 0

    def _whole(self, choice: Choice) -> Choice:
        """With the free classes."""
        return needed(self._choice | {home: self._originals[x.node] for home, x in choice.items()}, self._roots)

    def _in_order(self) -> list[list[int]]:
        """*Knots* of classes that may read each other, each after those that it reads."""
        reads: nx.DiGraph[int] = nx.DiGraph()
        reads.add_nodes_from(self._options)
        reads.add_edges_from((x, home) for home, own in self._options.items() for o in own for x in o.operands)
        condensed = nx.condensation(reads)
        return [sorted(condensed.nodes[k]["members"]) for k in nx.topological_sort(condensed)]

    def _cheapest(self, share: Callable[[int], float]) -> tuple[Choice, dict[int, float]]:
        """A node is a candidate once all that it reads is settled, so no cycle forms."""
        choice, totals = Choice(), dict[int, float]()
        for knot in self._knots:
            ready: list[tuple[float, int, int, Option]] = []
            waiting: dict[int, list[tuple[int, Option]]] = {}
            pending = [(home, option) for home in knot for option in self._options.get(home, ())]
            while pending or ready:
                for home, option in pending:
                    if unsettled := [x for x in option.operands if x not in choice]:
                        waiting.setdefault(unsettled[0], []).append((home, option))
                    else:
                        total = option.cost + sum(totals[x] * share(x) for x in sorted(option.operands))
                        heapq.heappush(ready, (total, option.node, home, option))
                pending = []
                if ready and (best := heapq.heappop(ready))[2] not in choice:
                    totals[best[2]], choice[best[2]], pending = best[0], best[3], waiting.pop(best[2], [])
        return choice, totals

    def _in_every_choice(self) -> set[int]:
        needs = dict.fromkeys(self._options, -1)  # sets of classes, as bits

        def all_of(classes: Collection[int]) -> int:
            return functools.reduce(operator.or_, (needs[x] for x in classes), 0)

        for knot in self._knots:
            before = None
            while before != (before := [needs[home] for home in knot]):
                for home in knot:
                    common = functools.reduce(operator.and_, (all_of(x.operands) for x in self._options[home]))
                    needs[home] = common | 1 << home
        bits = all_of([home for home in self._roots if home in needs])
        return {home for home in needs if bits >> home & 1}


def needed(choice: Choice, roots: Collection[int]) -> Choice:
    """Without what the roots do not need. Each class follows those that it reads."""
    return {home: choice[home] for home in walk.postorder(roots, lambda x: sorted(choice[x].operands))}


def _reached(options: Options, roots: Collection[int]) -> list[int]:
    return walk.postorder(roots, lambda home: sorted({x for o in options.get(home, ()) for x in o.operands}))


def cost_of(choice: Choice) -> float:
    return sum(option.cost for option in choice.values())


def _undominated(options: Sequence[Option]) -> list[Option]:
    """Without those that cost no less than another, and read all that it reads."""
    kept: list[Option] = []
    for option in sorted(options, key=lambda x: (x.cost, x.node)):
        if not any(other.operands <= option.operands for other in kept):
            kept.append(option)
    return kept

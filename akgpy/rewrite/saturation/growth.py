"""Applying laws to an e-graph, round by round, until nothing is new or a budget is spent."""

import time
from collections.abc import Hashable, Sequence
from typing import Literal

from akgpy import ops
from akgpy.ir.graph import Graph, Tensor
from akgpy.rewrite.chains import MOST_FOLDED_POINTS
from akgpy.rewrite.laws import MOST_GROWTH, Law
from akgpy.rewrite.options import Search
from akgpy.rewrite.pricing import Pricer
from akgpy.rewrite.products import points
from akgpy.rewrite.saturation.changes import copy_of
from akgpy.rewrite.saturation.egraph import Application, EGraph
from akgpy.rewrite.saturation.matching import Match
from akgpy.rewrite.saturation.siblings import merged_siblings

Limit = Literal["seconds", "nodes", "depth"]


class Growth:
    def __init__(self, graph: Graph, pricer: Pricer, laws: Sequence[Law], search: Search) -> None:
        self._graph, self._laws, self._search = graph, laws, search
        self.egraph = EGraph(graph, pricer, list(dict.fromkeys(x for law in laws for x in law.patterns)))
        self._most_nodes = len(self.egraph.nodes) + search.nodes
        self._tried: set[Hashable] = set()
        self._is_full = False
        self.rounds = 0

    def run(self, deadline: float) -> Limit | None:
        """Gives the budget that ended it."""
        egraph, limit = self.egraph, None
        matches = egraph.advance()
        while limit is None and (matches or not self.rounds):
            if self.rounds == self._search.depth:
                return "depth"
            self.rounds += 1
            if self.rounds == 1 and "siblings" not in self._search.without:
                self._merge_siblings()
            for found, match in sorted(matches, key=lambda pair: -self._points(pair[1])):
                if limit := self._spent(deadline):
                    break
                for law in (law for law in self._laws if found in law.patterns):
                    self._apply(law, match)
            matches = egraph.advance()
        return limit or ("nodes" if self._is_full else None)

    def _spent(self, deadline: float) -> Limit | None:
        return "seconds" if time.monotonic() > deadline else "nodes" if self._is_full else None

    def _points(self, match: Match) -> int:
        return max(points(self.egraph.nodes[number].tensor.domain) for number in match.nodes())

    def _has_room(self, results: Sequence[Tensor]) -> bool:
        self._is_full |= len(self.egraph.nodes) + len(self.egraph.missing(results)) > self._most_nodes
        return not self._is_full

    def _merge_siblings(self) -> None:
        egraph = self.egraph
        for slices in merged_siblings(self._graph, egraph.pricer.is_fixed):
            if self._has_room(list(slices.values())):
                equals = {new: egraph.written[old] for old, new in slices.items()}
                egraph.add(equals, Application("merge siblings", list(equals.values())), matchable=False)

    def _apply(self, law: Law, match: Match) -> None:
        egraph, is_fixed = self.egraph, self.egraph.pricer.is_fixed
        nodes = [egraph.nodes[number] for number in match.nodes()]
        key = law, tuple(map(egraph.form, nodes)), tuple(position for position, _ in match.operands)
        if key in self._tried or egraph.is_fixed(nodes[0]):
            return
        self._tried.add(key)
        tensor, most = egraph.matched(match), MOST_GROWTH * self._points(match)
        with ops.origin(tensor.origin):
            results = [new if new.definition else copy_of(new) for new in law.equals(tensor, is_fixed)]
        for new in results:
            assert (new.shape, new.dtype) == (tensor.shape, tensor.dtype), law.name
            sizes = ((points(x.domain), is_fixed(x)) for x in egraph.missing([new]))
            if all(n <= (MOST_FOLDED_POINTS if fixed else most) for n, fixed in sizes) and self._has_room(
                [new]
            ):
                egraph.add({new: nodes[0]}, Application(law.name, nodes))

"""From a choice of nodes to changes of the graph, each of which must pay where it stands.

The costs of nodes only estimate fusion. So a choice is cut into changes that do not depend on each other, and
the fusion pass plans each one's surroundings with and without it.
"""

from __future__ import annotations

import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import networkx as nx

from akgpy import ops
from akgpy.ir import walk
from akgpy.ir.graph import Graph, Tensor
from akgpy.rewrite.mapping import replaced, results_of
from akgpy.rewrite.records import Derivation, Names, Step, between
from akgpy.rewrite.saturation.egraph import Application, EGraph, Node
from akgpy.rewrite.saturation.extraction import Choice

_TENSORS_BEFORE, _TENSORS_AFTER = 24, 48  # the surroundings, in the graph's order
_LEAST_GAIN = 0.03  # of what the old tensors cost


@dataclass(frozen=True)
class Change:
    substitutes: Mapping[Tensor, Tensor]
    old: Sequence[Node]  # of the tensors that it redefines or makes needless
    new: Sequence[Node]
    before: float = 0  # predicted for its surroundings
    after: float = 0


class Judge:
    def __init__(self, graph: Graph, egraph: EGraph, costs: Mapping[Node, float]) -> None:
        self.graph, self.egraph, self.costs = graph, egraph, costs
        self._places = {tensor: k for k, tensor in enumerate(graph.tensors)}
        self._last_use = {x: k for k, tensor in enumerate(graph.tensors) for x in tensor.operands}
        self._last_use |= dict.fromkeys(results_of(graph), len(graph.tensors))
        self._prices: dict[Hashable, tuple[float, float]] = {}

    def paying(self, choice: Choice, deadline: float) -> list[Change]:
        """The changes that pay, the most promising first. Those of a layer that repeats are priced once."""
        kept, substitutes = list[Change](), dict[Tensor, Tensor]()
        for change in sorted(self._changes(choice), key=lambda x: self._cost(x.new) - self._cost(x.old)):
            key = tuple(tuple(sorted((n.template, self.costs[n]) for n in x)) for x in (change.old, change.new))
            if (key not in self._prices and time.monotonic() > deadline) or _is_cyclic(change.substitutes):
                continue
            if key not in self._prices:
                self._prices[key] = self._priced(change)
            before, after = self._prices[key]
            pays = before - after > _LEAST_GAIN * self._cost(change.old)
            if pays and not _is_cyclic({**substitutes, **change.substitutes}):
                substitutes |= change.substitutes
                kept.append(replace(change, before=before, after=after))
        return kept

    def _cost(self, nodes: Sequence[Node]) -> float:
        return sum(self.costs[node] for node in nodes)

    def _changes(self, choice: Choice) -> Iterator[Change]:
        substitutes, made = self._substitutes(choice)
        alive = set(walk.postorder(results_of(self.graph), lambda t: substitutes.get(t, t).operands))
        substitutes = {old: new for old, new in substitutes.items() if old in alive}
        is_kept = {tensor for tensor in alive if tensor in self._places}
        links: nx.Graph[Tensor] = nx.Graph()
        for old, new in substitutes.items():
            own = between([*old.operands, new], is_kept)
            links.add_edges_from((old, x) for x in own if x.operands or x is new or x not in self._places)
        for part in nx.connected_components(links):
            before = sorted((x for x in part if x in self._places), key=self._places.__getitem__)
            yield Change(
                {x: substitutes[x] for x in before if x in substitutes},
                [self.egraph.written[x] for x in before],
                sorted((made[x] for x in part if x in made), key=lambda node: node.number),
            )

    def _substitutes(self, choice: Choice) -> tuple[dict[Tensor, Tensor], dict[Tensor, Node]]:
        """New definitions of the graph's tensors, and the node of each new tensor."""
        egraph = self.egraph
        written: dict[int, list[Tensor]] = {}
        for tensor, node in egraph.written.items():
            written.setdefault(egraph.leader(node.home), []).append(tensor)
        tensors, substitutes, made = dict[int, Tensor](), dict[Tensor, Tensor](), dict[Tensor, Node]()
        for home, option in choice.items():
            node, own = egraph.nodes[option.node], written.get(home, [])
            if node.written:
                tensors[home] = node.written
            else:
                new = egraph.built(node, [tensors[egraph.leader(x)] for x in node.operands])
                made[new], tensors[home] = node, own[0] if own else new
                substitutes |= dict.fromkeys(own[:1], new)
            substitutes |= {x: copy_of(tensors[home]) for x in own if x is not tensors[home]}
        return substitutes, made

    def _priced(self, change: Change) -> tuple[float, float]:
        places = [self._places[node.written] for node in change.old if node.written]
        start = max(0, min(places) - _TENSORS_BEFORE)
        stop = min(len(self._places), max(places) + _TENSORS_AFTER)
        around = [tensor for tensor in self.graph.tensors[start:stop] if tensor.operands]
        results = [tensor for tensor in around if self._last_use[tensor] >= stop]
        sources = self._places.keys() - around
        changed = replaced(Graph((), tuple(results)), change.substitutes, sources).outputs
        return self.egraph.pricer.seconds(results, sources), self.egraph.pricer.seconds(changed, sources)


def copy_of(tensor: Tensor) -> Tensor:
    return replace(ops.compute(tensor.shape, lambda *index: tensor[index]), origin=tensor.origin)


def _is_cyclic(substitutes: Mapping[Tensor, Tensor]) -> bool:
    """A choice has no cycle, but a part of it may have one with what it leaves as written."""
    order = walk.postorder(substitutes, lambda tensor: substitutes.get(tensor, tensor).operands)
    places = {tensor: k for k, tensor in enumerate(order)}
    return any(
        places[x] >= k for k, tensor in enumerate(order) for x in substitutes.get(tensor, tensor).operands
    )


def derivation(egraph: EGraph, change: Change) -> Derivation:
    """Each use of a rule that led to the change's nodes, in the order in which they were made."""
    names = Names()

    def text(nodes: Sequence[Node]) -> str:
        return names.lines(
            [
                (
                    egraph.placeholder(node.home),
                    egraph.built(node, list(map(egraph.placeholder, node.operands))),
                )
                for node in nodes
            ]
        )

    def sources(nodes: Sequence[Node]) -> list[Application]:
        return [node.source for node in nodes if node.source]

    uses = walk.postorder(sources(change.new), lambda use: sources(use.matched))
    start = text([node.twin or node for node in change.old])
    steps = [Step(use.rule, text(use.made)) for use in uses]
    if len(steps) != 1:
        steps.append(Step("keep the cheapest", text(change.new)))
    steps[-1] = replace(steps[-1], seconds=change.after)
    return Derivation(list(change.substitutes)[-1].origin, start, tuple(steps), change.before, change.after)

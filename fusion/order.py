"""What must run before what, in a graph that grows and whose nodes merge.

Each node has the set of its ancestors as the bits of an integer, so no question needs a search.
"""

import itertools
from collections.abc import Hashable, Iterable, Sequence
from typing import Generic, TypeVar

import networkx as nx

_Node = TypeVar("_Node", bound=Hashable)


class Order(Generic[_Node]):
    def __init__(self, graph: "nx.DiGraph[_Node]") -> None:
        """``graph`` has no cycle, and from now on changes only through this."""
        self.graph = graph
        self._numbers = itertools.count()
        self._number: dict[_Node, int] = {}
        self._ancestors: dict[_Node, int] = {}  # with the node itself
        for node in nx.topological_sort(graph):
            self._enter(node)

    def _enter(self, node: _Node) -> None:
        self._number[node] = next(self._numbers)
        bits = 1 << self._number[node]
        for before in self.graph.predecessors(node):
            bits |= self._ancestors[before]
        self._ancestors[node] = bits

    def add(self, node: _Node, after: Iterable[_Node]) -> None:
        self.graph.add_node(node)
        self.graph.add_edges_from((before, node) for before in after)
        self._enter(node)

    def leads(self, start: _Node, end: _Node) -> bool:
        """Whether there is a path."""
        return bool(self._ancestors[end] >> self._number[start] & 1)

    def between(self, start: _Node, end: _Node, most: int) -> list[_Node]:
        """The other nodes on the paths from ``start`` to ``end``, or some more than ``most`` of them."""
        found = [end] if self.leads(start, end) else []
        for node in found:
            for before in self.graph.predecessors(node):
                if before is not start and before not in found and self.leads(start, before):
                    found.append(before)
                    if len(found) > most + 1:
                        return found[1:]
        return found[1:]

    def require(self, first: _Node, then: _Node) -> None:
        self.graph.add_edge(first, then)
        self._pass_on(first, [then])

    def merge(self, nodes: Sequence[_Node], new: _Node) -> None:
        """``new`` takes the place of ``nodes``, which hold all that lies between them."""
        earlier = [x for old in nodes for x in self.graph.predecessors(old) if x not in nodes]
        later = [x for old in nodes for x in self.graph.successors(old) if x not in nodes]
        self.graph.remove_nodes_from(nodes)
        self.graph.add_node(new)
        self.graph.add_edges_from([*((x, new) for x in earlier), *((new, x) for x in later)])
        # It keeps the oldest bit, which most of its descendants have already.
        self._number[new], *dropped = sorted(map(self._number.pop, nodes))
        bits = 0
        for old in nodes:
            bits |= self._ancestors.pop(old)
        self._ancestors[new] = bits & ~sum(1 << number for number in dropped)
        self._pass_on(new, later)

    def _pass_on(self, node: _Node, pending: list[_Node]) -> None:
        bits = self._ancestors[node]
        while pending:
            after = pending.pop()
            if (more := self._ancestors[after] | bits) != self._ancestors[after]:
                self._ancestors[after] = more
                pending += self.graph.successors(after)

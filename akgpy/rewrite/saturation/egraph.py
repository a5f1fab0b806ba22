"""An e-graph of tensors. A class is a set of equal tensors, and a node is one definition over classes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from akgpy.ir.graph import Compute, Graph, Scatter, Tensor
from akgpy.rewrite.labels import forms, signature
from akgpy.rewrite.laws import Pattern
from akgpy.rewrite.mapping import rereading, without_views
from akgpy.rewrite.pricing import Pricer
from akgpy.rewrite.records import between
from akgpy.rewrite.saturation.matching import Match, Matcher
from akgpy.rewrite.scalings import pinned_scalings


@dataclass(eq=False)
class Application:
    """One use of a rule."""

    rule: str
    matched: Sequence[Node]
    made: list[Node] = field(default_factory=list)  # all nodes of its result, also those that were there before


@dataclass(eq=False)
class Node:
    number: int
    template: int
    tensor: Tensor  # it reads the placeholders of ``operands``, in their order
    operands: tuple[int, ...]
    home: int
    written: Tensor | None = None  # the graph's own tensor, if it is one
    #: Of a written node: the same without its views. That one is matched and priced, and this one is extracted.
    twin: Node | None = None
    source: Application | None = None  # None: it is written, or a twin


class EGraph:
    """A class has the number of its first node, and a placeholder by which definitions read it."""

    def __init__(self, graph: Graph, pricer: Pricer, patterns: Sequence[Pattern]) -> None:
        self.pricer, self.nodes = pricer, list[Node]()
        self._matcher = Matcher(patterns)
        self._leaders: dict[int, int] = {}
        self._placeholders: dict[int, Tensor] = {}
        self._classes: dict[Tensor, int] = {}  # of the placeholders and the graph's tensors
        self._slots: dict[Hashable, Tensor] = {}
        self._templates: dict[Hashable, int] = {}
        self._by_form: dict[tuple[int, tuple[int, ...]], Node] = {}
        pinned = pinned_scalings(graph)
        self.written = {tensor: self._add_written(tensor, tensor in pinned) for tensor in graph.tensors}

    def leader(self, number: int) -> int:
        return self._leaders.get(number, number)

    def placeholder(self, number: int) -> Tensor:
        return self._placeholders[self.leader(number)]

    def form(self, node: Node) -> tuple[int, tuple[int, ...]]:
        """Equal for nodes that congruence has made the same."""
        return node.template, tuple(map(self.leader, node.operands))

    def is_fixed(self, node: Node) -> bool:
        return self.pricer.is_fixed(node.written or node.tensor)

    def built(self, node: Node, operands: Sequence[Tensor]) -> Tensor:
        """The node's definition over other tensors."""
        return rereading(node.tensor, dict(zip(node.tensor.operands, operands, strict=True)))

    def matched(self, match: Match) -> Tensor:
        node = self.nodes[match.node]
        inner = {position: self.matched(operand) for position, operand in match.operands}
        return self.built(node, [inner.get(k) or self.placeholder(x) for k, x in enumerate(node.operands)])

    def advance(self) -> list[tuple[Pattern, Match]]:
        """Restores congruence, and gives the new matches."""
        merged, matches = self._matcher.advance()
        for number, leader in merged:
            self._leaders[number] = min(leader, self.leader(number))
        self._by_form = {self.form(node): node for node in reversed(self.nodes)}
        return matches

    def missing(self, results: Sequence[Tensor]) -> list[Tensor]:
        """What ``results`` need beyond the graph's tensors and the placeholders."""
        return between(results, self._classes)

    def add(self, equals: Mapping[Tensor, Node], source: Application, *, matchable: bool = True) -> None:
        """Records that each new tensor equals a node."""
        classes: dict[Tensor, int] = {}
        for tensor in self.missing(list(equals)):
            operands = [self.leader(classes[x] if x in classes else self._classes[x]) for x in tensor.operands]
            home = self.leader(equals[tensor].home) if tensor in equals else None
            node = self._node(tensor, operands, home)
            if (known := self._by_form.get(self.form(node))) is None:
                node.source = source
                self._enter(node, [signature(tensor), *(forms(tensor) if matchable or home is None else ())])
            elif home is not None and self.leader(known.home) != home:
                self._matcher.unite(known.home, home)
            source.made.append(known or node)
            classes[tensor] = (known or node).home

    def _add_written(self, tensor: Tensor, is_pinned: bool) -> Node:
        node = self._node(tensor, [self._classes[operand] for operand in tensor.operands], None)
        node.written, self._classes[tensor], plain = tensor, node.home, without_views(tensor)
        labels = [] if is_pinned else forms(plain)
        self._enter(node, [signature(tensor), *(labels if plain is tensor else ())])
        if plain is not tensor:
            node.twin = self._node(plain, [self._classes[operand] for operand in plain.operands], node.home)
            self._enter(node.twin, labels)
        return node

    def _node(self, tensor: Tensor, operands: Sequence[int], home: int | None) -> Node:
        """It is not yet entered. Without a ``home`` it starts a class."""
        number = len(self.nodes)
        own = rereading(tensor, dict(zip(tensor.operands, map(self.placeholder, operands), strict=True)))
        classes = tuple(self._classes[operand] for operand in own.operands)
        return Node(number, self._template(own), own, classes, number if home is None else home)

    def _template(self, tensor: Tensor) -> int:
        """The same number for all tensors that differ only in what they read."""
        slots = {
            x: self._slots.setdefault((k, x.shape, x.dtype), Tensor(x.shape, x.dtype))
            for k, x in enumerate(tensor.operands)
        }
        key: Hashable = tensor
        if isinstance(how := tensor.definition, Compute | Scatter):
            kind = how.reducer if isinstance(how, Compute) else ("scatter", how.combiner)
            key = tensor.shape, tensor.domain, kind, rereading(tensor, slots).expressions
        return self._templates.setdefault(key, len(self._templates))

    def _enter(self, node: Node, labels: Sequence[str]) -> None:
        if node.home == node.number:
            name = "" if node.tensor.definition else node.tensor.origin
            placeholder = self._placeholders[node.home] = replace(node.tensor, definition=None, origin=name)
            self._classes[placeholder] = node.home
            if self.is_fixed(node):
                self.pricer.fix(placeholder)
        self.nodes.append(node)
        self._by_form.setdefault(self.form(node), node)
        self._matcher.add(node.number, node.template, node.operands, labels, node.home)

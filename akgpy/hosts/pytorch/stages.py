"""Cuts a graph into as few regions as the operators that stay with PyTorch allow.

A stage is a region and then some of PyTorch's steps. Each step goes into the first stage that has its
operands, and they keep their order, since some draw random numbers or have effects. Our nodes wait for the
first stage that needs them, so that little is handed over, and each region makes its own views.
"""

import operator
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch

from akgpy.frontends.aten import obstacle
from akgpy.frontends.aten.symbols import Symbols

Kind = Literal["inference", "forward", "backward"]
Node = Any

aten = torch.ops.aten


@dataclass(frozen=True)
class Settings:
    kind: Kind
    weights: frozenset[int]  # the arguments that seldom change
    visible: int | None  # the results after so many are only saved for the backward graph
    options: Mapping[str, Any]  # of akgpy.compile


@dataclass
class Stage:
    region: list[Node] = field(default_factory=list)
    updates: list[Node] = field(default_factory=list)  # the copies into arguments that end the region
    steps: list[Node] = field(default_factory=list)


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return bool(getattr(node.target, "is_view", False)) or node.target is aten._unsafe_view.default


def is_update(node: Node) -> bool:
    return node.target is aten.copy_.default and node.args[0].op == "placeholder"


class Partition:
    def __init__(self, nodes: Sequence[Node], symbols: Symbols) -> None:
        calls = [n for n in nodes if n.op == "call_function" and not symbols.give(n.meta.get("val"))]
        self.obstacles: dict[Node, str] = {}  # of the nodes that stay with PyTorch, and why
        self._theirs: set[Node] = set()
        for node in calls:
            self._judge(node, symbols)
        writes = [node for node in calls if _writes(node)]
        if not all(is_update(node) and node not in self._theirs for node in writes):
            self._theirs.update(writes)
            self.obstacles = dict.fromkeys(writes, "PyTorch makes the graph's other writes") | self.obstacles
        ours = {node for node in calls if node not in self._theirs}
        self._views_that_leave(calls, ours)
        self.stages = self._staged(calls, ours)

    def _judge(self, node: Node, symbols: Symbols) -> None:
        if node.target is operator.getitem:
            if node.args[0] in self._theirs or node.args[0].op != "call_function":
                self._theirs.add(node)
        elif reason := obstacle(node, symbols.hints):
            self._theirs.add(node)
            self.obstacles[node] = reason

    def _views_that_leave(self, calls: Sequence[Node], ours: set[Node]) -> None:
        """PyTorch makes the views that it needs, so that nothing is copied and results share memory as they
        do without a compiler. A region that reads such a view makes it again.
        """
        for node in reversed(calls):
            if node in ours and is_view(node):
                if any(user in self._theirs or user.op == "output" for user in node.users):
                    self._theirs.add(node)
                if not any(user in ours for user in node.users):
                    ours.remove(node)

    def _staged(self, calls: Sequence[Node], ours: Collection[Node]) -> list[Stage]:
        stages: dict[int, Stage] = defaultdict(Stage)
        ready: dict[Node, int] = {}  # the first region that can read each node
        made: dict[Node, int] = {}  # the first stage whose steps can
        latest = 0
        for node in (node for node in calls if not _writes(node)):
            sources = node.all_input_nodes
            if node in ours:
                ready[node] = made[node] = max((ready.get(source, 0) for source in sources), default=0)
            if node in self._theirs:
                made[node] = max((made.get(source, 0) for source in sources), default=0)
                if not is_view(node):
                    made[node] = latest = max(made[node], latest)
                ready.setdefault(node, made[node] + 1)
                stages[made[node]].steps.append(node)
        # Arguments are written once all else has read them. Nothing but views may follow in a stage.
        last = latest = max(made.values(), default=0)
        last += not all(map(is_view, stages[last].steps))
        writes = [node for node in calls if _writes(node)]
        if all(node in ours for node in writes):
            stages[last].updates += writes
        else:
            stages[last].steps += writes
        homes = {node: {last} for node in writes}
        for node in (node for node in reversed(calls) if node in ours and not _writes(node)):
            inside = {k for user in node.users if user in ours for k in homes[user]}
            outside = {made.get(user, last) for user in node.users if user in self._theirs}
            if is_view(node):
                homes[node] = inside
            else:
                homes[node] = {min(inside | outside, default=latest)}
        for node in calls:  # what gives several results stays with the nodes that pick them
            if node.target is operator.getitem and node in ours and not is_view(node):
                homes[node] = homes[node.args[0]]
            for k in homes.get(node, ()) if not _writes(node) else ():
                stages[k].region.append(node)
        return [stages[k] for k in sorted(stages)]


def _writes(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable

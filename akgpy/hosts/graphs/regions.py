"""Joins the operators of a region into one graph, and remembers which node each tensor came from.

Rewrites make new tensors but keep their origins, so each tensor here gets an origin of its own.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace

from akgpy.hosts.graphs.nodes import Node
from akgpy.ir.graph import Graph, Tensor
from akgpy.rewrite.cleanup import Cleaner
from akgpy.rewrite.mapping import rereading


class Spliced:
    def __init__(
        self, members: Sequence[Hashable], nodes: Mapping[Hashable, Node], wanted: Collection[Hashable]
    ) -> None:
        """The nodes in ``wanted`` are needed outside."""
        self.members, inside = members, set(members)
        self.owners: dict[str, Hashable] = {}  # by origin, the node whose operator made the tensor
        self.holders: dict[str, list[Hashable]] = defaultdict(list)  # and the nodes whose value it is
        self.inputs = tuple(
            dict.fromkeys(x for name in members for x in nodes[name].operands if x not in inside)
        )
        self.outputs = tuple(name for name in members if name in wanted)
        values: dict[Hashable, Tensor] = {}
        for name in self.inputs:
            known = nodes[name].type
            assert known is not None
            values[name] = Tensor(known.shape, known.dtype, None, self._origin(name))
        cleaner = Cleaner()
        for name in members:
            body = nodes[name].body
            assert body is not None
            new = dict(zip(body.inputs, map(values.__getitem__, nodes[name].operands), strict=True))
            for old in body.tensors[len(body.inputs) :]:
                new[old] = cleaner.simplest(replace(rereading(old, new), origin=self._origin(name)))
            values[name] = new[body.outputs[0]]
        for name, value in values.items():
            self.holders[value.origin].append(name)
        inputs, outputs = (tuple(map(values.__getitem__, own)) for own in (self.inputs, self.outputs))
        self.graph = Graph(inputs, outputs)

    def _origin(self, name: Hashable) -> str:
        origin = f"node {name!r}"
        if origin in self.owners:
            origin += f" (tensor {len(self.owners)})"
        self.owners[origin] = name
        return origin

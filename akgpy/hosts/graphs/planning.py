"""Plans each region, and tells the result in terms of the caller's nodes.

Fusion works on tensors, of which a node may have several or, after rewriting, none. So a group is told by
the nodes that it stores: it evaluates all that lies between those and what was stored before it.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from typing import Any

import networkx as nx

from akgpy.errors import AkgError
from akgpy.fusion.edges import Edge
from akgpy.fusion.inlining import Given
from akgpy.fusion.nests import Nest
from akgpy.fusion.plan import plan_fusion
from akgpy.fusion.precedents import Precedents
from akgpy.fusion.slices import Part
from akgpy.hosts.graphs.nodes import Node, read_nodes
from akgpy.hosts.graphs.regions import Spliced
from akgpy.hosts.graphs.steps import Decision, Loops, NodePlan, Nodes, Region, Step
from akgpy.hosts.staging import staged
from akgpy.ir import walk
from akgpy.ir.graph import Tensor
from akgpy.report import phrases, records
from akgpy.report.gathering import why
from akgpy.tiling.machine import Machine

_Pair = tuple[Hashable, Hashable]
_RANKS = list(phrases.OUTCOMES)

_INPUT = Decision("input", (), "It is an input of the graph.")
_OPAQUE = Decision("apart", ("opaque",), "An opaque node is fused with nothing.")
_EMPTY = Decision("apart", ("empty",), "A node without elements needs no kernel, and is left to the caller.")
_BETWEEN = Decision("apart", ("region",), "Opaque nodes run between the two, so they are in different regions.")
_REWRITTEN = Decision("rewritten", (), "The graph was simplified, and has this edge no more.")


def plan_nodes(graph: "nx.Graph[Any] | Mapping[Any, Any]", machine: Machine, constants: Any) -> NodePlan:
    nodes = read_nodes(graph)
    fixed = _constants(constants, nodes)
    opaque = {name for name, node in nodes.items() if node.is_opaque}
    stages = staged({name: x.operands for name, x in nodes.items() if x.body or x.is_opaque}, opaque)
    home = {name: k for k, stage in enumerate(stages) for name in stage.region}
    edges = [(source, name) for name, node in nodes.items() for source in node.operands]
    wanted = {source for source, reader in edges if home.get(source) != home.get(reader)}
    wanted.update(name for name, node in nodes.items() if node.is_output)

    steps, regions, known = list[Step](), list[Region](), Precedents()
    decided, layouts = dict[_Pair, Decision](), dict[Hashable, tuple[int, ...]]()
    for stage in stages:
        if stage.region:
            told = _Told(Spliced(stage.region, nodes, wanted), nodes, machine, fixed, known)
            regions.append(told.region())
            steps += regions[-1].steps
            decided.update(told.decisions())
            layouts.update(told.layouts())
        steps += (Step("opaque", (x,), tuple(dict.fromkeys(nodes[x].operands)), (x,)) for x in stage.opaque)

    def decision(source: Hashable, reader: Hashable) -> Decision:
        if apart := [name for name in (source, reader) if name in opaque]:
            return _EMPTY if all(nodes[name].body for name in apart) else _OPAQUE
        if source not in home:
            return _INPUT
        return decided.get((source, reader), _REWRITTEN) if home[source] == home[reader] else _BETWEEN

    return NodePlan(tuple(steps), {edge: decision(*edge) for edge in edges}, layouts, tuple(regions))


def _constants(constants: Any, nodes: Mapping[Hashable, Node]) -> set[Hashable]:
    names = (
        list(constants) if isinstance(constants, Iterable) and not isinstance(constants, str) else [constants]
    )
    for name in names:
        if not isinstance(name, Hashable) or name not in nodes or nodes[name].body or nodes[name].is_opaque:
            raise AkgError(f"constants: {name!r} is no input node of the graph")
    return set(names)


class _Told:
    """The plan of one region."""

    def __init__(
        self,
        spliced: Spliced,
        nodes: Mapping[Hashable, Node],
        machine: Machine,
        fixed: Collection[Hashable],
        known: Precedents,
    ) -> None:
        self.spliced, self.nodes = spliced, nodes
        constants = frozenset(k for k, name in enumerate(spliced.inputs) if name in fixed)
        self.plan = plan_fusion(spliced.graph, machine, Given(constants=constants), "none", known)
        self.position = {name: k for k, name in enumerate((*spliced.inputs, *spliced.members))}
        program = self.plan.program
        self.values: dict[Tensor, list[Hashable]] = {  # the nodes that each buffer holds
            held: list(spliced.holders.get(tensor.origin, ())) for tensor, held in program.buffers.items()
        }
        for name, tensor in zip(spliced.outputs, program.graph.outputs, strict=True):
            self.values[program.buffers[tensor]].append(name)
        self.working: dict[Part, set[Hashable]] = defaultdict(set)  # the nodes that each part works on
        for tensor, parts in self.plan.flow.parts.items():
            for part in parts if tensor.definition and tensor.origin in spliced.owners else ():
                self.working[part].add(spliced.owners[tensor.origin])

    def _sorted(self, names: Iterable[Hashable]) -> Nodes:
        return tuple(sorted(set(names), key=self.position.__getitem__))

    def region(self) -> Region:
        spliced, groups = self.spliced, self.plan.setup + self.plan.groups
        # A scatter writes its buffer twice, and a node may be in two buffers.
        finished = {held: k for k, group in enumerate(groups) for part in group.nests for held in part.targets}
        stored = dict.fromkeys(spliced.inputs, -1)
        for held, k in sorted(finished.items(), key=lambda item: item[1]):
            for name in self.values.get(held, ()):
                stored.setdefault(name, k)
        needed: dict[int, set[Hashable]] = defaultdict(set)
        for name in spliced.outputs:
            needed[stored[name]].add(name)
        steps = []
        for k, group in reversed(list(enumerate(groups))):
            evaluated, inputs = self._between(needed[k], stored, k)
            for name in inputs:
                needed[stored[name]].add(name)
            partial = {name for part in group.nests for name in self.working[part]}.difference(evaluated)
            nodes, read, written, begun = map(self._sorted, (evaluated, inputs, needed[k], partial))
            loops, is_setup = tuple(map(self._loops, group.nests)), k < len(self.plan.setup)
            steps.append(Step("setup" if is_setup else "kernel", nodes, read, written, begun, loops))
        return Region(spliced.graph, spliced.inputs, spliced.outputs, tuple(reversed(steps)), self.plan)

    def _between(
        self, outputs: Iterable[Hashable], stored: Mapping[Hashable, int], group: int
    ) -> tuple[list[Hashable], list[Hashable]]:
        """The nodes between ``outputs`` and those stored before ``group``, and which of those they read."""

        def is_at_hand(name: Hashable) -> bool:
            return stored.get(name, group) < group

        met = walk.postorder(outputs, lambda name: () if is_at_hand(name) else self.nodes[name].operands)
        return [name for name in met if not is_at_hand(name)], list(filter(is_at_hand, met))

    def _loops(self, part: Part) -> Loops:
        names = self._sorted(self.working[part])
        if not isinstance(part, Nest):
            return Loops(names, part.tiles, {}, part.shape)
        steps = {access.tensor: access.strides for own in part.problem.outside for access in own}
        strides = {
            name: dict(zip(part.problem.names, steps[label], strict=True))
            for held, label in part.names.items()
            if label in steps
            for name in self.values.get(held, ())
        }
        return Loops(names, part.tiles, strides, None)

    def layouts(self) -> Iterator[tuple[Hashable, tuple[int, ...]]]:
        program = self.plan.program
        for tensor, layout in program.layouts.items():
            held = program.buffers.get(tensor)
            yield from ((name, layout.strides) for name in (self.values[held] if held else ()))

    def decisions(self) -> Iterator[tuple[_Pair, Decision]]:
        """If a node reads another in several places, the one that is fused least speaks for all."""
        owners, holders = self.spliced.owners, self.spliced.holders
        served: dict[Tensor, set[Hashable]] = defaultdict(set)  # by the tensors that rewrites added
        worst: dict[_Pair, Edge] = {}
        for edge in reversed(self.plan.flow.edges):
            origin = edge.reader.origin
            readers = {owners[origin], *holders.get(origin, ())} if origin in owners else served[edge.reader]
            if edge.source.origin not in owners:
                served[edge.source] |= readers
            for pair in (
                (source, reader) for source in holders.get(edge.source.origin, ()) for reader in readers
            ):
                worst[pair] = min(edge, worst.get(pair, edge), key=lambda x: _RANKS.index(x.outcome))
        for pair, edge in worst.items():
            link = records.Link("", "", edge.outcome, tuple(map(why, edge.reasons)), ())
            text = " ".join(phrases.because(link)) or "It is data that is read where it lies."
            yield pair, Decision(edge.outcome, tuple(x.cause.name.lower() for x in edge.reasons), text)

"""What ``fuse`` gives for a graph of the caller's nodes."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Literal

import networkx as nx

from akgpy.fusion.edges import Outcome
from akgpy.fusion.plan import FusionPlan
from akgpy.ir.graph import Graph
from akgpy.tiling import TilePlan
from akgpy.words import duration

Nodes = tuple[Hashable, ...]


@dataclass(frozen=True)
class Loops:
    """One loop nest of a group, or a chain of them that runs in slices."""

    nodes: Nodes  # those that it computes, or a part of which it computes
    tiles: TilePlan  # for slices, of their longest nest
    strides: Mapping[Hashable, Mapping[str, int | None]]  # of the nodes in memory, along each axis of the tiles
    slice: tuple[int, ...] | None


@dataclass(frozen=True, eq=False)
class Step:
    """An opaque node, or a group. Evaluating ``nodes`` in order on ``inputs`` gives ``outputs``."""

    kind: Literal["kernel", "setup", "opaque"]  # a setup reads only constants, and runs once for all calls
    nodes: Nodes
    inputs: Nodes
    outputs: Nodes
    partial: Nodes = ()  # it does a part of their work, such as the maximum of a softmax, for a later group
    loops: tuple[Loops, ...] = ()  # they do not depend on each other

    @property
    def tiles(self) -> TilePlan | None:
        """Of the loops that take longest."""
        return max((loops.tiles for loops in self.loops), key=lambda tiles: tiles.seconds, default=None)

    @property
    def seconds(self) -> float:
        """Predicted. An opaque node counts as nothing."""
        return sum(loops.tiles.seconds for loops in self.loops)

    def __str__(self) -> str:
        names = [*map(str, self.nodes), *(f"part of {node}" for node in self.partial)]
        return f"{self.kind}: {', '.join(names)}" + f" (predicted {duration(self.seconds)})" * bool(self.loops)


@dataclass(frozen=True)
class Decision:
    """What became of one edge."""

    outcome: Outcome | Literal["rewritten"]
    causes: tuple[str, ...]  # stable names, in the order in which they were decided
    text: str


@dataclass(frozen=True, eq=False)
class Region:
    """The groups between opaque nodes. ``akgpy.compile`` takes its ``graph``."""

    graph: Graph
    inputs: Nodes
    outputs: Nodes
    steps: tuple[Step, ...]
    plan: FusionPlan


@dataclass(frozen=True, eq=False)
class NodePlan:
    steps: tuple[Step, ...]  # in an order in which they can run
    reasons: Mapping[tuple[Hashable, Hashable], Decision]  # for each edge, by its source and its reader
    layouts: Mapping[Hashable, tuple[int, ...]]  # the strides of the temporaries that are planned not row-major
    regions: tuple[Region, ...]

    @property
    def groups(self) -> tuple[Step, ...]:
        """The kernels of one call."""
        return tuple(step for step in self.steps if step.kind == "kernel")

    @property
    def seconds(self) -> float:
        """The predicted time of those."""
        return sum(group.seconds for group in self.groups)

    def dependences(self) -> "nx.DiGraph[int]":
        """The steps by their positions, with an edge wherever one reads an output of another."""
        graph: nx.DiGraph[int] = nx.DiGraph()
        graph.add_nodes_from(range(len(self.steps)))
        writer = {node: k for k, step in enumerate(self.steps) for node in step.outputs}
        graph.add_edges_from(
            (writer[x], k) for k, step in enumerate(self.steps) for x in step.inputs if x in writer
        )
        return graph

    def __str__(self) -> str:
        return "\n".join(map(str, self.steps))

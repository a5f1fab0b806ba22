"""Fusion: from a graph to kernels.

``storing`` decides what is stored and what is recomputed; ``inlining`` makes a statement of each stored
tensor; ``partition`` joins statements into loop nests, asking isl whether it may and the tile solver
whether it pays; ``regions`` runs chains of nests in ``slices``; ``updates`` orders in-place writes;
``plan`` packs independent nests into launches.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, overload

import networkx as nx

from akgpy import hwmodels
from akgpy.errors import AkgError
from akgpy.fusion.inlining import Given
from akgpy.fusion.plan import FusionPlan, Group, plan_fusion
from akgpy.ir.constants import constant_inputs
from akgpy.ir.graph import Graph, OpenGraph
from akgpy.rewrite.options import Rewrite, as_mode
from akgpy.tiling.machine import machine

if TYPE_CHECKING:
    from akgpy.hosts.graphs import NodePlan

__all__ = ["FusionPlan", "Group", "fuse"]

_Hardware = str | os.PathLike[str] | hwmodels.Hardware


@overload
def fuse(
    graph: Graph,
    hardware: _Hardware = ...,
    *,
    threads: int | None = ...,
    constants: Iterable[int | str] = ...,
    rewrite: Rewrite = ...,
) -> FusionPlan: ...
@overload
def fuse(
    graph: nx.DiGraph[Any] | Mapping[Any, Any],
    hardware: _Hardware = ...,
    *,
    threads: int | None = ...,
    constants: Iterable[Any] = ...,
) -> NodePlan: ...
def fuse(
    graph: Any,
    hardware: _Hardware = "host",
    *,
    threads: int | None = None,
    constants: Iterable[Any] = (),
    rewrite: Rewrite | None = None,
) -> FusionPlan | NodePlan:
    """Partition ``graph`` into kernels and choose their tiles. Nothing is compiled.

    A networkx graph, or a mapping from nodes to their attributes, gets a plan in terms of those nodes, and is
    not rewritten. For akgpy's own graphs ``rewrite`` is as in ``compile``.
    """
    if isinstance(graph, OpenGraph):
        raise AkgError("fuse needs every extent; pass graph.bind(shapes) with the shapes of the arguments")
    if not isinstance(graph, Graph | nx.Graph | Mapping):
        raise AkgError(
            "fuse takes a graph from akgpy.trace or akgpy.load, a networkx graph, "
            f"or a mapping from nodes to their attributes, not a {type(graph).__name__}"
        )
    target = machine(hwmodels.load(hardware), threads)
    if isinstance(graph, Graph):
        given = Given(constants=constant_inputs(graph, constants))
        return plan_fusion(graph, target, given, as_mode("basic" if rewrite is None else rewrite))
    if rewrite is not None and as_mode(rewrite) != "none":
        raise AkgError(
            "rewrite: a plan in terms of the caller's nodes must keep those nodes; leave the option out"
        )
    from akgpy.hosts.graphs import plan_nodes  # late, since it needs the tracer, which lies above fusion

    return plan_nodes(graph, target, () if constants is None else constants)

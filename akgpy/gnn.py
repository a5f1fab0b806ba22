"""Graph networks: operators on nodes and edges, and layers with the results of PyTorch Geometric's.

Wherever a function takes a ``graph``, that is what ``graph`` or ``from_csr`` gave, a sparse matrix or array of
SciPy's, or an edge list. Inside ``jit`` or ``trace`` the functions become part of the caller's program.
Outside, each compiles its own.
"""

import functools
import inspect
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ParamSpec

import numpy as np

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends import adjacency
from akgpy.frontends.adjacency import Adjacency
from akgpy.frontends.tracing import dispatch
from akgpy.frontends.tracing.array import Traced, as_traced, tensor_of
from akgpy.frontends.tracing.session import active, current, operation
from akgpy.frontends.tracing.sparse import EdgeList, TracedGraph, TracedMatrix
from akgpy.ir import dtypes, expr
from akgpy.ir.dtypes import DType
from akgpy.jitting import jit
from akgpy.ops import graphs

__all__ = [
    "Adjacency",
    "aggregate",
    "collect",
    "edge_softmax",
    "from_csr",
    "gat",
    "gcn",
    "graph",
    "map_edges",
    "sage",
]

_P = ParamSpec("_P")


def graph(edges: Any, weights: Any = None, nodes: int | None = None) -> Any:
    """A graph that is checked and sorted once, from a copy of a sparse matrix or of an edge list.

    A list has two rows, of sources and of targets. ``nodes`` is by default one more than the largest of them.
    A matrix's entry ``A[i, j]`` is the weight of an edge from ``j`` to ``i``, so that aggregation is ``A @ x``.
    """
    with operation("gnn.graph"):
        is_list = not adjacency.is_matrix(edges) and not isinstance(edges, Adjacency | TracedGraph)
        if not is_list and (weights is not None or nodes is not None):
            raise AkgError("only an edge list takes weights and nodes; a matrix or a graph has its own")
        if active.get() is None:
            return _adjacency(edges, weights, nodes)
        found = _traced(edges, None if nodes is None else adjacency.node_count(nodes))
        if weights is None:
            return found
        values = tensor_of(weights)
        adjacency.check_weights(values.shape, values.dtype, found.links.count)
        return replace(found, values=values)


def from_csr(pointers: Any, indices: Any, weights: Any = None, columns: int | None = None) -> Any:
    """The graph in which node ``i`` has edges from the nodes ``indices[pointers[i]:pointers[i + 1]]``.

    ``columns`` is the number of sources, if that differs from the number of targets.
    """
    with operation("gnn.from_csr"):
        made = adjacency.from_csr(*dispatch.concrete((pointers, indices, weights, columns)))
        return made if active.get() is None else current().reflect(made)


def _operator(function: Callable[_P, Any]) -> Callable[_P, Any]:
    def named(*args: _P.args, **kwargs: _P.kwargs) -> Any:
        with operation(f"gnn.{function.__name__}"):
            return function(*args, **kwargs)

    vars(functools.update_wrapper(named, function))["__signature__"] = inspect.signature(function)
    return jit(named)


@_operator
def aggregate(graph: Any, x: Any, reduce: str = "sum", weights: Any = None) -> Any:
    """For each node, the sum, mean, max or min of the rows of ``x`` at the sources of the edges into it.

    Each is multiplied by its edge's weight: the graph's own, or ``weights`` in their place. Those may also be
    per edge and head, for an ``x`` of nodes by heads by features. A node without such edges gets zeros.
    """
    x = _array(x, "x")
    found = _traced(graph, len(x))
    weights = found.weights if weights is None else as_traced(weights)
    is_float = dtypes.kind(x.dtype) in "fc" and (weights is None or dtypes.kind(weights.dtype) != "c")
    dtype = _reduced(x.dtype if is_float or weights is None else np.result_type(x.dtype, weights.dtype), reduce)
    wide = dtype if weights is None else graphs.working_dtype(dtype)
    values = None if weights is None else tensor_of(weights, wide)
    total = graphs.aggregate(found.links, tensor_of(x, wide), reduce, values)
    return Traced(total if wide == dtype else ops.cast(total, dtype))


@_operator
def map_edges(graph: Any, function: Callable[[Any, Any], Any], x: Any, y: Any = None) -> Any:
    """``function(x[sources], y[targets])``, where ``y`` is ``x`` unless given. It gets all edges at once."""
    x = _array(x, "x")
    links = _traced(graph, len(x)).links
    return function(
        Traced(links.at_sources(x.tensor)), Traced(links.at_targets(tensor_of(x if y is None else y)))
    )


@_operator
def collect(graph: Any, messages: Any, reduce: str = "sum") -> Any:
    """For each node, the sum, mean, max or min of the rows of ``messages`` for the edges into it, or zeros."""
    messages = _array(messages, "messages")
    values = tensor_of(messages, _reduced(messages.dtype, reduce))
    return Traced(graphs.collect(_traced(graph, None).links, values, reduce))


@_operator
def edge_softmax(graph: Any, scores: Any) -> Any:
    """The softmax of scores per edge, or per edge and head, over the edges that have one target."""
    scores = _array(scores, "scores")
    return Traced(graphs.edge_softmax(_traced(graph, None).links, tensor_of(scores, _floating(scores.dtype))))


@_operator
def gcn(graph: Any, x: Any, weight: Any, bias: Any = None) -> Any:
    """``D^-1/2 A D^-1/2 x @ weight + bias``, as in ``GCNConv``.

    In ``A`` each node has one loop, of weight 1 unless the graph has one. ``D`` has the sums of its rows.
    """
    h = _projected(x, weight, "weight")
    found = _square(graph, len(h))
    (links, numbers), wide = found.with_self_loops(), graphs.working_dtype(h.dtype)
    if found.values is None or not found.values.size:
        weights, degrees = None, ops.cast(links.degrees, wide)
    else:
        given = ops.cast(found.values, wide)
        weights = ops.pointwise(
            lambda k: expr.where(k < 0, 1, given[expr.loaded(k, given.size, checked=False)]), numbers
        )
        degrees = links.fold("add", weights)
    scales = Traced(ops.pointwise(lambda d: expr.where(d.equals(0), 0, 1 / expr.apply("sqrt", d)), degrees))
    total = Traced(graphs.aggregate(links, (scales[:, None] * h).tensor, "sum", weights))
    return _biased(Traced(tensor_of(scales[:, None] * total, h.dtype)), bias)


@_operator
def gat(
    graph: Any,
    x: Any,
    weight: Any,
    source: Any,
    target: Any,
    bias: Any = None,
    *,
    concat: bool = True,
    negative_slope: float = 0.2,
) -> Any:
    """Graph attention, as in ``GATConv``. Each node has one loop, and the edges' weights play no part.

    ``source`` and ``target`` are the attention vectors, as heads by features, and ``weight`` has a column for
    each of their elements. The heads' results are joined, or without ``concat`` averaged.
    """
    h, source, target = _projected(x, weight, "weight"), as_traced(source), as_traced(target)
    if source.shape != target.shape or source.ndim < 2 or math.prod(source.shape[-2:]) != source.size:
        raise AkgError(
            f"source and target must both be heads by features, not {source.shape} and {target.shape}"
        )
    if source.size != h.shape[1]:
        raise AkgError(f"weight has {h.shape[1]} columns, but source and target have {source.size} elements")
    nodes, heads = len(h), source.shape[-2:]
    links, _ = _square(graph, nodes).with_self_loops()
    h = h.reshape(nodes, *heads)
    of_source, of_target = ((h * a.reshape(heads).astype(h.dtype)).sum(-1).tensor for a in (source, target))
    scores: Any = Traced(ops.elementwise("add", links.at_sources(of_source), links.at_targets(of_target)))
    attention = graphs.edge_softmax(
        links, tensor_of(np.where(scores > 0, scores, negative_slope * scores), h.dtype)
    )
    total = Traced(graphs.aggregate(links, h.tensor, "sum", attention))
    return _biased(total.reshape(nodes, source.size) if concat else total.mean(1), bias)


@_operator
def sage(graph: Any, x: Any, weight: Any, root: Any = None, bias: Any = None, *, reduce: str = "mean") -> Any:
    """``aggregate(x) @ weight + bias + x @ root``, as in ``SAGEConv``. The edges' weights play no part."""
    x = _array(x, "x")
    features = tensor_of(x, _floating(np.result_type(x.dtype, as_traced(weight).dtype)))
    neighbours = graphs.aggregate(_square(graph, len(x)).links, features, reduce)
    total = _biased(_projected(Traced(neighbours), weight, "weight"), bias)
    if root is None:
        return total
    own = _projected(x, root, "root")
    if own.shape != total.shape:
        raise AkgError(f"root has {own.shape[1]} columns, but weight has {total.shape[1]}")
    return total + own


def _adjacency(given: Any, weights: Any, nodes: int | None) -> Adjacency:
    if isinstance(given, Adjacency):
        return given
    return (
        adjacency.from_matrix(given)
        if adjacency.is_matrix(given)
        else adjacency.from_edges(given, weights, nodes)
    )


def _traced(given: Any, nodes: int | None) -> TracedGraph:
    """``nodes`` is for an edge list."""
    if isinstance(given, TracedGraph):
        return given
    if isinstance(given, TracedMatrix):
        return given.traced_graph()
    if next(dispatch.symbols(given), None) is None:
        found: TracedGraph = current().reflect(_adjacency(given, None, nodes))
    else:
        found = current().reflect(EdgeList(tensor_of(given), nodes))
    return found


def _square(given: Any, nodes: int) -> TracedGraph:
    found = _traced(given, nodes)
    if found.shape[0] != found.shape[1]:
        raise AkgError(f"a layer needs a square matrix, not one of the shape {found.shape}")
    return found


def _array(value: Any, name: str) -> Traced:
    array = as_traced(value)
    if not array.ndim:
        raise AkgError(f"{name} must be an array, not a single number")
    return array


def _floating(dtype: DType) -> DType:
    return dtype if dtypes.kind(dtype) in "fc" else dtypes.FLOAT64


def _reduced(dtype: DType, reduce: str) -> DType:
    return _floating(dtype) if reduce == "mean" else dtypes.INT64 if dtype == dtypes.BOOL else dtype


def _projected(x: Any, weight: Any, name: str) -> Any:
    x, weight = as_traced(x), as_traced(weight)
    if x.ndim != 2 or weight.ndim != 2 or x.shape[1] != len(weight):
        raise AkgError(
            f"x must be nodes by features and {name} features by outputs, not {x.shape} and {weight.shape}"
        )
    dtype = _floating(np.result_type(x.dtype, weight.dtype))
    return Traced(ops.matmul(tensor_of(x, dtype), tensor_of(weight, dtype)))


def _biased(total: Any, bias: Any) -> Any:
    if bias is not None and as_traced(bias).shape != total.shape[1:]:
        raise AkgError(f"bias must have the shape {total.shape[1:]}, not {as_traced(bias).shape}")
    return total if bias is None else total + bias

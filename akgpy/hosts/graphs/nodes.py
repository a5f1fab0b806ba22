"""Reads and checks a graph of the caller's nodes, and traces the operator of each."""

import functools
import heapq
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.tracing import trace
from akgpy.ir.dtypes import DType, as_dtype
from akgpy.ir.graph import Graph, Shape
from akgpy.ops.core import checked_shape

_Fields = Mapping[str, Any]
_MOST_NAMED = 8


class Type(NamedTuple):
    shape: Shape
    dtype: DType

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@dataclass(frozen=True, slots=True)
class Node:
    operands: tuple[Hashable, ...]
    type: Type | None  # an opaque node need not have one
    body: Graph | None  # from its operands to its value
    is_opaque: bool
    is_output: bool


def read_nodes(graph: "nx.Graph[Any] | Mapping[Any, Any]") -> dict[Hashable, Node]:
    """Each node after its operands, and otherwise in the order given."""
    is_networkx = isinstance(graph, nx.Graph)
    if isinstance(graph, nx.Graph) and not graph.is_directed():
        raise AkgError("fuse needs a directed graph, such as a networkx.DiGraph")
    fields: Mapping[Hashable, Any] = dict(graph.nodes.items()) if isinstance(graph, nx.Graph) else graph
    operands = {}
    for name, own in fields.items():
        with ops.origin(f"node {name!r}"):
            if not isinstance(own, Mapping):
                raise AkgError(f"expected a mapping of its attributes, not a {type(own).__name__}")
            operands[name] = _by_edges(graph, name, own) if is_networkx else _listed(own)
            for operand in operands[name]:
                if not isinstance(operand, Hashable) or operand not in fields:
                    raise AkgError(f"its input {operand!r} is no node of the graph")
    read = {operand for own in operands.values() for operand in own}
    nodes: dict[Hashable, Node] = {}
    bodies: dict[Hashable, Graph] = {}
    for name in _in_order(operands):
        try:
            nodes[name] = _node(fields[name], operands[name], nodes, bodies, is_read=name in read)
        except AkgError as error:
            raise AkgError(f"node {name!r}: {error}") from error.__cause__
    return nodes


def _listed(fields: _Fields) -> tuple[Hashable, ...]:
    inputs = fields.get("inputs", ())
    if not isinstance(inputs, list | tuple):
        raise AkgError(f'"inputs" must be a list of nodes, not {inputs!r}')
    return tuple(inputs)


def _by_edges(graph: Any, name: Hashable, fields: _Fields) -> tuple[Hashable, ...]:
    """networkx does not keep the order of a node's edges when it copies or saves a graph."""
    edges = list(graph.in_edges(name, data="operand"))
    if "inputs" in fields:
        listed = _listed(fields)
        for source, _, _ in edges:
            if source not in listed:
                raise AkgError(f'it has an edge from {source!r}, which is not among its "inputs"')
        return listed
    if len(edges) < 2 or fields.get("opaque"):
        return tuple(source for source, _, _ in edges)
    placed = {place: source for source, _, place in edges if isinstance(place, int | np.integer)}
    if sorted(placed) != list(range(len(edges))):
        raise AkgError(
            f'the order of its operands is open; give it "inputs", or give its edges an "operand" '
            f"from 0 to {len(edges) - 1}"
        )
    return tuple(placed[k] for k in range(len(edges)))


def _in_order(operands: Mapping[Hashable, Sequence[Hashable]]) -> list[Hashable]:
    names = list(operands)
    number = {name: k for k, name in enumerate(names)}
    readers: list[list[int]] = [[] for _ in names]
    waiting = [len(own) for own in operands.values()]
    for k, own in enumerate(operands.values()):
        for operand in own:
            readers[number[operand]].append(k)
    ready, order = [k for k, count in enumerate(waiting) if not count], []
    while ready:
        order.append(names[k := heapq.heappop(ready)])
        for reader in readers[k]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if len(order) < len(names):
        stuck = nx.DiGraph((k, reader) for k in range(len(names)) if waiting[k] for reader in readers[k])
        cycle = [repr(names[edge[0]]) for edge in nx.find_cycle(stuck)]
        shown = cycle[:_MOST_NAMED] + ["..."] * (len(cycle) > _MOST_NAMED)
        raise AkgError(f"the graph has a cycle: {' -> '.join([*shown, cycle[0]])}")
    return order


def _node(
    fields: _Fields,
    operands: tuple[Hashable, ...],
    nodes: Mapping[Hashable, Node],
    bodies: dict[Hashable, Graph],
    *,
    is_read: bool,
) -> Node:
    is_output = bool(fields.get("output")) or not is_read
    if fields.get("opaque"):
        return Node(operands, _stated(fields, needed=False), None, True, is_output)
    if fields.get("op") is None:
        if operands:
            raise AkgError('it has operands, so it needs an "op", or "opaque": True')
        return Node((), _stated(fields, needed=True), None, False, is_output)
    types = []
    for operand in operands:
        if (found := nodes[operand].type) is None:
            raise AkgError(
                f'it reads the opaque node {operand!r}, which therefore needs a "shape" and a "dtype"'
            )
        types.append(found)
    function, attributes = _function(fields["op"]), fields.get("attrs", {})
    if not isinstance(attributes, Mapping):
        raise AkgError(f'"attrs" must be a mapping of keyword arguments, not {attributes!r}')
    key = id(function), _frozen(attributes), *types
    if key not in bodies:
        bodies[key] = _traced(function, attributes, types)
    (value,) = bodies[key].outputs
    own = Type(value.shape, value.dtype)
    if (stated := _stated({"shape": own.shape, "dtype": own.dtype, **fields}, needed=True)) != own:
        raise AkgError(f"it is stated to be {stated}, but its operator gives {own}")
    return Node(operands, own, bodies[key], not value.size, is_output)


def _stated(fields: _Fields, *, needed: bool) -> Type | None:
    if fields.get("shape") is not None and fields.get("dtype") is not None:
        return Type(checked_shape(fields["shape"]), as_dtype(fields["dtype"]))
    if needed:
        raise AkgError('a node without an "op" is an input, and needs a "shape" and a "dtype"')
    return None


def _function(op: object) -> Callable[..., Any]:
    found: object = getattr(np, op, None) if isinstance(op, str) else op
    if not callable(found):
        raise AkgError(f'the "op" {op!r} is neither a function nor the name of one of NumPy; or make it opaque')
    return found


def _frozen(value: object) -> Hashable:
    """Equal only for attributes that act alike. Other objects count by identity; the graph keeps them alive."""
    if isinstance(value, Mapping):
        return tuple((name, _frozen(x)) for name, x in value.items())
    if isinstance(value, list | tuple):
        return type(value), *map(_frozen, value)
    return repr(value) if value is None or type(value) in (bool, int, float, str) else id(value)


def _traced(function: Callable[..., Any], attributes: _Fields, types: Sequence[Type]) -> Graph:
    try:
        examples = [np.broadcast_to(np.zeros((), dtype), shape) for shape, dtype in types]
        body = trace(functools.partial(function, **attributes), *examples)
    except Exception as error:  # it comes from the caller's function
        raise AkgError(
            f"its operator fails on {', '.join(map(str, types)) or 'no operands'}: "
            f"{str(error).removeprefix('partial: ')}"
        ) from error
    if len(body.outputs) != 1 or body.updates:
        raise AkgError("its operator must return one array and change none; give each result a node of its own")
    return body

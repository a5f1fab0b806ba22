"""Keeps ``d == d.min(1)`` true somewhere, when ``d`` is too large to hold and so is computed twice.

Two kernels may add a sum up in two orders, and get different last bits. That matters only where one copy is
held against another: in a comparison, or in a difference or a quotient that goes on into a step or a root.
"""

import functools
import math
from collections.abc import Collection, Hashable
from dataclasses import replace
from typing import NamedTuple

from akgpy.ir import dtypes, expr, walk
from akgpy.ir.affine import Affine, affine
from akgpy.ir.expr import Apply, Cast, Expr, Read
from akgpy.ir.graph import Compute, Graph, Scatter, Tensor, own_point
from akgpy.ir.reducers import MAX, MIN, SUM, Ranked

_MOST_UNROLLED = 32
_COMPARISONS = ("eq", "ne", "lt", "le")
_MEETINGS = ("sub", "add", "div")
_STEPS = (*_COMPARISONS, "sqrt", "log", "pow", "floor", "ceil", "trunc", "rint", "copysign", "acos", "asin")
_MOST_COPIES = 16  # that are told apart in one value


class _Flow(NamedTuple):
    """What a value has of single elements of the sums."""

    copies: frozenset[tuple[Tensor, Hashable]] = frozenset()  # a sum, and the way by which it was reached
    met: frozenset[Tensor] = frozenset()  # the sums of which two copies have met in it

    def __or__(self, other: "_Flow") -> "_Flow":
        copies = self.copies | other.copies
        if len(copies) > _MOST_COPIES:
            copies = frozenset((own, way) for own, _ in copies for way in range(2))
        return _Flow(copies, self.met | other.met)

    def by(self, way: Hashable) -> "_Flow":
        return self._replace(copies=frozenset((own, way) for own, _ in self.copies))

    def against(self, other: "_Flow") -> frozenset[Tensor]:
        return frozenset(
            a for a, first in self.copies for b, second in other.copies if a is b and first != second
        )


def sums_that_must_tie(graph: Graph, repeated: Collection[Tensor]) -> set[Tensor]:
    """Of the tensors that are ``repeated``. A softmax is left alone: any number near the maximum serves it."""
    flows: dict[Tensor | Expr, _Flow] = {}
    found: set[Tensor] = set()
    for tensor in graph.tensors if any(map(_is_float_sum, repeated)) else ():
        for node in walk.nodes(tensor.expressions):
            flow = functools.reduce(_Flow.__or__, (flows[x] for x in node.args), _Flow())
            primitive = node.primitive if isinstance(node, Apply) else None
            if isinstance(node, Read):
                is_elsewhere = node.tensor in repeated and node.affines != own_point(tensor.shape)
                flow = flows[node.tensor].by(node) if is_elsewhere else flows[node.tensor]
            elif primitive in _COMPARISONS + _MEETINGS:
                flow |= _Flow(met=flows[node.args[0]].against(flows[node.args[1]]))
            if primitive in _STEPS or (isinstance(node, Cast) and dtypes.kind(node.dtype) != "f"):
                found |= flow.met
            flows[node] = _Flow() if primitive == "exp" and flow.met else flow
        how = tensor.definition
        flow = functools.reduce(_Flow.__or__, (flows[x] for x in tensor.expressions), _Flow())
        if isinstance(how, Scatter):
            flow |= flows[how.base]
        elif isinstance(how, Compute) and isinstance(how.reducer, Ranked):
            flow = flows[how.values[1]].by(tensor)
        elif isinstance(how, Compute) and how.reducer:
            flow = flow if how.reducer in (MIN, MAX) else _Flow()
        is_tracked = tensor in repeated and _is_float_sum(tensor)
        flows[tensor] = _Flow(frozenset([(tensor, None)])) if is_tracked else flow
    return found


def _is_float_sum(tensor: Tensor) -> bool:
    how = tensor.definition
    return isinstance(how, Compute) and how.reducer == SUM and dtypes.kind(tensor.dtype) == "f"


def in_one_order(tensor: Tensor) -> Tensor:
    """The sum as an expression, which no plan takes apart."""
    how = tensor.definition
    assert isinstance(how, Compute)
    count = math.prod(axis.extent for axis in how.reduced)

    def term(k: Affine) -> Expr:
        point = {}
        for axis in reversed(how.reduced):
            point[axis], k = k % axis.extent, k // axis.extent
        return walk.substitute(how.values, point)[0]

    if count <= _MOST_UNROLLED:
        total = functools.reduce(
            SUM.update, ((term(affine(k)),) for k in range(count)), SUM.identity(tensor.dtype)
        )[0]
    else:
        total = expr.loop("add", 0, count, count, term)
    return replace(tensor, definition=Compute((total,)))

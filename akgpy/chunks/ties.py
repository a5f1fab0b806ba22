"""Keeps ``d == d.min(1)`` true somewhere, when ``d`` is too large to hold and so is computed twice.

Two kernels may add a sum up in two orders, and get different last bits. That matters only where one copy is
held against an element that was chosen from the other. Such sums are given one order.
"""

import functools
import math
import operator
from collections.abc import Collection
from dataclasses import replace

from akgpy.ir import dtypes, expr, walk
from akgpy.ir.affine import Affine, affine
from akgpy.ir.expr import Apply, Expr, Read
from akgpy.ir.graph import Compute, Graph, Scatter, Tensor
from akgpy.ir.reducers import MAX, MIN, SUM, Ranked

_MOST_UNROLLED = 32
_COMPARISONS = ("eq", "ne", "lt", "le")


def sums_that_must_tie(graph: Graph, repeated: Collection[Tensor]) -> set[Tensor]:
    """Those of ``repeated`` that are compared with a choice from themselves, or that it is taken from.

    A softmax is left alone: any number near the maximum serves it.
    """
    sums = [t for t in graph.tensors if t in repeated and _is_float_sum(t)]
    bits = {tensor: 1 << k for k, tensor in enumerate(sums)}
    shifted = {x for t in graph.tensors if _is(t.expressions[:1], "exp") for x in t.operands}
    flows: dict[Tensor | Expr, tuple[int, int]] = {}  # the sums that go into it, and those by way of a choice
    found = 0
    for tensor in graph.tensors if sums else ():
        for node in walk.nodes(tensor.expressions):
            made, chosen = _joined([flows[x] for x in node.operands])
            if isinstance(node, Read):
                own = flows[node.tensor]
                made, chosen = made | own[0], chosen | own[1] | (own[0] if node.operands else 0)
            flows[node] = made, chosen
            if _is([node], *_COMPARISONS) or (_is([node], "sub") and tensor not in shifted):
                (a, from_a), (b, from_b) = (flows[x] for x in node.args)
                found |= a & b & (from_a ^ from_b)
        how = tensor.definition
        made, chosen = _joined(
            [*map(flows.__getitem__, tensor.expressions), *map(flows.__getitem__, tensor.operands)]
        )
        chooses = isinstance(how, Compute) and (how.reducer in (MIN, MAX) or isinstance(how.reducer, Ranked))
        chooses = chooses or (isinstance(how, Scatter) and how.combiner in ("min", "max"))
        flows[tensor] = made | bits.get(tensor, 0), chosen | (made if chooses else 0)
    return {tensor for tensor, bit in bits.items() if found & bit}


def _joined(flows: Collection[tuple[int, int]]) -> tuple[int, int]:
    made, chosen = (functools.reduce(operator.or_, (flow[k] for flow in flows), 0) for k in (0, 1))
    return made, chosen


def _is(values: Collection[Expr], *primitives: str) -> bool:
    return any(isinstance(value, Apply) and value.primitive in primitives for value in values)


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

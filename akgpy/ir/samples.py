"""Random arguments on which a graph is well defined.

Demands flow backwards through the expressions: a root, a logarithm or a divisor wants a positive
operand, an arc sine a small one, and a loaded subscript one in range. Whatever is free takes both signs.
"""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from akgpy.ir import dtypes, walk
from akgpy.ir.affine import Loaded
from akgpy.ir.dtypes import Array
from akgpy.ir.expr import Apply, Expr, Read
from akgpy.ir.graph import Graph, Scatter, Tensor


class Demand(NamedTuple):
    """Values from ``low`` up to ``high``. Of two demands on one tensor, the larger tuple wins."""

    urgency: float
    low: float
    high: float


_FREE = Demand(0, -1, 1)
_POSITIVE = Demand(1, 0.5, 1.5)
_ABOVE_ONE = Demand(2, 1.5, 3)
_SMALL = Demand(3, 0.02, 0.2)
_SUBSCRIPT = 4  # and the shorter the axis, the more urgent

_DOMAINS = {
    **dict.fromkeys(("sqrt", "log", "log2", "log10", "log1p"), (_POSITIVE,)),
    **dict.fromkeys(("asin", "acos", "atanh"), (_SMALL,)),
    **dict.fromkeys(("div", "floordiv", "mod", "fmod"), (None, _POSITIVE)),
    "acosh": (_ABOVE_ONE,),
    "pow": (_POSITIVE, _POSITIVE),
}


def sample_inputs(graph: Graph, seed: int = 0) -> list[Array]:
    demands: dict[Hashable, Demand] = {}
    for tensor in reversed(graph.tensors):
        for what, demand in _demands_of(tensor, demands):
            demands[what] = max(demands.get(what, _FREE), demand)
    random = np.random.default_rng(seed)
    return [_draw(x, demands.get(x, _FREE), random) for x in graph.inputs]


def _demands_of(tensor: Tensor, known: dict[Hashable, Demand]) -> Iterator[tuple[Hashable, Demand]]:
    """What one definition asks of its parts, users first, so that ``known`` is complete for each in turn."""
    wanted = known.get(tensor, _FREE)
    if isinstance(tensor.definition, Scatter):
        yield tensor.definition.base, wanted
    yield from ((value, wanted) for value in tensor.expressions[:1])
    for node in reversed(walk.nodes(tensor.expressions)):
        wanted = known.get(node, _FREE)
        for atom in (atom for index in node.affines for atom in index.atoms()):
            if isinstance(atom, Loaded):
                yield atom.value, Demand(_SUBSCRIPT + 1 / (atom.extent + 1), 0, atom.extent)
        if isinstance(node, Read):
            yield node.tensor, wanted
        yield from zip(node.args, _operand_demands(node, wanted), strict=True)


def _operand_demands(node: Expr, wanted: Demand) -> list[Demand]:
    primitive = node.primitive if isinstance(node, Apply) else None
    if wanted.urgency >= _SUBSCRIPT and primitive == "add":
        return [Demand(wanted.urgency + 1, 0, wanted.high / 2)] * 2
    if primitive in _DOMAINS:
        return [demand or wanted for demand in _DOMAINS[primitive]]
    if wanted == _POSITIVE and primitive == "sub":
        return [_POSITIVE, _SMALL]
    if node.dtype == dtypes.BOOL or (wanted == _POSITIVE and primitive in ("exp", "abs")):
        return [_FREE] * len(node.args)
    return [wanted] * len(node.args)


def _draw(x: Tensor, demand: Demand, random: np.random.Generator) -> Array:
    kind = dtypes.kind(x.dtype)
    if kind == "b":
        return random.integers(0, 2, x.shape, np.uint8).astype(x.dtype)
    if kind in "iu":
        low, high = (-3 if kind == "i" else 0, 8) if demand == _FREE else (1, 8)
        if demand.urgency >= _SUBSCRIPT:
            low, high = 0, min(max(int(demand.high), 1), int(dtypes.extremes(x.dtype)[1]))
        return random.integers(low, high, x.shape, x.dtype)
    parts = random.random((x.size, 1 + (kind == "c")), np.float64 if x.dtype.itemsize > 4 else np.float32)
    parts *= 0.999 * (demand.high - demand.low)  # so that rounding does not reach the end of the range
    parts += demand.low
    return (parts.view(np.complex128) if kind == "c" else parts).astype(x.dtype, copy=False).reshape(x.shape)

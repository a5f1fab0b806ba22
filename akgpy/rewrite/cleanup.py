"""Common subexpressions and constants. Dead code needs no pass: a graph holds only what its results reach."""

import math
from collections.abc import Hashable

from akgpy import ops
from akgpy.ir import walk
from akgpy.ir.affine import Affine
from akgpy.ir.expr import Const, Expr, Read
from akgpy.ir.graph import Compute, Data, Graph, Tensor, own_point
from akgpy.ir.interpreter import interpret
from akgpy.rewrite.mapping import redefined, rewritten

#: Operators on constants are evaluated now if they have no more points than this, and do not grow them.
_MOST_FOLDED_POINTS = 1 << 16


def clean_up(graph: Graph) -> Graph:
    return rewritten(graph, Cleaner().simplest)


class Cleaner:
    def __init__(self) -> None:
        self._first_seen: dict[Hashable, Tensor] = {}

    def simplest(self, tensor: Tensor) -> Tensor:
        """The operands of ``tensor`` have been through here already."""
        tensor = _folded(tensor)
        if not isinstance(how := tensor.definition, Compute):
            return tensor
        key = tensor.shape, how.values, how.reduced, how.reducer
        return _copied(tensor, how) or self._first_seen.setdefault(key, tensor)


def _copied(tensor: Tensor, how: Compute) -> Tensor | None:
    """The tensor that ``tensor`` is a plain copy of."""
    value = how.values[0]
    if how.reducer or not isinstance(value, Read) or value.tensor.shape != tensor.shape:
        return None
    return value.tensor if value.affines == own_point(tensor.shape) else None


def _fill(tensor: Tensor) -> Const | None:
    how = tensor.definition
    value = how.values[0] if isinstance(how, Compute) and how.reducer is None else None
    return value if isinstance(value, Const) else None


def _folded(tensor: Tensor) -> Tensor:
    if not isinstance(tensor.definition, Compute):
        return tensor

    def filled(node: Expr, *_: tuple[Expr, ...] | tuple[Affine, ...]) -> Expr | None:
        return _fill(node.tensor) if isinstance(node, Read) else None

    if any(_fill(operand) is not None for operand in tensor.operands):
        tensor = redefined(tensor, walk.transform(tensor.expressions, filled), {})
    if (
        all(isinstance(operand.definition, Data) for operand in tensor.operands)
        and _fill(tensor) is None
        and tensor.size <= max((operand.size for operand in tensor.operands), default=1)
        and math.prod(axis.extent for axis in tensor.domain) <= _MOST_FOLDED_POINTS
        and not tensor.is_open
    ):
        with ops.origin(tensor.origin):
            return ops.constant(interpret(Graph((), (tensor,)), ())[0])
    return tensor

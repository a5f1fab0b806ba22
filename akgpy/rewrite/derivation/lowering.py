"""From an expression back to ordinary tensors."""

import functools
import operator
from collections.abc import Sequence

from akgpy import ops
from akgpy.ir import expr
from akgpy.ir.affine import Affine
from akgpy.ir.dtypes import DType
from akgpy.ir.expr import Expr
from akgpy.ir.graph import Tensor
from akgpy.ir.reducers import SUM
from akgpy.rewrite.derivation.stages import Expression, Factor, Stage, copy_of, span


def lower(expression: Expression, operands: Sequence[Tensor]) -> Tensor:
    first, *later = expression.stages
    factors = [_padded(factor, operands[factor.source], expression.dtype) for factor in first.factors]
    tensor = _summed(first, first.where, functools.reduce(operator.mul, factors))
    for stage in later:
        if stage != copy_of(tensor.shape):
            term, constraints = expr.read(tensor, stage.factors[0].at), stage.constraints()
            tensor = _summed(stage, constraints, term, is_view=not stage.extents)
    return tensor


def _padded(factor: Factor, tensor: Tensor, dtype: DType) -> Expr:
    """A factor's padding is a tensor of its own, which fusion may store, so that it is tested only once."""
    widths = [
        (max(0, -low), max(0, high + 1 - n))
        for (low, high), n in zip(map(span, factor.at), factor.shape, strict=True)
    ]
    if any(map(any, widths)):
        tensor = ops.pad(tensor, widths, 0)
    return expr.cast(
        tensor[tuple(at + before for at, (before, _) in zip(factor.at, widths, strict=True))], dtype
    )


def _summed(stage: Stage, constraints: Sequence[Affine], term: Expr, *, is_view: bool = False) -> Tensor:
    value = expr.guard(constraints, term, expr.const(0, term.dtype))
    if is_view:
        return ops.compute(stage.shape, lambda *_: value)
    return ops.reduction(stage.shape, stage.extents, SUM, lambda *_: value)

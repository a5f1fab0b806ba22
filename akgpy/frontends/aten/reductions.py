"""Reductions and products."""

from typing import Any

from akgpy import ops
from akgpy.frontends.aten.rules import Call, aten, axes_of, converted, rule, truth, widened
from akgpy.ir.graph import Tensor
from akgpy.ir.reducers import ANY, MAX, MIN, SUM
from akgpy.ops import statistics


@rule(aten.sum.default, aten.sum.dim_IntList)
def _sum(call: Call, x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    return ops.reduce(widened(converted(x, call.dtype)), SUM, axes_of(x, dim), keepdims=keepdim)


@rule(aten.mean.default, aten.mean.dim)
def _mean(call: Call, x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    return statistics.mean(converted(x, call.dtype), axes_of(x, dim), keepdims=keepdim)


@rule(aten.amax, aten.max.default)
def _max(_: Call, x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    return ops.reduce(x, MAX, axes_of(x, dim), keepdims=keepdim)


@rule(aten.amin, aten.min.default)
def _min(_: Call, x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    return ops.reduce(x, MIN, axes_of(x, dim), keepdims=keepdim)


@rule(aten.any.default, aten.any.dim)
def _any(_: Call, x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    return ops.reduce(truth(x), ANY, axes_of(x, dim), keepdims=keepdim)


@rule(aten._softmax)
def _softmax(_: Call, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return statistics.softmax(widened(x), axes_of(x, dim)) if x.size else x


@rule(aten._log_softmax)
def _log_softmax(_: Call, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return statistics.log_softmax(widened(x), axes_of(x, dim))


@rule(aten.mm.default, aten.bmm.default, aten.mv, aten.dot)
def _product(_: Call, a: Tensor, b: Tensor) -> Tensor:
    return ops.matmul(widened(a), widened(b))


@rule(aten.addmm.default, aten.baddbmm.default)
def _product_plus(call: Call, x: Tensor, a: Tensor, b: Tensor, beta: Any = 1, alpha: Any = 1) -> Tensor:
    product = _product(call, a, b)
    product = product if alpha == 1 else ops.elementwise("mul", product, converted(alpha, product.dtype))
    if beta == 0:  # NaN in the addend is then ignored
        return product
    return ops.pointwise(lambda p, x, k: p + x * k, product, widened(x), converted(beta, product.dtype))

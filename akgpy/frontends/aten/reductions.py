"""Reductions and products."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from akgpy import ops
from akgpy.frontends.aten.rules import Call, applied, aten, axes_of, converted, dtype_of, rule, truth, widened
from akgpy.ir import dtypes
from akgpy.ir.dtypes import BOOL, INT64
from akgpy.ir.graph import Tensor
from akgpy.ir.reducers import ALL, ANY, ARGMAX, ARGMIN, MAX, MIN, PRODUCT, SUM, Reducer
from akgpy.ops import scalars, statistics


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


def _logical(reducer: Reducer, _: Call, x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    """Here alone, an empty list of axes means none."""
    return ops.reduce(truth(x), reducer, () if dim in ([], ()) else axes_of(x, dim), keepdims=keepdim)


def _position(reducer: Reducer, _: Call, x: Tensor, dim: Any = None, keepdim: bool = False) -> Tensor:
    return ops.reduce(x, reducer, axes_of(x, dim), keepdims=keepdim)


rule(aten.any)(functools.partial(_logical, ANY))
rule(aten.all)(functools.partial(_logical, ALL))
rule(aten.argmax)(functools.partial(_position, ARGMAX))
rule(aten.argmin)(functools.partial(_position, ARGMIN))
rule(aten.max.dim)(lambda *given: (_max(*given), _position(ARGMAX, *given)))
rule(aten.min.dim)(lambda *given: (_min(*given), _position(ARGMIN, *given)))


@rule(aten.prod)
def _prod(call: Call, x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    reducer = ALL if call.dtype == BOOL else PRODUCT
    return ops.reduce(widened(converted(x, call.dtype)), reducer, axes_of(x, dim), keepdims=keepdim)


@rule(aten.var.correction)
def _variance(_: Call, x: Tensor, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Tensor:
    ddof = 1 if correction is None else correction
    return statistics.variance(widened(x), axes_of(x, dim), ddof=ddof, keepdims=keepdim)


@rule(aten.var_mean.correction)
def _moments(call: Call, x: Tensor, dim: Any = None, **options: Any) -> tuple[Tensor, Tensor]:
    return _variance(call, x, dim, **options), statistics.mean(widened(x), axes_of(x, dim), keepdims=True)


def _norm(x: Tensor, order: float, axes: Sequence[int]) -> Tensor:
    sizes = widened(x) if order == 2 else ops.elementwise("abs", widened(x))
    real = dtypes.real_part(sizes.dtype)
    if math.isinf(order):
        return ops.reduce(sizes, SUM if not x.size else MAX if order > 0 else MIN, axes)
    if order == 0:
        return ops.reduce(converted(truth(sizes), INT64), SUM, axes)
    if order == 2:
        terms = ops.pointwise(scalars.squared_magnitude, sizes)
    else:
        terms = applied(scalars.power, real, sizes, order)
    return applied(scalars.power, real, ops.reduce(terms, SUM, axes), 1 / order)


@rule(aten.linalg_vector_norm)
def _vector_norm(
    _: Call, x: Tensor, order: float = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    return _norm(x if dtype is None else converted(x, dtype_of(dtype)), order, axes_of(x, dim))


@rule(aten._cdist_forward)
def _distances(_: Call, a: Tensor, b: Tensor, order: float, mode: Any) -> Tensor:
    rows = ops.reshape(widened(a), (*a.shape[:-1], 1, a.shape[-1]))
    columns = ops.reshape(widened(b), (*b.shape[:-2], 1, *b.shape[-2:]))
    return _norm(ops.elementwise("sub", rows, columns), order, [-1])


@rule(aten._softmax)
def _softmax(_: Call, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return statistics.softmax(widened(x), axes_of(x, dim)) if x.size else x


@rule(aten._log_softmax)
def _log_softmax(_: Call, x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    """An infinite peak makes its whole row NaN, where SciPy's leaves the other entries."""
    x, axes = widened(x), axes_of(x, dim)
    if not x.size:
        return x
    shifted = ops.elementwise("sub", x, ops.reduce(x, MAX, axes, keepdims=True))
    total = ops.reduce(ops.elementwise("exp", shifted), SUM, axes, keepdims=True)
    return ops.elementwise("sub", shifted, ops.elementwise("log", total))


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

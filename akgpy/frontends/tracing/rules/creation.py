"""Functions that make arrays or convert them. What they make is a formula, and takes no memory."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.tracing.array import Traced, as_traced, common_dtype, dtype_of, tensor_of
from akgpy.frontends.tracing.dispatch import concrete, rule
from akgpy.frontends.tracing.operators import Operand, combine
from akgpy.frontends.tracing.rules.shapes import integers
from akgpy.frontends.tracing.session import UntraceableError
from akgpy.frontends.tracing.storage import Strides, axis_order, dense_strides, is_row_major
from akgpy.ir import dtypes, expr
from akgpy.ir.affine import Affine, Region
from akgpy.ir.dtypes import FLOAT64, DType
from akgpy.ir.graph import Shape


def _dtype(spec: Any, default: DType = FLOAT64) -> DType:
    try:
        return default if spec is None else dtypes.as_dtype(spec)
    except AkgError as error:
        raise UntraceableError(*error.args) from None


def _layout(shape: Shape, order: str | None, like: Traced | None = None) -> Strides:
    axes = list(range(len(shape)))
    if like is not None and like.ndim == len(shape) and order in ("K", "A", None) and 0 not in like.steps:
        axes = axis_order(like.steps)
    return dense_strides(shape, axes[::-1] if order == "F" else axes)


@rule(np.full, creates=True)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str = "C") -> Traced:
    shape, fill = integers(shape), as_traced(fill_value)
    return Traced(ops.broadcast_to(tensor_of(fill, _dtype(dtype, fill.dtype)), shape), _layout(shape, order))


@rule(np.full_like, creates=True)
def full_like(a: Any, fill_value: Any, dtype: Any = None, order: str = "K", shape: Any = None) -> Traced:
    like = as_traced(a)
    filled = full(like.shape if shape is None else shape, fill_value, _dtype(dtype, like.dtype))
    return Traced(filled.tensor, _layout(filled.shape, order, like))


def _filled_with(value: int) -> Callable[..., Traced]:
    def filled(shape: Any, dtype: Any = None, order: str = "C") -> Traced:
        shape = integers(shape)
        return Traced(ops.full(shape, value, _dtype(dtype)), _layout(shape, order))

    return filled


def _filled_like_with(value: int) -> Callable[..., Traced]:
    return lambda a, dtype=None, order="K", shape=None: full_like(a, value, dtype, order, shape)


rule(np.zeros, np.empty, creates=True)(_filled_with(0))
rule(np.ones, creates=True)(_filled_with(1))
rule(np.zeros_like, np.empty_like, creates=True)(_filled_like_with(0))
rule(np.ones_like, creates=True)(_filled_like_with(1))


@rule(np.array, creates=True)
def array(object: Any, dtype: Any = None, *, copy: bool | None = True, order: str = "K", ndmin: int = 0) -> Any:
    if isinstance(object, Operand) and object.precedence:
        target = _dtype(dtype, object.dtype)
        return astype(object, target, copy=bool(copy))
    plain = np.asarray(object) if type(object) is np.matrix else object  # as the sums of a sparse matrix are
    x = as_traced(plain, None if dtype is None else _dtype(dtype))
    target = _dtype(dtype, x.dtype)
    in_order = {"C": is_row_major(x.shape, x.steps), "F": is_row_major(x.shape[::-1], x.steps[::-1])}
    if copy or x.scalar or target != x.dtype or not in_order.get(order, True):
        x = Traced(tensor_of(x, target), _layout(x.shape, order, x))
    return x.reshape((1,) * (ndmin - x.ndim) + x.shape) if ndmin > x.ndim else x


@rule(np.asarray, creates=True)
def asarray(a: Any, dtype: Any = None, order: str = "K", *, copy: bool | None = None) -> Any:
    return array(a, dtype, copy=copy, order=order)


@rule(np.asanyarray, creates=True)
def asanyarray(a: Any, dtype: Any = None, order: str = "K", *, copy: bool | None = None) -> Any:
    """It would keep a matrix, which is refused."""
    return array(as_traced(a) if type(a) is np.matrix else a, dtype, copy=copy, order=order)


rule(np.copy)(lambda a, order="K": array(a, order=order))
rule(np.ascontiguousarray)(lambda a, dtype=None: array(a, dtype, copy=None, order="C", ndmin=1))
rule(np.asfortranarray)(lambda a, dtype=None: array(a, dtype, copy=None, order="F", ndmin=1))


@rule(np._core._multiarray_umath._array_converter, creates=True)  # type: ignore[attr-defined, unused-ignore]
class Converter(list[Any]):
    """What ``np.delete``, ``np.apply_along_axis`` and others in NumPy's Python code use for ``asarray``."""

    def __init__(self, *values: Any) -> None:
        super().__init__(map(asarray, values))

    def as_arrays(self, **options: Any) -> tuple[Any, ...]:
        return tuple(self)

    def wrap(self, value: Any, to_scalar: bool | None = None) -> Any:
        return value[()] if to_scalar else value


@rule(np.fromiter, creates=True)
def fromiter(iter: Any, dtype: Any, count: int = -1) -> Any:
    return array(
        list(iter if count < 0 else (item for _, item in zip(range(count), iter, strict=False))), dtype
    )


@rule(np.astype)
def astype(x: Any, dtype: Any, order: str = "K", casting: Any = "unsafe", copy: bool = True) -> Any:
    target = _dtype(dtype)
    if not np.can_cast(x.dtype, target, casting):
        raise AkgError(f"{x.dtype} cannot be cast to {target} by the rule {casting!r}")
    if not copy and target == x.dtype and not x.weak:
        return x
    if not isinstance(x, Traced):
        return combine(lambda value: value, [x], [target])
    return Traced(ops.cast(x.tensor, target), _layout(x.shape, order, x), scalar=x.scalar)


@rule(np.arange, creates=True)
def arange(start: Any = 0, stop: Any = None, step: Any = None, dtype: Any = None) -> Traced:
    start, stop, step = concrete((start, stop, 1 if step is None else step))
    start, stop = (0, start) if stop is None else (start, stop)
    target = _dtype(dtype, np.result_type(np.intp, *(np.asarray(x).dtype for x in (start, stop, step))))
    if not step:
        raise AkgError("the step must not be zero")
    whole = all(isinstance(x, int | np.integer) for x in (start, stop, step))
    count = len(range(start, stop, step)) if whole else max(math.ceil((stop - start) / step), 0)
    if whole:
        return Traced(ops.compute([count], lambda i: expr.position(i * step + start).astype(target)))
    first, second = np.array([start, start + step]).astype(target)  # NumPy steps by their difference
    wide = dtypes.FLOAT32 if dtypes.is_half(target) else target
    first, stride = wide.type(first), wide.type(second) - wide.type(first)
    return Traced(ops.compute([count], lambda i: (expr.as_expr(i, wide) * stride + first).astype(target)))


@rule(np.linspace, creates=True)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    count, working = operator.index(num), common_dtype(start, stop, 1.0)
    first, last = (Traced(tensor_of(x, working)) for x in (start, stop))
    gaps = count - bool(endpoint)
    step = np.subtract(last, first) / max(gaps, 1)
    points = arange(count).astype(working).reshape((-1,) + (1,) * step.ndim) * step + first
    if endpoint and count > 1:
        points[-1] = last
    target = _dtype(dtype, working)
    points = np.moveaxis(np.floor(points) if dtypes.kind(target) in "iu" else points, 0, axis)
    points = astype(points, target, copy=False)
    return (points, step if gaps > 0 else math.nan) if retstep else points


def _pattern(inside: Callable[[Affine], Region]) -> Callable[..., Traced]:
    def matrix(N: Any, M: Any = None, k: Any = 0, dtype: Any = None, order: str = "C") -> Traced:  # noqa: N803
        shape, one = integers((N, N if M is None else M)), expr.const(1, _dtype(dtype))
        tensor = ops.compute(shape, lambda i, j: expr.where(inside(j - i - operator.index(k)), one, 0))
        return Traced(tensor, _layout(shape, order))

    return matrix


rule(np.eye, creates=True)(_pattern(lambda above: above.equals(0)))
rule(np.tri, creates=True)(_pattern(lambda above: above <= 0))


@rule(np.result_type)
def result_type(*values: Any) -> Any:
    def example(value: Any) -> Any:
        if not isinstance(value, Operand):
            return value
        return value.dtype.type(0).item() if value.weak else value.dtype

    return np.result_type(*map(example, values))


rule(np.isscalar)(lambda element: isinstance(element, Operand) and element.scalar)
rule(np.iscomplexobj)(lambda x: dtypes.kind(dtype_of(x)) == "c")
rule(np.iterable)(lambda y: not isinstance(y, Traced) or y.ndim > 0)

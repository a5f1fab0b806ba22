"""The ways to make a tensor. Every other operator is written with these."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from akgpy.errors import AkgError
from akgpy.ir import dtypes, expr, walk
from akgpy.ir.affine import Affine, Iter, affine
from akgpy.ir.dtypes import Array
from akgpy.ir.expr import Expr, Operand
from akgpy.ir.extents import as_extent
from akgpy.ir.graph import Compute, Data, Scatter, Shape, Tensor, iterators
from akgpy.ir.reducers import SUM, Ranked, Reducer

MAX_RANK = 32
MAX_ELEMENTS = 2**56

_origin: ContextVar[str] = ContextVar("origin", default="")


@contextmanager
def origin(label: str) -> Iterator[None]:
    """Name the user's operator: tensors made inside remember it, and errors raised inside start with it.

    The outermost label wins, since inner ones name steps that the user did not write.
    """
    if _origin.get():
        yield
        return
    token = _origin.set(label)
    try:
        yield
    except AkgError as error:
        error.args = (f"{label}: {error}",)
        raise
    finally:
        _origin.reset(token)


def checked_shape(extents: Sequence[int]) -> Shape:
    try:
        shape = tuple(map(as_extent, extents))
    except TypeError:
        raise AkgError(f"a shape is a sequence of integers, not {extents!r}") from None
    if len(shape) > MAX_RANK:
        raise AkgError(f"a tensor has {len(shape)} axes; the limit is {MAX_RANK}")
    if any(extent < 0 for extent in shape):
        raise AkgError(f"the shape {shape} has a negative extent")
    if math.prod(max(extent, 1) for extent in shape) > MAX_ELEMENTS:
        raise AkgError(f"the shape {shape} has more than 2**56 elements")
    return shape


def placeholder(shape: Sequence[int], dtype: Any, name: str) -> Tensor:
    """An input of a graph. Errors about its argument use ``name``."""
    return Tensor(checked_shape(shape), dtypes.as_dtype(dtype), None, name)


def constant(values: Array) -> Tensor:
    """A tensor that holds a copy of ``values``."""
    array = np.array(values, dtypes.as_dtype(values.dtype), order="C")
    if array.size <= 1:
        return full(array.shape, array.flat[0] if array.size else 0, array.dtype)
    array.flags.writeable = False
    return Tensor(checked_shape(array.shape), array.dtype, Data(array), _origin.get())


def full(shape: Sequence[int], value: Any, dtype: Any) -> Tensor:
    return compute(shape, lambda *_: expr.const(value, dtypes.as_dtype(dtype)))


def compute(shape: Sequence[int], element: Callable[..., Operand]) -> Tensor:
    """The tensor with ``out[i, j, ...] = element(i, j, ...)``."""
    shape = checked_shape(shape)
    value = expr.as_expr(element(*map(affine, iterators(shape))))
    return _defined(shape, value.dtype, Compute((value,)), iterators(shape))


def reduction(
    shape: Sequence[int],
    extents: Sequence[int],
    reducer: Reducer,
    element: Callable[..., Operand | tuple[Expr, ...]],
) -> Tensor:
    """The tensor with ``out[i...] = reducer over k... < extents of element(i..., k...)``."""
    shape, extents = checked_shape(shape), checked_shape(extents)
    reduced = iterators(extents, len(shape))
    domain = iterators(shape) + reduced
    returned = element(*map(affine, domain))
    values = tuple(map(expr.as_expr, returned if isinstance(returned, tuple) else (returned,)))
    dtype = values[0].dtype
    if dtypes.kind(dtype) == "c" and str(reducer) != "add":
        raise AkgError("complex numbers can only be reduced by a sum")
    if isinstance(reducer, Ranked):
        result = reducer.finish(values, dtype)
    else:
        nothing = reducer.identity(dtype)
        result = reducer.finish(reducer.merge(nothing, values), dtype)
    if math.prod(extents) == 0:
        return compute(shape, lambda *_: reducer.finish(nothing, dtype))
    if math.prod(extents) == 1:
        if reducer == SUM and dtypes.kind(dtype) == "f":  # a sum starts from 0.0, and so is never -0.0
            values = reducer.update(nothing, values)
        return compute(shape, lambda *_: reducer.finish(values, dtype))
    return _defined(shape, result.dtype, Compute(values, reduced, reducer), domain)


def scatter(
    base: Tensor,
    extents: Sequence[int],
    write: Callable[..., tuple[Sequence[Affine], Expr]],
    combiner: str | None = None,
) -> Tensor:
    """A copy of ``base`` after ``index, value = write(i...)`` and ``out[index] = value`` for each point.

    Points go in row-major order. With a ``combiner`` (add, mul, min, max, and, or, xor), the value is
    combined with what is there. Make subscripts from tensors' elements with ``expr.loaded``.
    """
    axes = iterators(checked_shape(extents))
    index, value = write(*map(affine, axes))
    if value.dtype != base.dtype:
        raise AkgError(f"values of {value.dtype} cannot be written into a tensor of {base.dtype}")
    if combiner is not None:
        expr.apply(combiner, base[tuple(index)], value)  # refuses a dtype that the combiner lacks
    if math.prod(extents) == 0:
        return base
    if not base.size:
        raise AkgError(f"nothing can be written into an empty tensor of shape {base.shape}")
    return _defined(base.shape, base.dtype, Scatter(base, axes, tuple(index), value, combiner), axes)


def _defined(shape: Shape, dtype: dtypes.DType, how: Compute | Scatter, domain: Sequence[Iter]) -> Tensor:
    if 0 in shape:  # an empty tensor needs nothing, and so reads nothing
        how = Compute((expr.const(0, dtype),))
    tensor = Tensor(shape, dtype, how, _origin.get())
    if any(not value.iters.issubset(domain) for value in tensor.expressions):
        raise AkgError("the expression uses an iterator of another operator")
    for node in walk.reads(tensor.expressions):
        if not node.tensor.size:
            raise AkgError(f"an empty tensor of shape {node.tensor.shape} has no element to read")
    return tensor

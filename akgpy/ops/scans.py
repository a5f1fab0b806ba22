"""Running sums, products and extremes.

An axis is cut into short blocks. A masked reduction scans each block, the blocks' totals are scanned in
the same way, and each block then takes in the total of those before it. The work is linear in the length,
a sum's error grows with its logarithm, and no element enters the results before its own.
"""

import math
from collections.abc import Callable
from functools import partial

from akgpy.errors import AkgError
from akgpy.ir import dtypes, expr
from akgpy.ir.affine import Affine
from akgpy.ir.expr import Expr
from akgpy.ir.graph import Tensor
from akgpy.ir.reducers import MAX, MIN, SUM, Fold, Reducer
from akgpy.ops import scalars
from akgpy.ops.core import compute, reduction
from akgpy.ops.elements import elementwise, pointwise
from akgpy.ops.movement import checked_axis, pad, reshape, sliced

_BLOCK = 16


def scan(x: Tensor, primitive: str, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    """Each element combined with all before it by ``primitive``: add, mul, min, max, and, or, xor.

    With ``exclusive`` the element itself is left out, and with ``reverse`` those after it count.
    """
    axis, reducer = checked_axis(axis, x.ndim), Fold(primitive)
    if dtypes.kind(x.dtype) == "c" and primitive != "add":
        raise AkgError("of complex numbers only a running sum can be taken")
    if not x.size:
        return x
    if reverse:
        return _cut(scan(_cut(x, axis, None, -1), primitive, axis, exclusive=exclusive), axis, None, -1)
    (nothing,) = reducer.identity(x.dtype)
    if exclusive:
        x = _delayed(x, axis, nothing)
    result = _in_blocks(x, axis, partial(_prefixes, reducer), partial(expr.apply, primitive), nothing)
    is_float_product = primitive == "mul" and dtypes.kind(x.dtype) == "f"
    return _keep_zeros(result, x, axis) if is_float_product else result


def extreme_positions(x: Tensor, axis: int, *, largest: bool) -> Tensor:
    """Where the running maximum or minimum was last met. A NaN beats every number."""
    axis = checked_axis(axis, x.ndim)
    best = scan(x, "max" if largest else "min", axis)
    records = compute(x.shape, lambda *i: expr.where(x[i].equals(best[i]) | scalars.isnan(x[i]), i[axis], 0))
    return scan(records, "max", axis)


def log_cumsum_exp(x: Tensor, axis: int) -> Tensor:
    """``log(cumsum(exp(x)))`` without overflow."""

    def within(blocks: Tensor, inner: int) -> Tensor:
        peak = pointwise(lambda top: expr.where(scalars.isfinite(top), top, 0), _prefixes(MAX, blocks, inner))
        total = _prefixes(SUM, blocks, inner, lambda value, index: expr.apply("exp", value - peak[index]))
        return elementwise("add", elementwise("log", total), peak)

    axis = checked_axis(axis, x.ndim)
    return _in_blocks(x, axis, within, scalars.logaddexp, expr.const(-math.inf, x.dtype)) if x.size else x


def _in_blocks(
    x: Tensor,
    axis: int,
    within: Callable[[Tensor, int], Tensor],
    combine: Callable[[Expr, Expr], Expr],
    nothing: Expr,
) -> Tensor:
    """A scan of any length from ``within``, which scans a short axis."""
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if length <= 2 * _BLOCK:
        return within(x, axis)
    count = -(-length // _BLOCK)
    padded = pad(x, [(0, -length % _BLOCK * (k == axis)) for k in range(x.ndim)], 0)
    blocks = within(reshape(padded, (*before, count, _BLOCK, *after)), axis + 1)
    totals = compute((*before, count, *after), lambda *i: blocks[(*i[: axis + 1], _BLOCK - 1, *i[axis + 1 :])])
    carried = _in_blocks(_delayed(totals, axis, nothing), axis, within, combine, nothing)
    whole = compute(blocks.shape, lambda *i: combine(carried[(*i[: axis + 1], *i[axis + 2 :])], blocks[i]))
    return _cut(reshape(whole, padded.shape), axis, length)


def _prefixes(
    reducer: Reducer, x: Tensor, axis: int, term: Callable[[Expr, tuple[Affine, ...]], Expr] | None = None
) -> Tensor:
    """The scan of a short axis, with a reduction for each element."""

    def element(*index: Affine) -> Expr:
        at, k = index[:-1], index[-1]
        value = x[(*at[:axis], k, *at[axis + 1 :])]
        is_before = expr.as_expr(k, dtypes.INT32) <= expr.as_expr(at[axis], dtypes.INT32)  # a mask, no branch
        return expr.where(is_before, term(value, at) if term else value, *reducer.identity(x.dtype))

    return reduction(x.shape, [x.shape[axis]], reducer, element)


def _keep_zeros(products: Tensor, x: Tensor, axis: int) -> Tensor:
    """Undo the NaN where a block that overflows by itself follows a zero."""
    length = x.shape[axis]

    def position_unless_finite(*i: Affine) -> Expr:
        return expr.where(scalars.isfinite(x[(*i[:axis], i[-1], *i[axis:-1])]), length, i[-1])

    finite = reduction(x.shape[:axis] + x.shape[axis + 1 :], [length], MIN, position_unless_finite)
    return compute(
        x.shape,
        lambda *i: expr.where(
            scalars.isnan(products[i]) & (finite[i[:axis] + i[axis + 1 :]] > i[axis]), 0, products[i]
        ),
    )


def _delayed(x: Tensor, axis: int, first: Expr) -> Tensor:
    return compute(
        x.shape, lambda *i: expr.where(i[axis] >= 1, x[(*i[:axis], i[axis] - 1, *i[axis + 1 :])], first)
    )


def _cut(x: Tensor, axis: int, stop: int | None, step: int = 1) -> Tensor:
    return sliced(x, [slice(None, stop, step) if k == axis else slice(None) for k in range(x.ndim)])

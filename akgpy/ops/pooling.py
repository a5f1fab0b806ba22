"""Reductions over a window that slides along the last axes."""

import math
from collections.abc import Sequence

from akgpy.errors import AkgError
from akgpy.ir import dtypes, expr
from akgpy.ir.affine import Affine, Region, dot
from akgpy.ir.expr import Expr
from akgpy.ir.graph import Shape, Tensor, row_major
from akgpy.ir.reducers import MAX, MIN, SUM, Reducer
from akgpy.ops import scalars
from akgpy.ops.core import full, reduction
from akgpy.ops.elements import cast, pointwise
from akgpy.ops.sliding import Pads, Sliding


def _sliding(
    x: Tensor, window: Sequence[int], strides: Sequence[int], pads: Pads, dilations: Sequence[int], ceil: bool
) -> Sliding:
    if len(window) > x.ndim:
        raise AkgError(f"the window {list(window)} has more axes than the tensor {x.shape}")
    return Sliding.over(x.shape[x.ndim - len(window) :], window, strides, pads, dilations, ceil_mode=ceil)


def _pooled(x: Tensor, sliding: Sliding, reducer: Reducer, fill: object) -> Tensor:
    padded, lead = sliding.padded(x, fill), x.ndim - len(sliding.space)
    return reduction(
        (*x.shape[:lead], *sliding.places),
        sliding.window,
        reducer,
        lambda *i: padded[(*i[:lead], *sliding.at(i[lead : x.ndim], i[x.ndim :]))],
    )


def max_pool(
    x: Tensor,
    window: Sequence[int],
    strides: Sequence[int],
    pads: Pads,
    dilations: Sequence[int],
    *,
    ceil_mode: bool = False,
) -> Tensor:
    return _pooled(
        x, _sliding(x, window, strides, pads, dilations, ceil_mode), MAX, dtypes.extremes(x.dtype)[0]
    )


def max_pool_positions(
    x: Tensor,
    window: Sequence[int],
    strides: Sequence[int],
    pads: Pads,
    dilations: Sequence[int],
    *,
    ceil_mode: bool = False,
    last_nan: bool = False,
) -> Tensor:
    """Where each window has its first largest element, or its first NaN, counted over the pooled axes."""
    sliding = _sliding(x, window, strides, pads, dilations, ceil_mode)
    lowest, lead = dtypes.extremes(x.dtype)[0], x.ndim - len(window)
    padded, peaks = sliding.padded(x, lowest), _pooled(x, sliding, MAX, lowest)
    counted = dtypes.INT32 if padded.size < 2**31 else dtypes.INT64  # twice the lanes
    nowhere = dtypes.extremes(counted)[1]

    def element(*index: Affine) -> Expr:
        at = sliding.at(index[lead : x.ndim], index[x.ndim :])
        own = [place - before for place, before in zip(at, sliding.befores, strict=True)]
        inside = Region(())
        for place, extent in zip(own, sliding.space, strict=True):
            inside &= (place >= 0) & (place < extent)
        value, here = padded[(*index[:lead], *at)], expr.as_expr(dot(own, row_major(sliding.space)), counted)
        found = expr.where(value.equals(peaks[index[: x.ndim]]), here, nowhere)
        return expr.where(inside, expr.where(scalars.isnan(value), ~here if last_nan else here, found), nowhere)

    least = reduction(peaks.shape, sliding.window, MIN, element)
    return cast(pointwise(lambda at: expr.where(at < 0, ~at, at), least), dtypes.INT64)


def to_peaks(
    gradient: Tensor,
    positions: Tensor,
    space: Shape,
    window: Sequence[int],
    strides: Sequence[int],
    pads: Pads,
    dilations: Sequence[int],
) -> Tensor:
    """The adjoint of ``max_pool``. Each element looks into the windows that may hold it, so none collide."""
    lead = gradient.ndim - len(space)
    covering = [-(-((size - 1) * d + 1) // s) for size, s, d in zip(window, strides, dilations, strict=True)]

    def term(*index: Affine) -> Expr:
        at, back = index[lead : gradient.ndim], index[gradient.ndim :]
        place = [(at[k] + pads[k][0]) // strides[k] - back[k] for k in range(len(space))]
        inside = Region(())
        for subscript, extent in zip(place, gradient.shape[lead:], strict=True):
            inside &= (subscript >= 0) & (subscript < extent)
        own, here = (*index[:lead], *place), expr.as_expr(dot(at, row_major(space)), positions.dtype)
        return expr.where(inside, expr.where(positions[own].equals(here), gradient[own], 0), 0)

    return reduction((*gradient.shape[:lead], *space), covering, SUM, term)


def sum_pool(
    x: Tensor,
    window: Sequence[int],
    strides: Sequence[int],
    pads: Pads,
    dilations: Sequence[int],
    *,
    ceil_mode: bool = False,
) -> Tensor:
    return _pooled(x, _sliding(x, window, strides, pads, dilations, ceil_mode), SUM, 0)


def window_sizes(
    x: Tensor,
    window: Sequence[int],
    strides: Sequence[int],
    pads: Pads,
    dilations: Sequence[int],
    *,
    ceil_mode: bool = False,
    count_padding: bool = False,
) -> Tensor:
    """How many elements each window holds, as int32. What sticks out beyond the padding never counts."""
    own = _sliding(x, window, strides, pads, dilations, ceil_mode)
    if count_padding:
        space = tuple(n + sum(pad) for n, pad in zip(own.space, pads, strict=True))
        own = Sliding.over(space, window, strides, [(0, 0)] * len(space), dilations, places=own.places)
    ones = full(own.space, 1, dtypes.INT32)
    if own.padded(ones, 0) is ones:
        return full((), math.prod(window), dtypes.INT32)
    return _pooled(ones, own, SUM, 0)


def average_pool(
    x: Tensor,
    window: Sequence[int],
    strides: Sequence[int],
    pads: Pads,
    dilations: Sequence[int],
    *,
    ceil_mode: bool = False,
    count_padding: bool = False,
) -> Tensor:
    sizes = window_sizes(x, window, strides, pads, dilations, ceil_mode=ceil_mode, count_padding=count_padding)
    wide = cast(x, dtypes.FLOAT32) if dtypes.is_half(x.dtype) else x
    totals = sum_pool(wide, window, strides, pads, dilations, ceil_mode=ceil_mode)
    return cast(pointwise(lambda total, size: total / size.astype(total.dtype), totals, sizes), x.dtype)

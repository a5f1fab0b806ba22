"""Adaptive pooling, the gradient of average pooling, and sampling on a grid."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.aten.rules import Call, aten, rule, widened
from akgpy.ir import dtypes, expr
from akgpy.ir.affine import Affine, Region, dot
from akgpy.ir.expr import Expr
from akgpy.ir.graph import Tensor, row_major
from akgpy.ir.reducers import ARGMAX, SUM
from akgpy.ops import pooling, resampling, scalars

#: For a place in the result and a tap: what is read, and whether that tap counts.
Taps = Callable[[Affine, Affine], tuple[Affine, Region]]


def _summed(x: Tensor, axis: int, size: int, count: int, taps: Taps) -> Tensor:
    def element(*i: Affine) -> Expr:
        at, counts = taps(i[axis], i[-1])
        return expr.where(counts, x[(*i[:axis], at, *i[axis + 1 : -1])], 0)

    return ops.reduction((*x.shape[:axis], size, *x.shape[axis + 1 :]), [count], SUM, element)


def _ends(place: Affine, extent: int, size: int) -> tuple[Affine, Affine]:
    """Of one of ``size`` windows that cover ``extent`` elements."""
    return place * extent // size, ((place + 1) * extent + size - 1) // size


def _adaptive(extent: int, size: int) -> tuple[int, Taps]:
    if not extent or not size:
        raise AkgError("it pools an empty axis")

    def taps(place: Affine, tap: Affine) -> tuple[Affine, Region]:
        start, end = _ends(place, extent, size)
        return start + tap, start + tap < end

    return -(-(extent + size - math.gcd(extent, size)) // size), taps


def _over_lengths(x: Tensor, axis: int, extent: int) -> Tensor:
    def element(*index: Affine) -> Expr:
        start, end = _ends(index[axis], extent, x.shape[axis])
        return x[index] / expr.as_expr(end - start, x.dtype)

    return ops.compute(x.shape, element)


@rule(aten._adaptive_avg_pool2d, aten._adaptive_avg_pool3d)
def _adaptive_average(_: Call, x: Tensor, sizes: Sequence[int]) -> Tensor:
    for axis, size in enumerate(sizes, x.ndim - len(sizes)):
        extent = x.shape[axis]
        x = _over_lengths(_summed(widened(x), axis, size, *_adaptive(extent, size)), axis, extent)
    return x


@rule(aten._adaptive_avg_pool2d_backward, aten._adaptive_avg_pool3d_backward)
def _adaptive_average_backward(_: Call, gradient: Tensor, x: Tensor) -> Tensor:
    """The windows that hold an element are those of the pooling in the other direction."""
    for axis, (size, extent) in enumerate(zip(gradient.shape, x.shape, strict=True)):
        if size != extent:
            shares = _over_lengths(widened(gradient), axis, extent)
            gradient = _summed(shares, axis, extent, *_adaptive(size, extent))
    return gradient


@rule(aten.adaptive_max_pool2d, aten.adaptive_max_pool3d)
def _adaptive_max(call: Call, x: Tensor, sizes: Sequence[int]) -> tuple[Tensor, Tensor]:
    lead = x.ndim - len(sizes)
    space = x.shape[lead:]
    counts, every = zip(*map(_adaptive, space, sizes), strict=True)

    def candidate(*i: Affine) -> tuple[Expr, Expr]:
        at, inside = [], Region(())
        for axis, taps in enumerate(every, lead):
            place, is_inside = taps(i[axis], i[axis + len(sizes)])
            at.append(place)
            inside &= is_inside
        value, position = x[(*i[:lead], *at)], expr.position(dot(at, row_major(space)))
        rank = expr.where(scalars.isnan(value), ~position, position)  # the last NaN wins
        return expr.where(inside, value, dtypes.extremes(x.dtype)[0]), expr.where(inside, rank, x.size)

    found = ops.pointwise(
        lambda p: expr.where(p < 0, ~p, p), ops.reduction(call.shape, counts, ARGMAX, candidate)
    )
    rows = ops.reshape(x, (*x.shape[:lead], math.prod(space)))
    peaks = ops.compute(
        call.shape, lambda *i: rows[(*i[:lead], expr.loaded(found[i], rows.shape[-1], checked=False))]
    )
    return peaks, found


@rule(aten.avg_pool2d_backward, aten.avg_pool3d_backward)
def _average_backward(
    call: Call,
    gradient: Tensor,
    x: Tensor,
    window: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    count_padding: bool,
    divisor: int | None,
) -> Tensor:
    rank = 3 if call.node.target is aten.avg_pool3d_backward.default else 2
    window, stride, padding = ([*given] * (rank // len(given)) for given in (window, stride or window, padding))
    sizes = (
        ops.full((), divisor, dtypes.INT64)
        if divisor
        else pooling.window_sizes(
            x,
            window,
            stride,
            [(n, n) for n in padding],
            [1] * rank,
            ceil_mode=ceil_mode,
            count_padding=count_padding,
        )
    )
    gradient = ops.pointwise(lambda g, size: g / size.astype(g.dtype), widened(gradient), sizes)
    for axis, (width, step, before) in enumerate(zip(window, stride, padding, strict=True), x.ndim - rank):
        taps = _covering(gradient.shape[axis], width, step, before)
        gradient = _summed(gradient, axis, x.shape[axis], -(-width // step), taps)
    return gradient


def _covering(places: int, width: int, step: int, before: int) -> Taps:
    """The windows that hold an element, last first."""

    def taps(element: Affine, tap: Affine) -> tuple[Affine, Region]:
        place = (element + before) // step - tap
        return place, (place >= 0) & (place < places) & ((element + before) % step + tap * step < width)

    return taps


@rule(aten.grid_sampler_2d, aten.grid_sampler_3d)
def _sampled(_: Call, x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: Any) -> Tensor:
    how = ("linear", "nearest", "cubic")[mode], ("zeros", "border", "reflection")[padding]
    return resampling.grid_sample(x, grid, *how, align_corners=align_corners)

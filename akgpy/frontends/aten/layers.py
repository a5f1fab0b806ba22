"""Convolution and pooling."""

from collections.abc import Sequence
from typing import Any

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.aten.norms import Ints, Results, all_but_channels, per_channel
from akgpy.frontends.aten.rules import Call, aten, rule, widened
from akgpy.ir import dtypes
from akgpy.ir.graph import Tensor
from akgpy.ir.reducers import SUM
from akgpy.ops import convolution, pooling


def _each(values: int | Ints, rank: int) -> list[int]:
    listed = [values] if isinstance(values, int) else list(values)
    return listed * rank if len(listed) == 1 else listed


def _both_sides(padding: int | Ints, rank: int) -> list[tuple[int, int]]:
    return [(width, width) for width in _each(padding, rank)]


def _spread(
    x: Tensor, w: Tensor, space: Ints, stride: Ints, padding: Ints, dilation: Ints, groups: int
) -> Tensor:
    """The transposed convolution whose result has the extents ``space``."""
    pads = [
        (padding[k], (x.shape[2 + k] - 1) * stride[k] + (w.shape[2 + k] - 1) * dilation[k] + 1 - padding[k] - n)
        for k, n in enumerate(space)
    ]
    return convolution.convolve_transposed(x, w, stride, pads, dilation, groups)


@rule(aten.convolution)
def _convolution(
    call: Call,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    _: Ints,
    groups: int,
) -> Tensor:
    x, w, rank = widened(x), widened(w), x.ndim - 2
    stride, padding, dilation = (_each(values, rank) for values in (stride, padding, dilation))
    if transposed:
        y = _spread(x, w, call.shape[2:], stride, padding, dilation, groups)
    else:
        y = convolution.convolve(x, w, stride, _both_sides(padding, rank), dilation, groups)
    return y if bias is None else ops.elementwise("add", y, per_channel(bias, y))


@rule(aten.convolution_backward)
def _convolution_backward(
    _: Call,
    gradient: Tensor,
    x: Tensor,
    w: Tensor,
    bias_sizes: Any,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
    wanted: Sequence[bool],
) -> Results:
    gradient, x, w, rank = widened(gradient), widened(x), widened(w), x.ndim - 2
    stride, padding, dilation = (_each(values, rank) for values in (stride, padding, dilation))
    geometry = stride, _both_sides(padding, rank), dilation, groups
    if transposed:
        to_x = ops.sliced(convolution.convolve(gradient, w, *geometry), [slice(n) for n in x.shape])
        to_w = convolution.weight_gradient(gradient, x, w.shape[2:], *geometry)
    else:
        to_x = _spread(gradient, w, x.shape[2:], stride, padding, dilation, groups)
        to_w = convolution.weight_gradient(x, gradient, w.shape[2:], *geometry)
    results = to_x, to_w, ops.reduce(gradient, SUM, all_but_channels(gradient))
    return [result if needed else None for result, needed in zip(results, wanted, strict=True)]


def _pooling(
    call: Call, window: Ints, stride: Ints, padding: int | Ints, dilation: int | Ints = 1
) -> tuple[Ints, Ints, list[tuple[int, int]], Ints]:
    rank = 3 if "3d" in call.node.target.name() else 2
    return _each(window, rank), _each(stride or window, rank), _both_sides(padding, rank), _each(dilation, rank)


@rule(aten.max_pool2d_with_indices, aten.max_pool3d_with_indices)
def _max_pool(
    call: Call,
    x: Tensor,
    window: Ints,
    stride: Ints = (),
    padding: int | Ints = 0,
    dilation: int | Ints = 1,
    ceil_mode: bool = False,
) -> Results:
    geometry = _pooling(call, window, stride, padding, dilation)
    return (
        pooling.max_pool(x, *geometry, ceil_mode=ceil_mode),
        pooling.max_pool_positions(x, *geometry, ceil_mode=ceil_mode, last_nan=True),
    )


@rule(aten.max_pool2d_with_indices_backward, aten.max_pool3d_with_indices_backward)
def _max_pool_backward(
    call: Call,
    gradient: Tensor,
    x: Tensor,
    window: Ints,
    stride: Ints,
    padding: int | Ints,
    dilation: int | Ints,
    ceil_mode: bool,
    positions: Tensor,
) -> Tensor:
    geometry = _pooling(call, window, stride, padding, dilation)
    return pooling.to_peaks(widened(gradient), positions, x.shape[-len(geometry[0]) :], *geometry)


@rule(aten.avg_pool2d, aten.avg_pool3d)
def _average_pool(
    call: Call,
    x: Tensor,
    window: Ints,
    stride: Ints = (),
    padding: int | Ints = 0,
    ceil_mode: bool = False,
    count_padding: bool = True,
    divisor: int | None = None,
) -> Tensor:
    if dtypes.kind(x.dtype) != "f":
        raise AkgError("it averages integers")
    geometry = _pooling(call, window, stride, padding)
    if divisor is None:
        return pooling.average_pool(x, *geometry, ceil_mode=ceil_mode, count_padding=count_padding)
    return ops.pointwise(
        lambda total: total / divisor, pooling.sum_pool(widened(x), *geometry, ceil_mode=ceil_mode)
    )

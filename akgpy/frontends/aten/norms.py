"""Layer norm and batch norm, with their gradients."""

import math
from collections.abc import Sequence
from typing import Any

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.aten.rules import Call, aten, converted, rule, widened
from akgpy.ir.expr import Expr, apply
from akgpy.ir.graph import Tensor
from akgpy.ir.reducers import SUM
from akgpy.ops import statistics

Ints = Sequence[int]
Results = Sequence[Tensor | None]


def per_channel(values: Tensor, like: Tensor) -> Tensor:
    return ops.reshape(converted(values, like.dtype), (values.size, *(1,) * (like.ndim - 2)))


def all_but_channels(x: Tensor) -> list[int]:
    return [0, *range(2, x.ndim)]


def _moments(x: Tensor, axes: Ints, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the variance and the inverse of the deviation."""
    mean = statistics.mean(x, axes, keepdims=True)
    variance = statistics.variance(x, axes, keepdims=True)
    return mean, variance, _inverse_deviation(variance, eps)


def _inverse_deviation(variance: Tensor, eps: float) -> Tensor:
    return ops.pointwise(lambda v: 1 / apply("sqrt", v + eps), variance)


def _standardised(x: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
    return ops.pointwise(lambda x, mean, scale: (x - mean) * scale, x, mean, scale)


def combined(primitive: str, x: Tensor, other: Tensor | None) -> Tensor:
    return x if other is None else ops.elementwise(primitive, x, converted(other, x.dtype))


@rule(aten.native_layer_norm)
def layer_norm(
    _: Call, x: Tensor, shape: Ints, weight: Tensor | None, bias: Tensor | None, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    x = widened(x)
    mean, _variance, scale = _moments(x, range(x.ndim - len(shape), x.ndim), eps)
    if not x.size:  # PyTorch's mean of no elements is 0 here
        mean = ops.full(mean.shape, 0, x.dtype)
    return combined("add", combined("mul", _standardised(x, mean, scale), weight), bias), mean, scale


def _through_moments(gradient: Tensor, unit: Tensor, axes: Ints) -> Tensor:
    """The part of ``gradient`` that is orthogonal to a constant and to the standardised values."""
    level = statistics.mean(gradient, axes, keepdims=True)
    slope = statistics.mean(ops.elementwise("mul", gradient, unit), axes, keepdims=True)
    return ops.pointwise(lambda g, u, level, slope: g - level - u * slope, gradient, unit, level, slope)


def _affine_gradients(gradient: Tensor, unit: Tensor, axes: Ints) -> list[Tensor]:
    return [ops.reduce(terms, SUM, axes) for terms in (ops.elementwise("mul", gradient, unit), gradient)]


@rule(aten.native_layer_norm_backward)
def _layer_norm_backward(
    _: Call,
    gradient: Tensor,
    x: Tensor,
    shape: Ints,
    mean: Tensor,
    scale: Tensor,
    weight: Tensor | None,
    *__: Any,
) -> Results:
    gradient, outer = widened(gradient), x.ndim - len(shape)
    unit = _standardised(widened(x), widened(mean), widened(scale))
    to_x = combined(
        "mul", _through_moments(combined("mul", gradient, weight), unit, range(outer, x.ndim)), scale
    )
    return to_x, *_affine_gradients(gradient, unit, range(outer))


def _normalised(x: Tensor, mean: Tensor, scale: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    mean, scale = per_channel(mean, x), per_channel(scale, x)
    scaled = _standardised(x, mean, combined("mul", scale, weight and per_channel(weight, x)))
    return combined("add", scaled, bias and per_channel(bias, x))


@rule(aten._native_batch_norm_legit_no_training)
def _batch_norm_with_known_moments(
    _: Call, x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, momentum: float, eps: float
) -> Results:
    x = widened(x)
    nothing = ops.full((0,), 0, x.dtype)
    return (
        _normalised(x, mean, _inverse_deviation(converted(variance, x.dtype), eps), weight, bias),
        nothing,
        nothing,
    )


@rule(aten._native_batch_norm_legit_functional)
def _batch_norm(
    call: Call,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Results:
    running = running_mean, running_variance
    if not training:
        return *_batch_norm_with_known_moments(call, x, weight, bias, *running, momentum, eps), *running
    if not x.size:
        raise AkgError("it normalises no elements")
    x, count = widened(x), x.size // x.shape[1]
    mean, variance, scale = _moments(x, all_but_channels(x), eps)

    def moved(old: Tensor | None, new: Tensor, factor: float) -> Tensor | None:
        def element(old: Expr, new: Expr) -> Expr:
            return old * (1 - momentum) + new * (momentum * factor)

        return old and ops.pointwise(element, converted(old, x.dtype), ops.reshape(new, old.shape))

    updated = moved(running_mean, mean, 1), moved(running_variance, variance, count / (count - 1 or math.nan))
    return _normalised(x, mean, scale, weight, bias), mean, scale, *updated


@rule(aten._native_batch_norm_legit.no_stats)
def _batch_norm_without_history(call: Call, x: Tensor, weight: Any, bias: Any, *others: Any) -> Results:
    return _batch_norm(call, x, weight, bias, None, None, *others)[:3]


@rule(aten.native_batch_norm_backward)
def _batch_norm_backward(
    _: Call,
    gradient: Tensor,
    x: Tensor,
    weight: Tensor | None,
    running_mean: Tensor,
    running_variance: Tensor,
    mean: Tensor,
    scale: Tensor,
    training: bool,
    eps: float,
    wanted: Sequence[bool],
) -> Results:
    gradient, x, axes = widened(gradient), widened(x), all_but_channels(x)
    if not training:
        mean, scale = running_mean, _inverse_deviation(converted(running_variance, x.dtype), eps)
    unit = _standardised(x, per_channel(mean, x), per_channel(scale, x))
    to_weight, to_bias = _affine_gradients(gradient, unit, axes)
    if training:  # the two means that it needs are those sums again
        count = x.size // max(1, x.shape[1])
        level, slope = (ops.pointwise(lambda s: s / count, per_channel(t, x)) for t in (to_bias, to_weight))
        gradient = ops.pointwise(lambda g, u, level, slope: g - level - u * slope, gradient, unit, level, slope)
    gain = combined("mul", per_channel(scale, x), weight and per_channel(weight, x))
    return combined("mul", gradient, gain), to_weight, to_bias

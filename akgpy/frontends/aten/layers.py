"""The layers that take most of a network's time: convolution, pooling, normalisation and attention."""

import math
from collections.abc import Sequence
from typing import Any

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.aten.rules import Call, aten, converted, rule, widened
from akgpy.ir import dtypes, expr
from akgpy.ir.affine import Affine
from akgpy.ir.expr import Expr, apply
from akgpy.ir.graph import Tensor
from akgpy.ir.reducers import MAX, SUM
from akgpy.ops import convolution, pooling, statistics

Ints = Sequence[int]
Results = Sequence[Tensor | None]


def _each(values: int | Ints, rank: int) -> list[int]:
    listed = [values] if isinstance(values, int) else list(values)
    return listed * rank if len(listed) == 1 else listed


def _both_sides(padding: int | Ints, rank: int) -> list[tuple[int, int]]:
    return [(width, width) for width in _each(padding, rank)]


def _per_channel(values: Tensor, like: Tensor) -> Tensor:
    return ops.reshape(converted(values, like.dtype), (values.size, *(1,) * (like.ndim - 2)))


def _all_but_channels(x: Tensor) -> list[int]:
    return [0, *range(2, x.ndim)]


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
    return y if bias is None else ops.elementwise("add", y, _per_channel(bias, y))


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
    results = to_x, to_w, ops.reduce(gradient, SUM, _all_but_channels(gradient))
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


def _moments(x: Tensor, axes: Ints, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the variance and the inverse of the deviation."""
    mean = statistics.mean(x, axes, keepdims=True)
    variance = statistics.variance(x, axes, keepdims=True)
    return mean, variance, _inverse_deviation(variance, eps)


def _inverse_deviation(variance: Tensor, eps: float) -> Tensor:
    return ops.pointwise(lambda v: 1 / apply("sqrt", v + eps), variance)


def _standardised(x: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
    return ops.pointwise(lambda x, mean, scale: (x - mean) * scale, x, mean, scale)


def _with(primitive: str, x: Tensor, other: Tensor | None) -> Tensor:
    return x if other is None else ops.elementwise(primitive, x, converted(other, x.dtype))


@rule(aten.native_layer_norm)
def _layer_norm(
    _: Call, x: Tensor, shape: Ints, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Results:
    if not x.size:
        raise AkgError("it normalises no elements")
    x = widened(x)
    mean, _variance, scale = _moments(x, range(x.ndim - len(shape), x.ndim), eps)
    return _with("add", _with("mul", _standardised(x, mean, scale), weight), bias), mean, scale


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
    to_x = _with("mul", _through_moments(_with("mul", gradient, weight), unit, range(outer, x.ndim)), scale)
    return to_x, *_affine_gradients(gradient, unit, range(outer))


def _normalised(x: Tensor, mean: Tensor, scale: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    mean, scale = _per_channel(mean, x), _per_channel(scale, x)
    scaled = _standardised(x, mean, _with("mul", scale, weight and _per_channel(weight, x)))
    return _with("add", scaled, bias and _per_channel(bias, x))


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
    mean, variance, scale = _moments(x, _all_but_channels(x), eps)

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
    gradient, x, axes = widened(gradient), widened(x), _all_but_channels(x)
    if not training:
        mean, scale = running_mean, _inverse_deviation(converted(running_variance, x.dtype), eps)
    unit = _standardised(x, _per_channel(mean, x), _per_channel(scale, x))
    to_weight, to_bias = _affine_gradients(gradient, unit, axes)
    if training:  # the two means that it needs are those sums again
        count = x.size // max(1, x.shape[1])
        level, slope = (ops.pointwise(lambda s: s / count, _per_channel(t, x)) for t in (to_bias, to_weight))
        gradient = ops.pointwise(lambda g, u, level, slope: g - level - u * slope, gradient, unit, level, slope)
    gain = _with("mul", _per_channel(scale, x), weight and _per_channel(weight, x))
    return _with("mul", gradient, gain), to_weight, to_bias


def _scores(query: Tensor, key: Tensor, causal: bool, mask: Tensor | None, scale: float) -> Tensor:
    """Keys may have fewer heads than queries."""
    shared = query.shape[1] // key.shape[1]
    products = ops.reduction(
        (*query.shape[:3], key.shape[2]),
        query.shape[3:],
        SUM,
        lambda b, h, i, j, d: query[b, h, i, d] * key[b, h // shared, j, d],
    )
    scores = _with("add", ops.pointwise(lambda s: s * scale, products), mask)
    if not causal:
        return scores

    def masked(b: Affine, h: Affine, i: Affine, j: Affine) -> Expr:
        return scores[b, h, i, j] + expr.where(j <= i, expr.const(0, scores.dtype), -math.inf)

    return ops.compute(scores.shape, masked)


def _checked_attention(query: Tensor, key: Tensor, dropout: float, scale: float | None) -> float:
    if dropout or not query.size or not key.size or query.shape[0] != key.shape[0]:
        raise AkgError("it drops probabilities, broadcasts its batch, or has no elements")
    return 1 / math.sqrt(query.shape[-1]) if scale is None else scale


@rule(aten._scaled_dot_product_flash_attention_for_cpu)
def _attention(
    _: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Results:
    query, key, value = widened(query), widened(key), widened(value)
    scores = _scores(query, key, is_causal, attn_mask, _checked_attention(query, key, dropout_p, scale))
    weights, shared = statistics.softmax(scores, [3]), query.shape[1] // key.shape[1]
    result = ops.reduction(
        (*query.shape[:3], value.shape[3]),
        key.shape[2:3],
        SUM,
        lambda b, h, i, d, j: weights[b, h, i, j] * value[b, h // shared, j, d],
    )
    logarithm = statistics.logsumexp(scores, [3], keepdims=True)
    if attn_mask is not None:  # a query that sees no key gives zeros
        allowed = _scores_of_mask(attn_mask, scores, is_causal)
        result, logarithm = (
            ops.pointwise(lambda top, x: expr.where(top.equals(-math.inf), 0, x), allowed, x)
            for x in (result, logarithm)
        )
    return result, logarithm


def _scores_of_mask(mask: Tensor, scores: Tensor, causal: bool) -> Tensor:
    """The largest entry of the mask that each query sees."""
    if not causal:
        return ops.reduce(mask, MAX, [-1], keepdims=True)
    mask = ops.broadcast_to(mask, (*mask.shape[:-2], *scores.shape[2:]))
    seen = ops.compute(mask.shape, lambda *i: expr.where(i[-1] <= i[-2], mask[i], -math.inf))
    return ops.reduce(seen, MAX, [-1], keepdims=True)


@rule(aten._scaled_dot_product_flash_attention_for_cpu_backward)
def _attention_backward(
    _: Call,
    gradient: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    result: Tensor,
    logarithm: Tensor,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Results:
    gradient, query, key, value, result = map(widened, (gradient, query, key, value, result))
    factor, shared = _checked_attention(query, key, dropout_p, scale), query.shape[1] // key.shape[1]
    scores = _scores(query, key, is_causal, attn_mask, factor)
    weights = ops.compute(scores.shape, lambda *i: apply("exp", scores[i] - logarithm[i[:3]]))
    to_weights = _scores(gradient, value, False, None, 1.0)
    level = ops.reduce(ops.elementwise("mul", gradient, result), SUM, [3], keepdims=True)
    to_products = ops.pointwise(lambda w, g, level: w * (g - level) * factor, weights, to_weights, level)

    def over_queries(left: Tensor, right: Tensor) -> Tensor:
        return ops.reduction(
            (*key.shape[:3], right.shape[3]),
            (shared, query.shape[2]),
            SUM,
            lambda b, h, j, d, g, i: left[b, h * shared + g, i, j] * right[b, h * shared + g, i, d],
        )

    to_query = ops.reduction(
        query.shape,
        key.shape[2:3],
        SUM,
        lambda b, h, i, d, j: to_products[b, h, i, j] * key[b, h // shared, j, d],
    )
    return to_query, over_queries(to_products, query), over_queries(weights, gradient)

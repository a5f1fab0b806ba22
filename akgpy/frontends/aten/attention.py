"""Attention, and the whole layers that PyTorch makes one operator of for inference."""

import math

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.aten.norms import Results, combined, layer_norm
from akgpy.frontends.aten.rules import Call, aten, rule, truth, widened
from akgpy.ir import expr
from akgpy.ir.affine import Affine
from akgpy.ir.expr import Expr, apply
from akgpy.ir.graph import Tensor
from akgpy.ir.reducers import MAX, SUM
from akgpy.ops import scalars, statistics


def _scores(query: Tensor, key: Tensor, causal: bool, mask: Tensor | None, scale: float) -> Tensor:
    """Keys may have fewer heads than queries."""
    shared = query.shape[1] // key.shape[1]
    products = ops.reduction(
        (*query.shape[:3], key.shape[2]),
        query.shape[3:],
        SUM,
        lambda b, h, i, j, d: query[b, h, i, d] * key[b, h // shared, j, d],
    )
    scores = combined("add", ops.pointwise(lambda s: s * scale, products), mask)
    if not causal:
        return scores

    def masked(b: Affine, h: Affine, i: Affine, j: Affine) -> Expr:
        return scores[b, h, i, j] + expr.where(j <= i, expr.const(0, scores.dtype), -math.inf)

    return ops.compute(scores.shape, masked)


def _weighted(weights: Tensor, values: Tensor) -> Tensor:
    shared = weights.shape[1] // values.shape[1]
    return ops.reduction(
        (*weights.shape[:3], values.shape[3]),
        values.shape[2:3],
        SUM,
        lambda b, h, i, d, j: weights[b, h, i, j] * values[b, h // shared, j, d],
    )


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
    result = _weighted(statistics.softmax(scores, [3]), value)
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

    return _weighted(to_products, key), over_queries(to_products, query), over_queries(weights, gradient)


def _linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    x, weight = widened(x), widened(weight)
    shape = (*x.shape[:-1], weight.shape[0])
    product = ops.reduction(shape, x.shape[-1:], SUM, lambda *i: x[(*i[:-2], i[-1])] * weight[i[-2:]])
    return combined("add", product, bias)


@rule(aten._native_multi_head_attention)
def _multi_head_attention(
    _: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> Results:
    """The mask hides a key where it is not zero. A query that sees no key gives NaN."""
    if not query.size or not query.shape == key.shape == value.shape:
        raise AkgError("its queries, keys and values differ in shape, or have no elements")
    batch, length, depth = *query.shape[:2], width // heads

    def projected(k: int, x: Tensor) -> Tensor:
        rows = slice(k * width, (k + 1) * width)
        whole = _linear(x, ops.sliced(in_weight, [rows, slice(None)]), ops.sliced(in_bias, [rows]))
        return ops.transpose(ops.reshape(whole, (batch, length, heads, depth)), (0, 2, 1, 3))

    query, key, value = map(projected, range(3), (query, key, value))
    scores = _scores(query, key, False, None, 1 / math.sqrt(depth))
    if mask is not None:
        hidden = truth(ops.reshape(mask, (batch, 1, 1, length)) if mask_type == 1 else mask)
        scores = ops.pointwise(lambda hidden, score: expr.where(hidden, -math.inf, score), hidden, scores)
    weights = statistics.softmax(scores, [3])
    mixed = ops.reshape(ops.transpose(_weighted(weights, value), (0, 2, 1, 3)), (batch, length, width))
    shown = statistics.mean(weights, [1], keepdims=False) if average_attn_weights else weights
    return _linear(mixed, out_weight, out_bias), shown if need_weights else None


@rule(aten._transformer_encoder_layer_fwd)
def _encoder_layer(
    call: Call,
    x: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    gain_1: Tensor,
    offset_1: Tensor,
    gain_2: Tensor,
    offset_2: Tensor,
    weight_1: Tensor,
    bias_1: Tensor,
    weight_2: Tensor,
    bias_2: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    def attend(x: Tensor) -> Tensor:
        weights = in_weight, in_bias, out_weight, out_bias
        result, _ = _multi_head_attention(call, x, x, x, width, heads, *weights, mask, False, False, mask_type)
        assert result is not None
        return result

    def activated(x: Expr) -> Expr:
        return scalars.gelu(x) if use_gelu else apply("max", x, 0)

    def feed(x: Tensor) -> Tensor:
        return _linear(ops.pointwise(activated, _linear(x, weight_1, bias_1)), weight_2, bias_2)

    x = widened(x)
    for block, gain, offset in (attend, gain_1, offset_1), (feed, gain_2, offset_2):
        if norm_first:
            x = combined("add", x, block(layer_norm(call, x, [width], gain, offset, eps)[0]))
        else:
            x = layer_norm(call, combined("add", x, block(x)), [width], gain, offset, eps)[0]
    return x

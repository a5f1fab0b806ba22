"""Relax's layers of neural networks: activations, norms, convolutions, pooling and attention."""

import functools
import math
from collections.abc import Callable, Sequence

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.hosts.relax.call import Call, Rule
from akgpy.hosts.relax.operators import mapping
from akgpy.ir import dtypes, expr
from akgpy.ir.expr import Expr, apply, where
from akgpy.ir.graph import Tensor
from akgpy.ops import convolution, patterns, pooling, scalars, statistics
from akgpy.ops.movement import checked_axes, checked_axis
from akgpy.ops.sliding import Pads

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_PAD_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}

_ACTIVATIONS: dict[str, Callable[[Expr], Expr]] = {
    "gelu": scalars.gelu,
    "gelu_tanh": scalars.gelu_by_tanh,
    "silu": lambda x: x * apply("sigmoid", x),
    "selu": lambda x: where(x < 0, apply("expm1", x) * _SELU_ALPHA, x) * _SELU_SCALE,
}


def _leaky(x: Expr, slope: Expr | float) -> Expr:
    return where(x > 0, x, x * slope)


def _softplus(call: Call, x: Tensor) -> Tensor:
    beta, threshold = call["beta"], call["threshold"]
    formula = scalars.widened(lambda x: where(x * beta > threshold, x, -scalars.log_sigmoid(-x * beta) / beta))
    return ops.pointwise(formula, x)


def _on_axes(values: Tensor, axes: Sequence[int], like: Tensor) -> Tensor:
    """``values`` in the dtype of ``like``, with their axes at these places among its own."""
    own = checked_axes(axes, like.ndim)
    if list(own) != sorted(own):
        raise AkgError(f"its axes {list(axes)} do not ascend")
    extents = dict(zip(own, values.shape, strict=True))
    return ops.reshape(ops.cast(values, like.dtype), [extents.get(k, 1) for k in range(like.ndim)])


def _wide(x: Tensor) -> Tensor:
    return ops.cast(x, dtypes.FLOAT32) if dtypes.is_half(x.dtype) else x


def _moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    return statistics.mean(x, axes, keepdims=True), statistics.variance(x, axes, keepdims=True)


def _inverse_root(call: Call, spread: Tensor) -> Tensor:
    return ops.pointwise(lambda value: 1 / apply("sqrt", value + call["epsilon"]), spread)


def _standardised(call: Call, x: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    return ops.elementwise("mul", ops.elementwise("sub", x, mean), _inverse_root(call, variance))


def _affine(call: Call, x: Tensor, axes: Sequence[int], gamma: Tensor, beta: Tensor) -> Tensor:
    call.require("scale", True)  # Relax documents these two switches, but its own code ignores them
    call.require("center", True)
    scaled = ops.elementwise("mul", x, _on_axes(gamma, axes, x))
    return call.converted(ops.elementwise("add", scaled, _on_axes(beta, axes, x)))


def _norm(weighted: Callable[[Call], Sequence[int]], call: Call, x: Tensor, *weights: Tensor) -> Tensor:
    x = _wide(x)
    return _affine(call, _standardised(call, x, *_moments(x, call["axes"])), weighted(call), *weights)


def _group_norm(call: Call, x: Tensor, *weights: Tensor) -> Tensor:
    channel, groups = checked_axis(call["channel_axis"], x.ndim), call["num_groups"]
    split = ops.reshape(
        _wide(x), (*x.shape[:channel], groups, x.shape[channel] // groups, *x.shape[channel + 1 :])
    )
    axes = [channel + 1, *(axis + (axis > channel) for axis in checked_axes(call["axes"], x.ndim))]
    unit = _standardised(call, split, *_moments(split, axes))
    return _affine(call, ops.reshape(unit, x.shape), [channel], *weights)


def _rms_norm(call: Call, x: Tensor, weight: Tensor) -> Tensor:
    x = _wide(x)
    spread = statistics.mean(ops.elementwise("mul", x, x), call["axes"], keepdims=True)
    unit = ops.elementwise("mul", x, _inverse_root(call, spread))
    return call.converted(ops.elementwise("mul", unit, _on_axes(weight, call["axes"], x)))


def _batch_norm(call: Call, x: Tensor, gamma: Tensor, beta: Tensor, *running: Tensor) -> list[Tensor]:
    x, axis, momentum = _wide(x), checked_axis(call["axis"], x.ndim), call["momentum"]
    if call["training"]:
        mean, variance = _moments(x, [k for k in range(x.ndim) if k != axis])
        moved = scalars.widened(lambda old, new: old * (1 - momentum) + new * momentum)
        running = tuple(
            ops.pointwise(moved, old, ops.cast(ops.reshape(new, old.shape), old.dtype))
            for old, new in zip(running, (mean, variance), strict=True)
        )
    else:
        mean, variance = (_on_axes(values, [axis], x) for values in running)
    result = _standardised(call, x, mean, variance)
    for switch, primitive, values in (("scale", "mul", gamma), ("center", "add", beta)):
        result = ops.elementwise(primitive, result, _on_axes(values, [axis], x)) if call[switch] else result
    return [call.converted(result), *running]


def _space(x: Tensor) -> str:
    return "DHW"[5 - x.ndim :]


def _relaid(x: Tensor, old: str, new: str) -> Tensor:
    if sorted(old) != sorted(new):
        raise AkgError(f"the layout {max(old, new, key=len)} is not supported")
    return ops.transpose(x, [old.index(letter) for letter in new])


def _in_layout(call: Call, x: Tensor, function: Callable[[Tensor], Tensor], key: str = "layout") -> Tensor:
    """``function`` has the channels first."""
    usual = "NC" + _space(x)
    return _relaid(function(_relaid(x, call[key], usual)), usual, call["out_layout"])


def _pads(call: Call) -> Pads:
    widths = call["padding"]
    return list(zip(widths[: len(widths) // 2], widths[len(widths) // 2 :], strict=True))


def _convolution(transposed: bool, call: Call, x: Tensor, w: Tensor) -> Tensor:
    w = _relaid(call.converted(w), call["kernel_layout"], ("IO" if transposed else "OI") + _space(w))
    pads, function = _pads(call), convolution.convolve_transposed if transposed else convolution.convolve
    if transposed:
        pads = [
            (before, after - more) for (before, after), more in zip(pads, call["output_padding"], strict=True)
        ]
    how = call["strides"], pads, call["dilation"], call["groups"]
    return _in_layout(call, call.converted(x), lambda image: function(image, w, *how), "data_layout")


def _pool(averages: bool, call: Call, x: Tensor) -> Tensor:
    window, pads = call["pool_size"], _pads(call)
    if any(max(pair) >= size for pair, size in zip(pads, window, strict=True)):
        raise AkgError("a window may hold only padding")

    def pooled(image: Tensor) -> Tensor:
        how, ceil_mode = (image, window, call["strides"], pads, call["dilation"]), call["ceil_mode"]
        if averages:
            return pooling.average_pool(*how, ceil_mode=ceil_mode, count_padding=call["count_include_pad"])
        return pooling.max_pool(*how, ceil_mode=ceil_mode)

    return _in_layout(call, x, pooled)


def _ratios(large: Sequence[int], small: Sequence[int]) -> list[int]:
    if any(a % b for a, b in zip(large, small, strict=True)):
        raise AkgError(f"the sizes {list(large)} are no multiples of {list(small)}")
    return [a // b for a, b in zip(large, small, strict=True)]


def _adaptive_pool(call: Call, x: Tensor) -> Tensor:
    def pooled(image: Tensor) -> Tensor:
        window = _ratios(image.shape[2:], call["output_size"] or image.shape[2:])
        return pooling.average_pool(image, window, window, [(0, 0)] * len(window), [1] * len(window))

    return _in_layout(call, x, pooled)


def _resize(call: Call, x: Tensor, _: object) -> Tensor:
    """Only the forms that repeat each element."""
    call.require("method", "nearest_neighbor")
    if call.require("coordinate_transformation_mode", "asymmetric", "half_pixel") == "asymmetric":
        call.require("rounding_method", "floor")
    else:
        call.require("rounding_method", "round", "round_prefer_floor", "round_prefer_ceil")
    for axis, count in enumerate(_ratios(call.shape, x.shape)):
        x = patterns.repeat(x, count, axis)
    return call.converted(x)


def _pad(call: Call, x: Tensor) -> Tensor:
    widths = list(zip(call["pad_width"][::2], call["pad_width"][1::2], strict=True))
    if (mode := call.require("pad_mode", "constant", *_PAD_MODES)) == "constant":
        return ops.pad(x, widths, call["pad_value"])
    for axis, pair in enumerate(widths):
        if min(pair) < 0 or (mode == "reflect" and max(pair) >= x.shape[axis]):
            raise AkgError(f"the widths {pair} do not fit axis {axis}")
        x = patterns.extend(x, axis, *pair, _PAD_MODES[mode])
    return x


def _attention(call: Call, q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None = None) -> Tensor:
    """The operands are ``[batch, position, head, feature]``."""
    call.require("window_size", None)
    k, v = (patterns.repeat(x, _ratios([q.shape[2]], [x.shape[2]])[0], 2) for x in (k, v))
    scale = 1 / math.sqrt(q.shape[-1]) if call["scale"] is None else call["scale"]
    products = ops.contract([(q, "bqhd"), (k, "bkhd")], "bhqk")
    scores = ops.pointwise(lambda value: value * scale, _wide(products))
    if bias is not None:
        scores = ops.elementwise("add", scores, ops.cast(bias, scores.dtype))
    if mask := call.require("causal_mask", None, "TopLeft", "BottomRight"):
        ahead, full = (k.shape[1] - q.shape[1]) * (mask == "BottomRight"), scores
        if ahead < 0:
            raise AkgError("its mask leaves some queries without a key")
        hidden = expr.const(-math.inf, full.dtype)
        scores = ops.compute(full.shape, lambda *i: where(i[3] <= i[2] + ahead, full[i], hidden))
    weights = statistics.softmax(scores, [-1])
    heads = ops.contract([(weights, "bhqk"), (_wide(v), "bkhd")], "bhqd")
    return call.converted(ops.transpose(heads, (0, 2, 1, 3)))


_NETWORK: dict[str, Rule] = {
    **{name: mapping(scalars.widened(formula)) for name, formula in _ACTIVATIONS.items()},
    "relu": mapping(lambda x: apply("max", x, 0)),
    "leakyrelu": lambda call, x: ops.pointwise(scalars.widened(lambda x: _leaky(x, call["alpha"])), x),
    "prelu": lambda call, x, slope: ops.pointwise(_leaky, x, _on_axes(slope, [call["axis"]], x)),
    "softplus": _softplus,
    "softmax": lambda call, x: statistics.softmax(x, [call["axis"]]),
    "log_softmax": lambda call, x: statistics.log_softmax(x, [call["axis"]]),
    "dropout": lambda _, x: [x, ops.full(x.shape, 1, x.dtype)],  # as Relax compiles it, for inference
    "layer_norm": functools.partial(_norm, lambda call: call["axes"]),
    "instance_norm": functools.partial(_norm, lambda call: [call["channel_axis"]]),
    "group_norm": _group_norm,
    "rms_norm": _rms_norm,
    "batch_norm": _batch_norm,
    "pad": _pad,
    "attention": _attention,
    "attention_bias": _attention,
    **{
        name.format(rank): rule
        for rank in (1, 2, 3)
        for name, rule in (
            ("conv{}d", functools.partial(_convolution, False)),
            ("conv{}d_transpose", functools.partial(_convolution, True)),
            ("max_pool{}d", functools.partial(_pool, False)),
            ("avg_pool{}d", functools.partial(_pool, True)),
            ("adaptive_avg_pool{}d", _adaptive_pool),
        )
    },
}

LAYERS: dict[str, Rule] = {f"nn.{name}": rule for name, rule in _NETWORK.items()} | {"image.resize2d": _resize}

"""Matrix products and normalisations.

The standard's functions for the latter take a variance as a difference of two means, which cancels.
"""

import math
from collections.abc import Sequence

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.onnx.call import Call, Rule, widened
from akgpy.frontends.onnx.weights import dtype_of
from akgpy.ir import dtypes
from akgpy.ir.dtypes import BOOL
from akgpy.ir.expr import apply, where
from akgpy.ir.graph import Tensor
from akgpy.ir.reducers import MAX, SUM
from akgpy.ops import pooling, scalars, statistics
from akgpy.ops.einsum import einsum
from akgpy.ops.movement import checked_axes


def per_channel(values: Tensor, like: Tensor) -> Tensor:
    """``values``, with axes added so that they broadcast from axis 1 of ``like`` on."""
    return ops.reshape(values, (*values.shape, *[1] * (like.ndim - 1 - values.ndim)))


def _swapped(x: Tensor, wanted: int) -> Tensor:
    return ops.transpose(x, [*range(x.ndim - 2), -1, -2]) if wanted and x.ndim > 1 else x


def _scaled(x: Tensor, factor: float) -> Tensor:
    if dtypes.kind(x.dtype) == "f":
        return ops.pointwise(scalars.widened(lambda value: value * factor), x) if factor != 1 else x
    if factor % 1:
        raise AkgError(f"integers cannot be scaled by {factor}")
    return ops.pointwise(lambda value: value * int(factor), x)


def _gemm(call: Call) -> Tensor:
    a, b = _swapped(call.x, call["transA"]), _swapped(call.tensor(1, shape=(None, None)), call["transB"])
    product, c = _scaled(ops.matmul(a, b), call["alpha"]), call.optional(2)
    if c is None or not call["beta"]:
        return product
    return ops.elementwise("add", product, ops.broadcast_to(_scaled(c, call["beta"]), product.shape))


def _inverse_deviation(variance: Tensor, epsilon: float) -> Tensor:
    return ops.pointwise(lambda value: 1 / apply("sqrt", value + epsilon), variance)


def _moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    return statistics.mean(x, axes, keepdims=True), statistics.variance(x, axes, keepdims=True)


def _centred(x: Tensor, mean: Tensor, factor: Tensor) -> Tensor:
    return ops.pointwise(lambda x, mean, factor: (x - mean) * factor, x, mean, factor)


def _standardised(x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """The result, the mean and the inverse of the deviation."""
    mean, variance = _moments(x, axes)
    factor = _inverse_deviation(variance, epsilon)
    return _centred(x, mean, factor), mean, factor


def _with(primitive: str, x: Tensor, other: Tensor | None) -> Tensor:
    return ops.elementwise(primitive, x, ops.broadcast_to(ops.cast(other, x.dtype), x.shape)) if other else x


def _narrowed(x: Tensor, like: Tensor) -> Tensor:
    return ops.cast(x, like.dtype)


def _layer_norm(call: Call) -> list[Tensor]:
    x, stash = widened(call.x), dtype_of(call["stash_type"])
    unit, mean, factor = _standardised(x, range(call.axis(x.ndim), x.ndim), call["epsilon"])
    result = _with("add", _with("mul", unit, call.tensor(1)), call.optional(2))
    return [_narrowed(result, call.x), ops.cast(mean, stash), ops.cast(factor, stash)]


def _in_groups(call: Call, groups: int | None) -> Tensor:
    x = widened(call.tensor(0, least_rank=2))
    batch, channels, *space = x.shape
    groups = max(channels, 1) if groups is None else groups
    if groups < 1 or channels % groups:
        raise AkgError(f"{channels} channels cannot form {groups} groups")
    split = ops.reshape(x, (batch, groups, channels // groups, math.prod(space)))
    result = _standardised(split, [2, 3], call["epsilon"])[0]
    count = groups if call.schema.version == 18 else channels  # that version scales whole groups
    for primitive, k in (("mul", 1), ("add", 2)):
        result = _with(
            primitive, result, ops.reshape(call.tensor(k, shape=[count]), (groups, count // groups, 1))
        )
    return _narrowed(ops.reshape(result, x.shape), call.x)


def _batch_norm(call: Call) -> list[Tensor]:
    x = widened(call.tensor(0, least_rank=1))
    shape = x.shape[1:] if call["spatial"] == 0 else x.shape[1:2] or (1,)
    scale, bias, *running = (
        per_channel(ops.cast(call.tensor(k, shape=shape), x.dtype), x) for k in range(1, 5)
    )
    if not call["training_mode"] and any(call.node.outputs[1:]):
        raise AkgError("its statistics are outputs only with training_mode=1, from opset 14 on")
    mean, variance = _moments(x, [0, *range(2, x.ndim)]) if call["training_mode"] else running
    factor = ops.elementwise("mul", _inverse_deviation(variance, call["epsilon"]), scale)
    results, kept = [_narrowed(_with("add", _centred(x, mean, factor), bias), call.x)], call["momentum"]
    for old, new in zip(running, (mean, variance), strict=True) if call["training_mode"] else ():
        moved = ops.pointwise(lambda old, new: old * kept + new * (1 - kept), old, new)
        results.append(_narrowed(ops.reshape(moved, shape), call.tensor(3)))
    return results


def _mean_variance_norm(call: Call) -> Tensor:
    x, epsilon = widened(call.x), 1e-9 if call["epsilon"] is None else call["epsilon"]
    mean, variance = _moments(x, checked_axes(call["axes"] or range(x.ndim), x.ndim))
    factor = ops.pointwise(lambda value: 1 / (apply("sqrt", value) + epsilon), variance)
    return _narrowed(_centred(x, mean, factor), call.x)


def _lp_norm(call: Call) -> Tensor:
    """The largest size is divided out first, so that no square overflows."""
    x, axis, p = widened(call.x), call.axis(call.x.ndim), call.choice("p", (1, 2))
    if not x.size:
        return call.x
    peak = ops.reduce(ops.elementwise("abs", x), MAX, [axis], keepdims=True)
    x = ops.pointwise(lambda x, peak: x / where((peak > 0) & (peak < math.inf), peak, 1), x, peak)
    total = ops.reduce(ops.pointwise(lambda x: abs(x) ** p, x), SUM, [axis], keepdims=True)
    norm = total if p == 1 else ops.elementwise("sqrt", total)
    return _narrowed(ops.pointwise(lambda x, norm: where(norm.equals(0), 0, x / norm), x, norm), call.x)


def _local_response_norm(call: Call) -> Tensor:
    x, size = widened(call.tensor(0, least_rank=2)), call["size"]
    ones, pads = [1] * (x.ndim - 1), [((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)]
    totals = pooling.sum_pool(ops.elementwise("mul", x, x), [size, *ones[1:]], ones, pads, ones)
    weight, bias, power = call["alpha"] / size, call["bias"], call["beta"]
    return _narrowed(ops.pointwise(lambda x, total: x / (total * weight + bias) ** power, x, totals), call.x)


def _dropout(call: Call) -> list[Tensor]:
    if call.number("training_mode", False) and call.number("ratio", 0.5):
        raise AkgError("it drops elements at random in training mode; export the model for inference")
    return [call.x, ops.full(call.x.shape, 1, BOOL if call.schema.version >= 10 else call.x.dtype)]


def _einsum(call: Call) -> Tensor:
    return einsum(call["equation"], call.tensors)


RULES: dict[str, Rule] = {
    "BatchNormalization": _batch_norm,
    "Dropout": _dropout,
    "Einsum": _einsum,
    "Gemm": _gemm,
    "GroupNormalization": lambda call: _in_groups(call, call["num_groups"]),
    "InstanceNormalization": lambda call: _in_groups(call, None),
    "LRN": _local_response_norm,
    "LayerNormalization": _layer_norm,
    "LpNormalization": _lp_norm,
    "MatMul": lambda call: ops.matmul(*call.tensors),
    "MeanVarianceNormalization": _mean_variance_norm,
}

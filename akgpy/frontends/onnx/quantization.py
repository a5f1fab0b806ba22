"""Integers that stand for real numbers, by a scale and a zero point."""

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.onnx.call import Call, Rule, widened
from akgpy.frontends.onnx.networks import per_channel
from akgpy.frontends.onnx.shapes import along, unsqueezed
from akgpy.frontends.onnx.weights import dtype_of
from akgpy.frontends.onnx.windows import biased, convolved
from akgpy.ir import dtypes
from akgpy.ir.dtypes import FLOAT32, INT32, DType
from akgpy.ir.expr import Expr, apply, where
from akgpy.ir.graph import Tensor
from akgpy.ir.reducers import MAX, MIN
from akgpy.ops import patterns

_BYTE = dtypes.as_dtype("uint8")


def saturated(value: Expr, dtype: DType) -> Expr:
    """The nearest integer that ``dtype`` holds. NaN gives the lowest."""
    low, high = dtypes.extremes(dtype)
    return where(value > low, apply("min", apply("rint", value), high), low).astype(dtype)


def _quantized(x: Tensor, zero: Tensor) -> Tensor:
    if dtypes.kind(zero.dtype) not in "iu":
        raise AkgError(f"it cannot quantize to {zero.dtype}")
    return ops.pointwise(
        lambda x, z: saturated(apply("rint", x) + z.astype(x.dtype), z.dtype), widened(x), zero
    )


def _spread(call: Call, k: int) -> Tensor | None:
    """A scale or zero point for the whole tensor, an axis or blocks of one, so that it broadcasts."""
    x, given, block = call.x, call.optional(k), call["block_size"] or 0
    if given is None or given.size == 1:
        return call.scalar(k)
    if call["axis"] is None:
        return call.tensor(k, shape=())
    axis = call.axis(x.ndim)
    if block < 1:
        return unsqueezed(call.tensor(k, shape=[x.shape[axis]]), range(1, x.ndim - axis))
    blocks = call.tensor(k, shape=[-(-n // block) if a == axis else n for a, n in enumerate(x.shape)])
    return along(patterns.repeat(blocks, block, axis), axis, range(x.shape[axis]))


def _quantize(call: Call) -> Tensor:
    scale, stated = _spread(call, 1), dtype_of(call["output_dtype"]) if call["output_dtype"] else _BYTE
    assert scale is not None
    precision = dtype_of(call["precision"]) if call["precision"] else scale.dtype
    precision = precision if dtypes.kind(precision) == "f" else FLOAT32
    ratio = ops.elementwise("div", ops.cast(call.x, precision), ops.cast(scale, precision))
    return _quantized(ops.cast(ratio, precision), _spread(call, 2) or ops.full((), 0, stated))


def _shifted(x: Tensor, zero: Tensor | None) -> Tensor:
    x = ops.cast(x, INT32)
    return x if zero is None else ops.elementwise("sub", x, ops.broadcast_to(ops.cast(zero, INT32), x.shape))


def _dequantize(call: Call) -> Tensor:
    scale = _spread(call, 1)
    assert scale is not None
    real = ops.elementwise("mul", ops.cast(_shifted(call.x, _spread(call, 2)), FLOAT32), widened(scale))
    return ops.cast(real, dtype_of(call["output_dtype"]) if call["output_dtype"] else scale.dtype)


def _quantize_dynamically(call: Call) -> list[Tensor]:
    x = call.x if call.x.size else ops.full((), 0, FLOAT32)
    low, high = (ops.reduce(x, reducer, range(x.ndim)) for reducer in (MIN, MAX))
    span = ops.pointwise(lambda low, high: apply("max", high, 0) - apply("min", low, 0), low, high)
    scale = ops.pointwise(lambda span: where(span.equals(0), 1, span / 255), span)
    zero = ops.pointwise(lambda low, scale: saturated(-apply("min", low, 0) / scale, _BYTE), low, scale)
    return [_quantized(ops.elementwise("div", call.x, scale), zero), scale, zero]


def _per_row(call: Call, k: int) -> Tensor | None:
    """A parameter of a product's left factor. As a vector it has a number for each row."""
    given = call.optional(k)
    return unsqueezed(given, [1]) if given and given.ndim == 1 and given.size > 1 else _per_column(call, k)


def _per_column(call: Call, k: int) -> Tensor | None:
    given = call.optional(k)
    return call.scalar(k) if given and given.size == 1 else given


def _product(call: Call, a: int, a_zero: int, b: int, b_zero: int) -> Tensor:
    left, right = (
        _shifted(call.tensor(a), _per_row(call, a_zero)),
        _shifted(call.tensor(b), _per_column(call, b_zero)),
    )
    return ops.matmul(left, right)


def _convolution(call: Call, x: int, x_zero: int, w: int, w_zero: int) -> Tensor:
    weights, zero = call.tensor(w, least_rank=3), _per_column(call, w_zero)
    zero = zero and ops.reshape(zero, (zero.size, *[1] * (weights.ndim - 1)))
    return convolved(call, _shifted(call.tensor(x, least_rank=3), call.scalar(x_zero)), _shifted(weights, zero))


def _requantized(call: Call, sums: Tensor, left: Tensor | None, right: Tensor | None) -> Tensor:
    scale, zero = call.scalar(6), call.scalar(7)
    assert left and right and scale and zero
    factor = ops.pointwise(lambda a, b, y: a * b / y, *map(widened, (left, right, scale)))
    return _quantized(
        ops.elementwise("mul", ops.cast(sums, FLOAT32), ops.broadcast_to(factor, sums.shape)), zero
    )


def _linear_convolution(call: Call) -> Tensor:
    sums, scale = biased(_convolution(call, 0, 2, 3, 5), call, 8), call.tensor(4)
    return _requantized(call, sums, call.scalar(1), per_channel(scale, sums))


RULES: dict[str, Rule] = {
    "ConvInteger": lambda call: _convolution(call, 0, 2, 1, 3),
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _quantize_dynamically,
    "MatMulInteger": lambda call: _product(call, 0, 2, 1, 3),
    "QLinearConv": _linear_convolution,
    "QLinearMatMul": lambda call: _requantized(
        call, _product(call, 0, 2, 3, 5), _per_row(call, 1), _per_column(call, 4)
    ),
    "QuantizeLinear": _quantize,
}

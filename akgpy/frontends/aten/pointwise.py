"""Operators that work element by element."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch._inductor import inductor_prims

from akgpy import ops
from akgpy.frontends.aten.rules import (
    Call,
    applied,
    aten,
    converted,
    dtype_of,
    fitting,
    prims,
    rule,
    truth,
    working,
)
from akgpy.ir import dtypes
from akgpy.ir.dtypes import BOOL, DType
from akgpy.ir.expr import Const, Expr, apply, cast, required, where
from akgpy.ir.graph import Tensor
from akgpy.ops import scalars, special


def mapped(call: Call, function: Callable[..., Expr], *operands: Any) -> Tensor:
    """``function`` of the operands' elements, in the type that the result is computed in."""
    return applied(function, working(call.dtype), *operands)


def by_element(function: Callable[..., Expr], *operators: Any) -> None:
    rule(*operators)(lambda call, *operands: mapped(call, function, *operands))


def _by_rounded_element(function: Callable[..., Expr], operator: Any) -> None:
    """Beside a half float, a number is rounded to that too."""
    rule(operator)(lambda call, *operands: applied(function, call.dtype, *operands))


def _add(a: Expr, b: Expr) -> Expr:
    return a | b if a.dtype == BOOL else a + b


def _multiply(a: Expr, b: Expr) -> Expr:
    return a & b if a.dtype == BOOL else a * b


def _rounding(primitive: str, x: Expr) -> Expr:
    return apply(primitive, x) if dtypes.kind(x.dtype) == "f" else x


def _sign(x: Expr) -> Expr:
    """That of NaN is 0."""
    return x if x.dtype == BOOL else cast(x > 0, x.dtype) - cast(x < 0, x.dtype)


def _divisor(b: Expr) -> Expr:
    return b if dtypes.kind(b.dtype) in "fc" else required(~b.equals(0), b, "an integer is divided by zero")


def _truncated_quotient(a: Expr, b: Expr) -> Expr:
    return apply("trunc", a / b) if dtypes.kind(a.dtype) == "f" else (a - apply("fmod", a, b)) // b


def _remainder(a: Expr, b: Expr) -> Expr:
    """Unlike Python's, a zero keeps the sign of the dividend."""
    if dtypes.kind(a.dtype) != "f":
        return a % _divisor(b)
    rest = apply("fmod", a, b)
    return where(~rest.equals(0) & ((b < 0) ^ (rest < 0)), rest + b, rest)


def _power(base: Expr, exponent: Expr) -> Expr:
    """An integer to a negative power is truncated."""
    if dtypes.kind(base.dtype) != "i" or (isinstance(exponent, Const) and exponent.value >= 0):
        return scalars.power(base, exponent)
    inverse = where(abs(base).equals(1), where((exponent & 1).equals(1), base, 1), 0)
    return where(exponent < 0, inverse, base ** apply("max", exponent, 0))


def _lerp(start: Expr, end: Expr, weight: Expr) -> Expr:
    return where(abs(weight) < 0.5, start + weight * (end - start), end - (end - start) * (1 - weight))


for _name in ("asin", "acos", "atan", "asinh", "acosh", "atanh", "atan2", "hypot"):
    by_element(functools.partial(apply, _name), getattr(aten, _name).default)
for _name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "erf", "erfc", "sigmoid", "neg"):
    by_element(functools.partial(apply, _name), getattr(aten, _name).default)
for _name in ("floor", "ceil", "trunc"):
    by_element(functools.partial(_rounding, _name), getattr(aten, _name).default)
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    by_element(getattr(scalars, _name), getattr(aten, _name).default)
for _name in ("and", "or", "xor", "not"):
    by_element(functools.partial(apply, _name), getattr(aten, f"bitwise_{_name}"))
    rule(getattr(aten, f"logical_{_name}"))(
        lambda _, *operands, primitive=_name: ops.elementwise(primitive, *map(truth, operands))
    )
by_element(_multiply, aten.mul.Tensor, aten.mul.Scalar)
by_element(lambda a, b: a / b, aten.div.Tensor, aten.div.Scalar, aten.true_divide)
by_element(lambda x: 1 / x, aten.reciprocal)
by_element(lambda x: 1 / apply("sqrt", x), aten.rsqrt)
by_element(lambda x: apply("max", 0, x), aten.relu)
by_element(lambda x: x * apply("sigmoid", x), aten.silu)
by_element(functools.partial(apply, "max"), aten.maximum)
by_element(functools.partial(apply, "min"), aten.minimum)
by_element(_power, aten.pow.Tensor_Scalar, aten.pow.Tensor_Tensor, aten.pow.Scalar)
by_element(lambda a, b, c: _add(_multiply(a, b), c), inductor_prims.fma)  # Dynamo writes it for addcmul_
by_element(special.log_gamma, aten.lgamma.default)
by_element(special.digamma, aten.digamma)
by_element(special.inverse_erf, aten.erfinv)
by_element(special.normal_quantile, aten.special_ndtri)
by_element(special.scaled_erfc, aten.special_erfcx)
by_element(_sign, aten.sign)
by_element(_lerp, aten.lerp)
by_element(lambda a, b: scalars.floor_divide(a, _divisor(b)), aten.floor_divide)
by_element(functools.partial(_rounding, "rint"), aten.round.default)
by_element(functools.partial(apply, "copysign"), aten.copysign)
by_element(functools.partial(apply, "shl"), aten.bitwise_left_shift, aten.__lshift__)
by_element(functools.partial(apply, "shr"), aten.bitwise_right_shift, aten.__rshift__)
by_element(scalars.fmax, aten.fmax)
by_element(scalars.fmin, aten.fmin)
by_element(scalars.conjugate, aten._conj_physical, aten.conj_physical)
by_element(scalars.logaddexp, aten.logaddexp)
by_element(functools.partial(scalars.logaddexp, base=2), aten.logaddexp2)
_by_rounded_element(functools.partial(apply, "nextafter"), aten.nextafter)
_by_rounded_element(_remainder, aten.remainder)
_by_rounded_element(lambda a, b: apply("fmod", a, _divisor(b)), aten.fmod)
rule(aten.complex)(lambda _, real, imaginary: ops.elementwise("complex", real, imaginary))
rule(aten.polar)(
    lambda _, *parts: ops.pointwise(
        lambda r, a: apply("complex", r * scalars.cos(a), r * scalars.sin(a)), *parts
    )
)

_QUOTIENTS = {None: Expr.__truediv__, "floor": scalars.floor_divide, "trunc": _truncated_quotient}


@rule(aten.div.Tensor_mode, aten.div.Scalar_mode)
def _quotient(call: Call, a: Any, b: Any, rounding_mode: str | None) -> Tensor:
    if rounding_mode == "trunc" and dtypes.is_half(call.dtype) and isinstance(b, Tensor) and b.size > 1:
        return ops.elementwise("trunc", converted(mapped(call, Expr.__truediv__, a, b), call.dtype))
    return mapped(call, lambda a, b: _QUOTIENTS[rounding_mode](a, _divisor(b)), a, b)


@rule(aten.round.decimals)
def _round(call: Call, x: Tensor, decimals: int) -> Tensor:
    if decimals < 0:
        return mapped(call, lambda x, unit: apply("rint", x / unit) * unit, x, 10.0 ** min(-decimals, 308))
    return mapped(call, lambda x, unit: apply("rint", x * unit) / unit, x, 10.0 ** min(decimals, 308))


@rule(aten.ldexp.Tensor)
def _ldexp(call: Call, x: Tensor, exponent: Tensor) -> Tensor:
    if dtypes.kind(exponent.dtype) in "iu" and dtypes.kind(x.dtype) == "f":
        return ops.pointwise(scalars.ldexp, x, exponent)
    return mapped(call, lambda x, two, exponent: x * _power(two, exponent), x, 2, exponent)


@rule(aten.signbit)
def _signbit(_: Call, x: Tensor) -> Tensor:
    return ops.pointwise(scalars.signbit if dtypes.kind(x.dtype) == "f" else lambda x: x < 0, x)


@rule(aten.angle)
def _angle(call: Call, x: Tensor) -> Tensor:
    if dtypes.kind(x.dtype) == "c":
        return ops.pointwise(lambda z: apply("atan2", scalars.imag(z), scalars.real(z)), x)
    return mapped(call, lambda x: where(scalars.isnan(x), x, cast(x < 0, x.dtype) * math.pi), x)


@rule(aten.addcmul)
def _product_added(call: Call, x: Tensor, a: Tensor, b: Tensor, value: Any = 1) -> Tensor:
    return mapped(call, lambda x, a, b, k: x + k * a * b, x, a, b, value)


@rule(aten.addcdiv)
def _quotient_added(call: Call, x: Tensor, a: Tensor, b: Tensor, value: Any = 1) -> Tensor:
    return mapped(call, lambda x, a, b, k: x + k * a / b, x, a, b, value)


@rule(aten.hardtanh)
def _hardtanh(call: Call, x: Tensor, min_val: Any = -1, max_val: Any = 1) -> Tensor:
    return _clamp(call, x, min_val, max_val)


@rule(aten.abs)
def _abs(_: Call, x: Tensor) -> Tensor:
    return ops.elementwise("abs", x)


@rule(aten.add.Tensor, aten.add.Scalar)
def _sum(call: Call, a: Any, b: Any, alpha: Any = 1) -> Tensor:
    return mapped(call, lambda a, b, k: _add(a, _multiply(b, k)), a, b, alpha)


@rule(aten.sub.Tensor, aten.sub.Scalar)
def _difference(call: Call, a: Any, b: Any, alpha: Any = 1) -> Tensor:
    return mapped(call, lambda a, b, k: a - b * k, a, b, alpha)


@rule(aten.clamp, aten.clamp_min)
def _clamp(call: Call, x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    for primitive, bound in (("max", min), ("min", max)):
        x = (
            x
            if bound is None
            else mapped(call, functools.partial(apply, primitive), fitting(bound, call.dtype), x)
        )
    return x


rule(aten.clamp_max)(lambda call, x, bound: _clamp(call, x, None, bound))


@rule(aten.gelu)
def _gelu(call: Call, x: Tensor, approximate: str = "none") -> Tensor:
    return mapped(call, scalars.gelu if approximate == "none" else scalars.gelu_by_tanh, x)


def common_dtype(call: Call, *operands: Any) -> DType:
    """What the first two arguments are promoted to."""
    examples = (call.example(k) if isinstance(x, Tensor) else x for k, x in enumerate(operands))
    return dtype_of(torch.result_type(*examples))


def _compared(function: Callable[[Expr, Expr], Expr], call: Call, a: Any, b: Any) -> Tensor:
    return applied(function, common_dtype(call, a, b), a, b)


_COMPARISONS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "eq": Expr.equals,
    "ne": functools.partial(apply, "ne"),
    "lt": Expr.__lt__,
    "le": Expr.__le__,
    "gt": Expr.__gt__,
    "ge": Expr.__ge__,
}
for _name, _function in _COMPARISONS.items():
    rule(getattr(aten, _name).Tensor, getattr(aten, _name).Scalar)(functools.partial(_compared, _function))
rule(aten.isnan.default)(lambda _, x: ops.pointwise(scalars.isnan, x))
rule(aten.isinf.default)(lambda _, x: ops.pointwise(scalars.isinf, x))


@rule(aten.where.self)
def _where(call: Call, condition: Tensor, a: Any, b: Any) -> Tensor:
    return ops.pointwise(where, truth(condition), converted(a, call.dtype), converted(b, call.dtype))


@rule(aten._to_copy, prims.convert_element_type)
def _convert(call: Call, x: Tensor, *_: Any, **__: Any) -> Tensor:
    return converted(x, call.dtype)


@rule(aten.copy.default, aten.copy_.default)
def _copy(call: Call, _: Tensor, source: Any, non_blocking: bool = False) -> Tensor:
    return ops.broadcast_to(converted(source, call.dtype), call.shape)

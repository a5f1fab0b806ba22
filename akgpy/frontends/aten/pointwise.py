"""Operators that work element by element."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from akgpy import ops
from akgpy.frontends.aten.rules import Call, aten, converted, dtype_of, prims, rule, truth, working
from akgpy.ir import dtypes
from akgpy.ir.dtypes import BOOL
from akgpy.ir.expr import Expr, apply, where
from akgpy.ir.graph import Tensor
from akgpy.ops import scalars


def mapped(call: Call, function: Callable[..., Expr], *operands: Any) -> Tensor:
    """``function`` of the operands' elements, in the type that the result is computed in."""
    return ops.pointwise(function, *(converted(x, working(call.dtype)) for x in operands))


def by_element(function: Callable[..., Expr], *operators: Any) -> None:
    rule(*operators)(lambda call, *operands: mapped(call, function, *operands))


def _add(a: Expr, b: Expr) -> Expr:
    return a | b if a.dtype == BOOL else a + b


def _multiply(a: Expr, b: Expr) -> Expr:
    return a & b if a.dtype == BOOL else a * b


def _rounding(primitive: str, x: Expr) -> Expr:
    return apply(primitive, x) if dtypes.kind(x.dtype) == "f" else x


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
by_element(lambda a, b: a / b, aten.div.Tensor, aten.div.Scalar)
by_element(lambda x: 1 / x, aten.reciprocal)
by_element(lambda x: 1 / apply("sqrt", x), aten.rsqrt)
by_element(lambda x: apply("max", 0, x), aten.relu)
by_element(lambda x: x * apply("sigmoid", x), aten.silu)
by_element(functools.partial(apply, "max"), aten.maximum, aten.clamp_min)
by_element(functools.partial(apply, "min"), aten.minimum, aten.clamp_max)
by_element(scalars.power, aten.pow.Tensor_Scalar)


@rule(aten.abs)
def _abs(_: Call, x: Tensor) -> Tensor:
    return ops.elementwise("abs", x)


@rule(aten.add.Tensor, aten.add.Scalar)
def _sum(call: Call, a: Any, b: Any, alpha: Any = 1) -> Tensor:
    return mapped(call, lambda a, b, k: _add(a, _multiply(b, k)), a, b, alpha)


@rule(aten.sub.Tensor, aten.sub.Scalar)
def _difference(call: Call, a: Any, b: Any, alpha: Any = 1) -> Tensor:
    return mapped(call, lambda a, b, k: a - b * k, a, b, alpha)


@rule(aten.clamp)
def _clamp(call: Call, x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    for primitive, bound in (("max", min), ("min", max)):
        x = x if bound is None else mapped(call, functools.partial(apply, primitive), bound, x)
    return x


@rule(aten.gelu)
def _gelu(call: Call, x: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "none":
        return mapped(call, lambda x: x * 0.5 * (1 + apply("erf", x * math.sqrt(0.5))), x)
    slope = math.sqrt(8 / math.pi)  # (1 + tanh(u)) / 2 is the sigmoid of 2u
    return mapped(call, lambda x: x * apply("sigmoid", x * (slope + slope * 0.044715 * (x * x))), x)


def _compared(function: Callable[[Expr, Expr], Expr], call: Call, a: Any, b: Any) -> Tensor:
    common = dtype_of(torch.result_type(call.example(0), b if not isinstance(b, Tensor) else call.example(1)))
    return ops.pointwise(function, converted(a, common), converted(b, common))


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

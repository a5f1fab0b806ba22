"""Operators that work element by element."""

import functools
import math
import operator
from collections.abc import Callable

from akgpy import ops
from akgpy.frontends.onnx.call import Call, Rule, converted
from akgpy.frontends.onnx.folding import literal
from akgpy.frontends.onnx.weights import dtype_of
from akgpy.ir import dtypes, expr
from akgpy.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64
from akgpy.ir.expr import Expr, apply, where
from akgpy.ir.graph import Tensor
from akgpy.ops import scalars
from akgpy.ops.elements import broadcast_read, broadcast_shapes


def mapped(function: Callable[..., Expr], *operands: Tensor) -> Tensor:
    """Like ``ops.pointwise``, but ``function`` sees a literal as such, and can take a cheaper way for it."""
    return ops.compute(
        broadcast_shapes(*(x.shape for x in operands)),
        lambda *index: function(
            *(broadcast_read(x, index) if (n := literal(x)) is None else n for x in operands)
        ),
    )


def _plain(function: Callable[..., Expr]) -> Rule:
    return lambda call: mapped(function, *call.tensors)


def _formula(function: Callable[..., Expr], *attributes: str) -> Rule:
    """``function`` takes the operands' elements, with half floats widened, and then these attributes."""
    return lambda call: mapped(
        scalars.widened(lambda *values: function(*values, *(call[name] for name in attributes))), *call.tensors
    )


def _chain(primitive: str) -> Callable[..., Expr]:
    return lambda *values: functools.reduce(functools.partial(apply, primitive), values)


def quotient(a: Expr, b: Expr) -> Expr:
    """Integers round towards zero."""
    if dtypes.kind(a.dtype) == "i":
        return (a - apply("fmod", a, b)) // b
    return a // b if dtypes.kind(a.dtype) == "u" else a / b


def _power(base: Expr, exponent: Expr) -> Expr:
    if dtypes.kind(base.dtype) == "f":
        wide = FLOAT64 if FLOAT64 in (base.dtype, exponent.dtype) else FLOAT32
        return scalars.power(base.astype(wide), exponent.astype(wide)).astype(base.dtype)
    if dtypes.kind(exponent.dtype) == "f":
        return (base.astype(FLOAT64) ** exponent.astype(FLOAT64)).astype(base.dtype)
    a, n = base.astype(INT64), exponent.astype(INT64)
    return where(n < 0, where(abs(a).equals(1), a ** (n & 1), 0), a**n).astype(base.dtype)


def _clip(call: Call) -> Tensor:
    x = call.x
    for k, name, primitive in ((1, "min", "max"), (2, "max", "min")):
        limit = call.scalar(k) if call[name] is None else ops.full((), call[name], x.dtype)
        if limit is not None:
            x = mapped(lambda value, bound, how=primitive: apply(how, bound, value), x, limit)
    return x


def hard_sigmoid(x: Expr, alpha: float, beta: float) -> Expr:
    return apply("max", 0, apply("min", 1, x * alpha + beta))


def softplus(x: Expr) -> Expr:
    return -scalars.log_sigmoid(-x)


def elu(x: Expr, alpha: float) -> Expr:
    return where(x < 0, apply("expm1", x) * alpha, x)


def leaky_relu(x: Expr, slope: Expr | float) -> Expr:
    return where(x < 0, x * slope, x)


def _gelu(call: Call) -> Tensor:
    is_exact = call.choice("approximate", ("none", "tanh")) == "none"
    return mapped(scalars.widened(scalars.gelu if is_exact else scalars.gelu_by_tanh), call.x)


def _is_infinite(call: Call) -> Tensor:
    below, above = (expr.const(bool(call[f"detect_{side}"]), BOOL) for side in ("negative", "positive"))
    return mapped(lambda x: (x.equals(-math.inf) & below) | (x.equals(math.inf) & above), call.x)


def _shift(call: Call) -> Tensor:
    is_left = call.choice("direction", ("LEFT", "RIGHT")) == "LEFT"
    return ops.elementwise("shl" if is_left else "shr", *call.tensors)


def _bit_cast(call: Call) -> Tensor:
    x, target = ops.cast(call.x, "uint8" if call.x.dtype == BOOL else call.x.dtype), dtype_of(call["to"])
    if target == BOOL and x.dtype.itemsize == 1:
        return ops.cast(x, BOOL)
    return ops.pointwise(lambda value: expr.bitcast(value, target), x)


def _parametric_relu(call: Call) -> Tensor:
    return mapped(leaky_relu, call.x, ops.broadcast_to(call.tensor(1), call.x.shape))


_SAME_NAME = (
    "Abs Acos Acosh Add And Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor Log1p Mul Neg Not Or "
    "Sigmoid Sin Sinh Sqrt Sub Tan Tanh Xor"
)
_PRIMITIVES = {
    **{name: name.lower() for name in _SAME_NAME.split()},
    **{f"Bitwise{name}": name.lower() for name in ("And", "Not", "Or", "Xor")},
    "Equal": "eq",
    "Less": "lt",
    "LessOrEqual": "le",
    "Round": "rint",
}

RULES: dict[str, Rule] = {
    **{name: _plain(functools.partial(apply, primitive)) for name, primitive in _PRIMITIVES.items()},
    "BitCast": _bit_cast,
    "BitShift": _shift,
    "Cast": lambda call: converted(call.x, dtype_of(call["to"])),
    "CastLike": lambda call: converted(call.x, call.tensor(1).dtype),
    "Celu": _formula(lambda x, alpha: where(x < 0, apply("expm1", x / alpha) * alpha, x), "alpha"),
    "Clip": _clip,
    "Div": _plain(quotient),
    "Elu": _formula(elu, "alpha"),
    "Gelu": _gelu,
    "Greater": _plain(operator.gt),
    "GreaterOrEqual": _plain(operator.ge),
    "HardSigmoid": _formula(hard_sigmoid, "alpha", "beta"),
    "HardSwish": _formula(lambda x: x * hard_sigmoid(x, 1 / 6, 0.5)),
    "IsInf": _is_infinite,
    "IsNaN": _plain(scalars.isnan),
    "LeakyRelu": _formula(leaky_relu, "alpha"),
    "Max": _plain(_chain("max")),
    "Mean": _formula(lambda *values: _chain("add")(*values) / len(values)),
    "Min": _plain(_chain("min")),
    "Mod": _formula(lambda a, b, fmod: apply("fmod", a, b) if fmod else scalars.remainder(a, b), "fmod"),
    "PRelu": _parametric_relu,
    "Pow": _plain(_power),
    "Reciprocal": _plain(lambda x: 1 / x),
    "Relu": _plain(lambda x: apply("max", 0, x)),
    "Selu": _formula(lambda x, alpha, gamma: elu(x, alpha) * gamma, "alpha", "gamma"),
    "Sign": _plain(scalars.sign),
    "Softplus": _formula(softplus),
    "Sum": _plain(_chain("add")),
    "Where": _plain(where),
}

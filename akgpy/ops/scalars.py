"""Scalar functions that are composed of primitives, with NumPy's results at zeros, infinities and NaN."""

import math
from collections.abc import Callable

import numpy as np

from akgpy.errors import AkgError
from akgpy.ir import dtypes, expr
from akgpy.ir.dtypes import BOOL, FLOAT32, FLOAT64
from akgpy.ir.expr import Const, Expr, apply, cast, const, where

#: The largest constant exponent that is multiplied out. ``x**n`` is then within n/2 + 1 ulp or so.
LARGEST_MULTIPLIED_EXPONENT = 16


def _kind(x: Expr) -> str:
    return dtypes.kind(x.dtype)


def widened(function: Callable[..., Expr]) -> Callable[..., Expr]:
    """``function`` with half floats taken as float32, so that its constants keep their digits."""

    def wide(*values: Expr) -> Expr:
        if not dtypes.is_half(values[0].dtype):
            return function(*values)
        return cast(function(*(cast(x, FLOAT32) for x in values)), values[0].dtype)

    return wide


def real(z: Expr) -> Expr:
    return apply("real", z) if _kind(z) == "c" else z


def imag(z: Expr) -> Expr:
    return apply("imag", z) if _kind(z) == "c" else const(0, z.dtype)


def conjugate(z: Expr) -> Expr:
    return apply("complex", real(z), -imag(z)) if _kind(z) == "c" else z


def times_i(z: Expr) -> Expr:
    return apply("complex", -imag(z), real(z))


def squared_magnitude(z: Expr) -> Expr:
    return real(z) * real(z) + imag(z) * imag(z) if _kind(z) == "c" else z * z


def isnan(x: Expr) -> Expr:
    return apply("ne", x, x) if _kind(x) in "fc" else const(False, BOOL)


def isinf(x: Expr) -> Expr:
    if _kind(x) == "c":
        return isinf(real(x)) | isinf(imag(x))
    return abs(x).equals(math.inf) if _kind(x) == "f" else const(False, BOOL)


def isfinite(x: Expr) -> Expr:
    if _kind(x) == "c":
        return isfinite(real(x)) & isfinite(imag(x))
    return abs(x) < math.inf if _kind(x) == "f" else const(True, BOOL)


def signbit(x: Expr) -> Expr:
    return apply("copysign", const(1, x.dtype), x) < 0


def sign(x: Expr) -> Expr:
    zero, one = const(0, x.dtype), const(1, x.dtype)
    if _kind(x) == "c":
        return where(x.equals(0), zero, apply("complex", real(x) / abs(x), imag(x) / abs(x)))
    if _kind(x) == "u":
        return apply("min", x, one)
    return where(x > 0, one, where(x < 0, -one, where(isnan(x), x, zero)))


def heaviside(x: Expr, at_zero: Expr) -> Expr:
    return where(x.equals(0), at_zero, where(isnan(x), x, cast(x > 0, x.dtype)))


def fmax(a: Expr, b: Expr) -> Expr:
    """The larger value, where a NaN counts as missing."""
    return where((a >= b) | isnan(b), a, b)


def fmin(a: Expr, b: Expr) -> Expr:
    return where((a <= b) | isnan(b), a, b)


def _truncated_remainder(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """C's remainder, and whether its sign is the opposite of the floored one's."""
    rest = apply("fmod", a, b)
    return rest, ~rest.equals(0) & ((b < 0) ^ (rest < 0))


def remainder(a: Expr, b: Expr) -> Expr:
    """Python's ``a % b``: the sign is the divisor's."""
    if _kind(a) != "f":
        return a % b
    rest, opposite = _truncated_remainder(a, b)
    return where(rest.equals(0), apply("copysign", rest, b), where(opposite, rest + b, rest))


def floor_divide(a: Expr, b: Expr) -> Expr:
    """Python's ``a // b``. For floats that is not ``floor(a / b)``: ``1 // 0.1`` is 9."""
    if _kind(a) != "f":
        return a // b
    rest, opposite = _truncated_remainder(a, b)
    quotient = (a - rest) / b - cast(opposite, a.dtype)
    below = apply("floor", quotient)
    nearest = where(quotient - below > 0.5, below + 1, below)
    return where(b.equals(0), a / b, where(quotient.equals(0), apply("copysign", quotient, a / b), nearest))


def logaddexp(a: Expr, b: Expr, base: float = math.e) -> Expr:
    unit = math.log(base)
    gap = where(a.equals(b), 0, abs(a - b))  # equal infinities would give NaN
    return apply("max", a, b) + apply("log1p", apply("exp", -gap * unit)) * (1 / unit)


def power(base: Expr, exponent: Expr) -> Expr:
    """``base ** exponent``. A small constant exponent, whole or half, becomes products and a root."""
    if isinstance(exponent, Const) and complex(exponent.value).imag == 0:
        cheap = _constant_power(base, complex(exponent.value).real)
        if cheap is not None:
            return cheap
    if _kind(base) == "c":
        at_zero = cast(exponent.equals(0), base.dtype)
        return where(base.equals(0), at_zero, apply("exp", exponent * apply("log", base)))
    if _kind(base) == "i":
        limit = min(int(np.iinfo(base.dtype).max) + 1, 2**63 - 1)
        exponent = cast(expr.position(expr.loaded(exponent, limit, noun="exponent")), base.dtype)
    return base**exponent


def _constant_power(base: Expr, exponent: float) -> Expr | None:
    if exponent < 0 and _kind(base) == "i":
        raise AkgError("an integer cannot be raised to a negative integer power; convert it to a float first")
    if not abs(exponent) <= LARGEST_MULTIPLIED_EXPONENT or exponent % 0.5:
        return None
    if exponent == 0.5:
        return apply("sqrt", base)
    product = None
    if exponent % 1:
        if _kind(base) == "c":
            return None
        base = where(base.equals(-math.inf), math.inf, base + 0.0)  # pow drops the sign of -inf and -0
        product = apply("sqrt", base)
    count = int(abs(exponent))
    while count:
        if count % 2:
            product = base if product is None else product * base
        base, count = base * base, count // 2
    if product is None:
        return const(1, base.dtype)
    return 1 / product if exponent < 0 else product


def sinh(z: Expr) -> Expr:
    if _kind(z) != "c":
        return apply("sinh", z)
    x, y = real(z), imag(z)
    return apply("complex", apply("sinh", x) * apply("cos", y), apply("cosh", x) * apply("sin", y))


def cosh(z: Expr) -> Expr:
    if _kind(z) != "c":
        return apply("cosh", z)
    x, y = real(z), imag(z)
    return apply("complex", apply("cosh", x) * apply("cos", y), apply("sinh", x) * apply("sin", y))


def tanh(z: Expr) -> Expr:
    if _kind(z) != "c":
        return apply("tanh", z)
    h, t, c = apply("tanh", real(z)), apply("tan", imag(z)), apply("cosh", real(z))
    scale = 1 + (h * t) * (h * t)
    return apply("complex", h * (1 + t * t) / scale, t / (c * c) / scale)


def sin(z: Expr) -> Expr:
    return -times_i(sinh(times_i(z))) if _kind(z) == "c" else apply("sin", z)


def cos(z: Expr) -> Expr:
    return cosh(times_i(z)) if _kind(z) == "c" else apply("cos", z)


def tan(z: Expr) -> Expr:
    return -times_i(tanh(times_i(z))) if _kind(z) == "c" else apply("tan", z)


def ldexp(x: Expr, exponent: Expr) -> Expr:
    """``x * 2**exponent``, in three float64 steps so that no factor overflows."""
    count = apply("min", apply("max", cast(exponent, FLOAT64), -2200), 2200)
    third, one = apply("trunc", count / 3), const(1, FLOAT64)
    step = apply("scale", one, third)
    return cast(cast(x, FLOAT64) * step * step * apply("scale", one, count - 2 * third), x.dtype)


def logit(p: Expr) -> Expr:
    """``log(p / (1 - p))``, which loses its digits near one half unless it is written as an atanh."""
    return where(abs(p - 0.5) < 0.25, 2 * apply("atanh", 2 * p - 1), apply("log", p / (1 - p)))


def gelu(x: Expr) -> Expr:
    return x * 0.5 * (1 + apply("erf", x * math.sqrt(0.5)))


def gelu_by_tanh(x: Expr) -> Expr:
    slope = math.sqrt(8 / math.pi)  # (1 + tanh(u)) / 2 is the sigmoid of 2u
    return x * apply("sigmoid", x * (slope + slope * 0.044715 * (x * x)))


def log_sigmoid(x: Expr) -> Expr:
    return apply("min", x, 0) - apply("log1p", apply("exp", -abs(x)))


def times_log(x: Expr, y: Expr, logarithm: str = "log") -> Expr:
    """``x * log(y)``, and 0 where x is 0."""
    return where(x.equals(0) & ~isnan(y), 0, x * apply(logarithm, y))

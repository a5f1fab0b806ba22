"""Special functions that are composed of primitives. All are computed in float64."""

import functools
import math
from collections.abc import Callable, Sequence

from akgpy.ir.dtypes import FLOAT64
from akgpy.ir.expr import Expr, apply, cast, const, where

_SHIFT = 10  # from here on, the asymptotic series are as exact as float64
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # the numbers 2, 4, ...
_ROOT_OF_PI = math.sqrt(math.pi)


def _in_float64(function: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    return functools.wraps(function)(lambda x: cast(function(cast(x, FLOAT64)), x.dtype))


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The constant term comes first."""
    total: Expr = const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def _angle(x: Expr) -> Expr:
    """``pi * x``, less a multiple of pi."""
    return (x - apply("rint", x)) * math.pi


@_in_float64
def log_gamma(x: Expr) -> Expr:
    """Stirling's series after a shift, and Euler's reflection below 0."""
    z = abs(x)
    is_small = z < _SHIFT
    y = where(is_small, z + _SHIFT, z)
    series = _polynomial(1 / (y * y), [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]) / y
    rising = where(is_small, functools.reduce(lambda p, k: p * (z + k), range(1, _SHIFT), z), 1)
    value = (y - 0.5) * (apply("log", y) - 1) + (math.log(math.tau) - 1) / 2 + series - apply("log", rising)
    mirrored = math.log(math.pi) - apply("log", z) - apply("log", abs(apply("sin", _angle(x)))) - value
    value = where(x.equals(1) | x.equals(2), 0, where(x < 0, mirrored, value))
    return where(z.equals(math.inf), z, value)


@_in_float64
def digamma(x: Expr) -> Expr:
    z = where(x < 0, 1 - x, x)
    y = z + _SHIFT
    series = _polynomial(1 / (y * y), [0, *(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))])
    value = functools.reduce(lambda v, k: v - 1 / (z + k), range(1, _SHIFT), apply("log", y) - 0.5 / y - series)
    mirror = where(_angle(x).equals(0), math.nan, math.pi / apply("tan", _angle(x)))
    return value - 1 / z - where(x < 0, mirror, 0)


@_in_float64
def scaled_erfc(x: Expr) -> Expr:
    """``exp(x * x) * erfc(x)``."""
    series = _polynomial(-0.5 / (x * x), [math.prod(range(1, 2 * k, 2)) for k in range(9)])
    return where(x > 15, series / _ROOT_OF_PI / x, apply("exp", x * x) * apply("erfc", x))


def _root(inner: Expr, outer: Expr) -> Expr:
    """The w with ``erf(w) = inner`` and ``erfc(w) = outer``, of which the smaller one is exact.

    Two of Halley's steps improve formula 26.2.23 of Abramowitz and Stegun's handbook.
    """
    t = apply("sqrt", (math.log(2) - apply("log", outer)) * 2)
    guess = t - _polynomial(t, (2.515517, 0.802853, 0.010328)) / _polynomial(
        t, (1, 1.432788, 0.189269, 0.001308)
    )
    w = where(inner < 0.01, inner * (_ROOT_OF_PI / 2), guess * math.sqrt(0.5))
    for _ in range(2):
        excess = where(inner < 0.5, apply("erf", w) - inner, outer - apply("erfc", w))
        step = excess / apply("exp", -w * w) * (_ROOT_OF_PI / 2)
        w = w - step / (1 + w * step)
    return where(outer.equals(0), math.inf, w)


@_in_float64
def inverse_erf(y: Expr) -> Expr:
    return apply("copysign", _root(abs(y), 1 - abs(y)), y)


@_in_float64
def normal_quantile(p: Expr) -> Expr:
    w = _root(abs(2 * p - 1), 2 * apply("min", p, 1 - p))
    return apply("copysign", w * math.sqrt(2), p - 0.5)

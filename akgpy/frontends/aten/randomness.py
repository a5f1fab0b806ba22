"""Random numbers. ``spellings`` writes the other distributions in terms of these."""

import math
from typing import Any

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.aten.rules import Call, aten, converted, number, rule, widened
from akgpy.ir import dtypes, expr
from akgpy.ir.affine import Affine
from akgpy.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64
from akgpy.ir.expr import Expr, required
from akgpy.ir.graph import Tensor
from akgpy.ir.reducers import SUM
from akgpy.ops import indexing, randomness, scalars, scans, sorting


def _stream(call: Call) -> tuple[Tensor, int]:
    if call.node.kwargs.get("generator") is not None:
        raise AkgError("it draws from a generator of its own")
    return call.random()


@rule(aten.rand.default)
def _uniform(call: Call, *_: Any, **__: Any) -> Tensor:
    return randomness.uniform(*_stream(call), call.shape, call.dtype)


@rule(aten.randn.default)
def _normal(call: Call, *_: Any, **__: Any) -> Tensor:
    return randomness.normal(*_stream(call), call.shape, call.dtype)


@rule(aten.randint.low)
def _integers(call: Call, low: int, high: int, *_: Any, **__: Any) -> Tensor:
    least, most = (0, 1) if call.dtype == BOOL else dtypes.extremes(dtypes.real_part(call.dtype))
    if not least <= low < high <= most + 1:
        raise AkgError(f"{call.dtype} has no range from {low} up to {high}")
    bits = randomness.bits(*_stream(call), call.shape)
    return ops.pointwise(lambda drawn: (drawn % (high - low)).astype(INT64) + low, bits)


rule(aten.randint.default)(lambda call, high, *_, **__: _integers(call, 0, high))


@rule(aten.randperm.default)
def _permutation(call: Call, *_: Any, **__: Any) -> Tensor:
    return sorting.argsort(converted(randomness.bits(*_stream(call), call.shape), INT64), 0)


@rule(aten.native_dropout)
def _dropout(call: Call, x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False or p == 0:
        return x, ops.full(x.shape, True, BOOL)
    kept = ops.pointwise(lambda drawn: drawn >= p, randomness.uniform(*_stream(call), x.shape, FLOAT32))
    gain = 0 if p == 1 else 1 / (1 - p)
    return ops.pointwise(lambda x, kept: x * (kept.astype(x.dtype) * gain), widened(x), kept), kept


@rule(aten.bernoulli)
def _bernoulli(call: Call, x: Tensor, p: Any = None, **_: Any) -> Tensor:
    chances = x if p is None else p
    dtype = FLOAT64 if getattr(chances, "dtype", None) == FLOAT64 else FLOAT32

    def element(drawn: Expr, chance: Expr) -> Expr:
        return required((chance >= 0) & (chance <= 1), drawn < chance, "a probability must be from 0 to 1")

    if not isinstance(chances, Tensor) and not 0 <= chances <= 1:
        raise AkgError("a probability must be from 0 to 1")
    drawn = randomness.uniform(*_stream(call), call.shape, dtype)
    if isinstance(chances, Tensor):
        return ops.pointwise(element, drawn, converted(chances, dtype))
    return ops.pointwise(lambda drawn: drawn < number(chances, dtype), drawn)


@rule(aten.multinomial)
def _multinomial(call: Call, weights: Tensor, count: int, replacement: bool = False, **_: Any) -> Tensor:
    def checked(weight: Expr) -> Expr:
        return required(scalars.isfinite(weight) & (weight >= 0), weight, "a weight is negative, inf or NaN")

    weights = ops.pointwise(checked, converted(weights, FLOAT64))
    totals = ops.reduce(weights, SUM, [-1], keepdims=True)
    shares = ops.pointwise(
        lambda w, total: w / required(total > 0, total, "all weights are 0"), weights, totals
    )
    if not replacement or count == 1:  # a race between exponential variables
        drawn = randomness.uniform(*_stream(call), weights.shape, FLOAT64)
        speeds = ops.pointwise(lambda share, u: share / -expr.apply("log", u), shares, drawn)
        return sorting.top_k(speeds, count, -1)[1]
    ends, drawn = scans.scan(shares, "add", -1), randomness.uniform(*_stream(call), call.shape, FLOAT64)

    def place(*index: Affine) -> Expr:
        return drawn[index] * ends[(*index[:-1], weights.shape[-1] - 1)] * math.nextafter(1, 0)

    return indexing.search(ends, ops.compute(call.shape, place), right=True)

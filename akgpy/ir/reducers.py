"""Reducers: identity, update, merge and finish.

A state is a tuple of scalar expressions. Since ``merge`` is associative and commutative up to
rounding, a reduction splits in the same way over lanes, tiles and threads.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from akgpy.errors import CompilerBugError
from akgpy.ir import dtypes
from akgpy.ir.dtypes import FLOAT64, INT64, DType
from akgpy.ir.expr import Apply, Expr, apply, cast, const, where

State = tuple[Expr, ...]

#: A loop's float sum takes this many terms before it hands them to its carrier. Most loops have fewer.
LONGEST_LOOP_RUN = 64


class Reducer(ABC):
    """``dtype`` is always that of the first value being reduced."""

    @abstractmethod
    def identity(self, dtype: DType) -> State:
        """The state of no values."""

    @abstractmethod
    def merge(self, a: State, b: State) -> State:
        """The state of the values of both."""

    def update(self, state: State, values: State) -> State:
        """The state after one more point."""
        return self.merge(state, values)

    def finish(self, state: State, dtype: DType) -> Expr:
        return state[0]

    def carrier(self, dtype: DType) -> Reducer:
        """The reducer that gathers the states of short blocks so that a long run stays accurate."""
        return self


@dataclass(frozen=True, slots=True)
class Fold(Reducer):
    """A reduction by one primitive: add, mul, min, max, and, or, xor."""

    primitive: str

    def identity(self, dtype: DType) -> State:
        if self.primitive == "and":
            return (~const(0, dtype),)
        if self.primitive in ("min", "max"):
            return (const(dtypes.extremes(dtype)[self.primitive == "min"], dtype),)
        return (const(int(self.primitive == "mul"), dtype),)

    def merge(self, a: State, b: State) -> State:
        return (apply(self.primitive, a[0], b[0]),)

    def update(self, state: State, values: State) -> State:
        (value,) = values
        if self._is_float_sum(value.dtype) and isinstance(value, Apply) and value.primitive == "mul":
            return (apply("fma", *value.args, state[0]),)
        return self.merge(state, values)

    def carrier(self, dtype: DType) -> Reducer:
        if not self._is_float_sum(dtype):
            return self
        return CompensatedSum() if dtype == FLOAT64 else WideSum()

    def _is_float_sum(self, dtype: DType) -> bool:
        return self.primitive == "add" and dtypes.kind(dtype) == "f"

    def __str__(self) -> str:
        return self.primitive


@dataclass(frozen=True, slots=True)
class ArgBest(Reducer):
    """The position of the first largest or smallest value, or of the first NaN.

    Its values are a number and its int64 position.
    """

    largest: bool

    def identity(self, dtype: DType) -> State:
        return const(dtypes.extremes(dtype)[not self.largest], dtype), const(2**63 - 1, INT64)

    def merge(self, a: State, b: State) -> State:
        (x, i), (y, j) = a, b
        better, tied = (y > x) if self.largest else (y < x), y.equals(x)
        if dtypes.kind(x.dtype) == "f":
            x_nan, y_nan = apply("ne", x, x), apply("ne", y, y)
            better, tied = better | (y_nan & ~x_nan), tied | (x_nan & y_nan)
        take = better | (tied & (j < i))
        return where(take, y, x), where(take, j, i)

    def finish(self, state: State, dtype: DType) -> Expr:
        return state[1]

    def __str__(self) -> str:
        return "argmax" if self.largest else "argmin"


@dataclass(frozen=True, slots=True)
class Least(Reducer):
    """The first value of a sort: the minimum of floats, which is NaN only if all are."""

    def identity(self, dtype: DType) -> State:
        return (const(math.nan, dtype),)

    def merge(self, a: State, b: State) -> State:
        return (where(a[0].equals(a[0]), where(b[0] < a[0], b[0], a[0]), b[0]),)

    def __str__(self) -> str:
        return "least"


@dataclass(frozen=True, slots=True)
class Ranked(Reducer):
    """The item of one rank in a stable sort along one axis. Its values are a key, an item and that rank.

    NaN is the largest key. The state is the best keys and their items, which is no scalar. So kernels never
    see it, and where chunks merge it, they sort two states laid end to end.
    """

    largest: bool  # comes first

    def identity(self, dtype: DType) -> State:
        raise CompilerBugError("a sort was not spelt out")

    def merge(self, a: State, b: State) -> State:
        raise CompilerBugError("a sort was not spelt out")

    def finish(self, state: State, dtype: DType) -> Expr:
        return state[1]

    def __str__(self) -> str:
        return "descending rank" if self.largest else "ascending rank"


@dataclass(frozen=True, slots=True)
class WideSum(Reducer):
    """A float32 sum kept in float64."""

    def identity(self, dtype: DType) -> State:
        return (const(0, FLOAT64),)

    def merge(self, a: State, b: State) -> State:
        return (a[0] + b[0],)

    def update(self, state: State, values: State) -> State:
        return (state[0] + cast(values[0], FLOAT64),)

    def finish(self, state: State, dtype: DType) -> Expr:
        return cast(state[0], dtype)


@dataclass(frozen=True, slots=True)
class CompensatedSum(Reducer):
    """A sum and the rounding errors made on the way to it, found exactly by Knuth's two-sum."""

    def identity(self, dtype: DType) -> State:
        return const(0, dtype), const(0, dtype)

    def merge(self, a: State, b: State) -> State:
        total = a[0] + b[0]
        from_b = total - a[0]
        error = (a[0] - (total - from_b)) + (b[0] - from_b)
        return total, a[1] + error + b[1]

    def update(self, state: State, values: State) -> State:
        return self.merge(state, (values[0], const(-0.0, values[0].dtype)))

    def finish(self, state: State, dtype: DType) -> Expr:
        total, error = state  # the error of an infinite sum is NaN, and means nothing
        return where(error.equals(error), total + error, total)


@dataclass(frozen=True, slots=True)
class SoftmaxSum(Reducer):
    """``sum(softmax(scores) * weights)``. Its values are a score and a weight.

    The state is the top score so far, and the sums of ``e`` and of ``e * weight`` for ``e = exp(score - top)``.
    """

    rounded: str = ""  # the half type to which ``e`` may be rounded before it meets a weight

    def identity(self, dtype: DType) -> State:
        return const(-math.inf, dtype), const(0, dtype), const(0, dtype)

    def below(self, score: Expr, top: Expr) -> Expr:
        """``score - top``, but minus infinity while all scores are masked."""
        return score - where(top.equals(-math.inf), 0, top)

    def relative(self, score: Expr, top: Expr) -> Expr:
        return apply("decay", self.below(score, top))

    def merge(self, a: State, b: State) -> State:
        top = apply("max", a[0], b[0])
        from_a, from_b = self.relative(a[0], top), self.relative(b[0], top)
        return top, a[1] * from_a + b[1] * from_b, a[2] * from_a + b[2] * from_b

    def update(self, state: State, values: State) -> State:
        score, weight = values
        own = self.relative(score, score)
        return self.merge(state, (score, own, own * weight))

    def finish(self, state: State, dtype: DType) -> Expr:
        return state[2] * (1 / state[1])

    def __str__(self) -> str:
        return "softmax sum" + f" in {self.rounded}" * bool(self.rounded)


@dataclass(frozen=True, slots=True)
class OfStates(Reducer):
    """Reduces the states of another reducer, and finishes as that does."""

    inner: Reducer

    def identity(self, dtype: DType) -> State:
        return self.inner.identity(dtype)

    def merge(self, a: State, b: State) -> State:
        return self.inner.merge(a, b)

    def finish(self, state: State, dtype: DType) -> Expr:
        return self.inner.finish(state, dtype)

    def carrier(self, dtype: DType) -> Reducer:
        return self if (carrier := self.inner.carrier(dtype)) is self.inner else carrier


SUM, PRODUCT, MIN, MAX = Fold("add"), Fold("mul"), Fold("min"), Fold("max")
ALL, ANY, LEAST = Fold("and"), Fold("or"), Least()
ARGMAX, ARGMIN = ArgBest(largest=True), ArgBest(largest=False)

"""Random numbers as a pure function of a seed, a stream and the element's position.

So a value is the same however a kernel is tiled, and may be computed again rather than stored. The function
is Threefry-2x32 with 13 rounds (Salmon and others, "Parallel random numbers: as easy as 1, 2, 3", 2011),
which needs only additions, shifts and xors of 32 bits.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from akgpy.errors import AkgError
from akgpy.ir import dtypes, expr
from akgpy.ir.affine import Affine, dot
from akgpy.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, DType
from akgpy.ir.expr import Expr
from akgpy.ir.graph import Tensor, row_major
from akgpy.ops.core import checked_shape, compute

Words = tuple[Expr, Expr]  # low and high

_WORD, _PAIR = np.dtype("uint32"), np.dtype("uint64")
_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = 0x1BD11BDA
_ROUNDS = 13
_DIGITS = {BFLOAT16: 8, FLOAT16: 11, FLOAT32: 24, FLOAT64: 53}


def threefry(key: Words, counter: Words) -> Words:
    """Two random uint32 words for each key and counter."""
    keys = (*key, key[0] ^ key[1] ^ _PARITY)
    a, b = counter[0] + keys[0], counter[1] + keys[1]
    for number in range(_ROUNDS):
        turn = _ROTATIONS[number % 8]
        a = a + b
        b = ((b << turn) | (b >> (32 - turn))) ^ a
        if number % 4 == 3:
            injection = number // 4 + 1
            a, b = a + keys[injection % 3], b + (keys[(injection + 1) % 3] + injection)
    return a, b


def bits(seed: Tensor, stream: int, shape: Sequence[int]) -> Tensor:
    """Uniform uint64 values. ``seed`` is an int64 scalar, and streams of one seed are independent."""
    draw = _source(seed, stream, shape)
    return compute(shape, lambda *index: _joined(draw(index)))


def uniform(seed: Tensor, stream: int, shape: Sequence[int], dtype: Any) -> Tensor:
    """Floats from 0 up to 1, which is never reached."""
    draw, target = _source(seed, stream, shape), _float(dtype)
    return compute(shape, lambda *index: _fraction(draw(index), target))


def normal(seed: Tensor, stream: int, shape: Sequence[int], dtype: Any) -> Tensor:
    """Floats with mean 0 and variance 1, by the Box-Muller transform."""
    draw, second, target = _source(seed, stream, shape), _source(seed, stream, shape, 1), _float(dtype)

    def element(*index: Affine) -> Expr:
        low, high = draw(index)
        if target == FLOAT64:
            positive, turns = 1 - _fraction((low, high), target), _fraction(second(index), target)
        else:  # all 31 bits count in the tails
            positive = ((low >> 1).astype(INT32).astype(FLOAT32) + 0.5) * 2.0**-31
            turns = _fraction((high, low), FLOAT32)
        radius = expr.apply("sqrt", expr.apply("log", positive) * -2)
        return expr.cast(radius * expr.apply("cos", turns * math.tau), target)

    return compute(shape, element)


def _source(
    seed: Tensor, stream: int, shape: Sequence[int], part: int = 0
) -> Callable[[Sequence[Affine]], Words]:
    """The function from a subscript to its random words."""
    if seed.shape or seed.dtype != INT64:
        raise AkgError(f"a seed must be one int64, not {seed.dtype}{list(seed.shape)}")
    extents = checked_shape(shape)
    words = threefry(_split(seed[()]), (expr.const(stream, _WORD), expr.const(part, _WORD)))
    low, high = compute((), lambda: words[0]), compute((), lambda: words[1])

    def draw(index: Sequence[Affine]) -> Words:
        counter = _split(expr.position(dot(index, row_major(extents))))
        is_short = math.prod(extents) <= 2**32
        return threefry((low[()], high[()]), (counter[0], expr.const(0, _WORD)) if is_short else counter)

    return draw


def _split(value: Expr) -> Words:
    return expr.cast(value, _WORD), expr.cast(value >> 32, _WORD)


def _joined(words: Words) -> Expr:
    return expr.cast(words[0], _PAIR) | (expr.cast(words[1], _PAIR) << 32)


def _fraction(words: Words, dtype: DType) -> Expr:
    """As many random digits as ``dtype`` holds, so that nothing rounds up to 1."""
    digits = _DIGITS[dtype]
    if dtype == FLOAT64:
        return (_joined(words) >> (64 - digits)).astype(INT64).astype(dtype) * 2.0**-digits
    return expr.cast((words[0] >> (32 - digits)).astype(INT32).astype(FLOAT32) * 2.0**-digits, dtype)


def _float(dtype: Any) -> DType:
    target = dtypes.as_dtype(dtype)
    if dtypes.kind(target) != "f":
        raise AkgError(f"random fractions need a float dtype, not {target}")
    return target

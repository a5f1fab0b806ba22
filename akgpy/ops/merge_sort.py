"""A stable merge sort without branches.

Values become integer keys in the same order. An element's place in a short run is the number of keys
there that come before it. Runs then merge four at a time: an element's new place is its old one, plus what
a binary search finds before it in each of the other three. The work is O(n log² n) in O(log n) steps.
When only the first k are wanted, each step drops what lies beyond k in its run.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from akgpy.ir import dtypes, expr
from akgpy.ir.affine import Affine, dot
from akgpy.ir.dtypes import FLOAT32, INT32, INT64
from akgpy.ir.expr import Expr
from akgpy.ir.graph import Shape, Tensor, row_major
from akgpy.ir.reducers import ARGMIN, SUM
from akgpy.ops import scalars
from akgpy.ops.core import compute, full, reduction, scatter
from akgpy.ops.elements import pointwise
from akgpy.ops.movement import pad
from akgpy.ops.reductions import reduce

LONGEST_COUNTED = 256  # in vector lanes, counting this many keys costs about as much as one merge
_WAYS = 4


class _Runs(NamedTuple):
    """Keys and the positions that they came from, both as ``[row..., run, element]``."""

    keys: Tensor
    positions: Tensor


def first(x: Tensor, k: int, *, largest: bool) -> Tensor:
    """The positions of the ``k`` least or largest elements along the last axis, in order."""
    keys = pointwise(lambda value: ~_key(value) if largest else _key(value), x)
    if k == 1:
        return reduce(keys, ARGMIN, [-1], keepdims=True)
    if x.shape[-1] <= LONGEST_COUNTED:
        return _picked(_ranks(keys), k)
    return _regrouped(_first(_regrouped(keys, 1, (1, x.shape[-1])), k), 2, (k,))


def _regrouped(x: Tensor, count: int, shape: Shape) -> Tensor:
    """A reshape of the last ``count`` axes. The others may be open."""
    rows, old = x.shape[:-count], x.shape[-count:]

    def element(*i: Affine) -> Expr:
        at = dot(i[len(rows) :], row_major(shape))
        return x[(*i[: len(rows)], *(at // step % n for step, n in zip(row_major(old), old, strict=True)))]

    return compute((*rows, *shape), element)


def _key(value: Expr) -> Expr:
    """An integer that is ordered as ``value`` is. Both zeros have one key, and so have all NaNs."""
    if dtypes.kind(value.dtype) != "f":
        return expr.cast(value, INT32) if value.dtype.itemsize < 4 else value
    value = expr.cast(value, FLOAT32) if dtypes.is_half(value.dtype) else value
    integer = np.dtype(f"i{value.dtype.itemsize}")
    size = expr.bitcast(abs(value), integer)
    return expr.where(scalars.isnan(value), dtypes.extremes(integer)[1], expr.where(value < 0, -size, size))


def _first(keys: Tensor, k: int) -> Tensor:
    """The positions of each row's ``k`` least keys, in order."""
    counter = INT32 if keys.shape[-1] < 2**30 else INT64
    runs = _Runs(keys, compute(keys.shape, lambda *i: expr.as_expr(i[-1], counter)))
    # Short runs that lose most of their elements need no merge: what is left of them is counted again.
    sieve = max(32, 4 * k)
    while sieve <= LONGEST_COUNTED and (left := math.prod(runs.keys.shape[-2:])) > 2 * sieve:
        runs = _counted(_recut(runs, -(-left // sieve)), k)
    count = 1
    while count * LONGEST_COUNTED < math.prod(runs.keys.shape[-2:]):
        count *= _WAYS
    runs = _counted(_recut(runs, count), k)
    while runs.keys.shape[-2] > 1:
        runs = _merged(runs, k)
    return runs.positions


def _recut(runs: _Runs, count: int) -> _Runs:
    """The same elements in ``count`` runs. Padding comes last and has the largest key, so it stays last."""
    total = math.prod(runs.keys.shape[-2:])
    widths = [*[(0, 0)] * (runs.keys.ndim - 2), (0, -total % count)]

    def cut(x: Tensor) -> Tensor:
        padded = pad(_regrouped(x, 2, (total,)), widths, dtypes.extremes(x.dtype)[1])
        return _regrouped(padded, 1, (count, -(-total // count)))

    return _Runs(*map(cut, runs))


def _precedes(other: Expr, own: Expr, is_earlier: Expr) -> Expr:
    return (other < own) | (other.equals(own) & is_earlier)


def _is_less(a: Affine, b: Affine) -> Expr:
    return expr.as_expr(a, INT32) < expr.as_expr(b, INT32)


def _ranks(keys: Tensor) -> Tensor:
    """Along the last axis, by comparing all pairs."""

    def precedes(*i: Affine) -> Expr:
        *row, own, other = i
        return _precedes(keys[(*row, other)], keys[(*row, own)], _is_less(other, own)).astype(INT32)

    return reduction(keys.shape, keys.shape[-1:], SUM, precedes)


def _picked(ranks: Tensor, k: int) -> Tensor:
    """Where each of the first ``k`` ranks is. In a short row, looking everywhere is faster than a scatter."""

    def place(*i: Affine) -> Expr:
        *row, rank, own = i
        return expr.where(ranks[(*row, own)].equals(rank), expr.as_expr(own, INT32), 0)

    return reduction((*ranks.shape[:-1], k), ranks.shape[-1:], SUM, place)


def _counted(runs: _Runs, k: int) -> _Runs:
    ranks = _ranks(runs.keys)
    return _placed(runs, lambda *index: ranks[index], k)


def _merged(runs: _Runs, k: int) -> _Runs:
    count, length = runs.keys.shape[-2:]
    keys, counter = _regrouped(runs.keys, 2, (count // _WAYS, _WAYS, length)), runs.positions.dtype

    def preceding(*i: Affine) -> Expr:
        *group, own, j, offset = i
        other, value = (own + offset + 1) % _WAYS, keys[(*group, own, j)]
        found: Expr = expr.const(0, counter)
        remaining = length
        while remaining:  # the answer is from found to found + remaining
            step = (remaining + 1) // 2
            entry = keys[(*group, other, expr.loaded(found + (step - 1), length, checked=False))]
            found = expr.where(_precedes(entry, value, _is_less(other, own)), found + step, found)
            remaining -= step
        return found

    shape = (count // _WAYS, _WAYS * length)
    passed = _regrouped(reduction(keys.shape, [_WAYS - 1], SUM, preceding), 3, shape)
    joined = _Runs(*(_regrouped(x, 2, shape) for x in runs))
    return _placed(joined, lambda *i: passed[i] + i[-1] % length, k)


def _placed(runs: _Runs, rank: Callable[..., Expr], k: int) -> _Runs:
    """The ``k`` first of each run, in the order of their ranks. The others land in a spare slot."""
    *others, length = runs.keys.shape
    slots = min(length, k + 1)

    def place(x: Tensor) -> Tensor:
        def write(*i: Affine) -> tuple[tuple[Affine, ...], Expr]:
            return (*i[:-1], expr.loaded(rank(*i), slots, checked=False)), x[i]

        ordered = scatter(full((*others, slots), 0, x.dtype), x.shape, write)
        return compute((*others, min(length, k)), lambda *i: ordered[i])

    return _Runs(*map(place, runs))

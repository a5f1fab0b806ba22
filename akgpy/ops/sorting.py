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

from akgpy.errors import AkgError
from akgpy.ir import dtypes, expr
from akgpy.ir.affine import Affine
from akgpy.ir.dtypes import FLOAT32, INT32, INT64
from akgpy.ir.expr import Expr
from akgpy.ir.graph import Tensor
from akgpy.ir.reducers import ARGMIN, SUM
from akgpy.ops import scalars
from akgpy.ops.core import compute, full, reduction, scatter
from akgpy.ops.elements import cast, pointwise
from akgpy.ops.movement import checked_axis, pad, reshape, transpose
from akgpy.ops.reductions import reduce

_LONGEST_COUNTED = 256  # in vector lanes, counting this many keys costs about as much as one merge
_WAYS = 4


class _Runs(NamedTuple):
    """Keys and the positions that they came from, both as ``[row, run, element]``."""

    keys: Tensor
    positions: Tensor


def argsort(x: Tensor, axis: int, *, descending: bool = False) -> Tensor:
    """The int64 positions that sort ``x``. Equal values keep their order, and NaN is the largest."""
    return sort(x, axis, descending=descending)[1]


def sort(x: Tensor, axis: int, *, descending: bool = False) -> tuple[Tensor, Tensor]:
    """The sorted values, and their positions as ``argsort`` gives them."""
    return top_k(x, x.shape[checked_axis(axis, x.ndim)], axis, largest=descending)


def top_k(x: Tensor, k: int, axis: int, *, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The first ``k`` values and positions of ``sort``."""
    axis = checked_axis(axis, x.ndim)
    length, others = x.shape[axis], [a for a in range(x.ndim) if a != axis]
    if dtypes.kind(x.dtype) == "c":
        raise AkgError("complex numbers cannot be sorted; sort by a real key")
    if not 0 <= k <= length:
        raise AkgError(f"{k} elements cannot be chosen from an axis of {length}")
    shape = (*x.shape[:axis], k, *x.shape[axis + 1 :])
    if 0 in shape:
        return full(shape, 0, x.dtype), full(shape, 0, INT64)
    keys = pointwise(lambda value: ~_key(value) if largest else _key(value), cast(x, x.dtype))
    first = _first(reshape(transpose(keys, [*others, axis]), (x.size // length, 1, length)), k)
    back = [*range(axis), x.ndim - 1, *range(axis, x.ndim - 1)]
    positions = cast(transpose(reshape(first, [*(x.shape[a] for a in others), k]), back), INT64)
    values = compute(
        shape, lambda *i: x[(*i[:axis], expr.loaded(positions[i], length, checked=False), *i[axis + 1 :])]
    )
    return values, positions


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
    if k == 1:
        return reduce(keys, ARGMIN, [2])
    counter = INT32 if keys.shape[2] < 2**30 else INT64
    runs = _Runs(keys, compute(keys.shape, lambda _row, _run, j: expr.as_expr(j, counter)))
    # Short runs that lose most of their elements need no merge: what is left of them is counted again.
    sieve = max(32, 4 * k)
    while sieve <= _LONGEST_COUNTED and (left := math.prod(runs.keys.shape[1:])) > 2 * sieve:
        runs = _counted(_recut(runs, -(-left // sieve)), k)
    count = 1
    while count * _LONGEST_COUNTED < math.prod(runs.keys.shape[1:]):
        count *= _WAYS
    runs = _counted(_recut(runs, count), k)
    while runs.keys.shape[1] > 1:
        runs = _merged(runs, k)
    return runs.positions


def _recut(runs: _Runs, count: int) -> _Runs:
    """The same elements in ``count`` runs. Padding comes last and has the largest key, so it stays last."""
    rows, total = runs.keys.shape[0], math.prod(runs.keys.shape[1:])

    def cut(x: Tensor) -> Tensor:
        padded = pad(reshape(x, (rows, total)), [(0, 0), (0, -total % count)], dtypes.extremes(x.dtype)[1])
        return reshape(padded, (rows, count, -(-total // count)))

    return _Runs(*map(cut, runs))


def _precedes(other: Expr, own: Expr, is_earlier: Expr) -> Expr:
    return (other < own) | (other.equals(own) & is_earlier)


def _is_less(a: Affine, b: Affine) -> Expr:
    return expr.as_expr(a, INT32) < expr.as_expr(b, INT32)


def _counted(runs: _Runs, k: int) -> _Runs:
    """Each run sorted, by comparing all its pairs."""
    keys = runs.keys

    def precedes(row: Affine, run: Affine, own: Affine, other: Affine) -> Expr:
        return _precedes(keys[row, run, other], keys[row, run, own], _is_less(other, own)).astype(INT32)

    ranks = reduction(keys.shape, keys.shape[2:], SUM, precedes)
    return _placed(runs, lambda *index: ranks[index], k)


def _merged(runs: _Runs, k: int) -> _Runs:
    rows, count, length = runs.keys.shape
    keys, counter = reshape(runs.keys, (rows, count // _WAYS, _WAYS, length)), runs.positions.dtype

    def preceding(row: Affine, group: Affine, own: Affine, j: Affine, offset: Affine) -> Expr:
        other, value = (own + offset + 1) % _WAYS, keys[row, group, own, j]
        found: Expr = expr.const(0, counter)
        remaining = length
        while remaining:  # the answer is from found to found + remaining
            step = (remaining + 1) // 2
            entry = keys[row, group, other, expr.loaded(found + (step - 1), length, checked=False)]
            found = expr.where(_precedes(entry, value, _is_less(other, own)), found + step, found)
            remaining -= step
        return found

    shape = (rows, count // _WAYS, _WAYS * length)
    passed = reshape(reduction(keys.shape, [_WAYS - 1], SUM, preceding), shape)
    joined = _Runs(*(reshape(x, shape) for x in runs))
    return _placed(joined, lambda row, run, j: passed[row, run, j] + j % length, k)


def _placed(runs: _Runs, rank: Callable[[Affine, Affine, Affine], Expr], k: int) -> _Runs:
    """The ``k`` first of each run, in the order of their ranks. The others land in a spare slot."""
    rows, count, length = runs.keys.shape
    slots = min(length, k + 1)

    def place(x: Tensor) -> Tensor:
        def write(*i: Affine) -> tuple[tuple[Affine, ...], Expr]:
            return (*i[:2], expr.loaded(rank(*i), slots, checked=False)), x[i]

        ordered = scatter(full((rows, count, slots), 0, x.dtype), x.shape, write)
        return compute((rows, count, min(length, k)), lambda *i: ordered[i])

    return _Runs(*map(place, runs))

"""Resizing, one axis at a time, and sampling at coordinates that are known only at run time.

A coordinate counts elements: 0 is the centre of the first. ``sources`` gives the coordinates of a resized
axis, which ``nearest`` or ``interpolate`` then reads.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from akgpy.errors import AkgError
from akgpy.ir import dtypes, expr
from akgpy.ir.affine import Affine
from akgpy.ir.dtypes import FLOAT32, FLOAT64, INT64, Array
from akgpy.ir.expr import Expr
from akgpy.ir.graph import Tensor
from akgpy.ir.reducers import SUM
from akgpy.ops.core import compute, constant, reduction
from akgpy.ops.elements import cast
from akgpy.ops.patterns import repeat

MAX_EXTENT = 2**24  # of a resized axis, whose coordinates are a table
_MOST_UNROLLED_TAPS = 4
_REACH = {"linear": 1, "cubic": 2}
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
}


def sources(extent: int, size: int, convention: str, scale: float | None = None) -> Array:
    """Where each of ``size`` new elements lies among ``extent`` old ones. ``scale`` is new over old."""
    if not 0 <= size <= MAX_EXTENT or (size and not extent):
        raise AkgError(f"an axis of {extent} cannot be resized to {size}; the limit is {MAX_EXTENT}")
    steps = np.arange(size, dtype=np.float64)
    new, old = (size, extent) if scale is None else (scale, 1)  # a quotient of integers keeps ties exact
    centres = (steps + 0.5) * old / new
    found: Array | None = {
        "asymmetric": steps * old / new,
        "align_corners": steps * (extent - 1) / max(size - 1, 1),
        "half_pixel": centres - 0.5,
        "half_pixel_symmetric": centres - 0.5 + (extent - size * old / (new or 1)) / 2,
        "pytorch_half_pixel": (centres - 0.5) * (size > 1),
        "tf_half_pixel_for_nn": centres,
    }.get(convention)
    if found is None:
        raise AkgError(f"there is no convention {convention!r} for coordinates")
    return found


def nearest(x: Tensor, axis: int, coordinates: Array, rounding: str = "floor") -> Tensor:
    """The elements along ``axis`` that the coordinates round to. Those beyond an end take that end."""
    if rounding not in _ROUNDINGS:
        raise AkgError(f"there is no rounding {rounding!r}; use one of {', '.join(_ROUNDINGS)}")
    extent, size = x.shape[axis], len(coordinates)
    positions = np.clip(_ROUNDINGS[rounding](coordinates), 0, extent - 1).astype(INT64)
    if size and not size % extent and np.array_equal(positions, np.arange(size) // (size // extent)):
        return repeat(x, size // extent, axis) if size > extent else x
    table = constant(positions)
    return compute(
        (*x.shape[:axis], size, *x.shape[axis + 1 :]),
        lambda *i: x[(*i[:axis], expr.loaded(table[i[axis]], extent), *i[axis + 1 :])],
    )


def interpolate(
    x: Tensor,
    axis: int,
    coordinates: Array,
    mode: str,
    *,
    cubic: float = -0.75,
    stretch: float = 1,
    exclude_outside: bool = False,
) -> Tensor:
    """Linear or cubic interpolation of floats along ``axis``.

    A ``stretch`` above 1 widens the filter against aliasing. Beyond an end its element repeats, or with
    ``exclude_outside`` the other weights grow to make up for it.
    """
    if mode not in _REACH or dtypes.kind(x.dtype) != "f":
        raise AkgError(f"interpolation is linear or cubic, and of floats, not {mode!r} of {x.dtype}")
    extent, reach = x.shape[axis], math.ceil(_REACH[mode] * stretch)
    if len(coordinates) * reach > 4 * MAX_EXTENT:
        raise AkgError(f"a filter of {2 * reach} weights for each of {len(coordinates)} elements is too large")
    taps = np.floor(coordinates)[:, None] + np.arange(1 - reach, reach + 1)
    distance = np.abs(taps - coordinates[:, None]) / stretch
    if mode == "linear":
        shares = np.maximum(1 - distance, 0)
    else:
        shares = np.where(distance <= 1, _near(distance, cubic), _far(distance, cubic) * (distance < 2))
    if exclude_outside:
        shares = shares * ((taps >= 0) & (taps < extent))
    totals = shares.sum(1, keepdims=True)
    wide = cast(x, FLOAT64 if x.dtype == FLOAT64 else FLOAT32)
    weights = constant((shares / np.where(totals == 0, 1, totals)).astype(wide.dtype))
    table = constant(np.clip(taps, 0, extent - 1).astype(INT64))

    def term(*index: Affine | int) -> Expr:
        *i, tap = index
        at = expr.loaded(table[i[axis], tap], extent)
        return wide[(*i[:axis], at, *i[axis + 1 :])] * weights[i[axis], tap]

    shape = (*x.shape[:axis], len(coordinates), *x.shape[axis + 1 :])
    if 2 * reach > _MOST_UNROLLED_TAPS:
        return cast(reduction(shape, [2 * reach], SUM, term), x.dtype)
    return cast(compute(shape, lambda *i: _total([term(*i, tap) for tap in range(2 * reach)])), x.dtype)


def grid_sample(x: Tensor, grid: Tensor, mode: str, padding: str, *, align_corners: bool) -> Tensor:
    """``x = [n, c, *space]`` read at ``grid = [n, *places, rank]``, which gives ``[n, c, *places]``.

    The grid runs from -1 to 1 over the image, and names the last axis first. The mode is nearest, linear or
    cubic; the padding is zeros, border or reflection.
    """
    rank = x.ndim - 2
    if rank < 1 or grid.ndim < 2 or (grid.shape[0], grid.shape[-1]) != (x.shape[0], rank):
        raise AkgError(f"the grid {grid.shape} does not fit the image {x.shape}")
    if mode not in ("nearest", *_REACH) or padding not in ("zeros", "border", "reflection"):
        raise AkgError(f"a grid cannot be sampled in the mode {mode!r} with the padding {padding!r}")
    if rank > 3 or dtypes.kind(grid.dtype) != "f":
        raise AkgError(f"a grid has floats for at most 3 axes, not {grid.dtype} for {rank}")
    wide = FLOAT64 if FLOAT64 in (x.dtype, grid.dtype) or dtypes.kind(x.dtype) in "iu" else FLOAT32

    def element(n: Affine, c: Affine, *place: Affine) -> Expr:
        axes = [
            _taps(grid[(n, *place, rank - 1 - k)].astype(wide), extent, mode, padding, align_corners)
            for k, extent in enumerate(x.shape[2:])
        ]
        terms = []
        for corner in itertools.product(*axes):
            index, weights, inside = zip(*corner, strict=True)
            value = x[(n, c, *index)]
            if mode != "nearest":
                value = value.astype(wide) * functools.reduce(operator.mul, weights)
            terms.append(expr.where(functools.reduce(operator.and_, inside), value, expr.const(0, value.dtype)))
        return _total(terms).astype(x.dtype)

    return compute((*x.shape[:2], *grid.shape[1:-1]), element)


def _taps(at: Expr, extent: int, mode: str, padding: str, aligned: bool) -> list[tuple[Affine, Expr, Expr]]:
    """Along one axis: the subscripts to read, each with its weight and whether it is inside the image."""

    def clamped(place: Expr) -> Expr:  # a NaN becomes 0
        return expr.where(place > 0, expr.apply("min", place, extent - 1), 0)

    def padded(place: Expr) -> Expr:
        if padding == "reflection" and extent > 1:
            low, span = (0, extent - 1) if aligned else (-0.5, extent)
            distance = abs(place - low)
            distance -= expr.apply("floor", distance / (2 * span)) * (2 * span)
            place = expr.apply("min", distance, 2 * span - distance) + low
        return place if padding == "zeros" else clamped(place)

    at = (at + 1) / 2 * (extent - 1) if aligned else ((at + 1) * extent - 1) / 2
    if mode != "cubic":
        at = padded(at)
    first = expr.apply("rint" if mode == "nearest" else "floor", at)
    past = at - first
    if mode == "cubic":
        weights = [_far(1 + past, -0.75), _near(past, -0.75), _near(1 - past, -0.75), _far(2 - past, -0.75)]
        places = [padded(first + k) for k in range(-1, 3)]
    else:
        weights, places = [1 - past, past], [first] if mode == "nearest" else [first, first + 1]
    return [
        (expr.loaded(clamped(place).astype(INT64), extent), weight, (place >= 0) & (place <= extent - 1))
        for place, weight in zip(places, weights, strict=False)
    ]


def _near(distance: Any, a: float) -> Any:
    """Keys's cubic filter at a distance up to 1."""
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1


def _far(distance: Any, a: float) -> Any:
    """The same filter from 1 to 2."""
    return a * (distance - 1) * (distance - 2) * (distance - 2)


def _total(terms: Sequence[Expr]) -> Expr:
    return functools.reduce(operator.add, terms)

"""Stable sorts. Each is one tensor with the reducer ``Ranked``, which ``rewrite.selecting`` spells out once
it is known how many ranks are wanted.
"""

from akgpy.errors import AkgError
from akgpy.ir import dtypes, expr
from akgpy.ir.affine import Affine
from akgpy.ir.dtypes import INT64
from akgpy.ir.expr import Expr
from akgpy.ir.graph import Tensor
from akgpy.ir.reducers import Ranked
from akgpy.ops.core import compute, full, reduction
from akgpy.ops.elements import cast
from akgpy.ops.movement import checked_axis


def argsort(x: Tensor, axis: int, *, descending: bool = False) -> Tensor:
    """The int64 positions that sort ``x``. Equal values keep their order, and NaN is the largest."""
    return sort(x, axis, descending=descending)[1]


def sort(x: Tensor, axis: int, *, descending: bool = False) -> tuple[Tensor, Tensor]:
    """The sorted values, and their positions as ``argsort`` gives them."""
    return top_k(x, x.shape[checked_axis(axis, x.ndim)], axis, largest=descending)


def top_k(x: Tensor, k: int, axis: int, *, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The first ``k`` values and positions of ``sort``."""
    axis = checked_axis(axis, x.ndim)
    length = x.shape[axis]
    if dtypes.kind(x.dtype) == "c":
        raise AkgError("complex numbers cannot be sorted; sort by a real key")
    if not 0 <= k <= length:
        raise AkgError(f"{k} elements cannot be chosen from an axis of {length}")
    shape = (*x.shape[:axis], k, *x.shape[axis + 1 :])
    if 0 in shape:
        return full(shape, 0, x.dtype), full(shape, 0, INT64)
    keys = cast(x, x.dtype)  # half floats are compared as they are rounded

    def point(*i: Affine) -> tuple[Expr, ...]:
        return keys[(*i[:axis], i[-1], *i[axis + 1 : -1])], expr.position(i[-1]), expr.position(i[axis])

    positions = reduction(shape, [length], Ranked(largest), point)
    values = compute(
        shape, lambda *i: keys[(*i[:axis], expr.loaded(positions[i], length, checked=False), *i[axis + 1 :])]
    )
    return values, positions

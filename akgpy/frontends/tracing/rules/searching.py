"""Searching sorted arrays, and the functions that a kernel cannot run, since the data decides their shapes."""

from typing import Any, NoReturn

import numpy as np

from akgpy.errors import AkgError
from akgpy.frontends.tracing.array import Traced, as_traced, result, tensor_of
from akgpy.frontends.tracing.dispatch import rule, unsupported
from akgpy.frontends.tracing.selection import Positions
from akgpy.frontends.tracing.session import UntraceableError
from akgpy.ir import dtypes
from akgpy.ir.dtypes import BOOL, FLOAT64
from akgpy.ops import indexing


@rule(np.nonzero)
def nonzero(a: Any) -> tuple[Positions, ...]:
    array = as_traced(a)
    if array.known() or not array.ndim:
        data_dependent_shape()  # which has NumPy find the positions, if the values are known
    mask = Traced(tensor_of(array, BOOL)).tensor
    return tuple(Positions(mask, axis) for axis in range(mask.ndim))


@rule(np.isin)
def isin(element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    found = np.equal(as_traced(element)[..., None], as_traced(test_elements).ravel()).any(-1)
    return Traced(tensor_of(~found if invert else found))


@rule(np.argwhere, np.unique, np.compress, np.extract, np.trim_zeros)
def data_dependent_shape(*args: Any, **kwargs: Any) -> NoReturn:
    raise UntraceableError(
        "the shape of the result depends on the data; keep the full shape and use np.where(mask, a, b), "
        "or the where= option of a reduction"
    )


@rule(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Traced:
    table, values = as_traced(a) if sorter is None else as_traced(a)[sorter], as_traced(v)
    if table.ndim != 1 or side not in ("left", "right"):
        raise AkgError("the sorted array must be a vector, and the side 'left' or 'right'")
    dtype = dtypes.as_dtype(np.result_type(table.dtype, values.dtype))
    return result(indexing.search(tensor_of(table, dtype), tensor_of(values, dtype), right=side == "right"))


@rule(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    edges, side = as_traced(bins), "left" if right else "right"
    rising = searchsorted(edges, x, side)
    if edges.size < 2:
        return rising
    return np.where(edges[0] > edges[-1], np.subtract(edges.size, searchsorted(edges[::-1], x, side)), rising)[
        ()
    ]


@rule(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    if period is not None:
        raise unsupported("the option period=")
    x, xp = Traced(tensor_of(x, FLOAT64)), Traced(tensor_of(xp, FLOAT64))
    fp = Traced(tensor_of(fp, np.result_type(as_traced(fp).dtype, FLOAT64)))
    if xp.shape != fp.shape or not xp.size:
        raise AkgError(f"xp and fp must be vectors of one length, not of the shapes {xp.shape} and {fp.shape}")
    low = np.maximum(np.subtract(searchsorted(xp, x, "right"), 1), 0)
    high = np.minimum(low + 1, xp.size - 1)
    slope = (fp[high] - fp[low]) / (xp[high] - xp[low])
    inside = np.where(x == xp[low], fp[low], slope * (x - xp[low]) + fp[low])
    inside = np.where(x > xp[-1], fp[-1] if right is None else right, inside)
    return np.where(x < xp[0], fp[0] if left is None else left, inside)[()]

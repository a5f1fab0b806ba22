"""Running sums and sorting."""

from functools import partial
from typing import Any, NoReturn

import numpy as np

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.tracing.array import Traced, as_traced, result, tensor_of
from akgpy.frontends.tracing.dispatch import rule, unsupported
from akgpy.frontends.tracing.rules.ufuncs import combiner
from akgpy.ir import dtypes
from akgpy.ir.graph import Tensor
from akgpy.ops import scans, sorting


@rule("accumulate")
def accumulate(ufunc: np.ufunc, a: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Traced:
    out, array = out[0] if isinstance(out, tuple) else out, as_traced(a)
    example = ufunc.accumulate(
        np.ones(1, array.dtype), 0, dtype, None if out is None else np.ones(1, out.dtype)
    )
    x = tensor_of(array, dtypes.as_dtype(example.dtype if dtype is None else dtype))
    if ufunc is np.logaddexp:
        return result(scans.log_cumsum_exp(x, axis), out)
    return result(scans.scan(x, combiner(ufunc, x.dtype), axis), out)


def _running(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Traced:
    x, axis = _along(a, axis)
    return accumulate(ufunc, Traced(x), axis, dtype, out)


rule(np.cumsum)(partial(_running, np.add))
rule(np.cumprod)(partial(_running, np.multiply))


def _along(a: Any, axis: Any) -> tuple[Tensor, Any]:
    x = tensor_of(a)
    return (ops.reshape(x, (x.size,)), axis or 0) if axis is None or not x.ndim else (x, axis)


def _sorted(part: int, a: Any, axis: Any = -1, kind: Any = None, order: Any = None, **options: Any) -> Traced:
    """The sort is always stable, which every ``kind`` allows."""
    np.sort(np.ones(1), kind=kind, order=order, **options)
    x, axis = _along(a, axis)
    if dtypes.kind(x.dtype) == "c" or options.get("descending"):
        raise unsupported("sorting complex numbers or in descending order")
    return result(sorting.sort(x, axis)[part])


def _partitioned(part: int, a: Any, kth: Any, axis: Any = -1, kind: Any = None, order: Any = None) -> Traced:
    """A sorted array is partitioned at every place."""
    x, axis = _along(a, axis)
    ordered, places = _sorted(part, Traced(x), axis, order=order), np.ravel(as_traced(kth).concrete("kth"))
    if x.size and not all(-x.shape[axis] <= k < x.shape[axis] for k in places):
        raise AkgError(f"kth={places.tolist()} is out of range for an axis of {x.shape[axis]} elements")
    return ordered


rule(np.sort)(partial(_sorted, 0))
rule(np.argsort)(partial(_sorted, 1))
rule(np.partition)(partial(_partitioned, 0))
rule(np.argpartition)(partial(_partitioned, 1))


@rule(np.median, np.percentile, np.quantile)
def quantile(*args: Any, **kwargs: Any) -> NoReturn:
    raise unsupported("a quantile")

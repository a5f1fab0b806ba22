"""Operators that reduce, scan or sort along axes."""

import math
from collections.abc import Callable, Sequence

from akgpy import ops
from akgpy.frontends.onnx.call import Call, Rule, converted
from akgpy.frontends.onnx.pointwise import mapped, quotient
from akgpy.frontends.onnx.shapes import along
from akgpy.ir import dtypes, expr
from akgpy.ir.affine import Iter
from akgpy.ir.dtypes import FLOAT64, INT64
from akgpy.ir.expr import Expr
from akgpy.ir.graph import Compute, Tensor
from akgpy.ir.reducers import ARGMAX, ARGMIN, MAX, MIN, PRODUCT, SUM, Reducer
from akgpy.ops import scans, sorting, statistics
from akgpy.ops.movement import checked_axes
from akgpy.rewrite.softmax import operands_of, reduced_axes

Reduction = Callable[[Tensor, Sequence[int]], Tensor]  # which keeps the axes


def _reducing(reduction: Reduction) -> Rule:
    def rule(call: Call) -> Tensor:
        x = call.x
        every = () if call["noop_with_empty_axes"] else range(x.ndim)
        axes = checked_axes(call.numbers("axes") or every, x.ndim)
        kept = converted(reduction(x, axes), x.dtype)
        return (
            kept if call["keepdims"] else ops.reshape(kept, [n for k, n in enumerate(x.shape) if k not in axes])
        )

    return rule


def _by(reducer: Reducer) -> Reduction:
    def reduction(x: Tensor, axes: Sequence[int]) -> Tensor:
        if not x.size:
            shape = [1 if k in axes else n for k, n in enumerate(x.shape)]
            return ops.compute(shape, lambda *_: reducer.identity(x.dtype)[0])
        return ops.reduce(x, reducer, axes, keepdims=True) if axes else x

    return reduction


_sum = _by(SUM)


def _real(x: Tensor) -> Tensor:
    return x if dtypes.kind(x.dtype) == "f" else ops.cast(x, FLOAT64)


def _sum_of_squares(x: Tensor, axes: Sequence[int]) -> Tensor:
    return _sum(ops.elementwise("mul", x, x), axes)


def _mean(x: Tensor, axes: Sequence[int]) -> Tensor:
    if dtypes.kind(x.dtype) == "f":
        return statistics.mean(x, axes, keepdims=True)
    total = _sum(ops.cast(x, INT64 if x.dtype.itemsize < 8 else x.dtype), axes)
    return mapped(quotient, total, ops.full((), math.prod(x.shape[k] for k in axes), total.dtype))


def _position_of(reducer: Reducer) -> Rule:
    def rule(call: Call) -> Tensor:
        x, keepdims = ops.cast(call.x, call.x.dtype), bool(call["keepdims"])
        axis = call.axis(x.ndim)
        if not call["select_last_index"]:
            return ops.reduce(x, reducer, [axis], keepdims=keepdims)
        last = x.shape[axis] - 1
        from_end = ops.reduce(along(x, axis, range(last, -1, -1)), reducer, [axis], keepdims=keepdims)
        return ops.pointwise(lambda at: last - at, from_end)

    return rule


def _running(primitive: str) -> Rule:
    return lambda call: scans.scan(
        call.x, primitive, call.number("axis"), exclusive=bool(call["exclusive"]), reverse=bool(call["reverse"])
    )


def _top_k(call: Call) -> list[Tensor]:
    k = call.number("k" if "k" in call.schema.attributes else "K")
    return [*sorting.top_k(call.x, k, call["axis"], largest=call["largest"] != 0)]


def _over_rows(function: Reduction) -> Rule:
    """Before version 13, a row spans all axes from ``axis`` on."""

    def rule(call: Call) -> Tensor:
        x = call.x
        axis = call.axis(x.ndim)
        return function(x, range(axis, x.ndim) if call.schema.version < 13 else [axis]) if x.size else x

    return rule


def _logarithm(x: Tensor) -> Tensor:
    """The sum in a log-softmax is 1 plus terms that may be tiny, and keep their digits if summed apart."""
    how = x.definition
    if (
        not isinstance(how, Compute)
        or how.reducer != SUM
        or not _is_shifted(term := how.values[0], how.reduced)
    ):
        return ops.elementwise("log", x)
    rest, ones = (
        Tensor(x.shape, x.dtype, Compute((part,), how.reduced, SUM), x.origin)
        for part in (expr.where(term.equals(1), 0, term), expr.where(term.equals(1), term, 0))
    )
    return ops.pointwise(lambda rest, ones: expr.apply("log1p", rest + (ones - 1)), rest, ones)


def _is_shifted(term: Expr, axes: tuple[Iter, ...]) -> bool:
    """Whether ``term`` is ``exp(s - max(s))``, with the maximum over ``axes``."""
    parts = [part for argument in operands_of(term, "exp") for part in operands_of(argument, "sub")]
    return bool(parts) and reduced_axes(parts[1], MAX, parts[0]) == tuple(a for a in axes if a.extent > 1)


def _log_softmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    shifted = ops.elementwise("sub", x, ops.reduce(x, MAX, axes, keepdims=True))
    return ops.elementwise("sub", shifted, _logarithm(_sum(ops.elementwise("exp", shifted), axes)))


def _hardmax(x: Tensor, axes: Sequence[int]) -> Tensor:
    first = axes[0]
    rows = ops.reshape(x, (*x.shape[:first], math.prod(x.shape[k] for k in axes), *x.shape[axes[-1] + 1 :]))
    best = ops.reduce(rows, ARGMAX, [first])
    hot = ops.compute(
        rows.shape, lambda *i: expr.cast(best[i[:first] + i[first + 1 :]].equals(i[first]), x.dtype)
    )
    return ops.reshape(hot, x.shape)


RULES: dict[str, Rule] = {
    "ArgMax": _position_of(ARGMAX),
    "ArgMin": _position_of(ARGMIN),
    "CumProd": _running("mul"),
    "CumSum": _running("add"),
    "Hardmax": _over_rows(_hardmax),
    "Log": lambda call: _logarithm(call.x),
    "LogCumSumExp": lambda call: scans.log_cumsum_exp(call.x, call["axis"]),
    "LogSoftmax": _over_rows(_log_softmax),
    "ReduceL1": _reducing(lambda x, axes: _sum(ops.elementwise("abs", x), axes)),
    "ReduceL2": _reducing(lambda x, axes: ops.elementwise("sqrt", _sum_of_squares(_real(x), axes))),
    "ReduceLogSum": _reducing(lambda x, axes: ops.elementwise("log", _sum(_real(x), axes))),
    "ReduceLogSumExp": _reducing(lambda x, axes: statistics.logsumexp(_real(x), axes, keepdims=True)),
    "ReduceMax": _reducing(_by(MAX)),
    "ReduceMean": _reducing(_mean),
    "ReduceMin": _reducing(_by(MIN)),
    "ReduceProd": _reducing(_by(PRODUCT)),
    "ReduceSum": _reducing(_sum),
    "ReduceSumSquare": _reducing(_sum_of_squares),
    "Softmax": _over_rows(statistics.softmax),
    "TopK": _top_k,
}

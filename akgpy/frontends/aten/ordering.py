"""Running reductions, sorting and searching."""

import functools
from collections.abc import Callable
from typing import Any

from akgpy import ops
from akgpy.frontends.aten.pointwise import common_dtype
from akgpy.frontends.aten.rules import Call, aten, axis_of, converted, flat, rule, widened, with_an_axis
from akgpy.ir import expr
from akgpy.ir.affine import Affine
from akgpy.ir.dtypes import INT64
from akgpy.ir.expr import Expr
from akgpy.ir.graph import Tensor
from akgpy.ir.reducers import SUM
from akgpy.ops import indexing, scalars, scans, sorting

Pair = tuple[Tensor, Tensor]  # values and positions


def _running(primitive: str, call: Call, x: Tensor, dim: int, dtype: Any = None) -> Tensor:
    return scans.scan(with_an_axis(widened(converted(x, call.dtype))), primitive, dim)


def _running_extreme(primitive: str, _: Call, x: Tensor, dim: int) -> Pair:
    x = with_an_axis(x)
    return scans.scan(x, primitive, dim), scans.extreme_positions(x, dim, largest=primitive == "max")


rule(aten.cumsum)(functools.partial(_running, "add"))
rule(aten.cumprod)(functools.partial(_running, "mul"))
rule(aten.cummax)(functools.partial(_running_extreme, "max"))
rule(aten.cummin)(functools.partial(_running_extreme, "min"))
rule(aten.logcumsumexp, aten._logcumsumexp)(
    lambda _, x, dim: scans.log_cumsum_exp(with_an_axis(widened(x)), dim)
)


@rule(aten.sort.default, aten.sort.stable)
def _sort(_: Call, x: Tensor, dim: int = -1, descending: bool = False, stable: Any = None) -> Pair:
    return sorting.sort(with_an_axis(x), dim, descending=descending)


@rule(aten.topk)
def _top(_: Call, x: Tensor, k: int, dim: int = -1, largest: bool = True, ordered: bool = True) -> Pair:
    return sorting.top_k(with_an_axis(x), k if x.ndim else 1, dim, largest=largest)


@rule(aten.kthvalue)
def _kth(_: Call, x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> list[Tensor]:
    axis, x = axis_of(x, dim), with_an_axis(x)
    last = [slice(k - 1, k) if a == axis else slice(None) for a in range(x.ndim)]
    return [ops.sliced(part, last) for part in sorting.top_k(x, k, axis, largest=False)]


def _ranked(rank: Callable[[Expr, int], Expr], _: Call, x: Tensor, dim: int, *__: Any) -> list[Tensor]:
    """The element at ``rank(how many are numbers, how many there are)`` of each sorted row."""
    axis, x = axis_of(x, dim), with_an_axis(x)
    numbers = ops.pointwise(lambda value: (~scalars.isnan(value)).astype(INT64), x)
    counts, length = ops.reduce(numbers, SUM, [axis], keepdims=True), x.shape[axis]

    def element(part: Tensor, *i: Affine) -> Expr:
        return part[(*i[:axis], expr.loaded(rank(counts[i], length), length, checked=False), *i[axis + 1 :])]

    return [ops.compute(counts.shape, functools.partial(element, part)) for part in sorting.sort(x, axis)]


def _middle_or_nan(count: Expr, length: int) -> Expr:
    return expr.where(count < length, count, (length - 1) // 2)


def _middle_number(count: Expr, length: int) -> Expr:
    return expr.where(count > 0, count - 1, length - 1) >> 1


for _median, _rank in ((aten.median, _middle_or_nan), (aten.nanmedian, _middle_number)):
    rule(_median.dim)(functools.partial(_ranked, _rank))
    rule(_median.default)(lambda call, x, rank=_rank: _ranked(rank, call, flat(x), 0)[0])


@rule(aten.searchsorted)
def _search(
    call: Call,
    table: Tensor,
    values: Any,
    *,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
    **_: Any,
) -> Tensor:
    common = common_dtype(call, table, values)
    if sorter is not None:
        unsorted, length = table, table.shape[-1]
        table = ops.compute(table.shape, lambda *i: unsorted[(*i[:-1], expr.loaded(sorter[i], length))])
    return indexing.search(converted(table, common), converted(values, common), right=right or side == "right")


@rule(aten.bucketize)
def _bucketize(call: Call, values: Any, table: Tensor, *, right: bool = False, **_: Any) -> Tensor:
    common = common_dtype(call, values, table)
    return indexing.search(converted(table, common), converted(values, common), right=right)

"""Reads and writes through tensors of indices."""

import math
from collections.abc import Sequence
from typing import Any

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.aten.rules import (
    Call,
    applied,
    aten,
    axis_of,
    converted,
    fitting,
    flat,
    rule,
    truth,
    widened,
    with_an_axis,
)
from akgpy.ir import dtypes, expr
from akgpy.ir.affine import Affine
from akgpy.ir.dtypes import BOOL, INT64
from akgpy.ir.expr import Expr
from akgpy.ir.graph import Tensor, own_point
from akgpy.ir.reducers import MIN, SUM, Fold
from akgpy.ops import indexing, scans
from akgpy.rewrite.mapping import through_views

_COMBINERS = {"amax": "max", "amin": "min", "prod": "mul", "multiply": "mul"}
_COMBINERS |= dict.fromkeys(("add", "sum", "mean"), "add")


def _taken(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """A negative index is an error here."""
    end = axis + indices.ndim
    return ops.compute(
        (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]),
        lambda *i: x[(*i[:axis], expr.loaded(indices[i[axis:end]], x.shape[axis]), *i[end:])],
    )


@rule(aten.embedding)
def _embedding(_: Call, table: Tensor, indices: Tensor, *__: Any) -> Tensor:
    return _taken(table, indices, 0)


@rule(aten.index_select.default)
def _index_select(_: Call, x: Tensor, dim: int, indices: Tensor) -> Tensor:
    return _taken(with_an_axis(x), indices, axis_of(x, dim))


def _along(x: Tensor, axis: int, indices: Tensor, index: Sequence[Affine]) -> tuple[Affine, ...]:
    """An index that is only repeated along an axis shows as such, so that whole rows move together."""
    (position,) = through_views([indices[tuple(index)]])
    return (*index[:axis], expr.loaded(position, x.shape[axis]), *index[axis + 1 :])


@rule(aten.gather.default)
def _gather(_: Call, x: Tensor, dim: int, indices: Tensor, sparse_grad: bool = False) -> Tensor:
    if not indices.size:
        return indices
    axis, x, indices = axis_of(x, dim), with_an_axis(x), with_an_axis(indices)
    return ops.compute(indices.shape, lambda *index: x[_along(x, axis, indices, index)])


def _combiner(x: Tensor, reduce: str | None) -> str | None:
    primitive = _COMBINERS[reduce] if reduce else None
    return {"add": "or", "mul": "and"}.get(primitive or "", primitive) if x.dtype == BOOL else primitive


def _counts(x: Tensor, axis: int, indices: Tensor, start: int) -> Tensor:
    """How often each element is met. It has an extent of 1 wherever the indices only repeat."""
    varying = _along(x, axis, indices, own_point(indices.shape))[axis].iters()
    repeats = [k != axis and i not in varying and i.extent == x.shape[k] for k, i in enumerate(indices.axes)]
    shape, extents = (
        [1 if same else n for n, same in zip(t.shape, repeats, strict=True)] for t in (x, indices)
    )
    one = expr.const(1, INT64)
    return ops.scatter(
        ops.full(shape, start, INT64), extents, lambda *i: (_along(x, axis, indices, i), one), "add"
    )


def _scattered(
    x: Tensor, dim: int, indices: Tensor, source: Any, reduce: str | None = None, include_self: bool = True
) -> Tensor:
    if not indices.size:
        return x
    axis, combiner, source = axis_of(x, dim), _combiner(x, reduce), converted(fitting(source, x.dtype), x.dtype)
    x, indices = with_an_axis(x), with_an_axis(indices)

    def written(base: Tensor, values: Tensor, combiner: str | None) -> Tensor:
        def write(*index: Affine) -> tuple[Sequence[Affine], Expr]:
            return _along(x, axis, indices, index), values[index if values.ndim else ()]

        return ops.scatter(base, indices.shape, write, combiner)

    if combiner is None:
        return written(x, source, None)
    counts = _counts(x, axis, indices, include_self)
    if not include_self:
        (nothing,) = Fold(combiner).identity(x.dtype)
        x = ops.pointwise(lambda old, count: expr.where(count > 0, nothing, old), x, counts)
    result = written(widened(x), widened(source), combiner)
    if reduce != "mean":
        return result
    divide = Expr.__truediv__ if dtypes.kind(x.dtype) in "fc" else Expr.__floordiv__
    return ops.pointwise(lambda s, n: divide(s, expr.apply("max", n, 1).astype(s.dtype)), result, counts)


@rule(aten.scatter, aten.scatter_reduce)
def _scatter(_: Call, *arguments: Any, **options: Any) -> Tensor:
    return _scattered(*arguments, **options)


@rule(aten.scatter_add)
def _scatter_add(_: Call, x: Tensor, dim: int, indices: Tensor, source: Tensor) -> Tensor:
    return _scattered(x, dim, indices, source, "add")


@rule(aten.index_copy, aten.index_reduce)
def _index_reduce(
    _: Call, x: Tensor, dim: int, indices: Tensor, source: Tensor, *how: Any, **options: Any
) -> Tensor:
    axis, indices = axis_of(x, dim), flat(indices)
    shape = (*x.shape[:axis], indices.size, *x.shape[axis + 1 :])
    if x.ndim and source.ndim and source.shape != shape:
        raise AkgError(f"its source has the shape {source.shape}, not {shape}")
    spread = ops.compute(shape, lambda *index: indices[index[axis]])
    return _scattered(x, dim, spread, ops.reshape(source, shape), *how, **options)


@rule(aten.index_add)
def _index_add(call: Call, x: Tensor, dim: int, indices: Tensor, source: Tensor, alpha: Any = 1) -> Tensor:
    scaled = source if alpha == 1 else applied(Expr.__mul__, x.dtype, source, alpha)
    return _index_reduce(call, x, dim, indices, scaled, "add")


@rule(aten.index_fill)
def _index_fill(_: Call, x: Tensor, dim: int, indices: Tensor, value: Any) -> Tensor:
    """Unlike its relatives, it takes negative indices."""
    axis, x = axis_of(x, dim), with_an_axis(x)
    per_axis = [flat(indices) if k == axis else None for k in range(x.ndim)]
    return indexing.put(x, per_axis, converted(fitting(value, x.dtype), x.dtype))


rule(aten.take)(lambda _, x, indices: ops.take(flat(x), indices, 0))


@rule(aten.put)
def _put(_: Call, x: Tensor, indices: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    combiner = _combiner(x, "add") if accumulate else None
    return ops.reshape(indexing.put(flat(x), [flat(indices)], flat(source), combiner), x.shape)


@rule(aten.masked_fill)
def _masked_fill(_: Call, x: Tensor, mask: Tensor, value: Any) -> Tensor:
    return ops.where(truth(mask), converted(fitting(value, x.dtype), x.dtype), x)


@rule(aten.masked_scatter)
def _masked_scatter(call: Call, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = (flat(ops.broadcast_to(t, call.shape)) for t in (x, mask))
    before, source = scans.scan(converted(mask, INT64), "add", 0, exclusive=True), flat(source)

    def element(i: Affine) -> Expr:
        at = expr.loaded(expr.where(mask[i], before[i], 0), source.size, noun="position in the source")
        return expr.where(mask[i], source[at], x[i])

    return ops.reshape(ops.compute(x.shape, element), call.shape)


@rule(aten.repeat_interleave.Tensor)
def _repeated_positions(call: Call, counts: Tensor, output_size: int) -> Tensor:
    ends = scans.scan(converted(counts, INT64), "add", 0)
    found = indexing.search(ends, ops.compute(call.shape, expr.position), right=True)
    total, least = ops.reduce(converted(counts, INT64), SUM, [0]), ops.reduce(counts, MIN, [0])
    fits = total[()].equals(output_size) & (least[()] >= 0)
    failure = "the repeats must not be negative, and must add up to output_size"
    return ops.pointwise(lambda at: expr.required(fits, at, failure), found)


def _per_axis(x: Tensor, indices: Sequence[Tensor | None]) -> indexing.Indices:
    if any(i is not None and (dtypes.kind(i.dtype) != "i") for i in indices):
        raise AkgError("it is indexed by a mask, so its size depends on the data")
    return [*indices, *[None] * (x.ndim - len(indices))]


@rule(aten.index.Tensor, aten._unsafe_index.Tensor)
def _index(_: Call, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return indexing.gather(x, _per_axis(x, indices))


@rule(aten.index_put.default, aten._unsafe_index_put)
def _index_put(
    _: Call, x: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    combiner, values = _combiner(x, "add") if accumulate else None, converted(values, x.dtype)
    given = [(axis, i) for axis, i in enumerate(indices) if i is not None]
    if len(given) == 1 and given[0][1].dtype == BOOL:
        ((axis, mask),) = given
        inner = x.ndim - axis - mask.ndim
        if mask.shape != x.shape[axis : axis + mask.ndim]:
            raise AkgError(f"its mask has the shape {mask.shape}, which does not fit {x.shape}")
        if math.prod(values.shape[: max(values.ndim - inner, 0)]) == 1:  # the same for each chosen position
            values = ops.reshape(values, values.shape[max(values.ndim - inner, 0) :])
            new = ops.elementwise(combiner, x, values) if combiner else values
            return ops.where(ops.reshape(mask, mask.shape + (1,) * inner), new, x)
    per_axis = _per_axis(x, indices)
    rank = indexing.gather(x, per_axis).ndim
    values = ops.reshape(values, values.shape[max(values.ndim - rank, 0) :])
    return (
        indexing.put(widened(x), per_axis, widened(values), combiner)
        if combiner
        else indexing.put(x, per_axis, values)
    )

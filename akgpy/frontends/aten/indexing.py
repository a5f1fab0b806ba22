"""Reads and writes through tensors of indices."""

from collections.abc import Sequence
from typing import Any

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.aten.rules import Call, aten, axis_of, converted, rule
from akgpy.ir import dtypes, expr
from akgpy.ir.affine import Affine
from akgpy.ir.dtypes import BOOL
from akgpy.ir.expr import Expr
from akgpy.ir.graph import Tensor
from akgpy.ops import indexing


def _with_an_axis(x: Tensor) -> Tensor:
    return x if x.ndim else ops.reshape(x, (1,))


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
    return _taken(_with_an_axis(x), indices, axis_of(x, dim))


def _along(x: Tensor, axis: int, indices: Tensor, index: Sequence[Affine]) -> tuple[Affine, ...]:
    return (*index[:axis], expr.loaded(indices[tuple(index)], x.shape[axis]), *index[axis + 1 :])


@rule(aten.gather.default)
def _gather(_: Call, x: Tensor, dim: int, indices: Tensor, sparse_grad: bool = False) -> Tensor:
    if not indices.size:
        return indices
    axis, x, indices = axis_of(x, dim), _with_an_axis(x), _with_an_axis(indices)
    return ops.compute(indices.shape, lambda *index: x[_along(x, axis, indices, index)])


def scattered(x: Tensor, dim: int, indices: Tensor, source: Any, combiner: str | None) -> Tensor:
    if not indices.size:
        return x
    axis, x, indices, source = (
        axis_of(x, dim),
        _with_an_axis(x),
        _with_an_axis(indices),
        converted(source, x.dtype),
    )

    def write(*index: Affine) -> tuple[Sequence[Affine], Expr]:
        return _along(x, axis, indices, index), source[index if source.ndim else ()]

    return ops.scatter(x, indices.shape, write, combiner)


def _adding(x: Tensor) -> str:
    return "or" if x.dtype == BOOL else "add"


@rule(aten.scatter.src, aten.scatter.value)
def _scatter(_: Call, x: Tensor, dim: int, indices: Tensor, source: Any) -> Tensor:
    return scattered(x, dim, indices, source, None)


@rule(aten.scatter_add.default)
def _scatter_add(_: Call, x: Tensor, dim: int, indices: Tensor, source: Tensor) -> Tensor:
    return scattered(x, dim, indices, source, _adding(x))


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
    combiner = _adding(x) if accumulate else None
    return indexing.put(x, _per_axis(x, indices), converted(values, x.dtype), combiner)

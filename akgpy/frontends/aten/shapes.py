"""Views, and operators that only move elements in a fixed pattern."""

import itertools
from collections.abc import Sequence
from typing import Any

from akgpy import ops
from akgpy.frontends.aten.rules import Call, aten, axis_of, converted, rule
from akgpy.ir import expr
from akgpy.ir.graph import Tensor
from akgpy.ops import indexing, patterns
from akgpy.ops.sliding import framed


@rule(aten.alias, aten.detach, aten.clone, aten.lift_fresh_copy)
def _same(_: Call, x: Tensor, **__: Any) -> Tensor:
    return x


@rule(aten.view.default, aten._unsafe_view, aten.squeeze, aten.unsqueeze)
def _reshape(call: Call, x: Tensor, *_: Any) -> Tensor:
    return ops.reshape(x, call.shape)


@rule(aten.expand)
def _expand(call: Call, x: Tensor, *_: Any, **__: Any) -> Tensor:
    return ops.broadcast_to(x, call.shape)


@rule(aten.permute)
def _permute(_: Call, x: Tensor, dims: Sequence[int]) -> Tensor:
    return ops.transpose(x, dims)


@rule(aten.t, aten.transpose.int)
def _transpose(_: Call, x: Tensor, first: int = 0, second: int = -1) -> Tensor:
    a, b = axis_of(x, first), axis_of(x, second)
    return ops.transpose(x, [{a: b, b: a}.get(k, k) for k in range(x.ndim)])


def _window(x: Tensor, dim: int, part: int | slice) -> list[int | range]:
    axis = axis_of(x, dim)
    return [range(n)[part] if k == axis else range(n) for k, n in enumerate(x.shape)]


@rule(aten.slice.Tensor)
def _slice(_: Call, x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Tensor:
    return indexing.subscript(x, _window(x, dim, slice(start, end, step)))


@rule(aten.select.int)
def _select(_: Call, x: Tensor, dim: int, index: int) -> Tensor:
    return indexing.subscript(x, _window(x, dim, index))


@rule(aten.slice_scatter)
def _slice_scatter(
    _: Call, x: Tensor, part: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Tensor:
    return indexing.assign(x, _window(x, dim, slice(start, end, step)), converted(part, x.dtype))


@rule(aten.select_scatter)
def _select_scatter(_: Call, x: Tensor, part: Tensor, dim: int, index: int) -> Tensor:
    return indexing.assign(x, _window(x, dim, index), converted(part, x.dtype))


@rule(aten.split.Tensor, aten.split_with_sizes)
def _split(call: Call, x: Tensor, _: Any, dim: int = 0) -> list[Tensor]:
    ends = itertools.accumulate((part.shape[dim] for part in call.results if part), initial=0)
    return [indexing.subscript(x, _window(x, dim, slice(*pair))) for pair in itertools.pairwise(ends)]


@rule(aten.cat)
def _cat(call: Call, parts: Sequence[Tensor], dim: int = 0) -> Tensor:
    filled = [converted(x, call.dtype) for x in parts if x.size]
    return ops.concat(filled, dim) if filled else ops.full(call.shape, 0, call.dtype)


@rule(aten.constant_pad_nd)
def _pad(_: Call, x: Tensor, pad: Sequence[int], value: Any = 0) -> Tensor:
    fill = expr.cast(expr.as_expr(value), x.dtype)
    assert isinstance(fill, expr.Const)
    return framed(x, list(zip(pad[::2], pad[1::2], strict=True))[::-1], fill.value)


@rule(aten.tril)
def _lower_triangle(_: Call, x: Tensor, diagonal: int = 0) -> Tensor:
    return patterns.triangle(x, diagonal, upper=False)


@rule(aten.triu)
def _upper_triangle(_: Call, x: Tensor, diagonal: int = 0) -> Tensor:
    return patterns.triangle(x, diagonal, upper=True)

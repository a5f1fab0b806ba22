"""Views, and operators that only move elements in a fixed pattern."""

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.aten.rules import Call, aten, axis_of, converted, flat, prims, rule, with_an_axis
from akgpy.ir import expr
from akgpy.ir.affine import dot
from akgpy.ir.graph import Tensor, row_major
from akgpy.ops import indexing, patterns, scalars
from akgpy.ops.sliding import framed


@rule(aten.alias, aten.detach, aten.clone, aten.lift_fresh_copy, aten.lift_fresh)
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


@rule(aten.flip, prims.rev)
def _flip(_: Call, x: Tensor, dims: Sequence[int]) -> Tensor:
    axes = {axis_of(x, dim) for dim in dims}
    return ops.sliced(x, [slice(None, None, -1 if k in axes else 1) for k in range(x.ndim)])


@rule(aten.roll)
def _roll(call: Call, x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    x = with_an_axis(x) if dims else flat(x)
    for shift, dim in zip(shifts, dims or [0], strict=True):
        x = patterns.roll(x, shift, axis_of(x, dim))
    return ops.reshape(x, call.shape)


@rule(aten.repeat)
def _repeat(_: Call, x: Tensor, counts: Sequence[int]) -> Tensor:
    return patterns.tile(ops.reshape(x, (1,) * (len(counts) - x.ndim) + x.shape), counts)


def _matrices_last(x: Tensor, first: int, second: int) -> list[int]:
    pair = axis_of(x, first), axis_of(x, second)
    return [*(k for k in range(x.ndim) if k not in pair), *pair]


def _inverse(order: Sequence[int]) -> list[int]:
    return [order.index(k) for k in range(len(order))]


@rule(aten.diagonal.default)
def _diagonal(_: Call, x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    return patterns.diagonal(ops.transpose(x, _matrices_last(x, dim1, dim2)), offset)


@rule(aten.diagonal_scatter)
def _with_diagonal(_: Call, x: Tensor, part: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    order = _matrices_last(x, dim1, dim2)
    changed = patterns.with_diagonal(ops.transpose(x, order), offset, converted(part, x.dtype))
    return ops.transpose(changed, _inverse(order))


@rule(aten.unfold)
def _unfold(_: Call, x: Tensor, dim: int, size: int, step: int) -> Tensor:
    windows = patterns.sliding_windows(with_an_axis(x), size, axis_of(x, dim))
    return indexing.subscript(windows, _window(windows, axis_of(x, dim), slice(None, None, step)))


def _extended(mode: str, _: Call, x: Tensor, pad: Sequence[int]) -> Tensor:
    """A negative width cuts, after the other side has been padded."""
    for back, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
        x = patterns.extend(x, x.ndim - back, max(before, 0), max(after, 0), mode)
        x = indexing.subscript(x, _window(x, -back, slice(max(-before, 0), x.shape[-back] + min(after, 0))))
    return x


for _rank in (1, 2, 3):
    rule(getattr(aten, f"reflection_pad{_rank}d"))(functools.partial(_extended, "reflect"))
    rule(getattr(aten, f"replication_pad{_rank}d"))(functools.partial(_extended, "edge"))


@rule(aten.view.dtype)
def _reinterpreted(call: Call, x: Tensor, _: Any) -> Tensor:
    return ops.pointwise(lambda value: expr.bitcast(value, call.dtype), x)


@rule(aten.view_as_real)
def _as_pairs(call: Call, z: Tensor) -> Tensor:
    return ops.compute(
        call.shape, lambda *i: expr.where(i[-1] <= 0, scalars.real(z[i[:-1]]), scalars.imag(z[i[:-1]]))
    )


@rule(aten.view_as_complex)
def _from_pairs(call: Call, x: Tensor) -> Tensor:
    return ops.compute(call.shape, lambda *i: expr.apply("complex", x[(*i, 0)], x[(*i, 1)]))


def _in_memory(
    call: Call, x: Tensor, shape: Sequence[int], strides: Sequence[int], offset: int | None
) -> tuple[list[int], int]:
    """The order of the axes of ``x`` in memory, and where in it a window with these strides starts."""
    example, base = call.example(0), call.node.args[0]
    while getattr(base.target, "is_view", False) or base.target is operator.getitem:
        base = base.args[0]
    own = call.values.shape(example.stride())
    order = sorted(range(x.ndim), key=lambda k: -own[k])
    dense = row_major([x.shape[k] for k in order])
    if any(x.shape[k] > 1 and own[k] != stride for k, stride in zip(order, dense, strict=True)):
        raise AkgError("it reads the memory of a tensor that has gaps or overlaps")
    if offset is not None and (base.op == "placeholder" or type(example.storage_offset()) is not int):
        raise AkgError("its offset counts from the start of a storage that only the call knows")
    start = 0 if offset is None else offset - example.storage_offset()
    if start < 0 or start + sum((n - 1) * step for n, step in zip(shape, strides, strict=True)) >= x.size:
        raise AkgError("it reaches into memory outside its tensor")
    return order, start


@rule(aten.as_strided)
def _strided(call: Call, x: Tensor, shape: Sequence[int], strides: Sequence[int], offset: Any = None) -> Tensor:
    if 0 in shape:
        return ops.full(shape, 0, x.dtype)
    order, start = _in_memory(call, x, shape, strides, offset)
    memory = flat(ops.transpose(x, order))
    return ops.compute(shape, lambda *index: memory[dot(index, strides) + start])


@rule(aten.as_strided_scatter)
def _with_strided(
    call: Call, x: Tensor, part: Tensor, shape: Sequence[int], strides: Sequence[int], offset: Any = None
) -> Tensor:
    if 0 in shape:
        return x
    (order, start), part = _in_memory(call, x, shape, strides, offset), converted(part, x.dtype)
    memory = ops.transpose(x, order)
    written = ops.scatter(flat(memory), shape, lambda *index: ([dot(index, strides) + start], part[index]))
    return ops.transpose(ops.reshape(written, memory.shape), _inverse(order))

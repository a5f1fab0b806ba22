"""Operators that make tensors from shapes, or move elements in a fixed pattern."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.onnx.call import MAX_LISTED, Call, Rule
from akgpy.frontends.onnx.folding import literal
from akgpy.frontends.onnx.weights import dtype_of
from akgpy.ir import dtypes, expr
from akgpy.ir.affine import Affine
from akgpy.ir.dtypes import FLOAT32, FLOAT64, INT64
from akgpy.ir.expr import Expr
from akgpy.ir.graph import Tensor
from akgpy.ops import patterns
from akgpy.ops.elements import broadcast_shapes
from akgpy.ops.indexing import assign, subscript
from akgpy.ops.movement import checked_axes
from akgpy.ops.sliding import framed


def along(x: Tensor, axis: int, part: int | range) -> Tensor:
    return subscript(x, [part if k == axis else range(n) for k, n in enumerate(x.shape)])


def pieces(x: Tensor, axis: int, sizes: Sequence[int]) -> list[Tensor]:
    if min(sizes, default=0) < 0 or sum(sizes) != x.shape[axis]:
        raise AkgError(f"an axis of {x.shape[axis]} cannot be split into {list(sizes)}")
    ends = itertools.accumulate(sizes, initial=0)
    return [along(x, axis, range(start, end)) for start, end in itertools.pairwise(ends)]


def unsqueezed(x: Tensor, axes: Sequence[int]) -> Tensor:
    rank, extents = x.ndim + len(axes), iter(x.shape)
    new = checked_axes(axes, rank)
    return ops.reshape(x, [1 if k in new else next(extents) for k in range(rank)])


def _constant(call: Call) -> Tensor:
    if len(call.node.attributes) != 1:
        raise AkgError(f"it needs exactly one value, not {len(call.node.attributes)}")
    ((name, value),) = call.node.attributes.items()
    if "string" in name:
        raise AkgError("strings are not supported")
    return (
        value
        if isinstance(value, Tensor)
        else ops.constant(np.array(value, INT64 if "int" in name else FLOAT32))
    )


def _filled(call: Call) -> Tensor:
    value = call["value"] or ops.full((), 0, FLOAT32)
    if value.size != 1 or (number := literal(value)) is None:
        raise AkgError(f"its value must be one number, not {value.size}")
    return ops.full(call.numbers("input"), number.value, value.dtype)


def _range(call: Call) -> Tensor:
    start, limit, delta = (call.number(name) for name in ("start", "limit", "delta"))
    dtype = call.x.dtype
    if not delta or not math.isfinite((limit - start) / delta):
        raise AkgError(f"there is no range from {start} to {limit} in steps of {delta}")
    if dtypes.kind(dtype) != "f":
        count = max(-((start - limit) // delta), 0)
        return ops.compute([count], lambda i: expr.as_expr(i * delta + start, dtype))
    count = max(math.ceil((limit - start) / delta), 0)
    return ops.compute([count], lambda i: (expr.as_expr(i, FLOAT64) * delta + start).astype(dtype))


def _eye(call: Call) -> Tensor:
    x = call.tensor(0, shape=(None, None))
    dtype = x.dtype if call["dtype"] is None else dtype_of(call["dtype"])
    return ops.compute(x.shape, lambda i, j: expr.as_expr(j.equals(i + call["k"])).astype(dtype))


def _reshape(call: Call) -> Tensor:
    x, asked = call.x, call.numbers("shape")
    shape = [x.shape[k] if not n and not call["allowzero"] and k < x.ndim else n for k, n in enumerate(asked)]
    if shape.count(-1) == 1:
        others = -math.prod(shape)
        if others <= 0 or x.size % others:
            raise AkgError(f"the shape {x.shape} cannot be reshaped to {tuple(asked)}")
        shape[shape.index(-1)] = x.size // others
    return ops.reshape(x, shape)


def _flatten(call: Call) -> Tensor:
    x = call.x
    axis = x.ndim if call["axis"] == x.ndim else call.axis(x.ndim)
    return ops.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def _squeeze(call: Call) -> Tensor:
    x = call.x
    axes = checked_axes(call.numbers("axes", [k for k, n in enumerate(x.shape) if n == 1]), x.ndim)
    if any(x.shape[k] != 1 for k in axes):
        raise AkgError(f"the axes {list(axes)} of the shape {list(x.shape)} do not all have the extent 1")
    return ops.reshape(x, [n for k, n in enumerate(x.shape) if k not in axes])


def _split(call: Call) -> list[Tensor]:
    x, count = call.x, len(call.node.outputs)
    axis = call.axis(x.ndim)
    extent, is_uneven = x.shape[axis], call["num_outputs"] is not None
    if is_uneven and call["num_outputs"] != count:
        raise AkgError(f"its num_outputs is {call['num_outputs']}, but it has {count} outputs")
    size = -(-extent // count)
    equal = [min(size, max(extent - k * size, 0)) if is_uneven else size for k in range(count)]
    return pieces(x, axis, call.numbers("split", equal, count=count))


def _slice(call: Call) -> Tensor:
    x, starts = call.x, call.numbers("starts")
    count = len(starts)
    axes = checked_axes(call.numbers("axes", range(count), count=count), x.ndim)
    ends, steps = call.numbers("ends", count=count), call.numbers("steps", [1] * count, count=count)
    window = [range(n) for n in x.shape]
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if not step:
            raise AkgError("a step is 0")
        n, back = x.shape[axis], step < 0
        first = min(max(start + n * (start < 0), 0), n - back)
        part = range(first, min(max(end + n * (end < 0), -back), n - back), step)
        window[axis] = part if len(part) > 1 else range(first, first + len(part))
    return subscript(x, window)


def _expand(call: Call) -> Tensor:
    return ops.broadcast_to(call.x, broadcast_shapes(call.x.shape, tuple(call.numbers("shape"))))


def _tile(call: Call) -> Tensor:
    counts = call.numbers("repeats", count=call.x.ndim)
    if min(counts, default=0) < 0:
        raise AkgError(f"its repeats {counts} must not be negative")
    return patterns.tile(call.x, counts)


def _pad(call: Call) -> Tensor:
    x, mode = call.x, call.choice("mode", ("constant", "reflect", "edge", "wrap"))
    axes = checked_axes(call.numbers("axes", range(x.ndim)), x.ndim)
    listed = call.numbers("pads", count=2 * len(axes))
    given = {axis: (listed[k], listed[k + len(axes)]) for k, axis in enumerate(axes)}
    widths = [given.get(k, (0, 0)) for k in range(x.ndim)]
    if mode != "constant":
        x = framed(x, [(min(before, 0), min(after, 0)) for before, after in widths], 0)
        for axis, (before, after) in given.items():
            if mode != "edge" and max(before, after) > MAX_LISTED * x.shape[axis] > 0:
                raise AkgError(f"its pads repeat an axis more than {MAX_LISTED} times")
            x = patterns.extend(x, axis, max(before, 0), max(after, 0), mode)
        return x
    fill = call.scalar(2) or ops.full((), call["value"] or 0, x.dtype)
    if (number := literal(fill)) is not None:
        return framed(x, widths, number.value)
    padded = framed(x, widths, 0)
    inside = [
        range(max(before, 0), n - max(after, 0))
        for n, (before, after) in zip(padded.shape, widths, strict=True)
    ]
    return assign(ops.broadcast_to(fill, padded.shape), inside, subscript(padded, inside))


def _block(call: Call) -> tuple[int, bool]:
    """The side of a block, and whether the channel varies fastest."""
    if call["blocksize"] < 1:
        raise AkgError(f"its blocksize {call['blocksize']} must be positive")
    return call["blocksize"], call["mode"] is None or call.choice("mode", ("DCR", "CRD")) == "DCR"


def _depth_to_space(call: Call) -> Tensor:
    (n, c, h, w), (side, depth_last) = call.tensor(0, shape=[None] * 4).shape, _block(call)
    c //= side * side
    split = ops.reshape(call.x, (n, side, side, c, h, w) if depth_last else (n, c, side, side, h, w))
    moved = ops.transpose(split, (0, 3, 4, 1, 5, 2) if depth_last else (0, 1, 4, 2, 5, 3))
    return ops.reshape(moved, (n, c, h * side, w * side))


def _space_to_depth(call: Call) -> Tensor:
    (n, c, h, w), (side, depth_last) = call.tensor(0, shape=[None] * 4).shape, _block(call)
    split = ops.reshape(call.x, (n, c, h // side, side, w // side, side))
    moved = ops.transpose(split, (0, 3, 5, 1, 2, 4) if depth_last else (0, 1, 3, 5, 2, 4))
    return ops.reshape(moved, (n, c * side * side, h // side, w // side))


def _triangle(call: Call) -> Tensor:
    x, offset = call.tensor(0, least_rank=2), call.scalar(1) or ops.full((), 0, INT64)
    if (number := literal(offset)) is not None:
        within = min(max(int(number.value), -x.shape[-2]), x.shape[-1])
        return patterns.triangle(x, within, upper=bool(call["upper"]))

    def element(*index: Affine) -> Expr:
        above = expr.position(index[-1] - index[-2])
        return expr.where(above >= offset[()] if call["upper"] else above <= offset[()], x[index], 0)

    return ops.compute(x.shape, element)


RULES: dict[str, Rule] = {
    "Concat": lambda call: ops.concat(call.tensors, call["axis"]),
    "Constant": _constant,
    "ConstantOfShape": _filled,
    "DepthToSpace": _depth_to_space,
    "Expand": _expand,
    "EyeLike": _eye,
    "Flatten": _flatten,
    "Identity": lambda call: call.operands[0],
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "Shape": lambda call: ops.constant(np.array(call.x.shape[call["start"] : call["end"]], INT64)),
    "Size": lambda call: ops.full((), call.x.size, INT64),
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": lambda call: ops.transpose(call.x, call.numbers("perm", range(call.x.ndim)[::-1])),
    "Trilu": _triangle,
    "Unsqueeze": lambda call: unsqueezed(call.x, call.numbers("axes")),
}

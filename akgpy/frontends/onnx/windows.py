"""Operators with a sliding window: convolutions, pooling and their adjoints."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.onnx.call import MAX_LISTED, Call, Rule, widened
from akgpy.frontends.onnx.networks import per_channel
from akgpy.frontends.onnx.pointwise import mapped
from akgpy.ir import dtypes
from akgpy.ir.affine import Affine
from akgpy.ir.expr import Expr
from akgpy.ir.graph import Tensor, row_major
from akgpy.ir.reducers import MAX, SUM
from akgpy.ops import convolution, indexing, pooling, scalars, statistics
from akgpy.ops.sliding import Sliding, framed


class _Geometry(NamedTuple):
    strides: list[int]
    pads: list[tuple[int, int]]
    dilations: list[int]


def _stated(call: Call, window: Sequence[int]) -> _Geometry:
    rank = len(window)
    pads = call.numbers("pads", [0] * 2 * rank, count=2 * rank)
    if min(pads, default=0) < 0:
        raise AkgError(f"its pads {pads} must not be negative")
    if call["kernel_shape"] not in (None, list(window)):
        raise AkgError(f"its kernel_shape is {call['kernel_shape']}, but its weights have {list(window)}")
    strides, dilations = (call.numbers(name, [1] * rank, count=rank) for name in ("strides", "dilations"))
    geometry = _Geometry(strides, list(zip(pads[:rank], pads[rank:], strict=True)), dilations)
    Sliding.check(rank, window, *geometry)
    return geometry


def _automatic(call: Call) -> str:
    return (
        call.choice("auto_pad", ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"))
        if call["auto_pad"]
        else "NOTSET"
    )


def _shared(call: Call, total: int) -> tuple[int, int]:
    """Padding before and after. An odd element goes last only for SAME_UPPER, and a lack always does."""
    before = (max(total, 0) + (_automatic(call) != "SAME_UPPER")) // 2
    return before, total - before


def _geometry(call: Call, space: Sequence[int], window: Sequence[int]) -> _Geometry:
    if len(space) != len(window):
        raise AkgError(f"the window {list(window)} does not fit an image of {list(space)}")
    stated, mode = _stated(call, window), _automatic(call)
    if mode == "NOTSET":
        return stated
    lacks = (
        (-(-n // stride) - 1) * stride + (size - 1) * dilation + 1 - n
        for n, size, stride, dilation in zip(space, window, stated.strides, stated.dilations, strict=True)
    )
    return stated._replace(pads=[_shared(call, max(lack, 0) * (mode != "VALID")) for lack in lacks])


def biased(y: Tensor, call: Call, k: int) -> Tensor:
    bias = call.optional(k, shape=y.shape[1:2])
    return y if bias is None else ops.elementwise("add", y, per_channel(bias, y))


def convolved(call: Call, x: Tensor, w: Tensor) -> Tensor:
    return convolution.convolve(x, w, *_geometry(call, x.shape[2:], w.shape[2:]), call["group"])


def _transposed(call: Call) -> Tensor:
    x = call.tensor(0, least_rank=3)
    w, rank = call.tensor(1, shape=[None] * x.ndim), x.ndim - 2
    strides, pads, dilations = _stated(call, w.shape[2:])
    extra, wanted = call.numbers("output_padding", [0] * rank, count=rank), call.numbers("output_shape")
    if max(strides) > MAX_LISTED:
        raise AkgError(f"its strides are {strides}; the limit is {MAX_LISTED}")
    if len(wanted) not in (0, rank, x.ndim):
        raise AkgError(f"its output_shape must have {rank} numbers, not {len(wanted)}")
    if not wanted and _automatic(call).startswith("SAME"):
        wanted = [n * stride for n, stride in zip(x.shape[2:], strides, strict=True)]
    for k in range(rank):
        whole = (x.shape[2 + k] - 1) * strides[k] + (w.shape[2 + k] - 1) * dilations[k] + 1 + extra[k]
        before, after = _shared(call, whole - wanted[k - rank]) if wanted else pads[k]
        pads[k] = before, after - extra[k]
    return biased(convolution.convolve_transposed(x, w, strides, pads, dilations, call["group"]), call, 2)


def _pooling(call: Call) -> tuple[list[int], _Geometry, bool]:
    window = call["kernel_shape"]
    geometry = _geometry(call, call.tensor(0, least_rank=3).shape[2:], window)
    return window, geometry, bool(call["ceil_mode"]) and _automatic(call) == "NOTSET"


def _max_pool(call: Call) -> list[Tensor]:
    x, (window, geometry, ceil_mode) = call.x, _pooling(call)
    peaks = pooling.max_pool(x, window, *geometry, ceil_mode=ceil_mode)
    if not call.wants(1):
        return [peaks]
    places, space = pooling.max_pool_positions(x, window, *geometry, ceil_mode=ceil_mode), x.shape[2:]

    def position(*i: Affine) -> Expr:
        at = places[i]
        if call["storage_order"]:
            digits = [at // step % n for step, n in zip(row_major(space), space, strict=True)]
            at = sum((digit * math.prod(space[:k]) for k, digit in enumerate(digits[1:], 1)), digits[0])
        return at + (i[0] * x.shape[1] + i[1]) * math.prod(space)

    return [peaks, ops.compute(places.shape, position)]


def _average_pool(call: Call) -> Tensor:
    window, geometry, ceil_mode = _pooling(call)
    counted = bool(call["count_include_pad"])
    if counted and ceil_mode and max(geometry.dilations) > 1:
        whole, begun = (Sliding.over(call.x.shape[2:], window, *geometry, ceil_mode=c) for c in (False, True))
        if whole != begun:
            raise AkgError(
                "its last dilated window sticks out of the padding, and runtimes differ on whether "
                "count_include_pad counts that part; pad the image so that it needs no ceil_mode"
            )
    return pooling.average_pool(call.x, window, *geometry, ceil_mode=ceil_mode, count_padding=counted)


def _norm(call: Call, summed: Callable[[Tensor], Tensor]) -> Tensor:
    x, p = widened(call.x), call["p"]
    if p < 1:
        raise AkgError(f"its p is {p}, but must be positive")
    totals = summed(mapped(scalars.power, ops.elementwise("abs", x), ops.full((), p, x.dtype)))
    return ops.cast(mapped(scalars.power, totals, ops.full((), 1 / p, x.dtype)), call.x.dtype)


def _lp_pool(call: Call) -> Tensor:
    window, geometry, ceil_mode = _pooling(call)
    return _norm(call, lambda x: pooling.sum_pool(x, window, *geometry, ceil_mode=ceil_mode))


def _space(call: Call) -> range:
    return range(2, call.tensor(0, least_rank=2).ndim)


def _unpool(call: Call) -> Tensor:
    x, window = call.tensor(0, shape=[None] * (2 + len(call["kernel_shape"]))), call["kernel_shape"]
    strides, pads, _ = _stated(call, window)
    space = [(n - 1) * strides[k] + window[k] - sum(pads[k]) for k, n in enumerate(x.shape[2:])]
    zeros = ops.full(call.numbers("output_shape", [*x.shape[:2], *space], count=x.ndim), 0, x.dtype)
    flat = indexing.put(ops.reshape(zeros, [zeros.size]), [call.tensor(1, shape=x.shape)], x)
    return ops.reshape(flat, zeros.shape)


def _columns_to_image(call: Call) -> Tensor:
    x, space = call.tensor(0, shape=[None] * 3), tuple(call.numbers("image_shape"))
    window = call.numbers("block_shape", count=len(space))
    strides, pads, dilations = _stated(call, window)
    sliding, rank = Sliding.over(space, window, strides, pads, dilations), len(space)
    lead = (x.shape[0], x.shape[1] // math.prod(window))
    if x.shape[1:] != (lead[1] * math.prod(window), math.prod(sliding.places)):
        raise AkgError(f"its input {list(x.shape)} is not {math.prod(sliding.places)} blocks of {window}")
    blocks = ops.reshape(x, (*lead, *window, *sliding.places))
    padded = ops.full((*lead, *(n + sum(pad) for n, pad in zip(space, pads, strict=True))), 0, x.dtype)
    total = ops.scatter(
        padded,
        blocks.shape,
        lambda *i: ((*i[:2], *sliding.at(i[2 + rank :], i[2 : 2 + rank])), blocks[i]),
        "or" if x.dtype == dtypes.BOOL else "add",
    )
    return framed(total, [(-before, -after) for before, after in pads], 0)


RULES: dict[str, Rule] = {
    "AveragePool": _average_pool,
    "Col2Im": _columns_to_image,
    "Conv": lambda call: biased(convolved(call, call.tensor(0, least_rank=3), call.tensor(1)), call, 2),
    "ConvTranspose": _transposed,
    "GlobalAveragePool": lambda call: statistics.mean(call.x, _space(call), keepdims=True),
    "GlobalLpPool": lambda call: _norm(call, lambda x: ops.reduce(x, SUM, _space(call), keepdims=True)),
    "GlobalMaxPool": lambda call: ops.reduce(call.x, MAX, _space(call), keepdims=True),
    "LpPool": _lp_pool,
    "MaxPool": _max_pool,
    "MaxUnpool": _unpool,
}

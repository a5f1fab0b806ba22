"""Fourier transforms, as products with a matrix that is made once. That suits frames, not long signals."""

import numpy as np

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.onnx.call import Call, Rule, converted
from akgpy.frontends.onnx.shapes import along, unsqueezed
from akgpy.ir import expr
from akgpy.ir.affine import Affine
from akgpy.ir.dtypes import FLOAT64
from akgpy.ir.expr import Expr
from akgpy.ir.graph import Tensor
from akgpy.ops import patterns
from akgpy.ops.movement import checked_axis

MAX_LENGTH = 4096


def _transformed(x: Tensor, axis: int, length: int, *, inverse: bool, one_sided: bool) -> Tensor:
    """The last axis of ``x`` holds a real part, and perhaps an imaginary one. An inverse is real."""
    if not 0 < length <= MAX_LENGTH:
        raise AkgError(f"its length is {length}, but must be from 1 to {MAX_LENGTH}")
    if x.shape[-1] not in (1, 2) or axis == x.ndim - 1:
        raise AkgError(
            f"the last axis of {list(x.shape)} must hold 1 or 2 parts of a number, and is no signal's"
        )
    half = length // 2 + 1
    x = along(x, axis, range(min(x.shape[axis], half if inverse else length)))
    cosines = np.cos(np.arange(4 * length) * (np.pi / 2 / length))  # in steps that also reach each sine
    cosines[length :: 2 * length] = 0
    table = ops.constant(cosines / (length if inverse else 1))

    def entry(n: Affine, given: Affine, k: Affine, part: Affine) -> Expr:
        angle = expr.position(n) * k * (4 if inverse else -4) + (given - part) * length
        value = table[expr.loaded(angle % table.size, table.size, checked=False)]
        return expr.where((n >= 1) & (n * 2 < length), value * 2, value) if inverse else value

    bins = half if one_sided and not inverse else length
    matrix = ops.compute((x.shape[axis], x.shape[-1], bins, 2 - inverse), entry)
    labels = list(range(x.ndim))
    result = [*labels[:axis], "k", *labels[axis + 1 : -1], "part"]
    wide = converted(x, FLOAT64)  # a plain sum loses more digits than a fast transform
    return converted(ops.contract([(wide, labels), (matrix, [axis, labels[-1], "k", "part"])], result), x.dtype)


def _dft(call: Call) -> Tensor:
    x, inverse, one_sided = call.tensor(0, least_rank=2), bool(call["inverse"]), bool(call["onesided"])
    axis = checked_axis(call.number("axis", -2), x.ndim)
    if inverse and not one_sided:
        raise AkgError("only the one-sided inverse is supported; conjugate around a forward DFT, and scale")
    length = call.number("dft_length", 2 * (x.shape[axis] - 1) if inverse and one_sided else x.shape[axis])
    return _transformed(x, axis, length, inverse=inverse, one_sided=one_sided)


def _short_time(call: Call) -> Tensor:
    x, step, window = call.tensor(0, shape=[None] * 3), call.number("frame_step"), call.optional(2)
    length = call.number("frame_length", window.size if window else x.shape[1])
    if step < 1:
        raise AkgError(f"its frame_step {step} must be positive")
    frames = ops.transpose(patterns.sliding_windows(x, length, 1), (0, 1, 3, 2))
    frames = along(frames, 1, range(0, frames.shape[1], min(step, frames.shape[1])))
    if window:
        frames = ops.elementwise("mul", frames, unsqueezed(call.tensor(2, shape=[length]), [1]))
    return _transformed(frames, 2, length, inverse=False, one_sided=bool(call["onesided"]))


RULES: dict[str, Rule] = {"DFT": _dft, "STFT": _short_time}

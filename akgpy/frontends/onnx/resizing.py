"""Resizing, and sampling on a grid."""

import math

import numpy as np

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.onnx.call import Call, Rule, widened
from akgpy.frontends.onnx.quantization import saturated
from akgpy.frontends.onnx.shapes import unsqueezed
from akgpy.ir import dtypes
from akgpy.ir.dtypes import FLOAT32, FLOAT64, Array
from akgpy.ir.graph import Tensor
from akgpy.ops import resampling
from akgpy.ops.movement import checked_axes

_CROP = "tf_crop_and_resize"
_MODES = {"nearest": "nearest", "linear": "linear", "bilinear": "linear", "cubic": "cubic", "bicubic": "cubic"}


def _targets(call: Call, extents: list[int]) -> list[tuple[int, float | None]]:
    """Each axis's new extent, and its scale unless that is just the ratio of the extents."""
    scales, sizes = call.numbers("scales"), call.numbers("sizes")
    if sorted([len(scales), len(sizes)]) != [0, len(extents)]:
        raise AkgError(f"it needs either scales or sizes, with a number for each of {len(extents)} axes")
    if not all(0 < scale < resampling.MAX_EXTENT for scale in scales):
        raise AkgError(f"its scales {scales} must be positive, and below {resampling.MAX_EXTENT}")
    if scales:  # in float32, where 10 * 0.7 is 7
        return [(int(np.float32(n * scale)), scale) for n, scale in zip(extents, scales, strict=True)]
    policies = {None: None, "stretch": None, "not_larger": min, "not_smaller": max}
    choose = call["keep_aspect_ratio_policy"] and policies[call.choice("keep_aspect_ratio_policy", policies)]
    if not choose or 0 in extents:
        return [(size, None) for size in sizes]
    scale = choose(size / n for size, n in zip(sizes, extents, strict=True))
    return [(int(n * scale + 0.5), scale) for n in extents]


def _cropped(extent: int, size: int, start: float, end: float) -> Array:
    shares = resampling.sources(min(extent, 1) * 2, size, "align_corners") if size != 1 else np.array([0.5])
    if not math.isfinite(start + end):
        raise AkgError("its roi must be finite")
    return (start + shares * (end - start)) * (extent - 1)


def _resize(call: Call) -> Tensor:
    x, mode = call.x, _MODES[call.choice("mode", _MODES)]
    axes = checked_axes(call["axes"] or range(x.ndim), x.ndim)
    convention = call["coordinate_transformation_mode"] or "asymmetric"
    roi = call.numbers("roi", count=2 * len(axes)) if convention == _CROP else []
    if mode != "nearest":
        x = (
            widened(x)
            if dtypes.kind(x.dtype) == "f"
            else ops.cast(x, FLOAT32 if x.dtype.itemsize < 4 else FLOAT64)
        )
    outside = []
    for k, (size, scale) in enumerate(_targets(call, [x.shape[axis] for axis in axes])):
        axis, extent = axes[k], x.shape[axes[k]]
        if roi:
            at = _cropped(extent, size, roi[k], roi[k + len(axes)])
            rounded = at.astype(FLOAT32)
            outside.append(
                unsqueezed(ops.constant((rounded < 0) | (rounded > extent - 1)), range(1, x.ndim - axis))
            )
        else:
            at = resampling.sources(extent, size, convention, scale)
        if np.array_equal(at, np.arange(extent)):
            continue
        if mode == "nearest":
            # A scale has only float32's digits, so its error must not decide a tie.
            ties = np.round(at * 2) / 2
            at = np.where(np.abs(at - ties) <= (np.abs(at) + 1) * 2.0**-24, ties, at) if scale else at
            x = resampling.nearest(x, axis, at, call["nearest_mode"] or ("ceil" if size < extent else "floor"))
        else:
            x = resampling.interpolate(
                x,
                axis,
                at,
                mode,
                cubic=-0.75 if call["cubic_coeff_a"] is None else call["cubic_coeff_a"],
                stretch=max(1 / (scale or size / extent), 1) if call["antialias"] and size else 1,
                exclude_outside=bool(call["exclude_outside"]),
            )
    for mask in outside:
        x = ops.where(mask, ops.full((), call["extrapolation_value"], x.dtype), x)
    if x.dtype != call.x.dtype and dtypes.kind(call.x.dtype) in "iu":
        return ops.pointwise(lambda value: saturated(value, call.x.dtype), x)
    return ops.cast(x, call.x.dtype)


def _grid_sample(call: Call) -> Tensor:
    mode, aligned = _MODES[call.choice("mode", _MODES)], bool(call["align_corners"])
    grid = call.tensor(1, shape=[None] * call.x.ndim)
    return resampling.grid_sample(call.x, grid, mode, call["padding_mode"], align_corners=aligned)


RULES: dict[str, Rule] = {"GridSample": _grid_sample, "Resize": _resize, "Upsample": _resize}

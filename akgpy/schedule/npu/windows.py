"""How a tile of a value lies in a buffer, and the copy between that and its tensor.

A tile's *footprint* is the box of its tensor that it touches, with a dimension for each group of axes that
overlap there. It is copied in ascending order of addresses, so an axis that runs backwards is turned round.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from akgpy.hwmodels.paths import grain
from akgpy.ir.affine import Affine, Iter, affine, dot
from akgpy.ir.dtypes import DType
from akgpy.poly.footprints import tile_footprint
from akgpy.schedule.npu.frames import Frame
from akgpy.schedule.npu.instructions import Buffer, Ramp, Window
from akgpy.tiling.footprints import Dimension, Operand
from akgpy.tiling.problem import Box, round_up


@functools.lru_cache(maxsize=1024)
def _sides(dims: tuple[Dimension, ...], most: Box) -> list[int]:
    axes = {axis: Iter(axis, most[axis]) for dim in dims for _, axis in dim.terms}
    terms = [[(k, axes[axis]) for k, axis in dim.terms] for dim in dims]
    return tile_footprint(terms, {axis: axis.extent for axis in axes.values()}) if dims else []


def pitches(layout: Operand, most: Box, alignment: int) -> tuple[list[int], int]:
    """The elements for each step of each dimension, the innermost first, and the bytes of the whole."""
    found, size, sides = [], 1, _sides(layout.dims, most)
    for k, side in enumerate(sides):
        found.append(size)
        size *= side
        if k == 0 and sides[1:]:
            size = round_up(size * layout.itemsize, grain(alignment)) // layout.itemsize
    return found, size * layout.itemsize


def _sign(layout: Operand, axis: int) -> int:
    return -1 if layout.strides and (layout.strides[axis] or 0) < 0 else 1


def footprint(layout: Operand, frame: Frame) -> tuple[Affine, ...]:
    """Its sides, the outermost first."""
    return tuple(
        dot([frame.sizes[axis] - 1 for _, axis in dim.terms], [k for k, _ in dim.terms], 1)
        for dim in reversed(layout.dims)
    )


def over_footprint(value: Affine, layout: Operand, frame: Frame, axes: Sequence[Iter]) -> Ramp | None:
    """A linear expression of the nest's axes as one of the footprint's, if it is that."""
    if any(axis.number not in layout.axes for axis in value.iters()):
        return None
    start, steps = frame.start_of(value, axes), []
    for dim in reversed(layout.dims):
        own = [(value.coefficient(axes[axis]) * _sign(layout, axis), k) for k, axis in dim.terms]
        steps.append(own[0][0] // own[0][1])
        if any(coefficient != steps[-1] * k for coefficient, k in own):
            return None
    for axis in (axis for axis in layout.axes if _sign(layout, axis) < 0):
        start += (frame.sizes[axis] - 1) * value.coefficient(axes[axis])
    return Ramp(start, tuple(steps))


class Held(NamedTuple):
    """A value's tile for ``frame``, in a buffer."""

    buffer: Buffer
    dtype: DType
    layout: Operand
    pitches: Sequence[int]
    frame: Frame
    offset: Affine = Affine()

    def whole(self) -> Window:
        """Over its footprint."""
        return Window(self.buffer, self.dtype, self.offset, tuple(self.pitches[::-1]))

    def over(self, axes: Sequence[int | None], part: Frame | None = None) -> Window:
        """Over some of the nest's axes, in all of its frame or a ``part``."""
        strides: dict[int | None, int] = {}
        offset = self.offset
        for dim, pitch in zip(self.layout.dims, self.pitches, strict=True):
            for k, axis in dim.terms:
                strides[axis] = k * pitch * _sign(self.layout, axis)
                start = (part.origin[axis] - self.frame.origin[axis]) if part else affine(0)
                offset += (start if strides[axis] > 0 else start - self.frame.sizes[axis] + 1) * strides[axis]
        return Window(self.buffer, self.dtype, offset, tuple(strides.get(axis, 0) for axis in axes))

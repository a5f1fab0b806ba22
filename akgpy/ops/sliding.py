"""The geometry of a window that slides over the last axes of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from akgpy.errors import AkgError
from akgpy.ir.affine import Affine
from akgpy.ir.graph import Shape, Tensor
from akgpy.ops.core import full
from akgpy.ops.indexing import subscript
from akgpy.ops.movement import pad

#: Per axis, the elements added before and after.
Pads = Sequence[tuple[int, int]]


def framed(x: Tensor, pads: Pads, fill: Any) -> Tensor:
    """``x`` with ``fill`` around its last axes. A negative width cuts instead."""
    sides = list(zip(x.shape, [(0, 0)] * (x.ndim - len(pads)) + list(pads), strict=True))
    kept = [range(max(0, -before), n - max(0, -after)) for n, (before, after) in sides]
    if not all(kept):
        return full([n + before + after for n, (before, after) in sides], fill, x.dtype)
    widths = [(max(0, before), max(0, after)) for _, (before, after) in sides]
    return pad(subscript(x, kept), widths, fill) if any(map(any, widths)) else subscript(x, kept)


@dataclass(frozen=True, slots=True)
class Sliding:
    space: Shape
    window: Shape
    strides: tuple[int, ...]
    befores: tuple[int, ...]
    dilations: tuple[int, ...]
    places: Shape

    @staticmethod
    def check(
        rank: int, window: Sequence[int], strides: Sequence[int], pads: Pads, dilations: Sequence[int]
    ) -> None:
        if any(len(values) != rank for values in (window, strides, pads, dilations)):
            raise AkgError(f"the window, strides, padding and dilations must each have {rank} axes")
        if min((*window, *strides, *dilations), default=1) < 1:
            raise AkgError(
                f"the window {list(window)}, strides {list(strides)} and dilations {list(dilations)} "
                "must be positive"
            )

    @classmethod
    def over(
        cls,
        space: Shape,
        window: Sequence[int],
        strides: Sequence[int],
        pads: Pads,
        dilations: Sequence[int],
        *,
        ceil_mode: bool = False,
        places: Shape | None = None,
    ) -> Sliding:
        """With ``ceil_mode`` the last window may stick out, provided that it starts before the image ends."""
        cls.check(len(space), window, strides, pads, dilations)

        def count(n: int, size: int, stride: int, pad: tuple[int, int], dilation: int) -> int:
            last = (n + sum(pad) - (size - 1) * dilation - 1 + (stride - 1) * ceil_mode) // stride
            return last + (not ceil_mode or last * stride < n + pad[0])

        places = tuple(map(count, space, window, strides, pads, dilations)) if places is None else places
        if min(places, default=1) < 1:
            raise AkgError(f"the window {list(window)} is larger than the padded image {list(space)}")
        befores = tuple(before for before, _ in pads)
        return cls(space, tuple(window), tuple(strides), befores, tuple(dilations), places)

    def padded(self, x: Tensor, fill: Any) -> Tensor:
        """``x`` as far as the windows reach."""
        reach = (
            (self.places[k] - 1) * self.strides[k] + (self.window[k] - 1) * self.dilations[k] + 1
            for k in range(len(self.space))
        )
        sides = zip(self.space, self.befores, reach, strict=True)
        return framed(x, [(before, max(0, end - before - n)) for n, before, end in sides], fill)

    def at(self, place: Sequence[Affine], taps: Sequence[Affine]) -> list[Affine]:
        """The subscripts into the padded tensor."""
        return [place[k] * self.strides[k] + taps[k] * self.dilations[k] for k in range(len(self.space))]

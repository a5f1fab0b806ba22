"""Where the present tile lies, and the loops that step it through the nest."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from akgpy.ir.affine import Affine, Iter, affine
from akgpy.schedule.npu.recorder import Recorder
from akgpy.tiling.problem import Box, ceil_div, resized


class Frame(NamedTuple):
    """A box of points. At the edge of the box around it, its ``sizes`` are below the ``most``."""

    origin: tuple[Affine, ...]
    sizes: tuple[Affine, ...]
    most: Box

    @staticmethod
    def whole(extents: Box) -> "Frame":
        return Frame((Affine(),) * len(extents), tuple(map(affine, extents)), extents)

    def part(self, rec: Recorder, axis: int, start: Affine, size: int) -> "Frame":
        """Up to ``size`` points from ``start`` on. There must be at least one."""
        origin, sizes = list(self.origin), list(self.sizes)
        origin[axis] += start
        sizes[axis] = rec.let(f"n{axis}", [affine(size), self.sizes[axis] - start])
        return Frame(tuple(origin), tuple(sizes), resized(self.most, axis, min(size, self.most[axis])))

    def start_of(self, value: Affine, axes: Sequence[Iter]) -> Affine:
        """A linear expression of the nest's axes, at the first point."""
        return value.replace(dict(zip(axes, self.origin, strict=True)))


@contextmanager
def tiles(rec: Recorder, frame: Frame, axes: Sequence[int], box: Box) -> Iterator[Frame]:
    """Loops along ``axes``, the outermost first."""
    with ExitStack() as loops:
        for axis in (axis for axis in axes if box[axis] < frame.most[axis]):
            trips = (frame.sizes[axis] + box[axis] - 1) // box[axis]
            number = loops.enter_context(rec.loop(f"t{axis}", trips))
            frame = frame.part(rec, axis, number * box[axis], box[axis])
        yield frame


@contextmanager
def blocks(
    rec: Recorder, core: Iter, extents: Box, share: Box, order: Sequence[int]
) -> Iterator[tuple[Frame, dict[int, Affine]]]:
    """The cores take blocks in turn, so those that run together lie together. Also gives a block's digits."""
    counts = {axis: ceil_div(extents[axis], share[axis]) for axis in order}
    total, frame = math.prod(counts.values()), Frame.whole(extents)
    whole, rest = divmod(total, core.extent)
    trips = (total + core.extent - 1 - affine(core)) // core.extent if rest else affine(whole)
    with rec.loop("round", trips) as turn:
        number, digits, stride = rec.define("block", turn * core.extent + affine(core), total), {}, total
        for axis, count in counts.items():
            stride //= count
            digits[axis] = rec.define(f"b{axis}", number // stride % count, count)
            frame = frame.part(rec, axis, digits[axis] * share[axis], share[axis])
        yield frame, digits

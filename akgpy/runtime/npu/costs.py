"""What each issued instruction takes by itself. Numbers are arrays, with an element for each issue."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from akgpy.hwmodels.paths import grain
from akgpy.runtime.npu.chip import Chip
from akgpy.runtime.npu.stream import Issued, filled, reach
from akgpy.schedule.npu.instructions import Compute, Copy, Matrix, Multiply, Window
from akgpy.tiling.piped.cycles import cycles


def _up(size: Any, multiple: int) -> Any:
    return -(-size // multiple) * multiple


def _row_bytes(shape: Sequence[Any], itemsize: int, alignment: int) -> Any:
    *outer, last = shape or [1]
    return math.prod(outer) * _up(last * itemsize, grain(alignment))


def of_unit(work: Compute | Multiply, issued: Issued, chip: Chip) -> tuple[Any, float]:
    """The seconds for which the unit is busy, and those after that until the result can be used."""
    unit, home = chip.units[work.pipe.name]
    rate = unit.rate * unit.count
    if isinstance(work, Multiply):
        return math.prod(
            -(-n // size) for n, size in zip(issued.shape, (1, *unit.shape), strict=True)
        ) / rate, unit.latency
    if unit.kind == "scalar":
        count = math.prod(issued.shape) * cycles(work.operation)
    else:
        itemsize = max(x.dtype.itemsize for x in work.operands if isinstance(x, Window))
        count = -(-_row_bytes(issued.shape, itemsize, home.alignment) // unit.width) * cycles(work.operation)
        if len(work.shape) - 1 in work.folds:  # the lanes of each result are halved until one is left
            results = math.prod(size for k, size in enumerate(issued.shape) if k not in work.folds)
            count = count + results * math.log2(max(1, unit.width // itemsize))
    return count / rate + unit.latency, 0  # the next instruction is taken to need this one's result


def on_chip_bytes(copy: Copy, issued: Issued, chip: Chip) -> Any:
    """In whole rows or blocks."""
    x = copy.source if copy.target.buffer.tensor else copy.target
    if isinstance(copy.target, Matrix):
        return math.prod(filled(copy.target, issued.numbers[0], issued.shape)) * x.dtype.itemsize
    if isinstance(x, Matrix):
        return math.prod(issued.shape) * copy.target.dtype.itemsize
    return _row_bytes(issued.shape, x.dtype.itemsize, chip.memories[x.buffer.memory].alignment)


def main_bytes(copy: Copy, issued: Issued, chip: Chip, line: int) -> Any:
    """Of a copy to or from main memory: the lines that it touches there, unless it takes more on the chip."""
    side = 0 if copy.target.buffer.tensor else 1
    window, (address,) = copy.operands[side], issued.numbers[side]
    assert isinstance(window, Window)
    itemsize, indexed = window.dtype.itemsize, copy.index.strides if copy.index else [0] * len(copy.shape)
    dims = sorted((bool(indexed[k]), abs(stride) * itemsize, k) for k, stride in enumerate(window.strides))
    length, runs, common = itemsize + 0 * address, 1 + 0 * address, line + 0 * address
    for is_indexed, stride, k in dims:
        size = issued.shape[k]
        joins = (runs == 1) & (stride <= np.maximum(length, line)) & (not is_indexed)
        length, runs = length + joins * stride * (size - 1), runs * np.where(joins, 1, size)
        common = np.where(joins | (size == 1), common, np.gcd(common, stride))
    # Runs start at every multiple of ``common`` within a line equally often.
    lines = runs * (-(-(address % common + length) // common) * common + line - common)
    return np.maximum(lines, on_chip_bytes(copy, issued, chip)) * _share_inside(copy, issued)


def _share_inside(copy: Copy, issued: Issued) -> Any:
    """Of the points. A bound that slants across the box counts only where it leaves none."""
    low: list[Any] = [0] * len(issued.shape)
    high, share = list(issued.shape), 1.0
    for bound, (start,) in zip(copy.bounds, issued.numbers[2:], strict=False):
        share = share * (reach(start, bound.steps, issued.shape)[1] >= 0)
        if len(moving := [(k, step) for k, step in enumerate(bound.steps) if step]) == 1:
            ((k, step),) = moving
            if step > 0:
                low[k] = np.maximum(low[k], -(start // step))
            else:
                high[k] = np.minimum(high[k], start // -step + 1)
    return share * math.prod(np.maximum(0, b - a) / n for a, b, n in zip(low, high, issued.shape, strict=True))

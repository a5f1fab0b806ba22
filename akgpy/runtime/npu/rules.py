"""Refuses the instructions that the hardware could not run, whatever the data."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from akgpy.hwmodels.paths import grain
from akgpy.ir.dtypes import BOOL
from akgpy.runtime.npu.chip import Chip
from akgpy.runtime.npu.stream import Issued, Stream, fault, filled, span
from akgpy.schedule.npu.instructions import Compute, Copy, Matrix, Multiply, Ramp, Window, Work
from akgpy.tiling.piped.cycles import MOVES


def check(stream: Stream, chip: Chip) -> None:
    capacities = chip.capacities(stream.code)
    for work, _, issued in stream.by_instruction():
        causes = (_paths(work, chip), _sizes(work, issued, capacities), _alignments(work, issued, chip))
        for cause in (cause for some in causes for cause in some):
            raise fault(cause, work, stream.code)


def _paths(work: Work, chip: Chip) -> Iterator[str]:
    placed = [x for x in work.operands if isinstance(x, Window | Matrix)]
    if any(not x.buffer.tensor and x.buffer.side != work.pipe.side for x in placed):
        yield "forbidden path: a buffer belongs to another core"
    if isinstance(work, Copy):
        start, end = work.source.buffer.memory, work.target.buffer.memory
        if (start, end) not in chip.paths or work.pipe.name != f"{start}>{end}":
            yield f"forbidden path: this pipe does not lead from {start} to {end}"
        return
    unit, home = chip.units[work.pipe.name]
    if (unit.kind == "matrix") != isinstance(work, Multiply):
        yield f"forbidden path: a {unit.kind} unit has no such instruction"
    if work.target.buffer.memory != home.name:
        yield f"forbidden path: {unit.name} writes only {home.name}"
    for x, role in zip(placed[1:], ("left", "right", "left"), strict=False):
        memory = chip.memories[x.buffer.memory]
        is_wrong_side = isinstance(work, Multiply) and bool(unit.reads) and role not in (memory.holds or [role])
        if memory.name not in (*unit.reads, home.name) or (is_wrong_side and memory is not home):
            yield f"forbidden path: {unit.name} cannot read this operand from {memory.name}"
    if isinstance(work, Multiply):
        typed = {work.left.dtype, work.right.dtype}
        if (work.left.block, work.right.block) != (unit.shape[::2], unit.shape[:0:-1]):
            yield f"forbidden path: {unit.name} multiplies blocks of {unit.shape}"
    else:
        typed = {x.dtype for x in work.operands if not isinstance(x, Ramp) and work.operation not in MOVES}
    for dtype in typed - {BOOL} if unit.dtypes else ():
        if dtype.name not in unit.dtypes:
            yield f"forbidden path: {unit.name} has no {dtype}"


def _sizes(work: Work, issued: Issued, capacities: Mapping[str, int]) -> Iterator[str]:
    if any(np.any(size < 1) for size in issued.shape):
        yield "overflow: a size is not positive"
    for x, numbers in zip(work.operands, issued.numbers, strict=True):
        if not isinstance(x, Window | Matrix):
            continue
        low, high = span(x, numbers[0], issued.shape)
        buffer, capacity = x.buffer, capacities[x.buffer.memory]
        if buffer.tensor:  # where some points are left out, the others are checked as they are read
            is_partial = isinstance(work, Copy) and bool(work.bounds or work.index)
            if not is_partial and (np.any(low < 0) or np.any(high > buffer.tensor.nbytes)):
                yield f"overflow: it leaves the {buffer.tensor.nbytes} bytes of {buffer.name}"
        elif np.any(low < 0) or np.any(high > capacity):
            yield f"overflow: it reaches byte {np.max(high)} of {buffer.memory}, where a core has {capacity}"
        elif np.any(low < buffer.address) or np.any(high > buffer.address + buffer.nbytes * buffer.copies):
            yield f"overflow: it leaves the buffer {buffer.name}"
        if isinstance(x, Matrix):
            sides = _sides(work, x, issued) if isinstance(work, Multiply) else filled(x, numbers, issued.shape)
            if any(np.any(side > most) for side, most in zip(sides, x.shape, strict=True)):
                yield f"overflow: it leaves the matrix in {buffer.name}"


def _sides(work: Multiply, matrix: Matrix, issued: Issued) -> list[Any]:
    layers, rows, columns, depth = issued.shape
    return [layers, depth if matrix is work.right else rows, depth if matrix is work.left else columns]


def _alignments(work: Work, issued: Issued, chip: Chip) -> Iterator[str]:
    for x, numbers in zip(work.operands, issued.numbers, strict=True):
        if not isinstance(x, Window | Matrix) or x.buffer.tensor:
            continue
        alignment = chip.memories[x.buffer.memory].alignment
        if x.buffer.address % alignment or (isinstance(x, Matrix) and np.any(numbers[0] % alignment)):
            yield f"misaligned: {x.buffer.name} must start at a multiple of {alignment} bytes"
        if isinstance(x, Window) and x.strides and _takes_rows(work, x, chip):
            *outer, last = x.strides
            if last != 1:
                yield f"misaligned: the rows of {x.buffer.name} must be contiguous"
            elif any(
                np.any(n % grain(alignment)) for n in (numbers[0], *(k * x.dtype.itemsize for k in outer))
            ):
                yield f"misaligned: rows of {x.buffer.name} must start at multiples of {grain(alignment)} bytes"


def _takes_rows(work: Work, window: Window, chip: Chip) -> bool:
    """Shuffles, packs and scalar code pick single elements, and a lane can be spread over all."""
    if isinstance(work, Compute):
        is_vector = chip.units[work.pipe.name][0].kind == "vector"
        return is_vector and work.operation != "shuffle" and window.strides[-1] != 0
    return isinstance(work, Copy) and window is not work.index and not isinstance(work.target, Matrix)

"""Memories that know which of their bytes have been written, and by which pipe at which of its ticks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from akgpy.ir.dtypes import Array, DType

_UNSET = 0xFF  # as a float, these bytes are a NaN


class RefusalError(Exception):
    """The cause of a fault, which the caller adds the instruction to."""


class Actor(NamedTuple):
    """A pipe at one instruction."""

    core: int
    pipe: int
    clock: Sequence[int]  # for each pipe of the core, the latest instruction that is known to be done
    names: Sequence[str]

    def follow(self, pipe: int, tick: int, what: str) -> None:
        if self.clock[pipe] < tick:
            raise RefusalError(f"missing flag: {self.names[pipe]} may not have finished {what} these bytes")


class Bytes:
    def __init__(self, data: Array, *, is_written: bool) -> None:
        self.data, self.written = data, None if is_written else np.zeros(data.size, np.uint8)

    @staticmethod
    def unwritten(size: int) -> "Bytes":
        return Bytes(np.full(size, _UNSET, np.uint8), is_written=False)

    def view(
        self, address: int, dtype: DType, shape: Sequence[int], strides: Sequence[int], *, writes: bool
    ) -> Array:
        steps = [stride * dtype.itemsize for stride in strides]
        if self.written is not None:
            sizes = [size if stride else 1 for size, stride in zip(shape, strides, strict=True)]
            marks: Array = np.ndarray(sizes, f"i{dtype.itemsize}", self.written, address, steps)
            if writes:
                marks[...] = -1
            elif (marks != -1).any():
                raise RefusalError("unwritten: it reads bytes that nothing has written")
        return np.ndarray(shape, dtype, self.data, address, steps)


@dataclass
class _Stretch:
    write: tuple[int, int] | None = None  # pipe and tick
    reads: dict[int, int] = field(default_factory=dict)
    overlapping: list["_Stretch"] = field(default_factory=list)


class Scratchpad:
    """Accesses conflict if the stretches from their first to their last bytes overlap."""

    def __init__(self, capacity: int) -> None:
        self.bytes, self._stretches = Bytes.unwritten(capacity), dict[tuple[int, int], _Stretch]()

    def touch(self, low: int, high: int, actor: Actor, *, writes: bool) -> None:
        own = self._stretches.get((low, high))
        if own is None:
            own = self._stretches[low, high] = _Stretch()
            for (start, end), other in self._stretches.items():
                if start < high and low < end:
                    own.overlapping.append(other)
                    other.overlapping += [own] * (other is not own)
        for other in own.overlapping:
            if other.write:
                actor.follow(*other.write, "writing")
            for pipe, tick in other.reads.items() if writes else ():
                actor.follow(pipe, tick, "reading")
        if writes:
            own.write, own.reads = (actor.pipe, actor.clock[actor.pipe]), {}
        else:
            own.reads[actor.pipe] = actor.clock[actor.pipe]


class Shared:
    """A tensor in main memory that a nest writes. Each element has the stamps of its last write and read."""

    def __init__(self, size: int, cores: int, pipes: int, *, is_read: bool) -> None:
        self.pipes, self.all_pipes = pipes, cores * pipes
        self.writes, self.reads = np.zeros(size, np.int64), np.zeros(size * is_read, np.int64)

    def touch(self, select: Any, actor: Actor, *, writes: bool) -> None:
        """``select`` gives an array and a subscript for the elements, among the stamps that it is given."""
        checked = [(self.writes, "writing"), *[(self.reads, "reading")] * (writes and bool(self.reads.size))]
        for stamps, what in checked:
            array, at = select(stamps)
            found = array[at]
            latest = int(found.max(initial=0))
            for stamp in [latest] if not latest or found.min() == latest else np.unique(found).tolist():
                tick, pipe = divmod(stamp, self.all_pipes)
                if tick and pipe // self.pipes != actor.core:
                    raise RefusalError(f"missing flag: core {pipe // self.pipes} is {what} the same bytes")
                actor.follow(pipe % self.pipes, tick, what)
        array, at = select(self.writes if writes else self.reads)
        own = actor.clock[actor.pipe] * self.all_pipes + actor.core * self.pipes + actor.pipe
        if writes:
            array[at] = own
        else:  # another core's read stays, since no flag can ever order it
            old = array[at]
            array[at] = np.where((old > 0) & (old % self.all_pipes // self.pipes != actor.core), old, own)

    def torn_line(self, sides: Sequence[int], itemsize: int, line: int) -> int | None:
        """The first byte of a line that two cores have written into. ``sides`` has the side of each pipe."""
        written = np.flatnonzero(self.writes)
        pipes = self.writes[written] % self.all_pipes
        owners = pipes - pipes % self.pipes + np.array(sides)[pipes % self.pipes]
        changes = np.flatnonzero(owners[1:] != owners[:-1])
        before, after = ((written[changes] + 1) * itemsize - 1) // line, written[changes + 1] * itemsize // line
        return next((int(number) * line for number in after[before == after]), None)

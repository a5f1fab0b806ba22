"""The instructions that the cores issue for one nest, with the numbers that each was issued with."""

import math
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from akgpy.errors import AkgError, CompilerBugError
from akgpy.ir.dtypes import Array
from akgpy.ir.expr import Const
from akgpy.schedule.npu.instructions import CoreCode, Instruction, Let, Loop, Matrix, Signal, Step, Window, Work
from akgpy.schedule.npu.listing import instruction_text

MOST_INSTRUCTIONS = 20_000_000  # of all cores together, for one nest

_entries: "weakref.WeakKeyDictionary[CoreCode, Callable[..., Any]]" = weakref.WeakKeyDictionary()


class Fault(CompilerBugError):  # noqa: N818
    """The simulator refuses a program. No program that akgpy makes should be refused."""


def fault(cause: str, instruction: Instruction, code: CoreCode) -> Fault:
    return Fault(f"{cause}, in `{instruction_text(instruction, code)}`")


def most_issued(code: CoreCode) -> int:
    def count(steps: Sequence[Step]) -> int:
        return sum(
            x.variable.extent * count(x.body) if isinstance(x, Loop) else not isinstance(x, Let) for x in steps
        )

    return code.core.extent * count(code.steps)


class Issued(NamedTuple):
    """One instruction's numbers: each is an int, or an array with an element for each time it was issued."""

    shape: Sequence[Any]
    numbers: list[Sequence[Any]]  # for each operand

    @staticmethod
    def of(work: Work, row: Sequence[Any]) -> "Issued":
        end, numbers = 1 + len(work.shape), []
        for operand in work.operands:
            count = (
                0
                if isinstance(operand, Const)
                else 1 + len(operand.places)
                if isinstance(operand, Matrix)
                else 1
            )
            numbers.append(row[end : (end := end + count)])
        return Issued(row[1 : 1 + len(work.shape)], numbers)


class Stream:
    def __init__(self, code: CoreCode) -> None:
        if (most := most_issued(code)) > MOST_INSTRUCTIONS:
            raise AkgError(
                f"a kernel would issue up to {most:,} instructions, and the simulator takes "
                f"{MOST_INSTRUCTIONS:,}; simulate smaller shapes, or larger tiles"
            )
        if code not in _entries:
            from akgpy.codegen.npu import build_core

            _entries[code] = build_core(code)
        table = np.zeros((most + 1, code.width), np.int64)
        self.code, self.ends = code, []  # of each core's rows
        for core in range(code.core.extent):
            _entries[code](table, core)
            self.ends.append(int(table[0, 0]))
        self.rows = table[1 : 1 + self.ends[-1]]

    def of_core(self, core: int) -> Array:
        return self.rows[self.ends[core - 1] if core else 0 : self.ends[core]]

    def by_instruction(self) -> Iterator[tuple[Work, Array, Issued]]:
        """With the positions of its rows."""
        order = np.argsort(self.rows[:, 0], kind="stable")
        starts = np.searchsorted(self.rows[order, 0], np.arange(len(self.code.instructions) + 1))
        for k, instruction in enumerate(self.code.instructions):
            if not isinstance(instruction, Signal) and len(at := order[starts[k] : starts[k + 1]]):
                yield instruction, at, Issued.of(instruction, list(self.rows[at].T))


def reach(start: Any, steps: Sequence[int], shape: Sequence[Any]) -> tuple[Any, Any]:
    """The least and the greatest of ``start + steps . point``."""
    low = high = start
    for step, size in zip(steps, shape, strict=True):
        if step > 0:
            high = high + step * (size - 1)
        elif step:
            low = low + step * (size - 1)
    return low, high


def span(operand: Window | Matrix, address: Any, shape: Sequence[Any]) -> tuple[Any, Any]:
    """The first byte that an operand may touch, and the one after its last."""
    itemsize = operand.dtype.itemsize
    if isinstance(operand, Matrix):
        return address, address + math.prod(operand.shape) * itemsize
    low, high = reach(address, [stride * itemsize for stride in operand.strides], shape)
    return low, high + itemsize


def filled(matrix: Matrix, numbers: Sequence[Any], shape: Sequence[Any]) -> list[Any]:
    """The layers, rows and columns up to the last point of a copy, in whole blocks."""
    ramps = zip(matrix.places, numbers[1:], (1, *matrix.block), strict=True)
    return [(reach(start, ramp.steps, shape)[1] // block + 1) * block for ramp, start, block in ramps]

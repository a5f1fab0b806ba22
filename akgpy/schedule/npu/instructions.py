"""The instruction set. docs/npu.md says what each instruction does and costs.

A core runs through its loops and queues each instruction on a *pipe*. A pipe runs its own in order, and only
flags order it against the others. An instruction covers a box of points, its ``shape``. Whatever changes from
one tile to the next is an ``Affine`` of the core's variables.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from akgpy.ir.affine import Affine, Iter, affine
from akgpy.ir.dtypes import DType
from akgpy.ir.expr import Const
from akgpy.ir.graph import Tensor


class Pipe(NamedTuple):
    """That of a unit, or of the copies along one path."""

    name: str
    side: int = 0  # from 1 on: in that one of the vector cores which serve a separate matrix core

    def __str__(self) -> str:
        return f"{self.name}#{self.side}" if self.side else self.name


@dataclass(frozen=True, eq=False)
class Buffer:
    """Bytes at a fixed address of a scratchpad, or a tensor in main memory."""

    name: str
    memory: str
    address: int
    nbytes: int  # of one copy
    turn: Iter | None = None  # the variable that says which of its copies is in use
    side: int = 0
    tensor: Tensor | None = None
    is_reused: bool = True  # by one tile after another; else each has its own elements

    @property
    def copies(self) -> int:
        return self.turn.extent if self.turn else 1

    def at(self, offset: Affine) -> Affine:
        return offset + self.address + (affine(self.turn) * self.nbytes if self.turn else 0)


class Window(NamedTuple):
    """An element of a buffer for each point. The offset and the strides are in elements."""

    buffer: Buffer
    dtype: DType
    offset: Affine
    strides: tuple[int, ...]

    @property
    def numbers(self) -> tuple[Affine, ...]:
        return (self.buffer.at(self.offset * self.dtype.itemsize),)


class Ramp(NamedTuple):
    """A whole number for each point."""

    start: Affine
    steps: tuple[int, ...]

    @property
    def numbers(self) -> tuple[Affine, ...]:
        return (self.start,)


class Matrix(NamedTuple):
    """A stack of matrices as their unit takes them: block by block along each row of blocks."""

    buffer: Buffer
    dtype: DType
    offset: Affine  # in bytes
    shape: tuple[int, int, int]  # layers, and the rows and columns of whole blocks
    block: tuple[int, int]  # its elements lie row by row
    places: tuple[Ramp, ...] = ()  # the layer, row and column of each point of a copy

    @property
    def numbers(self) -> tuple[Affine, ...]:
        return self.buffer.at(self.offset), *(ramp.start for ramp in self.places)


Operand = Window | Matrix | Ramp | Const


@dataclass(frozen=True, eq=False)
class Copy:
    """Where one of ``bounds`` is negative, the source is not read and the point gets ``fill``, or else 0.

    A matrix as the target gets 0 wherever no point lies. ``index`` is added to the offsets in main memory: a
    read that it takes outside the tensor gives 0.
    """

    pipe: Pipe
    shape: tuple[Affine, ...]
    target: Window | Matrix
    source: Window | Matrix
    bounds: tuple[Ramp, ...] = ()
    fill: Const | None = None
    keeps: bool = False  # the points outside the bounds stay as they are
    index: Window | None = None
    combiner: str | None = None  # the primitive that joins a written value with what is there
    is_ordered: bool = False  # its writes may collide, and take effect in the order of their points

    @property
    def operands(self) -> tuple[Operand, ...]:
        return self.target, self.source, *self.bounds, *filter(None, [self.index])


@dataclass(frozen=True, eq=False)
class Compute:
    """An operation of a vector or scalar unit. Its lanes lie along the last axis, masked to its length.

    ``operation`` is a primitive or one of ``tiling.piped.cycles.OTHERS``. With ``folds`` it is a primitive
    that joins the points along those axes, of one source or of the product of two.
    """

    pipe: Pipe
    shape: tuple[Affine, ...]
    operation: str
    target: Window
    sources: tuple[Window | Ramp | Const, ...]
    folds: tuple[int, ...] = ()

    @property
    def operands(self) -> tuple[Operand, ...]:
        return self.target, *self.sources


@dataclass(frozen=True, eq=False)
class Multiply:
    """``target += left @ right`` over ``shape``, which is layers, rows, columns and depth, in whole blocks."""

    pipe: Pipe
    shape: tuple[Affine, ...]
    target: Matrix
    left: Matrix
    right: Matrix
    earlier: Ramp  # 0 in the first product of a sum, which overwrites the target

    @property
    def operands(self) -> tuple[Operand, ...]:
        return self.target, self.left, self.right, self.earlier


class Flag(NamedTuple):
    """It counts: each wait takes the oldest set that none has taken."""

    number: int
    source: Pipe
    target: Pipe


@dataclass(frozen=True, eq=False)
class Signal:
    """A set of a flag, once all before it on the source's pipe is done, or the target's wait for that."""

    flag: Flag
    waits: bool

    @property
    def pipe(self) -> Pipe:
        return self.flag.target if self.waits else self.flag.source


Work = Copy | Compute | Multiply
Instruction = Work | Signal


class Let(NamedTuple):
    variable: Iter
    least_of: tuple[Affine, ...]


class Loop(NamedTuple):
    variable: Iter
    trips: Affine
    body: tuple[Step, ...]
    turn: Iter | None = None  # it goes round by one after each trip, and keeps its place between runs


Step = Instruction | Let | Loop


@dataclass(frozen=True, eq=False)
class CoreCode:
    """What each core runs for one nest."""

    core: Iter  # its number
    steps: tuple[Step, ...]
    names: Mapping[Iter, str]
    arithmetic: Mapping[tuple[str, str, str], int]  # operations of all cores, by unit, its kind, and dtype

    @functools.cached_property
    def instructions(self) -> tuple[Instruction, ...]:
        return tuple(instructions(self.steps))

    @functools.cached_property
    def buffers(self) -> tuple[Buffer, ...]:
        work = (x for x in self.instructions if not isinstance(x, Signal))
        return tuple(dict.fromkeys(buffer for x in work for buffer in buffers(x)))

    @functools.cached_property
    def width(self) -> int:
        """One more than the most numbers that an instruction is issued with."""
        return 1 + max(len(numbers(x)) for x in self.instructions)

    @property
    def tensors(self) -> list[Tensor]:
        return [buffer.tensor for buffer in self.buffers if buffer.tensor]


def instructions(steps: Sequence[Step]) -> Iterator[Instruction]:
    for step in steps:
        if isinstance(step, Loop):
            yield from instructions(step.body)
        elif not isinstance(step, Let):
            yield step


def numbers(instruction: Instruction) -> list[Affine]:
    """All that a core works out to issue it."""
    if isinstance(instruction, Signal):
        return []
    varying = (operand for operand in instruction.operands if not isinstance(operand, Const))
    return [*instruction.shape, *(number for operand in varying for number in operand.numbers)]


def buffers(work: Work) -> list[Buffer]:
    """The first is written."""
    return [operand.buffer for operand in work.operands if isinstance(operand, Window | Matrix)]

"""The statements of a schedule. An instance of one is a pass over one tile.

Expressions keep the nest's axes. Whoever emits a pass replaces each axis by its ``origin``, which is
affine in the tile's coordinates, plus the steps of the pass's own loops.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import islpy as isl

from akgpy.fusion.layouts import Pitches
from akgpy.ir.affine import Affine, Iter
from akgpy.ir.expr import Expr
from akgpy.ir.graph import Tensor
from akgpy.ir.reducers import Reducer


@dataclass(frozen=True, slots=True)
class Loop:
    """Steps through what the loops outside have left of ``axis``.

    A loop of register tiles runs whole steps, then separate code for the edge. Any other loop only
    cuts the axis into pieces for a loop further in.
    """

    axis: Iter
    step: int
    registers: bool = True


@dataclass(frozen=True, slots=True)
class Store:
    buffer: Tensor
    address: Affine
    value: Expr
    combiner: str | None = None


@dataclass(frozen=True, slots=True)
class Totals:
    """The state of a reduction between its visits to the registers."""

    reducer: Reducer  # it takes the states of the registers as its values
    buffers: tuple[Tensor, ...]
    address: Affine
    progress: Affine  # zero only at the first point that this core reduces into a result


@dataclass(frozen=True, slots=True)
class Accumulation:
    reducer: Reducer
    values: tuple[Expr, ...]
    reduced: frozenset[Iter]
    depth: int  # it stays in registers throughout ``loops[depth:]``
    totals: Totals | None  # None: those loops cover the whole reduction
    result: tuple[Tensor, Affine] | None  # None: the totals are the result, or are merged later


@dataclass(frozen=True, slots=True)
class Prefetch:
    buffer: Tensor
    address: Affine  # at the first point of each register tile
    writes: bool = False
    nearest: bool = True  # or only as far as the second cache
    outside: int = 0  # it is issued ahead of this many of the innermost loops
    further: Expr | None = None  # elements to add to the address, where that is not affine


@dataclass(frozen=True, slots=True)
class Lookahead:
    """Loops ask for what they will gather from ``buffers`` some terms later."""

    buffers: frozenset[Tensor]
    terms: int
    line: int  # bytes


@dataclass(frozen=True)
class Pass:
    origins: Mapping[Iter, Affine]
    room: Mapping[Iter, tuple[Affine, ...]]  # the tile's size along an axis is the least of these
    loops: tuple[Loop, ...]
    lane: Iter | None
    lanes: int
    across: Iter | None  # its last loop walks a block of this axis that is transposed in registers
    interleaved: bool = False  # its unrolled copies take each step together, not one copy after another
    shared: tuple[Expr, ...] = ()
    stores: tuple[Store, ...] = ()
    accumulations: tuple[Accumulation, ...] = ()
    prefetches: tuple[Prefetch, ...] = ()
    lookahead: Lookahead | None = None


@dataclass(frozen=True, eq=False)
class Opening:
    """What a routine must know of open extents."""

    symbols: Tensor | None = None  # the buffer with their values
    pitches: Mapping[Tensor, Pitches] = field(default_factory=dict)
    parameters: Mapping[Iter, tuple[Affine, ...]] = field(default_factory=dict)  # of its loops, as products


@dataclass(frozen=True, slots=True)
class Deal:
    """Each core takes those values of ``step`` whose ``load`` lies in its part of the range of loads."""

    step: Iter
    load: Expr  # it should grow with the step; if it does not, the shares are only uneven
    least: Expr
    most: Expr
    core: Iter
    start: Iter  # these two parameters of the loops get the core's first step, and the number of its steps
    share: Iter


@dataclass(frozen=True, eq=False)
class Routine:
    """What one core does for one loop nest."""

    parameters: tuple[tuple[Tensor, ...], ...]  # the buffers in one tuple are the same memory
    shares: tuple[Iter, ...]  # the digits of the task's number, most significant first
    coordinates: tuple[Iter, ...]  # of the tile; a call in ``loops`` gives the first few
    make_loops: Callable[[], isl.AstNode]  # most of the time of scheduling, which only code needs
    passes: tuple[Pass, ...]
    opening: Opening = Opening()
    deal: Deal | None = None

    @cached_property
    def loops(self) -> isl.AstNode:
        return self.make_loops()

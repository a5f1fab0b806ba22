"""What one thread does, as a tree of steps, and a recorder that builds such a tree.

Every index is affine in iterators, which loops and ``Let`` bind. Every memory is a flat ``Tensor``: a
parameter of the kernel, a part of the block's shared memory, or an array in the thread's registers.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine, Iter, affine
from akgpy.ir.dtypes import BOOL, INT32, DType, as_dtype
from akgpy.ir.expr import Const, Expr
from akgpy.ir.graph import Tensor
from akgpy.ir.statements import buffer
from akgpy.tiling.crew import WIDEST_LOAD

VECTOR_BYTES = WIDEST_LOAD
TRUE, FALSE = expr.const(True, BOOL), expr.const(False, BOOL)
ALL_LANES = expr.const(0xFFFFFFFF, as_dtype("uint32"))
_FIRST_NUMBER = 1000  # of the iterators made here; a nest's axes have lower ones


class Place(NamedTuple):
    tensor: Tensor
    address: Affine

    @property
    def value(self) -> Expr:
        return expr.read(self.tensor, (self.address,))

    def at(self, points: Mapping[Iter, Affine]) -> Place:
        return Place(self.tensor, expr.as_index(*walk.substitute([expr.position(self.address)], points)))


@dataclass(frozen=True, slots=True)
class Let:
    name: Iter
    value: Affine


@dataclass(frozen=True, slots=True)
class Loop:
    counter: Iter
    count: Affine  # at most the counter's extent
    unrolled: bool
    body: tuple[Step, ...]


@dataclass(frozen=True, slots=True)
class When:
    condition: Expr
    body: tuple[Step, ...]


@dataclass(frozen=True, slots=True)
class Assign:
    """All values are computed before any is stored, and those in ``first`` before the others."""

    stores: tuple[tuple[Place, Expr], ...]
    first: tuple[Expr, ...] = ()


@dataclass(frozen=True, slots=True)
class Move:
    """One access on each side. Both addresses are multiples of ``count``."""

    to: Place
    source: Place
    count: int


@dataclass(frozen=True, slots=True)
class Call:
    """Of a built-in or a function of the prelude. A place is passed as a pointer."""

    name: str
    arguments: tuple[Expr | Place, ...] = ()
    result: Place | None = None


@dataclass(frozen=True, slots=True)
class Barrier:
    pass


Step = Let | Loop | When | Assign | Move | Call | Barrier


@dataclass(frozen=True, eq=False)
class ThreadCode:
    """One nest's part of a kernel."""

    block: Iter  # counts from the nest's own first block
    thread: Iter
    steps: tuple[Step, ...]
    registers: tuple[Tensor, ...]
    shared: dict[Tensor, int]  # the offset of each, in bytes
    shared_bytes: int
    outside: dict[Tensor, bool]  # what it touches in main memory, and whether it writes there


def int32(value: Affine) -> Expr:
    return expr.cast(expr.position(value), INT32)


def holds(constraints: Iterable[Affine]) -> Expr:
    """Whether all of them are zero or more."""
    return expr.guard(tuple(constraints), TRUE, FALSE)


class Recorder:
    """Collects steps. Each ``with`` block opens a scope; those that decide nothing leave no trace."""

    def __init__(self, blocks: int, threads: int) -> None:
        self._numbers = itertools.count(_FIRST_NUMBER)
        self._scopes: list[list[Step]] = [[]]
        self._registers: dict[Tensor, None] = {}
        self._shared: dict[Tensor, int] = {}
        self._shared_bytes = 0
        self.block, self.thread = self.iterator(blocks), self.iterator(threads)

    def iterator(self, extent: int) -> Iter:
        return Iter(next(self._numbers), extent)

    def registers(self, count: int, dtype: DType) -> Tensor:
        tensor = buffer(count, dtype)
        self._registers[tensor] = None
        return tensor

    def shared(self, nbytes: int, dtype: DType) -> Tensor:
        """The next ``nbytes`` of shared memory, which must keep what follows aligned."""
        tensor = buffer(nbytes // dtype.itemsize, dtype)
        self._shared[tensor] = self._shared_bytes
        self._shared_bytes += nbytes
        return tensor

    def is_registers(self, tensor: Tensor) -> bool:
        return tensor in self._registers

    def owns(self, tensor: Tensor) -> bool:
        return tensor in self._registers or tensor in self._shared

    def add(self, step: Step) -> None:
        self._scopes[-1].append(step)

    def assign(self, *stores: tuple[Place, Expr], first: Sequence[Expr] = ()) -> None:
        if stores:
            self.add(Assign(stores, tuple(first)))

    def move(self, to: Place, source: Place, count: int) -> None:
        self.add(Move(to, source, count) if count > 1 else Assign(((to, source.value),)))

    def call(self, name: str, *arguments: Expr | Place, result: Place | None = None) -> None:
        self.add(Call(name, arguments, result))

    def barrier(self) -> None:
        self.add(Barrier())

    def let(self, value: Affine, extent: int) -> Affine:
        """A name for a value that is known to lie in ``range(extent)``, which its bounds may not show."""
        low, high = value.bounds()
        if extent == 1 or (value.is_linear and low >= 0 and high < extent):
            return value if extent > 1 else Affine()
        name = self.iterator(extent)
        self.add(Let(name, value))
        return affine(name)

    def digits(self, value: Affine, radices: Sequence[int]) -> list[Affine]:
        """Those of a value that is not negative, the fastest first."""
        found = []
        for radix in radices:
            found.append(self.let(value % radix, radix))
            value //= radix
        return found

    @contextmanager
    def _scope(self, body: list[Step]) -> Iterator[None]:
        self._scopes.append(body)
        yield
        self._scopes.pop()

    @contextmanager
    def loop(self, counter: Iter, *, unrolled: bool = False, count: Affine | None = None) -> Iterator[Affine]:
        body: list[Step] = []
        with self._scope(body):
            yield affine(counter)
        if counter.extent == 1 and count is None:
            self._scopes[-1] += body
        elif body:
            self.add(Loop(counter, count or affine(counter.extent), unrolled, tuple(body)))

    @contextmanager
    def unrolled(self, counters: Sequence[Iter]) -> Iterator[None]:
        """A loop for each counter, the first outermost."""
        if not counters:
            yield
            return
        with self.loop(counters[0], unrolled=True), self.unrolled(counters[1:]):
            yield

    @contextmanager
    def when(self, *conditions: Expr) -> Iterator[None]:
        condition = functools.reduce(operator.and_, conditions, TRUE)
        body: list[Step] = []
        with self._scope(body):
            yield
        if isinstance(condition, Const):
            self._scopes[-1] += body if condition.value else []
        elif body:
            self.add(When(condition, tuple(body)))

    def finish(self) -> ThreadCode:
        steps, registers = tuple(self._scopes.pop()), tuple(self._registers)
        outside: dict[Tensor, bool] = {}
        for written, used in _touched(steps):
            for tensor in (read.tensor for read in walk.reads([*used, *(place.value for place in written)])):
                if not self.owns(tensor):
                    outside[tensor] = outside.get(tensor) or any(place.tensor is tensor for place in written)
        return ThreadCode(self.block, self.thread, steps, registers, self._shared, self._shared_bytes, outside)


def _touched(steps: Sequence[Step]) -> Iterator[tuple[Sequence[Place], Sequence[Expr]]]:
    """For each step, where it stores and what it evaluates."""
    for step in steps:
        match step:
            case Let():
                yield (), [expr.position(step.value)]
            case Loop() | When():
                yield (), [step.condition if isinstance(step, When) else expr.position(step.count)]
                yield from _touched(step.body)
            case Assign():
                yield [place for place, _ in step.stores], [*step.first, *(value for _, value in step.stores)]
            case Move():
                yield [step.to], [step.source.value]
            case Call():
                yield (), [x.value if isinstance(x, Place) else x for x in step.arguments]

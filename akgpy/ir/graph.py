"""Tensors, their definitions, and graphs of them.

A tensor is a value: it is defined once and never changes. It carries its own definition, so a graph
is just its inputs and the tensors that it gives back. Whatever those do not reach is dead code.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

from akgpy.errors import AkgError
from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine, Iter, Loaded, affine
from akgpy.ir.dtypes import Array, DType
from akgpy.ir.expr import Expr
from akgpy.ir.extents import any_open, varies
from akgpy.ir.reducers import Reducer

Shape = tuple[int, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Compute:
    """``out[i...] = values[0]``, or ``reducer`` over ``reduced`` of ``values``.

    Axis k of the result is ``Iter(k, shape[k])``, and the reduced iterators are numbered on from there.
    """

    values: tuple[Expr, ...]
    reduced: tuple[Iter, ...] = ()
    reducer: Reducer | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Scatter:
    """A copy of ``base`` in which, for each point of ``axes`` in row-major order, ``value`` is written
    at ``index``: combined with what is there by the primitive ``combiner``, or in its place.
    """

    base: Tensor
    axes: tuple[Iter, ...]
    index: tuple[Affine, ...]
    value: Expr
    combiner: str | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Data:
    """Values known at compile time."""

    array: Array


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    shape: Shape
    dtype: DType
    definition: Compute | Scatter | Data | None = None  # None: supplied from outside
    origin: str = ""  # the user's name for the operator or the argument; only ever shown in messages

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @cached_property
    def axes(self) -> tuple[Iter, ...]:
        return iterators(self.shape)

    @property
    def domain(self) -> tuple[Iter, ...]:
        """The iterators that the definition runs over."""
        if isinstance(self.definition, Scatter):
            return self.definition.axes
        return self.axes + (self.definition.reduced if isinstance(self.definition, Compute) else ())

    @cached_property
    def expressions(self) -> tuple[Expr, ...]:
        """All that the definition evaluates at a point."""
        if isinstance(self.definition, Scatter):
            return (self.definition.value, *map(expr.position, self.definition.index))
        return self.definition.values if isinstance(self.definition, Compute) else ()

    @cached_property
    def reads(self) -> tuple[expr.Read, ...]:
        return tuple(walk.reads(self.expressions))

    @cached_property
    def has_loop(self) -> bool:
        return walk.has_loop(self.expressions)

    @cached_property
    def operands(self) -> tuple[Tensor, ...]:
        """The tensors that the definition reads."""
        base = [self.definition.base] if isinstance(self.definition, Scatter) else []
        return tuple(dict.fromkeys(base + [node.tensor for node in self.reads]))

    @property
    def is_open(self) -> bool:
        """Whether its extents or its subscripts depend on symbols."""
        indices = (index for node in walk.nodes(self.expressions) for index in node.affines)
        extents = (*self.shape, *(axis.extent for axis in self.domain))
        return any_open(extents) or any(map(varies, indices))

    def __getitem__(self, index: Affine | Expr | int | tuple[Affine | Expr | int, ...]) -> Expr:
        """One element. An integer expression is a loaded subscript; if negative, it counts from the end."""
        index = index if isinstance(index, tuple) else (index,)
        if len(index) != self.ndim:
            raise AkgError(f"a tensor of shape {self.shape} needs {self.ndim} subscripts, not {len(index)}")
        subscripts = [
            expr.loaded(at, extent, wraps=True) if isinstance(at, Expr) else affine(at)
            for at, extent in zip(index, self.shape, strict=True)
        ]
        return expr.read(self, subscripts)

    __iter__ = None

    def __repr__(self) -> str:
        return f"<{self.origin or 'tensor'}: {self.dtype}{list(self.shape)}>"


@dataclass(frozen=True, slots=True)
class Check:
    """A run-time test of a loaded subscript. It runs before any input is updated."""

    witness: Tensor  # an int64 scalar: a value that is out of range, or ``PASSED``
    subscript: Loaded

    PASSED = -(2**63)


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A function of tensors. After it has run, each input in ``updates`` holds its new value."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    updates: tuple[tuple[Tensor, Tensor], ...] = ()  # (input, new value of the same shape and dtype)
    name: str = "graph"
    checks: tuple[Check, ...] = ()  # added by the compiler
    symbols: int | None = None  # the position of the int64 input with the values of its symbols
    is_checked: bool = False  # it is a piece of a graph whose subscripts are proved or tested

    @cached_property
    def tensors(self) -> tuple[Tensor, ...]:
        """The inputs, then every tensor that the results need, each after those that it reads."""
        witnesses = (check.witness for check in self.checks)
        return tuple(reachable([*self.inputs, *witnesses, *self.outputs, *(new for _, new in self.updates)]))

    def __str__(self) -> str:
        from akgpy.ir.printing import graph_text

        return graph_text(self)

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}: {len(self.inputs)} inputs, {len(self.outputs)} outputs>"


@dataclass(frozen=True, eq=False)
class OpenGraph:
    """A graph with extents that only its arguments give."""

    shapes: tuple[tuple[int | None, ...], ...]  # of the inputs; None is an open extent
    bind: Callable[[Sequence[Shape]], Graph] = field(repr=False)
    example: Graph  # bound to some extents that fit
    names: tuple[tuple[str | None, ...], ...] | None = None  # per axis; open axes of one name have one extent


class Window(NamedTuple):
    origin: tuple[Affine, ...]
    shape: Shape

    @property
    def points(self) -> tuple[Affine, ...]:
        """Its subscripts, over iterators of its own shape."""
        return tuple(
            start + affine(axis) for start, axis in zip(self.origin, iterators(self.shape), strict=True)
        )


def iterators(extents: Iterable[int], first: int = 0) -> tuple[Iter, ...]:
    return _iterators(tuple(extents), first)


@lru_cache(maxsize=4096)
def _iterators(extents: Shape, first: int) -> tuple[Iter, ...]:
    return tuple(Iter(number, extent) for number, extent in enumerate(extents, first))


@lru_cache(maxsize=4096)
def own_point(shape: Shape) -> tuple[Affine, ...]:
    """The subscripts of the element that a definition gives."""
    return tuple(map(affine, iterators(shape)))


def reachable(tensors: Iterable[Tensor]) -> list[Tensor]:
    return walk.postorder(tensors, lambda tensor: tensor.operands)


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    """The strides of a dense tensor, in elements."""
    return tuple(math.prod(shape[k + 1 :]) for k in range(len(shape)))

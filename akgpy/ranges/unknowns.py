"""The numbers that differ between some graphs of one form, as symbols and as further inputs.

No formula in the user's symbols is guessed. Numbers that were in proportion in all samples share a symbol,
and its value is read from the graph of each call. That graph is served only if all its numbers then agree.
"""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from akgpy.ir.affine import Affine, Symbol, affine
from akgpy.ir.dtypes import INT64, Array, DType
from akgpy.ir.extents import Open, live
from akgpy.ir.graph import Tensor
from akgpy.ranges.outline import Hole, Outline

_LINE = 16  # elements


class IrregularError(Exception):
    """The samples differ in a way that symbols do not express."""


class _Source(NamedTuple):
    """The symbol is ``(numbers[hole] // numbers[per] + shift) // unit``."""

    hole: Hole
    per: Hole | None
    shift: int
    unit: int
    allowed: range


class Unknowns:
    def __init__(self, samples: Sequence[Outline]) -> None:
        first = samples[0]
        self.form, self._numbers, self._arrays = first.form, first.numbers, dict(first.arrays)
        self._columns = list(zip(*(sample.numbers for sample in samples), strict=True))
        self._symbols: dict[Hashable, Symbol] = {}
        self._sources: list[_Source] = []
        self._products: dict[Hole, tuple[Affine, ...]] = {}  # what each varying integer must be
        self._scalars: dict[Hashable, tuple[Tensor, list[Hole]]] = {}
        self._data: dict[int, Tensor] = {}
        self.varying_data = {
            k for k, array in first.arrays.items() if not all(_same(array, s.arrays[k]) for s in samples[1:])
        }
        self._merged: dict[tuple[int, ...], tuple[Hole, Hole]] = {}
        for whole, part in first.parts:
            pairs = list(zip(self._columns[whole], self._columns[part], strict=True))
            if self.varies(part) and all(n > inner > 0 and n % inner == 0 for n, inner in pairs):
                self._merged.setdefault(self._columns[whole], (whole, part))

    def varies(self, hole: Hole) -> bool:
        column = self._columns[hole]
        return column.count(column[0]) < len(column)

    def fixed(self, hole: Hole) -> Any:
        return self._numbers[hole]

    def _symbol(self, key: Hashable, source: _Source) -> Symbol:
        if key not in self._symbols:
            self._symbols[key] = Symbol(len(self._sources), source.allowed.stop)
            self._sources.append(source)
        return self._symbols[key]

    def _scaled(self, hole: Hole, per: Hole | None = None) -> tuple[Symbol, int]:
        column = self._columns[hole]
        if per is not None:
            column = tuple(n // inner for n, inner in zip(column, self._columns[per], strict=True))
        if min(column) <= 0 <= max(column):
            raise IrregularError
        unit = math.gcd(*column) * (1 if column[0] > 0 else -1)
        steps = tuple(n // unit for n in column)
        return self._symbol(steps, _Source(hole, per, 0, unit, range(1, _roomy(max(steps)) + 1))), unit

    def factor(self, hole: Hole) -> tuple[Symbol, int]:
        """A number that varies and keeps its sign, as a multiple of a symbol."""
        symbol, unit = self._scaled(hole)
        self._products[hole] = (affine(symbol) * unit,)
        return symbol, unit

    def extent(self, hole: Hole) -> int:
        return _extent(*self.factor(hole)) if self.varies(hole) else int(self.fixed(hole))

    def extents(self, hole: Hole) -> tuple[int, ...]:
        """An axis, or the two that a reshape has merged into it if the inner one is open."""
        if (merged := self._merged.get(self._columns[hole])) is None:
            return (self.extent(hole),)
        whole, part = merged
        counts = {n // inner for n, inner in zip(self._columns[whole], self._columns[part], strict=True)}
        both = counts.pop() if len(counts) == 1 else _extent(*self._scaled(whole, part)), self.extent(part)
        self._products[hole] = tuple(map(live, both))
        return both

    def offset(self, hole: Hole) -> Affine:
        """A number of any sign."""
        if not self.varies(hole):
            return affine(self.fixed(hole))
        column = self._columns[hole]
        shift: int = 2 * max(map(abs, column))
        value = affine(self._symbol((column,), _Source(hole, None, shift, 1, range(2 * shift + 1)))) - shift
        self._products[hole] = (value,)
        return value

    def scalar(self, hole: Hole, dtype: DType) -> Tensor:
        """The input for a constant that varies."""
        tensor, holes = self._scalars.setdefault((dtype, self._columns[hole]), (Tensor((), dtype), []))
        holes.append(hole)
        return tensor

    def take_as_input(self, number: int, tensor: Tensor) -> None:
        """``tensor`` stands for the data of that number."""
        self._data[number] = tensor
        del self._arrays[number]

    def inputs(self) -> tuple[Tensor, ...]:
        """These follow the graph's own. The first holds the symbols."""
        symbols = Tensor((len(self._sources) + 1,), INT64, None, "the symbols")  # never empty
        return symbols, *(tensor for tensor, _ in self._scalars.values()), *self._data.values()

    def arguments(self, outline: Outline) -> list[Array] | None:
        """The values of ``inputs`` with which the open graph is the outlined one, if there are any."""
        if outline.form != self.form:
            return None
        numbers, values = outline.numbers, []
        for hole, per, shift, unit, allowed in self._sources:
            values.append((numbers[hole] // (1 if per is None else numbers[per] or 1) + shift) // unit)
            if values[-1] not in allowed:
                return None
        expected = self._numbers[:]
        for hole, factors in self._products.items():
            expected[hole] = math.prod(value_of(factor, values) for factor in factors)
        for _, holes in self._scalars.values():
            for hole in holes:
                expected[hole] = numbers[holes[0]]
        if expected != numbers or not all(_same(x, outline.arrays[k]) for k, x in self._arrays.items()):
            return None
        return [
            np.array([*values, 0], INT64),
            *(np.frombuffer(numbers[holes[0]], t.dtype).copy() for t, holes in self._scalars.values()),
            *(outline.arrays[k].copy() for k in self._data),
        ]


def value_of(value: Affine, symbols: Sequence[int]) -> int:
    return value.constant + sum(k * symbols[atom.number] for atom, k in value.terms if isinstance(atom, Symbol))


def _extent(symbol: Symbol, unit: int) -> Open:
    return Open((symbol.extent - 1) * unit, affine(symbol) * unit)


def _roomy(most: int) -> int:
    """A capacity above ``most``. An odd number of lines keeps the rows of a temporary in different sets."""
    return most + 1 if most < 2 * _LINE else ((most // _LINE + 1) | 1) * _LINE


def _same(a: Array, b: Array) -> bool:
    bits = f"u{min(a.itemsize, 8)}"
    return a is b or (a.shape == b.shape and np.array_equal(a.ravel().view(bits), b.ravel().view(bits)))

"""Extents that only a call gives.

An *open* extent is an ``int``, its capacity. So whatever sizes a buffer, bounds a subscript, proves an order
or prices a tile does so for the capacity, and that holds for every smaller value too. Only loops need the
*live* value. Arithmetic on an open extent gives a plain number: make extents from others with this file.
"""

import math
import operator
from collections.abc import Iterable
from typing import Self

from akgpy.ir.affine import Affine, Iter, Loaded, Quotient, affine


class Open(int):
    """``live`` is an expression of symbols and parameters, from 1 to the capacity."""

    live: Affine

    def __new__(cls, capacity: int, live: Affine) -> Self:
        self = super().__new__(cls, capacity)
        self.live = live
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Open) and int(self) == int(other) and self.live == other.live

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = int.__hash__
    __str__ = int.__repr__

    def __repr__(self) -> str:
        return f"{self.live} of {self}"


def as_extent(value: int) -> int:
    return value if isinstance(value, Open) else operator.index(value)


def live(extent: int) -> Affine:
    return extent.live if isinstance(extent, Open) else affine(extent)


def is_open(axis: Iter) -> bool:
    return isinstance(axis.extent, Open)


def any_open(extents: Iterable[int]) -> bool:
    return any(isinstance(extent, Open) for extent in extents)


def varies(index: Affine) -> bool:
    """Whether it depends on symbols. A loaded subscript does through the extent at which it wraps and stops."""
    return index.has_symbols or any_open(atom.extent for atom in index.atoms() if isinstance(atom, Loaded))


def grain(extent: int) -> int:
    """The largest number that divides every value of the extent."""
    if not isinstance(extent, Open):
        return extent
    return math.gcd(extent, extent.live.constant, *(k for _, k in extent.live.terms))


def times(extent: int, factor: int) -> int:
    assert not isinstance(factor, Open), "an open axis is never inside another"
    return Open(extent * factor, extent.live * factor) if isinstance(extent, Open) else extent * factor


def pieces(extent: int, size: int) -> int:
    """The number of pieces of a fixed size that cover the extent."""
    count = -(-extent // size)
    return Open(count, (extent.live + (size - 1)) // size) if isinstance(extent, Open) else count


def useful_split(value: Affine) -> tuple[Iter, int] | None:
    """An iterator, and the inner extent with which splitting it simplifies a quotient."""
    for quotient in value.atoms():
        if isinstance(quotient, Quotient):
            for axis, k in quotient.numerator.terms:
                if isinstance(axis, Iter):
                    inner = math.gcd(quotient.divisor // math.gcd(k, quotient.divisor), grain(axis.extent))
                    if 1 < inner < axis.extent:
                        return axis, inner
    return None

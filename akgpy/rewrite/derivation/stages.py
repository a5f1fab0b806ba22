"""Tensor expressions as the search sees them: plain data, with no tensor in it.

An expression is a chain of stages. The first sums products of operands, each later one sums or only picks
elements of the one before, and the last one, which sums nothing, has the shape of the result.

A factor is zero outside its tensor: that is padding, and the product is still formed. A term whose ``where``
fails does not exist. The two differ where another factor is infinite, so for floats a rule may drop a product
with padding, and never makes one that a result did not have.
"""

import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from akgpy.ir.affine import Affine, Atom, Iter, Quotient
from akgpy.ir.dtypes import DType
from akgpy.ir.graph import Shape, iterators, own_point

EARLIER = -1  # the source of a factor that reads the stage before


class Factor(NamedTuple):
    source: int  # the number of an operand, or ``EARLIER``
    shape: Shape
    at: tuple[Affine, ...]

    def borders(self) -> list[Affine]:
        """The constraints outside of which it is zero, but for those that always hold."""
        return [c for at, extent in zip(self.at, self.shape, strict=True) for c in within(at, extent)]

    @property
    def iters(self) -> frozenset[Iter]:
        return frozenset[Iter]().union(*(at.iters() for at in self.at))


class Stage(NamedTuple):
    """``out[kept] = sum over summed of the product of factors, where all constraints are >= 0``."""

    shape: Shape
    extents: Shape  # of the summed iterators, which are numbered on from the kept ones
    factors: tuple[Factor, ...]
    where: tuple[Affine, ...] = ()

    @property
    def kept(self) -> tuple[Iter, ...]:
        return iterators(self.shape)

    @property
    def summed(self) -> tuple[Iter, ...]:
        return iterators(self.extents, len(self.shape))

    @property
    def points(self) -> int:
        return math.prod(self.shape) * math.prod(self.extents)

    @property
    def subscripts(self) -> list[Affine]:
        return [at for factor in self.factors for at in factor.at]

    def constraints(self) -> tuple[Affine, ...]:
        """All that must hold for a term to be other than zero."""
        return simplest([*self.where, *(c for factor in self.factors for c in factor.borders())])

    def replaced(self, values: Mapping[Iter, Affine], shape: Shape, extents: Shape) -> "Stage":
        factors = tuple(f._replace(at=tuple(at.replace(values) for at in f.at)) for f in self.factors)
        return Stage(shape, extents, factors, simplest(c.replace(values) for c in self.where))


class Expression(NamedTuple):
    stages: tuple[Stage, ...]
    dtype: DType
    fixed: frozenset[int]  # the operands that are constants

    def spliced(self, first: int, stop: int, *stages: Stage) -> "Expression":
        return self._replace(stages=(*self.stages[:first], *stages, *self.stages[stop:]))


def copy_of(shape: Shape) -> Stage:
    return Stage(shape, (), (Factor(EARLIER, shape, own_point(shape)),))


def fresh(stage: Stage, extent: int, count: int = 0) -> Iter:
    """An iterator that the stage does not have. Those made together differ in ``count``."""
    return Iter(len(stage.shape) + len(stage.extents) + count, extent)


def reindexed(
    expression: Expression,
    number: int,
    kept: Mapping[Iter, Affine],
    summed: Sequence[Iter],
    values: Mapping[Iter, Affine],
    where: Iterable[Affine] = (),
) -> Expression:
    """With other iterators in one stage, which is not the last. Iterators of a single step vanish.

    ``values`` has the old iterators in terms of the new, and ``where`` is in terms of the old. ``kept`` has
    each new axis in terms of the old ones, by which the next stage finds its elements again.
    """
    stage, reader = expression.stages[number : number + 2]
    axes, sums = ([axis for axis in group if axis.extent > 1] for group in (kept, summed))
    shape, extents = (tuple(axis.extent for axis in group) for group in (axes, sums))
    renamed = dict(zip(axes + sums, own_point(shape + extents), strict=True))
    renamed |= {axis: Affine() for axis in (*kept, *summed) if axis.extent == 1}
    moved = renamed | {old: value.replace(renamed) for old, value in values.items()}
    changed = stage._replace(where=(*stage.where, *where)).replaced(moved, shape, extents)

    (read,) = reader.factors
    point = dict(zip(stage.kept, read.at, strict=True))
    index = {axis: value.replace(point) for axis, value in kept.items()}
    vanished = (c for axis, at in index.items() if axis.extent == 1 for c in within(at, 1))
    reader = reader._replace(
        factors=(Factor(EARLIER, shape, tuple(index[axis] for axis in axes)),),
        where=simplest([*reader.where, *read.borders(), *vanished]),
    )
    return expression.spliced(number, number + 2, changed, reader)


def within(at: Affine, extent: int) -> Iterator[Affine]:
    low, high = span(at)
    if low < 0:
        yield _plain(at)
    if high >= extent:
        yield _plain(extent - 1 - at)


def simplest(constraints: Iterable[Affine]) -> tuple[Affine, ...]:
    """Without those that always hold, and without those that a parallel one implies."""
    tightest: dict[tuple[tuple[Atom, int], ...], int] = {}
    for c in map(_plain, constraints):
        if span(c)[0] < 0:
            tightest[c.terms] = min(c.constant, tightest.get(c.terms, c.constant))
    return tuple(Affine(terms, constant) for terms, constant in tightest.items())


def _plain(c: Affine) -> Affine:
    """The same constraint with no common divisor, and no quotient if that is its only term."""
    common = math.gcd(*(k for _, k in c.terms))
    if common > 1:
        c = Affine(tuple((atom, k // common) for atom, k in c.terms), c.constant // common)
    if len(c.terms) == 1 and isinstance(atom := c.terms[0][0], Quotient):
        room = c.constant * atom.divisor
        return _plain(atom.numerator + room if c.terms[0][1] > 0 else room + atom.divisor - 1 - atom.numerator)
    return c


def span(value: Affine) -> tuple[int, int]:
    """An interval that holds every value. Unlike ``bounds``, it knows that remainders are small."""
    return value.bounds() if value.is_linear else _span_of_quotients(value)


@functools.lru_cache(maxsize=4096)
def _span_of_quotients(value: Affine) -> tuple[int, int]:
    """Each quotient is an exact fraction less something below 1, and the fractions cancel."""
    slopes: dict[Iter, Fraction] = {}
    low = high = Fraction(0)
    pending = [(value, Fraction(1))]
    while pending:
        part, scale = pending.pop()
        low, high = low + scale * part.constant, high + scale * part.constant
        for atom, k in part.terms:
            if isinstance(atom, Quotient):
                lost = -scale * k * Fraction(atom.divisor - 1, atom.divisor)
                low, high = low + lost * (lost < 0), high + lost * (lost > 0)
                pending.append((atom.numerator, scale * k / atom.divisor))
            else:
                assert isinstance(atom, Iter)
                slopes[atom] = slopes.get(atom, 0) + scale * k
    low += sum(slope * (axis.extent - 1) for axis, slope in slopes.items() if slope < 0)
    high += sum(slope * (axis.extent - 1) for axis, slope in slopes.items() if slope > 0)
    least, most = value.bounds()
    return max(least, math.ceil(low)), min(most, math.floor(high))


def plain_terms(value: Affine) -> list[tuple[Iter, int]]:
    """The iterators that stand outside all quotients, with their coefficients."""
    return [(atom, k) for atom, k in value.terms if isinstance(atom, Iter)]

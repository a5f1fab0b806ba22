"""Sums of products: matmuls, einsums, convolutions, sums, scalings and views are all of this one form."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from akgpy import ops
from akgpy.ir import dtypes, expr, walk
from akgpy.ir.affine import Affine, Iter, affine
from akgpy.ir.expr import Apply, Cast, Const, Expr, Read
from akgpy.ir.graph import Compute, Shape, Tensor
from akgpy.ir.reducers import SUM
from akgpy.rewrite.softmax import operands_of

_numbers = itertools.count(1 << 24)


@dataclass(frozen=True, slots=True)
class Product:
    """The sum over ``summed`` of the product of ``factors``."""

    factors: tuple[Expr, ...]
    summed: tuple[Iter, ...] = ()

    @property
    def term(self) -> Expr:
        return functools.reduce(operator.mul, self.factors)


def fresh(extent: int) -> Iter:
    """An iterator that no expression has yet."""
    return Iter(next(_numbers), extent)


def points(iters: Iterable[Iter]) -> int:
    return math.prod(axis.extent for axis in iters)


def is_ring(tensor: Tensor) -> bool:
    """Whether it is a formula or a sum in numbers for which sums and products associate and distribute."""
    how = tensor.definition
    return isinstance(how, Compute) and how.reducer in (None, SUM) and dtypes.kind(tensor.dtype) in "fiu"


def factors_of(value: Expr, most: int = 8) -> tuple[Expr, ...]:
    """``value`` cut at its multiplications and negations, into about ``most`` factors at most."""
    found, pending = list[Expr](), [value]
    while pending:
        node = pending.pop()
        primitive = node.primitive if isinstance(node, Apply) and len(found) + len(pending) < most else None
        if primitive == "mul":
            pending += reversed(node.args)
        elif primitive == "neg" and dtypes.kind(node.dtype) != "u":
            pending += (*node.args, expr.const(-1, node.dtype))
        else:
            found.append(node)
    return tuple(found)


def as_quotient(factor: Expr) -> tuple[Expr, ...]:
    """Its numerator and divisor, if it is a quotient. A softmax stays whole, so that it can be taken online."""
    is_quotient = isinstance(factor, Apply) and factor.primitive == "div"
    return factor.args if is_quotient and not operands_of(factor.args[0], "exp") else ()


def product_at(tensor: Tensor, index: Sequence[Affine]) -> Product:
    """One element of a tensor that ``is_ring``. The summed iterators are fresh."""
    own = tensor.domain[tensor.ndim :]
    summed = [fresh(axis.extent) for axis in own]
    iters = dict(zip(tensor.domain, [*index, *map(affine, summed)], strict=True))
    (value,) = walk.substitute(tensor.expressions, iters)
    return Product(factors_of(value), tuple(axis for axis in summed if axis.extent > 1))


def in_order(value: Expr) -> list[Iter]:
    """The iterators as the subscripts have them, from the outermost. A read that has them all decides."""
    nodes = sorted(walk.nodes([value]), key=lambda node: not (node.affines and node.iters == value.iters))
    terms = (
        term for n in nodes for index in n.affines for term in sorted(index.terms, key=lambda t: -abs(t[1]))
    )
    found = dict.fromkeys(axis for atom, _ in terms for axis in sorted(affine(atom).iters()))
    return [axis for axis in found if axis in value.iters]


def defined(shape: Shape, axes: Sequence[Iter], value: Expr, summed: Collection[Iter] = ()) -> Tensor:
    """The tensor whose element at ``axes`` is the sum of ``value`` over ``summed``."""
    reduced = [axis for axis in in_order(value) if axis in summed] if summed else []

    def element(*index: Affine) -> Expr:
        return walk.substitute([value], dict(zip([*axes, *reduced], index, strict=True)))[0]

    if (repeats := points(axis for axis in summed if axis not in value.iters)) > 1:
        total = stored(value, reduced)
        return defined(shape, axes, total * expr.cast(expr.const(repeats, dtypes.INT64), value.dtype))
    if reduced:
        return ops.reduction(shape, [axis.extent for axis in reduced], SUM, element)
    return ops.compute(shape, element)


def stored(value: Expr, summed: Collection[Iter] = ()) -> Expr:
    """The sum of ``value`` over ``summed``, as a read of a new tensor that is as small as can be.

    Its axes are the free iterators, or where that is no larger, whole subscripts: so ``x[h + r] + y[h + r]``
    reads ``x + y``, and ``f(x[rows[e]])`` reads ``f(x)``.
    """
    if not summed and isinstance(value, Read | Const):
        return value
    whole, subscripts = _by_subscripts(value, summed)
    if subscripts and points(whole.iters.difference(summed)) <= points(value.iters.difference(summed)):
        value = whole
    axes = [axis for axis in in_order(value) if axis not in summed]
    tensor = defined(tuple(axis.extent for axis in axes), axes, value, summed)
    return expr.read(tensor, [subscripts.get(axis, affine(axis)) for axis in axes])


def _by_subscripts(value: Expr, summed: Collection[Iter]) -> tuple[Expr, dict[Iter, Affine]]:
    """``value`` with an iterator for each subscript that is more than a shift, and what each stands for."""
    nodes = walk.nodes([value])
    if not all(isinstance(node, Apply | Cast | Const | Read | expr.Select) for node in nodes):
        return value, {}  # under a guard, a subscript may be out of range
    extents: dict[Affine, int] = {}
    for read in (node for node in nodes if isinstance(node, Read)):
        for index, extent in zip(read.affines, read.tensor.shape, strict=True):
            if (len(index.terms) > 1 or not index.is_linear) and index.iters().isdisjoint(summed):
                extents[index] = min(extent, extents.get(index, extent))
    axes = {index: fresh(extent) for index, extent in extents.items()}

    def simpler(node: Expr, _: tuple[Expr, ...], at: tuple[Affine, ...]) -> Expr | None:
        if not isinstance(node, Read):
            return None
        pairs = zip(node.affines, at, strict=True)
        return expr.read(node.tensor, [affine(axes[old]) if old in axes else new for old, new in pairs])

    return walk.transform([value], simpler)[0], {axis: index for index, axis in axes.items()}

"""Finds the one plain sum that several pieces are, or that a sum with divisions in its subscripts is.

A sum of products is a relation between the points of its result and the elements that it multiplies. isl
unites the relations of the pieces. If the union is convex, its equalities give some subscripts in terms of
the others, and those others are the new summed iterators.
"""

from collections.abc import Sequence

import islpy as isl

from akgpy.ir.affine import Affine, Iter, affine
from akgpy.ir.graph import iterators
from akgpy.poly.notation import Notation
from akgpy.rewrite.derivation.stages import Factor, Stage, simplest

_SET = isl.dim_type.set


def joined(pieces: Sequence[Stage]) -> Stage | None:
    """The sum of the pieces, which have one shape and the same operands, and share no point of the result."""
    first = pieces[0]
    relations = [_relation(piece) for piece in pieces]
    if not all(relation.is_single_valued() for relation in relations):
        return None  # some product is added more than once
    union = relations[0].domain()
    for relation in relations[1:]:
        union = union.union(relation.domain())
    if union.is_empty():
        return None

    rank, count = len(first.shape), len(first.shape) + len(first.subscripts)
    ends = [(0, n - 1) for n in first.shape]
    ends += [(union.dim_min_val(k).to_python(), union.dim_max_val(k).to_python()) for k in range(rank, count)]
    limits = " and ".join(f"{low} <= v{k} <= {high}" for k, (low, high) in enumerate(ends))
    box = isl.BasicSet(f"{{ [{', '.join(f'v{k}' for k in range(count))}] : {limits} }}")
    shadow = union.detect_equalities().remove_divs()
    flat = union.affine_hull().remove_divs()
    rest = shadow.simple_hull().gist(flat.intersect(box))
    if not flat.intersect(box).intersect(rest).to_set().is_subset(union):
        return None

    axes = iterators([high - low + 1 for low, high in ends])
    point = [affine(axis) + low for axis, (low, _) in zip(axes, ends, strict=True)]
    equalities, where = _constraints([*flat.get_constraints(), *rest.get_constraints()], point)
    return _solved(first, axes[rank:], point[rank:], equalities, where)


def _relation(piece: Stage) -> isl.Map:
    """From a point of the result and the subscripts of the factors, to the summed iterators."""
    write, names = Notation(), [f"at{k}" for k in range(len(piece.subscripts))]
    conditions = [f"{name} = {write(at)}" for name, at in zip(names, piece.subscripts, strict=True)]
    conditions += [f"{write(c)} >= 0" for c in piece.constraints()]
    domain = ", ".join([*map(str, piece.kept), *names])
    inside = write.where(piece.kept + piece.summed, *conditions)
    return isl.Map(f"{{ [{domain}] -> {write.point(piece.summed)} : {inside} }}")


def _constraints(found: Sequence[isl.Constraint], point: Sequence[Affine]) -> tuple[list[Affine], list[Affine]]:
    """Those that are zero, and those that are zero or more."""
    equalities, inequalities = list[Affine](), list[Affine]()
    for c in found:
        terms = (at * c.get_coefficient_val(_SET, k).to_python() for k, at in enumerate(point))
        (equalities if c.is_equality() else inequalities).append(
            sum(terms, affine(c.get_constant_val().to_python()))
        )
    return equalities, inequalities


def _solved(
    like: Stage, free: Sequence[Iter], subscripts: list[Affine], equalities: list[Affine], where: list[Affine]
) -> Stage:
    """Each equality removes an iterator that it has once. The range of that becomes a constraint."""
    summed = [axis for axis in free if axis.extent > 1]
    while equalities:
        zero = equalities.pop()
        axis = next((axis for axis in reversed(summed) if abs(zero.coefficient(axis)) == 1), None)
        if axis is None:
            where += [zero, -zero]
            continue
        summed.remove(axis)
        value = {axis: affine(axis) - zero * zero.coefficient(axis)}
        where += [affine(axis), axis.extent - 1 - affine(axis)]
        subscripts, equalities, where = (
            [x.replace(value) for x in xs] for xs in (subscripts, equalities, where)
        )
    extents, index = tuple(axis.extent for axis in summed), iter(subscripts)
    factors = tuple(Factor(f.source, f.shape, tuple(next(index) for _ in f.at)) for f in like.factors)
    renamed = dict(zip(summed, map(affine, iterators(extents, len(like.shape))), strict=True))
    return Stage(like.shape, extents, factors, simplest(where)).replaced(renamed, like.shape, extents)


def are_implied(claims: Sequence[Affine], facts: Sequence[Affine], axes: Sequence[Iter]) -> list[bool]:
    """For each claim, whether it is >= 0 at all points where the facts are."""
    write = Notation()
    known = [f"{write(c)} >= 0" for c in facts]
    texts = (f"{{ {write.point(axes)} : {write.where(axes, *known, f'{write(c)} < 0')} }}" for c in claims)
    return [isl.Set(text).is_empty() for text in texts]

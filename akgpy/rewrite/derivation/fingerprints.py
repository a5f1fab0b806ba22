"""Tells whether an expression was met before, with other numbers for its summed iterators or its factors
in another order.
"""

import itertools
from collections.abc import Hashable

from akgpy.ir.affine import Affine, Iter
from akgpy.ir.graph import own_point
from akgpy.rewrite.derivation.stages import Expression, Stage

_MOST_ORDERS = 120  # beyond these, equal expressions may pass for different, which only costs time


class Seen:
    def __init__(self) -> None:
        self._by_fingerprint: dict[int, list[Expression]] = {}

    def first(self, expression: Expression) -> Expression:
        """The first that was like it. A fingerprint sees each iterator apart, so a match needs confirming."""
        alike = self._by_fingerprint.setdefault(fingerprint(expression), [])
        for other in alike:
            if other == expression or canonical(other) == canonical(expression):
                return other
        alike.append(expression)
        return expression


def fingerprint(expression: Expression) -> int:
    def of_stage(stage: Stage) -> Hashable:
        sources = sorted((factor.source, *(at.constant for at in factor.at)) for factor in stage.factors)
        kept, summed = ([_uses(stage, axis) for axis in axes] for axes in (stage.kept, stage.summed))
        return tuple(sources), tuple(kept), tuple(sorted(summed))

    return hash(tuple(map(of_stage, expression.stages)))


def _uses(stage: Stage, axis: Iter) -> tuple[int, tuple[tuple[int, int, int], ...]]:
    found = (
        (factor.source, position, k)
        for factor in stage.factors
        for position, at in enumerate(factor.at)
        if (k := at.coefficient(axis))
    )
    return axis.extent, tuple(sorted(found))


def canonical(expression: Expression) -> tuple[str, ...]:
    """The least text of each stage, over the orders of those summed iterators that are used alike."""

    def text(stage: Stage, order: list[Iter]) -> str:
        extents = tuple(axis.extent for axis in order)
        values: dict[Iter, Affine] = dict(
            zip(order, own_point(stage.shape + extents)[len(stage.shape) :], strict=True)
        )
        new = stage.replaced(values, stage.shape, extents)
        factors = sorted((factor.source, *map(str, factor.at)) for factor in new.factors)
        return repr((new.shape, extents, factors, sorted(map(str, new.where))))

    def least(stage: Stage) -> str:
        uses = {axis: _uses(stage, axis) for axis in stage.summed}
        ties = itertools.groupby(sorted(uses, key=uses.__getitem__), uses.__getitem__)
        orders = itertools.product(
            *(itertools.islice(itertools.permutations(tie), _MOST_ORDERS) for _, tie in ties)
        )
        return min(text(stage, [*itertools.chain(*order)]) for order in itertools.islice(orders, _MOST_ORDERS))

    return tuple(map(least, expression.stages))

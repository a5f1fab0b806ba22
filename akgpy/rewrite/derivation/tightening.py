"""Makes an expression as small as its constraints allow. The search does this after every rule."""

from collections.abc import Iterator, Sequence

from akgpy.ir import dtypes
from akgpy.ir.affine import Affine, Iter, affine
from akgpy.ir.extents import useful_split
from akgpy.rewrite.derivation.rules import change_layout, change_ranges, merge_stages, split_iterators
from akgpy.rewrite.derivation.stages import Expression, Stage, plain_terms, simplest, span

_MOST_ROUNDS = 32


def tidied(expression: Expression) -> Iterator[tuple[str, Expression]]:
    """The steps to a tight form, each with the name of its rule. Mere bookkeeping has no name."""
    for _ in range(_MOST_ROUNDS):
        steps = (step for number in range(len(expression.stages)) for step in _steps(expression, number))
        if (step := next(steps, None)) is None:
            return
        yield step
        expression = step[1]


def _steps(expression: Expression, number: int) -> Iterator[tuple[str, Expression]]:
    stage = expression.stages[number]
    if (where := _needed(expression, stage)) != stage.where:
        yield "", expression.spliced(number, number + 1, stage._replace(where=where))
    if number == len(expression.stages) - 1:
        return
    if number and not stage.extents:
        yield "merge stages", merge_stages(expression, number)
    reader = expression.stages[number + 1]
    if ranges := _tighter(stage, reader.factors[0].at):
        yield "tighten ranges", change_ranges(expression, number, ranges)
    if found := next(filter(None, map(useful_split, (*stage.subscripts, *stage.where))), None):
        yield "split an iterator", split_iterators(expression, number, dict([found]))
    if outer := [c for c in stage.where if c.iters().isdisjoint(stage.summed)]:
        point = dict(zip(stage.kept, reader.factors[0].at, strict=True))
        inner = stage._replace(where=tuple(c for c in stage.where if c not in outer))
        asking = reader._replace(where=simplest([*reader.where, *(c.replace(point) for c in outer)]))
        yield "", expression.spliced(number, number + 2, inner, asking)
    used = frozenset[Iter]().union(*(at.iters() for at in (*stage.subscripts, *stage.where)))
    if not used.issuperset(stage.kept) or 1 in stage.extents:
        yield "", change_layout(expression, number, [axis for axis in stage.kept if axis in used])


def _needed(expression: Expression, stage: Stage) -> tuple[Affine, ...]:
    """The constraints that padding cannot stand in for. A product with zero is zero only for integers."""
    if not stage.where or (len(stage.factors) > 1 and dtypes.kind(expression.dtype) == "f"):
        return stage.where
    borders = {c for factor in stage.factors for c in factor.borders()}
    tightest = set(stage.constraints())
    return tuple(c for c in stage.where if c in tightest and c not in borders)


def _tighter(stage: Stage, read_at: Sequence[Affine]) -> dict[Iter, range]:
    """Without the steps that are never read, and those at which some constraint always fails."""
    ranges = {axis: range(axis.extent) for axis in stage.kept + stage.summed}

    def limit(axis: Iter, low: int, high: int) -> None:
        # A stage that is zero everywhere keeps a step, and its constraints.
        ranges[axis] = range(max(low, ranges[axis].start), min(high + 1, ranges[axis].stop)) or ranges[axis]

    for axis, at in zip(stage.kept, read_at, strict=True):
        limit(axis, *span(at))
    for c in stage.constraints():
        for axis, k in plain_terms(c):
            most = span(c - affine(axis) * k)[1]
            limit(axis, *((-(most // k), axis.extent) if k > 0 else (0, most // -k)))
    return {axis: steps for axis, steps in ranges.items() if len(steps) < axis.extent}

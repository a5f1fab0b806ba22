"""The rules. Each gives an equal expression, and knows nothing of what the iterators stand for.

``number`` is the position of a stage. The last stage has the result's shape, so only merging changes it.
"""

from collections.abc import Collection, Mapping, Sequence

from akgpy.ir.affine import Affine, Iter, affine
from akgpy.ir.graph import own_point
from akgpy.rewrite.derivation.stages import Expression, Stage, copy_of, fresh, reindexed, simplest, span


def split_sum(expression: Expression, number: int, outer: Collection[Iter]) -> Expression:
    """The sum over ``outer`` becomes a stage of its own, which reads the stored sums over the rest."""
    stage = expression.stages[number]
    moved, left = ([axis for axis in stage.summed if (axis in outer) == side] for side in (True, False))
    taps, extents = (tuple(axis.extent for axis in group) for group in (moved, left))
    shape = stage.shape + taps
    renamed = dict(zip([*stage.kept, *moved, *left], own_point(shape + extents), strict=True))
    adding = Stage(stage.shape, taps, copy_of(shape).factors)
    return expression.spliced(number, number + 1, stage.replaced(renamed, shape, extents), adding)


def merge_stages(expression: Expression, number: int) -> Expression:
    """A stage goes into its reader. Where that read padding, it now has no term."""
    stage, reader = expression.stages[number : number + 2]
    extents = reader.extents + stage.extents
    summed = own_point(reader.shape + extents)[len(reader.shape + reader.extents) :]
    values = dict(zip(stage.kept + stage.summed, reader.factors[0].at + summed, strict=True))
    merged = stage.replaced(values, reader.shape, extents)
    merged = merged._replace(where=simplest([*merged.where, *reader.constraints()]))
    needs_last = number + 2 == len(expression.stages) and bool(extents or number == 0)
    return expression.spliced(number, number + 2, merged, *[copy_of(reader.shape)] * needs_last)


def substitute(expression: Expression, number: int, offsets: Mapping[Iter, Affine]) -> Expression:
    """Each of some iterators gives way to itself plus an offset, in which none of them occurs.

    The offset of a kept iterator has only kept ones. The new range may hold points that are never read.
    """
    return _shifted(
        expression, number, {a: (offset, span(affine(a) + offset)) for a, offset in offsets.items()}
    )


def change_ranges(expression: Expression, number: int, ranges: Mapping[Iter, range]) -> Expression:
    """Widening is always right. The caller may tighten only where terms are zero, or points are not read."""
    return _shifted(expression, number, {a: (Affine(), (steps[0], steps[-1])) for a, steps in ranges.items()})


def _shifted(
    expression: Expression, number: int, changes: Mapping[Iter, tuple[Affine, tuple[int, int]]]
) -> Expression:
    """Each change is an offset, and the least and greatest value of the iterator plus that."""
    stage = expression.stages[number]
    kept, summed, values, where = {}, [], {}, []
    for axis in stage.kept + stage.summed:
        new, value = axis, affine(axis)
        if axis in changes:
            offset, (low, high) = changes[axis]
            new, value = fresh(stage, high - low + 1, axis.number), value + offset - low
            values[axis] = affine(new) + low - offset
        if axis.number < len(stage.shape):
            kept[new] = value
        else:
            summed.append(new)
            if axis in changes:  # so that the sum gains no term
                where += [affine(axis), axis.extent - 1 - affine(axis)]
    return reindexed(expression, number, kept, summed, values, where)


def split_iterators(expression: Expression, number: int, sizes: Mapping[Iter, int]) -> Expression:
    """Each of some iterators becomes ``size * outer + inner``. The size divides its extent."""
    stage = expression.stages[number]
    kept, summed, values = {}, list[Iter](), {}
    for axis in stage.kept + stage.summed:
        parts = {axis: affine(axis)}
        if size := sizes.get(axis):
            outer, inner = (
                fresh(stage, n, 2 * axis.number + k) for k, n in enumerate((axis.extent // size, size))
            )
            parts = {outer: affine(axis) // size, inner: affine(axis) % size}
            values[axis] = affine(outer) * size + affine(inner)
        if axis.number < len(stage.shape):
            kept.update(parts)
        else:
            summed += parts
    return reindexed(expression, number, kept, summed, values)


def change_layout(expression: Expression, number: int, order: Sequence[Iter]) -> Expression:
    """The stage is stored with its axes in that order. It may leave out those that it does not depend on."""
    return reindexed(expression, number, {a: affine(a) for a in order}, expression.stages[number].summed, {})

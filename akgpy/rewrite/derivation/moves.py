"""Where to apply the rules. Every choice is read off the subscripts.

*Opening* moves cut an expression up, and seldom pay by themselves. *Closing* moves then make each subscript
follow fewer iterators, which is what a register tile needs.
"""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence

from akgpy.ir.affine import Affine, Iter, affine
from akgpy.rewrite.derivation import rules
from akgpy.rewrite.derivation.stages import Expression, Stage, plain_terms

Move = tuple[tuple[str, Expression], ...]  # its steps, each with the name of its rule

_BLOCKS = (1, 2, 4, 8)  # the heights of a band's blocks, in vectors
_MOST_PIECES = 4  # of a window


def opening(expression: Expression, lanes: int) -> Iterator[Move]:
    outer = len(expression.stages) - 2
    if outer == 0:
        for taps in _taps(expression.stages[0]):
            yield (("split a sum", rules.split_sum(expression, 0, taps)),)
    for cuts in _cuts(expression.stages[outer], lanes):
        yield tuple(_split(expression, outer, cuts))
    for number in range(outer + 1):
        yield (("merge stages", rules.merge_stages(expression, number)),)


def closing(expression: Expression) -> Iterator[Move]:
    for number, stage in enumerate(expression.stages[:-1]):
        for offsets in _unique([*_gatherings(stage), *_slides(stage)]):
            yield (("substitute iterators", rules.substitute(expression, number, offsets)),)


def layouts(expression: Expression) -> Iterator[Move]:
    """Orders of the product's axes: as one factor has them and then as the other, or as its reader goes."""
    stage, reader = expression.stages[:2]
    taps = {
        axis for axis, at in zip(stage.kept, reader.factors[0].at, strict=True) if at.iters() & {*reader.summed}
    }
    orders = []
    for pair in itertools.permutations(stage.factors[:2]):
        outer, inner = (_in_memory_order(factor.at, stage.kept) for factor in pair)
        shared = [axis for axis in outer if axis in inner]
        orders.append([*shared, *outer, *inner])
        # An axis that comes before the windowed ones is a batch, or else could give their sum its lanes.
        if inner and inner[0] not in taps and not taps.isdisjoint(inner):
            orders.append([*shared, inner[0], *outer, *inner])
        if not taps.issuperset(inner):
            orders.append([*shared, *outer, *(axis for axis in inner if axis in taps), *inner])
    for order in dict.fromkeys(tuple(dict.fromkeys([*order, *stage.kept])) for order in orders):
        if order != stage.kept:
            yield (("change layout", rules.change_layout(expression, 0, order)),)


def _in_memory_order(index: Sequence[Affine], axes: Sequence[Iter]) -> list[Iter]:
    steps = (sorted(plain_terms(at), key=lambda term: -abs(term[1])) for at in index)
    return list(dict.fromkeys(axis for terms in steps for axis, _ in terms if axis in axes))


def _unique(choices: Iterable[dict[Iter, Affine]]) -> list[dict[Iter, Affine]]:
    return list({frozenset(choice.items()): choice for choice in choices if choice}.values())


def _taps(stage: Stage) -> list[tuple[Iter, ...]]:
    """Sets of the summed iterators that share a subscript with a kept one. Some other is left to sum."""
    shared = [at.iters() for at in stage.subscripts if not at.iters().isdisjoint(stage.kept)]
    taps = [axis for axis in stage.summed if any(axis in used for used in shared)]
    sets = [taps, *_alike(stage, taps), *([axis] for axis in taps)]
    return [axes for axes in dict.fromkeys(map(tuple, sets)) if 0 < len(axes) < len(stage.summed)]


def _role(stage: Stage, axis: Iter) -> Hashable:
    """Iterators of one role, such as an image's height and width, take a rule together."""
    steps = (sorted(k for at in factor.at if (k := at.coefficient(axis))) for factor in stage.factors)
    return axis in stage.kept, *map(tuple, steps)


def _alike(
    stage: Stage, axes: Iterable[Iter], also: Callable[[Iter], Hashable] = lambda _: 0
) -> list[list[Iter]]:
    groups: dict[Hashable, list[Iter]] = {}
    for axis in axes:
        groups.setdefault((_role(stage, axis), also(axis)), []).append(axis)
    return list(groups.values())


def _cuts(stage: Stage, lanes: int) -> Iterator[dict[Iter, int]]:
    """Sizes to split by, for iterators that share a subscript with another."""
    wanted: dict[int, list[Iter]] = {}
    for at in stage.subscripts:
        for (axis, step), (other, stride) in itertools.permutations(plain_terms(at), 2):
            sizes = [abs(stride // step)] * (stride % step == 0)  # remainders by a stride do not mix
            if abs(stride) == abs(step) and axis in stage.summed and other in stage.kept:  # a window, in pieces
                sizes += [n for k in range(2, _MOST_PIECES + 1) if (n := -(-axis.extent // k)) > 2]
            elif abs(stride) == abs(step) and other in stage.kept:  # a band, in blocks
                sizes += [
                    _near_divisor(axis.extent, lanes * k) for k in _BLOCKS if lanes * k <= 2 * other.extent
                ]
            for size in sizes:
                if 1 < size < axis.extent and axis not in wanted.setdefault(size, []):
                    wanted[size].append(axis)
    for size, axes in wanted.items():
        yield from (dict.fromkeys(group, size) for group in _alike(stage, axes))


def _near_divisor(extent: int, size: int) -> int:
    return next((n for n in range(size, size * 3 // 4, -1) if extent % n == 0), size)


def _split(expression: Expression, number: int, sizes: Mapping[Iter, int]) -> Iterator[tuple[str, Expression]]:
    wider = {axis: range(-(-axis.extent // size) * size) for axis, size in sizes.items() if axis.extent % size}
    if wider:
        yield "widen ranges", (expression := rules.change_ranges(expression, number, wider))
    sizes = {Iter(axis.number, len(wider.get(axis, range(axis.extent)))): size for axis, size in sizes.items()}
    yield "split an iterator", rules.split_iterators(expression, number, sizes)


def _multiples(at: Affine, axis: Iter, others: Iterable[Iter]) -> Affine:
    """What the terms of ``others`` in a subscript amount to in steps of ``axis``, as far as that is whole."""
    step = at.coefficient(axis)
    whole = ((other, k) for other in others if other != axis and (k := at.coefficient(other)) % step == 0)
    return Affine.of((other, k // step) for other, k in whole)


def _together(choices: Iterable[tuple[Iter, Affine]]) -> dict[Iter, Affine]:
    """As many of them as do not depend on each other."""
    chosen: dict[Iter, Affine] = {}
    for axis, offset in choices:
        taken = {*chosen, *(other for value in chosen.values() for other in value.iters())}
        if offset.terms and axis not in taken and offset.iters().isdisjoint(chosen):
            chosen[axis] = offset
    return chosen


def _gatherings(stage: Stage) -> Iterator[dict[Iter, Affine]]:
    """A kept iterator that occurs in one subscript alone takes in its neighbours there, or one of them."""
    subscripts, everything = stage.subscripts, []
    for at in subscripts:
        kept = [axis for axis, _ in plain_terms(at) if axis in stage.kept]
        for axis in kept if len(kept) > 1 else ():
            if sum(axis in other.iters() for other in subscripts) == 1:
                everything.append((axis, _multiples(at, axis, kept)))
                yield from (_together([(axis, _multiples(at, axis, [other]))]) for other in kept)
    yield _together(everything)


def _slides(stage: Stage) -> Iterator[dict[Iter, Affine]]:
    """Summed iterators take in the kept ones beside them, throughout a factor or the constraints."""
    for index in (*(factor.at for factor in stage.factors), stage.where):
        choices = [
            (axis, _multiples(at, axis, stage.kept))
            for at in index
            for axis, _ in plain_terms(at)
            if axis in stage.summed
        ]
        yield _together(choices)
        yield from (_together([choice]) for choice in choices)
        yield _together(choice for at in index for choice in _rounded(at, stage))


def _rounded(at: Affine, stage: Stage) -> Iterator[tuple[Iter, Affine]]:
    """With a subscript's quotient by its step for a summed iterator, every remainder has its own first tap."""
    for axis, step in plain_terms(at):
        rest = at - affine(axis) * step
        if axis in stage.summed and rest.iters() <= set(stage.kept):
            yield axis, rest // abs(step) * (step // abs(step))

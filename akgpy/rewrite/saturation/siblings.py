"""Products that share a factor become slices of one product: x u, x v and x w of x concat(u, v, w).

All siblings merge at once, since pairs would take one round for each and fill the e-graph.
"""

import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from akgpy import ops
from akgpy.ir import walk
from akgpy.ir.affine import Affine, affine
from akgpy.ir.expr import Expr
from akgpy.ir.graph import Graph, Tensor
from akgpy.ir.reducers import SUM
from akgpy.rewrite.laws import IsFixed
from akgpy.rewrite.mapping import without_views
from akgpy.rewrite.products import defined, factors_of, fresh, in_order, is_ring, points

MOST_SIBLINGS = 64
_STACKED = -1  # in the place of an axis: the siblings get a new one


class _Sibling(NamedTuple):
    tensor: Tensor
    shared: Expr
    own: Expr
    shared_is_first: bool


def merged_siblings(graph: Graph, is_fixed: IsFixed) -> Iterator[dict[Tensor, Tensor]]:
    """For each set of siblings, the slice that equals each of them."""
    families: dict[Hashable, list[_Sibling]] = {}
    for tensor in graph.tensors:
        if is_ring(tensor) and len(tensor.domain) > tensor.ndim and not is_fixed(tensor):
            factors = factors_of(without_views(tensor).expressions[0])
            for shared, own in (factors, factors[::-1]) if len(factors) == 2 else ():
                reads = walk.reads([own])
                if len(reads) == 1 and points(own.iters) <= reads[0].tensor.size:
                    key = shared, tensor.domain[tensor.ndim :], tensor.ndim, is_fixed(reads[0].tensor)
                    families.setdefault(key, []).append(_Sibling(tensor, shared, own, shared is factors[0]))
    for family in (family for family in families.values() if len(family) > 1):
        for independent in _independent(graph, family):
            for axis, siblings in _fitting(independent):
                with ops.origin(siblings[0].tensor.origin):
                    slices = _merged(siblings, axis)
                yield slices


def _independent(graph: Graph, family: Sequence[_Sibling]) -> list[list[_Sibling]]:
    """Siblings that follow equally many others, and so do not need each other."""
    members, depths = {sibling.tensor for sibling in family}, dict[Tensor, int]()
    for tensor in graph.tensors[graph.tensors.index(family[0].tensor) :]:
        depths[tensor] = max((depths.get(x, 0) for x in tensor.operands), default=0) + (tensor in members)
        if tensor is family[-1].tensor:
            break
    ordered = sorted(family, key=lambda sibling: depths[sibling.tensor])
    return [list(run) for _, run in itertools.groupby(ordered, lambda sibling: depths[sibling.tensor])]


def _fitting(siblings: Sequence[_Sibling]) -> Iterator[tuple[int, list[_Sibling]]]:
    """Siblings whose shapes differ along one axis at most, with that axis. The largest sets come first."""
    while len(siblings) > 1:
        sets: dict[tuple[int, Hashable], list[_Sibling]] = {}
        for sibling in siblings:
            tensor, used = sibling.tensor, {axis.number for axis in sibling.own.iters}
            free = [axis for axis in reversed(tensor.axes) if axis not in sibling.shared.iters]
            for k in (*(x.number for x in sorted(free, key=lambda x: x.extent == 1)), _STACKED):
                others = tuple(n for j, n in enumerate(tensor.shape) if j != k)
                sets.setdefault((k, (others, frozenset(used - {k}))), []).append(sibling)
        (axis, _), most = max(sets.items(), key=lambda item: len(item[1]))
        if len(most) == 1:
            return
        yield axis, most[:MOST_SIBLINGS]
        siblings = [sibling for sibling in siblings if sibling not in most[:MOST_SIBLINGS]]


def _merged(siblings: Sequence[_Sibling], axis: int) -> dict[Tensor, Tensor]:
    first, is_stacked = siblings[0], axis == _STACKED
    order = [x.number for x in in_order(first.own)]
    order = order if axis in order else [axis, *order]

    def part(sibling: _Sibling) -> Tensor:
        axes = [fresh(1) if k == _STACKED else sibling.tensor.domain[k] for k in order]
        return defined(tuple(x.extent for x in axes), axes, sibling.own)

    parts = list(map(part, siblings))
    joined = ops.concat(parts, order.index(axis))
    starts = itertools.accumulate((x.shape[order.index(axis)] for x in parts), initial=0)
    total = joined.shape[order.index(axis)]
    shape = [total] * is_stacked + [total if k == axis else n for k, n in enumerate(first.tensor.shape)]

    def term(*index: Affine) -> Expr:
        at = dict(enumerate(index, -is_stacked))
        (shared,) = walk.substitute([first.shared], {x: at[x.number] for x in first.shared.iters})
        own = joined[tuple(at[k] for k in order)]
        return shared * own if first.shared_is_first else own * shared

    product = ops.reduction(shape, [x.extent for x in first.tensor.domain[first.tensor.ndim :]], SUM, term)

    def piece(tensor: Tensor, start: int) -> Tensor:
        index = [affine(x) + start * (x.number == axis) for x in tensor.axes]
        return defined(tensor.shape, tensor.axes, product[(*[affine(start)] * is_stacked, *index)])

    return {x.tensor: piece(x.tensor, start) for x, start in zip(siblings, starts, strict=False)}

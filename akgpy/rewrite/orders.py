"""In which order to multiply the factors of a sum of products, and what each order costs."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import networkx as nx
import opt_einsum

from akgpy.ir.affine import Iter
from akgpy.rewrite.products import Product, points

_ALWAYS_OPTIMAL = 8  # factors. More are ordered greedily, unless they form a chain.


@dataclass(frozen=True, slots=True)
class Grouping:
    """One factor or a product of groupings, summed over all that no factor outside needs."""

    members: frozenset[int]  # positions among the factors
    parts: tuple[Grouping, ...]
    kept: frozenset[Iter]
    summed: frozenset[Iter]
    is_fixed: bool

    @property
    def points(self) -> int:
        return points(self.kept | self.summed)

    def all(self) -> Iterator[Grouping]:
        """Parts come first."""
        for part in self.parts:
            yield from part.all()
        yield self


class Orders:
    def __init__(self, product: Product, fixed: Sequence[bool]) -> None:
        self._iters = [factor.iters for factor in product.factors]
        self._holders = {
            axis: frozenset(k for k, own in enumerate(self._iters) if axis in own) for axis in product.summed
        }
        self._factors = [
            self._grouping(frozenset((k,)), (), own, fixed[k]) for k, own in enumerate(self._iters)
        ]

    def best(self) -> Grouping:
        """The order with the fewest multiplications."""
        return self._ordered(self._factors)

    def constants_first(self) -> Grouping:
        """The same, after the constants that meet have been multiplied."""
        fixed = [factor for factor in self._factors if factor.is_fixed]
        meeting: nx.Graph[Grouping] = nx.Graph()
        meeting.add_nodes_from(fixed)
        meeting.add_edges_from(
            (a, b) for a in fixed for b in fixed if a.kept <= b.kept or a.kept & b.kept & self._holders.keys()
        )
        folded = [self._ordered(_sorted(group)) for group in map(list, nx.connected_components(meeting))]
        return self._ordered(_sorted([*folded, *(factor for factor in self._factors if not factor.is_fixed)]))

    def _grouping(
        self, members: frozenset[int], parts: tuple[Grouping, ...], iters: frozenset[Iter], is_fixed: bool
    ) -> Grouping:
        summed = frozenset(axis for axis in iters if axis in self._holders and self._holders[axis] <= members)
        return Grouping(members, parts, iters - summed, summed, is_fixed)

    def _joined(self, parts: Sequence[Grouping]) -> Grouping:
        members = frozenset[int]().union(*(part.members for part in parts))
        iters = frozenset[Iter]().union(*(part.kept for part in parts))
        return self._grouping(members, tuple(_sorted(parts)), iters, all(part.is_fixed for part in parts))

    def _ordered(self, parts: Sequence[Grouping]) -> Grouping:
        if len(parts) <= 2:
            return self._joined(parts) if len(parts) == 2 else parts[0]
        labels = {axis: k for k, axis in enumerate(sorted({axis for part in parts for axis in part.kept}))}
        path = _path(
            tuple(frozenset(labels[axis] for axis in part.kept) for part in parts),
            frozenset(labels[axis] for axis in self._joined(parts).kept),
            tuple(axis.extent for axis in labels),
        )
        left = list(parts)
        for step in path:
            chosen = [left.pop(k) for k in sorted(step, reverse=True)]
            left.append(functools.reduce(lambda a, b: self._joined((a, b)), chosen))
        return left[0]


def _sorted(parts: Sequence[Grouping]) -> list[Grouping]:
    return sorted(parts, key=lambda part: min(part.members))


@functools.lru_cache(maxsize=1024)
def _path(
    inputs: tuple[frozenset[int], ...], output: frozenset[int], extents: tuple[int, ...]
) -> Sequence[tuple[int, ...]]:
    """Which operands to multiply at each step. Each step's result goes to the end of the list."""
    links = Counter(label for own in inputs for label in own - output)
    is_chain = max(links.values(), default=0) <= 2 and all(len(own - output) <= 2 for own in inputs)
    if len(inputs) <= _ALWAYS_OPTIMAL // 2:
        method = opt_einsum.paths.optimal
    elif len(inputs) <= _ALWAYS_OPTIMAL or is_chain:
        method = opt_einsum.paths.DynamicProgramming(search_outer=len(inputs) <= _ALWAYS_OPTIMAL)
    else:
        method = opt_einsum.paths.greedy
    return list(method(list(inputs), output, dict(enumerate(extents))))

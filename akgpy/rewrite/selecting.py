"""Spells sorts out as plain reductions and gathers.

The best k of a long row lie in the k runs whose own best are best. So one pass, as cheap as a minimum, finds
the best of each run, and two much shorter searches remain: among the runs, and among the elements of the
chosen ones. Where the row is blown up, those elements are computed again, and the row is never stored.
Runs are taken in their order, so ties go to the earlier element throughout.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from akgpy import ops
from akgpy.ir import dtypes, expr, walk
from akgpy.ir.affine import Affine, affine
from akgpy.ir.dtypes import INT32
from akgpy.ir.expr import Expr
from akgpy.ir.graph import Compute, Graph, Shape, Tensor
from akgpy.ir.reducers import LEAST, MAX, MIN, ArgBest, Ranked, Reducer
from akgpy.ops import merge_sort
from akgpy.rewrite.cleanup import clean_up
from akgpy.rewrite.mapping import replaced
from akgpy.rewrite.ranks import is_ranked, ranks_of
from akgpy.rewrite.repeating import repeatable, repeater

_FEWEST_RUNS = 6  # for each element that is wanted
_SHORT_ROW = 64
_LONG_ROW = 4096  # from which an arg-min, too, goes by runs
_TERMS_PER_UNIT = 8  # of a sum in a key, for it to cost as much as looking at the key
# In a narrower run, a key's sums have a single vector in each row, and wait for loads. So runs are that wide,
# unless more than that share of the keys would be computed again.
_WIDE_RUN, _SHARE_AGAIN = 32, 1 / 80

Element = Callable[..., Expr]  # of the subscripts of a row, and then of the place in it


@dataclass(frozen=True)
class _Rows:
    shape: Shape
    length: int
    key: Element
    item: Element


def spell_out_sorts(graph: Graph, *, by_runs: bool = True) -> Graph:
    among = repeatable(graph) if by_runs else set()
    found = [t for t in graph.tensors if is_ranked(t) or _is_long_arg_best(t, among)]
    if not found:
        return graph
    again = repeater(among)
    return clean_up(replaced(graph, {t: _spelt(t, among, again, by_runs=by_runs) for t in found}))


def _is_long_arg_best(tensor: Tensor, among: set[Tensor]) -> bool:
    if not isinstance(how := tensor.definition, Compute) or not isinstance(how.reducer, ArgBest):
        return False
    if len(how.reduced) > 1 or how.reduced[0].extent < _LONG_ROW or among.isdisjoint(tensor.operands):
        return False
    return (
        isinstance(how.values[1], expr.Position) and (how.values[1].affines[0].stride(how.reduced[0]) or 0) > 0
    )


def _spelt(tensor: Tensor, among: set[Tensor], again: Callable[[Tensor], Tensor], *, by_runs: bool) -> Tensor:
    how = tensor.definition
    assert isinstance(how, Compute)
    assert isinstance(how.reducer, Ranked | ArgBest)
    (place,), (key, item, *rank) = how.reduced, how.values
    axes = sorted((key.iters | item.iters) - {place})

    def element(value: Expr) -> Element:
        return lambda *i: walk.substitute([value], dict(zip((*axes, place), i, strict=True)))[0]

    rows = _Rows(tuple(axis.extent for axis in axes), place.extent, element(key), element(item))
    repeated = walk.postorder([tensor], lambda t: among.intersection(t.operands))[:-1]
    terms = max((math.prod(axis.extent for axis in t.domain) // t.size for t in repeated), default=0)
    cost = 1 + terms / _TERMS_PER_UNIT
    # Comparing all pairs of so many elements costs a few hundredths of the first pass.
    short = max(_SHORT_ROW, min(math.isqrt(int(place.extent * cost / 128)), merge_sort.LONGEST_COUNTED))
    search = _Search(how.reducer, again, short if by_runs else place.extent)
    with ops.origin(tensor.origin):
        best = search.best(rows, ranks_of(tensor)[1] + 1 if rank else 1, cost)
    value = best[(*map(affine, axes), expr.as_index(rank[0]) if rank else 0)]
    return replace(tensor, definition=Compute((value,)))


@dataclass(frozen=True)
class _Search:
    order: Ranked | ArgBest
    again: Callable[[Tensor], Tensor]
    short: int  # the longest row that is not worth cutting into runs

    def best(self, rows: _Rows, k: int, cost: float = 1) -> Tensor:
        """The items of each row's first ``k`` keys, in order. ``cost`` is that of getting a key again."""
        if rows.length <= max(self.short, _FEWEST_RUNS * k):
            return self._directly(rows, k)
        width = 2 ** max(1, round(math.log2(rows.length / (k * cost)) / 2))
        if cost > 1 and k * _WIDE_RUN <= _SHARE_AGAIN * rows.length:
            width = max(width, _WIDE_RUN)
        count, rest = divmod(rows.length, width)
        dtype = rows.key(*[Affine()] * (len(rows.shape) + 1)).dtype
        fold, worst = self._fold(dtype)
        bests = self.again(
            ops.reduction(
                (*rows.shape, count), [width], fold, lambda *i: rows.key(*i[:-2], i[-2] * width + i[-1])
            )
        )
        counter = INT32 if rows.length < 2**31 else dtypes.INT64
        runs = _Rows(rows.shape, count, lambda *i: bests[i], lambda *i: expr.as_expr(i[-1] * width, counter))
        starts = _ascending(self.best(runs, k))
        if rest:  # one more run ends with the row
            starts = ops.pad(starts, [*[(0, 0)] * len(rows.shape), (0, 1)], rows.length - width)

        def chosen(element: Element) -> Tensor:
            def at(*i: Affine) -> Expr:
                return element(
                    *i[:-2], expr.loaded(starts[i[:-1]], rows.length - width + 1, checked=False) + i[-1]
                )

            return self.again(ops.compute((*starts.shape, width), at))

        keys, items = chosen(rows.key), chosen(rows.item)

        def key(*i: Affine) -> Expr:
            """What the last run shares with the one before it comes after k others, and so is never taken."""
            place = expr.as_expr(i[-1], INT32)
            is_shared = (place >= k * width) & (place < (k + 1) * width - rest)
            return expr.where(is_shared, worst, _flat(keys, i)) if rest else _flat(keys, i)

        return self.best(_Rows(rows.shape, starts.shape[-1] * width, key, lambda *i: _flat(items, i)), k)

    def _fold(self, dtype: dtypes.DType) -> tuple[Reducer, Expr]:
        """The reducer that gives a run's best key, and a key that none comes after."""
        sorts_nan_last = isinstance(self.order, Ranked) and dtypes.kind(dtype) == "f"
        fold = MAX if self.order.largest else LEAST if sorts_nan_last else MIN
        return fold, fold.identity(dtype)[0]

    def _directly(self, rows: _Rows, k: int) -> Tensor:
        if isinstance(self.order, ArgBest):
            first = ops.reduction(
                (*rows.shape, 1),
                [rows.length],
                self.order,
                lambda *i: (rows.key(*i[:-2], i[-1]), expr.position(i[-1])),
            )
        else:
            keys = ops.compute((*rows.shape, rows.length), rows.key)
            first = merge_sort.first(keys, k, largest=self.order.largest)
        return _taken(first, rows.length, rows.item)


def _flat(runs: Tensor, index: Sequence[Affine]) -> Expr:
    return runs[(*index[:-1], index[-1] // runs.shape[-1], index[-1] % runs.shape[-1])]


def _taken(places: Tensor, length: int, item: Element) -> Tensor:
    return ops.compute(places.shape, lambda *i: item(*i[:-1], expr.loaded(places[i], length, checked=False)))


def _ascending(x: Tensor) -> Tensor:
    length = x.shape[-1]
    return x if length == 1 else _taken(merge_sort.first(x, length, largest=False), length, lambda *i: x[i])

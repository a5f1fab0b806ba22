"""Blown-up tensors, and computing a few of their elements again where a reader wants only those.

A sum that is computed twice may be added up in two orders. So it is not repeated where a formula
holds one copy against another (``ties``), nor where a reader takes it whole anyway.
"""

import math
from collections.abc import Callable, Collection, Container
from dataclasses import replace

from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine, affine
from akgpy.ir.expr import Expr, Read
from akgpy.ir.graph import Compute, Graph, Tensor, iterators, own_point
from akgpy.ir.reducers import ArgBest, Ranked
from akgpy.rewrite.mapping import redefined, replaced, results_of
from akgpy.rewrite.pricing import can_price
from akgpy.rewrite.ties import sums_that_must_tie

_BLOW_UP = 4  # of the elements, against all those that they are made from
_FEWEST_ELEMENTS = 1 << 20
_MOST_SOURCES = 16
_SPARSE = 8  # a reader of no more than one element in so many


def blown_up(graph: Graph) -> set[Tensor]:
    """The tensors that are far larger than what they are made from, as all pairs of two sets are."""
    sources: dict[Tensor, frozenset[Tensor]] = {}
    for tensor in graph.tensors:
        if tensor.size >= _FEWEST_ELEMENTS and isinstance(tensor.definition, Compute) and can_price(tensor):
            own = frozenset[Tensor]().union(*(sources.get(x, (x,)) for x in tensor.operands))
            is_larger = len(own) <= _MOST_SOURCES and tensor.size > _BLOW_UP * sum(x.size for x in own)
            if is_larger and not isinstance(tensor.definition.reducer, Ranked):
                sources[tensor] = own
    return set(sources)


def repeatable(graph: Graph) -> set[Tensor]:
    """The blown-up tensors of which only a few elements are ever wanted, or only the best few."""
    blown = blown_up(graph)
    whole = [tensor for tensor in results_of(graph) if tensor in blown]
    tied = sums_that_must_tie(graph, blown)
    for tensor in graph.tensors if tied else ():  # with all that is made of them
        if tensor in blown and (tensor in tied or not tied.isdisjoint(tensor.operands)):
            tied.add(tensor)
    whole += tied
    for reader in graph.tensors if blown else ():
        if reader not in blown:
            whole += [x for x in reader.operands if x in blown and not _takes_few(reader, x)]
    return blown.difference(walk.postorder(whole, lambda tensor: blown.intersection(tensor.operands)))


def _takes_few(reader: Tensor, source: Tensor) -> bool:
    if not isinstance(how := reader.definition, Compute):
        return False
    free = set(walk.unguarded_nodes(how.values))
    reads = [read for read in reader.reads if read.tensor is source]
    if isinstance(how.reducer, Ranked | ArgBest) and len(how.reduced) == 1:
        return free.issuperset(reads) and _SPARSE * reader.size <= source.size
    return all(read in free and _SPARSE * _points(read) <= source.size for read in reads)


def _points(value: Expr) -> int:
    return math.prod(axis.extent for axis in value.iters)


def repeat_for_gathers(graph: Graph) -> Graph:
    """``graph`` without the blown-up tensors that are only looked into."""
    among = repeatable(graph)
    again = repeater(among)
    readers = (t for t in graph.tensors if t not in among and not among.isdisjoint(t.operands))
    return replaced(
        graph,
        {t: again(t) for t in readers if all(_SPARSE * _points(r) <= r.tensor.size for r in _of(t, among))},
    )


def _of(reader: Tensor, among: Collection[Tensor]) -> list[Read]:
    return [read for read in reader.reads if read.tensor in among]


def repeater(among: Container[Tensor]) -> Callable[[Tensor], Tensor]:
    """Gives a tensor that reads, for each of ``among``, a tensor of just the elements that it wants.

    So every operator stays a tensor of its own, as the passes that look for patterns expect.
    """
    picked: dict[tuple[Tensor, tuple[Affine, ...]], Tensor] = {}
    parts: dict[Tensor, dict[Expr, tuple[Tensor, list[Affine]]]] = {}
    done: dict[Tensor, Tensor] = {}

    def part(read: Read) -> tuple[Tensor, list[Affine]]:
        source, axes = read.tensor, sorted(read.iters)
        how, shape = source.definition, tuple(axis.extent for axis in axes)
        assert isinstance(how, Compute)
        (moved,) = walk.substitute([read], dict(zip(axes, own_point(shape), strict=True)))
        if (source, moved.affines) not in picked:
            reduced = iterators((axis.extent for axis in how.reduced), len(shape))
            points = dict(zip(source.domain, (*moved.affines, *map(affine, reduced)), strict=True))
            own = Compute(walk.substitute(how.values, points), reduced, how.reducer)
            picked[source, moved.affines] = replace(source, shape=shape, definition=own)
        return picked[source, moved.affines], [*map(affine, axes)]

    def wanted(tensor: Tensor) -> list[Tensor]:
        reads = (x for x in walk.unguarded_nodes(tensor.expressions) if isinstance(x, Read))
        parts[tensor] = {} if tensor in done else {x: part(x) for x in reads if x.tensor in among}
        return [own for own, _ in parts[tensor].values()]

    def again(reader: Tensor) -> Tensor:
        for tensor in (t for t in walk.postorder([reader], wanted) if t not in done):
            new: dict[Expr, Expr] = {x: expr.read(done[own], at) for x, (own, at) in parts[tensor].items()}
            done[tensor] = redefined(tensor, walk.exchange(tensor.expressions, new), {})
        return done[reader]

    return again

"""Finds how much of each sort is wanted, so that ``np.argsort(d)[:, :k]`` becomes a search for the best k."""

from dataclasses import replace

from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine, Loaded, affine
from akgpy.ir.expr import Expr, Position, Read
from akgpy.ir.extents import is_open, varies
from akgpy.ir.graph import Compute, Graph, Tensor, iterators, own_point, reachable
from akgpy.ir.reducers import Ranked
from akgpy.rewrite.mapping import redefined, replaced, results_of, rewritten, through_views
from akgpy.rewrite.windows import Windows


def is_ranked(tensor: Tensor) -> bool:
    return isinstance(tensor.definition, Compute) and isinstance(tensor.definition.reducer, Ranked)


def ranks_of(tensor: Tensor) -> tuple[int, int]:
    """The first and the last rank that a sort gives."""
    return expr.as_index(tensor.expressions[2]).bounds()


def has_open_ranks(tensor: Tensor) -> bool:
    """Whether it is a sort that each call would have to spell out in its own way."""
    if not is_ranked(tensor):
        return False
    rank = expr.as_index(tensor.expressions[2])
    return varies(rank) or any(map(is_open, (tensor.domain[-1], *rank.iters())))


def narrow_sorts(graph: Graph) -> Graph:
    if not any(map(is_ranked, graph.tensors)):
        return graph
    return rewritten(_narrowed(rewritten(graph, lambda x: _far_end(_with_its_sort(x)))), _from_the_nearer_end)


def _with_its_sort(tensor: Tensor) -> Tensor:
    """What picks elements in the order of keys that they went into is itself a sort, with other items."""
    if not isinstance(how := tensor.definition, Compute) or how.reducer or not isinstance(how.values[0], Read):
        return tensor
    (value,) = through_views(how.values)
    loaded = {atom for index in value.affines for atom in index.atoms() if isinstance(atom, Loaded)}
    if not isinstance(value, Read) or len(loaded) != 1:
        return tensor
    (atom,) = loaded
    if not isinstance(order := atom.value, Read) or order.operands or not is_ranked(order.tensor):
        return tensor
    sort = _sort_at(order, tensor.ndim)
    key, item, rank = sort.values
    if not isinstance(item, Position) or item.operands or not key.iters.isdisjoint(rank.iters):
        return tensor
    least, most = item.affines[0].bounds()
    if least < 0 or most >= atom.extent or value.tensor not in reachable(order.tensor.operands):
        return tensor
    element = expr.read(value.tensor, [index.replace({}, lambda _: item.affines[0]) for index in value.affines])
    if not element.iters <= key.iters:
        return tensor
    return replace(tensor, definition=replace(sort, values=(key, element, rank)))


def _far_end(tensor: Tensor) -> Tensor:
    """A view of the last ranks gets a sort of its own, or with a reader of the first it would need them all."""
    if not isinstance(how := tensor.definition, Compute) or how.reducer or not isinstance(how.values[0], Read):
        return tensor
    (value,) = through_views(how.values)
    if not isinstance(value, Read) or value.operands or not is_ranked(value.tensor):
        return tensor
    own = replace(tensor, definition=_sort_at(value, tensor.ndim))
    return own if 2 * ranks_of(own)[0] > own.domain[-1].extent else tensor


def _sort_at(read: Read, rank: int) -> Compute:
    """The definition of the sort that is read, for a reader with so many axes."""
    sort = read.tensor.definition
    assert isinstance(sort, Compute)
    reduced = iterators([sort.reduced[0].extent], rank)
    points = dict(zip(read.tensor.domain, (*read.affines, affine(reduced[0])), strict=True))
    return Compute(walk.substitute(sort.values, points), reduced, sort.reducer)


def _narrowed(graph: Graph) -> Graph:
    """The sorts, and what follows from them element by element, shrink to what their readers take."""
    inside: dict[Tensor, None] = {}
    for tensor in graph.tensors:
        is_map = isinstance(how := tensor.definition, Compute) and not how.reducer
        if is_ranked(tensor) or (
            is_map and any(x in inside and x.size >= tensor.size for x in tensor.operands)
        ):
            inside[tensor] = None
    readers = [t for t in graph.tensors if t not in inside and not inside.keys().isdisjoint(t.operands)]
    bases = (x for t in readers for x in set(t.operands).difference(read.tensor for read in t.reads))
    whole = [t for t in (*results_of(graph), *bases) if t in inside]
    seeds: list[Expr] = [expr.read(t, own_point(t.shape)) for t in whole]
    windows = Windows([*seeds, *(value for t in readers for value in t.expressions)], list(inside))
    if all(windows.of[t].shape == t.shape for t in inside if is_ranked(t) and t in windows.of):
        return graph
    same = {tensor: tensor for tensor in graph.tensors}
    values = iter(windows.cut_out(same, {}))
    new = {t: walk.reads([next(values)])[-1].tensor for t in whole}
    new |= {t: redefined(t, [next(values) for _ in t.expressions], same) for t in readers}
    return replaced(graph, new)


def _from_the_nearer_end(tensor: Tensor) -> Tensor:
    """The last ranks are the first ones of the opposite order, which also meets ties from the other end."""
    if not isinstance(how := tensor.definition, Compute) or not isinstance(how.reducer, Ranked):
        return tensor
    (axis,), (first, last) = how.reduced, ranks_of(tensor)
    if axis.extent - first > last:
        return tensor
    backwards: Affine = axis.extent - 1 - affine(axis)
    key, item = walk.substitute(how.values[:2], {axis: backwards})
    rank = expr.position(axis.extent - 1 - expr.as_index(how.values[2]))
    return replace(tensor, definition=Compute((key, item, rank), how.reduced, Ranked(not how.reducer.largest)))

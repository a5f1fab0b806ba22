"""What a chunk gives for a reduction of which it sees only a part, and how those parts merge."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from akgpy import ops
from akgpy.chunks.route import Merging
from akgpy.ir import dtypes, expr, walk
from akgpy.ir.affine import Affine, Iter, affine
from akgpy.ir.expr import Expr
from akgpy.ir.graph import Compute, Graph, Scatter, Shape, Tensor, own_point
from akgpy.ir.reducers import MAX, MIN, ArgBest, Fold, Ranked, Reducer
from akgpy.rewrite.ranks import ranks_of

#: For each reduced axis that is cut, the first point and the number of points of a chunk.
Spans = Mapping[Iter, tuple[Affine, int]]


def can_merge(root: Tensor) -> bool:
    if isinstance(how := root.definition, Scatter):
        return how.combiner is not None
    assert isinstance(how, Compute)
    if isinstance(how.reducer, Ranked):
        key, item, rank = how.values
        return rank.iters.isdisjoint(key.iters | item.iters) and not rank.operands
    return isinstance(how.reducer, Fold | ArgBest)


def fewest_points(root: Tensor) -> int:
    """Of a reduced axis, for the first chunk to fill the state."""
    return ranks_of(root)[1] + 1 if isinstance(_reducer(root), Ranked) else 1


def _reducer(root: Tensor) -> Reducer | None:
    how = root.definition
    assert isinstance(how, Compute | Scatter)
    return how.reducer if isinstance(how, Compute) else Fold(how.combiner) if how.combiner else None


def parts_of(root: Tensor, spans: Spans) -> list[Tensor]:
    """Tensors of the root's shape. For a sort they have the ranks along one more axis, and along no other."""
    how, reducer = root.definition, _reducer(root)
    cut = {axis: Iter(axis.number, size) for axis, (_, size) in spans.items()}
    values = walk.substitute(root.expressions, {a: start + affine(cut[a]) for a, (start, _) in spans.items()})
    if isinstance(how, Scatter):
        return [_scattered(root, how, values, cut, sum((start for start, _ in spans.values()), Affine()))]
    assert isinstance(how, Compute)
    reduced = tuple(cut.get(axis, axis) for axis in how.reduced)

    def reduction(shape: Shape, by: Reducer, element: Sequence[Expr]) -> Tensor:
        def at(*index: Affine) -> tuple[Expr, ...]:
            points = dict(zip((*root.axes, *reduced), (*index[: root.ndim], *index[len(shape) :]), strict=True))
            return (*walk.substitute(element, points), *map(expr.position, index[root.ndim : len(shape)]))

        with ops.origin(root.origin):
            return ops.reduction(shape, [axis.extent for axis in reduced], by, at)

    if isinstance(reducer, Ranked):
        key, item, rank = values
        rows = (1 if axis in rank.iters else axis.extent for axis in root.axes)
        shape = (*rows, min(fewest_points(root), reduced[0].extent))
        return [reduction(shape, reducer, (key, own)) for own in dict.fromkeys((key, item))]
    assert reducer is not None
    best = (
        [reduction(root.shape, MAX if reducer.largest else MIN, values[:1])]
        if isinstance(reducer, ArgBest)
        else []
    )
    return [*best, reduction(root.shape, reducer, values)]


def _scattered(
    root: Tensor, how: Scatter, values: Sequence[Expr], cut: Mapping[Iter, Iter], past: Affine
) -> Tensor:
    """Only the first chunk, which is ``past`` no points, starts from the base."""
    assert how.combiner is not None
    is_float_sum = how.combiner == "add" and dtypes.kind(root.dtype) == "f"
    nothing = expr.const(-0.0, root.dtype) if is_float_sum else Fold(how.combiner).identity(root.dtype)[0]
    with ops.origin(root.origin):
        base = ops.compute(root.shape, lambda *i: expr.where(expr.position(past) <= 0, how.base[i], nothing))
    axes, index = tuple(cut.get(axis, axis) for axis in how.axes), tuple(map(expr.as_index, values[1:]))
    return replace(root, definition=Scatter(base, axes, index, values[0], how.combiner))


def merging(roots: Mapping[Tensor, tuple[Shape, Sequence[Tensor]]]) -> Merging:
    """For each root, the shape of its window and the parts that a chunk gives for that."""
    parts, states, started, merged, finished = (list[Tensor]() for _ in range(5))
    for root, (shape, given) in roots.items():
        own = [Tensor(part.shape, part.dtype) for part in given]
        reducer = _reducer(root)
        assert reducer is not None
        with ops.origin(root.origin):
            if isinstance(reducer, Ranked):
                steps = _sorting(root, shape, own, reducer)
            else:
                steps = _folding(own, reducer)
        for every, more in zip((parts, states, started, merged, finished), (own, *steps), strict=True):
            every += more
    return Merging(
        Graph(tuple(parts), tuple(started)),
        Graph((*states, *parts), (), tuple(zip(states, merged, strict=True))),
        Graph(tuple(states), tuple(finished)),
    )


def _folding(parts: Sequence[Tensor], reducer: Reducer) -> tuple[Sequence[Tensor], ...]:
    shape, dtype = parts[0].shape, parts[0].dtype
    carrier, here = reducer.carrier(dtype), own_point(shape)

    def tensors(values: Sequence[Expr]) -> list[Tensor]:
        return [Tensor(shape, value.dtype, Compute((value,))) for value in values]

    values = tuple(part[here] for part in parts)
    rest = carrier.identity(dtype)[len(values) :]  # starting from the whole identity would lose a zero's sign
    first = [expr.cast(x, like.dtype) for x, like in zip(values, carrier.identity(dtype), strict=False)]
    states = [Tensor(shape, value.dtype) for value in (*first, *rest)]
    state = tuple(tensor[here] for tensor in states)
    return (
        states,
        tensors([*first, *rest]),
        tensors(carrier.update(state, values)),
        tensors([carrier.finish(state, dtype)]),
    )


def _sorting(
    root: Tensor, shape: Shape, parts: Sequence[Tensor], reducer: Ranked
) -> tuple[Sequence[Tensor], ...]:
    """The state comes first, so ties go to the earlier chunk."""
    count, rank = fewest_points(root), root.expressions[2]
    states = [Tensor((*part.shape[:-1], count), part.dtype) for part in parts]
    both = [ops.concat([state, part], part.ndim - 1) for state, part in zip(states, parts, strict=True)]

    def best(items: Tensor) -> Tensor:
        def point(*i: Affine) -> tuple[Expr, ...]:
            return both[0][(*i[:-2], i[-1])], items[(*i[:-2], i[-1])], expr.position(i[-2])

        return ops.reduction(states[0].shape, items.shape[-1:], reducer, point)

    def element(*index: Affine) -> Expr:
        row = (Affine() if axis in rank.iters else at for axis, at in zip(root.axes, index, strict=True))
        return states[-1][(*row, expr.as_index(rank))]

    return states, parts, [*map(best, both)], [ops.compute(shape, element)]

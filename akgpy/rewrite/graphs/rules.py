"""The graph rules. Each takes a tensor, and gives an equal one or None.

They only regroup sums and products, or compute one value in another place. A maximum is not linear, so nothing
moves through it. Nor does a bias move through a sum: it is no factor.
"""

import functools
from collections.abc import Callable, Collection, Iterator, Sequence

from akgpy import ops
from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine, Iter, Loaded, affine
from akgpy.ir.expr import Expr, Guard, Read
from akgpy.ir.graph import Compute, Tensor, own_point
from akgpy.ir.reducers import SUM, Reducer
from akgpy.ops.graphs import with_lookups
from akgpy.rewrite.graphs.aggregations import Aggregation, Ratio, aggregation
from akgpy.rewrite.mapping import spelt_out, through_views
from akgpy.rewrite.products import defined, fresh, in_order, is_ring, product_at

_MOST_PARTS = 8  # of a concatenation


def product_first(tensor: Tensor) -> Tensor | None:
    """``agg(X) W = agg(X W)``. Scalings of the rows may stand between the two."""
    if not _is_sum(tensor):
        return None
    product = product_at(tensor, own_point(tensor.shape))
    outer, summed = Ratio.of(product.term), set(product.summed)
    for k, factor in enumerate(outer.factors):
        found = aggregation(factor)
        if found is None or found.primitive != "add" or summed & found.row.iters():
            continue
        weights, scalings = outer.without(k).split(lambda x: x.iters & summed)
        features, others = Ratio.of(found.term).split(lambda x: x.iters & summed)
        if not features or not (moved := (features * weights).value).iters.isdisjoint(
            {found.node, *found.row.iters()}
        ):
            continue
        if moved.iters >= summed and (row := _per_node([moved], product.summed, SUM)) is not None:
            return _whole(tensor, (scalings * found.of((others * row).value)).value)
    return None


def aggregation_first(tensor: Tensor) -> Tensor | None:
    """``agg(X W) = agg(X) W``."""
    found = _own(tensor)
    if found is None or found.primitive != "add":
        return None
    term = _with_node_products(Ratio.of(found.term))
    for k, factor in enumerate(term.factors):
        if isinstance(factor, Read) and factor.operands and _is_sum(factor.tensor):
            product = product_at(factor.tensor, factor.affines)
            whole = term.without(k) * Ratio.of(product.term)
            inside, weights = whole.split(lambda x: x.iters & {found.edge, found.node})
            if inside and weights:
                value = (weights * found.of(inside.value)).value
                return defined(tensor.shape, tensor.axes, value, product.summed)
    return None


def target_scalings_out(tensor: Tensor) -> Tensor | None:
    """``sum of s[i] m[e] = s[i] sum of m[e]``. A node without edges keeps its 0, even if ``s`` is infinite."""
    found = _own(tensor)
    if found is None or found.primitive != "add":
        return None
    scalings, rest = Ratio.of(found.term).split(lambda x: found.node in x.iters and found.edge not in x.iters)
    if not scalings or not rest:
        return None
    (value,) = walk.substitute([(scalings * found.of(rest.value)).value], {found.node: found.row})
    return _whole(tensor, expr.where(found.has_edges, value, 0))


def source_scalings_out(tensor: Tensor) -> Tensor | None:
    """``agg(s[j] X[j]) = agg((s X)[j])``."""
    found = _own(tensor)
    if found is None:
        return None
    term = Ratio.of(found.term)
    for source in _lookups([term.value]):
        own, rest = term.split(functools.partial(_depends_only_on, source, found.node))
        if len(own) > 1 and (row := _per_node([own.value])) is not None:
            return _whole(tensor, found.of((rest * row).value))
    return None


def per_node(tensor: Tensor) -> Tensor | None:
    """``f(X[j]) = f(X)[j]`` for any ``f`` of a row. A sum over a concatenation is cut at its seams for this."""
    how = tensor.definition
    if not isinstance(how, Compute) or tensor.has_loop:
        return None
    values = through_views([spelt_out(x, lambda read: not read.operands) for x in how.values])
    if not how.reducer and isinstance(values[0], Read):
        return None
    if (row := _per_node(values, how.reduced, how.reducer)) is not None:
        return _whole(tensor, row)
    parts = [*_between_seams(values[0], how.reduced)] if _is_sum(tensor) else []
    rows = [_per_node([value], summed, SUM) for value, summed in parts] if len(parts) <= _MOST_PARTS else []
    if all(row is None for row in rows):
        return None
    first, *others = (
        defined(tensor.shape, tensor.axes, *part)[own_point(tensor.shape)] if row is None else row
        for row, part in zip(rows, parts, strict=True)
    )
    return _whole(tensor, sum(others, first))


RULES: dict[str, Callable[[Tensor], Tensor | None]] = {
    "multiply, then aggregate": product_first,
    "aggregate, then multiply": aggregation_first,
    "scale each target once": target_scalings_out,
    "scale each source once": source_scalings_out,
    "compute per node": per_node,
}


def _is_sum(tensor: Tensor) -> bool:
    return is_ring(tensor) and len(tensor.domain) > tensor.ndim and not tensor.has_loop


def _own(tensor: Tensor) -> Aggregation | None:
    return aggregation(expr.read(tensor, own_point(tensor.shape)))


def _whole(tensor: Tensor, value: Expr) -> Tensor:
    """The tensor with this value at the axes of ``tensor``."""
    if isinstance(value, Read) and (value.tensor.shape, value.affines) == (
        tensor.shape,
        own_point(tensor.shape),
    ):
        return value.tensor
    return defined(tensor.shape, tensor.axes, value)


def _with_node_products(term: Ratio) -> Ratio:
    """With the factors of the products that it gathers."""
    whole = Ratio((), term.divisors)
    for factor in term.factors:
        lookups = _lookups([factor])
        if not isinstance(factor, Read) or len(lookups) != 1:
            whole *= factor
            continue
        node = fresh(lookups[0].extent)
        parts = Ratio.of(_named(factor, lookups[0], node))
        back = {node: affine(lookups[0])}
        whole *= Ratio(walk.substitute(parts.factors, back), walk.substitute(parts.divisors, back))
    return whole


def _lookups(values: Sequence[Expr]) -> list[Loaded]:
    """The loaded subscripts that are not inside others."""
    indices = (index for node in walk.postorder(values, lambda node: node.args) for index in node.affines)
    return list(dict.fromkeys(atom for index in indices for atom in index.atoms() if isinstance(atom, Loaded)))


def _named(value: Expr, lookup: Loaded, node: Iter) -> Expr:
    return with_lookups(value, lambda atom: affine(node if atom == lookup else atom))


def _depends_only_on(source: Loaded, target: Iter, value: Expr) -> bool:
    """Whether it knows nothing else of an edge."""
    others = _named(value, source, fresh(source.extent)).iters
    return _lookups([value]) == [source] and others.isdisjoint({target, *source.value.iters})


def _per_node(
    values: Sequence[Expr], reduced: Collection[Iter] = (), reducer: Reducer | None = None
) -> Read | None:
    """The reduction of values that depend on one end of an edge, as a gather from a tensor of nodes."""
    lookups = _lookups(values)
    if len(lookups) != 1:
        return None
    (lookup,), node = lookups, fresh(lookups[0].extent)
    named = [_named(value, lookup, node) for value in values]
    edges = lookup.value.iters
    if not edges or not edges.isdisjoint(reduced) or any(value.iters & edges for value in named):
        return None
    if not any(node in read.iters for read in walk.reads(named)):
        return None
    free = dict.fromkeys(axis for value in named for axis in in_order(value))
    features = [axis for axis in free if axis != node and axis not in reduced]

    def element(*index: Affine) -> tuple[Expr, ...]:
        return walk.substitute(named, dict(zip([node, *features, *reduced], index, strict=True)))

    shape = [axis.extent for axis in (node, *features)]
    if reducer is None:
        rows = ops.compute(shape, lambda *index: element(*index)[0])
    else:
        rows = ops.reduction(shape, [axis.extent for axis in reduced], reducer, element)
    return expr.read(rows, (affine(lookup), *map(affine, features)))


def _between_seams(value: Expr, summed: Sequence[Iter]) -> Iterator[tuple[Expr, list[Iter]]]:
    """Sums that add up to the sum of ``value``, and that no guard on one summed iterator cuts."""
    pending = [(value, [*summed])]
    for _ in range(2 * _MOST_PARTS):
        if not pending:
            return
        value, axes = pending.pop()
        limits = (x for node in walk.nodes([value]) if isinstance(node, Guard) for x in node.affines)
        seam = next(
            (x for x in limits if len(x.terms) == 1 and x.terms[0][0] in axes and abs(x.terms[0][1]) == 1), None
        )
        if seam is None:
            yield value, axes
            continue
        ((axis, sign),) = seam.terms
        assert isinstance(axis, Iter)
        cut = -seam.constant if sign > 0 else seam.constant + 1
        for start, stop in ((cut, axis.extent), (0, cut)):
            part = fresh(stop - start)
            (piece,) = walk.substitute([value], {axis: affine(part) + start})
            pending.append((piece, [part if other == axis else other for other in axes]))
    yield from pending

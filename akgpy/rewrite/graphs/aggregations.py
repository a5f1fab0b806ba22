"""What a loop over each node's edges and a scatter into nodes have in common."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from akgpy import ops
from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine, Iter, Loaded, affine
from akgpy.ir.dtypes import INT64
from akgpy.ir.expr import Apply, Const, Expr, Loop, LoopCounter, Read
from akgpy.ir.graph import Compute, Scatter, Tensor
from akgpy.ir.reducers import Fold
from akgpy.ops.graphs import is_product, spelt_product, with_lookups
from akgpy.rewrite.mapping import redefined, through_views
from akgpy.rewrite.pricing import can_price
from akgpy.rewrite.products import fresh, in_order, points

_MOST_FACTORS = 16


@dataclass(frozen=True, slots=True)
class Ratio:
    """The product of ``factors`` over that of ``divisors``."""

    factors: tuple[Expr, ...] = ()
    divisors: tuple[Expr, ...] = ()

    @staticmethod
    def of(value: Expr) -> Ratio:
        """It looks into the tensors that are products, views or gathers."""
        factors, divisors, pending = list[Expr](), list[Expr](), [*through_views([spelt_product(value)])]
        while pending:
            node = pending.pop()
            if not is_product(node) or len(factors) + len(pending) >= _MOST_FACTORS:
                factors.append(node)
            elif isinstance(node, Apply) and node.primitive == "div":
                pending.append(node.args[0])
                divisors.append(node.args[1])
            else:
                pending += reversed(node.args)
        return Ratio(tuple(factors), tuple(divisors))

    def __len__(self) -> int:
        return len(self.factors) + len(self.divisors)

    def __mul__(self, other: Ratio | Expr) -> Ratio:
        other = Ratio((other,)) if isinstance(other, Expr) else other
        return Ratio(self.factors + other.factors, self.divisors + other.divisors)

    def split(self, test: Callable[[Expr], object]) -> tuple[Ratio, Ratio]:
        """The parts that pass the test, and the others."""
        passing, others = (
            Ratio(
                *(tuple(x for x in part if bool(test(x)) == wanted) for part in (self.factors, self.divisors))
            )
            for wanted in (True, False)
        )
        return passing, others

    def without(self, position: int) -> Ratio:
        return Ratio(self.factors[:position] + self.factors[position + 1 :], self.divisors)

    @property
    def value(self) -> Expr:
        """What varies least is multiplied first, and so least often."""
        factors = sorted(self.factors, key=lambda x: len(x.iters)) or [expr.const(1, self.divisors[0].dtype)]
        return functools.reduce(operator.truediv, self.divisors, functools.reduce(operator.mul, factors))


@dataclass(frozen=True, slots=True)
class Aggregation:
    """A value that is the fold of ``term`` over each ``edge`` into the ``node`` that ``row`` names.

    The term's other iterators are those of whoever reads the value.
    """

    primitive: str
    row: Affine
    node: Iter
    edge: Iter
    term: Expr
    edges: LoopCounter | Loaded  # a counter over ``node``'s edges, or the target of ``edge``

    def of(self, term: Expr, primitive: str | None = None) -> Read:
        """The same fold of another term, as an element of a new tensor."""
        features = [axis for axis in in_order(term) if axis not in (self.node, self.edge)]
        extents, primitive = [axis.extent for axis in features], primitive or self.primitive
        shape, edges = (self.node.extent, *extents), self.edges
        if isinstance(edges, LoopCounter):
            each = {self.edge: expr.loaded(edges, edges.extent, checked=False)}
            loop = expr.folded(primitive, edges, *walk.substitute([term], each))
            tensor = ops.compute(shape, lambda *index: _at(loop, [self.node, *features], index))
        else:
            (value,) = walk.substitute([term], {self.node: affine(edges)})

            def write(*index: Affine) -> tuple[tuple[Affine, ...], Expr]:
                target = expr.as_index(_at(expr.position(affine(edges)), [self.edge], index[:1]))
                return (target, *index[1:]), _at(value, [self.edge, *features], index)

            start = ops.compute(shape, lambda *_: Fold(primitive).identity(term.dtype)[0])
            tensor = ops.scatter(start, (self.edge.extent, *extents), write, primitive)
        return expr.read(tensor, (self.row, *map(affine, features)))

    @property
    def has_edges(self) -> Expr:
        if not isinstance(self.edges, LoopCounter):
            return self.of(expr.const(1, INT64), "add") > 0
        first, stop = walk.substitute(self.edges.args, {self.node: self.row})
        return expr.apply("max", first, 0) < expr.apply("min", stop, self.edges.extent)


def aggregation(value: Expr) -> Aggregation | None:
    """If it is an element of a tensor that is one."""
    if not isinstance(value, Read):
        return None
    how = value.tensor.definition
    if isinstance(how, Scatter):
        return _scattered(value, how)
    if isinstance(how, Compute) and not how.reducer and isinstance(loop := how.values[0], Loop):
        return _looped(value, loop)
    return None


def scattered_axes(tensor: Tensor) -> tuple[int, Loaded, list[Iter]] | None:
    """For a scatter of whole rows: the axis of its nodes, an edge's target, and its subscripts' iterators.

    The edge's iterator stands in the place of the target.
    """
    how = tensor.definition
    if not isinstance(how, Scatter) or how.combiner not in ("add", "max", "min"):
        return None
    index = [expr.as_index(x) for x in through_views(tensor.expressions[1:])]
    looked_up = [k for k, at in enumerate(index) if not at.is_linear]
    if len(looked_up) != 1:
        return None
    place, axes = looked_up[0], list[Iter]()
    target = index[place].terms[0][0]
    if not isinstance(target, Loaded) or index[place] != affine(target) or target.extent != tensor.shape[place]:
        return None
    for k, (at, extent) in enumerate(zip(index, tensor.shape, strict=True)):
        axis, *others = at.iters() or [fresh(1)]
        if others or (k != place and (at != affine(axis) or axis.extent != extent)):
            return None
        axes.append(axis)
    is_once_each = sorted(a for a in axes if a.extent > 1) == [a for a in how.axes if a.extent > 1]
    return (place, target, axes) if is_once_each and axes[place].extent > 1 else None


def with_its_messages(tensor: Tensor) -> Tensor:
    """A scatter of rows with the gather and the product that it scatters, so that rules see one tensor."""
    if scattered_axes(tensor) is None or not can_price(tensor):
        return tensor
    (value, *index), size = tensor.expressions, points(tensor.domain)
    message = spelt_product(value, lambda read: read.tensor.size >= size)
    return redefined(
        tensor, through_views([message, *index]), {operand: operand for operand in tensor.operands}
    )


def starts_from_nothing(how: Scatter) -> bool:
    (start,) = Fold(how.combiner or "").identity(how.base.dtype)
    fill = how.base.definition
    if not isinstance(fill, Compute) or fill.reducer or not isinstance(value := fill.values[0], Const):
        return False
    return isinstance(start, Const) and bool(value.value == start.value)


def _scattered(read: Read, how: Scatter) -> Aggregation | None:
    found = scattered_axes(read.tensor)
    if found is None or not starts_from_nothing(how):
        return None
    (place, target, axes), (value,) = found, through_views([spelt_product(how.value)])
    node, edge = fresh(target.extent), fresh(axes[place].extent)

    def named(atom: Loaded) -> Affine:
        agrees = atom.wraps == target.wraps or (atom.checked and target.checked)  # then none is negative
        return affine(node if agrees and (atom.value, atom.extent) == (target.value, target.extent) else atom)

    index = [*read.affines[:place], affine(edge), *read.affines[place + 1 :]]
    (own,) = expr.as_index(_at(expr.position(affine(target)), axes, index)).atoms()
    assert isinstance(own, Loaded) and how.combiner
    term = _at(with_lookups(value, named), axes, index)
    return Aggregation(how.combiner, read.affines[place], node, edge, term, own)


def _looped(read: Read, loop: Loop) -> Aggregation | None:
    axes, counter = read.tensor.axes, loop.counter
    if not axes or not counter.iters <= {axes[0]}:
        return None
    node, edge = fresh(axes[0].extent), fresh(counter.extent)
    term = with_lookups(loop.term, lambda atom: affine(edge if atom.value is counter else atom))
    if term.counters or walk.has_loop([term]):
        return None
    index = [affine(node), *read.affines[1:]]
    own = _at(counter, axes, index)
    assert isinstance(own, LoopCounter)
    return Aggregation(loop.primitive, read.affines[0], node, edge, _at(term, axes, index), own)


def _at(value: Expr, axes: Sequence[Iter], index: Sequence[Affine]) -> Expr:
    return walk.substitute([value], dict(zip(axes, index, strict=True)))[0]

"""The products that an NPU's matrix unit takes. Its factors come straight from memory, at most padded."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from akgpy.fusion.axes import simplest_axes
from akgpy.fusion.describing import factors
from akgpy.ir import dtypes, expr
from akgpy.ir.affine import Affine, affine, dot
from akgpy.ir.expr import Apply, Cast, Const, Expr, Guard, Read
from akgpy.ir.graph import Compute, Graph, Tensor, row_major
from akgpy.ir.reducers import SUM
from akgpy.ir.statements import Statement
from akgpy.tiling.machine import Machine


class Padded(NamedTuple):
    read: Read
    inside: tuple[Affine, ...] = ()
    fill: Const | None = None

    @property
    def value(self) -> Expr:
        return expr.guard(self.inside, self.read, self.fill) if self.fill is not None else self.read


def as_padded(node: Expr) -> Padded | None:
    """If ``node`` has the values of a read, with one constant outside some linear bounds."""
    layers = []
    while isinstance(node, Cast | Guard):
        layers.append(node)
        node = node.args[0]
    if not isinstance(node, Read) or not all(a.is_linear for x in (node, *layers) for a in x.affines):
        return None
    if not all(
        dtypes.kind(x.dtype) == dtypes.kind(node.dtype) and np.can_cast(node.dtype, x.dtype) for x in layers
    ):
        return None
    guards = [layer for layer in layers if isinstance(layer, Guard)]
    fills = {expr.cast(guard.args[1], node.dtype) for guard in guards}
    if not guards:
        return Padded(node)
    fill = fills.pop()
    if fills or not isinstance(fill, Const) or any(expr.cast(fill, g.dtype) is not g.args[1] for g in guards):
        return None
    return Padded(node, tuple(constraint for guard in guards for constraint in guard.affines), fill)


def matrix_factors(statement: Statement, machine: Machine) -> tuple[Expr, ...]:
    assert machine.staging is not None
    value = statement.values[0]
    if statement.reducer != SUM or not isinstance(value, Apply) or value.primitive != "mul":
        return ()
    found = factors(statement)
    padded = [x for x in map(as_padded, found) if x]
    if len(padded) != 2 or set(found) != set(value.args) or padded[0].read.dtype != padded[1].read.dtype:
        return ()
    # Sides are told apart by the axes of the reads, so no padding may bring an axis of its own.
    is_own = all(x.read.iters == factor.iters for x, factor in zip(padded, found, strict=True))
    return found if is_own and machine.staging.matrix(padded[0].read.dtype.name) else ()


def with_plain_factors(statements: Sequence[Statement], machine: Machine) -> tuple[Statement, ...]:
    """Each factor of a matrix unit is padded first, and then widened."""

    def plain(statement: Statement) -> Statement:
        padded = [x for x in map(as_padded, matrix_factors(statement, machine)) if x]
        wide = [expr.cast(x.value, statement.values[0].dtype) for x in padded]
        return replace(statement, values=(wide[0] * wide[1],)) if wide else statement

    return tuple(map(plain, statements))


def unreadable_factors(
    graph: Graph, inlined: Collection[Tensor], resolve: Callable[[Tensor, Expr], Expr], machine: Machine
) -> Iterator[Tensor]:
    """The ``inlined`` tensors that keep a product from a matrix unit, and would not if they were stored."""
    assert machine.staging is not None
    for product in graph.tensors:
        how = product.definition
        if not isinstance(how, Compute) or how.reducer != SUM or not product.size:
            continue
        value, running = how.values[0], frozenset(axis for axis in product.domain if axis.extent > 1)
        address = dot(map(affine, product.axes), row_major(product.shape))
        probe = Statement(product, address, running, (value,), SUM, running.intersection(how.reduced))
        if not isinstance(value, Apply) or value.primitive != "mul":
            continue
        (whole,), _ = simplest_axes([replace(probe, values=(resolve(product, value),))])
        if not factors(whole) or matrix_factors(whole, machine):
            continue
        roots = [_behind_views(factor, inlined) for factor in value.args]
        if (
            roots[0]
            and roots[1]
            and roots[0].dtype == roots[1].dtype
            and machine.staging.matrix(roots[0].dtype.name)
        ):
            for root, factor in zip(filter(None, roots), value.args, strict=True):
                (own,), _ = simplest_axes([replace(probe, values=(resolve(product, factor),))])
                if root in inlined and not ((x := as_padded(own.values[0])) and x.read.dtype == root.dtype):
                    yield root


def _behind_views(value: Expr, inlined: Collection[Tensor]) -> Tensor | None:
    """The tensor that a value is taken from, by linear subscripts and conversions that widen."""
    found = None
    while True:
        while isinstance(value, Cast) and value.args[0].dtype.itemsize < value.dtype.itemsize:
            value = value.args[0]
        if not isinstance(value, Read) or (found and not all(index.is_linear for index in value.affines)):
            return found
        if (found := value.tensor) not in inlined:
            return found
        value = found.expressions[0]

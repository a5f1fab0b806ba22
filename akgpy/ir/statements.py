"""The IR after inlining: statements over flat buffers.

A buffer is a rank-1 ``Tensor`` without a definition, and its one subscript is an address in elements.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine, Iter
from akgpy.ir.dtypes import DType
from akgpy.ir.expr import Expr, Read
from akgpy.ir.graph import Tensor
from akgpy.ir.reducers import Reducer


def buffer(size: int, dtype: DType, origin: str = "") -> Tensor:
    return Tensor((size,), dtype, None, origin)


@dataclass(frozen=True, eq=False)
class Statement:
    """For each point of ``axes``: ``target[address] = values[0]``, or that reduced, or that scattered."""

    target: Tensor
    address: Affine
    axes: frozenset[Iter]
    values: tuple[Expr, ...]
    reducer: Reducer | None = None
    reduced: frozenset[Iter] = frozenset()
    scatters: bool = False  # points may collide, and then take effect in the order of the axes' numbers
    combiner: str | None = None  # the primitive that joins a scattered value with what is there

    @cached_property
    def expressions(self) -> tuple[Expr, ...]:
        """The values, and the address too where it has to be computed."""
        return (*self.values, expr.position(self.address)) if self.scatters else self.values

    @cached_property
    def nodes(self) -> tuple[Expr, ...]:
        return tuple(walk.nodes(self.expressions))

    @cached_property
    def reads(self) -> tuple[Read, ...]:
        return tuple(node for node in self.nodes if isinstance(node, Read))

    def affines(self) -> Iterator[Affine]:
        yield self.address
        for node in self.nodes:
            yield from node.affines

    def with_expressions(self, expressions: Sequence[Expr]) -> Statement:
        """This statement with other ``expressions``."""
        if not self.scatters:
            return replace(self, values=tuple(expressions))
        return replace(self, values=tuple(expressions[:-1]), address=expr.as_index(expressions[-1]))


def substituted(statements: Sequence[Statement], iters: Mapping[Iter, Affine]) -> tuple[Statement, ...]:
    """The statements over other axes. An axis gives way to the iterators of its replacement."""

    if all(value.terms == ((axis, 1),) and not value.constant for axis, value in iters.items()):
        return tuple(statements)

    def image(axes: frozenset[Iter]) -> frozenset[Iter]:
        return frozenset().union(*(iters[axis].iters() if axis in iters else (axis,) for axis in axes))

    new = iter(walk.substitute([x for statement in statements for x in statement.expressions], iters))
    return tuple(
        replace(
            s, address=s.address.replace(iters), axes=image(s.axes), reduced=image(s.reduced)
        ).with_expressions([next(new) for _ in s.expressions])
        for s in statements
    )


def renamed(statements: Sequence[Statement], new: Mapping[Tensor, Tensor]) -> tuple[Statement, ...]:
    """The statements on other buffers."""
    return tuple(
        replace(s, target=new[s.target]).with_expressions(walk.rename(s.expressions, new)) for s in statements
    )

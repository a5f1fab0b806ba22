"""The table of rules, and what a rule is told of the call that it translates.

A rule takes a ``Call`` and then the operator's arguments, with IR tensors for PyTorch's and plain numbers
for symbolic ones. It returns a tensor or a sequence of them. If it raises ``AkgError``, the operator stays
with PyTorch, and the message says why.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import torch

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.aten.symbols import Values
from akgpy.ir import dtypes, expr
from akgpy.ir.dtypes import BOOL, FLOAT32, INT64, DType
from akgpy.ir.graph import Shape, Tensor
from akgpy.ops.movement import checked_axes, checked_axis

aten, prims = torch.ops.aten, torch.ops.prims

Rule = Callable[..., Any]
_Rule = TypeVar("_Rule", bound=Rule)

RULES: dict[Any, Rule] = {}  # by overload


class Type(NamedTuple):
    shape: Shape
    dtype: DType


@dataclass(frozen=True, slots=True)
class Call:
    node: Any
    results: tuple[Type | None, ...]  # as PyTorch has worked them out
    random: Callable[[], tuple[Tensor, int]]  # the seed, and a stream that nothing else uses
    values: Values

    @property
    def shape(self) -> Shape:
        return self._first.shape

    @property
    def dtype(self) -> DType:
        return self._first.dtype

    @property
    def _first(self) -> Type:
        return next(result for result in self.results if result)

    def example(self, position: int) -> Any:
        """An argument as PyTorch sees it."""
        argument = self.node.args[position]
        return argument.meta["val"] if isinstance(argument, torch.fx.Node) else argument


def rule(*operators: Any) -> Callable[[_Rule], _Rule]:
    """An operator without the name of an overload stands for all that write into no argument."""

    def register(function: _Rule) -> _Rule:
        for operator in operators:
            RULES.update(dict.fromkeys(overloads(operator), function))
        return function

    return register


def overloads(operator: Any) -> list[Any]:
    if not isinstance(operator, torch._ops.OpOverloadPacket):
        return [operator]
    every = (getattr(operator, name) for name in operator.overloads())
    return [overload for overload in every if not overload._schema.is_mutable]


def dtype_of(dtype: Any) -> DType:
    name = str(dtype).removeprefix("torch.")
    try:
        return dtypes.as_dtype(name)
    except AkgError:
        raise AkgError(f"the dtype {name} is not supported") from None


def working(dtype: DType) -> DType:
    """What PyTorch computes in."""
    return FLOAT32 if dtypes.is_half(dtype) else dtype


def converted(value: Any, dtype: DType) -> Tensor:
    """A tensor or a number as a tensor of ``dtype``."""
    if not isinstance(value, Tensor):
        return ops.compute((), lambda: number(value, dtype))
    if dtypes.kind(value.dtype) in "fc" and dtypes.kind(dtype) in "iu" and dtype.itemsize < 4:
        value = ops.cast(value, INT64)  # so that it wraps
    return value if value.dtype == dtype else ops.cast(value, dtype)


def number(value: Any, dtype: DType) -> expr.Expr:
    return expr.cast(expr.as_expr(value), dtype)


def fitting(value: Any, dtype: DType) -> Any:
    """Where a number is stored or is a bound, PyTorch does not wrap it round."""
    if isinstance(value, int | float) and dtypes.kind(dtype) in "iu":
        least, most = dtypes.extremes(dtype)
        if not least <= value <= most:
            raise AkgError(f"{dtype} cannot hold {value}")
    return value


def applied(function: Callable[..., expr.Expr], dtype: DType, *operands: Any) -> Tensor:
    """``function`` of the elements of tensors, and of numbers, all converted to ``dtype``."""

    def element(*values: expr.Expr) -> expr.Expr:
        given = iter(values)
        return function(*(next(given) if isinstance(x, Tensor) else number(x, dtype) for x in operands))

    return ops.pointwise(element, *(converted(x, dtype) for x in operands if isinstance(x, Tensor)))


def with_an_axis(x: Tensor) -> Tensor:
    return x if x.ndim else ops.reshape(x, (1,))


def flat(x: Tensor) -> Tensor:
    return ops.reshape(x, (x.size,))


def widened(x: Tensor) -> Tensor:
    return converted(x, working(x.dtype))


def truth(x: Any) -> Tensor:
    return converted(x, BOOL)


def axis_of(x: Tensor, dim: int) -> int:
    """PyTorch lets a tensor without axes have the axis 0."""
    return checked_axis(dim, max(x.ndim, 1))


def axes_of(x: Tensor, dims: int | Sequence[int] | None) -> tuple[int, ...]:
    """The axes of a reduction: all, if none is named."""
    named = [dims] if isinstance(dims, int) else dims
    return checked_axes(named, x.ndim) if named and x.ndim else tuple(range(x.ndim))

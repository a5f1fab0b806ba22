"""The symbols in a graph's extents and integers, and their values in a call."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sympy
import torch

from akgpy.errors import AkgError

SYMBOLIC = (torch.SymInt, torch.SymBool, torch.SymFloat)


class Values(dict[Any, Any]):
    """The value of each expression, for given values of the symbols."""

    def __init__(self, symbols: Mapping[str, int]) -> None:
        self.symbols = symbols

    def of(self, number: Any) -> Any:
        return self[number.node.expr] if isinstance(number, SYMBOLIC) else number

    def shape(self, extents: Sequence[Any]) -> tuple[int, ...]:
        return tuple(n if type(n) is int else self[n.node.expr] for n in extents)

    def __missing__(self, expression: Any) -> Any:
        if any(symbol.name not in self.symbols for symbol in expression.free_symbols):
            raise AkgError("it has an extent or a number that depends on the data")
        value = expression.xreplace({s: sympy.Integer(self.symbols[s.name]) for s in expression.free_symbols})
        kind = int if value.is_Integer else float if value.is_number else bool
        return self.setdefault(expression, kind(value))


class Symbols:
    """Those that a graph's arguments give."""

    def __init__(self, placeholders: Sequence[Any]) -> None:
        self.places: dict[str, tuple[int, int | None]] = {}  # the argument, and the axis of a tensor
        self.limits: dict[str, tuple[int, int | None]] = {}
        hints = {}
        for position, node in enumerate(placeholders):
            for axis, number in _numbers(node.meta.get("val")):
                symbol = number.node.expr
                if symbol.is_Symbol and symbol.name not in self.places and number.node.hint is not None:
                    bounds = number.node.shape_env.bound_sympy(symbol)
                    self.places[symbol.name], hints[symbol.name] = (position, axis), int(number.node.hint)
                    self.limits[symbol.name] = (
                        int(bounds.lower) if bounds.lower.is_Integer else -(2**63),
                        int(bounds.upper) if bounds.upper.is_Integer else None,
                    )
        self.hints = Values(hints)

    def read(self, arguments: Sequence[Any]) -> dict[str, int]:
        return {
            name: arguments[k] if axis is None else arguments[k].shape[axis]
            for name, (k, axis) in self.places.items()
        }

    def give(self, value: Any) -> bool:
        """Whether it is a symbolic number that follows from them."""
        return isinstance(value, SYMBOLIC) and all(s.name in self.places for s in value.node.expr.free_symbols)


def names_in(value: Any) -> set[str]:
    """The symbols of a number, or of a tensor's extents."""
    numbers = value.shape if isinstance(value, torch.Tensor) else [value]
    return {s.name for n in numbers if isinstance(n, SYMBOLIC) for s in n.node.expr.free_symbols}


def _numbers(value: Any) -> Iterator[tuple[int | None, Any]]:
    numbers = enumerate(value.shape) if isinstance(value, torch.Tensor) else [(None, value)]
    return ((axis, number) for axis, number in numbers if isinstance(number, torch.SymInt))

"""Decisions that were taken already. A network repeats its layers, and each kind is planned once.

An *outline* is a piece of a program with a number in the place of each tensor. Pieces with equal outlines
differ only in which tensors they touch, so what was found for one holds for the other.
"""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar, cast

from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine, Loaded, affine
from akgpy.ir.expr import Expr, Read
from akgpy.ir.graph import Tensor

_T = TypeVar("_T")
_MOST_KEPT = 1 << 15


class Precedents:
    """They hold for one machine."""

    def __init__(self) -> None:
        self._found: dict[Hashable, Any] = {}

    def recall(self, key: Hashable, decide: Callable[[], _T]) -> _T:
        """``key`` holds all that ``decide`` depends on. It never gives None."""
        if (found := self._found.get(key)) is None:
            if len(self._found) >= _MOST_KEPT:
                self._found.clear()
            found = self._found[key] = decide()
        return cast(_T, found)


class Outline:
    def __init__(self) -> None:
        self.tensors: dict[Tensor, int] = {}  # in the order of their numbers

    def number(self, tensor: Tensor) -> int:
        return self.tensors.setdefault(tensor, len(self.tensors))

    def numbers(self, tensors: Iterable[Tensor]) -> tuple[int, ...]:
        return tuple(map(self.number, tensors))

    def expressions(self, roots: Sequence[Expr]) -> Hashable:
        places: dict[Expr, int] = {}

        def anonymous(atom: Loaded) -> Affine:
            return affine(
                dataclasses.replace(atom, value=expr.variable(str(places[atom.value]), atom.value.dtype))
            )

        lines: list[Hashable] = []
        for node in walk.nodes(roots):
            places[node], affines = len(lines), node.affines
            if len(node.operands) > len(node.args):
                affines = tuple(index.replace({}, anonymous) for index in affines)
            if isinstance(node, Read):
                lines.append((self.number(node.tensor), affines))
            elif node.operands:
                own = [getattr(node, name) for name in node.__slots__]
                lines.append((type(node), node.dtype, affines, *own, *map(places.__getitem__, node.args)))
            else:
                lines.append(node)
        return tuple(lines), tuple(map(places.__getitem__, roots))


def other_fields(record: Any, *left_out: str) -> Hashable:
    """The values of a dataclass's fields, but for those that hold tensors and expressions."""
    return tuple([getattr(record, name) for name in record.__dataclass_fields__ if name not in left_out])

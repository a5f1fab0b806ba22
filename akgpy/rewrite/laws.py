"""What a rule of the e-graph is: a pattern that finds candidates, and a function that builds equal tensors.

The function sees plain IR. It gets the matched tensor, which reads the matched operands with their definitions.
All else that they read is a placeholder. It checks what the pattern cannot, shapes above all, and gives
nothing where its law does not hold.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from akgpy.ir.graph import Tensor

#: A tensor with more than so many times the points of any that was matched is not worth a place.
MOST_GROWTH = 4
#: Whether a tensor depends only on constants.
IsFixed = Callable[[Tensor], bool]


@dataclass(frozen=True)
class Pattern:
    """A tensor with the ``label``, some of whose operands match ``operands``, in any order."""

    label: str  # labels.py gives them
    operands: tuple[Pattern, ...] = ()
    at: int | None = None  # its position among its reader's operands, if that matters


def pattern(label: str, *operands: Pattern | str) -> Pattern:
    return Pattern(label, tuple(Pattern(x) if isinstance(x, str) else x for x in operands))


@dataclass(frozen=True, eq=False)
class Law:
    name: str
    family: str
    patterns: tuple[Pattern, ...]
    equals: Callable[[Tensor, IsFixed], Iterable[Tensor]]

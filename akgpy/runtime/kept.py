"""What a program keeps from call to call: its constant inputs, folded and packed."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Protocol

from akgpy.ir.dtypes import Array
from akgpy.runtime.arguments import is_same


class Keeper(Protocol):
    def block(self, code: object, constants: Sequence[Array], fill: Callable[[], Array]) -> Array:
        """What ``fill`` makes of the constants for this code. Its result may be remembered."""
        ...


class Latest:
    """Keeps one block, for as long as the constants are the same memory."""

    def __init__(self) -> None:
        self._held: tuple[object, list[Array], Array] | None = None  # replaced whole, so threads may share it

    def block(self, code: object, constants: Sequence[Array], fill: Callable[[], Array]) -> Array:
        held = self._held
        if held is None or held[0] is not code or not all(map(is_same, held[1], constants)):
            seen = [x.copy() if x.size == 1 else x for x in constants]  # compared by value
            held = self._held = code, seen, fill()
        return held[2]


class Unchanged:
    """For a caller that can tell when the constants change, and then makes a new one of these."""

    def __init__(self) -> None:
        self._held: dict[object, Array] = {}

    def block(self, code: object, constants: Sequence[Array], fill: Callable[[], Array]) -> Array:
        held = self._held.get(code)
        return self._held.setdefault(code, fill()) if held is None else held


#: Takes the place of each program's own keeper in the calls of one thread.
keeper: ContextVar[Keeper | None] = ContextVar("keeper", default=None)

"""The programs for all values of a graph's symbols."""

import threading
from collections.abc import Callable, Mapping

from akgpy.errors import AkgError
from akgpy.ir.graph import Graph
from akgpy.runtime.program import Program, remembered

Values = Mapping[str, int]
Limits = Mapping[str, tuple[int, int | None]]


class Family:
    """``family.program(values)`` runs ``build(values)``. ``compilations`` counts the programs compiled."""

    def __init__(
        self, build: Callable[[Values], Graph], limits: Limits, compile_graph: Callable[[Graph], Program]
    ) -> None:
        self._build, self._limits, self._compile = build, dict(limits), compile_graph
        self._members: dict[tuple[int, ...], Program] = {}
        self._lock = threading.RLock()
        self.compilations = 0

    def program(self, values: Values) -> Program:
        """A program for inputs that are shaped as those of ``build(values)``."""
        try:
            key = tuple([values[name] for name in self._limits])
        except KeyError as error:
            raise AkgError(f"the symbol {error.args[0]} has no value") from None
        found = self._members.get(key)
        if found is None:
            with self._lock:
                found = remembered(self._members, key, lambda: self._member(key))
        return found

    def _member(self, key: tuple[int, ...]) -> Program:
        values = dict(zip(self._limits, key, strict=True))
        for name, (least, most) in self._limits.items():
            if values[name] < least or (most is not None and values[name] > most):
                allowed = f"at least {least}" if most is None else f"from {least} to {most}"
                raise AkgError(f"the symbol {name} is {values[name]}, but it must be {allowed}")
        program = self._compile(self._build(values))
        self.compilations += 1
        return program

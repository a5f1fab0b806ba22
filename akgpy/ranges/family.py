"""The programs for all values of a graph's symbols.

Front ends compute with plain integers, so they build a graph for each value. Graphs at a few values
(``sampling``) are taken apart (``outline``), what differs becomes symbols (``unknowns``), and one graph with
open extents results (``lifting``). Its program serves each later value whose graph is that one with numbers
put in (``restricted``). Nothing is assumed of a value whose graph was not compared.
"""

import logging
from collections.abc import Callable

from akgpy.errors import AkgError, OverLimitError
from akgpy.ir.graph import Graph
from akgpy.locks import Lock
from akgpy.poly.bounds import check_bounds
from akgpy.ranges.lifting import lifted
from akgpy.ranges.outline import Outline
from akgpy.ranges.restricted import Restricted
from akgpy.ranges.sampling import Limits as Limits
from akgpy.ranges.sampling import Values as Values
from akgpy.ranges.sampling import samples
from akgpy.ranges.unknowns import IrregularError, Unknowns
from akgpy.rewrite.ranks import has_open_ranks
from akgpy.runtime.program import Program, remembered

_MOST_RANGES = 16  # older ones are read from the disk cache again
_MOST_MEMBERS = 4096  # each holds a few numbers, and spares building a graph
_QUIET_COMPILATIONS = 2


class Family:
    """``family.program(values)`` runs ``build(values)``. ``compilations`` counts the programs compiled.

    Each of the first ``exact`` values gets a program of its own; with None, all do.
    """

    def __init__(
        self,
        build: Callable[[Values], Graph],
        limits: Limits,
        compile_graph: Callable[[Graph], Program],
        exact: int | None = 0,
    ) -> None:
        self._build, self._limits, self._compile, self._exact = build, dict(limits), compile_graph, exact
        self._members: dict[tuple[int, ...], Program] = {}
        self._exact_members: dict[tuple[int, ...], Program] = {}
        self._ranges: list[tuple[Unknowns, Program]] = []  # the newest first
        self._lock = Lock()
        self.compilations = 0

    @property
    def members(self) -> list[Program]:
        """One program for each set of values that it remembers."""
        return [*(self._exact_members | self._members).values()]

    def program(self, values: Values, *, exact: bool = False) -> Program:
        """A program for inputs that are shaped as those of ``build(values)``, and if ``exact``, no others."""
        try:
            key = tuple([values[name] for name in self._limits])
        except KeyError as error:
            raise AkgError(f"the symbol {error.args[0]} has no value") from None
        members = {} if exact else self._members
        found = members.get(key) or self._exact_members.get(key)
        if found is None:
            with self._lock:
                found = members.get(key) or self._exact_members.get(key) or self._member(key, exact=exact)
        return found

    def _member(self, key: tuple[int, ...], *, exact: bool) -> Program:
        values = dict(zip(self._limits, key, strict=True))
        for name, (least, most) in self._limits.items():
            if values[name] < least or (most is not None and values[name] > most):
                allowed = f"at least {least}" if most is None else f"from {least} to {most}"
                raise AkgError(f"the symbol {name} is {values[name]}, but it must be {allowed}")
        graph = self._build(values)
        is_open = bool(values) and self._exact is not None and self.compilations >= self._exact
        if is_open and not exact and (member := self._in_range(graph, values)):
            return remembered(self._members, key, lambda: member, _MOST_MEMBERS)
        return remembered(self._exact_members, key, lambda: self._compiled(graph, values))

    def _in_range(self, graph: Graph, values: Values) -> Program | None:
        check_bounds(graph)
        outline = Outline(graph)
        for unknowns, whole in self._ranges:
            if extras := unknowns.arguments(outline):
                return Restricted(whole, graph, extras)
        if len(found := samples(self._build, self._limits, values, outline)) == 1:
            return None
        try:
            opened, unknowns = lifted(found)
        except IrregularError:
            return None
        if not (extras := unknowns.arguments(outline)) or any(map(has_open_ranks, opened.tensors)):
            return None
        try:
            whole = self._compiled(opened, values)
        except OverLimitError:  # these extents alone may fit, or else run in chunks
            return None
        self._ranges = [(unknowns, whole), *self._ranges[: _MOST_RANGES - 1]]
        return Restricted(whole, graph, extras)

    def _compiled(self, graph: Graph, values: Values) -> Program:
        logging.getLogger("akgpy").log(
            logging.INFO if self.compilations < _QUIET_COMPILATIONS else logging.WARNING,
            "akgpy compiles %s (compilation %d), for %s %s",
            graph.name,
            self.compilations + 1,
            "exactly" if graph.symbols is None else "a range around",
            ", ".join(f"{name} = {value}" for name, value in values.items()) or "its extents",
        )
        program = self._compile(graph)
        self.compilations += 1
        return program

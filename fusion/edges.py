"""What became of each edge of the graph: the reasons that fusion noted, by the tensors that they concern."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from akgpy.fusion.inlining import Inlined
from akgpy.fusion.reasons import Cause, Reason, Verdicts
from akgpy.fusion.slices import Part, Slices
from akgpy.ir.graph import Tensor

Outcome = Literal["input", "inlined", "recomputed", "joined", "sliced", "apart", "unused"]
_Fate = tuple[Outcome, tuple[Reason, ...]]

_COMPUTED_ONCE = (Cause.USED_ONCE, Cause.VIEW)
_NOT_STORED = ("inlined", "recomputed")


@dataclass(frozen=True, slots=True)
class Edge:
    """A reader that is computed in several parts has an edge for each way in which they get the source."""

    source: Tensor
    reader: Tensor
    outcome: Outcome
    reasons: tuple[Reason, ...]  # in the order of the decisions: storing, one nest, slices
    parts: tuple[Part, ...]  # those in which the reader gets it so


@dataclass(frozen=True)
class Flow:
    edges: tuple[Edge, ...]  # by their readers, in the graph's order
    parts: Mapping[Tensor, tuple[Part, ...]]  # those that compute each tensor, in the order in which they run

    def operators(self, parts: Iterable[Part]) -> tuple[str, ...]:
        """The names of what these parts compute."""
        return tuple(dict.fromkeys(name for part in parts for name in self._names.get(part, ())))

    @cached_property
    def _names(self) -> Mapping[Part, list[str]]:
        names = defaultdict(list)
        for tensor, parts in self.parts.items():
            for part in parts if tensor.origin else ():
                names[part].append(tensor.origin)
        return names


def trace_flow(program: Inlined, parts: Iterable[Part], verdicts: Verdicts) -> Flow:
    """``parts`` come in the order in which they run."""
    return _Tracer(program, list(parts), verdicts).flow()


class _Tracer:
    def __init__(self, program: Inlined, parts: list[Part], verdicts: Verdicts) -> None:
        self.program, self.verdicts = program, verdicts
        self.position = {part: k for k, part in enumerate(parts)}
        self.writers: dict[Tensor, list[Part]] = {}  # two for a scatter, which first copies its base
        for part in parts:
            for statement in part.statements:
                self.writers.setdefault(statement.target, []).append(part)
        self.reads = {(read.tensor, s.target) for s in program.statements for read in s.reads}

    def flow(self) -> Flow:
        homes: dict[Tensor, dict[Tensor, None]] = defaultdict(dict)  # the statements' targets, in order
        edges: list[Edge] = []
        for reader in reversed(self.program.graph.tensors):
            if (own := self.program.buffers.get(reader)) is not None and own in self.writers:
                homes[reader][own] = None
            for source in reversed(reader.operands):
                fates = {home: fate for home in homes[reader] if (fate := self._fate(source, reader, home))}
                homes[source] |= {home: None for home, fate in fates.items() if fate[0] in _NOT_STORED}
                edges += self._edges(source, reader, fates) or [Edge(source, reader, "unused", (), ())]
        return Flow(tuple(reversed(edges)), {t: self._parts(homes[t]) for t in self.program.graph.tensors})

    def _edges(self, source: Tensor, reader: Tensor, fates: Mapping[Tensor, _Fate]) -> list[Edge]:
        """Statements of one part that fared alike make one edge, which has the times of one of them."""
        alike: dict[Hashable, list[Tensor]] = defaultdict(list)
        for home, (outcome, reasons) in fates.items():
            part = self.writers[home][-1] if len(reasons) > 1 else None
            alike[outcome, part, *(reason.cause for reason in reasons)].append(home)
        return [Edge(source, reader, *fates[homes[0]], self._parts(homes)) for homes in alike.values()]

    def _parts(self, targets: Iterable[Tensor]) -> tuple[Part, ...]:
        return tuple(sorted({part for t in targets for part in self.writers[t]}, key=self.position.__getitem__))

    def _fate(self, source: Tensor, reader: Tensor, home: Tensor) -> _Fate | None:
        """How the statement that writes ``home`` gets ``source``. None if it needs no element of it."""
        if inlining := self.program.inlined.get((source, reader)):
            return "inlined" if inlining.cause in _COMPUTED_ONCE else "recomputed", (inlining,)
        held, part = self.program.buffers[source], self.writers[home][-1]
        if isinstance(part, Slices) and held not in part.sources and part not in self.writers.get(held, ()):
            return ("recomputed", (Reason(Cause.FORMULA),)) if source in self.program.stored else None
        if (held, home) not in self.reads or not source.size:
            return None
        if source not in self.program.stored:
            return "input", ()
        storing, joining = self.program.stored[source], self.verdicts.joins[held, home]
        if joining.cause is Cause.NEST_PAYS:
            return "joined", (storing, joining)
        slicing = self.verdicts.slices.get(held)
        reasons = (storing, joining, slicing) if slicing else (storing, joining)
        return "sliced" if part in self.writers[held] else "apart", reasons

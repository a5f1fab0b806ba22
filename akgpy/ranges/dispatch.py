"""Programs that hand each call to another, by the shapes of its arguments."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from akgpy.errors import AkgError
from akgpy.ir.dtypes import Array
from akgpy.ir.graph import Graph, Shape
from akgpy.runtime.arguments import shape_of
from akgpy.runtime.program import Kernel, Program
from akgpy.runtime.simulator import Counts

_MOST_NAMED = 4


class ByShapes(Program, ABC):
    """``kernels``, ``peak_bytes`` and ``counts`` are those of the latest call."""

    _called: Program | None = None

    @property
    def _latest(self) -> Program:
        return self._called or self.members[0]

    @property
    @abstractmethod
    def members(self) -> list[Program]: ...
    @abstractmethod
    def _member(self, shapes: tuple[Shape, ...], inputs: Sequence[Any]) -> Program: ...

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        return self._latest.kernels

    @property
    def peak_bytes(self) -> int:
        return self._latest.peak_bytes

    @property
    def counts(self) -> tuple[tuple[Counts, ...], ...]:
        return self._latest.counts

    def __call__(self, *inputs: Any, out: Any = None) -> tuple[Array, ...]:
        if len(inputs) != len(self._graph.inputs):
            inputs = self._completed(inputs)
        shapes = tuple([shape_of(x, f"argument {k}") for k, x in enumerate(inputs)])
        program = self._called = self._member(shapes, inputs)
        return program(*inputs, out=out)


class Listed(ByShapes):
    """Its members are all that it will ever have."""

    def __init__(self, graph: Graph, members: Sequence[Program]) -> None:
        self._graph, self._supplied = graph, {}
        self._members = {_key(t.shape for t in x._graph.inputs): x for x in members}

    @property
    def members(self) -> list[Program]:
        return [*self._members.values()]

    def _member(self, shapes: tuple[Shape, ...], inputs: Sequence[Any]) -> Program:
        if (found := self._members.get(_key(shapes))) is None:
            known = [_text(t.shape for t in x._graph.inputs) for x in self.members]
            raise AkgError(
                f"{self._graph.name} was saved for the shapes {'; '.join(known[:_MOST_NAMED])}"
                f"{' and others' * (len(known) > _MOST_NAMED)}, and not for {_text(shapes)}; "
                "call a program with each set of shapes before you save it"
            )
        return found


def _key(shapes: Iterable[Shape]) -> tuple[Shape, ...]:
    return tuple(() if shape == (1,) else shape for shape in shapes)


def _text(shapes: Iterable[Shape]) -> str:
    return ", ".join(map(str, shapes))

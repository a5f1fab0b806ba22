"""The program of an ``OpenGraph``: its symbols are read off the arguments' shapes."""

from collections.abc import Callable, Sequence
from typing import Any

from akgpy.errors import AkgError
from akgpy.ir.dtypes import Array
from akgpy.ir.graph import Graph, OpenGraph, Shape
from akgpy.ranges.family import Family, Limits, Values
from akgpy.runtime.arguments import shape_of
from akgpy.runtime.program import Program, remembered


class OpenProgram(Program):
    """``kernels`` and ``peak_bytes`` are those of the latest call, and before any call those of an example."""

    def __init__(
        self, graph: OpenGraph, family_of: Callable[[Callable[[Values], Graph], Limits], Family]
    ) -> None:
        self._open, self._graph, self._supplied = graph, graph.example, {}
        names = graph.names or [(None,) * len(shape) for shape in graph.shapes]
        self._axes = [
            [
                (name or f"axis {j} of argument {k}") if n is None else n
                for j, (n, name) in enumerate(zip(*pair, strict=True))
            ]
            for k, pair in enumerate(zip(graph.shapes, names, strict=True))
        ]
        limits = {axis: (0, None) for axes in self._axes for axis in axes if isinstance(axis, str)}
        self.family = family_of(self._built, limits)
        self._bound: dict[tuple[Shape, ...], Program] = {}
        self._dense = self._program(tuple(t.shape for t in graph.example.inputs))._dense

    def __call__(self, *inputs: Any, out: Any = None) -> tuple[Array, ...]:
        if len(inputs) != len(self._axes):
            inputs = self._completed(inputs)
        program = self._program(tuple([shape_of(x, f"argument {k}") for k, x in enumerate(inputs)]))
        self._dense = program._dense
        return program(*inputs, out=out)

    def _program(self, shapes: tuple[Shape, ...]) -> Program:
        return remembered(self._bound, shapes, lambda: self.family.program(self._values(shapes)))

    def _built(self, values: Values) -> Graph:
        return self._open.bind(
            [tuple(values[axis] if isinstance(axis, str) else axis for axis in axes) for axes in self._axes]
        )

    def _values(self, shapes: Sequence[Shape]) -> Values:
        values: dict[str, int] = {}
        for k, (shape, axes) in enumerate(zip(shapes, self._axes, strict=True)):
            shape = {((), 1): (1,), ((1,), 0): ()}.get((shape, len(axes)), shape)
            wanted = tuple(
                values.setdefault(axis, n) if isinstance(axis, str) else axis
                for axis, n in zip(axes, shape, strict=False)
            )
            if wanted != shape or len(shape) != len(axes):
                self._open.bind(shapes)  # which may know better what to say
                declared = ", ".join(f"{a}={values[a]}" if a in values else str(a) for a in axes)
                place = f"argument {k} ({self._graph.inputs[k].origin})"
                raise AkgError(f"{place}: expected the shape ({declared}), not {shape}")
        return values

"""The program of an ``OpenGraph``: its symbols are read off the arguments' shapes."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from akgpy.errors import AkgError
from akgpy.ir.graph import Graph, OpenGraph, Shape
from akgpy.ranges.dispatch import ByShapes
from akgpy.ranges.family import Family, Limits, Values
from akgpy.runtime.arguments import is_dask
from akgpy.runtime.program import Program, remembered


class OpenProgram(ByShapes):
    """``kernels`` and ``peak_bytes`` are those of the latest call, and before any call those of an example.

    Most programs meet one set of extents only. So unless ``ranges`` are stated, the first gets its own code.
    """

    def __init__(
        self, graph: OpenGraph, compile_graph: Callable[[Graph], Program], ranges: object, *, can_open: bool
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
        limits = _limits([axis for axes in self._axes for axis in axes if isinstance(axis, str)], ranges)
        self._limits = limits
        self._family = Family(self._built, limits, compile_graph, (0 if ranges else 1) if can_open else None)
        self._compile, self._bound = compile_graph, dict[tuple[Shape, ...], Program]()

    @cached_property
    def _example(self) -> Program:
        values = self._values([tensor.shape for tensor in self._graph.inputs])
        allowed = {
            name: max(least, values[name] if most is None else min(values[name], most))
            for name, (least, most) in self._limits.items()
        }
        return self._compile(self._graph if allowed == values else self._built(allowed))

    @property
    def compilations(self) -> int:
        """How many programs its calls have needed."""
        return self._family.compilations

    @property
    def members(self) -> list[Program]:
        return self._family.members or [self._example]

    def _member(self, shapes: tuple[Shape, ...], inputs: Sequence[Any]) -> Program:
        if any(isinstance(x, np.memmap) or is_dask(x) for x in inputs):  # only chunks take these by windows
            return self._family.program(self._values(shapes), exact=True)
        return remembered(self._bound, shapes, lambda: self._family.program(self._values(shapes)))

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


def _limits(names: Sequence[str], ranges: object) -> Limits:
    limits: dict[str, tuple[int, int | None]] = dict.fromkeys(names, (0, None))
    if not isinstance(ranges, Mapping | None):
        raise AkgError(f"ranges: expected a mapping such as {{{names[0]!r}: (1, 512)}}, not {ranges!r}")
    for name, ends in (ranges or {}).items():
        if name not in limits:
            raise AkgError(
                f"ranges: no open extent is called {name!r}; they are {', '.join(map(repr, limits))}"
            )
        match ends:
            case [int() | np.integer() as least, int() | np.integer() as most] if 0 <= least <= most:
                limits[name] = int(least), int(most)
            case _:
                raise AkgError(
                    f"ranges: {name} needs its least and greatest value, such as (1, 512), not {ends!r}"
                )
    return limits

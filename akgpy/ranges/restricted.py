"""The program of an open graph, called with one set of extents."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from akgpy.errors import AkgError
from akgpy.ir.dtypes import Array
from akgpy.ir.extents import live
from akgpy.ir.graph import Check, Graph, Tensor
from akgpy.ranges.unknowns import value_of
from akgpy.runtime.program import Compilation, Program


class Restricted(Program):
    """It adds ``extras`` to the arguments of ``graph``. Code, packings and arena are those of ``whole``."""

    _largest_held_arena = 2**63  # since fresh pages would cost more than a call that touches few of them

    def __init__(self, whole: Program, graph: Graph, extras: Sequence[Array]) -> None:
        super().__init__(_interface(graph), whole._constants, lambda _: whole._dense, dense_only=True)
        self._kept, self._arenas, self._supplied = whole._kept, whole._arenas, whole._supplied
        self.whole, self.extras = whole, extras
        self._symbols, self._extras = extras[0].tolist(), [*map(whole._dense.executable.export, extras)]

    def _run(self, compilation: Compilation, arrays: list[Any], inputs: Sequence[Array]) -> None:
        count = len(self._inputs)
        super()._run(compilation, [*arrays[:count], *self._extras, *arrays[count:]], inputs)

    def _failure(self, check: Check, witness: int) -> AkgError:
        subscript = replace(check.subscript, extent=value_of(live(check.subscript.extent), self._symbols))
        return super()._failure(replace(check, subscript=subscript), witness)


def _interface(graph: Graph) -> Graph:
    """Without the definitions, which may hold copies of all weights."""
    outputs = tuple(Tensor(tensor.shape, tensor.dtype) for tensor in graph.outputs)
    return Graph(graph.inputs, outputs, tuple((old, old) for old, _ in graph.updates), graph.name)

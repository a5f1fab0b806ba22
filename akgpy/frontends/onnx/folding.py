"""The values of tensors that decide shapes. The interpreter computes them, when a rule asks."""

import math
from collections.abc import Mapping

import numpy as np

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.ir import walk
from akgpy.ir.dtypes import Array
from akgpy.ir.expr import Const
from akgpy.ir.graph import Compute, Data, Graph, Tensor, reachable
from akgpy.ir.interpreter import interpret

MAX_POINTS = 2**26  # evaluated for one value
_MOST_POINTS_FOR_A_NUMBER = 2**12


class ValueNeededError(AkgError):
    """A shape depends on the values of an input."""


class Folder:
    """``given`` has the inputs whose values may be used. The graph then holds only for those in ``used``."""

    def __init__(self, given: Mapping[Tensor, Array]) -> None:
        self._given = given
        self.used: set[Tensor] = set()
        self._sources: dict[Tensor, frozenset[Tensor]] = {}

    def is_constant(self, x: Tensor) -> bool:
        return not self._inputs_of(x)

    def value(self, x: Tensor, what: str) -> Array:
        if isinstance(x.definition, Data):
            return x.definition.array
        if (number := literal(x)) is not None:
            return np.broadcast_to(number.value, x.shape)
        if not self._inputs_of(x) <= self._given.keys():
            names = ", ".join(sorted(f'"{t.origin}"' for t in self._inputs_of(x) - self._given.keys()))
            raise ValueNeededError(
                f"{what} must be known when the model is compiled, but it depends on the values of the input "
                f"{names}; make that an initializer, or if it is small, use akgpy.onnx_backend"
            )
        if _points(x) > MAX_POINTS:
            raise AkgError(f"{what} takes more than {MAX_POINTS} steps to compute; store it in the model")
        inputs = tuple(self._inputs_of(x))
        self.used.update(inputs)
        return interpret(Graph(inputs, (x,)), [self._given[t] for t in inputs])[0]

    def simplified(self, x: Tensor) -> Tensor:
        """A single number as a literal. Larger tensors stay formulas, which look alike for all extents."""
        if (
            x.size != 1
            or literal(x) is not None
            or self._inputs_of(x)
            or _points(x) > _MOST_POINTS_FOR_A_NUMBER
        ):
            return x
        return ops.constant(self.value(x, "its result"))

    def _inputs_of(self, x: Tensor) -> frozenset[Tensor]:
        known = self._sources
        for t in walk.postorder([x], lambda t: () if t in known else t.operands):
            if t.definition is None:
                known[t] = frozenset([t])
            elif t not in known:
                known[t] = frozenset().union(*(known[operand] for operand in t.operands))
        return known[x]


def literal(x: Tensor) -> Const | None:
    """The number that ``x`` is filled with."""
    how = x.definition
    value = how.values[0] if isinstance(how, Compute) and how.reducer is None else None
    return value if isinstance(value, Const) else None


def _points(x: Tensor) -> int:
    computed = (t for t in reachable([x]) if not isinstance(t.definition, Data))
    return sum(max(t.size, math.prod(axis.extent for axis in t.domain)) for t in computed)

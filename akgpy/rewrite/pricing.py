"""Predicted times of parts of a graph, from the fusion pass and the tile solver."""

import math
from collections.abc import Callable, Collection, Sequence

from akgpy.ir import walk
from akgpy.ir.extents import any_open
from akgpy.ir.graph import Data, Graph, Tensor
from akgpy.rewrite.mapping import rereading
from akgpy.rewrite.records import between
from akgpy.tiling.limits import DoesNotFitError
from akgpy.tiling.machine import Machine

#: The seconds of one call of a graph, given the positions of its constant inputs.
Predict = Callable[[Graph, frozenset[int]], float]


class Pricer:
    def __init__(self, machine: Machine, predict: Predict, constants: Collection[Tensor]) -> None:
        self.machine, self._predict = machine, predict
        self._fixed = dict.fromkeys(constants, True)
        self._known: dict[tuple[str, frozenset[int]], float] = {}

    def fix(self, placeholder: Tensor) -> None:
        """Declare that it stands for a constant."""
        self._fixed[placeholder] = True

    def is_fixed(self, tensor: Tensor) -> bool:
        """Whether it depends only on constants, and so is computed once for all calls."""
        fixed = self._fixed
        if tensor not in fixed:
            for t in between([tensor], fixed):
                fixed[t] = t.definition is not None and all(fixed[operand] for operand in t.operands)
        return fixed[tensor]

    def seconds(self, results: Sequence[Tensor], sources: Collection[Tensor]) -> float:
        """The time to compute and store ``results``, given dense ``sources``. Infinite if no tiles fit."""
        results = [tensor for tensor in results if not self.is_fixed(tensor)]
        new: dict[Tensor, Tensor] = {}
        inputs: list[Tensor] = []
        for tensor in walk.postorder(results, lambda t: () if t in sources else t.operands):
            if tensor in sources or tensor.definition is None or isinstance(tensor.definition, Data):
                new[tensor] = Tensor(tensor.shape, tensor.dtype)
                inputs.append(tensor)
            else:
                new[tensor] = rereading(tensor, new)
        graph = Graph(tuple(new[t] for t in inputs), tuple(new[t] for t in results))
        key = str(graph), frozenset(k for k, tensor in enumerate(inputs) if self.is_fixed(tensor))
        if key not in self._known:
            try:
                self._known[key] = self._predict(graph, key[1])
            except DoesNotFitError:
                self._known[key] = math.inf
        return self._known[key]

    def arithmetic_seconds(self, work: float, itemsize: int) -> float:
        """A lower bound for so many scalar operations, on all lanes of all cores."""
        machine = self.machine
        return work / (machine.lanes(itemsize) * machine.rate * machine.cores)

    def streaming_seconds(self, nbytes: float) -> float:
        """The time to bring so many bytes from the innermost memory that holds them."""
        machine = self.machine
        return nbytes / (machine.home(int(nbytes)).rate(machine.cores) * machine.cores)


def can_price(tensor: Tensor) -> bool:
    """Whether all its extents are known. The best form for an open extent would depend on the call."""
    return not tensor.is_open and not any(any_open(operand.shape) for operand in tensor.operands)

"""The part of a graph in which a form is priced.

Layouts and fusion depend on the neighbours, so the part reaches to the nearest reductions on both sides.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

from akgpy.ir.graph import Compute, Graph, Tensor
from akgpy.rewrite.mapping import rereading
from akgpy.rewrite.pricing import Pricer, can_price

_MOST_NEIGHBOURS = 16  # on each side


class Surroundings:
    def __init__(self, graph: Graph, pricer: Pricer) -> None:
        self.pricer, self._position = pricer, {tensor: k for k, tensor in enumerate(graph.tensors)}
        self.results = [*graph.outputs, *(new for _, new in graph.updates), *(c.witness for c in graph.checks)]
        self.readers: dict[Tensor, list[Tensor]] = defaultdict(list)
        for tensor in graph.tensors:
            for operand in tensor.operands:
                self.readers[operand].append(tensor)

    def pricing(self, result: Tensor, inside: Collection[Tensor]) -> Callable[[Tensor], float]:
        """The time of the part, given what stands in the place of ``result``."""
        entries = (x for tensor in sorted(inside, key=self._position.__getitem__) for x in tensor.operands)
        earlier = self._reached([x for x in entries if x not in inside], lambda tensor: tensor.operands)
        later = self._reached(self.readers[result], self.readers.__getitem__)
        part = sorted({*earlier, *inside, *later}, key=self._position.__getitem__)
        members = set(part)
        sources = {x for tensor in part for x in tensor.operands if x not in members}
        leaving = [t for t in part if t in self.results or not members.issuperset(self.readers[t])]

        def seconds(replacement: Tensor) -> float:
            new = {tensor: tensor for tensor in (*sources, *part)} | {result: replacement}
            for tensor in part:
                if tensor in later:
                    new[tensor] = rereading(tensor, new)
            return self.pricer.seconds([new[tensor] for tensor in leaving], sources)

        return seconds

    def _reached(self, first: Iterable[Tensor], step: Callable[[Tensor], Iterable[Tensor]]) -> set[Tensor]:
        found, pending = set[Tensor](), list(first)
        for tensor in pending:
            how = tensor.definition
            if (
                len(found) < _MOST_NEIGHBOURS
                and tensor not in found
                and isinstance(how, Compute)
                and can_price(tensor)
            ):
                found.add(tensor)
                pending += () if how.reducer else step(tensor)
        return found

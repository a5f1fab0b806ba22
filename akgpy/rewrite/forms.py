"""Gives single tensors another form, where that is predicted to be clearly faster."""

from collections.abc import Callable, Collection

from akgpy import ops
from akgpy.ir.graph import Graph, Tensor
from akgpy.rewrite.mapping import rewritten
from akgpy.rewrite.pricing import Pricer, can_price
from akgpy.rewrite.records import Derivation, Names, Step

_LEAST_GAIN = 1.15  # less would not make up for the data or the caches on which the form is of no use

#: For a tensor that has another form, the tensors that both start from, and the way to make it.
Propose = Callable[[Tensor], tuple[Collection[Tensor], Callable[[], Tensor]] | None]


def with_cheaper_forms(
    graph: Graph, pricer: Pricer, rule: str, propose: Propose
) -> tuple[Graph, list[Derivation]]:
    derivations: list[Derivation] = []

    def cheaper(tensor: Tensor) -> Tensor:
        if (proposal := propose(tensor)) is None or not can_price(tensor):
            return tensor
        sources, make = proposal
        with ops.origin(tensor.origin):
            other = make()
        before, after = (pricer.seconds([form], sources) for form in (tensor, other))
        if after * _LEAST_GAIN >= before:
            return tensor
        names = Names()
        start = names.formulas([tensor], sources)
        names.equate(other, tensor)
        step = Step(rule, names.formulas([other], sources), after)
        derivations.append(Derivation(tensor.origin, start, (step,), before, after))
        return other

    return rewritten(graph, cheaper) if any(map(propose, graph.tensors)) else graph, derivations

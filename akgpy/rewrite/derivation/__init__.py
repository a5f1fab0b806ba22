"""Derivations: a search for a cheaper form of each sum of products, on its tensor expression.

``lifting`` takes a sum out of the graph as ``stages``, and ``joining`` makes one of a sum in pieces. The
``search`` applies ``rules`` where ``moves`` suggests, with ``tightening`` after each. It ranks states by their
``distance`` from what the machine runs well, and drops repeats by their ``fingerprints``. For ``choosing``,
the few best go through ``lowering``, and fusion and the tile solver price them in their ``surroundings``.
"""

import time
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from akgpy import ops
from akgpy.ir.graph import Graph, Tensor
from akgpy.rewrite.derivation.choosing import chosen, is_near_peak
from akgpy.rewrite.derivation.lifting import Lifted, lift
from akgpy.rewrite.derivation.lowering import lower
from akgpy.rewrite.derivation.search import STOPS, Exploration, State
from akgpy.rewrite.derivation.surroundings import Surroundings
from akgpy.rewrite.mapping import rereading, with_results
from akgpy.rewrite.options import Search
from akgpy.rewrite.pricing import Pricer
from akgpy.rewrite.records import Derivation, Effort, Finding
from akgpy.tiling.machine import Machine


def derive(graph: Graph, pricer: Pricer, search: Search, deadline: float) -> tuple[Graph, list[Finding]]:
    """``graph`` with the forms that are predicted to be clearly faster. The dearest sums are searched first."""
    if "derivations" in search.without:
        return graph, []
    around = Surroundings(graph, pricer)
    sums = dict(_sums(graph, around))
    explored: dict[Hashable, Exploration] = {}
    better: dict[Tensor, tuple[State, Derivation]] = {}
    is_late = False
    for result, lifted in sorted(sums.items(), key=lambda item: -item[1].points):
        if is_late := time.monotonic() >= deadline:
            break
        if lifted.forms not in explored:
            explored[lifted.forms] = explore(lifted, pricer.machine, search, deadline)
        if found := chosen(result, lifted, explored[lifted.forms], around):
            better[result] = found
        is_late = time.monotonic() >= deadline

    new: dict[Tensor, Tensor] = {}
    findings: list[Finding] = []
    for tensor in graph.tensors:
        if tensor in better:
            state, record = better[tensor]
            with ops.origin(record.origin):
                new[tensor] = lower(state.expression, [new[operand] for operand in sums[tensor].operands])
            findings.append(record)
        else:
            new[tensor] = rereading(tensor, new)
    findings += _effort(list(explored.values()), is_late=is_late)
    return with_results(graph, new.__getitem__), findings


def explore(lifted: Lifted, machine: Machine, search: Search, deadline: float) -> Exploration:
    exploration = Exploration(machine, search.depth, search.nodes, deadline)
    for rule, expression in lifted.forms:
        exploration.run(expression, ((rule, expression),) if rule else ())
    return exploration


def _sums(graph: Graph, around: Surroundings) -> Iterator[tuple[Tensor, Lifted]]:
    """Each with as much after it as can be lifted, unless it runs well as it is."""
    readers = Counter([*around.results, *(operand for tensor in graph.tensors for operand in tensor.operands)])
    taken, is_fixed = set[Tensor](), around.pricer.is_fixed
    for tensor in reversed(graph.tensors):
        if tensor not in taken and not is_fixed(tensor) and (lifted := lift(tensor, readers, is_fixed)):
            taken |= lifted.inside
            if not is_near_peak(lifted, around.pricer.machine):
                yield tensor, lifted


def _effort(explorations: Sequence[Exploration], *, is_late: bool) -> Iterator[Effort]:
    if explorations or is_late:
        states = [state for exploration in explorations for state in exploration.states.values()]
        stops = {exploration.stopped_by for exploration in explorations}
        stopped_by = "seconds" if is_late else next((stop for stop in STOPS if stop in stops), None)
        yield Effort("derivations", len(states), max((state.depth for state in states), default=0), stopped_by)

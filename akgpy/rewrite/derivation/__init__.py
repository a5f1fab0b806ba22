"""Derivations: a search for a cheaper form of each sum of products, on its tensor expression.

``lifting`` takes a sum out of the graph as ``stages``, and ``joining`` makes one of a sum in pieces. The
``search`` applies ``rules`` where ``moves`` suggests, with ``tightening`` after each. It ranks states by their
``distance`` from what the machine runs well, and drops repeats by their ``fingerprints``. The few best go
through ``lowering``, and fusion and the tile solver price them in their ``surroundings``.
"""

import math
import time
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from akgpy import ops
from akgpy.ir.graph import Graph, Tensor
from akgpy.rewrite.derivation import moves
from akgpy.rewrite.derivation.distance import least_seconds, rough_seconds
from akgpy.rewrite.derivation.lifting import Lifted, lift
from akgpy.rewrite.derivation.lowering import lower
from akgpy.rewrite.derivation.notation import RESULT, formula, formulas
from akgpy.rewrite.derivation.search import STOPS, Exploration, State
from akgpy.rewrite.derivation.surroundings import Surroundings
from akgpy.rewrite.mapping import rereading, with_results
from akgpy.rewrite.options import Search
from akgpy.rewrite.pricing import Pricer
from akgpy.rewrite.records import Derivation, Effort, Finding, Step
from akgpy.tiling.machine import Machine

_CLEAR_GAIN = 0.1  # of the expression's own time; predictions are no finer
_NEAR_PEAK = 1.25
_FINALISTS = 4
_WITHIN = 1.5  # of the best rough time, for a finalist


def derive(graph: Graph, pricer: Pricer, search: Search, deadline: float) -> tuple[Graph, list[Finding]]:
    """``graph`` with the forms that are predicted to be clearly faster. The dearest sums are searched first."""
    if "derivations" in search.without:
        return graph, []
    around, machine = Surroundings(graph, pricer), pricer.machine
    sums = dict(_sums(graph, around, pricer))
    explored: dict[Hashable, Exploration] = {}
    chosen: dict[Tensor, tuple[Lifted, State]] = {}
    records: dict[Tensor, Derivation] = {}
    is_late = False
    for result in sorted(sums, key=lambda t: -sum(piece.points for piece in sums[t].pieces)):
        if is_late := time.monotonic() >= deadline:
            break
        lifted = sums[result]
        if lifted.forms not in explored:
            explored[lifted.forms] = explore(lifted, machine, search, deadline)
        if found := _best(result, lifted, explored[lifted.forms], around, pricer):
            chosen[result], records[result] = (lifted, found[0]), found[1]

    new: dict[Tensor, Tensor] = {}
    for tensor in graph.tensors:
        if tensor in chosen:
            lifted, state = chosen[tensor]
            new[tensor] = _lowered(state, [new[operand] for operand in lifted.operands], records[tensor].origin)
        else:
            new[tensor] = rereading(tensor, new)
    findings: list[Finding] = [records[tensor] for tensor in graph.tensors if tensor in records]
    return with_results(graph, new.__getitem__), [*findings, *_effort(list(explored.values()), is_late=is_late)]


def explore(lifted: Lifted, machine: Machine, search: Search, deadline: float) -> Exploration:
    exploration = Exploration(machine, search.depth, search.nodes, deadline)
    for rule, expression in lifted.forms:
        exploration.run(expression, ((rule, expression),) if rule else ())
    return exploration


def _sums(graph: Graph, around: Surroundings, pricer: Pricer) -> Iterator[tuple[Tensor, Lifted]]:
    """Each with as much after it as can be lifted, unless it is near the machine's peak as it is."""
    readers = Counter([*around.results, *(operand for tensor in graph.tensors for operand in tensor.operands)])
    taken: set[Tensor] = set()
    for tensor in reversed(graph.tensors):
        if tensor in taken or pricer.is_fixed(tensor) or not (lifted := lift(tensor, readers, pricer.is_fixed)):
            continue
        taken |= lifted.inside
        if not _is_near_peak(lifted, pricer.machine):
            yield tensor, lifted


def _is_near_peak(lifted: Lifted, machine: Machine) -> bool:
    rule, written = lifted.forms[0]
    product, last = written.stages[0], written.stages[-1]
    if rule or product.where or last.points < math.prod(product.shape):
        return False
    return rough_seconds(written, machine) < _NEAR_PEAK * least_seconds(
        product, written.dtype.itemsize, machine
    )


def _finalists(lifted: Lifted, exploration: Exploration) -> Iterator[State]:
    machine, (rule, written) = exploration.machine, lifted.forms[0]
    states = sorted(
        (state for state in exploration.states.values() if state.steps), key=lambda state: state.rough_seconds
    )
    for state in states[:_FINALISTS]:
        beats_written = bool(rule) or state.rough_seconds < rough_seconds(written, machine)
        if beats_written and state.rough_seconds <= _WITHIN * states[0].rough_seconds:
            yield state
            if state.depth < exploration.most_depth:
                yield from (state.after(move, machine) for move in moves.layouts(state.expression))


def _best(
    result: Tensor, lifted: Lifted, exploration: Exploration, around: Surroundings, pricer: Pricer
) -> tuple[State, Derivation] | None:
    finalists = list(_finalists(lifted, exploration))
    if not finalists:
        return None
    seconds, priced = around.pricing(result, lifted.inside), dict[State, float]()
    for state in finalists:
        if not priced or time.monotonic() < exploration.deadline:
            priced[state] = seconds(_lowered(state, lifted.operands, result.origin))
    best, before = min(priced, key=priced.__getitem__), seconds(result)
    if not before - priced[best] > _CLEAR_GAIN * pricer.seconds([result], lifted.operands):
        return None

    names = _names(lifted.operands)
    rule, written = lifted.forms[0]
    pieces = "\n".join(formula(piece, RESULT, "", names) for piece in lifted.pieces)
    steps = [Step(rule, formulas(expression, names)) for rule, expression in best.steps]
    steps = [
        step
        for step, after in zip(steps, [*steps[1:], None], strict=True)
        if not after or after.rule != step.rule
    ]
    steps[-1] = replace(steps[-1], seconds=priced[best])
    origin = min(lifted.inside, key=lambda tensor: (tensor.ndim - len(tensor.domain), tensor.origin)).origin
    return best, Derivation(
        origin, pieces if rule else formulas(written, names), tuple(steps), before, priced[best]
    )


def _names(operands: Sequence[Tensor]) -> list[str]:
    given = [tensor.origin if tensor.definition is None else "" for tensor in operands]
    return [name if name and given.count(name) == 1 else f"X{k + 1}" for k, name in enumerate(given)]


def _lowered(state: State, operands: Sequence[Tensor], origin: str) -> Tensor:
    with ops.origin(origin):
        return lower(state.expression, operands)


def _effort(explorations: Sequence[Exploration], *, is_late: bool) -> Iterator[Effort]:
    if explorations or is_late:
        states = [state for exploration in explorations for state in exploration.states.values()]
        stops = {exploration.stopped_by for exploration in explorations}
        stopped_by = "seconds" if is_late else next((stop for stop in STOPS if stop in stops), None)
        yield Effort("derivations", len(states), max((state.depth for state in states), default=0), stopped_by)

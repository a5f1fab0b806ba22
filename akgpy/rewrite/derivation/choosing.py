"""Whether a sum is worth a search, and which of the forms that were found takes its place."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

from akgpy.ir.graph import Tensor
from akgpy.rewrite.derivation import moves
from akgpy.rewrite.derivation.distance import least_seconds, rough_seconds
from akgpy.rewrite.derivation.lifting import Lifted
from akgpy.rewrite.derivation.lowering import lower
from akgpy.rewrite.derivation.notation import RESULT, formula, formulas
from akgpy.rewrite.derivation.search import Exploration, State
from akgpy.rewrite.derivation.surroundings import Surroundings
from akgpy.rewrite.records import Derivation, Step
from akgpy.tiling.machine import Machine

_NEAR_PEAK = 1.3
_FINALISTS = 3
_WITHIN = 1.5  # of the best rough time, for a finalist
_CLEAR_GAIN = 0.15  # of the sum's own time; predictions are no finer


def is_near_peak(lifted: Lifted, machine: Machine) -> bool:
    """Whether the sum leaves too little to gain, unless some of it is never read."""
    _, whole = lifted.forms[0]
    if whole.stages[-1].points < math.prod(whole.stages[0].shape):
        return False
    products = [piece.stages[0] for piece in lifted.written]
    least = sum(least_seconds(product, whole.dtype.itemsize, machine) for product in products)
    return _written_seconds(lifted, machine) < _NEAR_PEAK * least


def _written_seconds(lifted: Lifted, machine: Machine) -> float:
    return sum(rough_seconds(piece, machine) for piece in lifted.written)


def finalists(lifted: Lifted, exploration: Exploration) -> Iterator[State]:
    """The best states, each in its layouts. Of those that tie, one with the fewest moves stands for all."""
    machine, distinct = exploration.machine, dict[str, State]()
    for state in sorted(exploration.states.values(), key=lambda state: state.depth):
        if any(rule for rule, _ in state.steps):
            distinct.setdefault(f"{state.rough_seconds:.1e}", state)
    states = sorted(distinct.values(), key=lambda state: state.rough_seconds)[:_FINALISTS]
    to_beat = (1 - _CLEAR_GAIN / 2) * _written_seconds(lifted, machine)
    for state in states:
        if state.rough_seconds < min(to_beat, _WITHIN * states[0].rough_seconds):
            yield state
            if state.depth < exploration.most_depth:
                yield from (state.after(move, machine) for move in moves.layouts(state.expression))


def chosen(
    result: Tensor, lifted: Lifted, exploration: Exploration, around: Surroundings
) -> tuple[State, Derivation] | None:
    """The finalist that is predicted to be fastest, if that is clearly faster than ``result`` as it is."""
    states = list(finalists(lifted, exploration))
    if not states:
        return None
    seconds, priced = around.pricing(result, lifted.inside), dict[State, float]()
    for state in states:
        if not priced or time.monotonic() < exploration.deadline:
            priced[state] = seconds(lower(state.expression, lifted.operands))
    best, before = min(priced, key=priced.__getitem__), seconds(result)
    gain = before - priced[best]
    if not gain > 0 or gain < _CLEAR_GAIN * around.pricer.seconds([result], lifted.operands):
        return None
    return best, _record(lifted, best, before, priced[best])


def _record(lifted: Lifted, state: State, before: float, after: float) -> Derivation:
    names = _names(lifted.operands)
    start = formulas(lifted.written[0], names)
    if len(lifted.written) > 1:
        lines = [formula(piece.stages[0], f"P{k}", "", names) for k, piece in enumerate(lifted.written, 1)]
        start = "\n".join([*lines, f"{RESULT} = these {len(lines)} pieces, joined"])
    steps = list[Step]()
    for rule, expression in state.steps:
        if steps and rule in ("", steps[-1].rule):
            steps[-1] = Step(steps[-1].rule, formulas(expression, names))
        elif rule:
            steps.append(Step(rule, formulas(expression, names)))
    steps[-1] = replace(steps[-1], seconds=after)
    product = min(lifted.inside, key=lambda tensor: (tensor.ndim - len(tensor.domain), tensor.origin))
    return Derivation(product.origin, start, tuple(steps), before, after)


def _names(operands: Sequence[Tensor]) -> list[str]:
    """An input goes by its own name, unless that could be taken for an iterator."""
    given = [tensor.origin if tensor.definition is None else "" for tensor in operands]
    given = [name.upper() if len(name) == 1 else name for name in given]
    return [name if name and given.count(name) == 1 else f"X{k}" for k, name in enumerate(given, 1)]

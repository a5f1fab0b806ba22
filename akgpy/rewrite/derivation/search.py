"""The search: a beam over opening moves, each judged by where the closing moves lead from it."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, get_args

from akgpy.rewrite.derivation import moves
from akgpy.rewrite.derivation.distance import rough_seconds
from akgpy.rewrite.derivation.fingerprints import Seen
from akgpy.rewrite.derivation.moves import Move
from akgpy.rewrite.derivation.stages import Expression
from akgpy.rewrite.derivation.tightening import tidied
from akgpy.tiling.machine import Machine

Stop = Literal["seconds", "nodes", "depth"]
STOPS: tuple[Stop, ...] = get_args(Stop)

_BEAM = 10
_PATIENCE = 2  # rounds without a better state, after which the search ends
_BETTER = 0.98


@dataclass(frozen=True, slots=True, eq=False)
class State:
    expression: Expression
    steps: Move  # from the start
    depth: int  # its moves; tidying after them is free
    rough_seconds: float

    def after(self, move: Move, machine: Machine) -> State:
        steps = (*self.steps, *move, *tidied(move[-1][1] if move else self.expression))
        expression = steps[-1][1] if steps else self.expression
        return State(expression, steps, self.depth + bool(move), rough_seconds(expression, machine))


@dataclass
class Exploration:
    """``states`` has all that were visited, in the order of their visits."""

    machine: Machine
    most_depth: int
    most_states: int
    deadline: float  # on ``time.monotonic``
    states: dict[Expression, State] = field(default_factory=dict)
    stopped_by: Stop | None = None
    _seen: Seen = field(default_factory=Seen)
    _ends: dict[State, State] = field(default_factory=dict)

    def run(self, expression: Expression, steps: Move = ()) -> None:
        """``steps`` led to the expression, as one move."""
        start = self._visited(State(expression, (), 0, 0).after(steps, self.machine))
        lanes, closed = self.machine.lanes(expression.dtype.itemsize), self._closed(start)
        beam, best, idle = list(dict.fromkeys((start, closed))), closed.rough_seconds, 0
        expanded = set[State]()
        while beam and idle < _PATIENCE:
            opened = (
                new for state in beam for new in self._next(state, moves.opening(state.expression, lanes))
            )
            expanded.update(beam)
            promise = {}
            for state in opened:
                closed = self._closed(state)
                promise[state] = promise[closed] = closed.rough_seconds
            beam = sorted((state for state in promise if state not in expanded), key=promise.__getitem__)[
                :_BEAM
            ]
            least = min(promise.values(), default=best)
            best, idle = min(best, least), 0 if least < _BETTER * best else idle + 1

    def _closed(self, state: State) -> State:
        """Where the best closing move leads, again and again while that gains."""
        if state not in self._ends:
            options = self._next(state, moves.closing(state.expression))
            best = min(options, key=lambda new: new.rough_seconds, default=state)
            self._ends[state] = self._closed(best) if best.rough_seconds < state.rough_seconds else state
        return self._ends[state]

    def _visited(self, state: State) -> State:
        """The first state with such an expression."""
        return self.states.setdefault(self._seen.first(state.expression), state)

    def _next(self, state: State, options: Iterable[Move]) -> Iterator[State]:
        """The states that the moves lead to, while the budgets last."""
        for move in options:
            if time.monotonic() >= self.deadline:
                self.stopped_by = "seconds"
            elif len(self.states) >= self.most_states:
                self.stopped_by = "nodes"
            elif state.depth >= self.most_depth:
                self.stopped_by = self.stopped_by or "depth"
            else:
                yield self._visited(state.after(move, self.machine))
                continue
            return

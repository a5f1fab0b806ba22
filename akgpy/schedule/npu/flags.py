"""Puts in the flags that order the pipes: one for each dependence between two of them that no others imply.

Each loop's body is ordered by itself, with an inner loop as one step that uses several pipes. A step depends
on earlier ones of its trip, and on later ones of the last trip that used the same copy of a buffer. The flag
of such a *carried* dependence is set ahead, once for each trip that has no trip to wait for, and is taken
back at the end. So no flag is conditional, and none is left set.
"""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from akgpy.ir.affine import Iter
from akgpy.ir.graph import Tensor
from akgpy.schedule.npu.instructions import Flag, Loop, Pipe, Signal, Step, buffers, instructions

_NEVER = -(1 << 62)


class _Use(NamedTuple):
    storage: Hashable
    pipe: Pipe
    writes: bool
    turn: Iter | None
    is_reused: bool


def with_flags(steps: Sequence[Step], aliases: Mapping[Tensor, Tensor]) -> tuple[Step, ...]:
    """``aliases`` gives one tensor for all that lie in the same memory."""
    ordering = _Ordering(aliases)
    body = ordering.ordered(steps, None)
    sets, waits = ([Signal(flag, waits) for flag in ordering.ahead] for waits in (False, True))
    return (*sets, *body, *waits)


class _Ordering:
    def __init__(self, aliases: Mapping[Tensor, Tensor]) -> None:
        self.aliases, self.numbers = aliases, itertools.count()
        self.ahead: list[Flag] = []

    def _uses(self, step: Step) -> Iterator[_Use]:
        for work in instructions([step]):
            assert not isinstance(work, Signal)
            for k, buffer in enumerate(buffers(work)):
                storage = self.aliases.get(buffer.tensor) if buffer.tensor else None
                if storage or buffer.is_reused:
                    yield _Use(storage or buffer, work.pipe, k == 0, buffer.turn, buffer.is_reused)

    def ordered(self, steps: Sequence[Step], loop: Loop | None) -> list[Step]:
        """Step ``k`` of the trip ``d`` trips ago has the time ``k - d * len(steps)``."""
        uses = [list(dict.fromkeys(self._uses(step))) for step in steps]
        users: dict[Hashable, list[tuple[int, _Use]]] = defaultdict(list)
        for k, own in enumerate(uses):
            for use in own:
                users[use.storage].append((k, use))

        known: dict[Pipe, dict[Pipe, int]] = defaultdict(dict)  # the latest time of each pipe that it follows
        known_at: dict[tuple[int, Pipe], dict[Pipe, int]] = {}
        waits, sets = (defaultdict[int, list[Step]](list) for _ in range(2))
        for k, own in enumerate(uses):
            needs: dict[tuple[int, Pipe, Pipe], None] = {}
            for use in own:
                for at, other in users[use.storage]:
                    if other.pipe == use.pipe or at == k or not (use.writes or other.writes):
                        continue
                    if at < k:
                        needs[at, other.pipe, use.pipe] = None
                    elif loop and use.is_reused:
                        trips = use.turn.extent if use.turn and use.turn == loop.turn else 1
                        needs[at - trips * len(steps), other.pipe, use.pipe] = None
            for time, source, target in sorted(needs, reverse=True):
                if known[target].get(source, _NEVER) < time:
                    flag, (trips, at) = Flag(next(self.numbers), source, target), divmod(time, len(steps))
                    waits[k].append(Signal(flag, waits=True))
                    sets[at].append(Signal(flag, waits=False))
                    self.ahead += [flag] * -trips
                    for pipe, latest in (known_at.get((time, source), {}) | {source: time}).items():
                        known[target][pipe] = max(latest, known[target].get(pipe, _NEVER))
            known_at |= {(k, use.pipe): dict(known[use.pipe]) for use in own}

        done: list[Step] = []
        for k, step in enumerate(steps):
            inner = step._replace(body=tuple(self.ordered(step.body, step))) if isinstance(step, Loop) else step
            done += [*waits[k], inner, *sets[k]]
        return done

"""Builds a graph at other values of its symbols: near those of a call, and at the capacity."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from akgpy.ir.graph import Graph
from akgpy.ranges.outline import Outline

Values = Mapping[str, int]
Limits = Mapping[str, tuple[int, int | None]]

_LEAST_CAPACITY, _GROWTH = 1024, 4  # of a symbol without a limit
_NO_LIMIT = 2**31  # a limit from here on only says what fits an integer
# Of the largest tensor at the capacity. Memory past the live extents is reserved, but never touched.
_MOST_BYTES, _MOST_BYTES_AT_LIMITS = 1 << 30, 1 << 32


class _Direction(NamedTuple):
    """Symbols of one value that can change together by multiples of ``step``."""

    names: tuple[str, ...]
    value: int
    step: int
    limit: int | None
    powers: list[float]  # with which each tensor grows


def samples(build: Callable[[Values], Graph], limits: Limits, values: Values, first: Outline) -> list[Outline]:
    """Outlines of the form of ``first``, which is that of ``values``. A symbol below 2 keeps its value."""
    sampler = _Sampler(build, limits, values, first)
    directions: list[_Direction] = []
    free = [name for name, value in values.items() if value > 1]
    while free:
        found = sampler.direction(free)
        directions += [found] if found else []
        free = [name for name in free[1:] if not found or name not in found.names]
    reached = dict(values)
    for direction, wanted in zip(directions, _capacities(directions, first), strict=True):
        for value in _attempts(direction, wanted):
            if sampler.sample(changed := reached | dict.fromkeys(direction.names, value)):
                reached = changed
                break
    return sampler.found


class _Sampler:
    def __init__(
        self, build: Callable[[Values], Graph], limits: Limits, values: Values, first: Outline
    ) -> None:
        self.build, self.limits, self.values, self.found = build, limits, dict(values), [first]

    def sample(self, values: Values) -> Outline | None:
        for name, (least, most) in self.limits.items():
            if values[name] < least or (most is not None and values[name] > most):
                return None
        try:
            outline = Outline(self.build(values))
        except Exception:  # nobody has promised that there is a graph for these values
            return None
        if outline.form != self.found[0].form:
            return None
        self.found.append(outline)
        return outline

    def direction(self, free: list[str]) -> _Direction | None:
        """For the first of the symbols: alone, or else with all that are equal to it."""
        value = self.values[free[0]]
        groups = dict.fromkeys([(free[0],), tuple(name for name in free if self.values[name] == value)])
        for step in dict.fromkeys([1, 2, *(1 << k for k in range((value & -value).bit_length())), value]):
            for names in groups:
                for other in (value + step, value - step):
                    if other > 1 and (outline := self.sample(self.values | dict.fromkeys(names, other))):
                        sizes = zip(self.found[0].nbytes, outline.nbytes, strict=True)
                        powers = [math.log(b / a, other / value) if a and b else 0 for a, b in sizes]
                        ends = [
                            most for name in names if (most := self.limits[name][1] or _NO_LIMIT) < _NO_LIMIT
                        ]
                        return _Direction(names, value, step, min(ends, default=None), powers)
        return None


def _capacities(directions: list[_Direction], first: Outline) -> list[int]:
    """While a tensor would be too large, the one that has grown most is halved."""
    wanted = [d.limit or max(_LEAST_CAPACITY, _GROWTH * d.value) for d in directions]

    def excess(k: int) -> float:
        """Of the tensors that grow along one direction."""
        growth = [(n / d.value, d.powers) for n, d in zip(wanted, directions, strict=True)]
        sizes = (
            nbytes * math.prod(ratio ** powers[t] for ratio, powers in growth)
            for t, nbytes in enumerate(first.nbytes)
            if directions[k].powers[t] > 0
        )
        return max(sizes, default=0) / (_MOST_BYTES_AT_LIMITS if directions[k].limit else _MOST_BYTES)

    while large := [k for k, d in enumerate(directions) if wanted[k] >= 4 * d.value and excess(k) > 1]:
        wanted[max(large, key=lambda k: (not directions[k].limit, wanted[k] / directions[k].value))] //= 2
    return wanted


def _attempts(direction: _Direction, wanted: int) -> Iterator[int]:
    """Also just below each, since a round number may give a graph of another form."""
    _, value, step, *_ = direction
    while wanted > value + step:
        top = wanted - (wanted - value) % step
        yield from (n for n in (top, top - step) if n > value)
        wanted //= 2

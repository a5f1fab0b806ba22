"""Improving a choice by integer programs, of a size that the solver can finish.

Its bounds grow weaker with each layer of a graph and each round of rules, until it finds nothing in the time
that it has. So it first sees the oldest nodes, in a window of classes that slides along the choice. The nodes
double with each pass, and then the window does, until it sees the whole e-graph.
"""

import time
from collections.abc import Collection

from akgpy.rewrite.saturation.extraction import Choice, Extractor, Option, Options, cost_of, needed

_FIRST_WINDOW = 12  # classes that cost something
_FIRST_NODES = 100
_PATIENCE = 0.25  # the share of the time that is left which one window may take


def refined(options: Options, roots: Collection[int], start: Choice, deadline: float) -> tuple[Choice, bool]:
    """The best choice found, and whether it is proved the best of all."""
    nodes = sorted(option.node for own in options.values() for option in own)
    best, count, width = start, _FIRST_NODES + 2 * len(start), _FIRST_WINDOW
    while (seconds := deadline - time.monotonic()) > 0:
        if count >= len(nodes) and width >= len(_paid(best)):
            found, is_proved = Extractor(options, roots).optimal(seconds)
            return min(best, found or best, key=cost_of), is_proved
        allowed = {*nodes[:count], *(option.node for option in best.values())}
        some = {home: [option for option in own if option.node in allowed] for home, own in options.items()}
        first = 0
        while (window := _paid(best)[first : first + width]) and (seconds := deadline - time.monotonic()) > 0:
            best = min(
                best, _within(window[0], window[-1], some, roots, best, seconds * _PATIENCE), key=cost_of
            )
            first += width // 2 if len(window) == width else len(best)
        count, width = (2 * count, width) if count < len(nodes) else (count, 2 * width)
    return best, False


def _paid(choice: Choice) -> list[int]:
    return [home for home, option in choice.items() if option.cost]


def _within(
    first: int, last: int, options: Options, roots: Collection[int], start: Choice, seconds: float
) -> Choice:
    """What precedes the window is there for nothing. What follows stays, and may be read only if free."""
    order = list(start)
    begin, end = order.index(first), order.index(last) + 1
    given = {home: [Option(start[home].node, frozenset(), 0)] for home in order[:begin]}
    later = {home: [] if start[home].cost else [start[home]] for home in order[end:]}
    wanted = set(roots).union(*(start[home].operands for home in later))
    found, _ = Extractor({**options, **given, **later}, [x for x in order[begin:end] if x in wanted]).optimal(
        seconds
    )
    return needed(start | {home: x for home, x in (found or {}).items() if home not in given}, roots)

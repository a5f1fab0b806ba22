"""Main memory and its caches, whose bandwidth the running copies share."""

import heapq
import math
from collections import OrderedDict
from collections.abc import Sequence

from akgpy.hwmodels import Memory


class Traffic:
    """A copy is served by the innermost level that holds its window, and passes those further in.

    Where the copies that pass a level ask for more than its bandwidth, all are slowed by the same factor. So
    each level has a clock of its own, on which the copies that it serves run at their full rate.
    """

    def __init__(self, levels: Sequence[Memory], instances: Sequence[int]) -> None:
        self.levels, self.now = levels, 0.0
        self._bandwidths = [level.bandwidth * count for level, count in zip(levels, instances, strict=True)]
        self._room = [float(level.capacity * count) for level, count in zip(levels, instances, strict=True)]
        self._held = [OrderedDict[int, float]() for _ in levels]
        self._running: list[list[tuple[float, int, float]]] = [[] for _ in levels]  # end, lane, rate
        self._asked, self._clocks, self._paces = [0.0] * len(levels), [0.0] * len(levels), [1.0] * len(levels)
        self._ports = [min(level.port_bandwidth for level in levels[k:]) for k in range(len(levels))]
        self.main_bytes = 0.0
        self._windows: dict[int, int] = {}  # of each lane's copy
        self._fetching: dict[int, list[int]] = {}  # the lane that brings a window, and those that wait for it
        self._arrivals: dict[int, float] = {}

    def start(self, lane: int, window: int, nbytes: float, rate: float, resident: float) -> None:
        """``resident`` is the size of a tensor that was just written, and infinite for any other."""
        level = 0
        for k in range(1, len(self.levels)):
            held = self._held[k]
            if window in held:
                held.move_to_end(window)
                level = k
            elif resident <= self.levels[k].capacity:
                level = k
            else:
                held[window] = nbytes
                self._room[k] -= nbytes
                while self._room[k] < 0:
                    self._room[k] += held.popitem(last=False)[1]
        self._windows[lane] = window
        if level == 0 and self.levels[1:]:
            self._fetching.setdefault(window, [lane])
        rate = min(rate, self._ports[level])
        self.main_bytes += nbytes * (level == 0)
        heapq.heappush(self._running[level], (self._clocks[level] + nbytes / rate, lane, rate))
        self._asked[level] += rate
        self._set_paces()

    def _set_paces(self) -> None:
        passing = 0.0  # what the levels further out serve
        for k, asked in enumerate(self._asked):
            passing += asked
            self._paces[k] = self._bandwidths[k] / passing if passing > self._bandwidths[k] else 1.0
        for k in range(len(self._paces) - 2, -1, -1):
            self._paces[k] = min(self._paces[k], self._paces[k + 1])

    def next_end(self) -> tuple[float, int]:
        """When the next copy ends, and at which level."""
        best = math.inf, 0
        for k, running in enumerate(self._running):
            if running and (end := self.now + (running[0][0] - self._clocks[k]) / self._paces[k]) < best[0]:
                best = end, k
        return best

    def advance(self, time: float) -> None:
        if time > self.now:
            for k, pace in enumerate(self._paces):
                self._clocks[k] += (time - self.now) * pace
            self.now = time

    def finish(self, level: int) -> tuple[list[int], float]:
        """The lanes that are free again, and when their data arrive.

        A cache cannot pass a window on before it has got it, so such a copy ends with the one that brings it.
        """
        _, lane, rate = heapq.heappop(self._running[level])
        self._asked[level] = self._asked[level] - rate if self._running[level] else 0.0
        self._set_paces()
        window, arrival = self._windows[lane], self.now + self.levels[level].latency
        if window not in self._fetching:
            return [lane], max(arrival, self._arrivals.get(window, 0.0))
        if self._fetching[window][0] != lane:
            self._fetching[window].append(lane)
            return [], arrival
        self._arrivals[window] = arrival
        return self._fetching.pop(window), arrival

"""Steps through the instructions of all cores, to find when each runs.

A *lane* is one pipe of one core. It runs ahead by itself until it waits for a flag that is not yet set, or
comes to a copy with main memory. Those start and end in the order of time, since they slow each other down.
A copy or a product frees its pipe before its latency is over, but no flag is set until then.
"""

import heapq
import math
from collections import defaultdict, deque
from typing import NamedTuple

import numpy as np

from akgpy.ir.dtypes import Array
from akgpy.runtime.npu import costs
from akgpy.runtime.npu.chip import Chip
from akgpy.runtime.npu.stream import Fault, Stream
from akgpy.runtime.npu.traffic import Traffic
from akgpy.schedule.npu.instructions import Copy, Pipe, Signal

_FIXED, _SHARED, _SET, _WAIT = range(4)
_MIXER = 0x9E3779B97F4A7C15 >> 1


class Timed(NamedTuple):
    """Of one nest. A span is a copy with main memory, or a run of other instructions with no flag between."""

    seconds: float
    main_bytes: float
    pipes: list[Pipe]
    spans: Array  # core, pipe, start, end, first instruction, count of instructions


class Timing:
    def __init__(self, stream: Stream, chip: Chip) -> None:
        code, numbers = stream.code, stream.rows[:, 0]
        self.chip, self.pipes = chip, list(dict.fromkeys(x.pipe for x in code.instructions))
        self.levels = chip.levels_above(next(x.memory for x in code.buffers if not x.tensor))
        self._price(stream)
        signals = [x.flag.number if isinstance(x, Signal) else 0 for x in code.instructions]
        cores = np.repeat(np.arange(code.core.extent), np.diff([0, *stream.ends]))
        self.flags = cores * (max(signals) + 1) + np.array(signals)[numbers]
        self.lanes = (
            cores * len(self.pipes) + np.array([self.pipes.index(x.pipe) for x in code.instructions])[numbers]
        )
        self.numbers = numbers

    def _price(self, stream: Stream) -> None:
        instructions, count = stream.code.instructions, len(stream.rows)
        kinds = [(_WAIT if x.waits else _SET) if isinstance(x, Signal) else _FIXED for x in instructions]
        self.kinds, self.windows = np.array(kinds)[stream.rows[:, 0]], np.zeros(count, np.int64)
        self.amounts, self.latencies = np.zeros(count), np.zeros(count)  # seconds, or bytes of a shared copy
        self.rates, self.residents = np.full(len(instructions), math.inf), np.full(len(instructions), math.inf)
        written = {x.target.buffer.tensor for x in instructions if isinstance(x, Copy)}
        for work, at, issued in stream.by_instruction():
            if not isinstance(work, Copy):
                self.amounts[at], self.latencies[at] = costs.of_unit(work, issued, self.chip)
                continue
            path, number = (
                self.chip.paths[work.source.buffer.memory, work.target.buffer.memory],
                stream.rows[at[0], 0],
            )
            self.latencies[at] = path.latency
            if not (tensor := work.target.buffer.tensor or work.source.buffer.tensor):
                self.amounts[at] = costs.on_chip_bytes(work, issued, self.chip) / path.bandwidth
                continue
            self.kinds[at], self.rates[number] = _SHARED, path.bandwidth
            self.amounts[at] = costs.main_bytes(work, issued, self.chip, self.levels[-1].alignment)
            if work.source.buffer.tensor and tensor in written:
                self.residents[number] = tensor.nbytes
            window = at * (work.index is not None) * len(instructions) + number  # a loaded place is always new
            for part in (*issued.shape, issued.numbers[work.source.buffer.tensor is not None][0]):
                window = window * _MIXER + part
            self.windows[at] = window

    def least_seconds(self) -> float:
        """No run is shorter: the busiest lane at its full rate."""
        rates = np.minimum(self.rates, self.levels[-1].port_bandwidth)[self.numbers]
        return float(
            np.bincount(self.lanes, np.where(self.kinds == _SHARED, self.amounts / rates, self.amounts)).max()
        )

    def run(self) -> Timed:
        order = np.argsort(self.lanes, kind="stable")
        lanes, kinds = self.lanes[order], self.kinds[order]
        continues = (kinds[1:] == _FIXED) & (kinds[:-1] == _FIXED) & (lanes[1:] == lanes[:-1])
        firsts = np.flatnonzero(np.concatenate([[True], ~continues]))
        rows, counts = order[firsts], np.diff([*firsts, len(order)])
        amounts = np.add.reduceat(self.amounts[order], firsts)
        starts, ends, seconds, main_bytes = self._step(rows, amounts.tolist())
        busy = self.kinds[rows] <= _SHARED
        columns = *np.divmod(self.lanes[rows], len(self.pipes)), starts, ends, self.numbers[rows], counts
        return Timed(seconds, main_bytes, self.pipes, np.stack(columns, 1)[busy])

    def _step(self, rows: Array, amounts: list[float]) -> tuple[list[float], list[float], float, float]:
        kinds, flags, latencies, windows = (
            x[rows].tolist() for x in (self.kinds, self.flags, self.latencies, self.windows)
        )
        rates, residents = (x[self.numbers[rows]].tolist() for x in (self.rates, self.residents))
        bounds = np.searchsorted(self.lanes[rows], np.arange(self.lanes.max() + 2)).tolist()
        at, stop = bounds[:-1], bounds[1:]
        free, done = (
            [0.0] * len(at),
            [0.0] * len(at),
        )  # when a lane can start more, and when all so far has arrived
        starts, ends = [0.0] * len(rows), [0.0] * len(rows)
        sets: dict[int, deque[float]] = defaultdict(deque)
        waiting: dict[int, int] = {}
        copies: list[tuple[float, int]] = []
        ready = list(range(len(at)))
        traffic = Traffic(self.levels, [self.chip.instances(level.name) for level in self.levels])
        while True:
            while ready:
                lane = ready.pop()
                k, time = at[lane], free[lane]
                while k < stop[lane]:
                    kind = kinds[k]
                    if kind == _WAIT:
                        if not (queue := sets[flags[k]]):
                            waiting[flags[k]] = lane
                            break
                        time = max(time, queue.popleft())
                    elif kind == _SET:
                        sets[flags[k]].append(max(time, done[lane]))
                        if flags[k] in waiting:
                            ready.append(waiting.pop(flags[k]))
                    elif kind == _FIXED:
                        starts[k] = time
                        ends[k] = time = time + amounts[k]
                        done[lane] = time + latencies[k]
                    else:
                        heapq.heappush(copies, (time, lane))
                        break
                    k += 1
                at[lane], free[lane] = k, time

            end, level = traffic.next_end()
            if copies and copies[0][0] < end:
                time, lane = heapq.heappop(copies)
                traffic.advance(time)
                starts[k := at[lane]] = time
                traffic.start(lane, windows[k], amounts[k], rates[k], residents[k])
            elif end < math.inf:
                traffic.advance(end)
                freed, arrival = traffic.finish(level)
                ready += freed
                for lane in freed:
                    ends[k := at[lane]] = free[lane] = traffic.now
                    done[lane] = max(done[lane], arrival, traffic.now + latencies[k])
                    at[lane] += 1
            elif waiting:
                raise Fault("missing flag: a pipe waits for a flag that is never set")
            else:
                return starts, ends, max(*done, *free), traffic.main_bytes

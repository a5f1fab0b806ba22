"""When each pipe of each core was busy during one kernel. All of it is simulated."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from akgpy.runtime.npu import rules
from akgpy.runtime.npu.chip import Chip
from akgpy.runtime.npu.stream import Stream
from akgpy.runtime.npu.timing import Timed, Timing
from akgpy.schedule.npu.instructions import CoreCode, Signal
from akgpy.schedule.npu.kernels import PipedKernel
from akgpy.schedule.npu.listing import mnemonic
from akgpy.writing import write_text


@dataclass(frozen=True, slots=True)
class Span:
    """Times are in cycles."""

    core: int
    pipe: str
    start: float
    end: float
    name: str


class Timeline:
    """A cycle is one of the tree's fastest unit. The count starts after the kernel's first launch."""

    def __init__(self, kernel: PipedKernel, chip: Chip) -> None:
        self._chip, self._nests, seconds = chip, list[tuple[float, CoreCode, Timed]](), 0.0
        for number, launch in enumerate(kernel.launches):
            seconds += chip.hardware.launch * (number > 0)
            for stage in launch:
                rules.check(stream := Stream(stage.code), chip)
                self._nests.append((seconds, stage.code, timed := Timing(stream, chip).run()))
                seconds += timed.seconds
        self.clock = chip.clock  # cycles per second
        self.cycles = round(seconds * chip.clock)
        self.seconds = seconds + chip.hardware.launch  # with that launch, as in a plan's prediction
        self.main_bytes = round(sum(timed.main_bytes for _, _, timed in self._nests))

    def spans(self, cores: Sequence[int] | None = None) -> Iterator[Span]:
        clock = self._chip.clock
        for offset, code, timed in self._nests:
            for core, pipe, start, end, number, count in timed.spans.tolist():
                if cores is None or core in cores:
                    first = code.instructions[int(number)]
                    assert not isinstance(first, Signal)
                    name = f"{mnemonic(first)} {first.target.buffer.name}" + f" and {count - 1:.0f} more" * (
                        count > 1
                    )
                    yield Span(
                        int(core),
                        str(timed.pipes[int(pipe)]),
                        (offset + start) * clock,
                        (offset + end) * clock,
                        name,
                    )

    @property
    def busy(self) -> dict[str, int]:
        """For each pipe, the cycles in which it is busy on the core where those are most."""
        totals: dict[tuple[str, int], float] = defaultdict(float)
        for _, _, timed in self._nests:
            for core, pipe, start, end, *_ in timed.spans.tolist():
                totals[str(timed.pipes[int(pipe)]), core] += (end - start) * self._chip.clock
        found: dict[str, int] = {}
        for (name, _), cycles in totals.items():
            found[name] = max(found.get(name, 0), round(cycles))
        return found

    def to_dict(self) -> dict[str, Any]:
        """In Chrome's trace format."""
        return chrome_trace([self])

    def save(self, path: str | os.PathLike[str]) -> None:
        write_text(os.fspath(path), json.dumps(self.to_dict()))

    def __str__(self) -> str:
        shares = (f"{pipe} {cycles / max(1, self.cycles):.0%}" for pipe, cycles in self.busy.items())
        return f"{self.cycles:,} simulated cycles; busy: {', '.join(shares)}"


def chrome_trace(timelines: Sequence[Timeline]) -> dict[str, Any]:
    """Kernel after kernel, each after its launch. A core is a process, and a pipe a thread."""
    events, threads, lanes, now = list[dict[str, Any]](), dict[str, int](), dict[tuple[int, str], None](), 0.0
    for timeline in timelines:
        now += timeline.seconds
        first = now - timeline.cycles / timeline.clock
        for span in timeline.spans():
            lanes[span.core, span.pipe] = None
            start, length = first + span.start / timeline.clock, (span.end - span.start) / timeline.clock
            place = {"pid": span.core, "tid": threads.setdefault(span.pipe, len(threads))}
            events.append({"name": span.name, "ph": "X", **place, "ts": start * 1e6, "dur": length * 1e6})
    names = [("process_name", core, 0, f"core {core}") for core in sorted({core for core, _ in lanes})]
    names += [("thread_name", core, threads[pipe], pipe) for core, pipe in lanes]
    heads = [
        {"name": key, "ph": "M", "pid": pid, "tid": tid, "args": {"name": x}} for key, pid, tid, x in names
    ]
    return {
        "traceEvents": heads + events,
        "displayTimeUnit": "ns",
        "otherData": {"times": "simulated, uncalibrated"},
    }

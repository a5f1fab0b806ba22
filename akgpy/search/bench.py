"""Builds, checks and times candidates. It runs as a process of its own, which a candidate may take down.

A candidate's time counts only as a share of the analytic plan's. The two take short turns on the same memory,
so a busy spell of the machine slows both.
"""

import functools
import math
import os
import pickle
import queue
import statistics
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from akgpy.backends import Compiler, Request
from akgpy.errors import AkgError
from akgpy.fusion.inlining import Given
from akgpy.fusion.layouts import Layout
from akgpy.fusion.precedents import Precedents
from akgpy.fusion.steering import Steering
from akgpy.fusion.workloads import Workload
from akgpy.ir import checking, dtypes, pickling
from akgpy.ir.dtypes import INT64, Array
from akgpy.ir.graph import Tensor, row_major
from akgpy.ir.samples import sample_inputs
from akgpy.runtime import allocator
from akgpy.runtime.database import Status
from akgpy.runtime.program import failure
from akgpy.runtime.threads import run_on_cores

_TURN = 3e-3  # seconds, or one call
_ROUNDS, _HOPELESS = 7, 1.3  # a candidate that is so much slower in two rounds gets no more
_SETS, _ROUNDS_IN_A_SET = 3, 9  # of a confirmation; each set has other memory
_LEAST_ARENA = 1 << 28  # a candidate may take this much, or four times what the analytic plan takes
_ROUNDINGS = 64


class Subject(NamedTuple):
    """A workload as it is sent."""

    graph: bytes
    given: Given
    is_whole: bool
    compiler: Compiler
    values: Mapping[int, Array]  # of the inputs that must not be random

    @staticmethod
    def of(workload: Workload, compiler: Compiler, values: Mapping[int, Array]) -> "Subject":
        return Subject(pickling.dumps(workload.graph), workload.given, workload.is_whole, compiler, values)


class Result(NamedTuple):
    status: Status
    shares: Sequence[float] = ()  # of each round
    seconds: float | None = None  # of the analytic plan
    note: str = ""

    @property
    def share(self) -> float | None:
        return statistics.median(self.shares) if self.shares else None


class Bench:
    def __init__(self, subject: Subject) -> None:
        self._workload = Workload(pickling.loads(subject.graph), subject.given, subject.is_whole)
        self._compiler, self._known, graph = subject.compiler, Precedents(), self._workload.graph
        self._samples = [subject.values.get(k, x) for k, x in enumerate(sample_inputs(graph))]
        self._written = [graph.inputs.index(old) for old, _ in graph.updates]
        self._allocate()
        self._analytic = self._built(Steering())
        self._wanted = [x.copy() for x in self._results(self._analytic)]

    def _allocate(self) -> None:
        graph, layouts = self._workload.graph, self._workload.given.layouts
        self._arguments = [_laid_out(t, layouts.get(k)) for k, t in enumerate(graph.inputs + graph.outputs)]
        self._arena = np.empty(0, INT64)
        self._refill(range(len(graph.inputs)))

    def _refill(self, inputs: Sequence[int]) -> None:
        for k in inputs:
            self._arguments[k][1][...] = self._samples[k]

    def _built(self, steering: Steering) -> Any:
        plan = self._workload.plan(self._compiler.machine, steering, self._known)
        return self._compiler.stages(Request(self._workload.graph, self._compiler, planned=plan))

    def _call(self, stages: Any) -> Callable[[], int]:
        """With its constants packed."""
        executable, needs = stages.executable, stages.executable.needs
        if self._arena.nbytes < needs.arena_bytes:
            self._arena = allocator.empty((needs.arena_bytes // INT64.itemsize,), INT64)
        arrays = [executable.export(block) for block, _ in self._arguments] + [*needs.constants]
        arrays += [allocator.empty((needs.kept_bytes // INT64.itemsize,), INT64)] * bool(needs.kept_bytes)
        arrays += [self._arena[: needs.arena_bytes // INT64.itemsize]] * bool(needs.arena_bytes)

        def entry(function: Callable[..., int]) -> Callable[[], int]:
            if needs.cores == 1:
                return functools.partial(function, *arrays)
            return functools.partial(run_on_cores, function, arrays, needs.cores)

        if executable.setup:
            entry(executable.setup)()
        return entry(executable.main)

    def _results(self, stages: Any) -> list[Array]:
        """Outputs start with all their bits set, so that an element shows which is never written."""
        self._refill(self._written)
        outputs = self._arguments[len(self._samples) :]
        for block, _ in outputs:
            block.view(np.uint8).fill(255)
        if failed := self._call(stages)():
            complaint = failure(stages.checks[failed - 1], self._arena[0])
            raise AkgError(f"{complaint}; give tune inputs= on which the graph runs")
        return [view for _, view in (*outputs, *(self._arguments[k] for k in self._written))]

    def measure(self, steering: Steering, *, confirming: bool) -> Result:
        stages = self._built(steering)
        if stages.demand.nbytes > max(_LEAST_ARENA, 4 * self._analytic.demand.nbytes):
            return Result("failed", note=f"it needs {stages.demand.nbytes:,} bytes")
        results = self._results(stages)
        is_near = all(map(_is_near, results, self._wanted))
        if not is_near and (complaint := checking.mismatch(self._workload.graph, self._samples, results)):
            return Result("wrong", note=complaint)
        if self._compiler.simulate:
            own, analytic = (sum(k.timeline.seconds for k in x.kernels) for x in (stages, self._analytic))
            return Result("timed", [own / analytic], analytic)
        rounds: list[tuple[float, float]] = []
        for _ in range(_SETS if confirming else 1):
            if confirming:
                held = self._arguments, self._arena  # or the allocator would hand the same pages out again
                self._allocate()
                del held
            self._call(stages)  # the arena grows first, so that both get the same
            calls = self._call(self._analytic), self._call(stages)
            for k in range(_ROUNDS_IN_A_SET if confirming else _ROUNDS):
                first, second = map(self._turn, calls[:: -1 if k % 2 else 1])
                rounds.append((second, first) if k % 2 else (first, second))
                if not confirming and k == 1 and all(own > _HOPELESS * analytic for analytic, own in rounds):
                    break
        return Result(
            "timed", [own / analytic for analytic, own in rounds], statistics.median(x for x, _ in rounds)
        )

    def _turn(self, call: Callable[[], int]) -> float:
        """The median of some calls, but for the first, which finds the caches full of the other's data."""
        self._refill(self._written)
        times = [time.perf_counter()]
        while len(times) < 2 or (
            times[-1] - times[0] < _TURN + (times[1] - times[0]) and times[1] - times[0] < 10 * _TURN
        ):
            call()
            times.append(time.perf_counter())
        return float(statistics.median(np.diff(times[len(times) > 2 :])))


def _laid_out(tensor: Tensor, layout: Layout | None) -> tuple[Array, Array]:
    """Memory for a tensor, and the tensor in it."""
    strides = layout.strides if layout else row_major(tensor.shape)
    reach = (
        1 + sum((n - 1) * stride for n, stride in zip(tensor.shape, strides, strict=True)) if tensor.size else 0
    )
    block = allocator.empty((max(reach, layout.room if layout else 0),), tensor.dtype)
    block.view(np.uint8).fill(0)
    return block, np.ndarray(
        tensor.shape, tensor.dtype, block, 0, [stride * block.itemsize for stride in strides]
    )


def _is_near(got: Array, wanted: Array) -> bool:
    """Enough to spare the interpreter, which has the last word."""
    if dtypes.kind(got.dtype) != "f":
        return np.array_equal(got, wanted)
    ours, theirs = (
        x.astype(dtypes.FLOAT32 if dtypes.is_half(x.dtype) else x.dtype, copy=False) for x in (got, wanted)
    )
    if np.array_equal(ours, theirs):
        return True
    share = (
        2.0**-7
        if got.dtype == dtypes.BFLOAT16
        else max(np.finfo(got.dtype).eps, _ROUNDINGS * np.finfo(ours.dtype).eps)
    )
    finite = np.abs(theirs[np.isfinite(theirs)])
    typical = float(finite.mean()) if finite.size else 0
    return math.isfinite(typical) and np.allclose(
        ours, theirs, float(share), float(share) * typical, equal_nan=True
    )


def serve() -> None:
    """Answers each message on standard input, and ends when that closes, whatever is running."""
    answers, messages = os.fdopen(os.dup(1), "wb"), queue.SimpleQueue[Any]()
    os.dup2(2, 1)
    threading.Thread(target=_listen, args=(sys.stdin.buffer, messages), daemon=True).start()
    bench = None
    while True:
        message = messages.get()
        try:
            if isinstance(message, Subject):
                bench = None  # its memory goes first
                bench, answer = Bench(message), Result("timed")
            else:
                assert bench is not None
                answer = bench.measure(message[0], confirming=message[1])
        except Exception as error:
            kind = "" if isinstance(error, AkgError) else f"{type(error).__name__}: "
            answer = Result("failed", note=f"{kind}{error}")
        pickle.dump(answer, answers)
        answers.flush()


def _listen(source: BinaryIO, messages: "queue.SimpleQueue[Any]") -> None:
    try:
        while True:
            messages.put(pickle.load(source))
    finally:
        os._exit(0)

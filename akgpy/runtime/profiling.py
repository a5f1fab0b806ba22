"""The time of each kernel, measured inside the calls of its program."""

import contextlib
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from akgpy import words

_MOST_NAMES = 6  # in a line of the table


@dataclass(frozen=True, eq=False)
class Timed:
    """A program's ``main`` that takes one more array, and reads the clock into it around each kernel."""

    name: str
    main: Callable[..., int]
    kernels: Sequence[tuple[tuple[str, ...], float]]  # the operators of each, and its predicted time


@dataclass(frozen=True)
class KernelTime:
    program: str
    kernel: int  # its place in ``program.kernels``
    operators: tuple[str, ...]
    calls: int
    seconds: float  # the median of the calls
    predicted_seconds: float


class Profile:
    def __init__(self) -> None:
        self._times: dict[Timed, list[Any]] = {}

    def call(self, timed: Timed, *arrays: Any) -> int:
        clock = np.zeros((len(timed.kernels) + 1, 2), np.int64)
        failed = timed.main(*arrays, clock)
        if not failed:
            self._times.setdefault(timed, []).append(np.diff(clock, axis=0) @ (1, 1e-9))
        return failed

    @property
    def kernels(self) -> list[KernelTime]:
        """The one that took longest in all comes first."""
        found = [
            KernelTime(timed.name, k, names, len(calls), float(statistics.median(x[k] for x in calls)), guess)
            for timed, calls in self._times.items()
            for k, (names, guess) in enumerate(timed.kernels)
        ]
        return sorted(found, key=lambda kernel: -kernel.seconds * kernel.calls)

    def __str__(self) -> str:
        kernels = self.kernels
        total = sum(kernel.seconds * kernel.calls for kernel in kernels) or 1
        rows = [("share", "time", "predicted", "calls", "kernel", "operators")]
        rows += [
            (
                f"{kernel.seconds * kernel.calls / total:5.1%}",
                words.duration(kernel.seconds),
                words.duration(kernel.predicted_seconds),
                str(kernel.calls),
                f"{kernel.kernel} of {kernel.program}",
                ", ".join(kernel.operators[:_MOST_NAMES]) + ", ..." * (len(kernel.operators) > _MOST_NAMES),
            )
            for kernel in kernels
        ]
        return "\n".join(words.columns(rows))


active: ContextVar[Profile | None] = ContextVar("profile", default=None)


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Times the kernels of all programs that this thread calls inside. Each is compiled once more for that."""
    token = active.set(found := Profile())
    try:
        yield found
    finally:
        active.reset(token)

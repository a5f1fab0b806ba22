"""A bar on the terminal while a long compilation runs. It leaves nothing behind, and a file gets none."""

import contextlib
import sys
import time
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from akgpy.words import printable

PATIENCE = 1.0  # seconds before a bar appears


class _Bar:
    def __init__(self, title: str) -> None:
        self.title, self.start = title, time.monotonic()
        self.display: Any = None
        self.totals: dict[str, int] = {}

    def show(self, stage: str, done: int, total: int) -> None:
        self.totals[stage] = max(total, self.totals.get(stage, 0))  # a smaller one is of a step inside
        if total < self.totals[stage] or time.monotonic() - self.start < PATIENCE:
            return
        if self.display is None:
            from rich import console, progress

            self.display = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.MofNCompleteColumn(),
                console=console.Console(stderr=True),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self.task = self.display.add_task("")
            self.display.start()
        words = f"akgpy is {stage} {printable(self.title)}"
        self.display.update(self.task, description=words, completed=done, total=total, refresh=True)


_bar: ContextVar[_Bar | None] = ContextVar("bar", default=None)


@contextlib.contextmanager
def shown(title: str) -> Iterator[None]:
    """The bar for all that ``report`` is told inside."""
    if _bar.get() or not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    token = _bar.set(bar := _Bar(title))
    try:
        yield
    finally:
        _bar.reset(token)
        if bar.display is not None:
            bar.display.stop()


def report(stage: str, done: int, total: int) -> None:
    if bar := _bar.get():
        bar.show(stage, done, total)

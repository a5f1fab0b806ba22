"""Makes a set of files on all cores.

Emitting TIR holds Python's lock, and TVM sets LLVM's options for a whole process, so threads cannot share
the work. Forked processes can, and need nothing sent to them. A fork of a process with threads may inherit
a held lock, so nothing waits for a worker: the caller makes whatever is still missing, and then ends them.
That also raises each error in the caller.
"""

import contextlib
import os
import signal
import sys
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path

from akgpy.hwmodels import usable_cores

Jobs = Mapping[Path, Callable[[Path], None]]  # each writes the file that it is given


def count() -> int:
    """Other systems' libraries do not survive a fork."""
    return usable_cores() if sys.platform == "linux" else 1


def make_files(jobs: Jobs, on_progress: Callable[[int], None]) -> None:
    """``on_progress`` is told how many of the files exist."""
    children = [child for _ in range(min(count(), len(jobs)) - 1) if (child := _forked(jobs))]
    try:
        for only_unclaimed in (True, False):
            for path, job in jobs.items():
                if not path.exists() and (_claim(path) or not only_unclaimed):
                    _make(path, job)
                    on_progress(sum(map(Path.exists, jobs)))
    finally:
        for child in children:
            with contextlib.suppress(OSError):
                if os.waitpid(child, os.WNOHANG) == (0, 0):
                    os.kill(child, signal.SIGKILL)
                    os.waitpid(child, 0)


def _forked(jobs: Jobs) -> int | None:
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            child = os.fork()
    except OSError:
        return None
    if child:
        return child
    try:
        for path, job in jobs.items():
            if _claim(path):
                _make(path, job)
    finally:
        os._exit(0)


def _claim(path: Path) -> bool:
    try:
        path.with_suffix(".claimed").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def _make(path: Path, job: Callable[[Path], None]) -> None:
    unfinished = path.with_stem(f"{path.stem}-{os.getpid()}")
    job(unfinished)
    unfinished.replace(path)

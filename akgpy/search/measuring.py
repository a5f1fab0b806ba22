"""Has candidates measured by a bench, here or on Dask's workers, and survives what they do to it."""

import contextlib
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

from akgpy.errors import AkgError
from akgpy.fusion.steering import Steering
from akgpy.search.bench import Result, Subject

COMMAND = (sys.executable, "-c", "from akgpy.search.bench import serve; serve()")
_STARTING = 600  # seconds to import TVM, and to build and run the analytic plan
_CONFIRMING = 5  # times the time-out
_MOST_JOBS = 300  # for one process, since LLVM keeps the code of each


class Job(NamedTuple):
    key: str  # of the subject
    subject: Subject
    steering: Steering
    confirming: bool
    timeout: float


class Here:
    """One bench at a time, which is started when it is needed."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._answers: queue.SimpleQueue[Result] = queue.SimpleQueue()
        self._key, self._jobs = "", 0

    def results(self, jobs: Sequence[Job]) -> Iterator[Result]:
        return map(self.measure, jobs)

    def measure(self, job: Job) -> Result:
        if self._process is None or self._process.poll() is not None or self._jobs >= _MOST_JOBS:
            self._start()
        if self._key != job.key:
            self._key = ""
            if (ready := self._ask(job.subject, _STARTING)).status != "timed":
                raise AkgError(f"tune: the analytic plan cannot be measured ({ready.status}): {ready.note}")
            self._key = job.key
        self._jobs += 1
        result = self._ask((job.steering, job.confirming), job.timeout * (_CONFIRMING if job.confirming else 1))
        if result.status == "wrong":  # who knows what else it has written to
            self.close()
        return result

    def _start(self) -> None:
        self.close()
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "AKGPY_DEBUG": "0"}
        self._process = subprocess.Popen(
            COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, start_new_session=True
        )
        self._answers, self._key, self._jobs = queue.SimpleQueue(), "", 0
        threading.Thread(target=_listen, args=(self._process, self._answers), daemon=True).start()

    def _ask(self, message: object, timeout: float) -> Result:
        assert self._process is not None
        assert self._process.stdin is not None
        with contextlib.suppress(OSError):  # the listener tells of its death
            pickle.dump(message, self._process.stdin)
            self._process.stdin.flush()
        try:
            result = self._answers.get(timeout=min(timeout, threading.TIMEOUT_MAX / 2))
        except queue.Empty:
            result = Result("timed out", note=f"after {timeout:g} s")
        if result.status in ("crashed", "timed out"):
            self.close()
        return result

    def close(self) -> None:
        if (process := self._process) is not None:
            self._process = None
            process.kill()
            process.wait()
            with contextlib.suppress(OSError):
                process.stdin and process.stdin.close()


def _listen(process: "subprocess.Popen[bytes]", answers: "queue.SimpleQueue[Result]") -> None:
    source: IO[bytes] | None = process.stdout
    assert source is not None
    with source, contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            answers.put(pickle.load(source))
    answers.put(Result("crashed", note=f"its process ended with the status {process.wait()}"))


class _Resident:
    """A worker's bench. Candidates on one worker take turns, whatever threads it has."""

    bench, lock = Here(), threading.Lock()


def measure_on_worker(job: bytes) -> Result:
    """The job is packed, since Dask would look for its own futures inside a tuple."""
    with _Resident.lock:
        return _Resident.bench.measure(pickle.loads(job))


def _close_on_worker() -> None:
    with _Resident.lock:
        _Resident.bench.close()


class OnWorkers:
    """Dask gives a lost worker's candidates to another."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def results(self, jobs: Sequence[Job]) -> Iterator[Result]:
        from distributed import KilledWorker

        for future in [self._client.submit(measure_on_worker, pickle.dumps(job), pure=False) for job in jobs]:
            try:
                yield future.result()
            except KilledWorker:
                yield Result("crashed", note="each worker that took it died")

    def close(self) -> None:
        if self._client.status == "running":
            self._client.run(_close_on_worker)

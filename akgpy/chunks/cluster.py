"""Runs a stage's chunks on the workers of a Dask cluster.

Chunks go to whichever worker is least busy or has their data, and their results are taken in order, so neither
a worker's speed nor its death changes a bit. Dask cannot make data again that was sent from here. So after a
loss, all that is not finished is simply sent and submitted anew.
"""

import concurrent.futures
import contextlib
import functools
import math
import pickle
import time
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from akgpy.chunks.policy import Compiler
from akgpy.chunks.route import Grid, Part, Piece, Point
from akgpy.chunks.running import Compute, Room, Stores
from akgpy.chunks.stores import InDask
from akgpy.errors import AkgError
from akgpy.ir import pickling
from akgpy.ir.dtypes import INT64, Array, as_dtype
from akgpy.ir.graph import Graph
from akgpy.locks import Lock
from akgpy.runtime import allocator, cache
from akgpy.runtime.program import Program

_QUEUED = 2  # chunks for each of a worker's threads, so that it never waits for the next
_WORTH_WAITING = 1.5  # and how many more it may have than another, if that lacks a chunk's data
_AHEAD = 8  # chunks for each thread that may be submitted before an earlier one is taken
_LARGEST_INLINE = 1 << 15  # bytes of a window that goes with its task
_MOST_LOSSES = 5  # in a row
_PATIENCE = 60.0  # seconds for which a cluster may have no worker
_POLL = 0.25
_MOST_PARCELS = 32


def worker_bytes(client: Any) -> float:
    """The memory for one chunk: half of what the smallest worker has for each thread."""
    try:
        from distributed import Client
    except ImportError:
        raise AkgError("client= needs Dask; install it with pip install 'akgpy[distributed]'") from None
    if not isinstance(client, Client):
        raise AkgError(f"client must be a dask.distributed.Client, not a {type(client).__name__}")
    if client.asynchronous:
        raise AkgError("client: an asynchronous client cannot be waited for; make one with asynchronous=False")
    limits = (w["memory_limit"] / w["nthreads"] / 2 for w in _workers(client).values() if w["memory_limit"])
    return min(limits, default=math.inf)


def _workers(client: Any) -> dict[str, dict[str, Any]]:
    if client.status != "running":
        raise AkgError(f"client: it is {client.status}; compile the program with one that is running")
    workers: dict[str, dict[str, Any]] = client.scheduler_info(n_workers=-1)["workers"]
    return workers


class Shipment:
    """The pieces' graphs, with their entries of the disk cache.

    A worker puts the entries into its own cache and compiles the graphs. So it finds the code ready, unless
    its processor or its libraries differ. Then it makes its own, from the same plan.
    """

    def __init__(self, programs: Mapping[Graph, Program], compiler: Compiler) -> None:
        distinct = list(dict.fromkeys(programs.values()))
        self.numbers = {graph: distinct.index(program) for graph, program in programs.items()}
        self.is_for_gpu = compiler.is_for_gpu
        entries = {name: cache.entry_files(name) for x in distinct for name in x._dense.cache_entries}
        self.parcel = _Parcel(pickle.dumps((compiler, [pickling.dumps(x._graph) for x in distinct], entries)))


class _Parcel:
    """As a worker has it."""

    def __init__(self, content: bytes) -> None:
        self._content, self._lock = content, Lock()
        self._programs: list[Program] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrived, (self._content,)

    def __sizeof__(self) -> int:
        return len(self._content)

    def program(self, number: int) -> Program:
        with self._lock:
            if not self._programs:
                compiler, graphs, entries = pickle.loads(self._content)
                for name, files in entries.items():
                    cache.install(name, files)
                self._programs = [compiler.program(pickling.loads(graph)) for graph in graphs]
        return self._programs[number]


@functools.lru_cache(maxsize=_MOST_PARCELS)
def _arrived(content: bytes) -> _Parcel:
    """Dask may drop a worker's copy between two calls, and fetch it again. Its programs stay loaded."""
    return _Parcel(content)


def run_chunk(parcel: _Parcel, number: int, *windows: Array) -> list[Array]:
    """The task."""
    program = parcel.program(number)
    inputs = [np.require(x, t.dtype, ["C", "A"]) for x, t in zip(windows, program._graph.inputs, strict=True)]
    outputs = [np.empty(tensor.shape, tensor.dtype) for tensor in program._graph.outputs]
    program._run_in(allocator.empty((program._dense.demand.nbytes,), as_dtype("uint8")), inputs, outputs)
    return outputs


class Cluster:
    """The code stays on the workers for as long as this lives."""

    def __init__(self, client: Any, shipment: Shipment) -> None:
        self.client, self.shipment = client, shipment
        self.resources: dict[str, int] | None = None  # that a task asks for
        self._code: Any = None

    def code(self, worker: str) -> Any:
        """It is sent to one worker, and the others fetch it from there."""
        if self._code is None or self._code.status != "finished":
            self._code = _sent(self.client, self.shipment.parcel, worker)
        return self._code

    def forget_what_is_lost(self) -> None:
        if self._code is not None and not any(self.client.who_has([self._code]).values()):
            self._code = None

    def threads(self) -> dict[str, int]:
        """Of each worker. For a GPU, those that declare one as a resource, if any does."""
        deadline = time.monotonic() + _PATIENCE
        while not (workers := _workers(self.client)):
            if time.monotonic() > deadline:
                raise AkgError(f"client: the cluster has had no worker for {_PATIENCE:.0f} s; start one")
            time.sleep(_POLL)
        owners = [name for name, w in workers.items() if self.shipment.is_for_gpu and w["resources"].get("GPU")]
        self.resources = {"GPU": 1} if owners else None  # or others would take chunks over
        return dict.fromkeys(owners, 1) or {name: worker["nthreads"] for name, worker in workers.items()}

    @contextlib.contextmanager
    def running(self, stage: Grid, stores: Stores) -> Iterator[Compute]:
        spread = _Spread(self, stage, stores)
        try:
            yield spread.take
        finally:
            spread.drop()


def _sent(client: Any, value: Any, worker: str) -> Any:
    """Past the scheduler, where the workers are sure to be within reach."""
    from distributed import LocalCluster

    direct = isinstance(client.cluster, LocalCluster) or None
    (future,) = client.scatter([value], workers=[worker], hash=False, timeout=1, direct=direct)
    return future


class _Task(NamedTuple):
    future: Any
    worker: str


class _Spread:
    """One stage on its way through the cluster. Chunks go by their numbers."""

    def __init__(self, cluster: Cluster, stage: Grid, stores: Stores) -> None:
        self._cluster, self._client, self._stores = cluster, cluster.client, stores
        self._chunks = [(stage.piece(stage.form_at(point)), point) for point in stage.points()]
        self._uses = Counter(_name(part, point) for piece, point in self._chunks for part in piece.sources)
        self._windows: dict[Hashable, Any] = {}
        self._holders = defaultdict[Hashable, set[str]](set)  # of the windows
        self._tasks: dict[int, _Task] = {}
        self._taken = 0
        self._threads, self._asked = cluster.threads(), time.monotonic()

    def take(self, piece: Piece, point: Point, outputs: Sequence[Array], room: Room) -> None:
        from distributed import KilledWorker

        for losses in range(_MOST_LOSSES + 1):
            try:
                results = self._next()
                break
            except (concurrent.futures.CancelledError, KilledWorker, OSError) as error:
                if isinstance(error, OSError) and self._has_failed():  # the user's own, from a Dask array
                    raise
                if losses == _MOST_LOSSES:
                    raise AkgError(f"client: a chunk was lost {losses + 1} times in a row: {error}") from error
                self.drop()
                time.sleep(_POLL * losses)  # until the scheduler has noticed
                self._cluster.forget_what_is_lost()
                self._threads = self._cluster.threads()
        for output, result in zip(outputs, results, strict=True):
            output[...] = result
        del self._tasks[self._taken]
        self._taken += 1
        for name in (_name(part, point) for part in piece.sources):
            self._uses[name] -= 1
            if not self._uses[name]:
                self._windows.pop(name, None)
                self._holders.pop(name, None)

    def _has_failed(self) -> bool:
        task = self._tasks.get(self._taken)
        return task is not None and task.future.status == "error"

    def _next(self) -> list[Array]:
        from distributed import wait

        while True:
            self._submit_more()
            future = self._tasks[self._taken].future
            if future.done():
                results: list[Array] = future.result()
                return results
            running = [task.future for task in self._tasks.values() if not task.future.done()]
            with contextlib.suppress(TimeoutError), self._client.as_current():
                wait(running or [future], timeout=_POLL, return_when="FIRST_COMPLETED")

    def _submit_more(self) -> None:
        if time.monotonic() > self._asked + 4 * _POLL:
            self._threads, self._asked = self._cluster.threads(), time.monotonic()
        threads = self._threads
        busy = Counter(task.worker for task in self._tasks.values() if not task.future.done())
        last = min(len(self._chunks), self._taken + _AHEAD * sum(threads.values()))
        for number in range(self._taken + len(self._tasks), last):
            loads = {name: busy[name] / count for name, count in threads.items()}
            if min(loads.values()) >= _QUEUED:
                return
            busy[worker := self._chosen(*self._chunks[number], loads)] += 1
            self._tasks[number] = _Task(self._submitted(*self._chunks[number], worker), worker)

    def _chosen(self, piece: Piece, point: Point, loads: dict[str, float]) -> str:
        total = sum(part.nbytes for part in piece.sources) or 1
        for part in piece.sources:
            for holder in self._holders[_name(part, point)].intersection(loads):
                loads[holder] -= _WORTH_WAITING * part.nbytes / total
        return min(loads, key=loads.__getitem__)

    def _submitted(self, piece: Piece, point: Point, worker: str) -> Any:
        windows = [self._window(part, point, worker) for part in piece.sources]
        windows += [np.array(point, INT64)] * piece.takes_point
        code, number = self._cluster.code(worker), self._cluster.shipment.numbers[piece.graph]
        return self._client.submit(
            run_chunk,
            code,
            number,
            *windows,
            workers=[worker],
            allow_other_workers=True,
            resources=self._cluster.resources,
            pure=False,
        )

    def _window(self, part: Part, point: Point, worker: str) -> Any:
        """Each is sent once, to the first worker that needs it. Others fetch it from there."""
        name, store = _name(part, point), self._stores[part.tensor]
        if name not in self._windows:
            if isinstance(store, InDask):
                self._windows[name] = self._client.compute(store.lazy(part.box(point)))
                return self._windows[name]
            values = np.asarray(
                store.read(part.box(point), lambda: np.empty(part.window.shape, part.tensor.dtype))
            )
            if values.nbytes <= _LARGEST_INLINE:
                return values
            self._windows[name] = _sent(self._client, values, worker)
            store.release()
        self._holders[name].add(worker)
        return self._windows[name]

    def drop(self) -> None:
        """Chunks that have not started never will."""
        futures = [task.future for task in self._tasks.values()]
        self._tasks.clear()
        self._windows.clear()
        self._holders.clear()
        if futures and self._client.status == "running":
            self._client.cancel(futures)


def _name(part: Part, point: Point) -> Hashable:
    return part.tensor, *((side.start, side.stop) for side in part.box(point))

"""Chunks on Dask's workers: two processes of one thread, on loopback."""

import os
import signal
import sys

import dask.array
import numpy as np
import pytest
from distributed import Client, Worker, get_task_stream

import akgpy
from akgpy import AkgError, progress
from akgpy.chunks import cluster
from akgpy.ir import pickling
from akgpy.runtime import cache
from pairwise import assert_near, assert_same, gram, nearest, normal, product, whole

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
ARRAYS = normal(150, 3), normal(40_000, 3), normal(40_000)


def watch_workers(folder):
    """Gives the worker a cache of its own, and makes it note what it is sent and what it generates."""
    from akgpy.chunks import cluster
    from akgpy.runtime import cache

    os.environ["AKGPY_CACHE_DIR"] = f"{folder}/{os.getpid()}"
    seen = cache.seen = {"installed": [], "generated": 0}
    install, store = cache.install, cache.store
    cluster.cache.install = lambda name, files: (seen["installed"].append(name), install(name, files))
    cache.store = lambda *given: (seen.update(generated=seen["generated"] + 1), store(*given))[1]


def seen_by_worker():
    from akgpy.runtime import cache

    return cache.seen


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with Client(n_workers=2, threads_per_worker=1, set_as_default=False, **LOOPBACK) as made:
        folder = str(tmp_path_factory.mktemp("caches"))
        made.register_worker_callbacks(lambda: watch_workers(folder))
        yield made


@pytest.fixture
def alone():
    with Client(
        n_workers=1, threads_per_worker=1, processes=False, protocol="tcp", set_as_default=False, **LOOPBACK
    ) as made:
        yield made


def workers_of(stream):
    return {task["worker"] for task in stream.data if "run_chunk" in task["key"]}


def test_the_work_is_shared_and_the_code_is_sent_once(client, monkeypatch):
    sent, send = [], cluster._sent
    monkeypatch.setattr(cluster, "_sent", lambda *given: (sent.append(given[1]), send(*given))[1])
    before, jitted = client.run(seen_by_worker), akgpy.jit(gram, client=client, memory_limit="4 MiB")
    with get_task_stream(client) as stream:
        first = jitted(*ARRAYS)
    assert_near(first, gram, *ARRAYS)
    assert len(workers_of(stream)) == 2
    assert sum(x.nbytes for x in sent if isinstance(x, np.ndarray)) <= sum(x.nbytes for x in ARRAYS)
    assert_same(jitted(*ARRAYS), first)
    assert sum(not isinstance(x, np.ndarray) for x in sent) == 1
    for name, seen in client.run(seen_by_worker).items():
        installed = seen["installed"][len(before[name]["installed"]) :]
        assert len(installed) == len(set(installed)) > 0
        assert seen["generated"] == before[name]["generated"]


def test_a_worker_compiles_for_another_processor(client, monkeypatch):
    """Code for another processor has another name in the cache."""
    key = cache.key
    monkeypatch.setattr(cache, "key", lambda parts: key([*parts, "another processor"]))
    before = sum(seen["generated"] for seen in client.run(seen_by_worker).values())
    assert_near(akgpy.jit(product, client=client)(*ARRAYS), product, *ARRAYS)
    assert sum(seen["generated"] for seen in client.run(seen_by_worker).values()) > before


def test_the_bits_do_not_depend_on_the_workers(client, alone):
    assert_same(*(akgpy.jit(gram, client=own, memory_limit="4 MiB")(*ARRAYS) for own in (client, alone)))


def test_dask_arrays_stay_in_the_cluster(client, monkeypatch):
    x, y = whole(20, 3), whole(50_000, 3)
    lazy = client.persist(dask.array.from_array(y - 1, chunks=(7000, 3)) + 1)
    monkeypatch.setattr(dask.array.Array, "compute", None)
    assert_same(akgpy.jit(nearest, client=client)(x, lazy), nearest(x, y))


def test_updates_and_checks(client):
    def step(w, gradient, rows):
        w -= gradient[rows]
        return w.sum(1)

    w, gradient, rows = whole(500, 300), whole(40, 300), np.arange(500) % 40
    jitted, ours = akgpy.jit(step, client=client), w.copy()
    with pytest.raises(AkgError, match="40 is out of range"):
        jitted(ours, gradient, rows + 1)
    assert_same([jitted(ours, gradient, rows), ours], [step(w, gradient, rows), w])


def test_each_worker_runs_its_chunks_on_its_gpu(client):
    arrays = normal(32, 3), normal(4096, 3), normal(4096)
    jitted = akgpy.jit(gram, client=client, hardware="a100", simulate=True, memory_limit="128 KiB")
    with get_task_stream(client) as stream:
        assert_near(jitted(*arrays), gram, *arrays)
    assert len(workers_of(stream)) == 2
    assert "__global__" in jitted.program(*arrays).kernels[0].source


def test_only_workers_that_declare_a_gpu_get_its_chunks(alone):
    arrays = normal(32, 3), normal(4096, 3), normal(4096)

    async def started():
        return await Worker(alone.scheduler.address, nthreads=1, resources={"GPU": 1})

    owner = alone.sync(started)
    jitted = akgpy.jit(gram, client=alone, hardware="a100", simulate=True, memory_limit="128 KiB")
    with get_task_stream(alone) as stream:
        assert_near(jitted(*arrays), gram, *arrays)
    alone.sync(owner.close)
    assert workers_of(stream) == {owner.address}


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a signal")
def test_a_killed_worker_changes_no_bit(client, monkeypatch):
    """The one that holds the most of what was sent dies, a third of the way through."""
    arrays = normal(40, 3), normal(400_000, 3), normal(400_000)
    jitted = akgpy.jit(gram, client=client, memory_limit="4 MiB")
    wanted, killed = jitted(*arrays), []

    def kill(stage, done, total):
        if done == total // 3:
            held = client.has_what()
            killed.append(client.run(os.getpid)[max(held, key=lambda name: len(held[name]))])
            os.kill(killed[0], signal.SIGKILL)

    monkeypatch.setattr(progress, "report", kill)
    assert_same(jitted(*arrays), wanted)
    assert len(killed) == 1
    client.wait_for_workers(2)
    assert killed[0] not in client.run(os.getpid).values()


def test_ctrl_c_leaves_no_chunk_behind(alone, monkeypatch):
    def interrupt(stage, done, total):
        if stage == "running" and done == 2:
            raise KeyboardInterrupt

    jitted = akgpy.jit(gram, client=alone, memory_limit="1 MiB")
    monkeypatch.setattr(progress, "report", interrupt)
    with get_task_stream(alone) as stream, pytest.raises(KeyboardInterrupt):
        jitted(*ARRAYS)
    assert 2 <= len(stream.data) <= 2 + cluster._AHEAD


def test_an_error_in_a_dask_array_is_no_lost_worker(alone, tmp_path):
    missing = dask.array.from_delayed(dask.delayed(np.load)(tmp_path / "missing.npy"), (9,), np.float32)
    with pytest.raises(FileNotFoundError):
        akgpy.jit(np.sum, client=alone)(missing)


def test_bad_clients(alone, monkeypatch):
    with pytest.raises(AkgError, match=r"client must be a dask\.distributed\.Client, not a str"):
        akgpy.jit(product, client="tcp://127.0.0.1:1")(*ARRAYS)
    jitted = akgpy.jit(product, client=alone)
    jitted.program(*ARRAYS)
    monkeypatch.setattr(cluster, "_PATIENCE", 0)
    alone.retire_workers(list(alone.nthreads()))
    with pytest.raises(AkgError, match="no worker"):
        jitted(*ARRAYS)
    alone.close()
    with pytest.raises(AkgError, match="client: it is closed"):
        jitted(*ARRAYS)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(AkgError, match=r"akgpy\[distributed\]"):
        akgpy.jit(product, client=alone)(*ARRAYS)


def test_a_long_graph_can_be_sent():
    def chain(x, rows):
        for k in range(3000):
            x = x[rows] * 0.5 + k
        return x

    graph = akgpy.trace(chain, np.ones(4), np.arange(4))
    assert str(pickling.loads(pickling.dumps(graph))) == str(graph)

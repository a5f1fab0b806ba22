"""Programs of many kernels: compiled in parts by several processes, with a bar, and profiled."""

import io
import itertools
import os
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest

import akgpy
from akgpy import progress
from akgpy.codegen import module
from akgpy.runtime import allocator, workers

WIDTHS = (5, 17, 33, 9, 21, 40, 3, 26, 12, 7)
forks = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks workers")


def layers(x, *weights):
    for w in weights:
        x = np.tanh(x @ w)
    return x


def arguments(widths):
    random = np.random.default_rng(0)
    shapes = [(11, widths[0]), *itertools.pairwise(widths)]
    return [random.standard_normal(shape, np.float32) / 3 for shape in shapes]


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AKGPY_CACHE_DIR", str(tmp_path / "cache"))


@pytest.mark.parametrize("has_linker", [True, False])
def test_a_program_of_many_routines_is_right_with_and_without_a_linker(own_cache, monkeypatch, has_linker):
    if not has_linker:
        monkeypatch.setenv("PATH", "")
    arrays = arguments(WIDTHS)
    program = akgpy.compile(akgpy.trace(layers, *arrays), constants=[1, 2])
    assert len(program.kernels) == len(WIDTHS) - 1
    np.testing.assert_allclose(program(*arrays)[0], layers(*arrays), atol=1e-3)


def test_identical_layers_compile_once(own_cache, monkeypatch):
    emitted, emit = [], module.emit_routine
    monkeypatch.setattr(module, "emit_routine", lambda *args: emitted.append(args) or emit(*args))
    arrays = arguments((24,) * 30)
    program = akgpy.compile(akgpy.trace(layers, *arrays))
    assert (len(program.kernels), len(emitted)) == (29, 3)  # the first, the last, and all between
    np.testing.assert_allclose(program(*arrays)[0], layers(*arrays), atol=1e-3)


@forks
def test_workers_share_the_files(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "count", lambda: 2)
    first, second, parent = tmp_path / "a.o", tmp_path / "b.o", os.getpid()

    def job(path):
        for _ in range(3000 * (os.getpid() == parent)):  # until the worker has made the other file
            if first.exists() or second.exists():
                break
            time.sleep(0.01)
        path.write_text(str(os.getpid()))

    workers.make_files({first: job, second: job}, lambda done: None)
    assert {int(first.read_text()), int(second.read_text())} - {parent}


@forks
@pytest.mark.parametrize("fault", [lambda: os._exit(1), lambda: time.sleep(600), lambda: 1 / 0])
def test_a_worker_that_dies_hangs_or_fails_loses_nothing(tmp_path, monkeypatch, fault):
    monkeypatch.setattr(workers, "count", lambda: 3)
    parent = os.getpid()

    def job(path):
        path.write_text("half")
        if os.getpid() != parent:
            fault()
        time.sleep(0.02)
        path.write_text("whole")

    paths = [tmp_path / f"{k}.o" for k in range(6)]
    workers.make_files(dict.fromkeys(paths, job), lambda done: None)
    assert [path.read_text() for path in paths] == ["whole"] * 6


@pytest.mark.parametrize("is_terminal", [True, False])
def test_only_a_terminal_gets_a_bar(own_cache, monkeypatch, is_terminal):
    class Screen(io.StringIO):
        def isatty(self):
            return is_terminal

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", Screen())
    monkeypatch.setattr(progress, "PATIENCE", 0)
    akgpy.compile(akgpy.trace(layers, *arguments(WIDTHS[:3])))
    assert ("akgpy is compiling layers" in sys.stderr.getvalue()) == is_terminal
    assert bool(sys.stderr.getvalue()) == is_terminal


def test_a_profile_has_each_kernel_of_each_call():
    arrays = arguments(WIDTHS[:4])
    program = akgpy.compile(akgpy.trace(layers, *arrays), constants=[1])
    start = time.monotonic()
    with akgpy.profile() as profile:
        results = [program(*arrays)[0] for _ in range(3)]
    elapsed = time.monotonic() - start
    assert np.array_equal(results[-1], program(*arrays)[0])
    assert sorted((kernel.kernel, kernel.calls) for kernel in profile.kernels) == [(0, 3), (1, 3), (2, 3)]
    assert all(0 < kernel.seconds < elapsed for kernel in profile.kernels)
    assert all(any("test_large_programs.py" in name for name in kernel.operators) for kernel in profile.kernels)
    assert len(str(profile).splitlines()) == 4 and "1 of layers" in str(profile)


def test_a_profile_refuses_a_simulated_program():
    x = np.ones(8, np.float32)
    program = akgpy.compile(akgpy.trace(np.negative, x), hardware="ascend910", simulate=True)
    with akgpy.profile(), pytest.raises(akgpy.AkgError, match="only a CPU's kernels are timed"):
        program(x)


def test_memory_that_was_in_use_together_is_used_again_and_other_sizes_are_dropped(monkeypatch):
    monkeypatch.setattr(allocator, "IDLE_BYTES", (1 << 20, 1 << 26))
    for name, fresh in ("_idle", {}), ("_keys", {}), ("_known", SimpleNamespace(nbytes=0, limit=1 << 20)):
        monkeypatch.setattr(allocator, name, fresh)
    lent, others = allocator._lent_bytes, allocator._lent_bytes()
    monkeypatch.setattr(allocator, "_lent_bytes", lambda: lent() - others)

    def step():
        arrays = [allocator.empty(((1 << 15) + k,), np.dtype("uint8")) for k in range(300)]
        return {x.ctypes.data for x in arrays}, len(allocator._idle)

    first, _ = step()
    assert step() == (first, 0) and len(allocator._idle) == 300
    for k in range(300):
        allocator.empty(((1 << 18) + k,), np.dtype("uint8"))
    assert sum(size for size, _ in allocator._idle) <= 2 * 300 * ((1 << 15) + 300)

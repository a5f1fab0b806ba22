"""The simulator builds, caches and runs whole programs."""

import dataclasses
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from akgpy.errors import AkgError, CompilerBugError
from akgpy.ir.graph import Check
from akgpy.runtime.simulator import Simulator
from akgpy.schedule.device import DeviceKernel, GridLaunch, Pointer
from simulator_checks import both_modes, function, program, run


def increments(*, checks=()):
    """Arguments: x, out and the arena. Two kernels each add 1."""
    x, out, middle = Pointer(0, 0, 256, False), Pointer(1, 0, 256, True), Pointer(2, 16, 256, True)
    first, second = (GridLaunch("add", 1, 32, 0, 0, pointers) for pointers in ((x, middle), (middle, out)))
    text = function("int64_t* p, int64_t* q", "q[t] = p[t] + 1;", "add")
    kernels = [DeviceKernel((first,), checks), DeviceKernel((second,))]
    return program({"add": text}, kernels, setup=kernels[:1])


@both_modes
def test_main_and_setup_on_misaligned_arrays(checking):
    x, out, arena = (np.zeros(40, np.int64)[1:] for _ in range(3))
    x[:] = range(39)
    x.flags.writeable = False
    simulator = Simulator(increments(), checking=checking)
    assert simulator.setup(x, out, arena) == 0
    assert arena[2:34].tolist() == [*range(1, 33)] and not out.any()
    assert simulator.main(x, out, arena) == 0
    assert out[:32].tolist() == [*range(2, 34)]
    assert [len(launches) for launches in simulator.counts] == ([1, 1] if checking else [])


@both_modes
def test_failed_check_stops_the_program(checking):
    checks = ((0, Pointer(2, 16, 8, True)), (4, Pointer(2, 24, 8, True)))
    simulator = Simulator(increments(checks=checks), checking=checking)
    x, out, arena = np.full(32, 2**63 - 1), np.zeros(32, np.int64), np.zeros(34, np.int64)
    x[1] = 76
    assert (simulator.main(x, out, arena), arena[0], out.any()) == (5, 77, False)
    x[1] = x[0]
    assert (simulator.main(x, out, arena), out[0]) == (0, Check.PASSED + 1)


def test_threads_may_share_a_simulator():
    simulator = Simulator(increments(), checking=True)

    def call(k):
        simulator.main(np.full(32, k), out := np.zeros(32, np.int64), np.zeros(34, np.int64))
        return out[31]

    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(call, range(100))] == [*range(2, 102)]


@pytest.mark.parametrize(
    ("body", "options", "complaint"),
    [
        ('asm("bar.sync 0;");', {}, "does not know the PTX opcode bar.sync"),
        ("\nmissing();", {}, r"kernel:4:.*missing"),
        ("", {"threads": 512}, "1 to 256 threads, not 512"),
        ("", {"blocks": 0}, "0 blocks"),
        ("__shared__ float tile[4];", {}, "declares 16 bytes of shared memory, and the launch record 0"),
        ("__shared__ float tile[4];", {"static": 16}, "only one static array"),
    ],
)
def test_bad_text_or_record(body, options, complaint):
    with pytest.raises(CompilerBugError, match=complaint):
        run(body, **options)


def test_pointer_beyond_its_argument():
    with pytest.raises(CompilerBugError, match="does not lie within its argument of 256 bytes"):
        Simulator(increments()).main(*np.zeros((3, 32), np.int64))


def test_missing_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(AkgError, match=r"needs g\+\+"):
        Simulator(increments())


def test_cache(monkeypatch, tmp_path):
    def works(code):
        Simulator(code).main(np.zeros(32, np.int64), out := np.zeros(32, np.int64), np.zeros(34, np.int64))
        return (out == 2).all()

    assert works(increments())
    monkeypatch.setenv("AKGPY_CACHE_DIR", str(tmp_path))
    assert works(increments())
    (entry,) = tmp_path.glob("*.so")
    image, inode = entry.read_bytes(), entry.stat().st_ino
    assert works(increments()) and entry.stat().st_ino == inode

    entry.unlink()
    entry.write_bytes(image[:2000])
    assert works(increments()) and entry.stat().st_size == len(image)

    monkeypatch.setenv("AKGPY_CACHE_DIR", str(entry / "not a folder"))
    assert works(dataclasses.replace(increments(), arch="sm_90"))


def test_processes_fill_one_cache_at_once(tmp_path):
    script = "from simulator_checks import *; run('out[t] = 5;', out=(out := floats(32))); assert out[9] == 5"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "AKGPY_CACHE_DIR": str(tmp_path)}
    children = [subprocess.Popen([sys.executable, "-c", script], env=environment) for _ in range(2)]
    assert [child.wait() for child in children] == [0, 0]

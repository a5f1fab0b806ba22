"""The option memory_limit, the memory that is available without it, and files larger than either."""

import io
import json
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import dask.array
import ml_dtypes
import numpy as np
import pytest
from click.testing import CliRunner

import akgpy
from akgpy import AkgError, progress
from akgpy.chunks import policy
from akgpy.cli import main
from akgpy.hwmodels.available import available_memory
from mock_cuda import mock_gpu
from pairwise import assert_near, assert_same, gram, normal, product, squared, whole

MIB = 1 << 20
X, Y, V = whole(60, 3), whole(3001, 3), whole(3001)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def exact_gram(x, y, v):
    distances = squared(x, y) % 3
    return distances @ distances.T, distances @ v


def compiled(function, *arrays, **options):
    return akgpy.compile(akgpy.trace(function, *arrays), **options)


def in_a_process(code, *arguments):
    head = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})\n"
    return [sys.executable, "-c", head + code, *map(str, arguments)]


@pytest.mark.parametrize(
    "limit", [102400, 102400.0, np.int64(102400), "100 KiB", "100kb", " 102400 ", "0.1 MiB"]
)
def test_ways_to_write_a_limit(limit):
    assert policy.as_limit(limit) == (102400 if limit != "0.1 MiB" else 104857)


@pytest.mark.parametrize(
    "limit", [-1, "-1 MiB", True, "much", "100 Mb", "1,5 GiB", float("nan"), float("inf"), [1]]
)
def test_bad_limits(limit):
    with pytest.raises(AkgError, match="memory_limit"):
        compiled(product, X, Y, V, memory_limit=limit)


def test_the_error_names_the_tensor_and_the_smallest_limit():
    def function(x):
        return np.sort(np.tanh(x))[::2]

    x = normal(5000)
    with pytest.raises(AkgError, match=r"a memory_limit of 1 KiB is too little.*np\.sort \(") as caught:
        compiled(function, x, memory_limit="1 KiB")
    least = int(re.search(r"smallest limit that works is (\d+) bytes", str(caught.value))[1])
    assert_near(compiled(function, x, memory_limit=least)(x), function, x)
    with pytest.raises(AkgError, match=f"is {least} bytes"):
        compiled(function, x, memory_limit=least - 1)


def test_what_is_kept_of_constants_counts():
    def function(v):
        return exact_gram(X, Y, v)[1] + np.sqrt(squared(X, Y)) @ v

    program = compiled(function, V, memory_limit="100 KiB")
    assert_near(program(V), function, V)
    assert "in chunks" in str(compiled(exact_gram, X, Y, V, memory_limit="100 KiB", constants=[0, 1]))


def test_a_plan_must_fit_as_it_is():
    graph = akgpy.trace(exact_gram, X, Y, V)
    with pytest.raises(AkgError, match=r"too little.*its plan.*needs"):
        akgpy.compile(graph, plan=akgpy.fusion.fuse(graph).to_dict(), memory_limit="100 KiB")


def test_without_a_limit_the_available_memory_is_one(monkeypatch):
    monkeypatch.setattr(policy, "_ALWAYS_AVAILABLE", 0)
    assert compiled(exact_gram, X, Y, V).peak_bytes > 200_000
    monkeypatch.setattr(policy, "available_memory", lambda: 200_000)
    program = compiled(exact_gram, X, Y, V)
    assert program.peak_bytes <= 200_000
    assert_same(program(X, Y, V), exact_gram(X, Y, V))
    with pytest.raises(AkgError, match="memory that is available is too little"):
        compiled(np.argsort, normal(20_000))


@pytest.mark.parametrize(
    ("entry", "files", "expected"),
    [
        ("0::/", {}, 8000 * 1024),
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "5000", "a/memory.current": "4000"}, 1000),
        (
            "0::/a",
            {"a/memory.max": "5000", "a/memory.current": "4000", "a/memory.stat": "inactive_file 700"},
            1700,
        ),
        (
            "3:cpu:/x\n4:memory:/job",
            {
                "memory/job/memory.limit_in_bytes": "9000",
                "memory/job/memory.usage_in_bytes": "3000",
                "memory/job/memory.stat": "active_file 1\ntotal_active_file 500\ntotal_inactive_file 20",
            },
            6520,
        ),
    ],
)
def test_cgroups_bound_the_available_memory(tmp_path, entry, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    files |= {"proc/self/cgroup": entry, "proc/meminfo": "MemFree: 1 kB\nMemAvailable:   8000 kB"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert available_memory(tmp_path) == expected


def test_a_devices_memory_is_its_limit():
    x, y, v = (np.empty(shape, np.float32) for shape in ((20_000, 3), (1_000_000, 3), (1_000_000,)))
    program = compiled(gram, x, y, v, hardware="a100")
    assert "in chunks" in str(program)
    assert program.peak_bytes < akgpy.hwmodels.load("a100").memory.capacity


@pytest.mark.parametrize("library", [None, "torch", "cupy"])
def test_chunks_on_a_device(library):
    with mock_gpu() as gpu:
        put = getattr(gpu, library).asarray if library else np.asarray
        program = compiled(exact_gram, X, Y[:3000], V[:3000], hardware="a100", memory_limit="400 KiB")
        found = program(put(X), put(Y[:3000]), put(V[:3000]))
        assert "in chunks" in str(program)
        assert_same([x.get() if library else x for x in found], exact_gram(X, Y[:3000], V[:3000]))


def test_any_arguments_are_taken():
    program, wanted = compiled(exact_gram, X, Y, V, memory_limit="100 KiB"), exact_gram(X, Y, V)
    out = np.zeros((60, 60), ">f4").T, np.zeros(120, np.float32)[::2]
    assert program(np.asfortranarray(X), Y.astype(">f4"), V[::-1].copy()[::-1], out=out)[0] is out[0]
    assert_same(out, wanted)
    v = V.copy()
    assert_same(program(X, Y, v, out=(out[0], v[:60])), wanted)
    with pytest.raises(AkgError, match=r"argument 1 \(y\): expected the shape"):
        program(X, X, V)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.complex64, np.int32])
def test_other_dtypes(dtype):
    def function(x, y):
        pairs = x[:, None] * y
        return pairs @ pairs.T

    x, y = (whole(n) % 2 + 1j * (whole(n, seed=1) % 2) * (dtype is np.complex64) for n in (40, 4001))
    x, y = (a.astype(dtype) if dtype is np.complex64 else a.real.astype(dtype) for a in (x, y))
    wanted = function(*(a.astype(np.complex128 if dtype is np.complex64 else np.float64) for a in (x, y)))
    program = compiled(function, x, y, memory_limit="100 KiB", rewrite="none")
    assert_same(program(x, y), wanted.astype(function(x, y).dtype))


def test_a_failed_check_changes_no_input():
    def function(x, y, v, rows):
        x += exact_gram(x, y, v)[0][rows, :3]

    x, rows = X.copy(), np.arange(60)
    jitted = akgpy.jit(function, memory_limit="100 KiB")
    with pytest.raises(AkgError, match="60 is out of range"):
        jitted(x, Y, V, rows + 1)
    assert_same(x, X)
    jitted(x, Y, V, rows)
    assert_same(x, X + exact_gram(X, Y, V)[0][:, :3])


def test_the_command_takes_a_limit():
    example = str(Path(__file__).parents[1] / "examples" / "bias_layer_norm.json")
    result = CliRunner().invoke(main, ["run", example, "--check", "--json", "--memory-limit", "64 KiB"])
    assert result.exit_code == 0, result.output
    assert int(re.search(r'"peak_bytes": (\d+)', result.output)[1]) <= 65536
    assert CliRunner().invoke(main, ["run", example, "--memory-limit", "lots"]).exit_code == 2


def test_dask_arrays_come_a_window_at_a_time():
    jitted = akgpy.jit(exact_gram, memory_limit="100 KiB")
    lazy = dask.array.from_array(Y, chunks=(700, 2)), dask.array.from_array(V - 1, chunks=1000) + 1
    assert_same(jitted(X, *lazy), exact_gram(X, Y, V))
    assert_same(akgpy.jit(lambda v: v * 1j * lazy[1])(lazy[1].astype(np.complex64)), V * V * 1j)
    with pytest.raises(AkgError, match="compute_chunk_sizes"):
        jitted(X, Y, lazy[1][lazy[1] > 0])
    with pytest.raises(AkgError, match="would lose its mask"):
        jitted(X, Y, dask.array.ma.masked_less(lazy[1], 0))
    with pytest.raises(AkgError, match="writes into it, but it is a Dask array"):
        akgpy.jit(lambda v: v.fill(0))(lazy[1])


def test_changes_to_a_private_mapping_survive(tmp_path):
    np.zeros(300_000, np.float32).tofile(tmp_path / "x")
    x = np.memmap(tmp_path / "x", np.float32, "c")
    x[:] = 2
    assert akgpy.jit(np.sum, memory_limit="64 KiB")(x) == 600_000
    assert (x == 2).all()


MEASURING = """
import json, re, resource
import numpy as np
import akgpy
from pairwise import *

def status(name):
    return 1024 * int(re.search(name + r":\\s+(\\d+)", open("/proc/self/status").read())[1])

def growth(call, room):
    resource.setrlimit(resource.RLIMIT_DATA, (status("VmData") + room, -1))
    open("/proc/self/clear_refs", "w").write("5")
    before = status("VmRSS")
    result = call()
    grown = status("VmHWM") - before
    resource.setrlimit(resource.RLIMIT_DATA, (-1, -1))
    return result, grown
"""


@on_linux
def test_resident_memory_stays_within_the_limit():
    code = """
x, y, v = normal(300, 3), normal(60_000, 3), normal(60_000)
grown = []
for function, arrays in ((gram, (x, y, v)), (nearest, (normal(2000, 16), normal(100_000, 16)))):
    program = akgpy.compile(akgpy.trace(function, *arrays), memory_limit="8 MiB", threads=1)
    results, nbytes = growth(lambda: program(*arrays), 12 << 20)
    assert_near(results[1][:3], lambda a, *rest: function(a[:3], *rest)[1], *arrays)
    grown.append(nbytes - sum(result.nbytes for result in results))
print(json.dumps(grown))
"""
    assert max(json.loads(subprocess.check_output(in_a_process(MEASURING + code)))) <= 8 * MIB


@on_linux
def test_files_stream(tmp_path):
    """The input and the output take 96 MB each, and the first call has compiled what the second needs."""
    code = """
x = np.memmap(sys.argv[1] + "/x", np.float32, "w+", shape=(375_000, 64))
x[:] = whole(1000, 64)[np.arange(len(x)) % 1000]
x = np.memmap(sys.argv[1] + "/x", np.float32, "r", shape=x.shape)

@akgpy.jit(memory_limit="16 MiB", threads=1)
def centre(x, out):
    out[...] = x - x.max(0)
    return x.sum(0)

outs = [np.memmap(sys.argv[1] + name, np.float32, "w+", shape=x.shape) for name in ("/a", "/b", "/c")]
centre(x, outs[0])
sums, first = growth(lambda: centre(x, outs[1]), 24 << 20)
program = akgpy.compile(akgpy.trace(lambda x: x.T * 2, x), memory_limit="16 MiB", threads=1)
program(x, out=outs[0].T)
_, second = growth(lambda: program(x, out=outs[2].T), 24 << 20)
assert_same([sums, outs[1], outs[2]], [x.sum(0), x - 4, x * 2])
print(json.dumps([first, second]))
"""
    assert max(json.loads(subprocess.check_output(in_a_process(MEASURING + code, tmp_path)))) <= 16 * MIB


def test_a_long_run_shows_progress(monkeypatch):
    class Screen(io.StringIO):
        def isatty(self):
            return True

    program = compiled(exact_gram, X, Y, V, memory_limit="100 KiB")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", Screen())
    monkeypatch.setattr(progress, "PATIENCE", 0)
    program(X, Y, V)
    assert "akgpy is running exact_gram" in sys.stderr.getvalue()


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a signal")
def test_ctrl_c_stops_a_run_of_hours():
    code = """
import signal, akgpy
from pairwise import *
signal.signal(signal.SIGINT, signal.default_int_handler)
arrays = normal(8_000_000, 1), normal(8_000_000, 1), normal(8_000_000)
program = akgpy.compile(akgpy.trace(product, *arrays), threads=1)
print(flush=True)
program(*arrays)
"""
    with subprocess.Popen(in_a_process(code), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            time.sleep(0.5)
            child.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in child.communicate(timeout=120)[1]
        finally:
            child.kill()

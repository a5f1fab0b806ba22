"""One process under long and mixed use: threads, forks, PyTorch's pool, and memory."""

import functools
import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import akgpy
from akgpy.backends import stages
from children import in_child
from composite_files import kernel, operator, tensor, write

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
X = np.random.default_rng(0).integers(-3, 4, (300, 200)).astype(np.float32)
same = np.testing.assert_array_equal


def centred(x):
    return (x - x.max(0)) @ x.T


@pytest.mark.parametrize("options", [{}, {"memory_limit": "100 KiB"}, {"constants": "x"}], ids=str)
def test_threads_share_a_program_beside_pytorchs_pool(options):
    torch = pytest.importorskip("torch")
    program = akgpy.compile(akgpy.trace(centred, X), **options)

    def work(k):
        x = torch.from_numpy(X + k % 3)
        same(program(x)[0], (x - x.amax(0)) @ x.T)

    with ThreadPoolExecutor(6) as pool:
        assert len([*pool.map(work, range(60))]) == 60


@pytest.mark.parametrize("way", ["jit", "open extents"])
def test_a_child_compiles_although_a_thread_was_compiling_at_the_fork(way, tmp_path, monkeypatch):
    x, y = tensor("x", [-1, 200]), tensor("y", [-1, 200])
    graph = akgpy.load(write(tmp_path / "k.json", kernel([x], [operator("Neg", [x], y)])))
    function = akgpy.jit(lambda x: (-x,)) if way == "jit" else akgpy.compile(graph)
    inside, release, plan = threading.Event(), threading.Event(), stages.plan_fusion

    def waiting(*arguments):
        if not inside.is_set():
            inside.set()
            release.wait(60)
        return plan(*arguments)

    monkeypatch.setenv("AKGPY_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(stages, "plan_fusion", waiting)
    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(function, X)
        assert inside.wait(60)
        wait = in_child(lambda: same(function(X[:7])[0], -X[:7]))
        release.set()
        same(pending.result()[0], -X)
    assert wait() == 0


def test_a_search_after_the_parents_is_an_error_and_no_hang():
    def search():
        akgpy.fusion.fuse(akgpy.trace(lambda a, b: a @ b + a @ a, X[:200], X[100:]), rewrite="search")

    def work():
        gc.collect()
        with pytest.raises(akgpy.AkgError, match="forked after its parent had searched"):
            search()

    search()
    assert in_child(work)() == 0


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


def growth(work, warm, count):
    for k in range(warm):
        work(k)
    before = resident_bytes()
    for k in range(warm, warm + count):
        work(k)
    return resident_bytes() - before


has_proc = pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="needs Linux")


@has_proc
def test_a_hundred_thousand_calls_take_no_more_memory():
    jitted, x = akgpy.jit(centred), X[:96, :8].copy()  # its results are large enough to be recycled
    assert growth(lambda _: jitted(x), 1000, 100_000) < 1 << 20


@has_proc
def test_five_hundred_compilations_take_no_more_memory():
    def work(k):
        same(akgpy.compile(akgpy.trace(lambda x: x + k, X[0, :8]))(X[0, :8])[0], X[0, :8] + k)

    assert growth(work, 20, 500) < 2 << 20


@pytest.mark.parametrize("hardware", ["host", "a100", "ascend910"])
def test_a_chain_of_ten_thousand_operators_meets_no_recursion_limit(hardware, tmp_path):
    links = [tensor(f"t{k}", [8], "int32") for k in range(10_001)]
    steps = [operator(["Add", "Mul"][k % 2], [links[k], links[0]], links[k + 1]) for k in range(10_000)]
    graph = akgpy.load(write(tmp_path / "chain.json", kernel(links[:1], steps)))
    if hardware != "host":
        assert akgpy.fusion.fuse(graph, hardware).groups
        return
    want = x = np.arange(8, dtype=np.int32)
    for _ in range(5000):
        want = (want + x) * x
    akgpy.compile(graph).save(tmp_path / "chain.akgpy")
    same(akgpy.load_program(tmp_path / "chain.akgpy")(x)[0], want)


def test_a_long_chain_of_views_is_read_and_written():
    def turned(x):
        rest = x[1:]
        for _ in range(1101):
            rest = rest.T
        x[-1] = 7
        last = rest.sum()
        rest[0] = 5
        return last

    x, y = np.arange(12).reshape(3, 4), np.arange(12).reshape(3, 4)
    assert akgpy.jit(turned)(x) == turned(y)
    same(x, y)


def test_nesting_beyond_the_stack_is_an_error():
    def nested(x):
        return functools.reduce(lambda inner, _: [inner], range(3000), x)

    for way in (akgpy.trace, lambda function, x: akgpy.jit(function)(x)):
        for function, x in ((nested, X), (len, nested(X))):
            with pytest.raises(akgpy.AkgError, match="nested too deeply"):
                way(function, x)

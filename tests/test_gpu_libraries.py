"""Calls on a real CUDA device with the tensors of CuPy and PyTorch. They run only with ``--device``."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import akgpy
from akgpy import AkgError

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.integers(-9, 9, (2, 301, 208)).astype(np.float32)
same = np.testing.assert_array_equal


@pytest.fixture(params=["cupy", "torch"])
def library(request):
    if not request.config.getoption("--device"):
        pytest.skip("needs --device")
    module = pytest.importorskip(request.param)
    if request.param == "cupy":
        return SimpleNamespace(
            put=module.asarray, get=module.asnumpy, stream=lambda: module.cuda.Stream(non_blocking=True)
        )
    return SimpleNamespace(
        put=lambda x: module.tensor(x, device="cuda"),
        get=lambda x: x.cpu().numpy(),
        stream=lambda: module.cuda.stream(module.cuda.Stream()),
    )


def compiled(function, *examples, **options):
    return akgpy.compile(akgpy.trace(function, *examples), hardware="a100", **options)


def centred(x):
    return (x - x.max(0)) @ x.T


def step(w, gradient):
    w -= gradient
    return w * 2


def test_results_are_the_librarys_tensors(library):
    x = library.put(X)
    (found,) = compiled(lambda x, y, factor: x * factor + y, X, Y, 2.0)(x, Y, 3.0)
    assert type(found) is type(x)
    same(library.get(found), X * 3 + Y)


def test_threads_share_a_program_each_on_its_stream(library):
    program = compiled(centred, X)

    def work(shift):
        with library.stream():
            x = library.put(X)
            for _ in range(50):
                x += 1  # the kernels must wait for this, and it for them
                (found,) = program(x - shift)
            return library.get(found)

    with ThreadPoolExecutor(4) as pool:
        for shift, found in enumerate(pool.map(work, range(8))):
            same(found, centred(X + 50 - shift))


def test_strided_misaligned_and_overlapping_tensors(library):
    wide, flat = library.put(np.repeat(X, 2, 1)), library.put(np.append(Y[0, :1], Y))
    spare = library.put(np.zeros((301, 209), np.float32))
    compiled(step, X.copy(), Y)(wide[:, ::2], flat[1:].reshape(Y.shape), out=spare[:, :208])
    same(library.get(wide), np.stack([X - Y, X], -1).reshape(301, -1))
    same(library.get(spare), np.pad(2 * (X - Y), [(0, 0), (0, 1)]))
    x = library.put(X)
    compiled(lambda x: x[::-1, ::-1] + 1, X)(x, out=x)
    same(library.get(x), X[::-1, ::-1] + 1)


def test_constants_are_prepared_again_when_they_change(library):
    def function(x, w):
        return x * (w * w).sum(0)

    program = compiled(function, X, Y, constants="w")
    for x, w in [(X, Y), (Y, X), (X, Y)]:
        same(library.get(program(library.put(x), library.put(w))[0]), function(x, w))


def test_a_failed_check_writes_nothing(library):
    index = np.array([300, 0, -1])
    program, out = compiled(lambda x, i: x[i], X, index), library.put(Y[:3])
    with pytest.raises(AkgError, match="the index 301 is out of range"):
        program(library.put(X), library.put(index + 1), out=out)
    same(library.get(out), Y[:3])
    same(library.get(program(library.put(X), library.put(index), out=out)[0]), X[index])


def test_empty_tensors_and_booleans(library):
    none, signs = compiled(lambda x, y: (x + 1, y > 0), X[:0], Y)(library.put(X[:0]), library.put(Y))
    assert tuple(none.shape) == (0, 208)
    same(library.get(signs), Y > 0)


def test_all_pairs_run_in_chunks_within_a_limit(library):
    def twice(x, y):
        pairs = x @ y.T
        return (pairs - pairs.max(0)) @ y

    x, y = np.tile(X[:, :8], (8, 1)) // 4, np.tile(Y[:, :8], (8, 1)) // 4
    program = compiled(twice, x, y, memory_limit="4 MiB")
    assert program.peak_bytes <= 4 << 20
    same(library.get(program(library.put(x), library.put(y))[0]), twice(x, y))


@pytest.mark.parametrize("library", ["torch"], indirect=True)
def test_pytorchs_bfloat16(library):
    x = library.put(X).bfloat16()
    (found,) = compiled(lambda x: x + x, X.astype(ml_dtypes.bfloat16))(x)
    same(library.get(found.float()), 2 * X)

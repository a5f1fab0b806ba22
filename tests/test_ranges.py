"""One program for many values of a graph's extents, against NumPy."""

import numpy as np
import pytest

import akgpy
from akgpy.pipeline import compile_family

MACHINE = "examples/quad_core.yaml"


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def attention(q, k, v, keep):
    return softmax(np.where(keep[:, None, None, :] > -1, q @ k.swapaxes(-1, -2) / 4, -1e4)) @ v


def causal(q, k, v):
    seen = np.arange(len(q))[:, None] >= np.arange(len(q))
    return softmax(np.where(seen, q @ k.T, -np.inf)) @ v


def merged(x, w):
    b, n, d = x.shape
    y = np.tanh(x.reshape(b * n, d) @ w).reshape(b, n, -1)
    return (
        y - y.mean(1, keepdims=True),
        x.reshape(b * n, d).T @ y.reshape(b * n, -1),
        x.reshape(b, n * d)[:, 3:],
    )


def convolution(x, w):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]
    return np.maximum(np.einsum("nchwrs,fcrs->nfhw", windows, w), 0)


def gathers(x, table):
    picks = (x * 1000).astype(np.int64) % len(table) - 1
    totals = np.zeros_like(table)
    np.add.at(totals, picks, x[:, None])
    return table[picks], totals


def updating(x, y):
    x += y.T * len(y)
    return x.sum(0)


# Shapes are given as functions of the symbols.
CASES = {
    "softmax": (lambda x: (softmax(x), softmax(x.T)), lambda n, m: [(n, m)]),
    "statistics": (
        lambda x: (x.mean(), x.var(0), x.argmax(1), x.min(1), (x > 0).all(0), (x * 9).astype(np.int8).sum(0)),
        lambda n, m: [(n, m)],
    ),
    "long sums": (lambda x, y: (x.sum(), x @ y, y[:, :3].max(0)), lambda n: [(n * 700,), (n * 700, 5)]),
    "narrow types": (lambda x: (x > 0, x.astype(np.float16), (x * 9).astype(np.int8).T), lambda n, m: [(n, m)]),
    "product": (lambda a, b, c: np.maximum(a @ b + c, 0), lambda n, m, k: [(n, k), (k, m), (m,)]),
    "turned product": (lambda a, b: (a.T @ b.T).sum(1), lambda n, k: [(k, n), (40, k)]),
    "attention": (attention, lambda b, n: [(b, 3, n, 16)] * 3 + [(b, n)]),
    "causal": (causal, lambda n: [(n * 9, 8)] * 3),
    "merged": (merged, lambda b, n: [(b, n, 8), (8, 24)]),
    "merged behind a fixed axis": (merged, lambda n: [(3, n, 8), (8, 24)]),
    "reshaped across": (lambda x: (x.reshape(x.shape[::-1]).sum(0), x.T.ravel()), lambda n: [(n, n + 1)]),
    "convolution": (convolution, lambda b: [(b, 4, 9, 8), (16, 4, 3, 3)]),
    "movement": (
        lambda x, y: (
            np.concatenate([x, y[::-1]], 0)[1:-1],
            x[-1] * y[0, ::-1],
            np.pad(y, 2),
            np.triu(x, 0) / 3,
        ),
        lambda n: [(n + 2, n + 1), (2 * n, n + 1)],
    ),
    "gathers": (gathers, lambda n, m: [(n,), (m, 5)]),
    "updating": (updating, lambda n, m: [(n, m), (m, n)]),
    "complex": (lambda x: np.abs((x * (1 + 2j)).sum(0)) + x * 1j, lambda n, m: [(n, m)]),
}


def family_of(function, shapes, limits, **options):
    def build(values):
        return akgpy.trace(function, *(np.broadcast_to(np.float32(0), s).copy() for s in shapes(**values)))

    return compile_family(build, limits, **options)


def check(family, function, shapes, values, rng):
    inputs = [rng.standard_normal(shape, np.float32) for shape in shapes(**values)]
    copies = [x.copy() for x in inputs]
    expected = function(*copies)
    expected = expected if isinstance(expected, tuple) else (expected,)
    for found, right in zip([*family.program(values)(*inputs), *inputs], [*expected, *copies], strict=True):
        assert found.shape == right.shape
        scale = np.abs(right.astype(complex)).max(initial=1)
        np.testing.assert_allclose(found, right, rtol=1e-4, atol=1e-4 * scale, err_msg=str(values))


@pytest.mark.parametrize("name", CASES)
def test_one_program_serves_a_range(name):
    (function, shapes), rng = CASES[name], np.random.default_rng(0)
    symbols = shapes.__code__.co_varnames[: shapes.__code__.co_argcount]
    family = family_of(function, shapes, dict.fromkeys(symbols, (0, 150)), threads=len(name) % 3 + 1)
    rounds = [
        [11, 13, 17],
        [3, 3, 3],
        [150] * 3,
        [97, 5, 31],
        [16, 64, 8],
        *rng.integers(3, 70, (12, 3)).tolist(),
    ]
    for numbers in rounds:
        check(family, function, shapes, dict(zip(symbols, numbers, strict=False)), rng)
        assert family.compilations == 1, numbers

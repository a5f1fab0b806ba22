"""Attention from plain NumPy: its values, its memory, and the tiles that it skips."""

import random

import numpy as np
import pytest

import akgpy
from akgpy.schedule.program import build_schedule
from contraction_checks import CHIP, is_sliced, normal, parts, planned, targets, wide
from numpy_layers import attention, softmax


def scores(q, k):
    return q @ k.swapaxes(-1, -2) * q.shape[-1] ** -0.5


def distance(q, k):
    return np.arange(q.shape[-2])[:, None] - np.arange(k.shape[-2])


def grouped(q, k, v, bias):
    q = q.reshape(len(q), 2, -1, *q.shape[2:])
    y = attention(q, k[:, :2, None], v[:, :2, None], causal=True)
    return y.reshape(len(y), -1, *y.shape[3:])


def divided_last(q, k, v, bias):
    s = scores(q, k)
    e = np.exp(s - s.max(-1, keepdims=True))
    return e @ v / e.sum(-1, keepdims=True)


def heads_inside(q, k, v, bias):
    q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
    return np.einsum("bhqk,bkhd->bqhd", softmax(np.einsum("bqhd,bkhd->bhqk", q, k) / 4), v)


VARIANTS = {
    "plain": lambda q, k, v, bias: attention(q, k, v),
    "causal": lambda q, k, v, bias: attention(q, k, v, causal=True),
    "bias": lambda q, k, v, bias: softmax(scores(q, k) + bias) @ v,
    "soft cap": lambda q, k, v, bias: softmax(2 * np.tanh(scores(q, k) / 2)) @ v,
    "causal by where": lambda q, k, v, bias: softmax(np.where(distance(q, k) >= 0, scores(q, k), -np.inf)) @ v,
    "causal by tri": lambda q, k, v, bias: (
        softmax(np.where(np.tri(*bias.shape, dtype=bool), scores(q, k), -np.inf)) @ v
    ),
    "finite mask": lambda q, k, v, bias: softmax(np.where(distance(q, k) >= 0, scores(q, k), -1e9)) @ v,
    "band": lambda q, k, v, bias: (
        softmax(np.where((distance(q, k) >= 0) & (distance(q, k) < 20), scores(q, k), -np.inf)) @ v
    ),
    "mask from data": lambda q, k, v, bias: softmax(np.where(bias > 0.5, scores(q, k), -np.inf)) @ v,
    "slopes": lambda q, k, v, bias: softmax(scores(q, k) - (np.abs(distance(q, k)) / 8).astype(q.dtype)) @ v,
    "huge scores": lambda q, k, v, bias: softmax(scores(q, k) + np.round(bias) * 256) @ v,
    "with an epilogue": lambda q, k, v, bias: np.tanh(attention(q + 1, k, v * 2, causal=True)) + 1,
    "near": lambda q, k, v, bias: softmax(np.where(abs(distance(q, k)) < 30, scores(q, k), -np.inf)) @ v,
    "far": lambda q, k, v, bias: softmax(np.where(abs(distance(q, k) * 2) > 9, scores(q, k), -np.inf)) @ v,
    "mask taken away": lambda q, k, v, bias: (
        softmax(scores(q, k) - np.triu(np.full(bias.shape, np.inf, q.dtype), 1) - bias) @ v
    ),
    "causal and data": lambda q, k, v, bias: (
        softmax(np.where((distance(q, k) >= 0) & (bias[0] > -2), scores(q, k), -np.inf)) @ v
    ),
    "grouped heads": grouped,
    "divided last": divided_last,
    "heads inside": heads_inside,
}


def shapes(batch, heads, queries, keys, size, values):
    return [(batch, heads, *sides) for sides in ((queries, size), (keys, size), (keys, values))] + [
        (queries, keys)
    ]


@pytest.mark.parametrize(("seed", "target"), targets(len(VARIANTS), len(VARIANTS), len(VARIANTS)))
def test_random_attention(seed, target):
    """A row that is wholly masked is NaN, as in NumPy."""
    rng, (name, function) = random.Random(seed), list(VARIANTS.items())[seed % len(VARIANTS)]
    lengths, sizes = [1, 2, 17, 63, 128, 129, 257, 521], [1, 7, 16, 33, 64]
    extents = [rng.choice(values) for values in ([1, 2], [2, 4, 6], lengths, lengths, sizes, sizes)]
    dtype, tolerance = rng.choice([("f4", 1e-4), ("f4", 1e-4), ("f8", 1e-11), ("f2", 4e-3)])
    given = normal(*shapes(*extents), dtype=dtype)
    with np.errstate(invalid="ignore"):
        expected = function(*wide(given))
    got = akgpy.jit(function, **target)(*given)
    np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance, err_msg=f"{name} {extents}")


@pytest.mark.parametrize("name", VARIANTS)
def test_it_is_one_kernel_without_a_square_tensor(name):
    plan = planned(VARIANTS[name], *shapes(1, 4, 2048, 2048, 64, 64))
    assert is_sliced(plan)
    assert build_schedule(plan).arena_bytes < 2048 * 2048


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("causal", 0.6),
        ("causal by where", 0.6),
        ("causal by tri", 0.6),
        ("band", 0.2),
        ("near", 0.2),
        ("mask taken away", 0.6),
        ("causal and data", 0.6),
    ],
)
def test_tiles_that_a_mask_empties_are_skipped(name, most):
    def scores(name):
        (slices,) = parts(planned(VARIANTS[name], *shapes(1, 4, 4096, 4096, 64, 64)))
        blocks = max(step.domain.count_val().to_python() for step in slices.steps)
        return blocks * slices.shape[-1] * max(slices.shape[:-2])

    assert scores(name) < most * scores("plain")


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_special_scores(special):
    q, k, v, bias = normal(*shapes(1, 2, 600, 600, 16, 16))
    bias[5, 0], bias[7, 599], bias[9, :300], bias[11, 300:], bias[13] = [special] * 5
    with np.errstate(invalid="ignore"):
        expected = VARIANTS["bias"](*wide([q, k, v, bias]))
    np.testing.assert_allclose(akgpy.jit(VARIANTS["bias"])(q, k, v, bias), expected, atol=1e-5)


def test_probabilities_that_are_also_a_result():
    def both(q, k, v):
        p = softmax(scores(q, k))
        return p @ v, p

    given = normal(*shapes(1, 2, 300, 700, 16, 16)[:3])
    for got, expected in zip(akgpy.jit(both)(*given), both(*wide(given)), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-5)


def shared(use):
    """The scores or their softmax are also needed elsewhere."""

    def function(q, k, v):
        s = scores(q, k)
        return use(s, softmax(s), v)

    return function


SHARED = {
    "column maxima": lambda s, p, v: (p @ v, s.max(-2)),
    "two hops": lambda s, p, v: (p @ (p @ v),),
    "there and back": lambda s, p, v: (p @ (p.swapaxes(-1, -2) @ v),),
    "both ways": lambda s, p, v: (p @ v, softmax(s.swapaxes(-1, -2)) @ v),
    "weights from probabilities": lambda s, p, v: (p @ (v / p.sum(-2)[..., None]),),
    "weights from scores": lambda s, p, v: (p @ (v * s.max(-2)[..., None]),),
    "two values": lambda s, p, v: (p @ v, p @ np.tanh(v)),
    "scores as a result": lambda s, p, v: (p @ v, s),
    "row maxima": lambda s, p, v: (p @ v + s.max(-1, keepdims=True),),
}


@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize("name", SHARED)
def test_a_softmax_that_is_also_needed_elsewhere(name, batch):
    given, function = normal(*[(*batch, 700, 16)] * 3), shared(SHARED[name])
    for got, expected in zip(akgpy.jit(function, threads=2)(*given), function(*wide(given)), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-4)


FOLLOWED = {
    "projection": lambda q, k, v: (
        attention(q, k, v, True).swapaxes(0, 1).reshape(q.shape[1], -1) @ k.reshape(8 * 64, -1)[:, :99]
    ),
    "loss": lambda q, k, v: (attention(q, k, v) ** 2).sum(),
    "pooling": lambda q, k, v: attention(q, k, v).mean(1),
    "flattening": lambda q, k, v: attention(q, k, v).reshape(1, -1) * 2,
    "rounded probabilities": lambda q, k, v: softmax(scores(q, k)).astype("f2").astype("f4") @ v,
    "dropped keys": lambda q, k, v: (softmax(scores(q, k)) * (v[:, None, :, 0] > 0)) @ v,
}


@pytest.mark.parametrize("name", FOLLOWED)
def test_what_follows_brings_no_square_tensor_back(name):
    plan = planned(FOLLOWED[name], *[(8, 4096, 64)] * 3)
    assert build_schedule(plan).arena_bytes < 4096 * 4096 * 4
    given = normal(*[(8, 600, 64)] * 3)
    got = akgpy.jit(FOLLOWED[name], hardware=CHIP)(*given)
    np.testing.assert_allclose(got, FOLLOWED[name](*wide(given)), rtol=1e-4, atol=1e-3)

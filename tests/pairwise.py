"""Formulas over all pairs of two sets, as scientists write them."""

import numpy as np


def whole(*shape, seed=0, dtype=np.float32):
    """Small whole numbers: sums are exact in any order, and there are many ties."""
    return np.random.default_rng([seed, *shape]).integers(-4, 5, shape).astype(dtype)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def squared(x, y):
    return ((x[:, None] - y[None]) ** 2).sum(-1)


def product(x, y, v):
    return np.exp(-squared(x, y)) @ v


def gram(x, y, v):
    kernel = np.exp(-squared(x, y))
    return kernel @ kernel.T, kernel @ v


def nearest(x, y, k=10):
    distances = squared(x, y)
    order = np.argsort(distances, 1, kind="stable")[:, :k]
    return order, np.take_along_axis(distances, order, 1)


def results(value):
    return list(value) if isinstance(value, tuple | list) else [value]


def assert_same(got, wanted):
    for ours, theirs in zip(results(got), results(wanted), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def assert_near(got, function, *arrays, tolerance=2e-5):
    """Against float64, and relative to each result's largest element."""
    wanted = function(*(x.astype(np.float64) if x.dtype.kind == "f" else x for x in arrays))
    for ours, theirs in zip(results(got), results(wanted), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max())

"""Resizing and grid sampling, against PyTorch."""

import itertools

import numpy as np
import pytest

import akgpy
from akgpy import ops
from akgpy.ir.graph import Graph
from akgpy.ir.interpreter import interpret
from akgpy.ops import resampling

torch = pytest.importorskip("torch")
IMAGE = np.random.default_rng(0).standard_normal((2, 3, 7, 5)).astype(np.float32)


def graph_of(function, *arrays):
    inputs = tuple(ops.placeholder(x.shape, x.dtype, f"x{k}") for k, x in enumerate(arrays))
    return Graph(inputs, (function(*inputs),))


@pytest.mark.parametrize("size", [(14, 10), (3, 11), (1, 2)])
@pytest.mark.parametrize(
    ("theirs", "convention", "mode"),
    [
        ({"mode": "nearest"}, "asymmetric", "floor"),
        ({"mode": "nearest-exact"}, "half_pixel", "round_prefer_ceil"),
        ({"mode": "bilinear"}, "half_pixel", "linear"),
        ({"mode": "bilinear", "align_corners": True}, "align_corners", "linear"),
        ({"mode": "bicubic"}, "half_pixel", "cubic"),
        ({"mode": "bilinear", "antialias": True}, "half_pixel", "linear"),
        ({"mode": "bicubic", "antialias": True}, "half_pixel", "cubic"),
    ],
)
def test_resizing(size, theirs, convention, mode):
    def resized(x):
        for axis, new in enumerate(size, 2):
            at = resampling.sources(x.shape[axis], new, convention)
            if "nearest" in theirs["mode"]:
                x = resampling.nearest(x, axis, at, mode)
            elif "antialias" in theirs:
                stretch = max(x.shape[axis] / new, 1)
                x = resampling.interpolate(x, axis, at, mode, cubic=-0.5, stretch=stretch, exclude_outside=True)
            else:
                x = resampling.interpolate(x, axis, at, mode)
        return x

    want = torch.nn.functional.interpolate(torch.from_numpy(IMAGE), size, **theirs)
    np.testing.assert_allclose(interpret(graph_of(resized, IMAGE), [IMAGE])[0], want, atol=1e-5)


@pytest.mark.parametrize(
    ("mode", "padding", "aligned"),
    list(itertools.product(["nearest", "linear", "cubic"], ["zeros", "border", "reflection"], [False, True])),
)
def test_grid_sampling(mode, padding, aligned):
    grid = np.random.default_rng(1).uniform(-4, 4, (2, 9, 11, 2)).astype(np.float32)
    graph = graph_of(
        lambda x, at: resampling.grid_sample(x, at, mode, padding, align_corners=aligned), IMAGE, grid
    )
    theirs = mode if mode == "nearest" else f"bi{mode}"
    want = torch.nn.functional.grid_sample(*map(torch.from_numpy, (IMAGE, grid)), theirs, padding, aligned)
    np.testing.assert_allclose(interpret(graph, [IMAGE, grid])[0], want, atol=3e-5)


def test_a_grid_that_is_not_finite_reads_nothing():
    grid = np.array([np.nan, np.inf, -np.inf, 1e30, 0, 0], np.float32).reshape(1, 1, 3, 2).repeat(2, 0)
    graph = graph_of(
        lambda x, at: resampling.grid_sample(x, at, "linear", "zeros", align_corners=True), IMAGE, grid
    )
    (have,) = akgpy.compile(graph, threads=1)(IMAGE, grid)
    assert not have[..., :2].any()
    np.testing.assert_array_equal(have[..., 0, 2], IMAGE[..., 3, 2])

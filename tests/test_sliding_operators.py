"""Convolutions, their adjoints and pooling, against PyTorch on seeded geometries."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import akgpy
from akgpy import ops
from akgpy.ir.interpreter import interpret
from akgpy.ops import convolution, pooling


def evaluated(function, *arrays, compiled):
    inputs = tuple(ops.placeholder(x.shape, x.dtype, f"x{k}") for k, x in enumerate(arrays))
    graph = akgpy.Graph(inputs, tuple(function(*inputs)))
    return akgpy.compile(graph)(*arrays) if compiled else interpret(graph, arrays)


@pytest.mark.parametrize("seed", range(60))
def test_convolution_and_its_adjoints(seed):
    random = np.random.default_rng(seed)
    rank, groups, channels, features = (int(random.integers(1, 4)) for _ in range(4))
    window, strides, dilations = (random.integers(1, top, rank).tolist() for top in (5, 4, 3))
    pads = random.integers(0, 3, rank).tolist()
    space = [(k - 1) * d + int(random.integers(1, 6)) for k, d in zip(window, dilations, strict=True)]
    x = torch.tensor(random.standard_normal((2, groups * channels, *space)), requires_grad=True)
    w = torch.tensor(random.standard_normal((groups * features, channels, *window)), requires_grad=True)
    y = getattr(functional, f"conv{rank}d")(x, w, None, strides, pads, dilations, groups)
    gradient = torch.tensor(random.standard_normal(y.shape))
    y.backward(gradient)
    both = [(pad, pad) for pad in pads]
    cut = [
        (pads[k], (y.shape[2 + k] - 1) * strides[k] + (window[k] - 1) * dilations[k] + 1 - pads[k] - space[k])
        for k in range(rank)
    ]

    def three(x, w, gradient):
        yield convolution.convolve(x, w, strides, both, dilations, groups)
        yield convolution.convolve_transposed(gradient, w, strides, cut, dilations, groups)
        yield convolution.weight_gradient(x, gradient, window, strides, both, dilations, groups)

    results = evaluated(three, *(t.detach().numpy() for t in (x, w, gradient)), compiled=seed % 10 == 0)
    for ours, theirs in zip(results, (y, x.grad, w.grad), strict=True):
        np.testing.assert_allclose(ours, theirs.detach().numpy(), atol=1e-10)


@pytest.mark.parametrize("seed", range(40))
def test_pooling(seed):
    random = np.random.default_rng(seed)
    window, strides = (random.integers(1, 5, 2).tolist() for _ in range(2))
    pads = [int(random.integers(0, k // 2 + 1)) for k in window]
    ceil_mode, counted = map(bool, random.integers(0, 2, 2))
    x = random.choice([-np.inf, np.nan, *range(12)], (2, 3, *random.integers(4, 9, 2))).astype(np.float32)
    geometry = window, strides, [(pad, pad) for pad in pads], [1, 1]

    def three(x):
        yield pooling.max_pool(x, *geometry, ceil_mode=ceil_mode)
        yield pooling.max_pool_positions(x, *geometry, ceil_mode=ceil_mode, last_nan=True)
        yield pooling.average_pool(x, *geometry, ceil_mode=ceil_mode, count_padding=counted)

    expected = (
        *functional.max_pool2d(torch.tensor(x), window, strides, pads, 1, ceil_mode, return_indices=True),
        functional.avg_pool2d(torch.tensor(x), window, strides, pads, ceil_mode, counted),
    )
    for ours, theirs in zip(evaluated(three, x, compiled=seed % 10 == 0), expected, strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-6)


def test_a_window_that_does_not_fit_is_refused():
    x, w = ops.placeholder((1, 2, 3), "float32", "x"), ops.placeholder((1, 2, 5), "float32", "w")
    with pytest.raises(akgpy.AkgError, match="larger than the padded image"):
        convolution.convolve(x, w, [1], [(0, 0)], [1])
    with pytest.raises(akgpy.AkgError, match="do not fit a convolution in 2 groups"):
        convolution.convolve(x, w, [1], [(2, 2)], [1], 2)

"""Random convolutions and pools, written in NumPy, against their definitions in float64."""

import math
import random

import numpy as np
import pytest

import akgpy
import contraction_checks as checks
import numpy_layers as layers
from contraction_checks import normal, planned, seeds, some_hardware, targets, whole_numbers

CHANNELS = [1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 33]
SIZES = {1: [1, 5, 8, 17, 31, 65, 130], 2: [1, 2, 5, 6, 7, 9, 13, 16, 17, 33], 3: [1, 3, 4, 7, 9]}


def random_geometry(rng):
    """Sizes, window, stride, padding and dilation, such that at least one window fits."""
    rank = rng.choice([1, 2, 2, 2, 3])
    axes = []
    while len(axes) < rank:
        size, window = rng.choice(SIZES[rank]), rng.choice([1, 2, 3, 3, 3, 5, 7][: 9 - rank * 2 + 1])
        stride, padding, dilation = (
            rng.choice([1, 1, 2, 3]),
            rng.randint(0, window),
            rng.choice([1, 1, 1, 2, 3]),
        )
        if size + 2 * padding > (window - 1) * dilation:
            axes.append((size, window, stride, padding, dilation))
    return tuple(zip(*axes, strict=True))


def last(x):
    return np.ascontiguousarray(np.moveaxis(x, 1, -1))


@pytest.mark.parametrize(("seed", "target"), targets(24, 7, 14))
def test_random_convolutions(seed, target):
    rng = random.Random(seed)
    while True:
        sizes, window, *steps = random_geometry(rng)
        groups, channels, features = (rng.choice(CHANNELS) for _ in range(3))
        groups, channels, features = rng.choice(
            [(1, channels, features)] * 3
            + [(groups, 1, 1), (groups, 1, 2), (groups % 3 + 2, channels, features)]
        )
        transposed, channels_last = rng.random() < 0.25, rng.random() < 0.4
        dtype = rng.choice(["f4", "f4", "f4", "f8", "f2"])
        x = whole_numbers(rng, (rng.choice([1, 1, 2, 3]), groups * channels, *sizes), dtype)
        weights = (groups * channels, features) if transposed else (groups * features, channels)
        w = whole_numbers(rng, (*weights, *window), dtype)
        expected = (checks.transposed_convolution if transposed else checks.convolution)(x, w, *steps, groups)
        if 0 < expected.size * channels * math.prod(window) < 2e7:
            break
    bias = whole_numbers(rng, groups * features, dtype)
    expected = np.maximum(expected + bias.reshape(-1, *[1] * len(sizes)), -3).astype(dtype)
    if channels_last:
        x, w, expected = last(x), np.ascontiguousarray(np.moveaxis(w, (0, 1), (-1, -2))), last(expected)

    def layer(x, w, bias):
        convolve = layers.convolve_transposed if transposed else layers.convolve
        y = convolve(x, w, *steps, groups, channels_last=channels_last)
        return np.maximum(y + (bias if channels_last else bias.reshape(-1, *[1] * len(sizes))), -3)

    jitted = akgpy.jit(layer, **target, constants=rng.choice([(), (1, 2)]))
    np.testing.assert_array_equal(jitted(x, w, bias), expected, strict=True)


@pytest.mark.parametrize(("seed", "target"), targets(18, 8, 12))
def test_random_pools(seed, target):
    rng = random.Random(seed)
    sizes, window, stride, padding, _ = random_geometry(rng)
    x, channels_last = whole_numbers(rng, (2, rng.choice(CHANNELS), *sizes)), rng.random() < 0.5
    pool, fill, reduce = rng.choice([(layers.max_pool, -np.inf, np.max), (layers.average_pool, 0, np.mean)])
    bordered, places = checks.padded(x, window, stride, padding, [1] * len(sizes), fill)
    expected = reduce(
        [bordered[(..., *met)] for _, met in checks.taps(places, window, stride, [1] * len(sizes))], 0
    )
    jitted = akgpy.jit(lambda x: pool(x, window, stride, padding, channels_last=channels_last), **target)
    got = np.moveaxis(jitted(last(x)), -1, 1) if channels_last else jitted(x)
    np.testing.assert_allclose(got, expected, rtol=1e-6)


def block(x, expand, depthwise, project, after):
    y = np.clip(layers.convolve(x, expand), -2, 2)
    y = np.clip(layers.convolve(y, depthwise, 1, 1, groups=len(depthwise)), -2, 2)
    y = np.clip(layers.convolve(y, project) + x, -2, 2)
    return layers.max_pool(layers.convolve(y, after, 2, 1), (3, 3), 2, 1)


def block_shapes(batch, channels, hidden, height, width):
    weights = [(hidden, channels, 1, 1), (hidden, 1, 3, 3), (channels, hidden, 1, 1), (hidden, channels, 3, 3)]
    return [(batch, channels, height, width), *weights]


@pytest.mark.parametrize("seed", seeds(4))
def test_random_chains(seed):
    rng = random.Random(seed)
    sizes = [rng.choice(values) for values in ([1, 2], CHANNELS, CHANNELS, [3, 14, 37, 64], [5, 16, 41, 70])]
    given = [whole_numbers(rng, shape) for shape in block_shapes(*sizes)]
    jitted = akgpy.jit(block, hardware=some_hardware(seed), constants=rng.choice([(), (1, 2, 3, 4)]))
    np.testing.assert_array_equal(jitted(*given), block(*checks.wide(given)))


def test_no_window_is_copied_out():
    given = normal((1, 64, 56, 56), (64, 64, 3, 3))
    program = akgpy.jit(lambda x, w: layers.convolve(x, w, 1, 1), hardware=checks.CHIP, constants=1).program(
        *given
    )
    assert program.peak_bytes < 1.5 * given[0].nbytes  # im2col would take 9 times


def test_a_chain_converts_its_layout_only_at_its_ends():
    def chain(x, *weights):
        for w in weights:
            x = np.maximum(layers.convolve(x, w, 1, 1), 0)
        return x

    plan = planned(chain, (1, 64, 14, 14), *[(64, 64, 3, 3)] * 4, constants=range(1, 5))
    temporaries = [
        t for t, held in plan.program.buffers.items() if t.ndim == 4 and held not in plan.program.arguments
    ]
    assert len(temporaries) >= 4
    assert all(plan.program.layouts[t].strides[1] == 1 for t in temporaries)

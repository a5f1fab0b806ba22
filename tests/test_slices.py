"""Fusion after tiling: chains of stencils and products that run a slice at a time."""

import random

import numpy as np
import pytest

import akgpy
from akgpy.fusion.nests import Nest
from contraction_checks import CHIP, is_sliced, parts, planned, seeds, some_hardware, whole_numbers, wide
from numpy_layers import convolve


def random_stage(rng, rank):
    """A weighted sum of shifted copies, perhaps padded, strided or reversed, and kept small."""
    reach = [rng.choice([0, 1, 2, 2, 4]) for _ in range(rank)]
    terms = [([rng.randint(0, r) for r in reach], rng.choice([-1, 1, 2])) for _ in range(rng.randint(2, 6))]
    border, step = rng.choice([None, None, "constant", "edge"]), rng.choice([1, 1, 1, 1, 2, -1])

    def stage(x):
        x = x if border is None else np.pad(x, [(r // 2, r - r // 2) for r in reach], border)
        ends = [n - r for n, r in zip(x.shape, reach, strict=True)]
        y = sum(k * x[tuple(slice(a, a + n) for a, n in zip(at, ends, strict=True))] for at, k in terms)
        return np.clip(y, -5, 5)[::step]

    return stage


@pytest.mark.parametrize("seed", seeds(16))
def test_random_stencil_chains(seed):
    rng = random.Random(seed)
    shape = rng.choice([(40_009,), (211, 257), (523, 400), (128, 1024), (131, 37, 41)])
    stages = [random_stage(rng, len(shape)) for _ in range(rng.randint(2, 4))]

    def chain(x):
        for stage in stages:
            x = stage(x)
        return x

    x = whole_numbers(rng, shape)
    np.testing.assert_array_equal(
        akgpy.jit(chain, hardware=some_hardware(seed))(x), chain(x.astype(np.float64))
    )


def perceptron(x, up, down):
    return np.maximum(x @ up, 0) @ down + x


@pytest.mark.parametrize("seed", seeds(8))
def test_random_perceptrons(seed):
    rng = random.Random(seed)
    rows, width, hidden = (rng.choice(values) for values in ([257, 1031, 4099], [3, 16, 31], [64, 97, 255]))
    given = [whole_numbers(rng, shape) for shape in ((rows, width), (width, hidden), (hidden, width))]
    jitted = akgpy.jit(perceptron, hardware=some_hardware(seed), constants=rng.choice([(), (1, 2)]))
    np.testing.assert_array_equal(jitted(*given), perceptron(*wide(given)))


def smoothed(x):
    for _ in range(4):
        x = x[1:-1, 1:-1] * 4 - x[:-2, 1:-1] - x[2:, 1:-1] - x[1:-1, :-2] - x[1:-1, 2:]
    return x


def separable(x, depthwise, pointwise):
    return convolve(np.maximum(convolve(x, depthwise, 1, 1, groups=len(depthwise)), 0), pointwise)


def turned(x):
    """Each pass goes along the rows, and leaves its result transposed."""
    for _ in range(6):
        x = (x[:, :-2] - x[:, 1:-1] + x[:, 2:]).T
    return x


def test_temporaries_are_not_transposed_there_and_back():
    (slices,) = parts(planned(turned, (2048, 2048)))
    nests = [nest for step in slices.steps for nest in parts(step.plan)]
    assert len(nests) > len(slices.steps)
    assert {tile.across for nest in nests for tile in nest.tiles.registers} == {None}


SLICED = {
    "transposed stencils": (turned, [(1501, 2003)]),
    "stencils": (smoothed, [(3001, 2003)]),
    "depthwise and pointwise": (separable, [(4, 48, 160, 160), (48, 1, 3, 3), (16, 48, 1, 1)]),
    "two products": (perceptron, [(20_011, 32), (32, 512), (512, 32)]),
}


@pytest.mark.parametrize("name", SLICED)
def test_a_chain_is_one_kernel_with_little_scratch(name):
    function, shapes = SLICED[name]
    assert is_sliced(planned(function, *shapes))
    given = [np.ascontiguousarray(whole_numbers(random.Random(0), shape)) for shape in shapes]
    jitted = akgpy.jit(function, hardware=CHIP)
    assert jitted.program(*given).peak_bytes <= 4 * 2**19  # the cores' own caches
    np.testing.assert_array_equal(jitted(*given), function(*wide(given)))


def test_products_stay_apart_where_each_slice_would_fetch_large_weights_again():
    plan = planned(perceptron, (256, 2048), (2048, 8192), (8192, 2048))
    assert {type(part) for part in parts(plan)} == {Nest}


def test_an_input_that_a_chain_overwrites_is_read_as_it_was():
    def step(x):
        x[4:-4, 4:-4] = smoothed(x)

    ours = np.ascontiguousarray(whole_numbers(random.Random(0), (1201, 1003)))
    theirs = ours.astype(np.float64)
    akgpy.jit(step)(ours)
    step(theirs)
    np.testing.assert_array_equal(ours, theirs)

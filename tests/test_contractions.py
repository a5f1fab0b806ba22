"""Random einsums and products, against NumPy in float64."""

import math
import random

import ml_dtypes
import numpy as np
import pytest

import akgpy
from contraction_checks import normal, parts, planned, targets, whole_numbers, wide

EXTENTS = [1, 1, 2, 3, 5, 6, 7, 8, 9, 13, 15, 16, 17, 23, 31, 32, 33, 47, 63, 65, 97, 127, 129, 257]
DTYPES = ["f4", "f4", "f4", "f8", "f2", ml_dtypes.bfloat16, "i4"]


def random_equation(rng):
    """Each letter goes to some of the operands, and to the result or not, in any order."""
    while True:
        sizes = {letter: rng.choice(EXTENTS) for letter in "abcdef"[: rng.randint(2, 6)]}
        terms = [[] for _ in range(rng.choice([2, 2, 2, 3]))]
        result = []
        for letter in sizes:
            holders = rng.sample(terms, rng.choice([1, 1, 2]))
            for term in holders + [result] * (rng.random() < (0.9 if len(holders) == 1 else 0.25)):
                term.insert(rng.randint(0, len(term)), letter)
        shapes = [[sizes[letter] for letter in term] for term in (*terms, result)]
        if 200 < math.prod(sizes.values()) < 2e6 and max(map(math.prod, shapes)) < 2e5:
            return ",".join(map("".join, terms)) + "->" + "".join(result), shapes[:-1]


@pytest.mark.parametrize(("seed", "target"), targets(36, 8, 16))
def test_random_einsums(seed, target):
    rng = random.Random(seed)
    (equation, shapes), dtype = random_equation(rng), rng.choice(DTYPES)
    operands = [whole_numbers(rng, shape, dtype) for shape in shapes]
    constants = [k for k in range(len(shapes)) if rng.random() < 0.3]
    jitted = akgpy.jit(lambda *x: np.einsum(equation, *x), **target, constants=constants)
    expected = np.einsum(equation, *wide(operands), optimize=True).astype(dtype)
    np.testing.assert_array_equal(jitted(*operands), expected, err_msg=f"{equation} {shapes}", strict=True)


@pytest.mark.parametrize(("seed", "target"), targets(22, 8, 12))
def test_products_around_the_tile_sizes_with_prologues_and_epilogues(seed, target):
    def product(a, b):
        a, b = (a.T if turned[0] else a), (b.T if turned[1] else b)
        return (np.abs(a) - 1) @ (b * 2)

    def layer(a, b, bias, residual):
        return np.maximum(product(a, b) * 0.5 + bias, 0) + residual

    def arguments(m, n, k):
        shapes = [(m, k)[:: 1 - 2 * turned[0]], (k, n)[:: 1 - 2 * turned[1]], (n,), (m, n)]
        return [whole_numbers(rng, shape) for shape in shapes]

    rng = random.Random(seed)
    turned, constants = [rng.random() < 0.5 for _ in "ab"], rng.choice([(), (1,), (0,)])
    probe = akgpy.trace(product, *arguments(300, 301, 302)[:2])
    tiles = akgpy.fusion.fuse(probe, target["hardware"], constants=constants).groups[-1].tiles
    levels = [dict(zip(tiles.extents, box.values(), strict=True)) for box in tiles.levels.values()]
    sizes = [
        max(1, rng.choice(levels)[n] * rng.choice([1, 1, 2]) + rng.choice([-1, 0, 1])) for n in (300, 301, 302)
    ]
    given = arguments(*sizes)
    got = akgpy.jit(layer, **target, constants=constants)(*given)
    np.testing.assert_array_equal(got, layer(*wide(given)), err_msg=str(sizes))


@pytest.mark.parametrize(
    "shapes",
    [
        [(3, 1, 37, 41), (5, 41, 19)],
        [(301, 515), (515,)],
        [(515,), (515, 301)],
        [(1, 515), (515, 1)],
        [(211, 1), (1, 223)],
        [(5, 100_003), (100_003, 7)],
        [(9, 0), (0, 11)],
        [(0, 9), (9, 11)],
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rounding_errors_stay_small(shapes, dtype):
    a, b = normal(*shapes, dtype=dtype)
    error = np.abs(akgpy.jit(np.matmul)(a, b) - a.astype(np.longdouble) @ b)
    assert np.all(error <= 6 * np.finfo(dtype).eps * (np.abs(a) @ np.abs(b)))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_halves_accumulate_in_float32(dtype):
    a, b = np.ones((7, 8192), dtype), np.ones((8192, 18), dtype)  # a half's own sum would stop at 2048 or 256
    np.testing.assert_array_equal(akgpy.jit(np.matmul)(a, b), np.full((7, 18), 8192))


def test_infinities_and_nans_stay_in_their_rows_and_columns():
    a, b = normal((37, 70), (70, 43))
    a[36, 69], a[3, 0], b[5, 42] = np.inf, np.nan, -np.inf
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(akgpy.jit(np.matmul)(a, b), np.einsum("ik,kj", *wide([a, b])), atol=1e-4)


def test_a_long_sum_with_a_small_result_is_shared_by_the_cores():
    (nest,) = parts(planned(np.matmul, (12, 200_000), (200_000, 16)))
    assert dict(zip(nest.tiles.extents, nest.tiles.parts, strict=True)) == {12: 1, 16: 1, 200_000: 4}


def test_a_layer_is_one_nest_that_stores_only_its_result():
    def layer(a, b, bias, residual):
        return (np.tanh((a * 3 - 1) @ b.T * 0.1 + bias) + residual).astype(np.float16)

    (nest,) = parts(planned(layer, (512, 768), (1024, 768), (1024,), (512, 1024)))
    assert [target.dtype for target in nest.targets] == [np.float16]


def test_an_axis_of_one_operand_is_summed_before_the_product():
    plan = planned(lambda a, b: np.einsum("ijk,ikl->il", a, b), (64, 50, 30), (64, 30, 70))
    assert max(math.prod(part.tiles.extents) for part in parts(plan)) == 64 * 30 * 70

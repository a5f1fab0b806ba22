"""Pairwise distances as norms and a product, against the direct sum in float64."""

import functools

import numpy as np
import pytest

import akgpy
from akgpy.ir.interpreter import interpret

N, M, K = 401, 357, 130
U = np.finfo(np.float32).eps / 2


def squared(a, b):
    return ((a[:, None] - b[None]) ** 2).sum(-1)


def points(*shapes, dtype=np.float32):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape).astype(dtype) for shape in shapes]


def exact(a, b):
    with np.errstate(all="ignore"):
        return np.array([np.einsum("jk,jk->j", d, d) for row in a.astype(np.float64) for d in [row - b]])


def planned(function, *arrays, hardware="avx2", **options):
    return akgpy.fusion.fuse(akgpy.trace(function, *arrays), hardware, threads=1, **options)


def is_expanded(plan):
    return any("distances" in step.rule for finding in plan.findings for step in finding.steps)


@functools.cache
def program():
    examples = points((N, K), (M, K))
    assert is_expanded(planned(squared, *examples, hardware="host"))
    return akgpy.compile(akgpy.trace(squared, *examples), threads=1)


def distances(a, b):
    return program()(a, b)[0]


def difference(a, b):
    return a[:, None] - b[None]


FEW, FEWER = 161, 139
SPELLINGS = {
    "product": (lambda a, b: (difference(a, b) * difference(a, b)).sum(2), (FEW, K), (FEWER, K)),
    "square": (lambda a, b: np.square(b[None] - a[:, None]).mean(-1, keepdims=True), (FEW, K), (FEWER, K)),
    "abs": (lambda a, b: (abs(difference(a, b)) ** 2).sum(-1), (FEW, K), (FEWER, K)),
    "einsum": (lambda a, b: np.einsum("ijk,ijk->ji", *[difference(a, b)] * 2), (FEW, K), (FEWER, K)),
    "norm": (lambda a, b: np.linalg.norm(difference(a, b), axis=-1), (FEW, K), (FEWER, K)),
    "columns": (lambda a, b: ((a[:, :, None] - b[:, None]) ** 2).sum(0), (K, FEW), (K, FEWER)),
    "images": (lambda a, b: (difference(a, b) ** 2).sum((2, 3)), (FEW, 10, 13), (FEWER, 10, 13)),
    "batches": (lambda a, b: ((a[:, :, None] - b[:, None]) ** 2).sum(-1), (2, FEW, K), (2, FEWER, K)),
    "grid": (lambda a, b: ((a[:, :, None] - b) ** 2).sum(-1), (7, 23, K), (FEWER, K)),
    "itself": (lambda a: squared(a, a), (FEW, K)),
    "scaled": (lambda a, b, s: squared(a / s, b / s), (FEW, K), (FEWER, K), (K,)),
    "scaled after": (lambda a, b, s: ((difference(a, b) / s) ** 2).sum(-1), (FEW, K), (FEWER, K), (K,)),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_are_expanded_and_equal(spelling):
    function, *shapes = SPELLINGS[spelling]
    arrays = points(*shapes)
    plan = planned(function, *arrays)
    assert is_expanded(plan)
    np.testing.assert_allclose(*interpret(plan.graph, arrays), function(*arrays), rtol=2e-5)


@pytest.mark.parametrize(
    ("function", "shapes", "options"),
    [
        (squared, [(2000, 3), (3000, 3)], {}),
        (squared, [(2, K), (30000, K)], {}),
        (squared, [(N, K), (M, K)], {"rewrite": "none"}),
        (lambda a, b: (difference(a, b) * (a[:, None] + b)).sum(-1), [(N, K), (M, K)], {}),
        (lambda a, b, s: ((difference(a, b) * s[:, None]) ** 2).sum(-1), [(N, K), (M, K), (M,)], {}),
    ],
)
def test_other_sums_stay_direct(function, shapes, options):
    assert not is_expanded(planned(function, *points(*shapes), **options))


@pytest.mark.parametrize("offset", [0, 100, 1e6])
def test_errors_stay_small_far_from_the_origin(offset):
    a, b = (x + np.float32(offset) for x in points((N, K), (M, K)))
    np.testing.assert_allclose(distances(a, b), exact(a, b), rtol=32 * U)


def test_errors_obey_the_bound_at_every_degree_of_nearness():
    a, b = points((N, K), (M, K))
    a[:M] = b + a[:M] * np.geomspace(1e-6, 2, M, dtype=np.float32)[:, None]
    np.testing.assert_allclose(distances(a, b), exact(a, b), rtol=256 * U)


@pytest.mark.parametrize("far", [slice(0, None, 2), slice(0, 60), slice(0, 4)])
def test_nearest_neighbours_are_right_in_clusters_far_apart(far):
    a, b = points((N, K), (M, K))
    a[far] += 1000
    b[far] += 1000
    found, wanted = distances(a, b), exact(a, b)
    np.testing.assert_allclose(found, wanted, rtol=32 * U)
    np.testing.assert_array_equal(found.argsort(1)[:, :3], wanted.argsort(1)[:, :3])


def test_equal_points_have_no_distance():
    a, b = points((N, K), (M, K))
    a[10 : 10 + M] = b
    np.testing.assert_array_equal(distances(a, b) == 0, np.eye(N, M, -10, bool))


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e30])
@pytest.mark.parametrize("rows", [[0], [M // 2], [M // 6, M // 2, 5 * M // 6]])
def test_a_bad_point_affects_only_its_own_distances(bad, rows):
    a, b = points((N, K), (M, K))
    b[rows, 3] = a[7, 3] = bad
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(distances(a, b), exact(a, b).astype(np.float32), rtol=32 * U)


def test_small_integers_are_exact():
    a, b = (np.round(20 * x) + 5000 for x in points((N, K), (M, K)))
    np.testing.assert_array_equal(distances(a, b), exact(a, b))


@pytest.mark.parametrize("size", [1e-30, 1e-21, 1e-16, 1e17, 5e17, 1.1e18, 1e19])
def test_huge_and_tiny_points_give_what_the_direct_sum_does(size):
    a, b = (x * np.float32(size) for x in points((N, K), (M, K)))
    wanted, largest = exact(a, b), float(np.finfo(np.float32).max)
    found = np.minimum(distances(a, b), largest)
    np.testing.assert_allclose(found, np.minimum(wanted, largest), rtol=32 * U, atol=K * 2.0**-149)


@pytest.mark.parametrize("apart", [0, 1000])
def test_scaled_distances_are_reduced_without_being_stored(apart):
    def nearest(a, b, s):
        return ((difference(a, b) * s) ** 2).sum(-1).argmin(1)

    a, b, s = points((2100, 90), (1900, 90), (90,), dtype=np.float64)
    a[::2] += apart
    b[::2] += apart
    a[:50] = b[:50]
    assert is_expanded(planned(nearest, a, b, s, hardware="host"))
    jitted = akgpy.compile(akgpy.trace(nearest, a, b, s))
    assert jitted.peak_bytes < len(a) * len(b) * 8 / 4
    np.testing.assert_array_equal(jitted(a, b, s)[0][::20], exact(a[::20] * s, b * s).argmin(1))

"""Reductions over all pairs store nothing of their size, and trace in no memory."""

import tracemalloc

import numpy as np
import pytest
import scipy.special

import akgpy
from akgpy.backends import Compiler
from contraction_checks import slow
from pairwise import assert_near, assert_same, gram, nearest, normal, product, squared, whole

MIB = 1 << 20


def log_sum_exp(x, y, _):
    scores = -squared(x, y)
    top = scores.max(1, keepdims=True)
    return np.log(np.exp(scores - top).sum(1)) + top[:, 0]


def smoothed(x, y, v):
    scores = -squared(x, y)
    weights = np.exp(scores - scores.max(1, keepdims=True))
    return (weights / weights.sum(1, keepdims=True)) @ v


def cosine(x, y):
    return 1 - (x / np.linalg.norm(x, axis=1)[:, None]) @ (y / np.linalg.norm(y, axis=1)[:, None]).T


FORMULAS = {
    "product": product,
    "sum": lambda x, y, _: np.exp(-squared(x, y)).sum(),
    "both ways": lambda x, y, _: (squared(x, y).min(1), squared(x, y).max(0)),
    "arg-min": lambda x, y, _: squared(x, y).argmin(1),
    "nearest": lambda x, y, _: nearest(x, y),
    "roots of a sort": lambda x, y, _: np.sqrt(np.sort(squared(x, y), 1))[:, 1:6],
    "farthest": lambda x, y, _: np.sort(np.abs(x[:, None] - y).sum(-1))[:, ::-1][:, :3],
    "partition": lambda x, y, _: np.sort(np.partition(1 + cosine(x, y), 5, axis=1)[:, :5]),
    "labels": lambda x, y, v: v[np.argsort(squared(x, y), 1)[:, :5]].mean(1),
    "log-sum-exp": log_sum_exp,
    "SciPy's log-sum-exp": lambda x, y, _: scipy.special.logsumexp(-squared(x, y), axis=1),
    "softmax": smoothed,
    "gram": lambda x, y, v: gram(x[:300], y, v),
}
LIKE_NEAREST = ("roots of a sort", "farthest", "partition", "labels")


@pytest.mark.parametrize("name", [slow(name) if name in LIKE_NEAREST else name for name in FORMULAS])
def test_nothing_is_blown_up(name):
    """With no limit given. The pairs would take 160 GB, or 1.2 GB for the Gram matrix."""
    arrays = [np.empty(shape, np.float32) for shape in ((40_000, 3), (1_000_000, 3), (1_000_000,))]
    akgpy.trace(FORMULAS[name], *(x[:400] for x in arrays))  # imports
    tracemalloc.start()
    graph = akgpy.trace(FORMULAS[name], *arrays)
    traced = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert traced < MIB
    assert akgpy.compile(graph).peak_bytes < 64 * MIB


@pytest.mark.parametrize("name", FORMULAS)
def test_formulas_within_a_limit(name):
    arrays, limit = (normal(401, 3), normal(5003, 3), normal(5003)), MIB // 4 if name != "gram" else 2 * MIB
    jitted = akgpy.jit(FORMULAS[name], memory_limit=limit)
    assert_near(jitted(*arrays), FORMULAS[name], *arrays)
    assert jitted.program(*arrays).peak_bytes <= limit


@pytest.mark.parametrize(
    ("queries", "points", "dimensions", "limit"),
    [
        (3, 300_007, 2, None),
        (60, 27_001, 24, None),
        slow(3, 300_007, 2, "64 KiB"),
        slow(300, 9001, 24, "64 KiB"),
    ],
)
def test_ties_go_to_the_earlier_point(queries, points, dimensions, limit):
    x, y = whole(queries, dimensions), whole(points, dimensions)
    y[::977], y[-1], x[1, 0] = np.nan, x[0], np.nan

    def function(x, y):
        return *nearest(x, y), np.argsort(squared(x, y), 1, kind="stable")[:, -4:], squared(x, y).argmin(1)

    assert_same(akgpy.jit(function, memory_limit=limit)(x, y), function(x, y))


def test_the_runs_of_costly_keys_are_two_vectors_wide():
    graph = akgpy.trace(nearest, *(np.empty((n, 100), np.float32) for n in (1250, 62_500)))
    assert "least over i2 < 32 of" in str(akgpy.fusion.fuse(graph, "avx512").graph)


def test_distances_come_in_the_order_of_their_neighbours():
    """Here many distances differ only by rounding, so computing them once more would shuffle them."""
    x, y = normal(64, 40), normal(30_000, 40) * np.float32(1e-7) + 1
    order, distances = akgpy.jit(nearest)(x, y)
    assert (np.diff(distances) >= 0).all()
    assert all(len(set(row)) == 10 for row in order.tolist())
    assert_near(distances, lambda x, y: nearest(x, y)[1], x, y)


def test_a_few_elements_of_all_pairs():
    x, y, picked = whole(100_000, 3), whole(90_000, 3), np.array([5, 89_999, -2])

    def function(x, y, picked):
        return squared(x, y)[picked, picked]

    jitted = akgpy.jit(function)
    assert_same(jitted(x, y, picked), ((x[picked] - y[picked]) ** 2).sum(1))
    assert jitted.program(x, y, picked).peak_bytes < 4096
    with pytest.raises(akgpy.AkgError, match="90000 is out of range"):
        jitted(x, y, picked + 1)


@pytest.mark.parametrize("dimensions", [7, slow(50)])
def test_a_minimum_equals_one_of_its_elements(dimensions):
    """The distances are computed in two stages, whose kernels must agree to the last bit."""

    def function(x, y):
        distances = squared(x, y)
        return (distances == distances.min(0)).sum(0), (distances <= distances.min(1)[:, None]).sum(1)

    x, y = normal(1100, dimensions), normal(1300, dimensions)
    jitted = akgpy.jit(function, memory_limit="32 KiB")
    assert_same(jitted(x, y), [np.ones(1300), np.ones(1100)])
    assert "stage 1" in str(jitted.program(x, y))


def test_chunks_know_their_places():
    def function(x):
        others = np.where(np.eye(len(x), dtype=bool), np.inf, squared(x, x))
        return np.argsort(others, 1, kind="stable")[:, :3], np.triu(squared(x, x), 2).sum(0)

    x = whole(1201, 2)
    assert_same(akgpy.jit(function, memory_limit="48 KiB")(x), function(x))


def test_a_histogram_of_all_pairs():
    def function(x, y, counts):
        bins = squared(x, y).astype(np.int64)
        np.add.at(counts, bins, 1)

    x, y, ours, theirs = whole(700, 3), whole(901, 3), np.arange(200), np.arange(200)
    akgpy.jit(function, memory_limit="64 KiB")(x, y, ours)
    function(x, y, theirs)
    assert_same(ours, theirs)


def test_many_chunks_lose_no_accuracy():
    x, y, v = normal(8, 1), normal(400_000, 1), np.ones(400_000, np.float32)
    jitted = akgpy.jit(gram, memory_limit="8 KiB")
    assert_near(jitted(x, y, v), gram, x, y, v, tolerance=3e-7)


def _rank_of_the_match(scores):
    return (scores > np.diagonal(scores)[:, None]).sum()


COMPARISONS = {
    "diagonal": (_rank_of_the_match, 0),
    "a few rows": (lambda s: (s[:100] > np.diagonal(s)[:100, None]).sum(), 0),
    "gathered": (lambda s: (s[:100] >= s[np.arange(100), s.argmax(1)[:100]][:, None]).sum(), 100),
    "difference": (lambda s: (s - np.diagonal(s)[:, None] > 0).sum(), 0),
    "quotient": (lambda s: (s / s.max(0) == 1).sum() + (s / s.max() == 1).sum(), 2501),
}


@pytest.mark.parametrize("name", COMPARISONS)
@pytest.mark.parametrize("limit", [None, "3 MiB"])
def test_a_score_equals_itself(name, limit):
    """Each row's best score is on the diagonal, by far."""
    (count, wanted), a = COMPARISONS[name], normal(2500, 200)
    assert (
        akgpy.jit(lambda a, b: count(a @ b.T), memory_limit=limit)(a, a + normal(2500, 200, seed=1) / 10)
        == wanted
    )


def test_two_ranks_of_one_sort_may_be_compared_at_no_cost():
    def is_distinct(x, y):
        best = np.sort(squared(x, y), 1)
        return best[:, 0] < 0.8 * best[:, 1]

    assert akgpy.jit(is_distinct).program(normal(500, 3), normal(100_000, 3)).peak_bytes < 8 * MIB


def test_assignments_into_all_pairs():
    def function(x, rows, columns):
        distances, every = squared(x, x), np.arange(len(x))
        distances[every, every] = np.inf
        distances[rows, columns] = -1
        distances[:, rows[:3]] = 50
        order = np.argsort(distances, 1, kind="stable")[:, :3]
        linked = np.zeros_like(distances)
        linked[every[:, None], order] = 1
        return order, linked @ x

    arrays = whole(1001, 3), np.arange(50) * 20, np.arange(50) * -7
    assert_same(akgpy.jit(function, memory_limit="256 KiB")(*arrays), function(*arrays))


def test_an_iterative_method_is_planned_once_for_all_its_steps(monkeypatch):
    def sinkhorn(x, y):
        kernel, v = np.exp(-squared(x, y) / 8), np.ones(len(y), x.dtype)
        for _ in range(15):
            u = 1 / (kernel @ v)
            v = 1 / (kernel.T @ u)
        return u, v

    planned, demand = [], Compiler.demand
    monkeypatch.setattr(Compiler, "demand", lambda self, graph: (planned.append(graph), demand(self, graph))[1])
    x, y = normal(1501, 3), normal(1203, 3)
    assert_near(akgpy.jit(sinkhorn, memory_limit="1 MiB")(x, y), sinkhorn, x, y, tolerance=1e-4)
    assert len(planned) < 60


@pytest.mark.parametrize("shape", [(701, 1500), (2, 530, 2100)])
def test_half_of_a_symmetric_product_is_computed(shape):
    x, y = whole(*shape), whole(*shape, seed=1)
    for function, is_symmetric in (
        (lambda x, y: x @ x.swapaxes(-1, -2), True),
        (lambda x, y: x @ y.swapaxes(-1, -2), False),
    ):
        graph = akgpy.trace(function, x, y)
        assert_same(akgpy.compile(graph)(x, y), function(x, y))
        assert bool(akgpy.fusion.fuse(graph, "avx2", threads=1).findings) == is_symmetric

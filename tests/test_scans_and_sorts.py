"""Scans, sorts and random numbers, against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.stats

import akgpy
from akgpy import AkgError, ops
from akgpy.ir import expr
from akgpy.ir.graph import Graph
from akgpy.ir.interpreter import evaluate, interpret
from akgpy.ops import randomness, scans, sorting
from akgpy.rewrite.selecting import spell_out_sorts

UFUNCS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def graph_of(function, x):
    given = ops.placeholder(x.shape, x.dtype, "x")
    results = function(given)
    return Graph((given,), results if isinstance(results, tuple) else (results,))


def run(function, x):
    """Sorts as kernels do them, which must be what the interpreter makes of their definitions."""
    graph = graph_of(function, x)
    results = interpret(spell_out_sorts(graph), [x])
    for spelt, defined in zip(results, interpret(graph, [x]), strict=True):
        np.testing.assert_array_equal(spelt, defined, strict=True)
    return results


def awkward(shape, dtype):
    """Many ties, and for floats both zeros, infinities and NaNs of both signs."""
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype.kind == "f":
        pool = [0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, *rng.standard_normal(40)]
    else:
        pool = [0, 1] if dtype.kind == "b" else [np.iinfo(dtype).min, np.iinfo(dtype).max, *range(20)]
    return rng.choice(np.array(pool, dtype), shape)


def stable_order(x, axis, descending):
    if not descending:
        return np.argsort(x, axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)


@pytest.mark.parametrize("primitive", UFUNCS)
@pytest.mark.parametrize(
    ("shape", "axis"), [((1,), 0), ((3, 32), 1), ((2, 33, 3), 1), ((9001,), 0), ((0, 4), 0)]
)
def test_scan_matches_accumulate(primitive, shape, axis):
    x = np.random.default_rng(0).integers(-9, 9, shape) | 1
    ufunc = UFUNCS[primitive]
    forward, backward, exclusive = run(
        lambda t: tuple(
            scans.scan(t, primitive, axis, **o) for o in ({}, {"reverse": True}, {"exclusive": True})
        ),
        x,
    )
    np.testing.assert_array_equal(forward, ufunc.accumulate(x, axis))
    np.testing.assert_array_equal(np.flip(backward, axis), ufunc.accumulate(np.flip(x, axis), axis))
    np.testing.assert_array_equal(np.moveaxis(exclusive, axis, 0)[1:], np.moveaxis(forward, axis, 0)[:-1])
    identity = {"add": 0, "mul": 1, "min": 2**63 - 1, "max": -(2**63)}[primitive]
    assert (np.moveaxis(exclusive, axis, 0)[:1] == identity).all()


@pytest.mark.parametrize("primitive", UFUNCS)
def test_nan_and_infinity_reach_only_later_elements(primitive):
    x = np.ones((3, 700), "f4")
    x[0, 300], x[1, 17], x[2, 699], x[1, 400] = np.nan, np.inf, np.nan, -np.inf
    with np.errstate(all="ignore"):
        expected = UFUNCS[primitive].accumulate(x, 1)
    np.testing.assert_array_equal(run(lambda t: scans.scan(t, primitive, 1), x)[0], expected)


def test_product_stays_zero_where_a_block_overflows():
    x = np.full(200, 1e4, "f4")
    x[2], x[150] = 0, np.inf
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(run(lambda t: scans.scan(t, "mul", 0), x)[0], np.cumprod(x))


def test_running_logsumexp_and_positions():
    x = np.random.default_rng(0).integers(-400, 400, (3, 600)).astype("f8") * 5
    x[0, :40], x[1, 500], x[2, 100] = -np.inf, np.inf, np.nan
    total, where = run(lambda t: (scans.log_cumsum_exp(t, 1), scans.extreme_positions(t, 1, largest=True)), x)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(total, np.logaddexp.accumulate(x, 1), rtol=1e-12)
    np.testing.assert_array_equal(where, [[j - row[j::-1].argmax() for j in range(600)] for row in x])


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((1,), 0, "f4"), ((2, 0), 1, "f4"), ((7, 3), 0, "f2"), ((2, 257, 2), 1, "f8"), ((4500,), 0, "f4"),
        ((300,), 0, "?"), ((2, 300), -1, "u8"), ((1030,), 0, "i4"), ((40,), 0, "i1"),
    ],
)  # fmt: skip
def test_sort_is_stable(shape, axis, dtype, descending):
    x = awkward(shape, dtype)
    values, positions = run(lambda t: sorting.sort(t, axis, descending=descending), x)
    np.testing.assert_array_equal(positions, stable_order(x, axis, descending), strict=True)
    assert values.tobytes() == np.take_along_axis(x, positions, axis).tobytes()


@pytest.mark.parametrize("k", [0, 1, 2, 9, 64, 65, 400, 1301])
def test_top_k_is_the_start_of_a_sort(k):
    x = awkward((2, 1301), "f4")
    for largest in (False, True):
        _, positions = run(lambda t, largest=largest: sorting.top_k(t, k, 1, largest=largest), x)
        np.testing.assert_array_equal(positions, stable_order(x, 1, largest)[:, :k])
    with pytest.raises(AkgError, match="cannot be chosen"):
        run(lambda t: sorting.top_k(t, k + 1302, 1), x)


@pytest.mark.parametrize(
    ("word", "expected"), [(0, (0x9D1C5EC6, 0x8BD50731)), (2**32 - 1, (0xFD36D048, 0x2D17272C))]
)
def test_threefry_gives_the_published_answers(word, expected):
    x = expr.variable("x", np.dtype("u4"))
    words = randomness.threefry((x, x), (x, x))
    assert tuple(evaluate(w, {"x": np.array(word, "u4")}) for w in words) == expected


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_random_numbers_have_their_distribution_and_are_independent(dtype):
    def draw(seed):
        return tuple(
            f(seed, n, (50_000,), dtype) for n, f in enumerate([randomness.uniform] * 2 + [randomness.normal])
        )

    first, second, normal = (x.astype("f8") for x in run(draw, np.array(0)))
    others = [run(draw, np.array(seed))[0] for seed in (1, 2**32)]
    assert first.min() >= 0
    assert first.max() < 1
    assert scipy.stats.kstest(first, "uniform").pvalue > 1e-3
    assert scipy.stats.kstest(normal, "norm").pvalue > 1e-3
    assert scipy.stats.chisquare(np.histogram2d(first[::2], first[1::2], 16)[0].ravel()).pvalue > 1e-3
    correlations = np.corrcoef([first, second, normal, np.roll(first, 1), *others]) - np.eye(6)
    assert abs(correlations).max() < 4 / 50_000**0.5


@pytest.mark.parametrize(
    "options",
    [{}, {"hardware": "a100", "simulate": True}, {"hardware": "ascend910", "simulate": True}],
    ids=str,
)
def test_compiled_code_agrees_with_the_interpreter(options):
    def function(t):
        noise = randomness.uniform(ops.compute((), lambda: t[0, 0].astype("i8")), 3, t.shape, "f4")
        return scans.scan(t, "add", 1), *sorting.sort(t, 1), sorting.top_k(t, 3, 1)[1], noise

    x = np.random.default_rng(0).integers(-50, 50, (2, 301)).astype("f4")
    for got, expected in zip(akgpy.compile(graph_of(function, x), **options)(x), run(function, x), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "u1", "?"])
@pytest.mark.parametrize(("length", "k"), [(65, 1), (67, 3), (1000, 10), (4099, 7), (20_001, 50)])
@pytest.mark.parametrize("largest", [False, True])
def test_the_best_of_long_rows(dtype, length, k, largest):
    """Some rows have too few numbers to fill the result, and those at their very end."""
    x = awkward((5, length), dtype)
    if x.dtype.kind == "f":
        x[0], x[1, :-2], x[2, :-2], x[2, -2:], x[3, :-1] = np.nan, np.nan, np.nan, np.inf, -np.inf
    order = stable_order(x, 1, largest)[:, :k]
    values, positions = run(lambda given: sorting.top_k(given, k, 1, largest=largest), x)
    np.testing.assert_array_equal(positions, order)
    assert values.tobytes() == np.take_along_axis(x, order, 1).tobytes()

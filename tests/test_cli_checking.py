"""The generated arguments and the comparison behind ``akgpy run --check``."""

import numpy as np
import pytest

from akgpy import ops
from akgpy.ir import expr, reducers
from akgpy.ir.checking import mismatch
from akgpy.ir.graph import Graph
from akgpy.ir.interpreter import interpret
from akgpy.ir.samples import sample_inputs


def graph_of(function, *dtypes, shape=(2000,)):
    inputs = tuple(ops.placeholder(shape, dtype, f"x{k}") for k, dtype in enumerate(dtypes))
    return Graph(inputs, (ops.pointwise(function, *inputs),))


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: expr.apply("sqrt", a * b),
        lambda a, b: expr.apply("log", a - b),
        lambda a, b: a / (1 - b),
        lambda a, b: expr.apply("acos", a + b),
        lambda a, b: expr.apply("acosh", a) + a**b,
    ],
)
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_samples_lie_in_the_domain(function, dtype):
    graph = graph_of(function, dtype, dtype)
    assert abs(interpret(graph, sample_inputs(graph))[0]).max() < 100


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "int64", "complex64"])
def test_free_samples_take_both_signs(dtype):
    (x,) = sample_inputs(graph_of(lambda a: -a, dtype, shape=(20, 10)))
    assert (x.dtype.name, x.shape) == (dtype, (20, 10))
    assert x.astype(complex).real.min() < 0 < x.astype(complex).real.max()


def test_subscripts_fit_the_shortest_axis_that_they_index():
    short, long = ops.placeholder([3], "float32", "short"), ops.placeholder([900], "float32", "long")
    ids = ops.placeholder([10, 20], "int32", "ids")
    flat = ops.reshape(ids, [200])
    graph = Graph(
        (short, long, ids), (ops.take(long, ids, 0), ops.segment_sum(ops.take(short, flat, 0), flat, 5))
    )
    assert set(sample_inputs(graph)[2].flat) == {0, 1, 2}


@pytest.mark.parametrize(("dtype", "error"), [("float16", 2e-2), ("float32", 1e-4), ("float64", 1e-12)])
def test_rounding_passes_and_one_wrong_element_does_not(dtype, error):
    graph = graph_of(lambda a, b: expr.apply("exp", a) * b, dtype, dtype)
    a, b = inputs = sample_inputs(graph)
    result = np.exp(a) * b
    assert mismatch(graph, inputs, [result]) is None
    worst = abs(result).argmax()
    for wrong in (result[worst] * (1 + error), np.nan, np.inf):
        result[worst] = wrong
        assert f"output 0: 1 of 2000 elements are wrong; at [{worst}]" in mismatch(graph, inputs, [result])


def test_cancellation_passes_in_any_order_of_summation():
    x = ops.placeholder([4096], "float32", "x")
    graph = Graph((x,), (ops.reduce(x, reducers.SUM, [0]),))
    (half,) = sample_inputs(graph_of(lambda a: a, "float32", shape=(2048,)))
    values = np.random.default_rng(0).permutation(np.concatenate([half, -half]))
    for lanes in (16, 64):
        assert mismatch(graph, [values], [np.asarray(values.reshape(-1, lanes).sum(0).sum())]) is None
    assert mismatch(graph, [values], [np.asarray(values[1:].sum())])


def test_a_comparison_may_flip_only_on_its_threshold():
    graph = graph_of(lambda a, b: a * a > b, "float16", "float16", shape=(100_000,))
    a, b = inputs = sample_inputs(graph)
    rounded = a * a > b
    assert (rounded != (a.astype(float) ** 2 > b)).any()
    assert mismatch(graph, inputs, [rounded]) is None
    rounded[b.argmin()] = False
    assert mismatch(graph, inputs, [rounded])


def test_integers_must_be_exact():
    graph = graph_of(lambda a: a + 2**62, "int64")
    (a,) = inputs = sample_inputs(graph)
    assert mismatch(graph, inputs, [a + 2**62]) is None
    assert "2000 of 2000" in mismatch(graph, inputs, [a + 2**62 + 1])
    assert "is int32[2000], not int64[2000]" in mismatch(graph, inputs, [a.astype(np.int32)])


def test_nan_and_overflow_must_stand_where_they_belong():
    graph = graph_of(lambda a: expr.apply("exp", a) / expr.apply("exp", a), "float32", shape=(3,))
    inputs = [np.array([0, 100, np.nan], np.float32)]
    assert mismatch(graph, inputs, [np.array([1, np.nan, np.nan], np.float32)]) is None
    assert "at [2]" in mismatch(graph, inputs, [np.ones(3, np.float32)])

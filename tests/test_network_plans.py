"""Choices that whole networks depend on: what a product's factors are, and where results lie."""

import random

import numpy as np
import pytest

import akgpy
from akgpy.fusion.reasons import Cause
from contraction_checks import CHIP, parts, planned, whole_numbers
from numpy_layers import convolve


def causes(plan):
    return {reason.cause for edge in plan.flow.edges for reason in edge.reasons}


def factors_read_in_place(plan):
    products = (nest for nest in parts(plan) if getattr(nest, "factors", ()))
    return all(not factor.operands for nest in products for factor in nest.factors)


def exact(function, *shapes):
    rng = random.Random(0)
    arrays = [whole_numbers(rng, shape) for shape in shapes]
    results = akgpy.compile(akgpy.trace(function, *arrays))(*arrays)
    expected = function(*(x.astype(np.float64) for x in arrays))
    for ours, theirs in zip(results, expected if isinstance(expected, tuple) else [expected], strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_an_activation_is_computed_by_the_product_before_it():
    plan = planned(lambda x, a, b: np.tanh(x @ a) @ b, (64, 96), (96, 128), (128, 200))
    assert len(parts(plan)) == 2 and factors_read_in_place(plan)


def test_rows_that_are_looked_up_are_stored_for_a_wide_product():
    table, ids, w = (
        np.zeros((999, 80), np.float32),
        np.zeros((64, 3), np.int64),
        np.zeros((240, 256), np.float32),
    )
    graph = akgpy.trace(lambda table, ids, w: table[ids].reshape(64, 240) @ w, table, ids, w)
    assert factors_read_in_place(akgpy.fusion.fuse(graph, CHIP))


def test_a_result_that_rearranges_a_temporary_is_written_once():
    def function(x, w):
        y = x @ w
        return y.reshape(5, 7, 33).transpose(2, 0, 1), y.T, y.T @ x

    def turned(x, w):
        y = x @ w
        return y.T, y @ w.T

    assert len(planned(turned, (35, 19), (19, 33)).program.statements) == 2
    exact(function, (35, 19), (19, 33))


def test_changing_weights_of_a_convolution_are_turned():
    def function(x, w):
        return convolve(x, w, padding=1)

    shapes = (2, 37, 6, 5), (50, 37, 3, 3)
    assert Cause.TURNED in causes(planned(function, *shapes))
    exact(function, *shapes)


@pytest.mark.parametrize("shape", [(300, 211, 70), (517, 193, 129), (64, 1000, 5)])
def test_the_product_that_gives_a_weights_gradient(shape):
    terms, rows, columns = shape
    exact(lambda g, x: g.T @ x, (terms, rows), (terms, columns))

"""Choices of the solver for CPUs that measured searches bear out, on the built-in trees."""

import numpy as np
import pytest

import akgpy
import numpy_layers as layers
from akgpy.fusion import fuse
from contraction_checks import normal, parts, wide


def planned(function, *shapes, **options):
    graph = akgpy.trace(function, *(np.broadcast_to(np.float32(0), shape) for shape in shapes))
    return parts(fuse(graph, "avx512", threads=2, **options))


@pytest.mark.parametrize("features", [512, 1024, 2048, 4096])
def test_two_cores_get_even_shares_of_a_product(features):
    (nest,) = planned(lambda w, x, b: w @ x + b, (features, 1024), (1024, 49), (features, 1), constants=[0])
    assert nest.tiles.effort.balance > 0.96


@pytest.mark.parametrize(("columns", "is_packed"), [(196, False), (1024, True)])
def test_a_strip_is_packed_only_if_its_lines_would_crowd_the_cache(columns, is_packed):
    levels = {"registers": {"m": 4, "n": 64, "k": 1}}
    sizes = {"m": columns, "n": 256, "k": 512}
    plan = akgpy.tiling.estimate("km,kn->mn", sizes=sizes, hardware="avx512", levels=levels)
    assert any(pack.factor == 0 for pack in plan.packs) == is_packed


@pytest.mark.parametrize("length", [128, 256, 1024])
def test_a_causal_mask_lets_blocks_be_skipped(length):
    (causal,) = planned(lambda *x: layers.attention(*x, causal=True), *[(2, length, 64)] * 3)
    (plain,) = planned(layers.attention, *[(2, length, 64)] * 3)
    assert causal.shape[1] == causal.shape[-1] <= length // 2
    assert causal.shape[-1] < plain.shape[-1]


def test_nine_columns_are_transposed_as_eight_and_one():
    (nest,) = planned(lambda x: x.swapaxes(1, 2).astype(np.float16), (208, 96, 9))
    assert sorted(nest.tiles.registers[0].steps) == [1, 8, 16]


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        *((lambda x: x.swapaxes(1, 2) * 2, [(5, 37, n)]) for n in (3, 5, 9, 11, 15)),
        (lambda x, y: np.tanh(x * y[:, None]), [(37, 7), (37,)]),
        (lambda v, m: v @ m, [(301,), (301, 3001)]),
        (lambda m, v: m @ v, [(37, 3001), (3001,)]),
        (lambda w, x: w @ x[:, ::2, ::2].reshape(19, -1), [(130, 19), (19, 9, 11)]),
    ],
)
def test_their_code_is_right(function, shapes):
    arrays = normal(*shapes)
    result = akgpy.jit(function)(*arrays)
    np.testing.assert_allclose(result, function(*wide(arrays)), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("columns", "is_packed"), [(12_544, False), (16_384, True)])
def test_few_rows_of_a_little_used_panel_stay_where_they_are_unless_they_collide(columns, is_packed):
    (nest,) = planned(np.matmul, (16, 32), (32, columns), constants=[0])
    assert any(pack.level >= 0 for pack in nest.tiles.packs) == is_packed


def test_the_padding_of_a_strided_convolution_is_stored_and_not_tested_in_each_window():
    found = planned(lambda x, w: layers.convolve(x, w, 2, 1), (1, 128, 32, 32), (256, 128, 3, 3), constants=[1])
    (product,) = (nest for nest in found if nest.problem.sweeps[nest.problem.main].factors)
    assert all(factor.work == 0 for factor in product.problem.sweeps[product.problem.main].factors)

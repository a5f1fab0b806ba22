"""Attention on a GPU: one launch, no square tensor, and no work on tiles that a mask empties."""

import ml_dtypes
import numpy as np
import pytest

import akgpy
from akgpy.fusion import fuse
from contraction_checks import normal, wide
from numpy_layers import attention, softmax
from test_attention import VARIANTS, scores, shapes
from test_gpu_kernels import compiled, only_compiled


@pytest.mark.parametrize("dtype", ["f2", "f4"])
@pytest.mark.parametrize("name", [name for name in VARIANTS if name not in ("finite mask", "divided last")])
def test_it_is_one_launch_without_a_square_tensor(name, dtype):
    program = only_compiled(VARIANTS[name], *shapes(2, 8, 1024, 1024, 64, 64), dtype=dtype)
    assert [len(kernel.launches) for kernel in program.kernels] == [1]
    assert program.peak_bytes == 0


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float16, 2e-3), (ml_dtypes.bfloat16, 2e-2)])
@pytest.mark.parametrize("sizes", [(130, 257, 64, 64), (67, 33, 40, 24), (9, 500, 7, 130)])
def test_halves_run_on_tensor_cores(sizes, dtype, tolerance):
    given = normal(*shapes(1, 3, *sizes)[:3], dtype=dtype)
    program = compiled(lambda q, k, v: softmax(scores(q, k)).astype(dtype) @ v, *given)
    got = program(*given)[0].astype(np.float64)
    np.testing.assert_allclose(got, attention(*wide(given)), rtol=tolerance, atol=tolerance)
    (launches,) = program.counts
    assert launches[0].mmas > 0


def test_blocks_share_the_keys_of_few_queries():
    given = normal(*shapes(1, 1, 16, 20_001, 16, 16)[:3])
    program = compiled(attention, *given)
    np.testing.assert_allclose(program(*given)[0], attention(*wide(given)), atol=1e-6)
    assert [len(kernel.launches) for kernel in program.kernels] == [2]


@pytest.mark.parametrize(("name", "share"), [("causal", 0.6), ("band", 0.25)])
def test_tiles_that_a_mask_empties_are_skipped(name, share):
    def products(name):
        program = compiled(VARIANTS[name], *given)
        np.testing.assert_allclose(program(*given)[0], VARIANTS[name](*wide(given)), atol=3e-3)
        return program.counts[0][0].mmas

    given = normal(*shapes(1, 1, 1024, 1024, 32, 32), dtype="f2")
    assert products(name) < share * products("plain")


def test_scores_that_are_also_a_result_are_read_from_memory():
    def both(q, k, v):
        s = q @ k.swapaxes(-1, -2)
        return s, softmax(s / 8) @ v

    given = normal(*shapes(1, 2, 70, 90, 33, 20)[:3])
    for got, want in zip(compiled(both, *given)(*given), both(*wide(given)), strict=True):
        np.testing.assert_allclose(got, want, atol=2e-5)


def test_a_result_may_overwrite_the_queries():
    def update(q, k, v):
        q[...] = softmax(scores(q, k)) @ v

    ours = normal(*shapes(1, 2, 70, 90, 300, 300)[:3])
    theirs = wide(ours)
    compiled(update, *ours)(*ours), update(*theirs)
    np.testing.assert_allclose(ours[0], theirs[0], atol=2e-5)


def test_float32_weights_are_not_rounded_for_half_values():
    (q, k), (v,) = normal((64, 16), (96, 16)), normal((96, 16), dtype="f2")
    got = compiled(lambda q, k, v: attention(q, k, v.astype(np.float32)), q, k, v)(q, k, v)[0]
    np.testing.assert_allclose(got, attention(*wide([q, k, v])), atol=2e-6)


def test_the_plan_says_why_the_scores_are_not_stored():
    plan = fuse(akgpy.trace(attention, *normal(*shapes(1, 2, 128, 128, 16, 16)[:3])), "a100")
    assert "ONLINE" in {reason.cause.name for edge in plan.flow.edges for reason in edge.reasons}

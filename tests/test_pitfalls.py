"""Mistakes that fusing compilers are known to make, each tried on compiled code.

The arrays are arguments, so nothing can be worked out while compiling. The two cases that need an array of
2 GiB run only with AKGPY_TEST_HUGE=1.
"""

import os

import numpy as np
import pytest

from akgpy import jit

huge = pytest.mark.skipif(os.environ.get("AKGPY_TEST_HUGE") != "1", reason="2 GiB; set AKGPY_TEST_HUGE=1")


def assert_right(got, expected):
    assert np.shape(got) == np.shape(expected)
    np.testing.assert_allclose(got, expected, rtol=1e-6, atol=0, equal_nan=True)


def softmax(scores):
    e = np.exp(scores - scores.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def test_partial_vector_is_not_stored_whole():
    """A row of 66 results ends inside a vector. A full store there lands in the next row, or outside."""
    x, y = np.ones((3, 66, 17), "f4"), np.ones((3, 17, 66), "f4")
    assert_right(jit(lambda x, y: (x * y.transpose(0, 2, 1)).sum(-1))(x, y), np.full((3, 66), 17))


def test_idle_lanes_stay_out_of_a_reduction():
    """A zero in a lane past the end would beat every one of these bytes."""
    extremes = jit(lambda x: (x.min(), (-x).max(), x.argmin()))
    assert_right(extremes(np.arange(5, 72, dtype="i1")), [5, -5, 0])


def test_empty_array_can_be_reshaped():
    """The subscripts of a reshape divide by extents, and one of these is zero."""
    assert_right(jit(lambda x: x.reshape(0, 10) + 1)(np.zeros((0, 2, 5), "f4")), np.zeros((0, 10)))


def test_scalar_can_be_reduced():
    """The second reduction has no axis to loop over."""
    assert_right(jit(lambda x: x.sum().max())(np.arange(4, dtype="f4")), 6)


def test_maximum_keeps_nan_from_either_side():
    """A compare and a select alone let NaN through from one side only."""
    a, b = np.array([np.nan, 1, 0], "f4"), np.array([1, np.nan, 2], "f4")
    assert_right(jit(lambda a, b: np.maximum(a, b))(a, b), [np.nan, np.nan, 2])


def test_argmax_picks_nan():
    """NaN loses every comparison, and yet NumPy counts it as the largest."""
    assert_right(jit(lambda x: x.argmax())(np.array([np.nan, 4.6151], "f4")), 0)


def test_product_with_zero_is_not_dropped():
    """Zero times NaN is NaN."""
    assert_right(jit(lambda x: 1 + x.mean() * 0)(np.array([1, np.nan], "f4")), np.nan)


def test_softmax_of_hugely_scaled_scores():
    """Contracted into a multiply-add, the largest score minus itself is a huge rounding error and not zero."""
    scaled = jit(lambda x: softmax(x * np.float32(-1.7197e14)))
    assert_right(scaled(np.array([[0.3, 1.7, -2.1]], "f4")), [[0, 0, 1]])


def test_softmax_of_minus_infinity():
    """Whole vectors of -inf must not poison a row that has a finite score. A row with none is NaN."""
    scores = np.full((2, 65), -np.inf, "f4")
    scores[0, 64] = 1
    assert_right(jit(softmax)(scores), [[0] * 64 + [1], [np.nan] * 65])


def test_softmax_under_a_finite_mask():
    """A large negative fill is a number. Taking it for -inf makes a wholly masked row NaN."""
    masked = jit(lambda mask, x: softmax(np.where(mask, x, np.float32(-1e9))))
    assert_right(masked(np.zeros((1, 4), bool), np.ones((1, 4), "f4")), [[0.25] * 4])


def test_variance_far_from_zero():
    """The mean of the squares less the square of the mean has no correct digit here."""

    @jit
    def normalise(x):
        d = x - x.mean(-1, keepdims=True)
        return d / np.sqrt((d * d).mean(-1, keepdims=True) + 1e-5)

    x = np.array([[80000, 80001, 80002, 80003]], "f4")
    assert_right(normalise(x), [[-1.341635, -0.447212, 0.447212, 1.341635]])


def test_long_sum_stays_accurate():
    """One float32 accumulator grows until the next term is lost in its rounding."""
    assert_right(jit(lambda x: x.mean())(np.full(2**25, 0.1, "f4")), 0.1)


def test_half_floats_are_summed_in_single_precision():
    """Counting in float16 stops at 2048."""
    assert_right(jit(lambda x: x.sum())(np.ones(60000, "f2")), 60000)


def test_a_half_sum_in_between_does_not_overflow():
    """All three totals are beyond 65,504, so rounding them would give a tie and NaN."""
    x = np.repeat(np.array([[90], [100], [95]], "f2"), 756, axis=1)
    assert_right(jit(lambda x: x.sum(1).argmax())(x), 1)
    assert_right(jit(lambda x: x.sum(1) - x[0].sum())(x), [0, 7560, 3780])


def test_cast_there_and_back_rounds():
    """The two casts do not cancel."""
    assert_right(jit(lambda x: x.astype("f2").astype("f4"))(np.array([2049, 4097], "f4")), [2048, 4096])


def test_mod_and_fmod_differ_in_sign():
    """mod follows the divisor, and fmod the dividend."""
    both = jit(lambda i, x: (np.mod(i, 3), np.fmod(x, 3.0)))
    assert_right(both(np.array([-5]), np.array([-5.5])), [[1], [-2.5]])


def test_quotient_and_remainder_both_floor():
    """The processor's division truncates, so each of the two needs a correction below zero."""
    both = jit(lambda i: ((i - 3) // 2, (i - 3) % 2))
    assert_right(both(np.arange(4)), [[-2, -1, -1, 0], [1, 0, 1, 0]])


def test_integer_division_is_exact():
    """110 times the float nearest to 1/55 is just under 2."""
    both = jit(lambda a, b: (a // b, a % b))
    assert_right(both(np.array([110], "i4"), np.array([55], "i4")), [[2], [0]])


@huge
def test_position_beyond_32_bits():
    """Each extent fits in 32 bits, and their product does not."""
    x = np.zeros((2**16 + 1, 2**15), "i1")
    x[-1, -1] = 7
    assert int(jit(lambda x: x.argmax())(x)) == (2**16 + 1) * 2**15 - 1


@huge
def test_offset_beyond_32_bits():
    """The loop is four elements long, but it starts far into the array."""
    x = np.zeros(2**31 + 8, "i1")
    x[-1] = 3
    assert_right(jit(lambda x: x[2**31 + 4 :] * 2)(x), [0, 0, 0, 6])


def test_reversal_into_its_own_input():
    """Done in one pass, the second half would read what the first half has written."""
    x = np.arange(67, dtype="f4")
    assert jit(lambda x: np.positive(x[::-1], out=x))(x) is x
    assert_right(x, np.arange(66, -1, -1))


def test_update_in_place_happens_once():
    """A last tile that is moved back to be full visits some elements again."""
    x = np.zeros((13, 19), "f4").T
    assert jit(lambda x, y: np.add(x, y, out=x))(x, np.ones(13, "f4")) is x
    assert_right(x, np.ones((19, 13)))


def test_transposed_argument():
    """An argument need not be in row-major order."""
    assert_right(jit(lambda x: x.sum(1))(np.arange(6, dtype="f4").reshape(2, 3).T), [3, 5, 7])


def test_read_that_lies_wholly_in_padding():
    """The read of the array is simplified away, and the fill value has to stay."""
    assert_right(jit(lambda x: np.pad(x, (0, 1), constant_values=2)[2])(np.array([5, 6], "f4")), 2)


def test_small_network_as_one_graph():
    """Pooling and two matrix products do not share one loop nest, however small they are."""

    @jit
    def network(x, u, v):
        pooled = x.reshape(1, 2, 2, 2, 2, 2).max((3, 5)).reshape(1, 8)
        return np.maximum(pooled @ u, 0) @ v

    x, u, v = np.ones((1, 2, 4, 4), "f4"), np.ones((8, 3), "f4"), np.ones((3, 2), "f4")
    assert_right(network(x, u, v), [[24, 24]])

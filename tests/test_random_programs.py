"""Random programs, on awkward shapes and strides, compiled for random small machines, against NumPy."""

import numpy as np
import pytest

import akgpy
from contraction_checks import targets
from random_programs import RandomProgram


@pytest.mark.parametrize(("seed", "target"), targets(60, 14, 28))
def test_agrees_with_numpy(seed, target):
    program = RandomProgram(seed)
    theirs, ours = program.arguments(), program.arguments()
    expected = program.function(*theirs)
    results = akgpy.jit(program.function, **target)(*ours)
    for got, want in zip([*results, *ours], [*expected, *theirs], strict=True):
        np.testing.assert_array_equal(got, want, err_msg=str(program), strict=True)

"""Random programs under random limits, against NumPy. Their numbers are whole, so results must be equal."""

import random
import re

import numpy as np
import pytest

import akgpy
from akgpy.backends.cpu import CpuStages
from akgpy.rewrite import repeating
from contraction_checks import seeds, targets
from random_programs import PAIRWISE_STEPS, RandomProgram

SHARES = [0.9, 0.5, 0.3, 0.1]  # of the peak without a limit


@pytest.fixture(autouse=True)
def _small_tensors_are_blown_up(monkeypatch):
    monkeypatch.setattr(repeating, "_FEWEST_ELEMENTS", 64)


def within_a_limit(program, limit, **options):
    """The compiled program. A limit that is refused gives way to the one that the error names."""
    try:
        jitted = akgpy.jit(program.function, memory_limit=limit, **options)
        compiled = jitted.program(*dense(program))
    except akgpy.AkgError as error:
        least = int(re.search(r"smallest limit that works is (\d+) bytes", str(error))[1])
        assert least > limit
        jitted = akgpy.jit(program.function, memory_limit=(limit := least), **options)
        compiled = jitted.program(*dense(program))
    assert compiled.peak_bytes <= limit
    theirs, ours = dense(program), dense(program)
    expected = program.function(*theirs)
    for got, want in zip([*jitted(*ours), *ours], [*expected, *theirs], strict=True):
        np.testing.assert_array_equal(got, want, err_msg=f"{program}\n{compiled}", strict=True)
    return compiled


def dense(program):
    return [np.array(x, order="C") for x in program.arguments()]


def with_temporaries(seed, **options):
    """The first program from that seed on that has temporaries, and their peak."""
    for attempt in range(100):
        program = RandomProgram(1000 * seed + attempt, PAIRWISE_STEPS)
        if any(x.size >= 2000 for x in program.values.values()):
            peak = akgpy.jit(program.function, **options).program(*dense(program)).peak_bytes
            if peak >= 4096:
                return program, peak
    raise AssertionError("no program has temporaries")


@pytest.mark.parametrize(("seed", "target"), targets(10, 1, 2))
def test_a_limit_changes_no_result(seed, target):
    program, peak = with_temporaries(seed, **target)
    limit = int(peak * random.Random(seed).choice(SHARES))
    within_a_limit(program, limit, **target)


@pytest.mark.parametrize("seed", seeds(32))
def test_every_operator_can_be_cut(seed, monkeypatch):
    """Programs are said to store all their tensors, so that those are cut too which fusion would swallow."""
    real = CpuStages.demand.fget

    def inflated(stages):
        demand = real(stages)
        return demand._replace(nbytes=demand.nbytes + sum(t.nbytes for t in stages.request.graph.tensors))

    monkeypatch.setattr(CpuStages, "demand", property(inflated))
    program = RandomProgram(seed, PAIRWISE_STEPS)
    total = sum(tensor.nbytes for tensor in akgpy.trace(program.function, *dense(program)).tensors)
    within_a_limit(program, int(total * random.Random(seed).choice([0.6, 0.3, 0.15])))


def test_a_tensor_that_is_held_twice():
    """Both halves of the graph hold the product, each in a place of its own."""
    program, peak = with_temporaries(291)
    within_a_limit(program, int(peak * random.Random(291).choice(SHARES)))

"""A seeded slice of the fuzzer, and planted faults that it must find."""

import multiprocessing
import os
import signal
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import fuzz
from akgpy.runtime.program import Program
from fuzz_graphs import random_case
from random_programs import exact_value

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
SLICES = {"cpu": 10, "gpu": 2, "npu": 4, "composite": 600, "hardware": 100, "plan": 40}


def test_a_slice_finds_nothing(tmp_path):
    """It needs a process in which no rewrite has searched."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for subject, count in SLICES.items():
            found = pool.submit(fuzz.outcomes, subject, tmp_path, range(1000, 1000 + count)).result()
            assert found["right"] and not found["failed"], [x.read_text() for x in tmp_path.glob("*.log")]


def test_a_wrong_number_shrinks_to_a_small_script(monkeypatch):
    def wrong_if_long(program, *inputs, out=None):
        results = call(program, *inputs, out=out)
        for x in results:
            x.flat[4:5] = x.flat[4:5] == 0
        return results

    call = Program.__call__
    cases = (random_case(seed, "cpu")._replace(way="call", options={}) for seed in range(1000))
    case = next(x for x in cases if len(x.lines) >= 4 and x.values()[x.results[0]].size > 500)
    assert fuzz.verdict(case) == "right"
    monkeypatch.setattr(Program, "__call__", wrong_if_long)
    small, failure = fuzz.shrunk(case, fuzz.verdict(case))
    assert failure.kind == "AssertionError" and not small.lines
    assert sum(x.size for x, _ in small.inputs.values()) < 100
    with pytest.raises(AssertionError):
        exec(small.script, {})


def test_an_infinity_counts_as_exact_only_if_it_is_no_overflow():
    x = np.full(700, 100, "f2")
    assert exact_value("x.sum()", {"x": x}) is None
    assert exact_value("x - x.sum()", {"x": x}) is None
    x[0] = np.inf
    assert exact_value("x.sum()", {"x": x}) == np.inf


def test_crashes_and_hangs_are_failures():
    assert fuzz.isolated(lambda: os.kill(os.getpid(), signal.SIGKILL)).kind == "crash"
    assert fuzz.isolated(lambda: time.sleep(60), patience=0.1).kind == "hang"

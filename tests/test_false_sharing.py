"""What different cores keep writing lies further apart than a prefetcher runs ahead."""

import itertools

import numpy as np
import pytest

import akgpy
from akgpy.schedule.program import build_schedule

REACH = 20 * 64  # bytes


def scheduled(function, shapes, threads):
    """The first launch and the arena's size, of a program whose results are checked too."""
    rng = np.random.default_rng(0)
    arrays = [rng.integers(-3, 4, shape).astype(np.float32) for shape in shapes]
    graph = akgpy.trace(function, *arrays)
    for ours, right in zip(akgpy.compile(graph, threads=threads)(*arrays), function(*arrays), strict=True):
        np.testing.assert_array_equal(ours, right)
    schedule = build_schedule(akgpy.fusion.fuse(graph, hardware="avx512", threads=threads))
    return schedule.launches[0], schedule.arena_bytes


@pytest.mark.parametrize("threads", [2, 3])
@pytest.mark.parametrize(
    "function",
    [lambda a, b: (a.sum(1) + b.sum(1),), lambda a, b: (np.einsum("ijk,ikl->il", a, b),)],
    ids=["sums", "einsum"],
)
def test_scratch_of_different_cores(function, threads):
    launch, _ = scheduled(function, [(257, 64, 64)] * 2, threads)
    starts = [
        (call.first_core + task, location.offset + task * location.per_task)
        for call in launch.calls
        for task in range(call.tasks)
        for location in call.locations
        if location.per_task
    ]
    assert len({core for core, _ in starts}) == threads
    assert min(abs(x - y) for (a, x), (b, y) in itertools.combinations(starts, 2) if a != b) > REACH


def test_partial_totals_of_different_cores():
    launch, arena_bytes = scheduled(lambda a: (a.sum(0),), [(100_003, 16)], 3)
    (call,) = launch.calls
    assert launch.merges and call.tasks == 3
    scratch = 3 * max(location.per_task for location in call.locations)
    assert arena_bytes - scratch > 3 * REACH


def test_one_core_leaves_no_gaps():
    _, arena_bytes = scheduled(lambda a: (a.sum(1),), [(257, 64, 64)], 1)
    assert 0 < arena_bytes < REACH

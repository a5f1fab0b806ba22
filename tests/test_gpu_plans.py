"""Whatever tiles a user's plan gives, a GPU's program is refused or right."""

import random

import numpy as np
import pytest

import akgpy
import numpy_layers as layers
from akgpy.fusion import fuse
from contraction_checks import seeds, whole_numbers, wide

SIZES = [1, 2, 3, 4, 5, 8, 12, 16, 24, 32, 48, 64, 100, 128]
EXTENTS = [3, 8, 17, 32, 40, 65, 96, 130]
PROGRAMS = [
    (lambda x, y: x * y.T + 1, "ab ba"),
    (lambda x: x.sum(1), "abc"),
    (lambda x: x.sum((0, 2)) % 5, "abc"),
    (lambda x: x.argmax(1), "ab"),
    (lambda x, y: x - (x * y).max(1, keepdims=True), "ab b"),
    (lambda x, y: x + y.T.max(0), "ab ba"),
    (lambda x, y, z: np.maximum(x @ y + z, 0), "ab bc c"),
    (lambda x, y: (x.T @ y.T).T, "ab ca"),
    (lambda x, y: (x[:, :, None] + y).min(1), "ab bc"),
    (layers.attention, "ab cb cd"),
]


def _random_levels(rng, nest):
    levels = {"shared": {}, "registers": {}, "dram": {}}
    for axis in nest["extents"]:
        size = rng.choice(SIZES)
        for memory, factor in (("registers", 1), ("shared", rng.choice(SIZES[:8])), ("dram", 1)):
            size *= factor
            if rng.random() < (0.15 if memory == "dram" else 0.5):
                levels[memory][axis] = size
    return levels


@pytest.mark.parametrize("seed", seeds(20), ids="gpu-{}".format)
def test_random_tiles(seed):
    rng, (function, letters) = random.Random(seed), PROGRAMS[seed % len(PROGRAMS)]
    extents, dtype = {letter: rng.choice(EXTENTS) for letter in "abcd"}, rng.choice(["f4", "f2"])
    given = [whole_numbers(rng, [extents[letter] for letter in word], dtype) for word in letters.split()]
    graph = akgpy.trace(function, *given)
    plan = fuse(graph, "a100").to_dict()
    for _ in range(1000):
        plan["kernels"][-1][0]["levels"] = _random_levels(rng, plan["kernels"][-1][0])
        try:
            program = akgpy.compile(graph, hardware="a100", simulate="check", plan=plan)
        except akgpy.AkgError:
            continue
        tolerance, expected = 4e-3 * (function is layers.attention), function(*wide(given))
        (got,) = program(*given)
        np.testing.assert_allclose(got, expected.astype(got.dtype), rtol=tolerance, atol=tolerance)
        return
    pytest.fail("every plan was refused")

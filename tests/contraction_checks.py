"""What the tests of contractions share: seeds, data, plans, and references that use none of akgpy's ways."""

import itertools
import os
import random
from pathlib import Path

import numpy as np
import pytest

import akgpy
from akgpy.fusion import fuse
from akgpy.fusion.slices import Slices
from random_programs import laid_out, random_hardware
from random_trees import random_gpu, random_npu

CHIP = Path(__file__).parents[1] / "examples" / "quad_core.yaml"
SYSTOLIC = CHIP.with_name("systolic.yaml")


def slow(*values):
    """A variant of a test that takes many seconds, and for which CI has no time."""
    is_left_out = os.environ.get("AKGPY_TEST_SLOW") != "1"
    return pytest.param(*values, marks=pytest.mark.skipif(is_left_out, reason="set AKGPY_TEST_SLOW=1"))


def seeds(count):
    """``AKGPY_TEST_SEEDS=first:count`` asks for others."""
    first, count = map(int, os.environ.get("AKGPY_TEST_SEEDS", f"0:{count}").split(":"))
    return range(first, first + count)


def some_hardware(seed):
    return random_hardware(random.Random(seed)) if seed % 3 else "host"


def targets(cpus, gpus, npus):
    """Seeds, each with the options for a processor, or for a GPU or an NPU whose every access is checked."""
    kinds = {"cpu": (cpus, lambda seed: {"hardware": some_hardware(seed)}), "gpu": (gpus, some_gpu)}
    return [
        pytest.param(seed, options(seed), id=f"{kind}-{seed}")
        for kind, (count, options) in (kinds | {"npu": (npus, some_npu)}).items()
        for seed in seeds(count)
    ]


def some_npu(seed):
    built_in = ["ascend910", "ascend910b", "ascend310", SYSTOLIC][seed // 3 % 4]
    return {"hardware": random_npu(random.Random(seed), roomy=True) if seed % 3 else built_in, "simulate": True}


def some_gpu(seed):
    hardware = random_gpu(random.Random(seed), cuda=True) if seed % 3 else ["a100", "h100"][seed % 2]
    return {"hardware": hardware, "simulate": "check"}


def whole_numbers(rng, shape, dtype="f4"):
    """From -2 to 2, sometimes strided. Their sums are exact in any order, so a single wrong term shows."""
    values = np.random.default_rng(rng.getrandbits(32)).integers(-2, 3, shape).astype(dtype)
    return laid_out(values, rng.getrandbits(32))


def normal(*shapes, dtype="f4"):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def wide(arrays):
    return [x.astype(np.float64) for x in arrays]


def planned(function, *shapes, **options):
    graph = akgpy.trace(function, *(np.broadcast_to(np.float32(0), shape) for shape in shapes))
    return fuse(graph, CHIP, **options)


def parts(plan):
    return [part for group in plan.groups for part in group.nests]


def is_sliced(plan):
    return [type(part) for part in parts(plan)] == [Slices]


def taps(places, window, stride, dilation):
    """Each tap of a window, with the slices of the padded input that it meets."""
    for tap in itertools.product(*map(range, window)):
        steps = zip(tap, places, stride, dilation, strict=True)
        yield tap, tuple(slice(t * d, t * d + (n - 1) * s + 1, s) for t, n, s, d in steps)


def padded(x, window, stride, padding, dilation, fill=0):
    """``x`` in float64 with its borders, and the number of places along each axis."""
    x = np.pad(x.astype(np.float64), [(0, 0)] * 2 + [(p, p) for p in padding], constant_values=fill)
    sizes = zip(x.shape[2:], window, stride, dilation, strict=True)
    return x, [(n - (k - 1) * d - 1) // s + 1 for n, k, s, d in sizes]


def convolution(x, w, stride, padding, dilation, groups):
    """By the definition, a tap and a group at a time, with channels first."""
    x, places = padded(x, w.shape[2:], stride, padding, dilation)
    y = np.zeros((len(x), len(w), *places))
    for xs, ws, ys in zip(np.split(x, groups, 1), np.split(w, groups), np.split(y, groups, 1), strict=True):
        for tap, met in taps(places, w.shape[2:], stride, dilation):
            ys += np.einsum("nc...,fc->nf...", xs[(..., *met)], ws[(..., *tap)].astype(np.float64))
    return y


def transposed_convolution(x, w, stride, padding, dilation, groups):
    """Each place adds a copy of the window to the result."""
    sizes = zip(x.shape[2:], w.shape[2:], stride, dilation, strict=True)
    y = np.zeros((len(x), w.shape[1] * groups, *((n - 1) * s + (k - 1) * d + 1 for n, k, s, d in sizes)))
    for xs, ws, ys in zip(np.split(x, groups, 1), np.split(w, groups), np.split(y, groups, 1), strict=True):
        for tap, met in taps(x.shape[2:], w.shape[2:], stride, dilation):
            ys[(..., *met)] += np.einsum("nc...,cf->nf...", *wide([xs, ws[(..., *tap)]]))
    return y[(..., *(slice(p, n - p) for p, n in zip(padding, y.shape[2:], strict=True)))]

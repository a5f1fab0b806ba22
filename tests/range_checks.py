"""Runs families of programs at many extents, with nothing readable behind an argument."""

import ctypes
import mmap
import random
import re

import numpy as np

import akgpy
from akgpy.pipeline import compile_family
from random_programs import RandomProgram, random_hardware


def fenced(x):
    """A copy that ends where a forbidden page starts."""
    size = -(-x.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    block = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(block.ctypes.data + size), mmap.PAGESIZE, 0)
    copy = block[size - x.nbytes : size].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


def family_of(function, arguments, limits, **options):
    return compile_family(lambda values: akgpy.trace(function, *arguments(**values)), limits, **options)


def check(family, function, values, arguments, *, exact=False):
    theirs, ours = [x.copy() for x in arguments], [fenced(x) for x in arguments]
    expected = function(*theirs)
    expected = [np.asarray(x) for x in (expected if isinstance(expected, tuple | list) else [expected])]
    found = family.program(values)(*ours, out=[fenced(np.full_like(x, 99, order="C")) for x in expected])
    for got, want in zip([*found, *ours], [*expected, *theirs], strict=True):
        tolerance = 0 if exact or want.dtype.kind in "biu" else 1e-4
        scale = np.abs(want.astype(complex)).max(initial=1)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale, err_msg=str(values))


def check_random_program(seed):
    """Up to three of its extents become symbols. Gives the numbers of compilations and of values."""
    program, rng, scope = RandomProgram(seed), random.Random(seed), {"np": np}
    exec(re.sub(r"reshape\(\[\d+", "reshape([-1", program.source), scope)
    given = program.arguments()
    extents = sorted({n for x in given for n in x.shape if n > 3})
    names = {n: f"n{n}" for n in rng.sample(extents, min(len(extents), rng.choice([1, 2, 3])))}

    def arguments(**values):
        shapes = [tuple(values.get(names.get(n), n) for n in x.shape) for x in given]
        numbers = np.random.default_rng(seed)
        return [numbers.integers(-2, 2, s).astype(x.dtype) for s, x in zip(shapes, given, strict=True)]

    options = {"hardware": random_hardware(rng)} if seed % 4 else {}
    limits = {name: (0, n + rng.choice([3, 40])) for n, name in names.items()}
    family, count = family_of(scope["program"], arguments, limits, **options), 0
    for turn in range(10):
        values = {name: rng.randint(4, limits[name][1]) if turn else n for n, name in names.items()}
        try:
            scope["program"](*arguments(**values))
        except (ValueError, IndexError):  # the program has the first extents written in it
            continue
        if family.compilations < 3:
            check(family, scope["program"], values, arguments(**values), exact=True)
            count += 1
    return family.compilations, count

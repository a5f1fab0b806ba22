"""Random machines with scratchpads, random einsums, and footprints that are counted point by point."""

import itertools
import math
import re

from akgpy.hwmodels import Hardware
from random_programs import random_hardware


def _memory(name, kind, capacity, **fields):
    return {"name": name, "kind": kind, "capacity": capacity, "bandwidth": 1e11, "latency": 1e-8} | fields


def _chip(rng, children, **fields):
    if rng.random() < 0.6:
        children = [_memory("cache", "cache", 1 << rng.randint(16, 24), alignment=32, children=children)]
    main = _memory("main", "main", 1 << 36, alignment=32, children=children, latency=3e-7)
    return Hardware.model_validate({"name": "random", "memory": main} | fields)


def _matrix(rng, **fields):
    shape = rng.choice([(16, 16, 16), (16, 8, 16), (8, 8, 4), (4, 32, 8)])
    return {"name": "cube", "kind": "matrix", "shape": shape, "dtypes": ["float16"], "rate": 1e9} | fields


def random_gpu(rng, *, cuda=False):
    """One that runs CUDA has few cores, so that small problems get large tiles and several steps."""
    warp = 32 if cuda else rng.choice([16, 32, 64])
    matrix = {"shape": (16, 8, 16), "dtypes": ["float16", "bfloat16"]} if cuda else {}
    units = [{"name": "simt", "kind": "vector", "width": 4 * warp, "rate": 2e9, "latency": 3e-9}]
    registers = _memory(
        "registers",
        "registers",
        1 << rng.randint(15, 18),
        units=units + [_matrix(rng, **matrix)] * (cuda or rng.randint(0, 1)),
    )
    capacity = rng.choice([16, 48, 100] if cuda else [2, 7, 16, 48, 100]) * 1024
    cores = rng.randint(1, 6 if cuda else 99)
    shared = _memory(
        "shared", "scratchpad", capacity, count=cores, alignment=16, banks=32, children=[registers]
    )
    threads = {
        "warp": warp,
        "per_block": rng.choice([128, 1024]),
        "registers_per_thread": rng.choice([63, 255]),
    }
    return _chip(rng, [shared], threads=threads | {"scratch_reserved": rng.choice([0, 512])})


def random_npu(rng, *, roomy=False):
    """Branches as on an Ascend, one scratchpad for all units, or a chain of them above registers.

    A roomy one holds the smallest tile of any test's nest, and may leave some dtypes to a scalar unit.
    """
    cores, vector = rng.choice([1, 2, 7, 32]), {"name": "vector", "kind": "vector", "width": 64, "rate": 1e9}

    units = [vector]
    if roomy and rng.random() < 0.5:
        units = [vector | {"dtypes": ["float32", "int32"]}, {"name": "scalar", "kind": "scalar", "rate": 1e9}]

    def pad(name, low, high, **fields):
        capacity = rng.randint(1 << max(low, 13 * roomy), 1 << high)
        return _memory(name, "scratchpad", capacity, alignment=rng.choice([4, 32, 64]), **fields)

    match rng.randrange(3):
        case 0:
            inner = [pad("a", 10, 15, holds=["left"]), pad("b", 10, 15, holds=["right"])]
            inner.append(pad("c", 10, 17, holds=["result"], units=[_matrix(rng, reads=["a", "b"])]))
            end = rng.choice(["side", "main", *[None] * roomy])  # without a link, results go back up
            first = pad("first", 12, 19, count=cores, holds=["left", "right"] * bool(end), children=inner)
            side = pad("side", 11, 17, count=cores * (rng.randint(1, 3) if roomy else 1), units=units)
            return _chip(rng, [first, side], links=[{"start": "c", "end": end, "bandwidth": 1e11}] * bool(end))
        case 1:
            return _chip(rng, [pad("first", 12, 20, count=cores, units=[*units, _matrix(rng)])])
        case _:
            below = rng.choice(
                [pad("second", 11, 14, units=units), _memory("registers", "registers", 2048, units=units)]
            )
            return _chip(rng, [pad("first", 13, 18, count=cores, children=[below])])


def random_tree(rng):
    return rng.choice([random_hardware, random_gpu, random_npu])(rng)


EINSUMS = [
    *("mk,kn->mn", "km,nk->mn", "bmk,bkn->bmn", "abc,bd->adc", "mk,k->m", "i,j->ij", "ij,ij->ij", "ij->ji"),
    *("ij->j", "ij->", "ijk,jr,kr->ir", "nc(h+r)(w+s),fcrs->nfhw", "(2h+r)(2w+s)c,rscf->hwf", "c(w+3s),cs->cw"),
]


def random_einsum(rng, extents=(1, 2, 7, 16, 31, 64, 100, 257, 1000, 4096)):
    equation = rng.choice(EINSUMS)
    axes = sorted(set(re.findall("[a-z]", equation)))
    return equation, {a: rng.choice([1, 3, 5] if a in "rs" and "(" in equation else extents) for a in axes}


def elements(equation, box):
    """For each tensor, the elements that ``box`` touches. Each subscript's values are listed one by one."""
    operands, result = equation.split("->")
    counts = {}
    for name, text in [*zip("ABC", operands.split(","), strict=False), ("out", result)]:
        sides = []
        for subscript in re.findall(r"\(.*?\)|[a-z]", text):
            terms = [
                range(0, int(k or 1) * box[a], int(k or 1)) for k, a in re.findall(r"(\d*)([a-z])", subscript)
            ]
            sides.append(len({sum(point) for point in itertools.product(*terms)}))
        counts[name] = math.prod(sides)
    return counts

"""Composite files, hardware files and plans with random damage, and what a user does with each."""

import contextlib
import functools
import itertools
import json
import math
import random
import re
from pathlib import Path

import numpy as np
import yaml

import akgpy
from akgpy.frontends.composite import to_graph
from akgpy.frontends.composite.operators import _RULES
from akgpy.hwmodels.catalog import path_of
from akgpy.ir.checking import mismatch
from akgpy.ir.samples import sample_inputs
from composite_files import constant, kernel, operator, tensor
from contraction_checks import CHIP, SYSTOLIC

_JUNK = [
    None,
    True,
    -1,
    0,
    1,
    2,
    3,
    64,
    1.5,
    2**31,
    10**400,
    math.nan,
    math.inf,
    "",
    "a",
    "int8",
    "bool",
    "complex64",
]
_JUNK += [
    {},
    [],
    [[]],
    [0],
    [1],
    [-1],
    [-1, -1],
    [0, 3],
    [1, 0],
    [2, 2, 2, 2],
    [2**70, 1],
    [1] * 40,
    ["a"],
    "FRACTAL_NZ",
]
_JUNK += [
    "1 B",
    "0 s",
    "1e30 GB/s",
    "1e-30 G/s",
    "1e300 s",
    "-4 KiB",
    "3 KiB",
    "../x",
    "\0",
    "\ud800",
    "%s {0} *",
]
_PIECES = [
    b"",
    b"\0",
    b"\xff",
    b"\n",
    b"\t",
    b" ",
    b'"',
    b"[",
    b"{",
    b":",
    b"-",
    b"&a ",
    b"*a",
    b"!!x ",
    b"9",
    b"0",
]
_SHARE_RUN = 0.05  # of the composite files that load
_MOST_POINTS = 1 << 16
_A, _B = np.random.default_rng(0).integers(-3, 4, (2, 40, 40)).astype(np.float16)


def places(node):
    """Every (container, key) in a document."""
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def _damaged(document, dump, rng):
    document = json.loads(json.dumps(document))
    edits = rng.choice([0, 1, 1, 1, 1, 2, 4])
    for _ in range(edits):
        every = list(places(document)) or [(document, "")]
        (container, key), (other, its) = rng.choice(every), rng.choice(every)
        old, draw = container[key], rng.random()
        if draw < 0.15:
            del container[key]
        elif draw < 0.35:
            container[key] = json.loads(json.dumps(other[its]))
        elif draw < 0.7 and (number := re.match(r"\d+", str(old))):
            new = rng.choice([1, 3, 16, 1000, int(number[0]) + 1, int(number[0]) // 2, int(number[0]) * 4096])
            container[key] = f"{new}{old[number.end() :]}" if isinstance(old, str) else new
        else:
            container[key] = json.loads(json.dumps(rng.choice(_JUNK)))
    content = dump(document).encode()
    for _ in range(0 if edits else rng.choice([1, 1, 3])):
        at = rng.randrange(len(content) + 1)
        content = content[:at] + rng.choice(_PIECES) + content[at + rng.choice([0, 1, 1, 20, len(content)]) :]
    return content


@functools.cache
def sound_kernels():
    """Of one operator, found by trial, and one of many."""
    rng, found = random.Random(0), {}
    a, image = tensor("a", [2, 3]), tensor("image", [1, 2, 2, 3], format="NHWC")
    inputs = [a, image, tensor("ids", [2], "int32"), tensor("signs", [2, 3], "bool"), tensor("c", [3, 3])]
    settings = {"axis": 0, "perm": [1, 0], "depth": 3, "num_segments": 2, "pad_val": 0, "keep_dims": False}
    settings |= dict.fromkeys(
        ("head", "tail", "begin", "end", "size", "strides", "multiples", "stride"), (1, 1)
    )
    for kind, _ in itertools.product(sorted(_RULES), range(100)):
        operands = rng.choices(
            [a, a, *inputs, constant(1), constant(1, "int64")], k=rng.choice([1, 1, 2, 2, 3])
        )
        shape = rng.choice([[2, 3], [2, 3], [3, 2], [3], [2], [1, 1], [4, 5], [4, 3]])
        result = tensor("b", shape, rng.choice(["float32", "float32", "bool", "int32"]), format="")
        document = json.loads(json.dumps(kernel(inputs, [operator(kind, operands, result, **settings)])))
        with contextlib.suppress(akgpy.AkgError):
            if kind not in found and to_graph(document, "trial"):
                found[kind] = document
    text = CHIP.with_name("bias_layer_norm.json").read_text().replace("1024", "5").replace("768", "9")
    return [*found.values(), *[json.loads(text)] * (len(found) // 4)]


def composite(rng, path):
    path.write_bytes(_damaged(rng.choice(sound_kernels()), json.dumps, rng))
    graph = akgpy.load(path)
    graph = getattr(graph, "example", graph)
    if rng.random() < _SHARE_RUN and all(x.size < _MOST_POINTS for x in graph.tensors):
        inputs = sample_inputs(graph)
        given = [x.copy() for x in inputs]
        results = [*akgpy.compile(graph)(*given), *(given[graph.inputs.index(x)] for x, _ in graph.updates)]
        assert not (fault := mismatch(graph, inputs, results)), fault


@functools.cache
def _trees():
    paths = [CHIP, SYSTOLIC, *map(path_of, akgpy.hwmodels.names())]
    return [yaml.safe_load(Path(path).read_text(encoding="utf-8")) for path in paths]


def hardware(rng, path):
    path.write_bytes(_damaged(rng.choice(_trees()), functools.partial(yaml.safe_dump, sort_keys=False), rng))
    chip, (equation, dtype) = (
        akgpy.hwmodels.load(path),
        rng.choice([("mk,kn->mn", "float16"), ("mnk->nm", "float32")]),
    )
    plan = akgpy.tiling.query(equation, sizes={"m": 500, "n": 300, "k": 77}, dtype=dtype, hardware=chip)
    assert 0 < plan.seconds < math.inf and str(plan)
    assert all(cost.resident_bytes <= cost.capacity_bytes for cost in plan.costs), plan


def _layer(a, b):
    return (a @ b).astype("f4").max(1)


@functools.cache
def _planned(chip):
    graph = akgpy.trace(_layer, _A, _B)
    return graph, akgpy.fusion.fuse(graph, chip).to_dict()


def plan(rng, path):
    chip = rng.choice([CHIP, CHIP, CHIP, "ascend910"])
    graph, saved = _planned(chip)
    path.write_bytes(_damaged(_without_reasons(saved), json.dumps, rng))
    program = akgpy.compile(graph, hardware=chip, plan=path, simulate=chip != CHIP)
    np.testing.assert_array_equal(program(_A, _B)[0], _layer(_A, _B))


def _without_reasons(node):
    """They are most of a plan, and are never read."""
    if isinstance(node, dict):
        return {key: _without_reasons(value) for key, value in node.items() if key != "predicted"}
    return [*map(_without_reasons, node)] if isinstance(node, list) else node


READERS = {"composite": composite, "hardware": hardware, "plan": plan}


def use(seed, kind, path):
    """Whether the file was taken. It stays at ``path``."""
    try:
        READERS[kind](random.Random(f"{kind} {seed}"), path)
    except akgpy.AkgError:
        return False
    return True

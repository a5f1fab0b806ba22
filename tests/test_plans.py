"""Plans as files: saved, edited and compiled."""

import json
import random

import numpy as np
import pytest

import akgpy
from akgpy import AkgError
from contraction_checks import CHIP, seeds, some_hardware, whole_numbers, wide
from numpy_layers import attention, convolve

FUNCTIONS = [
    (np.matmul, [(67, 130), (130, 99)]),
    (lambda a, b, c: np.maximum(a.T @ b.T + c, 0), [(70, 45), (51, 70), (51,)]),
    (lambda x, w: convolve(x, w, 1, 1), [(2, 5, 13, 19), (17, 5, 3, 3)]),
    (lambda a, b: a + b.T, [(75, 131), (131, 75)]),
    (lambda a, b: (a * b).sum(0), [(203, 77), (77,)]),
    (lambda a, b: (a * b).sum(1), [(37, 1013), (1013,)]),
    (lambda a: a - a.max(1, keepdims=True), [(53, 90)]),
    (lambda a: a[1:, :-2] * a[:-1, 2:], [(41, 150)]),
]


def nests(saved):
    for part in (part for kernel in saved["kernels"] + saved["setup"] for part in kernel):
        yield from [part] if "levels" in part else (nest for step in part["steps"] for nest in nests(step))


def product(size=256):
    return akgpy.trace(np.matmul, *[np.zeros((size, size), np.float32)] * 2)


@pytest.mark.parametrize("seed", seeds(16))
def test_an_edited_plan_is_refused_or_gives_the_same_numbers(seed):
    rng, hardware = random.Random(seed), some_hardware(seed)
    function, shapes = FUNCTIONS[seed % len(FUNCTIONS)]
    given = [whole_numbers(rng, shape) for shape in shapes]
    graph = akgpy.trace(function, *given)
    for _ in range(200):
        saved = akgpy.fusion.fuse(graph, hardware).to_dict()
        nest = rng.choice([*nests(saved)])
        memories, before = [*nest["levels"]], nest["levels"]
        nest["levels"] = {memory: {} for memory in memories}
        for _ in range(rng.randint(1, 4)):
            size = rng.choice([1, 2, 3, 4, 5, 8, 12, 16, 24, 32, 48, 64, 96, 160])
            nest["levels"][rng.choice(memories)][rng.choice([*nest["extents"]])] = size
        try:
            program = akgpy.compile(graph, hardware=hardware, plan=saved)
        except AkgError:
            continue
        np.testing.assert_array_equal(program(*given)[0], function(*wide(given)), err_msg=f"{before} {nest}")
        if len([*nests(saved)]) == 1:
            levels = program.kernels[0].tiles.levels
            assert all(sizes.items() <= levels[memory].items() for memory, sizes in nest["levels"].items())
        return
    pytest.fail("every edit was refused")


def test_a_file_round_trips_and_its_edits_reach_the_code(tmp_path):
    graph, path = product(), tmp_path / "plan.json"
    akgpy.fusion.fuse(graph, CHIP).save(path)
    (own,), (same,) = (akgpy.compile(graph, hardware=CHIP, plan=plan).kernels for plan in (None, path))
    assert same.tiles == own.tiles

    saved = json.loads(path.read_text())
    saved["kernels"][0][0]["levels"] = {"l1": {"i1": 16.0}, "registers": {"i0": 2, "i2": 16}}
    path.write_bytes(json.dumps(saved, indent=1).replace("\n", "\r\n").encode("utf-8-sig"))
    (edited,) = akgpy.compile(graph, hardware=CHIP, plan=path).kernels
    assert edited.tiles.levels["registers"] == {"i0": 2, "i1": 1, "i2": 16}
    assert edited.source != own.source and edited.tiles.seconds > own.tiles.seconds


def test_the_tiles_of_a_query_serve_as_a_plan():
    graph = product()
    (group,) = akgpy.fusion.fuse(graph, CHIP).groups
    tiles = akgpy.tiling.query(group, hardware=CHIP, pin={"i1": 32})
    assert akgpy.compile(graph, hardware=CHIP, plan=tiles).kernels[0].tiles.levels == tiles.levels


def test_the_nests_inside_slices_can_be_edited():
    given = [np.random.default_rng(k).standard_normal((2, 700, 16), np.float32) for k in range(3)]
    graph = akgpy.trace(attention, *given)
    saved = akgpy.fusion.fuse(graph, CHIP).to_dict()
    assert "slice" in saved["kernels"][0][0]
    for nest in nests(saved):
        nest["levels"] = {"registers": dict.fromkeys(nest["extents"], 1)}
    program = akgpy.compile(graph, hardware=CHIP, plan=saved)
    assert set(program.kernels[0].tiles.levels["registers"].values()) == {1}
    np.testing.assert_allclose(program(*given)[0], attention(*wide(given)), atol=1e-5)


@pytest.mark.parametrize(
    ("levels", "message"),
    [
        ({"l2": {"i1": 2048, "i2": 2048}}, r"no tile fits l2.* needs 16777216 bytes, and there are 524288"),
        ({"registers": {"i0": 16, "i2": 64}}, "no tile fits registers.* needs 4096 bytes"),
        ({"l2": {"i1": 16}, "l1": {"i1": 32}}, "l1: the size of i1 cannot be"),
        ({"dram": {"i0": 64}}, "32 shares, for 4 cores"),
        ({"l1": {"i1": 0}}, r"levels.l1.i1: expected a whole number"),
        ({"l1": {"i1": "8"}}, r"levels.l1.i1: expected a whole number"),
        ({"l9": {"i1": 8}}, 'no memory "l9"'),
        ({"l1": {"m": 8}}, 'no axis "m"'),
        (None, "levels: expected sizes"),
    ],
)
def test_an_edit_that_does_not_fit_is_refused(levels, message):
    saved = akgpy.fusion.fuse(product(2048), CHIP).to_dict()
    saved["kernels"][0][0]["levels"] = levels
    with pytest.raises(AkgError, match=rf"plan: kernels\[0\]\[0\]: .*{message}"):
        akgpy.compile(product(2048), hardware=CHIP, plan=saved)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "1:1: not valid JSON"),
        ("[1]", "a JSON object"),
        ('{"version": 2}', '"version": 1'),
        ('{"version": 1, "version": 1}', "given twice"),
        ('{"version": 1, "kernels": []}', "expected a list of 1"),
        ('{"version": 1, "extents": {"i0": 3}}', '"extents"'),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_bad_file_is_named(text, message, tmp_path):
    (tmp_path / "plan.json").write_text(text)
    with pytest.raises(AkgError, match=f"plan.json.*{message}"):
        akgpy.compile(product(), plan=tmp_path / "plan.json")


@pytest.mark.parametrize("steps", [(8, 8, 1), (2, 8, 8), (4, 1, 8)])
def test_unrolling_beside_a_transposed_block_is_refused(steps):
    x = np.arange(19 * 32 * 24, dtype=np.float32).reshape(19, 32, 24)
    graph = akgpy.trace(lambda x: x.transpose(0, 2, 1) + 1, x)
    plan = akgpy.fusion.fuse(graph).groups[0].tiles.to_dict()
    plan["levels"] = {"registers": dict(zip(plan["extents"], steps, strict=True))}
    with pytest.raises(akgpy.AkgError, match="no tile fits"):
        akgpy.compile(graph, plan=plan)

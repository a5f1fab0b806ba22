"""What an NPU's programs are made of, and that they are right with any tiles."""

import random
import re

import numpy as np
import pytest

import akgpy
import numpy_layers as layers
from akgpy import AkgError, hwmodels
from akgpy.fusion import fuse
from akgpy.ir.dtypes import BFLOAT16
from akgpy.schedule.npu.program import schedule_pipes
from contraction_checks import SYSTOLIC, convolution, normal, seeds, some_npu, whole_numbers, wide
from random_programs import RandomProgram

SIZES = [1, 2, 3, 4, 8, 16, 16, 24, 32, 32, 48, 64, 128]
EXTENTS = [3, 8, 17, 32, 40, 65, 96, 130]


def scattered(x, y):
    z = np.zeros_like(y)
    np.add.at(z, (x % len(y)).astype(np.int32), y[0])
    return z


PROGRAMS = [
    (lambda x, y: x * y.T + 1, "ab ba"),
    (lambda x: x.sum(1), "abc"),
    (lambda x: x.sum((0, 2)) % 5, "abc"),
    (lambda x: x.argmax(1), "ab"),
    (lambda x, y: x - (x * y).max(1, keepdims=True), "ab b"),
    (lambda x: np.pad(x[::-1, 1:] - x[:, :-1], 1), "ab"),
    (lambda x, y: y[x.astype(np.int32)], "a bc"),
    (scattered, "ab cd"),
    (lambda x, y, z: np.maximum(x @ y + z, 0), "ab bc c"),
    (lambda x, y: (x.T @ y.T).T, "ab ca"),
    (lambda x, y, z: x @ y * z, "abc acd abd"),
    (lambda x, y: np.einsum("abc,cbd->da", x, y), "abc cbd"),
    (lambda x, y: np.einsum("abc,cd->bda", x, y) + 1, "abc cd"),
]


def simulated(function, *inputs, hardware="ascend910", **options):
    return akgpy.compile(akgpy.trace(function, *inputs), hardware=hardware, simulate=True, **options)


def _random_levels(rng, nest):
    main, *others = (memory for memory in nest["levels"] if memory not in ("l2", "cache"))
    levels = {memory: {} for memory in nest["levels"]}
    for axis in nest["extents"]:
        size = rng.choice(SIZES)
        for memory, chance in ((rng.choice(others), 0.4), (others[0], 0.7), (main, 0.2)):
            if rng.random() < chance:
                levels[memory][axis] = size
            size *= rng.choice([1, 2, 3])
    return levels


@pytest.mark.parametrize("seed", seeds(40), ids="npu-{}".format)
def test_random_tiles(seed):
    rng, (function, letters) = random.Random(seed), PROGRAMS[seed % len(PROGRAMS)]
    extents, target = {letter: rng.choice(EXTENTS) for letter in "abcd"}, some_npu(seed)
    dtype = BFLOAT16 if target["hardware"] == SYSTOLIC else rng.choice(["f4", "f2", "f2"])
    given = [whole_numbers(rng, [extents[letter] for letter in word], dtype) for word in letters.split()]
    graph = akgpy.trace(function, *given)
    plan = fuse(graph, target["hardware"]).to_dict()
    nest = dict(plan["kernels"][-1][0])
    for _ in range(3000):
        plan["kernels"][-1][0]["levels"] = _random_levels(rng, nest)
        try:
            program = akgpy.compile(graph, **target, plan=plan)
        except AkgError:
            continue
        (got,) = program(*given)
        np.testing.assert_array_equal(got, function(*wide(given)).astype(got.dtype))
        return
    pytest.fail("every plan was refused")


@pytest.mark.parametrize("seed", seeds(40), ids="npu-{}".format)
def test_buffers_take_no_more_than_was_planned(seed):
    program, hardware = RandomProgram(seed), some_npu(seed)["hardware"]
    product = akgpy.trace(PROGRAMS[8][0], *normal((300, 200 + seed), (200 + seed, 500), 500, dtype="f2"))
    for graph in (akgpy.trace(program.function, *program.arguments()), product):
        plan = fuse(graph, hardware)
        for group, kernel in zip(plan.groups, schedule_pipes(plan).kernels, strict=True):
            for nest, stage in zip(group.nests, kernel.launches[0], strict=True):
                planned = {cost.level: cost.resident_bytes for cost in nest.tiles.costs}
                for x in (x for x in stage.code.buffers if not x.tensor):
                    assert x.address + x.nbytes * x.copies <= planned[x.memory]
        assert akgpy.compile(graph, hardware=hardware, plan=plan).kernels[0].tiles == plan.groups[0].tiles


@pytest.mark.parametrize(
    ("hardware", "dtype", "drain"),
    [("ascend910", "f2", "l0c>ub"), ("ascend910b", "f2", "l0c>gm"), (SYSTOLIC, BFLOAT16, "sums>sram")],
)
@pytest.mark.parametrize("channels_last", [False, True])
def test_a_padded_convolution_and_its_epilogue_are_one_kernel(hardware, dtype, drain, channels_last):
    def layer(x, w, bias):
        y = layers.convolve(x, w, 2, 1, channels_last=channels_last)
        return np.maximum(y + (bias if channels_last else bias[:, None, None]), 0)

    rng = random.Random(0)
    x, w, bias = (whole_numbers(rng, shape, dtype) for shape in ((2, 19, 30, 23), (48, 19, 3, 3), 48))
    expected = np.maximum(convolution(x, w, (2, 2), (1, 1), (1, 1), 1) + wide([bias])[0][:, None, None], 0)
    if channels_last:
        x, w, expected = x.transpose(0, 2, 3, 1), w.transpose(2, 3, 1, 0), expected.transpose(0, 2, 3, 1)
    program = simulated(layer, x, w, bias, hardware=hardware)
    np.testing.assert_array_equal(program(x, w, bias)[0], expected.astype(dtype))
    (kernel,) = program.kernels
    assert kernel.arithmetic["matrix"] == {np.dtype(dtype).name: 2 * expected.size * 19 * 9}
    assert kernel.arithmetic["vector"]["float32"] == 3 * expected.size  # add, max, and the rounding
    assert f"{drain}: unpack" in kernel.source and re.search(r": pack .* where .* >= 0, else 0", kernel.source)
    assert ("exchange" in kernel.source) == (hardware == "ascend910b")


def test_separate_cores_store_a_plain_product_from_the_cube():
    a, b = normal((512, 256), (256, 512), dtype="f2")
    program = simulated(np.matmul, a, b, hardware="ascend910b")
    np.testing.assert_allclose(program(a, b)[0], a.astype("f8") @ b, rtol=1e-3, atol=1e-3)
    assert set(program.kernels[0].timeline.busy) == {"gm>l1", "l1>l0a", "l1>l0b", "cube", "l0c>gm"}
    (kernel,) = simulated(lambda a, b: np.tanh(a @ b), a, b, hardware="ascend910b").kernels
    assert kernel.timeline.busy["vector#1"] == kernel.timeline.busy["vector#2"]


def test_a_dtype_that_the_vector_unit_lacks_runs_as_scalar_code():
    def function(x, y):
        return x * 3 + 1, y * y

    x, y = np.arange(5000), np.arange(5000, dtype="f4")
    program = simulated(function, x, y)
    (kernel,) = program.kernels
    assert kernel.arithmetic == {"scalar": {"int64": 10_000}, "vector": {"float32": 5000}}
    assert "# 10,000 operations in int64 on scalar, as scalar code" in kernel.source
    for got, expected in zip(program(x, y), function(x, y), strict=True):
        np.testing.assert_array_equal(got, expected)


def test_temporaries_share_their_buffers():
    def chain(x):
        for k in range(40):
            x = np.sqrt(x + k)
        return x

    (kernel,) = simulated(chain, np.ones(1 << 20, "f4")).kernels
    assert len(re.findall(r"buffer \w+: ub", kernel.source)) == 3


def test_the_tir_has_the_trees_memories_as_scopes():
    (kernel,) = simulated(lambda a, b: np.exp(a @ b), *normal((64, 64), (64, 64), dtype="f2")).kernels
    assert set(re.findall(r'scope="local\.(\w+)"', kernel.assembly)) == {"l1", "l0a", "l0b", "l0c", "ub"}


def test_a_long_sum_in_small_tiles_is_accurate():
    x = np.full(1 << 17, 0.1, "f4")
    graph = akgpy.trace(np.sum, x)
    plan = fuse(graph, "ascend910", threads=1).to_dict()
    plan["kernels"][0][0]["levels"] = {"gm": {"i0": x.size}, "ub": {"i0": 32}}
    (total,) = akgpy.compile(graph, hardware="ascend910", threads=1, simulate=True, plan=plan)(x)
    assert total == pytest.approx(x.astype("f8").sum(), rel=3e-7)


def test_four_transposed_masks_fit():
    def function(x):
        return x & x.transpose(1, 2, 3, 0) & x.transpose(2, 3, 0, 1) & x.transpose(3, 0, 1, 2)

    x = np.random.default_rng(0).random((33,) * 4) < 0.9
    np.testing.assert_array_equal(simulated(function, x)(x)[0], function(x))


def test_a_bad_index_is_reported_before_anything_changes():
    def function(table, index):
        table[index] += 1

    table = np.zeros((9, 5), "f4")
    with pytest.raises(AkgError, match="the index 9 is out of range"):
        akgpy.jit(function, hardware="ascend910", simulate=True)(table, np.array([1, 9]))
    assert not table.any()


def test_a_call_needs_the_simulator():
    x = np.ones(8, "f4")
    program = akgpy.compile(akgpy.trace(np.exp, x), hardware="ascend910")
    assert "vector: exp [8]" in program.kernels[0].source
    with pytest.raises(AkgError, match=r"Ascend 910 is an NPU.* simulate=True"):
        program(x)


@pytest.mark.parametrize(
    ("changes", "dtype", "message"),
    [
        ("remove: [l0c->ub]", "f2", "no way from l0c to ub; add a link"),
        ("changes: {vector: {reads: [l1]}}", "f4", "the unit vector reads l1 and writes ub"),
        ("remove: [scalar]", "i8", "no unit of .* computes .* int64"),
    ],
)
def test_a_tree_that_cannot_run_a_program(changes, dtype, message, tmp_path):
    (tmp_path / "chip.yaml").write_text(f"version: 1\nname: odd\nextends: ascend910\n{changes}\n")
    with pytest.raises(AkgError, match=message):
        simulated(np.matmul, *normal((32, 32), (32, 32), dtype=dtype), hardware=tmp_path / "chip.yaml")


def test_names_in_a_tree_stay_text(tmp_path):
    text = SYSTOLIC.read_text().replace("name: sram", 'name: "s.r>am\\n#"').replace("[sram]", '["s.r>am\\n#"]')
    (tmp_path / "chip.yaml").write_text(text.replace("name: vector", 'name: "v\\"); é"'))
    a = whole_numbers(random.Random(0), (40, 40), BFLOAT16)
    program = simulated(lambda a: a @ a + 1, a, hardware=hwmodels.load(tmp_path / "chip.yaml"))
    np.testing.assert_array_equal(program(a)[0], a.astype("f8") @ a.astype("f8") + 1)
    assert not any(line.startswith("#") for line in program.kernels[0].source.splitlines())


@pytest.mark.parametrize("index", [np.array([1]), np.array(3)])
def test_one_scattered_row_that_starts_inside_a_line(index):
    def function(x, index, row):
        z = x.copy()
        z[index] = row
        return z

    x, row = normal((5, 301), 301)
    np.testing.assert_array_equal(simulated(function, x, index, row)(x, index, row)[0], function(x, index, row))


def test_units_with_one_name(tmp_path):
    (tmp_path / "chip.yaml").write_text(SYSTOLIC.read_text().replace("name: array", "name: vector"))
    a = whole_numbers(random.Random(0), (40, 40), BFLOAT16)
    program = simulated(lambda a: a @ a + 1, a, hardware=tmp_path / "chip.yaml")
    np.testing.assert_array_equal(program(a)[0], a.astype("f8") @ a.astype("f8") + 1)
    assert {"sram.vector", "sums.vector"} <= set(program.kernels[0].timeline.busy)


@pytest.mark.parametrize("hardware", ["ascend910", "ascend910b"])
def test_small_matrices_are_multiplied_in_stacks(hardware):
    a = whole_numbers(random.Random(0), (5001, 3, 3), "f2")
    program = simulated(np.matmul, a, a, hardware=hardware)
    np.testing.assert_array_equal(program(a, a)[0], a @ a)
    assert program.kernels[0].timeline.cycles < 2 * len(a)  # one at a time, each would wait for its copies


def _spread(x):
    z = np.zeros((*x.shape[:2], 2 * x.shape[2], 2 * x.shape[3]), x.dtype)
    z[:, :, ::2, ::2] = x
    return z


@pytest.mark.parametrize("padding", [0, 1])
@pytest.mark.parametrize(
    "enlarged",
    [_spread, lambda x: x.repeat(2, 2).repeat(2, 3), lambda x: np.pad(x, 1, constant_values=2)[1:-1, 1:-1]],
)
def test_a_factor_that_copies_cannot_make_is_stored_for_the_cube(enlarged, padding):
    rng = random.Random(0)
    x, w = whole_numbers(rng, (2, 16, 7, 9), "f2"), whole_numbers(rng, (24, 16, 3, 3), "f2")
    program = simulated(lambda x, w: layers.convolve(enlarged(x), w, 1, padding), x, w)
    expected = convolution(enlarged(x), w, (1, 1), (padding,) * 2, (1, 1), 1)
    np.testing.assert_array_equal(program(x, w)[0], expected)
    assert "matrix" in program.kernels[-1].arithmetic


def test_argmax_compares_its_positions_in_vectors():
    (x,) = normal((64, 1000))
    program = simulated(lambda x: x.argmax(1), x)
    np.testing.assert_array_equal(program(x)[0], x.argmax(1))
    assert sum(program.kernels[0].arithmetic["scalar"].values()) == len(x)


def test_a_matrix_unit_alone_shares_no_reduction(tmp_path):
    (tmp_path / "chip.yaml").write_text("version: 1\nextends: ascend910b\nremove: [ub]\n")
    a = whole_numbers(random.Random(0), (16, 40_000), "f2")
    program = simulated(lambda a: a.astype("f4") @ a.T.astype("f4"), a, hardware=tmp_path / "chip.yaml")
    np.testing.assert_array_equal(program(a)[0], a.astype("f8") @ a.T)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("join", [np.concatenate, np.stack])
def test_copies_put_a_concatenation_together(join, axis):
    def function(*parts):
        return join(parts, axis) * 2

    sizes = [1, 7, 16, 3, 1, 40, 9] if join is np.concatenate else [9] * 7
    parts = normal(*(np.roll([size, 20, 33], axis % 3) for size in sizes), dtype="f2")
    program = simulated(function, *parts)
    np.testing.assert_array_equal(program(*parts)[0], function(*parts))
    assert "select" not in program.kernels[0].source

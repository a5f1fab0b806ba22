"""One program for many values of a graph's extents, against NumPy."""

import logging
import random

import numpy as np
import pytest

import akgpy
from akgpy import AkgError, ops
from akgpy.fusion.slices import Slices
from akgpy.ir.graph import Graph
from akgpy.pipeline import compile_family
from akgpy.runtime import program as runtime
from composite_files import kernel, operator, tensor, write
from contraction_checks import seeds
from random_programs import random_hardware
from range_checks import check, check_random_program, family_of


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def attention(q, k, v, keep):
    return softmax(np.where(keep[:, None, None, :] > -1, q @ k.swapaxes(-1, -2) / 4, -1e4)) @ v


def causal(q, k, v):
    seen = np.arange(len(q))[:, None] >= np.arange(len(q))
    return softmax(np.where(seen, q @ k.T, -np.inf)) @ v


def merged(x, w):
    b, n, d = x.shape
    y = np.tanh(x.reshape(b * n, d) @ w).reshape(b, n, -1)
    return (
        y - y.mean(1, keepdims=True),
        x.reshape(b * n, d).T @ y.reshape(b * n, -1),
        x.reshape(b, n * d)[:, 3:],
    )


def convolution(x, w):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]
    return np.maximum(np.einsum("nchwrs,fcrs->nfhw", windows, w), 0)


def gathers(x, table):
    picks = (x * 1000).astype(np.int64) % len(table) - 1
    totals = np.zeros_like(table)
    np.add.at(totals, picks, x[:, None])
    return table[picks], totals


def updating(x, y):
    x += y.T * len(y)
    return x.sum(0)


# Shapes are given as functions of the symbols.
CASES = {
    "softmax": (lambda x: (softmax(x), softmax(x.T)), lambda n, m: [(n, m)]),
    "statistics": (
        lambda x: (x.mean(), x.var(0), x.argmax(1), x.min(1), (x > 0).all(0), (x * 9).astype(np.int8).sum(0)),
        lambda n, m: [(n, m)],
    ),
    "long sums": (lambda x, y: (x.sum(), x @ y, y[:, :3].max(0)), lambda n: [(n * 700,), (n * 700, 5)]),
    "narrow types": (lambda x: (x > 0, x.astype(np.float16), (x * 9).astype(np.int8).T), lambda n, m: [(n, m)]),
    "product": (lambda a, b, c: np.maximum(a @ b + c, 0), lambda n, m, k: [(n, k), (k, m), (m,)]),
    "turned product": (lambda a, b: (a.T @ b.T).sum(1), lambda n, k: [(k, n), (40, k)]),
    "attention": (attention, lambda b, n: [(b, 3, n, 16)] * 3 + [(b, n)]),
    "causal": (causal, lambda n: [(n * 9, 8)] * 3),
    "merged": (merged, lambda b, n: [(b, n, 8), (8, 24)]),
    "merged behind a fixed axis": (merged, lambda n: [(3, n, 8), (8, 24)]),
    "reshaped across": (lambda x: (x.reshape(x.shape[::-1]).sum(0), x.T.ravel()), lambda n: [(n, n + 1)]),
    "convolution": (convolution, lambda b: [(b, 4, 9, 8), (16, 4, 3, 3)]),
    "movement": (
        lambda x, y: (
            np.concatenate([x, y[::-1]], 0)[1:-1],
            x[-1] * y[0, ::-1],
            np.pad(y, 2),
            np.triu(x, 0) / 3,
        ),
        lambda n: [(n + 2, n + 1), (2 * n, n + 1)],
    ),
    "gathers": (gathers, lambda n, m: [(n,), (m, 5)]),
    "updating": (updating, lambda n, m: [(n, m), (m, n)]),
    "complex": (lambda x: np.abs((x * (1 + 2j)).sum(0)) + x * 1j, lambda n, m: [(n, m)]),
}


def normal(shapes):
    rng = np.random.default_rng(0)
    return lambda **values: [rng.standard_normal(shape, np.float32) for shape in shapes(**values)]


def sweep(function, shapes, most, **options):
    """At primes, round numbers, the limit and random values. Gives the last program."""
    symbols, arguments = shapes.__code__.co_varnames[: shapes.__code__.co_argcount], normal(shapes)
    family = family_of(function, arguments, dict.fromkeys(symbols, (0, most)), **options)
    others = np.random.default_rng(most).integers(3, most, (8, 3)).tolist()
    for numbers in [11, 13, 17], [3, 3, 3], [most] * 3, [37, 5, 31], [16, 32, 8], *others:
        values = dict(zip(symbols, numbers, strict=False))
        check(family, function, values, arguments(**values))
        assert family.compilations == 1, values
    return family.program(values)


@pytest.mark.parametrize("name", CASES)
def test_one_program_serves_a_range(name):
    sweep(*CASES[name], 70, threads=len(name) % 3 + 1)


@pytest.mark.parametrize("seed", seeds(8))
def test_random_programs_agree_with_numpy(seed):
    compilations, _ = check_random_program(seed)
    assert compilations == 1 or seed >= 12


def widening(x, up, down):
    return np.maximum(x @ up, 0) @ down


SLICED = [
    (attention, lambda b, n: [(b, 3, n, 4)] * 3 + [(b, n)]),
    (causal, lambda n: [(n * 5, 8)] * 3),
    (widening, lambda n: [(n * 9, 2), (2, 300), (300, 2)]),
]


@pytest.mark.parametrize("seed", seeds(3))
def test_slices_end_at_the_live_extents(seed):
    program = sweep(*SLICED[seed % 3], 70 + seed, hardware=random_hardware(random.Random(seed // 3 + 3)))
    parts = [part for group in program._dense.plan.groups for part in group.nests]
    assert any(isinstance(part, Slices) for part in parts) or seed >= 3


def centred(x):
    return x - x.mean(0)


def test_other_forms_and_larger_values_are_compiled_anew_and_counted(caplog):
    arguments = normal(lambda n: [(n, 3)])
    family, counts = family_of(centred, arguments, {"n": (0, None)}), []
    with caplog.at_level(logging.WARNING, "akgpy"):
        for n in 7, 2, 1024, 1, 1500, 5000, 9, 1:
            check(family, centred, {"n": n}, arguments(n=n))
            counts.append(family.compilations)
    assert counts == [1, 1, 1, 2, 3, 3, 3, 3]
    assert caplog.messages == ["akgpy compiles centred (compilation 3), for a range around n = 1500"]


def test_the_extent_of_one_stays_fixed_while_others_are_open():
    arguments = normal(lambda b, n: [(b, n)])
    family = family_of(softmax, arguments, {"b": (1, 8), "n": (1, 40)})
    for n in 5, 40, 2, 17:
        check(family, softmax, {"b": 1, "n": n}, arguments(b=1, n=n))
    assert family.compilations == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * (3 if len(x) == 23 else 5),
        lambda x: x[: 9 if len(x) == 23 else 4],
        lambda x: x[2 if len(x) == 23 else 3 :][:4],
        lambda x: x[:3, None] * np.array([3, 5, 7 + (len(x) == 23)], np.float32),
        lambda x: x * len(x) + (len(x) if len(x) != 23 else 5),
        lambda x: x.sum() if len(x) == 23 else x.max(),
    ],
)
def test_a_value_that_only_looks_like_the_others_is_not_served(function):
    arguments = normal(lambda n: [(n,)])
    family = family_of(function, arguments, {"n": (0, 50)})
    for n, count in (11, 1), (30, 1), (23, 2), (24, 2):
        check(family, function, {"n": n}, arguments(n=n))
        assert family.compilations == count


def test_numbers_and_tables_that_follow_from_the_extent_need_no_formula():
    def build(values):
        x = ops.placeholder((values["n"],), "float32", "x")
        table = ops.constant(np.sqrt(np.arange(values["n"], dtype=np.float32)) / values["n"])
        return Graph((x,), (ops.compute(x.shape, lambda i: x[i] * values["n"] ** -0.3 + table[i]),))

    family = compile_family(build, {"n": (0, 99)})
    for n in 5, 99, 2, 64:
        x = np.linspace(1, 2, n, dtype=np.float32)
        np.testing.assert_allclose(family.program({"n": n})(x)[0], x * n**-0.3 + np.arange(n) ** 0.5 / n, 1e-6)
    assert family.compilations == 1


def test_a_subscript_is_checked_against_the_live_extent():
    family = family_of(lambda x, i: x[i], lambda n: [np.zeros(n), np.zeros(2, int)], {"n": (0, 100)})
    for n in 50, 7:
        program = family.program({"n": n})
        assert program(np.arange(n, dtype=float), np.array([-1, -n]))[0].tolist() == [n - 1, 0]
        with pytest.raises(AkgError, match=f"{n} is out of range; it must be from {-n} to {n - 1}"):
            program(np.zeros(n), np.array([0, n]))
    assert family.compilations == 1


@pytest.mark.parametrize("is_input", [False, True])
def test_what_constants_give_is_not_kept_if_it_depends_on_an_extent(is_input):
    table, picks = np.arange(60, dtype=np.float32), np.array([-1, -2])

    def build(values):
        x = ops.placeholder((values["n"],), "float32", "x")
        given = [
            ops.placeholder(a.shape, a.dtype, "a") if is_input else ops.constant(a) for a in (table, picks)
        ]
        last = ops.elementwise("exp", ops.take(ops.sliced(given[0], [slice(x.size)]), given[1], 0))
        return Graph((x, *given * is_input), (ops.compute((x.size, 2), lambda i, j: x[i] * last[j]),))

    family = compile_family(build, {"n": (0, 60)}, constants=[1, 2] * is_input)
    for n in 9, 60, 4:
        (found,) = family.program({"n": n})(np.ones(n, np.float32), *[table, picks] * is_input)
        np.testing.assert_allclose(found, np.exp(np.tile([n - 1, n - 2], (n, 1))), rtol=1e-5)
    assert family.compilations == 1


def test_weights_are_packed_once_and_only_live_memory_is_touched(monkeypatch):
    fills, set_up, rng = [], runtime._set_up, np.random.default_rng(0)
    monkeypatch.setattr(runtime, "_set_up", lambda *given: fills.append(1) or set_up(*given))
    w = rng.standard_normal((64, 64), np.float32) / 8

    def layers(x, w):
        return centred(x @ w) @ w

    family = family_of(layers, lambda n: [np.zeros((n, 64), np.float32), w], {"n": (0, 2000)}, constants=[-1])
    touched = {}
    for n in 100, 2000, 20:
        x, program = rng.standard_normal((n, 64), np.float32), family.program({"n": n})
        program(x, w)
        ((arena,),) = program._arenas.values()
        arena[:] = -1  # NaN
        np.testing.assert_allclose(program(x, w)[0], layers(x, w), atol=1e-4)
        touched[n] = np.count_nonzero(arena != -1)
    assert (len(fills), family.compilations) == (1, 1)
    assert touched[20] < touched[2000] / 20


@pytest.fixture
def rows(tmp_path):
    x, y, total = (tensor(name, [-1, -1]) for name in ("x", "y", "total"))
    steps = [operator("Add", [x, y], total), operator("ReduceSum", [total], tensor("sums", [-1]), axis=[0])]
    return akgpy.load(write(tmp_path / "rows.info", kernel([x, y], steps)))


def test_a_file_gets_exact_code_first_and_then_a_range(rows):
    program, counts = akgpy.compile(rows), []
    for shape in (4, 6), (4, 6), (5, 9), (70, 3), (2, 1000), (4, 6):
        x, y = normal(lambda shape=shape: [shape[::-1], shape])()
        np.testing.assert_allclose(program(x.T, y)[0], (x.T + y).sum(0), atol=1e-4)
        counts.append(program.compilations)
    assert counts == [1, 1, 2, 2, 2, 2]


def test_a_gpu_compiles_for_each_value(rows):
    program = akgpy.compile(rows, hardware="a100")
    members = [program._family.program(program._values(((n, 8), (n, 8)))) for n in (3, 4, 5)]
    assert [len(member.kernels) for member in members] == [1, 1, 1]
    assert program.compilations == 3


@pytest.mark.parametrize(
    ("ranges", "message"),
    [
        ({"rows": (1, 5)}, "no open extent is called 'rows'; they are 'axis 0 of argument 0'"),
        ({"axis 0 of argument 0": 5}, "needs its least and greatest value"),
        ({"axis 0 of argument 0": (5, 1)}, "needs its least and greatest value"),
        ({"axis 0 of argument 0": (1, 5.5)}, "needs its least and greatest value"),
        ((1, 5), "expected a mapping"),
    ],
)
def test_wrong_ranges_are_refused(rows, ranges, message):
    with pytest.raises(AkgError, match=message):
        akgpy.compile(rows, ranges=ranges)
    with pytest.raises(AkgError, match="no open extents"):
        akgpy.compile(rows.example, ranges=ranges)


def test_a_stated_range_is_compiled_at_once_and_enforced(tmp_path):
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        scaled (float[batch, length, 4] x) => (float[batch, length, 4] y) {
            shape = Shape(x)
            size = ReduceProd(shape)
            scale = Cast<to = 1>(size)
            flat = Flatten<axis = 2>(x)
            shares = Softmax<axis = 0>(flat)
            back = Reshape(shares, shape)
            y = Mul(back, scale)
        }""")
    onnx.save(model, tmp_path / "scaled.onnx")
    program = akgpy.compile(akgpy.load(tmp_path / "scaled.onnx"), ranges={"batch": (1, 8), "length": (2, 3000)})
    for batch, length in (2, 5), (8, 3000), (3, 2), (7, 64):
        (x,) = normal(lambda shape=(batch, length, 4): [shape])()
        expected = softmax(x.reshape(-1, 4).T).T.reshape(x.shape) * x.size
        np.testing.assert_allclose(program(x)[0], expected, rtol=1e-4)
    assert program.compilations == 1
    with pytest.raises(AkgError, match="batch is 9, but it must be from 1 to 8"):
        program(np.zeros((9, 5, 4), np.float32))

"""The default rewriting of chains of products and sums, and the option that steers it."""

import functools
import itertools
import json
import math
import operator

import numpy as np
import pytest
from click.testing import CliRunner

import akgpy
from akgpy.cli import main
from akgpy.ir.interpreter import interpret
from akgpy.rewrite.records import Derivation
from random_algebra import RandomFormula

CHIP = "avx2"
N = 96


def integers(*shapes, dtype=np.float32):
    random = np.random.default_rng(0)
    return [random.integers(-2, 3, shape).astype(dtype) for shape in shapes]


def planned(function, arguments, **options):
    return akgpy.fusion.fuse(akgpy.trace(function, *arguments), CHIP, threads=1, **options)


def is_rewritten(plan):
    return any(isinstance(finding, Derivation) for finding in plan.findings)


def summed_points(plan):
    sums = [t for t in plan.graph.tensors if len(t.domain) > t.ndim]
    return sum(math.prod(axis.extent for axis in t.domain) for t in sums)


def chain(a, b, v):
    return a @ b @ v


SQUARE, VECTOR = (N, N), (N,)
CHEAPER = {
    "vector last": (chain, [SQUARE, SQUARE, VECTOR], 2 * N * N),
    "transposes": (lambda a, b, c, v: ((a @ b).T @ c * 2) @ v, [SQUARE] * 3 + [VECTOR], 3 * N * N),
    "einsums": (
        lambda a, b, v: np.einsum("bij,j->bi", np.einsum("bik,kj->bij", a, b), v),
        [(3, N, N), SQUARE, VECTOR],
        4 * N * N,
    ),
    "reshapes": (lambda a, b, v: (a @ b).reshape(8, N // 8, N) @ v, [SQUARE, SQUARE, VECTOR], 2 * N * N),
    "trace": (lambda a, b: np.trace(a @ b), [SQUARE, SQUARE], N * N),
    "diagonal": (lambda a, b: np.diag(a @ b), [SQUARE, SQUARE], N * N),
    "one row": (lambda a, b: (a @ b)[-1], [SQUARE, SQUARE], N * N),
    "total": (lambda a, b: (a @ b).sum(), [SQUARE, SQUARE], 2 * N * N + N),
    "factor": (lambda v, w: (v[:, None] * w).sum(1), [(900,), (700,)], 700),
    "repeats": (lambda v: np.broadcast_to(v, (900, 700)).sum(), [(700,)], 700),
}


@pytest.mark.parametrize("dtype", [np.float32, np.int8])
@pytest.mark.parametrize("name", CHEAPER)
def test_takes_the_cheaper_order(name, dtype):
    function, shapes, most = CHEAPER[name]
    arguments = integers(*shapes, dtype=dtype)
    plan = planned(function, arguments)
    np.testing.assert_array_equal(interpret(plan.graph, arguments)[0], function(*arguments), strict=True)
    if dtype == np.float32:  # a sum of small integers is widened, which is a cast
        assert summed_points(plan) <= most < summed_points(planned(function, arguments, rewrite="none"))


@pytest.mark.parametrize("seed", range(4))
def test_a_long_chain_gets_the_order_of_dynamic_programming(seed):
    sizes = [int(n) for n in np.random.default_rng(seed).choice([3, 40, 200, 500], 13)]
    sizes[0], sizes[-1] = 500, 3

    @functools.cache
    def least(i, j):
        splits = (least(i, k) + least(k, j) + sizes[i] * sizes[k] * sizes[j] for k in range(i + 1, j))
        return min(splits, default=0)

    arguments = [np.zeros(shape, np.float32) for shape in itertools.pairwise(sizes)]
    plan = planned(lambda *matrices: functools.reduce(operator.matmul, matrices), arguments)
    assert summed_points(plan) == least(0, len(sizes) - 1)


def test_random_formulas_stay_exact():
    rewritten = 0
    for seed in range(25):
        formula = RandomFormula(seed, sizes=(1, 3, 70, 90))
        plan = planned(formula.function, formula.arguments, constants=formula.constants)
        rewritten += is_rewritten(plan)
        results = interpret(plan.graph, formula.arguments)
        for got, want in zip(results, formula.function(*formula.arguments), strict=True):
            np.testing.assert_array_equal(got, want, err_msg=f"seed {seed}")
    assert rewritten >= 3


def test_constants_are_multiplied_once_unless_that_makes_more_work():
    arguments = integers((40, N), SQUARE, SQUARE)
    plan, plain = (planned(chain, arguments, constants=fixed) for fixed in (["b", "v"], []))
    assert is_rewritten(plan) and not is_rewritten(plain) and plan.seconds < 0.7 * plain.seconds
    program = akgpy.jit(chain, constants=["b", "v"])
    np.testing.assert_array_equal(program(*arguments), chain(*arguments))
    assert not is_rewritten(planned(chain, integers((400, N), (N, 4), (4, N)), constants=["b", "v"]))


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b, v: (p := a @ b, p @ v),
        lambda a, b, v: np.tanh(a @ b) @ v,
        lambda a, b, v: (a @ b).astype(np.float16) @ v,
        lambda a, b, v: ((p := a @ b) * p).sum(),
        lambda a, b, v: (a / 3e30).sum(1),
        lambda a, b, v: (a * b).sum(1),
    ],
)
def test_leaves_alone(function):
    assert not is_rewritten(planned(function, integers(SQUARE, SQUARE, VECTOR)))


@pytest.mark.parametrize(
    "step", [lambda m, s: m * (1 / 1024), lambda m, s: m / s[0, 0], lambda m, s: m * (1 / s)], ids=range(3)
)
def test_scalings_at_each_step_keep_a_long_product_in_range(step):
    def power(a, v, s):
        return functools.reduce(lambda m, _: step(m @ a, s), range(14), a) @ v

    arguments = [np.full(shape, x, np.float32) for shape, x in (((64, 64), 16), (64, 1), ((64, 1), 1024))]
    np.testing.assert_array_equal(interpret(planned(power, arguments).graph, arguments)[0], power(*arguments))


@pytest.mark.parametrize("size", [1e-25, 1e25])
@pytest.mark.parametrize(
    "scaled", [lambda x, _: x / abs(x).max(), lambda x, _: x * (1 / x.max()), lambda x, size: x * (1 / size)]
)
def test_a_scaling_against_overflow_stays_in_its_place(scaled, size):
    def function(a, b, v):
        return scaled(a, size) @ scaled(b, size) @ v

    a, b, v = integers(SQUARE, SQUARE, VECTOR)
    plan = planned(function, arguments := (a * size, b * size, v))
    assert is_rewritten(plan)
    np.testing.assert_allclose(interpret(plan.graph, arguments)[0], function(*arguments), atol=1e-2)


def test_a_factor_outside_its_sum_gives_no_negative_zero():
    v, w = -np.ones(900, np.float32), np.zeros(700, np.float32)
    plan = planned(CHEAPER["factor"][0], (v, w))
    assert is_rewritten(plan) and not np.signbit(interpret(plan.graph, (v, w))[0]).any()


def test_rows_that_are_picked_are_still_checked():
    a, b = integers(SQUARE, SQUARE)
    picked = akgpy.jit(lambda a, b, rows: (a @ b)[rows])
    assert is_rewritten(planned(picked.__wrapped__, (a, b, np.array([1, 2]))))
    np.testing.assert_array_equal(picked(a, b, np.array([-1, 2])), (a @ b)[[-1, 2]])
    with pytest.raises(akgpy.AkgError, match=f"index {N} is out of range"):
        picked(a, b, np.array([N, 2]))


@pytest.mark.parametrize("hardware", ["host", "a100", "ascend910"])
def test_runs_on_each_back_end(hardware):
    arguments = integers((700, 650), (650, 600), (600,))
    graph = akgpy.trace(chain, *arguments)
    assert is_rewritten(akgpy.fusion.fuse(graph, hardware))
    (result,) = akgpy.compile(graph, hardware=hardware, simulate=hardware != "host")(*arguments)
    np.testing.assert_array_equal(result, chain(*arguments))


def test_none_keeps_the_written_order_and_has_its_own_cache_entry():
    a, b, v = (np.full(shape, x, np.float32) for shape, x in ((SQUARE, 1e-30), (SQUARE, 1e30), (VECTOR, 1e30)))
    assert np.isinf(akgpy.jit(chain)(a, b, v)).all()
    np.testing.assert_allclose(akgpy.jit(chain, rewrite="none")(a, b, v), chain(a, b, v), rtol=1e-5)


@pytest.mark.parametrize("saved_with", ["none", "basic"])
def test_a_saved_plan_brings_its_rewriting(saved_with):
    arguments = integers(SQUARE, SQUARE, VECTOR)
    graph = akgpy.trace(chain, *arguments)
    plan = akgpy.fusion.fuse(graph, rewrite=saved_with)
    assert ("rewrite" in plan.to_dict()) == (saved_with == "basic")
    program = akgpy.compile(graph, plan=plan.to_dict(), rewrite="none" if saved_with == "basic" else "basic")
    assert [kernel.tiles.levels for kernel in program.kernels] == [x.tiles.levels for x in plan.groups]
    np.testing.assert_array_equal(program(*arguments)[0], chain(*arguments))
    with pytest.raises(akgpy.AkgError, match=r"plan: rewrite must be .* not \['basic'\]"):
        akgpy.compile(graph, plan=plan.to_dict() | {"rewrite": ["basic"]})


def test_explain_shows_the_steps_and_the_gain():
    graph = akgpy.trace(
        lambda **x: chain(*x.values()),
        **dict(zip(["<script>", "b", "v"], integers(SQUARE, SQUARE, VECTOR), strict=True)),
    )
    explanation = akgpy.explain(graph, CHIP, code=False)
    (found,) = json.loads(json.dumps(explanation.to_dict()))["derivations"]
    assert [step["rule"] for step in found["steps"]] == ["merge into one sum", "order the factors"]
    assert found["before"] == akgpy.fusion.fuse(graph, CHIP, rewrite="none").seconds
    assert found["after"] == akgpy.fusion.fuse(graph, CHIP).seconds
    assert "(b[i0, i1] * v[i1])" in str(explanation) and "a gain of" in str(explanation)
    assert "a gain of" in explanation.html() and "<script>" not in explanation.html()


def test_the_commands_take_the_option():
    arguments = ["explain", "examples/bias_layer_norm.json", "--no-code", "--json", "--rewrite"]
    searched, plain = (json.loads(CliRunner().invoke(main, [*arguments, x]).output) for x in ("search", "none"))
    assert searched["searches"] and not plain["searches"]
    assert CliRunner().invoke(main, [*arguments, "all"]).exit_code == 2


@pytest.mark.parametrize("option", ["all", None, True, ["basic"], np.arange(2)])
def test_refuses_another_option(option):
    with pytest.raises(akgpy.AkgError, match="rewrite must be 'none', 'basic', 'search'"):
        akgpy.compile(akgpy.trace(np.exp, np.zeros(3)), rewrite=option)


@pytest.mark.parametrize("n", [600, 1500, 4096])
def test_two_products_with_vectors_share_a_nest_only_if_both_run_along_its_rows(n):
    def nests(function):
        arguments = [np.broadcast_to(np.float32(0), shape) for shape in ((n, n), (n, n), (n,))]
        plan = akgpy.fusion.fuse(akgpy.trace(function, *arguments), "examples/quad_core.yaml", threads=1)
        return sum(len(group.nests) for group in plan.groups)

    assert nests(lambda a, b, v: a @ b @ v) == 2
    assert nests(lambda a, _, v: a.T @ a @ v) == 1

"""Loops whose bounds are read from tensors, against plain Python loops."""

import importlib.util
import itertools

import numpy as np
import pytest

import akgpy
from akgpy import ops
from akgpy.fusion.inlining import Given
from akgpy.fusion.layouts import Layout
from akgpy.fusion.plan import plan_fusion
from akgpy.fusion.reasons import Cause
from akgpy.ir import expr
from akgpy.ir.graph import Graph
from akgpy.ir.interpreter import interpret
from akgpy.ir.reducers import SUM
from akgpy.schedule.program import build_schedule
from akgpy.tiling.machine import machine

FOLDS = {"add": (np.add, 0), "max": (np.maximum, -np.inf), "min": (np.minimum, np.inf)}


def rows(lengths, columns, seed=0):
    pointers = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    return pointers, np.random.default_rng(seed).integers(0, columns, pointers[-1]).astype(np.int32)


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def graph_of(function, *arrays):
    inputs = tuple(ops.placeholder(x.shape, x.dtype, f"x{k}") for k, x in enumerate(arrays))
    results = function(*inputs)
    return Graph(inputs, results if isinstance(results, tuple) else (results,))


def over_row(primitive, pointers, i, edges, term):
    return expr.loop(primitive, pointers[i], pointers[i + 1], edges, term)


def by_rows(pointers, function):
    return np.array([function(slice(a, b)) for a, b in itertools.pairwise(pointers)])


def agree(function, arrays, wanted, tolerance=1e-5, **options):
    """Both the interpreter and compiled code give ``wanted``."""
    graph = graph_of(function, *arrays)
    program = akgpy.compile(graph, **options)
    for results in (interpret(graph, arrays), program(*arrays)):
        for result, own in zip(results, wanted, strict=True):
            np.testing.assert_allclose(result, own, rtol=tolerance, atol=tolerance)
    return program


LENGTHS = [3, 0, 1, 150, 0, 64, 65, 7, 2, 0, 20]


@pytest.mark.parametrize("features", [1, 7, 16, 150])
def test_rows_are_folded(features):
    pointers, columns = rows(LENGTHS, 13)
    weights, x = normal(len(columns)), normal(13, features)
    x[5, 0] = np.nan

    def folds(p, c, w, x):
        def folded(primitive):
            return ops.compute(
                (len(LENGTHS), features),
                lambda i, f: over_row(primitive, p, i, c.size, lambda e: w[e] * x[c[e], f]),
            )

        return tuple(map(folded, FOLDS))

    terms = weights[:, None].astype(np.float64) * x[columns]
    wanted = [by_rows(pointers, lambda s: f.reduce(terms[s], initial=x0)) for f, x0 in FOLDS.values()]  # noqa: B023
    agree(folds, (pointers, columns, weights, x), wanted)


def test_a_softmax_over_rows_nests_its_loops():
    pointers, columns = rows([n + 1 for n in LENGTHS], 13)
    scores, x = 30 * normal(13, 3), normal(13, 3, 5)

    def attend(p, c, s, x):
        def element(i, h, f):
            def weight(e):
                return expr.apply("exp", s[c[e], h] - over_row("max", p, i, c.size, lambda d: s[c[d], h]))

            total = over_row("add", p, i, c.size, lambda e: weight(e) * x[c[e], h, f])
            return total / over_row("add", p, i, c.size, weight)

        return ops.compute((len(LENGTHS), 3, 5), element)

    def row(s):
        e = np.exp((own := scores[columns[s]].astype(np.float64)) - own.max(0))
        return np.einsum("eh,ehf->hf", e / e.sum(0), x[columns[s]])

    agree(attend, (pointers, columns, scores, x), [by_rows(pointers, row)])


def test_a_loop_inlined_into_one_like_it_keeps_its_own_counter():
    x = normal(9)

    def ranks(x):
        gaps = ops.compute((9,), lambda j: expr.loop("add", 0, 9, 9, lambda k: abs(x[j] - x[k]), trips=1))
        total = ops.compute((), lambda: expr.loop("add", 0, 9, 9, lambda j: gaps[j] * x[j], trips=1))
        return total

    agree(ranks, (x,), [np.abs(x[:, None] - x).sum(1) @ x])


def test_bounds_are_clamped_and_may_come_from_an_outer_loop():
    starts, stops = np.array([-5, 2, 7, 4, 2**62, -(2**63)]), np.array([3, 99, 2, 5, 2**63 - 1, 2**63 - 1])
    x = np.arange(1, 9)

    def triangles(a, b, x):
        def element(i):
            return expr.loop(
                "add", a[i], b[i], 8, lambda e: expr.loop("add", a[i], e, 8, lambda d: x[d] * x[e])
            )

        return ops.compute((6,), element)

    spans = [range(max(a, 0), min(b, 8)) for a, b in zip(starts, stops, strict=True)]
    agree(triangles, (starts, stops, x), [[sum(x[s.start : e].sum() * x[e] for e in s) for s in spans]], 0)


def test_guards_inside_and_around_loops():
    pointers, _ = rows(LENGTHS, 1)
    x = normal(pointers[-1], 10)

    def shifted(p, x):
        def element(i, f):
            def before(e):
                return expr.where((e >= 1) & (f >= 2), x[e - 1, f - 2], 1.0)

            return expr.where((i >= 1) & (f < 11), over_row("add", p, i - 1, x.shape[0], before), -1.0)

        return ops.compute((len(LENGTHS) + 1, 12), element)

    terms = np.pad(x, ((1, 0), (2, 0)), constant_values=1)[:, :11]
    wanted = np.pad(by_rows(pointers, lambda s: terms[s].sum(0)), ((1, 0), (0, 1)), constant_values=-1)
    agree(shifted, (pointers, x), [wanted])


def test_a_subscript_in_a_loop_is_checked_only_where_it_is_used():
    pointers, columns, x = np.array([1, 2, 4]), np.array([99, 0, 1, 2, -77]), normal(3)

    def gathered(p, c, x):
        return ops.compute((2,), lambda i: over_row("add", p, i, 5, lambda e: x[c[e]]))

    program = agree(gathered, (pointers, columns, x), [[x[0], x[1] + x[2]]])
    columns[3] = 3
    for run in (program, lambda *arrays: interpret(graph_of(gathered, *arrays), arrays)):
        with pytest.raises(akgpy.AkgError, match="the index 3 is out of range"):
            run(pointers, columns, x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_row_of_a_million_terms_is_summed_accurately(dtype):
    pointers, x = np.array([0, 10**6]), np.full(10**6, 0.1, dtype)

    def total(p, x):
        return ops.compute((1,), lambda i: over_row("add", p, i, x.size, lambda e: x[e]))

    (result,) = akgpy.compile(graph_of(total, pointers, x))(pointers, x)
    np.testing.assert_allclose(result, float(x[0]) * 10**6, rtol=12 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float16, np.complex64])
def test_halves_and_complex_numbers(dtype):
    pointers, x = np.array([0, 3, 3, 3000]), np.full(3000, 1 + 2j if dtype == np.complex64 else 1, dtype)

    def total(p, x):
        return ops.compute((3,), lambda i: over_row("add", p, i, x.size, lambda e: x[e]))

    agree(total, (pointers, x), [(np.diff(pointers) * x[0]).astype(dtype)], 0)


def test_loops_that_differ_have_different_texts():
    x = ops.placeholder((9,), "float32", "x")
    ways = [("add", 0, 9, 9), ("max", 0, 9, 9), ("add", 1, 9, 9), ("add", 0, 8, 9), ("add", 0, 9, 8)]
    assert len({str(expr.loop(*way, lambda e: x[e], trips=3)) for way in ways}) == len(ways)


def aggregation(p, c, x):
    shape = (p.size - 1, x.shape[1])
    total = ops.compute(shape, lambda i, f: over_row("add", p, i, c.size, lambda e: x[c[e], f]))
    return ops.compute(shape, lambda i, f: expr.apply("max", total[i, f] + 1, 0))


def planned(function, *shapes, **options):
    inputs = tuple(ops.placeholder(shape, dtype, f"x{k}") for k, (shape, dtype) in enumerate(shapes))
    return akgpy.fusion.fuse(Graph(inputs, (function(*inputs),)), **{"hardware": "avx2"} | options)


def csr_shapes(nodes, edges, features):
    return ((nodes + 1,), "int32"), ((edges,), "int32"), ((nodes, features), "float32")


def looping_nests(plan):
    nests = (nest for group in plan.groups for nest in group.nests)
    return [n for n in nests if n.targets[0] not in plan.program.witnesses and n.problem.sweeps[0].loops]


def test_a_row_takes_one_trip_with_its_epilogue():
    (nest,) = looping_nests(planned(aggregation, *csr_shapes(10**5, 10**6, 40)))
    assert len(nest.statements) == 2
    assert nest.tiles.registers[0].steps == (1, 40)


def test_predictions_grow_with_edges_and_features():
    def seconds(*sizes):
        return looping_nests(planned(aggregation, *csr_shapes(*sizes)))[0].tiles.seconds

    assert 5 < seconds(10**5, 10**7, 64) / seconds(10**5, 10**6, 64) < 11
    assert 3 < seconds(10**6, 10**7, 256) / seconds(10**6, 10**7, 64) < 6


def test_what_a_loop_gathers_often_is_stored():
    def scaled(p, c, x, s):
        return aggregation(p, c, ops.compute(x.shape, lambda i, f: x[i, f] * s[i]))

    def is_stored(edges):
        plan = planned(scaled, *csr_shapes(10**4, edges, 16), ((10**4,), "float32"))
        return Cause.LOOPED in {reason.cause for reason in plan.program.stored.values()}

    assert is_stored(10**5)
    assert not is_stored(10**3)


@pytest.mark.parametrize("threads", [2, 3])
def test_cores_that_share_by_edges_give_the_same_bits(threads):
    lengths = 30000 // np.arange(1, 3002) - 9
    (pointers, columns), x = rows(lengths, 3001), normal(3001, 8)
    graph = graph_of(aggregation, pointers, columns, x)
    alone, shared = (akgpy.compile(graph, threads=n) for n in (1, threads))
    plan = akgpy.fusion.fuse(graph, threads=threads)
    assert plan.groups[-1].nests[-1].tiles.parts == (threads, 1)
    launches = build_schedule(plan).launches
    assert any(call.routine.deal for launch in launches for call in launch.calls)
    one_hub = np.where(np.arange(3002) > 1500, pointers[-1], 0)
    jumbled = np.random.default_rng(0).permutation(pointers) // 100
    for p in (pointers, pointers[-1] - pointers[::-1], one_hub, 0 * pointers, pointers[::-1], jumbled):
        arguments = (p.astype(np.int32), columns, x)
        (result,) = shared(*arguments, out=[np.full_like(x, np.nan)])
        np.testing.assert_array_equal(result, *alone(*arguments))
    np.testing.assert_allclose(result, interpret(graph, arguments)[0], atol=1e-4)


@pytest.mark.skipif(not importlib.util.find_spec("cuda"), reason="the cuda extra is not installed")
def test_a_gpu_thread_runs_the_loop():
    (pointers, columns), x = rows(LENGTHS, 11), normal(11, 7)

    def nested(p, c, x):
        def element(i, f):
            def term(e):
                return x[c[e], f] - over_row("max", p, i, c.size, lambda d: x[c[d], f] * x[c[e], 0])

            return over_row("add", p, i, c.size, term)

        return aggregation(p, c, x), ops.compute(x.shape, element)

    def row(s):
        own = x[columns[s]].astype(np.float64)
        return (own - (own * own[:, None, :1]).max(1, initial=-np.inf)).sum(0)

    wanted = np.maximum(by_rows(pointers, lambda s: x[columns[s]].sum(0)) + 1, 0), by_rows(pointers, row)
    agree(nested, (pointers, columns, x), wanted, hardware="a100", simulate="check")


def test_an_npu_refuses_loops():
    with pytest.raises(akgpy.AkgError, match="an NPU cannot run a loop"):
        planned(aggregation, *csr_shapes(10, 20, 4), hardware="ascend910")


def test_a_loop_as_a_factor_has_other_bounds_in_each_lane():
    (pointers, columns), x, w = rows(LENGTHS * 2, 9), normal(9, 5), normal(5, 3)

    def product(p, c, x, w):
        def term(j, i, k):
            return w[k, j] * over_row("add", p, i, c.size, lambda e: x[c[e], k])

        return ops.reduction((3, p.size - 1), (5,), SUM, term)

    agree(product, (pointers, columns, x, w), [(by_rows(pointers, lambda s: x[columns[s]].sum(0)) @ w).T], 1e-4)


def test_an_input_in_columns_is_copied_into_rows():
    (pointers, columns), x = rows([9] * 2000, 2000), np.asfortranarray(normal(2000, 16))
    graph = graph_of(aggregation, pointers, columns, x)
    plan = plan_fusion(graph, machine(akgpy.hwmodels.load("avx2")), Given({2: Layout((1, 2000))}), "basic")
    assert Cause.TURNED in {reason.cause for reason in plan.program.stored.values()}
    wanted = np.maximum(x[columns].reshape(2000, 9, 16).sum(1) + 1, 0)
    np.testing.assert_allclose(*akgpy.compile(graph)(pointers, columns, x), wanted, atol=1e-5)


def test_padded_and_prefetched_rows_give_the_same_values():
    (pointers, columns), x = rows([3, 0, 9] * 40000, 120000), normal(120000, 10)

    def twice(p, c, x):
        once = aggregation(p, c, x)
        return aggregation(p, c, once), ops.compute((c.size, 10), lambda e, f: once[c[e], f])

    graph = graph_of(twice, pointers, columns, x)
    assert any(layout.room for layout in akgpy.fusion.fuse(graph).program.layouts.values())
    matrix = pytest.importorskip("scipy.sparse").csr_array(
        (np.ones(len(columns), x.dtype), columns, pointers), (120000,) * 2
    )
    once = np.maximum(matrix @ x + 1, 0)
    for result, wanted in zip(
        akgpy.compile(graph)(pointers, columns, x),
        (np.maximum(matrix @ once + 1, 0), once[columns]),
        strict=True,
    ):
        np.testing.assert_allclose(result, wanted, rtol=1e-5, atol=1e-5)

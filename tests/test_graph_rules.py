"""Each graph rule gives an equal tensor, for sorted and for scattered edges, and is used where it gains."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import akgpy
from akgpy import gnn
from akgpy.ir.graph import Graph, Scatter
from akgpy.ir.interpreter import interpret
from akgpy.rewrite.graphs import choosing, rules
from akgpy.rewrite.mapping import replaced
from graph_checks import random_edges, small_integers

CHIP = "examples/quad_core.yaml"


def scattered(edges, x, messages):
    """As PyTorch Geometric has it."""
    out = np.zeros((len(x), *messages.shape[1:]), x.dtype)
    np.add.at(out, edges[1], messages)
    return out


def at_sources(g, x):
    return gnn.map_edges(g, lambda source, _: source, x)


def at_targets(g, x):
    return gnn.map_edges(g, lambda _, target: target, x)


# Of a graph, features x, a matrix w, and powers of two per node and per edge.
CASES = {
    rules.product_first: [
        lambda g, x, w, s, e: gnn.aggregate(g, x) @ w,
        lambda g, x, w, s, e: (gnn.aggregate(g, x, weights=e) / s[:, None]) @ w,
        lambda g, x, w, s, e: w.T @ (s * gnn.aggregate(g, x).T),
        lambda g, x, w, s, e: gnn.aggregate(g, x).sum(1),
        lambda g, x, w, s, e: gnn.aggregate(g, x)[::-2, 1:] @ w[1:],
        lambda g, x, w, s, e: np.einsum(
            "nhk,kc->nhc", gnn.aggregate(g, x[:, None] * w.T, weights=e[:, None] * w[0]), w
        ),
    ],
    rules.aggregation_first: [
        lambda g, x, w, s, e: gnn.aggregate(g, x @ w),
        lambda g, x, w, s, e: gnn.aggregate(g, (x @ w) / s[:, None], weights=e),
        lambda g, x, w, s, e: gnn.aggregate(g, (x @ w)[:, :, None] * w[0], weights=e[:, None] * w[0]),
    ],
    rules.target_scalings_out: [
        lambda g, x, w, s, e: gnn.aggregate(g, x, weights=at_sources(g, s) * e * at_targets(g, s)),
        lambda g, x, w, s, e: gnn.collect(g, at_sources(g, x) / at_targets(g, s)[:, None]),
        lambda g, x, w, s, e: gnn.aggregate(g, x, weights=at_targets(g, np.where(s == s[-1], np.inf, s))),
    ],
    rules.source_scalings_out: [
        lambda g, x, w, s, e: gnn.aggregate(g, x, weights=at_sources(g, s) * e * at_targets(g, s)),
        lambda g, x, w, s, e: gnn.collect(g, at_sources(g, x) / at_sources(g, s)[:, None], "min"),
    ],
    rules.per_node: [
        lambda g, x, w, s, e: np.maximum(at_sources(g, x) + w[:, 0], 0) @ w,
        lambda g, x, w, s, e: np.exp(at_targets(g, x)),
        lambda g, x, w, s, e: at_sources(g, x).argmax(1),
        lambda g, x, w, s, e: np.hstack([at_targets(g, x), at_sources(g, x)]) @ np.append(w[:, 0], w[:, 1]),
        lambda g, x, w, s, e: (
            np.hstack([at_targets(g, x), e[:, None], at_sources(g, x)]) @ np.vstack([w, w[:1], -w])
        ),
    ],
}
UNLAWFUL = [
    lambda g, x, w, s, e: gnn.aggregate(g, x, "max") @ w,
    lambda g, x, w, s, e: gnn.aggregate(g, x @ w, "min"),
    lambda g, x, w, s, e: (gnn.aggregate(g, x) + w[:, 0]) @ w,
    lambda g, x, w, s, e: gnn.aggregate(g, x @ w + w[0]),
    lambda g, x, w, s, e: gnn.aggregate(g, x, "max", at_targets(g, -s)),
    lambda g, x, w, s, e: gnn.aggregate(g, x, weights=e[:, None] * w[:, 0] + 1) @ w,
    lambda g, x, w, s, e: s @ gnn.aggregate(g, x),
    lambda g, x, w, s, e: gnn.map_edges(g, np.multiply, x) @ w,
    lambda g, x, w, s, e: at_sources(g, x).sum(0),
]


def traced(case, is_sorted, seed):
    """The graph, and arguments for it. The last node is isolated, and its scaling is like no other."""
    random = np.random.default_rng(seed)
    nodes, count, inner, outer = (int(random.integers(*bounds)) for bounds in ((4, 9), (6, 20), (3, 6), (2, 5)))
    edges, powers = random_edges(nodes, count, seed), np.array([-2, 0.5, 1, 4])
    arrays = [small_integers(nodes, inner, seed=seed), small_integers(inner, outer, seed=seed + 1)]
    arrays += [np.append(random.choice(powers, nodes - 1), 8), random.choice(powers, count)]
    if is_sorted:
        return akgpy.trace(case, gnn.graph(edges, nodes=nodes), *arrays), arrays
    graph = akgpy.trace(lambda edges, *rest: case(gnn.graph(edges, nodes=nodes), *rest), edges, *arrays)
    return graph, [edges, *arrays]


def changes(rule, graph):
    return [{tensor: new} for tensor in graph.tensors if (new := rule(tensor)) is not None]


@pytest.mark.parametrize("is_sorted", [True, False])
@pytest.mark.parametrize(("rule", "number"), [(rule, k) for rule in CASES for k in range(len(CASES[rule]))])
def test_a_rule_is_exact_on_small_integers(rule, number, is_sorted):
    for seed in range(3):
        graph, arrays = traced(CASES[rule][number], is_sorted, seed)
        assert changes(rule, graph)
        for change in (change for each in CASES for change in changes(each, graph)):
            assert_array_equal(
                interpret(replaced(graph, change), arrays), interpret(graph, arrays), strict=True
            )


@pytest.mark.parametrize("is_sorted", [True, False])
@pytest.mark.parametrize("number", range(len(UNLAWFUL)))
def test_no_rule_moves_a_maximum_a_bias_or_a_sum_over_edges(number, is_sorted):
    graph, _ = traced(UNLAWFUL[number], is_sorted, 0)
    assert [rule for rule in CASES if changes(rule, graph)] == []


def planned(function, *shapes, nodes=3000, count=60000, constants=None, mode="basic"):
    """The rules used, and the plan, for a function of edges and arrays. The result must stay the same."""
    arrays = [random_edges(nodes, count), *(small_integers(*shape).astype("f4") for shape in shapes)]
    graph = akgpy.trace(function, *arrays)
    plan = akgpy.fusion.fuse(graph, hardware=CHIP, constants=constants, rewrite=mode)
    rewritten = Graph(plan.graph.inputs, plan.graph.outputs)
    assert_allclose(interpret(rewritten, arrays)[0], interpret(graph, arrays)[0], rtol=1e-4, atol=1e-3)
    return [step.rule for found in plan.findings for step in getattr(found, "steps", ())], plan


def largest(plan):
    """The elements of the largest tensor that is stored."""
    return max(statement.target.size for statement in plan.program.statements)


@pytest.mark.parametrize(("inputs", "outputs"), [(40, 4), (4, 40)])
@pytest.mark.parametrize("is_projected_first", [True, False])
def test_the_narrower_side_is_aggregated(inputs, outputs, is_projected_first):
    def layer(edges, x, w):
        total = scattered(edges, x, (x @ w if is_projected_first else x)[edges[0]])
        return total if is_projected_first else total @ w

    _, plan = planned(layer, (3000, inputs), (inputs, outputs))
    assert [t.shape for t in plan.graph.tensors if isinstance(t.definition, Scatter)] == [(3000, 4)]


def test_a_product_of_gathered_rows_is_computed_per_node():
    def layer(edges, x, w):
        return scattered(edges, x, np.maximum(np.hstack([x[edges[0]], x[edges[1]]]) @ w, 0))

    used, plan = planned(layer, (3000, 8), (16, 8))
    assert "compute per node" in used and largest(plan) == 3000 * 8


def scores(edges, x, w):
    """Graph attention's, as they were published."""
    h = x @ w
    return np.hstack([h[edges[1]], h[edges[0]]]) @ np.linspace(-1, 1, 2 * h.shape[1], dtype="f4")


@pytest.mark.parametrize(
    ("function", "shape", "rule"),
    [
        (lambda edges, x, w: gnn.sage(edges, x, w, w * w), (48, 4), "multiply, then aggregate"),
        (lambda _, x, w: gnn.sage(random_edges(3000, 60000), x, w, w * w), (400, 4), "merge siblings"),
        (lambda _, x, w: gnn.gcn(random_edges(3000, 60000), x, w), (4, 200), "aggregate, then multiply"),
        (scores, (48, 16), "compute per node"),
    ],
)
def test_the_egraph_finds_the_rules_by_itself_unless_it_is_without_them(function, shape, rule, monkeypatch):
    monkeypatch.setattr(choosing, "_MOST_ROUNDS", 0)
    used, plan = planned(function, (3000, shape[0]), shape, mode=akgpy.Search(without=["derivations"]))
    assert rule in used
    if function is scores:  # (x w) a is x (w a)
        assert all(t.shape != (3000, 16) for t in plan.graph.tensors)
    used, plain = planned(
        function, (3000, shape[0]), shape, mode=akgpy.Search(without=["derivations", "graphs"])
    )
    assert rule not in used and plan.seconds < plain.seconds


def normalised(edges, x):
    scales = np.maximum(scattered(edges, x, np.ones(edges.shape[1], x.dtype)), 1) ** -0.5
    return scattered(edges, x, (scales[edges[0]] * scales[edges[1]])[:, None] * x[edges[0]])


def test_only_constant_edges_are_sorted_and_what_follows_from_them_is_folded():
    used, plan = planned(normalised, (3000, 16))
    assert "sort the edges by target" not in used and largest(plan) <= 60000

    used, plan = planned(normalised, (3000, 16), constants=[0])
    each_call = [s for group in plan.groups for nest in group.nests for s in nest.statements]
    assert "sort the edges by target" in used and not any(s.scatters for s in each_call)
    assert max(axis.extent for s in each_call for axis in s.axes) == 3000


@pytest.mark.parametrize("ufunc", [np.add, np.maximum])
def test_sorted_edges_keep_a_base_negative_targets_and_outer_axes(ufunc):
    edges = random_edges(300, 30000) - 150

    def layer(_, x, weights):
        out = x.copy()
        ufunc.at(out, (slice(None), edges[1]), x[:, edges[0]] * weights[:, None])
        return out

    assert "sort the edges by target" in planned(layer, (2, 300, 8), (30000,))[0]


def test_sorting_leaves_the_loops_of_a_graph_that_has_a_node_for_each_edge():
    other = gnn.graph(random_edges(60000, 50), nodes=60000)

    def layer(edges, x, y):
        return scattered(edges, x, x[edges[0]]) + gnn.aggregate(other, y)[:3000]

    used, plan = planned(layer, (3000, 16), (60000, 1), constants=[0])
    assert "sort the edges by target" in used
    assert not any(value.counters for tensor in plan.graph.tensors for value in tensor.expressions)


def test_compiled_with_constant_edges():
    edges, x = random_edges(200, 16000), small_integers(200, 128).astype("f4")
    jitted = akgpy.jit(normalised, constants=["edges"])
    for given in (edges, edges[::-1].copy()):
        assert_allclose(jitted(given, x), normalised(given, x), atol=1e-5)
    assert not any(
        s.scatters for g in jitted.program(edges, x)._dense.plan.groups for n in g.nests for s in n.statements
    )
    with pytest.raises(akgpy.AkgError, match="the index 200 is out of range"):
        jitted(edges + 2, x)

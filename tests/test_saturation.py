"""Equality saturation: its laws, its extraction, its budgets and users' rules."""

import functools
import importlib.util
import itertools
import math
from collections import Counter

import networkx as nx
import numpy as np
import pytest

import akgpy
from akgpy.ir.graph import Graph
from akgpy.ir.interpreter import interpret
from akgpy.rewrite.cleanup import clean_up
from akgpy.rewrite.pricing import Pricer
from akgpy.rewrite.records import Derivation, Effort
from akgpy.rewrite.saturation import LAWS, algebra, movement
from akgpy.rewrite.saturation.extraction import Extractor, Option, cost_of
from akgpy.rewrite.saturation.growth import Growth
from akgpy.rewrite.saturation.refining import refined
from random_algebra import RandomFormula, correlate

N = 128
SQUARE, VECTOR = (N, N), (N,)


def integers(*shapes):
    random = np.random.default_rng(0)
    return [random.integers(-1, 2, shape).astype(np.float32) for shape in shapes]


def searched(function, arguments, constants=(), without=(), **budgets):
    search = akgpy.Search(without=["derivations", *without], **{"seconds": math.inf, "nodes": 150, **budgets})
    plan = akgpy.fusion.fuse(
        akgpy.trace(function, *arguments), "avx2", threads=1, constants=constants, rewrite=search
    )
    wanted = function(*arguments)
    for got, want in zip(
        interpret(plan.graph, arguments), wanted if isinstance(wanted, tuple) else [wanted], strict=True
    ):
        np.testing.assert_allclose(got, want, rtol=1e-6 if budgets.get("rules") else 0)
    return plan


def rules_of(plan):
    return {step.rule for found in plan.findings if isinstance(found, Derivation) for step in found.steps}


def efforts_of(plan):
    return [found for found in plan.findings if isinstance(found, Effort) and found.method == "e-graph"]


def checked_uses(seed):
    """Grows an e-graph, and evaluates each node against the first of its class."""
    formula = RandomFormula(seed)
    graph = clean_up(akgpy.trace(formula.function, *formula.arguments))
    pricer = Pricer(None, None, [graph.inputs[k] for k in formula.constants])
    growth = Growth(graph, pricer, LAWS, akgpy.Search(nodes=70, depth=3))
    growth.run(math.inf)
    egraph, given, values = growth.egraph, dict(zip(graph.inputs, formula.arguments, strict=True)), {}
    for node in egraph.nodes:
        operands = [values[egraph.leader(x)] for x in node.operands]
        part = Graph(node.tensor.operands, (node.tensor,))
        value = given[node.written] if node.written in given else interpret(part, operands)[0]
        first = values.setdefault(egraph.leader(node.home), value)
        np.testing.assert_array_equal(
            value, first, f"seed {seed}: {node.source and node.source.rule}", strict=True
        )
    return {node.source.rule for node in egraph.nodes if node.source}


def test_every_law_is_exact_on_small_integers():
    uses = Counter(rule for seed in range(40) for rule in checked_uses(seed))
    names = ["merge siblings", *(law.name for law in (*algebra.LAWS, *movement.LAWS))]
    assert {name: uses[name] for name in names if uses[name] < 2} == {}


@pytest.mark.parametrize("seed", range(6))
def test_random_formulas_stay_exact_and_get_no_slower(seed):
    formula = RandomFormula(seed, sizes=(1, 3, 70, 90))
    plan = searched(formula.function, formula.arguments, formula.constants, nodes=40)
    plain = akgpy.fusion.fuse(
        akgpy.trace(formula.function, *formula.arguments), "avx2", threads=1, constants=formula.constants
    )
    assert plan.seconds <= plain.seconds


GAINS = {
    "take out a common factor": (lambda a, b, c: a @ b - a @ c, [SQUARE] * 3, []),
    "distribute over a sum": (lambda x, u, b, w: (x @ u + b) @ w, [SQUARE, SQUARE, VECTOR, SQUARE], [1, 2, 3]),
    "reassociate a product": (lambda a, b, v, w: ((p := a @ b) @ v, p @ w), [SQUARE] * 2 + [VECTOR] * 2, []),
    "take the part first": (lambda a, b, v: np.abs(a @ b + v)[-1], [SQUARE, SQUARE, VECTOR], []),
    "multiply each part": (
        lambda a, v, w: np.hstack([a, np.broadcast_to(v, SQUARE)]) @ w,
        [SQUARE, VECTOR, (2 * N, N)],
        [],
    ),
    "merge siblings": (
        lambda x, *ws: tuple(np.abs(x @ w) for w in ws),
        [(300, 200), *[(200, 5)] * 3],
        [1, 2, 3],
    ),
}


@pytest.mark.parametrize("rule", GAINS)
def test_finds_what_the_default_does_not(rule):
    function, shapes, constants = GAINS[rule]
    arguments = integers(*shapes)
    plan, graph = searched(function, arguments, constants), akgpy.trace(function, *arguments)
    assert rule in rules_of(plan)
    assert plan.seconds < 0.8 * akgpy.fusion.fuse(graph, "avx2", threads=1, constants=constants).seconds


def test_convolutions_are_linear_and_merge():
    arguments = integers((64, 300), (2, 64, 3), (2, 64, 3))
    added = searched(lambda x, v, w: correlate(x, v) + correlate(x, w), arguments)
    apart = searched(lambda x, v, w: (np.abs(correlate(x, v)), np.abs(correlate(x, w))), arguments, [1, 2])
    assert "take out a common factor" in rules_of(added) and "merge siblings" in rules_of(apart)
    assert [sum(len(t.domain) > t.ndim for t in plan.graph.tensors) for plan in (added, apart)] == [1, 1]


def test_a_searched_program_runs():
    def layers(x, u, b, *ws):
        hidden = x @ u + b
        return tuple(np.abs(hidden @ w) for w in ws)

    arguments = integers((70, N), SQUARE, VECTOR, (N, 5), (N, 9), (N, 3))
    search = akgpy.Search(nodes=100, without=["derivations"])
    results = akgpy.jit(layers, rewrite=search, constants=range(1, 6))(*arguments)
    for got, want in zip(results, layers(*arguments), strict=True):
        np.testing.assert_array_equal(got, want)


def test_siblings_that_need_each_other_are_not_merged():
    def steps(x, w):
        for _ in range(3):
            x = np.sign(x @ w)
        return x

    assert not rules_of(searched(steps, integers((2, N), SQUARE), [1]))


def test_a_difference_is_not_multiplied_out():
    arguments = integers(SQUARE, SQUARE, SQUARE, VECTOR)
    assert not rules_of(searched(lambda a, b, c, v: (a @ b - c) @ v, arguments))


def random_options(seed, count):
    """Each class has a node that reads earlier ones, and others that may read any."""
    random, numbers = np.random.default_rng(seed), itertools.count()

    def option(limit):
        operands = frozenset(random.integers(0, limit, random.integers(1, 3)).tolist() if limit else ())
        return Option(next(numbers), operands, float(random.integers(0, 9)))

    return {home: [option(home), *(option(count) for _ in range(random.integers(3)))] for home in range(count)}


def true_cost(choice, roots):
    reads = nx.DiGraph([*((home, x) for home, option in choice.items() for x in option.operands)])
    reads.add_edges_from(("root", x) for x in roots)
    used = reads.subgraph(nx.descendants(reads, "root"))
    return sum(choice[home].cost for home in used) if nx.is_directed_acyclic_graph(used) else math.inf


@pytest.mark.parametrize("seed", range(20))
def test_the_integer_program_finds_the_best_choice_without_a_cycle(seed):
    options, roots = random_options(seed, 7), [5, 6]
    best = min(true_cost(dict(enumerate(x)), roots) for x in itertools.product(*options.values()))
    extractor = Extractor(options, roots)
    greedy, (optimal, is_proved) = extractor.greedy(Counter()), extractor.optimal(60)
    assert is_proved and true_cost(optimal, roots) == cost_of(optimal) == best
    assert best <= true_cost(greedy, roots) == cost_of(greedy) < math.inf


@pytest.mark.parametrize("seed", range(3))
def test_windows_end_at_the_best_choice(seed):
    options, roots = random_options(seed, 40), range(10, 40, 2)
    start = Extractor(options, roots).greedy(Counter())
    found, is_proved = refined(options, roots, start, math.inf)
    assert is_proved and true_cost(found, roots) == cost_of(Extractor(options, roots).optimal(60)[0])
    assert refined(options, roots, start, 0) == (start, False)


@pytest.mark.parametrize(
    ("budget", "value"), [("nodes", 0), ("nodes", 9), ("depth", 0), ("depth", 1), ("seconds", 0)]
)
def test_a_spent_budget_gives_the_best_so_far(budget, value):
    def function(a, b, c, d, v):
        return a @ b + a @ c, ((b @ c + d) @ a + c) @ v

    arguments = integers(*[SQUARE] * 4, VECTOR)
    plan = searched(function, arguments, without=["siblings"], **{budget: value})
    first = efforts_of(plan)[0]
    assert first.stopped_by == budget and bool(
        rules_of(plan) - {"merge into one sum", "order the factors"}
    ) == bool(value)
    if budget == "nodes":
        assert first.states <= len(akgpy.trace(function, *arguments).tensors) + value


def test_a_family_can_be_left_out():
    function, shapes, _ = GAINS["take out a common factor"]
    assert not rules_of(searched(function, integers(*shapes), without=["distributivity", "siblings"]))


def test_a_users_rule_applies_at_other_shapes_and_beside_ours():
    rule = akgpy.Rule(lambda a, b: np.exp(a) * np.exp(b), lambda a, b: np.exp(a + b), name="add exponents")
    arguments = integers((3, 50, 70), (3, 50, 70))
    assert rules_of(searched(lambda x, y: np.exp(x) * np.exp(y) + 1, arguments, rules=[rule])) == {
        "add exponents"
    }
    assert not rules_of(searched(lambda x, y: np.exp(x) + np.exp(y), arguments, rules=[rule]))


def test_a_users_rule_matches_only_what_it_says():
    rule = akgpy.Rule(lambda a: np.log(np.exp(a * 2)), lambda a: a + a, when=lambda a: a.ndim == 2)
    flat, deep = integers((90, 70), (9, 10, 70))
    assert rules_of(searched(lambda x: np.log(np.exp(x * 2)), [flat], rules=rule))
    assert not rules_of(searched(lambda x: np.log(np.exp(x * 3)), [flat], rules=rule))
    assert not rules_of(searched(lambda x: np.log(np.exp(x * 2)), [deep], rules=rule))


def test_a_users_rule_is_checked_for_shapes_and_shared_arguments():
    rule = akgpy.Rule(
        lambda a, b: np.abs(np.abs(a @ b)).sum(0) + 0 * a[0], lambda a, b: np.abs(a @ b).sum(0) + 0 * b[0]
    )
    square, wide = integers(SQUARE, (N, 1))
    same = akgpy.Rule(lambda a: np.tanh(a) + np.tanh(-a), lambda a: a * 0)
    assert rules_of(searched(lambda a: np.tanh(a) + np.tanh(-a), [square], rules=[same]))
    assert not rules_of(searched(lambda a, b: np.tanh(a) + np.tanh(-b), [square, square.T], rules=[same]))
    narrowed = searched(lambda a, b: np.abs(np.abs(a @ b)).sum(0) + 0 * a[0], [square, wide], rules=[rule])
    assert "your rule" not in rules_of(narrowed)


def test_a_users_rule_is_left_out_where_its_own_code_fails():
    def after(a):
        rows, columns = a.shape
        return a.reshape(rows, columns)

    rule = akgpy.Rule(lambda a: np.log(np.exp(a)), after)
    assert not rules_of(searched(lambda x: np.log(np.exp(x)), integers((6000,)), rules=rule))


@pytest.mark.parametrize("options", [{"examples": np.eye(2)}, {"when": lambda: True}, {"when": np.isfinite}])
def test_refuses_bad_options_of_a_rule(options):
    with pytest.raises(akgpy.AkgError, match=f"Rule 'your rule': {next(iter(options))} must"):
        akgpy.Rule(lambda a: a + a, lambda a: 2 * a, **options)


def test_programs_with_other_rules_do_not_share_a_cache_entry():
    def function(x):
        return np.log(np.exp(x))

    x, rule = np.full((90, 70), 500, np.float32), akgpy.Rule(function, lambda a: a)
    assert np.isinf(akgpy.jit(function, rewrite=akgpy.Search(rules=[akgpy.Rule(function, function)]))(x)).all()
    np.testing.assert_array_equal(akgpy.jit(function, rewrite=akgpy.Search(rules=[rule]))(x), x)


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        (lambda a, b: a @ b, lambda a, b: b @ a, "different values"),
        (lambda a: a.sum(0), lambda a: a, r"before gives float32\[4\], and after float32\[4, 4\]"),
        (lambda a, b: -a, lambda a, b: -a, "does not use its argument b"),
        (lambda a: a, lambda a: a * 1, "must compute its result"),
        (lambda a: (-a, a), lambda a: -a, "one array"),
        ("a + b", "b + a", "must be functions"),
    ],
)
def test_refuses_a_bad_rule(before, after, message):
    with pytest.raises(akgpy.AkgError, match=f"Rule 'mine': .*{message}"):
        akgpy.Rule(before, after, name="mine")


@pytest.mark.parametrize(
    "options",
    [
        {"seconds": -1},
        {"seconds": math.nan},
        {"nodes": 1.5},
        {"depth": True},
        {"rules": [abs]},
        {"without": "all"},
    ],
)
def test_refuses_a_bad_search(options):
    with pytest.raises(akgpy.AkgError, match=f"Search: {next(iter(options))}"):
        akgpy.Search(**options)


def test_names_the_missing_extra(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(akgpy.AkgError, match=r"akgpy\[search\]"):
        akgpy.fusion.fuse(akgpy.trace(np.exp, np.zeros(3)), rewrite="search")


SCALED = {
    "at each step": (lambda a, b: functools.reduce(lambda m, _: m @ a * 2.0**-20, range(7), b), 2**14),
    "by a maximum": (lambda a, b: (a / a.max()) @ (b / b.max()), 1e25),
    "by a tiny literal": (lambda a, b: (a * 1e-25) @ (b * 1e-25), 1e25),
}


@pytest.mark.parametrize("name", SCALED)
def test_scalings_that_keep_values_in_range_stay(name):
    scaled, size = SCALED[name]
    arguments = [np.full(shape, x, np.float32) for shape, x in (((64, 64), size), ((64, 64), size), (64, 1))]
    graph = akgpy.trace(lambda a, b, v: scaled(a, b) @ v, *arguments)
    plan = akgpy.fusion.fuse(graph, "examples/quad_core.yaml", rewrite=akgpy.Search(nodes=300))
    np.testing.assert_allclose(interpret(plan.graph, arguments)[0], scaled(*arguments[:2]).sum(1), rtol=1e-5)

"""Schedule spaces: whatever they draw is right, and a trace is the same code everywhere."""

import json
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import akgpy
from akgpy import AkgError
from akgpy.fusion.inlining import Given
from akgpy.fusion.steering import Steering, name_of, nests_of
from akgpy.fusion.workloads import uses_in
from akgpy.search import DEFAULT_RULES, on_nests, on_producers, replay
from akgpy.search.learned import Model
from akgpy.search.space import Space
from akgpy.search.subjects import Draws, Site
from akgpy.tiling.limits import DoesNotFitError
from contraction_checks import seeds, slow, some_hardware
from numpy_layers import attention, convolve
from pairwise import assert_near, assert_same, normal, whole
from random_programs import RandomProgram


def layers(x, a, b):
    for _ in range(4):
        x = np.maximum(x @ a, 0) % 3 @ b % 3
    return x


def spaces(graph, rules=DEFAULT_RULES, **options):
    plan = akgpy.fusion.fuse(graph, **options)
    given = Given(constants=frozenset(options.get("constants", ())))
    return {use.workload.key: Space(use.workload, plan.machine, rules) for use in uses_in(plan, given)}


def random_traces(graph, seed, **options):
    rng, traces = random.Random(seed), {}
    for key, space in spaces(graph, **options).items():
        for _ in range(200):
            try:
                traces[key] = space.run({}, rng).trace
                break
            except DoesNotFitError:
                continue
    return traces


@pytest.mark.parametrize("seed", seeds(20))
def test_random_plans_of_random_programs(seed):
    program, options = RandomProgram(seed), {"hardware": some_hardware(seed)}
    theirs, ours = ([np.array(x, order="C") for x in program.arguments()] for _ in range(2))
    graph = akgpy.trace(program.function, *ours)
    results = replay(graph, random_traces(graph, seed, **options), **options)(*ours)
    assert_same([*results, *ours], [*program.function(*theirs), *theirs])


KERNELS = {
    "product": (lambda a, b: (a @ b.T).max(1), [(150, 301), (131, 301)], {}),
    "convolution": (lambda x, w: convolve(x, w, 2, 1), [(1, 19, 29, 27), (21, 19, 3, 3)], {"constants": [1]}),
    "attention": (lambda *qkv: attention(*qkv, True), [(1, 3, 301, 40)] * 3, {}),
    "layers": (layers, [(70, 48), (48, 90), (90, 48)], {"constants": [1]}),
    "npu": (lambda a, b: a @ b + 1, [(100, 70), (70, 90)], {"hardware": "ascend910"}),
}


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("seed", seeds(1))
def test_random_plans_of_contractions(name, seed):
    function, shapes, options = KERNELS[name]
    dtype = np.float16 if name == "npu" else np.float32
    arrays = [whole(*shape, seed=k, dtype=dtype) / dtype(4) for k, shape in enumerate(shapes)]
    graph = akgpy.trace(function, *arrays)
    traces = random_traces(graph, seed, **options)
    program = replay(graph, traces, **options)
    assert_near(program(*arrays), function, *arrays, tolerance=1e-3 if name == "npu" else 1e-5)
    analytic = akgpy.compile(graph, **options)
    assert [kernel.source for kernel in program.kernels] != [kernel.source for kernel in analytic.kernels]


def test_the_empty_trace_is_the_analytic_plan():
    graph = akgpy.trace(KERNELS["attention"][0], *[normal(1, 3, 301, 40)] * 3)
    ((key, space),) = spaces(graph).items()
    assert not space.run({}).steering
    assert [x.source for x in replay(graph, {key: {}}).kernels] == [
        x.source for x in akgpy.compile(graph).kernels
    ]


def test_kernels_pose_the_same_problems_alone():
    """Else what a search finds for one would never apply in its graph."""

    def network(x, w):
        for _ in range(5):
            x = np.maximum(convolve(x, w, 1, 1), 0)
            x = x - x.mean((2, 3), keepdims=True)
        return x

    plan = akgpy.fusion.fuse(akgpy.trace(network, normal(1, 16, 20, 20), normal(16, 16, 3, 3)), constants=[1])
    uses = list(uses_in(plan, Given(constants=frozenset([1]))))
    alone = {name_of(x) for use in uses for x, _, _ in nests_of(use.workload.plan(plan.machine, Steering()))}
    assert alone == {name_of(nest) for nest, _, _ in nests_of(plan)}
    assert len({use.workload.key for use in uses}) < len(uses)


@pytest.mark.parametrize("name", ["product", "npu", slow("attention"), slow("layers")])
def test_a_trace_replays_in_another_process(name):
    function, shapes, options = KERNELS[name]
    graph = akgpy.trace(function, *(np.empty(shape, np.float16) for shape in shapes))
    traces = random_traces(graph, 5, **options)
    code = f"""
import sys; sys.path[:0] = {[str(Path(__file__).parent), str(Path(__file__).parents[1] / "examples")]}
from test_search_space import *
function, shapes, options = KERNELS[{name!r}]
graph = akgpy.trace(function, *(np.empty(shape, np.float16) for shape in shapes))
print(json.dumps([kernel.source for kernel in replay(graph, json.load(sys.stdin), **options).kernels]))
"""
    there = subprocess.check_output([sys.executable, "-c", code], input=json.dumps(traces), text=True)
    assert json.loads(there) == [kernel.source for kernel in replay(graph, traces, **options).kernels]


def test_a_rule_decides_where_a_producer_is_computed():
    @on_producers
    def apart(producer):
        if "exp" in producer.operator:
            producer.compute_at(producer.choice("where", ["apart"]))

    x = normal(40, 50)
    graph = akgpy.trace(lambda x: np.exp(x) + 1, x)
    ((key, space),) = spaces(graph, [apart]).items()
    (site,) = space.run({}).sites
    program = replay(graph, {key: {site.name: "apart"}}, rules=[apart])
    assert (len(program.kernels), len(akgpy.compile(graph).kernels)) == (2, 1)
    assert_near(program(x), lambda x: np.exp(x) + 1, x)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda nest: None, "mark each function"),
        (on_nests(lambda nest: nest.set_tile("l9", "i0", 4)), "'l9' has no tiles"),
        (on_nests(lambda nest: nest.set_tile(nest.caches[0], "q", 4)), "no axis 'q'"),
        (on_nests(lambda nest: nest.set_registers([4])), "a positive number for each"),
        (on_nests(lambda nest: [nest.choice("a", [1]) for _ in "ab"]), "two draws are called"),
        (on_nests(lambda nest: nest.choice("a", [print])), "numbers, text or lists"),
    ],
)
def test_bad_rules(rule, message):
    graph = akgpy.trace(np.matmul, normal(40, 50), normal(50, 60))
    with pytest.raises(AkgError, match=message):
        replay(graph, dict.fromkeys(spaces(graph), {}), rules=[rule])  # noqa: RUF024


def test_bad_traces():
    graph = akgpy.trace(np.matmul, normal(40, 50), normal(50, 60))
    with pytest.raises(AkgError, match="has no workload 'other'"):
        replay(graph, {"other": {}})
    with pytest.raises(AkgError, match="no draw 'colour'"):
        replay(graph, {key: {"colour": 3} for key in spaces(graph)})


def test_a_nest_with_a_new_name_inherits_the_draws_of_another():
    def drawn(seed, trace):
        return Draws(trace, random.Random(seed)).draw(Site("nest new l1 i0", [8, 16, 32, 64], 16, 1))

    assert {drawn(seed, {"nest old l1 i0": 32, "nest old l2 i0": 64}) for seed in range(30)} == {32}
    assert {drawn(seed, {"nest old l2 i0": 64}) for seed in range(30)} == {8, 16, 32, 64}


def test_the_model_tells_slow_plans_apart_when_it_starts_from_random_ones():
    """All are over ten times slower than the analytic plan, and the more so the more nests they have."""
    (space,) = spaces(akgpy.trace(lambda x: np.tanh(x * 2 + 1) * x - 3, np.zeros((64, 640), "f4"))).values()
    plans = [space.run({}, random.Random(seed)).plan for seed in range(24)]
    counts, model = [len([*nests_of(plan)]) for plan in plans], Model(space.analytic, analytic=False)
    for plan, count in zip(plans, counts, strict=True):
        model.learn(plan, 10 * count)
    assert np.corrcoef(model.predict(plans), np.log(counts))[0, 1] > 0.9

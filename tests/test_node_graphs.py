"""``fuse`` on other compilers' graphs: its steps are run as a caller would, and compared with NumPy."""

import random
from pathlib import Path

import networkx as nx
import numpy as np
import pytest

import akgpy
import own_compiler
from akgpy.fusion import fuse
from own_compiler import softmax

CHIP = Path(__file__).parents[1] / "examples" / "quad_core.yaml"
TREES = pytest.mark.parametrize("hardware", [CHIP, "a100", "ascend910"], ids=["cpu", "gpu", "npu"])
X = {"shape": (8, 4), "dtype": "float32"}

UNARY = [np.tanh, np.negative, np.transpose, softmax, lambda x: x, lambda x: x - x.mean(0), np.ones_like]


def random_graph(seed, size, side, dtype="float32"):
    rng = random.Random(seed)
    square = {"shape": (side, side), "dtype": dtype}
    graph = {0: square, 1: square}
    for name in range(2, size):
        a, b = (max(0, name - 1 - int(rng.expovariate(0.5))) for _ in "ab")
        (node,) = rng.choices(
            [
                {"op": rng.choice(UNARY), "inputs": [a]},
                {"op": rng.choice([np.add, np.maximum, np.subtract]), "inputs": [a, b]},
                {"op": lambda a, b: a @ b / side, "inputs": [a, b]},
                {"op": np.minimum, "opaque": True, "inputs": [a, b], **square},
            ],
            [5, 4, 1, 2],
        )
        graph[name] = node | {"output": rng.random() < 0.1}
    return graph


def evaluate(graph, names, values):
    for name in names:
        values[name] = graph[name]["op"](*(values[x] for x in graph[name]["inputs"]))
    return values


def inputs_of(graph):
    rng = np.random.default_rng(0)
    return {k: rng.standard_normal(x["shape"]).astype(x["dtype"]) for k, x in graph.items() if "op" not in x}


def results(graph):
    read = {source for node in graph.values() for source in node.get("inputs", ())}
    return [name for name, node in graph.items() if node.get("output") or name not in read]


@TREES
@pytest.mark.parametrize("seed", range(4))
def test_steps_give_the_graphs_results(seed, hardware):
    graph = random_graph(seed, 24, (48, 256)[seed % 2], ("float32", "float16")[seed == 2])
    plan, memory = fuse(graph, hardware, constants=[1]), inputs_of(graph)
    expected = evaluate(graph, list(graph)[2:], dict(memory))
    for step in plan.steps:
        local = evaluate(graph, step.nodes, {name: memory[name] for name in step.inputs})
        assert memory.keys().isdisjoint(step.outputs)
        memory |= {name: local[name] for name in step.outputs}
        assert [graph[x].get("opaque", False) for x in step.nodes] == [step.kind == "opaque"] * len(step.nodes)
        assert (step.tiles is None) == (step.kind == "opaque")
    for name in results(graph):
        np.testing.assert_array_equal(memory[name], expected[name])
    assert all(first < then for first, then in plan.dependences().edges)
    assert set(plan.reasons) == {(x, name) for name, node in graph.items() for x in node.get("inputs", ())}
    for (source, reader), decision in plan.reasons.items():
        if decision.outcome in ("inlined", "joined"):
            assert any({source, reader} <= {*step.nodes, *step.partial} for step in plan.steps)


def test_regions_compile():
    graph = random_graph(0, 14, 24)
    plan, memory = fuse(graph), inputs_of(graph)
    expected = evaluate(graph, list(graph)[2:], dict(memory))
    assert len(plan.regions) > 1
    for region in plan.regions:
        got = akgpy.compile(region.graph)(*(np.ascontiguousarray(expected[name]) for name in region.inputs))
        for name, value in zip(region.outputs, got, strict=True):
            np.testing.assert_allclose(value, expected[name], rtol=1e-4, atol=1e-5)


@TREES
def test_no_group_closes_a_cycle_through_an_opaque_node(hardware):
    plan = fuse(own_compiler.as_networkx(), hardware)
    assert [step.nodes for step in plan.steps] == [("h", "biased", "active"), ("spectrum",), ("mixed", "y")]
    assert plan.reasons["active", "mixed"].causes == ("region",)
    assert plan.reasons["active", "spectrum"].causes == ("opaque",)
    assert plan.reasons["h", "biased"].outcome == "joined"
    (loops,) = plan.groups[0].loops
    extents = dict(zip(loops.tiles.axes, loops.tiles.extents, strict=True))
    assert {extents[axis]: step for axis, step in loops.strides["w"].items()} == {512: 0, 256: 384, 384: 1}


def test_the_example_runs(capsys):
    own_compiler.main()
    assert "its first row sums to 1.0000" in capsys.readouterr().out


def test_a_node_waits_for_its_reader():
    graph = {
        "x": X,
        "early": {"op": "exp", "inputs": ["x"]},
        "call": {"opaque": True, **X},
        "y": {"op": "add", "inputs": ["early", "call"]},
    }
    assert [step.nodes for step in fuse(graph, CHIP).steps] == [("call",), ("early", "y")]


def test_equal_nodes_are_computed_once_and_attributes_tell_nodes_apart():
    graph = {"x": {"shape": (300, 300), "dtype": "float32"}}
    graph |= {k: {"op": "sum", "inputs": ["x"], "attrs": {"axis": k % 2}} for k in range(3)}
    (region,) = fuse(graph, CHIP).regions
    first, second, third = region.graph.outputs
    assert first is third is not second


def test_multigraphs_empty_nodes_and_empty_graphs():
    graph = nx.MultiDiGraph()
    graph.add_node(("x", 0), **X)
    graph.add_nodes_from([("square", {"op": "multiply"}), ("none", {"op": lambda x: x[:0]})])
    graph.add_edges_from([(("x", 0), "square", {"operand": k}) for k in (1, 0)] + [("square", "none", {})])
    plan = fuse(graph, CHIP)
    assert [(step.kind, step.nodes) for step in plan.steps] == [("kernel", ("square",)), ("opaque", ("none",))]
    assert plan.reasons["square", "none"].causes == ("empty",)
    assert fuse({}).steps == fuse({"x": X}).steps == ()


def test_a_long_chain_of_opaque_nodes():
    graph = {0: X} | {k: {"op": "exp", "inputs": [k - 1], "opaque": k % 5 > 0, **X} for k in range(1, 1200)}
    assert [step.nodes for step in fuse(graph, CHIP).steps] == [(k,) for k in range(1, 1200)]


def unordered():
    graph = nx.DiGraph([("a", "y"), ("b", "y")])
    nx.set_node_attributes(graph, {"a": X, "b": X, "y": {"op": "subtract"}})
    return graph


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ([1], "not a list"),
        (nx.Graph(), "needs a directed graph"),
        (unordered(), "node 'y': the order of its operands is open"),
        ({"x": 3}, "node 'x': expected a mapping"),
        ({"x": {}}, "node 'x': .* needs a \"shape\""),
        ({"x": X | {"shape": ("n", 4)}}, "node 'x': a shape is a sequence of integers"),
        ({"x": X | {"dtype": "text"}}, "node 'x': the dtype"),
        ({"x": X, "y": {"inputs": ["x"]}}, "node 'y': it has operands"),
        ({"x": X, "y": {"op": "exp", "inputs": "x"}}, "node 'y': \"inputs\" must be a list"),
        ({"y": {"op": "exp", "inputs": ["x"]}}, "node 'y': its input 'x' is no node"),
        ({"x": X, "y": {"op": "gelu", "inputs": ["x"]}}, "node 'y': the \"op\" 'gelu'"),
        ({"x": X, "y": {"op": "matmul", "inputs": ["x", "x"]}}, "node 'y': its operator fails on float32"),
        ({"x": X, "y": {"op": lambda x: x.nothing, "inputs": ["x"]}}, "node 'y': its operator fails"),
        ({"x": X, "y": {"op": lambda x: (x, x), "inputs": ["x"]}}, "node 'y': .* one array"),
        ({"x": X, "y": {"op": "exp", "inputs": ["x"], "shape": (4,)}}, r"stated to be float32\[4\]"),
        ({"x": {"opaque": True}, "y": {"op": "exp", "inputs": ["x"]}}, "the opaque node 'x'"),
        ({k: {"opaque": True, "inputs": [1 - k]} for k in (0, 1)}, "a cycle: 0 -> 1 -> 0"),
    ],
)
def test_bad_graphs(graph, message):
    with pytest.raises(akgpy.AkgError, match=message):
        fuse(graph, CHIP)


def test_bad_constants():
    with pytest.raises(akgpy.AkgError, match="'y' is no input node"):
        fuse({"x": X, "y": {"op": "exp", "inputs": ["x"]}}, CHIP, constants=["y"])

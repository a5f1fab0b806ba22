"""ONNX's operators, against ONNX Runtime, the onnx package's node tests and values worked out by NumPy."""

import importlib
import random
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

from akgpy import AkgError, onnx_backend
from akgpy.frontends.onnx.model import Model
from akgpy.ir.interpreter import interpret
from onnx_cases import MAKERS, case, model_of

node = helper.make_node


def expected(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def interpreted(proto, feeds):
    model, arrays = Model(proto), list(feeds.values())
    graph, _ = model.bind(model.inputs, [x.shape for x in arrays], dict(enumerate(arrays)))
    return interpret(graph, arrays)


def assert_agree(found, wanted, note=""):
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-4, atol=2e-5, strict=True, err_msg=note)


@pytest.mark.parametrize("kind", MAKERS)
def test_random_nodes_agree_with_onnx_runtime(kind):
    for seed in range(5):
        model, feeds = case(kind, seed)
        assert_agree(interpreted(model, feeds), expected(model, feeds), onnx.printer.to_text(model))


@pytest.mark.parametrize("kind", random.Random(1).sample(sorted(MAKERS), 10))
def test_so_do_their_kernels(kind):
    model, feeds = case(kind, 5)
    assert_agree(onnx_backend.run_model(model, feeds), expected(model, feeds))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_sample_of_the_pass_list_passes(monkeypatch):
    """Making all node tests takes a quarter of a minute, so only those of some operators are made."""
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "perf")
    runner = importlib.import_module("onnx_nodes")
    made = importlib.import_module("onnx.backend.test.case.node")
    for name in ("cast", "if_", "loop", "scan", "scatternd", "rotaryembedding", "logsoftmax", "dropout"):
        importlib.import_module(f"{made.__name__}.{name}")
    listed, tests = set(runner.PASS_LIST.read_text().split()), made._NodeTestCases
    outcomes = {
        test.name.removeprefix("test_"): runner.outcome(test)
        for test in random.Random(0).sample(sorted(tests, key=lambda test: test.name), 30)
    }
    assert len(listed) > 1900 and len(listed & outcomes.keys()) > 10
    assert {name: status for name, (status, _) in outcomes.items()} == {
        name: "passed" if name in listed else "refused" for name in outcomes
    }


def test_the_manual_lists_the_unsupported_operators():
    page = (Path(__file__).parents[1] / "docs/onnx.md").read_text(encoding="utf-8")
    nodes = [node(s.name, [], ["y"]) for s in onnx.defs.get_all_schemas() if not s.domain]
    with pytest.raises(AkgError) as caught:
        onnx_backend.prepare(model_of(nodes, {}, ["y"], opset=29))
    listed = str(caught.value).partition(": ")[2].partition(";")[0].replace(" (1 node)", "")
    assert f"| Unsupported operators | {listed} |" in page


def run(kind, *inputs, opset=18, outputs=1, **attributes):
    names = [f"x{k}" for k in range(len(inputs))], [f"y{k}" for k in range(outputs)]
    return onnx_backend.run_node(
        node(kind, *names, **attributes), list(map(np.asarray, inputs)), opset_version=opset
    )


def test_softmax_spans_all_later_axes_before_opset_13():
    x = np.zeros((2, 3, 4), np.float32)
    assert run("Softmax", x, axis=1, opset=11)[0] == pytest.approx(np.full(x.shape, 1 / 12))
    assert run("Softmax", x, axis=1, opset=13)[0] == pytest.approx(np.full(x.shape, 1 / 3))


def test_small_log_probabilities_keep_their_digits():
    x = np.array([[0, -30, -np.inf], [2, 2, 2]], np.float32)
    wanted = [[-np.exp(-30), -30, -np.inf], [-np.log(3)] * 3]
    np.testing.assert_allclose(run("LogSoftmax", x)[0], wanted, rtol=1e-5)


def test_normalisation_survives_a_large_mean():
    x = np.array([[10000, 10001, 10002]], np.float32)
    (y,) = run("LayerNormalization", x, np.ones(3, np.float32), epsilon=0.0)
    np.testing.assert_allclose(y, [[-(1.5**0.5), 0, 1.5**0.5]], rtol=1e-6)


@pytest.mark.parametrize("length", [3, 6, 7, 12])
def test_the_real_inverse_transform_is_numpys(length):
    x = np.random.default_rng(0).standard_normal((2, 4, 2))
    feeds, transform = {"x": x}, node("DFT", ["x", "n"], ["y"], inverse=1, onesided=1)
    (y,) = interpreted(model_of([transform], feeds, ["y"], {"n": length}), feeds)
    np.testing.assert_allclose(y[..., 0], np.fft.irfft(x @ [1, 1j], length), atol=1e-12)


def test_folded_integers_round_as_the_standard_says():
    nodes = [
        node("Div", ["a", "b"], ["q"]),
        node("Mod", ["a", "b"], ["m"]),
        node("Mod", ["a", "b"], ["r"], fmod=1),
    ]
    model = model_of(nodes, {}, ["q", "m", "r"], {"a": -5, "b": 3})
    assert onnx_backend.run_model(model, []) == (-1, 1, -2)


def branch(*nodes):
    return helper.make_graph(nodes, "branch", [], [helper.make_empty_tensor_value_info(nodes[-1].output[0])])


def test_a_branch_that_is_not_taken_cannot_fail():
    taken = node(
        "If",
        ["inside"],
        ["y"],
        then_branch=branch(node("Gather", ["x", "at"], ["a"])),
        else_branch=branch(node("ReduceSum", ["x"], ["b"], keepdims=0)),
    )
    x = np.array([1, 2, 4], np.float32)
    model = model_of(
        [node("Less", ["at", "n"], ["inside"]), taken], {"x": x, "at": np.array(0)}, ["y"], {"n": 3}
    )
    prepared = onnx_backend.prepare(model)
    assert [prepared.run([x, np.array(at)])[0] for at in (1, 9, 2)] == [2, 7, 4]


def test_a_loop_ends_by_its_condition_or_is_refused():
    info = helper.make_tensor_value_info
    body = helper.make_graph(
        [node("Add", ["v", "v"], ["w"]), node("Less", ["w", "limit"], ["again"]), node("Neg", ["i"], ["seen"])],
        "body",
        [info("i", TensorProto.INT64, []), info("go", TensorProto.BOOL, []), info("v", TensorProto.INT64, [])],
        [*map(helper.make_empty_tensor_value_info, ("again", "w", "seen"))],
    )
    loop = node("Loop", ["", "true", "x"], ["y", "all"], body=body)
    y, seen = onnx_backend.run_model(
        model_of([loop], {"x": np.array(0)}, ["y", "all"], {"true": True, "limit": 20}), 3
    )
    assert (y, seen.tolist()) == (24, [0, -1, -2])
    with pytest.raises(AkgError, match="1024"):
        onnx_backend.run_model(model_of([loop], {}, ["y"], {"true": True, "limit": 20, "x": 0}), [])


def test_sequences_work_inside_a_model():
    nodes = [
        node("SplitToSequence", ["x", "two"], ["parts"], axis=1),
        node("SequenceErase", ["parts"], ["pairs"]),
        node("SequenceAt", ["pairs", "last"], ["z"]),
        node("SequenceInsert", ["pairs", "z", "last"], ["more"]),
        node("ConcatFromSequence", ["more"], ["y"], axis=-1, new_axis=1),
    ]
    feeds = {"x": np.arange(15, dtype=np.float32).reshape(3, 5)}
    model = model_of(nodes, feeds, ["y"], {"two": 2, "last": -1})
    assert_agree(interpreted(model, feeds), expected(model, feeds))


ONES = np.ones((2, 3), np.float32)


@pytest.mark.parametrize(
    ("kind", "inputs", "attributes", "words"),
    [
        ("Add", [ONES, ONES.astype("float64")], {}, "float32 and float64"),
        ("Add", [ONES, ONES.T], {}, "cannot be broadcast"),
        ("Sqrt", [[1]], {}, "cannot be a tensor of int64"),
        ("Relu", [ONES], {"alpha": 1.0}, 'no attribute "alpha"'),
        ("Concat", [ONES], {}, "needs the attribute axis"),
        ("Softmax", [ONES], {"axis": 2}, "axis 2 does not exist"),
        ("Reshape", [ONES, [4, -1]], {}, "cannot be reshaped"),
        ("Gather", [ONES, [2]], {}, "2"),
        ("Slice", [ONES, [0], [1], [0], [0]], {}, "a step is 0"),
        ("Pad", [ONES, [0, 0, 0, 0]], {"mode": "mirror"}, "use one of constant"),
        ("ConstantOfShape", [[2**40, 2**40]], {}, "more than 2"),
        ("Dropout", [ONES, np.float32(0.5), True], {}, "export the model for inference"),
        ("Cast", [ONES], {"to": TensorProto.STRING}, "STRING is not supported"),
    ],
)
def test_a_bad_node_is_named(kind, inputs, attributes, words):
    with pytest.raises(AkgError, match=f'{kind} "y0": .*{words}'):
        run(kind, *inputs, **attributes)

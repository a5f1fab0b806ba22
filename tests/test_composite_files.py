"""Composite files as a whole: assignment, order, open extents, and every way of being wrong."""

from pathlib import Path

import numpy as np
import pytest

from akgpy import AkgError
from akgpy.frontends.files import load
from akgpy.ir.interpreter import interpret
from composite_files import constant, kernel, operator, tensor, write

EXAMPLE = Path(__file__).parents[1] / "examples" / "bias_layer_norm.json"
A, B, C, D, E = (tensor(name, [2, 3]) for name in "abcde")
VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def loaded(tmp_path):
    return lambda document: load(write(tmp_path / "kernel.info", document))


def test_the_example_is_a_layer_norm():
    graph = load(EXAMPLE)
    rng = np.random.default_rng(0)
    x, bias, gamma, beta = inputs = [rng.standard_normal(t.shape, np.float32) for t in graph.inputs]
    h = x.astype(np.float64) + bias
    want = (h - h.mean(1, keepdims=True)) / np.sqrt(h.var(1, keepdims=True) + 1e-5) * gamma + beta
    np.testing.assert_allclose(interpret(graph, inputs)[0], want, atol=1e-5)


def test_operators_see_an_input_as_it_is_when_their_turn_comes(loaded):
    operators = [
        operator("Add", [A, constant(10)], B),
        operator("Neg", [A], C),
        operator("InplaceAssign", [A, B, C], tensor("fake", [2, 3]), fake_output=True),
        operator("Mul", [A, constant(2)], D),
        operator("Abs", [tensor("fake", [2, 3])], E),
    ]
    graph = loaded(kernel([A], operators, [C, tensor("fake", [2, 3]), D, E]))
    assert [x for x, _ in graph.updates] == list(graph.inputs)
    np.testing.assert_array_equal(interpret(graph, [VALUES]), [-VALUES, 2 * VALUES + 20, VALUES, VALUES + 10])


def test_assign_gives_its_value(loaded):
    graph = loaded(kernel([A, B], [operator("Assign", [A, B], C)]))
    np.testing.assert_array_equal(interpret(graph, [VALUES, -VALUES]), [-VALUES, -VALUES])


def test_operators_may_be_listed_in_any_order(loaded):
    steps = [tensor(f"t{k}", [2, 3]) for k in range(2001)]
    operators = [operator("Add", [steps[k], constant(1)], steps[k + 1]) for k in reversed(range(2000))]
    graph = loaded(kernel(steps[:1], operators, steps[-1:]))
    np.testing.assert_array_equal(interpret(graph, [VALUES])[0], VALUES + 2000)


def test_one_element_may_be_written_both_ways(loaded):
    operators = [operator("Assign", [tensor("s", [1]), constant(3)], tensor("t", [1]))]
    graph = loaded(kernel([tensor("s", [])], operators, [tensor("t", []), tensor("t", [1])]))
    assert graph.inputs[0].shape == ()
    assert [y.tolist() for y in interpret(graph, [np.float32(0)])] == [3, [3], 3]


def test_open_extents_come_from_the_arguments(loaded):
    x, mask, total = tensor("x", [5, -1]), tensor("mask", [-1, -1]), tensor("sum", [5, -1])
    operators = [operator("Add", [x, mask], total), operator("Reshape", [total], tensor("y", [-1]))]
    graph = loaded(kernel([x, mask], operators))
    assert graph.shapes == ((5, None), (None, None))
    assert [x.shape for x in graph.example.inputs] == [(5, 32), (5, 32)]
    arrays = [np.ones((5, 2), np.float32), np.array([[1, 2]], np.float32)]
    assert interpret(graph.bind([(5, 2), (1, 2)]), arrays)[0].tolist() == [2, 3] * 5
    for shapes, message in [
        ([(4, 2), (4, 2)], r'kernel.info: the input "x": its shape must be \[5, -1\]'),
        ([(5, 2), (5, 3)], r'kernel.info: Add "sum": .* cannot be broadcast'),
        ([(5, 2)], "takes 2 arguments"),
    ]:
        with pytest.raises(AkgError, match=message):
            graph.bind(shapes)


def test_an_open_inner_extent_takes_the_fixed_one(loaded):
    a, b = tensor("a", [-1, -1]), tensor("b", [7, 3])
    assert (
        loaded(kernel([a, b], [operator("MatMul", [a, b], tensor("c", [-1, 3]))])).example.inputs[0].shape[1]
        == 7
    )


@pytest.mark.parametrize(
    ("operators", "message"),
    [
        ([operator("Tanhh", [A], B)], 'Tanhh "b": unknown operator; did you mean "Tanh"'),
        ([operator("Neg", [C], B)], 'Neg "b": the tensor "c" is neither an input nor'),
        ([operator("Neg", [A], B), operator("Abs", [A], B)], '"b" is defined twice, by Neg and by Abs'),
        ([operator("Neg", [A], A)], '"a" is defined twice'),
        ([operator("Neg", [C], B), operator("Abs", [B], C)], 'Abs "c": it needs Neg "b".* cycle'),
        ([operator("Neg", [B], B)], "cycle"),
        ([operator("Neg", [A], tensor("b", [3, 2]))], r'Neg "b": "b" is declared as float32\[3, 2\]'),
        ([operator("Neg", [A], tensor("b", [2, 3], "int32"))], 'Neg "b": "b" is declared as int32'),
        ([operator("Neg", [tensor("a", [6])], B)], r'Neg "b": "a" is declared as float32\[6\]'),
        ([operator("Neg", [A], tensor("b", [2, 3], "float8"))], 'unknown data_type "float8"'),
        ([operator("Neg", [A], tensor("b", [2, "3"]))], r"op_desc\[0\] \(Neg\): .*whole numbers"),
        ([operator("Add", [A], B)], 'Add "b": it takes 2 operands, not 1'),
        ([operator("Add", [A, constant(1, "int32")], B)], "float32 and int32"),
        ([operator("Add", [A, constant("one")], B)], "the constant 'one' is not a number"),
        ([operator("Transpose", [A], B)], 'the attribute "perm" is missing'),
        ([operator("ReduceSum", [A], B, axis=[2])], "the axis 2 does not exist"),
        ([operator("ReduceSum", [A, A], B)], "must be a constant"),
        ([operator("BroadcastTo", [A], tensor("b", [2**60, 2, 3]))], "more than 2"),
        ([operator("Neg", [A], B), operator("Assign", [B, A], C)], '"b", which is not an input'),
        ([operator("Assign", [A, constant(0)], B)], "declared as"),
    ],
)
def test_mistakes_name_the_file_the_operator_and_the_cause(loaded, operators, message):
    with pytest.raises(AkgError, match=f"kernel.info: .*{message}"):
        loaded(kernel([A], operators))


def test_custom_source_is_never_run(loaded, tmp_path):
    source = f"open({str(tmp_path / 'ran')!r}, 'w')"
    with pytest.raises(AkgError, match='Custom "b": it carries Python source'):
        loaded(kernel([A], [operator("Custom", [A], B, func_source_str=source)]))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(b"", ":1:1: not valid JSON", id="empty"),
        pytest.param(b'{\n"op": 1,\n}', r":[23]:\d+: not valid JSON", id="comma"),
        pytest.param(b"[1]", "not a composite file", id="list"),
        pytest.param(b"\x08\x09\xff\xfe\x80", "not text", id="binary"),
        pytest.param(b"[" * 500_000, "nested too deeply", id="deep"),
        pytest.param(b"1" * 10_000, "digits", id="long number"),
        pytest.param(b" " * 2**24, "larger than", id="large"),
    ],
)
def test_other_files_are_refused(tmp_path, content, message):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(AkgError, match=message):
        load(tmp_path / "file")


@pytest.mark.parametrize("path", ["no/such/file", ".", "a\0b", None, 0])
def test_what_is_no_file_is_refused(path):
    with pytest.raises(AkgError, match=r"cannot be read|takes the path"):
        load(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows(tmp_path, encoding):
    (tmp_path / "kernel.txt").write_bytes(EXAMPLE.read_text().replace("\n", "\r\n").encode(encoding))
    assert str(load(tmp_path / "kernel.txt")) == str(load(EXAMPLE))

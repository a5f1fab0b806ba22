"""ONNX models as files, through the back end and through the commands."""

import json
import random
import subprocess
import sys

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from onnx import helper

import akgpy
from akgpy import AkgError, onnx_backend
from akgpy.cli import main
from akgpy.ir.interpreter import interpret
from onnx_cases import MAKERS, case, model_of

node = helper.make_node
W = np.random.default_rng(0).standard_normal((6, 300)).astype(np.float32)


def flattening():
    """``relu(x.reshape(len(x), -1, 6) @ w)``, with the shape arithmetic that exporters write."""
    nodes = [
        node("Shape", ["x"], ["shape"]),
        node("Gather", ["shape", "zero"], ["n"]),
        node("Unsqueeze", ["n", "zeros"], ["ns"]),
        node("Concat", ["ns", "rest"], ["target"], axis=0),
        node("Reshape", ["x", "target"], ["rows"]),
        node("MatMul", ["rows", "w"], ["product"]),
        node("Relu", ["product"], ["y"]),
    ]
    weights = {"zero": 0, "zeros": [0], "rest": [-1, 6], "w": W}
    return model_of(nodes[::-1], {"x": ("float32", ["batch", "length", 2, 3])}, ["y"], weights)


def assert_flattens(call, batch, length):
    x = np.random.default_rng(1).standard_normal((batch, length, 2, 3)).astype(np.float32)
    (y,) = call(x)
    np.testing.assert_allclose(y, np.maximum(x.reshape(batch, -1, 6) @ W, 0), atol=1e-5, strict=True)


@pytest.fixture
def saved(tmp_path):
    def save(model, **options):
        (tmp_path / "folder").mkdir(exist_ok=True)
        onnx.save(model, path := tmp_path / "folder" / "model.data", format="protobuf", **options)
        return path

    return save


def test_named_extents_come_from_the_arguments_or_by_name(saved):
    path = saved(flattening())
    program = akgpy.compile(akgpy.load(path))
    assert_flattens(program, 3, 5)
    assert_flattens(program, 1, 1)
    assert akgpy.load(path, extents={"batch": 4}).shapes == ((4, None, 2, 3),)
    assert akgpy.load(path, extents={"batch": 4, "length": 7}).outputs[0].shape == (4, 7, 300)
    with pytest.raises(AkgError, match="its named extents are: batch, length"):
        akgpy.load(path, extents={"bach": 4})
    with pytest.raises(AkgError, match=r"\[batch, length, 2, 3\]"):
        program(np.zeros((1, 1, 3, 2), np.float32))


def test_extents_that_the_weights_imply_are_found(saved):
    model = model_of([node("MatMul", ["x", "w"], ["y"])], {"x": ("float32", [None, None])}, ["y"], {"w": W})
    assert akgpy.load(saved(model)).example.inputs[0].shape[1] == 6
    assert akgpy.load(saved(model), extents={"x.0": 9, "x.1": 6}).outputs[0].shape == (9, 300)


def with_location(saved, location):
    path = saved(flattening(), save_as_external_data=True, location="weights")
    model = onnx.load(path, format="protobuf", load_external_data=False)
    (entry,) = (e for x in model.graph.initializer for e in x.external_data if e.key == "location")
    entry.value = location
    path.write_bytes(model.SerializeToString())
    return path


def test_external_data_are_read_beside_the_model(saved):
    path = with_location(saved, "weights")
    graph = akgpy.load(path, extents={"batch": 2, "length": 3})
    assert_flattens(lambda x: interpret(graph, [x]), 2, 3)
    with pytest.raises(AkgError, match="load them first"):
        onnx_backend.prepare(path.read_bytes())
    path.with_name("weights").write_bytes(bytes(10))
    with pytest.raises(AkgError, match=r'initializer "w".*have 10 bytes'):
        akgpy.load(path)


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
def test_external_data_cannot_leave_the_folder(saved, tmp_path, way):
    (outside := tmp_path / "outside").write_bytes(W.tobytes())
    path = with_location(saved, {"parent": "../outside", "absolute": str(outside), "link": "link"}[way])
    path.with_name("link").symlink_to(outside)
    with pytest.raises(AkgError, match="lead out of the model's folder"):
        akgpy.load(path)


def test_one_error_lists_all_unsupported_operators(saved):
    inner = helper.make_graph(
        [node("Multinomial", ["x"], ["m"])], "g", [], [helper.make_empty_tensor_value_info("m")]
    )
    function = helper.make_function("own", "F", ["a"], ["b"], [node("StringSplit", ["a"], ["b"])], [])
    nodes = [
        node("Magic", ["x"], ["a"], domain="com.example"),
        node("Magic", ["a"], ["b"], domain="com.example"),
        node("If", ["b"], ["c"], then_branch=inner, else_branch=inner),
        node("F", ["c"], ["y"], domain="own"),
    ]
    model = model_of(nodes, {"x": W}, ["y"], opset=20, functions=[function])
    listed = r"Multinomial \(2 nodes\), StringSplit \(1 node\), com.example.Magic \(2 nodes\)"
    with pytest.raises(AkgError, match=f"model.data: 3 unsupported operators: {listed}"):
        akgpy.load(saved(model))
    assert not onnx_backend.is_compatible(model) and onnx_backend.is_compatible(flattening())


def test_functions_get_their_attributes_and_cannot_recur(saved):
    leak = node("LeakyRelu", ["a"], ["b"])
    leak.attribute.append(helper.make_attribute_ref("alpha", onnx.AttributeProto.FLOAT))
    leak.attribute[0].ref_attr_name = "slope"
    functions = [
        helper.make_function("own", "F", ["a"], ["b"], [leak], [], attributes=["slope"]),
        helper.make_function("own", "G", ["a"], ["b"], [node("G", ["a"], ["b"], domain="own")], []),
    ]
    nodes = [node("F", ["x"], ["y"], domain="own", slope=0.5), node("F", ["x"], ["z"], domain="own")]
    x = np.array([-100], np.float32)
    graph = akgpy.load(saved(model_of(nodes, {"x": x}, ["y", "z"], functions=functions)))
    np.testing.assert_allclose(interpret(graph, [x]), [[-50], [-1]], rtol=1e-6)
    with pytest.raises(AkgError, match="call themselves"):
        akgpy.load(
            saved(model_of([node("G", ["x"], ["y"], domain="own")], {"x": x}, ["y"], functions=functions))
        )


def test_the_back_end_specialises_values_that_decide_shapes(saved):
    x = np.arange(12, dtype=np.float32)
    model = model_of([node("Reshape", ["x", "shape"], ["y"])], {"x": x, "shape": ("int64", [2])}, ["y"])
    prepared, shape = onnx_backend.prepare(model), np.array([0, 0])
    for shape[:] in ([3, 4], [2, 6], [3, 4]):
        x += 1
        np.testing.assert_array_equal(
            prepared.run({"shape": shape, "x": x})["y"], x.reshape(shape), strict=True
        )
    with pytest.raises(AkgError, match='depends on the values of the input "shape"'):
        akgpy.load(saved(model))
    with pytest.raises(AkgError, match='inputs are "x", "shape", not "x"'):
        prepared.run({"x": x})


def test_the_back_end_takes_open_extents_and_replaced_initializers():
    model = flattening()
    model.graph.input.append(helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, W.shape))
    prepared = onnx_backend.prepare(model, threads=1)
    assert_flattens(prepared.run, 3, 5)
    assert_flattens(lambda x: prepared.run({"x": -x, "w": -W}), 3, 5)
    with pytest.raises(AkgError, match="device 'CUDA'"):
        onnx_backend.prepare(model, "CUDA")


def test_commands_take_named_extents(saved):
    path = str(saved(flattening()))
    ran = CliRunner().invoke(main, ["run", path, "--check", "--json", "--extents", "batch=3,length=5"])
    (report,) = json.loads(ran.stdout)["files"]
    assert (report["status"], report["argument_bytes"]) == ("right", 3 * 5 * (6 + 300) * 4)
    explained = CliRunner().invoke(main, ["explain", path, "--no-code", "--extents", "batch=3,length=5"])
    assert explained.exit_code == 0 and 'MatMul "product"' in explained.stdout
    for words in ("batch=3,5", "batch=1,batch=2", "size=3"):
        assert CliRunner().invoke(main, ["explain", path, "--extents", words]).exit_code == 2


def test_damaged_models_load_or_give_an_akg_error(tmp_path):
    choices, path, refused = random.Random(0), tmp_path / "damaged.onnx", 0
    for kind in MAKERS:
        content = bytearray(case(kind, 0)[0].SerializeToString())
        content[choices.randrange(min(len(content), 120))] = choices.randrange(8)
        path.write_bytes(content[: choices.choice([len(content)] * 5 + [40])])
        try:
            akgpy.load(path)
        except AkgError as error:
            refused += str(error).startswith(str(path))
    assert refused > len(MAKERS) // 2


def test_a_missing_package_names_the_extra(saved):
    script = "import sys, akgpy; sys.modules['onnx'] = None; akgpy.load(sys.argv[1])"
    done = subprocess.run([sys.executable, "-c", script, saved(flattening())], capture_output=True, text=True)
    assert "AkgError" in done.stderr and "pip install 'akgpy[onnx]'" in done.stderr

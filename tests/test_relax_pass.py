"""The pass for Relax: what it takes and leaves, and that the result builds, runs and exports."""

# ruff: noqa: N805

import shutil
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import tvm
from tvm import relax
from tvm.relax import op
from tvm.relax.frontend import nn
from tvm.script import ir as I  # noqa: N812
from tvm.script import relax as R  # noqa: N812

import akgpy
from relax_modules import arrays, assert_close, call, machine, module, passed


def calls(source):
    return source.script().count("call_dps_packed")


@pytest.mark.parametrize("dataflow", [True, False])
def test_a_perceptron_with_constant_weights(dataflow):
    x, w, b, v = arrays((37, 50), (90, 50), (90,), (90, 21))

    def network(x):
        hidden = op.nn.relu(op.linear(x, relax.const(w), relax.const(b)))
        return op.nn.softmax(op.matmul(hidden, relax.const(v)) * relax.const(0.125))

    fusing = akgpy.relax_pass(strict=True)
    result = tvm.transform.Sequential([fusing])(module(network, [x], dataflow=dataflow))
    assert (calls(result), fusing.report.operators, fusing.report.unsupported) == (1, 7, ())
    e = np.exp(np.maximum(x @ w.T + b, 0) @ v * 0.125)
    assert_close(call(machine(result), x), [e / e.sum(-1, keepdims=True)])


class Block(nn.Module):
    """A convolution, and a transformer layer over its places."""

    def __init__(self):
        self.stem, self.norm = nn.Conv2D(3, 16, 3, stride=2, padding=1), nn.LayerNorm(16)
        self.qkv, self.out = nn.Linear(16, 48), nn.Linear(16, 16)

    def forward(self, image):
        x = nn.relu(self.stem(image)).reshape(2, 16, 20).permute_dims(0, 2, 1)
        q, k, v = (part.reshape(2, 20, 2, 8) for part in nn.split(self.qkv(self.norm(x)), 3, -1))
        return x + nn.gelu(self.out(nn.scaled_dot_product_attention(q, k, v).reshape(2, 20, 16)))


def test_a_network_from_tvms_front_end():
    source, weights = Block().export_tvm({"forward": {"image": nn.spec.Tensor((2, 3, 9, 7), "float32")}})
    inputs = [x / 4 for x in arrays((2, 3, 9, 7), *(weight.shape for _, weight in weights))]
    result = passed(source)
    assert calls(result) == 1
    assert_close(*(call(machine(x), *inputs, name="forward") for x in (result, source)))


def test_float_rules_survive_tvms_passes():
    x = np.array([np.nan, np.inf, 0.25, -0.0, 3], np.float32)
    big, zero = relax.const(2.0**24), relax.const(0.0)
    source = module(lambda x: [x - x, x * zero, x + big - big, op.maximum(x, zero), op.not_equal(x, x)], [x])
    with np.errstate(invalid="ignore"):
        expected = [x - x, x * 0, x + 2.0**24 - 2.0**24, np.maximum(x, 0), x != x]
    result = passed(source)
    for pipeline in (lambda same: same, relax.get_pipeline("zero")):
        assert_close(call(machine(pipeline(result)), x), expected, 0)


def test_the_rest_stays_with_relax(caplog):
    (x,) = arrays((6, 10))

    def network(x):
        e = relax.BlockBuilder.current().emit(op.exp(x))
        return [op.sort(e, 1) * op.sum(e), x]

    fusing, source = akgpy.relax_pass(), module(network, [x])
    result = fusing(source)
    assert calls(result) == 2 and calls(source) == 0
    assert fusing.report.unsupported == (("main", "relax.sort", "akgpy has no rule for it", 1),)
    assert "relax.sort" in caplog.text and "left to Relax in main" in str(fusing.report)
    assert_close(call(machine(result), x), call(machine(source), x))
    with pytest.raises(akgpy.AkgError, match=r"main: relax\.sort: akgpy has no rule"):
        passed(source)


@I.ir_module
class Flow:
    @R.function(private=True)
    def halves(pair: R.Tuple(R.Tensor((4, 6), "float32"), R.Tensor((4, 6), "float32"))):
        parts = R.split(R.concat(pair, axis=1), 3, axis=1)
        return (parts, pair[1])

    @R.function
    def main(x: R.Tensor((4, 6), "float32"), y: R.Tensor(("n", 6), "float32"), flag: R.Tensor((), "bool")):
        e = R.exp(x)
        same = e
        if flag:  # noqa: SIM108
            z = R.add(same, x)
        else:
            z = R.negative(same)
        row = R.match_cast(R.sum(y, axis=[0]), R.Tensor((6,), "float32"))
        out = Flow.halves((R.multiply(z, row), e))
        return (out, R.add(y, R.max(z, axis=[0])))


def test_branches_tuples_functions_and_symbolic_shapes():
    fusing = akgpy.relax_pass()
    ours, theirs = machine(fusing(Flow)), machine(Flow)
    assert [entry[1:3] for entry in fusing.report.unsupported] == [
        (name, "a shape is symbolic") for name in ("relax.add", "relax.sum")
    ]
    assert fusing.report.operators == 7
    for rows, flag in ((3, True), (7, False)):
        inputs = [*arrays((4, 6), (rows, 6)), np.array(flag)]
        assert_close(call(ours, *inputs), call(theirs, *inputs))


def test_nothing_moves_past_a_call_with_effects():
    @tvm.register_global_func("tests.fill_with_ones", override=True)
    def fill(tensor):
        np.from_dlpack(tensor)[...] = 1

    @I.ir_module
    class Writing:
        @R.function(pure=False)
        def main(x: R.Tensor((5,), "float32")):
            before = R.negative(x)
            _ = R.call_packed("tests.fill_with_ones", x, ty_args=R.Tuple())
            return R.add(before, R.negative(x))

    (x,) = arrays(5)
    assert_close(call(machine(passed(Writing, strict=False)), x), [-x - 1])


def test_an_index_out_of_range_raises():
    table, places = *arrays((5, 3)), np.array([4, -1, 0])
    vm = machine(passed(module(lambda table, places: op.take(table, places, axis=0), [table, places])))
    assert_close(call(vm, table, places), [table[places]])
    with pytest.raises(IndexError, match=r"relax\.take: .* out of range; it must be from -5 to 4"):
        call(vm, table, places + 1)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_floats_are_summed_in_float32(dtype):
    x = np.ones((2, 3000), dtype)
    halves = relax.const(tvm.runtime.tensor(x[0] * dtype(0.5)))
    source = module(lambda x: op.sum(x * halves, axis=1), [x])
    (got,) = call(machine(passed(source)), x)
    assert got.dtype == dtype and (got == dtype(1500)).all()


@pytest.mark.skipif(not shutil.which("cc"), reason="TVM exports with a C compiler")
def test_an_exported_library_runs_without_akgpy(tmp_path):
    x, w = arrays((128, 96), (96, 130))
    source = module(lambda x: op.median(op.matmul(x, relax.const(w))) + op.tanh(x), [x])
    tvm.compile(passed(source, strict=False), "llvm").export_library(str(tmp_path / "model.so"))
    np.save(tmp_path / "x.npy", x)
    script = (
        "import sys; sys.modules['torch'] = sys.modules['akgpy'] = None\n"
        "import numpy, tvm\n"
        "from tvm.runtime.vm import VirtualMachine\n"
        "vm = VirtualMachine(tvm.runtime.load_module('./model.so'), tvm.cpu())\n"
        "numpy.save('y.npy', vm['main'](tvm.runtime.tensor(numpy.load('x.npy'))).numpy())"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_close([np.load(tmp_path / "y.npy")], [np.sort(x @ w, None)[(128 * 130 - 1) // 2] + np.tanh(x)])


@pytest.mark.parametrize(
    ("options", "message"), [({"hardware": "a100"}, "only for CPUs"), ({"x": 1}, "no option")]
)
def test_bad_options(options, message):
    with pytest.raises(akgpy.AkgError, match=message):
        akgpy.relax_pass(**options)

"""Layers written in plain NumPy and compiled by akgpy.jit, against the libraries' own kernels.

Softmax, layer norm and GELU at 4096x1024 meet PyTorch, Inductor and ONNX Runtime. A float32 matrix
product of 1024 cubed meets NumPy's BLAS.
"""

import math

import numpy as np
import scipy.special

import akgpy
import harness
from harness import OURS

ROWS, COLUMNS = 4096, 1024


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def layer_norm(x, weight, bias):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * weight + bias


def gelu_tanh(x):
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def gelu_erf(x):
    return 0.5 * x * (1 + scipy.special.erf(x / math.sqrt(2)))


def matmul(a, b):
    return a @ b


SHAPES = {
    softmax: [(ROWS, COLUMNS)],
    layer_norm: [(ROWS, COLUMNS), (COLUMNS,), (COLUMNS,)],
    gelu_tanh: [(ROWS, COLUMNS)],
    gelu_erf: [(ROWS, COLUMNS)],
    matmul: [(1024, 1024), (1024, 1024)],
}


def onnx_runtime(operator, attributes, arrays, threads):
    import onnxruntime
    from onnx import TensorProto, helper

    feed = {f"x{k}": x for k, x in enumerate(arrays)}
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, x.shape) for name, x in feed.items()]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, arrays[0].shape)
    graph = helper.make_graph(
        [helper.make_node(operator, feed, ["y"], **attributes)], "layer", inputs, [output]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings, ["CPUExecutionProvider"])
    return lambda: session.run(None, feed)[0]


def peers(layer, arrays, torch, threads):
    if layer is matmul:
        return {"numpy": lambda: matmul(*arrays)}
    functional = torch.nn.functional
    eager, operator, attributes = {
        softmax: (lambda x: functional.softmax(x, -1), "Softmax", {}),
        layer_norm: (lambda x, w, b: functional.layer_norm(x, w.shape, w, b), "LayerNormalization", {}),
        gelu_tanh: (lambda x: functional.gelu(x, approximate="tanh"), "Gelu", {"approximate": "tanh"}),
        gelu_erf: (lambda x: functional.gelu(x), "Gelu", {}),
    }[layer]
    tensors = [torch.from_numpy(x) for x in arrays]
    compiled = harness.inductor(torch, eager)
    return {
        "eager": lambda: eager(*tensors),
        "inductor": lambda: compiled(*tensors),
        "onnxruntime": onnx_runtime(operator, attributes, arrays, threads),
    }


def measure(layer, torch, options):
    random = np.random.default_rng(0)
    arrays = [harness.aligned(random.standard_normal(shape, np.float32)) for shape in SHAPES[layer]]
    jitted = akgpy.jit(threads=options.threads)(layer)
    others = peers(layer, arrays, torch, options.threads) if torch else {}
    ours = jitted(*arrays)
    for name, call in {"the NumPy source": lambda: layer(*arrays), **others}.items():
        if fault := harness.disagreement([ours], [call()], 1e-5):
            raise ValueError(f"{name} disagrees: {fault}")
    roofline = {}
    if torch and layer is not matmul:
        roofline["stream"] = harness.stream(torch, sum(x.nbytes for x in arrays), ours.nbytes)
    times = harness.race({OURS: lambda: jitted(*arrays)} | others | roofline, options.seconds, rounds=9)
    return times | ({"fastest peer": min(times[name] for name in others)} if others else {})


def main():
    layers = {layer.__name__: layer for layer in SHAPES}
    parser = harness.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=layers, default=list(layers))
    parser.add_argument("--seconds", type=float, default=4, help="of timing per layer")
    parser.add_argument("--no-peers", action="store_true", help="time only akgpy")
    options = parser.parse_args()
    torch = None
    if not options.no_peers:
        harness.require("torch", "onnx", "onnxruntime", "threadpoolctl")
        import threadpoolctl

        threadpoolctl.threadpool_limits(options.threads, "blas")
        torch = harness.start_torch(options.threads)

    cases, faults = harness.measure_each(options.only, lambda name: measure(layers[name], torch, options))
    harness.finish(options, {"seconds": cases, "summary": harness.summarise(cases, worst=1)}, faults)


if __name__ == "__main__":
    main()

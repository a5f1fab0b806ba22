"""Random ONNX nodes, with awkward shapes and attributes, in all their versions from opset 11 on."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

NEWEST_OPSET = 24
MAKERS = {}


def model_of(nodes, inputs, outputs, weights=None, opset=18, **options):
    """``inputs`` maps names to arrays, or to pairs of a dtype and a shape."""
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        for name, x in inputs.items()
        for dtype, shape in [x if isinstance(x, tuple) else (x.dtype, x.shape)]
    ]
    stored = [numpy_helper.from_array(np.asarray(x), name) for name, x in (weights or {}).items()]
    graph = helper.make_graph(
        nodes, "model", declared, map(helper.make_empty_tensor_value_info, outputs), stored
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10, **options)


class Draw:
    """Makes one node. A rule names attributes and inputs alike, and gets what its version has."""

    def __init__(self, kind, seed):
        self.kind, self.random = kind, np.random.default_rng([seed, *kind.encode()])
        history = [s for s in onnx.defs.get_all_schemas_with_history() if (s.domain, s.name) == ("", kind)]
        opsets = {
            max(s.since_version, 11) for s in history if s.since_version <= NEWEST_OPSET and not s.deprecated
        }
        self.opset = self.pick(*sorted(opsets))
        self.schema = onnx.defs.get_schema(kind, self.opset)

    def int(self, low, high):
        return int(self.random.integers(low, high + 1))

    def ints(self, count, low, high):
        return [self.int(low, high) for _ in range(count)]

    def pick(self, *choices):
        return choices[self.int(0, len(choices) - 1)]

    def shape(self, low=1, high=4):
        return [self.pick(1, 2, 3, 5, 7, 9) for _ in range(self.int(low, high))]

    def axis(self, rank):
        return self.int(-rank, rank - 1)

    def axes(self, rank, least=1):
        return [int(k) - rank * self.int(0, 1) for k in self.random.permutation(rank)[: self.int(least, rank)]]

    def array(self, shape, dtype="float32"):
        if np.dtype(dtype).kind == "f":
            return np.asarray(self.random.standard_normal(shape), dtype)
        low = -9 * (np.dtype(dtype).kind == "i")
        return np.asarray(self.random.integers(low, 2 if dtype == "bool" else 10, shape), dtype)

    def positive(self, shape):
        return np.asarray(np.abs(self.array(shape)) + np.float32(0.1))

    def broadcastable(self, shape):
        return [self.pick(n, n, 1) for n in shape[self.int(0, len(shape)) :]]

    def node(self, *operands, outputs=1, **named):
        formals = [x.name for x in self.schema.inputs]
        named = {name: value for name, value in named.items() if value is not None}
        attributes = {name: value for name, value in named.items() if name in self.schema.attributes}
        fixed = {k: named[name] for k, name in enumerate(formals) if name in named}
        weights = {
            f"x{k}": np.array(x, None if np.size(x) or isinstance(x, np.ndarray) else "int64")
            for k, x in fixed.items()
        }
        feeds = {f"x{k}": x for k, x in enumerate(operands) if x is not None}
        count = max([len(operands), *(k + 1 for k in fixed)])
        inputs = [f"x{k}" if f"x{k}" in feeds | weights else "" for k in range(count)]
        names = [f"y{k}" for k in range(outputs)]
        node = helper.make_node(self.kind, inputs, names, **{k: v for k, v in attributes.items() if v != []})
        return model_of([node], feeds, names, weights, self.opset), feeds


def case(kind, seed):
    """A model and its arguments."""
    return MAKERS[kind](Draw(kind, seed))


def makes(kinds):
    return lambda maker: MAKERS.update(dict.fromkeys(kinds.split(), maker))


@makes("Celu Elu Gelu HardSigmoid HardSwish LeakyRelu Mish Round Selu Shrink Sign Softplus ThresholdedRelu")
def _(d):
    x = np.asarray(d.array(d.shape(0)) * np.float32(d.pick(1, 40)))
    return d.node(x, alpha=d.pick(None, 0.3, 2.0), approximate=d.pick("none", "tanh"), bias=0.25)


@makes("Add Div Equal Greater Max Mean Min Mod Pow PRelu Sum")
def _(d):
    shape = d.shape(0)
    has_integers = d.kind not in ("Mean", "PRelu", "Sum") and (d.opset > 11 or d.kind in ("Div", "Mod"))
    dtype = d.pick("float32", "int32", "int64") if has_integers else "float32"
    a, b = (np.where(x == 0, 3, x) for x in (d.array(shape, dtype), d.array(d.broadcastable(shape), dtype)))
    return d.node(a, b, fmod=d.int(dtype == "float32", 1))


@makes("Clip")
def _(d):
    return d.node(d.array(d.shape()), d.pick(None, d.array(())), max=d.pick(None, d.array(())))


@makes("Cast")
def _(d):
    source, target = (d.pick("float32", "float64", "float16", "int8", "int64", "bool") for _ in range(2))
    return d.node(d.array(d.shape(), source), to=helper.np_dtype_to_tensor_dtype(np.dtype(target)))


@makes("ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare")
def _(d):
    shape, axes = d.shape(), d.pick(True, True, None)
    x = d.array(shape, "float32" if d.kind in ("ReduceProd", "ReduceLogSumExp") else d.pick("float32", "int32"))
    return d.node(x, axes=axes and d.axes(len(shape)), keepdims=d.int(0, 1), noop_with_empty_axes=d.int(0, 1))


@makes("ArgMax ArgMin Flatten Hardmax LogSoftmax LpNormalization Softmax")
def _(d):
    x = d.array(d.shape(2), "int32").astype("float32")  # with ties
    axis = d.pick(None, d.axis(x.ndim), d.axis(x.ndim))
    return d.node(x, axis=axis, keepdims=d.int(0, 1), select_last_index=d.int(0, 1), p=d.int(1, 2))


@makes("CumSum")
def _(d):
    x = d.array([*d.shape(0, 2), d.pick(3, 70)], d.pick("float32", "int64"))
    return d.node(x, axis=d.axis(x.ndim), exclusive=d.int(0, 1), reverse=d.int(0, 1))


@makes("TopK")
def _(d):
    x = d.array(d.shape(), "int64").astype("float32")
    axis = d.axis(x.ndim)
    return d.node(x, K=[d.int(1, x.shape[axis])], axis=axis, largest=d.int(0, 1), outputs=2)


@makes("Slice")
def _(d):
    x = d.array(d.shape())
    axes = d.axes(x.ndim)
    starts, ends = ([d.pick(d.int(-10, 10), d.int(-3, 3), -(2**63)) for _ in axes] for _ in range(2))
    steps = d.pick(None, [d.pick(1, 2, -1, -3, 2**31) for _ in axes])
    return d.node(x, starts=starts, ends=ends, axes=axes, steps=steps)


@makes("Pad")
def _(d):
    x, mode = d.array(d.shape()), d.pick("constant", "reflect", "edge", "wrap" if d.opset >= 19 else "edge")
    axes = d.axes(x.ndim) if d.opset >= 18 else range(x.ndim)
    pads = [d.int(-(x.shape[k] // 3) * (mode == "constant"), x.shape[k] - 1) for k in [*axes] * 2]
    return d.node(x, None, d.pick(None, d.array(())), pads=pads, mode=mode, axes=list(axes))


@makes("Split")
def _(d):
    shape, count = d.shape(), d.int(1, 3)
    axis, sizes = d.axis(len(shape)), d.pick(None, d.ints(count, 0, 4))
    shape[axis] = sum(sizes) if sizes else count * 4 - (d.opset >= 18) * d.int(0, 1)
    return d.node(d.array(shape), axis=axis, split=sizes, num_outputs=None if sizes else count, outputs=count)


@makes("Squeeze Unsqueeze")
def _(d):
    shape = d.shape()
    axes = d.axes(len(shape))
    for axis in axes:
        shape[axis] = 1
    return d.node(d.array(shape), axes=d.pick(axes, None) if d.kind == "Squeeze" else axes[:1])


@makes("Expand Reshape Shape Tile Transpose")
def _(d):
    shape = d.shape(2)
    target = (
        [*d.shape(0, 1), *(d.pick(1, n if n > 1 else 4) for n in shape)] if d.kind == "Expand" else [0, -1, 1]
    )
    order = d.pick(None, d.random.permutation(len(shape)).tolist())
    ends = {"start": d.int(-5, 5), "end": d.pick(None, d.int(-5, 5))}
    return d.node(d.array(shape), shape=target, repeats=d.ints(len(shape), 0, 3), perm=order, **ends)


@makes("DepthToSpace SpaceToDepth")
def _(d):
    side = d.int(1, 3)
    return d.node(d.array([2, 2 * side * side, side, 3 * side]), blocksize=side, mode=d.pick("DCR", "CRD"))


@makes("Trilu")
def _(d):
    return d.node(d.array(d.shape(2)), d.pick(None, d.array((), "int64")), upper=d.int(0, 1))


@makes("Range")
def _(d):
    dtype = d.pick("int32", "int64", "float32")
    start, limit, delta = d.array((), dtype), d.array((), dtype), np.array(d.pick(1, 2.5, -3), dtype)
    return d.node(start=start, limit=limit, delta=delta)


@makes("Gather GatherElements ScatterElements")
def _(d):
    x = d.array(d.shape())
    axis = d.axis(x.ndim)
    shape = d.shape(0, 2) if d.kind == "Gather" else [d.int(1, n) for n in x.shape]
    positions = np.asarray(d.random.integers(-x.shape[axis], x.shape[axis], shape), d.pick("int32", "int64"))
    updates = [d.array(shape)] * (d.kind == "ScatterElements")
    return d.node(
        x, positions, *updates, axis=axis, reduction=d.pick("add", "mul", "max" if d.opset > 17 else "add")
    )


@makes("GatherND ScatterND")
def _(d):
    x = d.array(d.shape(2))
    batch = d.int(0, d.kind == "GatherND" and d.opset > 11)
    extents = np.array(x.shape[batch : d.int(batch + 1, x.ndim)])
    listed = [*x.shape[:batch], *(d.shape(0, 2) if d.opset >= 16 or d.kind == "GatherND" else [1])]
    updates = [d.array([*listed, *x.shape[len(extents) :]])] * (d.kind == "ScatterND")
    tuples = d.random.integers(-extents, extents, [*listed, len(extents)])
    return d.node(x, tuples, *updates, batch_dims=batch, reduction="add")


@makes("OneHot")
def _(d):
    x = d.array(d.shape(1, 3), "int64")
    return d.node(x, None, d.array([2]), depth=d.int(1, 8), axis=d.axis(x.ndim + 1))


@makes("Compress NonZero Unique")
def _(d):
    x = d.array(d.shape(1, 2), "int64") // 6
    axis = d.pick(None, d.axis(x.ndim))
    chosen = [d.array([d.int(1, x.size if axis is None else x.shape[axis])], "bool")] * (d.kind == "Compress")
    return d.node(x, *chosen, axis=axis, sorted=d.int(0, 1), outputs=d.schema.max_output)


@makes("ReverseSequence")
def _(d):
    x, time = d.array(d.shape(2)), d.int(0, 1)
    return d.node(x, np.array(d.ints(x.shape[1 - time], 1, x.shape[time])), time_axis=time, batch_axis=1 - time)


@makes("Gemm")
def _(d):
    (m, n, k), left, right = d.shape(3, 3), d.int(0, 1), d.int(0, 1)
    a, b = d.array([k, m] if left else [m, k]), d.array([n, k] if right else [k, n])
    c = d.pick(None, d.array(d.broadcastable([m, n])))
    return d.node(
        a, None, c, B=b, transA=left, transB=right, alpha=d.pick(1.0, -0.3), beta=d.pick(1.0, 0.0, 2.5)
    )


@makes("MatMul")
def _(d):
    (m, n, k), stack, dtype = d.shape(3, 3), d.shape(0, 2), d.pick("float32", "float64", "int32")
    return d.node(
        d.array(d.pick([k], [*stack, m, k]), dtype),
        d.array(d.pick([k], [*d.broadcastable(stack), k, n]), dtype),
    )


@makes("BatchNormalization GroupNormalization InstanceNormalization LRN")
def _(d):
    shape = [d.int(1, 3), 6, *d.shape(2 if d.kind == "LRN" else 1, 2)]
    parameters = [d.positive([6]) for _ in d.schema.inputs[1:]]
    return d.node(
        d.array(shape), *parameters, epsilon=0.01, num_groups=d.pick(1, 2, 6), size=d.pick(1, 3, 7), alpha=0.4
    )


@makes("LayerNormalization RMSNormalization")
def _(d):
    x = d.array(d.shape())
    axis = d.axis(x.ndim)
    parameters = [d.array(x.shape[axis:]) for _ in d.schema.inputs[1 : d.int(2, 3)]]
    return d.node(x, *parameters, axis=axis, epsilon=0.01, outputs=d.schema.max_output)


def _sliding(d, dilated=True):
    rank, mode = d.int(1, 3), d.pick("NOTSET", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")
    window = d.ints(rank, 1, 3)
    return d.ints(rank, 5, 9), {
        "kernel_shape": window,
        "auto_pad": mode,
        "strides": [d.int(1, size if "SAME" in mode else 3) for size in window],
        "dilations": d.ints(rank, 1, 2) if dilated and "SAME" not in mode else None,
        "pads": [d.int(0, size - 1) for size in window * 2] if mode == "NOTSET" else None,
    }


@makes("AveragePool LpPool MaxPool")
def _(d):
    ceil_mode, counted = d.int(0, 1), d.int(0, 1)
    space, named = _sliding(d, dilated=not (ceil_mode and counted))
    named |= {"ceil_mode": ceil_mode * bool(named["pads"]), "count_include_pad": counted, "p": d.int(1, 3)}
    return d.node(d.array([2, 3, *space]), storage_order=d.int(0, 1), outputs=d.schema.max_output, **named)


@makes("Conv ConvTranspose")
def _(d):
    (space, named), groups = _sliding(d), d.int(1, 3)
    x, features = d.array([d.int(1, 2), 2 * groups, *space]), d.int(1, 3)
    lead = [features * groups, 2] if d.kind == "Conv" else [2 * groups, features]
    extra = [d.int(0, stride - 1) for stride in named["strides"]] if named["pads"] else None
    if d.kind == "ConvTranspose" and named["pads"] and d.int(0, 1):
        named |= {
            "pads": None,
            "output_shape": [(n - 1) * s + 1 for n, s in zip(space, named["strides"], strict=True)],
        }
    w, bias = d.array([*lead, *named["kernel_shape"]]), d.pick(None, d.array([features * groups]))
    return d.node(x, W=w, B=bias, group=groups, output_padding=extra, **named)


@makes("Resize")
def _(d):
    x, mode = d.array([1, 2, *d.ints(2, 4, 10)]), d.pick("nearest", "nearest", "linear", "cubic")
    convention = d.pick("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel")
    scales = np.array([1, 1, *(d.pick(0.5, 0.6, 0.7, 1.5, 2, 3) for _ in range(2))], "float32")
    target = d.pick(
        {"scales": scales}, {"scales": scales[:0], "sizes": [1, 2, *d.pick([1, 16], [8, 2], [4, 4])]}
    )
    return d.node(
        x,
        roi=scales[:0],
        mode=mode,
        coordinate_transformation_mode=convention,
        nearest_mode=d.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        cubic_coeff_a=d.pick(-0.75, -0.5),
        exclude_outside=d.int(0, mode == "cubic"),
        **target,
    )


@makes("GridSample")
def _(d):
    mode = d.pick("nearest", *(("linear", "cubic") if d.opset >= 20 else ("bilinear", "bicubic")))
    padding = d.pick("zeros", "border", "reflection")
    return d.node(
        d.array([2, 3, 4, 5]), d.array([2, 3, 7, 2]), mode=mode, padding_mode=padding, align_corners=d.int(0, 1)
    )


@makes("GRU LSTM RNN")
def _(d):
    direction, gates = d.pick("forward", "reverse", "bidirectional"), {"RNN": 1, "GRU": 3, "LSTM": 4}[d.kind]
    ways, (length, batch, width, size) = 1 + (direction == "bidirectional"), d.ints(4, 1, 3)
    optional = [
        d.array([ways, 2 * gates * size]),
        np.array(d.ints(batch, 1, length), "int32"),
        *(d.array(shape) for shape in ([ways, batch, size], [ways, batch, size], [ways, 3 * size])),
    ]
    return d.node(
        d.array([length, batch, width]),
        d.array([ways, gates * size, width]),
        d.array([ways, gates * size, size]),
        *(d.pick(x, None) for x in optional[: len(d.schema.inputs) - 3]),
        direction=direction,
        hidden_size=size,
        linear_before_reset=d.int(0, 1),
        input_forget=d.int(0, 1),
        clip=d.pick(None, 0.8),
        outputs=d.schema.max_output,
    )


@makes("DequantizeLinear QuantizeLinear")
def _(d):
    shape, dtype = d.shape(2), d.pick("uint8", "int8")
    axis, block = d.axis(len(shape)), d.pick(0, 2) * (d.opset >= 21)
    blocks = [-(-n // 2) if k == axis % len(shape) else n for k, n in enumerate(shape)]
    own = blocks if block else d.pick([], [shape[axis]] * (d.opset >= 13))
    x = d.array(shape, dtype) if d.kind == "DequantizeLinear" else d.array(shape) * 50
    return d.node(x, d.positive(own), d.array(own, dtype), axis=axis, block_size=block)


@makes("DynamicQuantizeLinear")
def _(d):
    return d.node(d.array(d.shape()) * d.pick(0, 1, 1) + d.pick(0, 5, -5), outputs=3)


@makes("MatMulInteger")
def _(d):
    (m, n, k), dtype = d.shape(3, 3), d.pick("uint8", "int8")
    a, b = d.array([2, m, k], "uint8"), d.array([k, n], dtype)
    return d.node(a, None, d.array([], "uint8"), B=b, b_zero_point=d.array(d.pick([], [n]), dtype))


@makes("DFT")
def _(d):
    x, length = d.array([*d.shape(2, 3), d.int(1, 2)]), d.pick(None, d.int(2, 12))
    return d.node(x, dft_length=length, axis=d.int(1, x.ndim - 2), onesided=d.int(0, x.shape[-1] == 1))


@makes("STFT")
def _(d):
    length = d.int(2, 12)
    x, window = d.array([2, d.int(12, 30), 1]), d.pick(None, d.array([length]))
    return d.node(x, window=window, frame_step=d.int(1, 5), frame_length=length, onesided=d.int(0, 1))

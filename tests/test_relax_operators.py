"""Each rule for Relax's operators, against what Relax itself compiles."""

import numpy as np
import pytest
from tvm import relax
from tvm.relax import op
from tvm.relax.op import nn

import akgpy
from relax_modules import arrays, assert_as_relax, assert_close, call, machine, module, passed

c = relax.const


def floats(x, y):
    positive, small = op.abs(x) + c(1.0), op.tanh(y) * c(0.9)
    unary = [
        "atan",
        "asinh",
        "ceil",
        "cos",
        "cosh",
        "erf",
        "exp",
        "floor",
        "negative",
        "round",
        "sigmoid",
        "sign",
        "sin",
        "sinh",
        "square",
        "trunc",
    ]
    binary = [
        "add",
        "subtract",
        "multiply",
        "divide",
        "floor_divide",
        "floor_mod",
        "mod",
        "maximum",
        "minimum",
        "atan2",
        "log_add_exp",
    ]
    tests = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
    return [
        *(getattr(op, name)(x) for name in (*unary, "isnan", "isinf", "isfinite")),
        *(getattr(op, name)(positive) for name in ("acosh", "log", "rsqrt", "sqrt")),
        *(getattr(op, name)(small) for name in ("acos", "asin", "atanh", "tan")),
        *(getattr(op, name)(x, y) for name in binary + tests),
        *(getattr(nn, name)(x) for name in ("relu", "gelu", "gelu_tanh", "silu", "selu")),
        *(nn.leakyrelu(x, 0.2), nn.softplus(x, 2.0, 1.0), nn.prelu(x, y, 1), nn.dropout(x)),
        *(op.power(positive, y), op.clip(x, -0.5, 1), op.where(x < y, x, y), op.astype(x * c(9.0), "int32")),
        op.round(op.floor(x * c(8.0)) * c(0.5)),
    ]


def integers(x, y):
    y, truths = y * c(2) + c(1), (x < y, x < c(0))
    names = ["divide", "floor_divide", "mod", "floor_mod", "bitwise_and", "bitwise_or", "bitwise_xor"]
    return [
        *(getattr(op, name)(x, y) for name in names),
        *(getattr(op, f"logical_{name}")(*truths) for name in ("and", "or", "xor")),
        *(op.logical_not(truths[0]), op.bitwise_not(x), op.left_shift(x, c(3)), op.right_shift(x, c(2))),
        *(op.sum(x), op.cumsum(x, 1), op.matmul(x, y, out_dtype="int64"), op.astype(x, "float32")),
    ]


def reductions(x):
    return [
        *(op.sum(x, [0, 2]), op.prod(x, 0), op.max(x), op.min(x, -1, keepdims=True), op.mean(x, 1)),
        *(op.variance(x, [1, 2]), op.std(x, 0), op.argmax(x, 1), op.argmin(x), nn.log_softmax(x, 1)),
        *(op.cumsum(x, 2, exclusive=True), op.cumprod(x, 0), op.einsum([x, x], "abc,adc->bd")),
    ]


def movements(x):
    places = c(np.array([[7, -2], [0, 1]]), "int64")
    return [
        *(op.permute_dims(x), op.permute_dims(x, [1, 0, -1]), op.flatten(x), nn.batch_flatten(x)),
        *(op.squeeze(op.expand_dims(x, [0, 2]), 0), op.broadcast_to(x, (2, 3, 4, 5)), op.flip(x, 1)),
        *(op.concat([x, -x], -1), op.stack([x, -x], 1), op.split(x, 2, 2), op.split(x, [1, 3], 1)),
        *(op.strided_slice(x, [2, 0], [-1, 1], [-9, 99], [-2, 1]), op.tile(x, [2, 1]), op.repeat(x, 2, 1)),
        *(op.take(x, places, 1, mode) for mode in ("clip", "wrap")),
        op.gather_elements(x, c(np.array([[[3, 0], [1, 2]]]), "int64"), 1),
        *(op.tril(x, 1), op.triu(x, -1), op.zeros_like(x), op.ones((2,), "int32"), op.full_like(x, c(2.5))),
        *(
            nn.pad(x, [0, 0, 1, 2, 2, 0], mode, 1.5)
            for mode in ("constant", "reflect", "replicate", "circular")
        ),
        *(op.arange(1, 9, 3), op.outer(op.flatten(x), op.arange(0.0, 2.0, 0.5))),
    ]


def norms(x, g, b):
    return [
        *(nn.layer_norm(x, g, b, [2]), nn.rms_norm(x, g, [-1]), nn.group_norm(x, g, b, 2, 1, [2])),
        nn.instance_norm(x, g, b, 1, [2]),
        *(nn.batch_norm(x, g, b, b, g * g, 1, training=training) for training in (True, False)),
    ]


def convolutions(x, w):
    last = {"data_layout": "NHWC", "kernel_layout": "HWIO"}
    return [
        nn.conv2d(x, w, (2, 1), (1, 0, 2, 1), (1, 2), groups=2),
        nn.conv2d(op.permute_dims(x, [0, 2, 3, 1]), op.permute_dims(w, [2, 3, 0, 1]), **last),
        nn.conv2d_transpose(x, w, (2, 1), (1, 0, 0, 1), (1, 0)),
        nn.conv1d(op.sum(x, 3), op.sum(w, 3), padding=1, groups=2),
    ]


def pools(x):
    return [
        nn.max_pool2d(x, 3, 2, 1),
        nn.max_pool2d(x, 2, 2, ceil_mode=True, layout="NHWC"),
        *(nn.avg_pool2d(x, 3, 2, (1, 0), ceil_mode=True, count_include_pad=count) for count in (True, False)),
        nn.adaptive_avg_pool2d(x, (1, 3)),
        op.image.resize2d(x, (14, 18), method="nearest_neighbor"),
    ]


def attention(q, k, v, bias):
    return [nn.attention(q, k, v, causal_mask="BottomRight"), nn.attention_bias(q, k, v, bias)]


CASES = {
    floats: arrays((3, 11), (11,)),
    integers: arrays((3, 11), (11,), dtype="int32"),
    reductions: arrays((3, 4, 5)),
    movements: arrays((3, 4, 5)),
    norms: arrays((3, 4, 4), (4,), (4,)),
    convolutions: arrays((1, 4, 5, 6), (4, 2, 3, 2)),
    pools: arrays((1, 2, 7, 6)),
    attention: arrays((1, 5, 2, 8), (1, 7, 2, 8), (1, 7, 2, 4), (1, 2, 5, 7)),
}


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_as_relax(function):
    assert_as_relax(function, CASES[function])


def test_heads_that_share_keys():
    q, k, v = inputs = arrays((1, 3, 4, 8), (1, 5, 2, 8), (1, 5, 2, 8))
    e = np.exp(np.einsum("bqhd,bkhd->bhqk", q, k.repeat(2, 2)) / np.float32(8**0.5))
    expected = np.einsum("bhqk,bkhd->bqhd", e / e.sum(-1, keepdims=True), v.repeat(2, 2))
    assert_close(call(machine(passed(module(nn.attention, inputs))), *inputs), [expected])


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: nn.adaptive_avg_pool2d(x, 3), "no multiples"),
        (lambda x: op.image.resize2d(x, (8, 8)), "method='linear'"),
        (lambda x: nn.max_pool2d(x, 2, padding=2), "only padding"),
        (lambda x: op.strided_slice(x, [0], [0], [0]), "no elements"),
    ],
)
def test_other_forms_are_refused(function, reason):
    with pytest.raises(akgpy.AkgError, match=reason):
        passed(module(function, arrays((1, 2, 4, 4))))

"""What torch.compile's back end does around the operators: options, reports, weights, views and writes."""

import copy

import pytest
import torch
from torch import nn
from torch._dynamo.exc import BackendCompilerFailed

import akgpy
from akgpy import pipeline
from aten_checks import agrees, seeded  # noqa: F401


def compiled(function, **options):
    return torch.compile(function, backend="akgpy", fullgraph=True, options=options)


@torch.library.custom_op("akgpy_tests::rolled", mutates_args=())
def rolled(x: torch.Tensor) -> torch.Tensor:
    return x.roll(1, 0).contiguous()


rolled.register_fake(lambda x: x.new_empty(x.shape))


def test_an_unknown_operator_stays_with_pytorch_and_is_reported(caplog):
    def function(x, w):
        view = w.t()
        hidden = rolled((x @ view).relu())
        return rolled(hidden + 1) @ view, hidden[1:], x.sin()

    x, w = torch.randn(5, 7), torch.randn(7, 7)
    torch.testing.assert_close(compiled(function)(x, w), function(x, w))
    graph = akgpy.torch_report()[-1]
    assert [(entry.operator, entry.count) for entry in graph.unsupported] == [("akgpy_tests.rolled.default", 2)]
    assert graph.arithmetic - graph.arithmetic_in_kernels == 2 * 35
    assert "akgpy_tests.rolled" in caplog.text and "left to PyTorch" in str(akgpy.torch_report())


def test_strict_makes_it_an_error():
    with pytest.raises(BackendCompilerFailed, match=r"(?s)AkgError.*cannot compile.*akgpy_tests\.rolled"):
        compiled(lambda x: rolled(x + 1), strict=True)(torch.ones(3))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"fast": True}, "no option 'fast'"), ({"strict": 1}, "True or False"), ({"hardware": "z80"}, "z80")],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(BackendCompilerFailed, match=message) as caught:
        compiled(lambda x: x + 1, **options)(torch.ones(3))
    assert isinstance(caught.value.inner_exception, akgpy.AkgError)


def test_options_reach_the_compiler():
    x = torch.randn(9, 33)
    on_npu = compiled(lambda x: (x * 2).sum(1), hardware="ascend910", simulate=True)
    torch.testing.assert_close(on_npu(x), (x * 2).sum(1))
    with pytest.raises(akgpy.AkgError, match="simulate"):
        compiled(lambda x: x * 3, hardware="ascend910")(x)


def _step(layer):
    layer.weight.grad = torch.ones_like(layer.weight)
    torch.optim.SGD([layer.weight], lr=0.5).step()


def _compiled_write(layer):
    compiled(lambda w: w.mul_(3))(layer.weight.detach())


def _through_numpy(layer):
    layer.weight.detach().numpy()[3] += 1


CHANGES = {
    "in place": lambda layer: layer.weight.add_(1),
    "through data": lambda layer: layer.weight.data.mul_(2),
    "new data": lambda layer: setattr(layer.weight, "data", torch.randn(20, 30)),
    "new parameter": lambda layer: setattr(layer, "weight", nn.Parameter(torch.randn(20, 30))),
    "state dict": lambda layer: layer.load_state_dict(nn.Linear(30, 20).state_dict()),
    "optimiser": _step,
    "compiled write": _compiled_write,
    "numpy": _through_numpy,
}


@torch.no_grad()
def test_no_change_to_packed_weights_is_missed():
    model, x = nn.Sequential(nn.Linear(30, 20), nn.BatchNorm1d(20)).eval(), torch.randn(17, 30)
    fast = compiled(model)
    for name, change in [*CHANGES.items(), ("statistics", lambda _: model[1].running_var.add_(2))]:
        for _ in range(2):
            fast(x)
            change(model[0])
            torch.testing.assert_close(fast(x), model(x), atol=1e-3, rtol=1e-4, msg=name)


@torch.no_grad()
def test_weights_that_numpy_holds_are_read_in_each_call():
    model, x = nn.Linear(30, 20), torch.randn(17, 30)
    held, fast = model.weight.detach().numpy(), compiled(model)
    fast(x)
    held += 1
    torch.testing.assert_close(fast(x), model(x))


@torch.no_grad()
def test_weights_are_packed_once_for_each_module_of_a_class(monkeypatch):
    from akgpy.runtime import program

    packings, set_up = [], program._set_up
    monkeypatch.setattr(program, "_set_up", lambda *args: packings.append(1) or set_up(*args))
    models, x = [nn.Sequential(nn.Linear(30, 20), nn.ReLU()) for _ in range(2)], torch.randn(17, 30)
    for model, fast in [(model, compiled(model)) for model in models] * 3:
        torch.testing.assert_close(fast(x), model(x))
    assert len(packings) == 2


def test_results_share_memory_and_have_strides_as_in_eager_mode():
    def function(x):
        y = x * 2
        return y, y.transpose(0, 1), x[1:], y + 1

    x = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    ours, theirs = compiled(function)(x), function(x)
    ours[0].zero_()
    theirs[0].zero_()
    torch.testing.assert_close(ours, theirs, check_stride=True)
    assert ours[2].data_ptr() == x[1:].data_ptr()


@pytest.mark.parametrize(
    "pick",
    [lambda x: x, lambda x: x.t(), lambda x: x[1:, ::2], lambda x: x[2]],
)
def test_writes_land_in_the_callers_memory(pick):
    def function(x, other):
        before = x * other
        x[..., 0] = 7
        x.add_(rolled(before))
        return before

    ours = torch.randn(6, 8)
    theirs, other = ours.clone(), torch.randn(1).expand(pick(ours).shape)
    torch.testing.assert_close(compiled(function)(pick(ours), other), function(pick(theirs), other))
    torch.testing.assert_close(ours, theirs)


def test_overlapping_arguments_behave_as_in_eager_mode():
    def function(a, b):
        a.mul_(2)
        return a + b

    ours = torch.arange(9.0)
    theirs = ours.clone()
    torch.testing.assert_close(compiled(function)(ours[1:], ours[:-1]), function(theirs[1:], theirs[:-1]))
    torch.testing.assert_close(ours, theirs)


def trains_alike(model, *inputs, **keywords):
    """In float64, so that no activation is on different sides of a kink."""
    model, inputs = model.double(), [x.double() for x in inputs]
    found = []
    for own in copy.deepcopy(model), compiled(model, strict=True):
        arguments = [x.clone().requires_grad_() for x in inputs]
        result = own(*arguments, **keywords)
        result.backward(torch.arange(result.numel()).reshape(result.shape).double().cos())
        found.append([result, *(x.grad for x in (*arguments, *own.parameters())), *own.buffers()])
    torch.testing.assert_close(found[1], found[0])


def test_a_convolutional_network_trains_like_eager_mode():
    model = nn.Sequential(
        nn.Conv2d(3, 18, 3, padding=1),
        nn.BatchNorm2d(18),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(18, 34, (3, 5), 2, 1, bias=False),
        nn.LeakyReLU(),
        nn.ConvTranspose2d(34, 4, 2, 2, groups=2),
    )
    trains_alike(model, torch.randn(2, 3, 13, 18))


@torch.library.custom_op("akgpy_tests::times_memory", mutates_args=())
def times_memory(gradient: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """Like a kernel in C, it takes ``x`` for contiguous."""
    return gradient.contiguous() * x.as_strided((x.numel(),), (1,)).view(x.shape)


times_memory.register_fake(lambda _, x: x.new_empty(x.shape))


class HalfSquare(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x / 2

    @staticmethod
    def backward(context, gradient):
        return times_memory(gradient, *context.saved_tensors)


def test_pytorchs_steps_get_saved_images_with_the_strides_of_eager_mode():
    def function(x, w):
        return HalfSquare.apply(nn.functional.conv2d(x, w))

    agrees(function, torch.randn(2, 3, 4, 5), torch.randn(4, 3, 1, 1, requires_grad=True), strict=False)


@pytest.mark.parametrize(
    ("dtype", "loss"),
    [
        (torch.complex64, lambda y: (y.conj() * (2 + 1j)).real.sum()),
        (torch.float32, lambda y: (y._neg_view() * y.detach()).sum()),
        (torch.float32, lambda y: y.sgn().sum()),
    ],
    ids=["conjugated", "negated", "zeros"],
)
def test_gradients_whose_values_are_not_in_their_memory_are_read_rightly(dtype, loss):
    x = torch.randn(5, dtype=dtype, requires_grad=True)
    ours, theirs = (torch.autograd.grad(loss(f(x)), x) for f in (compiled(lambda x: x * 3), lambda x: x * 3))
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize(
    "pool",
    [nn.MaxPool2d(3, 1, 1), nn.MaxPool2d((2, 3), 3, dilation=2, ceil_mode=True), nn.MaxPool3d(2, (1, 2, 3))],
    ids=str,
)
def test_max_pooling_hands_its_gradient_to_the_peaks(pool):
    trains_alike(pool, torch.randn(2, 3, 8, 11))


def test_a_decoder_layer_trains_like_eager_mode():
    layer = nn.TransformerDecoderLayer(12, 3, 20, 0.0, "gelu", batch_first=True)
    mask = nn.Transformer.generate_square_subsequent_mask(5).double()
    trains_alike(layer, torch.randn(2, 5, 12), torch.randn(2, 7, 12), tgt_mask=mask)


PADDING = torch.arange(7) >= torch.tensor([[7], [4]])
LATER = torch.ones(7, 7, dtype=torch.bool).triu(1)


@torch.no_grad()
@pytest.mark.parametrize(
    ("norm_first", "activation", "masks"),
    [
        (False, "relu", {"src_key_padding_mask": PADDING}),
        (True, "gelu", {"src_mask": LATER}),
        (False, "gelu", {"src_mask": LATER, "src_key_padding_mask": PADDING}),
    ],
)
def test_fused_encoder_layers_match_eager_mode(norm_first, activation, masks):
    layer = nn.TransformerEncoderLayer(12, 2, 20, 0.1, activation, batch_first=True, norm_first=norm_first)
    x = torch.randn(2, 7, 12)
    torch.testing.assert_close(compiled(layer.eval(), strict=True)(x, **masks), layer(x, **masks))


@torch.no_grad()
@pytest.mark.parametrize("average", [True, False])
def test_fused_multi_head_attention_matches_eager_mode(average):
    layer, x = nn.MultiheadAttention(12, 2, batch_first=True).eval(), torch.randn(2, 7, 12)
    weights = layer.in_proj_weight, layer.in_proj_bias + 1, layer.out_proj.weight, layer.out_proj.bias

    def function(x):
        return torch._native_multi_head_attention(x, x, x, 12, 2, *weights, PADDING, True, average, 1)

    torch.testing.assert_close(compiled(function, strict=True)(x), function(x))


def test_an_infinite_logit_spoils_its_row_as_in_eager_mode():
    x = torch.tensor([[1, torch.inf, 2], [-torch.inf] * 3, [0, -torch.inf, 1]])
    torch.testing.assert_close(compiled(lambda x: x.log_softmax(1))(x), x.log_softmax(1), equal_nan=True)


def test_a_profile_names_pytorchs_operators():
    x = torch.randn(8, 8)
    with akgpy.profile() as profile:
        compiled(lambda x: (x @ x).tanh())(x)
    assert [kernel.operators for kernel in profile.kernels] == [("mm", "tanh")]


@pytest.mark.parametrize("reduction", ["product", "minimum"])
def test_a_memory_limit_holds_for_the_backward_graph(reduction, monkeypatch):
    """All pairs would take 3.6 MB. The minimum's gradient needs the same distances on both of its sides."""

    def loss(x, y, v):
        squared = ((x[:, None] - y[None]) ** 2).sum(-1)
        return ((-squared / 9).exp() @ v if reduction == "product" else squared.amin(1)).square().sum()

    programs, saved, limit = [], [], 256 << 10
    compile_graph = pipeline.compile
    monkeypatch.setattr(
        pipeline, "compile", lambda *a, **k: (programs.append(compile_graph(*a, **k)), programs[-1])[1]
    )
    ours = [torch.randn(shape, requires_grad=True) for shape in ((900, 9), (1001, 9), (1001,))]
    theirs = [x.detach().double().requires_grad_() for x in ours]
    with torch.autograd.graph.saved_tensors_hooks(lambda x: (saved.append(x.nbytes), x)[1], lambda x: x):
        found = compiled(loss, memory_limit=limit)(*ours)
    found.backward()
    loss(*theirs).backward()
    for x, wanted in zip(ours[:2], theirs, strict=False):
        torch.testing.assert_close(x.grad.double(), wanted.grad, rtol=0, atol=1e-4 * wanted.grad.abs().max())
    assert len(programs) == 2
    assert max(sum(saved), *(program.peak_bytes for program in programs)) <= limit


@pytest.mark.parametrize("limit", [None, "256 KiB"])
def test_the_backward_graph_sees_an_input_as_it_was_before_a_write(limit):
    def loss(x, centres):
        return (x[:, None] - centres[None]).norm(dim=-1).sum() + (
            -((x[:, None] - centres[None]) ** 2).sum(-1)
        ).exp().sum()

    def step(x, centres):
        total = loss(x, centres)
        with torch.no_grad():
            centres.mul_(0.5)
        return total

    x, centres = torch.randn(300, 3, requires_grad=True), torch.randn(310, 3)
    (wanted,), halved = torch.autograd.grad(loss(x, centres), x), centres / 2
    compiled(step, memory_limit=limit)(x, centres).backward()
    torch.testing.assert_close((x.grad, centres), (wanted, halved), rtol=1e-3, atol=1e-3)


def test_a_large_mask_of_dropout_is_saved():
    x = torch.ones(1000, 64, requires_grad=True)
    y = compiled(lambda x: nn.functional.dropout(x * x, 0.5), memory_limit="256 KiB")(x)
    y.sum().backward()
    torch.testing.assert_close(x.grad, 2 * y.detach())

"""Symbolic extents through torch.compile, against eager PyTorch."""

import pytest

import akgpy
from akgpy.backends.cpu import CpuStages

torch = pytest.importorskip("torch")


@pytest.fixture
def compiled(monkeypatch):
    """The graphs that were given to the back end for CPUs."""
    graphs, start = [], CpuStages.__init__

    def counted(self, request, strides):
        graphs.append(request.graph)
        start(self, request, strides)

    monkeypatch.setattr(CpuStages, "__init__", counted)
    torch.manual_seed(0)
    torch._dynamo.reset()
    yield graphs
    torch._dynamo.reset()


def test_bert_at_ten_lengths_compiles_twice(compiled):
    transformers = pytest.importorskip("transformers")
    config = transformers.BertConfig(
        vocab_size=50, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32
    )
    model = transformers.BertModel(config).eval()
    ours = torch.compile(model, backend="akgpy")
    for length in 16, 32, 7, 2, 128, 97, 511, 512, 8, 3:
        tokens, mask = torch.randint(50, (3, length)), torch.ones(3, length, dtype=torch.long)
        mask[0, length - length // 3 :] = 0
        with torch.no_grad():
            torch.testing.assert_close(ours(tokens, mask).to_tuple(), model(tokens, mask).to_tuple())
    assert len(compiled) == 2 == sum(graph.compilations for graph in akgpy.torch_report()[-2:])


def test_gradients_at_any_batch_and_length(compiled):
    table, layer = torch.nn.Embedding(9, 8), torch.nn.Linear(8, 5)
    weights = [*table.parameters(), *layer.parameters()]

    def loss(tokens):
        return layer(table(tokens)).softmax(1).square().mean()

    ours = torch.compile(loss, backend="akgpy", dynamic=True)
    for shape in (3, 5), (2, 2), (8, 64), (17, 3), (5, 301):
        tokens = torch.randint(9, shape)
        torch.testing.assert_close(*(torch.autograd.grad(f(tokens), weights) for f in (ours, loss)))
    assert len(compiled) == 2  # forward and backward


def test_an_image_of_open_size_is_resized_in_kernels():
    def function(x):
        return torch.nn.functional.interpolate(x, size=(4, 5), mode="bilinear")

    fast = torch.compile(function, backend="akgpy", dynamic=True, options={"strict": True})
    for shape in (2, 3, 7, 9), (2, 3, 11, 6):
        x = torch.randn(shape)
        torch.testing.assert_close(fast(x), function(x))

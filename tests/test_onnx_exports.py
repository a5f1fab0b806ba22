"""Models as ``torch.onnx.export`` writes them, at other extents than those that they were exported with."""

import numpy as np
import pytest

import akgpy
from akgpy.ir.interpreter import interpret

torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Sequential(
            nn.ReflectionPad2d(1),
            nn.Conv2d(3, 8, 3, stride=2),
            nn.BatchNorm2d(8),
            nn.SiLU(),
            nn.MaxPool2d(3, 2, 1, ceil_mode=True),
            nn.Conv2d(8, 8, 3, padding=1, groups=8),
            nn.GroupNorm(2, 8),
            nn.ConvTranspose2d(8, 12, 3, 2, 1, 1),
            nn.PixelShuffle(2),
        )

    def forward(self, x):
        y = functional.interpolate(self.down(x), size=x.shape[2:], mode="bilinear")
        y = functional.interpolate(torch.cat([x, functional.pad(y[..., 1:], (1, 0))], 1), scale_factor=2)
        return functional.adaptive_avg_pool2d(y, 1).flatten(1).softmax(1)

    def arguments(self, batch, length):
        return (torch.randn(batch, 3, length + 4, 11),)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(20, 12), nn.Embedding(64, 12)
        self.norm, self.project = nn.LayerNorm(12), nn.Linear(12, 36)

    def forward(self, tokens):
        batch, length = tokens.shape
        x = self.words(tokens) + self.places(torch.arange(length))
        q, k, v = (t.view(batch, length, 3, 4).transpose(1, 2) for t in self.project(self.norm(x)).chunk(3, -1))
        seen = torch.ones(length, length).cumsum(0) >= torch.ones(length, length).cumsum(1)
        scores = (q @ k.transpose(2, 3) / 2).masked_fill(~(seen & (tokens >= 0)[:, None, None]), -torch.inf)
        x = x + functional.gelu((scores.softmax(-1) @ v).transpose(1, 2).reshape(batch, length, -1))
        x[:, 0] = 1
        return (x[:, -3:] @ self.words.weight.T).log_softmax(-1)

    def arguments(self, batch, length):
        return (torch.randint(20, (batch, length)),)


class Recommender(nn.Module):
    def __init__(self):
        super().__init__()
        self.items, self.history = nn.Embedding(30, 4), nn.LSTM(4, 5, batch_first=True, bidirectional=True)

    def forward(self, items):
        x = self.items(items)
        pairs = (x.sum(1) ** 2 - (x**2).sum(1)).sum(1, keepdim=True)
        return torch.sigmoid(pairs * 0.1 + self.history(x)[0].mean(1)).topk(3).values

    def arguments(self, batch, length):
        return (torch.randint(30, (batch, length)),)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("opset", [11, 14, 20])
@pytest.mark.parametrize("kind", [Convolutional, Decoder, Recommender])
def test_exported_models_agree_with_pytorch(kind, opset, tmp_path):
    torch.manual_seed(0)
    model, path = kind().eval(), tmp_path / "model.onnx"
    axes = {"x": {0: "batch", 2 if kind is Convolutional else 1: "length"}}
    torch.onnx.export(
        model,
        model.arguments(2, 8),
        path,
        dynamo=False,
        opset_version=opset,
        input_names=["x"],
        dynamic_axes=axes,
    )
    graph = akgpy.load(path)
    for arguments in (model.arguments(3, 5), model.arguments(1, 13)):
        arrays = [x.numpy() for x in arguments]
        (found,) = interpret(graph.bind([x.shape for x in arrays]), arrays)
        np.testing.assert_allclose(found, model(*arguments).detach().numpy(), rtol=1e-3, atol=1e-4, strict=True)

"""The cases of perf/rewrites.py: the workloads of EinNet and Tensat, as PyTorch modules with random weights."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn


class Case(NamedTuple):
    name: str
    module: Callable[[], nn.Module]
    shapes: list
    for_peers: Callable[[], nn.Module] | None = None  # where the plain formula would be unfair to them


class Band(nn.Module):
    """Longformer's G2BMM: ``out[b, m, w] = a[b, m] @ c[b, m + dilation * (w - reach)]``, and 0 off the ends."""

    def __init__(self, reach, dilation):
        super().__init__()
        self.reach, self.dilation = reach, dilation

    def forward(self, a, c):
        side = self.reach * self.dilation
        windows = nn.functional.pad(c, (0, 0, side, side)).unfold(1, 2 * side + 1, 1)
        return torch.einsum("bmk,bmkw->bmw", a, windows[..., :: self.dilation])


class BandInChunks(Band):
    """As Longformer computes it: each remainder by the dilation apart, in dense blocks along the diagonal."""

    def forward(self, a, c):
        (batch, length, depth), reach, dilation = a.shape, self.reach, self.dilation
        rows = max(n for n in range(1, min(reach, 64) + 1) if length // dilation % n == 0)
        a, c = (x.view(batch, -1, dilation, depth).transpose(1, 2) for x in (a, c))
        blocks = nn.functional.pad(c, (0, 0, reach, reach)).unfold(2, rows + 2 * reach, rows)
        dense = a.reshape(batch, dilation, -1, rows, depth) @ blocks
        band = dense.flatten(3).unfold(3, 2 * reach + 1, rows + 2 * reach + 1)
        return band.permute(0, 2, 3, 1, 4).reshape(batch, length, -1)


def generator(noise, widths, first_window):
    layers = [nn.ConvTranspose2d(noise, widths[0], first_window)]
    for before, after in itertools.pairwise(widths):
        layers += [nn.ReLU(), nn.ConvTranspose2d(before, after, 4, 2, 1)]
    return nn.Sequential(*layers, nn.Tanh())


class GlobalConvolution(nn.Module):
    """The block of the Global Convolutional Network: a large window as two pairs of thin ones."""

    def __init__(self, channels, features, size):
        super().__init__()

        def pair(first, second):
            return nn.Sequential(
                nn.Conv2d(channels, features, first, padding="same"),
                nn.Conv2d(features, features, second, padding="same"),
            )

        self.left, self.right = pair((size, 1), (1, size)), pair((1, size), (size, 1))

    def forward(self, x):
        return self.left(x) + self.right(x)


def csrnet():
    layers = []
    for before, after in itertools.pairwise((512, 512, 512, 512, 256, 128, 64)):
        layers += [nn.Conv2d(before, after, 3, padding=2, dilation=2), nn.ReLU()]
    return nn.Sequential(*layers)


def _weights(*shape):
    return nn.Parameter(torch.randn(shape) / shape[-2] ** 0.5)


class BertLayer(nn.Module):
    """Tensat's attention, which has no softmax."""

    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.last = (_weights(width, width) for _ in range(4))

    def forward(self, x):
        q, k, v = (
            (x @ w).view(len(x), self.heads, -1).transpose(0, 1) for w in (self.query, self.key, self.value)
        )
        return ((q @ k.transpose(1, 2)) @ v).transpose(0, 1).reshape(x.shape) @ self.last


class Bert(nn.Sequential):
    def __init__(self):
        super().__init__(*(BertLayer(1024, 16) for _ in range(8)))

    def calibrate(self, x):
        """Each layer is cubic, so its weights need the right scale, or all would end as zero or infinity."""
        for layer in self:
            layer.last /= layer(x).std()
            x = layer(x)


class NasRnn(nn.Module):
    """Each step has eight products of its input and eight of the state, all with weights of their own."""

    def __init__(self, width=512, steps=5):
        super().__init__()
        self.weights = nn.ParameterList(_weights(width, width) for _ in range(16 * steps))

    def forward(self, state, *inputs):
        weights = iter(self.weights)
        for x in inputs:
            t = [x @ next(weights) + state @ next(weights) for _ in range(8)]
            a, b = t[0].relu() + t[3].sigmoid(), t[1].sigmoid() + t[2].tanh()
            c, d = t[4].sigmoid() * t[5].tanh(), t[6].sigmoid() * t[7].relu()
            state = ((b.tanh() + c.tanh()).tanh() * (a.tanh() * d.tanh()).tanh()).tanh()
        return state


def _band(length, reach):
    shapes = [(8, length, 64)] * 2
    return Case(
        f"G2BMM {length}, reach {reach}", lambda: Band(reach, 4), shapes, lambda: BandInChunks(reach, 4)
    )


def _batched(name, module, *shape):
    return [Case(f"{name}, batch {batch}", module, [(batch, *shape)]) for batch in (1, 16)]


CASES = [
    Case("ResNet-18 convolution", lambda: nn.Conv2d(512, 512, 3, padding=1, bias=False), [(1, 512, 7, 7)]),
    Case("InfoGAN transposed", lambda: nn.ConvTranspose2d(448, 256, 4, 2, 1, bias=False), [(16, 448, 2, 2)]),
    Case("SRCNN convolution", lambda: nn.Conv2d(32, 1, 5, padding=2, bias=False), [(16, 32, 224, 224)]),
    _band(1024, 32),
    _band(4096, 256),
    _band(10000, 1000),
    *_batched("InfoGAN generator", lambda: generator(228, (448, 256, 128, 64, 3), 2), 228, 1, 1),
    *_batched("DCGAN generator", lambda: generator(100, (512, 256, 128, 64, 3), 4), 100, 1, 1),
    *_batched("FSRCNN last layer", lambda: nn.ConvTranspose2d(56, 1, 9, 4, 3, 1), 56, 32, 32),
    Case("Global Conv Network", lambda: GlobalConvolution(2048, 128, 7), [(1, 2048, 7, 7)]),
    *_batched("CSRNet", csrnet, 512, 14, 14),
    Case("BERT", Bert, [(64, 1024)]),
    Case("NasRNN", NasRnn, [(1, 512)] * 6),
]

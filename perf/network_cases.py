"""Eight networks with random weights, each with a batch, a loss and an optimiser.

Widths are the published ones. Batches, images and the depth of the three transformers are sized for two cores.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import transformers
from torch import nn
from torch.nn import functional

ADAMW = functools.partial(torch.optim.AdamW, lr=1e-4)
ADAM = functools.partial(torch.optim.Adam, lr=5e-4)
SGD = functools.partial(torch.optim.SGD, lr=1e-4, momentum=0.9, weight_decay=1e-4)


class Case(NamedTuple):
    model: nn.Module  # gives one tensor
    inputs: tuple
    target: torch.Tensor
    loss: Callable
    optimiser: Callable


def token_loss(logits, target):
    return functional.cross_entropy(logits.flatten(0, -2), target.flatten())


def padding_mask(batch, length):
    """Ones for tokens. Each row is shorter than the one before."""
    return (torch.arange(length) < length - 8 * torch.arange(batch)[:, None]).long()


class Logits(nn.Module):
    """A model of the transformers library, with positional inputs and a plain result."""

    def __init__(self, model, *names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True))).logits


class Translator(nn.Module):
    def __init__(self, words, width, length, dropout):
        super().__init__()
        self.embedding, self.gain = nn.Embedding(words, width), math.sqrt(width)
        nn.init.normal_(self.embedding.weight, std=1 / self.gain)
        self.core = nn.Transformer(width, 8, 3, 3, 4 * width, dropout, batch_first=True)
        self.head = nn.Linear(width, words)
        angles = torch.arange(length)[:, None] * 1e-4 ** (torch.arange(0, width, 2) / width)
        self.register_buffer("positions", torch.stack([angles.sin(), angles.cos()], -1).flatten(1))
        self.register_buffer("causal", nn.Transformer.generate_square_subsequent_mask(length))

    def forward(self, source, target):
        source, target = (self.embedding(x) * self.gain + self.positions for x in (source, target))
        return self.head(self.core(source, target, tgt_mask=self.causal, tgt_is_causal=True))


def transformer(dropout):
    source, shifted, target = torch.randint(8000, (3, 8, 64))
    return Case(Translator(8000, 512, 64, dropout), (source, shifted), target, token_loss, ADAMW)


def gpt(dropout):
    config = transformers.GPT2Config(
        n_layer=4, use_cache=False, embd_pdrop=dropout, attn_pdrop=dropout, resid_pdrop=dropout
    )
    tokens, target = torch.randint(config.vocab_size, (2, 2, 128))
    model = Logits(transformers.GPT2LMHeadModel(config), "input_ids", "attention_mask")
    return Case(model, (tokens, padding_mask(2, 128)), target, token_loss, ADAMW)


def bert(dropout):
    config = transformers.BertConfig(
        num_hidden_layers=4, hidden_dropout_prob=dropout, attention_probs_dropout_prob=dropout
    )
    model = Logits(transformers.BertForTokenClassification(config), "input_ids", "attention_mask")
    inputs = torch.randint(config.vocab_size, (4, 128)), padding_mask(4, 128)
    return Case(model, inputs, torch.randint(2, (4, 128)), token_loss, ADAMW)


class Recommender(nn.Module):
    """Wide&Deep on 39 fields as in the Criteo data. With ``pairs`` it is DeepFM."""

    def __init__(self, words, pairs):
        super().__init__()
        self.wide, self.embedding, self.pairs = nn.Embedding(words, 1), nn.Embedding(words, 80), pairs
        for table in self.wide, self.embedding:
            nn.init.normal_(table.weight, std=0.01)
        widths = 39 * 80, 1024, 512, 256, 128
        hidden = (layer for k in range(4) for layer in (nn.Linear(*widths[k : k + 2]), nn.ReLU()))
        self.deep = nn.Sequential(*hidden, nn.Linear(widths[-1], 1))

    def forward(self, ids, values):
        vectors = self.embedding(ids) * values[..., None]
        score = (self.wide(ids) * values[..., None]).sum(1) + self.deep(vectors.flatten(1))
        if self.pairs:
            score = score + 0.5 * (vectors.sum(1).square() - vectors.square().sum(1)).sum(1, keepdim=True)
        return score


def recommender(words, pairs, _):
    inputs = torch.randint(words, (1024, 39)), torch.rand(1024, 39)
    clicks = torch.randint(2, (1024, 1)).float()
    return Case(Recommender(words, pairs), inputs, clicks, functional.binary_cross_entropy_with_logits, ADAM)


def with_statistics(model, images):
    """Batch norms get the moments of one batch, so that values keep their size through the layers."""
    norms = [module for module in model.modules() if isinstance(module, nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
    with torch.no_grad():
        model.train()(images)
    for norm in norms:
        norm.momentum = 0.1
    return model


def resnet(_):
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
    images = torch.randn(4, 3, 224, 224)
    model = with_statistics(Logits(model, "pixel_values"), images)
    return Case(model, (images,), torch.randint(1000, (4,)), token_loss, SGD)


def unit(inputs, outputs, size, stride=1):
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.LeakyReLU(0.1))


class Residual(nn.Sequential):
    def __init__(self, width):
        super().__init__(unit(width, width // 2, 1), unit(width // 2, width, 3))

    def forward(self, x):
        return x + super().forward(x)


class Yolo(nn.Module):
    """YOLOv3 on Darknet-53. A row of the result is a box's centre and size, and 81 probabilities."""

    def __init__(self):
        super().__init__()
        self.stem = unit(3, 32, 3)
        self.stages = nn.ModuleList(
            nn.Sequential(unit(32 << k, 64 << k, 3, 2), *(Residual(64 << k) for _ in range(count)))
            for k, count in enumerate((1, 2, 8, 8, 4))
        )
        self.necks, self.heads = nn.ModuleList(), nn.ModuleList()
        for inputs, width in (1024, 512), (768, 256), (384, 128):
            pairs = (x for _ in range(2) for x in (unit(width, 2 * width, 3), unit(2 * width, width, 1)))
            self.necks.append(nn.Sequential(unit(inputs, width, 1), *pairs))
            self.heads.append(nn.Sequential(unit(width, 2 * width, 3), nn.Conv2d(2 * width, 255, 1)))
        self.ups = nn.ModuleList(
            nn.Sequential(unit(width, width // 2, 1), nn.Upsample(scale_factor=2)) for width in (512, 256)
        )
        self.register_buffer("anchors", torch.rand(3, 3, 1, 1, 2) / 4)

    def forward(self, images):
        x, features, boxes = self.stem(images), [], []
        for stage in self.stages:
            features.append(x := stage(x))
        for k, (neck, head) in enumerate(zip(self.necks, self.heads, strict=True)):
            x = neck(torch.cat([self.ups[k - 1](x), features[-1 - k]], 1) if k else x)
            raw = head(x).unflatten(1, (3, 85)).permute(0, 1, 3, 4, 2)
            cells = torch.arange(raw.shape[2])
            grid = torch.stack(torch.meshgrid(cells, cells, indexing="xy"), -1)
            centres, sizes = (raw[..., :2].sigmoid() + grid) / len(cells), raw[..., 2:4].exp() * self.anchors[k]
            boxes.append(torch.cat([centres, sizes, raw[..., 4:].sigmoid()], -1).flatten(1, 3))
        return torch.cat(boxes, 1)


def box_loss(boxes, target):
    present = target[..., 4:5]
    places = (present * (boxes[..., :4] - target[..., :4]).square()).mean()
    return places + functional.binary_cross_entropy(boxes[..., 4:], target[..., 4:])


def yolo(_):
    images, target = torch.randn(2, 3, 224, 224), torch.rand(2, 3 * (7**2 + 14**2 + 28**2), 85)
    target[..., 4:] = target[..., 4:] < 0.02
    return Case(with_statistics(Yolo(), images), (images,), target, box_loss, SGD)


class ForceField(nn.Module):
    """The energy of each atom of a chain in a periodic box: bonds, angles, torsions, and Lennard-Jones and
    Coulomb terms over a list of neighbours. Training fits the constants and moves the atoms.
    """

    def __init__(self, start, side, neighbours):
        super().__init__()
        atoms = len(start)
        self.side, self.shift = side, nn.Parameter(torch.zeros(atoms, 3))
        self.bonded = nn.Parameter(torch.rand(6, atoms - 3) + 0.5)
        self.charge = nn.Parameter(torch.randn(atoms) / 4)
        self.radius, self.depth = (nn.Parameter(torch.rand(16) / 4 + 0.25) for _ in range(2))
        self.register_buffer("kinds", torch.randint(16, (atoms,)))
        self.register_buffer("chain", torch.arange(atoms - 3) + torch.arange(4)[:, None])
        self.register_buffer("near", torch.cdist(start, start).topk(neighbours + 1, largest=False)[1][:, 1:])

    def shortest(self, vectors):
        return vectors - self.side * torch.floor(vectors / self.side + 0.5)

    def forward(self, coordinates):
        x = coordinates + self.shift
        a, b, c = (self.shortest(x[:, self.chain[k + 1]] - x[:, self.chain[k]]) for k in range(3))
        stiffness, length, bending, angle, barrier, phase = self.bonded
        bonds = stiffness * (a.norm(dim=-1) - length).square()
        cosines = (a * b).sum(-1) / (a.norm(dim=-1) * b.norm(dim=-1))
        angles = bending * (torch.acos(cosines.clamp(-0.999, 0.999)) - angle).square()
        first, second = torch.linalg.cross(a, b), torch.linalg.cross(b, c)
        turns = torch.atan2((a * second).sum(-1) * b.norm(dim=-1), (first * second).sum(-1))
        torsions = barrier * (1 + torch.cos(3 * turns - phase))

        distances = self.shortest(x[:, self.near] - x[:, :, None]).norm(dim=-1)
        radius, depth = self.radius[self.kinds], self.depth[self.kinds]
        sixth = ((radius[:, None] + radius[self.near]) / (2 * distances)) ** 6
        contacts = 4 * (depth[:, None] * depth[self.near]).sqrt() * (sixth.square() - sixth)
        coulomb = self.charge[:, None] * self.charge[self.near] * (1 - torch.erf(0.3 * distances)) / distances
        pairs = torch.where(distances < 3, contacts + coulomb, 0).sum(-1) / 2
        return pairs + functional.pad(bonds + angles + torsions, (0, 3))


def force_field(_):
    lattice = torch.cartesian_prod(*[torch.arange(16.0)] * 3)
    model = ForceField(lattice + torch.rand(4096, 3) / 4, 16.0, 96)
    coordinates = lattice + torch.rand(8, 4096, 3) / 4
    return Case(model, (coordinates,), torch.randn(8, 4096), functional.mse_loss, ADAM)


#: Each takes the probability of dropout, which only the three transformers have.
NETWORKS = {
    "transformer": transformer,
    "gpt": gpt,
    "bert": bert,
    "wide_and_deep": functools.partial(recommender, 200_000, False),
    "deepfm": functools.partial(recommender, 184_965, True),
    "resnet50": resnet,
    "yolov3": yolo,
    "force_field": force_field,
}

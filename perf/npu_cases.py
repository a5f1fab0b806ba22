"""The cases on which an NPU's tiles are compared, and their simulated cycles with given sizes."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

import akgpy
import corpus
from akgpy.fusion import fuse
from akgpy.fusion.splitting import split_of
from akgpy.runtime.npu import rules
from akgpy.runtime.npu.chip import Chip
from akgpy.runtime.npu.stream import Stream, most_issued
from akgpy.runtime.npu.timing import Timing
from akgpy.schedule.npu.nest import core_code
from akgpy.tiling.limits import Limits, Rule
from akgpy.tiling.mapping import Mapping
from akgpy.tiling.solver import solve

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "examples"))
import numpy_layers

NETWORKS = {
    "Transformer": ("transformer",),
    "GPT": ("gpt",),
    "BERT": ("bert_base", "bert_large"),
    "Wide&Deep": ("wide_deep", "wide_deep_ps"),
    "DeepFM": ("deep_fm", "deepfm"),
    "ResNet": ("resnet101",),
    "YOLOv3": ("yolov3_darknet53",),
    "MindSponge": ("sponge",),
}
_EACH = 7
# m, n, k
MATMULS = [(1024,) * 3, (4096, 768, 768), (4096, 3072, 768), (512, 768, 3072), (128, 1000, 2048), (2048,) * 3]
# batch, channels, side, features, window, stride
CONVOLUTIONS = [
    (8, 64, 56, 64, 3, 1),
    (8, 128, 28, 128, 3, 1),
    (8, 256, 56, 128, 1, 1),
    (8, 256, 28, 512, 3, 2),
]


def cases(rows):
    """(family, name, what ``graph_of`` takes). A network gives its first distinct kernels of 1/4 to 64 MiB."""
    sized = [row for row in corpus.distinct(rows) if 2**18 <= int(row["bytes_touched"]) <= 2**26]
    for family, networks in NETWORKS.items():
        own = [row for row in sized if row["network"] in networks and int(row["n_ops"]) >= 2]
        yield from ((family, row["path"], row) for row in own[:_EACH])
    yield from (("matmul", "x".join(map(str, sizes)), sizes) for sizes in MATMULS)
    yield from (("convolution", "x".join(map(str, sizes)), sizes) for sizes in CONVOLUTIONS)


def graph_of(case):
    """Products are in float16, with a bias and a ReLU. Convolutions are padded, with channels last."""
    if isinstance(case, dict):
        return corpus.graph_of(case)
    if len(case) == 3:
        m, n, k = case
        function, shapes = (lambda a, b, c: np.maximum(a @ b + c, 0)), [(m, k), (k, n), (n,)]
    else:
        batch, channels, side, features, window, stride = case
        shapes = [(batch, side, side, channels), (window, window, channels, features), (features,)]

        def function(x, w, bias):
            return np.maximum(numpy_layers.convolve(x, w, stride, window // 2, channels_last=True) + bias, 0)

    return akgpy.trace(function, *(np.broadcast_to(np.float16(0), shape) for shape in shapes))


class Subject:
    """The nest of a graph that is predicted to take longest."""

    def __init__(self, graph, hardware):
        plan = fuse(graph, hardware)
        self.machine, self.chip = plan.machine, Chip(akgpy.hwmodels.load(hardware))
        self.nest = max((n for group in plan.groups for n in group.nests), key=lambda n: n.tiles.seconds)
        self.extents, self.mapping = self.nest.problem.extents, Mapping(self.nest.problem, self.machine)

    def plan(self, tile=None, buffers=None, shares=None):
        """With ``tile`` in the working memory, and ``shares`` of some axes for one block. It may not fit."""
        pins = [(self.nest.tiles.working, axis, Rule(n, n)) for axis, n in enumerate(tile or ())]
        pins += [(self.machine.levels[0].name, axis, Rule(n, n)) for axis, n in (shares or {}).items()]
        return solve(self.nest.problem, self.machine, Limits(tuple(pins), buffers=buffers))

    def codes(self, tiles):
        nest = replace(self.nest, tiles=tiles)
        split = split_of(nest, self.machine)
        merges = [core_code(split.merge, self.machine, None, {})] if split else []
        return [core_code(nest, self.machine, split, {}), *merges]

    @staticmethod
    def instructions(codes):
        return sum(map(most_issued, codes))

    def cycles(self, codes, unless_above=np.inf):
        """Without the first launch. Infinite, if one pipe alone is busy for longer than ``unless_above``."""
        streams = list(map(Stream, codes))
        for stream in streams:
            rules.check(stream, self.chip)
        timings = [Timing(stream, self.chip) for stream in streams]
        launches = (len(codes) - 1) * self.chip.hardware.launch
        if (launches + sum(timing.least_seconds() for timing in timings)) * self.chip.clock > unless_above:
            return np.inf
        return (launches + sum(timing.run().seconds for timing in timings)) * self.chip.clock

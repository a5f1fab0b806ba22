"""What a program for a range of extents costs, against one that is compiled for each value.

Each kernel is compiled once for values up to 512, and then for three single values.
"""

import functools

import numpy as np

import akgpy
import harness
from akgpy.pipeline import compile_family

VALUES, LIMIT = (13, 100, 500), 512


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def attention(q, k, v):
    return softmax(q @ k.swapaxes(-1, -2) / 8) @ v


def two_layers(x, up, down):
    return (np.maximum(x.reshape(-1, x.shape[-1]) @ up, 0) @ down).reshape(x.shape) + x


def convolution(x, w):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    return np.einsum("nchwrs,fcrs->nfhw", np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3)), w)


CASES = {  # the function, its shapes, and its constants
    "sum of two, 2048 x n": (np.add, lambda n: [(2048, n)] * 2, []),
    "softmax, 2048 x n": (softmax, lambda n: [(2048, n)], []),
    "layer norm, 8 x n x 768": (layer_norm, lambda n: [(8, n, 768)], []),
    "attention, 12 x n x 64": (attention, lambda n: [(12, n, 64)] * 3, []),
    "two layers, 1 x n x 768": (two_layers, lambda n: [(1, n, 768), (768, 3072), (3072, 768)], [1, 2]),
    "two layers, 4 x n x 256": (two_layers, lambda n: [(4, n, 256), (256, 1024), (1024, 256)], [1, 2]),
    "convolution, n x 32 x 14 x 14": (convolution, lambda n: [(n, 32, 14, 14), (32, 32, 3, 3)], [1]),
}


def graph_of(function, shapes, values):
    return akgpy.trace(lambda *arrays: function(*arrays), *(np.zeros(s, np.float32) for s in shapes(**values)))


def kernels(options):
    random, figures, faults = np.random.default_rng(0), {}, {}
    for name, (function, shapes, constants) in CASES.items():
        if options.only and not any(text in name for text in options.only):
            continue
        build, given = functools.partial(graph_of, function, shapes), {"threads": options.threads}
        family = compile_family(build, {"n": (2, LIMIT)}, constants=constants, **given)
        for n in VALUES:
            arrays = [harness.aligned(random.standard_normal(shape, np.float32)) for shape in shapes(n)]
            programs = family.program({"n": n}), akgpy.compile(build({"n": n}), constants=constants, **given)
            ranged, exact = (functools.partial(program, *arrays) for program in programs)
            label = f"{name}, n = {n}"
            if fault := harness.disagreement(ranged(), exact(), 1e-4):
                faults[label] = fault
            figures[label] = harness.race({harness.OURS: ranged, "exact": exact}, 1)
            print(harness.case_line(label, figures[label]), flush=True)
        if family.compilations > 1:
            faults[name] = f"{family.compilations} compilations"
    return {"cases": figures, "summary": harness.summarise(figures)}, faults


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="only kernels whose name holds one of these")
    options = parser.parse_args()
    harness.finish(options, *kernels(options))


if __name__ == "__main__":
    main()

"""Writes the GPU benchmarks as bundles, and puts run_bundle.py beside them. It needs no GPU.

Copy the folder to a machine that has the GPU, CuPy and PyTorch, and there: python run_bundle.py .
The real kernels are those of corpus.suite, and are left out if the data folder is missing.
"""

import argparse
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import ml_dtypes  # noqa: F401  (it teaches NumPy the name bfloat16)
import numpy as np

import akgpy
import corpus
import torch_source
from akgpy.cli import bundling
from akgpy.runtime.gpu.bundles import PEER

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from numpy_layers import attention, convolve, softmax


class Case(NamedTuple):
    name: str
    function: Callable
    shapes: list
    dtype: str
    torch: str  # the same as an expression in x0, x1 and so on; nn is torch.nn.functional
    is_product: bool = False

    def graph(self):
        return akgpy.trace(self.function, *(np.zeros(shape, self.dtype) for shape in self.shapes))

    def peer(self):
        names = ", ".join(f"x{k}" for k in range(len(self.shapes)))
        text = f"nn = torch.nn.functional\n\n\ndef kernel({names}):\n    return ({self.torch},)\n"
        return (
            text + "\n\ndef cublas(a, b, out):\n    return (torch.matmul(a, b, out=out),)\n" * self.is_product
        )


def products():
    def product(m, n, k, dtype="float16", batch=()):
        name = "x".join(map(str, (*batch, m, n, k)))
        shapes = [(*batch, m, k), (*batch, k, n)]
        return Case(f"{dtype}-{name}", lambda a, b: (a @ b).astype(dtype), shapes, dtype, "x0 @ x1", True)

    yield from (product(n, n, n) for n in (1024, 2048, 4096))
    yield from (
        product(*x) for x in [(4096, 3072, 768), (4096, 768, 3072), (16, 4096, 4096), (1021, 1033, 1031)]
    )
    yield from (product(128, 128, 65536), product(512, 512, 64, batch=(48,)))
    yield from (product(2048, 2048, 2048, dtype) for dtype in ("bfloat16", "float32"))
    shapes, peer = [(4096, 768), (768, 3072), (3072,)], "torch.addmm(x2, x0, x1).relu()"
    yield Case("float16-bias-relu", lambda x, w, b: np.maximum(x @ w + b, 0), shapes, "float16", peer)


def layer_norm(x, weight, bias):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * weight + bias


def rows():
    for dtype, (count, length) in [
        ("float32", (8192, 1024)),
        ("float16", (8192, 1024)),
        ("float16", (1024, 16384)),
    ]:
        name, shapes = f"{dtype}-{count}x{length}", [(count, length), (length,), (length,)]
        yield Case(f"softmax-{name}", softmax, shapes[:1], dtype, "x0.softmax(-1)")
        yield Case(f"layer-norm-{name}", layer_norm, shapes, dtype, "nn.layer_norm(x0, x1.shape, x1, x2)")


def attentions():
    def case(length, size, causal):
        return Case(
            f"{length}x{size}" + "-causal" * causal,
            lambda q, k, v: attention(q, k, v, causal),
            [(2, 768 // size, length, size)] * 3,
            "float16",
            f"nn.scaled_dot_product_attention(x0, x1, x2, is_causal={causal})",
        )

    return [case(512, 64, False), case(1024, 64, False), case(1024, 64, True), case(1024, 128, False)]


def convolutions():
    def case(channels, features, size, window, stride):
        return Case(
            f"{channels}to{features}-at{size}-{window}x{window}-stride{stride}",
            lambda x, w: np.maximum(convolve(x, w, stride, window // 2), 0),
            [(8, channels, size, size), (features, channels, window, window)],
            "float16",
            f"nn.conv2d(x0, x1, None, {stride}, {window // 2}).relu()",
        )

    layers = [(3, 64, 224, 7, 2), (64, 64, 56, 3, 1), (256, 128, 56, 1, 1), (256, 256, 14, 3, 1)]
    return [case(*layer) for layer in layers]


SUITES = {"matmul": products, "rows": rows, "attention": attentions, "convolution": convolutions}


def cases(options):
    """For each bundle: its path, and functions that give its graph and its peer."""
    for suite, listed in SUITES.items():
        yield from ((f"{suite}/{case.name}", case.graph, case.peer) for case in listed())
    if not (options.data / "akg-kernels" / "index.tsv").is_file():
        print(f"the real kernels are left out, since {options.data} does not have them; see --data")
        return
    for row in corpus.suite(corpus.index(options)):
        yield (
            f"real/{row['path']}",
            lambda r=row: corpus.graph_of(r),
            lambda r=row: torch_source.source(r["file"]),
        )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--hardware", default="a100", help="the GPU's name or hardware file")
    corpus.add_options(parser)
    options = parser.parse_args(arguments)
    try:
        chip = akgpy.hwmodels.load(options.hardware)
    except akgpy.AkgError as error:
        parser.error(str(error))
    listed = [{"path": path, "graph": graph, "peer": peer} for path, graph, peer in cases(options)]
    failures = 0
    for row in corpus.subset(listed, options) or parser.error("no bundle's path holds the text of --only"):
        try:
            program, files = bundling.bundle(row["graph"](), chip)
            bundling.write_bundle(options.folder / row["path"], files | {PEER: row["peer"]().encode()})
            print(f"{row['path']}: {len(program.kernels)} kernels", flush=True)
        except Exception as error:  # one case must not cost the whole run
            failures += 1
            print(f"{row['path']}: {type(error).__name__}: {error}", file=sys.stderr)
    if options.folder.is_dir():
        shutil.copy(Path(__file__).with_name("run_bundle.py"), options.folder)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())

"""The basic rewrites, on and off, against PyTorch: the order of a chain of products, and pairwise distances.

akgpy compiles each formula as it is natural to write it. "off" is the same with rewrite="none", and "by hand"
is akgpy on the formula with its parentheses in the best places. Results are first checked in float64.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import akgpy
import harness
from harness import OURS

CHECKED_ROWS = 32


class Case(NamedTuple):
    formula: Callable
    shapes: list[tuple[int, ...]]
    peers: Callable  # from the module torch, to functions of tensors by their names
    by_hand: Callable | None = None
    apart: float = 0  # every second point is moved so far along each axis


def chain(a, b, v):
    return (a @ b) @ v


def best_chain(a, b, v):
    return a @ (b @ v)


def distances(a, b):
    return np.sqrt(((a[:, None] - b[None]) ** 2).sum(-1))


def nearest_distances(a, b):
    return distances(a, b).min(1)


def chain_peers(torch):
    return {"torch": chain, "torch by hand": best_chain}


def cdist(torch):
    """It expands the square too, with no care for cancellation."""
    return {"cdist": torch.cdist}


def direct_cdist(torch):
    return {"direct cdist": lambda a, b: torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")}


def nearest_cdist(torch):
    return {"cdist": lambda a, b: torch.cdist(a, b).amin(1)}


def pairs(n, m, k, formula=distances, peers=cdist, apart=0):
    return Case(formula, [(n, k), (m, k)], peers, apart=apart)


CASES = {
    "chain-4096": Case(chain, [(4096, 4096), (4096, 4096), (4096,)], chain_peers, best_chain),
    "distances-4096x4096x64": pairs(4096, 4096, 64),
    "two-clusters-4096x4096x64": pairs(4096, 4096, 64, peers=direct_cdist, apart=1000),
    "distances-1000x3000x784": pairs(1000, 3000, 784),
    "distances-300x500x128": pairs(300, 500, 128),
    "distances-2000x3000x3": pairs(2000, 3000, 3),
    "distances-16x50000x128": pairs(16, 50000, 128),
    "nearest-2000x10000x100": pairs(2000, 10000, 100, nearest_distances, nearest_cdist),
}


def measure(case, torch, options):
    random = np.random.default_rng(0)
    arrays = [harness.aligned(random.standard_normal(shape, np.float32)) for shape in case.shapes]
    for array in arrays:
        array[::2] += case.apart
    ways = {OURS: (case.formula, "basic"), "off": (case.formula, "none"), "by hand": (case.by_hand, "none")}
    jitted = {
        name: akgpy.jit(f, threads=options.threads, rewrite=mode) for name, (f, mode) in ways.items() if f
    }
    calls = {name: lambda f=f: f(*arrays) for name, f in jitted.items()}
    if torch:
        tensors = [torch.from_numpy(x) for x in arrays]
        calls |= {name: lambda f=f: f(*tensors) for name, f in case.peers(torch).items()}
    first, *others = (x.astype(np.float64) for x in arrays)
    wanted = case.formula(first[:CHECKED_ROWS], *others).astype(np.float32)
    for name, call in calls.items():
        if not np.allclose(np.asarray(call())[:CHECKED_ROWS], wanted, rtol=1e-3, atol=1e-3):
            raise ValueError(f"{name} disagrees with the formula in float64")
    return harness.race(calls, options.seconds)


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--seconds", type=float, default=3, help="of timing per case")
    parser.add_argument("--no-peers", action="store_true", help="time only akgpy")
    options = parser.parse_args()
    torch = None
    if not options.no_peers:
        harness.require("torch")
        torch = harness.start_torch(options.threads)

    cases, faults = harness.measure_each(options.only, lambda name: measure(CASES[name], torch, options))
    harness.finish(options, {"seconds": cases}, faults)


if __name__ == "__main__":
    main()

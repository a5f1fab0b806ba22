"""The real kernels for an NPU: each must get a plan and a program, which TVM builds. Nothing is simulated.

For each network it gives the share of the float16 and float32 arithmetic that runs on a vector or matrix
unit, in its median kernel.
"""

import functools
import multiprocessing
import statistics
from collections import defaultdict

import akgpy
import corpus
import harness
from akgpy.codegen.npu import build_core
from akgpy.fusion import fuse
from akgpy.schedule.npu.program import schedule_pipes

_FLOATS, _WANTED_SHARE = ("float16", "float32"), 0.95


def counted(row, hardware):
    """Operations by whether they are of the two floats and whether they are scalar code, or else a fault."""
    counts = defaultdict(int)
    try:
        schedule = schedule_pipes(fuse(corpus.graph_of(row), hardware))
        for code in {stage.code for k in schedule.kernels for launch in k.launches for stage in launch}:
            build_core(code)
            for (_, kind, dtype), count in code.arithmetic.items():
                counts[dtype in _FLOATS, kind == "scalar"] += count
    except (akgpy.AkgError, RuntimeError) as error:
        return f"{type(error).__name__}: {error}"
    return dict(counts)


def main():
    parser = harness.parser(__doc__)
    corpus.add_options(parser)
    parser.add_argument("--hardware", default="ascend910")
    options = parser.parse_args()
    rows = corpus.subset(corpus.index(options), options)
    with multiprocessing.get_context("spawn").Pool(options.threads) as pool:
        found = pool.map(functools.partial(counted, hardware=options.hardware), rows, 8)
    faults = {row["path"]: x for row, x in zip(rows, found, strict=True) if isinstance(x, str)}
    shares, with_scalar_code = defaultdict(list), 0
    for row, x in ((row, x) for row, x in zip(rows, found, strict=True) if row["path"] not in faults):
        with_scalar_code += any(is_scalar for _, is_scalar in x)
        if total := x.get((True, False), 0) + x.get((True, True), 0):
            shares[row["network"]].append(x.get((True, False), 0) / total)
    medians = {network: statistics.median(own) for network, own in shares.items()}
    faults |= {
        network: f"only {x:.0%} in its median kernel" for network, x in medians.items() if x < _WANTED_SHARE
    }
    print(f"{sum(not isinstance(x, str) for x in found)} of {len(rows)} kernels get a program")
    print(f"{with_scalar_code} have some scalar code")
    lowest = min(min(own) for own in shares.values())
    print(f"of {len(medians)} networks, the lowest median share is {min(medians.values()):.1%}")
    print(f"the lowest share in any kernel is {lowest:.1%}")
    harness.finish(options, {"medians": medians, "with_scalar_code": with_scalar_code}, faults)


if __name__ == "__main__":
    main()

"""The real kernels as CUDA: what NVRTC reports for them, and what the simulator counts. Nothing needs a GPU.

compiler: each kernel must have no spill, stay within the hardware file's limits, and take the shared memory
that was planned. sectors: the share of the bytes in the touched sectors that is used, in kernels of 1 MiB and
more that have no product and no loaded subscript.
"""

import functools
import multiprocessing
import statistics

import akgpy
import corpus
import harness
from akgpy.fusion import fuse
from akgpy.ir import walk
from akgpy.ir.samples import sample_inputs

_WANTED_USE = 0.9


def compiler_fault(row, hardware):
    graph, chip = corpus.graph_of(row), akgpy.hwmodels.load(hardware)
    for group, kernel in zip(
        fuse(graph, chip).groups, akgpy.compile(graph, hardware=chip).kernels, strict=True
    ):
        planned = max(nest.tiles.scratch_bytes for nest in group.nests)
        if (taken := kernel.usage[0].static_bytes + kernel.launches[0].dynamic_bytes) != planned:
            return f"{taken} bytes of shared memory are taken, and {planned} planned"
        for launch, usage in zip(kernel.launches, kernel.usage, strict=True):
            if usage.spill_store_bytes or usage.spill_load_bytes or usage.stack_bytes:
                return f"it spills: {usage}"
            if (
                launch.threads > chip.threads.per_block
                or usage.registers > chip.threads.registers_per_thread
                or usage.static_bytes != launch.static_bytes
                or usage.static_bytes + launch.dynamic_bytes > chip.threads.scratch_per_block
            ):
                return f"it is beyond the limits: {launch.threads} threads, {usage}"
    return None


def sector_use(row, hardware):
    """By block and by request, or None for a kernel of another kind."""
    graph = corpus.graph_of(row)
    nests = [nest for group in fuse(graph, hardware).groups for nest in group.nests]
    expressions = (x for nest in nests for statement in nest.statements for x in statement.expressions)
    if not nests or any(nest.factors for nest in nests) or walk.has_loaded_subscript(expressions):
        return None
    program = akgpy.compile(graph, hardware=hardware, simulate="check")
    program(*sample_inputs(graph))
    counts = [launch for kernel in program.counts for launch in kernel]
    return {
        "block": sum(x.block_used_bytes for x in counts) / (32 * sum(x.block_sectors for x in counts)),
        "request": sum(x.used_bytes for x in counts) / (32 * sum(x.sectors for x in counts)),
    }


def sector_figures(uses):
    figures = {}
    for measure in ("block", "request"):
        shares = {path: use[measure] for path, use in uses.items()}
        short = {path: shares[path] for path in sorted(shares, key=shares.get) if shares[path] < _WANTED_USE}
        figures[measure] = {"median": statistics.median(shares.values()), "short": short}
        print(
            f"by {measure}: median {figures[measure]['median']:.0%}, lowest {min(shares.values()):.0%}; "
            f"{len(shares) - len(short)} of {len(shares)} kernels use {_WANTED_USE:.0%} or more"
        )
        for path in list(short)[:20]:
            print(f"  {short[path]:.0%}  {path}")
    return figures


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("check", choices=["compiler", "sectors"])
    corpus.add_options(parser)
    parser.add_argument("--hardware", default="a100")
    parser.add_argument("--max-mib", type=float, default=32, help="of the kernels that are simulated")
    options = parser.parse_args()
    rows = corpus.subset(corpus.index(options), options)
    if options.check == "sectors":
        rows = [row for row in rows if 2**20 < int(row["bytes_touched"]) <= options.max_mib * 2**20]
    work = functools.partial(
        sector_use if options.check == "sectors" else compiler_fault, hardware=options.hardware
    )
    with multiprocessing.get_context("spawn").Pool(options.threads) as pool:
        found = {row["path"]: x for row, x in zip(rows, pool.map(work, rows, 4), strict=True) if x}
    if options.check == "sectors":
        harness.finish(options, sector_figures(found), {})
    print(f"{len(rows) - len(found)} of {len(rows)} kernels compile as planned for {options.hardware}")
    harness.finish(options, {"kernels": len(rows)}, found)


if __name__ == "__main__":
    main()

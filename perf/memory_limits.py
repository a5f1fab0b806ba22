"""Runs the reductions over all pairs under a limit of 100 MiB, each in a process with a hard cap on memory.

Once the program is compiled, the cap (RLIMIT_DATA) leaves room only for the limit, the outputs and threads'
stacks. The growth is the highest resident memory during the call, less that before it and the outputs.
Sampled rows are compared with float64. It needs Linux.
"""

import json
import re
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import akgpy
import harness
from map_reduce_cases import CASES, product

LIMIT, STACK = 100 << 20, 16 << 20
CHECKED_ROWS = 8
ALL = CASES | {"product-1000000": product(1_000_000)}


def status(name):
    return 1024 * int(re.search(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def capped(name, threads):
    case = ALL[name]
    arrays = case.arrays()
    graph, start = akgpy.trace(case.formula, *arrays), time.perf_counter()
    program = akgpy.compile(graph, threads=threads, memory_limit=LIMIT)
    compiling, outputs = time.perf_counter() - start, sum(tensor.nbytes for tensor in graph.outputs)
    before = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (status("VmData") + LIMIT + outputs + threads * STACK, before[1]))
    Path("/proc/self/clear_refs").write_text("5")  # the highest resident memory starts anew
    resident, start = status("VmRSS"), time.perf_counter()
    results = program(*arrays)
    seconds, growth = time.perf_counter() - start, status("VmHWM") - resident - outputs
    resource.setrlimit(resource.RLIMIT_DATA, before)
    rows = np.linspace(0, len(arrays[0]) - 1, CHECKED_ROWS).astype(int)
    figures = {"compile_seconds": compiling, "seconds": seconds, "peak_bytes": program.peak_bytes}
    return figures | {"growth_bytes": growth, "error": float(case.errors(arrays, results, rows))}


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=ALL, default=list(ALL))
    parser.add_argument("--here", action="store_true", help="run one case in this process, and print JSON")
    options = parser.parse_args()
    if sys.platform != "linux":
        harness.skip("it reads /proc")
    if options.here:
        print(json.dumps(capped(*options.only, options.threads)))
        return
    cases, faults = {}, {}
    for name in options.only:
        command = [sys.executable, __file__, "--here", "--only", name, "--threads", str(options.threads)]
        child = subprocess.run(command, capture_output=True, text=True, check=False)
        if child.returncode:
            faults[name] = child.stderr.strip().splitlines()[-1:]
            continue
        own = cases[name] = json.loads(child.stdout)
        print(
            f"compiled in {own['compile_seconds']:4.1f} s, ran {own['seconds']:5.1f} s, "
            f"planned {own['peak_bytes'] / 2**20:5.1f} MiB, grew {own['growth_bytes'] / 2**20:5.1f} MiB, "
            f"error {own['error']:.2f} of the allowed  {name}",
            flush=True,
        )
        if max(own["growth_bytes"], own["peak_bytes"]) > LIMIT or not own["error"] <= 1:
            faults[name] = "over the limit, or too far from float64"
    harness.finish(options, {"cases": cases}, faults)


if __name__ == "__main__":
    main()

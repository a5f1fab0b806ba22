"""One Dask worker against two, each a process of one thread on this machine, and against no cluster.

Even an idle cluster takes a tenth of a core. So only one is up at a time, and each round starts its own.
"""

import contextlib
import statistics
import time

import numpy as np

import akgpy
import harness
from map_reduce_cases import CASES, product

JOBS = {"product-250000": product(250_000), "neighbours-l2-100": CASES["neighbours-l2-100"]}
ONE_WORKER = "one worker"
SETUPS = {  # workers, and threads
    harness.OURS: (2, 1),
    ONE_WORKER: (1, 1),
    "two threads, no cluster": (0, 2),
    "one thread, no cluster": (0, 1),
}


def cluster(workers):
    from distributed import Client

    if not workers:
        return contextlib.nullcontext()
    return Client(n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)


def timed_call(formula, arrays, workers, threads):
    with cluster(workers) as client:
        function = akgpy.jit(formula, threads=threads, client=client)
        (function if workers else function.program)(*arrays)  # workers load the code in their first call
        start = time.perf_counter()
        results = function(*arrays)
        return time.perf_counter() - start, results


def measure(case, rounds):
    arrays, times = case.arrays(), {name: [] for name in SETUPS}
    for _ in range(rounds):
        results = {}
        for name, setup in SETUPS.items():
            seconds, results[name] = timed_call(case.formula, arrays, *setup)
            times[name].append(seconds)
        if not all(map(np.array_equal, results[ONE_WORKER], results[harness.OURS])):
            raise ValueError("two workers give other bits than one")
        if not case.errors(arrays, results[harness.OURS], [0, len(arrays[0]) - 1]) <= 1:
            raise ValueError("the result is too far from float64")
    return {name: statistics.median(own) for name, own in times.items()}


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    harness.require("distributed")
    print("the time of two workers, and the others' over it")
    cases, faults = harness.measure_each(options.only, lambda name: measure(JOBS[name], options.rounds))
    harness.finish(options, {"seconds": cases}, faults)


if __name__ == "__main__":
    main()

"""One Dask worker against two, each a process of one thread on this machine, and against no cluster."""

import contextlib
import statistics
import time

import numpy as np

import akgpy
import harness
from map_reduce_cases import CASES

JOBS = ["product-200000", "neighbours-l2-100"]


def measure(case, clients, rounds):
    arrays = case.arrays()
    jitted = {name: akgpy.jit(case.formula, threads=1, client=client) for name, client in clients.items()}
    results = {name: function(*arrays) for name, function in jitted.items()}  # which also loads the code
    if not all(map(np.array_equal, results["one worker"], results[harness.OURS])):
        raise ValueError("two workers give other bits than one")
    if not case.errors(arrays, results[harness.OURS], [0, len(arrays[0]) - 1]) <= 1:
        raise ValueError("the result is too far from float64")
    times = {name: [] for name in jitted}
    for _ in range(rounds):
        for name, function in jitted.items():
            start = time.perf_counter()
            function(*arrays)
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(own) for name, own in times.items()}


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=JOBS)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    harness.require("distributed")
    from distributed import Client

    with contextlib.ExitStack() as stack:
        settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
        two, one = (stack.enter_context(Client(n_workers=n, **settings)) for n in (2, 1))
        clients = {harness.OURS: two, "one worker": one, "one thread, no cluster": None}
        print("the time of two workers, and the others' over it")
        cases, faults = harness.measure_each(options.only, lambda x: measure(CASES[x], clients, options.rounds))
    harness.finish(options, {"seconds": cases}, faults)


if __name__ == "__main__":
    main()

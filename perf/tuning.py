"""The analytic plan against the best of a measured search.

The cases follow from fixed rules. Each family is put in the order of its names' SHA-256, without those of over
two billion multiply-adds, on which 128 trials would take long. The first of each family make the suite "first",
the next "second", and the next "fresh", which only confirms a figure and never serves to improve the model.

A figure is the least time of the search's finalists over the analytic plan's, timed again in turns, and at
most 1. With --from-random the search starts from random plans and has no analytic ranking, and the figure is
the analytic plan's time over the best that it found.
"""

import hashlib
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import akgpy
import contraction_cases
import corpus
import harness

MOST_MULTIPLY_ADDS = 2e9
SUITES = ["first", "second", "fresh"]
COUNTS = {"real": (10, 5, 5), "matmul": (9, 4, 4), "convolution": (9, 4, 4), "attention": (4, 2, 2)}


def _traced(case):
    return akgpy.trace(case.numpy, *(np.empty(shape, np.float32) for shape in case.shapes)), case.constants


def family(name, options):
    """Each case's name, and a function that gives its graph and its constants."""
    if name == "real":
        rows = corpus.suite(corpus.index(options))
        found = {row["path"]: lambda row=row: (corpus.graph_of(row), ()) for row in rows}
    else:
        cases = (case for case in contraction_cases.SUITES[name]() if case.multiply_adds <= MOST_MULTIPLY_ADDS)
        found = {f"{name} {case.name}": lambda case=case: _traced(case) for case in cases}
    return sorted(found.items(), key=lambda item: hashlib.sha256(item[0].encode()).digest())


def suite(options):
    number = SUITES.index(options.suite)
    for name, counts in COUNTS.items():
        yield from family(name, options)[sum(counts[:number]) :][: counts[number]]


def measure(graph, constants, database, options):
    start = time.perf_counter()
    outcomes = akgpy.search.tune(
        graph,
        database,
        trials=options.trials,
        analytic=not options.from_random,
        threads=options.threads,
        constants=constants,
    )
    tried = [outcome for outcome in outcomes if outcome.retimed]
    if options.from_random:
        share = sum(x.weight for x in tried) / sum(x.weight * x.retimed for x in tried)
    else:
        share = 1 - sum(x.weight * max(0, 1 - x.retimed) for x in tried)
    trials = [trial for outcome in outcomes for trial in outcome.trials]
    return {
        "share": share,
        "trials": len(trials),
        "faults": [
            f"{trial.status}: {trial.note} {trial.trace}" for trial in trials if trial.status != "timed"
        ],
        "search_seconds": time.perf_counter() - start,
        "winners": [x.winner.trace for x in outcomes if x.winner],
    }


def main():
    parser = harness.parser(__doc__)
    corpus.add_options(parser)
    parser.add_argument("--suite", choices=SUITES, default="first")
    parser.add_argument("--trials", type=int, default=128)
    parser.add_argument("--from-random", action="store_true", help="judge the search, on every sixth case")
    parser.add_argument("--database", type=Path, help="keep the trials there, and go on from them")
    options = parser.parse_args()
    harness.require("xgboost")
    chosen = list(suite(options))[2::6] if options.from_random else suite(options)
    cases, faults = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for name, make in [x for x in chosen if any(word in x[0] for word in options.only or [""])][
            :: options.every
        ]:
            own = cases[name] = measure(*make(), options.database or Path(folder, "tuning.sqlite"), options)
            print(
                f"{own['share']:5.1%} {own['trials']:4} trials {own['search_seconds']:4.0f} s  {name}",
                flush=True,
            )
            print(*(f"       {x}\n" for x in own["winners"] + own["faults"][:3]), sep="", end="", flush=True)
            if any(fault.startswith(("wrong", "crashed")) for fault in own["faults"]):
                faults[name] = "a candidate was wrong, or crashed"
    shares = {name: own["share"] for name, own in cases.items()}
    worst = min(shares, key=shares.get)
    mean = statistics.geometric_mean(shares.values())
    print(f"\ngeometric mean {mean:.1%}, worst {shares[worst]:.1%} ({worst})")
    harness.finish(options, {"cases": cases}, faults)


if __name__ == "__main__":
    main()

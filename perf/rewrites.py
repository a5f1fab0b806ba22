"""The workloads of EinNet and Tensat through torch.compile, with rewriting off and with the search.

The peers are eager PyTorch and Inductor, which freezes the weights as akgpy does. A second table has the gain
over no rewriting for searches of limited depth. Depths that give the same graph share one timing.
"""

import contextlib
import functools
import os
import statistics
import tempfile
import time

import akgpy
import harness
from akgpy.fusion import plan as planning
from harness import OURS

OFF, PEERS = "rewriting off", ("eager", "inductor")
DEPTHS = (1, 2, 3, 5)
TOLERANCE = 1e-3  # of the results' mean size; BERT without a softmax triples its errors in each layer


@contextlib.contextmanager
def watched_rewriting():
    """Gives a list with, for each graph, a function that rewrites it anew, its new text, and the seconds."""
    seen, prepare = [], planning.prepare

    def timed(graph, constants, machine, mode, predict):
        def text(other):
            return str(prepare(graph, constants, machine, other, predict)[0])

        start = time.perf_counter()
        rewritten = prepare(graph, constants, machine, mode, predict)
        seen.append((text, str(rewritten[0]), time.perf_counter() - start))
        return rewritten

    planning.prepare = timed
    try:
        yield seen
    finally:
        planning.prepare = prepare


def compiled(torch, module, inputs, **how):
    """A call of the module. It has been made once."""
    call = functools.partial(torch.compile(module, fullgraph=True, dynamic=False, **how), *inputs)
    call()
    return call


def measure(case, torch, options):
    torch.compiler.reset()
    torch.manual_seed(0)
    module, inputs = case.module().eval(), [torch.randn(shape) for shape in case.shapes]
    getattr(module, "calibrate", lambda *_: None)(*inputs)

    def ours(rewrite):
        return compiled(torch, module, inputs, backend="akgpy", options={"rewrite": rewrite, "strict": True})

    with watched_rewriting() as seen:
        calls = {OURS: ours("search"), OFF: ours("none")}
    (text_of, searched, searching), (_, plain, _) = seen
    names, by_depth = {searched: OURS, plain: OFF}, {}
    for depth in options.depths:
        by_depth[depth] = name = names.setdefault(text_of(akgpy.Search(depth=depth)), f"depth {depth}")
        if name not in calls:
            calls[name] = ours(akgpy.Search(depth=depth))
    peer = case.for_peers() if case.for_peers else module
    calls["eager"] = functools.partial(peer, *inputs)
    if not options.no_inductor:
        calls["inductor"] = compiled(torch, peer, inputs, backend="inductor")
    expected = calls["eager"]()
    for name, call in calls.items():
        if fault := harness.disagreement([call()], [expected], TOLERANCE):
            raise ValueError(f"{name} disagrees with eager PyTorch: {fault}")
    times = harness.race(calls, options.seconds * len(calls), rounds=7)
    return {
        "seconds": {name: times[name] for name in (OURS, OFF, *PEERS) if name in times},
        "search_seconds": searching,
        "is_changed": searched != plain,
        "gains": {depth: times[OFF] / times[name] for depth, name in by_depth.items()},
    }


def print_depths(records, depths):
    rows = {
        name: [*record["gains"].values(), record["seconds"][OFF] / record["seconds"][OURS]]
        for name, record in records.items()
    }
    rows["geometric mean"] = list(map(statistics.geometric_mean, zip(*rows.values(), strict=True)))
    print("\nThe time with rewriting off over ours, by the depth of the search")
    print("".join(f"{n:6}" for n in (*depths, akgpy.Search().depth)))
    for name, gains in rows.items():
        print("".join(f"{gain:6.2f}" for gain in gains), "", name)


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="only cases whose name holds one of these")
    parser.add_argument("--seconds", type=float, default=0.7, help="of timing per contender and case")
    parser.add_argument("--depths", nargs="*", type=int, default=DEPTHS, help="none leaves their table out")
    parser.add_argument("--no-inductor", action="store_true", help="leave out the peer that is slow to compile")
    options = parser.parse_args()
    harness.require("torch")
    os.environ["TORCHINDUCTOR_FREEZING"] = "1"
    cache = tempfile.TemporaryDirectory()
    os.environ["AKGPY_CACHE_DIR"] = cache.name
    torch = harness.start_torch(options.threads)
    from rewrite_cases import CASES

    print("Our time, the others' over ours, and that of the search. A * marks a graph that stays as it is.")
    records, faults = {}, {}
    for case in CASES:
        if any(text in case.name for text in options.only or [""]):
            try:
                records[case.name] = record = measure(case, torch, options)
            except Exception as error:  # reported at the end, so that one case does not cost the whole run
                faults[case.name] = f"{type(error).__name__}: {error}"[:300]
                continue
            label = f"{record['search_seconds']:4.1f} s  {case.name}" + " *" * (not record["is_changed"])
            print(harness.case_line(label, record["seconds"]), flush=True)
    against = {
        name: {
            OURS: times[OURS],
            OFF: times[OFF],
            "the faster peer": min(times[k] for k in PEERS if k in times),
        }
        for name, times in ((name, record["seconds"]) for name, record in records.items())
    }
    summary = harness.summarise(against, worst=3)
    if records and options.depths:
        print_depths(records, options.depths)
    harness.finish(options, {"cases": records, "summary": summary}, faults)


if __name__ == "__main__":
    main()

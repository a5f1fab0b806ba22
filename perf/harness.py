"""What the benchmarks share: fair timing of several contenders, and the report."""

import argparse
import importlib.metadata
import importlib.util
import json
import os
import platform
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import platformdirs

from akgpy import hwmodels

OURS = "akgpy"


def parser(description):
    result = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    result.add_argument("--threads", type=int, default=hwmodels.usable_cores(), help="for every contender")
    result.add_argument("--json", type=Path, metavar="FILE", help="also write all figures to this file")
    return result


def skip(reason):
    print(f"skipped: {reason}")
    sys.exit(0)


def require(*modules):
    missing = [name for name in modules if importlib.util.find_spec(name) is None]
    if missing:
        skip(f"{', '.join(missing)} not installed; pip install -r requirements/perf.txt, or pass --no-peers")


def start_torch(threads):
    """Import PyTorch with Inductor's defaults for the code it makes, and its cache kept between runs."""
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", platformdirs.user_cache_dir("akgpy-perf-inductor"))
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")  # no workers that start up during a timing
    import torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    return torch


def inductor(torch, function):
    """One graph with static shapes. ``fullgraph`` makes any fall back to eager mode an error."""
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, dynamic=False)


def aligned(array):
    """A copy that starts on a cache line, as PyTorch's own tensors do."""
    raw = np.empty(array.nbytes + 64, np.uint8)
    start = -raw.ctypes.data % 64
    copy = raw[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def stream(torch, read, written):
    """A call that only moves bytes, between buffers that exist already: the measured roofline."""
    source, target = torch.ones(read // 4), torch.zeros(written // 4)
    both = min(len(source), len(target))
    copied_from, copied_to, only_read, only_written = source[:both], target[:both], source[both:], target[both:]
    rest = only_read.sum if len(only_read) else lambda: only_written.fill_(1)

    def call():
        copied_to.copy_(copied_from)
        rest()

    return call


def disagreement(ours, theirs, tolerance):
    """Describe the first pair of results whose mean difference is above ``tolerance`` of their mean size.

    Contenders round half floats at different places, so single elements may fall on either side of a
    comparison. ``akgpy run --check`` is the check by element.
    """
    for k, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        a, b = np.atleast_1d(np.asarray(a), np.asarray(b))
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return f"result {k} is {a.dtype}{a.shape} against {b.dtype}{b.shape}"
        wide = np.result_type(a, np.float32)
        difference, size = np.abs(np.subtract(a, b, dtype=wide)).mean(), np.abs(b.astype(wide)).mean()
        if not difference <= tolerance * size:
            return f"result {k} differs by {difference:.3g} on average, at a size of {size:.3g}"
    return None


def race(contenders, seconds, prepare=lambda: None, rounds=5):
    """The median time of a call to each contender, from about ``seconds`` of interleaved rounds in all.

    A turn is a rest, a warm-up, then timed calls. ``prepare`` runs before every call, off the clock.
    """
    turn = seconds / rounds / len(contenders)
    medians = {name: [] for name in contenders}
    names = list(contenders)
    for first in range(rounds):
        for name in names[first % len(names) :] + names[: first % len(names)]:
            _rest()
            _calls(contenders[name], prepare, turn * 0.25)
            medians[name].append(statistics.median(_calls(contenders[name], prepare, turn * 0.55)))
    return {name: statistics.median(times) for name, times in medians.items()}


def _rest():
    """Wait until the last contender's threads have stopped spinning."""
    for _ in range(50):
        before = time.process_time()
        time.sleep(0.012)  # longer than a scheduler tick, on which other threads' time is booked
        if time.process_time() - before < 0.001:
            return


def _calls(call, prepare, seconds):
    times, deadline = [], time.perf_counter() + seconds
    while not times or time.perf_counter() < deadline:
        prepare()
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def case_line(name, times):
    """Our time, then each peer's time over ours."""
    peers = "".join(f"  {peer} {time / times[OURS]:5.2f}x" for peer, time in times.items() if peer != OURS)
    return f"{times[OURS] * 1e3:9.3f} ms{peers}  {name}"


def measure_each(names, measure):
    """Print each case's times. Faults are returned beside them, so that one does not cost the whole run."""
    cases, faults = {}, {}
    for name in names:
        try:
            cases[name] = measure(name)
            print(case_line(name, cases[name]), flush=True)
        except Exception as error:
            faults[name] = f"{type(error).__name__}: {error}"[:300]
    return cases, faults


def summarise(cases, worst=5):
    """Print and return, per peer, the statistics of its time over ours. ``cases`` is {name: times}."""
    summary = {}
    for peer in dict.fromkeys(peer for times in cases.values() for peer in times if peer != OURS):
        ratios = {name: times[peer] / times[OURS] for name, times in cases.items() if peer in times}
        mean, median = statistics.geometric_mean(ratios.values()), statistics.median(ratios.values())
        lowest = {name: ratios[name] for name in sorted(ratios, key=ratios.get)[:worst]}
        summary[peer] = {"geometric_mean": mean, "median": median, "worst": lowest}
        title = (
            "share of the roofline (stream's time over ours)"
            if peer == "stream"
            else f"{peer}'s time over ours"
        )
        print(f"\n{title}, {len(ratios)} cases: geometric mean {mean:.2f}, median {median:.2f}; the worst:")
        for name, ratio in lowest.items():
            print(f"  {ratio:5.2f}  {name}")
    return summary


def finish(options, figures, faults):
    """Write the JSON file, list what went wrong, and exit with 1 if anything did."""
    if options.json:
        loaded = [name for name in ("numpy", "torch", "onnxruntime") if name in sys.modules]
        setting = {
            "platform": platform.platform(),
            "threads": options.threads,
            "versions": {name: importlib.metadata.version(name) for name in loaded},
        }
        options.json.write_text(json.dumps(setting | figures | {"faults": faults}, indent=2) + "\n")
    for name, fault in faults.items():
        print(f"FAULT {name}: {fault}")
    sys.exit(1 if faults else 0)

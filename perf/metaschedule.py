"""akgpy's untuned kernels against the best that TVM's MetaSchedule finds, and what each takes to choose.

Each side gets the layout of the same arrays, with no weights packed ahead. One search goes on to 1,000 trials,
for its time; its kernel too is the best of the first 256. A search's records and its time are kept in the
user's cache folder, so only the first run takes long.
"""

import json
import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import platformdirs

import akgpy
import harness
from akgpy.fusion.steering import nests_of
from akgpy.runtime import allocator
from akgpy.tiling.solver import solve
from harness import OURS

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from numpy_layers import convolve

LONG_CASE, LONG_TRIALS = "matmul-1024", 1000
FOLDER = platformdirs.user_cache_path("akgpy-perf-metaschedule")


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def strided(x, w):
    return convolve(x, w, 2, 3, channels_last=True)


def depthwise(x, w):
    return convolve(x, w.swapaxes(2, 3), 1, 1, groups=x.shape[-1], channels_last=True)


def _matmul(topi, a, b):
    return topi.nn.matmul(a, b)


#: The shapes, the NumPy code and the TOPI operator. But for the larger products, they are MetaSchedule's own.
CASES = {
    "matmul-1024": ([(1024, 1024)] * 2, np.matmul, _matmul),
    "matmul-128": ([(128, 128)] * 2, np.matmul, _matmul),
    "scores-12x128x64": (
        [(12, 128, 64)] * 2,
        lambda a, b: a @ b.swapaxes(1, 2),
        lambda t, a, b: t.nn.batch_matmul(a, b),
    ),
    "conv-7x7-stride-2": (
        [(1, 224, 224, 3), (7, 7, 3, 64)],
        strided,
        lambda topi, x, w: topi.nn.conv2d_nhwc(x, w, 2, 3, 1),
    ),
    "depthwise-3x3": (
        [(1, 112, 112, 32), (3, 3, 32, 1)],
        depthwise,
        lambda topi, x, w: topi.nn.depthwise_conv2d_nhwc(x, w, 1, 1, 1),
    ),
    "softmax-256": ([(256, 256)], softmax, lambda topi, x: topi.nn.softmax(x)),
}


def build(module, target, _params=None):
    """MetaSchedule's own builder imports more than its time-out allows on a small machine."""
    import tvm
    from tvm.s_tir.transform import RemoveWeightLayoutRewriteBlock

    return tvm.tirx.build(RemoveWeightLayoutRewriteBlock(skip_tensor_rewrite=True)(module), target=target)


def tuned(name, trials, threads):
    """Its best kernel, the shape of the result, and the trials and the seconds of the search."""
    import tvm
    from tvm import te, topi
    from tvm.s_tir import meta_schedule

    shapes, _, operator = CASES[name]
    processor = tvm.target.codegen.llvm_get_system_cpu()
    target = tvm.target.Target({"kind": "llvm", "mcpu": processor, "num-cores": threads})
    inputs = [te.placeholder(shape, "float32", f"x{k}") for k, shape in enumerate(shapes)]
    result = operator(topi, *inputs)
    function = te.create_prim_func([*inputs, result])
    if "layout_free_buffers" in function.attrs:  # or it would rewrite the weights' layout off the clock
        function = function.without_attr("layout_free_buffers")
    searched = max(trials, LONG_TRIALS * (name == LONG_CASE))
    folder = FOLDER / f"{name}-{searched}-{processor}-{threads}"
    if not (folder / "seconds.json").exists():
        for unfinished in folder.glob("*.json"):
            unfinished.unlink()
        builder, start = meta_schedule.builder.LocalBuilder(f_build=build, timeout_sec=120), time.perf_counter()
        meta_schedule.tune_tir(
            function, target, str(folder), searched, num_trials_per_iter=32, builder=builder, seed=0
        )
        (folder / "seconds.json").write_text(json.dumps(time.perf_counter() - start))
    records = (folder / "database_tuning_record.json").read_text().splitlines(keepends=True)
    with tempfile.TemporaryDirectory() as first:
        shutil.copy(folder / "database_workload.json", first)
        Path(first, "database_tuning_record.json").write_text("".join(records[:trials]))
        database = meta_schedule.database.JSONDatabase(work_dir=first)
    schedule = meta_schedule.tir_integration.compile_tir(database, function, target)
    search = {"trials": len(records), "seconds": json.loads((folder / "seconds.json").read_text())}
    return build(schedule.mod, target)["main"], tuple(map(int, result.shape)), search


def waits(graph, threads):
    """Of the solver alone, on all the nests of the plan, and of compiling with an empty cache."""
    nests, rounds = list(nests_of(akgpy.fusion.fuse(graph, threads=threads))), []
    for _ in range(21):
        start = time.perf_counter()
        for nest, machine, _ in nests:
            solve.__wrapped__(nest.problem, machine)
        rounds.append(time.perf_counter() - start)
    solve.cache_clear()
    start = time.perf_counter()
    program = akgpy.compile(graph, threads=threads)
    return program, {"solver": statistics.median(rounds), "compile": time.perf_counter() - start}


def measure(name, options, searches):
    import tvm

    shapes, function, _ = CASES[name]
    random = np.random.default_rng(0)
    arrays = [harness.aligned(random.standard_normal(shape, np.float32)) for shape in shapes]
    kernel, shape, search = tuned(name, options.trials, options.threads)
    program, own = waits(akgpy.trace(function, *arrays), options.threads)
    searches[name] = search | own
    ours, theirs = (harness.aligned(np.zeros(shape, np.float32)) for _ in range(2))
    tensors = [*map(tvm.runtime.from_dlpack, (*arrays, theirs))]
    calls = {
        OURS: lambda: program(*arrays),
        "metaschedule": lambda: kernel(*tensors),  # which neither converts nor allocates
        "called as ours": lambda: kernel(*arrays, allocator.empty(shape, theirs.dtype)),
    }
    ours[...], _ = calls[OURS]()[0], calls["metaschedule"]()
    for result in (ours, theirs):
        if fault := harness.disagreement([result], [function(*arrays)], 1e-4):
            raise ValueError(fault)
    return harness.race(calls, options.seconds)


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--trials", type=int, default=256)
    parser.add_argument("--seconds", type=float, default=4, help="of timing per case")
    options = parser.parse_args()
    harness.require("xgboost")
    os.environ["TVM_NUM_THREADS"] = str(options.threads)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["AKGPY_CACHE_DIR"] = cache
        akgpy.jit(np.negative)(np.ones(3))  # imports are no part of the time to compile
        searches = {}
        cases, faults = harness.measure_each(options.only, lambda name: measure(name, options, searches))
    for name, own in searches.items():
        print(
            f"{own['trials']} trials took {own['seconds']:.0f} s: {own['seconds'] / own['solver']:,.0f} times "
            f"the solver's {own['solver'] * 1e3:.2f} ms, and {own['seconds'] / own['compile']:,.0f} times "
            f"compiling's {own['compile']:.2f} s  {name}"
        )
    harness.finish(
        options, {"seconds": cases, "searches": searches, "summary": harness.summarise(cases)}, faults
    )


if __name__ == "__main__":
    main()

"""The differential fuzzer. It writes each failure to a folder: a graph as a small script, or the damaged file.

    python tests/fuzz.py cpu --count 10000          # also gpu and npu, on their simulators
    python tests/fuzz.py composite --count 20000    # also hardware and plan

All runs in forked processes, so a crash or a hang is a failure like any other.
"""

import argparse
import collections
import functools
import multiprocessing
import os
import signal
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

sys.path.append(str(Path(__file__).parents[1] / "examples"))

import fuzz_files
from akgpy.errors import OverLimitError
from akgpy.hwmodels import usable_cores
from fuzz_graphs import TARGETS, random_case

PATIENCE = 120  # seconds
_FILES_PER_PROCESS = 200
_MOST_SHRINKS = 300


class Failure(NamedTuple):
    kind: str
    report: str


def isolated(work, patience=PATIENCE):
    """What ``work`` returns in a process of its own, or a Failure."""
    ours, theirs = multiprocessing.Pipe(duplex=False)
    if not (child := os.fork()):
        try:
            theirs.send(work())
        except BaseException as error:
            theirs.send(Failure(type(error).__name__, traceback.format_exc()))
        finally:
            os._exit(0)
    theirs.close()
    try:
        return ours.recv() if ours.poll(patience) else Failure("hang", f"no answer in {patience} s")
    except EOFError:
        return Failure("crash", "the process died")
    finally:
        ours.close()
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


def verdict(case):
    def work():
        try:
            exec(compile(case.script, "<script>", "exec"), {"__name__": "script"})
        except OverLimitError:
            if "memory_limit" not in case.options:
                raise
            return "refused"
        return "right"

    return isolated(work)


def shrunk(case, failure):
    """A smaller case that fails in the same way."""
    left = 0 if failure.kind == "hang" else _MOST_SHRINKS
    while True:
        for other in case.smaller():
            if (left := left - 1) < 0:
                return case, failure
            if isinstance(found := verdict(other), Failure) and found.kind == failure.kind:
                case, failure = other, found
                break
        else:
            return case, failure


def graphs(target, folder, seeds):
    for seed in seeds:
        if isinstance(found := verdict(case := random_case(seed, target)), Failure):
            case, found = shrunk(case, found)
            _keep(folder / f"{target}-{seed}.py", case.script.encode(), found)
        yield found


def files(kind, folder, seeds):
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "damaged")
        found = isolated(lambda: ["right" if fuzz_files.use(seed, kind, path) else "refused" for seed in seeds])
        if not isinstance(found, Failure):
            return found
        if len(seeds) > 1:
            return [
                *files(kind, folder, seeds[: len(seeds) // 2]),
                *files(kind, folder, seeds[len(seeds) // 2 :]),
            ]
        _keep(folder / f"{kind}-{seeds[0]}.txt", path.read_bytes() if path.exists() else b"", found)
        return [found]


def _keep(path, content, failure):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.with_suffix(".log").write_text(failure.report, errors="backslashreplace")
    print(f"{path}: {failure.kind}", flush=True)


@functools.cache
def _warm_up():
    """Each child would import and set up all this again."""
    fuzz_files.sound_kernels()
    exec(random_case(0, "cpu")._replace(options={}, way="saved").script, {"__name__": "script"})


def outcomes(subject, folder, seeds):
    _warm_up()
    found = (graphs if subject in TARGETS else files)(subject, folder, seeds)
    return collections.Counter("failed" if isinstance(x, Failure) else x for x in found)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("subject", choices=[*TARGETS, *fuzz_files.READERS])
    parser.add_argument("--first", type=int, default=0, help="seed")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--processes", type=int, default=usable_cores())
    parser.add_argument("--failures", type=Path, default=Path("build/fuzz"), metavar="FOLDER")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    step = 5 if options.subject in TARGETS else _FILES_PER_PROCESS
    with (
        tempfile.TemporaryDirectory() as os.environ["AKGPY_CACHE_DIR"],
        ProcessPoolExecutor(options.processes) as pool,
    ):
        batches = (seeds[k : k + step] for k in range(0, len(seeds), step))
        total = sum(
            pool.map(functools.partial(outcomes, options.subject, options.failures), batches),
            collections.Counter(),
        )
    print(", ".join(f"{total[name]} {name}" for name in ("right", "refused", "failed")))
    return int(total["failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())

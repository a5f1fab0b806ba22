"""Reductions over all pairs, with and without a memory limit, beside KeOps and PyTorch in chunks.

PyTorch gets the best of several shapes of chunk that fit the same limit. A peer's call takes up to many
minutes, and its time is proportional to the rows of the first argument. So with --peer-seconds it runs on as
many of those as take about that long, PyTorch eight times as long, and its time is scaled up. akgpy always runs
on all. A peer that is over three times as slow as akgpy is timed once, and every other contender in each round.
"""

import statistics
import time

import numpy as np

import akgpy
import harness
from harness import OURS
from map_reduce_cases import CASES, inducing_terms

LIMIT = "100 MiB"
UNLIMITED, FASTER_PEER = "no limit", "the faster peer"
CHUNKS = [
    (64, 2048),
    (256, 1024),
    (256, 4096),
    (64, 32768),
    (256, 16384),
    (1024, 4096),
    (128, 131072),
    (16, 1 << 20),
]
FAR_BEHIND = 3
CHECKED_ROWS, SLOW_PROBE = 4, 6  # and the seconds beyond which chunks are tried on fewer rows


def seconds_of(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


class Peer:
    """``call`` on the first ``rows`` rows. ``power`` says how its time grows with them."""

    def __init__(self, call, tensors, power):
        self.call, self.tensors, self.power, self.rows = call, tensors, power, min(1024, len(tensors[0]))

    def __call__(self):
        self.results = self.call(self.tensors[0][: self.rows], *self.tensors[1:])

    def seconds(self):
        """For all rows."""
        return seconds_of(self) * (len(self.tensors[0]) / self.rows) ** self.power

    def lasting(self, seconds):
        total, first = len(self.tensors[0]), self.rows
        self.rows = min(first, 16)
        self()  # KeOps compiles its formula
        self.rows = min(first, 64)
        share = (seconds / self.seconds()) ** (1 / self.power) if seconds else 1
        least = self.rows if self.power > 1 else first  # with fewer, what a call does once would weigh too much
        self.rows = min(total, max(least, int(share * total) // least * least))
        return self


def best_chunks(case, torch, tensors, power):
    def peer(rows, columns):
        return Peer(lambda *own: case.torch(torch, *own, rows=rows, columns=columns), tensors, power)

    shapes = [(rows, columns) for rows, columns in CHUNKS if power == 1 or len(tensors[0]) * columns * 4 < 1e8]
    peers = [peer(*shape) for shape in shapes]
    if power == 1 and seconds_of(peers[0]) > SLOW_PROBE:
        for own in peers:
            own.rows //= 4
    return min(peers, key=Peer.seconds)


def measure(name, torch, options):
    case = CASES[name]
    arrays = [*map(harness.aligned, case.arrays())]
    limited = akgpy.jit(case.formula, threads=options.threads, memory_limit=LIMIT)
    unlimited = akgpy.jit(case.formula, threads=options.threads)
    timers = {OURS: lambda: seconds_of(lambda: limited(*arrays))}
    timers[UNLIMITED] = lambda: seconds_of(lambda: unlimited(*arrays))
    results = {OURS: limited(*arrays), UNLIMITED: unlimited(*arrays)}
    peers = {}
    if torch:
        tensors, power = [*map(torch.from_numpy, arrays)], 2 if case.formula is inducing_terms else 1
        keops = Peer(lambda *own: case.keops(torch, *own), tensors, power).lasting(options.peer_seconds)
        chunked = best_chunks(case, torch, tensors, power)
        chunked = chunked if power > 1 else chunked.lasting(8 * options.peer_seconds)
        peers = {"keops": keops, "torch": chunked}
        print(f"{name}: KeOps runs on {keops.rows} rows and PyTorch on {chunked.rows}, of {len(arrays[0])}")
    timers |= {who: peer.seconds for who, peer in peers.items()}
    seconds = {who: [timer()] for who, timer in timers.items()}
    results |= {who: peer.results for who, peer in peers.items()}
    for who, own in results.items():
        given = [arrays[0][: len(own[0])], *arrays[1:]]
        rows = np.linspace(0, len(own[0]) - 1, CHECKED_ROWS).astype(int)
        allowed = 1 if who in (OURS, UNLIMITED) else 100  # the peers expand the square, or sum in one run
        if not (error := case.errors(given, [np.asarray(x) for x in own], rows)) <= allowed:
            raise ValueError(f"{who} is {error:.3g} times as far from float64 as rounding explains")
    close = [who for who in timers if who not in peers or seconds[who][0] < FAR_BEHIND * seconds[OURS][0]]
    for who in close * (options.rounds - 1):
        seconds[who].append(timers[who]())
    times = {who: statistics.median(own) for who, own in seconds.items()}
    return times | ({FASTER_PEER: min(times["keops"], times["torch"])} if torch else {})


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rounds", type=int, default=5, help="in which the contenders take turns")
    parser.add_argument("--peer-seconds", type=float, default=4, help="of a peer's call; 0 runs it on all rows")
    parser.add_argument("--no-peers", action="store_true", help="time only akgpy")
    options = parser.parse_args()
    torch = None
    if not options.no_peers:
        harness.require("torch", "pykeops")
        torch = harness.start_torch(options.threads)
    cases, faults = harness.measure_each(options.only, lambda name: measure(name, torch, options))
    harness.finish(options, {"seconds": cases, "summary": harness.summarise(cases, worst=3)}, faults)


if __name__ == "__main__":
    main()

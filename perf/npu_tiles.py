"""The solver's tiles for an NPU against random legal ones and AKG's greedy rule, in simulated cycles.

All go through the same back end. A random tiling has, for each axis, an even cut, a power of two or any
aligned size, each from a logarithmic range; one or two buffers; and sometimes a reduction shared among cores.
One that does not fit is drawn again, and so is one of more than 300,000 instructions, as it could not win.
"""

import functools
import math
import multiprocessing
import random
import statistics

import corpus
import harness
import npu_cases
from akgpy.tiling.limits import DoesNotFitError
from akgpy.tiling.problem import ceil_div, round_up
from greedy_tiles import greedy_plan

_MOST_INSTRUCTIONS = 300_000
_MOST_DRAWS = 50_000
_RATIOS = {
    "best random tiling": ("random", "ours"),
    "greedy rule": ("greedy", "ours"),
    "greedy rule, one buffer on both sides": ("greedy 1", "ours 1"),
    "greedy rule, two buffers on both sides": ("greedy 2", "ours 2"),
}


def _size(rng, extent, unit):
    size = math.exp(rng.uniform(0, math.log(2 * extent)))
    size = rng.choice([ceil_div(extent, max(1, int(extent / size))), 1 << int(math.log2(size)), int(size)])
    return round_up(size, unit) if round_up(size, unit) < extent else None


def random_tilings(subject, rng):
    """Distinct ones that fit. The solver only checks them, and derives what follows from them."""
    mapping, extents, units, seen = subject.mapping, subject.extents, subject.mapping.units(), set()
    covers = [round_up(n, unit) if mapping.is_matrix else n for n, unit in zip(extents, units, strict=True)]
    for _ in range(_MOST_DRAWS):
        sizes = (None if a in mapping.whole else _size(rng, n, units[a]) for a, n in enumerate(extents))
        tile = tuple(size or cover for size, cover in zip(sizes, covers, strict=True))
        shares = {axis: round_up(extents[axis], tile[axis]) for axis in mapping.reduced}
        if mapping.splittable and rng.random() < 0.5:
            axis, parts = rng.choice(mapping.splittable), 1 << rng.randint(1, 6)
            shares[axis] = round_up(ceil_div(extents[axis], parts), tile[axis])
        if (key := (tile, rng.choice([1, 2]), *shares.values())) not in seen:
            seen.add(key)
            try:
                yield subject.plan(tile, key[1], shares)
            except DoesNotFitError:
                continue


def compared(case, hardware, count):
    family, name, source = case
    subject = npu_cases.Subject(npu_cases.graph_of(source), hardware)
    plans = {"ours": subject.nest.tiles, "greedy": greedy_plan(subject)}
    for buffers in (1, 2):
        try:
            plans |= {
                f"ours {buffers}": subject.plan(None, buffers),
                f"greedy {buffers}": greedy_plan(subject, buffers),
            }
        except DoesNotFitError:
            continue
    cycles = {key: subject.cycles(subject.codes(plan)) for key, plan in plans.items()}
    cycles["random"], drawn = math.inf, 0
    for plan in random_tilings(subject, random.Random(name)) if count else ():
        if subject.instructions(codes := subject.codes(plan)) <= _MOST_INSTRUCTIONS:
            if (own := subject.cycles(codes, unless_above=cycles["random"])) < cycles["random"]:
                cycles["random"], plans["random"] = own, plan
            if (drawn := drawn + 1) == count:
                break
    predicted = (subject.nest.tiles.seconds - subject.machine.launch) * subject.chip.clock
    tiles = {key: [list(plan.tile.values()), plan.piping.buffers, plan.parts] for key, plan in plans.items()}
    figures = {"family": family, "extents": subject.extents, "drawn": drawn, "predicted": predicted}
    return name, figures | {"cycles": {k: n for k, n in cycles.items() if n < math.inf}, "tiles": tiles}


def summarised(results):
    summary = {}
    for title, (theirs, ours) in _RATIOS.items():
        ratios = {
            name: x["cycles"][theirs] / x["cycles"][ours]
            for name, x in results.items()
            if theirs in x["cycles"]
        }
        if ratios:
            worst = min(ratios, key=ratios.get)
            summary[title] = statistics.geometric_mean(ratios.values())
            print(
                f"{title}, its cycles over ours in {len(ratios)} cases: geometric mean {summary[title]:.3f}, "
                f"median {statistics.median(ratios.values()):.3f}, worst {ratios[worst]:.2f} ({worst})"
            )
    errors = [abs(x["predicted"] / x["cycles"]["ours"] - 1) for x in results.values()]
    print(f"predicted against simulated: median error {statistics.median(errors):.1%}, worst {max(errors):.0%}")
    return summary


def main():
    parser = harness.parser(__doc__)
    corpus.add_options(parser)
    parser.add_argument("--hardware", default="ascend910")
    parser.add_argument("--tilings", type=int, default=200, help="drawn for each case")
    options = parser.parse_args()
    cases = [
        case
        for case in npu_cases.cases(corpus.index(options))
        if any(text in f"{case[0]} {case[1]}" for text in options.only or [""])
    ][:: options.every]
    work, results = functools.partial(compared, hardware=options.hardware, count=options.tilings), {}
    with multiprocessing.get_context("spawn").Pool(options.threads) as pool:
        for name, figures in pool.imap(work, cases):
            results[name], cycles = figures, figures["cycles"]
            others = "".join(
                f"  {k} {cycles[k] / cycles['ours']:5.2f}" for k in ("random", "greedy") if k in cycles
            )
            print(f"{cycles['ours']:9.0f} cycles{others}  of {figures['drawn']:3}  {name[:70]}", flush=True)
    harness.finish(options, {"summary": summarised(results), "cases": results}, {})


if __name__ == "__main__":
    main()

"""The solver's order of a matmul's tilings against ZigZag's, an independent cost model. Neither is a device.

Both get one core of the Ascend 910, with its port to main memory, no cache and two buffers. ZigZag fills its
memories by itself, so each is given just the room that the tiling takes there.
"""

import itertools
import logging
import random
import statistics
import tempfile
from pathlib import Path

import yaml

import harness
from akgpy import hwmodels
from akgpy.tiling import estimate
from akgpy.tiling.limits import DoesNotFitError

MATMULS = [(1024, 1024, 1024), (4096, 768, 768), (512, 768, 3072)]  # m, n, k
_PREFIXES = {"read": "r", "write": "w", "read_write": "rw"}
_TILINGS, _BLOCK, _CLOCK = 24, 16, 1e9


def _memory(nbytes, operands, ports, served=("D1", "D2", "D3")):
    """``ports`` has (type, bytes per second, what each carries). ZigZag counts bits."""
    listed = [
        {
            "name": f"{_PREFIXES[kind]}_port_{k}",
            "type": kind,
            "bandwidth_min": 8,
            "bandwidth_max": int(8 * rate / _CLOCK),
        }
        | {"allocation": [f"{operand}, {way}" for operand in own for way in ways]}
        for k, (kind, rate, own, ways) in enumerate(ports)
    ]
    costs = {"r_cost": 1, "w_cost": 1, "area": 0, "latency": 1}
    return {"size": 8 * nbytes, **costs, "operands": operands, "ports": listed, "served_dimensions": [*served]}


def hardware_for(plan, chip):
    memories = {memory.name: memory for memory in chip.memory.walk()}
    links = {(link.start, link.end): link.bandwidth for link in chip.links}
    port, to_left, to_right = memories["gm"].port_bandwidth, memories["l1"].port_bandwidth, links["l1", "l0b"]
    held = {cost.level: cost.resident_bytes for cost in plan.costs}
    outer, both = plan.tile, ["I1", "I2"]

    def through(name, operand, rate):
        ports = [("write", rate, [operand], ["fh"]), ("read", memories[name].bandwidth, [operand], ["tl"])]
        return _memory(held[name], [operand], ports)

    sums, drain = memories["l0c"].bandwidth, ("read_write", links["l0c", "ub"], ["O"], ["th", "fh"])
    levels = {
        "l0a": through("l0a", "I1", to_left),
        "l0b": through("l0b", "I2", to_right),
        "l0c": _memory(
            4 * outer["m"] * outer["n"],
            ["O"],
            [("read", sums, ["O"], ["tl"]), ("write", sums, ["O"], ["fl"]), drain],
        ),
        "l1": _memory(
            held["l1"],
            both,
            [
                ("write", port, both, ["fh"]),
                ("read", to_left, ["I1"], ["tl"]),
                ("read", to_right, ["I2"], ["tl"]),
            ],
        ),
        "gm": _memory(
            2**34, [*both, "O"], [("read", port, [*both, "O"], ["tl"]), ("write", port, ["O"], ["fl"])]
        ),
    }
    array = {"unit_energy": 1, "unit_area": 1, "dimensions": ["D1", "D2", "D3"], "sizes": [_BLOCK] * 3}
    return {"name": "core", "memories": levels, "operational_array": array}


def zigzag_cycles(plan, chip):
    from zigzag.api import get_hardware_performance_zigzag

    (m, n, k), outer, inner = (
        (dict(zip(plan.axes, plan.extents, strict=True))[a] for a in "mnk"),
        plan.tile,
        plan.levels["l0a"],
    )
    loops = [("C", inner["k"] // _BLOCK), ("K", outer["n"] // _BLOCK), ("B", outer["m"] // _BLOCK)]
    loops += [
        ("C", outer["k"] // inner["k"]),
        ("C", k // outer["k"]),
        ("K", n // outer["n"]),
        ("B", m // outer["m"]),
    ]
    mapping = {
        "name": "default",
        "spatial_mapping": {"D1": [f"B, {_BLOCK}"], "D2": [f"K, {_BLOCK}"], "D3": [f"C, {_BLOCK}"]},
        "temporal_ordering": [[name, count] for name, count in loops if count > 1],
        "memory_operand_links": {"O": "O", "I": "I1", "W": "I2"},
    }
    layer = {
        "id": 0,
        "operator_type": "Gemm",
        "equation": "O[b][k]+=I[b][c]*W[c][k]",
        "loop_dims": ["B", "K", "C"],
        "loop_sizes": [m, n, k],
        "operand_precision": {"I": 16, "W": 16, "O": 32, "O_final": 16},
        "operand_source": {"I": 0, "W": 0},
    }
    with tempfile.TemporaryDirectory() as folder:
        files = {"workload": [layer], "accelerator": hardware_for(plan, chip), "mapping": [mapping]}
        for name, content in files.items():
            Path(folder, f"{name}.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
        paths = {name: f"{folder}/{name}.yaml" for name in files}
        return get_hardware_performance_zigzag(**paths, dump_folder=folder, loma_show_progress_bar=False)[1]


def plans(sizes, chip):
    """The first that fit, of all in powers of two in a seeded order."""
    tiles = [*itertools.product([16, 32, 64, 128, 256], [16, 32, 64, 128, 256], [32, 64, 128, 256])]
    random.Random(0).shuffle(tiles)
    options = {"sizes": dict(zip("mnk", sizes, strict=True)), "dtype": "float16", "threads": 1, "buffers": 2}
    for tile in tiles:
        try:
            yield estimate(
                "mk,kn->mn", levels={"l1": dict(zip("mnk", tile, strict=True))}, hardware=chip, **options
            )
        except DoesNotFitError:
            continue


def rank_correlation(a, b):
    """Spearman's, with ties at their mean rank."""
    ranks = ([sum(y < x for y in own) + own.count(x) / 2 for x in own] for own in (a, b))
    return statistics.correlation(*ranks)


def main():
    options = harness.parser(__doc__).parse_args()
    harness.require("zigzag")
    logging.disable(logging.WARNING)
    chip = hwmodels.load("ascend910")
    slow = {"l2.port_bandwidth": chip.memory.port_bandwidth, "l2.latency": chip.memory.latency}
    chip, figures = hwmodels.changed(chip, slow), {}
    for sizes in MATMULS:
        chosen = list(itertools.islice(plans(sizes, chip), _TILINGS))
        ours, theirs = (
            [plan.seconds * _CLOCK for plan in chosen],
            [zigzag_cycles(plan, chip) for plan in chosen],
        )
        name, first = "x".join(map(str, sizes)), min(theirs) / theirs[ours.index(min(ours))]
        figures[name] = {"rank_correlation": rank_correlation(ours, theirs), "ours": ours, "zigzag": theirs}
        print(
            f"{name}: rank correlation {figures[name]['rank_correlation']:.2f} over {len(chosen)} tilings; "
            f"by ZigZag, our first reaches {first:.0%} of its best"
        )
    harness.finish(options, figures, {})


if __name__ == "__main__":
    main()

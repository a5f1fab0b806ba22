"""``akgpy tile``: tile sizes from the command line."""

import json
import os
from typing import Any

import click

import akgpy
from akgpy.cli import output
from akgpy.cli.files import Extents, extents_option, kernel_graph
from akgpy.cli.problems import assignments, parse_sizes
from akgpy.errors import AkgError
from akgpy.tiling import TilePlan, best
from akgpy.writing import write_text

_SIZES = "[MEMORY.]AXIS=N,..."


def _by_memory(option: str, text: str) -> int | dict[str, Any] | None:
    if text.isdecimal() and len(text) < 20:
        return int(text)
    found: dict[str, Any] = {}
    for name, size in parse_sizes(text, option).items():
        memory, dot, axis = name.rpartition(".")
        if dot and not isinstance(found.setdefault(memory, {}), dict):
            raise AkgError(f"{option}: {memory} is given as an axis and as a memory")
        (found[memory] if dot else found)[axis] = size
    return found or None


@click.command(short_help="Choose tile sizes for a problem, without compiling it.")
@click.argument("problem")
@click.option(
    "--sizes", metavar="AXIS=N,...", multiple=True, help="Extents or isl parameters; a range is written 1..64."
)
@click.option("--dtype", metavar="NAME", help="Of the operands.  [default: float32]")
@click.option("--reads", metavar="ISL", multiple=True, help="The access maps of an isl domain's operands.")
@click.option("--writes", metavar="ISL", multiple=True, help="The access map of its result.")
@click.option("--hardware", default="host", metavar="NAME_OR_FILE", show_default=True)
@click.option("--threads", type=int, metavar="N", help="Use N cores, not all.")
@click.option("--pin", metavar=_SIZES, multiple=True, help="Sizes that are fixed.")
@click.option("--at-least", metavar=_SIZES, multiple=True)
@click.option("--at-most", metavar=_SIZES, multiple=True)
@click.option("--multiple-of", metavar=_SIZES, multiple=True)
@click.option("--power-of-two", is_flag=True, help="Every size of the working tile is one.")
@click.option(
    "--reserve", metavar="MEMORY=SIZE,...", multiple=True, help='Leave this much free, as in "shared=16 KiB".'
)
@click.option("--warps", type=int, metavar="N", help="Of a block.")
@click.option("--buffers", type=int, metavar="N", help="Copies of each staged tile.")
@click.option(
    "--best", "count", type=click.IntRange(1, 1000), default=1, metavar="K", help="Give the K best plans."
)
@click.option("--save", metavar="FILE", help="Write the best plan as JSON.")
@extents_option
@output.json_option
@output.reports_errors
def tile(problem: str, count: int, save: str | None, extents: Extents, as_json: bool, **given: Any) -> None:
    """Choose tile sizes for PROBLEM: an einsum such as "mk,kn->mn", an isl domain, or a kernel file.

    A file is fused first, and each of its kernels gets a plan. All times are predicted.
    """
    options: dict[str, Any] = given | {
        "sizes": parse_sizes(",".join(given["sizes"])) or None,
        "reads": given["reads"] or None,
        "writes": given["writes"] or None,
        "power_of_two": given["power_of_two"] or None,
    }
    for name in ("pin", "at_least", "at_most", "multiple_of"):
        options[name] = _by_memory(f"--{name.replace('_', '-')}", ",".join(given[name]))
    reserved = assignments("--reserve", ",".join(given["reserve"]))
    options["reserve"] = {
        name: int(size) if size.isdecimal() else size for name, size in reserved.items()
    } or None

    if os.path.exists(problem) or not (given["sizes"] or "{" in problem or "->" in problem):
        fused = akgpy.fusion.fuse(kernel_graph(problem, extents), given["hardware"], threads=given["threads"])
        kernels = [[best(part, k=count, **options) for part in group.nests] for group in fused.groups]
        saved = fused.to_dict()
        for entries, parts in zip(saved["kernels"], kernels, strict=True):
            entries[:] = [
                x if "slice" in x else plans[0].to_dict() for x, plans in zip(entries, parts, strict=True)
            ]
    else:
        kernels = [[best(problem, k=count, **options)]]
        saved = kernels[0][0][0].to_dict()
    if save:
        write_text(save, json.dumps(saved, indent=2) + "\n", inputs=[problem, given["hardware"]])
    _show(kernels, as_json)


def _show(kernels: list[list[list[TilePlan]]], as_json: bool) -> None:
    every = [
        (number, nest, rank, plan)
        for number, nests in enumerate(kernels)
        for nest, plans in enumerate(nests)
        for rank, plan in enumerate(plans, 1)
    ]
    if as_json:
        plans = [
            {"kernel": number, "nest": nest, "rank": rank} | plan.to_dict()
            for number, nest, rank, plan in every
        ]
        output.print_json({"plans": plans})
        return
    for number, nest, rank, plan in every:
        extents = " ".join(f"{axis}={n}" for axis, n in zip(plan.axes, plan.extents, strict=True))
        title = f"kernel {number}, nest {nest}, plan {rank} for " * (len(every) > 1) + extents
        output.console().print(output.text(title, "bold"))
        output.console().print(output.text(str(plan)))

"""``akgpy sweep``: the predicted time as one quantity of a hardware tree varies."""

import os
from typing import Any

import click

import akgpy
from akgpy.cli.files import Extents, extents_option, kernel_graph
from akgpy.cli.output import json_option, print_json, reports_errors
from akgpy.cli.problems import parse_sizes
from akgpy.errors import AkgError
from akgpy.writing import write_text


@click.command(short_help="Vary one quantity of a hardware tree, and predict the times.")
@click.argument("problem")
@click.option(
    "--hardware", default="host", metavar="NAME_OR_FILE", help="The tree to vary; by default the host."
)
@click.option("--vary", required=True, metavar="PATH", help="The quantity, such as l2.bandwidth or launch.")
@click.option("--values", metavar="V[,V...]", help='Its values, such as "1 TB/s,2 TB/s".')
@click.option("--factors", metavar="X[,X...]", help="Or multiples of its own value; by default 0.25,0.5,1,2,4.")
@click.option("--sizes", metavar="AXIS=N[,...]", help="The extents of an einsum's axes.")
@click.option("--dtype", metavar="NAME", help="The dtype of an einsum's operands.")
@click.option("--threads", type=click.IntRange(min=1), metavar="N", help="Use N cores, not all.")
@extents_option
@click.option("--plot", metavar="OUT.svg", help="Also write the times as a chart.")
@json_option
@reports_errors
def sweep(
    problem: str,
    hardware: str,
    vary: str,
    values: str | None,
    factors: str | None,
    sizes: str | None,
    dtype: str | None,
    threads: int | None,
    extents: Extents,
    plot: str | None,
    as_json: bool,
) -> None:
    """Predict the time of PROBLEM for each value of one quantity of a hardware tree.

    PROBLEM is a kernel file, which is fused anew for each value, or an einsum such as "mk,kn->mn" with --sizes.
    """
    is_einsum = not os.path.exists(problem) and ("->" in problem or sizes is not None)
    if is_einsum and (extents or sizes is None):
        raise AkgError("an einsum takes its extents from --sizes, such as --sizes m=4096,n=4096,k=4096")
    options: dict[str, Any] = {} if sizes is None else {"sizes": parse_sizes(sizes)}
    options |= {} if dtype is None else {"dtype": dtype}
    if options and not is_einsum:
        raise AkgError(f"{problem}: --sizes and --dtype are for an einsum; a kernel file states its own")
    result = akgpy.sweep(
        problem if is_einsum else kernel_graph(problem, extents),
        hardware,
        vary=vary,
        values=None if values is None else [word.strip() for word in values.split(",")],
        factors=None if factors is None else _numbers(factors),
        threads=threads,
        **options,
    )
    if plot is not None:
        write_text(plot, result.svg(), inputs=(problem, hardware))
    if as_json:
        print_json(result.to_dict())
    else:
        click.echo(str(result))


def _numbers(words: str) -> list[float]:
    try:
        return [float(word) for word in words.split(",")]
    except ValueError:
        raise AkgError(
            f"--factors: give numbers with commas between them, such as 0.5,1,2, not {words!r}"
        ) from None

"""``akgpy explain``: why a kernel file is fused and tiled as it is."""

import json

import click

import akgpy
from akgpy.cli.files import Extents, extents_option, kernel_graph, naming, rewrite_option
from akgpy.cli.output import json_option, print_json, reports_errors
from akgpy.rewrite.options import Rewrite
from akgpy.writing import write_text


@click.command(short_help="Show how a kernel file is fused and tiled, and why.")
@click.argument("path", metavar="FILE")
@click.option("--hardware", default="host", metavar="NAME_OR_FILE", help="Plan for this, not the host.")
@click.option("--threads", type=click.IntRange(min=1), metavar="N", help="Use N cores, not all.")
@extents_option
@rewrite_option
@click.option("--code/--no-code", default=True, help="Show code and launches, for which TVM must load.")
@click.option("--html", "page", metavar="OUT", help="Write one self-contained page instead of printing text.")
@click.option("--trace", metavar="OUT", help="Also write an NPU's simulated timeline for a trace viewer.")
@json_option
@reports_errors
def explain(
    path: str,
    hardware: str,
    threads: int | None,
    extents: Extents,
    rewrite: Rewrite,
    code: bool,
    page: str | None,
    trace: str | None,
    as_json: bool,
) -> None:
    """Show the groups of an ONNX model or a MindSpore composite file, and why each edge is fused or not.

    Then, for each kernel: how full each buffer is, its place on the roofline, its isl sets and schedule, and
    its code. Nothing is run; all figures but those that NVRTC reports are predicted or simulated.
    """
    chip, graph = akgpy.hwmodels.load(hardware), kernel_graph(path, extents)
    with naming(path):
        explanation = akgpy.explain(graph, chip, threads=threads, rewrite=rewrite, code=code)
    if trace is not None:
        write_text(trace, json.dumps(explanation.trace()), inputs=(path, hardware))
    if page is not None:
        write_text(page, explanation.html(), inputs=(path, hardware))
    if as_json:
        print_json(explanation.to_dict())
    elif page is None:
        click.echo(str(explanation))

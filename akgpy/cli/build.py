"""``akgpy build``: a program that is compiled now, and run later or elsewhere."""

import os
import re
from typing import Any

import click

import akgpy
from akgpy import writing
from akgpy.cli import bundling
from akgpy.cli.files import (
    Extents,
    database_option,
    extents_option,
    kernel_graph,
    memory_limit_option,
    naming,
    rewrite_option,
    threads_option,
)
from akgpy.cli.output import console, json_option, print_json, reports_errors, text
from akgpy.errors import AkgError
from akgpy.schedule.gpu.target import runs_cuda
from akgpy.tiling.machine import machine
from akgpy.words import counted, size


@click.command(short_help="Compile a kernel file ahead of time.")
@click.argument("path", metavar="FILE")
@click.option(
    "-o", "--output", required=True, metavar="PATH", help="A file, libNAME.so, or for a GPU a folder."
)
@click.option("--hardware", default="host", metavar="NAME_OR_FILE", help="Compile for this, not the host.")
@threads_option
@memory_limit_option
@database_option
@extents_option
@rewrite_option
@click.option("--reference/--no-reference", default=True, help="Store test inputs and answers in a bundle.")
@json_option
@reports_errors
def build(
    path: str, output: str, hardware: str, extents: Extents, reference: bool, as_json: bool, **options: Any
) -> None:
    """Compile a model or a composite file into a program that akgpy.load_program opens.

    An output called libNAME.so is a C library instead, with NAME.h beside it; that needs a C compiler.
    For a GPU the output is a bundle: a folder that also has the CUDA text, for perf/run_bundle.py.
    """
    writing.require_other(output, [path, hardware, *filter(None, [options["database"]])])
    chip, graph = akgpy.hwmodels.load(hardware), kernel_graph(path, extents)
    is_library = bool(re.search(r"\.so(\.\d+)*$", output))
    if runs_cuda(machine(chip)) and not is_library:
        kernels, report, nbytes = _bundled(path, output, graph, chip, has_reference=reference, **options)
    else:
        with naming(path):
            program = akgpy.compile(graph, hardware=chip, **options)
        (program.export if is_library else program.save)(output)
        kernels, nbytes = len(program.kernels), os.path.getsize(output)
        report = {"library" if is_library else "program": output}
    if as_json:
        print_json(report | {"kernels": kernels})
    else:
        console().print(text(f"{output}: {counted(kernels, 'kernel')} for {chip.name}, {size(nbytes)}"))


def _bundled(
    path: str, folder: str, graph: akgpy.Graph, chip: akgpy.hwmodels.Hardware, **options: Any
) -> tuple[int, dict[str, Any], int]:
    try:
        with naming(path):
            program, files = bundling.bundle(graph, chip, **options)
    except MemoryError:
        raise AkgError(
            f"{path}: its tensors do not fit in this machine's free memory; use --no-reference"
        ) from None
    bundling.write_bundle(folder, files)
    report = {
        "bundle": folder,
        "files": sorted(files),
        "launches": sum(len(x.launches) for x in program.kernels),
    }
    return len(program.kernels), report, sum(map(len, files.values()))

"""``akgpy build``: a GPU's program as a folder that runs without akgpy."""

import click

import akgpy
from akgpy.cli import bundling
from akgpy.cli.files import Extents, extents_option, kernel_graph, naming
from akgpy.cli.output import console, json_option, print_json, reports_errors, text
from akgpy.errors import AkgError
from akgpy.words import counted, size


@click.command(short_help="Write a kernel file's CUDA text and launches as a bundle.")
@click.argument("path", metavar="FILE")
@click.option("--hardware", required=True, metavar="NAME_OR_FILE", help="The GPU to compile for.")
@click.option("-o", "--output", "folder", required=True, metavar="FOLDER", help="A new folder, or a bundle.")
@extents_option
@click.option("--reference/--no-reference", default=True, help="Store test inputs and their right answers.")
@json_option
@reports_errors
def build(path: str, hardware: str, folder: str, extents: Extents, reference: bool, as_json: bool) -> None:
    """Compile a model or a composite file for a GPU, and write its CUDA text, launch records and constants.

    This needs no device and no CUDA compiler. perf/run_bundle.py runs, checks and times the bundle.
    """
    chip, graph = akgpy.hwmodels.load(hardware), kernel_graph(path, extents)
    try:
        with naming(path):
            program, files = bundling.bundle(graph, chip, has_reference=reference)
    except MemoryError:
        raise AkgError(
            f"{path}: its tensors do not fit in this machine's free memory; use --no-reference"
        ) from None
    bundling.write_bundle(folder, files)
    kernels, launches = len(program.kernels), sum(len(kernel.launches) for kernel in program.kernels)
    if as_json:
        print_json({"bundle": folder, "files": sorted(files), "kernels": kernels, "launches": launches})
    else:
        nbytes = sum(map(len, files.values()))
        console().print(text(f"{folder}: {counted(kernels, 'kernel')} for {chip.name}, {size(nbytes)}"))

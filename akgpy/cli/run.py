"""``akgpy run``: its options, and what it prints."""

import dataclasses
import os
import statistics
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import click
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from akgpy import hwmodels
from akgpy.chunks.policy import as_limit
from akgpy.cli.files import (
    Extents,
    database_option,
    extents_option,
    memory_limit_option,
    rewrite_option,
    threads_option,
)
from akgpy.cli.output import BAD_INPUT, console, json_option, print_json, reports_errors, text
from akgpy.cli.trial import Report, Settings, try_file
from akgpy.errors import AkgError
from akgpy.rewrite.options import Rewrite
from akgpy.words import duration

_EXIT_CODES = {"ran": 0, "right": 0, "wrong": 1, "refused": BAD_INPUT, "failed": 3}


@click.command(short_help="Compile, run, check and time kernel files.")
@click.argument("paths", metavar="FILE_OR_FOLDER...", nargs=-1, required=True)
@click.option("--check", is_flag=True, help="Compare the results with the interpreter's, in float64.")
@click.option("--hardware", default="host", metavar="NAME_OR_FILE", help="Tile for this, not the host.")
@click.option("--simulate", is_flag=True, help="Run a GPU's or NPU's program on the CPU, untimed.")
@threads_option
@memory_limit_option
@database_option
@extents_option
@rewrite_option
@json_option
@reports_errors
def run(
    paths: Sequence[str],
    check: bool,
    hardware: str,
    simulate: bool,
    threads: int | None,
    memory_limit: str | None,
    database: str | None,
    extents: Extents,
    rewrite: Rewrite,
    as_json: bool,
) -> None:
    """Compile ONNX models or MindSpore composite files, run them on random inputs and time them.

    A folder stands for the .info, .json and .onnx files below it. The exit status is the highest that applies:
    0 if all is well, 1 for a wrong result, 2 for bad input and 3 for a bug in akgpy.
    """
    output, errors = console(), console(stderr=True)
    settings = Settings(
        hwmodels.load(hardware), threads, extents, check, simulate, rewrite, as_limit(memory_limit), database
    )
    files = [file for path in paths for file in _files(path)]

    reports = []
    bar = Progress(
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=errors,
        auto_refresh=False,  # a drawing thread would disturb the timing
        transient=True,
        redirect_stdout=output.is_terminal,
        disable=len(files) == 1 or not errors.is_terminal,
    )
    with bar:
        task = bar.add_task("", total=len(files))
        for file in files:
            report = try_file(file, settings)
            reports.append(report)
            if report.message:
                errors.print(text(report.message, "red"))
            elif not as_json:
                output.print(text(_line(report)))
            bar.update(task, advance=1, refresh=True)
    if as_json:
        print_json({"files": [dataclasses.asdict(report) for report in reports]})
    elif len(reports) > 1:
        output.print(text(_summary(reports), "bold"))
    sys.exit(max(_EXIT_CODES[report.status] for report in reports))


def _files(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    found = [
        str(file)
        for file in sorted(Path(path).rglob("*"))
        if file.is_file()
        and (
            file.suffix.lower() == ".onnx"
            or any(s.lower().startswith((".info", ".json")) for s in file.suffixes)
        )
    ]
    if not found:
        raise AkgError(
            f"{path}: there is no .info or .json file in this folder, and no .onnx file; "
            "name other files one by one"
        )
    return found


def _line(report: Report) -> str:
    assert report.compile_seconds and report.argument_bytes is not None
    ran = "simulated"
    if report.run_seconds:
        rate = report.argument_bytes / report.run_seconds
        ran = f"runs in {duration(report.run_seconds)} ({rate / 1e9:.1f} GB/s)"
    return (
        f"{report.file}: {report.kernels} kernel{'s' * (report.kernels != 1)}, "
        f"compiled in {duration(report.compile_seconds)}, {ran}"
        + (", results right" if report.status == "right" else "")
    )


def _summary(reports: Sequence[Report]) -> str:
    counts = ", ".join(f"{n} {status}" for status, n in Counter(r.status for r in reports).items())
    times = [report.compile_seconds for report in reports if report.compile_seconds]
    median = f"; the median compile took {duration(statistics.median(times))}" if times else ""
    return f"{len(reports)} files: {counts}{median}"

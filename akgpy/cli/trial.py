"""Compiles one file, runs it on generated arguments, checks it and times it."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

import akgpy
from akgpy import hwmodels
from akgpy.cli.files import Extents, kernel_graph
from akgpy.errors import AkgError
from akgpy.ir.checking import mismatch
from akgpy.ir.dtypes import Array
from akgpy.ir.samples import sample_inputs
from akgpy.rewrite.options import Rewrite

_TIMING_SECONDS = 0.1
_LEAST_CALLS = 3


@dataclass(frozen=True, slots=True)
class Settings:
    hardware: hwmodels.Hardware
    threads: int | None
    extents: Extents
    check: bool
    simulate: bool = False
    rewrite: Rewrite = "basic"
    memory_limit: int | None = None
    database: str | None = None


@dataclass(frozen=True, slots=True)
class Report:
    file: str
    status: Literal["ran", "right", "wrong", "refused", "failed"]
    message: str | None = None
    kernels: int | None = None
    compile_seconds: float | None = None
    run_seconds: float | None = None  # the median call; the simulator's time says nothing, and is left out
    argument_bytes: int | None = None  # of the inputs, the outputs and the updates
    peak_bytes: int | None = None  # of the temporaries


def try_file(path: str, settings: Settings) -> Report:
    """Never raises, so that one file cannot stop the others."""
    try:
        return _measure(path, settings)
    except AkgError as error:
        return Report(path, "refused", str(error) if str(error).startswith(path) else f"{path}: {error}")
    except MemoryError:
        return Report(path, "refused", f"{path}: its tensors do not fit in this machine's free memory")
    except Exception as error:
        return Report(path, "failed", f"{path}: a bug in akgpy: {type(error).__name__}: {error}")


def _measure(path: str, settings: Settings) -> Report:
    graph = kernel_graph(path, settings.extents)
    size = sum(x.nbytes for x in (*graph.inputs, *graph.outputs, *(value for _, value in graph.updates)))
    if size > hwmodels.load("host").memory.capacity:
        raise AkgError(f"its arguments take {size / 2**30:,.0f} GiB, which is more than this machine's memory")
    start = time.perf_counter()
    program = akgpy.compile(
        graph,
        hardware=settings.hardware,
        threads=settings.threads,
        simulate=settings.simulate,
        rewrite=settings.rewrite,
        memory_limit=settings.memory_limit,
        database=settings.database,
    )
    compile_seconds = time.perf_counter() - start

    inputs = sample_inputs(graph)
    updated = [graph.inputs.index(x) for x, _ in graph.updates]
    arguments = [x.copy() if k in updated else x for k, x in enumerate(inputs)]
    results = [*program(*arguments), *(arguments[k] for k in updated)]
    fault = mismatch(graph, inputs, results) if settings.check else None
    originals = [(arguments[k], inputs[k]) for k in updated]
    seconds = None if settings.simulate else _median_seconds(lambda: program(*arguments), originals)
    return Report(
        path,
        "wrong" if fault else "right" if settings.check else "ran",
        fault and f"{path}: {fault}",
        len(program.kernels),
        compile_seconds,
        seconds,
        size,
        program.peak_bytes,
    )


def _median_seconds(call: Callable[[], object], originals: Sequence[tuple[Array, Array]]) -> float:
    """Updated inputs are put back before each call, or they could drift into slow subnormals."""
    times: list[float] = []
    deadline = time.perf_counter() + _TIMING_SECONDS
    while len(times) < _LEAST_CALLS or time.perf_counter() < deadline:
        for argument, original in originals:
            np.copyto(argument, original)
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)

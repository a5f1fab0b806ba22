"""Makes a graph's bundle, with inputs and right answers that are small whatever the graph's size."""

import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import akgpy
from akgpy.artefacts.saving import program_bytes
from akgpy.errors import AkgError
from akgpy.hwmodels import Hardware
from akgpy.ir.checking import allowance
from akgpy.ir.dtypes import Array
from akgpy.ir.graph import Graph
from akgpy.ir.interpreter import interpret
from akgpy.ir.samples import sample_inputs
from akgpy.runtime.gpu import bundles
from akgpy.runtime.gpu.bundles import Answer, Reference
from akgpy.runtime.gpu.program import DeviceProgram
from akgpy.schedule.gpu.target import runs_cuda
from akgpy.tiling.machine import machine

# Primes, so that no tile sees what another sees, and different ones, so that inputs do not move in step.
_PERIODS = (65521, 65519, 65497, 65479, 65449, 65447, 65437, 65423)
_PLACES, _AT_EACH_END = 2**14, 2**10


def bundle(
    graph: Graph, chip: Hardware, *, has_reference: bool = True, **options: Any
) -> tuple[DeviceProgram, dict[str, bytes]]:
    """The program, and the files of its bundle."""
    if not runs_cuda(machine(chip)):
        raise AkgError(f"a bundle is for a GPU, and {chip.name} is none; name one, such as a100")
    if not isinstance(program := akgpy.compile(graph, hardware=chip, **options), DeviceProgram):
        raise AkgError(f"a bundle holds one program, and {graph.name} fits {chip.name} only in chunks")
    files = bundles.bundle_files(program, chip.name, _reference(graph) if has_reference else None)
    return program, files | {bundles.PROGRAM: program_bytes(program)}


def _reference(graph: Graph) -> Reference:
    patterns = [x.ravel()[: _PERIODS[k % len(_PERIODS)]].copy() for k, x in enumerate(sample_inputs(graph))]
    inputs = [np.resize(pattern, t.shape) for pattern, t in zip(patterns, graph.inputs, strict=True)]
    tensors = [*graph.outputs, *(value for _, value in graph.updates)]
    answers = []
    for tensor, exact in zip(tensors, interpret(graph, inputs, exact=True), strict=True):
        places = _places(tensor.size)
        values = exact.ravel()[places]
        answers.append(
            Answer(places, values, allowance(Graph(graph.inputs, (tensor,)), inputs, places, values))
        )
    return Reference(patterns, answers)


def _places(size: int) -> Array:
    if size <= _PLACES:
        return np.arange(size)
    ends = np.arange(-_AT_EACH_END, _AT_EACH_END) % size
    return np.union1d(ends, np.random.default_rng(0).integers(0, size, _PLACES - ends.size))


def write_bundle(folder: str | os.PathLike[str], files: Mapping[str, bytes]) -> None:
    """The manifest comes last, so a bundle is whole or none. Of an earlier one, only its own files go."""
    target = Path(folder)
    try:
        if target.exists() and not (target.is_dir() and (_is_bundle(target) or not any(target.iterdir()))):
            raise AkgError(f"{folder}: this exists and is no bundle; name a new or an empty folder")
        target.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".akgpy-", dir=target) as unfinished:
            for name, content in files.items():
                Path(unfinished, name).write_bytes(content)
            for name in (bundles.MANIFEST, bundles.REFERENCE, bundles.PEER):
                (target / name).unlink(missing_ok=True)
            for name in sorted(files, key=lambda name: name == bundles.MANIFEST):
                Path(unfinished, name).replace(target / name)
    except OSError as error:
        raise AkgError(f"{folder}: cannot be written: {error.strerror}") from None


def _is_bundle(folder: Path) -> bool:
    try:
        return bool(json.loads((folder / bundles.MANIFEST).read_bytes())["format"] == bundles.FORMAT)
    except (OSError, ValueError, LookupError, TypeError):
        return False

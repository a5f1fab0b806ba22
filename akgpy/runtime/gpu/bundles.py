"""A bundle: a folder from which a GPU's program can be run and checked without akgpy."""

import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from akgpy.ir.dtypes import Array
from akgpy.ir.graph import Check, Tensor
from akgpy.runtime.gpu import nvrtc, records
from akgpy.runtime.gpu.program import DeviceProgram
from akgpy.runtime.program import failure_text

FORMAT, FORMAT_VERSION = "akgpy bundle", 1
MANIFEST, SOURCE, CONSTANTS, REFERENCE = "bundle.json", "program.cu", "constants.npz", "reference.npz"
PROGRAM = "program.akgpy"  # for akgpy.load_program
PEER = "peer.py"  # the same computation in PyTorch, which benchmarks add


@dataclass(frozen=True, slots=True)
class Answer:
    """The right values of some elements of a result, which is taken as flat."""

    places: Array
    values: Array  # floats among them have 64 bits
    allowed: Array  # how far from each the result may be


@dataclass(frozen=True, slots=True)
class Reference:
    patterns: Sequence[Array]  # each input is its pattern, over and over
    answers: Sequence[Answer]  # for the outputs, and then for the updated inputs


def bundle_files(program: DeviceProgram, hardware: str, reference: Reference | None) -> dict[str, bytes]:
    """The content of each file, by its name. Arrays are stored as their bytes, since NumPy lacks bfloat16."""
    graph, code, checks = program._graph, program._code, program._dense.checks
    manifest = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "name": graph.name,
        "hardware": hardware,
        "options": nvrtc.TEXT_OPTIONS,
        "inputs": [*map(_tensor, graph.inputs)],
        "outputs": [*map(_tensor, graph.outputs)],
        "updated": [graph.inputs.index(target) for target, _ in graph.updates],
        "constants": len(code.constants),
        "checks": [failure_text(check, "{}") for check in checks],
        "passed": Check.PASSED,
        "has_reference": reference is not None,
        **records.launch_records(code),
    }
    files = {
        SOURCE: code.source.encode(),
        CONSTANTS: _archive({f"constant{k}": _bytes(x) for k, x in enumerate(code.constants)}),
    }
    if reference is not None:
        arrays = {f"pattern{k}": _bytes(x) for k, x in enumerate(reference.patterns)}
        for k, answer in enumerate(reference.answers):
            arrays |= {f"places{k}": answer.places, f"values{k}": answer.values, f"allowed{k}": answer.allowed}
        files[REFERENCE] = _archive(arrays)
    return files | {MANIFEST: json.dumps(manifest, indent=2).encode() + b"\n"}


def _tensor(tensor: Tensor) -> dict[str, Any]:
    return {"name": tensor.origin, "dtype": tensor.dtype.name, "shape": tensor.shape, "nbytes": tensor.nbytes}


def _bytes(array: Array) -> Array:
    return np.frombuffer(array.tobytes(), np.uint8)


def _archive(arrays: Mapping[str, Any]) -> bytes:
    np.savez_compressed(file := io.BytesIO(), **arrays)
    return file.getvalue()

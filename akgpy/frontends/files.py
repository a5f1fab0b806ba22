"""Graphs from files. A file's format is told by its content, never by its name."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from akgpy.errors import AkgError
from akgpy.frontends import composite
from akgpy.frontends.composite.description import located
from akgpy.ir.graph import Graph, OpenGraph
from akgpy.writing import as_path

if TYPE_CHECKING:
    from akgpy.frontends.onnx.model import Model

MAX_JSON_BYTES = 8 * 2**20
MAX_ONNX_BYTES = 2**31 - 1  # protobuf's limit

_ONNX_START = b"\x08"  # the tag of ir_version, which every model has; no text starts so
_ZIP_START = b"PK\x03\x04"
_LFS_START = b"version https://git-lfs"


def load(path: str | os.PathLike[str], *, extents: Mapping[str, int] | None = None) -> Graph | OpenGraph:
    """The graph in a MindSpore composite file or an ONNX model.

    It is an ``OpenGraph`` if it leaves extents to its arguments. ``extents`` fixes named ones of a model.
    """
    if not isinstance(extents, Mapping | None):
        raise AkgError(
            f"extents maps names to numbers, as in {{'batch': 8}}; it is not a {type(extents).__name__}"
        )
    name = as_path(path, "load")
    content = _read(name)
    if content.startswith(_ONNX_START):
        model = _model(content, name)
        del content
        with located(name):
            return model.graph(name, extents or {})
    graph = composite.to_graph(_decoded(content, name), name)
    if extents:
        raise AkgError(f"{name}: the extents of a composite file have no names; give them by position")
    return graph


def read_json(path: str) -> object:
    return _decoded(_read(path), path)


def onnx_model(path: str) -> Model:
    content = _read(path)
    if not content.startswith(_ONNX_START):
        raise AkgError(f"{path}: not an ONNX model in its binary form")
    return _model(content, path)


def _read(path: str) -> bytes:
    """All of a model, or of anything else at most one byte more than JSON may have."""
    try:
        with open(path, "rb") as file:
            content = bytearray(file.read(MAX_JSON_BYTES + 1))
            while content.startswith(_ONNX_START) and (more := file.read(MAX_JSON_BYTES)):
                content += more
                if max(len(content), os.fstat(file.fileno()).st_size) > MAX_ONNX_BYTES:
                    raise AkgError(f"{path}: an ONNX file cannot exceed 2 GiB; save it with external data")
    except (OSError, ValueError) as error:
        raise AkgError(f"{path}: cannot be read: {getattr(error, 'strerror', error)}") from None
    if content.startswith(_ZIP_START):
        raise AkgError(f"{path}: this is a zip archive; if it is a saved program, akgpy.load_program opens it")
    if content.startswith(_LFS_START):
        raise AkgError(f"{path}: this is only Git LFS's pointer to the file; fetch that with: git lfs pull")
    return bytes(content)


def _model(content: bytes, path: str) -> Model:
    with located(path):
        from akgpy.frontends.onnx.model import Model, parsed

        return Model(parsed(content), path)


def _decoded(content: bytes, path: str) -> object:
    expected = "akgpy reads ONNX models, and MindSpore composite files, which hold one JSON object"
    if len(content) > MAX_JSON_BYTES:
        raise AkgError(f"{path}: larger than {MAX_JSON_BYTES // 2**20} MiB; {expected} of a few KiB")
    try:
        return json.loads(content)
    except json.JSONDecodeError as error:
        raise AkgError(
            f"{path}:{error.lineno}:{error.colno}: not valid JSON: {error.msg}; {expected}"
        ) from None
    except UnicodeDecodeError:
        raise AkgError(f"{path}: not text in UTF-8 or UTF-16; {expected}") from None
    except ValueError:
        raise AkgError(f"{path}: a number has thousands of digits; no dtype can hold it") from None
    except RecursionError:
        raise AkgError(f"{path}: nested too deeply; {expected} that is about six levels deep") from None

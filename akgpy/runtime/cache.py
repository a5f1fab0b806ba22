"""The disk cache of compiled programs.

A CPU's entry is a folder with ``entry.json``, the constants and the code. All else is kept as single files,
each of which ends with the digest of the rest. A damaged entry counts as missing.
"""

import contextlib
import dataclasses
import functools
import hashlib
import importlib.metadata
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from akgpy.ir.dtypes import Array
from akgpy.runtime import linking, storage
from akgpy.runtime.executable import Executable, Needs, loaded

FORMAT_VERSION = 2
_CONSTANTS, _ENTRY = "constants.bin", "entry.json"
_CONSTANT_ALIGNMENT = 64
_DIGEST = hashlib.sha256().digest_size


@functools.cache
def _toolchain() -> str:
    """Our own source, and the versions of the libraries that shape the code."""
    digest = hashlib.sha256()
    for parent, children, names in os.walk(Path(__file__).parent.parent, followlinks=True):
        children.sort()
        for name in sorted(name for name in names if name.endswith((".py", ".cuh"))):
            digest.update(Path(parent, name).read_bytes())
    libraries = ("apache-tvm", "apache-tvm-ffi", "islpy", "numpy")
    return " ".join([digest.hexdigest(), *map(importlib.metadata.version, libraries)])


def key(parts: Iterable[str]) -> str:
    """Its ending tells an entry from other files that are named by their digests."""
    return hashlib.sha256(json.dumps([FORMAT_VERSION, _toolchain(), *parts]).encode()).hexdigest() + "-akgpy"


def load_bytes(name: str) -> bytes | None:
    """What ``store_bytes`` wrote, or None if it is missing or damaged."""
    try:
        stored = (storage.folder() / name).read_bytes()
    except OSError:
        return None
    storage.mark_used(name)
    return stored[:-_DIGEST] if hashlib.sha256(stored[:-_DIGEST]).digest() == stored[-_DIGEST:] else None


def store_bytes(name: str, content: bytes) -> None:
    with contextlib.suppress(OSError), storage.adding(name) as path:
        path.write_bytes(content + hashlib.sha256(content).digest())


def entry_files(name: str) -> dict[str, bytes]:
    """For another machine's cache, by their names in the entry. A single file has none."""
    path = storage.folder() / name
    try:
        return {x.name: x.read_bytes() for x in path.iterdir()} if path.is_dir() else {"": path.read_bytes()}
    except OSError:
        return {}


def install(name: str, files: Mapping[str, bytes]) -> None:
    """The inverse of ``entry_files``. An entry that is there already stays."""
    if files and not os.path.exists(storage.folder() / name):
        with contextlib.suppress(OSError), storage.adding(name) as path:
            for part, content in files.items():
                (path / part).parent.mkdir(exist_ok=True)
                (path / part).write_bytes(content)


def stored(name: str) -> tuple[linking.Image, Needs] | None:
    """A damaged entry is removed, so that it can be written anew."""
    path = storage.folder() / name
    if not os.path.isdir(path):
        return None
    try:
        entry = json.loads((path / _ENTRY).read_bytes())
        image = linking.Image(entry["linked"], b"")
        image, constants = (
            image._replace(content=(path / image.name).read_bytes()),
            (path / _CONSTANTS).read_bytes(),
        )
        if entry.pop("digest") != _digest(entry, image.content, constants):
            raise ValueError("the entry is damaged")
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        storage.remove(path)
        return None
    storage.mark_used(name)
    block = np.frombuffer(bytearray(constants), np.uint8)
    return image, Needs(tuple(block[start:end] for start, end in entry["constants"]), **entry["needs"])


def load(name: str) -> Executable | None:
    if (found := stored(name)) is None:
        return None
    try:
        return linking.load(storage.folder() / name / found[0].name, found[1])
    except (OSError, ValueError, RuntimeError):  # it has just been removed, or the folder runs no code
        return None


def store(name: str, code: linking.Code, needs: Needs) -> Executable:
    """Write an entry and return its code, loaded. A cache that cannot be written costs only time."""
    is_linked = False
    with contextlib.suppress(OSError), storage.adding(name) as path:  # full, read-only, or another was first
        path.mkdir()
        is_linked = _write(path, code, needs)
    return (load(name) if is_linked else None) or unstored(code, needs)


def unstored(code: linking.Code, needs: Needs) -> Executable:
    module = code(1)[0]()
    with linking.llvm():
        return loaded(module, needs)


def _write(path: Path, code: linking.Code, needs: Needs) -> bool:
    image = linking.image(code, path)
    spans, constants = _laid_end_to_end(needs.constants)
    entry = {
        "version": FORMAT_VERSION,
        "linked": image.is_linked,
        "constants": spans,
        "needs": {f.name: getattr(needs, f.name) for f in dataclasses.fields(needs) if f.name != "constants"},
    }
    (path / image.name).write_bytes(image.content)
    (path / _CONSTANTS).write_bytes(constants)
    (path / _ENTRY).write_text(json.dumps(entry | {"digest": _digest(entry, image.content, constants)}))
    return image.is_linked


def _laid_end_to_end(arrays: Iterable[Array]) -> tuple[list[tuple[int, int]], bytes]:
    spans, block = [], bytearray()
    for array in arrays:
        spans.append((len(block), len(block) + array.nbytes))
        block += array.tobytes() + bytes(-array.nbytes % _CONSTANT_ALIGNMENT)
    return spans, bytes(block)


def _digest(entry: object, code: bytes, constants: bytes) -> str:
    digest = hashlib.sha256(json.dumps(entry, sort_keys=True).encode())
    digest.update(code)
    digest.update(constants)
    return digest.hexdigest()

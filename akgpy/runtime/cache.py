"""The disk cache of compiled programs.

An entry is a folder, written under another name and renamed, so a reader sees all of it or nothing.
It holds ``entry.json``, the constants, and the code: a shared library where a C compiler can link
one, which loads in a millisecond, or else LLVM's IR, which TVM compiles again on loading.
What is made for a GPU is kept as single files, each of which starts with the digest of the rest.
"""

import contextlib
import dataclasses
import functools
import hashlib
import importlib.metadata
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import platformdirs

from akgpy.ir.dtypes import Array
from akgpy.runtime import linking
from akgpy.runtime.executable import Executable, Needs, loaded

FORMAT_VERSION = 1
_LIBRARY, _LLVM_IR, _CONSTANTS, _ENTRY = "code.so", "code.ll", "constants.bin", "entry.json"
_CONSTANT_ALIGNMENT = 64
_DIGEST = hashlib.sha256().digest_size


def folder() -> Path:
    chosen = os.environ.get("AKGPY_CACHE_DIR")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("akgpy")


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
    return hashlib.sha256(json.dumps([FORMAT_VERSION, _toolchain(), *parts]).encode()).hexdigest()


def load_bytes(name: str) -> bytes | None:
    """What ``store_bytes`` wrote, or None if it is missing or damaged."""
    try:
        stored = (folder() / name).read_bytes()
    except OSError:
        return None
    return stored[_DIGEST:] if hashlib.sha256(stored[_DIGEST:]).digest() == stored[:_DIGEST] else None


def store_bytes(name: str, content: bytes) -> None:
    with contextlib.suppress(OSError), _unfinished() as path:
        path.write_bytes(hashlib.sha256(content).digest() + content)
        path.replace(folder() / name)


@contextlib.contextmanager
def _unfinished() -> Iterator[Path]:
    """A free name in the cache, for something that is renamed once it is whole."""
    folder().mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.TemporaryDirectory(prefix="unfinished-", dir=folder()) as parent:
        yield Path(parent, "entry")


def entry_files(name: str) -> dict[str, bytes]:
    """For another machine's cache, by their names in the entry. A single file has none."""
    path = folder() / name
    try:
        return {x.name: x.read_bytes() for x in path.iterdir()} if path.is_dir() else {"": path.read_bytes()}
    except OSError:
        return {}


def install(name: str, files: Mapping[str, bytes]) -> None:
    """The inverse of ``entry_files``. An entry that is there already stays."""
    if files and not os.path.exists(folder() / name):
        with contextlib.suppress(OSError), _unfinished() as path:
            for part, content in files.items():
                (path / part).parent.mkdir(exist_ok=True)
                (path / part).write_bytes(content)
            path.rename(folder() / name)


def load(name: str) -> Executable | None:
    """The entry, or None if there is none. A damaged one is removed, so that it can be written anew."""
    path = folder() / name
    if not os.path.isdir(path):
        return None
    try:
        entry = json.loads((path / _ENTRY).read_bytes())
        code = _LIBRARY if entry["linked"] else _LLVM_IR
        constants = (path / _CONSTANTS).read_bytes()
        if entry.pop("digest") != _digest(entry, (path / code).read_bytes(), constants):
            raise ValueError("the entry is damaged")
        block = np.frombuffer(bytearray(constants), np.uint8)
        needs = Needs(tuple(block[start:] for start in entry["constants"]), **entry["needs"])
        with linking.llvm():
            import tvm

            return loaded(tvm.runtime.load_module(str(path / code)), needs)
    except (OSError, ValueError, LookupError, TypeError, RuntimeError):
        shutil.rmtree(path, ignore_errors=True)
        return None


def store(name: str, code: linking.Code, needs: Needs) -> Executable:
    """Write an entry and return its code, loaded. A cache that cannot be written costs only time."""
    linked = False
    try:
        with _unfinished() as path:
            path.mkdir()
            linked = _write(path, code, needs)
            path.rename(folder() / name)
    except (OSError, RuntimeError):
        pass  # full, read-only, or another process was first
    if linked and (executable := load(name)):
        return executable
    return unstored(code, needs)


def unstored(code: linking.Code, needs: Needs) -> Executable:
    module = code(1)[0]()
    with linking.llvm():
        return loaded(module, needs)


def _write(path: Path, code: linking.Code, needs: Needs) -> bool:
    linked = linking.link(code, path / _LIBRARY)
    if not linked:
        linking.write(code(1)[0], path / _LLVM_IR)
    starts, constants = _laid_end_to_end(needs.constants)
    entry = {
        "version": FORMAT_VERSION,
        "linked": linked,
        "constants": starts,
        "needs": {f.name: getattr(needs, f.name) for f in dataclasses.fields(needs) if f.name != "constants"},
    }
    digest = _digest(entry, (path / (_LIBRARY if linked else _LLVM_IR)).read_bytes(), constants)
    (path / _CONSTANTS).write_bytes(constants)
    (path / _ENTRY).write_text(json.dumps(entry | {"digest": digest}))
    return linked


def _laid_end_to_end(arrays: Iterable[Array]) -> tuple[list[int], bytes]:
    starts, block = [], bytearray()
    for array in arrays:
        starts.append(len(block))
        block += array.tobytes() + bytes(-array.nbytes % _CONSTANT_ALIGNMENT)
    return starts, bytes(block)


def _digest(entry: object, code: bytes, constants: bytes) -> str:
    digest = hashlib.sha256(json.dumps(entry, sort_keys=True).encode())
    digest.update(code)
    digest.update(constants)
    return digest.hexdigest()

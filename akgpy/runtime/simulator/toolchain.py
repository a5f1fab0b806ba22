"""Compiles the runtime and the kernels with g++, through the disk cache.

An entry is one shared library with its own digest at the end. It is written under another name and renamed,
so a reader sees all of it or nothing.
"""

import contextlib
import ctypes
import functools
import hashlib
import json
import os
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from akgpy.errors import AkgError, CompilerBugError
from akgpy.runtime import cache

_HERE = Path(__file__).parent
_DIGEST_BYTES = hashlib.sha256().digest_size
_LONGEST_COMPLAINT = 4000  # characters

_COMMON = (
    "-std=gnu++17 -shared -fPIC -pipe -w -fno-exceptions -fno-rtti -fno-stack-protector -U_FORTIFY_SOURCE"
    " -ffp-contract=off -fno-math-errno -fno-strict-aliasing -fwrapv -fsigned-char -Wl,-Bsymbolic -Wl,-z,defs"
)
_RUNTIME = "-O2 -fvisibility=hidden -fcf-protection=none runtime.cpp -ldl"
# Without the default libraries, a sanitizer's calls go to our runtime. Without optimisation, each access in
# the text is reported once and whole.
_KERNELS = "-nostdlib -fno-plt -fsanitize=integer-divide-by-zero kernels.cpp runtime.so -lm -lc -lgcc"
_PLAIN = "-O1"
_CHECKING = "-O0 -DSIM_CHECKING -fsanitize=thread,bounds"


@dataclass(frozen=True, slots=True)
class Runtime:
    library: ctypes.CDLL
    image: bytes  # kernels are linked against this, whatever has become of its file
    key: str


def runtime() -> Runtime:
    return _runtime(_compiler())


def compiled(source: str, *, checking: bool) -> ctypes.CDLL:
    """It is unloaded when nothing refers to it any more."""
    base = runtime()
    flags = f"{_COMMON} {_CHECKING if checking else _PLAIN} {_KERNELS}".split()
    files = {"kernels.cpp": source.encode(), "runtime.so": base.image, **_sources()}
    library, _ = _loaded(_key(base.key, source, *flags), flags, files)
    weakref.finalize(library, base.library.dlclose, ctypes.c_void_p(library._handle)).atexit = False
    return library


def _compiler() -> str:
    if (compiler := shutil.which("g++")) is None:
        raise AkgError(
            "simulating a GPU needs g++, which is not on PATH; install it, as with `apt install g++`"
        )
    return compiler


@functools.cache
def _runtime(compiler: str) -> Runtime:
    """Kernels find it by its soname, since it is loaded before them."""
    version = subprocess.run([compiler, "-v"], capture_output=True, text=True, check=False).stderr
    flags = f"{_COMMON} {_RUNTIME}".split()
    key = _key(version, *flags, *(text.decode() for text in _sources().values()))
    return Runtime(*_loaded(key, [*flags, f"-Wl,-soname,akgpy-simulator-{key}.so"], _sources()), key)


@functools.cache
def _sources() -> Mapping[str, bytes]:
    return {path.name: path.read_bytes() for path in sorted(_HERE.iterdir()) if path.suffix in (".h", ".cpp")}


def _key(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _loaded(key: str, flags: Sequence[str], files: Mapping[str, bytes]) -> tuple[ctypes.CDLL, bytes]:
    entry = cache.folder() / f"simulator-{key}.so"
    with contextlib.suppress(OSError):
        image = entry.read_bytes()
        if hashlib.sha256(image[:-_DIGEST_BYTES]).digest() == image[-_DIGEST_BYTES:]:
            return ctypes.CDLL(str(entry)), image
    with tempfile.TemporaryDirectory(prefix="akgpy-") as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        built = Path(folder, entry.name)
        command = [_compiler(), *flags, "-o", built.name]
        finished = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if finished.returncode:
            raise CompilerBugError(f"g++ rejects the simulated code:\n{finished.stderr[:_LONGEST_COMPLAINT]}")
        image = built.read_bytes()
        with contextlib.suppress(OSError):  # a cache that cannot be written costs only time
            _store(entry, image + hashlib.sha256(image).digest())
            return ctypes.CDLL(str(entry)), image
        return ctypes.CDLL(str(built)), image


def _store(entry: Path, content: bytes) -> None:
    entry.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.TemporaryDirectory(prefix="unfinished-", dir=entry.parent) as folder:
        Path(folder, entry.name).write_bytes(content)
        os.replace(Path(folder, entry.name), entry)

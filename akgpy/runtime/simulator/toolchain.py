"""Compiles the runtime and the kernels with g++, through the disk cache."""

import contextlib
import ctypes
import errno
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
from akgpy.runtime import cache, storage

_HERE = Path(__file__).parent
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
    """The loader ignores the digest at the end of an entry."""
    name = f"simulator-{key}.so"
    if image := cache.load_bytes(name):
        with contextlib.suppress(OSError):
            return ctypes.CDLL(str(storage.folder() / name)), image
    try:
        with tempfile.TemporaryDirectory(prefix="akgpy-") as folder:
            for source, content in files.items():
                Path(folder, source).write_bytes(content)
            command = [_compiler(), *flags, "-o", name]
            finished = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
            if os.strerror(errno.ENOSPC) in finished.stderr:
                raise OSError(os.strerror(errno.ENOSPC))
            if finished.returncode:
                raise CompilerBugError(
                    f"g++ rejects the simulated code:\n{finished.stderr[:_LONGEST_COMPLAINT]}"
                )
            cache.store_bytes(name, image := Path(folder, name).read_bytes())
            return ctypes.CDLL(str(Path(folder, name))), image
    except OSError as error:
        raise AkgError(f"the simulator cannot be built in the temporary folder: {error}; set TMPDIR") from None

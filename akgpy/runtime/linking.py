"""A program's machine code as a shared library, made in parts on all cores."""

from __future__ import annotations

import errno
import functools
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from akgpy import progress
from akgpy.runtime import workers
from akgpy.runtime.executable import Executable, Needs, loaded

if TYPE_CHECKING:
    import tvm

Part = Callable[[], "tvm.runtime.Module"]
#: Cuts a program into at most so many parts. Those of a single part call nothing outside it.
Code = Callable[[int], Sequence[Part]]

_PARTS_PER_WORKER = 8  # so that all end at about the same time
_LARGEST_OBJECT = 1 << 28  # bytes


class Image(NamedTuple):
    """A shared library loads in a millisecond. LLVM's IR needs no C compiler, but is compiled on loading."""

    is_linked: bool
    content: bytes

    @property
    def name(self) -> str:
        return "code.so" if self.is_linked else "code.ll"


def image(code: Code, folder: Path) -> Image:
    """It is linked, below ``folder``, if there is a C compiler that can do that."""
    if (compiler := shutil.which("cc")) and not _are_files_limited():
        with tempfile.TemporaryDirectory(dir=folder) as own:
            library = Path(own, "code.so")
            command = [compiler, "-shared", "-nostartfiles", "-o", library, *objects(code, Path(own)), "-lm"]
            if not subprocess.run(list(map(str, command)), capture_output=True, check=False).returncode:
                return Image(True, library.read_bytes())
    module = code(1)[0]()
    with llvm():
        return Image(False, str(module.inspect_source("ll")).encode())


def objects(code: Code, folder: Path) -> list[Path]:
    parts = code(_PARTS_PER_WORKER * workers.count())
    jobs = {folder / f"{k}.o": functools.partial(_write_object, part) for k, part in enumerate(parts)}
    workers.make_files(jobs, functools.partial(progress.report, "compiling", total=len(jobs)))
    return list(jobs)


def _write_object(part: Part, path: Path) -> None:
    """LLVM ends the process if a write fails, so where it can, it writes to memory and not to the disk."""
    module: tvm.runtime.Module = part()
    if _are_files_limited():
        raise OSError(errno.EFBIG, "the size of files is limited; see ulimit -f")
    with llvm():
        if hasattr(os, "memfd_create") and os.path.isdir("/proc/self/fd"):
            with open(os.memfd_create("code"), "rb") as file:
                module.write_to_file(f"/proc/self/fd/{file.fileno()}", "o")
                path.write_bytes(file.read())
        else:
            module.write_to_file(str(path), "o")


def _are_files_limited() -> bool:
    """That limit holds for files in memory too."""
    if sys.platform == "win32":
        return False
    import resource

    return 0 <= resource.getrlimit(resource.RLIMIT_FSIZE)[0] < _LARGEST_OBJECT


def load(path: Path, needs: Needs) -> Executable:
    """It is unloaded with its last entry point. A process has room for only some thousand libraries."""
    with llvm():
        import tvm_ffi

        return loaded(tvm_ffi.load_module(path, keep_module_alive=False), needs)


def llvm() -> AbstractContextManager[object]:
    from akgpy.codegen.llvm import LLVM_LOCK  # late, since it imports TVM

    return LLVM_LOCK


@dataclass(frozen=True, eq=False)
class CpuCode:
    """A program for a CPU as it ships."""

    triple: str
    cpu: str
    features: tuple[str, ...]
    image: Image
    needs: Needs
    parts: Code | None = None  # only the process that compiled it has these

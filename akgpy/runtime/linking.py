"""A program's machine code as a shared library, made in parts on all cores."""

from __future__ import annotations

import functools
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from akgpy import progress
from akgpy.runtime import workers

if TYPE_CHECKING:
    import tvm

Part = Callable[[], "tvm.runtime.Module"]
#: Cuts a program into at most so many parts. Those of a single part call nothing outside it.
Code = Callable[[int], Sequence[Part]]

_PARTS_PER_WORKER = 8  # so that all end at about the same time


def link(code: Code, library: Path) -> bool:
    """False if there is no C compiler that can link."""
    compiler = shutil.which("cc")
    if compiler is None:
        return False
    parts = code(_PARTS_PER_WORKER * workers.count())
    with tempfile.TemporaryDirectory(dir=library.parent) as folder:
        jobs = {Path(folder, f"{k}.o"): functools.partial(write, part) for k, part in enumerate(parts)}
        workers.make_files(jobs, functools.partial(progress.report, "compiling", total=len(jobs)))
        command = [compiler, "-shared", "-nostartfiles", "-o", str(library), *map(str, jobs), "-lm"]
        return subprocess.run(command, capture_output=True, check=False).returncode == 0


def write(part: Part, path: Path) -> None:
    """In the format that the path's suffix names."""
    module: tvm.runtime.Module = part()
    with llvm():
        module.write_to_file(str(path), path.suffix[1:])


def llvm() -> AbstractContextManager[object]:
    from akgpy.codegen.module import LLVM_LOCK  # late, since it imports TVM

    return LLVM_LOCK

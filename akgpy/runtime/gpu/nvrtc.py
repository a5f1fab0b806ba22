"""From CUDA text to a cubin, by NVRTC. It needs no toolkit, header or driver."""

import functools
import hashlib
import importlib
import importlib.metadata
import json
import re
from dataclasses import dataclass
from typing import Any

from akgpy.errors import AkgError, CompilerBugError
from akgpy.runtime import cache

#: Multiplies and adds may contract, unless the text forbids it with ``__fmul_rn``. All else follows IEEE 754.
TEXT_OPTIONS = ("--std=c++17", "--fmad=true", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")
# A hit in the driver's own cache would come without the report.
_OPTIONS = (*TEXT_OPTIONS, "--disable-warnings", "--no-cache", "--ptxas-options=-v")
_ADVICE = "install the cuda extra: pip install 'akgpy[cuda]'"


@dataclass(frozen=True, slots=True)
class Usage:
    """What the compiler reports of one function. All but the shared memory is per thread."""

    registers: int
    static_bytes: int  # of shared memory
    spill_store_bytes: int
    spill_load_bytes: int
    stack_bytes: int


@dataclass(frozen=True, slots=True)
class Binary:
    cubin: bytes
    usage: dict[str, Usage]  # by the name of the function


def compile_text(source: str, arch: str) -> Binary:
    options = [f"--gpu-architecture={arch}", *_OPTIONS]
    name = hashlib.sha256(json.dumps([_release(), options, source]).encode()).hexdigest() + ".cubin"
    stored = cache.load_bytes(name)
    if stored is None:
        _require(arch)
        stored = b"\0".join(_compiled(source, options))
        cache.store_bytes(name, stored)
    log, _, cubin = stored.partition(b"\0")
    return Binary(cubin, _usage(log.decode(errors="replace")))


def bindings(name: str) -> Any:
    """A module of cuda-bindings."""
    try:
        return importlib.import_module(f"cuda.bindings.{name}")
    except ImportError:
        raise AkgError(f"cuda-bindings is not installed; {_ADVICE}") from None


@functools.cache
def _release() -> str:
    nvrtc = bindings("nvrtc")
    try:
        _, major, minor = nvrtc.nvrtcVersion()
    except (RuntimeError, OSError):
        raise AkgError(f"the NVRTC library is not installed; {_ADVICE}") from None
    wheels = importlib.metadata.distributions(name="nvidia-cuda-nvrtc")  # a wheel knows its patch level
    return " ".join([f"{major}.{minor}", *(wheel.version for wheel in wheels)])


def _require(arch: str) -> None:
    _, known = bindings("nvrtc").nvrtcGetSupportedArchs()
    if arch.rstrip("af") not in (names := [f"sm_{number}" for number in known]):
        raise AkgError(
            f"NVRTC {_release().split()[0]} does not compile for {arch}, only for {', '.join(names)}; "
            "name one of these as threads.arch in the hardware file"
        )


def _compiled(source: str, options: list[str]) -> tuple[bytes, bytes]:
    """The log and the cubin."""
    nvrtc = bindings("nvrtc")
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"akgpy.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        log = log.replace(b"\0", b"")
        if status:
            is_ours = status == nvrtc.nvrtcResult.NVRTC_ERROR_COMPILATION
            raise (CompilerBugError if is_ours else AkgError)(
                f"NVRTC failed with {status.name}:\n{log.decode(errors='replace').strip()}"
            )
        cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
        nvrtc.nvrtcGetCUBIN(program, cubin)
        return bytes(log), bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _usage(log: str) -> dict[str, Usage]:
    """ptxas leaves out the shared memory where there is none. A function's own figures come first."""

    def figure(report: str, words: str) -> int:
        found = re.search(rf"(\d+) {words}", report)
        return int(found[1]) if found else 0

    _, *pieces = re.split(r"Compiling entry function '([^']+)'", log)
    wanted = ("registers", "bytes smem", "bytes spill stores", "bytes spill loads", "bytes stack frame")
    return {
        name: Usage(*(figure(report, words) for words in wanted))
        for name, report in zip(pieces[::2], pieces[1::2], strict=True)
    }

"""A CPU's program as a C library that needs neither Python nor TVM.

It links the objects that Python would load with ``library.c``, which supplies the threads and the memory. All
that depends on the program is in two generated headers. No name from a graph gets into either.
"""

import os
import platform
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

from akgpy import progress, writing
from akgpy.errors import AkgError
from akgpy.ir import dtypes
from akgpy.ir.graph import Tensor
from akgpy.runtime import linking
from akgpy.runtime.linking import CpuCode
from akgpy.runtime.program import Program, failure_text

_LIBRARY = re.compile(r"lib([A-Za-z][A-Za-z0-9_]*)\.so")
_C_TYPES = {
    "bool": "uint8_t",
    "float16": "uint16_t",
    "bfloat16": "uint16_t",
    "float32": "float",
    "float64": "double",
}
_FLAGS = "-O2 -std=gnu11 -shared -fPIC -pthread -Wl,-z,defs -Wl,-z,noexecstack -Wl,--version-script=exports"
_MARK = "/* Built by akgpy"
_LONGEST_COMPLAINT = 2000


def export_library(program: Program, path: str | os.PathLike[str]) -> None:
    library = Path(writing.as_path(path, "export"))
    if (found := _LIBRARY.fullmatch(library.name)) is None:
        raise AkgError(
            f"{library}: a library is called libNAME.so, where NAME is a C identifier such as layer_norm"
        )
    if (compiler := shutil.which("cc")) is None:
        raise AkgError(
            f"{library}: a native library needs a C compiler, and there is no cc on PATH; install one"
        )
    name, (code, parts) = found[1], _code(program, library)
    header, header_path = "\n".join(_header(program, name, code)), library.with_name(f"{name}.h")
    if _is_the_users(header_path):
        raise AkgError(f"{header_path}: akgpy did not write this header; move it, or rename the library")
    with (
        writing.replacing(str(library), 0o777) as file,
        tempfile.TemporaryDirectory(prefix="akgpy-") as folder,
        progress.shown(program._graph.name),
    ):
        for number, array in enumerate([*program._supplied.values(), *code.needs.constants]):
            Path(folder, f"{number}.bin").write_bytes(array.astype(dtypes.as_dtype(array.dtype)).tobytes())
        texts = {
            "public.h": header,
            "program.h": "\n".join(_description(program, name, code)),
            "library.c": (files(__package__) / "library.c").read_text(encoding="utf-8"),
            "exports": f"{{ global: {name}_open; {name}_run; {name}_close; local: *; }};",
        }
        for own, text in texts.items():
            Path(folder, own).write_text(text + "\n", encoding="utf-8")
        objects = (x.name for x in linking.objects(parts, Path(folder)))
        command = [
            compiler,
            *_FLAGS.split(),
            f"-Wl,-soname,{library.name}",
            "library.c",
            *objects,
            "-lm",
            "-o",
            "built",
        ]
        finished = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if finished.returncode:
            raise AkgError(f"{library}: cc fails:\n{finished.stderr[:_LONGEST_COMPLAINT]}")
        with open(Path(folder, "built"), "rb") as built:
            shutil.copyfileobj(built, file)
        writing.write_text(str(header_path), header + "\n")


def _is_the_users(header: Path) -> bool:
    if not os.path.isfile(header):
        return False
    try:
        with open(header, "rb") as file:
            return file.read(len(_MARK)) != _MARK.encode()
    except OSError:
        return True


def _code(program: Program, library: Path) -> tuple[CpuCode, linking.Code]:
    code = program._dense.code if type(program) is Program else None
    if not isinstance(code, CpuCode):
        raise AkgError(
            f"{library}: a native library holds one CPU program for fixed shapes, and {program._graph.name} "
            "is for another device, has open extents or runs in chunks; use program.save instead"
        )
    if code.parts is None:
        raise AkgError(f"{library}: a loaded program is linked already; compile its graph, and export that")
    if not (code.triple.startswith("x86_64") and "linux" in code.triple and platform.machine() == "x86_64"):
        raise AkgError(
            f"{library}: native libraries are made on and for x86-64 Linux, and not for {code.triple}"
        )
    return code, code.parts


def _parameters(program: Program) -> dict[int, tuple[str, str, Tensor]]:
    """The C type, the name and the tensor of each, by its position among the arguments."""
    graph, found = program._graph, {}
    for k, tensor in enumerate((*graph.inputs, *graph.outputs)):
        is_input, part = k < len(graph.inputs), dtypes.real_part(tensor.dtype).name
        kind = "const " * (is_input and k not in program._written) + _C_TYPES.get(part, f"{part}_t")
        if k not in program._supplied:
            found[k] = kind, f"in{k}" if is_input else f"out{k - len(graph.inputs)}", tensor
    return found


def _signature(program: Program, name: str) -> str:
    parameters = "".join(f", {kind} *{own}" for kind, own, _ in _parameters(program).values())
    return f"const char *{name}_run({name}_program *program{parameters})"


def _header(program: Program, name: str, code: CpuCode) -> Iterator[str]:
    yield f"{_MARK} for {code.cpu}. A function that fails returns the reason, and otherwise NULL. */"
    yield '#pragma once\n#include <stdint.h>\n#ifdef __cplusplus\nextern "C" {\n#endif\n'
    yield "/* Its threads and its temporaries. It serves one call at a time, and does not survive a fork. */"
    yield f"typedef struct {name}_program {name}_program;\n"
    yield f"const char *{name}_open({name}_program **program);\n"
    yield "/* Arrays are dense and row-major. One that is written must overlap no other."
    for k, (_, own, tensor) in _parameters(program).items():
        role = ", updated in place" * (k in program._written)
        role += ", prepared again only when its address changes" * (k in program._constants and tensor.size > 1)
        yield f"     {own}: {tensor.dtype.name}{list(tensor.shape)}{role}"
    yield f"*/\n{_signature(program, name)};\n"
    yield f"void {name}_close({name}_program *program);\n"
    yield "#ifdef __cplusplus\n}\n#endif"


def _description(program: Program, name: str, code: CpuCode) -> Iterator[str]:
    """What ``library.c`` is to know. Each list ends with an entry of zeros."""
    graph, needs, given = program._graph, code.needs, _parameters(program)
    blocks = {k: f"block{number}" for number, k in enumerate(program._supplied)}
    arguments = [given[k][1] if k in given else blocks[k] for k in range(len(given) + len(blocks))]
    arguments += [f"block{len(blocks) + k}" for k in range(len(needs.constants))]
    for k in range(len(blocks) + len(needs.constants)):
        yield f'EMBED(block{k}, "{k}.bin")'
    constants = (
        f"{{{k}, {graph.inputs[k].nbytes * (graph.inputs[k].size == 1)}}}, " for k in program._constants
    )
    messages = (failure_text(check, "{}").rsplit("{}", 1) for check in program._dense.checks)
    macros = {
        "NAMED(suffix)": f"{name}_##suffix",
        "RUN": _signature(program, name),
        "ARGUMENTS": "".join(f"(void *){x}, " for x in arguments),
        "ARGUMENT_COUNT": len(arguments),
        "CONSTANTS": "".join(constants),
        "CONSTANT_COUNT": len(program._constants),
        "CHECKS": "".join(f"{{{', '.join(map(_literal, parts))}}}, " for parts in messages),
        "KEPT_BYTES": needs.kept_bytes,
        "ARENA_BYTES": needs.arena_bytes,
        "CORES": needs.cores,
        "PROCESSOR": _literal(code.cpu),
        "FEATURES": _literal(f" {' '.join(code.features)} "),
    }
    yield from (f"#define {macro} {value}" for macro, value in macros.items())


def _literal(text: str) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in text.encode(errors="replace")) + '"'

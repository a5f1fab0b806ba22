"""The few changes that make CUDA text C++: ``asm``, ``__shared__``, and an entry point for each function."""

import re
from dataclasses import dataclass

from akgpy.errors import CompilerBugError
from akgpy.runtime.simulator.ptx import without_asm
from akgpy.schedule.device import DeviceCode

MOST_THREADS = 1024

_ALIGNMENT = r"(?:(?:alignas|__align__)\(\d+\)\s*)?"
_SHARED = re.compile(
    rf"(?:extern\s+)?{_ALIGNMENT}__shared__\s+{_ALIGNMENT}"
    r"(?P<type>\w[\w ]*?)\s+(?P<name>\w+)\[(?P<count>[^]]*)\];"
)


@dataclass(frozen=True, slots=True)
class Signature:
    entry: str  # the symbol that takes all pointers as one array
    parameters: tuple[str, ...]
    most_threads: int


def signature(name: str, text: str) -> Signature:
    heads = list(
        re.finditer(rf"(?:__launch_bounds__\((\d+)[^)]*\)\s*)?\b{re.escape(name)}\(([^)]*)\)\s*{{", text)
    )
    if not heads:
        raise CompilerBugError(f"the text of {name} does not define it")
    bound, parameters = heads[0].groups()
    names = tuple(re.findall(r"(\w+)\s*(?:,|$)", parameters.strip()))
    if len(names) != parameters.count("*"):
        raise CompilerBugError(f"{name}: each parameter must be a pointer, but they are {parameters}")
    return Signature(f"sim_entry_{name}", names, min(int(bound or MOST_THREADS), MOST_THREADS))


def translated(code: DeviceCode) -> str:
    """The compiler's messages count lines from the start of the prelude, or of the function."""
    parts = [
        f"#define __CUDA_ARCH__ {_architecture(code.arch)}",
        '#include "cuda.h"',
        '#line 1 "prelude"',
        without_asm(code.prelude),
    ]
    for name, text in code.functions.items():
        parts += [
            f'#line 1 "{name}"',
            _with_shared(name, without_asm(text)),
            _entry(name, signature(name, text)),
        ]
    return "\n".join(parts)


def _architecture(arch: str) -> int:
    if not (match := re.fullmatch(r"sm_(\d+)[a-z]?", arch)):
        raise CompilerBugError(f"{arch!r} is not an architecture such as sm_80")
    return 10 * int(match[1])


def _with_shared(name: str, text: str) -> str:
    if sum(bool(match["count"]) for match in _SHARED.finditer(text)) > 1:
        raise CompilerBugError(f"{name}: the simulator supports only one static array in shared memory")

    def pointer(match: re.Match[str]) -> str:
        element, count = match["type"], match["count"]
        start = f"sim_static_shared(sizeof({element}[{count}]))" if count else "sim_dynamic_shared()"
        return f"{element}* const {match['name']} = ({element}*){start};"

    return _SHARED.sub(pointer, text)


def _entry(name: str, head: Signature) -> str:
    count = len(head.parameters)
    types, arguments = ", ".join(["void*"] * count), ", ".join(f"sim_pointers[{k}]" for k in range(count))
    return (
        f'extern "C" __attribute__((no_sanitize_thread)) void {head.entry}(void* const* sim_pointers)'
        f" {{ ((void (*)({types})){name})({arguments}); }}"
    )

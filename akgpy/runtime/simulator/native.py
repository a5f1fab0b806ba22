"""Hands one launch to the runtime. The structures have their twins in machine.h."""

import ctypes
import dataclasses
from collections.abc import Sequence

from akgpy.errors import CompilerBugError
from akgpy.locks import Lock
from akgpy.runtime.simulator import toolchain
from akgpy.runtime.simulator.counts import Counts
from akgpy.runtime.simulator.translation import Signature
from akgpy.schedule.device import GridLaunch

_LOCK = Lock()  # the runtime has one set of stacks
_MESSAGE_BYTES = 1024
_FAILED, _OUT_OF_MEMORY = 1, 2


class _Parameter(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("data", ctypes.c_void_p),
        ("offset", ctypes.c_int64),
        ("bytes", ctypes.c_int64),
        ("written", ctypes.c_int64),
    )


class _Launch(ctypes.Structure):
    _fields_ = (
        ("entry", ctypes.c_void_p),
        ("parameters", ctypes.POINTER(_Parameter)),
        ("parameter_count", ctypes.c_int64),
        ("blocks", ctypes.c_int64),
        ("threads", ctypes.c_int64),
        ("static_bytes", ctypes.c_int64),
        ("dynamic_bytes", ctypes.c_int64),
        ("checking", ctypes.c_int64),
    )


class Library:
    """Compiled kernels."""

    def __init__(self, source: str, *, checking: bool) -> None:
        self._runtime, self._checking = toolchain.runtime().library, checking
        self._kernels = toolchain.compiled(source, checking=checking)

    def run(self, launch: GridLaunch, signature: Signature, addresses: Sequence[int]) -> Counts:
        """``addresses`` are those of the program's arguments. The counts mean something only when checking."""
        parameters = [
            _Parameter(name.encode(), addresses[p.argument] + p.offset, p.offset, p.nbytes, p.written)
            for name, p in zip(signature.parameters, launch.pointers, strict=True)
        ]
        record = _Launch(
            ctypes.cast(self._kernels[signature.entry], ctypes.c_void_p),
            (_Parameter * len(parameters))(*parameters),
            len(parameters),
            launch.blocks,
            launch.threads,
            launch.static_bytes,
            launch.dynamic_bytes,
            self._checking,
        )
        counts = (ctypes.c_int64 * len(dataclasses.fields(Counts)))()
        message = ctypes.create_string_buffer(_MESSAGE_BYTES)
        with _LOCK:
            outcome = self._runtime.sim_launch(ctypes.byref(record), counts, message)
        if outcome == _FAILED:
            raise CompilerBugError(f"{launch.function}, {message.value.decode()}")
        if outcome == _OUT_OF_MEMORY:
            raise MemoryError(f"{launch.function}: the simulator cannot reserve the addresses that it needs")
        return Counts(*counts)

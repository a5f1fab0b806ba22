"""A GPU's code behind the entry points that a CPU's has, which take arrays in main memory."""

import functools
import threading
from typing import TYPE_CHECKING, Any, Literal, NoReturn

import numpy as np

from akgpy.errors import AkgError
from akgpy.ir.dtypes import Array
from akgpy.runtime.executable import Executable, Needs, as_bytes
from akgpy.schedule.device import ALIGNMENT, DeviceCode

if TYPE_CHECKING:
    from akgpy.runtime.simulator import Simulator

Simulate = bool | Literal["check"]


def device_executable(code: DeviceCode, simulate: Simulate) -> Executable:
    has_checks = any(kernel.checks for kernel in code.kernels)
    needs = Needs(tuple(map(as_bytes, code.constants)), code.kept_bytes, code.arena_bytes, 1, has_checks)
    if not simulate:
        return Executable(_refuse, _refuse if code.kept_bytes else None, needs)
    simulation = _Simulation(code, checking=simulate == "check")
    main, setup = (functools.partial(simulation.run, entry) for entry in ("main", "setup"))
    return Executable(main, setup if code.kept_bytes else None, needs, np.asarray, lambda: simulation.counts)


def _refuse(*_: object) -> NoReturn:
    raise AkgError("there is no CUDA device to run this program on; compile it with simulate=True")


class _Simulation:
    """The simulator is built at the first call, since that takes a C++ compiler."""

    def __init__(self, code: DeviceCode, *, checking: bool) -> None:
        self._code, self._checking, self._lock = code, checking, threading.Lock()
        self.counts: Any = None
        launches = (launch for kernel in code.setup + code.kernels for launch in kernel.launches)
        self._written = {p.argument for launch in launches for p in launch.pointers if p.written}

    @functools.cached_property
    def _simulator(self) -> "Simulator":
        from akgpy.runtime.simulator import Simulator

        return Simulator(self._code, checking=self._checking)

    def run(self, entry: str, *arrays: Array) -> int:
        aligned = [*map(_aligned, arrays)]
        with self._lock:
            failed: int = getattr(self._simulator, entry)(*aligned)
            if self._checking and entry == "main":
                self.counts = self._simulator.counts
        for k in self._written:
            if aligned[k] is not arrays[k]:
                arrays[k][...] = aligned[k]
        return failed


def _aligned(array: Array) -> Array:
    if array.ctypes.data % ALIGNMENT == 0:
        return array
    block = np.empty(array.nbytes + ALIGNMENT, np.uint8)
    copy: Array = np.ndarray(array.shape, array.dtype, block, -block.ctypes.data % ALIGNMENT)
    copy[...] = array
    return copy

"""A GPU's code on the simulator, behind the entry points that a CPU's code has."""

import functools

import numpy as np

from akgpy.ir.dtypes import Array
from akgpy.locks import Lock
from akgpy.runtime.executable import Executable, Needs, as_bytes
from akgpy.runtime.simulator import Counts, Simulator
from akgpy.schedule.device import DeviceCode


def simulated(code: DeviceCode, *, checking: bool) -> Executable:
    has_checks = any(kernel.checks for kernel in code.kernels)
    needs = Needs(tuple(map(as_bytes, code.constants)), code.kept_bytes, code.arena_bytes, 1, has_checks)
    simulation = _Simulation(code, checking=checking)
    main, setup = (functools.partial(simulation.run, entry) for entry in ("main", "setup"))
    return Executable(main, setup if code.kept_bytes else None, needs, np.asarray, lambda: simulation.counts)


class _Simulation:
    """The simulator is built at the first call, since that takes a C++ compiler."""

    def __init__(self, code: DeviceCode, *, checking: bool) -> None:
        self._code, self._checking, self._lock = code, checking, Lock()
        self.counts: tuple[tuple[Counts, ...], ...] | None = None

    @functools.cached_property
    def _simulator(self) -> Simulator:
        return Simulator(self._code, checking=self._checking)

    def run(self, entry: str, *arrays: Array) -> int:
        with self._lock:
            failed: int = getattr(self._simulator, entry)(*arrays)
            if self._checking and entry == "main":
                self.counts = self._simulator.counts
        return failed

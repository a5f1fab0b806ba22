"""A GPU's stages: plan, and CUDA text with its launches. NVRTC or the simulator takes it at the first call."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from akgpy.backends.stages import Stages, shown
from akgpy.runtime import cache
from akgpy.runtime.executable import Demand, Executable
from akgpy.runtime.gpu import records
from akgpy.runtime.gpu.kernels import cuda_kernel
from akgpy.runtime.gpu.program import gpu_program
from akgpy.runtime.gpu.simulation import simulated
from akgpy.runtime.program import Kernel, Program
from akgpy.schedule.device import DeviceCode
from akgpy.schedule.gpu.program import GridSchedule, schedule_grids


class CudaStages(Stages):
    has_simulator = True

    @functools.cached_property
    def cache_entries(self) -> Sequence[str]:
        return (f"{self.key('cuda')}.json",)

    @functools.cached_property
    def _cached(self) -> DeviceCode | None:
        stored = None if not self._is_cached else cache.load_bytes(*self.cache_entries)
        return records.decoded(stored) if stored else None

    @functools.cached_property
    def schedule(self) -> GridSchedule:
        return schedule_grids(self.plan)

    @property
    def demand(self) -> Demand:
        if code := self._cached:
            return Demand(code.kept_bytes + code.arena_bytes, code.seconds)
        return Demand(self.schedule.kept_bytes + self.schedule.arena_bytes, self.plan.seconds)

    @functools.cached_property
    def code(self) -> DeviceCode:
        if self._cached:
            return self._cached
        from akgpy.codegen.cuda.module import device_code

        code = device_code(self.plan, self.schedule)
        shown("CUDA", code.source)
        if self.request.planned is None:
            cache.store_bytes(self.cache_entries[0], records.encoded(code))
        return code

    @functools.cached_property
    def executable(self) -> Executable:
        return simulated(self.code, checking=self.simulate == "check")

    def program(self, *, dense_only: bool) -> Program:
        return gpu_program(self.request.graph, self.request.constants, self, self.code)

    @functools.cached_property
    def kernels(self) -> tuple[Kernel, ...]:
        pairs = zip(self.plan.groups, self.code.kernels, strict=True)
        return tuple(cuda_kernel(group.tiles, self.code, kernel) for group, kernel in pairs)

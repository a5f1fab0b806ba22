"""An NPU's stages: plan, and each core's instructions. TVM compiles their loops for the simulator."""

from __future__ import annotations

import functools

from akgpy.backends.stages import Stages, debugging, shown
from akgpy.runtime.executable import Demand, Executable
from akgpy.runtime.npu import simulation as npu
from akgpy.runtime.program import Kernel, Program
from akgpy.schedule.npu.kernels import NpuCode, PipedSchedule
from akgpy.schedule.npu.listing import kernel_text
from akgpy.schedule.npu.program import schedule_pipes


class NpuStages(Stages):
    has_simulator = True

    @functools.cached_property
    def schedule(self) -> PipedSchedule:
        schedule = schedule_pipes(self.plan)
        for kernel in schedule.setup + schedule.kernels if debugging() else ():
            shown("instructions", kernel_text(kernel))
        return schedule

    @property
    def demand(self) -> Demand:
        return Demand(self.schedule.kept_bytes + self.schedule.arena_bytes, self.plan.seconds)

    @property
    def code(self) -> NpuCode:
        graph, constants = self.plan.graph, tuple(self.plan.program.constants)
        return NpuCode(self.compiler.chip, self.schedule, constants, len(graph.inputs), len(graph.outputs))

    @functools.cached_property
    def executable(self) -> Executable:
        return npu.executable(self.code, simulate=bool(self.simulate))

    def program(self, *, dense_only: bool) -> Program:
        return Program(self.request.graph, self.request.constants, lambda _: self, dense_only=True)

    @functools.cached_property
    def kernels(self) -> tuple[Kernel, ...]:
        pairs = zip(self.plan.groups, self.schedule.kernels, strict=True)
        return tuple(npu.piped_kernel(group.tiles, kernel, self.compiler.chip) for group, kernel in pairs)

"""A whole program as CUDA text and launch records."""

import functools
from importlib import resources

from akgpy.codegen.cuda.kernels import kernel_text
from akgpy.fusion.plan import FusionPlan
from akgpy.schedule.device import DeviceCode, DeviceKernel, GridLaunch
from akgpy.schedule.gpu.program import GridGroup, GridKernel, GridSchedule, schedule_grids


@functools.cache
def prelude() -> str:
    return resources.files(__package__).joinpath("prelude.cuh").read_text()


def device_code(plan: FusionPlan, schedule: GridSchedule | None = None) -> DeviceCode:
    schedule = schedule or schedule_grids(plan)
    assert plan.machine.threads is not None
    names: dict[GridKernel, str] = {}

    def described(group: GridGroup) -> DeviceKernel:
        launches = tuple(
            GridLaunch(
                names.setdefault(kernel, f"kernel{len(names)}"),
                kernel.blocks,
                kernel.threads,
                kernel.shared_bytes - kernel.dynamic_bytes,
                kernel.dynamic_bytes,
                pointers,
            )
            for kernel, pointers in group.launches
        )
        return DeviceKernel(launches, group.checks)

    kernels, setup = (tuple(map(described, groups)) for groups in (schedule.groups, schedule.setup))
    return DeviceCode(
        plan.machine.threads.arch,
        prelude(),
        {name: kernel_text(kernel, name) for kernel, name in names.items()},
        kernels,
        setup,
        plan.program.constants,
        schedule.kept_bytes,
        schedule.arena_bytes,
        plan.seconds,
    )

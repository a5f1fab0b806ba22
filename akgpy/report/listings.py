"""The code of a plan's kernels, with a GPU's launches or an NPU's timelines. TVM is imported late."""

from dataclasses import dataclass, field, replace

from akgpy.errors import AkgError
from akgpy.fusion.plan import FusionPlan, Group
from akgpy.hwmodels import Hardware
from akgpy.report.records import LaunchRecord
from akgpy.runtime.gpu import nvrtc
from akgpy.runtime.npu.chip import Chip
from akgpy.runtime.npu.stream import most_issued
from akgpy.runtime.npu.timeline import Timeline
from akgpy.schedule.gpu.target import for_cuda, runs_cuda
from akgpy.schedule.npu.listing import kernel_text
from akgpy.schedule.npu.program import schedule_pipes
from akgpy.schedule.program import build_schedule
from akgpy.tiling.plan import AHEAD

_MOST_TIMED = 2_000_000  # instructions, which take some seconds


@dataclass(frozen=True, slots=True)
class Listing:
    texts: dict[Group, str] = field(default_factory=dict)
    launches: dict[Group, tuple[LaunchRecord, ...]] = field(default_factory=dict)
    timelines: dict[Group, Timeline] = field(default_factory=dict)
    no_code: str | None = None
    no_usage: str | None = None


def list_code(plan: FusionPlan, chip: Hardware, *, wanted: bool) -> Listing:
    if not wanted:
        return Listing(no_code="The code was not asked for.")
    if plan.machine.staging is None:
        return Listing(_tir(plan, chip))
    try:
        return _cuda(plan) if runs_cuda(plan.machine) else _piped(plan, chip)
    except AkgError as error:
        return Listing(no_code=f"There is no code: {error}.")


def _piped(plan: FusionPlan, chip: Hardware) -> Listing:
    schedule = schedule_pipes(plan)
    kernels = dict(zip(plan.setup + plan.groups, schedule.setup + schedule.kernels, strict=True))
    timelines = {
        group: Timeline(kernel, Chip(chip))
        for group, kernel in kernels.items()
        if sum(most_issued(stage.code) for launch in kernel.launches for stage in launch) <= _MOST_TIMED
    }
    missing = f"A kernel of more than {_MOST_TIMED:,} instructions has no timeline here."
    texts = {group: kernel_text(kernel) for group, kernel in kernels.items()}
    return Listing(texts, timelines=timelines, no_usage=missing if len(timelines) < len(kernels) else None)


def _cuda(plan: FusionPlan) -> Listing:
    """The texts leave out the prelude, which is the same for all."""
    for_cuda(plan.machine)  # it says why, if CUDA cannot drive this machine
    from akgpy.codegen.cuda.module import device_code

    code, usage, no_usage = device_code(plan), {}, None
    try:
        usage = nvrtc.compile_text(code.source, code.arch).usage
    except AkgError as error:
        no_usage = f"There is no report from the compiler: {error}."
    texts, launches = {}, {}
    for group, kernel in zip(plan.setup + plan.groups, code.setup + code.kernels, strict=True):
        texts[group] = "\n".join({x.function: code.functions[x.function] for x in kernel.launches}.values())
        launches[group] = tuple(
            LaunchRecord(
                x.function, x.blocks, x.threads, x.static_bytes, x.dynamic_bytes, usage.get(x.function)
            )
            for x in kernel.launches
        )
    return Listing(texts, launches, no_usage=no_usage)


def _tir(plan: FusionPlan, chip: Hardware) -> dict[Group, str]:
    from akgpy.codegen import module, target

    schedule, processor = build_schedule(plan), target.processor(chip.target)
    # In the setup, each part that packs constants has a launch for that, just ahead of its group's.
    launches, position = dict(zip(plan.groups, schedule.launches, strict=True)), 0
    for group in plan.setup:
        position += sum(any(pack.level == AHEAD for pack in part.tiles.packs) for part in group.nests) + 1
        launches[group] = schedule.setup[position - 1]
    return {
        group: str(module.emit_module(replace(schedule, launches=(launch,), setup=()), processor).script())
        for group, launch in launches.items()
    }

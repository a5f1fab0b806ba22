"""The code of a plan's kernels, and for a GPU its launches. TVM is imported late, since that takes seconds."""

from dataclasses import dataclass, field, replace

from akgpy.errors import AkgError
from akgpy.fusion.plan import FusionPlan, Group
from akgpy.hwmodels import Hardware
from akgpy.report.records import LaunchRecord
from akgpy.runtime.gpu import nvrtc
from akgpy.schedule.gpu.target import for_cuda, runs_cuda
from akgpy.schedule.program import build_schedule
from akgpy.tiling.plan import AHEAD


@dataclass(frozen=True, slots=True)
class Listing:
    texts: dict[Group, str] = field(default_factory=dict)
    launches: dict[Group, tuple[LaunchRecord, ...]] = field(default_factory=dict)
    no_code: str | None = None
    no_usage: str | None = None


def list_code(plan: FusionPlan, chip: Hardware, *, wanted: bool) -> Listing:
    is_cuda = runs_cuda(plan.machine)
    if plan.machine.staging is not None and not is_cuda:
        return Listing(no_code="There is no code: akgpy has no back end yet for NPUs or other such trees.")
    if not wanted:
        return Listing(no_code="The code was not asked for.")
    try:
        return _cuda(plan) if is_cuda else Listing(_tir(plan, chip))
    except AkgError as error:
        if not is_cuda:
            raise
        return Listing(no_code=f"There is no code: {error}.")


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

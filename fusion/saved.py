"""A fusion plan's tiles as JSON, and a plan with the tiles that such a file gives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from akgpy.errors import AkgError
from akgpy.fusion.nests import Nest
from akgpy.fusion.slices import Part, Slices
from akgpy.rewrite.options import Mode, as_mode, mode_name
from akgpy.rewrite.records import Derivation
from akgpy.tiling.demands import read_limits
from akgpy.tiling.files import FORMAT_VERSION
from akgpy.tiling.machine import Machine
from akgpy.tiling.solver import memories, solve

if TYPE_CHECKING:
    from akgpy.fusion.plan import FusionPlan, Group

_ADVICE = "save a plan with fuse(graph, ...).save, for the graph and the options that you compile"


def plan_dict(plan: FusionPlan) -> dict[str, Any]:
    def part_dict(part: Part) -> dict[str, Any]:
        if isinstance(part, Nest):
            return part.tiles.to_dict()
        return {"slice": list(part.shape), "steps": [plan_dict(step.plan) for step in part.steps]}

    kernels, setup = (
        [[part_dict(part) for part in group.nests] for group in x] for x in (plan.groups, plan.setup)
    )
    saved = {"version": FORMAT_VERSION, "kernels": kernels, "setup": setup}
    is_rewritten = any(isinstance(finding, Derivation) for finding in plan.findings)
    return saved | {"rewrite": mode_name(plan.rewrite)} if is_rewritten else saved


def saved_mode(asked: Mode, saved: Mapping[str, Any], place: str) -> Mode:
    """The rewriting that gives a saved plan's graph. A plan that names none is for the graph as written."""
    name = saved.get("rewrite", "none")
    if "kernels" not in saved or name == mode_name(asked):
        return asked
    try:
        return as_mode(name)
    except AkgError as error:
        raise AkgError(f"{place}: {error}") from None


def with_tiles(plan: FusionPlan, saved: object, place: str) -> FusionPlan:
    """``saved`` is what ``plan_dict`` gave, or for a single nest what its tiles gave, perhaps edited."""
    if not isinstance(saved, Mapping):
        raise AkgError(f"{place}: expected an object; {_ADVICE}")
    if "kernels" not in saved and [len(group.nests) for group in plan.groups] == [1]:
        (group,) = plan.groups
        return replace(
            plan, groups=(replace(group, nests=(_part(group.nests[0], saved, plan.machine, place),)),)
        )

    def groups(own: Sequence[Group], key: str) -> tuple[Group, ...]:
        return tuple(
            replace(
                group,
                nests=tuple(
                    _part(part, x, plan.machine, at) for part, x, at in _paired(group.nests, given, where)
                ),
            )
            for group, given, where in _paired(own, saved.get(key), f"{place}: {key}")
        )

    return replace(plan, groups=groups(plan.groups, "kernels"), setup=groups(plan.setup, "setup"))


def _paired(own: Sequence[Any], given: object, place: str) -> list[tuple[Any, Any, str]]:
    if not isinstance(given, list) or len(given) != len(own):
        raise AkgError(f"{place}: expected a list of {len(own)}; {_ADVICE}")
    return [(*pair, f"{place}[{k}]") for k, pair in enumerate(zip(own, given, strict=True))]


def _part(part: Part, saved: object, machine: Machine, place: str) -> Part:
    if isinstance(part, Slices):
        return _slices(part, saved, place)
    problem = part.problem
    extents = dict(zip(problem.names, problem.extents, strict=True))
    if not isinstance(saved, Mapping) or saved.get("extents") != extents:
        raise AkgError(f'{place}: expected a nest with the "extents" {extents}; {_ADVICE}')
    for key in saved.keys() - {"version", "extents", "levels", "predicted"}:
        raise AkgError(f'{place}: unknown field "{key}"; the sizes go into "levels"')
    if saved.get("levels") and (unit := _missing_unit(saved, machine)):
        raise AkgError(
            f"{place}: these tiles are for the unit {unit}, for which no code is generated; "
            'give "levels" as {}, or start from the tiles of the compiled program\'s kernel'
        )
    try:
        limits = read_limits({"levels": saved.get("levels")}, problem.names, *memories(problem, machine))
        return replace(part, tiles=solve(problem, machine, limits))
    except AkgError as error:
        raise AkgError(f"{place}: {error}") from None


def _missing_unit(saved: Mapping[str, Any], machine: Machine) -> str | None:
    """The unit that a plan was made for, if the machine's back end does not drive it."""
    found: object = saved
    for key in ("predicted", "effort", "unit"):
        found = found.get(key) if isinstance(found, Mapping) else None
    driven = [engine.unit.name for engine in machine.staging.engines] if machine.staging else [found]
    return found if isinstance(found, str) and found not in driven else None


def _slices(slices: Slices, saved: object, place: str) -> Slices:
    if not isinstance(saved, Mapping) or saved.get("slice") != list(slices.shape):
        raise AkgError(f'{place}: expected the "slice" {list(slices.shape)}, which cannot be edited; {_ADVICE}')
    pairs = _paired(slices.steps, saved.get("steps"), f"{place}.steps")
    return slices.with_plans([with_tiles(step.plan, x, at) for step, x, at in pairs])

"""Decisions that take the place of the planner's own, as a search finds them."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, get_args

from akgpy.fusion.nests import Nest
from akgpy.fusion.slices import Part, Slices, inner_nests
from akgpy.fusion.storing import Place
from akgpy.ir.graph import Shape
from akgpy.tiling.machine import Machine
from akgpy.tiling.solver import solve
from akgpy.tiling.wishes import Wish, whole_numbers
from akgpy.words import steady

if TYPE_CHECKING:
    from akgpy.fusion.plan import FusionPlan


@dataclass(frozen=True)
class Steering:
    """Slices and nests go by ``name_of``, so they are found again in any graph that has them."""

    places: Mapping[int, Place] = field(default_factory=dict)  # by the tensors' numbers once they are inlined
    shapes: Mapping[str, Shape] = field(default_factory=dict)  # of slices
    wishes: Mapping[str, Wish] = field(default_factory=dict)  # for nests
    #: Shapes and wishes that hold only for the kernels that make the tensors with these numbers.
    scoped: Mapping[tuple[int, ...], Steering] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def __or__(self, other: Steering) -> Steering:
        return Steering(**{name: {**own, **vars(other)[name]} for name, own in vars(self).items()})

    def to_dict(self) -> dict[str, Any]:
        wishes = {name: wish.to_dict() for name, wish in self.wishes.items()}
        return {
            "places": {str(k): x for k, x in self.places.items()},
            "shapes": dict(self.shapes),
            "wishes": wishes,
        }

    @staticmethod
    def from_dict(saved: Mapping[str, Any]) -> Steering:
        """It raises ``ValueError`` or its like for what ``to_dict`` cannot have given."""
        if not set(saved["places"].values()) <= set(get_args(Place)):
            raise ValueError("a place is unknown")
        return Steering(
            {int(number): place for number, place in saved["places"].items()},
            {name: whole_numbers(shape, 1) for name, shape in saved["shapes"].items()},
            {name: Wish.from_dict(wish) for name, wish in saved["wishes"].items()},
        )


def name_of(part: Part) -> str:
    """The same for parts that pose the same problem, in any process."""
    own = (
        part.problem
        if isinstance(part, Nest)
        else (part.shape, [nest.problem for _, nest in inner_nests(part.steps)])
    )
    return hashlib.sha256(steady(own).encode()).hexdigest()[:10]


def with_shapes(plan: FusionPlan, shapes: Mapping[str, Shape]) -> FusionPlan:
    def recut(part: Part) -> Part:
        return (
            part.recut(shapes[name_of(part)]) if isinstance(part, Slices) and name_of(part) in shapes else part
        )

    return _with_parts(plan, recut) if shapes else plan


def with_wishes(plan: FusionPlan, wishes: Mapping[str, Wish]) -> FusionPlan:
    def wished(part: Part) -> Part:
        if isinstance(part, Slices):
            return part.with_plans([with_wishes(step.plan, wishes) for step in part.steps])
        wish = wishes.get(name_of(part))
        return (
            part
            if wish is None
            else replace(part, tiles=solve(part.problem, plan.machine, wish.limits(plan.machine), wish))
        )

    return _with_parts(plan, wished) if wishes else plan


def with_scoped(plan: FusionPlan, scoped: Mapping[tuple[int, ...], Steering]) -> FusionPlan:
    tensors, buffers = plan.program.graph.tensors, plan.program.buffers
    owners = {buffers.get(tensors[k]): own for ks, own in scoped.items() for k in ks if k < len(tensors)}

    def steered(part: Part) -> Part:
        own = next((owners[target] for target in part.targets if target in owners), Steering())
        alone = replace(plan, groups=(replace(plan.groups[0], nests=(part,)),))
        return with_wishes(with_shapes(alone, own.shapes), own.wishes).groups[0].nests[0]

    return _with_parts(plan, steered) if scoped else plan


def _with_parts(plan: FusionPlan, change: Callable[[Part], Part]) -> FusionPlan:
    return replace(plan, groups=tuple(replace(g, nests=tuple(map(change, g.nests))) for g in plan.groups))


def nests_of(plan: FusionPlan) -> Iterator[tuple[Nest, Machine, float]]:
    """Those that run in each call, each with the machine that it is planned for and its predicted seconds."""
    for part in (part for group in plan.groups for part in group.nests):
        if isinstance(part, Nest):
            yield part, plan.machine, part.tiles.seconds
        else:
            one_core = replace(plan.machine, cores=1)
            yield from (
                (x, one_core, runs * x.tiles.seconds / part.tasks) for runs, x in inner_nests(part.steps)
            )

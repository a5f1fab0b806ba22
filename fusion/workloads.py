"""What a search tunes at one time: a small graph as a whole, or one kernel of a larger graph."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from akgpy.fusion.inlining import Given
from akgpy.fusion.plan import FusionPlan, fused
from akgpy.fusion.precedents import Precedents
from akgpy.fusion.slices import Part
from akgpy.fusion.steering import Steering, with_scoped, with_shapes, with_wishes
from akgpy.ir import walk
from akgpy.ir.graph import Graph, Tensor
from akgpy.rewrite.mapping import rereading
from akgpy.tiling.machine import Machine

_MOST_PARTS = 4  # of a graph that is tuned as a whole, so that its kernels can join


@dataclass(frozen=True, eq=False)
class Workload:
    graph: Graph  # as it is after rewriting
    given: Given
    is_whole: bool

    @cached_property
    def key(self) -> str:
        facts = str(self.graph), sorted(self.given.layouts.items()), sorted(self.given.constants), self.is_whole
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]

    def plan(self, machine: Machine, steering: Steering, known: Precedents | None = None) -> FusionPlan:
        plan = fused(self.graph, machine, replace(self.given, places=steering.places), known or Precedents())
        return with_scoped(with_wishes(with_shapes(plan, steering.shapes), steering.wishes), steering.scoped)


class Use(NamedTuple):
    """One place where a plan has a workload."""

    workload: Workload
    title: str
    seconds: float  # predicted
    numbers: Mapping[int, int] | None  # of its tensors in the plan's graph, unless they are the same

    def lifted(self, steering: Steering) -> Steering:
        """For the whole graph."""
        if (numbers := self.numbers) is None:
            return steering
        made = tuple(n for k, n in numbers.items() if k >= len(self.workload.graph.inputs))
        places = {numbers[k]: place for k, place in steering.places.items()}
        return Steering(places, scoped={made: replace(steering, places={})})


def uses_in(plan: FusionPlan, given: Given) -> Iterator[Use]:
    parts = [part for group in plan.groups for part in group.nests]
    if 0 < len(parts) <= _MOST_PARTS:
        yield Use(Workload(plan.graph, given, is_whole=True), plan.graph.name, plan.seconds, None)
        return
    program = plan.program
    tensors = {held: tensor for tensor, held in program.buffers.items()}
    numbers = {tensor: k for k, tensor in enumerate(program.graph.tensors)}
    for part in parts:
        workload, originals = _cut_out(part, plan, tensors)
        own = {k: numbers[originals[tensor]] for k, tensor in enumerate(workload.graph.tensors)}
        yield Use(workload, ", ".join(plan.flow.operators([part])), part.tiles.seconds, own)


def _cut_out(
    part: Part, plan: FusionPlan, tensors: Mapping[Tensor, Tensor]
) -> tuple[Workload, dict[Tensor, Tensor]]:
    """Its arguments keep the layouts that they have in the plan, so that it poses the same problems."""
    program = plan.program
    own = {tensors[statement.target] for statement in part.statements}
    results = list(dict.fromkeys(tensors[target] for target in part.targets))
    sources = {t for t in program.buffers if t not in own and t not in program.formulas}
    order = walk.postorder(results, lambda tensor: () if tensor in sources else tensor.operands)
    new: dict[Tensor, Tensor] = {}
    for tensor in order:
        new[tensor] = replace(tensor, definition=None) if tensor in sources else rereading(tensor, new)
    inputs = [tensor for tensor in order if tensor in sources]
    layouts = {k: program.layouts[t] for k, t in enumerate(inputs + results) if t in program.layouts}
    constants = frozenset(k for k, tensor in enumerate(inputs) if program.buffers[tensor] in program.fixed)
    graph = Graph(
        tuple(new[t] for t in inputs), tuple(new[t] for t in results), name=plan.graph.name, is_checked=True
    )
    return Workload(graph, Given(layouts, constants), is_whole=False), {y: x for x, y in new.items()}


def steered(plan: FusionPlan, given: Given, steering: Steering) -> FusionPlan:
    """``plan`` once more, with those decisions."""
    again = Workload(plan.graph, given, is_whole=True).plan(plan.machine, steering)
    return replace(again, rewrite=plan.rewrite, findings=plan.findings)

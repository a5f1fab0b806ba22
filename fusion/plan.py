"""The fusion pass as a whole, and the plan that it gives."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import networkx as nx

from akgpy.fusion.edges import Flow, trace_flow
from akgpy.fusion.inlining import Given, Inlined, inline
from akgpy.fusion.partition import partition
from akgpy.fusion.reasons import Verdicts
from akgpy.fusion.regions import fuse_in_slices, hindered_attention
from akgpy.fusion.saved import plan_dict
from akgpy.fusion.scores import absorb_scores, with_softmax_sums
from akgpy.fusion.slices import Part
from akgpy.fusion.threads import can_share_launch
from akgpy.fusion.updates import order_updates
from akgpy.ir.graph import Graph, Tensor
from akgpy.poly.bounds import check_bounds
from akgpy.rewrite import prepare
from akgpy.tiling import TilePlan
from akgpy.tiling.files import write_plan
from akgpy.tiling.limits import DoesNotFitError
from akgpy.tiling.machine import Machine


@dataclass(frozen=True, eq=False)
class Group:
    """One kernel: parts that do not depend on each other and share a launch."""

    nests: tuple[Part, ...]

    @property
    def tiles(self) -> TilePlan:
        """The tiles of the part that takes longest."""
        return max((nest.tiles for nest in self.nests), key=lambda tiles: tiles.seconds)

    @property
    def seconds(self) -> float:
        """The predicted time of all its parts."""
        return sum(part.tiles.seconds for part in self.nests)


@dataclass(frozen=True, eq=False)
class FusionPlan:
    graph: Graph  # as it is compiled: in real numbers, cleaned up, with its checks
    groups: tuple[Group, ...]  # in the order in which they run
    setup: tuple[Group, ...]  # these read only constants, and run once for all calls
    program: Inlined
    machine: Machine
    verdicts: Verdicts

    @property
    def seconds(self) -> float:
        """The predicted time of one call."""
        return sum(group.seconds for group in self.groups)

    @cached_property
    def flow(self) -> Flow:
        """Where each tensor is computed, and why each edge between two was or was not fused."""
        parts = (part for group in self.setup + self.groups for part in group.nests)
        return trace_flow(self.program, parts, self.verdicts)

    def to_dict(self) -> dict[str, Any]:
        """As JSON's types. ``compile`` takes it back as its ``plan``, with the tiles edited or not."""
        return plan_dict(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        write_plan(path, self.to_dict())

    def __str__(self) -> str:
        names = {tensor: f"arg{k}" for tensor, k in self.program.arguments.items()}

        def name(tensor: Tensor) -> str:
            return names.setdefault(tensor, f"tmp{len(names)}")

        lines = []
        for title, groups in (("setup", self.setup), ("kernel", self.groups)):
            for number, group in enumerate(groups):
                lines.append(f"{title} {number}")
                lines += [f"  {line}" for part in group.nests for line in part.lines(name)]
        return "\n".join(lines)


def plan_fusion(graph: Graph, machine: Machine, given: Given) -> FusionPlan:
    check_bounds(graph)
    factor_dtypes = machine.staging.matrix_dtypes if machine.staging else ()
    graph = prepare(graph, factor_dtypes)
    if machine.threads:
        with contextlib.suppress(DoesNotFitError):  # a plain product needs fewer registers than an online one
            return _planned(with_softmax_sums(graph), machine, given)
    return _planned(graph, machine, given, slicing=machine.staging is None)


def _planned(graph: Graph, machine: Machine, given: Given, *, slicing: bool = False) -> FusionPlan:
    deferred: set[int] = set()
    while True:
        program = inline(graph, given, sorted(deferred), machine)
        parts, verdicts = _parts(program, machine, slicing=slicing)
        unsafe = order_updates(program, parts)
        if not unsafe:
            once = {part for part in parts if part.statements[0].target in program.fixed}
            groups, setup = (
                tuple(_groups(parts.subgraph(chosen), program, machine)) for chosen in (set(parts) - once, once)
            )
            return FusionPlan(graph, groups, setup, program, machine, verdicts)
        assert not unsafe <= deferred, "a deferred update is a copy that nothing follows"
        deferred |= unsafe


def _parts(program: Inlined, machine: Machine, *, slicing: bool) -> tuple["nx.DiGraph[Part]", Verdicts]:
    """An attention that the other statements of its nest keep from being online gets a nest of its own."""
    alone = program.alone
    while True:
        nests, joins = partition(replace(program, alone=alone), machine)
        parts = cast("nx.DiGraph[Part]", nests)
        slices = (
            fuse_in_slices(parts, program, machine, _planned)
            if slicing
            else absorb_scores(parts, program, machine)
        )
        if not slicing or (hindered := hindered_attention(parts, program, machine)) <= alone:
            return parts, Verdicts(joins, slices)
        alone |= hindered


def _groups(nests: "nx.DiGraph[Part]", program: Inlined, machine: Machine) -> Iterator[Group]:
    """Launches in an order that keeps the graph's: the first nest that is ready, with all ready light ones.

    A nest is light if its temporaries fit a core's own caches, so that running it early costs no memory.
    """
    written = {statement.target: k for k, statement in enumerate(program.statements)}
    limit = max((level.share(machine.cores) for level in machine.levels[1:][-2:]), default=0)
    light = {n for n in nests if sum(t.nbytes for t in n.targets if t not in program.arguments) <= limit}
    waiting = dict(nests.in_degree())
    ready = [nest for nest in nests if not waiting[nest]]
    while ready:
        ready.sort(key=lambda nest: written[nest.statements[0].target])
        launched = ready[:1]
        for nest in (nest for nest in ready[1:] if nest in light):
            if machine.threads is None or can_share_launch([x.tiles for x in (*launched, nest)], machine):
                launched.append(nest)
        ready = [nest for nest in ready if nest not in launched]
        yield Group(tuple(launched))
        for after in (after for nest in launched for after in nests.successors(nest)):
            waiting[after] -= 1
            if not waiting[after]:
                ready.append(after)

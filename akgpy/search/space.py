"""A schedule space: the plans that running all rules on a trace can give."""

import itertools
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from akgpy.errors import AkgError
from akgpy.fusion.plan import FusionPlan
from akgpy.fusion.precedents import Precedents
from akgpy.fusion.slices import Slices
from akgpy.fusion.steering import Steering, name_of, nests_of, with_shapes, with_wishes
from akgpy.fusion.workloads import Workload
from akgpy.ir.graph import Tensor
from akgpy.rewrite.mapping import results_of
from akgpy.search.subjects import Draws, LoopNest, Producer, Rule, Site, Sliced, Subject, Trace
from akgpy.tiling import TilePlan
from akgpy.tiling.machine import Machine
from akgpy.tiling.wishes import Wish


@dataclass(frozen=True)
class Candidate:
    trace: Trace
    steering: Steering
    plan: FusionPlan
    sites: Sequence[Site]

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.plan)


def fingerprint(plan: FusionPlan) -> str:
    """The same for plans that give the same code."""

    def loops(tiles: TilePlan) -> list[Any]:
        above = zip((tiles.extents, *(tile.sizes for tile in tiles.tiles)), tiles.tiles, strict=False)
        return [(tile.sizes, [a for a in tile.order if tile.sizes[a] < outer[a]]) for outer, tile in above]

    nests = (nest for nest, _, _ in nests_of(plan))
    return repr([(name_of(x), loops(x.tiles), x.tiles.registers, x.tiles.packs, x.tiles.piping) for x in nests])


class Space:
    """The plans that some rules give for one workload."""

    def __init__(self, workload: Workload, machine: Machine, rules: Iterable[Rule]) -> None:
        self.workload, self.machine, self._rules = workload, machine, list(rules)
        if not all(isinstance(rule, Rule) for rule in self._rules):
            raise AkgError("rules: mark each function with @on_nests, @on_slices or @on_producers")
        self._known, self._plans = Precedents(), dict[str, FusionPlan]()
        self.analytic = self.plan(Steering())

    def plan(self, steering: Steering) -> FusionPlan:
        """Most candidates differ only in their tiles, and so share the rest."""
        placed, cut = Steering(steering.places), Steering(steering.places, steering.shapes)
        if repr(placed) not in self._plans:
            self._plans[repr(placed)] = self.workload.plan(self.machine, placed, self._known)
        if repr(cut) not in self._plans:
            self._plans[repr(cut)] = with_shapes(self._plans[repr(placed)], cut.shapes)
        return with_wishes(self._plans[repr(cut)], steering.wishes)

    def run(self, trace: Trace, rng: random.Random | None = None) -> Candidate:
        """With ``rng``, what the trace lacks is drawn at random. It may raise ``DoesNotFitError``."""
        draws = Draws(trace, rng)
        producers = {
            k: Producer(draws, k, tensor, 1 / len(self._producers)) for k, tensor in self._producers.items()
        }
        self._apply("producers", producers.values())
        steering = Steering({k: producer.place for k, producer in producers.items() if producer.place})
        plan = self.plan(steering)
        parts = {name_of(x): x for group in plan.groups for x in group.nests if isinstance(x, Slices)}
        sliced = {name: Sliced(draws, x, x.tiles.seconds / plan.seconds) for name, x in parts.items()}
        self._apply("slices", sliced.values())
        steering = replace(
            steering, shapes={k: x.shape for k, x in sliced.items() if x.shape != parts[k].shape}
        )
        found = list(nests_of(self.plan(steering)))
        total, nests = sum(seconds for _, _, seconds in found), dict[str, LoopNest]()
        for nest, machine, seconds in found:
            nests.setdefault(
                name_of(nest), LoopNest(draws, name_of(nest), nest.problem, machine, seconds / total)
            )
        self._apply("nests", nests.values())
        steering = replace(steering, wishes={k: nest.wish for k, nest in nests.items() if nest.wish != Wish()})
        return Candidate(draws.trace, steering, self.plan(steering), list(draws.sites.values()))

    def _apply(self, kind: str, subjects: Iterable[Subject]) -> None:
        for subject, rule in itertools.product(subjects, self._rules):
            if rule.subject == kind:
                rule.apply(subject)

    @cached_property
    def _producers(self) -> dict[int, Tensor]:
        """A kernel whose graph changed when it was planned alone could not name its tensors to the whole."""
        graph = self.analytic.program.graph
        if not self.workload.is_whole and len(graph.tensors) != len(self.workload.graph.tensors):
            return {}
        results = set(results_of(graph))
        return {k: t for k, t in enumerate(graph.tensors) if t.operands and t.size > 1 and t not in results}

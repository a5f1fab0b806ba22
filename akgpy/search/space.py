"""Schedule spaces: what a rule sees, the draws that it can make, and running all rules on a trace."""

import itertools
import json
import math
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from akgpy.errors import AkgError
from akgpy.fusion.plan import FusionPlan
from akgpy.fusion.precedents import Precedents
from akgpy.fusion.slices import Slices
from akgpy.fusion.steering import Steering, name_of, nests_of, with_shapes, with_wishes
from akgpy.fusion.storing import Place
from akgpy.fusion.workloads import Workload
from akgpy.ir.graph import Compute, Tensor
from akgpy.rewrite.mapping import results_of
from akgpy.tiling import TilePlan
from akgpy.tiling.machine import Machine
from akgpy.tiling.mapping import Mapping as UnitMapping
from akgpy.tiling.problem import Box, Problem, ceil_div, round_up
from akgpy.tiling.slicing import even_size
from akgpy.tiling.solver import solve
from akgpy.tiling.wishes import NO_WISH, Wish

Trace = Mapping[str, Any]  # from the names of draws to their values, in JSON's types

_MOST_ORDERED = 4  # loops whose orders are all listed


class Site(NamedTuple):
    """One draw, as the search sees it."""

    name: str
    options: Sequence[Any]
    now: Any  # for a size, the one that the plan has; others are near to it or far
    weight: float


class _Run:
    def __init__(self, trace: Trace, rng: random.Random | None) -> None:
        self.given, self.rng = trace, rng
        self.trace: dict[str, Any] = {}
        self.sites: dict[str, Site] = {}

    def draw(self, site: Site) -> Any:
        if site.name in self.sites:
            raise AkgError(f"rules: two draws are called {site.name!r}; give one of them another name")
        self.sites[site.name], value = site, self.given.get(site.name)
        is_size = site.now is not None and type(value) is int and value > 0
        if not is_size and value not in site.options:
            value = self.rng.choice(site.options) if self.rng and site.options else None
        if value is not None:
            self.trace[site.name] = value
        return value


class _Subject:
    """Each draw gives None where the trace leaves it to the solver, and each setter ignores None."""

    def __init__(self, run: _Run, name: str, weight: float) -> None:
        self._run, self._name, self._weight = run, name, weight

    def choice(self, name: str, options: Iterable[Any], *, weight: float = 1) -> Any:
        """One of ``options``, which are of JSON's types. ``weight`` is how often a search should change it."""
        try:
            plain = json.loads(json.dumps(list(options)))
        except TypeError as error:
            raise AkgError(f"rules: the options of {name!r} must be numbers, text or lists: {error}") from None
        return self._run.draw(Site(f"{self._name} {name}", plain, None, weight * self._weight))

    def size(self, name: str, extent: int, *, unit: int = 1, near: int, weight: float = 1) -> int | None:
        """A tile's side: a multiple of ``unit``, or all of ``extent``. A search first tries those ``near``."""
        units = ceil_div(extent, unit)
        ladder = {round(2 ** (k / 2)) for k in range(2 * units.bit_length())}
        counts = ladder | {ceil_div(units, n) for n in ladder}
        sizes = sorted({min(extent, n * unit) for n in counts if n <= units})
        size: int | None = self._run.draw(Site(f"{self._name} {name}", sizes, near, weight * self._weight))
        return size and min(size, extent)

    def order(self, name: str, axes: Sequence[str], *, weight: float = 1) -> list[str] | None:
        """A permutation of the last few of ``axes``."""
        found: list[str] | None = self.choice(
            name, itertools.permutations(axes[-_MOST_ORDERED:]), weight=weight
        )
        return found


class Producer(_Subject):
    """A tensor that is no result."""

    def __init__(self, run: _Run, number: int, tensor: Tensor, weight: float) -> None:
        super().__init__(run, f"tensor {number}", weight)
        self.operator, self.shape = tensor.origin, tensor.shape
        self.place: Place | None = None
        how = tensor.definition
        can_inline = isinstance(how, Compute) and not how.reducer and not tensor.has_loop
        self.places: list[Place] = ["inline", "stored", "apart"] if can_inline else ["apart"]

    def compute_at(self, place: Place | None) -> None:
        """ "inline" in each reader, "stored" once and fused if that pays, or "apart" in a nest of its own."""
        if place not in (None, *self.places):
            raise AkgError(f"rules: {self.operator} can be computed {' or '.join(self.places)}, not {place!r}")
        self.place = place or self.place


class Sliced(_Subject):
    """A chain of nests that runs in slices. An attention's last side is its keys."""

    def __init__(self, run: _Run, slices: Slices, weight: float) -> None:
        super().__init__(run, f"slices {name_of(slices)}", weight)
        self.extents, self.shape = slices.extents, slices.shape

    def set_side(self, axis: int, size: int | None) -> None:
        if size:
            self.shape = (*self.shape[:axis], even_size(self.extents[axis], size), *self.shape[axis + 1 :])


class LoopNest(_Subject):
    """``plan`` is the solver's with all that has been set so far. Axes and memories go by their names."""

    def __init__(self, run: _Run, name: str, problem: Problem, machine: Machine, weight: float) -> None:
        super().__init__(run, f"nest {name}", weight)
        self.problem, self.machine, self.wish = problem, machine, NO_WISH
        self.extents = dict(zip(problem.names, problem.extents, strict=True))
        self.factors = len(problem.sweeps[problem.main].factors)  # only a contraction has any
        self.caches = [] if machine.staging else [level.name for level in machine.levels[1:]]

    @property
    def plan(self) -> TilePlan:
        return solve(self.problem, self.machine, self.wish.limits(self.machine), self.wish)

    def unit(self, axis: str) -> int:
        """What a tile's side along that axis is a multiple of."""
        number = self._number(axis)
        if self.machine.staging:
            return UnitMapping(self.problem, self.machine).units()[number]
        return (
            self.extents[axis]
            if number in self.problem.whole
            else self.plan.registers[self.plan.main].steps[number]
        )

    def tile(self, memory: str, axis: str, *, weight: float = 1) -> None:
        """Draws one side of a memory's tile, and sets it."""
        levels, unit = self.plan.levels, self.unit(axis)
        room = min(self.extents[axis], levels[self.machine.levels[0].name][axis] if self.caches else math.inf)
        if room > unit and self._number(axis) not in self.problem.whole:
            near = levels[self._memory(memory)][axis]
            self.set_tile(
                memory, axis, self.size(f"{memory} {axis}", int(room), unit=unit, near=near, weight=weight)
            )

    def set_tile(self, memory: str, axis: str, size: int | None) -> None:
        if size:
            side = self._memory(memory), self._number(axis), self._padded(axis, size)
            self.wish = replace(self.wish, sizes=(*(x for x in self.wish.sizes if x[:2] != side[:2]), side))

    def set_order(self, memory: str, axes: Sequence[str] | None) -> None:
        """Of the loops over a cache's tiles, outermost first."""
        if axes:
            order = self._memory(memory), tuple(dict.fromkeys(map(self._number, axes)))
            self.wish = replace(self.wish, orders=(*self.wish.orders, order))

    def set_registers(self, steps: Sequence[int] | None) -> None:
        """The points of each axis in a register tile."""
        self.wish = replace(self.wish, registers=self._box(steps)) if steps else self.wish

    def set_shares(self, parts: Sequence[int] | None) -> None:
        """Into how many parts the cores cut each axis."""
        self.wish = replace(self.wish, parts=self._box(parts)) if parts else self.wish

    def set_packing(self, factor: int, is_packed: bool | None) -> None:
        if is_packed is not None:
            self.wish = replace(self.wish, packs=(*self.wish.packs, (factor, is_packed)))

    def set_buffers(self, count: int | None) -> None:
        """Of each tile that is copied into a scratchpad."""
        self.wish = replace(self.wish, buffers=count or self.wish.buffers)

    def _padded(self, axis: str, size: int) -> int:
        """A matrix unit takes whole blocks, also at the end of an axis."""
        is_padded = self.machine.staging and UnitMapping(self.problem, self.machine).is_matrix
        return round_up(size, self.unit(axis)) if is_padded else size

    def _number(self, axis: str) -> int:
        if axis not in self.extents:
            raise AkgError(f"rules: the nest has no axis {axis!r}; its axes are {', '.join(self.extents)}")
        return self.problem.names.index(axis)

    def _memory(self, name: str) -> str:
        if name not in (known := self.caches or list(self.plan.levels)):
            raise AkgError(f"rules: {name!r} has no tiles to set; the memories are {', '.join(known)}")
        return name

    def _box(self, sides: Sequence[int]) -> Box:
        if len(sides) != len(self.extents) or not all(type(side) is int and side > 0 for side in sides):
            raise AkgError(
                f"rules: expected a positive number for each of {', '.join(self.extents)}, not {sides}"
            )
        return tuple(sides)


class Rule(NamedTuple):
    subject: Literal["producers", "slices", "nests"]
    apply: Callable[[Any], None]


def on_producers(function: Callable[[Producer], None]) -> Rule:
    """A rule for each tensor that is no result. These run first, as they decide which nests there are."""
    return Rule("producers", function)


def on_slices(function: Callable[[Sliced], None]) -> Rule:
    """A rule for each chain of nests that runs in slices."""
    return Rule("slices", function)


def on_nests(function: Callable[[LoopNest], None]) -> Rule:
    """A rule for each loop nest. Of two rules that set one thing, the later holds."""
    return Rule("nests", function)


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
        run = _Run(trace, rng)
        producers = {
            k: Producer(run, k, tensor, 1 / len(self._producers)) for k, tensor in self._producers.items()
        }
        self._apply("producers", producers.values())
        steering = Steering({k: producer.place for k, producer in producers.items() if producer.place})
        plan = self.plan(steering)
        parts = {name_of(x): x for group in plan.groups for x in group.nests if isinstance(x, Slices)}
        sliced = {name: Sliced(run, x, x.tiles.seconds / plan.seconds) for name, x in parts.items()}
        self._apply("slices", sliced.values())
        steering = replace(
            steering, shapes={k: x.shape for k, x in sliced.items() if x.shape != parts[k].shape}
        )
        found = list(nests_of(self.plan(steering)))
        total, nests = sum(seconds for _, _, seconds in found), dict[str, LoopNest]()
        for nest, machine, seconds in found:
            nests.setdefault(
                name_of(nest), LoopNest(run, name_of(nest), nest.problem, machine, seconds / total)
            )
        self._apply("nests", nests.values())
        steering = replace(steering, wishes={k: nest.wish for k, nest in nests.items() if nest.wish != Wish()})
        return Candidate(run.trace, steering, self.plan(steering), list(run.sites.values()))

    def _apply(self, kind: str, subjects: Iterable[_Subject]) -> None:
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

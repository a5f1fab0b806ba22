"""What a rule sees, and the draws that it can make."""

import itertools
import json
import math
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from akgpy.errors import AkgError
from akgpy.fusion.slices import Slices
from akgpy.fusion.steering import name_of
from akgpy.fusion.storing import Place
from akgpy.ir.graph import Compute, Tensor
from akgpy.tiling import TilePlan
from akgpy.tiling.machine import Machine
from akgpy.tiling.mapping import Mapping as UnitMapping
from akgpy.tiling.problem import Box, Problem, ceil_div, round_up
from akgpy.tiling.slicing import even_size
from akgpy.tiling.solver import solve
from akgpy.tiling.wishes import NO_WISH, whole_numbers

Trace = Mapping[str, Any]  # from the names of draws to their values, in JSON's types

_MOST_ORDERED = 4  # loops whose orders are all listed


class Site(NamedTuple):
    """One draw, as the search sees it."""

    name: str
    options: Sequence[Any]
    now: Any  # for a size, the one that the plan has; others are near to it or far
    weight: float

    def takes(self, value: object) -> bool:
        return (self.now is not None and type(value) is int and value > 0) or value in self.options


class Draws:
    def __init__(self, trace: Trace, rng: random.Random | None) -> None:
        self.given, self.rng = trace, rng
        self.trace: dict[str, Any] = {}
        self.sites: dict[str, Site] = {}
        self._donors: dict[str, str] = {}

    def draw(self, site: Site) -> Any:
        if site.name in self.sites:
            raise AkgError(f"rules: two draws are called {site.name!r}; give one of them another name")
        self.sites[site.name], value = site, self.given.get(site.name)
        if not site.takes(value):
            value = self._inherited(site, self.rng) if self.rng and site.options else None
        if value is not None:
            self.trace[site.name] = value
        return value

    def _inherited(self, site: Site, rng: random.Random) -> Any:
        """A nest gets a new name when a producer moves. It takes the draws of one nest that suits it."""
        alike = {
            _subject_of(name): x
            for name, x in self.given.items()
            if kind_of(name) == kind_of(site.name) and site.takes(x)
        }
        if not alike:
            return rng.choice(site.options)
        donor = self._donors.setdefault(_subject_of(site.name), rng.choice(list(alike)))
        return alike[donor] if donor in alike else rng.choice(site.options)


def _subject_of(name: str) -> str:
    return name.split(" ", 2)[1]


def kind_of(name: str) -> list[str]:
    """Of a draw: its name without the number of its subject."""
    return name.split(" ", 2)[::2]


class Subject:
    """Each draw gives None where the trace leaves it to the solver, and each setter ignores None."""

    def __init__(self, draws: Draws, name: str, weight: float) -> None:
        self._draws, self._name, self._weight = draws, name, weight

    def choice(self, name: str, options: Iterable[Any], *, weight: float = 1) -> Any:
        """One of ``options``, which are of JSON's types. ``weight`` is how often a search should change it."""
        try:
            plain = json.loads(json.dumps(list(options)))
        except TypeError as error:
            raise AkgError(f"rules: the options of {name!r} must be numbers, text or lists: {error}") from None
        return self._draws.draw(Site(f"{self._name} {name}", plain, None, weight * self._weight))

    def size(self, name: str, extent: int, *, unit: int = 1, near: int, weight: float = 1) -> int | None:
        """A tile's side: a multiple of ``unit``, or all of ``extent``. A search first tries those ``near``."""
        extent, unit, near = _positive(f"the size {name!r}", [extent, unit, near])
        units = ceil_div(extent, unit)
        ladder = {round(2 ** (k / 2)) for k in range(2 * units.bit_length())}
        counts = ladder | {ceil_div(units, n) for n in ladder}
        sizes = sorted({min(extent, n * unit) for n in counts if n <= units})
        size: int | None = self._draws.draw(Site(f"{self._name} {name}", sizes, near, weight * self._weight))
        return size and min(size, extent)

    def order(self, name: str, axes: Sequence[str], *, weight: float = 1) -> list[str] | None:
        """A permutation of the last few of ``axes``."""
        found: list[str] | None = self.choice(
            name, itertools.permutations(axes[-_MOST_ORDERED:]), weight=weight
        )
        return found


class Producer(Subject):
    """A tensor that is no result."""

    def __init__(self, draws: Draws, number: int, tensor: Tensor, weight: float) -> None:
        super().__init__(draws, f"tensor {number}", weight)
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


class Sliced(Subject):
    """A chain of nests that runs in slices. An attention's last side is its keys."""

    def __init__(self, draws: Draws, slices: Slices, weight: float) -> None:
        super().__init__(draws, f"slices {name_of(slices)}", weight)
        self.extents, self.shape = slices.extents, slices.shape

    def set_side(self, axis: int, size: int | None) -> None:
        if size:
            self.shape = (
                *self.shape[:axis],
                even_size(self.extents[axis], *_positive("a side", [size])),
                *self.shape[axis + 1 :],
            )


class LoopNest(Subject):
    """``plan`` is the solver's with all that has been set so far. Axes and memories go by their names."""

    def __init__(self, draws: Draws, name: str, problem: Problem, machine: Machine, weight: float) -> None:
        super().__init__(draws, f"nest {name}", weight)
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
            side = self._memory(memory), self._number(axis), self._padded(axis, *_positive("a tile", [size]))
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
            self.wish = replace(self.wish, packs=(*self.wish.packs, (int(factor), bool(is_packed))))

    def set_buffers(self, count: int | None) -> None:
        """Of each tile that is copied into a scratchpad."""
        if count:
            self.wish = replace(self.wish, buffers=_positive("buffers", [count])[0])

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
        if len(sides) != len(self.extents):
            raise AkgError(
                f"rules: expected a positive number for each of {', '.join(self.extents)}, not {sides}"
            )
        return _positive(", ".join(self.extents), sides)


def _positive(what: str, values: Iterable[Any]) -> Box:
    try:
        return whole_numbers(values, 1)
    except ValueError as error:
        raise AkgError(f"rules: {what}: {error}") from None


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

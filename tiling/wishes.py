"""What a search asks of one plan. The solver chooses all the rest, and prices the whole.

A user's limits hold or are refused. A wish is bent to the nearest plan that can run, and may overflow a cache.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any

from akgpy.errors import AkgError
from akgpy.tiling.limits import Limits, Rule
from akgpy.tiling.machine import Machine
from akgpy.tiling.problem import Box, Problem, ceil_div, power_of_two_above, resized, round_up

_MOST_VECTORS, _MOST_ROWS = 8, 16
_COPIES = (1, 2, 4, 8)


@dataclass(frozen=True, slots=True)
class Wish:
    sizes: tuple[tuple[str, int, int], ...] = ()  # memory, axis and size
    # With caches:
    registers: Box = ()  # the steps of the main sweep
    parts: Box = ()  # into how many shares the cores cut each axis
    orders: tuple[tuple[str, tuple[int, ...]], ...] = ()  # a cache, and loops over its tiles, outermost first
    packs: tuple[tuple[int, bool], ...] = ()  # a contraction's factor, and whether it is packed
    # With scratchpads:
    buffers: int | None = None

    def to_dict(self) -> dict[str, Any]:
        return {field.name: value for field in fields(self) if (value := getattr(self, field.name))}

    @staticmethod
    def from_dict(saved: Mapping[str, Any]) -> "Wish":
        return Wish(
            tuple((str(m), int(axis), whole_numbers([n], 1)[0]) for m, axis, n in saved.get("sizes", ())),
            whole_numbers(saved.get("registers", ()), 1),
            whole_numbers(saved.get("parts", ()), 1),
            tuple((str(memory), whole_numbers(axes, 0)) for memory, axes in saved.get("orders", ())),
            tuple((int(factor), bool(is_packed)) for factor, is_packed in saved.get("packs", ())),
            saved.get("buffers") and whole_numbers([saved["buffers"]], 1)[0],
        )

    def require_fit(self, problem: Problem, machine: Machine) -> None:
        """For a machine with caches."""
        caches, axes = [level.name for level in machine.levels[1:]], range(len(problem.extents))
        named = [(memory, axis) for memory, axis, _ in self.sizes]
        named += [(memory, axis) for memory, order in self.orders for axis in order]
        is_whole = all(len(box) in (0, len(axes)) for box in (self.registers, self.parts))
        if not is_whole or not all(memory in caches and axis in axes for memory, axis in named):
            raise AkgError(f"a tuning record is damaged: its nest lacks an axis or a cache of {self.to_dict()}")

    def limits(self, machine: Machine) -> Limits:
        """What cannot be bent: a register tile, and all that must fit a scratchpad."""
        pins = (
            self.sizes if machine.staging else [(machine.register_name, *x) for x in enumerate(self.registers)]
        )
        return Limits(
            tuple((memory, axis, Rule(size, size)) for memory, axis, size in pins), buffers=self.buffers
        )

    def share(self, extents: Box, least: Box) -> Box:
        sides = zip(extents, self.parts, least, strict=True)
        return tuple(min(extent, round_up(ceil_div(extent, count), unit)) for extent, count, unit in sides)

    def boxes(self, boxes: Sequence[Box], task: Box, least: Box, machine: Machine) -> list[Box]:
        """One for each cache. Those around a side that is wished for give way to it."""
        found, names = list(boxes), [level.name for level in machine.levels[1:]]
        for memory, axis, size in self.sizes:
            level, side = names.index(memory), min(task[axis], round_up(size, least[axis]))
            for k, box in enumerate(found):
                found[k] = resized(
                    box, axis, side if k == level else (max if k < level else min)(box[axis], side)
                )
        return found

    def order(self, memory: str, usual: tuple[int, ...]) -> tuple[int, ...]:
        """The loops that are wished for swap places among themselves."""
        wished = dict(self.orders).get(memory, ())
        moved = iter(wished)
        return tuple(next(moved) if axis in wished else axis for axis in usual)


NO_WISH = Wish()


def whole_numbers(values: Iterable[Any], least: int) -> Box:
    found = tuple(values)
    if not all(isinstance(x, Integral) and not isinstance(x, bool) and int(x) >= least for x in found):
        raise ValueError(f"expected whole numbers of {least} or more, not {', '.join(map(repr, found))}")
    return tuple(map(int, found))


def register_shapes(problem: Problem, machine: Machine) -> list[Box]:
    """The steps that the main sweep might take on a machine with caches."""
    sweep, extents = problem.sweeps[problem.main], problem.extents
    ones, found = (1,) * len(extents), dict[Box, None]()
    for lane, rows in _lanes_and_rows(problem):
        lanes = min(machine.lanes(sweep.itemsize), power_of_two_above(extents[lane]))
        widths, heights = (
            (range(1, _MOST_VECTORS + 1), range(1, _MOST_ROWS + 1)) if sweep.factors else (_COPIES,) * 2
        )
        for vectors, height in itertools.product(widths, heights if rows != lane else [1]):
            fits = vectors * (height + bool(sweep.factors)) < machine.registers
            if fits and vectors <= ceil_div(extents[lane], lanes) and height <= extents[rows]:
                found[resized(resized(ones, rows, height), lane, vectors * lanes)] = None
    return list(found)


def _lanes_and_rows(problem: Problem) -> Iterator[tuple[int, int]]:
    sweep = problem.sweeps[problem.main]
    if sweep.factors:
        kept = [axis for axis in sweep.axes if axis not in sweep.reductions[0].axes]
        for lane, rows in itertools.permutations(kept, 2):
            along = [factor for factor in sweep.factors if lane in factor.axes]
            if along and all(rows not in factor.axes for factor in along):
                yield lane, rows
    elif not sweep.loops:
        free = [axis for axis in sweep.axes if axis not in sweep.ordered]
        runs = [axis for axis in free if any(access.strides[axis] in (1, -1) for access in sweep.accesses)]
        yield from itertools.product(runs, free)


def ways_to_share(problem: Problem, cores: int) -> list[Box]:
    """Into how many parts to cut each axis, for one core, for half of them, and for all."""
    free = [axis for axis in range(len(problem.extents)) if axis not in problem.whole | problem.serial]
    ones, found = (1,) * len(problem.extents), dict[Box, None]()
    for count in dict.fromkeys((1, max(1, cores // 2), cores)):
        for first, second in itertools.product(free, repeat=2):
            for across in (
                n for n in range(1, count + 1) if count % n == 0 and (first != second or n == count)
            ):
                parts = resized(resized(ones, second, count // across), first, across)
                if all(map(int.__le__, parts, problem.extents)):
                    found[parts] = None
    return list(found) or [ones]

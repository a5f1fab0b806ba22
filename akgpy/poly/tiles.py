"""A tiled order of execution: the proof that it keeps every dependence, and its loops.

Along each axis, a point's position is ``sum(size * coordinate)`` over the levels, plus its place in the
innermost tile. The coordinates of level 0 name a core's share and are parameters; those of the other
levels become loops. A statement that lacks an axis runs in the last tile of that axis.

The live extent of an open axis is a parameter too, and so are the start and the size of a core's share of it,
and of an axis that the cores share unevenly.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import islpy as isl

from akgpy.errors import CompilerBugError
from akgpy.ir.affine import Affine, Iter, affine
from akgpy.ir.extents import is_open, live
from akgpy.poly.model import Dependence
from akgpy.poly.notation import Notation

_END, _SHARE, _START = range(3)


@dataclass(frozen=True)
class Tiling:
    axes: tuple[Iter, ...]  # numbered from 0
    sizes: tuple[tuple[int, ...], ...]  # per level, outermost first
    orders: tuple[tuple[int, ...], ...]  # per level, the axes of its loops, outermost first
    units: tuple[int, ...] = ()  # per axis: if it is open or uneven, each share starts at a multiple of this
    uneven: int | None = None  # the axis of which a core's share may have any size

    @property
    def depth(self) -> int:
        return len(self.sizes)

    def coordinate(self, level: int, axis: int) -> Iter:
        above = self.longest(level - 1, axis) if level else self.axes[axis].extent
        return Iter((level + 1) * len(self.axes) + axis, -(-above // self.sizes[level][axis]))

    def longest(self, level: int, axis: int) -> int:
        """The most that a tile of ``level`` holds of an axis."""
        return self.axes[axis].extent if level == 0 and axis == self.uneven else self.sizes[level][axis]

    def coordinates(self, levels: Iterable[int]) -> list[Iter]:
        """The coordinates of some levels that take more than one value, in the order of their loops."""
        every = (self.coordinate(level, axis) for level in levels for axis in self.orders[level])
        return [coordinate for coordinate in every if coordinate.extent > 1]

    def origin(self, axis: int, levels: Iterable[int]) -> Affine:
        """What the coordinates of some levels add to a position."""
        origin = Affine()
        for level in levels:
            if level == 0 and self._is_dealt(axis):
                origin += affine(self._parameter(_START, axis)) * self.units[axis]
            else:
                origin += affine(self.coordinate(level, axis)) * self.sizes[level][axis]
        return origin

    def room(self, axis: int, level: int) -> list[Affine]:
        """Bounds on how far the tile of ``level`` reaches: its size, and the ends of all that holds it."""
        capacity = self.axes[axis].extent
        ends = [affine(capacity), *(affine(self.sizes[k][axis]) for k in range(level + 1))]
        if is_open(self.axes[axis]):
            ends[0] = affine(self._parameter(_END, axis))
        if level >= 0 and self._is_dealt(axis):
            ends[1] = affine(self._parameter(_SHARE, axis)) * self.units[axis]
        room = [end - self.origin(axis, range(k, level + 1)) for k, end in enumerate(ends)]
        return room + [affine(self.sizes[level][axis])] * is_open(self.axes[axis])

    def share(self, axis: int) -> Affine:
        """The size of a core's share. The last cores may get nothing of an open axis."""
        if not self._is_dealt(axis):
            return affine(self.sizes[0][axis])
        each = self.units[axis] * self.coordinate(0, axis).extent
        return (live(self.axes[axis].extent) + (each - 1)) // each * self.units[axis]

    def parameters(self) -> dict[Iter, tuple[Affine, ...]]:
        """Those of the open axes, each as a product."""
        found: dict[Iter, tuple[Affine, ...]] = {}
        for axis in filter(is_open, self.axes):
            found[self._parameter(_END, axis.number)] = (live(axis.extent),)
            if self._is_dealt(axis.number):
                units = self.share(axis.number) // self.units[axis.number]
                found[self._parameter(_SHARE, axis.number)] = (units,)
                found[self._parameter(_START, axis.number)] = (units, affine(self.coordinate(0, axis.number)))
        return found

    def start_and_share(self, axis: int) -> tuple[Iter, Iter]:
        """The parameters of an axis that is dealt. They count its units."""
        return self._parameter(_START, axis), self._parameter(_SHARE, axis)

    def _is_dealt(self, axis: int) -> bool:
        """Whether only a call tells the cores' shares."""
        return axis == self.uneven or (
            is_open(self.axes[axis]) and self.sizes[0][axis] < self.axes[axis].extent
        )

    def _parameter(self, kind: int, axis: int) -> Iter:
        most = int(self.axes[axis].extent)
        if axis == self.uneven:
            most = -(-most // self.units[axis])
        elif kind != _END:
            most = self.sizes[0][axis] // self.units[axis]
            most *= self.coordinate(0, axis).extent - 1 if kind == _START else 1
        return Iter((self.depth + 1 + kind) * len(self.axes) + axis, most + 1)


@dataclass(frozen=True, slots=True)
class Placement:
    """Where a statement runs: once per tile of ``level``, as number ``rank`` of those that do."""

    level: int
    rank: int
    last_of: frozenset[int] = frozenset()  # only in the last tile of these axes
    order: tuple[int, ...] = ()  # the axes of its own loops inside the tile, outermost first


def check_order(tiling: Tiling, dependence: Dependence, source: Placement, sink: Placement) -> None:
    """Raise unless each pair of the dependence runs on one core, the source no later than the sink."""
    times = dependence.pairs.apply_domain(point_times(tiling, dependence.source_axes, source)).apply_range(
        point_times(tiling, dependence.sink_axes, sink)
    )
    allowed = isl.Map.lex_le(times.domain().get_space())
    for k in range(len(tiling.coordinates([0]))):
        allowed = allowed.equate(isl.dim_type.in_, k, isl.dim_type.out, k)
    if not times.is_subset(allowed):
        raise CompilerBugError(
            f"the loop order breaks a dependence, for instance {times.subtract(allowed).sample()}"
        )


def point_times(tiling: Tiling, axes: tuple[Iter, ...], placement: Placement) -> isl.Map:
    """From a statement's points to when they run: share, tiles, rank, and place in its own loops."""
    time: list[Affine] = []
    rest = [affine(axis) if axis in axes else affine(axis.extent - 1) for axis in tiling.axes]
    for level, order in enumerate(tiling.orders):
        for axis in order:
            if tiling.coordinate(level, axis).extent > 1:
                time.append(rest[axis] // tiling.sizes[level][axis])
                rest[axis] -= time[-1] * tiling.sizes[level][axis]
    time += [affine(placement.rank), *(affine(tiling.axes[axis]) for axis in placement.order)]
    time += [affine(0)] * (len(tiling.axes) - len(placement.order))
    write = Notation()
    return isl.Map(f"{{ {write.point(axes)} -> [{', '.join(map(write, time))}] }}")


def tile_loops(tiling: Tiling, placements: Sequence[Placement]) -> isl.AstNode:
    """The loops that one core runs. Statement k is the call ``Sk(coordinates of the levels from 1 on)``."""
    write = Notation()
    shares = [*tiling.coordinates([0]), *tiling.parameters()]
    shares += () if tiling.uneven is None else tiling.start_and_share(tiling.uneven)
    width = len(tiling.coordinates(range(1, tiling.depth))) + tiling.depth
    maps = []
    for number, placement in enumerate(placements):
        levels = range(1, placement.level + 1)
        conditions = [
            f"{write(bound)} > 0"
            for axis in range(len(tiling.axes))
            for bound in tiling.room(axis, placement.level)
            if bound.bounds()[0] <= 0
        ]
        for axis in placement.last_of:
            to_the_end = tiling.room(axis, placement.level)[0]
            conditions.append(f"{write(to_the_end)} <= {tiling.sizes[placement.level][axis]}")
        time: list[str] = []
        for level in range(placement.level + 1):
            time += map(str, tiling.coordinates([level]) if level else [])
            time.append(str(placement.rank if level == placement.level else len(placements)))
        time += ["0"] * (width - len(time))
        coordinates = tiling.coordinates(levels)
        instance = f"S{number}{write.point(coordinates)}"
        maps.append(f"{instance} -> [{', '.join(time)}] : {write.where(coordinates, *conditions)}")
    build = isl.AstBuild.from_context(isl.Set(f"{write.point(shares)} -> {{ : {write.where(shares)} }}"))
    # Atomic: each statement appears once, since its code is large and its guard is cheap.
    build = build.set_options(isl.UnionMap(f"{{ [{', '.join(f't{k}' for k in range(width))}] -> atomic[d] }}"))
    return build.node_from_schedule_map(isl.UnionMap(f"{write.point(shares)} -> {{ {'; '.join(maps)} }}"))


def once_each(count: int) -> isl.AstNode:
    """That many statements, one after another."""
    return tile_loops(Tiling((), ((),), ((),)), [Placement(0, k) for k in range(count)])

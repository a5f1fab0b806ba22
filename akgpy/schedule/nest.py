"""Builds the routines of one loop nest from its tile plan: packs, sweeps, and the merge of partials."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import islpy as isl

from akgpy.fusion.nests import Nest
from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine, Iter, affine, dot
from akgpy.ir.dtypes import DType
from akgpy.ir.expr import Expr, Read
from akgpy.ir.extents import is_open, live
from akgpy.ir.graph import Tensor, row_major
from akgpy.ir.statements import Statement, buffer
from akgpy.poly import model
from akgpy.poly.tiles import Placement, Tiling, check_order, once_each, tile_loops
from akgpy.schedule.dealing import uneven_rows
from akgpy.schedule.locations import BETWEEN_CORES
from akgpy.schedule.loops import register_loops
from akgpy.schedule.passes import Accumulation, Loop, Opening, Pass, Routine, Store, Totals
from akgpy.schedule.prefetching import lookahead, with_prefetches
from akgpy.tiling.machine import Machine
from akgpy.tiling.plan import AHEAD, Pack, RegisterTile
from akgpy.tiling.problem import ceil_div, power_of_two_above, resized, round_up

_PARTIAL_ALIGNMENT = 16  # elements


@dataclass(frozen=True, eq=False)
class NestSchedule:
    """Routines take the outside buffers, ``kept``, ``partials`` and, but for ``merge``, ``scratch``."""

    work: Routine
    tasks: int
    setup: Routine | None  # runs once for all calls
    merge: Routine | None  # runs once, after all tasks
    kept: tuple[Tensor, ...]  # packed constants
    partials: tuple[Tensor, ...]  # shared by the tasks
    scratch: tuple[Tensor, ...]  # each task has its own


def schedule_nest(
    nest: Nest, outside: Sequence[tuple[Tensor, ...]], machine: Machine, opening: Opening
) -> NestSchedule:
    rows = uneven_rows(nest, outside)
    builder = _Builder(nest, machine, rows.axis.number if rows else None)
    tiling = builder.tiling
    shared = (*outside, *((tensor,) for tensor in builder.kept + builder.partials))
    every = (*shared, *((tensor,) for tensor in builder.scratch))
    work = Routine(
        every,
        tuple(tiling.coordinates([0])),
        tuple(tiling.coordinates(range(1, tiling.depth))),
        builder.loops,
        tuple(builder.passes),
        replace(opening, parameters=tiling.parameters()),
        rows.deal(tiling) if rows else None,
    )
    setup, merge = (
        Routine(buffers, (), (), functools.partial(once_each, len(passes)), tuple(passes), opening)
        if passes
        else None
        for buffers, passes in ((every, builder.setups), (shared, builder.merges))
    )
    owned = map(tuple, (builder.kept, builder.partials, builder.scratch))
    return NestSchedule(work, nest.tasks, setup, merge, *owned)


class _Builder:
    def __init__(self, nest: Nest, machine: Machine, uneven: int | None) -> None:
        self.nest, self.machine, self.plan = nest, machine, nest.tiles
        tiles = nest.tiles.tiles
        units = tuple(map(math.gcd, tiles[0].sizes, self.plan.registers[self.plan.main].steps))
        if uneven is not None:
            units = resized(units, uneven, math.lcm(*(own.steps[uneven] for own in self.plan.registers)))
        sizes, orders = tuple(t.sizes for t in tiles), tuple(t.order for t in tiles)
        self.tiling = Tiling(nest.axes, sizes, orders, units, uneven)
        self.innermost = len(tiles) - 1
        self.scratch: list[Tensor] = []
        self.partials: list[Tensor] = []
        self.passes: list[Pass] = []
        self.placements: list[Placement] = []
        self.merges: list[Pass] = []
        self.kept: list[Tensor] = []
        self.setups: list[Pass] = []
        self.moved: dict[Tensor, tuple[Tensor, Affine]] = {}  # where the buffers local to a tile really are
        self._place_intermediates()

        packed = {nest.factors[pack.factor]: self._add_pack(pack) for pack in nest.tiles.packs}
        self._placed: list[tuple[Statement, Placement]] = []
        for number, sweep in enumerate(nest.sweeps):
            lacking = frozenset(axis.number for axis in nest.axes if axis not in sweep.axes)
            self.placements.append(
                Placement(self.innermost, len(self.passes), lacking, self.plan.registers[number].order)
            )
            self.passes.append(self._sweep(number, packed if number == self.plan.main else {}))
            self._placed += [(statement, self.placements[-1]) for statement in sweep.statements]

    def loops(self) -> isl.AstNode:
        """Once isl has proved that they keep every dependence."""
        placed = self._placed
        for writer, reader, flow in model.flows([statement for statement, _ in placed]):
            check_order(self.tiling, flow, placed[writer][1], placed[reader][1])
        for statement, placement in placed:
            if statement.scatters:
                check_order(self.tiling, model.collisions(statement), placement, placement)
        return tile_loops(self.tiling, self.placements)

    def _inside(self, axis: int, level: int) -> Affine:
        """A point's position within its tile of ``level``, or at ``AHEAD`` within the whole nest."""
        return affine(self.nest.axes[axis]) - self.tiling.origin(axis, range(level + 1))

    def _new_scratch(self, size: int, dtype: DType) -> Tensor:
        self.scratch.append(buffer(size, dtype))
        return self.scratch[-1]

    def _place_intermediates(self) -> None:
        slots, sizes = self.nest.problem.slots(), self.tiling.sizes[-1]
        buffers: dict[str, Tensor] = {}
        for tensor, name in self.nest.local.items():
            slot = slots[name]
            axes = self.plan.local_order(slot.axes)
            extents = [sizes[axis] for axis in axes]
            if slot.tensor not in buffers:
                buffers[slot.tensor] = self._new_scratch(math.prod(extents), tensor.dtype)
            index = [self._inside(axis, self.innermost) for axis in axes]
            self.moved[tensor] = buffers[slot.tensor], dot(index, row_major(extents))

    def _pass(self, registers: RegisterTile, level: int, loops: tuple[Loop, ...]) -> Pass:
        axes, sizes = [self.nest.axes[axis] for axis in registers.order], self.plan.box(level)
        assert all(
            sizes[axis.number] >= axis.extent or sizes[axis.number] % registers.steps[axis.number] == 0
            for axis in axes
        ), "only the end of an axis has code for an edge"
        return Pass(
            origins={axis: self.tiling.origin(axis.number, range(level + 1)) for axis in axes},
            room={axis: _binding(self.tiling.room(axis.number, level)) for axis in axes},
            loops=loops,
            lane=None if registers.lane is None else self.nest.axes[registers.lane],
            lanes=registers.lanes,
            across=None if registers.across is None else self.nest.axes[registers.across],
        )

    def _add_pack(self, pack: Pack) -> Expr:
        """Adds the pass that fills a packed copy, and returns the read that takes the factor's place."""
        sizes, factor = self.plan.box(pack.level), self.nest.factors[pack.factor]
        index = [self._inside(axis, pack.level) for axis in pack.layout]
        extents = [sizes[axis] for axis in pack.layout]
        if pack.panel is not None:
            at, width = pack.layout.index(pack.panel[0]), pack.panel[1]
            index.append(index[at] % width)
            extents.append(width)
            index[at], extents[at] = index[at] // width, ceil_div(extents[at], width)
        copy, address = buffer(math.prod(extents), factor.dtype), dot(index, row_major(extents))
        loops, _ = register_loops(self.nest.axes, pack.registers, sizes, ())
        filling = replace(self._pass(pack.registers, pack.level, loops), stores=(Store(copy, address, factor),))
        if pack.level == AHEAD:
            self.kept.append(copy)
            self.setups.append(filling)
        else:
            self.scratch.append(copy)
            self.placements.append(Placement(pack.level, len(self.passes)))
            self.passes.append(filling)
        return expr.read(copy, (address,))

    def _sweep(self, number: int, packed: dict[Expr, Expr]) -> Pass:
        sweep, registers = self.nest.sweeps[number], self.plan.registers[number]

        def relocated(node: Expr, *_: object) -> Expr | None:
            if isinstance(node, Read) and node.tensor in self.moved:
                tensor, address = self.moved[node.tensor]
                return expr.read(tensor, (address,))
            return packed.get(node)

        if packed or self.moved:
            sweep = sweep.with_expressions(walk.transform(sweep.expressions, relocated))
        reductions = self.nest.problem.sweeps[number].reductions
        loops, depths = register_loops(self.nest.axes, registers, self.tiling.sizes[-1], reductions)
        reducing = [statement for statement in sweep.statements if statement.reducer]
        step = replace(
            self._pass(registers, self.innermost, loops),
            interleaved=registers.across is None and not self.nest.problem.sweeps[number].factors,
            shared=sweep.shared,
            lookahead=lookahead(sweep.expressions, self.machine),
            stores=tuple(
                Store(*self.moved.get(s.target, (s.target, s.address)), s.values[0], s.combiner)
                for s in sweep.statements
                if s.reducer is None
            ),
            accumulations=tuple(
                self._accumulation(statement, registers, loops, depth, reduction.longest_run is not None)
                for statement, depth, reduction in zip(reducing, depths, reductions, strict=True)
            ),
        )
        if number != self.plan.main:
            return step
        return with_prefetches(self.nest, self.tiling, step, packed, self.machine)

    def _accumulation(
        self, statement: Statement, registers: RegisterTile, loops: tuple[Loop, ...], depth: int, carried: bool
    ) -> Accumulation:
        assert statement.reducer is not None
        tiling, dtype = self.tiling, statement.values[0].dtype
        result = self.moved.get(statement.target, (statement.target, statement.address))
        direct = Accumulation(statement.reducer, statement.values, statement.reduced, depth, None, result)
        reduced = sorted(axis.number for axis in statement.reduced)
        is_cut = any(tiling.sizes[-1][axis] < self.nest.axes[axis].extent for axis in reduced)
        if not is_cut and not any(
            loop.axis in statement.reduced and (loop.step < loop.axis.extent or is_open(loop.axis))
            for loop in loops[:depth]
        ):
            return direct

        carrier = statement.reducer.carrier(dtype) if carried else statement.reducer
        state = [part.dtype for part in carrier.identity(dtype)]
        progress = sum((self._inside(axis, 0) for axis in reduced), Affine())
        kept = sorted(
            statement.axes - statement.reduced, key=lambda axis: (axis.number == registers.lane, axis)
        )
        shares = [c for axis in reduced if (c := tiling.coordinate(0, axis)).extent > 1]
        if shares:
            totals = self._partials(Totals(carrier, (), Affine(), progress), state, statement, kept, shares)
            return replace(direct, totals=totals, result=None)
        if (
            carrier is statement.reducer
            and state == [statement.target.dtype]
            and statement.target not in self.moved
        ):
            return replace(direct, totals=Totals(carrier, (result[0],), result[1], progress), result=None)

        levels = [self._waiting_level(axis.number, reduced) for axis in kept]
        extents = [tiling.longest(level, axis.number) for axis, level in zip(kept, levels, strict=True)]
        index = [self._inside(axis.number, level) for axis, level in zip(kept, levels, strict=True)]
        buffers = tuple(self._new_scratch(math.prod(extents), part) for part in state)
        return replace(direct, totals=Totals(carrier, buffers, dot(index, row_major(extents)), progress))

    def _waiting_level(self, axis: int, reduced: Sequence[int]) -> int:
        """The level whose tile spans all the results along ``axis`` that are unfinished at one time."""
        for level in range(1, self.tiling.depth):
            order = self.tiling.orders[level]
            cut = [order.index(other) for other in reduced if self.tiling.coordinate(level, other).extent > 1]
            if cut:
                return level if order.index(axis) < min(cut) else level - 1
        return self.innermost

    def _partials(
        self,
        totals: Totals,
        state: Sequence[DType],
        statement: Statement,
        kept: Sequence[Iter],
        shares: Sequence[Iter],
    ) -> Totals:
        """Totals for each core that shares the reduction, and a pass that merges them in a fixed order."""
        within = dot(map(affine, kept), row_major([axis.extent for axis in kept]))
        gap = BETWEEN_CORES // min(part.itemsize for part in state)
        size = round_up(within.bounds()[1] + 1, _PARTIAL_ALIGNMENT) + gap
        count = math.prod(share.extent for share in shares)
        buffers = tuple(buffer(count * size, part) for part in state)
        self.partials += buffers

        def part(k: int, digits: Sequence[int]) -> tuple[Expr, ...]:
            """A core whose share lies past the live extent has left nothing."""
            axes = [self.nest.axes[share.number % len(self.nest.axes)] for share in shares]
            has_run = [
                live(a.extent) - self.tiling.share(a.number) * n - 1 for a, n in zip(axes, digits, strict=True)
            ]
            nothing = totals.reducer.identity(statement.values[0].dtype)
            return tuple(
                expr.guard(has_run, expr.read(b, (within + k * size,)), x)
                for b, x in zip(buffers, nothing, strict=True)
            )

        parts = itertools.starmap(part, enumerate(itertools.product(*(range(s.extent) for s in shares))))
        value = totals.reducer.finish(functools.reduce(totals.reducer.merge, parts), statement.values[0].dtype)
        lane = kept[-1] if kept else None
        lanes = (
            min(self.machine.lanes(max(4, value.dtype.itemsize)), power_of_two_above(lane.extent))
            if lane
            else 1
        )
        self.merges.append(
            Pass(
                origins=dict.fromkeys(kept, Affine()),
                room={axis: _binding([live(axis.extent), affine(axis.extent)]) for axis in kept},
                loops=tuple(Loop(axis, lanes if axis == lane else 1) for axis in kept),
                lane=lane,
                lanes=lanes,
                across=None,
                stores=(Store(statement.target, statement.address, value),),
            )
        )
        share = dot(map(affine, shares), row_major([coordinate.extent for coordinate in shares]))
        return replace(totals, buffers=buffers, address=share * size + within)


def _binding(bounds: Sequence[Affine]) -> tuple[Affine, ...]:
    """The bounds of a tile's size without those that never undercut its constant size, which comes last."""
    most = min(bound.constant for bound in bounds if not bound.terms)
    return (*dict.fromkeys(bound for bound in bounds if bound.bounds()[0] < most), affine(most))

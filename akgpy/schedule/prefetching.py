"""Which lines the main sweep of a nest asks for ahead of their use.

Only data from beyond a core's own caches is asked for, and only where the processor's prefetcher
cannot foresee it, or would fetch it in bursts with pauses between them.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from akgpy.fusion.nests import Nest
from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine, Iter, Loaded, affine, dot
from akgpy.ir.expr import Expr, Read
from akgpy.ir.extents import is_open, live
from akgpy.ir.graph import Tensor, row_major
from akgpy.poly.tiles import Tiling
from akgpy.schedule.passes import Lookahead, Loop, Pass, Prefetch
from akgpy.tiling.machine import Machine
from akgpy.tiling.plan import AHEAD
from akgpy.tiling.problem import ceil_div

_TERMS_AHEAD = 16  # of a panel that is used only once
_PANEL_LEAD = 8  # terms
_GATHERS_AHEAD = 32  # terms of a loop, or rows
_SHORT_ROW = 8  # cache lines; the processor's own prefetcher finds the rest of a longer one
_FEWEST_TERMS = 32  # beside fewer, prefetching the results costs more than it hides


def with_prefetches(
    nest: Nest, tiling: Tiling, step: Pass, packed: Mapping[Expr, Expr], machine: Machine
) -> Pass:
    """``packed`` has the reads that take the place of packed factors."""
    plan = nest.tiles
    if plan.registers[plan.main].lane is None:
        return step
    ahead = _Prefetcher(nest, tiling, machine)
    is_far = any(cost.moved_bytes for cost in plan.costs[:-1])
    if not nest.factors:
        return replace(step, prefetches=(*ahead.other_sweeps(), *ahead.looked_up_rows())) if is_far else step
    strips = [*ahead.next_strips(packed)] if is_far else []
    found = [*ahead.next_terms(packed), *strips]
    if is_far and not strips:
        found += ahead.panels(packed)
        if run := ahead.run(step):
            step = replace(step, loops=(*step.loops[:-1], Loop(ahead.term, run, False), step.loops[-1]))
        found += ahead.results(step, run)
    return replace(step, prefetches=tuple(found))


def lookahead(values: Sequence[Expr], machine: Machine) -> Lookahead | None:
    """For the tensors that loops gather from, if they do not stay in a core's own caches."""
    room = _own_room(machine)
    far = frozenset(x.tensor for x in walk.reads(values) if walk.is_gathered(x) and x.tensor.nbytes > room)
    return Lookahead(far, _GATHERS_AHEAD, machine.line) if far else None


def _own_room(machine: Machine) -> float:
    return machine.levels[machine.working].capacity if len(machine.levels) > 1 else math.inf


class _Prefetcher:
    def __init__(self, nest: Nest, tiling: Tiling, machine: Machine) -> None:
        self.nest, self.tiling, self.machine = nest, tiling, machine
        self.registers = nest.tiles.registers[nest.tiles.main]
        assert self.registers.lane is not None
        self.lane, self.width = nest.axes[self.registers.lane], self.registers.steps[self.registers.lane]
        self.term = nest.axes[self.registers.order[-1]]
        unrolled = (a for a, n in zip(nest.axes, self.registers.steps, strict=True) if n > 1 and a != self.lane)
        self.rows = next(unrolled, None)

    def other_sweeps(self) -> Iterator[Prefetch]:
        """Where a tile has several sweeps, memory would idle during the one that computes most. So that
        sweep fetches what later sweeps need of this tile, and what earlier ones need of the next.
        """
        main, stepped = self.nest.tiles.main, self.tiling.coordinates(range(1, self.tiling.depth))
        for (tensor, address), (k, writes) in self._streams(frozenset(self.nest.axes)).items():
            if k < main and stepped:
                axis = self.nest.axes[stepped[-1].number % len(self.nest.axes)]
                address = address.replace({axis: affine(axis) + self.tiling.sizes[-1][axis.number]})
            elif k <= main:
                continue
            yield from (Prefetch(tensor, at, writes) for at in self._lines(tensor, address))

    def looked_up_rows(self) -> Iterator[Prefetch]:
        """Short rows that are read or written through loaded subscripts, some steps of those ahead."""
        nest, sweep = self.nest, self.nest.sweeps[self.nest.tiles.main]
        reads = (x for x in walk.unguarded_nodes(sweep.expressions) if isinstance(x, Read) and x.operands)
        places = {(x.tensor, x.affines[0]): False for x in reads}
        places |= {(s.target, s.address): True for s in sweep.statements if s.scatters}
        for (tensor, address), writes in places.items():
            loads = [atom.value for atom in address.atoms() if isinstance(atom, Loaded)]
            axis = max((axis for load in loads for axis in load.iters), default=None)
            is_given = all(read.tensor in nest.sources for read in walk.reads(loads))
            if axis is None or not is_given or address.stride(self.lane) != 1 or axis > self.lane:
                continue
            row = math.prod(other.extent for other in address.iters() if other > axis)
            if tensor.nbytes <= _own_room(self.machine) or row > _SHORT_ROW * self._line(tensor):
                continue
            for lead in range(_GATHERS_AHEAD, _GATHERS_AHEAD + self.registers.steps[axis.number]):
                later = expr.loaded(expr.position(affine(axis) + lead), axis.extent, checked=False)
                (at,) = walk.substitute([expr.position(address)], {axis: later})
                yield from (Prefetch(tensor, line, writes) for line in self._lines(tensor, expr.as_index(at)))

    def panels(self, packed: Mapping[Expr, Expr]) -> Iterator[Prefetch]:
        """For the factors that vary along the lanes, unless this call has just packed them."""
        nest, plan = self.nest, self.nest.tiles
        (reduction,) = nest.problem.sweeps[plan.main].reductions
        levels = {pack.factor: pack.level for pack in plan.packs}
        for k, factor in enumerate(nest.factors):
            read, term = packed.get(factor, factor), self.term
            if (
                levels.get(k, AHEAD) != AHEAD
                or not isinstance(read, Read)
                or not {self.lane, term} <= read.iters
            ):
                continue
            address, strips = read.affines[0], self._strips(read)
            if math.prod(strips.values()) > 1:
                if k in levels:
                    yield from self._next_block(read, strips, reduction.axes)
            elif k in levels:
                address += _TERMS_AHEAD * (address.stride(term) or 0)
                yield from (Prefetch(read.tensor, at) for at in self._lines(read.tensor, address))
            else:
                lines = self._lines(read.tensor, address + self.width)
                yield from (Prefetch(read.tensor, at, nearest=False) for at in lines)

    def next_terms(self, packed: Mapping[Expr, Expr]) -> Iterator[Prefetch]:
        """Packed panels come from the second cache faster than the first one's prefetcher asks for them."""
        for read in packed.values():
            if isinstance(read, Read) and {self.lane, self.term} <= read.iters and self.rows:
                address = read.affines[0] + _PANEL_LEAD * (read.affines[0].stride(self.term) or 0)
                yield from (Prefetch(read.tensor, at) for at in self._lines(read.tensor, address))

    def next_strips(self, packed: Mapping[Expr, Expr]) -> Iterator[Prefetch]:
        """A strip that is read in place and meets one panel only has no time to wait for its lines. If its rows
        adjoin, each term asks for its share of the next strip, and anything more would only be in the way.
        """
        is_whole = self.tiling.sizes[self.machine.pack_level][self.term.number] >= self.term.extent
        if self.rows is None or self.lane.extent > self.width or not is_whole or is_open(self.term):
            return
        height = self.registers.steps[self.rows.number]
        for read in (x for x in self.nest.factors if isinstance(x, Read) and x not in packed):
            (address,) = read.affines
            strides = address.stride(self.lane), address.stride(self.term), address.stride(self.rows)
            if strides == (0, 1, self.term.extent) and read.tensor.nbytes > _own_room(self.machine):
                first = address + affine(self.term) * (height - 1) + height * self.term.extent
                for at in range(0, height, self._line(read.tensor)):
                    yield Prefetch(read.tensor, first + at)

    def run(self, step: Pass) -> int:
        """The terms between two rounds of prefetches, or 0 if the innermost loop is too short to cut.

        All in one burst, they would wait for each other, and the arithmetic behind them.
        """
        run = self.machine.line // self.nest.problem.sweeps[self.nest.tiles.main].itemsize
        terms, (sums,) = self.tiling.sizes[-1][self.term.number], step.accumulations
        height = self.registers.steps[self.rows.number] if self.rows else 0
        return run if height and run > 1 and terms >= height * run and sums.depth < len(step.loops) else 0

    def results(self, step: Pass, run: int) -> Iterator[Prefetch]:
        """While a register tile takes its terms, it fetches what its sums will meet: a row in each ``run``."""
        nest, (sums,) = self.nest, step.accumulations
        if math.prod(self.tiling.sizes[-1][axis.number] for axis in sums.reduced) < _FEWEST_TERMS:
            return
        own = [(sums.totals.buffers[0], sums.totals.address)] if sums.totals else []
        own += [sums.result] if sums.result and sums.result[0] in nest.targets else []
        later = self._streams(frozenset(nest.axes) - sums.reduced)
        places = {place: writes for place, (k, writes) in later.items() if k > nest.tiles.main}
        outside = len(step.loops) - sums.depth
        for (tensor, address), writes in (places | dict.fromkeys(own, True)).items():
            if address.stride(self.lane) == 1:
                nearest = (tensor, address) in own
                if run and self.rows:
                    height = self.registers.steps[self.rows.number]
                    row = self._inside(self.term.number, len(self.tiling.sizes) - 1) // run % height
                    first = address + row * (address.stride(self.rows) or 0)
                    lines = [first + at for at in range(0, self.width, self._line(tensor))]
                    yield from (Prefetch(tensor, at, writes, nearest, 1) for at in lines)
                else:
                    lines = self._lines(tensor, address)
                    yield from (Prefetch(tensor, at, writes, nearest, outside) for at in lines)

    def _strips(self, panel: Read) -> dict[int, int]:
        """For each axis that reuses a block of panels, how many register tiles lie along it."""
        sizes, axes = self.tiling.sizes[self.machine.pack_level], self.nest.axes
        return {
            axis: ceil_div(min(sizes[axis], axes[axis].extent), self.registers.steps[axis])
            for axis in self.registers.order
            if axes[axis] not in panel.iters
        }

    def _next_block(
        self, panel: Read, strips: Mapping[int, int], reduced: frozenset[int]
    ) -> Iterator[Prefetch]:
        """The strips that use a block of panels each fetch their part of the next block."""
        level, steps, axes = self.machine.pack_level, self.registers.steps, self.nest.axes
        terms = {axis: self.tiling.sizes[level][axis] for axis in self.registers.order if axis in reduced}
        strip = dot(
            (self._inside(axis, level) // steps[axis] for axis in strips), row_major([*strips.values()])
        )
        term = dot((self._inside(axis, level) for axis in terms), row_major([*terms.values()]))
        corner = {axis: affine(axis) + move for axis, move in self._to_next_tile(level, panel.iters).items()}
        corner |= {axes[k]: corner[axes[k]] - self._inside(k, level) for k in terms if axes[k] in corner}
        share = ceil_div(self.width, math.prod(strips.values()))
        address, further = panel.affines[0].replace(corner), None
        if any(is_open(axes[axis]) for axis in strips):
            number, count = self._live_strips(strips)
            further = (number * math.prod(terms.values()) + term) * ((count + (self.width - 1)) // count)
            share = ceil_div(self.width, 2)
        else:
            address += (strip * math.prod(terms.values()) + term) * share
        for at in range(0, share, self._line(panel.tensor)):
            yield Prefetch(panel.tensor, address + at, nearest=False, further=further)

    def _live_strips(self, strips: Mapping[int, int]) -> tuple[Expr, Expr]:
        """The number of the strip at hand, and how many there are in this call."""
        number, count = expr.position(affine(0)), expr.position(affine(1))
        for axis, most in strips.items():
            step, ends = (
                self.registers.steps[axis],
                (live(self.nest.axes[axis].extent), self.tiling.share(axis)),
            )
            own = expr.apply("min", expr.apply("min", *((end + (step - 1)) // step for end in ends)), most)
            number, count = number * own + self._inside(axis, self.machine.pack_level) // step, count * own
        return number, count

    def _inside(self, axis: int, level: int) -> Affine:
        return affine(self.nest.axes[axis]) - self.tiling.origin(axis, range(level + 1))

    def _to_next_tile(self, level: int, axes: frozenset[Iter]) -> dict[Iter, Affine]:
        """How far along each of ``axes`` the next tile of ``level`` lies that differs along them."""
        moves, carry = dict.fromkeys(axes, Affine()), affine(1)
        for above in range(level, 0, -1):
            for number in reversed(self.tiling.orders[above]):
                axis, at = self.nest.axes[number], self.tiling.coordinate(above, number)
                if axis in axes and at.extent > 1:
                    wraps = (affine(at) + carry) // at.extent
                    moves[axis] += (carry - wraps * at.extent) * self.tiling.sizes[above][number]
                    carry = wraps
        return moves

    def _streams(self, axes: frozenset[Iter]) -> dict[tuple[Tensor, Affine], tuple[int, bool]]:
        """What is touched anew at each point of ``axes``, with its first sweep, and whether that writes it."""
        nest = self.nest
        found: dict[tuple[Tensor, Affine], tuple[int, bool]] = {}
        for k, sweep in enumerate(nest.sweeps):
            nodes = walk.unguarded_nodes(sweep.expressions)
            read = [(x.tensor, x.affines[0]) for x in nodes if isinstance(x, Read)]
            written = [(s.target, s.address) for s in sweep.statements if s.reducer is None]
            for tensor, address in read + written:
                streams = address.is_linear and address.iters() == axes
                if streams and tensor not in nest.local and address.stride(self.lane) == 1:
                    found.setdefault((tensor, address), (k, (tensor, address) in written))
        return found

    def _line(self, tensor: Tensor) -> int:
        return max(1, self.machine.line // tensor.dtype.itemsize)

    def _lines(self, tensor: Tensor, address: Affine) -> list[Affine]:
        """An address in each line that a register tile touches."""
        offsets = [0]
        for axis, step in zip(self.nest.axes, self.registers.steps, strict=True):
            stride = 1 if axis == self.lane else address.stride(axis) or 0
            offsets = [at + k * stride for at in offsets for k in range(min(step, axis.extent))]
        firsts = {at // self._line(tensor): at for at in reversed(offsets)}
        return [address + at for at in sorted(firsts.values())]

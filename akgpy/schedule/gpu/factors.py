"""A product's factors in shared memory: one matrix per stage, with zeros beyond the edges.

Where neighbouring lanes read the same piece of different lines, the matrix is *swizzled*: each line's pieces
are rotated, so that those of eight lines lie in different banks.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine, Iter, Loaded, affine
from akgpy.ir.expr import Cast, Const, Expr, Guard, Read
from akgpy.schedule.gpu.accesses import access_width, places_of, run_length, steadied
from akgpy.schedule.gpu.grid import Grid
from akgpy.schedule.gpu.spread import Span, Spread, dealt
from akgpy.schedule.gpu.steps import VECTOR_BYTES, Place, Recorder, holds
from akgpy.schedule.gpu.sweeping import Sweeper, storing
from akgpy.tiling.crew import FactorTile

_NARROWEST_COPY = 4  # bytes, of an asynchronous one
_BANK_ROW = 8  # the pieces of 16 bytes that shared memory serves at once


def staged_factor(grid: Grid, number: int, value: Expr, stages: int) -> "StagedFactor":
    """One of the factors of the nest's own product."""
    mapping, axes = grid.mapping, grid.nest.axes
    tile = grid.crew.factor_tile(mapping.sweep.factors[number])
    (side,), (depth,) = mapping.columns if tile.is_right else mapping.rows, mapping.depth
    return StagedFactor(grid.rec, value, tile, axes[side], axes[depth], grid.spans, stages)


class StagedFactor:
    def __init__(
        self,
        rec: Recorder,
        value: Expr,
        tile: FactorTile,
        side: Iter,
        depth: Iter,
        spans: Mapping[Iter, Span],
        stages: int,
    ) -> None:
        self.rec, self.value, self.side, self.depth, self.spans, self.stages = (
            rec,
            value,
            side,
            depth,
            spans,
            stages,
        )
        self.is_right, self.along_depth, self.is_swizzled = tile.is_right, tile.along_depth, tile.is_swizzled
        self.lines, self.length, self.pitch = (
            int(tile.lines),
            int(tile.length),
            int(tile.pitch) // tile.itemsize,
        )
        self.stored = _inside_guards(value.args[0]) if tile.itemsize < value.dtype.itemsize else value
        self.shared = rec.shared(stages * int(tile.nbytes), self.stored.dtype)

    def place(self, stage: Affine, side: Affine, depth: Affine) -> Place:
        line, position = (side, depth) if self.along_depth else (depth, side)
        if self.is_swizzled:
            width = VECTOR_BYTES // self.stored.dtype.itemsize
            pieces = self.pitch // width
            turns = math.gcd(pieces, _BANK_ROW)
            piece = (position // width + line // (_BANK_ROW // turns) % turns) % pieces
            position = piece * width + position % width
        return Place(self.shared, (stage * (self.stages > 1) * self.lines + line) * self.pitch + position)

    def fill(self, stage: Affine, steps: Mapping[Iter, Affine]) -> None:
        """The copy is asynchronous if it changes no value and its pieces are aligned."""
        rec = self.rec
        position, line = rec.iterator(self.length), rec.iterator(self.lines)
        side, depth = map(affine, (line, position) if self.along_depth else (position, line))
        offsets = {self.side: side, self.depth: depth}
        spans = {axis: span._replace(origin=span.origin.replace(steps)) for axis, span in self.spans.items()}
        points = {axis: span.origin + offsets.get(axis, 0) for axis, span in spans.items()}
        inside = [limit for axis, offset in offsets.items() for limit in spans[axis].limits(offset)]
        value = expr.guard(inside, walk.substitute([self.stored], points)[0], expr.const(0, self.stored.dtype))
        to = self.place(stage, side, depth)
        sweep = storing(to, frozenset((position, line)), value)
        sources = [place for place in places_of(sweep) if place != to]
        run = run_length(sources or [to], position, self.length)
        spread = dealt(rec, (position, line), run)
        if not self._copied(spread, position, to, value):
            Sweeper(rec, spread).run(sweep)

    def _copied(self, spread: Spread, position: Iter, to: Place, value: Expr) -> bool:
        rec, run, tests = self.rec, spread.walks[position].run, list[Affine]()
        while isinstance(value, Guard) and _is_all_zeros(value.args[1]) and len(value.operands) == 2:
            tests, value = tests + list(value.affines), value.args[0]
        nbytes = run.extent * value.dtype.itemsize
        if not isinstance(value, Read) or nbytes < _NARROWEST_COPY:
            return False
        source = Place(value.tensor, value.affines[0]).at(spread.points)
        tests = [steadied(test.replace(spread.points), run) for test in tests]
        if access_width(source, run) < run.extent or any(run in test.iters() for test in tests):
            return False
        # The address is computed even where nothing is copied, but its subscripts must not be loaded there.
        source, start = Place(source.tensor, _loading_only_where(tests, source.address)), {run: Affine()}
        limits = [steadied(limit, run).replace(start) for limit in spread.limits(spread.walks)]
        with rec.unrolled([own.turn for own in spread.walks.values()][::-1]), rec.when(holds(limits)):
            rec.call(f"akg_copy<{nbytes}>", to.at(spread.points).at(start), source.at(start), holds(tests))
        return True


def _loading_only_where(constraints: Sequence[Affine], address: Affine) -> Affine:
    def guarded(atom: Loaded) -> Affine:
        return affine(replace(atom, value=expr.guard(constraints, atom.value, expr.const(0, atom.value.dtype))))

    return address.replace({}, guarded)


def _is_all_zeros(value: Expr) -> bool:
    return isinstance(value, Const) and not any(np.asarray(value.value).tobytes())


def _inside_guards(value: Expr) -> Expr:
    """A cast of padded values as padded casts, which may then undo the casts inside."""
    if not (isinstance(value, Cast) and isinstance(guard := value.args[0], Guard)):
        return value
    return expr.guard(guard.affines, *(_inside_guards(expr.cast(side, value.dtype)) for side in guard.args))

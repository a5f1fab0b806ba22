"""Emits one pass over one tile: its loops of register tiles, their edges, and the body."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tvm import tirx

from akgpy import mathlib
from akgpy.codegen.accumulators import Accumulators
from akgpy.codegen.builder import Tir, all_of, floor_divide, integer, stored_dtype
from akgpy.codegen.points import Frame, Points
from akgpy.codegen.vectors import Active
from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine, Iter
from akgpy.ir.expr import Expr, Read
from akgpy.ir.extents import is_open, live
from akgpy.schedule.passes import Accumulation, Loop, Pass, Store
from akgpy.tiling.problem import ceil_div


@dataclass(frozen=True, slots=True)
class _Span:
    """What the enclosing loops have left of an axis. Its size is ``most``, unless ``size`` says less."""

    start: Affine
    most: int
    size: Tir | None = None
    lanes: Active | None = None  # of the last vector of an open axis

    @property
    def length(self) -> Tir:
        return integer(self.most) if self.size is None else self.size


Spans = Mapping[Iter, _Span]


def emit_pass(frame: Frame, step: Pass) -> None:
    spans = {}
    for axis, bounds in step.room.items():
        size = (
            None
            if len(bounds) == 1
            else frame.builder.let(functools.reduce(tirx.Min, map(frame.scalar, bounds)))
        )
        spans[axis] = _Span(step.origins[axis], bounds[-1].constant, size)
    frame.lookahead = step.lookahead
    values = _expressions(step)
    if (switch := walk.switch_of(values)) is None:
        _Emitter(frame, _with_expressions(step, values)).level(0, spans)
        return
    is_set = Points(frame, {}, None, Active(1, 1)).value(*mathlib.expand([switch])).tir
    for holds, condition in ((True, is_set), (False, tirx.Not(is_set))):
        with frame.builder.when(condition):
            _Emitter(frame, _with_expressions(step, walk.switched(values, switch, holds=holds))).level(0, spans)


def _expressions(step: Pass) -> list[Expr]:
    stored = (x for store in step.stores for x in (store.value, expr.position(store.address)))
    return [*step.shared, *stored, *(x for how in step.accumulations for x in how.values)]


def _with_expressions(step: Pass, values: Sequence[Expr]) -> Pass:
    """The pass with these, and their mathematical functions spelled out in arithmetic."""
    new = iter(mathlib.expand(values))
    return replace(
        step,
        shared=tuple(next(new) for _ in step.shared),
        stores=tuple(
            replace(store, value=next(new), address=expr.as_index(next(new))) for store in step.stores
        ),
        accumulations=tuple(
            replace(how, values=tuple(next(new) for _ in how.values)) for how in step.accumulations
        ),
    )


class _Emitter:
    def __init__(self, frame: Frame, step: Pass) -> None:
        self.frame, self.builder, self.vectors, self.step = frame, frame.builder, frame.vectors, step
        self.accumulators: dict[int, Accumulators] = {}
        self.blocks: dict[Read | Store, Tir] = {}  # the registers of what is transposed
        self.in_block: Tir | None = None  # the counter of the loop over those registers

    def level(self, depth: int, spans: Spans) -> None:
        """The code from loop number ``depth`` inwards."""
        step = self.step
        self._prefetch(len(step.loops) - depth, spans)
        starting = [k for k, how in enumerate(step.accumulations) if how.depth == depth]
        for k in starting:
            copies = self._accumulator_copies(step.accumulations[k], spans)
            self.accumulators[k] = Accumulators(step.accumulations[k], copies, self._points(spans))
        if depth == len(step.loops):
            self._body(spans)
        elif step.across is not None and depth == len(step.loops) - 1:
            self._block(depth, spans, step.across)
        elif step.loops[depth].registers and is_open(step.loops[depth].axis):
            self._open_loop(depth, spans, step.loops[depth])
        elif step.loops[depth].registers:
            self._register_loop(depth, spans, step.loops[depth])
        else:
            self._cutting_loop(depth, spans, step.loops[depth])
        for k in starting:
            how = step.accumulations[k]
            unfinished = [
                axis
                for axis in sorted(how.reduced)
                if spans[axis].most < axis.extent or spans[axis].size is not None or is_open(axis)
            ]
            ends = [
                tirx.GE(
                    tirx.Add(self.frame.scalar(spans[axis].start), spans[axis].length),
                    self.frame.scalar(live(axis.extent)),
                )
                for axis in unfinished
            ]
            self.accumulators[k].flush(self._points(spans, step.lane not in how.reduced), all_of(ends))

    def _points(self, spans: Spans, with_lanes: bool = True) -> Points:
        corner = {axis: span.start for axis, span in spans.items()}
        if self.step.lane is None or not with_lanes:
            return Points(self.frame, corner, None, Active(1, 1))
        count = min(self.step.lanes, spans[self.step.lane].most)
        return Points(
            self.frame, corner, self.step.lane, spans[self.step.lane].lanes or Active(self.step.lanes, count)
        )

    def _copies(self, axis: Iter, size: int) -> range:
        return range(0, size, self.step.lanes if axis == self.step.lane else 1)

    def _accumulator_copies(self, how: Accumulation, spans: Spans) -> dict[Iter, range]:
        """Each result has its own. So has each copy of a loop inside, lest an update wait for the last."""
        inner = {loop.axis: loop.step for loop in self.step.loops[how.depth :]}
        return {
            axis: self._copies(axis, min(span.most, inner.get(axis, span.most)))
            for axis, span in spans.items()
            if axis in inner or axis not in how.reduced
        }

    def _cutting_loop(self, depth: int, spans: Spans, loop: Loop) -> None:
        span = spans[loop.axis]
        count = floor_divide(tirx.Add(span.length, integer(loop.step - 1)), loop.step, signed=False)
        with self.builder.loop(count) as counter:
            start = span.start + self.frame.counter(counter, ceil_div(span.most, loop.step)) * loop.step
            size = None
            if span.size is not None or span.most % loop.step:
                left = tirx.Sub(span.length, tirx.Mul(counter, integer(loop.step)))
                size = self.builder.let(tirx.Min(left, integer(loop.step)))
            self.level(depth + 1, {**spans, loop.axis: _Span(start, loop.step, size)})

    def _register_loop(self, depth: int, spans: Spans, loop: Loop) -> None:
        """Whole steps, then the edge. Tiles are multiples of the step, so only the axis's end has one."""
        span, step = spans[loop.axis], loop.step
        most, edge = span.most // step, (span.most if span.size is None else loop.axis.extent) % step
        count = integer(most) if span.size is None else floor_divide(span.size, step, signed=False)
        if most == 1 and span.size is None:
            self.level(depth + 1, {**spans, loop.axis: _Span(span.start, step)})
        elif most:
            with self.builder.loop(count) as counter:
                start = span.start + self.frame.counter(counter, most) * step
                self.level(depth + 1, {**spans, loop.axis: _Span(start, step)})
        if edge and span.size is None:
            self.level(depth + 1, {**spans, loop.axis: _Span(span.start + most * step, edge)})
        elif edge:
            with self.builder.when(tirx.LT(tirx.Mul(count, integer(step)), span.size)):
                start = span.start + self.frame.counter(self.builder.let(count), most + 1) * step
                self.level(depth + 1, {**spans, loop.axis: _Span(start, edge)})

    def _open_loop(self, depth: int, spans: Spans, loop: Loop) -> None:
        """Whole steps, then single ones: of vectors, the last has a mask. A contraction halves its steps."""
        span, lanes = spans[loop.axis], self.step.lanes if loop.axis == self.step.lane else 1
        halves = [] if self.step.interleaved or lanes > 1 else range((loop.step - 1).bit_length() - 1, 0, -1)
        start, left, most = span.start, span.length, span.most
        for step in dict.fromkeys([loop.step, *(1 << k for k in halves), lanes]):
            if step > most:
                continue
            count = self.builder.let(floor_divide(left, step, signed=False))
            with self.builder.loop(count) as counter:
                at = start + self.frame.counter(counter, most // step) * step
                self.level(depth + 1, {**spans, loop.axis: _Span(at, step)})
            start += self.frame.counter(count, most // step + 1) * step
            left, most = self.builder.let(tirx.Sub(left, tirx.Mul(count, integer(step)))), step - 1
        if lanes > 1:
            with self.builder.when(tirx.GT(left, integer(0))):
                end = _Span(start, lanes, left, self.vectors.open_end(lanes, left))
                self.level(depth + 1, {**spans, loop.axis: end})

    def _block(self, depth: int, spans: Spans, across: Iter) -> None:
        """The loop along ``across`` within a register tile, between the transposes in and out."""
        points, width, lanes = self._points(spans), spans[across].most, self.step.lanes
        assert self.step.lane is not None
        lane = self.step.lane

        def is_crossed(address: Affine) -> bool:
            is_strided = address.stride(lane) not in (0, 1, -1, None) and points.active.count > 1
            return is_strided and points.active.left is None and address.stride(across) == 1

        reads = [
            x
            for x in walk.unguarded_nodes(_expressions(self.step))
            if isinstance(x, Read) and is_crossed(x.affines[0])
        ]
        stores = [store for store in self.step.stores if is_crossed(store.address)]
        self.blocks = {read: self.builder.registers(read.dtype, lanes, width) for read in reads}
        self.blocks |= {store: self.builder.registers(store.buffer.dtype, lanes, width) for store in stores}
        for read in reads:
            run = points.run(read.affines[0], read.tensor)
            assert run is not None
            block = self.vectors.load_block(
                self.frame.buffers[read.tensor], read.dtype, *run, width, points.active
            )
            for k, vector in enumerate(block):
                self.vectors.put(self.blocks[read], integer(k), vector, lanes)
        with self.builder.loop(integer(width)) as self.in_block:
            start = spans[across].start + self.frame.counter(self.in_block, width)
            self.level(depth + 1, {**spans, across: _Span(start, 1)})
        for store in stores:
            run, stored = points.run(store.address, store.buffer), stored_dtype(store.buffer.dtype)
            assert run is not None
            block = [self.vectors.get(self.blocks[store], integer(k), stored, lanes) for k in range(width)]
            self.vectors.store_block(self.frame.buffers[store.buffer], block, *run, points.active)

    def _body(self, spans: Spans) -> None:
        step, points = self.step, self._points(spans)
        unrolled = {
            axis: steps for axis, span in spans.items() if len(steps := self._copies(axis, span.most)) > 1
        }
        copies = []
        for place in itertools.product(*unrolled.values()):
            offsets = dict(zip(unrolled, place, strict=True))
            left = 1 if step.lane is None else spans[step.lane].most - offsets.get(step.lane, 0)
            copies.append((offsets, min(step.lanes, left)))
        if step.interleaved:
            stored = [*step.shared, *(store.value for store in step.stores)]
            summed = [x for how in step.accumulations for x in how.values]
            points.interleave(stored + summed, copies)
        for offsets, count in copies:
            points.move(offsets, count)
            for read, registers in self.blocks.items():
                if isinstance(read, Read):
                    points.supply(read, self.vectors.get(registers, self.in_block, read.dtype, step.lanes))
            for value in step.shared:
                points.value(value)
            values = [points.value(store.value) for store in step.stores]
            for accumulators in self.accumulators.values():
                accumulators.update(points, offsets)
            for store, x in zip(step.stores, values, strict=True):
                if store.combiner is not None:
                    x = points.math.apply(store.combiner, points.load(store.buffer, store.address), x)
                if store in self.blocks:
                    self.vectors.put(self.blocks[store], self.in_block, x, step.lanes)
                else:
                    points.store(store.buffer, store.address, x)

    def _prefetch(self, outside: int, spans: Spans) -> None:
        points = self._points(spans, with_lanes=False)
        for ahead in (ahead for ahead in self.step.prefetches if ahead.outside == outside):
            run = points.run(ahead.address, ahead.buffer)
            assert run is not None
            at = run[0] if ahead.further is None else tirx.Add(run[0], points.value(ahead.further).tir)
            buffer = self.frame.buffers[ahead.buffer]
            self.vectors.prefetch(buffer, at, writes=ahead.writes, nearest=ahead.nearest)

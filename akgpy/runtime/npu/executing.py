"""Runs a nest's instructions on bytes: core after core, each in the order of its program.

That is one of the orders that the pipes may take. Vector clocks show that all others give the same result:
two accesses to the same bytes, one of them a write, must be joined by a chain of flags.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from akgpy.ir.dtypes import Array
from akgpy.ir.expr import Const
from akgpy.ir.graph import Tensor, row_major
from akgpy.ir.primitives import PRIMITIVES
from akgpy.runtime.npu.chip import Chip
from akgpy.runtime.npu.memories import Actor, Bytes, RefusalError, Scratchpad, Shared
from akgpy.runtime.npu.stream import Fault, Issued, Stream, fault, filled, reach, span
from akgpy.schedule.locations import Location
from akgpy.schedule.npu.instructions import Compute, Copy, Matrix, Multiply, Ramp, Signal, Window, buffers


def execute(stream: Stream, chip: Chip, places: Mapping[Tensor, Location], arguments: Sequence[Bytes]) -> None:
    nest = _Nest(stream, chip, places, arguments)
    with np.errstate(all="ignore"):
        for core in range(stream.code.core.extent):
            _Core(nest, core).run()
    for tensor in stream.code.tensors:
        shared = nest.shared.pop(places[tensor], None)
        at = (
            shared.torn_line([pipe.side for pipe in nest.pipes], tensor.dtype.itemsize, chip.line)
            if shared
            else None
        )
        if at is not None:
            name = next(buffer.name for buffer in stream.code.buffers if buffer.tensor is tensor)
            raise Fault(f"shared line: two cores write into the {chip.line} bytes from byte {at} of {name}")


class _Nest:
    def __init__(
        self, stream: Stream, chip: Chip, places: Mapping[Tensor, Location], arguments: Sequence[Bytes]
    ) -> None:
        code = stream.code
        self.stream, self.places, self.arguments, self.capacities = (
            stream,
            places,
            arguments,
            chip.capacities(code),
        )
        self.pipes = {pipe: k for k, pipe in enumerate(dict.fromkeys(x.pipe for x in code.instructions))}
        self.names = list(map(str, self.pipes))
        used = [buffers(x) for x in code.instructions if not isinstance(x, Signal)]
        read = {places[x.tensor] for own in used for x in own[1:] if x.tensor}
        self.shared = {
            places[t]: Shared(t.size, code.core.extent, len(self.pipes), is_read=places[t] in read)
            for t in {own[0].tensor for own in used if own[0].tensor}
        }


def _ramp(start: int, steps: Sequence[int], shape: Sequence[int]) -> Array:
    total = np.full([1] * len(shape), start, np.int64)
    for k, step in enumerate(steps):
        if step:
            total = total + step * np.arange(shape[k]).reshape(-1, *[1] * (len(shape) - k - 1))
    return total


def _offsets(x: Window, address: int, shape: Sequence[int], index: Array | None) -> Array:
    return np.broadcast_to(
        _ramp(address // x.dtype.itemsize, x.strides, shape) + (0 if index is None else index), shape
    )


class _Core:
    def __init__(self, nest: _Nest, number: int) -> None:
        self.nest, self.number = nest, number
        self.scratchpads: dict[tuple[str, int], Scratchpad] = {}
        self.actor = Actor(number, 0, (), ())

    def run(self) -> None:
        nest, code = self.nest, self.nest.stream.code
        clocks = [[0] * len(nest.pipes) for _ in nest.pipes]
        flags: dict[int, deque[list[int]]] = defaultdict(deque)
        for row in nest.stream.of_core(self.number).tolist():
            instruction = code.instructions[row[0]]
            pipe = nest.pipes[instruction.pipe]
            try:
                if not isinstance(instruction, Signal):
                    clocks[pipe][pipe] += 1
                    self.actor = Actor(self.number, pipe, clocks[pipe], nest.names)
                    self._work(instruction, Issued.of(instruction, row))
                elif not instruction.waits:
                    flags[instruction.flag.number].append(clocks[pipe].copy())
                elif flags[instruction.flag.number]:
                    clocks[pipe] = list(map(max, clocks[pipe], flags[instruction.flag.number].popleft()))
                else:
                    raise RefusalError("missing flag: nothing has set the flag that it waits for")
            except RefusalError as cause:
                raise fault(f"{cause} (core {self.number})", instruction, code) from None
        for number in (number for number, sets in flags.items() if sets):
            raise Fault(f"missing flag: core {self.number} ends with no wait for flag {number}")

    def _work(self, work: Copy | Compute | Multiply, issued: Issued) -> None:
        if isinstance(work, Copy):
            self._copy(work, issued)
        elif isinstance(work, Compute):
            self._compute(work, issued)
        else:
            self._multiply(work, issued)

    # Operands

    def _scratchpad(self, x: Window | Matrix, address: int, shape: Sequence[int], *, writes: bool) -> Bytes:
        if (key := (x.buffer.memory, x.buffer.side)) not in self.scratchpads:
            self.scratchpads[key] = Scratchpad(self.nest.capacities[x.buffer.memory])
        low, high = span(x, address, shape)
        self.scratchpads[key].touch(low, high, self.actor, writes=writes)
        return self.scratchpads[key].bytes

    def _window(self, x: Window, address: int, shape: Sequence[int], *, writes: bool = False) -> Array:
        if x.buffer.tensor is None:
            memory = self._scratchpad(x, address, shape, writes=writes)
            return memory.view(address, x.dtype, shape, x.strides, writes=writes)
        place = self.nest.places[x.buffer.tensor]
        if shared := self.nest.shared.get(place):
            start, steps = address // x.dtype.itemsize * 8, [8 * stride for stride in x.strides]
            shared.touch(
                lambda all_: (np.ndarray(shape, np.int64, all_, start, steps), ...), self.actor, writes=writes
            )
        return self.nest.arguments[place.argument].view(
            place.offset + address, x.dtype, shape, x.strides, writes=writes
        )

    def _elements(self, x: Window, offsets: Array, *, writes: bool) -> Array:
        """A whole tensor, of which the elements at ``offsets`` are accessed. They must have been written."""
        tensor = x.buffer.tensor
        assert tensor is not None
        if offsets.size and not 0 <= offsets.min() <= offsets.max() < tensor.size:
            raise RefusalError(f"overflow: it leaves the {tensor.nbytes} bytes of {x.buffer.name}")
        place = self.nest.places[tensor]
        memory = self.nest.arguments[place.argument]
        if shared := self.nest.shared.get(place):
            shared.touch(lambda all_: (all_, offsets), self.actor, writes=writes)
        if memory.written is not None and not memory.written[place.offset + offsets * x.dtype.itemsize].all():
            raise RefusalError("unwritten: it reads bytes that nothing has written")
        return np.ndarray((tensor.size,), x.dtype, memory.data, place.offset)

    def _blocks(self, x: Matrix, address: int, sides: Sequence[int], *, writes: bool) -> Array:
        (high, wide), (_, rows, columns) = x.block, x.shape
        shape = sides[0], -(-sides[1] // high), high, -(-sides[2] // wide), wide
        strides = rows * columns, columns * high, wide, high * wide, 1
        return self._scratchpad(x, address, (), writes=writes).view(
            address, x.dtype, shape, strides, writes=writes
        )

    def _matrix(self, x: Matrix, address: int, sides: Sequence[int]) -> Array:
        blocks = self._blocks(x, address, sides, writes=False)
        return np.ascontiguousarray(blocks).reshape(len(blocks), blocks.shape[1] * blocks.shape[2], -1)

    def _put_matrix(self, x: Matrix, address: int, values: Array) -> None:
        blocks = self._blocks(x, address, values.shape, writes=True)
        blocks[...] = values.reshape(blocks.shape)

    @staticmethod
    def _points(x: Matrix, numbers: Sequence[int], shape: Sequence[int], values: Array) -> Array:
        """Where the points of a copy lie in a matrix's ``values``."""
        strides = [step * values.itemsize for step in row_major(values.shape)]
        start, steps = np.dot(strides, numbers[1:]), np.dot(strides, [ramp.steps for ramp in x.places])
        return np.ndarray(shape, values.dtype, values.view(np.uint8), start, steps.tolist())

    # Instructions

    def _copy(self, copy: Copy, issued: Issued) -> None:
        shape, (to, _, *others), target = issued.shape, issued.numbers, copy.target
        inside: Any = True
        for bound, (start,) in zip(copy.bounds, others, strict=False):
            low, high = reach(start, bound.steps, shape)
            if high < 0 and copy.keeps:
                return
            if low < 0:
                inside = inside & (_ramp(start, bound.steps, shape) >= 0)
        index = self._window(copy.index, others[-1][0], shape) if copy.index else None
        values = self._source(copy, issued, inside, index)
        if isinstance(target, Matrix):
            padded = np.zeros(filled(target, to, shape), target.dtype)
            self._points(target, to, shape, padded)[...] = values
            self._put_matrix(target, to[0], padded)
        elif copy.is_ordered:
            wanted = _offsets(target, to[0], shape, index).ravel()
            elements = self._elements(target, wanted, writes=True)
            if copy.combiner:
                combine: Any = PRIMITIVES[copy.combiner].evaluate
                combine.at(elements, wanted, values.ravel())
            else:
                elements[wanted] = values.ravel()
        else:
            if copy.keeps:
                values = np.where(inside, values, self._window(target, to[0], shape))
            self._window(target, to[0], shape, writes=True)[...] = values

    def _source(self, copy: Copy, issued: Issued, inside: Any, index: Array | None) -> Array:
        """The value for each point of a copy."""
        source, shape, at = copy.source, issued.shape, issued.numbers[1]
        if isinstance(source, Matrix):
            return self._points(source, at, shape, self._matrix(source, at[0], filled(source, at, shape)))
        fill = np.zeros((), source.dtype) if copy.fill is None else copy.fill.value
        if source.buffer.tensor is None or (index is None and inside is True):
            if source.buffer.tensor and copy.bounds:  # the rules left its ends unchecked
                ends = reach(at[0] // source.dtype.itemsize, source.strides, shape)
                self._elements(source, np.array(ends), writes=False)
            values = self._window(source, at[0], shape)
            return values if inside is True else np.where(inside, values, fill)
        wanted, values = _offsets(source, at[0], shape, index), np.full(shape, fill, source.dtype)
        if index is not None:
            inside = inside & (wanted >= 0) & (wanted < source.buffer.tensor.size)
        inside = np.broadcast_to(inside, shape)
        values[inside] = self._elements(source, wanted[inside], writes=False)[wanted[inside]]
        return values

    def _multiply(self, work: Multiply, issued: Issued) -> None:
        (layers, rows, columns, depth), ((to,), (left,), (right,), (earlier,)) = issued
        sums = self._matrix(work.left, left, (layers, rows, depth)).astype(work.target.dtype)
        sums = sums @ self._matrix(work.right, right, (layers, depth, columns)).astype(sums.dtype)
        if earlier:
            sums += self._matrix(work.target, to, (layers, rows, columns))
        self._put_matrix(work.target, to, sums)

    def _compute(self, work: Compute, issued: Issued) -> None:
        shape, values = issued.shape, list[Any]()
        for source, numbers in zip(work.sources, issued.numbers[1:], strict=True):
            if isinstance(source, Const):
                values.append(np.asarray(source.value))
            elif isinstance(source, Ramp):
                values.append(_ramp(numbers[0], source.steps, shape))
            else:
                values.append(self._window(source, numbers[0], shape))
        if work.folds:
            terms = np.broadcast_to(values[0] * values[1] if values[1:] else values[0], shape)
            shape = [1 if k in work.folds else size for k, size in enumerate(shape)]
            rows = np.moveaxis(terms, work.folds, range(-len(work.folds), 0)).reshape(*shape, -1)
            combine: Any = PRIMITIVES[work.operation].evaluate
            result = combine.reduce(np.ascontiguousarray(rows), -1, dtype=rows.dtype)  # a sum goes in pairs
        elif work.operation == "bitcast":
            result = values[0].view(work.target.dtype)
        else:
            result = (_OTHERS.get(work.operation) or PRIMITIVES[work.operation].evaluate)(*values)
        self._window(work.target, issued.numbers[0][0], shape, writes=True)[...] = result


_OTHERS: dict[str, Callable[..., Any]] = dict.fromkeys(("copy", "shuffle", "cast", "iota"), np.asarray)
_OTHERS["select"] = np.where

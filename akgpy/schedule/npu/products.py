"""A product on a matrix unit, and the ways of its results: straight out, or through the vector unit.

Each of layers, rows, columns and depth is a group of the nest's axes, flattened in the sizes of the inner
tile. So the copy that makes blocks also spreads out a convolution's windows, and pads them.
"""

import math
from collections.abc import Callable, Sequence

from akgpy.fusion.piped.operations import Factor
from akgpy.fusion.piped.slots import plain_store
from akgpy.ir.affine import Affine, Iter, affine, dot
from akgpy.ir.graph import Tensor, row_major
from akgpy.ir.statements import buffer
from akgpy.schedule.npu.core import Core
from akgpy.schedule.npu.frames import Frame, tiles
from akgpy.schedule.npu.instructions import Buffer, Copy, Matrix, Multiply, Pipe, Ramp, Window
from akgpy.schedule.npu.vectors import Vectors
from akgpy.schedule.npu.windows import Held, footprint, pitches
from akgpy.tiling.piped.code import dense
from akgpy.tiling.problem import ceil_div, round_up

_LEFT, _RIGHT, _SUMS = (0, 1, 3), (0, 3, 2), (0, 1, 2)  # the groups along the sides of each


class Product:
    def __init__(self, core: Core, number: Iter) -> None:
        """``number`` is the core's."""
        mapping = core.mapping
        self.core, self.rec, self.routes, self.number = core, core.rec, core.routes, number
        self.home, self.unit = mapping.engine.home, mapping.engine.unit
        self.kept, self.reduced = mapping.order_of(mapping.kept), mapping.order_of(mapping.reduced)
        self.outer = tuple(map(min, core.nest.tiles.tile.values(), mapping.problem.extents))
        self.inner = tuple(map(min, core.piping.inner, self.outer))
        self.groups = [
            mapping.order_of(x) for x in (mapping.batch, mapping.rows, mapping.columns, mapping.depth)
        ]
        self.steps = {
            axis: step
            for group in self.groups
            for axis, step in zip(group, row_major([self.inner[axis] for axis in group]), strict=True)
        }
        self.padded = [
            round_up(math.prod(self.inner[axis] for axis in group), size)
            for group, size in zip(self.groups, (1, *self.unit.shape), strict=True)
        ]
        ((self.sums,),) = core.program.states.values()

    def tile(self, frame: Frame, partial: tuple[Tensor, Affine] | None) -> None:
        """For a tile of the results. They go to ``partial`` as they are, if that is given."""
        counts = [ceil_div(self.outer[axis], self.inner[axis]) for axis in self.kept]
        each = round_up(math.prod(self.padded[:3]) * self.sums.dtype.itemsize, self.home.alignment)
        rotates = self.core.piping.result_buffers > 1
        if all(self.outer[axis] >= frame.most[axis] for axis in self.reduced):
            staged = self._loaded(frame)
            with tiles(self.rec, frame, self.kept, self.inner) as part:
                sums = self._matrix(self.rec.buffer("sums", self.home.name, each, rotates=rotates), _SUMS)
                self._multiply(sums, staged, part, frame)
                self._leave(sums, part, partial)
            return

        waiting = self.rec.buffer("sums", self.home.name, each * math.prod(counts), rotates=rotates)

        def sums_of(part: Frame) -> Matrix:
            digits = [(part.origin[axis] - frame.origin[axis]) // self.inner[axis] for axis in self.kept]
            return self._matrix(waiting, _SUMS)._replace(offset=dot(digits, row_major(counts)) * each)

        with tiles(self.rec, frame, self.reduced, self.outer) as step:
            staged = self._loaded(step)
            with tiles(self.rec, step, self.kept, self.inner) as part:
                self._multiply(sums_of(part), staged, part, frame)
        with tiles(self.rec, frame, self.kept, self.inner) as part:
            self._leave(sums_of(part), part, partial)

    def _loaded(self, frame: Frame) -> list[Held]:
        pairs = zip(self.core.program.factors, self.routes.factors, strict=True)
        return [self.core.load(factor.load, frame, route[:-1]) for factor, route in pairs]

    def _matrix(self, place: Buffer, sides: Sequence[int]) -> Matrix:
        dtype = self.sums.dtype if sides == _SUMS else self.core.program.factors[0].load.value.dtype
        layers, rows, columns = (self.padded[side] for side in sides)
        high, wide = (self.unit.shape[side - 1] for side in sides[1:])
        return Matrix(place, dtype, Affine(), (layers, rows, columns), (high, wide))

    def _places(self, sides: Sequence[int], axes: Sequence[int], start: Sequence[Affine]) -> tuple[Ramp, ...]:
        """Of a copy over ``axes``, whose first point lies at ``start`` in the inner tile."""
        return tuple(
            Ramp(
                dot((start[axis] for axis in own), (self.steps[axis] for axis in own)),
                tuple(self.steps[axis] * (axis in own) for axis in axes),
            )
            for own in (self.groups[side] for side in sides)
        )

    def _blocks(self, factor: Factor, held: Held, part: Frame, sides: Sequence[int], memory: str) -> Matrix:
        axes, every = [axis for side in sides for axis in self.groups[side]], self.core.nest.axes
        nbytes = math.prod(self.padded[side] for side in sides) * held.dtype.itemsize
        place = self.rec.buffer(f"{held.layout.names[0]}_blocks", memory, nbytes, rotates=True)
        matrix = self._matrix(place, sides)
        self.rec.emit(
            Copy(
                self.core.pipe(held.buffer.memory, memory),
                tuple(part.sizes[axis] for axis in axes),
                matrix._replace(places=self._places(sides, axes, [Affine()] * len(every))),
                held.over(axes, part),
                tuple(
                    Ramp(part.start_of(c, every), tuple(c.coefficient(every[a]) for a in axes))
                    for c in factor.padding
                ),
                factor.fill,
            )
        )
        return matrix

    def _multiply(self, sums: Matrix, staged: Sequence[Held], frame: Frame, whole: Frame) -> None:
        with tiles(self.rec, frame, self.reduced, self.inner) as part:
            left, right = (
                self._blocks(factor, held, part, sides, route[-1])
                for factor, held, sides, route in zip(
                    self.core.program.factors, staged, (_LEFT, _RIGHT), self.routes.factors, strict=True
                )
            )
            shape = [
                dot([part.sizes[a] - 1 for a in group], [self.steps[a] for a in group], 1)
                for group in self.groups
            ]
            earlier = sum((part.origin[axis] - whole.origin[axis] for axis in self.reduced), Affine())
            self.rec.emit(
                Multiply(
                    Pipe(self.core.mapping.engine.label), tuple(shape), sums, left, right, Ramp(earlier, ())
                )
            )

    def _drain(self, sums: Matrix, frame: Frame, part: Frame, target: Window) -> None:
        start = [own - first for own, first in zip(part.origin, frame.origin, strict=True)]
        source = sums._replace(places=self._places(_SUMS, self.kept, start))
        pipe = self.core.pipe(self.home.name, target.buffer.memory)
        self.rec.emit(Copy(pipe, tuple(part.sizes[axis] for axis in self.kept), target, source))

    def _drained(self, sums: Matrix, frame: Frame, part: Frame, route: Sequence[str]) -> Held:
        held = self.core.held(self.sums.layout, self.sums.dtype, route[1], part)
        self._drain(sums, frame, part, held.over(self.kept))
        return self.core.relay(held, route[1:])

    def _to_main(self, sums: Matrix, frame: Frame, target: Callable[[Frame], Window]) -> None:
        routes = self.routes
        if routes.has_direct_drain:
            self._drain(sums, frame, frame, target(frame))
            return
        route = [*routes.results, *routes.outward[1:]]
        route = route[: route.index(routes.main)]
        with tiles(self.rec, frame, self.kept, self.core.piping.side) as part:
            held = self._drained(sums, frame, part, route)
            shape = tuple(part.sizes[axis] for axis in self.kept)
            self.rec.emit(
                Copy(self.core.pipe(route[-1], routes.main), shape, target(part), held.over(self.kept))
            )

    def _leave(self, sums: Matrix, frame: Frame, partial: tuple[Tensor, Affine] | None) -> None:
        if self.routes.is_direct and not partial:
            store = plain_store(self.core.program)
            assert store is not None
            partial = store.tensor, store.address
        if partial:
            self._to_main(sums, frame, lambda part: self.core.linear(*partial, part, self.kept))
        elif self.routes.sides:
            self._hand_over(sums, frame)
        else:
            vectors = Vectors(self.core)
            with tiles(self.rec, frame, self.kept, self.core.piping.side) as part:
                vectors.held[self.sums] = self._drained(sums, frame, part, self.routes.results)
                vectors.run(self.core.program.after, part)

    def _hand_over(self, sums: Matrix, frame: Frame) -> None:
        """The sums wait in main memory, in a buffer of this core's, and its vector cores each take a part."""
        layout, dtype, line = (
            dense(self.kept, self.sums.dtype.itemsize),
            self.sums.dtype,
            self.core.mapping.machine.line,
        )
        steps, nbytes = pitches(layout, frame.most, line)
        size, turn = round_up(nbytes, math.lcm(line, dtype.itemsize)) // dtype.itemsize, self.rec.turn()
        own = size * (turn.extent if turn else 1)
        exchange = buffer(own * self.number.extent, dtype)
        ring = Buffer("exchange", self.routes.main, 0, size * dtype.itemsize, turn, tensor=exchange)
        waiting = Held(ring, dtype, layout, steps, frame, affine(self.number) * own)
        self._to_main(sums, frame, lambda part: waiting.over(self.kept, part))

        route = self.routes.results[self.routes.results.index(self.routes.main) :]
        axis, share = self._side_share()
        for side, start in enumerate(range(0, frame.most[axis], share), 1):
            vectors, rest = Vectors(self.core, side), frame.sizes[axis] - start
            with self.rec.loop("has_part", self.rec.let("parts", [affine(1), rest]) if start else affine(1)):
                own_frame = frame.part(self.rec, axis, affine(start), share)
                with tiles(self.rec, own_frame, self.kept, self.core.piping.side) as part:
                    held = self.core.held(self.sums.layout, dtype, route[1], part, side)
                    pipe = self.core.pipe(route[0], route[1], side)
                    shape = footprint(layout, part)
                    self.rec.emit(Copy(pipe, shape, held.over(self.kept), waiting.over(self.kept, part)))
                    vectors.held[self.sums] = self.core.relay(held, route[1:], side)
                    vectors.run(self.core.program.after, part)

    def _side_share(self) -> tuple[int, int]:
        """An axis, and how much of it each vector core takes, such that no two write one line."""
        grains, extents = self.core.mapping.grains, self.core.nest.problem.extents
        for axis in self.kept:
            unit = grains[axis]
            if unit and all(
                size % unit == 0 or size >= extents[axis] for size in (self.outer[axis], self.inner[axis])
            ):
                share = round_up(ceil_div(self.inner[axis], self.routes.sides), unit)
                if share < self.inner[axis]:
                    return axis, share
        return self.kept[0], self.inner[self.kept[0]]

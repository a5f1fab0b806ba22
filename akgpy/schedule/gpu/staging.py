"""Operands that pass through shared memory: those that lie across the lanes, and overlapping windows."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from akgpy.fusion.sweeps import Sweep
from akgpy.ir.affine import Affine, Iter, affine, dot
from akgpy.ir.graph import Tensor
from akgpy.poly.footprints import tile_footprint
from akgpy.schedule.gpu.accesses import places_of, run_length
from akgpy.schedule.gpu.grid import Grid
from akgpy.schedule.gpu.spread import dealt
from akgpy.schedule.gpu.steps import VECTOR_BYTES, Place
from akgpy.schedule.gpu.sweeping import Sweeper, storing
from akgpy.tiling.footprints import Operand
from akgpy.tiling.problem import round_up


class _Tile:
    """A box of one tensor in shared memory. Its rows are padded where the solver planned so."""

    def __init__(self, grid: Grid, operand: Operand, tensor: Tensor, padding: int) -> None:
        self.grid, self.operand = grid, operand
        self.holds: tuple[Place, frozenset[Iter]] | None = None
        axes, outer = grid.nest.axes, grid.crew.outer
        terms = [[(k, axes[axis]) for k, axis in dim.terms] for dim in operand.dims]
        self.sides = tile_footprint(terms, {axis: span.size for axis, span in grid.spans.items()})
        row = (round_up(self.sides[0] * operand.itemsize, VECTOR_BYTES) + padding) // operand.itemsize
        self.pitches = [1] + [row * math.prod(self.sides[1:k]) for k in range(1, len(self.sides))]
        nbytes = operand.packed_bytes(outer, VECTOR_BYTES, padding) // (len(operand.names) * operand.copies)
        self.shared = grid.rec.shared(int(nbytes), tensor.dtype)

    def _forwards(self, axis: Iter, offset: Affine) -> Affine:
        """Addresses rise through the box, also along an axis that runs backwards through the tensor."""
        is_reversed = (self.operand.strides[axis.number] or 0) < 0
        return self.grid.spans[axis].size - 1 - offset if is_reversed else offset

    def place(self, offsets: dict[Iter, Affine]) -> Place:
        axes = self.grid.nest.axes
        position = [
            sum((self._forwards(axes[a], offsets[axes[a]]) * k for k, a in dim.terms), Affine())
            for dim in self.operand.dims
        ]
        return Place(self.shared, dot(position, self.pitches))

    def _joined(self) -> tuple[list[Affine], list[Iter]]:
        """A point of the box, over axes of which the first takes all that is contiguous in the tensor."""
        dims, count = self.operand.dims, 1
        while count < len(dims) and dims[count].stride == dims[count - 1].stride * self.sides[count - 1]:
            count += 1
        axes = [self.grid.rec.iterator(side) for side in (math.prod(self.sides[:count]), *self.sides[count:])]
        digits = [affine(axes[0]) // math.prod(self.sides[:k]) for k in range(count)]
        point = [digit % side for digit, side in zip(digits[:-1], self.sides, strict=False)]
        return [*point, digits[-1], *map(affine, axes[1:])], axes

    def copy(self, place: Place, *, inwards: bool) -> None:
        grid, operand, rec = self.grid, self.operand, self.grid.rec
        sides, axes = self._joined()
        corner = place.at(
            {axis: span.origin + self._forwards(axis, Affine()) for axis, span in grid.spans.items()}
        )
        strides = (dim.stride // operand.itemsize for dim in operand.dims)
        far = Place(place.tensor, corner.address + dot(sides, strides))
        near = Place(self.shared, dot(sides, self.pitches))
        limits: list[Affine] = []
        for dim, side, size in zip(operand.dims, sides, self.sides, strict=True):
            axis = grid.nest.axes[dim.terms[0][1]]
            if len(dim.terms) == 1 and size != axis.extent:
                limits += grid.spans[axis].limits(self._forwards(axis, side))
        low, high = place.address.bounds()
        if operand.is_windowed or low < 0 or high >= place.tensor.size:
            limits += [far.address, place.tensor.size - 1 - far.address]
        spread = dealt(rec, axes, run_length([far], axes[0], VECTOR_BYTES))
        to, source = (near, far) if inwards else (far, near)
        limits = [limit for limit in limits if limit.bounds()[0] < 0]
        Sweeper(rec, spread).run(storing(to, frozenset(axes), source.value), only=limits)


class Stage:
    def __init__(self, grid: Grid) -> None:
        self.grid, self._is_used = grid, False
        tensors = {name: tensor for tensor, name in grid.nest.names.items()}
        self._tiles = {
            (tensors[name], x.strides): [
                _Tile(grid, x, tensors[name], grid.crew.staged_padding(x, crossed)) for _ in range(x.copies)
            ]
            for x, _, staged, crossed in grid.mapping.flows
            if staged
            for name in x.names
        }

    def _key(self, place: Place) -> tuple[Tensor, tuple[int | None, ...]]:
        return place.tensor, tuple(place.address.stride(axis) for axis in self.grid.nest.axes)

    def passes(self, place: Place) -> bool:
        return self._key(place) in self._tiles

    def forget(self) -> None:
        """At the ends of a loop, in which each step may still be using the tiles when the next starts."""
        self._is_used = True
        for tile in (tile for tiles in self._tiles.values() for tile in tiles):
            tile.holds = None

    @contextmanager
    def around(self, sweep: Sweep, sweeper: Sweeper) -> Iterator[None]:
        """Fetches what the sweep reads before it runs, and sends what it writes after."""
        rec, tiles = self.grid.rec, self._assigned([x for x in places_of(sweep) if self.passes(x)])
        offsets = {axis: walk.offset for axis, walk in sweeper.spread.walks.items()}
        sweeper.residents |= {place.value: tile.place(offsets) for place, tile in tiles.items()}
        written = {place: tile for place, tile in tiles.items() if tile.operand.written}
        missing = {x: tile for x, tile in tiles.items() if x not in written and tile.holds != (x, sweep.axes)}
        if self._is_used and (missing or written):
            rec.barrier()
        self._is_used |= bool(tiles)
        for place, tile in missing.items():
            tile.copy(place, inwards=True)
            tile.holds = place, sweep.axes
        if missing:
            rec.barrier()
        yield
        if written:
            rec.barrier()
        for place, tile in written.items():
            tile.copy(place, inwards=False)

    def _assigned(self, places: Sequence[Place]) -> dict[Place, _Tile]:
        free = {key: iter(tiles) for key, tiles in self._tiles.items()}
        return {place: next(free[self._key(place)]) for place in places}

"""Steps through the chunks of a plan. All temporaries of a call lie in one block of the plan's size."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from akgpy import progress
from akgpy.chunks.route import Grid, Piece, Point, Route, Share, aligned
from akgpy.chunks.stores import InMemory, Store, Writable
from akgpy.ir.dtypes import INT64, Array, DType, as_dtype
from akgpy.ir.graph import Check, Graph, Shape, Tensor
from akgpy.runtime import allocator
from akgpy.runtime.program import Program, failure

Stores = Mapping[Tensor, Store]


class Room:
    """Hands out a block from its start on."""

    def __init__(self, block: Array, offset: int = 0) -> None:
        self._block, self.offset = block, offset

    def take(self, shape: Shape, dtype: DType) -> Array:
        array: Array = np.ndarray(shape, dtype, self._block, self.offset)
        self.offset += aligned(array.nbytes)
        return array

    def holds(self, array: Array) -> bool:
        return bool(np.may_share_memory(array, self._block))

    def beyond(self, nbytes: int = 0) -> "Room":
        return Room(self._block, self.offset + nbytes)

    @property
    def rest(self) -> Array:
        return self._block[self.offset :]


#: Fills the outputs of a piece for the chunk at a point. It is called for each chunk, in order.
Compute = Callable[[Piece, Point, Sequence[Array], Room], None]


class Site(Protocol):
    """Where pieces run."""

    def running(self, stage: Grid, stores: Stores) -> contextlib.AbstractContextManager[Compute]: ...


class Here:
    def __init__(self, programs: Mapping[Graph, Program]) -> None:
        self._programs = programs

    @contextlib.contextmanager
    def running(self, stage: Grid, stores: Stores) -> Iterator[Compute]:
        def compute(piece: Piece, point: Point, outputs: Sequence[Array], room: Room) -> None:
            room = room.beyond()
            inputs: list[Any] = [
                stores[x.tensor].read(
                    x.box(point), functools.partial(room.take, x.window.shape, x.tensor.dtype)
                )
                for x in piece.sources
            ]
            inputs += [np.array(point, INT64)] * piece.takes_point
            self._programs[piece.graph]._run_in(room.rest, inputs, outputs)

        yield compute


class Run:
    """One call. ``arguments`` has the inputs and then the outputs."""

    def __init__(
        self, route: Route, programs: Mapping[Graph, Program], site: Site, arguments: Sequence[Store]
    ) -> None:
        graph = route.graph
        self._route, self._programs, self._site, self._arguments = route, programs, site, arguments
        self._block = allocator.empty((route.nbytes,), as_dtype("uint8"))
        self._updated = {new: old for old, new in graph.updates}
        self._stores: dict[Tensor, Store] = {t: InMemory(x) for t, x in route.constants.items()}
        self._stores |= dict(zip((*graph.inputs, *graph.outputs), arguments, strict=True))
        self._stores |= {new: self._stores[old] for old, new in graph.updates}

    def run(self) -> None:
        route, done = self._route, 0
        total = sum(leg.grid.count for leg in route.legs)
        with progress.shown(route.graph.name):
            for stage, nbytes, offsets in route.legs:
                held = {t: Room(self._block, offset).take(t.shape, t.dtype) for t, offset in offsets.items()}
                self._stores |= {tensor: InMemory(array) for tensor, array in held.items()}
                with self._site.running(stage, self._stores) as compute:
                    for point in stage.points():
                        progress.report("running", done, total)
                        self._chunk(stage, point, compute, Room(self._block[:nbytes]))
                        done += 1
                        for store in self._arguments:
                            store.release()
                for check in (check for check in route.graph.checks if check.witness in stage.roots):
                    if (value := int(held[check.witness])) != Check.PASSED:
                        raise failure(check, value)

    def _chunk(self, stage: Grid, point: Point, compute: Compute, states: Room) -> None:
        """The room starts with the states, which are laid out for the first chunk, as that is the largest."""
        piece, first = stage.piece(stage.form_at(point)), stage.piece(stage.forms[0])
        room = states.beyond(sum(map(stage.all_state_bytes, first.shares)))
        results = [self._results(piece, share, point, room) for share in piece.shares]
        outputs: dict[int, Array] = {}
        for share, own in zip(piece.shares, results, strict=True):
            parts = [room.take(t.shape, t.dtype) for t in share.merging.start.inputs] if share.merging else own
            outputs.update(zip(share.outputs, parts, strict=True))
        compute(piece, point, [outputs[k] for k in range(len(outputs))], room)
        for share, largest, own in zip(piece.shares, first.shares, results, strict=True):
            is_final = not any(point[k] for k in share.idle)
            if is_final and share.merging:
                number = functools.reduce(lambda n, k: n * stage.counts[k] + point[k], stage.waiting(share), 0)
                place = states.beyond(number * stage.state_bytes(largest))
                state = [place.take(t.shape, t.dtype) for t in share.merging.finish.inputs]
                parts = [outputs[k] for k in share.outputs]
                if any(point[k] for k in share.reduced):
                    self._programs[share.merging.merge]._run_in(room.rest, state + parts, [])
                else:
                    self._programs[share.merging.start]._run_in(room.rest, parts, state)
                if is_final := all(point[k] == stage.counts[k] - 1 for k in share.reduced):
                    self._programs[share.merging.finish]._run_in(room.rest, state, own)
            for part, array in zip(share.results, own, strict=True) if is_final else ():
                if room.holds(array):
                    self._target(part.tensor).write(part.box(point), array)
            states = states.beyond(stage.all_state_bytes(largest))

    def _results(self, piece: Piece, share: Share, point: Point, room: Room) -> list[Array]:
        """For each its own window, if a program may write there, and else a buffer."""
        is_idle = any(point[k] for k in share.idle) and not share.merging
        found = []
        for part in share.results:
            is_free = not is_idle and not piece.overwrites(part, self._updated)
            place = self._target(part.tensor).place(part.box(point)) if is_free else None
            found.append(room.take(part.window.shape, part.tensor.dtype) if place is None else place)
        return found

    def _target(self, tensor: Tensor) -> Writable:
        store = self._stores[tensor]
        assert isinstance(store, Writable), "a call refuses destinations that can only be read"
        return store

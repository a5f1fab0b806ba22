"""Steps through the chunks of a plan. All temporaries of a call lie in one block of the plan's size."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from akgpy import progress
from akgpy.chunks.pieces import Piece, Point, Share
from akgpy.chunks.plan import ChunkPlan
from akgpy.chunks.stages import Stage, aligned
from akgpy.chunks.stores import InMemory, Store
from akgpy.ir.dtypes import INT64, Array, DType, as_dtype
from akgpy.ir.graph import Check, Data, Graph, Shape, Tensor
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

    def beyond(self, nbytes: int = 0) -> "Room":
        return Room(self._block, self.offset + nbytes)

    @property
    def rest(self) -> Array:
        return self._block[self.offset :]


#: Fills the outputs of a piece for the chunk at a point. It is called for each chunk, in order.
Compute = Callable[[Piece, Point, Sequence[Array], Room], None]


class Site(Protocol):
    """Where pieces run."""

    def running(self, stage: Stage, stores: Stores) -> contextlib.AbstractContextManager[Compute]: ...


class Here:
    def __init__(self, programs: Mapping[Graph, Program]) -> None:
        self._programs = programs

    @contextlib.contextmanager
    def running(self, stage: Stage, stores: Stores) -> Iterator[Compute]:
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
        self, plan: ChunkPlan, programs: Mapping[Graph, Program], site: Site, arguments: Sequence[Store]
    ) -> None:
        graph, solution = plan.graph, plan.solution
        self._plan, self._programs, self._site, self._arguments = plan, programs, site, arguments
        self._block = allocator.empty((solution.nbytes,), as_dtype("uint8"))
        self._held = {
            t: Room(self._block, offset).take(t.shape, t.dtype) for t, offset in solution.held.items()
        }
        constants = {t: t.definition.array for t in graph.tensors if isinstance(t.definition, Data)}
        self._stores: dict[Tensor, Store] = {t: InMemory(x) for t, x in (constants | self._held).items()}
        self._stores |= dict(zip((*graph.inputs, *graph.outputs), arguments, strict=True))
        self._stores |= {new: self._stores[old] for old, new in graph.updates}

    def run(self) -> None:
        stages, done = self._plan.solution.stages, 0
        total = sum(stage.count for stage in stages)
        with progress.shown(self._plan.graph.name):
            for stage in stages:
                with self._site.running(stage, self._stores) as compute:
                    for point in stage.points():
                        progress.report("running", done, total)
                        self._chunk(stage, point, compute)
                        done += 1
                        for store in self._arguments:
                            store.release()
                for check in self._plan.graph.checks:
                    if (
                        check.witness in stage.roots
                        and (value := int(self._held[check.witness])) != Check.PASSED
                    ):
                        raise failure(check, value)

    def _chunk(self, stage: Stage, point: Point, compute: Compute) -> None:
        piece, first = stage.piece(stage.form_at(point)), stage.piece(stage.forms[0])
        states = Room(self._block)
        room = states.beyond(sum(map(stage.all_state_bytes, first.shares)))
        outputs: dict[int, Array] = {}
        results = []
        for share in piece.shares:
            counts = not any(k for axis, k in enumerate(point) if axis not in share.kept + share.reduced)
            results.append((counts, own := self._destinations(share, point, room, counts=counts)))
            if share.merging:
                own = [(room.take(t.shape, t.dtype), False) for t in share.merging.start.inputs]
            outputs |= {k: array for k, (array, _) in zip(share.outputs, own, strict=True)}
        compute(piece, point, [outputs[k] for k in range(len(outputs))], room)
        for share, largest, (counts, own) in zip(piece.shares, first.shares, results, strict=True):
            if counts and share.merging:
                number = functools.reduce(lambda n, k: n * stage.counts[k] + point[k], stage.waiting(share), 0)
                parts, place = (
                    [outputs[k] for k in share.outputs],
                    states.beyond(number * stage.state_bytes(largest)),
                )
                counts = self._merge(stage, share, point, parts, place, [array for array, _ in own], room)
            for part, (array, is_in_place) in zip(share.results, own, strict=True):
                if counts and not is_in_place:
                    self._stores[part.tensor].write(part.box(point), array)
            states = states.beyond(stage.all_state_bytes(largest))

    def _destinations(
        self, share: Share, point: Point, room: Room, *, counts: bool
    ) -> list[tuple[Array, bool]]:
        """For each result an array, and whether that is the result's own window."""
        found = []
        for part in share.results:
            is_free = counts and part.tensor not in self._plan.costs.updated
            place = self._stores[part.tensor].place(part.box(point)) if is_free else None
            found.append(
                (room.take(part.window.shape, part.tensor.dtype) if place is None else place, place is not None)
            )
        return found

    def _merge(
        self,
        stage: Stage,
        share: Share,
        point: Point,
        parts: list[Array],
        place: Room,
        results: list[Array],
        room: Room,
    ) -> bool:
        """Tells whether these were the last parts, so that the results are finished."""
        assert share.merging is not None
        states = [place.take(t.shape, t.dtype) for t in share.merging.finish.inputs]
        if any(point[k] for k in share.reduced):
            self._programs[share.merging.merge]._run_in(room.rest, states + parts, [])
        else:
            self._programs[share.merging.start]._run_in(room.rest, parts, states)
        if is_last := all(point[k] == stage.counts[k] - 1 for k in share.reduced):
            self._programs[share.merging.finish]._run_in(room.rest, states, results)
        return is_last

"""What each candidate needs on a machine with threads: bytes, registers and threads.

Every quantity is a number or an array over the grid of candidates, and is for one block.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from akgpy.hwmodels.model import Threads
from akgpy.tiling import online
from akgpy.tiling.candidates import Candidates
from akgpy.tiling.crew import WIDEST_LOAD, Crew
from akgpy.tiling.mapping import Flow, Mapping
from akgpy.tiling.problem import Intermediate
from akgpy.tiling.sizes import cut, padded_to, product
from akgpy.tiling.staging import Store

REGISTER_BYTES = 4
_OTHER_REGISTERS = 24  # of a thread, for addresses and counters
_REGISTER_FILES = 4  # of a core; each holds whole warps
_SPARE_REGISTERS = 40
_REGISTER_GRAIN = 8  # a thread gets a multiple of this
STREAMING_REGISTERS = 32  # a thread has at most this many loads from main memory in flight


class Space:
    def __init__(self, mapping: Mapping, grid: Candidates) -> None:
        assert mapping.threads is not None
        self.mapping, self.grid, self.engine, self.threads = mapping, grid, mapping.engine, mapping.threads
        self.outer, self.inner, self.extents = grid.outer, grid.inner, mapping.problem.extents
        self.counts = list(map(cut, self.extents, self.outer))
        self.workers: list[Any] = [1] * len(self.extents)
        self.lawful: Any = True  # the inner tile divides the outer one, or that covers its axis
        for axis, (outer, inner) in enumerate(zip(self.outer, self.inner, strict=True)):
            if inner is not outer:
                count = cut(outer, inner)
                covers = (outer >= self.extents[axis]) & (inner <= 2 * outer)
                self.lawful = self.lawful & ((count * inner == outer) | covers)
                self.workers[axis] = 1 if axis in mapping.depth else count
        self.all_workers = math.prod(self.workers)
        self.crew = Crew(mapping, self.outer, self.inner, grid.warps)
        self.warps: Any = self.crew.warps
        if grid.warps:  # those that find no work still take their place
            self.lawful = self.lawful & (self.warps <= grid.warps)
        if mapping.problem.scores:
            self.lawful = self.lawful & online.keeps_rows_in_warps(self.crew)
        self.launched = grid.warps or self.warps

        self.least_inner, divides = grid.least_inner()
        self.lawful = self.lawful & divides
        self.deep = [self.outer[a] if a in mapping.depth else size for a, size in enumerate(self.inner)]
        self.points_computed = self.all_workers * self.volume(self.deep, range(len(self.deep)))

        self.streaming: Any = 0  # registers' worth of what a thread loads from main memory
        self.needs = {store.name: self._need(store) for store in self.engine.stores}
        self.room = {store.name: self._room(store) for store in self.engine.stores}
        self.holds: dict[str, Any] = self._blocks_held()
        self.resident: Any = 1
        for k, count in enumerate(self.holds.values()):
            self.resident = np.minimum(self.resident, count) if k else count

    def passing(self, store: Store) -> list[Flow]:
        """The tensors that ``store`` holds a part of, besides the unfinished results."""
        return [
            flow
            for flow in self.mapping.flows
            if flow.staged
            and (
                flow.role in store.roles
                if flow.role
                else store is self.mapping.first or not self.mapping.is_matrix
            )
        ]

    def held(self, store: Store, inner: Sequence[Any]) -> Any:
        """The bytes in a scratchpad, or in the registers of one worker."""
        if store.is_first:
            return self._held_by_block(self.crew)
        alignment = 1 if store.is_registers else store.alignment
        nbytes: Any = 0
        for flow in self.passing(store):
            if self.mapping.is_matrix:
                nbytes = nbytes + cut(self.as_matrix(flow, inner), alignment) * alignment
                continue
            padding = store.bank_width * (flow.crossed and not flow.role)  # or its columns would share a bank
            nbytes = nbytes + flow.operand.packed_bytes(inner, alignment, padding)
        if not store.is_registers:
            nbytes = nbytes * self.grid.buffers
        return nbytes + self.states(self.crew.own, alignment) if store is self.engine.home else nbytes

    def _held_by_block(self, crew: Crew) -> Any:
        mapping = self.mapping
        if mapping.problem.scores:
            return online.scratch_bytes(crew, self.grid.buffers)
        if mapping.sweep.factors:
            return (
                sum([crew.factor_tile(factor).nbytes for factor in mapping.sweep.factors]) * self.grid.buffers
            )
        nbytes: Any = 0
        for x, _, _, crossed in self.passing(mapping.first):
            nbytes = nbytes + x.packed_bytes(self.outer, WIDEST_LOAD, crew.staged_padding(x, crossed))
        nbytes = nbytes * self.grid.buffers
        for slot in self._slots():
            nbytes = nbytes + crew.slot_bytes(slot)[1]
        for sweep in mapping.problem.sweeps:
            for reduction in sweep.reductions:
                nbytes = nbytes + crew.exchange_bytes(sweep.axes, reduction)
        return nbytes

    def as_matrix(self, flow: Flow, box: Sequence[Any]) -> Any:
        """The bytes of a factor as a matrix unit takes it: in whole shapes, with its windows spread out."""
        mapping, x = self.mapping, flow.operand
        axes = [*mapping.depth, *(mapping.rows if flow.role == "left" else mapping.columns)]
        return self.volume(box, axes) * (x.itemsize * len(x.names))

    def _slots(self) -> Iterable[Intermediate]:
        """A product's results go on from the registers."""
        return () if self.mapping.sweep.factors else dict.fromkeys(self.mapping.problem.slots().values())

    def other_tenants(self, store: Store, at: Callable[[Any], float]) -> list[str]:
        """What ``held`` counts besides the tensors that pass through, for the candidate that ``at`` picks."""
        has_states = store is self.engine.home and bool(self.mapping.sweep.reductions)
        slots = [slot.tensor for slot in self._slots() if at(self.crew.slot_bytes(slot)[store.is_first]) > 0]
        return slots + ["accumulators"] * has_states

    def states(self, box: Sequence[Any], alignment: int) -> Any:
        nbytes: Any = 0
        for sweep in self.mapping.problem.sweeps:
            for reduction in sweep.reductions:
                count = self.volume(box, [axis for axis in sweep.axes if axis not in reduction.axes])
                nbytes = nbytes + cut(count * reduction.state_bytes, alignment) * alignment
        return nbytes

    def volume(self, box: Sequence[Any], axes: Sequence[int]) -> Any:
        """The points along ``axes``, of which a matrix unit takes whole shapes."""
        mapping = self.mapping
        if not mapping.is_matrix:
            return product(box, axes)
        groups = zip((mapping.rows, mapping.columns, mapping.depth), self.engine.unit.shape, strict=True)
        sides = [cut(product(box, group), size) * size for group, size in groups if set(group) <= set(axes)]
        return math.prod(sides) * product(box, mapping.batch)

    def _need(self, store: Store) -> Any:
        mapping, threads = self.mapping, self.threads
        nbytes = self.held(store, self.inner if store.is_first else self.least_inner)
        if not store.is_registers:
            return nbytes
        count = nbytes / (REGISTER_BYTES * (threads.warp if mapping.is_matrix else 1))
        if not mapping.sweep.factors:
            streaming = sum(x.packed_bytes(self.crew.own, 1) for x in mapping.streams)
            self.streaming = streaming / REGISTER_BYTES
            count = count + np.minimum(self.streaming, STREAMING_REGISTERS)
            for slot in self._slots():
                count = count + self.crew.slot_bytes(slot)[0] / REGISTER_BYTES
        elif not mapping.is_matrix:  # a wide load along the depth brings the values of several steps
            for tile in map(self.crew.factor_tile, mapping.sweep.factors):
                own = product(self.inner, mapping.columns if tile.is_right else mapping.rows)
                count = count + own * (tile.along_depth * (WIDEST_LOAD // REGISTER_BYTES - 1))
        if mapping.problem.scores:
            count = count + online.registers(self.crew)
        return np.ceil(count + _OTHER_REGISTERS) * REGISTER_BYTES

    def _room(self, store: Store) -> int:
        threads, capacity = self.threads, store.capacity
        if store.is_registers:
            capacity = threads.registers_per_thread * REGISTER_BYTES
        else:
            capacity = min(capacity - threads.scratch_reserved, threads.scratch_per_block or capacity)
        return max(0, capacity - store.reserved)

    def _blocks_held(self) -> dict[str, Any]:
        """How many blocks a core has room for, by each of its limits."""
        threads = self.threads
        count = self.launched * threads.warp
        holds = {"threads": np.floor(threads.per_core / count) * (count <= threads.per_block)}
        for store in self.engine.stores:
            each = self.needs[store.name] + store.reserved
            if store.is_registers:
                grain = _REGISTER_GRAIN * REGISTER_BYTES
                holds[store.name] = np.floor(store.capacity / grain / (np.ceil(each / grain) * count))
            else:
                holds[store.name] = np.floor(store.capacity / (each + max(1, threads.scratch_reserved)))
        return holds | {"blocks": threads.blocks_per_core}

    def may_spill(self, threads: Threads) -> Any:
        """The compiler takes more registers than are counted here, to keep more loads in flight."""
        home = self.engine.home
        most = np.minimum(
            self.room[home.name], home.capacity / (padded_to(self.launched, _REGISTER_FILES) * threads.warp)
        )
        return self.needs[home.name] + _SPARE_REGISTERS * REGISTER_BYTES > most

    def fits(self) -> Any:
        fitting = self.lawful & (self.resident >= 1)
        for name, nbytes in self.needs.items():
            fitting = fitting & (nbytes <= self.room[name])
        return fitting

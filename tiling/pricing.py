"""How long each candidate takes on a machine with threads.

Every quantity is a number or an array over the grid of candidates. Unless its name says otherwise it is
for one block. A plan's reasons are read from these same arrays.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from akgpy.tiling import online
from akgpy.tiling.crew import WIDEST_LOAD, Crew
from akgpy.tiling.mapping import Flow
from akgpy.tiling.problem import Sweep
from akgpy.tiling.sectors import sector_use
from akgpy.tiling.shares import Shares
from akgpy.tiling.sizes import cut, product
from akgpy.tiling.space import REGISTER_BYTES, STREAMING_REGISTERS, Space
from akgpy.tiling.staging import Engine
from akgpy.tiling.timing import overlapped

_START_COST = 32  # instructions of each warp, to find its place
_BLOCK_COST = 128  # the instructions that a core could run while it starts a block
_ACCESS_COST = 3  # instructions for one access to main memory, with its address and bounds
_RUN_COST = 128  # the bytes that could come in the time that each separate run of a streamed tile loses
_STEP_COST = 16  # instructions of each warp in each step, for addresses, bounds and the barrier
_SPILL_RISK = 1.25  # the factor on the time of a tile that leaves the compiler no registers to spare
_LEAST_USE, _WASTE_RISK = 0.92, 1.5  # likewise, of one that uses less than that of the sectors that it touches
_INDEPENDENT = 4  # instructions of one warp that overlap each other's latency
_SHUFFLE_COST = 4  # instructions for each halving of a reduction across lanes


class Pricing:
    def __init__(self, space: Space) -> None:
        self.space, self.mapping, self.grid, self.engine = space, space.mapping, space.grid, space.engine
        self.outer, self.inner, self.threads = space.outer, space.inner, space.threads
        places = self.engine.cores * np.maximum(space.resident, 1)
        self.shares = Shares(self.grid, space.counts, product(space.counts, self.mapping.kept), places)
        self.steps, self.blocks = self.shares.steps, self.shares.blocks
        self.lawful = space.lawful & self.shares.lawful
        self._time()

    def _instructions(self, sweep: Sweep, engine: Engine) -> Any:
        """For one step of a sweep."""
        if engine.unit.kind == "matrix":
            return self.space.points_computed / math.prod(engine.unit.shape)
        crew, lanes = self.space.crew, engine.lanes(sweep.itemsize, self.threads)
        work = max(1, sweep.work if sweep.factors else sweep.work + len(sweep.reductions))
        if not self.mapping.is_matrix:
            return self._of_threads(sweep, crew, work) * (crew.warps * crew.warp / lanes)
        padded = [n * size for n, size in zip(self.space.workers, self.inner, strict=True)]
        instructions = cut(product(padded, sweep.axes), lanes) * work
        for reduction in (r for r in sweep.reductions if self.mapping.lane in r.axes):
            results = product(padded, set(sweep.axes) - reduction.axes)
            instructions = instructions + results * (_SHUFFLE_COST * math.log2(lanes)) / self.steps
        return instructions

    def _of_threads(self, sweep: Sweep, crew: Crew, work: float) -> Any:
        """The instructions of one thread for one step of a sweep."""
        instructions = product(crew.own, sweep.axes) * work
        for reduction in sweep.reductions if self.mapping.shares_reductions else ():
            results = product(crew.own, set(sweep.axes) - reduction.axes)
            merges = np.log2(product(crew.in_warp, reduction.axes)) + crew.warps_sharing(reduction.axes) - 1
            instructions = instructions + results * merges * (_SHUFFLE_COST / self.steps)
        return instructions

    def _taken(self, flow: Flow) -> Any:
        """The bytes that all workers take from the first scratchpad in one step, or would in the same time."""
        mapping, threads, x, box = self.mapping, self.threads, flow.operand, self.space.deep
        if mapping.is_matrix:
            return self.space.as_matrix(flow, box) * self.space.all_workers
        elements: Any = len(x.names) * x.copies
        for dim in x.dims:
            side = math.prod([box[axis] for _, axis in dim.terms])
            if len(dim.terms) > 1 or dim.halo:
                # Threads take their points in turns, so one's windows overlap only where there are few threads.
                gaps = self.space.workers
                span = 1 + dim.halo + sum([k * gaps[axis] * (box[axis] - 1) for k, axis in dim.terms])
                side = np.minimum(side * (1 + dim.halo), span)
            elements = elements * side
        # Each word that a warp loads takes a turn of all banks.
        turns = elements * max(1, x.itemsize / REGISTER_BYTES)
        if flow.role and (own := mapping.columns if flow.role == "right" else mapping.rows):
            # In a product a thread's points lie side by side, and wide loads that threads share go in pairs.
            # Along the lanes, threads that are more than one wide load apart meet in the same banks.
            run = self.inner[own[0]] * x.itemsize
            turns = turns / np.minimum(2, self.inner[own[0]])
            if flow.role == "right" and mapping.first.bank_width:
                turns = turns * np.maximum(1, run / WIDEST_LOAD)
        return turns * (REGISTER_BYTES * threads.warp) * self.space.warps

    def _time(self) -> None:
        mapping, engine, threads, first = self.mapping, self.engine, self.threads, self.mapping.first
        levels = mapping.machine.levels

        def visits(axes: Iterable[int]) -> Any:
            return 1 if mapping.reduced.isdisjoint(axes) else self.steps

        compute: Any = 0.0
        for sweep in mapping.problem.sweeps:
            unit = engine if sweep is mapping.sweep else mapping.general
            compute = compute + self._instructions(sweep, unit) * (visits(sweep.axes) / unit.rate)

        fetched: Any = 0
        self.main_bytes: Any = 0  # of all blocks
        accesses: Any = 0  # of one thread
        touched: Any = 0
        broken: Any = 0
        crew, streams = self.space.crew, mapping.streams
        for x in (flow.operand for flow in mapping.flows):
            runs, nbytes = x.footprint(self.outer, levels[-1].line)
            count, waste = len(x.names), 1
            if not mapping.sweep.factors:
                use = sector_use(x, crew, runs, nbytes, levels[-1].line, is_direct=x in streams)
                waste, nbytes = use.block_waste, nbytes * use.request_waste
                broken = broken + runs * (_RUN_COST * count * visits(x.axes) * (not x.is_windowed))
                accesses = accesses + use.accesses * (count * x.visits * visits(x.axes))
            touched = touched + x.nbytes * waste
            fetched = fetched + nbytes * (count * visits(x.axes))
            self.main_bytes = self.main_bytes + self.shares.from_main(x, x.nbytes * waste, nbytes * count)
        self.moved = {first.name: fetched}
        supply: Any = first.supply
        if len(levels) > 1:  # the caches above serve all busy cores together
            together = min(level.bandwidth * level.instances for level in levels[1:])
            supply = np.minimum(supply, together / np.minimum(engine.cores, self.blocks))
        self.filling = {first.name: (fetched + broken) / supply}
        inward: Any = 0
        for store in (store for store in engine.stores if store is not first):
            taken = sum([self._taken(flow) * visits(flow.operand.axes) for flow in self.space.passing(store)])
            self.moved[store.name], self.filling[store.name] = taken, taken / store.supply
            inward = inward + self.filling[store.name]

        inward = inward + fetched / engine.home.supply  # what a block fetches passes through the same banks
        if mapping.problem.scores:
            compute = compute + self.steps * online.compute_seconds(crew)
            inward = inward + self.steps * online.taken_bytes(crew) / engine.home.supply
        compute = compute + crew.warps * (self.steps * (_STEP_COST / mapping.general.rate))
        if not mapping.sweep.factors:  # other units do this, beside the arithmetic
            keeping = crew.warps * (_START_COST + accesses * _ACCESS_COST) + _BLOCK_COST
            compute = np.maximum(compute, keeping / mapping.general.rate)
        self.compute = compute
        self._take_turns(overlapped(compute, inward), self.filling[first.name], inward)

        self.main_seconds = self.main_bytes / levels[0].bandwidth
        self.seconds: Any = overlapped(self.core_seconds, self.main_seconds) + mapping.machine.launch
        self.seconds = self.seconds * np.where(self.space.may_spill(threads), _SPILL_RISK, 1)
        used = sum(flow.operand.nbytes for flow in mapping.flows)
        if used > levels[0].bandwidth * levels[0].latency:
            self.seconds = self.seconds * np.where(_LEAST_USE * touched > used, _WASTE_RISK, 1)
        if type(self.shares.parts) is not int:
            partials = self.blocks * self.space.states(self.outer, 1) * 2 / levels[-1].bandwidth
            self.seconds = self.seconds + (self.shares.parts > 1) * (partials + mapping.machine.launch)

    def _take_turns(self, working: Any, fetch: Any, inward: Any) -> None:
        """Blocks that are resident together hide each other's waiting, and run in waves."""
        mapping, engine, levels = self.mapping, self.engine, self.mapping.machine.levels
        busy = overlapped(working, fetch)
        latency = levels[-1].latency if mapping.sweep.factors else levels[0].latency
        rounds = np.maximum(1, self.space.streaming / STREAMING_REGISTERS)
        hidden = (self.grid.buffers - 1) * busy  # each further buffer lets a fetch start a step earlier
        exposed = np.maximum(0, self.steps * rounds * latency + fetch - hidden) + levels[0].latency
        exposed = exposed + self.steps * (2 * engine.home.latency)  # a barrier, and the first load after it
        chain = self.compute * (engine.rate * engine.unit.latency / _INDEPENDENT) / self.space.warps
        waiting = exposed + np.maximum(0, chain + inward - busy)
        self.turns = cut(self.blocks, engine.cores)
        resident = np.maximum(1, np.minimum(self.space.resident, self.turns))
        waves = np.floor(self.turns / resident)
        rest, idle = self.turns - waves * resident, waiting * (waiting + 2 * busy)
        # One block alone takes busy + waiting, and many together take the sum of their busy times.
        self.core_seconds = waves * np.sqrt((resident * busy) ** 2 + idle)
        self.core_seconds = self.core_seconds + np.sqrt((rest * busy) ** 2 + idle) * (rest > 0)
        self.waiting = self.core_seconds - self.turns * busy

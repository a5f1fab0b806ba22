"""How long each candidate takes on an NPU. Every quantity is a number or an array over the grid.

The pipes of a core form a production line. Its time is that of the longest chain of waits through it: along
one pipe, through main memory, which all cores share, or round the ring in which a buffer is filled and used.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from akgpy.hwmodels.paths import grain
from akgpy.tiling.footprints import Operand, Sizes
from akgpy.tiling.limits import FREE, Rule
from akgpy.tiling.piped.code import Work
from akgpy.tiling.piped.routes import Route
from akgpy.tiling.piped.space import Space
from akgpy.tiling.shares import Shares, tiles_per
from akgpy.tiling.sizes import cut, padded_to, product

_TIE = (
    0.02  # of all chains together, added to the longest: where two are nearly as long, they hold each other up
)
PIECES = 4  # of a product's results, unless they must be smaller to fit


def longest(*chains: Any) -> Any:
    return functools.reduce(np.maximum, chains) * (1 - _TIE) + _TIE * sum(chains)


class Stream:
    """The copies of some tiles between main memory and one core, in one step."""

    def __init__(self, prices: "Pricing", operands: Iterable[Operand], route: Route, box: Sizes) -> None:
        levels, routes, active = prices.mapping.machine.levels, prices.space.routes, prices.active
        paths, line = routes.along(route), levels[-1].line
        near = routes.stores[route[1] if route[0] == routes.main else route[-2]]
        self.nbytes: Any = 0
        self.main_bytes: Any = 0  # of all cores in all steps
        self.once: Any = 0  # the bytes of tiles that never change, and so are loaded once
        missed: Any = 0
        cold: Any = 0  # after the first round of blocks: it comes from main memory, if only for another core
        for x in operands:
            count = len(x.names) * x.copies
            padded = x.packed_bytes(box, grain(near.alignment))
            runs, nbytes = x.footprint(box, line)
            if slack := line - math.gcd(line, *(dim.stride for dim in x.dims[1:])):  # rows start inside lines
                nbytes = nbytes + runs * slack
            nbytes = np.maximum(nbytes * count, padded)
            tiles = product(prices.space.counts, x.axes)
            whole = nbytes * math.prod(prices.extents[axis] / box[axis] for axis in x.axes)
            from_main = prices.shares.from_main(x, whole, whole / tiles)
            self.main_bytes = self.main_bytes + from_main
            if len(x.axes) < len(box) and not x.written:
                self.once, nbytes = self.once + nbytes * (tiles == 1), nbytes * (tiles > 1)
                missed = missed + np.minimum(nbytes, from_main / prices.all_steps)
                cold = cold + nbytes * prices.cold_share(x.axes) if levels[1:] else missed
            else:
                missed, cold = missed + nbytes, cold + nbytes
            self.nbytes = self.nbytes + nbytes
        own = min(path.bandwidth for path in paths)
        near_port, port = (min(own, *(level.port_bandwidth for level in x)) for x in (levels[-1:], levels))
        near_share = np.minimum(near_port, levels[-1].bandwidth * levels[-1].instances / active)
        share = np.minimum(port, min(level.bandwidth * level.instances for level in levels) / active)
        cold = np.maximum(cold, missed * (prices.turns == 1)) if levels[1:] else missed
        self.alone = cold / port + (self.nbytes - cold) / near_share
        # While all cores do the same, and that in the first round, when no cache holds anything.
        self.shared = np.maximum(self.alone, missed / share + (self.nbytes - missed) / near_share)
        self.cold = np.maximum(self.shared, self.nbytes / port)
        self.first = self.cold + self.once / port
        self.latency = sum(max(p.latency, levels[0].latency * (routes.main in p[:2])) for p in paths)
        if len(paths) > 1:
            self.latency = self.latency + self.nbytes / own


class Pricing:
    def __init__(self, space: Space) -> None:
        self.space, self.mapping, self.grid, self.routes = space, space.mapping, space.grid, space.routes
        self.outer, self.extents, self.lawful = space.outer, space.extents, space.lawful
        self.live = [np.minimum(size, extent) for size, extent in zip(self.outer, self.extents, strict=True)]
        self._share_out()
        self.moved: dict[str, Any] = {}  # into each memory on the busiest core
        self.filling: dict[str, Any] = {}
        self.compute: Any = 0
        self.main_bytes: Any = 0
        self.main_seconds: Any = 0
        core_seconds = self._with_matrix() if self.mapping.is_matrix else self._with_vectors()
        self.seconds: Any = core_seconds + self.mapping.machine.launch
        if type(self.shares.parts) is not int:
            self.seconds = self.seconds + (self.shares.parts > 1) * self._merging()

    def _share_out(self) -> None:
        """A block has as many tiles along an axis as it takes to end where a line of main memory does."""
        mapping, counts = self.mapping, self.space.counts
        self.runs: list[Any] = [1] * len(counts)  # the tiles of a block along each kept axis
        self.covers: dict[int, int] = {}
        for axis, unit in ((axis, mapping.grains[axis]) for axis in mapping.kept):
            outer, extent, rule = self.outer[axis], self.extents[axis], self.grid.share_rules[axis]
            if rule != FREE and rule.most >= extent and (rule.least >= extent or not unit):
                self.runs[axis], self.covers[axis] = counts[axis], (rule & Rule(least=extent)).nearest(1) or 0
                self.lawful = self.lawful & bool(self.covers[axis])
            elif rule != FREE:
                step = np.lcm(np.asarray(outer, np.int64), math.lcm(unit or 1, rule.multiple))
                size = padded_to(rule.least, step)
                is_allowed = (size <= rule.most) & (
                    not rule.power_of_two or size == 2 ** np.round(np.log2(size))
                )
                self.runs[axis], self.lawful = size / outer, self.lawful & is_allowed & bool(unit)
            elif not unit:
                self.runs[axis] = counts[axis]
            elif unit > 1:
                self.runs[axis] = np.minimum(counts[axis], tiles_per(unit, outer))
        blocks = math.prod(cut(counts[axis], self.runs[axis]) for axis in mapping.kept)
        self.shares = Shares(self.grid, counts, blocks, self.routes.cores)
        self.lawful = self.lawful & self.shares.lawful
        self.active = np.minimum(self.routes.cores, self.shares.blocks)
        self.turns = cut(self.shares.blocks, self.routes.cores)
        self.tiles = self.turns * product(self.runs, mapping.kept)  # of the busiest core
        self.steps = self.tiles * self.shares.steps
        self.all_steps = product(counts, range(len(counts)))

    def cold_share(self, axes: frozenset[int]) -> Any:
        """Of a tensor's tiles in the later rounds of blocks, those that no earlier round has had."""
        room, share = self.active, 1
        for axis in reversed(self.mapping.order_of(self.mapping.kept)):
            together = np.minimum(self.space.counts[axis], room)
            room = room / together
            share = share if axis in axes else share * together / self.space.counts[axis]
        return np.maximum(0, share * self.turns - 1) / np.maximum(1, self.turns - 1)

    def _working(self, work: Iterable[Work], box: Sizes) -> tuple[Any, float]:
        """The time of some instructions without their latencies, and those."""
        seconds: Any = 0
        latency, row_grain = 0.0, grain(self.routes.workspace.alignment)
        for own in work:
            engine = self.routes.unit_for(own.dtypes)
            cycles = product(box, own.axes[:-1])
            length = box[own.axes[-1]] if own.axes else 1
            if engine.unit.kind == "vector":
                width = engine.unit.width
                cycles = cut(cycles * padded_to(length * own.itemsize, row_grain), width) * own.cycles
                if own.axes and own.axes[-1] in own.folded:
                    results = product(box, [axis for axis in own.axes if axis not in own.folded])
                    cycles = cycles + results * (own.count * math.log2(max(1, width // own.itemsize)))
            else:
                cycles = cycles * length * own.cycles
            own_seconds, own_latency = cycles / engine.rate, own.count * engine.unit.latency
            if own.carries:
                seconds = seconds + (own_seconds + own_latency) * self.space.is_stepped
            else:
                seconds, latency = seconds + own_seconds, latency + own_latency
        return seconds, latency

    def _streams(self, operands: Sequence[Operand]) -> tuple[Stream, Stream]:
        loads = Stream(self, [x for x in operands if not x.written], self.routes.inward, self.live)
        return loads, Stream(self, [x for x in operands if x.written], self.routes.outward, self.live)

    def _count(self, streams: Iterable[Stream]) -> None:
        self.main_bytes = sum(stream.main_bytes for stream in streams)
        self.main_seconds = self.main_bytes / self.mapping.machine.levels[0].bandwidth

    def _with_vectors(self) -> Any:
        code, buffers, stepped = self.space.code, self.grid.buffers, self.mapping.stepped
        body = sum(self._working((w for w in code.work if w.in_steps or not stepped), self.live))
        after = sum(self._working((w for w in code.work if not w.in_steps and stepped), self.live))
        self.compute = self.steps * body + self.tiles * after
        is_in_steps = [
            x.written is False or not stepped or not x.axes.isdisjoint(stepped) for x in code.transfers
        ]
        loads, stores = self._streams([x for x, own in zip(code.transfers, is_in_steps, strict=True) if own])
        last = [x for x, own in zip(code.transfers, is_in_steps, strict=True) if not own]
        results = Stream(self, last, self.routes.outward, self.live) if last else None
        self._count(filter(None, (loads, stores, results)))
        ending = after + (results.shared if results else 0) + stores.latency
        for name in self.routes.inward[1:]:
            self.moved[name] = self.steps * (loads.nbytes + stores.nbytes) + loads.once
            self.filling[name] = self.steps * np.maximum(loads.alone, stores.alone)

        once = loads.latency + loads.first + body + stores.shared + ending
        filling = np.maximum(loads.latency + loads.alone + code.held * body, stores.latency + stores.alone)
        periods = body + after / self.shares.steps, loads.shared, stores.alone, filling / buffers
        backlog = np.minimum(self.steps - 1, buffers) * stores.shared  # it keeps main memory busy at the end
        shared = self.main_seconds + np.maximum(0, loads.latency + body - backlog) + ending
        # The last round of blocks may be too small to keep main memory busy.
        last_round = self.shares.blocks / self.active - (self.turns - 1)
        idle = np.maximum(
            0, np.maximum(loads.alone, stores.alone) - last_round * (loads.shared + stores.shared)
        )
        shared = shared + idle * (self.steps / self.turns)
        return longest(once + (self.steps - 1) * longest(*periods), shared)

    def _with_matrix(self) -> Any:
        mapping, space, routes, buffers = self.mapping, self.space, self.routes, self.grid.buffers
        engine, inner = mapping.engine, [np.minimum(a, b) for a, b in zip(space.inner, self.live, strict=True)]
        deep = [self.live[axis] if axis in mapping.depth else size for axis, size in enumerate(inner)]
        count = space.inner_tiles(self.outer, space.inner)
        self.points = count * math.prod(space.sides(deep))  # of one step
        multiplying = self.points / (math.prod(engine.unit.shape) * engine.rate)
        self.compute = self.steps * multiplying

        loads = Stream(self, space.code.factors, routes.factors[0][:-1], self.live)
        self.moved[mapping.first.name] = self.steps * loads.nbytes + loads.once
        self.filling[mapping.first.name] = self.steps * loads.alone
        packing: dict[tuple[str, ...], Any] = {}
        for x in space.code.factors:
            ends = routes.factors[not x.axes.isdisjoint(mapping.columns)][-2:]
            nbytes = count * space.as_matrix(x, deep)
            packing[ends] = packing.get(ends, 0) + nbytes / routes.path(*ends).bandwidth
            if ends[-1] != mapping.first.name:
                self.moved[ends[-1]], self.filling[ends[-1]] = self.steps * nbytes, self.steps * packing[ends]
        packs = functools.reduce(np.maximum, packing.values())
        handing = max(routes.path(*ends).latency for ends in packing) + engine.unit.latency
        # The inner tile is as deep as its memories allow, and one of its steps is not hidden.
        pieces = count * self._inner_steps(deep)
        working = np.maximum(np.maximum(multiplying, packs), (multiplying + packs + pieces * handing) / buffers)
        # A loaded tile is free again once its last part is packed, which is some inner steps ahead of the unit.
        held = np.maximum(packs, working * (1 - buffers / pieces))
        stages = buffers + buffers / pieces

        def period(fetching: Any) -> Any:
            rings = (
                (fetching + loads.latency + held) / buffers,
                (fetching + loads.latency + packs + multiplying) / stages,
            )
            return longest(working, fetching, np.maximum(*rings))

        leaving, blocked, tail, streams = self._epilogue()
        self._count([loads, *streams])
        summing = self.shares.steps * period(loads.shared)
        stalled = np.maximum(summing, self.shares.steps * working + blocked)
        each = np.maximum(leaving, np.where(space.result_buffers > 1, summing, stalled))
        start = loads.latency + loads.first + packs / pieces + handing
        own = (
            start
            + (self.shares.steps - 1) * period(loads.cold)
            + working
            + (self.tiles - 1) * each
            + leaving
            + tail
        )
        return longest(own, self.main_seconds + loads.latency + working / pieces + tail)

    def _inner_steps(self, deep: Sizes) -> Any:
        space, steps = self.space, 1
        for x in space.code.factors:
            last = self.routes.factors[not x.axes.isdisjoint(self.mapping.columns)][-1]
            steps = np.maximum(
                steps, cut(space.as_matrix(x, deep) * self.grid.buffers, max(1, space.room[last]))
            )
        return steps

    def _epilogue(self) -> tuple[Any, Any, Any, list[Stream]]:
        """For one tile: how long its results take to leave, how long the sums' buffer is blocked for that,
        and the time after which the last of them have arrived.
        """
        mapping, space, routes, code = self.mapping, self.space, self.routes, self.space.code
        home, state_bytes = mapping.engine.home.name, mapping.sweep.reductions[0].state_bytes
        if routes.is_direct:
            stores = Stream(self, code.transfers, (home, routes.main), self.live)
            self.moved[home], self.filling[home] = self.tiles * stores.nbytes, self.tiles * stores.alone
            return stores.shared, stores.shared + stores.latency, stores.latency, [stores]
        loads, stores = self._streams(code.transfers)
        nbytes, levels = product(self.live, mapping.kept) * state_bytes, mapping.machine.levels
        paths = routes.along(routes.results)
        speeds = [
            min(p.bandwidth, levels[-1].port_bandwidth) if routes.main in p[:2] else p.bandwidth for p in paths
        ]
        draining = nbytes / min(speeds)
        if home != mapping.first.name:
            self.moved[home], self.filling[home] = self.tiles * nbytes, self.tiles * draining
        name, sides = routes.workspace.name, max(1, routes.sides)
        self.moved.setdefault(name, self.tiles * (nbytes + loads.nbytes + stores.nbytes) / sides)
        self.filling.setdefault(name, self.tiles * np.maximum(loads.alone, stores.alone) / sides)

        room = np.maximum(1, space.room[name] - space.before_side.get(name, 0))
        pieces = np.maximum(PIECES * sides, 1.5 * space.of_side(self.live, self.grid.buffers)[name] / room)
        seconds, latency = self._working(code.work, self.live)
        working = (seconds + pieces * latency) / sides
        hops = sum(max(path.latency, levels[-1].latency * (routes.main in path[:2])) for path in paths)
        waits = (
            pieces / sides * max(hops, np.max(stores.latency)) + working + stores.alone / sides
        ) / self.grid.buffers
        storing = np.maximum(
            stores.alone / sides, (loads.main_bytes + stores.main_bytes) / (levels[0].bandwidth * self.tiles)
        )
        leaving = longest(draining, working, storing, waits)
        blocked = np.maximum(draining, leaving * (1 - self.grid.buffers * sides / pieces)) + hops
        return leaving, blocked, hops + stores.latency + (draining + working) / pieces, [loads, stores]

    def _merging(self) -> Any:
        """Blocks that share a reduction store their states, and another launch joins them."""
        mapping, main = self.mapping, self.mapping.machine.levels[0]
        states = sum(r.state_bytes for sweep in mapping.problem.sweeps for r in sweep.reductions)
        results = product(self.extents, mapping.kept) * states
        speed = min(main.bandwidth, main.port_bandwidth * cut(results, max(main.line, states)))
        return self.shares.parts * (2 * results / speed) + 2 * main.latency + mapping.machine.launch

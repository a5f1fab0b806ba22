"""Tiles for a machine with scratchpads: the fastest of the candidates that fit, with their reasons."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from akgpy import words
from akgpy.tiling.candidates import Candidates
from akgpy.tiling.limits import DoesNotFitError, Limits, Rule, impossible, overflow
from akgpy.tiling.machine import Machine
from akgpy.tiling.mapping import Mapping
from akgpy.tiling.plan import Effort, LevelCost, Occupancy, Tile, TilePlan
from akgpy.tiling.pricing import Pricing
from akgpy.tiling.problem import Box, Problem, points, resized
from akgpy.tiling.space import REGISTER_BYTES, Space
from akgpy.tiling.staging import Store


def staged_plans(problem: Problem, machine: Machine, limits: Limits) -> Iterator[TilePlan]:
    """The fastest first, each with another outer tile."""
    mapping = Mapping(problem, machine)
    prices = Pricing(Space(mapping, Candidates(mapping, limits)))
    seconds = np.atleast_1d(np.where(prices.space.fits() & prices.lawful, prices.seconds, np.inf))
    if seconds.min() == np.inf:
        raise _refusal(prices, seconds.shape)
    while seconds.flat[best := seconds.argmin()] < np.inf:
        choice = _Choice(prices, seconds.shape, int(best))
        plan = choice.plan()
        if broken := limits.broken_by(plan.levels, plan.axes):
            raise impossible(*broken, "the solver finds no tile with that and the other sizes")
        yield plan
        same = math.prod([sizes == size for sizes, size in zip(prices.outer, choice.outer, strict=True)])
        seconds = np.where(same, np.inf, seconds)


def _refusal(prices: Pricing, shape: tuple[int, ...]) -> DoesNotFitError:
    """Names the limit that the candidate nearest to fitting breaks."""
    mapping, threads = prices.mapping, prices.mapping.threads
    excess = {name: need / max(prices.space.room[name], 0.5) for name, need in prices.space.needs.items()}
    worst = np.zeros(shape) + np.where(prices.lawful, 0, np.inf)
    for ratio in [*excess.values(), prices.space.launched * threads.warp / threads.per_block if threads else 0]:
        worst = np.maximum(worst, ratio)
    choice = _Choice(prices, shape, int(worst.argmin()))
    outer, inner = (dict(zip(mapping.problem.names, box, strict=True)) for box in (choice.outer, choice.inner))
    if not choice.at(prices.lawful):
        return DoesNotFitError(
            f"{mapping.first.name}: the tile {words.box(outer)} must divide the share above it, and be a "
            f"whole number of the tiles {words.box(inner)} in {mapping.engine.home.name}"
            + f", at most one to a worker of its {prices.grid.warps} warps"
            * bool(prices.grid.warps)
        )
    store = max(mapping.engine.stores, key=lambda store: choice.at(excess[store.name]))
    if choice.at(excess[store.name]) > 1 or threads is None:
        sizes = outer if store.is_first or (store is mapping.holder and threads is None) else inner
        return overflow(
            store.name, choice.at(prices.space.needs[store.name]), prices.space.room[store.name], sizes
        )
    count, home = choice.at(prices.space.launched) * threads.warp, mapping.engine.home
    if count > min(threads.per_block, threads.per_core):
        return DoesNotFitError(
            f"no tile fits {mapping.first.name}: {words.box(outer)} in tiles of {words.box(inner)} needs "
            f"{count:.0f} threads, and a block has at most {min(threads.per_block, threads.per_core)}"
        )
    return overflow(
        home.name, count * (choice.at(prices.space.needs[home.name]) + home.reserved), home.capacity, outer
    )


class _Choice:
    """One point of the grid."""

    def __init__(self, prices: Pricing, shape: tuple[int, ...], position: int) -> None:
        self.prices, self.mapping, self.problem = prices, prices.mapping, prices.mapping.problem
        self._positions: dict[tuple[int, ...], int] = {}
        self.index = [int(k) for k in np.unravel_index(position, shape)]
        self.outer, self.inner = (
            tuple([int(self.at(size)) for size in box]) for box in (prices.outer, prices.space.least_inner)
        )

    def at(self, values: Any) -> float:
        if type(values) is not np.ndarray or not values.ndim:
            return float(values)
        if values.shape not in self._positions:
            position = 0
            for k, n in zip(self.index[-values.ndim :], values.shape, strict=True):
                position = position * n + k * (n > 1)
            self._positions[values.shape] = position
        return float(values.item(self._positions[values.shape]))

    def _deepened(self) -> Box:
        """The inner tile, as deep as its scratchpads allow."""
        prices, inner = self.prices, self.inner
        stores = [store for store in self.mapping.engine.stores if not store.is_first]
        if not stores or any(store.is_registers for store in stores):
            return inner
        for axis in self.mapping.depth:
            rule, outer = prices.grid.inner_rules[axis], self.outer[axis]
            parts = (outer // count for count in range(1, 17) if outer % (count * inner[axis]) == 0)
            for box in (resized(inner, axis, size) for size in parts if rule.nearest(size) == size):
                if all(
                    self.at(prices.space.held(store, box)) <= prices.space.room[store.name] for store in stores
                ):
                    inner = box
                    break
            if inner[axis] < outer:
                break
        return inner

    def _beside(self, store: Store) -> tuple[Box, LevelCost]:
        """The largest part of the finished results that fits where they are worked on next."""
        mapping, rules, names = self.mapping, self.prices.grid.side_rules, self.problem.names
        flows = [flow.operand for flow in mapping.flows if not flow.role]
        slots = list(dict.fromkeys(self.problem.slots().values()))
        room = max(0, store.capacity - store.reserved)

        def nbytes(box: Box) -> int:
            local = sum(points(box, slot.axes) * slot.itemsize for slot in slots)
            return int(2 * sum(x.packed_bytes(box, store.alignment) for x in flows) + local)

        def allowed(axis: int, size: int) -> int:
            found = (rules[axis] & Rule(most=self.outer[axis])).nearest(size)
            if found is None:
                raise impossible(
                    store.name, names[axis], rules[axis], f"{mapping.first.name} has {self.outer[axis]}"
                )
            return found

        box = tuple(
            allowed(axis, 1 if axis in mapping.reduced else size) for axis, size in enumerate(self.outer)
        )
        for axis in [*mapping.batch, *mapping.rows[::-1], *mapping.columns[::-1]]:
            while nbytes(box) > room and (half := allowed(axis, -(-box[axis] // 2))) < box[axis]:
                box = resized(box, axis, half)
        if nbytes(box) > room:
            raise overflow(store.name, nbytes(box), room, dict(zip(names, box, strict=True)))
        moved = sum(x.nbytes for x in flows) // mapping.general.cores
        staged = (*(name for x in flows for name in x.names), *(slot.tensor for slot in slots))
        return box, LevelCost(
            store.name, store.source, room, nbytes(box), moved, moved / store.supply, staged, 2
        )

    def _cost(self, store: Store, inner: Box, turns: float) -> LevelCost:
        prices, at = self.prices, self.at
        is_fixed = store.is_first or store.is_registers or inner == self.inner
        nbytes = at(prices.space.needs[store.name] if is_fixed else prices.space.held(store, inner))
        staged = [name for flow in prices.space.passing(store) for name in flow.operand.names]
        buffers = int(at(prices.grid.buffers)) if staged and not store.is_registers else 1
        staged += prices.space.other_tenants(store, at)
        source = store.name if store.drain and store is self.mapping.engine.home else store.source
        moved, seconds = (at(table[store.name]) * turns for table in (prices.moved, prices.filling))
        return LevelCost(
            store.name,
            source,
            prices.space.room[store.name],
            int(nbytes),
            round(moved),
            seconds,
            tuple(staged),
            buffers,
        )

    def plan(self) -> TilePlan:
        prices, mapping, problem, at = self.prices, self.mapping, self.problem, self.at
        engine, levels, threads = mapping.engine, mapping.machine.levels, mapping.threads
        blocks, turns, inner = at(prices.blocks), at(prices.turns), self._deepened()
        steps = [int(at(prices.shares[axis])) if axis in mapping.reduced else 1 for axis in range(len(inner))]
        share = tuple(prices.covers.get(axis, count * self.outer[axis]) for axis, count in enumerate(steps))
        boxes = {level.name: self.outer if k else share for k, level in enumerate(levels)}
        boxes |= {store.name: self.outer if store.is_first else inner for store in engine.stores}

        main_bytes = at(prices.main_bytes)
        own = self._cost(mapping.first, inner, turns)
        costs = [
            LevelCost(level.name, above.name, level.share(engine.cores), 0, own.moved_bytes, 0, ())
            for above, level in itertools.pairwise(levels)
        ]
        costs += [own if store is mapping.first else self._cost(store, inner, turns) for store in engine.stores]
        seconds = max(costs[0].seconds, at(prices.main_seconds))
        costs[0] = replace(costs[0], moved_bytes=round(main_bytes * turns / blocks), seconds=seconds)
        if mapping.side:
            boxes[mapping.side.name], cost = self._beside(mapping.side)
            costs.append(cost)

        per_instruction = (
            math.prod(engine.unit.shape) if mapping.is_matrix else engine.lanes(mapping.sweep.itemsize, threads)
        )
        computed = blocks * at(prices.steps) * at(prices.space.points_computed)
        effort = Effort(
            engine.unit.name,
            problem.operations,
            2 * per_instruction * engine.rate * engine.cores,
            main_bytes,
            min(1, math.prod(problem.extents) / computed),
            blocks / (turns * engine.cores),
        )
        occupancy = None
        if threads:
            limit = min(prices.space.holds, key=lambda name: at(prices.space.holds[name]))
            resident, registers = (
                int(at(prices.space.resident)),
                int(at(prices.space.needs[engine.home.name])) // REGISTER_BYTES,
            )
            count = int(at(prices.space.launched)) * threads.warp
            occupancy = Occupancy(
                int(blocks), count, registers, resident, limit, blocks / (resident * engine.cores)
            )
        order = (*mapping.batch, *mapping.rows[::-1], *mapping.columns[::-1], *mapping.depth[::-1])
        return TilePlan(
            problem.names,
            problem.extents,
            tuple(Tile(name, box, order) for name, box in boxes.items()),
            mapping.first.name,
            tuple(costs),
            effort,
            at(prices.compute) * turns,
            at(prices.waiting),
            at(prices.seconds),
            occupancy,
            main=problem.main,
        )

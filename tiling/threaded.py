"""The plan of one candidate on a machine with threads, and the error where none fits."""

import itertools
import math
from dataclasses import replace

import numpy as np

from akgpy import words
from akgpy.tiling.grid import Point
from akgpy.tiling.limits import DoesNotFitError, overflow
from akgpy.tiling.plan import Effort, LevelCost, Occupancy, Tile, TilePlan
from akgpy.tiling.pricing import Pricing
from akgpy.tiling.problem import Box, resized
from akgpy.tiling.space import REGISTER_BYTES
from akgpy.tiling.staging import Store


def refusal(prices: Pricing, shape: tuple[int, ...]) -> DoesNotFitError:
    """Names the limit that the candidate nearest to fitting breaks."""
    mapping, threads = prices.mapping, prices.threads
    excess = {name: need / max(prices.space.room[name], 0.5) for name, need in prices.space.needs.items()}
    worst = np.zeros(shape) + np.where(prices.lawful, 0, np.inf)
    for ratio in [*excess.values(), prices.space.launched * threads.warp / threads.per_block]:
        worst = np.maximum(worst, ratio)
    choice = Choice(prices, Point(shape, int(worst.argmin())))
    outer, inner = (dict(zip(mapping.problem.names, box, strict=True)) for box in (choice.outer, choice.inner))
    if not choice.at(prices.lawful):
        return DoesNotFitError(
            f"{mapping.first.name}: the tile {words.box(outer)} must divide the share above it, and be a "
            f"whole number of the tiles {words.box(inner)} in {mapping.engine.home.name}"
            + f", at most one to a worker of its {prices.grid.warps} warps"
            * bool(prices.grid.warps)
        )
    store = max(mapping.engine.stores, key=lambda store: choice.at(excess[store.name]))
    if choice.at(excess[store.name]) > 1:
        sizes = outer if store.is_first else inner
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


class Choice:
    def __init__(self, prices: Pricing, at: Point) -> None:
        self.prices, self.mapping, self.problem, self.at = prices, prices.mapping, prices.mapping.problem, at
        self.outer, self.inner = at.box(prices.outer), at.box(prices.space.least_inner)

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

    def _cost(self, store: Store, inner: Box, turns: float) -> LevelCost:
        prices, at = self.prices, self.at
        is_fixed = store.is_first or store.is_registers or inner == self.inner
        nbytes = at(prices.space.needs[store.name] if is_fixed else prices.space.held(store, inner))
        staged = [name for flow in prices.space.passing(store) for name in flow.operand.names]
        buffers = int(at(prices.grid.buffers)) if staged and not store.is_registers else 1
        staged += prices.space.other_tenants(store, at)
        moved, seconds = (at(table[store.name]) * turns for table in (prices.moved, prices.filling))
        return LevelCost(
            store.name,
            store.source,
            prices.space.room[store.name],
            int(nbytes),
            round(moved),
            seconds,
            tuple(staged),
            buffers,
        )

    def plan(self) -> TilePlan:
        prices, mapping, problem, at = self.prices, self.mapping, self.problem, self.at
        engine, levels, threads = mapping.engine, mapping.machine.levels, prices.threads
        blocks, turns, inner = at(prices.blocks), at(prices.turns), self._deepened()
        steps = [
            int(at(prices.shares.along[axis])) if axis in mapping.reduced else 1 for axis in range(len(inner))
        ]
        share = tuple(
            prices.shares.covers.get(axis, count * self.outer[axis]) for axis, count in enumerate(steps)
        )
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
        limit = min(prices.space.holds, key=lambda name: at(prices.space.holds[name]))
        resident, count = int(at(prices.space.resident)), int(at(prices.space.launched)) * threads.warp
        registers = int(at(prices.space.needs[engine.home.name])) // REGISTER_BYTES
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

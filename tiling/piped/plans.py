"""The plan of one candidate on an NPU, and the error where none fits."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from akgpy import words
from akgpy.tiling.grid import Point
from akgpy.tiling.limits import FREE, DoesNotFitError, Rule, impossible, overflow
from akgpy.tiling.piped.pricing import Pricing, largest_piece
from akgpy.tiling.piped.space import Needs, joined
from akgpy.tiling.plan import Effort, LevelCost, Piping, Tile, TilePlan
from akgpy.tiling.problem import Box, ceil_div, resized, round_up
from akgpy.tiling.staging import Store

_MOST_INNER_STEPS = 256  # that are tried along one axis


def refusal(prices: Pricing, shape: tuple[int, ...]) -> DoesNotFitError:
    """Names the limit that the candidate nearest to fitting breaks."""
    mapping, space = prices.mapping, prices.space
    excess = {name: need / max(space.room[name], 0.5) for name, need in space.needs.items()}
    worst = np.zeros(shape) + np.where(prices.blocks.lawful, 0, np.inf)
    for ratio in excess.values():
        worst = np.maximum(worst, ratio)
    at = Point(shape, int(worst.argmin()))
    outer, inner = (
        dict(zip(mapping.problem.names, at.box(x), strict=True)) for x in (space.outer, space.inner)
    )
    if not at(prices.blocks.lawful):
        return DoesNotFitError(
            f"{mapping.first.name}: the tile {words.box(outer)} must be a whole number of the tiles "
            f"{words.box(inner)} in {mapping.engine.home.name}, keep a scatter's order, and divide the share "
            f"above it, which must end where a line of {mapping.machine.line} bytes of the results does"
        )
    name = max(excess, key=lambda name: at(excess[name]))
    sizes = inner if mapping.is_inner(space.routes.stores[name]) else outer
    return overflow(name, at(space.needs[name]), space.room[name], sizes)


class Choice:
    def __init__(self, prices: Pricing, at: Point) -> None:
        self.prices, self.at, self.space, self.mapping = prices, at, prices.space, prices.mapping
        self.outer, self.inner = at.box(prices.space.outer), at.box(self.space.inner)
        self.buffers, self.result_buffers = int(at(prices.buffers)), int(at(self.space.result_buffers))
        self.side: Box = ()
        if self.mapping.is_matrix:
            sums = self.space.sums(self.outer, self.inner, at(self.space.is_stepped)) * self.result_buffers
            self._sums = {self.mapping.engine.home.name: sums}
            self.side = self._side_tile()
            self.inner = self._deepened()

    def _needs(self, inner: Box, side: Box) -> Needs:
        space = self.space
        return joined(
            space.of_factors(self.outer, inner, self.buffers), self._sums, space.of_side(side, self.buffers)
        )

    def _side_tile(self) -> Box:
        """A part of the inner tile's results: as large as fits, but with a few for the pipes to overlap."""
        mapping, space, rules = self.mapping, self.space, self.space.grid.side_rules
        names, extents = mapping.problem.names, mapping.problem.extents

        def allowed(axis: int, size: int) -> int:
            if (found := (rules[axis] & Rule(most=self.outer[axis])).nearest(size)) is None:
                reason = f"{mapping.first.name} has {self.outer[axis]}"
                raise impossible(space.routes.workspace.name, names[axis], rules[axis], reason)
            return found

        live = [
            1 if axis in mapping.reduced else min(size, extents[axis]) for axis, size in enumerate(self.inner)
        ]
        box = tuple(allowed(axis, size) for axis, size in enumerate(live))
        if space.routes.is_direct:
            return box
        # Where the factors' blocks lie in the same memory, half of what is free is left for their depth.
        before = {name: self.at(nbytes) for name, nbytes in space.before_side.items()}
        room = {name: (n - before[name]) / 2 if name in before else n for name, n in space.room.items()}
        most, grains = largest_piece(math.prod(live), space.routes.sides), mapping.grains
        for axis in mapping.order_of(mapping.kept):
            while not (fits := _fits(space.of_side(box, self.buffers), room)) or math.prod(box) > most:
                half, unit = ceil_div(box[axis], 2), grains[axis] or 1
                if (size := round_up(half, unit)) >= box[axis]:
                    size = box[axis] if fits else half
                if allowed(axis, size) >= box[axis]:
                    break
                box = resized(box, axis, allowed(axis, size))
        return box

    def _deepened(self) -> Box:
        """The inner tile, as deep as its scratchpads allow."""
        inner, rules = self.inner, self.space.grid.inner_rules
        besides = joined(self._sums, self.space.of_side(self.side, self.buffers))
        room = {name: nbytes - besides.get(name, 0) for name, nbytes in self.space.room.items()}
        for axis in self.mapping.depth:
            outer, counts = (
                self.outer[axis],
                range(1, min(_MOST_INNER_STEPS, self.outer[axis] // inner[axis]) + 1),
            )
            sizes = (outer // count for count in counts if outer % (count * inner[axis]) == 0)
            boxes = (resized(inner, axis, size) for size in sizes if rules[axis].nearest(size) == size)
            inner = next(
                (x for x in boxes if _fits(self.space.of_factors(self.outer, x, self.buffers), room)), inner
            )
            if inner[axis] < outer:
                break
        return inner

    def _box(self, store: Store) -> Box:
        mapping = self.mapping
        if all(store.name != own.name for own in mapping.engine.stores):
            return self.side
        if store.is_registers and not mapping.is_matrix:  # one vector, unless more is demanded
            lanes, rules = mapping.engine.lanes(mapping.sweep.itemsize, None), self.space.grid.register_rules
            wanted = (math.gcd(size, lanes) if a == mapping.lane else 1 for a, size in enumerate(self.outer))
            return tuple(
                n if rule == FREE else rule.nearest(n) or n for n, rule in zip(wanted, rules, strict=True)
            )
        return self.inner if mapping.is_inner(store) else self.outer

    def _staged(self, store: Store) -> list[str]:
        """What it holds a whole tile of."""
        mapping, code, routes, name = self.mapping, self.space.code, self.space.routes, store.name
        found = [x for x in code.factors if name in self.space.route_of(x)]
        is_working = not mapping.is_matrix or all(name != own.name for own in mapping.engine.stores)
        found += [
            x for x in code.transfers if is_working and name in (routes.outward if x.written else routes.inward)
        ]
        home = mapping.engine.home if mapping.is_matrix else routes.workspace
        has_states = name == home.name and any(sweep.reductions for sweep in mapping.problem.sweeps)
        has_temporaries = is_working and name == routes.workspace.name and mapping.problem.code and code.slots
        names = dict.fromkeys(name for x in found for name in x.names)
        return [*names, *["temporaries"] * bool(has_temporaries), *["accumulators"] * has_states]

    def _cost(self, store: Store, nbytes: float) -> LevelCost:
        prices, name, staged = self.prices, store.name, self._staged(store)
        is_home = self.mapping.is_matrix and staged == ["accumulators"]
        return LevelCost(
            name,
            name if is_home else store.source,
            self.space.room[name],
            int(nbytes),
            round(self.at(prices.moved.get(name, 0))),
            self.at(prices.filling.get(name, 0)),
            tuple(staged),
            self.result_buffers if is_home else self.buffers if staged else 1,
        )

    def plan(self) -> TilePlan:
        prices, mapping, at, routes = self.prices, self.mapping, self.at, self.space.routes
        problem, engine, levels = mapping.problem, mapping.engine, mapping.machine.levels
        covers, runs = prices.blocks.shares.covers | prices.blocks.covers, at.box(prices.blocks.runs)
        runs = tuple(
            int(at(prices.blocks.shares.along[a])) if a in mapping.reduced else n for a, n in enumerate(runs)
        )
        share = tuple(covers.get(axis, count * self.outer[axis]) for axis, count in enumerate(runs))
        boxes = {level.name: self.outer if k else share for k, level in enumerate(levels)}
        boxes |= {store.name: self._box(store) for store in mapping.stores}

        needs = (
            self._needs(self.inner, self.side) if self.side else {k: at(n) for k, n in self.space.needs.items()}
        )
        own = [self._cost(routes.stores[store.name], needs.get(store.name, 0)) for store in mapping.stores]
        costs = [
            LevelCost(level.name, above.name, level.share(routes.cores), 0, own[0].moved_bytes, 0, ())
            for above, level in itertools.pairwise(levels)
        ] + own
        blocks, rounds, main_bytes = (
            at(prices.blocks.shares.blocks),
            at(prices.blocks.rounds),
            at(prices.main_bytes),
        )
        seconds = max(costs[0].seconds, main_bytes / levels[0].bandwidth)
        costs[0] = replace(costs[0], moved_bytes=round(main_bytes * rounds / blocks), seconds=seconds)

        computed = at(prices.points)
        width = math.prod(engine.unit.shape) if self.side else engine.lanes(mapping.sweep.itemsize, None)
        effort = Effort(
            engine.unit.name,
            problem.operations,
            2 * width * engine.rate * engine.cores,
            main_bytes,
            min(1, math.prod(problem.extents) / (computed * at(prices.blocks.all_steps))),
            blocks / (rounds * routes.cores),
        )
        busiest = max(at(prices.compute), *(cost.seconds for cost in costs))
        order = (*mapping.order_of(mapping.kept), *mapping.order_of(mapping.reduced))
        return TilePlan(
            problem.names,
            problem.extents,
            tuple(Tile(name, box, order) for name, box in boxes.items()),
            mapping.first.name,
            tuple(costs),
            effort,
            at(prices.compute),
            max(0, at(prices.seconds) - mapping.machine.launch - busiest),
            at(prices.seconds),
            main=problem.main,
            piping=Piping(self.inner, self.side, self.buffers, self.result_buffers),
        )


def _fits(needs: Needs, room: Mapping[str, float]) -> bool:
    return all(nbytes <= room[name] for name, nbytes in needs.items())

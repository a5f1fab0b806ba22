"""The bytes that tiles take in each scratchpad of an NPU. Sizes are numbers, or arrays of candidates."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from akgpy.tiling.candidates import Candidates
from akgpy.tiling.footprints import Operand, Sizes
from akgpy.tiling.mapping import Mapping
from akgpy.tiling.piped.code import dense
from akgpy.tiling.piped.routes import Route
from akgpy.tiling.sizes import cut, padded_to, product

Needs = dict[str, Any]  # bytes by memory


class Space:
    """A tile of the vector units is the outer one. After a matrix unit it is a part, the *side* tile."""

    def __init__(self, mapping: Mapping, grid: Candidates) -> None:
        assert mapping.routes is not None
        self.mapping, self.grid, self.routes, self.code = mapping, grid, mapping.routes, mapping.code
        self.outer, self.extents = grid.outer, mapping.problem.extents
        self.counts = list(map(cut, self.extents, self.outer))
        self.is_stepped: Any = product(self.counts, mapping.reduced) > 1
        self.lawful: Any
        self.inner, self.lawful = grid.least_inner() if mapping.is_matrix else (grid.inner, True)
        for axis, (outer, inner) in enumerate(zip(self.outer, grid.inner, strict=True)):
            if inner is not outer:
                covers = (outer >= self.extents[axis]) & (inner <= 2 * outer)
                self.lawful = self.lawful & ((outer % inner == 0) | covers)
        ordered = sorted(mapping.sweep.ordered)
        for k, axis in enumerate(ordered):  # tiles must take a scatter's points in their order
            for later in ordered[k + 1 :]:
                self.lawful = self.lawful & ((self.outer[axis] == 1) | (self.counts[later] == 1))

        self.room = {name: max(0, s.capacity - s.reserved) for name, s in self.routes.stores.items()}
        self.result_buffers: Any = 1
        if not mapping.is_matrix:
            self.needs = self.of_vectors(self.outer, grid.buffers, self.inner)
            return
        self.least_side = [self._least_side(axis) for axis in range(len(self.extents))]
        home, sums = mapping.engine.home.name, self.sums(self.outer, self.inner, self.is_stepped)
        self.before_side = joined(self.of_factors(self.outer, self.inner, grid.buffers), {home: sums})
        self.needs = joined(self.before_side, self.of_side(self.least_side, grid.buffers))
        # Where the sums share their memory, a second copy must leave as much again for the others.
        wanted = sums * (1 if home not in self.routes.outward else 2)
        self.result_buffers = 1 + (grid.buffers > 1) * (self.needs[home] + wanted <= self.room[home])
        for needs in (self.before_side, self.needs):
            needs[home] = needs[home] + sums * (self.result_buffers - 1)

    def _least_side(self, axis: int) -> int:
        rule = self.grid.side_rules[axis]
        return rule.nearest(1) or rule.least

    def _along(
        self, needs: Needs, route: Route, x: Operand, box: Sizes, copies: Any, inner: Sizes = ()
    ) -> None:
        for name in route:
            if store := self.routes.stores.get(name):
                own = inner if inner and self.mapping.is_inner(store) else box
                needs[name] = needs[name] + x.packed_bytes(own, store.alignment) * copies

    def of_vectors(self, box: Sizes, buffers: Any, inner: Sizes = ()) -> Needs:
        needs, routes = defaultdict[str, Any](int), self.routes
        for x in self.code.transfers:
            self._along(needs, routes.outward if x.written else routes.inward, x, box, buffers, inner)
        for x in self.code.slots:
            self._along(needs, (routes.workspace.name,), x, box, 1, inner)
        return needs

    def of_side(self, box: Sizes, buffers: Any) -> Needs:
        if self.routes.is_direct:
            return {}
        needs, route = self.of_vectors(box, buffers), self.routes.results[1:]
        sums = dense(self.mapping.order_of(self.mapping.kept), self.mapping.sweep.reductions[0].state_bytes)
        self._along(needs, route if self.code.product else route[:-1], sums, box, buffers)
        if self.mapping.splittable:  # the sums may have to leave as they are
            self._along(needs, self.routes.outward[1:], sums, box, buffers)
        return needs

    def of_factors(self, outer: Sizes, inner: Sizes, buffers: Any) -> Needs:
        needs = defaultdict[str, Any](int)
        for x in self.code.factors:
            *route, last = self.route_of(x)
            self._along(needs, tuple(route), x, outer, buffers)
            blocks = padded_to(self.as_matrix(x, inner), self.routes.stores[last].alignment)
            needs[last] = needs[last] + blocks * buffers
        return needs

    def route_of(self, factor: Operand) -> Route:
        return self.routes.factors[not factor.axes.isdisjoint(self.mapping.columns)]

    def as_matrix(self, x: Operand, box: Sizes) -> Any:
        """The bytes of a factor as a matrix unit takes it: in whole blocks, with its windows spread out."""
        layers, rows, columns, depth = self.sides(box)
        own = rows if x.axes.isdisjoint(self.mapping.columns) else columns
        return layers * own * depth * (x.itemsize * len(x.names) * x.copies)

    def sides(self, box: Sizes) -> list[Any]:
        """The layers, rows, columns and depth of a box, in whole blocks."""
        mapping = self.mapping
        groups = zip((mapping.rows, mapping.columns, mapping.depth), mapping.engine.unit.shape, strict=True)
        return [product(box, mapping.batch), *(padded_to(product(box, group), size) for group, size in groups)]

    def sums(self, outer: Sizes, inner: Sizes, is_stepped: Any) -> Any:
        """Where a tile takes several steps, the sums of all its inner tiles wait."""
        nbytes = math.prod(self.sides(inner)[:3]) * self.mapping.sweep.reductions[0].state_bytes
        each = padded_to(nbytes, self.mapping.engine.home.alignment)
        count = self.inner_tiles(outer, inner)
        return each if type(count) is int and count == 1 else each * np.where(is_stepped, count, 1)

    def inner_tiles(self, outer: Sizes, inner: Sizes) -> Any:
        return math.prod(cut(outer[a], inner[a]) for a in self.mapping.kept if outer[a] is not inner[a])

    def fits(self) -> Any:
        fitting = self.lawful
        for name, nbytes in self.needs.items():
            fitting = fitting & (nbytes <= self.room[name])
        return fitting


def joined(*parts: Needs) -> Needs:
    names: Sequence[str] = [*dict.fromkeys(name for part in parts for name in part)]
    return {name: sum(part[name] for part in parts if name in part) for name in names}

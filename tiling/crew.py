"""The threads of one block: how many lie along each axis, and what they keep in the scratchpad.

The solver asks with arrays of candidates and the code generator with the numbers of one plan, so a kernel
takes exactly the memory that was planned for it.

A thread's number has one digit for each axis, the lanes' first. Threads that a small tile of the results
would leave idle form *teams*, which take turns along the reduced axes.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from akgpy.tiling.footprints import Operand
from akgpy.tiling.mapping import Mapping
from akgpy.tiling.problem import Factor, Intermediate, Reduction
from akgpy.tiling.sizes import cut, padded_to, product

WIDEST_LOAD = 16  # bytes, of one thread
_FULL_BLOCK = 8  # warps
_TURNS = 4  # that each team has in one tile, at least
_POINTS_IN_REGISTERS = 32  # of an intermediate, in one thread


class FactorTile(NamedTuple):
    """One stage of a factor: a matrix of its rows or columns by the depth, with any windows spread out."""

    is_right: bool
    along_depth: bool  # its lines in the scratchpad run along the depth, as they do in main memory
    is_swizzled: bool  # as neighbouring lanes take the same piece of different lines
    itemsize: int
    lines: Any
    length: Any  # of a line, in elements
    pitch: Any  # in bytes

    @property
    def nbytes(self) -> Any:
        return self.lines * self.pitch


class Crew:
    def __init__(
        self, mapping: Mapping, outer: Sequence[Any], inner: Sequence[Any], warps: int | None = None
    ) -> None:
        """``warps`` is what the block must not exceed for the sake of teams."""
        assert mapping.threads is not None
        self.mapping, self.outer, self.warp = mapping, outer, mapping.threads.warp
        #: Along each axis: the workers, and the points of each.
        self.workers: list[Any] = [
            1 if axis in mapping.depth or own is size else cut(size, own)
            for axis, (size, own) in enumerate(zip(outer, inner, strict=True))
        ]
        self.own: list[Any] = [outer[a] if a in mapping.depth else size for a, size in enumerate(inner)]
        if mapping.problem.scores and not mapping.is_matrix:  # the threads of a row pair up by shuffles
            (axis,) = mapping.columns
            self.workers[axis] = np.exp2(np.ceil(np.log2(self.workers[axis])))
            self.own[axis] = np.ceil(outer[axis] / self.workers[axis])
        self.teams: Any = 1
        if mapping.has_teams:
            self._form_teams(min(warps or _FULL_BLOCK, mapping.threads.per_block // self.warp))
        #: The range of each digit, with its idle values, and the part of that which lies inside a warp.
        self.radices, self.in_warp = list(self.workers), [1] * len(outer)
        if mapping.shares_reductions:
            self._align_digits()
        self.count = product(self.radices, mapping.digits)
        self.warps = self.count if mapping.is_matrix else cut(self.count, self.warp)

    def _form_teams(self, warps: int) -> None:
        most = np.minimum(
            warps * self.warp / product(self.workers, self.mapping.digits),
            product(self.outer, self.mapping.depth) / _TURNS,
        )
        for axis in self.mapping.depth:
            count = np.exp2(np.floor(np.log2(np.maximum(1, np.minimum(most, self.outer[axis])))))
            self.workers[axis], self.own[axis] = count, np.ceil(self.outer[axis] / count)
            self.teams, most = self.teams * count, most / count

    def _align_digits(self) -> None:
        """Shuffles pair lanes whose numbers differ in one bit, so inside a warp each digit is whole bits."""
        left: Any = self.warp
        for axis in self.mapping.digits:
            count = self.workers[axis]
            if type(count) is not int or count > 1:
                self.in_warp[axis] = inside = np.minimum(left, np.exp2(np.ceil(np.log2(count))))
                self.radices[axis], left = padded_to(count, inside), left / inside

    def warps_sharing(self, axes: Iterable[int]) -> Any:
        """How many warps have a part of each result of a reduction over ``axes``."""
        return product(self.radices, axes) / product(self.in_warp, axes)

    def exchange_bytes(self, axes: Iterable[int], reduction: Reduction) -> Any:
        """Where warps meet to merge their states of a reduction, in a sweep over ``axes``."""
        if not self.mapping.shares_reductions:
            return 0
        states = (
            product(self.own, set(axes) - reduction.axes) * self.count / product(self.in_warp, reduction.axes)
        )
        nbytes = sum(padded_to(states * size, WIDEST_LOAD) for size in reduction.part_bytes)
        return nbytes * (self.warps_sharing(reduction.axes) > 1)

    def slot_bytes(self, slot: Intermediate) -> tuple[Any, Any]:
        """What an intermediate takes in each thread's registers, and in the scratchpad. One of them is 0."""
        points = product(self.own, slot.axes)
        is_small, nbytes = points <= _POINTS_IN_REGISTERS, points * slot.itemsize
        return nbytes * is_small, nbytes * (self.warps * self.warp) * (1 - is_small)

    def staged_padding(self, operand: Operand, crossed: bool) -> int:
        """After each line of an operand that is read across its lines, or these would share a bank."""
        width = self.mapping.first.bank_width
        return max(width, operand.itemsize) if crossed and width else 0

    def factor_tile(self, factor: Factor) -> FactorTile:
        mapping = self.mapping
        is_right = not factor.axes.isdisjoint(mapping.columns)
        groups = mapping.depth, mapping.columns if is_right else mapping.rows
        along, across = (min(map(factor.shortest_stride, group), default=np.inf) for group in groups)
        depth = product(self.own, mapping.depth)
        return self._tile(is_right, self._side(is_right), depth, factor.stored_bytes, bool(along <= across))

    @property
    def keys_each(self) -> Any:
        """How many of a step's keys each worker takes the scores of."""
        mapping, keys = self.mapping, product(self.outer, self.mapping.depth)
        if mapping.is_matrix:
            return padded_to(keys, mapping.engine.unit.shape[2])
        return cut(keys, product(self.workers, mapping.columns))

    def score_tiles(self) -> list[FactorTile]:
        """Those of the queries and of one step's keys, if the scores are their product."""
        scores = self.mapping.problem.scores
        assert scores is not None
        sides = self._side(False), self.keys_each * product(self.workers, self.mapping.columns)
        return [self._tile(bool(k), sides[k], scores.depth, *factor) for k, factor in enumerate(scores.factors)]

    def _side(self, is_right: bool) -> Any:
        mapping = self.mapping
        axes = mapping.columns if is_right else mapping.rows
        own = product(self.own, axes)
        own = padded_to(own, mapping.engine.unit.shape[is_right]) if mapping.is_matrix else own
        return own * product(self.workers, axes)

    def _tile(self, is_right: bool, side: Any, depth: Any, itemsize: int, along_depth: bool) -> FactorTile:
        mapping = self.mapping
        depth = padded_to(depth, mapping.engine.unit.shape[2]) if mapping.is_matrix else depth
        lines, length = (side, depth) if along_depth else (depth, side)
        lines, pitch = lines * product(self.outer, mapping.batch), padded_to(length * itemsize, WIDEST_LOAD)
        return FactorTile(
            is_right, along_depth, along_depth or mapping.is_matrix, itemsize, lines, length, pitch
        )

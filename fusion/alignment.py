"""Puts two sets of statements on common axes, so that they touch shared tensors at the same points."""

from collections.abc import Sequence
from dataclasses import dataclass

from akgpy.ir.affine import Affine, Iter, affine
from akgpy.ir.extents import grain, is_open, pieces
from akgpy.ir.statements import Statement, substituted


@dataclass(frozen=True)
class _Match:
    """What the axes of each side stand for so far, and the axes that only one side has."""

    meanings: tuple[dict[Iter, Affine], dict[Iter, Affine]]
    unmatched: tuple[frozenset[Iter], frozenset[Iter]]
    fresh: int

    def _replacing(self, axis: Iter, value: Affine) -> tuple[dict[Iter, Affine], dict[Iter, Affine]]:
        first, second = ({k: v.replace({axis: value}) for k, v in side.items()} for side in self.meanings)
        return first, second

    def split(self, axis: Iter, inner_extent: int) -> "_Match":
        outer, inner = Iter(self.fresh, pieces(axis.extent, inner_extent)), Iter(self.fresh + 1, inner_extent)
        first, second = (side - {axis} | {outer, inner} if axis in side else side for side in self.unmatched)
        meanings = self._replacing(axis, affine(outer) * inner_extent + affine(inner))
        return _Match(meanings, (first, second), self.fresh + 2)

    def joined(self, a: Iter, b: Iter) -> "_Match":
        return _Match(
            self._replacing(b, affine(a)), (self.unmatched[0] - {a}, self.unmatched[1] - {b}), self.fresh
        )


def aligned(first: Sequence[Statement], second: Sequence[Statement]) -> tuple[Statement, ...] | None:
    """Both sets over common axes, in the order given, or None if each has axes that the other lacks."""
    own = [sorted(frozenset[Iter]().union(*(s.axes for s in side))) for side in (first, second)]
    shift = max((axis.number for axis in own[0]), default=-1) + 1
    moved = {axis: Iter(shift + k, axis.extent) for k, axis in enumerate(own[1])}
    match = _Match(
        ({axis: affine(axis) for axis in own[0]}, {axis: affine(new) for axis, new in moved.items()}),
        (frozenset(own[0]), frozenset(moved.values())),
        shift + len(moved),
    )
    for a, b in _shared_accesses(first, second):
        match = _unified(match, a, b) or match
    for axis in sorted(match.unmatched[0], reverse=True):
        partners = [other for other in match.unmatched[1] if other.extent == axis.extent]
        if partners:
            match = match.joined(axis, max(partners))
    if all(match.unmatched):
        return None
    return substituted(first, match.meanings[0]) + substituted(second, match.meanings[1])


def _shared_accesses(first: Sequence[Statement], second: Sequence[Statement]) -> list[tuple[Affine, Affine]]:
    """Pairs of addresses into one tensor: values that flow between the sides first, then the largest."""
    written = {s.target for s in (*first, *second)}
    ours, theirs = (
        {r.tensor: r.affines[0] for s in side for r in s.reads} | {s.target: s.address for s in side}
        for side in (first, second)
    )
    shared = sorted((t for t in ours if t in theirs), key=lambda t: (t not in written, -t.size))
    return [(ours[tensor], theirs[tensor]) for tensor in shared]


def _unified(match: _Match, first: Affine, second: Affine) -> _Match | None:
    """``match`` with axes split and joined until the two addresses are one expression, if they can be."""
    if not first.is_linear or not second.is_linear or first.constant != second.constant:
        return None
    while True:
        sides = [
            sorted((abs(k), k, axis) for axis, k in value.replace(meaning).terms if isinstance(axis, Iter))
            for value, meaning in zip((first, second), match.meanings, strict=True)
        ]
        if sides[0] == sides[1]:
            return match
        differing = next(((a, b) for a, b in zip(*sides, strict=False) if a != b), None)
        if differing is None or differing[0][1] != differing[1][1]:
            return None
        a, b = differing[0][2], differing[1][2]
        short, long = sorted((a, b), key=lambda axis: axis.extent)
        if a not in match.unmatched[0] or b not in match.unmatched[1]:
            return None
        if a.extent != b.extent and (is_open(short) or grain(long.extent) % short.extent):
            return None
        match = match.joined(a, b) if a.extent == b.extent else match.split(long, short.extent)

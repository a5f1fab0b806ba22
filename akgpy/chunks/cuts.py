"""The axes along which a stage can be cut, and how a cut spreads from a tensor to what it reads."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from akgpy.chunks.merging import can_merge
from akgpy.ir import walk
from akgpy.ir.affine import Affine, Iter, Loaded, Parameter, Quotient
from akgpy.ir.graph import Scatter, Tensor
from akgpy.rewrite.ranks import is_ranked
from akgpy.rewrite.windows import axis_places

#: For each axis of a tensor, the numbers of the cuts with which its window moves.
Motion = tuple[frozenset[int], ...]

_MOST_SEEDS = 2  # roots whose axes are tried; the others follow
_MOST_CUTS = 4


@dataclass(frozen=True, eq=False)
class Cut:
    extent: int
    axes: Mapping[Tensor, Iter]  # of each root that has it
    grain: int  # a size that is a multiple of this splits no row of a reshape
    share: float  # of the stage's work, what it divides
    spares: frozenset[Tensor]  # those that a chunk still needs whole

    def reduces(self, root: Tensor) -> bool:
        return root in self.axes and self.axes[root] not in axis_places(root)


def load(tensor: Tensor) -> float:
    """Roughly the work of a tensor, for comparing it with others."""
    return math.prod(axis.extent for axis in tensor.domain) * walk.work(tensor.expressions) + tensor.size * (
        len(tensor.domain) > tensor.ndim
    )


def motion_of(index: Sequence[Affine], moving: Mapping[Iter, frozenset[int]]) -> Motion:
    """Of what is read at ``index``. A loaded subscript may be anywhere, so its window stands still."""

    def cuts(subscript: Affine) -> frozenset[int]:
        atoms = list(subscript.atoms())
        if any(isinstance(atom, Loaded) for atom in atoms):
            return frozenset()
        own = frozenset(atom.number for atom in atoms if isinstance(atom, Parameter))
        return own.union(*(moving.get(atom, ()) for atom in atoms if isinstance(atom, Iter)))

    return tuple(map(cuts, index))


def moving_axes(tensor: Tensor, motion: Motion) -> dict[Iter, frozenset[int]]:
    return {axis: motion[k] for axis, k in axis_places(tensor).items() if motion[k]}


def operand_motions(
    tensor: Tensor, motion: Motion, moving: Mapping[Iter, frozenset[int]] | None = None
) -> Iterator[tuple[Tensor, Motion]]:
    """``moving`` has the cuts of its iterators, if there are more than ``motion`` tells."""
    moving = moving or moving_axes(tensor, motion)
    yield from ((read.tensor, motion_of(read.affines, moving)) for read in tensor.reads)
    if isinstance(tensor.definition, Scatter):
        yield tensor.definition.base, motion


class _Spread:
    """Where the cut of one axis of one root goes."""

    def __init__(self, root: Tensor, axis: Iter, inside: Sequence[Tensor]) -> None:
        self.axis, self.grain = axis, 1
        self.motions: dict[Tensor, set[Motion]] = defaultdict(set)
        self.work: dict[Tensor, bool] = {root: True}  # whether the cut shrinks a tensor
        cut, place = frozenset([0]), axis_places(root).get(axis)
        self._pass_on(root, tuple(cut if k == place else frozenset() for k in range(root.ndim)), {axis: cut})
        for tensor in reversed(inside):
            for motion in self.motions.get(tensor, ()):
                self.work[tensor] = self.work.get(tensor, False) or any(motion)
                self._pass_on(tensor, motion, moving_axes(tensor, motion))

    def _pass_on(self, tensor: Tensor, motion: Motion, moving: Mapping[Iter, frozenset[int]]) -> None:
        for operand, moved in operand_motions(tensor, motion, moving):
            self.motions[operand].add(moved)
        for atom in (atom for read in tensor.reads for index in read.affines for atom in index.atoms()):
            if isinstance(atom, Quotient) and any(
                atom.numerator.coefficient(axis) == 1 and axis.extent == self.axis.extent for axis in moving
            ):
                self.grain = math.lcm(self.grain, atom.divisor)

    @cached_property
    def marks(self) -> set[tuple[Tensor, int]]:
        return {
            (t, k) for t, own in self.motions.items() for motion in own for k, cuts in enumerate(motion) if cuts
        }


def find_cuts(roots: Sequence[Tensor], inside: Sequence[Tensor]) -> list[Cut]:
    """Those that divide most work come first. ``inside`` has all that the stage computes, in order."""
    loads = {tensor: load(tensor) + 1 for tensor in inside}
    spreads = {root: [_Spread(root, axis, inside) for axis in _cuttable(root)] for root in roots}

    def weight(root: Tensor) -> float:
        return max((sum(map(loads.__getitem__, spread.work)) for spread in spreads[root]), default=0)

    cuts: list[Cut] = []
    taken: set[tuple[Tensor, Iter]] = set()
    order = sorted(roots, key=weight, reverse=True)
    for seed in order[:_MOST_SEEDS]:
        for first in (spread for spread in spreads[seed] if (seed, spread.axis) not in taken):
            chosen, marks = {seed: first}, first.marks | _own_marks(seed, first.axis)
            for root in (root for root in order if root is not seed):
                free = (s for s in spreads[root] if s.axis.extent == first.axis.extent)
                shared = [
                    (sum(t.size for t, _ in (s.marks | _own_marks(root, s.axis)) & marks), -k, s)
                    for k, s in enumerate(free)
                    if (root, s.axis) not in taken
                ]
                if shared:
                    chosen[root] = max(shared)[2]
                    marks |= chosen[root].marks
            divided = {t for spread in chosen.values() for t, shrinks in spread.work.items() if shrinks}
            share = sum(map(loads.__getitem__, divided)) / sum(loads.values())
            axes = {root: spread.axis for root, spread in chosen.items()}
            taken.update(axes.items())
            spares = frozenset(
                t for s in chosen.values() for t, own in s.motions.items() if not all(map(any, own))
            )
            cuts.append(
                Cut(first.axis.extent, axes, math.lcm(*(s.grain for s in chosen.values())), share, spares)
            )
    return sorted(cuts, key=lambda cut: (-round(cut.share, 1), -cut.extent))[:_MOST_CUTS]


def _own_marks(root: Tensor, axis: Iter) -> set[tuple[Tensor, int]]:
    return {(root, place) for own, place in axis_places(root).items() if own == axis}


def _cuttable(root: Tensor) -> list[Iter]:
    ranks = root.expressions[2].iters if is_ranked(root) else ()
    axes = root.domain if can_merge(root) else axis_places(root)
    return [axis for axis in axes if axis.extent > 1 and axis not in ranks]

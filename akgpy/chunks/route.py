"""All that running a graph in chunks needs to know, as plain records."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from akgpy.ir.affine import Affine, Atom, Clamped, Parameter, Quotient
from akgpy.ir.dtypes import Array
from akgpy.ir.graph import Graph, Shape, Tensor, Window
from akgpy.tiling.problem import ALIGNMENT, ceil_div, round_up

Point = tuple[int, ...]  # a chunk's number along each cut
Box = tuple[slice, ...]
Form = tuple[bool, ...]  # along each cut, whether a chunk is the shorter last one


class Merging(NamedTuple):
    """``start`` makes states of the first parts, ``merge`` takes the next ones in, and ``finish`` ends."""

    start: Graph
    merge: Graph  # its inputs are the states, which it updates, and then the parts
    finish: Graph


class Part(NamedTuple):
    """A window of a tensor that outlives the chunk."""

    tensor: Tensor
    window: Window

    @property
    def nbytes(self) -> int:
        return Tensor(self.window.shape, self.tensor.dtype).nbytes

    @property
    def is_contiguous(self) -> bool:
        shape = self.window.shape
        first = next((k for k, size in enumerate(shape) if size > 1), len(shape))
        return shape[first + 1 :] == self.tensor.shape[first + 1 :]

    def box(self, point: Point) -> Box:
        starts = (_value(start, point) for start in self.window.origin)
        return tuple(slice(start, start + size) for start, size in zip(starts, self.window.shape, strict=True))


@dataclass(frozen=True, eq=False)
class Share:
    """The roots on which the cuts have the same effect."""

    results: tuple[Part, ...]
    outputs: tuple[int, ...]  # of the piece's graph
    kept: tuple[int, ...]  # the cuts that move their windows
    reduced: tuple[int, ...]  # those over which they merge
    idle: tuple[int, ...]  # the others, along which only the first chunk counts
    merging: Merging | None


@dataclass(frozen=True, eq=False)
class Piece:
    graph: Graph  # it takes the windows of ``sources``, and then perhaps the chunk's point
    sources: tuple[Part, ...]
    shares: tuple[Share, ...]
    twice: frozenset[Tensor] = frozenset()  # computed for two windows

    @property
    def takes_point(self) -> bool:
        return len(self.graph.inputs) > len(self.sources)

    @cached_property
    def graphs(self) -> list[Graph]:
        """Those that merge."""
        return [graph for share in self.shares for graph in share.merging or ()]

    def overwrites(self, result: Part, updated: Mapping[Tensor, Tensor]) -> bool:
        """Whether the result must wait until the piece has read the input that it goes over."""
        return any(part.tensor is updated.get(result.tensor) for part in self.sources)


@dataclass(eq=False)
class Grid:
    """The chunks of one stage. They run in row-major order."""

    roots: tuple[Tensor, ...]
    extents: Shape  # of the cuts
    sizes: Shape
    known: dict[Form, Piece]

    @cached_property
    def counts(self) -> Shape:
        return tuple(map(ceil_div, self.extents, self.sizes))

    @property
    def count(self) -> int:
        return math.prod(self.counts)

    @cached_property
    def forms(self) -> list[Form]:
        """That of the first chunk comes first."""
        uneven = (bool(extent % size) for extent, size in zip(self.extents, self.sizes, strict=True))
        return list(itertools.product(*((False, True) if rest else (False,) for rest in uneven)))

    def points(self) -> Iterator[Point]:
        return itertools.product(*map(range, self.counts))

    def form_at(self, point: Point) -> Form:
        return tuple(
            (k + 1) * size > extent for k, extent, size in zip(point, self.extents, self.sizes, strict=True)
        )

    def piece(self, form: Form) -> Piece:
        return self.known[form]

    @property
    def pieces(self) -> list[Piece]:
        return [*map(self.piece, self.forms)]

    def waiting(self, share: Share) -> list[int]:
        """The cuts along which each chunk has states of its own, since they turn while those are unfinished."""
        return [k for k in share.kept if k > share.reduced[0]]

    def state_bytes(self, share: Share) -> int:
        """Of one set of states."""
        return sum(aligned(t.nbytes) for t in share.merging.finish.inputs) if share.merging else 0

    def all_state_bytes(self, share: Share) -> int:
        sets = math.prod(self.counts[k] for k in self.waiting(share)) if share.merging else 0
        return sets * self.state_bytes(share)


class Leg(NamedTuple):
    """A stage has the room from offset 0, and the tensors that are held meanwhile lie beyond."""

    grid: Grid
    room: int
    held: Mapping[Tensor, int]  # with their offsets


class Route(NamedTuple):
    graph: Graph  # each of its results is a tensor of its own
    legs: tuple[Leg, ...]
    nbytes: int
    constants: Mapping[Tensor, Array]
    summary: str

    @property
    def pieces(self) -> list[Piece]:
        return [piece for leg in self.legs for piece in leg.grid.pieces]


def aligned(nbytes: int) -> int:
    return round_up(nbytes, ALIGNMENT)


def _value(index: Affine, point: Point) -> int:
    def of(atom: Atom) -> int:
        if isinstance(atom, Clamped):
            return min(max(_value(atom.value, point), 0), atom.extent - 1)
        if isinstance(atom, Quotient):
            return _value(atom.numerator, point) // atom.divisor
        assert isinstance(atom, Parameter), "a window starts at an expression of parameters"
        return point[atom.number]

    return index.constant + sum(k * of(atom) for atom, k in index.terms)

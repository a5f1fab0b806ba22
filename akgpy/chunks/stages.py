"""A stage: its grid of chunks, and the memory and the time that running them takes."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from akgpy.chunks.cuts import Cut
from akgpy.chunks.pieces import Part, Piece, Point, Share, cut_piece
from akgpy.fusion.memory import ALIGNMENT
from akgpy.ir.affine import Affine, Parameter, affine
from akgpy.ir.graph import Graph, Shape, Tensor
from akgpy.runtime.executable import Demand
from akgpy.tiling.problem import round_up

_CHUNK_SECONDS = 60e-6  # of Python; on a cluster they pass while other chunks run
_COPY_RATE, _NETWORK_RATE = 5e9, 0.5e9  # estimates, in bytes per second
_PAGES = 1 << 16  # bytes of a file that the system maps around each that is touched
_STAGE_LATENCY = 5e-3  # on a cluster
_USUAL_WORKERS = 16  # a plan does not follow the cluster's size, so that the bits do not either

Form = tuple[bool, ...]  # along each cut, whether a chunk is the shorter last one


class Arrival(NamedTuple):
    """How an argument that is not in memory as kernels need it comes in. With neither field, it is copied."""

    strides: tuple[int, ...] = ()  # in bytes, of a mapped file
    blocks: Shape = ()  # of a Dask array

    def resident_bytes(self, part: Part) -> int:
        """Beside its buffer: the pages of a file, or another library's array."""
        if not self.strides:
            return part.nbytes
        runs, span = 1, part.tensor.dtype.itemsize
        for stride, size in sorted(zip(map(abs, self.strides), part.window.shape, strict=False)):
            runs, span = (runs * size, span) if stride > span + _PAGES else (runs, span + stride * (size - 1))
        return max(part.nbytes, runs * (span + _PAGES) - _PAGES)

    def fetched_bytes(self, part: Part) -> int:
        """Dask computes whole blocks, however little of them is wanted."""
        sides = zip(part.window.shape, self.blocks, strict=False)
        return self.resident_bytes(part) * math.prod(max(1, block // size) for size, block in sides)


@dataclass(frozen=True)
class Costs:
    """What pricing a stage needs to know."""

    of_piece: Callable[[Graph], Demand]
    of_merging: Callable[[Graph], Demand]
    brought: Mapping[Tensor, Arrival]
    updated: Mapping[Tensor, Tensor]  # for each result that goes over an input, that input
    is_remote: bool

    @property
    def workers(self) -> int:
        return _USUAL_WORKERS if self.is_remote else 1

    def best_span(self, seconds: float) -> float:
        """For so much work in one stage."""
        return seconds / self.workers + _STAGE_LATENCY * self.is_remote

    def buffer_bytes(self, part: Part) -> int:
        if part.tensor in self.brought:
            return aligned(part.nbytes) + aligned(self.brought[part.tensor].resident_bytes(part))
        return 0 if part.is_contiguous else aligned(part.nbytes)

    def moving_seconds(self, part: Part) -> float:
        arrival = self.brought.get(part.tensor)
        return (self.buffer_bytes(part) + (arrival.fetched_bytes(part) if arrival else 0)) / _COPY_RATE

    def overwrites(self, piece: Piece, result: Part) -> bool:
        """Whether the result must wait until the piece has read what it replaces."""
        return any(part.tensor is self.updated.get(result.tensor) for part in piece.sources)


class Price(NamedTuple):
    nbytes: int
    seconds: float  # of all the work
    span: float  # from the first chunk to the last, which on a cluster is less
    longest: float  # seconds of one chunk


def aligned(nbytes: int) -> int:
    return round_up(nbytes, ALIGNMENT)


class Stage:
    """Chunks run in row-major order. The cuts that something is reduced along come last, so few states wait."""

    def __init__(
        self, roots: Sequence[Tensor], inside: Sequence[Tensor], sizes: Sequence[tuple[Cut, int]], name: str
    ) -> None:
        real = sorted((x for x in sizes if x[1] < x[0].extent), key=lambda x: sum(map(x[0].reduces, roots)))
        self.roots, self.inside, self.name = tuple(roots), inside, name
        self.cuts, self.sizes = tuple(cut for cut, _ in real), tuple(size for _, size in real)
        self.counts = tuple(-(-cut.extent // size) for cut, size in real)
        self._pieces: dict[Form, Piece] = {}

    @property
    def count(self) -> int:
        return math.prod(self.counts)

    @cached_property
    def forms(self) -> list[Form]:
        """That of the first chunk comes first."""
        uneven = (bool(cut.extent % size) for cut, size in zip(self.cuts, self.sizes, strict=True))
        return list(itertools.product(*((False, True) if rest else (False,) for rest in uneven)))

    def points(self) -> Iterator[Point]:
        return itertools.product(*map(range, self.counts))

    def form_at(self, point: Point) -> Form:
        return tuple(
            (k + 1) * size > cut.extent for k, cut, size in zip(point, self.cuts, self.sizes, strict=True)
        )

    def piece(self, form: Form) -> Piece:
        if form not in self._pieces:
            spans: dict[Cut, tuple[Affine, int]] = {}
            for number, (cut, size, is_last) in enumerate(zip(self.cuts, self.sizes, form, strict=True)):
                whole, rest = divmod(cut.extent, size)
                spans[cut] = (
                    (affine(whole * size), rest) if is_last else (affine(Parameter(number, whole)) * size, size)
                )
            self._pieces[form] = cut_piece(self.roots, self.inside, spans, self.name)
        return self._pieces[form]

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

    def price(self, costs: Costs, *, roughly: bool = False) -> Price:
        """``roughly`` takes all chunks to be like the first."""
        first = self.piece(self.forms[0])
        nbytes = max(_room(self.piece(form), costs) for form in self.forms[: 1 if roughly else None])
        chunks = math.prod(cut.extent / size for cut, size in zip(self.cuts, self.sizes, strict=True))
        longest = costs.of_piece(first.graph).seconds
        results = [part for share in first.shares for part in share.results]
        each = longest + sum(map(costs.moving_seconds, (*first.sources, *results)))
        each += sum(costs.of_merging(share.merging.merge).seconds for share in first.shares if share.merging)
        states = sum(map(self.all_state_bytes, first.shares))
        if not costs.is_remote:
            seconds = chunks * each + self.count * _CHUNK_SECONDS
            return Price(states + nbytes, seconds, seconds, longest)
        sending = chunks * sum(tensor.nbytes for tensor in first.graph.outputs) / _NETWORK_RATE
        span = costs.best_span(max(chunks, costs.workers) * each + sending)
        return Price(states + nbytes, chunks * each + sending, span, longest)

    def __str__(self) -> str:
        names = ", ".join(map(repr, self.roots))
        sides = (f"{size} of {cut.extent}" for cut, size in zip(self.cuts, self.sizes, strict=True))
        return f"{names}: " + (f"{self.count} chunks, {' by '.join(sides)}" if self.cuts else "whole")


def _room(piece: Piece, costs: Costs) -> int:
    """For one chunk. The programs take turns in one scratch."""
    outputs = piece.graph.outputs
    nbytes = sum(map(costs.buffer_bytes, piece.sources))
    for share in piece.shares:
        for part in share.results:
            is_buffered = costs.overwrites(piece, part) or (share.idle and not share.merging)
            nbytes += max(costs.buffer_bytes(part), aligned(part.nbytes) if is_buffered else 0)
        nbytes += sum(aligned(outputs[k].nbytes) for k in share.outputs) if share.merging else 0
    if costs.is_remote:  # results arrive in arrays of their own
        nbytes += sum(aligned(tensor.nbytes) for tensor in outputs)
    scratch = (demand.nbytes for demand in map(costs.of_merging, piece.graphs))
    return nbytes + aligned(max([costs.of_piece(piece.graph).nbytes, *scratch]))

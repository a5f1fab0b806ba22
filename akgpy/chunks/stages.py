"""A stage: its grid of chunks, and the memory and the time that running them takes."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from akgpy.chunks.cuts import Cut
from akgpy.chunks.pieces import cut_piece
from akgpy.chunks.route import Form, Grid, Part, Piece, aligned
from akgpy.ir.affine import Affine, Parameter, affine
from akgpy.ir.graph import Graph, Shape, Tensor
from akgpy.runtime.executable import Demand

_CHUNK_SECONDS = 60e-6  # of Python; on a cluster they pass while other chunks run
_COPY_RATE, _NETWORK_RATE = 5e9, 0.5e9  # estimates, in bytes per second
_PAGES = 1 << 16  # bytes of a file that the system maps around each that is touched
_STAGE_LATENCY = 5e-3  # on a cluster
_USUAL_WORKERS = 16  # a plan does not follow the cluster's size, so that the bits do not either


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


class Price(NamedTuple):
    nbytes: int
    seconds: float  # of all the work
    span: float  # from the first chunk to the last, which on a cluster is less
    longest: float  # seconds of one chunk


class Stage(Grid):
    """The cuts that something is reduced along come last, so few states wait. Pieces are made on demand."""

    def __init__(
        self, roots: Sequence[Tensor], inside: Sequence[Tensor], sizes: Sequence[tuple[Cut, int]], name: str
    ) -> None:
        real = sorted((x for x in sizes if x[1] < x[0].extent), key=lambda x: sum(map(x[0].reduces, roots)))
        self.inside, self.name, self.cuts = inside, name, tuple(cut for cut, _ in real)
        super().__init__(tuple(roots), tuple(x.extent for x in self.cuts), tuple(size for _, size in real), {})

    def piece(self, form: Form) -> Piece:
        if form not in self.known:
            spans: dict[Cut, tuple[Affine, int]] = {}
            for number, (cut, size, is_last) in enumerate(zip(self.cuts, self.sizes, form, strict=True)):
                whole, rest = divmod(cut.extent, size)
                spans[cut] = (
                    (affine(whole * size), rest) if is_last else (affine(Parameter(number, whole)) * size, size)
                )
            self.known[form] = cut_piece(self.roots, self.inside, spans, self.name)
        return self.known[form]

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
            is_buffered = piece.overwrites(part, costs.updated) or (share.idle and not share.merging)
            nbytes += max(costs.buffer_bytes(part), aligned(part.nbytes) if is_buffered else 0)
        nbytes += sum(aligned(outputs[k].nbytes) for k in share.outputs) if share.merging else 0
    if costs.is_remote:  # results arrive in arrays of their own
        nbytes += sum(aligned(tensor.nbytes) for tensor in outputs)
    scratch = (demand.nbytes for demand in map(costs.of_merging, piece.graphs))
    return nbytes + aligned(max([costs.of_piece(piece.graph).nbytes, *scratch]))

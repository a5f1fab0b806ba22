"""The order in which a temporary's axes lie in memory.

Where contractions read through sliding windows, vectors serve best along an axis that no window moves
on: such an axis is long, needs no halo, and is the one that a convolution's accumulators lie along. So
temporaries keep the windowed axes, and all that correspond to them, outside their other axes. A chain
of convolutions then converts only where it meets an argument.

Any other temporary is dense, unless writing it so and reading it back would each be a transposition, or a
loop steps across its long rows.
"""

import functools
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import networkx as nx

from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine, Iter
from akgpy.ir.extents import Open, live
from akgpy.ir.graph import Compute, Graph, Tensor, row_major
from akgpy.rewrite.mapping import through_views
from akgpy.tiling.machine import Machine
from akgpy.tiling.problem import ceil_div, power_of_two_above

#: Stands for a stride that only a call gives, as its powers do for those further out. It is so large that an
#: address can be taken apart again, and it is no multiple of a page.
PITCH = 2**80 + 16

Pitches = tuple[Affine, ...]  # the k-th power of ``PITCH`` stands for the product of the first k


_LONG_ROW = 8  # cache lines
_PHASES = 2  # so few places after the last windowed axis are no channels


class Layout(NamedTuple):
    strides: tuple[int, ...]  # in elements
    offset: Affine = Affine()
    pitches: Pitches = ()
    room: int = 0  # the elements that a temporary with gaps takes


def open_layouts(graph: Graph) -> Iterator[tuple[int, Layout]]:
    """Of the arguments with an open axis inside another. They are dense; temporaries keep their capacity."""
    for position, tensor in enumerate(graph.inputs + graph.outputs):
        strides, pitches, run = list[int](), list[Affine](), 1
        for axis, extent in reversed(list(enumerate(tensor.shape))):
            strides.insert(0, run * PITCH ** len(pitches))
            if isinstance(extent, Open) and math.prod(tensor.shape[:axis]) > 1:
                pitches.append(live(extent) * run)
                run = 1
            else:
                run *= extent
        if pitches:
            yield position, Layout(tuple(strides), pitches=tuple(pitches))


def temporary_layouts(
    graph: Graph,
    stored: set[Tensor],
    results: Collection[Tensor],
    given: Mapping[Tensor, Layout],
    machine: Machine,
) -> dict[Tensor, Layout]:
    """Layouts for the temporaries that are better not dense in the order of their axes."""
    temporaries = {t for t in stored.difference(results) if isinstance(t.definition, Compute)}
    return {
        **dict(_unturned(graph, stored, temporaries, given)),
        **dict(_channels_last(graph, temporaries, machine)),
        **dict(_read_by_loops(graph, temporaries, machine)),
    }


def _read_by_loops(
    graph: Graph, temporaries: Collection[Tensor], machine: Machine
) -> Iterator[tuple[Tensor, Layout]]:
    """These keep their order, and may get gaps between their rows.

    A row that is gathered then touches no more lines than it must. Long rows that a loop steps across lie an
    odd number of lines apart, or else they would all fall into a few sets of a cache.
    """
    for reader in (tensor for tensor in graph.tensors if tensor.has_loop):
        for read in reader.reads:
            tensor, line = read.tensor, max(1, machine.line // read.dtype.itemsize)
            if not read.counters or tensor not in temporaries:
                continue
            last = max(k for k, at in enumerate(read.affines) if expr.position(at).counters)
            outer, inner = tensor.shape[: last + 1], tensor.shape[last + 1 :]
            row = math.prod(inner)
            if walk.is_gathered(read):
                row = min(power_of_two_above(row), ceil_div(row, line) * line)
            elif row >= _LONG_ROW * line:
                row = (ceil_div(row, line) | 1) * line
            strides = (*row_major([*outer, row])[:-1], *row_major(inner))
            yield tensor, Layout(strides, room=math.prod(outer) * row)


def with_innermost(tensor: Tensor, inner: Sequence[int]) -> Layout:
    order = [*(k for k in range(tensor.ndim) if k not in inner), *inner]
    strides = dict(zip(order, row_major([tensor.shape[k] for k in order]), strict=True))
    return Layout(tuple(strides[k] for k in range(tensor.ndim)))


def _unturned(
    graph: Graph, stored: Collection[Tensor], temporaries: Collection[Tensor], given: Mapping[Tensor, Layout]
) -> Iterator[tuple[Tensor, Layout]]:
    """The temporaries whose sources and readers all run along one axis, which is not their last."""

    @functools.cache
    def contiguous(tensor: Tensor) -> set[int]:
        strides = given[tensor].strides if tensor in given else row_major(tensor.shape)
        return set(sorted((k for k, n in enumerate(tensor.shape) if n > 1), key=lambda k: abs(strides[k]))[:1])

    pointwise = {t: t.reads for t in graph.tensors if _is_pointwise(t)}
    offered: dict[Tensor, set[int]] = {}
    for tensor in graph.tensors:
        large = (read for read in pointwise.get(tensor, ()) if 2 * read.tensor.size >= tensor.size)
        moving = {
            axis.number for read in large for k in offered[read.tensor] for axis in read.affines[k].iters()
        }
        offered[tensor] = moving or contiguous(tensor)
    wanted: dict[Tensor, set[int]] = defaultdict(set)
    for tensor in reversed(graph.tensors):
        axes = wanted[tensor]
        if tensor in temporaries and len(axes) == 1 and axes == offered[tensor] != contiguous(tensor):
            yield tensor, with_innermost(tensor, [*axes])
        elif tensor in stored:
            axes = contiguous(tensor)
        for operand in () if tensor in pointwise else tensor.operands:
            wanted[operand] |= contiguous(operand)
        for read in pointwise.get(tensor, ()):
            wanted[read.tensor] |= {
                k for k, at in enumerate(read.affines) for a in at.iters() if a.number in axes
            }


def _is_pointwise(tensor: Tensor) -> bool:
    return isinstance(tensor.definition, Compute) and tensor.definition.reducer is None


def _channels_last(graph: Graph, temporaries: set[Tensor], machine: Machine) -> Iterator[tuple[Tensor, Layout]]:
    windowed = _windowed_axes(graph)
    reads = (read for tensor in graph.tensors for read in tensor.reads) if windowed else ()
    stepped = {(read.tensor, k) for read in reads for k, at in enumerate(read.affines) if at.terms}
    for tensor in _near_products(graph) & temporaries if windowed else ():
        space = [k for k in range(tensor.ndim) if (tensor, k) in windowed]
        lanes = machine.lanes(max(4, tensor.dtype.itemsize))
        if not space or (space[-1] < tensor.ndim - 1 and math.prod(tensor.shape[space[-1] + 1 :]) > _PHASES):
            continue
        # The first axis stays first if it can: it is most often a batch, which cores and slices cut.
        inner = range(min(1, space[0] - 1), space[0]) if space[0] else ()
        # An axis whose elements are picked one by one, as the taps of an unrolled sum are, fills no lanes.
        if math.prod(tensor.shape[k] for k in inner if (tensor, k) in stepped) >= lanes:
            yield tensor, with_innermost(tensor, inner)


def _near_products(graph: Graph) -> set[Tensor]:
    """What feeds a sum of products through views, or follows one. Elsewhere a transpose would not pay."""
    found: set[Tensor] = set()
    fed: set[Tensor] = set()
    for tensor in graph.tensors:
        if len(tensor.domain) > tensor.ndim and len(tensor.reads) > 1:
            found.add(tensor)
            fed.update(read.tensor for read in walk.reads(through_views(tensor.expressions)))
        elif not found.isdisjoint(tensor.operands):
            found.add(tensor)
    for tensor in reversed(graph.tensors):  # and what meets those point by point, as a saved mask does
        if tensor in found and _is_pointwise(tensor):
            found.update(operand for operand in tensor.operands if operand.shape == tensor.shape)
    return found | fed


def _windowed_axes(graph: Graph) -> set[tuple[Tensor, int]]:
    """The axes whose subscript somewhere is a place plus a tap, and those that step along with them."""
    steps = []
    seeds = set()
    for tensor in graph.tensors:
        for read in tensor.reads:
            for axis, subscript in enumerate(read.affines):
                terms = sorted((abs(k), atom) for atom, k in subscript.terms if isinstance(atom, Iter))
                overlaps = len(terms) == 2 and terms[0][0] * terms[0][1].extent > terms[1][0]
                if overlaps:
                    seeds.add((read.tensor, axis))
                if overlaps or len(terms) == 1:
                    place = min(atom for _, atom in terms)
                    if place.number < tensor.ndim:
                        steps.append(((tensor, place.number), (read.tensor, axis)))
    linked = nx.connected_components(nx.Graph(steps)) if seeds else ()
    return seeds.union(*(axes for axes in linked if not seeds.isdisjoint(axes)))

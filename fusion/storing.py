"""Which tensors are stored, and which are computed again wherever they are read.

Results, reductions and loops are always stored. For any other tensor, the time to compute it again for each
reader, with the inputs that this fetches again, is weighed against writing it once and reading it back.
Readers are decided before what they read, so a costly chain is stored at its end.

Storing is no final verdict: where writer and readers come to share a loop nest, the value never
leaves the registers or the tile.
"""

import math
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Literal

from akgpy.fusion.reasons import Cause, Reason
from akgpy.ir import walk
from akgpy.ir.affine import Iter, affine, dot
from akgpy.ir.expr import Cast, Const, Expr, Guard, Read
from akgpy.ir.graph import Compute, Graph, Scatter, Tensor, own_point, row_major
from akgpy.tiling.machine import Machine
from akgpy.tiling.timing import NEST_SECONDS

_HIDDEN_WORK = 8  # instructions per vector that cost nothing while a kernel waits for memory
_RELOADING_WORK = 2  # what a stored value costs in place of its work
_HOISTED_WORK = 200  # a single value is computed outside all loops, so only its code counts
_MANY_USES = 64  # of a factor's element; beside so many, storing it costs less than packing it
_MOST_PLACES = 16
_MOST_SOURCES = 64
_NOT_STORED = (Cause.USED_ONCE, Cause.ONE_VALUE, Cause.VIEW, Cause.RECOMPUTING_PAYS, Cause.TUNED_INLINE)

#: Where a search has a tensor computed: in each reader, once, or once and in a nest of its own.
Place = Literal["inline", "stored", "apart"]


@dataclass(frozen=True, slots=True)
class _Cone:
    """All that goes into a tensor, back to the tensors that are stored in any case."""

    work: float  # per element
    sources: frozenset[Tensor]
    guarded: bool
    gathers: bool = False
    is_padded: bool = True  # it only picks, converts and pads the elements of one tensor


@dataclass(frozen=True, slots=True)
class _Place:
    """One copy of a tensor's expression in the statement of ``root``."""

    root: Tensor
    evaluations: int
    in_factor: bool = False  # of a contraction
    in_loop: bool = False
    gathered: bool = False  # by a loop


def stored_tensors(
    graph: Graph,
    results: Collection[Tensor],
    constants: Collection[Tensor],
    machine: Machine,
    placed: Mapping[Tensor, Place],
) -> tuple[set[Tensor], dict[Tensor, Reason]]:
    """The tensors to store, and for each tensor that is computed, why it is stored or not."""
    stored = {t for t in graph.tensors if not isinstance(t.definition, Compute) or t.definition.reducer}
    stored.update(results, (t for t in graph.tensors if t.has_loop))
    cones = _cones(graph, stored)
    fixed = set(constants)
    for tensor in graph.tensors:
        given = [x for x in tensor.operands if x.operands or not isinstance(x.definition, Compute)]
        operands = given if isinstance(tensor.definition, Scatter) else tensor.operands
        if operands and fixed.issuperset(operands) and tensor not in results:
            if graph.symbols is not None and tensor.is_open:
                continue
            fixed.add(tensor)
    places: dict[Tensor, dict[int, _Place]] = {tensor: {} for tensor in graph.tensors}
    numbers: dict[Hashable, int] = {}
    reasons: dict[Tensor, Reason] = {}

    def number(key: Hashable) -> int:
        return numbers.setdefault(key, len(numbers))

    for tensor in reversed(graph.tensors):
        own = places.pop(tensor)
        if isinstance(how := tensor.definition, Scatter):
            reasons[tensor] = Reason(Cause.SCATTER)
        elif isinstance(how, Compute):
            if tensor in stored:
                reasons[tensor] = Reason(Cause.REDUCTION if how.reducer or tensor.has_loop else Cause.RESULT)
            elif tensor in placed:
                reasons[tensor] = Reason(Cause.TUNED_INLINE if placed[tensor] == "inline" else Cause.TUNED)
            elif _is_better_a_view(tensor, own) or _is_padded_by_copies(
                tensor, cones[tensor], own.values(), machine
            ):
                reasons[tensor] = Reason(Cause.VIEW)
            elif tensor in fixed and _is_worth_folding(tensor, cones[tensor], own.values(), fixed):
                reasons[tensor] = Reason(Cause.CONSTANT)
            elif _slows_a_loop(tensor, cones[tensor], own.values()):
                reasons[tensor] = Reason(Cause.LOOPED)
            elif _is_packed_often(tensor, own.values(), machine) and _is_dear_to_pack(
                tensor, cones[tensor], fixed
            ):
                reasons[tensor] = Reason(Cause.FACTOR)
            else:
                reasons[tensor] = _weighed(tensor, cones[tensor], own.values(), machine)
            if reasons[tensor].cause not in _NOT_STORED:
                stored.add(tensor)
        if tensor in stored:
            own = {number(tensor): _Place(tensor, _points(tensor))}
        everywhere = set(walk.unguarded_nodes(tensor.expressions))
        reads = tensor.reads
        # The factors of a contraction are packed, and so computed about once however often they are used.
        packed = (
            tensor in stored and len(tensor.domain) > tensor.ndim and all(_is_reused(r, tensor) for r in reads)
        )
        for read in reads:
            copied = max(read.tensor.size, math.prod(axis.extent for axis in read.iters))  # windows overlap
            same_point = read.affines == own_point(tensor.shape) and read in everywhere
            for key, place in own.items():
                at = key if same_point else number((key, read.affines, read in everywhere or tensor))
                if read.counters:
                    places[read.tensor][at] = _in_loop(tensor, read, machine)
                else:
                    places[read.tensor][at] = _Place(tensor, copied, True) if packed else place
        for base in set(tensor.operands) - {read.tensor for read in reads}:
            places[base][number((tensor, "base"))] = _Place(tensor, base.size)
    return stored, reasons


def _in_loop(tensor: Tensor, read: Read, machine: Machine) -> _Place:
    """What does not change along a loop's lanes takes a whole instruction for one element."""
    ragged = frozenset[Iter]().union(*(counter.iters for counter in read.counters))
    lane = max((axis for axis in tensor.axes if axis.extent > 1 and axis not in ragged), default=None)
    waste = 1 if lane in read.iters or machine.staging else machine.lanes(max(4, read.dtype.itemsize))
    evaluations = walk.trips(read) * math.prod(axis.extent for axis in read.iters) * waste
    return _Place(tensor, round(evaluations), in_loop=True, gathered=walk.is_gathered(read))


def _slows_a_loop(tensor: Tensor, cone: _Cone, places: Collection[_Place]) -> bool:
    """Whether a loop would load its rows element by element, or else gather more often than it must."""
    if not any(place.in_loop for place in places):
        return False
    if isinstance(value := tensor.expressions[0], Read) and not value.operands:
        last = max((axis for axis in tensor.axes if axis.extent > 1), default=None)
        steps = dot(value.affines, row_major(value.tensor.shape)).stride(last) if last else 0
        return steps not in (0, 1) and len(value.iters) > 1
    gathers = sum(place.evaluations for place in places if place.gathered)
    return gathers >= 2 * tensor.size and not cone.is_padded


def _is_better_a_view(tensor: Tensor, places: Collection[int]) -> bool:
    """Whether its source is better stored: it is a reshape, or larger than that, as sliding windows are."""
    (value, *_) = tensor.expressions
    if not isinstance(value, Read) or value.operands or len(places) > _MOST_PLACES:
        return False
    source, points = value.tensor, tuple(map(affine, tensor.axes))
    keeps_order = dot(value.affines, row_major(source.shape)) == dot(points, row_major(tensor.shape))
    return tensor.size > source.size or (tensor.size == source.size and keeps_order)


def _is_packed_often(tensor: Tensor, places: Collection[_Place], machine: Machine) -> bool:
    """Whether it is a factor of a CPU's contraction, which packs it anew for each block of lanes."""
    uses = (_points(place.root) // tensor.size for place in places if place.in_factor)
    return machine.staging is None and max(uses, default=0) >= _MANY_USES


def _is_dear_to_pack(tensor: Tensor, cone: _Cone, fixed: Collection[Tensor]) -> bool:
    """A view is if it skips elements. Stored densely, its axes can also join into longer ones."""
    if isinstance(value := tensor.expressions[0], Read) and not value.operands:
        address = dot(value.affines, row_major(value.tensor.shape))
        steps = [abs(address.stride(axis) or 1) for axis in tensor.axes if axis.extent > 1]
        return tensor not in fixed and min(steps, default=1) > 1
    is_gathered = cone.gathers and tensor not in fixed
    return is_gathered or ((cone.work > 0 or cone.gathers) and _follows_a_nest(tensor, cone, fixed))


def _follows_a_nest(tensor: Tensor, cone: _Cone, fixed: Collection[Tensor]) -> bool:
    """Whether a nest that is needed anyway has its operands at hand, and could store it as it ends."""
    made = [source for source in cone.sources if isinstance(source.definition, Compute) and source not in fixed]
    return any(source.size == tensor.size or _points(source) == tensor.size for source in made)


def _points(tensor: Tensor) -> int:
    return math.prod(axis.extent for axis in tensor.domain)


def _is_padded_by_copies(tensor: Tensor, cone: _Cone, places: Collection[_Place], machine: Machine) -> bool:
    """Whether it is a padded factor of an NPU's matrix unit."""
    if machine.staging is None or machine.threads or not cone.is_padded or len(places) > _MOST_PLACES:
        return False
    given = [x for x in cone.sources if machine.staging.matrix(x.dtype.name)]
    is_exact = bool(given) and tensor.dtype.itemsize >= given[0].dtype.itemsize
    return is_exact and all(place.in_factor for place in places)


def _is_reused(read: Read, reader: Tensor) -> bool:
    return any(axis.extent > 1 and axis not in read.iters for axis in reader.axes)


def _cones(graph: Graph, stored: Collection[Tensor]) -> dict[Tensor, _Cone]:
    cones: dict[Tensor, _Cone] = {}
    for tensor in graph.tensors:
        if tensor in stored:
            cones[tensor] = _Cone(0, frozenset((tensor,)), guarded=False)
            continue
        nodes = walk.nodes(tensor.expressions)
        parts = [cones[node.tensor] for node in nodes if isinstance(node, Read)]
        work = sum(walk.node_work(node) * _share(node, tensor) for node in nodes) + sum(
            cones[node.tensor].work * min(1, node.tensor.size / tensor.size)
            for node in nodes
            if isinstance(node, Read)
        )
        sources = frozenset[Tensor]().union(*(part.sources for part in parts))
        cones[tensor] = _Cone(
            min(work, 1e6) if len(sources) <= _MOST_SOURCES else 1e6,
            sources if len(sources) <= _MOST_SOURCES else frozenset(),
            any(part.guarded for part in parts) or any(isinstance(node, Guard) for node in nodes),
            any(part.gathers for part in parts) or any(isinstance(x, Read) and x.operands for x in nodes),
            len(parts) == 1 and parts[0].is_padded and all(map(_only_pads, nodes)),
        )
    return cones


def _share(node: Expr, tensor: Tensor) -> float:
    """Of the elements, those that pay for a node: a loaded subscript serves a whole row."""
    if not isinstance(node, Read) or not node.operands or not tensor.size:
        return 1
    return math.prod(axis.extent for axis in {a for x in node.operands for a in x.iters}) / tensor.size


def _only_pads(node: Expr) -> bool:
    return isinstance(node, Read | Cast | Const) or (
        isinstance(node, Guard) and isinstance(node.args[1], Const)
    )


def _is_worth_folding(
    tensor: Tensor, cone: _Cone, places: Collection[_Place], fixed: Collection[Tensor]
) -> bool:
    """Whether to keep a function of constants between calls. A factor is kept in its packed form anyway."""
    used_per_call = any(place.root not in fixed and not place.in_factor for place in places)
    return used_per_call and cone.work > 1 and tensor.size <= max((t.size for t in cone.sources), default=0)


def _weighed(tensor: Tensor, cone: _Cone, places: Collection[_Place], machine: Machine) -> Reason:
    # A guard is a branch, whose code is not shared between copies: nested ones would double it each time.
    if len(places) > 1 and cone.guarded:
        return Reason(Cause.BRANCHES)
    if len(places) > _MOST_PLACES:
        return Reason(Cause.MANY_PLACES if cone.work > 0 else Cause.VIEW)
    again = sum(place.evaluations for place in places) - tensor.size
    if again <= 0:
        return Reason(Cause.USED_ONCE)
    if tensor.size == 1 and cone.work <= _HOISTED_WORK:
        return Reason(Cause.ONE_VALUE)
    # Overlapping windows of a stored tensor are read where they are; else each would be packed.
    if cone.work > 0 and again >= tensor.size and any(place.in_factor for place in places):
        return Reason(Cause.FACTOR)
    if cone.guarded and _is_packed_often(tensor, places, machine):  # packing would test each element's bounds
        return Reason(Cause.FACTOR)
    statements = len({place.root for place in places})
    fetched = sum(min(source.size, tensor.size) * source.dtype.itemsize for source in cone.sources)
    bandwidth = machine.home(2 * max(fetched, tensor.nbytes)).port_bandwidth
    # Shifted copies in one statement each bring loads of their own, so their work is not hidden.
    hidden = _HIDDEN_WORK if len(places) == statements else _RELOADING_WORK
    instructions = again * max(0, cone.work - hidden) / machine.lanes(max(4, tensor.dtype.itemsize))
    recomputing = instructions / machine.rate + (statements - 1) * fetched / bandwidth
    storing = NEST_SECONDS + (1 + statements) * tensor.nbytes / bandwidth
    return Reason(Cause.STORING_PAYS if recomputing > storing else Cause.RECOMPUTING_PAYS, recomputing, storing)

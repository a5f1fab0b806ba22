"""Wide accesses to memory: where they are possible, and how a run of points is moved with them."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from akgpy.fusion.sweeps import Sweep
from akgpy.ir import walk
from akgpy.ir.affine import Affine, Iter, Loaded, affine
from akgpy.ir.expr import Expr, Guard, Read
from akgpy.schedule.gpu.steps import VECTOR_BYTES, Place, Recorder, holds

_SECTOR = 32  # bytes that main memory sends at least
_NARROW_SHARE = 0.1  # of the bytes, which may be left to narrow accesses for the sake of the others
_MOST_REGISTER_BYTES = 256  # for one run of each operand

_Conditions = frozenset[Affine] | None


def access_width(place: Place, run: Iter) -> int:
    """How many points of a run lie side by side, aligned, for one access."""
    width = math.gcd(run.extent, VECTOR_BYTES // place.tensor.dtype.itemsize)
    while width > 1 and not _is_loaded_along(place.address, run):
        piece, step = Iter(-1, run.extent // width), Iter(-2, width)
        start = place.address.replace({run: affine(piece) * width + affine(step)}) - affine(step)
        if step not in start.iters() and start % width == Affine():
            return width
        width //= 2
    return 1


def _is_loaded_along(address: Affine, axis: Iter) -> bool:
    return any(isinstance(atom, Loaded) and axis in atom.value.iters for atom in address.atoms())


def places_of(sweep: Sweep) -> list[Place]:
    """All that a sweep reads and writes."""
    reads = [Place(read.tensor, read.affines[0]) for read in walk.reads(sweep.expressions)]
    return reads + [Place(statement.target, statement.address) for statement in sweep.statements]


def run_length(places: Iterable[Place], lane: Iter, most: int) -> int:
    """The longest run along ``lane``, dividing ``most``, of which nearly all bytes take a single access.

    With several accesses to a run, each would leave a part of the sectors that it touches unused.
    """
    places = [place for place in places if lane in place.address.iters()]
    streams = [place for place in places if not _is_scattered(place, lane)]
    weights = [math.prod(axis.extent for axis in x.address.iters()) * x.tensor.dtype.itemsize for x in streams]
    weights = [min(weight, x.tensor.nbytes) for weight, x in zip(weights, streams, strict=True)]
    length = math.gcd(most, VECTOR_BYTES) if streams else 1
    while length > 1:
        turn, run = Iter(-3, -(-lane.extent // length)), Iter(-4, length)
        runs = (x.at({lane: affine(turn) * length + affine(run)}) for x in streams)
        is_narrow = [run in x.address.iters() and access_width(x, run) < length for x in runs]
        narrow = sum(weight for weight, is_so in zip(weights, is_narrow, strict=True) if is_so)
        held = length * sum(place.tensor.dtype.itemsize for place in places)
        if narrow <= _NARROW_SHARE * sum(weights) and held <= _MOST_REGISTER_BYTES:
            break
        length //= 2
    return length


def _is_scattered(place: Place, lane: Iter) -> bool:
    stride = abs(place.address.stride(lane) or 0) * place.tensor.dtype.itemsize
    return stride >= _SECTOR or _is_loaded_along(place.address, lane)


def steadied(constraint: Affine, run: Iter | None) -> Affine:
    """An equal test that holds or fails for the whole run, if there is one."""
    if run is None or run not in constraint.iters():
        return constraint
    coarse = constraint // run.extent
    return constraint if run in coarse.iters() else coarse


def transfer(
    rec: Recorder, to: Place, source: Place, run: Iter | None, constraints: Collection[Affine] = ()
) -> None:
    """Copy the points of a run at which the constraints hold."""
    if run is None:
        with rec.when(holds(constraints)):
            rec.move(to, source, 1)
        return
    width = min(access_width(to, run), access_width(source, run))
    piece, step = rec.iterator(run.extent // width), rec.iterator(width)
    points, start = {run: affine(piece) * width + affine(step)}, {step: Affine()}
    to, source = to.at(points), source.at(points)
    tests = [steadied(constraint.replace(points), step) for constraint in constraints]
    edges = [test for test in tests if step in test.iters()]
    with rec.loop(piece, unrolled=True), rec.when(holds(test for test in tests if test not in edges)):
        whole = holds(test.replace({step: affine(k)}) for test in edges for k in _deciding(test, step))
        with rec.when(whole):
            rec.move(to.at(start), source.at(start), width)
        with rec.when(~whole), rec.loop(step, unrolled=True), rec.when(holds(edges)):
            rec.move(to, source, 1)


def _deciding(test: Affine, step: Iter) -> Sequence[int]:
    """The steps at which a test must hold to hold at all of them."""
    slope = test.stride(step)
    return range(step.extent) if slope is None else [0 if slope > 0 else step.extent - 1]


def load_conditions(roots: Sequence[Expr]) -> dict[Read, frozenset[Affine]]:
    """The reads that can be made ahead of the arithmetic, each with the constraints under which it is made."""
    paths: defaultdict[Expr, set[_Conditions]] = defaultdict(set, {root: {frozenset()} for root in roots})
    found: dict[Read, frozenset[Affine]] = {}
    for node in reversed(walk.nodes(roots)):
        own = _weakest(paths[node])
        if isinstance(node, Read) and own is not None and not node.counters:
            found[node] = own
        branches = _branches(node, own) if isinstance(node, Guard) else ()
        for k, operand in enumerate(node.operands):
            paths[operand].add(branches[k] if k < len(branches) else own)
    return found


def _branches(guard: Guard, own: _Conditions) -> tuple[_Conditions, _Conditions]:
    if own is None or len(guard.operands) > len(guard.args):
        return None, None
    first, *others = guard.affines
    return own.union(guard.affines), None if others else own | {-first - 1}


def _weakest(paths: Collection[_Conditions]) -> _Conditions:
    """The one that all the others imply, if it is plain to see."""
    if frozenset() in paths:
        return frozenset()
    known = [path for path in paths if path is not None]
    least = min(known, key=len) if len(known) == len(paths) else None
    return least if least is not None and all(least <= path for path in known) else None

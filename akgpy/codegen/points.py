"""Evaluates expressions at the points of one register tile.

A value is a vector only if it varies along the lanes, and it is computed once for all the unrolled
copies that agree on the axes it depends on. That sharing is what makes a register tile of a contraction.
"""

import functools
import itertools
from collections import ChainMap
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from akgpy.codegen.builder import Tir, Value, floor_divide, integer, intrinsic
from akgpy.codegen.trips import Trip
from akgpy.codegen.vectors import Active, Vectors
from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine, Atom, Iter, Loaded, Quotient, affine
from akgpy.ir.dtypes import INT64, DType
from akgpy.ir.expr import Const, Expr, Guard, Loop, LoopCounter, Position, Read, Select
from akgpy.ir.extents import Open
from akgpy.ir.graph import Tensor
from akgpy.schedule.passes import Lookahead

Offsets = Mapping[Iter, int]  # which unrolled copy: how far it lies from the first along each axis


class Place(NamedTuple):
    """One unrolled copy."""

    offsets: Offsets
    active: Active
    point: Mapping[Iter, Affine]


class Frame:
    """What one routine's code can name: its buffers, and the variable of each coordinate and counter."""

    def __init__(self, vectors: Vectors, buffers: Mapping[Tensor, Tir]) -> None:
        self.vectors, self.math, self.builder = vectors, vectors.math, vectors.builder
        self.buffers, self.variables, self.scalar = buffers, vectors.integers.variables, vectors.integers.scalar
        self.lookahead: Lookahead | None = None  # of the pass at hand
        self._numbers = itertools.count(1 << 20)

    def counter(self, tir: Tir, extent: int) -> Affine:
        """A variable from 0 to below ``extent``, for use in affine expressions."""
        iterator = Iter(next(self._numbers), extent)
        self.variables[iterator] = tir
        return affine(iterator)


class Points:
    """The register tile whose first point is at ``corner``."""

    def __init__(self, frame: Frame, corner: Mapping[Iter, Affine], lane: Iter | None, active: Active) -> None:
        self.frame, self.vectors, self.math, self.builder = frame, frame.vectors, frame.math, frame.builder
        self.lane_axis = lane
        self._lane = Iter(-1, active.count)
        self._corner = dict(corner)
        if lane is not None:
            self._corner[lane] += affine(self._lane)
        self.place = Place({}, active, self._corner)
        self._known: ChainMap[Hashable, Value] = ChainMap()
        self._terms: dict[LoopCounter, tuple[int, Value]] = {}  # of the open loops: a name, and the counter
        self._names = itertools.count()

    @property
    def active(self) -> Active:
        return self.place.active

    def move(self, offsets: Offsets, count: int) -> None:
        """Turn to another copy, of which ``count`` lanes are inside the tile."""
        point = {axis: at + offsets.get(axis, 0) for axis, at in self._corner.items()}
        self.place = Place(offsets, replace(self.active, count=count), point)

    def _key(self, node: Expr) -> Hashable:
        key = (node, *(offset for axis, offset in self.place.offsets.items() if axis in node.iters))
        return (key, frozenset(self._terms[x][0] for x in node.counters)) if node.counters else key

    def distinct(self, node: Expr, places: Sequence[Place]) -> list[Place]:
        """One of the places for each value that the node has at them."""
        return [alike[0] for alike in _alike(node, places)]

    def supply(self, node: Expr, value: Value) -> None:
        self._known[self._key(node)] = value

    def wrap(self, value: Value) -> Expr:
        """An expression that stands for a value already computed."""
        node = expr.variable(f"#{next(self._names)}", value.dtype)
        self._known[node,] = value
        return node

    def value(self, root: Expr) -> Value:
        def needed(node: Expr) -> Sequence[Expr]:
            return () if self._key(node) in self._known else walk.always_needed(node)

        self._compute(walk.postorder([root], needed), [self.place])
        return self._known[self._key(root)]

    def interleave(self, roots: Sequence[Expr], copies: Sequence[tuple[Offsets, int]]) -> None:
        places = []
        for copy in copies:
            self.move(*copy)
            places.append(self.place)
        self.evaluate(roots, places)

    def evaluate(self, roots: Sequence[Expr], places: Sequence[Place]) -> None:
        """Compute each node for all copies before the next, since a core looks only so far ahead."""
        self._compute(walk.postorder(roots, walk.always_needed), places)

    def _compute(self, nodes: Sequence[Expr], places: Sequence[Place]) -> None:
        here = self.place
        for node in nodes:
            for self.place in places:
                if (key := self._key(node)) in self._known:
                    continue
                if isinstance(node, Loop):
                    self._loops(node, nodes, places)
                elif isinstance(node, Select) and node.rare:
                    self._rarely(node, places if walk.has_loop(node.args[1:2]) else [self.place])
                else:
                    self._known[key] = self._computed(node)
        self.place = here

    def _loops(self, first: Loop, nodes: Sequence[Expr], places: Sequence[Place]) -> None:
        """It shares its trip with the loops among ``nodes`` that have its counter and need not wait."""

        def waits(node: Expr) -> bool:
            return isinstance(node, Loop) and self._key(node) not in self._known

        loops = [first]
        for other in nodes:
            if (
                isinstance(other, Loop)
                and other.counter is first.counter
                and other is not first
                and waits(other)
            ):
                before = walk.postorder(walk.always_needed(other), walk.always_needed)
                loops += [other] * (not any(map(waits, before)))
        self.evaluate([x for loop in loops[1:] for x in walk.always_needed(loop)], places)
        far = self.frame.lookahead.buffers if self.frame.lookahead else ()
        inside = dict.fromkeys(
            x for loop in loops for x in walk.term_nodes(loop) if first.counter in x.counters
        )
        gathers = [x for x in inside if isinstance(x, Read) and x.tensor in far and walk.is_gathered(x)]
        for alike in _alike(first.counter, places):
            Trip(self, loops, alike, gathers).emit()

    @contextmanager
    def at_term(self, counter: LoopCounter, value: Value) -> Iterator[None]:
        """Inside a loop. What is computed there is forgotten at its end."""
        terms, self._terms = self._terms, self._terms | {counter: (next(self._names), value)}
        with self.when(None):
            yield
        self._terms = terms

    def _computed(self, node: Expr) -> Value:
        match node:
            case Const():
                return self.math.constant(node.value, node.dtype)
            case Read():
                return self.load(node.tensor, node.affines[0])
            case Position():
                return self._index(self._placed(node.affines[0]))
            case Guard():
                return self._guarded(node)
            case LoopCounter():
                return self._terms[node][1]
        return self.math.of_node(node, [self._known[self._key(arg)] for arg in node.args])

    def _placed(self, index: Affine) -> Affine:
        return index.replace(self.place.point)

    def _subscript(self, atom: Loaded) -> Value:
        if isinstance(atom.value, LoopCounter) and atom.value.extent <= atom.extent:
            return self.value(atom.value)
        key = (atom, self._key(atom.value))
        if key not in self._known:
            live = self._index(atom.extent.live) if isinstance(atom.extent, Open) else None
            self._known[key] = self.math.subscript(atom, self.value(atom.value), live)
        return self._known[key]

    def _varies(self, atom: Atom) -> bool:
        """Whether an atom other than the lane itself differs between lanes."""
        if isinstance(atom, Quotient):
            return any(inner == self._lane or self._varies(inner) for inner, _ in atom.numerator.terms)
        return isinstance(atom, Loaded) and self._subscript(atom).lanes > 1

    def _run(self, placed: Affine, buffer: Tir | None) -> tuple[Tir, int]:
        """The first lane's value and the step per lane, leaving out the terms that vary otherwise."""
        steady = tuple(term for term in placed.terms if term[0] != self._lane and not self._varies(term[0]))
        start = self.frame.scalar(
            Affine(steady, placed.constant), lambda atom: self._subscript(atom).tir, buffer
        )
        return start, placed.coefficient(self._lane)

    def _index(self, placed: Affine, buffer: Tir | None = None) -> Value:
        start, stride = self._run(placed, buffer)
        total = (
            self.vectors.ramp(start, stride, self.active.lanes, buffer)
            if stride
            else self.builder.bind(start, INT64)
        )
        for atom, k in placed.terms:
            if not isinstance(atom, Loaded | Quotient) or not self._varies(atom):
                continue
            if isinstance(atom, Loaded):
                term = self._subscript(atom)
            else:
                inner, signed = self._index(atom.numerator), atom.numerator.bounds()[0] < 0
                term = inner._replace(
                    tir=floor_divide(inner.tir, atom.divisor, signed=signed, lanes=inner.lanes)
                )
            step = Value(self.vectors.integers.number(k, buffer), INT64)
            total = self.math.apply("add", total, self.math.apply("mul", term, step))
        return total

    def run(self, address: Affine, tensor: Tensor | None = None) -> tuple[Tir, int] | None:
        """An address as its first lane and its step per lane, if it has that form."""
        placed = self._placed(address)
        return (
            None
            if any(self._varies(atom) for atom, _ in placed.terms)
            else self._run(placed, tensor and self.frame.buffers[tensor])
        )

    def load(self, tensor: Tensor, address: Affine) -> Value:
        buffer = self.frame.buffers[tensor]
        if run := self.run(address, tensor):
            return self.vectors.load(buffer, tensor.dtype, *run, self.active)
        return self.vectors.gather(
            buffer, tensor.dtype, self._index(self._placed(address), buffer), self.active
        )

    def store(self, tensor: Tensor, address: Affine, x: Value) -> None:
        run = self.run(address, tensor)
        assert run is not None, "lanes lie only along axes that a store steps through evenly"
        self.vectors.store(self.frame.buffers[tensor], x, *run, self.active)

    @contextmanager
    def when(self, condition: Tir | None, mask: Value | None = None) -> Iterator[None]:
        """A branch. What is computed inside is forgotten at its end."""
        place, self._known = self.place, self._known.new_child()
        self.place = place if mask is None else place._replace(active=replace(place.active, mask=mask))
        with self.builder.when(condition):
            yield
        self.place, self._known = place, self._known.parents

    def lanes_of(self, node: Expr) -> int:
        return self.active.lanes if self.lane_axis in node.iters else 1

    def register(self, dtype: DType, lanes: int, initial: Value) -> Tir:
        register = self.builder.registers(dtype, lanes)
        self.vectors.put(register, integer(0), initial, lanes)
        return register

    def _where_active(self, condition: Value) -> Value:
        is_plain = condition.lanes == 1 or self.active.is_full
        return condition if is_plain else self.math.apply("and", condition, self.vectors.mask(self.active))

    def _guarded(self, node: Guard) -> Value:
        """Each side runs only if some lane takes it, and then loads only for those lanes."""
        placed = [self._placed(constraint) for constraint in node.affines]
        if any(constraint.bounds()[1] < 0 for constraint in placed):
            return self.value(node.args[1])
        zero = self.math.constant(0, INT64)
        tests = [self.math.apply("le", zero, self._index(c)) for c in placed if c.bounds()[0] < 0]
        if not tests:
            return self.value(node.args[0])
        inside = functools.reduce(functools.partial(self.math.apply, "and"), tests)
        lanes, sides = self.lanes_of(node), []
        for side, taken in zip(node.args, (inside, self.math.apply("not", inside)), strict=True):
            if isinstance(side, Const) or self._key(side) in self._known:
                sides.append(self.value(side))
                continue
            taken = self._where_active(taken)
            register = self.register(node.dtype, lanes, self.math.constant(0, node.dtype))
            with self.when(self.math.any_lane(taken), taken if taken.lanes > 1 else None):
                self.vectors.put(register, integer(0), self.value(side), lanes)
            sides.append(self.vectors.get(register, integer(0), node.dtype, lanes))
        return self.math.select(inside, *sides)

    def _rarely(self, node: Select, places: Sequence[Place]) -> None:
        """One branch for all the places, so that a loop in it serves them together."""
        places, lanes = self.distinct(node, places), self.lanes_of(node)
        registers, needed = [], []
        for self.place in places:
            registers.append(self.register(node.dtype, lanes, self.value(node.args[2])))
            needed.append(self._where_active(self.value(node.args[0])))
        anywhere = self.math.any_lane(functools.reduce(functools.partial(self.math.apply, "or"), needed))
        with self.when(intrinsic("llvm.expect", "bool", anywhere, integer(0, "bool"))):
            self.evaluate(node.args[1:2], places)
            for self.place, register in zip(places, registers, strict=True):
                self.vectors.put(register, integer(0), self.math.select(*map(self.value, node.args)), lanes)
        for self.place, register in zip(places, registers, strict=True):
            self.supply(node, self.vectors.get(register, integer(0), node.dtype, lanes))


def _alike(node: Expr, places: Sequence[Place]) -> list[list[Place]]:
    """The places, in groups at which the node has one value."""
    groups: dict[Hashable, list[Place]] = {}
    for place in places:
        groups.setdefault(tuple(at for axis, at in place.offsets.items() if axis in node.iters), []).append(
            place
        )
    return list(groups.values())

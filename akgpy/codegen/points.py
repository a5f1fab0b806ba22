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

from akgpy.codegen.builder import Tir, Value, floor_divide, integer, intrinsic
from akgpy.codegen.vectors import Active, Vectors
from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine, Atom, Iter, Loaded, Quotient, affine
from akgpy.ir.dtypes import INT64, DType
from akgpy.ir.expr import Const, Expr, Guard, Position, Read, Select
from akgpy.ir.extents import Open
from akgpy.ir.graph import Tensor

Offsets = Mapping[Iter, int]  # which unrolled copy: how far it lies from the first along each axis


def always_needed(node: Expr) -> Sequence[Expr]:
    if isinstance(node, Guard):
        return node.operands[2:]
    return node.args[::2] if isinstance(node, Select) and node.rare else node.operands


class Frame:
    """What one routine's code can name: its buffers, and the variable of each coordinate and counter."""

    def __init__(self, vectors: Vectors, buffers: Mapping[Tensor, Tir]) -> None:
        self.vectors, self.math, self.builder = vectors, vectors.math, vectors.builder
        self.buffers, self.variables, self.scalar = buffers, vectors.integers.variables, vectors.integers.scalar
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
        self.lane_axis, self.active = lane, active
        self._lane = Iter(-1, active.count)
        self._corner = dict(corner)
        if lane is not None:
            self._corner[lane] += affine(self._lane)
        self._offsets: Offsets = {}
        self._place = self._corner
        self._known: ChainMap[Hashable, Value] = ChainMap()
        self._names = itertools.count()

    def move(self, offsets: Offsets, count: int) -> None:
        """Turn to another copy, of which ``count`` lanes are inside the tile."""
        self._offsets, self.active = offsets, replace(self.active, count=count)
        self._place = {axis: at + offsets.get(axis, 0) for axis, at in self._corner.items()}

    def _key(self, node: Expr) -> Hashable:
        return (node, *(offset for axis, offset in self._offsets.items() if axis in node.iters))

    def supply(self, node: Expr, value: Value) -> None:
        self._known[self._key(node)] = value

    def wrap(self, value: Value) -> Expr:
        """An expression that stands for a value already computed."""
        node = expr.variable(f"#{next(self._names)}", value.dtype)
        self._known[node,] = value
        return node

    def value(self, root: Expr) -> Value:
        def needed(node: Expr) -> Sequence[Expr]:
            return () if self._key(node) in self._known else always_needed(node)

        for node in walk.postorder([root], needed):
            if (key := self._key(node)) not in self._known:
                self._known[key] = self._computed(node)
        return self._known[self._key(root)]

    def interleave(self, roots: Sequence[Expr], copies: Sequence[tuple[Offsets, int]]) -> None:
        """Compute each node for all copies before the next, since a core looks only so far ahead."""
        places = []
        for copy in copies:
            self.move(*copy)
            places.append((self._offsets, self.active, self._place))
        for node in walk.postorder(roots, always_needed):
            for place in places:
                self._offsets, self.active, self._place = place
                if (key := self._key(node)) not in self._known:
                    self._known[key] = self._computed(node)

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
            case Select() if node.rare:
                return self._rarely(node)
        return self.math.of_node(node, [self._known[self._key(arg)] for arg in node.args])

    def _placed(self, index: Affine) -> Affine:
        return index.replace(self._place)

    def _subscript(self, atom: Loaded) -> Value:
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
        active, self._known = self.active, self._known.new_child()
        self.active = active if mask is None else replace(active, mask=mask)
        with self.builder.when(condition):
            yield
        self.active, self._known = active, self._known.parents

    def _lanes_of(self, node: Expr) -> int:
        return self.active.lanes if self.lane_axis in node.iters else 1

    def _register(self, dtype: DType, lanes: int, initial: Value) -> Tir:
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
        lanes, sides = self._lanes_of(node), []
        for side, taken in zip(node.args, (inside, self.math.apply("not", inside)), strict=True):
            if isinstance(side, Const) or self._key(side) in self._known:
                sides.append(self.value(side))
                continue
            taken = self._where_active(taken)
            register = self._register(node.dtype, lanes, self.math.constant(0, node.dtype))
            with self.when(self.math.any_lane(taken), taken if taken.lanes > 1 else None):
                self.vectors.put(register, integer(0), self.value(side), lanes)
            sides.append(self.vectors.get(register, integer(0), node.dtype, lanes))
        return self.math.select(inside, *sides)

    def _rarely(self, node: Select) -> Value:
        condition, usual = self.value(node.args[0]), self.value(node.args[2])
        lanes = self._lanes_of(node)
        register = self._register(node.dtype, lanes, usual)
        needed = self.math.any_lane(self._where_active(condition))
        with self.when(intrinsic("llvm.expect", "bool", needed, integer(0, "bool"))):
            self.vectors.put(
                register, integer(0), self.math.select(condition, self.value(node.args[1]), usual), lanes
            )
        return self.vectors.get(register, integer(0), node.dtype, lanes)

"""Evaluates expressions and addresses in one thread."""

import functools
import itertools
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from tvm import tirx

from akgpy.codegen.builder import Tir, Value, integer
from akgpy.codegen.cuda.scalars import CudaBuilder, Scalars, held
from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine, Atom, Iter, Loaded, Quotient, affine
from akgpy.ir.dtypes import BOOL, INT64, DType
from akgpy.ir.expr import Const, Expr, Guard, Loop, Position, Read, Select
from akgpy.ir.graph import Tensor
from akgpy.ir.reducers import LONGEST_LOOP_RUN, Fold, State

_INT32_LIMIT = 1 << 31
_Slots = list[tuple[Tir, DType]]


def index_type(value: Affine) -> str:
    """32 bits, unless a partial sum of the terms could pass them."""
    reach = abs(value.constant) + sum(abs(k) * max(1, *map(abs, affine(a).bounds())) for a, k in value.terms)
    return "int32" if reach < _INT32_LIMIT else "int64"


def _as_type(tir: Tir, name: str, own: str) -> Tir:
    return tir if name == own else tirx.Cast(name, tir)


class Values:
    """For one step, during which no memory changes."""

    def __init__(
        self, builder: CudaBuilder, buffers: Mapping[Tensor, Tir], variables: Mapping[Iter, tuple[Tir, str]]
    ) -> None:
        self.math, self.builder, self.buffers, self.variables = Scalars(builder), builder, buffers, variables
        self._known: ChainMap[Expr, Value] = ChainMap()
        self._names = itertools.count()
        self._atoms: ChainMap[Atom, tuple[Tir, str]] = ChainMap()

    def index(self, value: Affine, name: str | None = None) -> Tir:
        own = index_type(value)
        terms = [(_as_type(tir, own, type_), k) for atom, k in value.terms for tir, type_ in [self._atom(atom)]]
        summands = [tir if k == 1 else tirx.Mul(tir, integer(k, own)) for tir, k in terms]
        if value.constant or not summands:
            summands.append(integer(value.constant, own))
        return _as_type(functools.reduce(tirx.Add, summands), name or own, own)

    def _atom(self, atom: Atom) -> tuple[Tir, str]:
        if isinstance(atom, Iter):
            return self.variables[atom]
        if atom not in self._atoms:
            assert isinstance(atom, Quotient | Loaded), "only slices have parameters"
            self._atoms[atom] = self._quotient(atom) if isinstance(atom, Quotient) else self._subscript(atom)
        return self._atoms[atom]

    def _quotient(self, atom: Quotient) -> tuple[Tir, str]:
        """Division without a sign is the cheapest, so the numerator is lifted to zero or above."""
        lift = max(0, -(atom.numerator.bounds()[0] // atom.divisor))
        numerator = atom.numerator + lift * atom.divisor
        name = index_type(numerator + atom.divisor * (1 if numerator.constant >= 0 else -1))
        unsigned = f"u{name}"
        tir = tirx.Cast(name, tirx.Div(self.index(numerator, unsigned), integer(atom.divisor, unsigned)))
        return self.builder.let(tirx.Sub(tir, integer(lift, name)) if lift else tir, name), name

    def _subscript(self, atom: Loaded) -> tuple[Tir, str]:
        return self.math.subscript(atom, self.value(atom.value)).tir, "int64"

    def value(self, root: Expr) -> Value:
        for node in walk.postorder([root], lambda x: () if x in self._known else walk.always_needed(x)):
            if node not in self._known:
                self._known[node] = self._computed(node)
        return self._known[root]

    def _computed(self, node: Expr) -> Value:
        match node:
            case Const():
                return self.math.constant(node.value, node.dtype)
            case Read():
                load = tirx.BufferLoad(self.buffers[node.tensor], [self.index(node.affines[0])])
                is_bool = node.dtype == BOOL
                return self.builder.bind(tirx.NE(load, integer(0, "uint8")) if is_bool else load, node.dtype)
            case Position():
                return self.builder.bind(self.index(node.affines[0], "int64"), INT64)
            case Guard():
                tests = (tirx.GE(self.index(c), integer(0, index_type(c))) for c in node.affines)
                return self._either(self.builder.bind(functools.reduce(tirx.And, tests), BOOL), *node.args)
            case Select() if node.rare:
                return self._either(self.value(node.args[0]), *node.args[1:])
            case Loop():
                return self._loop(node)
        return self.math.of_node(node, [self._known[arg] for arg in node.args])

    def _loop(self, node: Loop) -> Value:
        """The terms go in runs, each of which is handed to the carrier, so that a long sum stays accurate."""
        counter, fold, step = node.counter, Fold(node.primitive), integer(LONGEST_LOOP_RUN)
        first, stop = (self.value(x).tir for x in counter.bounds)
        carrier, count = fold.carrier(node.dtype), self.builder.let(tirx.Sub(stop, first))
        totals = self._state(carrier.identity(node.dtype))
        runs = self.builder.let(tirx.Div(tirx.Add(count, integer(LONGEST_LOOP_RUN - 1)), step))
        with self.builder.counting(runs, "int64", unrolled=False) as run, self._branch(None):
            start = self.builder.let(tirx.Add(first, tirx.Mul(run, step)))
            own, length = self._state(fold.identity(node.dtype)), tirx.Min(tirx.Sub(stop, start), step)
            with (
                self.builder.counting(self.builder.let(length), "int64", unrolled=False) as k,
                self._branch(None),
            ):
                # A loop around this one may have the same counter.
                self._known = ChainMap({x: v for x, v in self._known.items() if counter not in x.counters})
                self._atoms = ChainMap()
                self._known[counter] = self.builder.bind(tirx.Add(start, k), INT64)
                self._assign(own, fold.update(self._read(own), (node.term,)))
            self._assign(totals, carrier.update(self._read(totals), self._read(own)))
        return self.value(carrier.finish(self._read(totals), node.dtype))

    def _state(self, initial: State) -> _Slots:
        slots = [(self.builder.local(held(part.dtype).name, 1), part.dtype) for part in initial]
        self._assign(slots, initial)
        return slots

    def _assign(self, slots: _Slots, state: State) -> None:
        for (slot, _), value in zip(slots, [*map(self.value, state)], strict=True):
            self.builder.emit(tirx.BufferStore(slot, value.tir, [integer(0, "int32")]))

    def _read(self, slots: _Slots) -> State:
        """Expressions that stand for what the slots hold now."""
        names = tuple(expr.variable(f"#{next(self._names)}", dtype) for _, dtype in slots)
        for name, (slot, dtype) in zip(names, slots, strict=True):
            self._known[name] = self.builder.bind(tirx.BufferLoad(slot, [integer(0, "int32")]), dtype)
        return names

    def _either(self, condition: Value, yes: Expr, no: Expr) -> Value:
        """Each side is computed only if it is taken."""
        if (
            yes.dtype == BOOL
            and isinstance(yes, Const)
            and isinstance(no, Const)
            and yes.value
            and not no.value
        ):
            return condition
        ready = [side for side in (yes, no) if isinstance(side, Const) or side in self._known]
        if len(ready) == 2:
            return self.math.select(condition, self.value(yes), self.value(no))
        name, first = held(yes.dtype).name, [integer(0, "int32")]
        slot = self.builder.local(name, 1)
        for side, taken in ((yes, condition.tir), (no, tirx.Not(condition.tir))):
            with self._branch(taken):
                self.builder.emit(tirx.BufferStore(slot, self.value(side).tir, first))
        return self.builder.bind(tirx.BufferLoad(slot, first), yes.dtype)

    @contextmanager
    def _branch(self, condition: Tir | None) -> Iterator[None]:
        """What is computed inside is forgotten at its end."""
        known, atoms = self._known, self._atoms
        self._known, self._atoms = known.new_child(), atoms.new_child()
        with self.builder.when(condition):
            yield
        self._known, self._atoms = known, atoms

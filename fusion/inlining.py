"""From a graph to statements: one for each stored tensor, with everything else inlined into it."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

from akgpy.fusion.axes import without_quotients
from akgpy.fusion.describing import is_constant
from akgpy.fusion.layouts import Layout, Pitches, temporary_layouts
from akgpy.fusion.piped.matrices import unreadable_factors
from akgpy.fusion.reasons import Cause, Reason
from akgpy.fusion.storing import Place, stored_tensors
from akgpy.fusion.turning import with_results_in_place, with_turned_factors
from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine, Iter, Quotient, dot
from akgpy.ir.dtypes import Array
from akgpy.ir.expr import Expr, Read
from akgpy.ir.extents import is_open
from akgpy.ir.graph import Compute, Data, Graph, Scatter, Shape, Tensor, own_point, reachable, row_major
from akgpy.ir.statements import Statement, buffer
from akgpy.rewrite.mapping import Owners
from akgpy.tiling.machine import Machine

#: A longer expression is cut, which bounds the time that inlining and compiling one statement take.
_MOST_NODES = 200
_MOST_RECHECKED = 4096


@dataclass(frozen=True)
class Given:
    """What is known of a graph's arguments, by their positions among the inputs and then the outputs."""

    layouts: Mapping[int, Layout] = field(default_factory=dict)  # of those that are not dense
    constants: frozenset[int] = frozenset()
    places: Mapping[int, Place] = field(
        default_factory=dict
    )  # from a search, by the numbers in ``Inlined.graph``


@dataclass(frozen=True, slots=True)
class Update:
    """A statement's target that is an input's own memory."""

    number: int  # in ``Graph.updates``
    old: Tensor
    new: Tensor


@dataclass(frozen=True)
class Inlined:
    statements: tuple[Statement, ...]  # each after those that it reads
    arguments: Mapping[Tensor, int]  # buffer to position among inputs, then outputs, then constants
    constants: tuple[Array, ...]
    updates: tuple[Update, ...]
    witnesses: tuple[Tensor, ...]  # of the graph's checks
    alone: frozenset[Tensor]  # targets whose statements share a loop nest with no other
    fixed: frozenset[Tensor]  # the buffers that hold the same values in every call
    buffers: Mapping[Tensor, Tensor]  # of the graph's stored tensors
    layouts: Mapping[Tensor, Layout]  # of those that are not dense
    graph: Graph  # with a tensor of its own for each result
    stored: Mapping[Tensor, Reason]  # why each tensor that has a statement has one
    inlined: Mapping[tuple[Tensor, Tensor], Reason]  # why a tensor's expression went into a reader's

    @property
    def symbols(self) -> Tensor | None:
        """The buffer with the values of the graph's symbols."""
        return None if self.graph.symbols is None else self.buffers[self.graph.inputs[self.graph.symbols]]

    @cached_property
    def formulas(self) -> set[Tensor]:
        """The tensors that follow from their subscripts alone, as a causal mask does."""
        found: set[Tensor] = set()
        for tensor in self.graph.tensors:
            if (
                isinstance(how := tensor.definition, Compute)
                and not how.reducer
                and found.issuperset(tensor.operands)
            ):
                found.add(tensor)
        return found

    @cached_property
    def pitches(self) -> dict[Tensor, Pitches]:
        """Of the buffers that have any."""
        return {self.buffers[t]: layout.pitches for t, layout in self.layouts.items() if layout.pitches}


def inline(graph: Graph, given: Given, deferred: Collection[int], machine: Machine) -> Inlined:
    """An update is computed straight into its input, unless it is ``deferred``: then it goes through a
    temporary, and a copy that can wait until the old value is needed no more.
    """
    may_turn, by_position = machine.staging is None and graph.symbols is None, given.layouts
    turned: dict[Tensor, Layout] = {}
    if may_turn:
        inputs = {t: by_position[k] for k, t in enumerate(graph.inputs) if k in by_position}
        graph, turned = with_turned_factors(graph, {graph.inputs[k] for k in given.constants}, inputs, machine)
        graph, by_position = with_results_in_place(graph, by_position)
    graph, kept = _with_own_results(graph, given.constants, deferred)
    witnesses = [check.witness for check in graph.checks]
    results = [*witnesses, *kept, *graph.outputs, *(new for _, new in graph.updates), *turned]
    constants = {t: t.definition.array for t in graph.tensors if isinstance(t.definition, Data)}
    known = [*constants, *(graph.inputs[k] for k in given.constants)]
    placed = {graph.tensors[k]: place for k, place in given.places.items() if k < len(graph.tensors)}
    stored, reasons = stored_tensors(graph, results, known, machine, placed)
    reasons |= dict.fromkeys(turned, Reason(Cause.TURNED))
    layouts = turned | {
        t: by_position[k] for k, t in enumerate(graph.inputs + graph.outputs) if k in by_position
    }
    layouts |= {new: layouts[old] for old, new in graph.updates if old in layouts}

    def inlined() -> _Inliner:
        done = _Inliner(stored, reasons, layouts | temporary_layouts(graph, stored, results, layouts, machine))
        for tensor in graph.tensors:
            done.add(tensor)
        return done

    inliner = inlined()
    if machine.is_npu and (factors := set(unreadable_factors(graph, inliner.bodies, inliner.peek, machine))):
        stored |= factors
        reasons |= dict.fromkeys(factors, Reason(Cause.MATRIX))
        inliner = inlined()

    buffers = inliner.buffers
    arguments = {buffers[t]: k for k, t in enumerate([*graph.inputs, *graph.outputs, *constants])}
    updates = tuple(Update(k, buffers[old], buffers[new]) for k, (old, new) in enumerate(graph.updates))
    arguments |= {update.new: arguments[update.old] for update in updates}
    alone = {s.target for s in inliner.statements if s.scatters}
    alone |= {buffers[t] for t in witnesses} | {updates[k].new for k in deferred}
    alone |= {buffers[t] for t, place in placed.items() if place == "apart" and t.operands and t in buffers}
    needed = {*arguments, *(buffers[t] for t in witnesses)}
    statements: list[Statement] = []
    for statement in reversed(inliner.statements):
        if statement.target in needed:
            statements.append(statement)
            needed.update(read.tensor for read in statement.reads)
    statements.reverse()
    fixed = {buffers[t] for t in known}
    each_call = {*arguments, *(buffers[t] for t in witnesses), *(alone if machine.staging else ())}
    for target, group in itertools.groupby(statements, lambda s: s.target):  # a scatter follows its base
        own = list(group)
        varies = target in each_call or any(is_open(axis) for s in own for axis in s.axes)
        if not varies and is_constant([value for s in own for value in s.expressions], fixed):
            fixed.add(target)
    return Inlined(
        tuple(statements),
        arguments,
        tuple(constants.values()),
        updates,
        tuple(buffers[t] for t in witnesses),
        frozenset(alone),
        frozenset(fixed),
        buffers,
        inliner.layouts,
        graph,
        {tensor: reason for tensor, reason in reasons.items() if tensor in buffers},
        inliner.inlined,
    )


def _with_own_results(
    graph: Graph, constants: Collection[int], deferred: Collection[int]
) -> tuple[Graph, list[Tensor]]:
    """``graph`` with a tensor of its own for each result, and the temporaries of the deferred updates."""
    own = Owners(graph)
    varying = {t for k, t in enumerate(graph.inputs) if k not in constants}
    for check in graph.checks:  # a call only copies the verdict on constant subscripts
        is_long = math.prod(axis.extent for axis in check.witness.domain) > _MOST_RECHECKED
        if is_long and varying.isdisjoint(reachable([check.witness])):
            own.taken.add(check.witness)

    checks = tuple(replace(check, witness=own(check.witness)) for check in graph.checks)
    outputs = tuple(map(own, graph.outputs))
    values = [own(new) for _, new in graph.updates]
    kept = [values[k] for k in deferred]
    updates = tuple(
        (old, own(new) if k in deferred else new)
        for k, ((old, _), new) in enumerate(zip(graph.updates, values, strict=True))
    )
    return replace(graph, outputs=outputs, updates=updates, checks=checks), kept


class _Inliner:
    def __init__(
        self, stored: set[Tensor], reasons: dict[Tensor, Reason], layouts: Mapping[Tensor, Layout]
    ) -> None:
        """It changes the ``reasons`` of the tensors that it must store after all."""
        self.stored, self.reasons, self.layouts = stored, reasons, layouts
        self.inlined: dict[tuple[Tensor, Tensor], Reason] = {}
        self.buffers: dict[Tensor, Tensor] = {}
        self.bodies: dict[Tensor, Expr] = {}  # of the tensors that are not stored, over their own axes
        self.statements: list[Statement] = []
        self._most_nodes: dict[Tensor, int] = {}  # of each body

    def add(self, tensor: Tensor) -> None:
        how = tensor.definition
        if not tensor.size or not isinstance(how, Compute | Scatter):
            self._buffer(tensor)
            return
        expressions = self._inlined(tensor, tensor.expressions, tensor.domain)
        if isinstance(how, Scatter):
            start = how.base[own_point(tensor.shape)]
            self._store(tensor, *self._inlined(tensor, [start], tensor.axes))
            value, *index = expressions
            address = self._address(tensor, [expr.as_index(x) for x in index])
            scatter = Statement(self.buffers[tensor], address, _running(how.axes), (value,), scatters=True)
            self.statements.append(replace(scatter, combiner=how.combiner))
        elif how.reducer is not None:
            address = self._address(tensor, own_point(tensor.shape))
            axes, reduced = _running(tensor.domain), _running(how.reduced)
            self.statements.append(
                Statement(self._buffer(tensor), address, axes, expressions, how.reducer, reduced)
            )
        elif tensor in self.stored:
            self._store(tensor, expressions[0])
        elif self._is_long(tensor, expressions):
            self.reasons[tensor] = Reason(Cause.LONG_EXPRESSION, detail=f"over {_MOST_NODES} nodes")
            self._store(tensor, expressions[0])
        else:
            self.bodies[tensor] = expressions[0]

    def _is_long(self, tensor: Tensor, expressions: Sequence[Expr]) -> bool:
        """Nodes are counted only where a bound from the operands' counts does not tell."""
        most = len(walk.nodes(tensor.expressions)) + sum(
            self._most_nodes.get(r.tensor, 0) for r in tensor.reads
        )
        self._most_nodes[tensor] = most if most <= _MOST_NODES else len(walk.nodes(expressions))
        return self._most_nodes[tensor] > _MOST_NODES

    def peek(self, reader: Tensor, value: Expr) -> Expr:
        """What a part of an added tensor's expression has become."""
        return self._inlined(reader, [value], reader.domain)[0]

    def _buffer(self, tensor: Tensor) -> Tensor:
        size = self.layouts[tensor].room if tensor in self.layouts else 0
        return self.buffers.setdefault(tensor, buffer(size or tensor.size, tensor.dtype, tensor.origin))

    def _address(self, tensor: Tensor, index: Sequence[Affine]) -> Affine:
        if tensor not in self.layouts and index == own_point(tensor.shape):
            return _dense_address(tensor.shape)
        layout = self.layouts.get(tensor) or Layout(row_major(tensor.shape))
        return dot(index, layout.strides) + layout.offset

    def _store(self, tensor: Tensor, value: Expr) -> None:
        address = self._address(tensor, own_point(tensor.shape))
        self._most_nodes.pop(tensor, None)
        self.statements.append(Statement(self._buffer(tensor), address, _running(tensor.axes), (value,)))

    def _inlined(self, reader: Tensor, expressions: Sequence[Expr], domain: Sequence[Iter]) -> tuple[Expr, ...]:
        def resolved(node: Expr, _: tuple[Expr, ...], index: tuple[Affine, ...]) -> Expr | None:
            if not isinstance(node, Read):
                return None
            tensor = node.tensor
            if tensor in self.bodies:
                (body,) = walk.substitute([self.bodies[tensor]], dict(zip(tensor.axes, index, strict=True)))
                # Behind a reshape whose axes do not factor, a dense copy beats dividing at each element.
                reshaped = not all(at.is_linear for at in index) and self._address(tensor, index).is_linear
                if not reshaped or _is_affine(body, domain):
                    self.inlined[tensor, reader] = self.reasons[tensor]
                    return body
                self.reasons[tensor] = Reason(Cause.RESHAPE)
                self._store(tensor, self.bodies.pop(tensor))
            return expr.read(self.buffers[tensor], (self._address(tensor, index),))

        return walk.transform(expressions, resolved)


@lru_cache(maxsize=4096)
def _dense_address(shape: Shape) -> Affine:
    return dot(own_point(shape), row_major(shape))


def _running(axes: Sequence[Iter]) -> frozenset[Iter]:
    return frozenset(axis for axis in axes if axis.extent > 1)


def _is_affine(value: Expr, domain: Sequence[Iter]) -> bool:
    """Whether splitting axes rids ``value`` of every division."""
    probe = Statement(buffer(1, value.dtype), Affine(), _running(domain), (value,))
    (split,), _ = without_quotients([probe], sorted(probe.axes))
    atoms = (atom for index in split.affines() for atom in index.atoms())
    return not any(isinstance(atom, Quotient) and not atom.numerator.is_fixed for atom in atoms)

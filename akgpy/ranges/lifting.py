"""From graphs of one form to one graph with open extents.

A subscript must be affine, but a reshape multiplies and divides by extents. So an axis into which an open one
was merged is split again, which makes those products and quotients cancel. Any that remain are computed as
values, and used as loaded subscripts.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from akgpy.ir import expr
from akgpy.ir.affine import Affine, Iter, Loaded, Symbol, affine
from akgpy.ir.expr import Apply, Bitcast, Cast, Expr, Guard, Position, Read, Select
from akgpy.ir.extents import Open, live
from akgpy.ir.graph import Compute, Data, Graph, Scatter, Tensor, iterators
from akgpy.ranges.outline import Divided, Entry, Fetched, Node, Outline, Reference, Scalar, Sum
from akgpy.ranges.unknowns import IrregularError, Unknowns

Polynomial = dict[Symbol | None, Affine]  # the sum of each value times its symbol


def lifted(samples: Sequence[Outline]) -> tuple[Graph, Unknowns]:
    """Its inputs are those of the samples, and then those of the unknowns."""
    first, unknowns = samples[0], Unknowns(samples)
    lifter = _Lifter(unknowns)
    for number, entry in enumerate(first.form.entries):
        tensor = replace(lifter.tensor(entry), origin=first.origins[number])
        if number in unknowns.varying_data:
            unknowns.take_as_input(number, tensor)
        elif entry.kind is Data:
            tensor = replace(tensor, definition=Data(first.arrays[number]))
        lifter.tensors.append(tensor)
    form, at = first.form, lifter.tensors.__getitem__
    inputs = (*map(at, form.inputs), *unknowns.inputs())
    updates = tuple((at(old), at(new)) for old, new in form.updates)
    return Graph(inputs, tuple(map(at, form.outputs)), updates, first.name, symbols=len(form.inputs)), unknowns


class _Lifter:
    def __init__(self, unknowns: Unknowns) -> None:
        self.unknowns = unknowns
        self.tensors: list[Tensor] = []
        self.axes: list[list[tuple[int, ...]]] = []  # for each tensor, what each of its axes has become
        self.iters: list[Polynomial] = []  # of the tensor at hand
        self.nodes: list[Expr] = []

    def tensor(self, entry: Entry) -> Tensor:
        self.axes.append([self.unknowns.extents(hole) for hole in entry.shape])
        shape = tuple(extent for parts in self.axes[-1] for extent in parts)
        domain: tuple[Iter, ...] = ()
        self.iters, self.nodes = [], []
        for hole in entry.domain:
            *outer, inner = axes = iterators(self.unknowns.extents(hole), len(domain))
            self.iters.append(_sum([{None: affine(inner)}, *(_times(affine(x), inner.extent) for x in outer)]))
            domain += axes
        for node in entry.nodes:
            self.nodes.append(self._node(node))
        values = tuple(map(self._value, entry.values))
        if entry.scatter is not None:
            base, index, combiner = entry.scatter
            scatter = Scatter(self.tensors[base], domain, self._index(base, index), values[0], combiner)
            return Tensor(shape, entry.dtype, scatter)
        if entry.kind not in (Compute, Data, type(None)):
            raise IrregularError
        return Tensor(
            shape, entry.dtype, Compute(values, domain[len(shape) :], entry.reducer) if values else None
        )

    def _value(self, reference: Reference) -> Expr:
        if not isinstance(reference, Scalar):
            return self.nodes[reference]
        dtype, bits = reference
        if self.unknowns.varies(bits):
            return self.unknowns.scalar(bits, dtype)[()]
        return expr.const(np.frombuffer(self.unknowns.fixed(bits), dtype)[0], dtype)

    def _node(self, node: Node) -> Expr:
        if node.kind is Read:
            return expr.read(self.tensors[node.fields[0]], self._index(node.fields[0], node.affines))
        args, affines = [*map(self._value, node.args)], [_plain(self._polynomial(x)) for x in node.affines]
        if node.kind is Apply:
            return expr.apply(node.fields[0], *args)
        if node.kind is Cast or node.kind is Bitcast:
            return (expr.cast if node.kind is Cast else expr.bitcast)(args[0], node.dtype)
        if node.kind is Select:
            return expr.where(*args, rare=node.fields[0])
        if node.kind is Guard:
            return expr.guard(affines, *args)
        if node.kind is Position:
            return expr.position(affines[0])
        raise IrregularError

    def _index(self, tensor: int, subscripts: Sequence[Sum]) -> tuple[Affine, ...]:
        index = []
        for parts, value in zip(self.axes[tensor], map(self._polynomial, subscripts), strict=True):
            for inner in parts[1:]:
                index.append(_quotient(value, inner))
                value = _sum([value, _times(-index[-1], inner)])
            index.append(_plain(value))
        return tuple(index)

    def _polynomial(self, value: Sum) -> Polynomial:
        terms: list[Polynomial] = [{None: self.unknowns.offset(value.constant)}]
        for atom, hole in value.terms:
            part = self._atom(atom)
            if self.unknowns.varies(hole):
                symbol, unit = self.unknowns.factor(hole)
                terms.append({symbol: _plain(part) * unit})
            else:
                terms.append({symbol: x * self.unknowns.fixed(hole) for symbol, x in part.items()})
        return _sum(terms)

    def _atom(self, atom: int | Divided | Fetched) -> Polynomial:
        if isinstance(atom, Divided):
            return {None: _quotient(self._polynomial(atom.numerator), self.unknowns.extent(atom.divisor))}
        if isinstance(atom, Fetched):
            loaded = Loaded(self._value(atom.value), self.unknowns.extent(atom.extent), *atom.manner)
            return {None: affine(loaded)}
        return self.iters[atom]


def _sum(terms: Sequence[Polynomial]) -> Polynomial:
    total: Polynomial = {}
    for term in terms:
        for symbol, value in term.items():
            total[symbol] = total[symbol] + value if symbol in total else value
    return total


def _symbol_of(extent: int) -> tuple[Symbol, int]:
    ((symbol, unit),) = live(extent).terms
    assert isinstance(symbol, Symbol)
    return symbol, unit


def _times(value: Affine, extent: int) -> Polynomial:
    symbol, unit = _symbol_of(extent)
    return {symbol: value * unit}


def _computed(value: Expr, low: int, high: int) -> Affine:
    """A value that lies between two bounds, as a subscript."""
    return expr.loaded(value - low, high - low + 1, checked=False) + low


def _plain(value: Polynomial) -> Affine:
    total = value.get(None, Affine())
    for symbol, factor in value.items():
        if symbol is not None and not factor.terms:
            total += affine(symbol) * factor.constant
        elif symbol is not None:
            low, high = (end * (symbol.extent - 1) for end in factor.bounds())
            total += _computed(expr.position(factor) * affine(symbol), min(low, 0), max(high, 0))
    return total


def _quotient(value: Polynomial, divisor: int) -> Affine:
    if not isinstance(divisor, Open):
        return _plain(value) // divisor
    symbol, unit = _symbol_of(divisor)
    whole, rest = value.get(symbol, Affine()), _plain({k: x for k, x in value.items() if k != symbol})
    if whole // unit * unit == whole and _is_below(rest, divisor):
        return whole // unit
    low, high = (numerator := _plain(value)).bounds()
    return _computed(expr.position(numerator) // divisor.live, min(low, 0), max(high, 0))


def _is_below(value: Affine, extent: Open) -> bool:
    """Whether it is in the live range of the extent, whatever the symbols are."""
    spare = extent.live - 1 - value.constant
    for atom, k in value.terms:
        if not isinstance(atom, Iter):
            return False
        spare -= (live(atom.extent) - 1) * k
    return value.bounds()[0] >= 0 and all(k > 0 for _, k in value.terms) and spare.bounds()[0] >= 0

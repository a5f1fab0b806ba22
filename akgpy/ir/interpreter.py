"""Evaluates the IR with NumPy, one operator at a time. It shares nothing with code generation."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from akgpy.errors import AkgError
from akgpy.ir import dtypes, expr, walk
from akgpy.ir.affine import Affine, Iter, Loaded, Quotient, dot
from akgpy.ir.dtypes import Array, DType
from akgpy.ir.expr import (
    Apply,
    Bitcast,
    Cast,
    Const,
    Expr,
    Guard,
    Loop,
    LoopCounter,
    Position,
    Read,
    Select,
    Variable,
)
from akgpy.ir.graph import Compute, Data, Graph, Scatter, Tensor, row_major
from akgpy.ir.primitives import PRIMITIVES
from akgpy.ir.reducers import SUM, ArgBest, Fold, Least, Ranked

_POINTS_AT_ONCE = 1 << 22


def interpret(graph: Graph, inputs: Sequence[Array], *, exact: bool = False) -> tuple[Array, ...]:
    """The graph's outputs, followed by the new value of each updated input. ``inputs`` stay as they are.

    Half floats are computed in float32, as in kernels, and results have their declared dtypes. With
    ``exact``, all floats are computed and returned in float64, and only casts and constants round.
    """
    results = (*graph.outputs, *(value for _, value in graph.updates))
    remaining = Counter([*results, *(operand for tensor in graph.tensors for operand in tensor.operands)])
    arrays = dict(zip(graph.inputs, inputs, strict=True))
    with np.errstate(all="ignore"):
        for tensor in graph.tensors:
            value = arrays[tensor] if tensor.definition is None else _define(tensor, arrays, exact)
            arrays[tensor] = np.asarray(value, _working(tensor.dtype, exact), order="C").reshape(tensor.shape)
            for operand in tensor.operands:
                remaining[operand] -= 1
                if not remaining[operand]:
                    del arrays[operand]
        return tuple(np.array(arrays[t], None if exact else t.dtype) for t in results)


def evaluate(root: Expr, variables: Mapping[str, Array]) -> Array:
    """The value of an expression of variables."""
    with np.errstate(all="ignore"):
        return _Points({}, {}, exact=False, variables=variables).values([root])[0]


def _working(dtype: DType, exact: bool) -> DType:
    if exact and dtypes.kind(dtype) in "fc":
        return np.dtype("float64" if dtypes.kind(dtype) == "f" else "complex128")
    return dtypes.FLOAT32 if dtypes.is_half(dtype) else dtype


@dataclass
class _Points:
    """A box of points, in which values are arrays with one axis per iterator."""

    ranges: Mapping[Iter, range]
    arrays: Mapping[Tensor, Array]
    exact: bool
    variables: Mapping[str, Array] = field(default_factory=dict)
    known: dict[Expr, Array] = field(default_factory=dict)
    places: Mapping[Iter, Array] | None = None  # inside a loop, where each term has an axis further out

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(steps) for steps in self.ranges.values())

    def values(self, roots: Sequence[Expr]) -> list[Array]:
        def needed(node: Expr) -> Sequence[Expr]:
            return () if node in self.known or isinstance(node, Loop) else node.operands

        for node in walk.postorder(roots, needed):
            if node not in self.known:
                args = [] if isinstance(node, Loop) else [self.known[arg] for arg in node.args]
                value = np.asarray(self._value(node, args))
                self.known[node] = value.astype(_working(node.dtype, self.exact), copy=False)
        return [self.known[root] for root in roots]

    def _value(self, node: Expr, args: list[Array]) -> Any:
        match node:
            case Const():
                return node.value
            case Variable():
                return self.variables[node.name]
            case Position():
                return self.index(node.affines[0])
            case Read():
                return self._read(node)
            case Apply():
                return PRIMITIVES[node.primitive].evaluate(*args)
            case Cast():
                return args[0].astype(node.dtype)
            case Bitcast():
                return args[0].astype(node.args[0].dtype).view(node.dtype)
            case Select():
                return np.where(*args)
            case Guard():
                return np.where(self.inside(node), *args)
            case Loop():
                return self._loop(node)
        raise TypeError(type(node))

    def _loop(self, node: Loop) -> Array:
        """The terms of all the points at which the bounds differ lie end to end, along a new first axis."""
        counter, dtype = node.counter, _working(node.dtype, self.exact)
        outer: dict[Iter | LoopCounter, Array] = {axis: self._place(axis) for axis in node.iters}
        outer |= {around: self.known[around] for around in node.counters}
        bounds = [np.clip(x, 0, counter.extent) for x in self.values(counter.args)]
        shape = np.broadcast_shapes((1,), *(x.shape for x in (*bounds, *outer.values())))
        rows = np.broadcast_shapes((1,) * len(shape), *(x.shape for x in bounds))
        ragged = [k for k, n in enumerate(rows) if n > 1]

        def by_row(x: Array) -> Array:
            x = x.reshape((1,) * (len(shape) - x.ndim) + x.shape)
            rest = [1 if k in ragged else n for k, n in enumerate(x.shape)]
            x = np.broadcast_to(x, np.broadcast_shapes(rows, x.shape))
            return np.moveaxis(x, ragged, range(len(ragged))).reshape(-1, *rest)

        first, stop = map(by_row, bounds)
        ends = np.maximum(stop - first, 0).cumsum()
        given = {key: by_row(x) for key, x in outer.items()}
        (nothing,) = self.values(Fold(node.primitive).identity(node.dtype))
        rest = [1 if k in ragged else n for k, n in enumerate(shape)]
        result = np.full((len(ends), *rest), nothing, _working(node.dtype, exact=True))
        combine: Any = PRIMITIVES[node.primitive].evaluate
        step = max(1, _POINTS_AT_ONCE // math.prod(rest))
        for start in range(0, ends[-1], step):
            terms = np.arange(start, min(start + step, ends[-1]))
            row = np.searchsorted(ends, terms, "right")
            own = {key: x[row] if len(x) > 1 else x for key, x in given.items()}
            own[counter] = stop[row] + (terms - ends[row]).reshape(-1, *(1,) * len(shape))
            places = {key: x for key, x in own.items() if isinstance(key, Iter)}
            known: dict[Expr, Array] = {key: x for key, x in own.items() if isinstance(key, Expr)}
            (values,) = replace(self, known=known, places=places).values([node.term])
            starts = np.flatnonzero(np.diff(row, prepend=-1))
            sums = combine.reduceat(np.broadcast_to(values, (len(row), *rest)), starts, dtype=result.dtype)
            result[row[starts]] = combine(result[row[starts]], sums)
        result = result.reshape([rows[k] for k in ragged] + [n for k, n in enumerate(shape) if k not in ragged])
        result = np.moveaxis(result, range(len(ragged)), ragged).astype(dtype)
        return result if outer else result.reshape(())

    def _place(self, axis: Iter) -> Array:
        if self.places is not None:
            return self.places[axis]
        steps = self.ranges[axis]
        return np.arange(steps.start, steps.stop).reshape([-1 if a == axis else 1 for a in self.ranges])

    def inside(self, node: Guard) -> Array:
        holds = np.array(True)
        for constraint in node.affines:
            holds = holds & (self.index(constraint) >= 0)
        return holds

    def index(self, value: Affine) -> Array:
        total = np.array(value.constant, np.int64)
        for atom, k in value.terms:
            if isinstance(atom, Quotient):
                term = self.index(atom.numerator) // atom.divisor
            elif isinstance(atom, Loaded):
                term = self.values([atom.value])[0]
                term = np.clip(term + (term < 0) * atom.wraps * atom.extent, 0, atom.extent - 1)
            else:
                assert isinstance(atom, Iter), "only the graph of a slice has parameters"
                term = self._place(atom)
            total = total + k * term
        return total

    def _read(self, node: Read) -> Any:
        flat = self.arrays[node.tensor].reshape(-1)
        address = dot(node.affines, row_major(node.tensor.shape))
        low, high = address.bounds()
        is_plain = address.is_linear and self.places is None
        if not is_plain or low < 0 or high >= flat.size:  # outside only under a guard
            return flat.take(self.index(address), mode="clip") if flat.size else 0
        steps = [address.coefficient(axis) for axis in self.ranges]
        start = address.constant + sum(k * r.start for k, r in zip(steps, self.ranges.values(), strict=True))
        shape = [n if k else 1 for k, n in zip(steps, self.shape, strict=True)]
        return np.lib.stride_tricks.as_strided(flat[start:], shape, [k * flat.itemsize for k in steps])

    def check_loaded_subscripts(self, tensor: Tensor) -> None:
        if not walk.has_loaded_subscript(tensor.expressions):
            return
        for node, path in walk.guarded_nodes(tensor.expressions):
            for atom in walk.checked_subscripts(node):
                bad = (atom.value < -atom.extent * atom.wraps) | (atom.value >= atom.extent)
                if self.values([walk.largest_along(path, bad.astype(np.int8))])[0].max() > 0:
                    (culprit,) = self.values([walk.largest_along(path, expr.where(bad, atom.value, -(2**63)))])
                    raise AkgError(f"{tensor.origin}: {atom.complaint(int(culprit.max()))}")


def _define(tensor: Tensor, arrays: Mapping[Tensor, Array], exact: bool) -> Array:
    definition = tensor.definition
    if isinstance(definition, Data):
        return definition.array
    ranges = {axis: range(axis.extent) for axis in tensor.domain}
    if isinstance(definition, Scatter):
        return _scatter(tensor, definition, _Points(ranges, arrays, exact))
    assert isinstance(definition, Compute)
    result = np.empty(tensor.shape, _working(tensor.dtype, exact))
    if not tensor.size:
        return result
    if isinstance(definition.reducer, Ranked):
        result[...] = _ranked(definition, definition.reducer, _Points(ranges, arrays, exact))
        return result
    # Cut the result's axes, outermost first, until a piece is small enough to hold in memory.
    held = tensor.size if _factors(definition) else math.prod(axis.extent for axis in tensor.domain)
    steps = []
    for extent in tensor.shape:
        steps.append(min(extent, max(1, extent * _POINTS_AT_ONCE // held)))
        held = held // extent * steps[-1]
    for piece in np.ndindex(*(-(-n // step) for n, step in zip(tensor.shape, steps, strict=True))):
        box = tuple(slice(k * step, (k + 1) * step) for k, step in zip(piece, steps, strict=True))
        cut = {axis: ranges[axis][part] for axis, part in zip(tensor.axes, box, strict=True)}
        points = _Points(ranges | cut, arrays, exact)
        points.check_loaded_subscripts(tensor)
        result[box] = _compute(definition, points)
    return result


def _factors(definition: Compute) -> tuple[Expr, ...]:
    """The two factors of a sum of products of plain reads, which einsum sums without forming them."""
    value = definition.values[0]
    if definition.reducer != SUM or not isinstance(value, Apply) or value.primitive != "mul":
        return ()
    plain = all(isinstance(x, Read) and all(a.is_linear for a in x.affines) for x in value.args)
    return value.args if plain and value.iters >= {a for a in definition.reduced if a.extent > 1} else ()


def _compute(definition: Compute, points: _Points) -> Any:
    if definition.reducer is None:
        return points.values(definition.values)[0]
    rank = len(points.shape)
    kept = points.shape[: rank - len(definition.reduced)]
    if factors := _factors(definition):
        a, b = (x.reshape(x.shape or (1,) * rank) for x in points.values(factors))
        return np.einsum(a, range(rank), b, range(rank), range(len(kept)), optimize=True)
    rows = [np.broadcast_to(x, points.shape).reshape(*kept, -1) for x in points.values(definition.values)]
    if isinstance(definition.reducer, ArgBest):
        best = (np.argmax if definition.reducer.largest else np.argmin)(rows[0], -1, keepdims=True)
        return np.take_along_axis(rows[1], best, -1)[..., 0]
    reducer = definition.reducer
    combine: Any = PRIMITIVES[reducer.primitive].evaluate if isinstance(reducer, Fold) else np.fmin
    assert isinstance(reducer, Fold | Least)
    return combine.reduce(np.ascontiguousarray(rows[0]), -1, dtype=rows[0].dtype)


def _ranked(definition: Compute, reducer: Ranked, points: _Points) -> Array:
    *kept, length = points.shape
    keys, items, ranks = (
        x.reshape(x.shape or (1,) * len(points.shape)) for x in points.values(definition.values)
    )
    keys, items = (np.broadcast_to(x, (*x.shape[:-1], length)) for x in (keys, items))
    if reducer.largest:
        order = length - 1 - np.argsort(keys[..., ::-1], kind="stable")[..., ::-1]
    else:
        order = np.argsort(keys, kind="stable")
    places = np.take_along_axis(order, np.broadcast_to(ranks, (*kept, 1)), -1)
    return np.take_along_axis(items, places, -1)[..., 0]


def _scatter(tensor: Tensor, definition: Scatter, points: _Points) -> Array:
    points.check_loaded_subscripts(tensor)
    result = points.arrays[definition.base].flatten()
    address = points.index(dot(definition.index, row_major(tensor.shape)))
    at, value = (
        np.broadcast_to(x, points.shape).ravel() for x in (address, *points.values([definition.value]))
    )
    if definition.combiner is None:
        result[at] = value
    else:
        combine: Any = PRIMITIVES[definition.combiner].evaluate
        combine.at(result, at, value)
    return result

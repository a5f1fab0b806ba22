"""From a nest's sweeps to operations on tiles: one for each node, over only the axes that it has."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from akgpy.fusion.piped import subscripts
from akgpy.fusion.piped.matrices import as_padded
from akgpy.fusion.piped.operations import Action, Factor, Operation, TileProgram, Transfer, Value
from akgpy.fusion.sweeps import Sweep
from akgpy.ir import dtypes, expr, walk
from akgpy.ir.affine import Affine, Iter
from akgpy.ir.dtypes import INT64, DType
from akgpy.ir.expr import Apply, Bitcast, Cast, Const, Expr, Guard, Position, Read, Select
from akgpy.ir.graph import Tensor
from akgpy.ir.reducers import SUM, ArgBest, CompensatedSum, Fold, OfStates, Reducer
from akgpy.ir.statements import Statement
from akgpy.tiling import mapping as tiling
from akgpy.tiling.footprints import operands
from akgpy.tiling.piped.code import dense
from akgpy.tiling.problem import Access

Source = Value | Const

_NAMES = {Cast: "cast", Bitcast: "bitcast", Select: "select"}


def lower(
    axes: Sequence[Iter],
    sweeps: Sequence[Sweep],
    factors: Sequence[Expr],
    names: Mapping[Tensor, str],
    exported: Collection[Tensor],
    mapping: tiling.Mapping,
) -> TileProgram:
    return _Lowering(axes, names, exported, mapping).program(sweeps, factors)


class _Lowering:
    def __init__(
        self,
        axes: Sequence[Iter],
        names: Mapping[Tensor, str],
        exported: Collection[Tensor],
        mapping: tiling.Mapping,
    ) -> None:
        self.axes, self.names, self.exported, self.mapping = axes, names, exported, mapping
        self.before, self.steps, self.after = (list[Action]() for _ in range(3))
        self.section, self.carries = self.steps, False
        self.known: dict[Expr, Source] = {}  # in this section
        self.bound: dict[Expr | Tensor, Source] = {}  # variables, and the tensors that the nest writes
        self.wanted: dict[Expr, Value] = {}  # where a node had best be put
        self.bounds: dict[Read, tuple[Affine, ...]] = {}
        self.states: dict[Statement, tuple[Value, ...]] = {}
        self.carried: dict[Statement, tuple[Reducer, tuple[Expr, ...]]] = {}
        self.numbers = itertools.count()

    def program(self, sweeps: Sequence[Sweep], factors: Sequence[Expr]) -> TileProgram:
        stepped = {self.axes[axis] for axis in self.mapping.stepped}
        inside = [sweep for sweep in sweeps if sweep.axes & stepped or not stepped]
        self.bounds = subscripts.read_bounds(
            x for sweep in sweeps for s in sweep.statements for x in s.expressions
        )
        for sweep in () if factors else inside:
            self._sweep(sweep)
        self.section, self.known = self.after, {}
        for statement in self.carried:
            self._end_carrying(statement)
        if factors:
            self._product(*inside[0].statements)
        for statement in self.carried:
            self._finish(statement)
        for sweep in (sweep for sweep in sweeps if sweep not in inside):
            self._sweep(sweep)
        sides = sorted(
            map(self._factor, factors),
            key=lambda x: not x.load.value.layout.axes.isdisjoint(self.mapping.columns),
        )
        return TileProgram((*self.before,), (*self.steps,), (*self.after,), self.states, tuple(sides))

    def _sweep(self, sweep: Sweep) -> None:
        """Stores come last, since one may overwrite what another statement reads."""
        plain = [statement for statement in sweep.statements if not statement.reducer]
        outgoing = {s: self._outgoing(s) for s in plain if s.target in self.exported}
        for statement, value in outgoing.items():
            if self._is_in_order(value):
                self.wanted.setdefault(statement.values[0], value)
        stores, results = [], {}
        for statement in sweep.statements:
            if statement.reducer:
                self._reduce(statement)
            else:
                results[statement.target] = source = self._evaluate(statement.values[0])
                stores += [self._store(statement, source, outgoing[statement])] if statement in outgoing else []
        self.section += stores
        self.bound.update(results.items())
        for statement in sweep.statements:
            if statement.reducer and statement not in self.carried:
                self._finish(statement)

    # Values

    def _temporary(self, axes: Iterable[int], dtype: DType) -> Value:
        return Value(dense(self.mapping.order_of(axes), dtype.itemsize), dtype)

    def _variable(self, source: Source) -> Expr:
        variable = expr.variable(f"v{next(self.numbers)}", source.dtype)
        self.bound[variable] = source
        return variable

    def _is_in_order(self, value: Value) -> bool:
        """Whether its rows lie along the lanes of an operation on it."""
        layout = value.layout
        if not layout.dims:
            return True
        lane = self.mapping.order_of(layout.axes)[-1]
        return layout.dims[0].terms == ((1, lane),) and (layout.strides[lane] or 0) >= 0

    def _emit(self, name: str, target: Value, *sources: Source | Affine, over: Iterable[int] = ()) -> Value:
        """An operation ``over`` more axes than its target has folds them."""
        folds = frozenset(over) - target.layout.axes
        own = tuple(dim.terms[0][1] for dim in reversed(target.layout.dims))
        axes = own if name == "shuffle" else self.mapping.order_of(target.layout.axes | folds)
        self.section.append(Operation(name, axes, target, sources, folds, self.carries))
        return target

    def _operands(self, node: Expr) -> tuple[Expr, ...]:
        if node in self.known or (isinstance(node, Read) and node.tensor in self.bound):
            return ()
        if isinstance(node, Guard):
            return (subscripts.as_choice(node),)
        if isinstance(node, Read | Position) and not node.affines[0].is_linear:
            whole = node.affines[0]
            return (subscripts.computed(subscripts.parted(whole)[1] if isinstance(node, Read) else whole),)
        return () if _is_ramp(node) else node.args

    def _evaluate(self, root: Expr) -> Source:
        children: dict[Expr, tuple[Expr, ...]] = {}
        for node in walk.postorder([root], lambda node: children.setdefault(node, self._operands(node))):
            if node not in self.known:
                self.known[node] = self._node(node, [self.known[child] for child in children[node]])
        return self.known[root]

    def _node(self, node: Expr, sources: Sequence[Source]) -> Source:
        if isinstance(node, Const):
            return node
        if (key := node.tensor if isinstance(node, Read) else node) in self.bound:
            return self.bound[key]
        if isinstance(node, Read):
            return self._read(node, *sources)
        if isinstance(node, Guard):
            return sources[0]
        if _is_ramp(node):
            ramp = (node.args[0] if node.args else node).affines[0]
            return self._emit("iota", self._target(node, {axis.number for axis in ramp.iters()}), ramp)
        axes = set[int]().union(*(source.layout.axes for source in sources if isinstance(source, Value)))
        name = node.primitive if isinstance(node, Apply) else _NAMES.get(type(node), "cast")
        return self._emit(name, self._target(node, axes), *sources)

    def _target(self, node: Expr, axes: set[int]) -> Value:
        wanted = self.wanted.pop(node, None)
        return wanted if wanted and wanted.layout.axes == axes else self._temporary(axes, node.dtype)

    # Copies

    def _staged(self, tensor: Tensor, address: Affine, *, is_written: bool) -> Value:
        strides = tuple(address.stride(axis) for axis in self.axes)
        name, itemsize = self.names[tensor], tensor.dtype.itemsize
        access = Access(name, itemsize, tensor.size, strides, "write" if is_written else "read")
        (layout,) = operands([[access]], self.mapping.problem.extents)
        return Value(layout, tensor.dtype, is_staged=True)

    def _load(self, node: Read, index: Value | None = None) -> Transfer:
        address, bounds = subscripts.parted(node.affines[0])[0], self.bounds.get(node, ())
        if index is None:
            bounds += tuple(c for c in (address, node.tensor.size - 1 - address) if c.bounds()[0] < 0)
        return Transfer(
            self._staged(node.tensor, node.affines[0], is_written=False), node.tensor, address, bounds, index
        )

    def _read(self, node: Read, index: Source | None = None) -> Value:
        self.section.append(load := self._load(node, None if index is None else self._held(index)))
        if self._is_in_order(load.value):
            return load.value
        return self._emit("shuffle", self._target(node, set(load.value.layout.axes)), load.value)

    def _held(self, source: Source) -> Value:
        return (
            source
            if isinstance(source, Value)
            else self._emit("copy", self._temporary((), source.dtype), source)
        )

    def _outgoing(self, statement: Statement) -> Value:
        value = self._staged(statement.target, statement.address, is_written=True)
        if not statement.scatters:
            return value
        # Each point has an element of its own, in the order in which they take effect.
        own = dense(sorted(axis.number for axis in statement.axes), value.dtype.itemsize)
        strides = [statement.address.stride(self.axes[dim.terms[0][1]]) for dim in own.dims]
        far = statement.target.size
        dims = tuple(
            dim._replace(stride=abs(k or far) * own.itemsize) for dim, k in zip(own.dims, strides, strict=True)
        )
        return replace(
            value, layout=replace(value.layout, dims=dims, axes=own.axes, strides=(None,) * len(self.axes))
        )

    def _store(self, statement: Statement, source: Source, outgoing: Value) -> Transfer:
        if source is not outgoing:
            self._emit("copy" if self._is_in_order(outgoing) else "shuffle", outgoing, source)
        address, rest = subscripts.parted(statement.address)
        index = self._held(self._evaluate(subscripts.computed(rest))) if rest.terms else None
        return Transfer(outgoing, statement.target, address, (), index, statement.combiner, statement.scatters)

    # Reductions

    def _reduce(self, statement: Statement) -> None:
        reducer = statement.reducer.inner if isinstance(statement.reducer, OfStates) else statement.reducer
        every, value = {axis.number for axis in statement.axes}, statement.values[0]
        kept = every - {axis.number for axis in statement.reduced}

        def fold(primitive: str, *nodes: Expr) -> Value:
            sources = [self._evaluate(node) for node in nodes]
            name = primitive if statement.reduced else "copy"
            return self._emit(name, self._temporary(kept, nodes[0].dtype), *sources, over=every)

        if isinstance(reducer, ArgBest):
            best = fold("max" if reducer.largest else "min", value)
            is_best = value.equals(self._variable(best)) | expr.apply("ne", value, value)
            at = statement.values[1]
            at = subscripts.computed(at.affines[0]) if isinstance(at, Position) else at  # in 32 bits, if it can
            first = self._variable(fold("min", expr.where(is_best, at, dtypes.extremes(at.dtype)[1])))
            state: tuple[Value, ...] = best, self._held(self._evaluate(expr.cast(first, INT64)))
        else:
            assert isinstance(reducer, Fold), "an NPU takes a softmax in several sweeps"
            is_product = isinstance(value, Apply) and value.primitive == "mul" and value not in self.known
            takes_product = reducer == SUM and is_product and statement.reduced and value not in self.wanted
            state = (fold(reducer.primitive, *(value.args if takes_product else (value,))),)
        self.states[statement] = state
        if self.mapping.stepped:
            # NumPy sums a contiguous axis in pairs, and any other in order.
            is_long = reducer == SUM and dtypes.kind(value.dtype) == "f" and self.mapping.lane not in kept
            self._carry(statement, CompensatedSum() if is_long else reducer, kept)

    def _carry(self, statement: Statement, carrier: Reducer, kept: set[int]) -> None:
        self.section, self.carries = self.before, True
        identity = carrier.identity(statement.values[0].dtype)
        held = [self._emit("copy", self._temporary(kept, x.dtype), self._evaluate(x)) for x in identity]
        self.section = self.steps
        variables, own = (tuple(map(self._variable, x)) for x in (held, self.states[statement]))
        self._assign(held, carrier.update(variables, own))
        self.carried[statement], self.carries = (carrier, variables), False

    def _assign(self, targets: Sequence[Value], values: Sequence[Expr]) -> None:
        """All at once."""
        if len(targets) == 1:
            self.wanted[values[0]] = targets[0]
        for target, source in zip(targets, [*map(self._evaluate, values)], strict=True):
            if source is not target:
                self._emit("copy", target, source)

    def _end_carrying(self, statement: Statement) -> None:
        (carrier, held), self.carries = self.carried[statement], True
        is_other = isinstance(carrier, CompensatedSum)
        self._assign(self.states[statement], (carrier.finish(held, held[0].dtype),) if is_other else held)
        self.carries = False

    def _finish(self, statement: Statement) -> None:
        assert statement.reducer is not None
        state = tuple(map(self._variable, self.states[statement]))
        self.bound[statement.target] = result = self._evaluate(statement.reducer.finish(state, state[0].dtype))
        if statement.target in self.exported:
            self.section.append(self._store(statement, result, self._outgoing(statement)))

    # A matrix unit

    def _factor(self, node: Expr) -> Factor:
        padded = as_padded(node)
        assert padded is not None
        return Factor(self._load(padded.read), padded.inside, padded.fill)

    def _product(self, statement: Statement) -> None:
        sums = replace(self._temporary(self.mapping.kept, statement.target.dtype), is_staged=True)
        outgoing = self._outgoing(statement) if statement.target in self.exported else None
        if outgoing and [dim.terms for dim in outgoing.layout.dims] == [dim.terms for dim in sums.layout.dims]:
            sums = outgoing
        self.states[statement], self.bound[statement.target] = (sums,), sums
        self.section += [self._store(statement, sums, outgoing)] if outgoing else []


def _is_ramp(node: Expr) -> bool:
    """Whether it is a linear position, as it is or converted."""
    inner = node.args[0] if isinstance(node, Cast) else node
    return isinstance(inner, Position) and inner.affines[0].is_linear

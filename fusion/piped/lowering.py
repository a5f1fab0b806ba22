"""From a nest's sweeps to a tile's program: its stores, its reductions and their states, or its product."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from akgpy.fusion.piped import subscripts
from akgpy.fusion.piped.matrices import as_padded
from akgpy.fusion.piped.nodes import Nodes, Source
from akgpy.fusion.piped.operations import Action, Factor, TileProgram, Transfer, Value
from akgpy.fusion.sweeps import Sweep
from akgpy.ir import dtypes, expr
from akgpy.ir.affine import Iter
from akgpy.ir.dtypes import INT64
from akgpy.ir.expr import Apply, Expr, Position
from akgpy.ir.graph import Tensor
from akgpy.ir.reducers import SUM, ArgBest, CompensatedSum, Fold, OfStates, Reducer
from akgpy.ir.statements import Statement
from akgpy.tiling import mapping as tiling
from akgpy.tiling.piped.code import dense


def lower(
    axes: Sequence[Iter],
    sweeps: Sequence[Sweep],
    factors: Sequence[Expr],
    names: Mapping[Tensor, str],
    exported: Collection[Tensor],
    mapping: tiling.Mapping,
) -> TileProgram:
    return _Lowering(axes, names, exported, mapping).program(sweeps, factors)


class _Lowering(Nodes):
    def __init__(
        self,
        axes: Sequence[Iter],
        names: Mapping[Tensor, str],
        exported: Collection[Tensor],
        mapping: tiling.Mapping,
    ) -> None:
        super().__init__(axes, names, mapping)
        self.exported, self.steps = exported, self.section
        self.before, self.after = list[Action](), list[Action]()
        self.states: dict[Statement, tuple[Value, ...]] = {}
        self.carried: dict[Statement, tuple[Reducer, tuple[Expr, ...]]] = {}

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
            if self.is_in_order(value):
                self.wanted.setdefault(statement.values[0], value)
        stores, results = [], {}
        for statement in sweep.statements:
            if statement.reducer:
                self._reduce(statement)
            else:
                results[statement.target] = source = self.evaluate(statement.values[0])
                stores += [self._store(statement, source, outgoing[statement])] if statement in outgoing else []
        self.section += stores
        self.bound.update(results.items())
        for statement in sweep.statements:
            if statement.reducer and statement not in self.carried:
                self._finish(statement)

    # Stores

    def _outgoing(self, statement: Statement) -> Value:
        value = self.staged(statement.target, self.strides(statement.address), is_written=True)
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
            self.emit("copy" if self.is_in_order(outgoing) else "shuffle", outgoing, source)
        address, rest = subscripts.parted(statement.address)
        index = self.held(self.evaluate(subscripts.computed(rest))) if rest.terms else None
        return Transfer(outgoing, statement.target, address, (), index, statement.combiner, statement.scatters)

    # Reductions

    def _reduce(self, statement: Statement) -> None:
        reducer = statement.reducer.inner if isinstance(statement.reducer, OfStates) else statement.reducer
        every, value = {axis.number for axis in statement.axes}, statement.values[0]
        kept = every - {axis.number for axis in statement.reduced}

        def fold(primitive: str, *nodes: Expr) -> Value:
            sources = [self.evaluate(node) for node in nodes]
            name = primitive if statement.reduced else "copy"
            return self.emit(name, self.temporary(kept, nodes[0].dtype), *sources, over=every)

        if isinstance(reducer, ArgBest):
            best = fold("max" if reducer.largest else "min", value)
            is_best = value.equals(self.variable(best)) | expr.apply("ne", value, value)
            at = statement.values[1]
            at = subscripts.computed(at.affines[0]) if isinstance(at, Position) else at  # in 32 bits, if it can
            first = self.variable(fold("min", expr.where(is_best, at, dtypes.extremes(at.dtype)[1])))
            state: tuple[Value, ...] = best, self.held(self.evaluate(expr.cast(first, INT64)))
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
        held = [self.emit("copy", self.temporary(kept, x.dtype), self.evaluate(x)) for x in identity]
        self.section = self.steps
        variables, own = (tuple(map(self.variable, x)) for x in (held, self.states[statement]))
        self._assign(held, carrier.update(variables, own))
        self.carried[statement], self.carries = (carrier, variables), False

    def _assign(self, targets: Sequence[Value], values: Sequence[Expr]) -> None:
        """All at once."""
        if len(targets) == 1:
            self.wanted[values[0]] = targets[0]
        for target, source in zip(targets, [*map(self.evaluate, values)], strict=True):
            if source is not target:
                self.emit("copy", target, source)

    def _end_carrying(self, statement: Statement) -> None:
        (carrier, held), self.carries = self.carried[statement], True
        is_other = isinstance(carrier, CompensatedSum)
        self._assign(self.states[statement], (carrier.finish(held, held[0].dtype),) if is_other else held)
        self.carries = False

    def _finish(self, statement: Statement) -> None:
        assert statement.reducer is not None
        state = tuple(map(self.variable, self.states[statement]))
        self.bound[statement.target] = result = self.evaluate(statement.reducer.finish(state, state[0].dtype))
        if statement.target in self.exported:
            self.section.append(self._store(statement, result, self._outgoing(statement)))

    # A matrix unit

    def _factor(self, node: Expr) -> Factor:
        padded = as_padded(node)
        assert padded is not None
        return Factor(self.load(padded.read), padded.inside, padded.fill)

    def _product(self, statement: Statement) -> None:
        sums = replace(self.temporary(self.mapping.kept, statement.target.dtype), is_staged=True)
        outgoing = self._outgoing(statement) if statement.target in self.exported else None
        if outgoing and [dim.terms for dim in outgoing.layout.dims] == [dim.terms for dim in sums.layout.dims]:
            sums = outgoing
        self.states[statement], self.bound[statement.target] = (sums,), sums
        self.section += [self._store(statement, sums, outgoing)] if outgoing else []

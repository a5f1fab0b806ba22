"""Sorts the statements of a loop nest into sweeps: the passes that run one after another on each tile.

Statements over the same axes share a sweep unless one needs the other's finished reduction. Inside a
sweep values stay in registers. Between sweeps they wait in scratch of the size of a tile, as does any
costly subexpression that a later sweep would otherwise compute again.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from akgpy.ir import expr, walk
from akgpy.ir.affine import Iter, affine, dot
from akgpy.ir.expr import Expr, Guard, Read
from akgpy.ir.graph import Tensor, row_major
from akgpy.ir.statements import Statement, buffer

_WORTH_KEEPING = 5  # instructions and loads that outweigh a store and a load in the innermost cache


@dataclass(frozen=True)
class Sweep:
    """All that its statements read at a point is read before any of them writes there."""

    axes: frozenset[Iter]
    statements: tuple[Statement, ...]
    shared: tuple[Expr, ...] = ()  # guarded values that several branches use; they are evaluated first

    @property
    def expressions(self) -> tuple[Expr, ...]:
        return (*self.shared, *(x for statement in self.statements for x in statement.expressions))

    def with_expressions(self, expressions: Sequence[Expr]) -> "Sweep":
        new = iter(expressions)
        shared = tuple(next(new) for _ in self.shared)
        statements = tuple(s.with_expressions([next(new) for _ in s.expressions]) for s in self.statements)
        return Sweep(self.axes, statements, shared)


def form_sweeps(statements: Sequence[Statement], exported: Collection[Tensor]) -> tuple[Sweep, ...]:
    """``exported`` holds the targets that something outside the nest reads."""
    sweeps = [_forwarded(members) for members in _memberships(statements)]
    needed = set(exported)
    for k, sweep in reversed(list(enumerate(sweeps))):
        sweeps[k] = replace(sweep, statements=tuple(s for s in sweep.statements if s.target in needed))
        needed.update(read.tensor for read in walk.reads(sweeps[k].expressions))
    sweeps = [sweep for sweep in sweeps if sweep.statements]
    for later in reversed(range(len(sweeps))):
        for earlier in range(later):
            if sweeps[earlier].axes == sweeps[later].axes:
                sweeps[earlier], sweeps[later] = _handing_on(sweeps[earlier], sweeps[later])
    return tuple(sweeps)


def _memberships(statements: Sequence[Statement]) -> list[list[Statement]]:
    """Each statement joins the first sweep that it may. Then sweeps that can wait join a later one."""
    sweeps: list[list[Statement]] = []
    where: dict[Tensor, tuple[int, Statement]] = {}
    for statement in statements:
        writers = [where[read.tensor] for read in statement.reads if read.tensor in where]
        start = max((k + (writer.reducer is not None) for k, writer in writers), default=0)
        at = next((k for k in range(start, len(sweeps)) if sweeps[k][0].axes == statement.axes), len(sweeps))
        if at == len(sweeps):
            sweeps.append([])
        sweeps[at].append(statement)
        where[statement.target] = at, statement

    for k, sweep in enumerate(sweeps):
        for later in sweeps[k + 1 :]:
            read = {node.tensor for statement in later for node in statement.reads}
            needed = [statement for statement in sweep if statement.target in read]
            if later[0].axes == sweep[0].axes and not any(statement.reducer for statement in needed):
                later[:0] = sweep
                sweep.clear()
            if needed or not sweep:
                break
    return [sweep for sweep in sweeps if sweep]


def _forwarded(statements: Sequence[Statement]) -> Sweep:
    """One sweep, in which reads of its own targets give way to the values written."""
    values: dict[Expr, Expr] = {}
    done, shared, is_guarded = [], [], False
    for statement in statements:
        used: dict[Expr, Expr] = {read: values[read] for read in statement.reads if read in values}
        is_guarded = is_guarded or any(isinstance(node, Guard) for node in statement.nodes)
        shared += [
            x for x in used.values() if is_guarded and any(isinstance(node, Guard) for node in walk.nodes([x]))
        ]
        done.append(
            statement.with_expressions(walk.exchange(statement.expressions, used)) if used else statement
        )
        if statement.reducer is None:
            values[expr.read(statement.target, (statement.address,))] = done[-1].values[0]
    return Sweep(statements[0].axes, tuple(done), tuple(dict.fromkeys(shared)))


def _handing_on(earlier: Sweep, later: Sweep) -> tuple[Sweep, Sweep]:
    """The two sweeps, with the largest costly expressions that both hold computed only in the first."""
    available = set(walk.unguarded_nodes(earlier.expressions))
    common = walk.postorder(later.expressions, lambda node: () if node in available else node.operands)
    stores = {s.values[0]: s for s in earlier.statements if s.reducer is None}
    axes = sorted(earlier.axes)
    extents = [axis.extent for axis in axes]
    replacements: dict[Expr, Expr] = {}
    for node in common:
        if node not in available or node.iters != earlier.axes:
            continue
        if (
            sum(walk.node_work(x) + isinstance(x, Read) for x in walk.nodes([node]) if x.iters == node.iters)
            < _WORTH_KEEPING
        ):
            continue
        if node not in stores:
            address = dot(map(affine, axes), row_major(extents))
            scratch = buffer(address.bounds()[1] + 1, node.dtype)
            stores[node] = Statement(scratch, address, earlier.axes, (node,))
            earlier = replace(earlier, statements=(*earlier.statements, stores[node]))
        replacements[node] = expr.read(stores[node].target, (stores[node].address,))
    return earlier, later.with_expressions(walk.exchange(later.expressions, replacements))

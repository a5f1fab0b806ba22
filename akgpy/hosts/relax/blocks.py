"""Rewrites a function's bindings: each region becomes one call, and the rest stays as it is, in its order.

Bindings that only name, pack or unpack values are looked through, and are made again where Relax needs them.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence

import tvm
import tvm_ffi
from tvm import relax

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.hosts.relax.library import Library
from akgpy.hosts.relax.reading import Leaf, Relax, Tree, leaves, lowered, stand_in, unfolded
from akgpy.hosts.staging import staged
from akgpy.ir.graph import Graph, Tensor

_NO_ARITHMETIC = ("relax.shape_of", "relax.null_value")


class Rewriter:
    """For one function of a module."""

    def __init__(self, module: tvm.IRModule, library: Library) -> None:
        self.module, self.library = module, library
        self.left: Counter[tuple[str, str]] = Counter()  # by operator and reason
        self.taken = 0

    def expression(self, value: Relax) -> Relax:
        if isinstance(value, relax.Function):
            if marks := [key for key in ("Primitive", "Composite", "Codegen") if key in (value.attrs or ())]:
                self.left["a whole function", f"it has the attribute {marks[0]}"] += 1
                return value
            body = self.expression(value.body)
            return relax.Function(value.params, body, value.ret_ty, value.is_pure, value.attrs, value.span)
        if isinstance(value, relax.If):
            new = relax.If(
                value.cond, *map(self.expression, (value.true_branch, value.false_branch)), value.span
            )
        elif isinstance(value, relax.SeqExpr):
            new = relax.SeqExpr(self._blocks(value), value.body, value.span)
        else:
            return value
        relax.expr._update_type(new, value.ty)
        return new

    def _blocks(self, sequence: Relax) -> list[Relax]:
        later, blocks = set(relax.analysis.free_vars(sequence.body)), []
        for block in reversed(sequence.blocks):
            runs = []
            for run in reversed(list(_runs(_with_calls_bound(block)))):
                runs.append(_Run(self, run, later, is_dataflow=isinstance(block, relax.DataflowBlock)).emitted)
                later.update(var for binding in run for var in relax.analysis.free_vars(binding.value))
            blocks.append(type(block)([binding for run in reversed(runs) for binding in run], block.span))
        return blocks[::-1]

    def leave(self, call: Relax, reason: str) -> None:
        if isinstance(call.op, tvm.ir.Op):
            name = call.op.name
        elif isinstance(call.op, relax.ExternFunc):
            name = f"the external function {call.op.global_symbol}"
        elif isinstance(call.op, relax.GlobalVar) and not isinstance(self.module[call.op], relax.Function):
            name = f"the function {call.op.name_hint}"
        else:  # a Relax function, which gets its own turn
            return
        if name not in _NO_ARITHMETIC:
            self.left[name, reason] += 1


def _with_calls_bound(block: Relax) -> Iterator[Relax]:
    """A call inside a cast gets a binding of its own."""
    for binding in block.bindings:
        if isinstance(binding, relax.MatchCast) and isinstance(call := binding.value, relax.Call):
            var = (relax.DataflowVar if isinstance(block, relax.DataflowBlock) else relax.Var)(
                "uncast", call.ty
            )
            yield from (relax.VarBinding(var, call), relax.MatchCast(binding.var, var, binding.ty))
        else:
            yield binding


def _runs(bindings: Iterable[Relax]) -> Iterator[list[Relax]]:
    """Nothing moves past a call that may write into a tensor, so each of those is a run of its own."""
    run: list[Relax] = []
    for binding in bindings:
        value = binding.value
        in_place = (
            isinstance(value, relax.Call) and isinstance(value.op, tvm.ir.Op) and "inplace" in value.op.name
        )
        if in_place or relax.analysis.contains_impure_call(value):
            yield from (run, [binding])
            run = []
        else:
            run.append(binding)
    yield run


class _Run:
    def __init__(
        self, rewriter: Rewriter, bindings: Sequence[Relax], later: Collection[Relax], *, is_dataflow: bool
    ) -> None:
        """The variables in ``later`` are used after it."""
        self.rewriter, self.is_dataflow = rewriter, is_dataflow
        self.trees: dict[Relax, Tree] = {}  # of the variables that are bound only where they are needed
        self.ours: dict[Relax, tuple[Relax, list[Tree]]] = {}  # each call, and its arguments
        theirs: dict[Relax, Relax] = {}
        reads: dict[Relax, list[Leaf]] = {}
        for binding in bindings:
            var, value = binding.var, binding.value
            is_plain = isinstance(binding, relax.VarBinding)
            if is_plain and _only_names(value) and tvm_ffi.structural_equal(var.ty, value.ty):
                self.trees[var] = self._tree(value)
            elif is_plain and isinstance(value, relax.Call) and self._takes(var, value):
                reads[var] = list(leaves(self.ours[var][1]))
            else:
                earlier = [Leaf(next(reversed(theirs)))] if theirs else []
                reads[var] = [*earlier, *leaves(list(map(self._tree, relax.analysis.free_vars(value))))]
                theirs[var] = binding
        stages = staged({var: [leaf.root for leaf in own] for var, own in reads.items()}, theirs)
        home = {var: k for k, stage in enumerate(stages) for var in stage.region}
        kept = [var for var in self.trees if var in later]
        self.wanted = {
            leaf for var, own in reads.items() for leaf in own if home.get(leaf.root) != home.get(var)
        }
        self.wanted.update(leaves([self.trees[var] for var in kept]))

        self.emitted: list[Relax] = []
        self.made: dict[Leaf, Relax] = {}
        self.bound: set[Relax] = set()
        for stage in stages:
            self._region(stage.region)
            for var in stage.opaque:
                self._keep(theirs[var])
        self._provide(kept)

    def _tree(self, value: Relax) -> Tree:
        if isinstance(value, relax.Tuple):
            return list(map(self._tree, value.fields))
        if isinstance(value, relax.TupleGetItem):
            fields = self._tree(value.tuple_value)
            assert isinstance(fields, list)
            field: Tree = fields[value.index]
            return field
        return self.trees[value] if value in self.trees else unfolded(Leaf(value))

    def _takes(self, var: Relax, call: Relax) -> bool:
        arguments = list(map(self._tree, call.args))
        try:
            lowered(call, arguments, stand_in)
            if not tvm_ffi.structural_equal(var.ty, call.ty):
                raise AkgError("its variable is declared with another type")
        except AkgError as error:
            self.rewriter.leave(call, str(error))
            return False
        self.rewriter.taken += 1
        self.ours[var], self.trees[var] = (call, arguments), unfolded(Leaf(var))
        return True

    def _region(self, members: Sequence[Relax]) -> None:
        tensors: dict[Leaf, Tensor] = {}
        inputs: dict[Tensor, Leaf] = {}

        def tensor(leaf: Leaf) -> Tensor:
            if leaf not in tensors:
                tensors[leaf] = new = stand_in(leaf)
                if new.definition is None:
                    inputs[new] = leaf
            return tensors[leaf]

        outputs = []
        for var in members:
            call, arguments = self.ours[var]
            with ops.origin(call.op.name):
                tensors.update(zip(leaves(self.trees[var]), lowered(call, arguments, tensor), strict=True))
            outputs += [leaf for leaf in leaves(self.trees[var]) if leaf in self.wanted]
        if not outputs:
            return
        graph = Graph(tuple(inputs), tuple(map(tensors.__getitem__, outputs)))
        operands = [self._value(leaf) for leaf in inputs.values()]
        results = self._bind(self.rewriter.library.call(graph, operands, [leaf.type for leaf in outputs]))
        for k, leaf in enumerate(outputs):
            self.made[leaf] = (
                self._value(Leaf(results, (k,))) if isinstance(results.ty, relax.TupleType) else results
            )

    def _keep(self, binding: Relax) -> None:
        self._provide(relax.analysis.free_vars(binding.value))
        if isinstance(binding, relax.VarBinding):
            binding = relax.VarBinding(binding.var, self.rewriter.expression(binding.value), binding.span)
        self.emitted.append(binding)

    def _provide(self, variables: Sequence[Relax]) -> None:
        for var in variables:
            if var in self.trees and var not in self.bound:
                self.bound.add(var)
                self.emitted.append(relax.VarBinding(var, self._value(self.trees[var])))

    def _value(self, tree: Tree) -> Relax:
        if isinstance(tree, list):
            return relax.Tuple(list(map(self._value, tree)))
        if tree not in self.made and tree.path:
            whole = self._value(Leaf(tree.root, tree.path[:-1]))
            self.made[tree] = self._bind(relax.TupleGetItem(whole, tree.path[-1]))
        return self.made.get(tree, tree.root)

    def _bind(self, value: Relax) -> Relax:
        value = relax.BlockBuilder().normalize(value)
        var = (relax.DataflowVar if self.is_dataflow else relax.Var)("fused", value.ty)
        self.emitted.append(relax.VarBinding(var, value))
        return var


def _only_names(value: Relax) -> bool:
    """A name for a shape, a number or a function stays, since types may refer to it."""
    if not isinstance(value, relax.Var | relax.Tuple | relax.TupleGetItem | tvm.ir.GenericConst):
        return False
    if isinstance(value, relax.TupleGetItem) and not isinstance(value.tuple_value.ty, relax.TupleType):
        return False
    return isinstance(value.ty, relax.TensorType | relax.TupleType)

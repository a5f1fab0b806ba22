"""Rebuilding a graph one tensor at a time."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import replace

from akgpy import ops
from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine
from akgpy.ir.expr import Apply, Expr, Read
from akgpy.ir.graph import Compute, Data, Graph, Scatter, Tensor

_MOST_ROUNDS, _MOST_NODES = 32, 200


def redefined(tensor: Tensor, expressions: Sequence[Expr], new: Mapping[Tensor, Tensor]) -> Tensor:
    """``tensor`` with other ``expressions``, and its base taken from ``new``. The dtype follows them."""
    old = tensor.definition
    if isinstance(old, Scatter):
        value, *index = expressions
        scatter = replace(old, base=new[old.base], index=tuple(map(expr.as_index, index)), value=value)
        return replace(tensor, dtype=value.dtype, definition=scatter)
    if not isinstance(old, Compute) or tuple(expressions) == old.values:
        return tensor
    values = tuple(expressions)
    dtype = (old.reducer.finish(values, values[0].dtype) if old.reducer else values[0]).dtype
    return replace(tensor, dtype=dtype, definition=replace(old, values=values))


def rereading(tensor: Tensor, new: Mapping[Tensor, Tensor]) -> Tensor:
    """``tensor`` reading the replacements of its operands."""
    if all(new[operand] is operand for operand in tensor.operands):
        return tensor
    return redefined(tensor, walk.rename(tensor.expressions, new), new)


def rewritten(graph: Graph, rule: Callable[[Tensor], Tensor]) -> Graph:
    """``graph`` with ``rule`` applied to each tensor, once its operands have been replaced."""
    new: dict[Tensor, Tensor] = {}
    for old in graph.tensors:
        new[old] = rule(rereading(old, new))
    return with_results(graph, new.__getitem__)


def replaced(graph: Graph, substitutes: Mapping[Tensor, Tensor], sources: Container[Tensor] = ()) -> Graph:
    """``graph`` with the definitions of some tensors exchanged, back to ``sources``.

    A substitute may read tensors of the graph.
    """

    def operands(tensor: Tensor) -> tuple[Tensor, ...]:
        return () if tensor in sources else substitutes.get(tensor, tensor).operands

    if not substitutes:
        return graph
    new: dict[Tensor, Tensor] = {}
    for old in walk.postorder(results_of(graph), operands):
        new[old] = old if old in sources else rereading(substitutes.get(old, old), new)
    return with_results(graph, new.__getitem__)


def replaced_inputs(graph: Graph, arguments: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """The outputs of ``graph``, computed from other tensors."""
    new = dict(zip(graph.inputs, arguments, strict=True))
    for old in graph.tensors[len(new) :]:
        new[old] = rereading(old, new)
    return tuple(new[output] for output in graph.outputs)


class Owners:
    """Gives each result a tensor of its own: a copy of one that is an input, data or another result."""

    def __init__(self, graph: Graph) -> None:
        self.taken = {t for t in graph.tensors if t.definition is None or isinstance(t.definition, Data)}

    def __call__(self, tensor: Tensor) -> Tensor:
        if tensor in self.taken:
            tensor = replace(ops.compute(tensor.shape, lambda *index: tensor[index]), origin=tensor.origin)
        self.taken.add(tensor)
        return tensor


def results_of(graph: Graph) -> list[Tensor]:
    return [*(check.witness for check in graph.checks), *graph.outputs, *(new for _, new in graph.updates)]


def through_views(values: Sequence[Expr]) -> tuple[Expr, ...]:
    """The values, reading what their views read. A view is a tensor that only picks elements of another."""

    def source(node: Expr, _: tuple[Expr, ...], index: tuple[Affine, ...]) -> Expr | None:
        if not isinstance(node, Read):
            return None
        read = expr.read(node.tensor, index)
        while isinstance(how := read.tensor.definition, Compute) and not how.reducer:
            if isinstance(how.values[0], Apply):
                break
            (inner,) = walk.substitute(how.values, dict(zip(read.tensor.axes, read.affines, strict=True)))
            if not isinstance(inner, Read) or inner.operands:
                break
            read = inner
        return read

    return walk.transform(values, source)


def without_views(tensor: Tensor) -> Tensor:
    """``tensor`` reading what its views read. It is the same object if it reads no view."""
    values = through_views(tensor.expressions)
    return (
        tensor if values == tensor.expressions else redefined(tensor, values, {x: x for x in tensor.operands})
    )


def spelt_out(value: Expr, where: Callable[[Read], bool] = lambda _: True) -> Expr:
    """``value`` with the formulas of the reads that ``where`` accepts, up to reductions and a limit of size."""

    def formula(node: Expr, _: tuple[Expr, ...], index: tuple[Affine, ...]) -> Expr | None:
        if not isinstance(node, Read) or not where(node):
            return None
        if isinstance(how := node.tensor.definition, Compute) and not how.reducer:
            return walk.substitute(how.values, dict(zip(node.tensor.axes, index, strict=True)))[0]
        return None

    for _ in range(_MOST_ROUNDS):
        before, (value,) = value, walk.transform([value], formula)
        if value is before or len(walk.nodes([value])) > _MOST_NODES:
            break
    return value


def is_formula(tensor: Tensor) -> bool:
    """Whether it follows from its subscripts alone, as a causal mask does."""
    return all(isinstance(t.definition, Compute) and t.definition.reducer is None for t in _upstream(tensor))


def _upstream(tensor: Tensor) -> Iterator[Tensor]:
    """Depth first, so that a search for an input ends soon."""
    seen, pending = {tensor}, [tensor]
    while pending:
        yield (found := pending.pop())
        pending += [operand for operand in found.operands if operand not in seen]
        seen.update(found.operands)


def with_results(graph: Graph, result: Callable[[Tensor], Tensor]) -> Graph:
    """``graph`` giving ``result`` of each tensor that it gave."""
    return replace(
        graph,
        outputs=tuple(map(result, graph.outputs)),
        updates=tuple((target, result(value)) for target, value in graph.updates),
        checks=tuple(replace(check, witness=result(check.witness)) for check in graph.checks),
    )

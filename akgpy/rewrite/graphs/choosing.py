"""Applies each graph rule wherever it is predicted to gain, without a search."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from akgpy import ops
from akgpy.ir import walk
from akgpy.ir.expr import Const, Read
from akgpy.ir.graph import Compute, Graph, Scatter, Tensor
from akgpy.ops.graphs import is_product
from akgpy.rewrite.cleanup import clean_up
from akgpy.rewrite.graphs.aggregations import with_its_messages
from akgpy.rewrite.graphs.rules import RULES, per_node
from akgpy.rewrite.mapping import replaced, results_of, rewritten
from akgpy.rewrite.pricing import Pricer, can_price
from akgpy.rewrite.products import points
from akgpy.rewrite.records import Derivation, Names, Step, between

_MOST_ROUNDS = 8
_PREDICTED_SHARE = 0.95  # of the old time, which the new must stay below


def choose_graph_forms(graph: Graph, pricer: Pricer) -> tuple[Graph, list[Derivation]]:
    """In a round, each tensor takes part in one change at most."""
    if not any(walk.has_loaded_subscript(tensor.expressions) for tensor in graph.tensors):
        return graph, []
    graph, found = rewritten(graph, with_its_messages), list[Derivation]()
    for _ in range(_MOST_ROUNDS):
        readers: dict[Tensor, set[Tensor | None]] = defaultdict(set, {t: {None} for t in results_of(graph)})
        for tensor in graph.tensors:
            for operand in tensor.operands:
                readers[operand].add(tensor)
        new, touched = dict[Tensor, Tensor](), set[Tensor]()
        for tensor, is_per_edge in reversed(_candidates(graph, pricer).items()):
            if tensor not in touched and (change := _best(tensor, is_per_edge, readers, touched, pricer)):
                new[tensor] = change[0]
                found.append(change[1])
        if not new:
            break
        graph = clean_up(replaced(graph, new))
    return graph, found


def _candidates(graph: Graph, pricer: Pricer) -> dict[Tensor, bool]:
    """Aggregations and sums over them. And with True, what follows from rows that are gathered repeatedly."""
    aggregated, gathered, found = set[Tensor](), set[Tensor](), dict[Tensor, bool]()
    for tensor in graph.tensors:
        how = tensor.definition
        if tensor.has_loop or (isinstance(how, Scatter) and how.combiner):
            aggregated.add(tensor)
            found[tensor] = False
        elif isinstance(how, Compute):
            value, rows = how.values[0], [x for x in tensor.operands if x.shape[:1] == tensor.shape[:1]]
            if not aggregated.isdisjoint(tensor.operands) and (is_product(value) or isinstance(value, Read)):
                found.update({tensor: False} if how.reducer else {})
                aggregated.update(() if how.reducer else [tensor])
            repeats = any(read.operands and points(read.iters) > read.tensor.size for read in tensor.reads)
            if repeats or (rows and gathered.issuperset(rows)):
                found[tensor] = True
                gathered.update(() if how.reducer else [tensor])
    witnesses = {check.witness for check in graph.checks}
    return {t: x for t, x in found.items() if t not in witnesses and can_price(t) and not pricer.is_fixed(t)}


def _best(
    old: Tensor,
    is_per_edge: bool,
    readers: Mapping[Tensor, Collection[Tensor | None]],
    touched: set[Tensor],
    pricer: Pricer,
) -> tuple[Tensor, Derivation] | None:
    best: tuple[float, str, Tensor, set[Tensor], float, float] | None = None
    for name, rule in RULES.items():
        with ops.origin(old.origin):
            new = rule(old) if is_per_edge or rule is not per_node else None
        if new is None:
            continue
        sources = _sources(old, new, readers)
        inner = [*between([old], sources), *between([new], sources)]
        if touched.isdisjoint(inner) and all(map(can_price, inner)):
            before, after = pricer.seconds([old], sources), pricer.seconds([new], sources)
            if after < _PREDICTED_SHARE * before and (best is None or before - after > best[0]):
                best = before - after, name, new, sources, before, after
    if best is None:
        return None
    _, name, new, sources, before, after = best
    touched.update(between([old], sources))
    names = Names()
    start = names.formulas([old], sources)
    names.equate(new, old)
    return new, Derivation(
        old.origin, start, (Step(name, names.formulas([new], sources), after),), before, after
    )


def _sources(old: Tensor, new: Tensor, readers: Mapping[Tensor, Collection[Tensor | None]]) -> set[Tensor]:
    """The tensors around the change that are computed in any case. Views and gathers are not among them."""
    fresh = between([new], readers)
    needed = {operand for tensor in fresh for operand in tensor.operands if operand in readers}
    gone, pending = {old}, [*old.operands]
    while pending:
        tensor = pending.pop()
        if (
            tensor not in gone
            and tensor not in needed
            and tensor.definition
            and gone.issuperset(readers[tensor])
        ):
            gone.add(tensor)
            pending += tensor.operands

    def parts(tensor: Tensor) -> tuple[Tensor, ...]:
        return tensor.operands if tensor in gone or tensor not in readers or _only_picks(tensor) else ()

    around = walk.postorder([old, new], parts)
    return {t for t in around if t in readers and t not in gone and not _only_picks(t)}


def _only_picks(tensor: Tensor) -> bool:
    how = tensor.definition
    return isinstance(how, Compute) and not how.reducer and isinstance(how.values[0], Read | Const)

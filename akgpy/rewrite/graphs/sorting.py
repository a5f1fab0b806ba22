"""Turns scatters along constant edges into loops over each node's edges, which are sorted once.

A scatter reads and writes a row anywhere in memory for each edge, and edges that may collide stay on one core.
A loop keeps its row in registers, and the cores share the nodes. Sorting takes as long as many scatters, so
edges that may change from call to call stay as they are.
"""

import functools
from collections.abc import Callable

import numpy as np

from akgpy import ops
from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine, Iter, Loaded, affine
from akgpy.ir.dtypes import INT32
from akgpy.ir.expr import Expr
from akgpy.ir.graph import Compute, Graph, Scatter, Tensor, reachable
from akgpy.ir.interpreter import interpret
from akgpy.ops import graphs, scans, sorting
from akgpy.rewrite.graphs.aggregations import scattered_axes, starts_from_nothing, with_its_messages
from akgpy.rewrite.mapping import redefined, rewritten, through_views
from akgpy.rewrite.pricing import Pricer, can_price
from akgpy.rewrite.products import defined, points
from akgpy.rewrite.records import Derivation, Names, Step

_LEAST_GAIN = 20e-6  # seconds; less is not worth compiling a sort


def sort_edges(graph: Graph, pricer: Pricer) -> tuple[Graph, list[Derivation]]:
    """The largest scatter along some edges decides for all of them."""
    if pricer.machine.staging is not None:
        return graph, []
    sorter, decisions = _Sorter(pricer), dict[tuple[Tensor, int], Derivation | None]()
    scatters = [t for t in graph.tensors if isinstance(t.definition, Scatter) and not pricer.is_fixed(t)]
    for tensor in sorted(scatters, key=lambda tensor: -points(tensor.domain)):
        if (key := sorter.edges_of(tensor)) is not None and key not in decisions:
            decisions[key] = _weighed(with_its_messages(tensor), key[0], pricer)
    sorter.chosen = {key for key, found in decisions.items() if found}
    return rewritten(graph, sorter.looped) if sorter.chosen else graph, [*filter(None, decisions.values())]


def _weighed(old: Tensor, targets: Tensor, pricer: Pricer) -> Derivation | None:
    found = scattered_axes(old)
    assert found is not None
    pointers = ops.placeholder([found[1].extent + 1], INT32, "pointers")
    pricer.fix(pointers)
    with ops.origin(old.origin):
        new = _looped(old, targets, graphs.Rows(pointers, None))
    sources = {pointers, targets, *(read.tensor for read in old.reads)}
    before, after = pricer.seconds([old], sources), pricer.seconds([new], sources)
    if not after < before - _LEAST_GAIN:
        return None
    names = Names()
    start = names.formulas([old], sources)
    names.equate(new, old)
    step = Step("sort the edges by target", names.formulas([new], sources), after)
    return Derivation(old.origin, start, (step,), before, after)


class _Sorter:
    def __init__(self, pricer: Pricer) -> None:
        self.chosen: set[tuple[Tensor, int]] = set()
        self._is_fixed = pricer.is_fixed
        self._columns: dict[tuple[Expr, int], Tensor] = {}
        self._rows = functools.cache(self._sorted)

    def edges_of(self, tensor: Tensor) -> tuple[Tensor, int] | None:
        """The constant targets of a scatter of rows, and the number of its nodes."""
        if (found := scattered_axes(tensor)) is None or not can_price(tensor):
            return None
        place, target, axes = found
        if not self._is_constant(target.value) or max(target.extent, axes[place].extent) >= 2**31:
            return None
        return self._column(_number(target), axes[place]), target.extent

    def looped(self, tensor: Tensor) -> Tensor:
        """Each constant that is read per edge becomes a vector, so that it is sorted once and for all calls."""
        key, counts = self.edges_of(tensor), {targets.size for targets, _ in self.chosen}
        if key is None or key not in self.chosen:
            is_per_edge = isinstance(tensor.definition, Compute) and tensor.ndim and tensor.shape[0] in counts
            return self._with_columns(tensor) if is_per_edge and not self._is_fixed(tensor) else tensor
        with ops.origin(tensor.origin):
            return _looped(tensor, key[0], self._rows(*key), self._with_columns)

    def _is_constant(self, value: Expr) -> bool:
        return all(self._is_fixed(read.tensor) for read in walk.reads([value]))

    def _column(self, value: Expr, edge: Iter) -> Tensor:
        (own,) = through_views(walk.substitute([value], {edge: affine(Iter(0, edge.extent))}))
        if (own, edge.extent) not in self._columns:
            self._columns[own, edge.extent] = ops.compute([edge.extent], lambda _: own)
        return self._columns[own, edge.extent]

    def _with_columns(self, tensor: Tensor) -> Tensor:
        """A subscript in a loop or under a guard has no value outside, and so stays where it is."""
        edge, everywhere = tensor.axes[0], set(walk.unguarded_nodes(tensor.expressions))

        def looked_up(atom: Loaded) -> Affine:
            is_per_edge = atom.value in everywhere and atom.value.iters == {edge}
            if not is_per_edge or atom.extent >= 2**31 or not self._is_constant(atom.value):
                return affine(atom)
            column = self._column(_number(atom), edge)
            return expr.loaded(column[affine(edge)], atom.extent, checked=False)

        return redefined(tensor, [graphs.with_lookups(value, looked_up) for value in tensor.expressions], {})

    def _sorted(self, targets: Tensor, nodes: int) -> graphs.Rows:
        if all(tensor.definition for tensor in reachable([targets])):
            (values,) = interpret(Graph((), (targets,)), ())
            places = np.argsort(values, kind="stable")
            order = ops.constant(places.astype(INT32))
            pointers = ops.constant(np.searchsorted(values[places], np.arange(nodes + 1)).astype(INT32))
        else:
            order = ops.cast(sorting.argsort(targets, 0), INT32)
            counts = ops.segment_sum(ops.full(targets.shape, 1, INT32), targets, nodes)
            pointers = scans.scan(ops.pad(counts, [(1, 0)], 0), "add", 0)

        def constant(x: Tensor) -> Tensor | None:
            if not self._is_fixed(x):
                return None
            return ops.compute(
                x.shape, lambda e, *rest: x[(expr.loaded(order[e], order.size, checked=False), *rest)]
            )

        return graphs.Rows(pointers, order, constant)


def _number(node: Loaded) -> Expr:
    """In range, and in few bytes."""
    return expr.as_expr(expr.loaded(node.value, node.extent, wraps=node.wraps, checked=False), INT32)


def _looped(
    old: Tensor, targets: Tensor, rows: graphs.Rows, prepared: Callable[[Tensor], Tensor] = lambda x: x
) -> Tensor:
    how, found = old.definition, scattered_axes(old)
    assert isinstance(how, Scatter) and how.combiner and found
    place, _, axes = found
    order = [place, *(k for k in range(old.ndim) if k != place)]
    messages = prepared(defined(tuple(axes[k].extent for k in order), [axes[k] for k in order], how.value))
    folded = rows.fold(how.combiner, rows.sorted(messages), rows.sorted(targets))
    folded = ops.transpose(folded, [order.index(k) for k in range(old.ndim)])
    return folded if starts_from_nothing(how) else ops.elementwise(how.combiner, how.base, folded)

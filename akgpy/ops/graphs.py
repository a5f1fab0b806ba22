"""Operators on the edges of a graph.

A tensor *per edge* has the edges along its first axis, in the order in which they were given. Looking up an
edge's ends is a gather, which fusion does not store. ``Edges.fold`` brings such a tensor back to the nodes: by
a loop over each node's edges if they are sorted into ``Rows``, and otherwise by a scatter.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from akgpy.errors import AkgError
from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine, Loaded, affine
from akgpy.ir.dtypes import FLOAT32, INT64, DType, is_half
from akgpy.ir.expr import Apply, Const, Expr, Read
from akgpy.ir.graph import Compute, Tensor
from akgpy.ir.reducers import Fold
from akgpy.ops.core import compute, full, scatter
from akgpy.ops.elements import cast, elementwise, pointwise
from akgpy.ops.movement import concat, reshape, sliced

REDUCTIONS = {"sum": "add", "mean": "add", "max": "max", "min": "min"}
_MOST_STEPS = 64  # in spelling out one product


class Rows:
    """Compressed sparse rows: node ``i`` has the edges ``order[pointers[i]:pointers[i + 1]]``."""

    def __init__(
        self, pointers: Tensor, order: Tensor | None, known: Callable[[Tensor], Tensor | None] = lambda _: None
    ) -> None:
        """Without an ``order`` the edges are sorted already. ``known`` gives some tensors' sorted forms."""
        self.pointers, self._order, self._known = pointers, order, known
        self._sorted: dict[Tensor, Tensor] = {}
        self._derived: set[Tensor] = set()

    def sorted(self, x: Tensor) -> Tensor:
        """``x[order]``. What follows from the known tensors is computed in that order in the first place."""
        if self._order is None:
            return x
        for tensor in walk.postorder([x], self._unsorted_parts):
            if tensor not in self._sorted:
                self._sorted[tensor] = self._permuted(tensor, self._order)
        return self._sorted[x]

    def _unsorted_parts(self, x: Tensor) -> list[Tensor]:
        if x not in self._sorted and (given := self._known(x)) is not None:
            self._sorted[x] = given
            self._derived.add(x)
        return [] if x in self._sorted else _per_edge_operands(x)

    def _permuted(self, x: Tensor, order: Tensor) -> Tensor:
        place = _unchecked(order[affine(x.axes[0])], order.size)
        if not isinstance(how := x.definition, Compute) or self._derived.isdisjoint(_per_edge_operands(x)):
            return compute(x.shape, lambda _, *rest: x[(place, *rest)])
        self._derived.add(x)
        own = {r: expr.read(self._sorted[r.tensor], r.affines) for r in x.reads if _is_of_own_edge(r, x)}
        values = walk.transform(how.values, lambda node, *_: own.get(node), {x.axes[0]: place})
        return replace(x, definition=replace(how, values=values))

    def fold(self, primitive: str, messages: Tensor, targets: Tensor) -> Tensor:
        """Both tensors are sorted. A factor that looks up an edge's target reads the row's own node."""
        edge, nodes = messages.axes[0], self.pointers.size - 1
        message = spelt_product(messages[tuple(map(affine, messages.axes))])

        def element(node: Affine, *_: Affine) -> Expr:
            def term(e: Affine) -> Expr:
                target = expr.cast(targets[e], INT64)

                def looked_up(atom: Loaded) -> Affine:
                    return node if atom.value is target and atom.extent == nodes else affine(atom)

                return with_lookups(walk.substitute([message], {edge: e})[0], looked_up)

            return expr.loop(primitive, self.pointers[node], self.pointers[node + 1], edge.extent, term)

        return compute((nodes, *messages.shape[1:]), element)


@dataclass(frozen=True, eq=False)
class Edges:
    """Edge ``k`` leads from node ``sources[k]`` to node ``targets[k]``. Both are in range."""

    sources: Tensor
    targets: Tensor
    shape: tuple[int, int]  # the number of targets and of sources, as in the matrix of ``A @ x``
    rows: Rows | None = None
    dropped: Tensor | None = None  # without rows, the edges that reach no node

    @property
    def count(self) -> int:
        return self.sources.size

    def at_sources(self, x: Tensor) -> Tensor:
        return _gathered(x, self.sources, self.shape[1])

    def at_targets(self, x: Tensor) -> Tensor:
        return _gathered(x, self.targets, self.shape[0])

    def fold(self, primitive: str, messages: Tensor) -> Tensor:
        """For each node, add, max or min over the edges into it, or the identity if there are none."""
        if messages.shape[:1] != (self.count,):
            raise AkgError(
                f"the graph has {self.count} edges, but their values have the shape {messages.shape}"
            )
        nodes, features = self.shape[0], messages.shape[1:]
        (nothing,) = Fold(primitive).identity(messages.dtype)
        if not messages.size:
            return compute((nodes, *features), lambda *_: nothing)
        if self.rows is not None:
            return self.rows.fold(primitive, self.rows.sorted(messages), self.rows.sorted(self.targets))
        slots = nodes + (self.dropped is not None)

        def write(*index: Affine) -> tuple[tuple[Affine, ...], Expr]:
            return (_unchecked(self._slots[index[0]], slots), *index[1:]), messages[index]

        folded = scatter(compute((slots, *features), lambda *_: nothing), messages.shape, write, primitive)
        return folded if slots == nodes else sliced(folded, [slice(nodes), *(slice(None) for _ in features)])

    @cached_property
    def _slots(self) -> Tensor:
        """The dropped edges land in a spare row."""
        if self.dropped is None:
            return self.targets
        return pointwise(lambda gone, node: expr.where(gone, self.shape[0], node), self.dropped, self.targets)

    @cached_property
    def degrees(self) -> Tensor:
        """How many edges lead into each node."""
        if self.rows is None:
            return self.fold("add", full((self.count,), 1, INT64))
        pointers = self.rows.pointers
        return compute(self.shape[:1], lambda i: expr.cast(pointers[i + 1] - pointers[i], INT64))


def edge_list(ends: Tensor, nodes: int) -> Edges:
    """From the two rows of sources and targets. The program tests that they are in range."""
    if ends.size and not nodes:
        raise AkgError(f"there are {ends.shape[1]} edges, but no nodes")

    def row(k: int, noun: str) -> Tensor:
        return compute(ends.shape[1:], lambda e: expr.position(expr.loaded(ends[k, e], nodes, noun=noun)))

    if not ends.size:
        return Edges(full((0,), 0, INT64), full((0,), 0, INT64), (nodes, nodes))
    return Edges(row(0, "source node"), row(1, "target node"), (nodes, nodes))


def with_self_loops(edges: Edges) -> tuple[Edges, Tensor]:
    """A list with exactly one edge from each node to itself, and for each edge its number in ``edges``.

    A node's loop has the number of the last one that it had, or else -1.
    """
    own, numbers = compute(edges.shape[:1], expr.position), compute((edges.count,), expr.position)
    is_loop = elementwise("eq", edges.sources, edges.targets)
    last = edges.fold("max", pointwise(lambda loop, k: expr.where(loop, k, -1), is_loop, numbers))
    sources, targets = concat([edges.sources, own], 0), concat([edges.targets, own], 0)
    dropped = concat([is_loop, full(own.shape, False, bool)], 0)
    numbers = concat([numbers, pointwise(lambda k: expr.apply("max", k, -1), last)], 0)
    return Edges(sources, targets, edges.shape, dropped=dropped), numbers


def collect(edges: Edges, messages: Tensor, reduction: str) -> Tensor:
    """For each node, one of ``REDUCTIONS`` over the edges into it, or 0 if there are none."""
    if not isinstance(reduction, str) or reduction not in REDUCTIONS:
        raise AkgError(f"the reduction {reduction!r} is not one of {', '.join(REDUCTIONS)}")
    folded = edges.fold(REDUCTIONS[reduction], messages)
    if reduction == "sum":
        return folded
    if reduction != "mean":
        return pointwise(lambda x, n: expr.where(n > 0, x, 0), folded, leading(edges.degrees, folded.ndim))
    wide = working_dtype(folded.dtype)
    counts = pointwise(lambda n: expr.apply("max", n, 1).astype(wide), edges.degrees)
    return cast(elementwise("div", cast(folded, wide), leading(counts, folded.ndim)), folded.dtype)


def working_dtype(dtype: DType) -> DType:
    """For degrees and weights, which a half float may not hold."""
    return FLOAT32 if is_half(dtype) else dtype


def aggregate(edges: Edges, x: Tensor, reduction: str, weights: Tensor | None = None) -> Tensor:
    """``collect`` of the sources' rows of ``x``, times weights per edge, or per edge and head."""
    messages = edges.at_sources(x)
    if weights is not None:
        if weights.shape[:1] != (edges.count,) or weights.shape != messages.shape[: weights.ndim]:
            allowed = " or ".join(str(messages.shape[: k + 1]) for k in range(messages.ndim))
            raise AkgError(f"the weights have the shape {weights.shape}; for these edges it must be {allowed}")
        messages = elementwise("mul", leading(weights, messages.ndim), messages)
    return collect(edges, messages, reduction)


def edge_softmax(edges: Edges, scores: Tensor) -> Tensor:
    """The softmax over the edges that have one target."""
    shifted = elementwise("sub", scores, edges.at_targets(edges.fold("max", scores)))
    powers = elementwise("exp", shifted)
    inverses = pointwise(lambda total: 1 / total, edges.fold("add", powers))  # a total is at least 1
    return elementwise("mul", powers, edges.at_targets(inverses))


def leading(x: Tensor, rank: int) -> Tensor:
    """``x`` with axes of extent 1 after its own."""
    return reshape(x, x.shape + (1,) * (rank - x.ndim))


def spelt_product(value: Expr, opens: Callable[[Read], bool] = lambda _: True) -> Expr:
    """``value`` with the formulas of those of its factors that are products, quotients, views or gathers."""
    steps = iter(range(_MOST_STEPS))

    def spelt(node: Expr) -> Expr:
        if next(steps, None) is None:
            return node
        if is_product(node):
            assert isinstance(node, Apply)
            return expr.reapply(node, tuple(map(spelt, node.args)))
        if not isinstance(node, Read) or node.operands or not opens(node):
            return node
        if not isinstance(how := node.tensor.definition, Compute) or how.reducer:
            return node
        if not is_product(how.values[0]) and not isinstance(how.values[0], Read | Const):
            return node
        return spelt(*walk.substitute(how.values, dict(zip(node.tensor.axes, node.affines, strict=True))))

    return spelt(value)


def with_lookups(value: Expr, new: Callable[[Loaded], Affine]) -> Expr:
    """``value`` with other subscripts in the place of its loaded ones."""

    def changed(node: Expr, args: tuple[Expr, ...], index: tuple[Affine, ...]) -> Expr:
        return walk.rebuild(node, args, tuple(at.replace({}, new) for at in index))

    return walk.transform([value], changed)[0]


def is_product(value: Expr) -> bool:
    return isinstance(value, Apply) and value.primitive in ("mul", "div")


def _unchecked(value: Expr, extent: int) -> Affine:
    return expr.loaded(value, extent, checked=False)


def _gathered(x: Tensor, ends: Tensor, nodes: int) -> Tensor:
    if x.shape[:1] != (nodes,):
        raise AkgError(f"the graph has {nodes} nodes, but their features have the shape {x.shape}")
    return compute((ends.size, *x.shape[1:]), lambda e, *rest: x[(_unchecked(ends[e], nodes), *rest)])


def _is_of_own_edge(read: Read, reader: Tensor) -> bool:
    edge = reader.axes[0]
    is_first = read.affines[:1] == (affine(edge),) and read.tensor.shape[0] == edge.extent
    return is_first and not any(edge in at.iters() for at in read.affines[1:])


def _per_edge_operands(x: Tensor) -> list[Tensor]:
    return (
        [read.tensor for read in x.reads if _is_of_own_edge(read, x)]
        if isinstance(x.definition, Compute)
        else []
    )

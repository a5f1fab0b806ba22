"""Bags of embeddings, and the gradient of the loss over classes."""

from typing import Any, NamedTuple

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.aten.rules import Call, aten, converted, rule, widened
from akgpy.ir import dtypes, expr
from akgpy.ir.affine import Affine
from akgpy.ir.dtypes import INT64
from akgpy.ir.expr import Expr, Position, where
from akgpy.ir.graph import Compute, Tensor
from akgpy.ir.reducers import Fold
from akgpy.ops import indexing, scalars

_MEAN, _MAX = 1, 2  # the modes of a bag; a loss has the same number for its mean


class _Bags(NamedTuple):
    bags: int
    owners: Tensor  # of each index
    width: int  # the indices in each bag, if all have as many; else 0

    @staticmethod
    def of(indices: Tensor, offsets: Tensor, bags: int) -> "_Bags":
        width, definition = indices.size // max(bags, 1), offsets.definition
        if isinstance(definition, Compute) and width * bags == indices.size > 0:
            regular = ops.compute(offsets.shape, lambda b: b * width).expressions
            if isinstance(definition.values[0], Position) and definition.values == regular:
                return _Bags(bags, ops.compute(indices.shape, lambda p: p // width), width)

        def checked(b: Affine) -> Expr:
            start = offsets[b].astype(INT64)
            rises = where(b >= 1, offsets[b - 1] <= offsets[b], start.equals(0)) & (start <= indices.size)
            return expr.required(rises, start, "offsets must rise from 0 to at most the number of indices")

        starts, positions = ops.compute(offsets.shape, checked), ops.compute(indices.shape, expr.position)
        owners = ops.pointwise(lambda n: n - 1, indexing.search(starts, positions, right=True))
        return _Bags(bags, owners, 0)

    def owner(self, p: Affine) -> Affine:
        return p // self.width if self.width else expr.loaded(self.owners[p], self.bags, checked=False)

    def reduce(self, terms: Tensor, primitive: str) -> Tensor:
        reducer, shape = Fold(primitive), (self.bags, *terms.shape[1:])
        if self.width:
            return ops.reduce(ops.reshape(terms, (self.bags, self.width, *shape[1:])), reducer, [1])
        empty = ops.compute(shape, lambda *_: reducer.identity(terms.dtype)[0])
        return ops.scatter(empty, terms.shape, lambda p, *i: ((self.owner(p), *i), terms[(p, *i)]), primitive)

    def counted(self, indices: Tensor, padding: int) -> Tensor:
        """Which indices are in a bag and are no padding."""
        if self.width and padding < 0:
            return ops.full(indices.shape, True, dtypes.BOOL)
        return ops.pointwise(
            lambda i, bag: (bag < self.bags) & (~i.equals(padding) | (i < 0)), indices, self.owners
        )


@rule(aten._embedding_bag, aten._embedding_bag_forward_only)
def _bags(
    call: Call,
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    by_frequency: bool = False,
    mode: int = 0,
    sparse: bool = False,
    weights: Tensor | None = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> list[Tensor]:
    if indices.ndim != 1:
        raise AkgError("its indices have several axes")
    bags, table = _Bags.of(indices, offsets, call.shape[0]), widened(table)
    counted, shape = bags.counted(indices, padding), (indices.size, table.shape[1])
    sizes, primitive = bags.reduce(converted(counted, INT64), "add"), "max" if mode == _MAX else "add"

    def term(p: Affine, d: Affine) -> Expr:
        row = table[expr.loaded(indices[p], table.shape[0]), d]
        scaled = row if weights is None else row * weights[p].astype(row.dtype)
        return where(counted[p], scaled, *Fold(primitive).identity(row.dtype))

    terms = ops.compute(shape, term)
    totals = bags.reduce(terms, primitive)

    def result(b: Affine, d: Affine) -> Expr:
        value = totals[b, d] / sizes[b].astype(totals.dtype) if mode == _MEAN else totals[b, d]
        return where(sizes[b] > 0, value, 0) if mode else value

    def winner(p: Affine, d: Affine) -> Expr:
        wins = terms[p, d].equals(totals[bags.owner(p), d]) | scalars.isnan(terms[p, d])
        return where(counted[p] & wins, p, indices.size)

    owners, counts, rows = (ops.full(wanted.shape, 0, INT64) for wanted in call.results[1:] if wanted)
    if mode == _MAX and indices.size:
        first = bags.reduce(ops.compute(shape, winner), "min")
        rows = ops.pointwise(lambda p: indices[expr.loaded(p, indices.size, checked=False)], first)
    if owners.size:
        owners = ops.pointwise(lambda bag: expr.apply("min", bag, bags.bags - 1), bags.owners)
    return [ops.compute(call.shape, result), owners, ops.pad(sizes, [(0, counts.size - sizes.size)], 0), rows]


@rule(aten._embedding_bag_backward)
def _to_table(
    call: Call,
    gradient: Tensor,
    indices: Tensor,
    offsets: Tensor,
    _: Tensor,
    sizes: Tensor,
    winners: Tensor,
    rows: int,
    by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Tensor | None,
    padding: int = -1,
) -> Tensor:
    if sparse or by_frequency:
        raise AkgError("the gradient is sparse, or scaled by frequency")
    gradient, bags = widened(gradient), _Bags.of(indices, offsets, gradient.shape[0])
    zeros, counted = ops.full(call.shape, 0, gradient.dtype), bags.counted(indices, padding)

    def to_winner(b: Affine, d: Affine) -> tuple[tuple[Affine, ...], Expr]:
        return (expr.loaded(winners[b, d], rows, checked=False), d), where(sizes[b] > 0, gradient[b, d], 0)

    def to_member(p: Affine, d: Affine) -> tuple[tuple[Affine, ...], Expr]:
        share = gradient[bags.owner(p), d]
        if mode == _MEAN:
            share = share / sizes[bags.owner(p)].astype(share.dtype)
        share = share if weights is None else share * weights[p].astype(share.dtype)
        return (expr.loaded(indices[p], rows, checked=False), d), where(counted[p], share, 0)

    if mode == _MAX:
        return ops.scatter(zeros, gradient.shape, to_winner, "add")
    return ops.scatter(zeros, (indices.size, call.shape[1]), to_member, "add")


@rule(aten._embedding_bag_per_sample_weights_backward)
def _to_weights(
    _: Call,
    gradient: Tensor,
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    __: Any,
    mode: int,
    padding: int = -1,
) -> Tensor:
    gradient, table, bags = widened(gradient), widened(table), _Bags.of(indices, offsets, gradient.shape[0])

    def term(p: Affine, d: Affine) -> Expr:
        return gradient[bags.owner(p), d] * table[expr.loaded(indices[p], table.shape[0], checked=False), d]

    products = ops.reduction(indices.shape, table.shape[1:], Fold("add"), term)
    return ops.where(bags.counted(indices, padding), products, converted(0, table.dtype))


@rule(aten.nll_loss_backward, aten.nll_loss2d_backward)
def _to_classes(
    _: Call,
    gradient: Tensor,
    x: Tensor,
    target: Tensor,
    weights: Tensor | None,
    reduction: int,
    ignored: int,
    total: Tensor,
) -> Tensor:
    """A comparison with the class rather than a scatter, so that it fuses with the softmax's gradient."""
    axis, gradient = min(x.ndim - 1, 1), widened(gradient)
    target = ops.reshape(converted(target, INT64), x.shape[:axis] + x.shape[axis + 1 :])

    def share(*index: Affine) -> Expr:
        value = -gradient[index if gradient.shape == target.shape else (0,) * gradient.ndim]
        value = value / total[()].astype(value.dtype) if reduction == _MEAN else value
        if weights is not None:
            value *= weights[expr.loaded(target[index], weights.size, checked=False)].astype(value.dtype)
        return where(target[index].equals(ignored), 0, value)

    def element(*index: Affine) -> Expr:
        at = index[:axis] + index[axis + 1 :]
        return where(classes[at].equals(index[axis]), shares[at], 0)

    shares, classes = (
        ops.compute(target.shape, share),
        converted(target, dtypes.INT32 if x.shape[axis] < 2**31 else INT64),
    )
    return ops.compute(x.shape, element)

"""Operators whose subscripts are the elements of a tensor."""

from collections.abc import Callable, Sequence

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.onnx.call import Call, Rule, steps
from akgpy.frontends.onnx.shapes import along
from akgpy.ir import dtypes, expr
from akgpy.ir.affine import Affine
from akgpy.ir.dtypes import BOOL, FLOAT64, INT64
from akgpy.ir.expr import Expr
from akgpy.ir.graph import Shape, Tensor
from akgpy.ir.reducers import ANY, SUM
from akgpy.ops import indexing, scalars, scans, sorting
from akgpy.ops.movement import unravel

#: From a subscript of the gathered or scattered values to one of the data.
Address = Callable[[Sequence[Affine]], Sequence[Affine]]

_LOGICAL = {"add": "or", "max": "or", "mul": "and", "min": "and"}


def _gather(call: Call) -> Tensor:
    axis = call.axis(call.x.ndim)
    return indexing.gather(call.x, [call.tensor(1) if k == axis else None for k in range(call.x.ndim)])


def _by_element(call: Call) -> tuple[Shape, Address]:
    x, positions = call.x, call.tensor(1, shape=[None] * call.x.ndim)
    axis = call.axis(x.ndim)
    if any(k != axis and n > x.shape[k] for k, n in enumerate(positions.shape)):
        raise AkgError(f"its indices {list(positions.shape)} are larger than its data {list(x.shape)}")
    return positions.shape, lambda i: (
        *i[:axis],
        expr.loaded(positions[tuple(i)], x.shape[axis], wraps=True),
        *i[axis + 1 :],
    )


def _by_tuple(call: Call) -> tuple[Shape, Address]:
    x, tuples, batch = call.x, call.tensor(1, least_rank=1), call["batch_dims"] or 0
    *listed, length = tuples.shape
    if not 0 <= batch <= min(len(listed), x.ndim - length) or tuples.shape[:batch] != x.shape[:batch]:
        raise AkgError(f"its indices {list(tuples.shape)} do not fit its data {list(x.shape)}")

    def address(index: Sequence[Affine]) -> Sequence[Affine]:
        at = [
            expr.loaded(tuples[(*index[: len(listed)], k)], x.shape[batch + k], wraps=True)
            for k in range(length)
        ]
        return (*index[:batch], *at, *index[len(listed) :])

    return (*listed, *x.shape[batch + length :]), address


def _gathered(x: Tensor, shape: Shape, address: Address) -> Tensor:
    return ops.compute(shape, lambda *index: expr.read(x, address(index)))


def _scattered(call: Call, shape: Shape, address: Address) -> Tensor:
    x, updates = call.x, call.tensor(2, shape=shape)
    how = call.choice("reduction", ("none", "mean", *_LOGICAL)) if call["reduction"] else "none"

    def written(base: Tensor, values: Tensor, combiner: str | None) -> Tensor:
        return ops.scatter(base, shape, lambda *index: (address(index), values[index]), combiner)

    if how != "mean":
        return written(x, updates, None if how == "none" else _LOGICAL[how] if x.dtype == BOOL else how)
    if dtypes.kind(x.dtype) not in "iuf":
        raise AkgError(f"there is no mean of {x.dtype}")
    counts = written(ops.full(x.shape, 1, INT64), ops.full(shape, 1, INT64), "add")

    def summed(part: Callable[[Expr], Expr]) -> Tensor:
        return written(ops.pointwise(part, x), ops.pointwise(part, updates), "add")

    if dtypes.kind(x.dtype) == "f":
        totals = summed(lambda value: value.astype(FLOAT64))
        return ops.pointwise(lambda total, n: (total / n.astype(FLOAT64)).astype(x.dtype), totals, counts)
    # The sum may need more than 64 bits, so its two halves are divided in turn.
    wide = dtypes.as_dtype("int64" if dtypes.kind(x.dtype) == "i" else "uint64")
    high, low = (
        summed(lambda value: value.astype(wide) >> 32),
        summed(lambda value: value.astype(wide) & 2**32 - 1),
    )
    return ops.pointwise(
        lambda high, low, n: (((high // n) << 32) + (((high % n) << 32) + low) // n).astype(x.dtype),
        high,
        low,
        ops.cast(counts, wide),
    )


def _write_cache(call: Call) -> Tensor:
    cache = call.tensor(0, least_rank=2)
    axis = call.axis(cache.ndim)
    update = call.tensor(1, shape=[None if k == axis else n for k, n in enumerate(cache.shape)])
    starts = call.optional(2, shape=cache.shape[:1]) or ops.full(cache.shape[:1], 0, INT64)
    length, wraps = cache.shape[axis], call.choice("mode", ("linear", "circular")) == "circular"
    if not axis or update.shape[axis] > length:
        raise AkgError(f"the update {list(update.shape)} does not fit axis {axis} of {list(cache.shape)}")

    def write(*i: Affine) -> tuple[Sequence[Affine], Expr]:
        at = starts[i[0]] + i[axis]
        return (*i[:axis], expr.loaded(at % length if wraps else at, length), *i[axis + 1 :]), update[i]

    return ops.scatter(cache, update.shape, write)


def _one_hot(call: Call) -> Tensor:
    positions, depth, values = ops.cast(call.x, INT64), call.number("depth"), call.tensor(2, shape=[2])
    if not 0 < depth < 2**63:
        raise AkgError(f"its depth {depth} must be positive")
    axis, depth = call.axis(positions.ndim + 1), int(depth)

    def element(*i: Affine) -> Expr:
        at = positions[i[:axis] + i[axis + 1 :]]
        return expr.where(expr.where(at < 0, at + depth, at).equals(i[axis]), values[1], values[0])

    return ops.compute((*positions.shape[:axis], depth, *positions.shape[axis:]), element)


def reversed_within(x: Tensor, lengths: Tensor, time: int) -> Tensor:
    """Of the first two axes one is time, and along it the first ``lengths[b]`` elements change places."""

    def element(*i: Affine) -> Expr:
        length = lengths[i[1 - time]].astype(INT64)
        at = expr.loaded(expr.where(length > i[time], length - 1 - i[time], i[time]), x.shape[time])
        return x[(*i[:time], at, *i[time + 1 :])]

    return ops.compute(x.shape, element)


def _reverse_sequence(call: Call) -> Tensor:
    x, time = call.tensor(0, least_rank=2), call.choice("time_axis", (0, 1))
    return reversed_within(x, call.tensor(1, shape=[x.shape[call.choice("batch_axis", [1 - time])]]), time)


def _positions_of(call: Call, chosen: Tensor) -> Tensor:
    """Where a vector of booleans is true. How often it is must be known now."""
    ones = ops.cast(chosen, INT64)
    count = int(call.folder.value(ops.reduce(ones, SUM, [0]), "the size of its result"))
    before = scans.scan(ones, "add", 0, exclusive=True)

    def write(i: Affine) -> tuple[Sequence[Affine], Expr]:  # the others land in a spare slot
        return [expr.loaded(expr.where(chosen[i], before[i], count), count + 1, checked=False)], expr.position(
            i
        )

    return along(ops.scatter(ops.full([count + 1], 0, INT64), chosen.shape, write), 0, range(count))


def _non_zero(call: Call) -> Tensor:
    x = call.x
    flat = _positions_of(call, ops.cast(ops.reshape(x, [x.size]), BOOL))
    if not x.ndim or not flat.size:
        return ops.full((x.ndim, flat.size), 0, INT64)
    places = [ops.compute([x.size], lambda i, k=k: unravel(i, x.shape)[k]) for k in range(x.ndim)]
    return ops.concat([ops.reshape(ops.take(place, flat, 0), (1, flat.size)) for place in places], 0)


def _with_axis(call: Call) -> tuple[Tensor, int]:
    return (ops.reshape(call.x, [call.x.size]), 0) if call["axis"] is None else (call.x, call.axis(call.x.ndim))


def _compress(call: Call) -> Tensor:
    x, axis = _with_axis(call)
    return ops.take(x, _positions_of(call, call.tensor(1, shape=[None])), axis)


def _unique(call: Call) -> list[Tensor]:
    x, axis = _with_axis(call)
    count = x.shape[axis]
    if not x.size:
        if count:
            raise AkgError(f"the slices of {list(x.shape)} have no elements to compare")
        return [x, *[ops.full([0], 0, INT64)] * 3]
    rows = ops.reshape(
        ops.transpose(x, [axis, *range(axis), *range(axis + 1, x.ndim)]), (count, x.size // count)
    )
    order = ops.compute([count], lambda i: i)
    for column in reversed(steps(rows.shape[1])):
        order = ops.take(order, sorting.argsort(ops.take(along(rows, 1, column), order, 0), 0), 0)
    ranked = ops.take(rows, order, 0)

    def differs(i: Affine, j: Affine) -> Expr:
        a, b = ranked[i, j], ranked[i - 1, j]
        return expr.where(i >= 1, ~(a.equals(b) | (scalars.isnan(a) & scalars.isnan(b))), True)

    is_first = ops.reduction([count], rows.shape[1:], ANY, differs)
    firsts = ops.take(order, _positions_of(call, is_first), 0)
    groups = ops.pointwise(lambda n: n - 1, scans.scan(ops.cast(is_first, INT64), "add", 0))
    if not call["sorted"]:
        firsts, moved = sorting.sort(firsts, 0)
        groups = ops.take(sorting.argsort(moved, 0), groups, 0)
    inverse = indexing.put(ops.full([count], 0, INT64), [order], groups)
    return [
        ops.take(x, firsts, axis),
        firsts,
        inverse,
        ops.segment_sum(ops.full([count], 1, INT64), groups, firsts.size),
    ]


RULES: dict[str, Rule] = {
    "Compress": _compress,
    "Gather": _gather,
    "GatherElements": lambda call: _gathered(call.x, *_by_element(call)),
    "GatherND": lambda call: _gathered(call.x, *_by_tuple(call)),
    "NonZero": _non_zero,
    "OneHot": _one_hot,
    "ReverseSequence": _reverse_sequence,
    "Scatter": lambda call: _scattered(call, *_by_element(call)),
    "ScatterElements": lambda call: _scattered(call, *_by_element(call)),
    "ScatterND": lambda call: _scattered(call, *_by_tuple(call)),
    "TensorScatter": _write_cache,
    "Unique": _unique,
}

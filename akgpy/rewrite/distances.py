"""Pairwise squared distances as norms and a matrix product, which takes half the arithmetic.

With ``p = a - c`` and ``q = b - c`` for any centre ``c``, and ``s = |p|^2 + |q|^2``, the squared distance is
``s - 2 p.q``. In K dimensions and with the unit roundoff u, that is off by at most ``(2K + 12) u s``, to first
order. So it is kept only where it exceeds ``s / 16``. There its relative error is at most ``16 (2K + 12) u``,
beside ``(K + 2) u`` for the direct sum, and as there the usual error is far below the bound. Every other
distance is summed directly, as the user wrote it: those of near and of equal points, and those for which
anything is not finite, might overflow, or underflows.

Each coordinate of the centre is the median of three of the points. So data far from the origin lose nothing,
one outlier or NaN does no harm, and integers stay exact while their squared distance is below ``1 / (16 u)``.

In tight clusters so many pairs are near that both sums would run nearly everywhere. So each call first looks
at a sample of the pairs. If it finds that, the loop of the product sums the squared differences instead.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from akgpy import ops
from akgpy.ir import dtypes, expr, walk
from akgpy.ir.affine import Affine, Iter, affine
from akgpy.ir.expr import Expr, apply, where
from akgpy.ir.graph import Compute, Graph, Tensor
from akgpy.ir.reducers import SUM
from akgpy.rewrite.forms import with_cheaper_forms
from akgpy.rewrite.mapping import through_views
from akgpy.rewrite.pricing import Pricer
from akgpy.rewrite.records import Derivation
from akgpy.rewrite.softmax import operands_of

_KEPT_ABOVE = 1 / 16  # of the sum of the squared norms
_FEWEST_DIMENSIONS = 5  # the norms and the test take four instructions, and each dimension saves one
_USUAL_DIRECT_SHARE = 1 / 64  # of the register tiles, for equal points and near neighbours
_POINTS_PER_BRANCH = 128
_SAMPLES = 32  # of each set
_MOST_NEAR_SAMPLES = 2  # of their pairs; at that rate, a quarter of the register tiles have one
_GOLDEN_SECTION = (math.sqrt(5) - 1) / 2

Point = dict[Iter, Affine]


@dataclass(frozen=True)
class _Distances:
    """``sum(scaled(left - right) ** 2)`` over ``reduced``. The right side has the later axis of its own."""

    left: Expr
    right: Expr
    scale: tuple[str, Expr] | None  # a primitive, and its other operand
    reduced: tuple[Iter, ...]

    @property
    def depth(self) -> int:
        return math.prod(axis.extent for axis in self.reduced)

    @property
    def sources(self) -> set[Tensor]:
        return {read.tensor for read in walk.reads([self.left, self.right, *(self.scale or ())[1:]])}

    def coordinate(self, k: Affine) -> Point:
        point = {}
        for axis in reversed(self.reduced):
            point[axis], k = k % axis.extent, k // axis.extent
        return point

    def scaled(self, difference: Expr, point: Point) -> Expr:
        if self.scale is None:
            return difference
        return apply(self.scale[0], difference, *walk.substitute(self.scale[1:], point))


def expand_distances(graph: Graph, pricer: Pricer) -> tuple[Graph, list[Derivation]]:
    """Only for a CPU: elsewhere the lanes that need the direct sum would hold up too many others."""

    def propose(tensor: Tensor) -> tuple[set[Tensor], Callable[[], Tensor]] | None:
        found = _recognised(tensor, pricer) if pricer.machine.staging is None else None
        return None if found is None else (found.sources, functools.partial(_expanded, tensor, found))

    return with_cheaper_forms(graph, pricer, "distances as norms and a product", propose)


def _recognised(tensor: Tensor, pricer: Pricer) -> _Distances | None:
    how = tensor.definition
    if not isinstance(how, Compute) or tensor.ndim < 2 or how.reducer != SUM or len(tensor.reads) > 2:
        return None
    (term,), reduced = how.values, tuple(axis for axis in how.reduced if axis.extent > 1)
    depth = math.prod(axis.extent for axis in reduced)
    if depth < _FEWEST_DIMENSIONS or tensor.dtype not in (dtypes.FLOAT32, dtypes.FLOAT64):
        return None
    if len({read.iters for read in tensor.reads}) > 1:  # as in a product of matrices
        return None
    if pricer.arithmetic_seconds(tensor.size * depth, tensor.dtype.itemsize) < pricer.machine.launch:
        return None
    factors = operands_of(through_views([term])[0], "mul")
    if not factors or factors[0] is not factors[1]:
        return None
    (difference,) = operands_of(factors[0], "abs") or factors[:1]
    ways: list[tuple[Expr, tuple[str, Expr] | None]] = [(difference, None)]
    if parts := operands_of(difference, "mul"):
        ways = [(parts[0], ("mul", parts[1])), (parts[1], ("mul", parts[0]))]
    elif parts := operands_of(difference, "div"):
        ways = [(parts[0], ("div", parts[1]))]
    for value, scale in ways:
        if not (sides := operands_of(value, "sub")):
            continue
        a, b = sides
        shared = a.iters & b.iters
        fewest = min(math.prod(axis.extent for axis in side.iters - shared) for side in sides)
        is_pairwise = fewest >= 2 * _SAMPLES and shared.issuperset(reduced)  # fewer do not repay their norms
        if is_pairwise and (scale is None or scale[1].iters <= shared):
            left, right = (a, b) if max(a.iters - shared) < max(b.iters - shared) else (b, a)
            return _Distances(left, right, scale, reduced)
    return None


@dataclass(frozen=True)
class _Table:
    """A value for each coordinate, at each point of some of the result's axes."""

    tensor: Tensor
    axes: Sequence[Iter]
    position: int  # of the coordinate among the tensor's axes

    @staticmethod
    def of(axes: Sequence[Iter], depth: int, position: int, value: Callable[[Point, Affine], Expr]) -> "_Table":
        def element(*index: Affine) -> Expr:
            others = (*index[:position], *index[position + 1 :])
            return value(dict(zip(axes, others, strict=True)), index[position])

        shape = [axis.extent for axis in axes]
        return _Table(ops.compute([*shape[:position], depth, *shape[position:]], element), axes, position)

    def __call__(self, at: Point, k: Affine) -> Expr:
        index = [at[axis] for axis in self.axes]
        return self.tensor[(*index[: self.position], k, *index[self.position :])]

    def like(self, value: Callable[[Point, Affine], Expr]) -> "_Table":
        return _Table.of(self.axes, self.tensor.shape[self.position], self.position, value)

    def norms(self, here: Point) -> Expr:
        """Infinite wherever the expansion might overflow, which sends those distances to the direct sum."""

        def square(*index: Affine) -> Expr:
            return _squared(self(dict(zip(self.axes, index[:-1], strict=True)), index[-1]))

        sums = ops.reduction(
            [axis.extent for axis in self.axes], [self.tensor.shape[self.position]], SUM, square
        )
        own = sums[tuple(here[axis] for axis in self.axes)]
        return where(own < float(np.finfo(own.dtype).max) / 8, own, math.inf)


def _squared(value: Expr) -> Expr:
    return value * value


def _points(value: Expr, found: _Distances) -> _Table:
    axes = sorted(value.iters.difference(found.reduced))
    return _Table.of(
        axes, found.depth, len(axes), lambda at, k: walk.substitute([value], at | found.coordinate(k))[0]
    )


def _centres(points: _Table, batch: Sequence[Iter], depth: int) -> _Table:
    """Medians of three, among which a NaN counts as the largest. Where that is not finite, zero."""

    def median(at: Point, k: Affine) -> Expr:
        places = ({axis: affine(axis.extent * sixths // 6) for axis in points.axes} for sixths in (1, 3, 5))
        a, b, c = (where(x.equals(x), x, math.inf) for x in (points(place | at, k) for place in places))
        middle = apply("max", apply("min", a, b), apply("min", apply("max", a, b), c))
        return where(abs(middle) < math.inf, middle, 0)

    return _Table.of(batch, depth, len(batch), median)


def _is_clustered(left: _Table, right: _Table, centres: _Table, found: _Distances) -> Expr:
    """Whether a sample of the pairs has so many near ones that most register tiles would meet one."""
    batch, depth = {axis: affine(axis.extent // 2) for axis in centres.axes}, found.depth

    def sample(points: _Table, first: int) -> Tensor:
        def element(n: Affine, k: Affine) -> Expr:
            at = {axis: (n + first) * _scattering_step(axis.extent) % axis.extent for axis in points.axes}
            return found.scaled(points(at | batch, k) - centres(batch, k), batch | found.coordinate(k))

        return ops.compute((_SAMPLES, depth), element)

    p, q = sample(left, 0), sample(right, _SAMPLES)  # which differ, also if both sets are one

    def margin(i: Affine, j: Affine, k: Affine) -> Expr:
        return _squared(p[i, k] - q[j, k]) - (_squared(p[i, k]) + _squared(q[j, k])) * _KEPT_ABOVE

    margins = ops.reduction((_SAMPLES, _SAMPLES), [depth], SUM, margin)
    near = ops.reduction((), margins.shape, SUM, lambda i, j: (margins[i, j] <= 0).astype(dtypes.INT32))
    return near[()] > _MOST_NEAR_SAMPLES


def _scattering_step(extent: int) -> int:
    """Its multiples are spread evenly, and meet every element before any again."""
    return next(
        step for step in itertools.count(round(extent * _GOLDEN_SECTION)) if math.gcd(step, extent) == 1
    )


def _expanded(tensor: Tensor, found: _Distances) -> Tensor:
    depth, a, b = found.depth, _points(found.left, found), _points(found.right, found)
    centres = _centres(b, [axis for axis in a.axes if axis in b.axes], depth)
    is_clustered = _is_clustered(a, b, centres, found)
    b = _Table.of(
        b.axes, depth, len(b.axes) - 1, b
    )  # the direct sum loads one coordinate of many points at once

    def factor(points: _Table) -> _Table:
        def element(at: Point, k: Affine) -> Expr:
            centred = found.scaled(points(at, k) - centres(at, k), at | found.coordinate(k))
            return where(is_clustered, points(at, k), centred)

        return points.like(element)

    def square(left: _Table, right: _Table, k: Affine) -> Expr:
        return _squared(found.scaled(left(here, k) - right(here, k), found.coordinate(k)))

    def term(*index: Affine) -> Expr:
        k = index[-1]
        return where(is_clustered, square(p, q, k), p(here, k) * q(here, k), rare=True)

    p, q, here = factor(a), factor(b), {axis: affine(axis) for axis in tensor.axes}
    sums = ops.reduction(tensor.shape, [depth], SUM, term)[tuple(here.values())]
    info, norms = np.finfo(tensor.dtype), p.norms(here) + q.norms(here)
    estimate = apply("fma", sums, -2, norms)
    is_safe = estimate > apply("fma", norms, _KEPT_ABOVE, float(info.smallest_normal / info.eps))
    # Random points come that near with a chance that falls quickly with their dimensions.
    share = min(1, _USUAL_DIRECT_SHARE + _POINTS_PER_BRANCH * (2 * _KEPT_ABOVE) ** (depth / 2))
    direct = expr.loop("add", 0, depth, depth, functools.partial(square, a, b), trips=depth * share)
    value = where(is_clustered, sums, where(~is_safe, direct, estimate, rare=True), rare=True)
    return replace(tensor, definition=Compute((value,)))

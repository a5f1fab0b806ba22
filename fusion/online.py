"""A softmax-weighted sum, taken a block of keys at a time.

Each block gives the state of ``SoftmaxSum`` for its keys alone, by ordinary tensors, and that reducer's
``merge`` joins it to the state so far. Scores and weights may be any expressions.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from akgpy import ops
from akgpy.ir import walk
from akgpy.ir.affine import Affine, Iter, affine
from akgpy.ir.dtypes import is_half
from akgpy.ir.expr import Apply, Cast, Expr, Read
from akgpy.ir.graph import Compute, Graph, Shape, Tensor, Window
from akgpy.ir.reducers import MAX, SUM, SoftmaxSum
from akgpy.rewrite.mapping import spelt_out, through_views
from akgpy.rewrite.softmax import softmax_of

_REDUCER = SoftmaxSum()


@dataclass(frozen=True)
class Attention:
    """``result = sum over key of softmax(score) * weight``, both being expressions over its domain."""

    result: Tensor
    key: Iter
    score: Expr
    weight: Expr
    probability: Expr
    rounded: str = ""  # the half type through which the probability passes

    @property
    def points(self) -> int:
        """The number of scores."""
        return math.prod(axis.extent for axis in self.score.iters)

    def is_made_by(self, tensors: Collection[Tensor]) -> bool:
        """Whether they hold every step from the scores to the result, and read what scores and weights do."""
        ends = {read.tensor for read in walk.reads([self.score])}
        starts = (read.tensor for read in walk.reads([self.probability]))
        between = walk.postorder(starts, lambda t: t.operands if t in tensors and t not in ends else ())
        at_hand = {*tensors, *(operand for tensor in tensors for operand in tensor.operands)}
        is_fed = all(read.tensor in at_hand for read in walk.reads([self.score, self.weight]))
        return is_fed and all(tensor in tensors or tensor in ends for tensor in between)

    def upstream(self, among: Collection[Tensor]) -> set[Tensor]:
        """All that goes into the scores and the weights by way of tensors ``among`` those given."""
        read = (node.tensor for node in walk.reads([self.score, self.weight]))
        return set(walk.postorder(read, lambda tensor: tensor.operands if tensor in among else ()))

    def includes(self, tensor: Tensor, upstream: Collection[Tensor]) -> bool:
        """Whether each block should make its own part of ``tensor``, since few scores share an element."""
        if tensor not in upstream or tensor.size >= self.points:
            return True
        # A mask or a bias that the heads share is still as large as queries times keys.
        queries = self.score.iters - self.weight.iters
        return any(
            self.key in read.iters and read.iters & queries
            for read in walk.reads([spelt_out(self.score, lambda read: read.tensor is not tensor)])
            if read.tensor is tensor and len(tensor.domain) == tensor.ndim
        )


def as_attention(tensor: Tensor, *, through_rounding: bool = False) -> Attention | None:
    how = tensor.definition
    if not isinstance(how, Compute) or how.reducer != SUM:
        return None
    (value,), keys = through_views(how.values), tuple(axis for axis in how.reduced if axis.extent > 1)
    if isinstance(value, Apply) and value.primitive == "mul" and len(keys) == 1:
        for factor, weight in (value.args, value.args[::-1]):
            probability, rounded = _before_rounding(factor) if through_rounding else (factor, "")
            if (score := softmax_of(probability, keys)) is not None:
                return Attention(tensor, keys[0], score, weight, probability, rounded)
    return None


def _before_rounding(value: Expr) -> tuple[Expr, str]:
    """What was converted to a half type and back, and that type. Else the value itself."""
    half = _before_cast(value)
    wide = _before_cast(half) if half is not None and is_half(half.dtype) else None
    if half is None or wide is None or wide.dtype != value.dtype:
        return value, ""
    earlier, name = _before_rounding(wide)
    return earlier if name == half.dtype.name else wide, half.dtype.name


def _before_cast(value: Expr) -> Expr | None:
    if isinstance(value, Read) and isinstance(how := value.tensor.definition, Compute) and not how.reducer:
        (value,) = walk.substitute(how.values, dict(zip(value.tensor.axes, value.affines, strict=True)))
    return through_views(value.args)[0] if isinstance(value, Cast) else None


class OnlineState:
    """The state for one window of the result, and the graphs that start, advance and finish it."""

    def __init__(self, attention: Attention, window: Window) -> None:
        self.attention, self.window, self.dtype = attention, window, attention.result.dtype
        sides = zip(attention.result.axes, window.shape, strict=True)
        self.rows: Shape = tuple(size if axis in attention.score.iters else 1 for axis, size in sides)
        self.tensors = tuple(Tensor(shape, self.dtype) for shape in (self.rows, self.rows, window.shape))

    def terms(self, first_key: Affine, keys: int) -> tuple[Expr, ...]:
        """The score and the weight, over the window and then a block of keys."""
        result, key = self.attention.result, self.attention.key
        moved = dict(zip(result.axes, self.window.points, strict=True))
        moved[key] = first_key + affine(Iter(result.ndim, keys))
        return walk.substitute([self.attention.score, self.attention.weight], moved)

    def started(self) -> Graph:
        starts = zip(self.tensors, _REDUCER.identity(self.dtype), strict=True)
        return Graph((), (), tuple((t, Tensor(t.shape, t.dtype, Compute((value,)))) for t, value in starts))

    def merged(self, score: Expr, weight: Expr, keys: int) -> Graph:
        scores = Tensor((*self.rows, keys), self.dtype, Compute((score,)))
        top = ops.reduction(self.rows, [keys], MAX, lambda *i: scores[i])
        relative = ops.compute(scores.shape, lambda *i: _REDUCER.relative(scores[i], top[i[:-1]]))
        total = ops.reduction(self.rows, [keys], SUM, lambda *i: relative[i])
        weighted = ops.reduction(self.window.shape, [keys], SUM, lambda *i: _broadcast(relative, i) * weight)

        def part(k: int, old: Tensor) -> Tensor:
            def element(*index: Affine) -> Expr:
                states = (
                    tuple(_broadcast(t, index) for t in s) for s in (self.tensors, (top, total, weighted))
                )
                return _REDUCER.merge(*states)[k]

            return ops.compute(old.shape, element)

        return Graph((), (), tuple((old, part(k, old)) for k, old in enumerate(self.tensors)))

    def finished(self) -> Tensor:
        return ops.compute(
            self.window.shape,
            lambda *index: _REDUCER.finish(tuple(_broadcast(t, index) for t in self.tensors), self.dtype),
        )


def _broadcast(tensor: Tensor, index: Sequence[Affine]) -> Expr:
    return tensor[tuple(at * (extent > 1) for at, extent in zip(index, tensor.shape, strict=True))]

"""Finds exponentials that are shifted by their largest argument, and uses what that says of their range.

``e = exp(s - max(s))`` has no positive argument, so it needs no care for overflow. ``sum(e)`` is at least
1 or else NaN, so its reciprocal neither overflows nor underflows, and a product can replace ``e / sum(e)``.
"""

from dataclasses import replace

from akgpy import ops
from akgpy.ir import expr, walk
from akgpy.ir.affine import Iter, affine
from akgpy.ir.expr import Apply, Expr, Guard, Read, Select
from akgpy.ir.graph import Compute, Graph, Tensor
from akgpy.ir.reducers import MAX, SUM, Reducer
from akgpy.rewrite.mapping import redefined, rewritten, through_views


def use_softmax_ranges(graph: Graph) -> Graph:
    return rewritten(graph, _with_range)


def _with_range(tensor: Tensor) -> Tensor:
    how = tensor.definition
    if isinstance(how, Compute) and not how.reducer and isinstance(value := how.values[0], Apply):
        if value.primitive == "exp":
            return _shifted_exponential(tensor) or tensor
        if value.primitive == "div":
            return _normalised(tensor) or _divided_last(tensor) or tensor
    return tensor


def operands_of(value: Expr, primitive: str) -> tuple[Expr, ...]:
    """The operands, if ``value`` is that primitive or an element of a tensor that is. Otherwise none."""
    if isinstance(value, Read) and isinstance(how := value.tensor.definition, Compute) and not how.reducer:
        if not isinstance(how.values[0], Apply | Select | Guard):
            return ()
        (value,) = walk.substitute(how.values, dict(zip(value.tensor.axes, value.affines, strict=True)))
    return through_views(value.args) if isinstance(value, Apply) and value.primitive == primitive else ()


def reduced_axes(total: Expr, reducer: Reducer, term: Expr) -> tuple[Iter, ...]:
    """The axes over which ``total`` is ``term`` reduced, or none if it is something else."""
    if not isinstance(total, Read) or not isinstance(how := total.tensor.definition, Compute):
        return ()
    axes, own = sorted(term.iters - total.iters), [axis for axis in how.reduced if axis.extent > 1]
    if how.reducer != reducer or [axis.extent for axis in axes] != [axis.extent for axis in own]:
        return ()
    renamed = dict(zip([*total.tensor.axes, *own], [*total.affines, *map(affine, axes)], strict=True))
    return tuple(axes) if through_views(walk.substitute(how.values, renamed)) == (term,) else ()


def softmax_of(value: Expr, axes: tuple[Iter, ...]) -> Expr | None:
    """The scores, if ``value`` is their softmax over ``axes`` as this pass leaves it."""
    if (parts := operands_of(value, "mul")) and (inverse := operands_of(parts[1], "div")):
        is_one = inverse[0] is expr.const(1, value.dtype)
        if is_one and reduced_axes(inverse[1], SUM, parts[0]) == axes:
            return _score(parts[0], axes)
    return None


def is_softmax_weight(factor: Expr) -> bool:
    """Whether it is ``exp(s - max(s))`` as users write it, alone or over a divisor."""
    term, *_ = operands_of(factor, "div") or (factor,)
    return any(map(_is_shifted, operands_of(term, "exp")))


def _is_shifted(argument: Expr) -> bool:
    parts = operands_of(argument, "sub")
    return bool(parts and reduced_axes(parts[1], MAX, parts[0]))


def _score(term: Expr, axes: tuple[Iter, ...]) -> Expr | None:
    """``s``, if ``term`` is ``exp(s - max(s))`` with the maximum over ``axes``."""
    for argument in operands_of(term, "decay"):
        if (parts := operands_of(argument, "sub")) and reduced_axes(parts[1], MAX, parts[0]) == axes:
            return parts[0]
    return None


def _element(tensor: Tensor) -> Expr:
    return expr.read(tensor, tuple(map(affine, tensor.axes)))


def _shifted_exponential(tensor: Tensor) -> Tensor | None:
    for argument in operands_of(_element(tensor), "exp"):
        if _is_shifted(argument):
            return redefined(tensor, [expr.apply("decay", argument)], {})
    return None


def _probability(term: Expr, total: Expr) -> Expr | None:
    """``term / total`` as a product, if that is a softmax."""
    if not (axes := reduced_axes(total, SUM, term)) or _score(term, axes) is None:
        return None
    assert isinstance(total, Read)
    return term * ops.compute(total.tensor.shape, lambda *index: 1 / total.tensor[index])[total.affines]


def _normalised(tensor: Tensor) -> Tensor | None:
    parts = operands_of(_element(tensor), "div")
    probability = _probability(*parts) if parts else None
    return None if probability is None else redefined(tensor, [probability], {})


def _divided_last(tensor: Tensor) -> Tensor | None:
    """``sum(e * w) / sum(e)`` as a sum weighted by the softmax, which is the form that can be taken online."""
    parts = operands_of(_element(tensor), "div")
    if not parts or not isinstance(weighted := parts[0], Read) or weighted.tensor.size != tensor.size:
        return None
    if not isinstance(how := weighted.tensor.definition, Compute) or how.reducer != SUM:
        return None
    keys = tuple(Iter(tensor.ndim + k, axis.extent) for k, axis in enumerate(how.reduced))
    renamed = dict(zip(weighted.tensor.domain, [*weighted.affines, *map(affine, keys)], strict=True))
    if factors := operands_of(walk.substitute(how.values, renamed)[0], "mul"):
        for term, weight in (factors, factors[::-1]):
            is_over_keys = reduced_axes(parts[1], SUM, term) == tuple(key for key in keys if key.extent > 1)
            if is_over_keys and (probability := _probability(term, parts[1])) is not None:
                return replace(tensor, definition=Compute((probability * weight,), keys, SUM))
    return None

"""Which scalings may leave their places in a product.

Those that leave are multiplied with each other, while all else is multiplied without them. Either may overflow,
so only a few leave, and none that seems to be there to keep the values in range.
"""

from collections.abc import Collection, Sequence

from akgpy.ir import dtypes, walk
from akgpy.ir.affine import Iter
from akgpy.ir.expr import Const, Expr, Read
from akgpy.ir.graph import Compute, Graph, Tensor
from akgpy.ir.reducers import MAX
from akgpy.rewrite.labels import forms
from akgpy.rewrite.products import as_quotient, factors_of

MOST_SCALINGS = 2  # that may meet
_MILD_LITERALS = 2.0**24  # from its reciprocal up to this, a literal may leave
_MOST_STEPS_FROM_MAXIMUM = 8


def scalings_among(factors: Sequence[Expr], divisors: Sequence[Expr], summed: Collection[Iter]) -> list[Expr]:
    """The floats that would leave all sums. A sign changes no magnitude."""
    spanned = frozenset[Iter]().union(*(x.iters for x in factors))
    free = [x for x in factors if x.iters < spanned and x.iters.isdisjoint(summed)]
    floats = [x for x in (*free, *divisors) if dtypes.kind(x.dtype) == "f"]
    return [x for x in floats if not isinstance(x, Const) or abs(x.value) != 1]


def keeps_in_range(scaling: Expr) -> bool:
    """Whether it is an extreme literal, or follows from a maximum, as in ``x / abs(x).max()``."""
    if isinstance(scaling, Const):
        return not 1 / _MILD_LITERALS <= abs(scaling.value) <= _MILD_LITERALS
    tensors = {read.tensor for read in walk.reads([scaling])}
    for _ in range(_MOST_STEPS_FROM_MAXIMUM):
        reducers = {t: t.definition.reducer for t in tensors if isinstance(t.definition, Compute)}
        if MAX in reducers.values():
            return True
        tensors = {operand for t, reducer in reducers.items() if not reducer for operand in t.operands}
    return False


def pinned_scalings(graph: Graph) -> set[Tensor]:
    """The products that must stay as they are, if any others may be regrouped and multiplied out at will."""
    pinned, scaled = set[Tensor](), set[Tensor]()
    meeting: dict[Tensor, int] = {}  # the most scalings in one term, were a tensor multiplied out
    for tensor in graph.tensors:
        kinds = forms(tensor)
        if "product" in kinds:
            factors, divisors = _parts(tensor)
            own = scalings_among(factors, divisors, tensor.domain[tensor.ndim :])
            if any(map(keeps_in_range, own)):
                pinned.add(tensor)
                continue
            scaled.update([tensor] if own else [])
            meeting[tensor] = len(own) + sum(meeting.get(x.tensor, 0) for x in factors if isinstance(x, Read))
        elif not {"addition", "view", "concat"}.isdisjoint(kinds):
            meeting[tensor] = max((meeting.get(operand, 0) for operand in tensor.operands), default=0)
    crowded = (tensor for tensor, count in meeting.items() if count > MOST_SCALINGS)
    return pinned | scaled.intersection(walk.postorder(crowded, lambda t: t.operands if t in meeting else ()))


def _parts(tensor: Tensor) -> tuple[list[Expr], list[Expr]]:
    """Its factors, and the divisors that many points share."""
    factors, divisors = list[Expr](), list[Expr]()
    for factor in factors_of(tensor.expressions[0]):
        if (parts := as_quotient(factor)) and parts[1].iters < factor.iters:
            factors += factors_of(parts[0])
            divisors.append(parts[1])
        else:
            factors.append(factor)
    return factors, divisors

"""Puts chains of matmuls, einsums, transposes, scalings and sums into their best order.

A sum, or a part of one, takes in the products and sums that only it reads. That gives one sum of many factors,
which opt_einsum puts in order. A factor without a summed subscript thereby leaves its sum, and so does a
divisor. A count of operations picks the candidates, and the fusion pass and tile solver have the last word.
Only products are regrouped, so the bound on the rounding error stays what it was.
"""

import functools
import math
import operator
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from akgpy import ops
from akgpy.ir import dtypes, expr, walk
from akgpy.ir.affine import Iter, affine
from akgpy.ir.expr import Apply, Const, Expr, Read
from akgpy.ir.graph import Compute, Graph, Tensor, iterators, own_point
from akgpy.ir.primitives import PRIMITIVES
from akgpy.ir.reducers import SUM
from akgpy.rewrite.mapping import replaced, results_of, through_views
from akgpy.rewrite.orders import Grouping, Orders
from akgpy.rewrite.pricing import Pricer, can_price
from akgpy.rewrite.products import (
    Product,
    as_quotient,
    defined,
    factors_of,
    is_ring,
    points,
    product_at,
    stored,
)
from akgpy.rewrite.records import Derivation, Names, Step
from akgpy.rewrite.scalings import MOST_SCALINGS, keeps_in_range, scalings_among
from akgpy.rewrite.softmax import is_softmax_weight
from akgpy.tiling.timing import NEST_SECONDS

MOST_FACTORS = 32
#: Of one product of constants, which the first call has to wait for.
MOST_FOLDED_POINTS = 2**36
_ESTIMATED_SHARE, _PREDICTED_SHARE = 0.85, 0.95  # of the old time, which the new must stay below


@dataclass
class _Work:
    multiplications: float = 0
    additions: float = 0
    stored_elements: int = 0

    def add(self, factors: int, count: int, size: int) -> None:
        """``count`` products of so many factors, summed into ``size`` elements."""
        self.multiplications += (factors - 1) * count
        if count > size:
            self.additions += count
            self.stored_elements += size


@dataclass
class _Chain:
    root: Tensor
    factors: list[Expr] = field(default_factory=list)
    divisors: list[Expr] = field(default_factory=list)
    summed: list[Iter] = field(default_factory=list)
    taken: list[Tensor] = field(default_factory=list)  # the root, and what nothing else reads
    work: _Work = field(default_factory=_Work)  # as it is written


def reorder_chains(graph: Graph, pricer: Pricer) -> tuple[Graph, list[Derivation]]:
    uses = Counter([*results_of(graph), *(operand for t in graph.tensors for operand in t.operands)])
    new: dict[Tensor, Tensor] = {}
    found, done = list[Derivation](), set[Tensor]()
    for tensor in reversed(graph.tensors):
        if tensor in done or not _is_root(tensor) or pricer.is_fixed(tensor) or not can_price(tensor):
            continue
        chain = _gathered(tensor, uses, pricer)
        done.update(chain.taken)
        if better := _improved(chain, pricer):
            new[tensor] = better[0]
            found.append(better[1])
    return replaced(graph, new), found[::-1]


def _is_root(tensor: Tensor) -> bool:
    """Whether it is a sum, or picks some elements of a tensor that may be one."""
    if not is_ring(tensor):
        return False
    (value,) = tensor.expressions
    picks = isinstance(value, Read) and value.tensor.size > tensor.size and is_ring(value.tensor)
    return picks or len(tensor.domain) > tensor.ndim


def _gathered(root: Tensor, uses: Counter[Tensor], pricer: Pricer) -> _Chain:
    chain, moved = _Chain(root), 0
    pending: list[tuple[Expr, bool]] = [(expr.read(root, own_point(root.shape)), True)]
    while pending:
        factor, is_own = pending.pop()
        is_full = len(chain.factors) + len(pending) >= MOST_FACTORS
        if is_full or not isinstance(factor, Read) or not _opens(factor.tensor, is_own):
            chain.factors.append(factor)
            continue
        tensor = factor.tensor
        inner = product_at(tensor, factor.affines)
        summed = [*chain.summed, *inner.summed]
        factors, divisors = _without_divisors(inner.factors, summed)
        is_opaque = len(factors) == 1 and not (inner.summed or divisors or isinstance(factors[0], Read))
        scalings = [] if tensor is root else scalings_among(factors, divisors, summed)
        if is_opaque or moved + len(scalings) > MOST_SCALINGS or any(map(keeps_in_range, scalings)):
            chain.factors.append(factor)
            continue
        chain.summed, moved = summed, moved + len(scalings)
        chain.divisors += divisors
        if is_own:
            chain.taken.append(tensor)
            if not pricer.is_fixed(tensor):
                count = points(tensor.domain)
                chain.work.add(len(factors), count, tensor.size)
                chain.work.multiplications += len(divisors) * PRIMITIVES["div"].work * count
        operands = [x for node in walk.nodes(inner.factors) for x in node.operands]
        reads = Counter(x.tensor for x in (*inner.factors, *operands) if isinstance(x, Read))
        pending += [
            (x, is_own and isinstance(x, Read) and uses[x.tensor] == reads[x.tensor] == 1)
            for x in factors[::-1]
        ]
    return chain


def _opens(tensor: Tensor, is_own: bool) -> bool:
    """What others read too stays whole, unless it is a view or an outer product, which are never stored.

    So does a softmax-weighted sum: in any other order, all its weights would have to be stored.
    """
    if not is_ring(tensor):
        return False
    (value,) = tensor.expressions
    if len(tensor.domain) > tensor.ndim:
        weights = map(is_softmax_weight, through_views(factors_of(value)))
        return is_own and can_price(tensor) and not any(weights)
    is_product = isinstance(value, Apply) and value.primitive in ("mul", "neg", "div")
    is_free = is_own or tensor.size > sum(operand.size for operand in tensor.operands)
    return (isinstance(value, Read) or (is_product and is_free)) and can_price(tensor)


def _without_divisors(factors: Iterable[Expr], summed: list[Iter]) -> tuple[list[Expr], list[Expr]]:
    """A literal divisor stays, as it may be there against overflow."""
    kept, divisors = list[Expr](), list[Expr]()
    for factor in factors:
        parts = as_quotient(factor)
        if parts and not isinstance(parts[1], Const) and parts[1].iters.isdisjoint(summed):
            kept += factors_of(parts[0])
            divisors.append(parts[1])
        else:
            kept.append(factor)
    return kept, divisors


def _improved(chain: _Chain, pricer: Pricer) -> tuple[Tensor, Derivation] | None:
    root, itemsize = chain.root, chain.root.dtype.itemsize
    reads = walk.reads([*chain.factors, *chain.divisors])
    given = sum(min(read.tensor.size, points(read.iters)) * read.dtype.itemsize for read in reads)

    def estimate(work: _Work) -> float:
        arithmetic = pricer.arithmetic_seconds(max(work.multiplications, work.additions), itemsize)
        return max(arithmetic, pricer.streaming_seconds(given + work.stored_elements * itemsize))

    bar = _ESTIMATED_SHARE * estimate(chain.work) - NEST_SECONDS
    if not chain.summed or estimate(_Work()) >= bar:
        return None
    fixed = [all(pricer.is_fixed(read.tensor) for read in walk.reads([x])) for x in chain.factors]
    orders = Orders(Product(tuple(chain.factors), tuple(chain.summed)), fixed)
    candidates = [orders.best(), *([orders.constants_first()] if sum(fixed) > 1 else [])]
    order = min(candidates, key=lambda order: estimate(_work_of(order)))
    if estimate(_work_of(order)) >= bar:
        return None
    with ops.origin(root.origin):
        new = _built(chain, order)
    sources = {read.tensor for read in reads}
    before, after = pricer.seconds([root], sources), pricer.seconds([new], sources)
    if not after < _PREDICTED_SHARE * before:
        return None
    names = Names()
    start = names.formulas([root], sources)
    names.equate(new, root)
    steps = [Step("order the factors", names.formulas([new], sources), after)]
    if not chain.divisors and len(chain.taken) > 1:
        whole = _as_one_sum(chain)
        names.equate(whole, root)
        steps.insert(0, Step("merge into one sum", names.formulas([whole], sources)))
    return new, Derivation(root.origin, start, tuple(steps), before, after)


def _as_one_sum(chain: _Chain) -> Tensor:
    """Only to be shown, so it may have more points than a tensor can."""
    reduced = iterators((axis.extent for axis in chain.summed), chain.root.ndim)
    term = Product(tuple(chain.factors)).term
    values = walk.substitute([term], dict(zip(chain.summed, map(affine, reduced), strict=True)))
    return replace(chain.root, definition=Compute(values, reduced, SUM))


def _work_of(order: Grouping) -> _Work:
    work = _Work()
    for step in order.all():
        if not step.is_fixed:
            work.add(max(1, len(step.parts)), step.points, points(step.kept))
        elif step.points > MOST_FOLDED_POINTS:
            work.additions = math.inf
    return work


def _built(chain: _Chain, order: Grouping) -> Tensor:
    root = chain.root

    def term(step: Grouping) -> Expr:
        parts = [stored(term(part), part.summed) for part in step.parts]
        return functools.reduce(operator.mul, parts) if parts else chain.factors[min(step.members)]

    used = frozenset[Iter]().union(*(factor.iters for factor in chain.factors))
    summed = [axis for axis in chain.summed if axis in order.summed or axis not in used]
    if order.summed and not chain.divisors and points(order.kept) == root.size:
        return defined(root.shape, root.axes, term(order), summed)
    value = functools.reduce(operator.truediv, chain.divisors, stored(term(order), summed))
    if dtypes.kind(root.dtype) == "f" and len(root.domain) > root.ndim:
        value += 0.0  # a sum is never -0.0
    return defined(root.shape, root.axes, value)

"""The laws of sums and products. A product is any sum of factors, so each law holds for elementwise
multiplication, matmul and convolution alike.
"""

import functools
import itertools
import operator
from collections.abc import Collection, Iterator, Sequence

from akgpy.ir import walk
from akgpy.ir.affine import Iter, affine
from akgpy.ir.expr import Apply, Const, Expr, Read
from akgpy.ir.graph import Tensor, own_point
from akgpy.rewrite.laws import MOST_GROWTH, IsFixed, Law, pattern
from akgpy.rewrite.products import Product, as_quotient, defined, factors_of, points, product_at, stored

_MOST_FACTORS, _MOST_SUMMED = 5, 5
_Term = tuple[bool, Expr]  # whether it is added or subtracted, and its value


def is_matched(value: Expr) -> bool:
    """Whether it reads an operand that the pattern matched."""
    return isinstance(value, Read) and value.tensor.definition is not None


def opened(value: Expr) -> Product:
    """The product that a read gives. A divisor that many points share becomes a reciprocal."""
    assert isinstance(value, Read)
    product, factors = product_at(value.tensor, value.affines), list[Expr]()
    for factor in product.factors:
        parts = as_quotient(factor)
        is_shared = parts and parts[1].iters < factor.iters
        factors += (*factors_of(parts[0]), 1 / parts[1]) if parts and is_shared else (factor,)
    return Product(tuple(factors), product.summed)


def whole(tensor: Tensor) -> Product:
    return opened(tensor[own_point(tensor.shape)])


def around(tensor: Tensor) -> tuple[tuple[Expr, ...], Read, tuple[Expr, ...], tuple[Iter, ...]] | None:
    """A product's factors before the matched one, that one, those after it, and the summed iterators."""
    outer = whole(tensor)
    places = [k for k, factor in enumerate(outer.factors) if any(map(is_matched, walk.reads([factor])))]
    if len(places) != 1 or not isinstance(read := outer.factors[places[0]], Read) or not is_matched(read):
        return None
    return outer.factors[: places[0]], read, outer.factors[places[0] + 1 :], outer.summed


def group(factors: Sequence[Expr], summed: Collection[Iter] = ()) -> Expr:
    """A sum of a product, as one factor."""
    return factors[0] if len(factors) == 1 and not summed else stored(Product(tuple(factors)).term, summed)


def _is_constant(values: Sequence[Expr], is_fixed: IsFixed) -> bool:
    return all(is_fixed(read.tensor) for read in walk.reads(values))


def _spanned(values: Sequence[Expr]) -> frozenset[Iter]:
    return frozenset[Iter]().union(*(value.iters for value in values))


def _reassociate(tensor: Tensor, is_fixed: IsFixed) -> Iterator[Tensor]:
    """(a b) c = a (b c), for every way to part the factors. Each side sums over what the other lacks."""
    if not (found := around(tensor)):
        return
    inner = opened(found[1])
    factors, summed = (*found[0], *inner.factors, *found[2]), (*found[3], *inner.summed)
    most = MOST_GROWTH * max(points(x.domain) for x in (tensor, found[1].tensor))
    if len(factors) == 1:
        yield defined(tensor.shape, tensor.axes, factors[0], summed)
    for flags in itertools.product((0, 1), repeat=len(factors) - 1) if len(factors) <= _MOST_FACTORS else ():
        sides = [[x for x, flag in zip(factors, (0, *flags), strict=True) if flag == side] for side in (0, 1)]
        spans = [_spanned(side) for side in sides]
        saves = any(
            len(side) > 1 and (points(span) < tensor.size or _is_constant(side, is_fixed))
            for side, span in zip(sides, spans, strict=True)
        )
        own = [spans[k].intersection(summed) - spans[1 - k] for k in (0, 1)]
        grown = [points(x) for x, side in zip(spans, sides, strict=True) if not _is_constant(side, is_fixed)]
        grown.append(points((spans[0] | spans[1]) - own[0] - own[1]))
        if sides[1] and (summed or saves) and max(grown) <= most:
            value = group(sides[0], own[0]) * group(sides[1], own[1])
            yield defined(tensor.shape, tensor.axes, value, [x for x in summed if x not in own[0] | own[1]])


def _terms(value: Expr, is_added: bool = True, *, opens: Collection[Tensor] = ()) -> list[_Term]:
    if isinstance(value, Read) and value.tensor in opens:
        value = product_at(value.tensor, value.affines).term
    if isinstance(value, Apply) and value.primitive in ("add", "sub"):
        first, second = value.args
        is_second_added = is_added == (value.primitive == "add")
        return _terms(first, is_added, opens=opens) + _terms(second, is_second_added, opens=opens)
    return [(is_added, value)]


def _total(terms: Sequence[_Term]) -> Expr:
    (is_added, total), *others = sorted(terms, key=lambda term: not term[0])
    total = total if is_added else -total
    for is_added, value in others:
        total = total + value if is_added else total - value
    return total


def _distribute(tensor: Tensor, _: IsFixed) -> Iterator[Tensor]:
    """(a + b) c = a c + b c. A difference stays whole, since the two products might cancel."""
    if (found := around(tensor)) and found[3]:
        before, read, after, summed = found
        terms = _terms(read, opens=[read.tensor])
        if all(is_added for is_added, _ in terms):
            products = [group([*before, value, *after], summed) for _, value in terms]
            yield defined(tensor.shape, tensor.axes, functools.reduce(operator.add, products))


def common_factors(p: Product, q: Product) -> Iterator[tuple[Expr, bool, Expr, Expr]]:
    """Each factor that both have, whether it comes first, and the rest of each, over the iterators of ``p``."""
    if (
        len(p.summed) != len(q.summed)
        or len(p.summed) > _MOST_SUMMED
        or min(map(len, (p.factors, q.factors))) < 2
    ):
        return
    found = set[Expr]()
    for order in itertools.permutations(q.summed):
        if [axis.extent for axis in order] == [axis.extent for axis in p.summed]:
            others = walk.substitute(q.factors, dict(zip(order, map(affine, p.summed), strict=True)))
            for factor in (x for x in p.factors if x in others and x not in found):
                found.add(factor)
                yield factor, factor is p.factors[0], _without(p.factors, factor), _without(others, factor)


def _without(factors: Sequence[Expr], factor: Expr) -> Expr:
    k = factors.index(factor)
    return group([*factors[:k], *factors[k + 1 :]])


def _inner_additions(tensor: Tensor) -> list[Tensor]:
    values = ((x, x.expressions[0]) for x in tensor.operands if x.definition and len(x.domain) == x.ndim)
    return [x for x, value in values if isinstance(value, Apply) and value.primitive in ("add", "sub")]


def _factor_out(tensor: Tensor, _: IsFixed) -> Iterator[Tensor]:
    """a c + b c = (a + b) c, and likewise for a difference. A third term stays as it is."""
    terms = _terms(tensor.expressions[0], opens=_inner_additions(tensor))
    products, others = ([term for term in terms if is_matched(term[1]) == wanted] for wanted in (True, False))
    if len(products) != 2:
        return
    p, q = (opened(value) for _, value in products)
    for factor, is_first, a, b in common_factors(p, q):
        rest = stored(_total([(products[0][0], a), (products[1][0], b)]))
        value = factor * rest if is_first else rest * factor
        if others:
            yield defined(tensor.shape, tensor.axes, _total([(True, stored(value, p.summed)), *others]))
        else:
            yield defined(tensor.shape, tensor.axes, value, p.summed)


def _regroup_terms(tensor: Tensor, is_fixed: IsFixed) -> Iterator[Tensor]:
    """(a + b) + c = a + (b + c), where b + c is constant or smaller. Two literals may be meant to round a."""
    terms = _terms(tensor.expressions[0], opens=_inner_additions(tensor))
    values = [value for is_added, value in terms if is_added]
    for k, alone in enumerate(values) if len(values) == len(terms) == 3 else ():
        pair = values[:k] + values[k + 1 :]
        saves = points(_spanned(pair)) < tensor.size or _is_constant(pair, is_fixed)
        if saves and not all(isinstance(value, Const) for value in pair):
            yield defined(tensor.shape, tensor.axes, alone + stored(pair[0] + pair[1]))


LAWS = (
    Law("reassociate a product", "associativity", (pattern("product", "product"),), _reassociate),
    Law("regroup a sum", "associativity", (pattern("addition", "addition"),), _regroup_terms),
    Law("distribute over a sum", "distributivity", (pattern("product", "addition"),), _distribute),
    Law(
        "take out a common factor",
        "distributivity",
        (
            pattern("addition", "product", "product"),
            pattern("addition", "product", pattern("addition", "product")),
        ),
        _factor_out,
    ),
)

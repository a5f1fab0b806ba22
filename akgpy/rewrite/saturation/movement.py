"""The laws of transposes, slices and concatenation.

A slice of a concatenation needs none: it is a view, and each node is matched without its views.
"""

from collections.abc import Iterator

from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine, Iter, affine
from akgpy.ir.expr import Const, Expr, Guard, Read
from akgpy.ir.graph import Tensor
from akgpy.rewrite.laws import IsFixed, Law, pattern
from akgpy.rewrite.products import Product, defined, fresh, stored
from akgpy.rewrite.saturation.algebra import around, common_factors, group, is_matched, opened


def _inlined(read: Expr) -> Expr:
    assert isinstance(read, Read)
    return walk.substitute(read.tensor.expressions, dict(zip(read.tensor.axes, read.affines, strict=True)))[0]


def _view_of_product(tensor: Tensor, _: IsFixed) -> Iterator[Tensor]:
    """(a b)' = b' a', and a part of a product is the product of parts."""
    (read,) = tensor.expressions
    if not isinstance(read, Read) or not is_matched(read):
        return
    is_transpose = tensor.size == read.tensor.size and all(len(index.terms) <= 1 for index in read.affines)
    if tensor.size < read.tensor.size or (is_transpose and tensor.ndim == read.tensor.ndim):
        product = opened(read)
        yield defined(tensor.shape, tensor.axes, product.term, product.summed)


def _part_of_map(tensor: Tensor, _: IsFixed) -> Iterator[Tensor]:
    """f(a, b)[part] = f(a[part], b[part]), which brings the part nearer to a product."""
    (read,) = tensor.expressions
    if not isinstance(read, Read) or not is_matched(read) or tensor.size >= read.tensor.size:
        return
    if not all(isinstance(x, Read) or not x.affines for x in walk.nodes(read.tensor.expressions)):
        return  # under a guard, a subscript may be out of range
    parts: dict[Expr, Expr] = {}
    for own in walk.reads([value := _inlined(read)]):
        axes = sorted(own.iters)
        parts[own] = defined(tuple(axis.extent for axis in axes), axes, own)[tuple(map(affine, axes))]
    yield defined(tensor.shape, tensor.axes, walk.exchange([value], parts)[0])


def _concat_of_parts(tensor: Tensor, _: IsFixed) -> Iterator[Tensor]:
    """Concatenation undoes splitting: both sides of each guard read the same element."""

    def either(node: Expr, sides: tuple[Expr, ...], _: tuple[Affine, ...]) -> Expr | None:
        return sides[0] if isinstance(node, Guard) and sides[0] is sides[1] else None

    if isinstance(value := walk.transform(tensor.expressions, either)[0], Read):
        yield defined(tensor.shape, tensor.axes, value)


def _cut(guard: Expr) -> tuple[Iter, int] | None:
    """The iterator along which a guard joins two tensors, and where the second starts."""
    if not isinstance(guard, Guard) or any(isinstance(side, Const) for side in guard.args):
        return None
    (condition, *others), terms = guard.affines, guard.affines[0].terms
    if others or len(terms) != 1 or not isinstance(axis := terms[0][0], Iter) or abs(terms[0][1]) != 1:
        return None
    return axis, condition.constant + 1 if terms[0][1] < 0 else -condition.constant


def _split_product(tensor: Tensor, is_fixed: IsFixed) -> Iterator[Tensor]:
    """A product with a concatenation is a sum of two products, or their concatenation.

    Constants are joined for nothing, so they stay joined.
    """
    if (
        not (found := around(tensor))
        or is_fixed(found[1].tensor)
        or not (cut := _cut(guard := _inlined(found[1])))
    ):
        return
    (axis, middle), summed, halves = cut, found[3], []
    for start, stop in ((0, middle), (middle, axis.extent)):
        own = fresh(stop - start)
        factors = walk.substitute([*found[0], guard, *found[2]], {axis: affine(own) + start})
        factors = tuple(stored(x) if isinstance(x, Guard) else x for x in factors)
        half = group(factors, [x for x in (own if x == axis else x for x in summed) if x.extent > 1])
        halves.append(walk.substitute([half], {own: affine(axis) - start})[0])
    value = halves[0] + halves[1] if axis in summed else expr.where(affine(axis) < middle, *halves)
    yield defined(tensor.shape, tensor.axes, value)


def _join_products(tensor: Tensor, _: IsFixed) -> Iterator[Tensor]:
    """concat(a b, a c) = a concat(b, c)."""
    (guard,) = tensor.expressions
    if not _cut(guard) or not all(map(is_matched, guard.args)):
        return
    p, q = map(opened, guard.args)
    if any(len(product.factors) > 2 for product in (p, q)):
        return
    for factor, is_first, b, c in common_factors(p, q):
        rest = stored(expr.guard(guard.affines, b, c))
        product = Product((factor, rest) if is_first else (rest, factor))
        yield defined(tensor.shape, tensor.axes, product.term, p.summed)


LAWS = (
    Law("move a view into a product", "views", (pattern("view", "product"),), _view_of_product),
    Law("take the part first", "views", (pattern("view", "map"),), _part_of_map),
    Law("join the parts of a split", "concat", (pattern("concat"),), _concat_of_parts),
    Law("multiply each part", "concat", (pattern("product", "concat"),), _split_product),
    Law("concatenate the factors", "concat", (pattern("concat", "product", "product"),), _join_products),
)

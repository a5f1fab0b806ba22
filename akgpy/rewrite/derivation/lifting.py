"""From the IR to an expression: a sum of products, with the views and pads before it and after it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from akgpy.ir import dtypes, walk
from akgpy.ir.affine import Affine, Iter, Quotient
from akgpy.ir.expr import Apply, Cast, Const, Expr, Guard, Read
from akgpy.ir.graph import Compute, Tensor
from akgpy.ir.reducers import SUM
from akgpy.rewrite.derivation.joining import are_implied, joined
from akgpy.rewrite.derivation.rules import merge_stages
from akgpy.rewrite.derivation.stages import EARLIER, Expression, Factor, Stage, copy_of, simplest
from akgpy.rewrite.pricing import can_price

_MOST_STAGES, _MOST_FACTORS, _MOST_PIECES, _MOST_VIEWS, _MOST_AXES = 8, 3, 32, 16, 16


@dataclass(frozen=True, slots=True)
class Lifted:
    forms: tuple[tuple[str, Expression], ...]  # each with the rule that gave it; none for the sum as written
    written: tuple[Expression, ...]  # the sum as it is, or each of its pieces
    operands: tuple[Tensor, ...]
    inside: frozenset[Tensor]  # what only the result needs

    @property
    def points(self) -> int:
        return sum(piece.stages[0].points for piece in self.written)


class _UnfitError(Exception):
    """The tensor is no sum of products of affine reads."""


def lift(result: Tensor, readers: Counter[Tensor], is_fixed: Callable[[Tensor], bool]) -> Lifted | None:
    """``readers`` counts the tensors that read each tensor, and the graph's results."""
    if dtypes.kind(result.dtype) not in "fiu":
        return None
    lifter = _Lifter(readers)
    try:
        pieces, later = lifter.chain(result)
    except _UnfitError:
        return None
    fixed = frozenset(k for k, tensor in enumerate(lifter.operands) if is_fixed(tensor))
    later += [copy_of(result.shape)] * (not later or bool(later[-1].extents))

    def whole(*stages: Stage) -> Expression:
        return Expression(stages, result.dtype, fixed)

    if len(pieces) == 1:
        written, forms = [whole(*pieces, *later)], [("", whole(*pieces, *later))]
    else:
        written, forms = [whole(product, copy_of(product.shape)) for product in lifter.products], []
    if _may_join(pieces) and (product := joined(pieces)):
        forms.append(("substitute iterators" if forms else "merge stages", whole(product, *later)))
    found = Lifted(tuple(forms), tuple(written), tuple(lifter.operands), frozenset(lifter.inside))
    return found if forms else None


def _may_join(pieces: Sequence[Stage]) -> bool:
    """Whether they have the same operands. One alone needs it if it skips terms, as between inserted zeros."""
    if len(pieces) == 1:
        return any(not c.is_linear and not c.iters().isdisjoint(pieces[0].summed) for c in pieces[0].where)
    return len({tuple(factor.source for factor in piece.factors) for piece in pieces}) == 1


def _formula(tensor: Tensor) -> Expr | None:
    how = tensor.definition
    return how.values[0] if isinstance(how, Compute) and how.reducer is None else None


def _is_zero(value: Expr) -> bool:
    return isinstance(value, Const) and value.value == 0


def _is_affine(index: Sequence[Affine]) -> bool:
    return all(isinstance(atom, Iter | Quotient) for at in index for atom in at.atoms())


def _padded(value: Expr | None) -> tuple[Read, tuple[Affine, ...]] | None:
    """The read that a value is, and the constraints outside of which it is zero."""
    constraints: tuple[Affine, ...] = ()
    while isinstance(value, Guard) and _is_zero(value.args[1]):
        value, constraints = value.args[0], constraints + value.affines
    if isinstance(value, Cast) and dtypes.is_half(value.args[0].dtype) and value.dtype == dtypes.FLOAT32:
        value = value.args[0]
    return (value, constraints) if isinstance(value, Read) and _is_affine(value.affines + constraints) else None


def _at(read: Read, value: Expr) -> Expr:
    """A formula of the tensor that is read, at the subscript of the read."""
    return walk.substitute([value], dict(zip(read.tensor.axes, read.affines, strict=True)))[0]


@dataclass
class _Lifter:
    readers: Counter[Tensor]
    operands: list[Tensor] = field(default_factory=list)
    inside: set[Tensor] = field(default_factory=set)
    products: list[Stage] = field(default_factory=list)

    def chain(self, tensor: Tensor, room: int = _MOST_STAGES) -> tuple[list[Stage], list[Stage]]:
        """The pieces of the product, and the stages that follow it, up to ``tensor``."""
        how = tensor.definition
        if not room or not isinstance(how, Compute) or len(tensor.domain) > _MOST_AXES or not tensor.size:
            raise _UnfitError
        if how.reducer not in (None, SUM) or not can_price(tensor):
            raise _UnfitError
        self.inside.add(tensor)
        extents = tuple(axis.extent for axis in how.reduced)
        if how.reducer and len(parts := self._multiplied(how.values[0])) > 1:
            self.products.append(self._product(tensor, parts))
            return self.products[-1:], []
        if (found := _padded(how.values[0])) is None:
            if how.reducer or not isinstance(how.values[0], Guard):
                raise _UnfitError
            return list(self._pieces(tensor, how.values[0], (), room)), []
        (read, where), source = found, found[0].tensor
        if source.dtype != tensor.dtype or (not how.reducer and tensor.size > source.size):
            raise _UnfitError  # a pad or a window belongs to whatever reads it
        pieces, later = self._own(source, room)
        return pieces, [
            *later,
            Stage(tensor.shape, extents, (Factor(EARLIER, source.shape, read.affines),), simplest(where)),
        ]

    def _own(self, source: Tensor, room: int) -> tuple[list[Stage], list[Stage]]:
        if self.readers[source] > 1:
            raise _UnfitError
        return self.chain(source, room - 1)

    def _pieces(self, tensor: Tensor, value: Expr, where: tuple[Affine, ...], room: int) -> Iterator[Stage]:
        """The sides of a concatenation, each as a stage of the whole shape."""
        if isinstance(value, Guard) and len(value.affines) == 1 and _is_affine(value.affines):
            if len(self.inside) > 2 * _MOST_PIECES or len(where) > _MOST_PIECES:
                raise _UnfitError
            for side, c in zip(value.args, (value.affines[0], -1 - value.affines[0]), strict=True):
                yield from self._pieces(tensor, side, (*where, c), room)
        elif isinstance(value, Read) and _is_affine(value.affines):
            pieces, later = self._own(value.tensor, room)
            if len(pieces) > 1 and any(stage.extents for stage in later):
                raise _UnfitError  # they would meet in the result
            later.append(Stage(tensor.shape, (), (Factor(EARLIER, value.tensor.shape, value.affines),), where))
            for piece in pieces:
                whole = Expression((piece, *later), tensor.dtype, frozenset())
                for _ in later:
                    whole = merge_stages(whole, 0)
                yield whole.stages[0]
        elif not _is_zero(value):
            raise _UnfitError

    def _multiplied(self, value: Expr) -> list[Expr]:
        """The factors of a value. A product that is summed in a second step is looked into."""
        if isinstance(value, Read) and self.readers[value.tensor] == 1 and _is_affine(value.affines):
            inner = _formula(value.tensor)
            if isinstance(inner, Apply) and inner.primitive == "mul":
                self.inside.add(value.tensor)
                value = _at(value, inner)
        parts, pending = list[Expr](), [value]
        while pending:
            part = pending.pop()
            if isinstance(part, Apply) and part.primitive == "mul":
                pending += part.args[::-1]
            else:
                parts.append(part)
            if len(parts) + len(pending) > _MOST_FACTORS:
                raise _UnfitError
        return parts

    def _product(self, tensor: Tensor, parts: Sequence[Expr]) -> Stage:
        factors, where = [], list[Affine]()
        for part in parts:
            read, constraints = _source_of(part)
            if not can_price(read.tensor):
                raise _UnfitError
            if read.tensor not in self.operands:
                self.operands.append(read.tensor)
            factors.append(factor := Factor(self.operands.index(read.tensor), read.tensor.shape, read.affines))
            # A constraint that only says where the tensor ends is its padding.
            borders = factor.borders()
            others = [c for c in simplest(constraints) if c not in borders]
            where += [
                c
                for c, holds in zip(others, are_implied(others, borders, tensor.domain), strict=True)
                if not holds
            ]
        extents = tuple(axis.extent for axis in tensor.domain[tensor.ndim :])
        return Stage(tensor.shape, extents, tuple(factors), simplest(where))


def _source_of(value: Expr) -> tuple[Read, tuple[Affine, ...]]:
    """A factor behind its views, up to the last that pads it: padding belongs to the tensor that is read."""
    if (found := _padded(value)) is None:
        raise _UnfitError
    best, (read, constraints) = found, found
    rounded_to = None  # for a matrix unit; it changes nothing if the elements come from such a tensor
    for _ in range(_MOST_VIEWS):
        inner = _formula(read.tensor)
        if isinstance(inner, Cast) and dtypes.is_half(inner.dtype) and rounded_to is None:
            inner, rounded_to = inner.args[0], inner.dtype
        if inner is None or _padded(inner) is None or not can_price(read.tensor):
            break
        if (found := _padded(_at(read, inner))) is None:  # it reads nothing but padding
            break
        read, constraints = found[0], constraints + found[1]
        if (found[1] or not constraints) and (rounded_to is None or read.tensor.dtype == rounded_to):
            best = read, constraints
    return best

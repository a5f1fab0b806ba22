"""Subscripts and guards for units that have no branches, and copies that have only constant strides."""

from collections.abc import Iterable

from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine, Iter, Loaded, Quotient
from akgpy.ir.dtypes import INT32, INT64, DType
from akgpy.ir.expr import Expr, Guard, Read

_NARROW = 1 << 30


def parted(address: Affine) -> tuple[Affine, Affine]:
    """The linear terms with the constant, and the others."""
    linear = Affine(tuple(term for term in address.terms if isinstance(term[0], Iter)), address.constant)
    return linear, address - linear


def computed(value: Affine) -> Expr:
    """As arithmetic on linear positions and loaded values, in 32 bits where that is enough."""
    sums = [value, *(atom.numerator for atom in value.atoms() if isinstance(atom, Quotient))]
    terms = (Affine((term,)) for part in sums for term in part.terms)
    reach = sum(max(map(abs, term.bounds())) for term in terms) + sum(abs(part.constant) for part in sums)
    return _computed(value, INT32 if reach < _NARROW else INT64)


def _computed(value: Affine, dtype: DType) -> Expr:
    linear, rest = parted(value)
    total = expr.cast(expr.position(linear), dtype)
    for atom, k in rest.terms:
        if isinstance(atom, Quotient):
            term = _computed(atom.numerator, dtype)
            is_shift = atom.divisor.bit_count() == 1
            term = term >> (atom.divisor.bit_length() - 1) if is_shift else term // atom.divisor
        else:
            assert isinstance(atom, Loaded), "only the graph of a slice has parameters"
            term = expr.cast(_in_range(atom), dtype)
        total = total + term * k
    return total


def _in_range(atom: Loaded) -> Expr:
    """Another kernel reports a value that is out of range."""
    value = atom.value
    if isinstance(value, expr.Cast) and value.args[0].dtype == INT32 and atom.extent < _NARROW:
        value = value.args[0]
    if atom.wraps:
        value = expr.where(value < 0, value + atom.extent, value)
    return expr.apply("min", expr.apply("max", value, 0), max(0, atom.extent - 1))


def as_choice(guard: Guard) -> Expr:
    inside, *others = (computed(constraint) >= 0 for constraint in guard.affines)
    for condition in others:
        inside = inside & condition
    return expr.where(inside, *guard.args)


def pieces_of(guard: Guard) -> list[tuple[Expr, tuple[Affine, ...]]]:
    """The values that nested guards choose among, each with the linear constraints under which it is chosen."""
    found, pending = [], list[tuple[Expr, tuple[Affine, ...]]]([(guard, ())])
    while pending:
        node, path = pending.pop()
        if isinstance(node, Guard) and len(node.affines) == 1 and node.affines[0].is_linear:
            pending += [(node.args[1], (*path, -node.affines[0] - 1)), (node.args[0], (*path, node.affines[0]))]
        else:
            found.append((node, path))
    return found


def read_bounds(roots: Iterable[Expr]) -> dict[Read, tuple[Affine, ...]]:
    """For each read, linear constraints that hold wherever its value is used."""
    found: dict[Read, tuple[Affine, ...]] = {}
    for node, path in walk.guarded_nodes(roots):
        if isinstance(node, Read):
            guards = walk.guards_on(path)
            holding = [c for guard, inside in guards if inside for c in guard.affines]
            holding += [
                -guard.affines[0] - 1 for guard, inside in guards if not inside and not guard.affines[1:]
            ]
            found[node] = tuple(c for c in found.get(node, holding) if c in holding and c.is_linear)
    return found

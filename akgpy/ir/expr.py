"""Scalar expressions: what an operator computes at one point.

Nodes are interned, so equal expressions are one object, ``==`` is identity, and a common
subexpression is found by a dictionary. Make them with the functions at the end of this file, which
check dtypes, fold constants, and apply only identities that hold for NaN, infinity and signed zero.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar, Union

import numpy as np

from akgpy.errors import AkgError
from akgpy.ir import dtypes
from akgpy.ir.affine import Affine, Iter, Loaded, Region, affine
from akgpy.ir.dtypes import BOOL, INT64, DType
from akgpy.ir.primitives import PRIMITIVES

if TYPE_CHECKING:
    from akgpy.ir.graph import Tensor

Operand = Union["Expr", Affine, Region, complex, np.generic]
_Node = TypeVar("_Node", bound="Expr")
_interned: weakref.WeakValueDictionary[object, Any] = weakref.WeakValueDictionary()
_NO_ITERS: frozenset[Iter] = frozenset()
_NO_COUNTERS: frozenset[LoopCounter] = frozenset()
_loops_around: ContextVar[int] = ContextVar("loops_around", default=0)


class Expr:
    """A typed scalar value. A Python number beside it takes its dtype."""

    __slots__ = ("__weakref__", "affines", "args", "counters", "dtype", "iters", "operands")
    __array_ufunc__ = None

    dtype: DType
    args: tuple[Expr, ...]
    affines: tuple[Affine, ...]
    operands: tuple[Expr, ...]  # the args, and the values loaded inside the affine expressions
    iters: frozenset[Iter]
    counters: frozenset[LoopCounter]  # of the loops outside it, where it changes with them

    def __add__(self, other: Operand) -> Expr:
        return apply("add", self, other)

    def __radd__(self, other: Operand) -> Expr:
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> Expr:
        return apply("sub", self, other)

    def __rsub__(self, other: Operand) -> Expr:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Expr:
        return apply("mul", self, other)

    def __rmul__(self, other: Operand) -> Expr:
        return apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Expr:
        return apply("div", self, other)

    def __rtruediv__(self, other: Operand) -> Expr:
        return apply("div", other, self)

    def __floordiv__(self, other: Operand) -> Expr:
        return apply("floordiv", self, other)

    def __mod__(self, other: Operand) -> Expr:
        return apply("mod", self, other)

    def __pow__(self, other: Operand) -> Expr:
        return apply("pow", self, other)

    def __neg__(self) -> Expr:
        return apply("neg", self)

    def __abs__(self) -> Expr:
        return apply("abs", self)

    def __lt__(self, other: Operand) -> Expr:
        return apply("lt", self, other)

    def __le__(self, other: Operand) -> Expr:
        return apply("le", self, other)

    def __gt__(self, other: Operand) -> Expr:
        return apply("lt", other, self)

    def __ge__(self, other: Operand) -> Expr:
        return apply("le", other, self)

    def __and__(self, other: Operand) -> Expr:
        return apply("and", self, other)

    def __or__(self, other: Operand) -> Expr:
        return apply("or", self, other)

    def __xor__(self, other: Operand) -> Expr:
        return apply("xor", self, other)

    def __invert__(self) -> Expr:
        return apply("not", self)

    def __lshift__(self, other: Operand) -> Expr:
        return apply("shl", self, other)

    def __rshift__(self, other: Operand) -> Expr:
        return apply("shr", self, other)

    def equals(self, other: Operand) -> Expr:
        """Whether the two values are equal. ``==`` compares the expressions themselves."""
        return apply("eq", self, other)

    def astype(self, dtype: Any) -> Expr:
        return cast(self, dtypes.as_dtype(dtype))

    def __bool__(self) -> bool:
        raise AkgError("a tensor's element has no truth value while compiling; use where(condition, a, b)")

    def __reduce__(self) -> tuple[Any, ...]:
        fields = {name: getattr(self, name) for name in type(self).__slots__}
        return _unpickled, (type(self), self.dtype, self.args, self.affines, fields)

    def __str__(self) -> str:
        from akgpy.ir.printing import expression_text

        return expression_text(self)


class Const(Expr):
    __slots__ = ("value",)
    value: Any  # a NumPy scalar


class Variable(Expr):
    """A value that whoever evaluates the expression supplies, such as a reducer's state."""

    __slots__ = ("name",)
    name: str


class Position(Expr):
    """The int64 value of ``affines[0]``."""

    __slots__ = ()


class Read(Expr):
    """The element of ``tensor`` at the subscript ``affines``."""

    __slots__ = ("tensor",)
    tensor: Tensor


class Apply(Expr):
    """A primitive applied to ``args``."""

    __slots__ = ("primitive",)
    primitive: str


class Cast(Expr):
    """``args[0]`` converted as ``astype`` does."""

    __slots__ = ()


class Bitcast(Expr):
    """The bits of ``args[0]``, read as another dtype of the same size."""

    __slots__ = ()


class Select(Expr):
    """``args[1]`` where ``args[0]`` is true, else ``args[2]``. Both may be evaluated anywhere."""

    __slots__ = ("rare",)
    rare: bool  # the condition is seldom true, so ``args[1]`` is worth a branch


class Guard(Expr):
    """``args[0]`` where all of ``affines`` are >= 0, else ``args[1]``. The other side is not read."""

    __slots__ = ()


class LoopCounter(Expr):
    """The int64 that runs from ``args[0]`` to below ``args[1]``, both clamped into ``0..extent``.

    Loops with the same bounds have one counter, and so share the parts of their terms that are equal.
    """

    __slots__ = ("extent", "level", "trips")
    extent: int
    level: int  # tells it from the counter of a loop around it, whose bounds may be the same
    trips: float  # how many values to expect; only predictions depend on it

    @property
    def bounds(self) -> tuple[Expr, ...]:
        """As they are after clamping."""
        return tuple(apply("min", apply("max", bound, 0), self.extent) for bound in self.args)


class Loop(Expr):
    """The fold by ``primitive`` of ``args[1]`` over the values of the counter ``args[0]``."""

    __slots__ = ("primitive",)
    primitive: str

    @property
    def counter(self) -> LoopCounter:
        assert isinstance(self.args[0], LoopCounter)
        return self.args[0]

    @property
    def term(self) -> Expr:
        return self.args[1]


def _node(
    cls: type[_Node], dtype: DType, args: tuple[Expr, ...] = (), affines: tuple[Affine, ...] = (), **fields: Any
) -> _Node:
    identity = (cls, dtype, args, affines, *((fields["value"].tobytes(),) if cls is Const else fields.values()))
    node: _Node | None = _interned.get(identity)
    if node is None:
        node = cls()
        node.dtype, node.args, node.affines = dtype, args, affines
        operands, iters = args, _NO_ITERS
        for arg in args:
            iters = arg.iters if iters <= arg.iters else iters | arg.iters
        for index in affines:
            for atom, _ in index.terms:
                if not isinstance(atom, Iter):
                    operands += tuple(x.value for x in index.atoms() if isinstance(x, Loaded))
                    break
            iters |= index.iters()
        counters = _NO_COUNTERS
        for operand in operands:
            if operand.counters:
                counters |= operand.counters
        if isinstance(node, LoopCounter):
            counters |= {node}
        elif isinstance(node, Loop):
            counters -= {node.counter}
        node.operands, node.iters, node.counters = operands, iters, counters
        for name, value in fields.items():
            setattr(node, name, value)
        node = _interned.setdefault(identity, node)
    return node


def _unpickled(cls: type[Expr], dtype: DType, args: Any, affines: Any, fields: dict[str, Any]) -> Expr:
    return _node(cls, dtypes.as_dtype(dtype), args, affines, **fields)


def const(value: Any, dtype: DType) -> Const:
    """``value`` rounded to ``dtype``."""
    try:
        with np.errstate(all="ignore"):
            scalar = np.array(value, dtype)[()]
    except (OverflowError, TypeError, ValueError):
        raise AkgError(f"the constant {value!r} cannot be held in {dtype}") from None
    return _node(Const, dtype, value=scalar)


def variable(name: str, dtype: DType) -> Variable:
    return _node(Variable, dtype, name=name)


def position(index: Affine) -> Expr:
    is_number = not index.terms and abs(index.constant) < 2**63  # an address with pitches is larger
    return const(index.constant, INT64) if is_number else _node(Position, INT64, affines=(index,))


def as_index(value: Expr) -> Affine:
    """The inverse of ``position``."""
    return affine(int(value.value)) if isinstance(value, Const) else value.affines[0]


def read(tensor: Tensor, index: Sequence[Affine]) -> Read:
    return _node(Read, tensor.dtype, affines=tuple(index), tensor=tensor)


def loaded(
    value: Expr, extent: int, *, wraps: bool = False, noun: str = "index", checked: bool = True
) -> Affine:
    """An integer value as a subscript into ``range(extent)``.

    A value outside is an error when the program runs, or if not ``checked``, is clamped into the range.
    """
    if dtypes.kind(value.dtype) not in "iu":
        raise AkgError(f"an {noun} must be an integer, not {value.dtype}")
    value = _as_int64(value)
    if isinstance(value, Const) and -extent * wraps <= value.value < extent:
        return affine(int(value.value) % extent)
    return affine(Loaded(value, extent, wraps, noun, checked))


def _as_int64(value: Expr) -> Expr:
    """The largest unsigned values would otherwise wrap round to negative ones."""
    return cast(apply("min", value, 2**63 - 1) if value.dtype == np.uint64 else value, INT64)


def as_expr(operand: Operand, dtype: DType | None = None) -> Expr:
    """``operand`` as an expression. A Python number or an iterator takes ``dtype`` if one is given."""
    if isinstance(operand, Expr):
        return operand
    if isinstance(operand, Affine):
        return cast(position(operand), INT64 if dtype is None else dtype)
    if isinstance(operand, Region):
        return guard(operand.constraints, const(True, BOOL), const(False, BOOL))
    if not isinstance(operand, int | float | complex | np.generic):
        raise AkgError(f"a scalar expression cannot hold a {type(operand).__name__}; subscript it first")
    if dtype is None:
        return const(operand, dtypes.as_dtype(np.asarray(operand).dtype))
    if dtypes.kind(dtype) in "biu" and isinstance(operand, float | np.floating):
        raise AkgError(f"the float {operand} stands beside a value of {dtype}; convert that with astype")
    return const(operand, dtype)


def _unify(what: str, operands: Sequence[Operand]) -> tuple[Expr, ...]:
    dtype = next((x.dtype for x in operands if isinstance(x, Expr)), None)
    if dtype is None:
        dtype = np.result_type(*(as_expr(x).dtype for x in operands))
    args = tuple(as_expr(x, dtype) for x in operands)
    if any(x.dtype != dtype for x in args):
        names = " and ".join(dict.fromkeys(str(x.dtype) for x in args))
        raise AkgError(f"the operands of {what} are {names}; convert them to one dtype")
    return args


def apply(primitive: str, *operands: Operand) -> Expr:
    """A primitive of operands that share one dtype."""
    rule = PRIMITIVES[primitive]
    if len(operands) != rule.arity:
        raise AkgError(f"{primitive} takes {rule.arity} operands, not {len(operands)}")
    args = _unify(primitive, operands)
    dtype = args[0].dtype
    if dtypes.kind(dtype) not in rule.kinds:
        raise AkgError(f"{primitive} is not defined for {dtype}")
    if rule.result == "bool":
        dtype = BOOL
    elif rule.result == "real":
        dtype = dtypes.real_part(dtype)
    elif rule.result == "complex":
        dtype = np.dtype(f"c{max(dtype.itemsize, 4) * 2}")
    values = [np.asarray(x.value) for x in args if isinstance(x, Const)]
    if len(values) == len(args):
        with np.errstate(all="ignore"):
            return const(np.asarray(rule.evaluate(*values)).astype(dtype), dtype)
    simpler = _without_constant(primitive, *args) if values and len(args) == 2 else None
    return _node(Apply, dtype, args, primitive=primitive) if simpler is None else simpler


def reapply(node: Apply, args: tuple[Expr, ...]) -> Expr:
    """The same primitive of other operands. Mostly there is nothing to check or to fold."""
    for old, new in zip(node.args, args, strict=True):
        if new is not old and (new.dtype != old.dtype or isinstance(new, Const)):
            return apply(node.primitive, *args)
    return _node(Apply, node.dtype, args, primitive=node.primitive)


def _without_constant(primitive: str, a: Expr, b: Expr) -> Expr | None:
    """Identities of a binary primitive with one constant operand that are exact for every other."""
    if isinstance(a, Const) and primitive in ("add", "mul", "and", "or"):
        a, b = b, a
    kind = dtypes.kind(a.dtype)
    if not isinstance(b, Const) or kind == "c":
        return None
    value = float(b.value)
    if kind == "b" and primitive in ("and", "or"):
        return a if bool(value) == (primitive == "and") else b
    if primitive in ("mul", "div", "floordiv", "pow") and value == 1:
        return a
    if primitive == "pow" and value == 2:
        return a * a
    # -0.0 + 0.0 is 0.0, so the float that changes nothing is -0.0 when added and 0.0 when subtracted.
    neutral = kind != "f" or (math.copysign(1, value) < 0) == (primitive == "add")
    if primitive in ("add", "sub") and value == 0 and neutral:
        return a
    if primitive == "div" and abs(math.frexp(value)[0]) == 0.5 and 2.0**-14 <= abs(value) <= 2.0**14:
        return a * (1 / value)
    return None


def cast(x: Expr, dtype: DType) -> Expr:
    if x.dtype == dtype:
        return x
    if dtypes.kind(x.dtype) == "c" and dtypes.kind(dtype) not in "cb":
        return cast(apply("real", x), dtype)
    if isinstance(x, Const):
        with np.errstate(all="ignore"):
            return const(np.asarray(x.value).astype(dtype), dtype)
    if isinstance(x, Cast) and _is_exact(x.args[0].dtype, x.dtype):
        source = x.args[0]
        # Half floats convert through float32, so only a round trip may skip that step.
        if source.dtype == dtype or not (dtypes.is_half(dtype) or dtypes.is_half(source.dtype)):
            return cast(source, dtype)
    return _node(Cast, dtype, (x,))


def _is_exact(source: DType, target: DType) -> bool:
    """Whether a conversion keeps every value, so that a second one might as well start from the source."""
    same_kind = dtypes.kind(source) == dtypes.kind(target)
    return source == BOOL or (same_kind and source.itemsize < target.itemsize)


def bitcast(x: Expr, dtype: DType) -> Expr:
    if x.dtype.itemsize != dtype.itemsize or {dtypes.kind(x.dtype), dtypes.kind(dtype)} & {"b", "c"}:
        raise AkgError(f"the bits of {x.dtype} cannot be read as {dtype}")
    if isinstance(x, Bitcast):
        x = x.args[0]
    if isinstance(x, Const):
        return const(np.asarray(x.value).view(dtype), dtype)
    return x if x.dtype == dtype else _node(Bitcast, dtype, (x,))


def guard(constraints: Sequence[Affine], inside: Expr, outside: Expr) -> Expr:
    if any(c.bounds()[1] < 0 for c in constraints):
        return outside
    undecided = tuple(dict.fromkeys(c for c in constraints if c.bounds()[0] < 0))
    if not undecided or (inside is outside and isinstance(inside, Const)):
        return inside
    return _node(Guard, inside.dtype, (inside, outside), undecided)


def where(condition: Expr | Region, a: Operand, b: Operand, *, rare: bool = False) -> Expr:
    """``a`` where the condition holds, else ``b``.

    A comparison of iterators guards its sides: a subscript need only be in range where it is chosen.
    """
    yes, no = _unify("where", (a, b))
    if isinstance(condition, Region):
        return guard(condition.constraints, yes, no)
    if not isinstance(condition, Expr) or condition.dtype != BOOL:
        raise AkgError("the condition of where must be a comparison; for equality write a.equals(b)")
    if isinstance(condition, Const):
        return yes if condition.value else no
    return yes if yes is no else _node(Select, yes.dtype, (condition, yes, no), rare=rare)


def loop(
    primitive: str,
    first: Operand,
    stop: Operand,
    extent: int,
    term: Callable[[Affine], Expr],
    *,
    trips: float | None = None,
) -> Expr:
    """The fold by add, max or min of ``term(e)``, for ``e`` from ``first`` to below ``stop``.

    The bounds are integers, and are clamped into ``0..extent``. No terms give the identity. ``e`` is a
    subscript, and whatever the term reads with it must be in range for all of ``range(extent)``.

    ``trips`` is the number of terms that predictions expect, on average over all points. Unless it is given,
    bounds that vary are taken to divide ``range(extent)`` among their points, as the rows of CSR do.
    """
    if primitive not in ("add", "max", "min"):
        raise AkgError(f"a loop folds by add, max or min, not by {primitive}")
    first, stop = as_expr(first), as_expr(stop)
    if not {dtypes.kind(first.dtype), dtypes.kind(stop.dtype)} <= set("iu"):
        raise AkgError(f"the bounds of a loop must be integers, not {first.dtype} and {stop.dtype}")
    if trips is None and isinstance(first, Const) and isinstance(stop, Const):
        trips = max(0, min(int(stop.value), extent) - max(int(first.value), 0))
    elif trips is None:
        trips = extent / max(1, math.prod(axis.extent for axis in first.iters | stop.iters))
    counter = loop_counter(_as_int64(first), _as_int64(stop), extent, _loops_around.get(), float(trips))
    token = _loops_around.set(counter.level + 1)
    try:
        value = as_expr(term(affine(Loaded(counter, max(extent, 1), checked=False))))
    finally:
        _loops_around.reset(token)
    return folded(primitive, counter, value)


def loop_counter(first: Expr, stop: Expr, extent: int, level: int, trips: float) -> LoopCounter:
    return _node(LoopCounter, INT64, (first, stop), extent=extent, level=level, trips=trips)


def folded(primitive: str, counter: LoopCounter, term: Expr) -> Expr:
    """A loop from its parts."""
    if dtypes.kind(term.dtype) == "c" and primitive != "add":
        raise AkgError("complex numbers can only be reduced by a sum")
    if not counter.extent:
        return const(0 if primitive == "add" else dtypes.extremes(term.dtype)[primitive == "min"], term.dtype)
    return _node(Loop, term.dtype, (counter, term), primitive=primitive)


def required(condition: Expr, value: Expr, failure: str) -> Expr:
    """``value``. The program ends with the error ``failure`` wherever the condition does not hold."""
    if isinstance(condition, Const) and condition.value:
        return value
    passed = position(affine(Loaded(cast(condition, INT64) - 1, 2, failure=failure))).equals(0)
    return where(passed, value, cast(value.equals(0), value.dtype))  # any other value would do

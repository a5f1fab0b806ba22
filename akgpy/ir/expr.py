"""Scalar expressions: what an operator computes at one point.

Nodes are interned, so equal expressions are one object, ``==`` is identity, and a common
subexpression is found by a dictionary. Make them with the functions at the end of this file, which
check dtypes, fold constants, and apply only identities that hold for NaN, infinity and signed zero.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Hashable, Sequence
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


class Expr:
    """A typed scalar value. A Python number beside it takes its dtype."""

    __slots__ = ("__weakref__", "affines", "args", "dtype", "iters", "operands")
    __array_ufunc__ = None

    dtype: DType
    args: tuple[Expr, ...]
    affines: tuple[Affine, ...]
    operands: tuple[Expr, ...]  # the args, and the values loaded inside the affine expressions
    iters: frozenset[Iter]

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


def _node(
    cls: type[_Node],
    dtype: DType,
    args: tuple[Expr, ...] = (),
    affines: tuple[Affine, ...] = (),
    key: Hashable = None,
    **fields: Any,
) -> _Node:
    identity = (cls, dtype, args, affines, key)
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
        node.operands, node.iters = operands, iters
        for name, value in fields.items():
            setattr(node, name, value)
        node = _interned.setdefault(identity, node)
    return node


def const(value: Any, dtype: DType) -> Const:
    """``value`` rounded to ``dtype``."""
    try:
        with np.errstate(all="ignore"):
            scalar = np.array(value, dtype)[()]
    except (OverflowError, TypeError, ValueError):
        raise AkgError(f"the constant {value!r} cannot be held in {dtype}") from None
    return _node(Const, dtype, key=scalar.tobytes(), value=scalar)


def variable(name: str, dtype: DType) -> Variable:
    return _node(Variable, dtype, key=name, name=name)


def position(index: Affine) -> Expr:
    is_number = not index.terms and abs(index.constant) < 2**63  # an address with pitches is larger
    return const(index.constant, INT64) if is_number else _node(Position, INT64, affines=(index,))


def as_index(value: Expr) -> Affine:
    """The inverse of ``position``."""
    return affine(int(value.value)) if isinstance(value, Const) else value.affines[0]


def read(tensor: Tensor, index: Sequence[Affine]) -> Read:
    return _node(Read, tensor.dtype, affines=tuple(index), key=tensor, tensor=tensor)


def loaded(
    value: Expr, extent: int, *, wraps: bool = False, noun: str = "index", checked: bool = True
) -> Affine:
    """An integer value as a subscript into ``range(extent)``.

    A value outside is an error when the program runs, or if not ``checked``, is clamped into the range.
    """
    if dtypes.kind(value.dtype) not in "iu":
        raise AkgError(f"an {noun} must be an integer, not {value.dtype}")
    if value.dtype == np.uint64:  # or the largest values would wrap round to valid negative ones
        value = apply("min", value, 2**63 - 1)
    value = cast(value, INT64)
    if isinstance(value, Const) and -extent * wraps <= value.value < extent:
        return affine(int(value.value) % extent)
    return affine(Loaded(value, extent, wraps, noun, checked))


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
    return _node(Apply, dtype, args, key=primitive, primitive=primitive) if simpler is None else simpler


def reapply(node: Apply, args: tuple[Expr, ...]) -> Expr:
    """The same primitive of other operands. Mostly there is nothing to check or to fold."""
    for old, new in zip(node.args, args, strict=True):
        if new is not old and (new.dtype != old.dtype or isinstance(new, Const)):
            return apply(node.primitive, *args)
    return _node(Apply, node.dtype, args, key=node.primitive, primitive=node.primitive)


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
    return yes if yes is no else _node(Select, yes.dtype, (condition, yes, no), key=rare, rare=rare)


def required(condition: Expr, value: Expr, failure: str) -> Expr:
    """``value``. The program ends with the error ``failure`` wherever the condition does not hold."""
    if isinstance(condition, Const) and condition.value:
        return value
    passed = position(affine(Loaded(cast(condition, INT64) - 1, 2, failure=failure))).equals(0)
    return where(passed, value, cast(value.equals(0), value.dtype))  # any other value would do

"""Relax's operators on elements, shapes and axes, by their names without ``relax.``."""

import functools
import itertools
from collections.abc import Callable, Sequence

import numpy as np

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.hosts.relax.call import Call, Rule
from akgpy.ir import dtypes, expr
from akgpy.ir.dtypes import BOOL, INT64
from akgpy.ir.expr import Expr, apply
from akgpy.ir.graph import Tensor
from akgpy.ir.reducers import ARGMAX, ARGMIN, MAX, MIN, PRODUCT, SUM
from akgpy.ops import indexing, patterns, scalars, scans, statistics
from akgpy.ops.einsum import einsum
from akgpy.ops.movement import checked_axis

_SAME_NAMES = (
    "abs acos acosh add asin asinh atan atan2 atanh ceil cos cosh erf exp floor log sigmoid sin sinh sqrt tan "
    "tanh trunc"
)
_PRIMITIVES = {
    **{name: name for name in _SAME_NAMES.split()},
    "subtract": "sub", "multiply": "mul", "negative": "neg", "maximum": "max", "minimum": "min",
    "mod": "fmod", "round": "rint", "equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le",
    "bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor", "bitwise_not": "not",
    "left_shift": "shl", "right_shift": "shr",
}  # fmt: skip


def _divide(a: Expr, b: Expr) -> Expr:
    """Of integers, towards zero."""
    return a / b if dtypes.kind(a.dtype) == "f" else apply("floordiv", a - apply("fmod", a, b), b)


_FORMULAS: dict[str, Callable[..., Expr]] = {
    **{name: functools.partial(apply, primitive) for name, primitive in _PRIMITIVES.items()},
    "divide": _divide,
    "floor_divide": scalars.floor_divide,
    "floor_mod": scalars.remainder,
    "power": scalars.power,
    "log_add_exp": scalars.logaddexp,
    "greater": lambda a, b: b < a,
    "greater_equal": lambda a, b: b <= a,
    "logical_and": lambda a, b: a.astype(BOOL) & b.astype(BOOL),
    "logical_or": lambda a, b: a.astype(BOOL) | b.astype(BOOL),
    "logical_xor": lambda a, b: apply("xor", a.astype(BOOL), b.astype(BOOL)),
    "logical_not": lambda x: ~x.astype(BOOL),
    "isfinite": scalars.isfinite,
    "isinf": scalars.isinf,
    "isnan": scalars.isnan,
    "rsqrt": lambda x: 1 / apply("sqrt", x),
    "sign": scalars.sign,
    "square": lambda x: x * x,
    "ewise_fma": lambda a, b, c: a * b + c,
    "where": lambda condition, a, b: expr.where(condition.astype(BOOL), a, b),
}


def mapping(formula: Callable[..., Expr]) -> Rule:
    """A number among the operands has the dtype of the last tensor."""

    def rule(_: Call, *operands: Tensor | float) -> Tensor:
        dtype = next(x.dtype for x in reversed(operands) if isinstance(x, Tensor))
        return ops.pointwise(
            formula, *(x if isinstance(x, Tensor) else ops.full((), x, dtype) for x in operands)
        )

    return rule


def _clip(_: Call, x: Tensor, low: float, high: float) -> Tensor:
    least, most = (expr.const(bound, x.dtype) for bound in (low, high))
    return ops.pointwise(lambda value: apply("max", apply("min", value, most), least), x)


def _reducing(function: Callable[..., Tensor]) -> Rule:
    def rule(call: Call, x: Tensor) -> Tensor:
        axis = call["axis"]
        axes = range(x.ndim) if axis is None else [axis] if isinstance(axis, int) else axis
        return call.converted(function(x, axes=axes, keepdims=call["keepdims"]))

    return rule


def _along(call: Call, x: Tensor) -> tuple[Tensor, int]:
    """Without an axis, the operand is flattened."""
    return (ops.reshape(x, [x.size]), 0) if call["axis"] is None else (x, checked_axis(call["axis"], x.ndim))


def _scan(primitive: str, call: Call, x: Tensor) -> Tensor:
    x, axis = _along(call, call.converted(x))
    return scans.scan(x, primitive, axis, exclusive=bool(call["exclusive"]))


def _sliced(x: Tensor, parts: dict[int, slice]) -> Tensor:
    own = {checked_axis(axis, x.ndim): part for axis, part in parts.items()}
    return ops.sliced(x, [own.get(axis, slice(None)) for axis in range(x.ndim)])


def _strided_slice(
    _: Call, x: Tensor, axes: list[int], begin: list[int], end: list[int], strides: Sequence[int] = ()
) -> Tensor:
    return _sliced(x, dict(zip(axes, map(slice, begin, end, strides or [1] * len(axes)), strict=True)))


def _split(call: Call, x: Tensor) -> list[Tensor]:
    axis = checked_axis(call["axis"], x.ndim)
    ends = [0, *itertools.accumulate(shape[axis] for shape, _ in call.types)]
    if ends[-1] != x.shape[axis]:
        raise AkgError("its parts overlap")
    return [_sliced(x, {axis: slice(*pair)}) for pair in itertools.pairwise(ends)]


def _stack(call: Call, parts: list[Tensor]) -> Tensor:
    axis = checked_axis(call["axis"] or 0, len(call.shape))
    return ops.concat([ops.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)


def _take(call: Call, x: Tensor, indices: Tensor | int) -> Tensor:
    x, axis = _along(call, x)
    places = ops.cast(indices, INT64) if isinstance(indices, Tensor) else ops.full((), indices, INT64)
    modes: dict[str, Callable[[Expr], Expr]] = {
        "fast": lambda at: at,
        "clip": lambda at: apply("min", apply("max", at, 0), x.shape[axis] - 1),
        "wrap": lambda at: apply("mod", at, x.shape[axis]),
    }
    return ops.take(x, ops.pointwise(modes[call.require("mode", *modes)], places), axis)


def _gather_elements(call: Call, x: Tensor, indices: Tensor) -> Tensor:
    axis = checked_axis(call["axis"], x.ndim)
    corner = {k: slice(extent) for k, extent in enumerate(indices.shape) if k != axis}
    return indexing.take_along_axis(_sliced(x, corner), indices, axis)


def _tile(call: Call, x: Tensor) -> Tensor:
    rank, counts = len(call.shape), call["repeats"]
    return patterns.tile(ops.reshape(x, (1,) * (rank - x.ndim) + x.shape), [1] * (rank - len(counts)) + counts)


def _repeat(call: Call, x: Tensor) -> Tensor:
    x, axis = _along(call, x)
    return patterns.repeat(x, call["repeats"], axis)


def _triangle(upper: bool, _: Call, x: Tensor, offset: int) -> Tensor:
    if not isinstance(offset, int):
        raise AkgError("its diagonal is known only at run time")
    return patterns.triangle(x, offset, upper=upper)


def _full(call: Call, _: object, value: Tensor | float) -> Tensor:
    if not isinstance(value, Tensor):
        return ops.full(call.shape, value, call.dtype)
    return ops.broadcast_to(call.converted(value), call.shape)


_REDUCERS = {"sum": SUM, "prod": PRODUCT, "max": MAX, "min": MIN, "argmax": ARGMAX, "argmin": ARGMIN}

OPERATORS: dict[str, Rule] = {
    **{name: mapping(formula) for name, formula in _FORMULAS.items()},
    "clip": _clip,
    "astype": lambda call, x: ops.cast(x, call.dtype),
    **{name: _reducing(functools.partial(ops.reduce, reducer=how)) for name, how in _REDUCERS.items()},
    "mean": _reducing(statistics.mean),
    "variance": _reducing(statistics.variance),
    "std": _reducing(lambda x, **how: ops.elementwise("sqrt", statistics.variance(x, **how))),
    "cumsum": functools.partial(_scan, "add"),
    "cumprod": functools.partial(_scan, "mul"),
    "matmul": lambda call, a, b: ops.matmul(call.converted(a), call.converted(b)),
    "einsum": lambda call, operands: einsum(call["subscripts"], operands),
    "outer": lambda _, a, b: ops.contract([(a, "i"), (b, "j")], "ij"),
    **dict.fromkeys(
        ("reshape", "flatten", "squeeze", "expand_dims", "nn.batch_flatten"),
        lambda call, x, *_: ops.reshape(x, call.shape),
    ),
    "broadcast_to": lambda call, x, _: ops.broadcast_to(x, call.shape),
    "permute_dims": lambda call, x: ops.transpose(x, call["axes"] or range(x.ndim)[::-1]),
    "concat": lambda call, parts: ops.concat(
        parts, call.require("axis", *range(-parts[0].ndim, parts[0].ndim))
    ),
    "stack": _stack,
    "split": _split,
    "strided_slice": _strided_slice,
    "flip": lambda call, x: _sliced(x, {call["axis"]: slice(None, None, -1)}),
    "tile": _tile,
    "repeat": _repeat,
    "take": _take,
    "gather_elements": _gather_elements,
    "tril": functools.partial(_triangle, False),
    "triu": functools.partial(_triangle, True),
    **dict.fromkeys(("zeros", "zeros_like"), lambda call, _: ops.full(call.shape, 0, call.dtype)),
    **dict.fromkeys(("ones", "ones_like"), lambda call, _: ops.full(call.shape, 1, call.dtype)),
    **dict.fromkeys(("full", "full_like"), _full),
    "arange": lambda call, *bounds: ops.constant(np.arange(*bounds, dtype=call.dtype)),
}

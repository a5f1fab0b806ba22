"""New tensors."""

from typing import Any

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.aten.rules import Call, aten, converted, fitting, prims, rule
from akgpy.ir import dtypes, expr
from akgpy.ir.dtypes import FLOAT64, INT64
from akgpy.ir.graph import Tensor


@rule(aten.full.default, aten.full_like, aten.fill)
def _full(call: Call, _: Any, value: Any, **__: Any) -> Tensor:
    return ops.broadcast_to(converted(fitting(value, call.dtype), call.dtype), call.shape)


@rule(aten.scalar_tensor)
def _scalar(call: Call, value: Any, **_: Any) -> Tensor:
    return converted(value, call.dtype)


@rule(
    aten.empty.memory_format,
    aten.empty_strided,
    aten.empty_permuted,
    aten.empty_like,
    aten.new_empty_strided,
    aten.zeros.default,
    aten._efficientzerotensor,
)
def _empty(call: Call, *_: Any, **__: Any) -> Tensor:
    return ops.full(call.shape, 0, call.dtype)


@rule(aten.arange.start_step)
def _arange(call: Call, start: Any, _: Any, step: Any = 1, **__: Any) -> Tensor:
    if dtypes.kind(call.dtype) == "f":
        return ops.compute(call.shape, lambda i: expr.as_expr(i, FLOAT64) * step + start)
    if any(n != int(n) for n in (start, step)):
        raise AkgError("it counts integers in fractions")
    return ops.compute(call.shape, lambda i: expr.as_expr(i * int(step) + int(start), INT64))


@rule(prims.iota)
def _iota(call: Call, length: int, *, start: int, step: int, **_: Any) -> Tensor:
    return _arange(call, start, length, step)

"""Primitives and casts in CUDA, with the same results as on a CPU.

- A product is written with the built-in that is never contracted into a multiply-add.
- Integers wrap, since they are added and multiplied without a sign.
- A half float is held as its bits, so no header is needed.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from tvm import tirx

from akgpy.codegen.arithmetic import Arithmetic
from akgpy.codegen.builder import Builder, Tir, Value, integer, stored_dtype
from akgpy.ir import dtypes
from akgpy.ir.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, DType, as_dtype
from akgpy.schedule.gpu.steps import VECTOR_BYTES

UINT16, UINT32, UINT64 = (as_dtype(f"uint{bits}") for bits in (16, 32, 64))
_FROM_BITS = {FLOAT32: ("__uint_as_float", "uint32"), FLOAT64: ("__longlong_as_double", "int64")}
_TO_BITS = {FLOAT32: ("__float_as_uint", "uint32"), FLOAT64: ("__double_as_longlong", "int64")}
_OPERATORS = {"add": tirx.Add, "sub": tirx.Sub, "mul": tirx.Mul}
_PRINTED_DIGITS = 6  # after the point; TVM's printers keep at least these


def held(dtype: DType) -> DType:
    return UINT16 if dtypes.is_half(dtype) else dtype


def element_name(dtype: DType) -> str:
    """Of an element in memory."""
    return held(stored_dtype(dtype)).name


class CudaBuilder(Builder):
    """No pass of TVM's analyses these statements, so a value needs no slot."""

    def bind(self, tir: Tir, dtype: DType, lanes: int = 1) -> Value:
        return Value(self.let(tir, held(dtype).name, "v"), dtype)

    def local(self, name: str, count: int) -> Tir:
        """An array that stays in registers if its subscripts are constants once loops are unrolled."""
        array = tirx.decl_buffer(
            [count], name, f"r{next(self._names)}", scope="local", data_alignment=VECTOR_BYTES, layout=None
        )
        self.emit(tirx.AllocBuffer(array))
        return array

    @contextmanager
    def counting(self, count: Tir, name: str, unrolled: bool) -> Iterator[Tir]:
        counter, body = self.variable(name, "i"), list[Tir]()
        with self._scope(body):
            yield counter
        kind = tirx.ForKind.UNROLLED if unrolled else tirx.ForKind.SERIAL
        self.emit(tirx.For(counter, integer(0, name), count, kind, body[0]))


class Scalars(Arithmetic):
    def __init__(self, builder: CudaBuilder) -> None:
        super().__init__(builder, ())

    def constant(self, number: Any, dtype: DType, lanes: int = 1) -> Value:
        scalar = np.asarray(number, dtype)
        if dtype == BOOL:
            return Value(integer(int(scalar), "bool"), dtype)
        if dtype in _FROM_BITS:
            x = float(scalar)
            is_short = math.isfinite(x) and x == round(x, _PRINTED_DIGITS) == float(f"{x:.{_PRINTED_DIGITS}e}")
            if is_short and (x or math.copysign(1, x) > 0):
                return Value(tirx.FloatImm(dtype.name, x), dtype)
            name, bits = _FROM_BITS[dtype]
            pattern = self.constant(scalar.view(bits), as_dtype(bits))
            return Value(tirx.call_pure_extern(dtype.name, name, pattern.tir), dtype)
        value, name = int(scalar.view(held(dtype))), held(dtype).name
        if value >= 1 << 63:
            return Value(tirx.Cast(name, self.constant(value - (1 << 64), dtypes.INT64).tir), dtype)
        if value in (-(1 << 63), -(1 << 31)):  # C has no literal for the lowest value
            return Value(tirx.Sub(integer(value + 1, name), integer(1, name)), dtype)
        return Value(integer(value, name), dtype)

    def bitcast(self, x: Value, dtype: DType) -> Value:
        if x.dtype == dtype:
            return x
        if dtype in _FROM_BITS:
            name, bits = _FROM_BITS[dtype]
            return Value(tirx.call_pure_extern(dtype.name, name, tirx.Cast(bits, x.tir)), dtype)
        tir = x.tir
        if x.dtype in _TO_BITS:
            name, bits = _TO_BITS[x.dtype]
            tir = tirx.call_pure_extern(bits, name, tir)
        return Value(tirx.Cast(held(dtype).name, tir), dtype)

    def _floating(self, primitive: str, args: list[Value], known: Sequence[Any]) -> Tir:
        x, tirs = args[0], [arg.tir for arg in args]
        name = x.dtype.name
        match primitive:
            case "neg":  # a subtraction would not change the sign of a NaN
                bits = UINT32 if x.dtype == FLOAT32 else UINT64
                sign = self.constant(1 << 8 * bits.itemsize - 1, bits)
                return self.bitcast(self.apply("xor", self.bitcast(x, bits), sign), x.dtype).tir
            case "add" | "sub" | "scale":
                return super()._floating(primitive, args, known)
            case "mul" | "div":
                return tirx.call_pure_extern(
                    name, f"__{'f' if x.dtype == FLOAT32 else 'd'}{primitive}_rn", *tirs
                )
            case "min" | "max" if x.dtype == FLOAT32:
                return tirx.call_pure_extern(name, f"akg_{primitive}", *tirs)
            case "min" | "max":
                wins = (tirx.LT if primitive == "min" else tirx.GT)(*tirs)
                return tirx.Select(tirx.Or(wins, tirx.Not(tirx.EQ(x.tir, x.tir))), *tirs)
        return self._library_call("fabs" if primitive == "abs" else primitive, args)

    def _integral(self, primitive: str, args: list[Value]) -> Tir:
        if primitive not in _OPERATORS:
            return super()._integral(primitive, args)
        wide = (UINT64 if args[0].dtype.itemsize == 8 else UINT32).name
        return tirx.Cast(args[0].type, _OPERATORS[primitive](*(tirx.Cast(wide, arg.tir) for arg in args)))

    def _converted(self, x: Value, dtype: DType) -> Value:
        if x.dtype == dtype or FLOAT16 not in (x.dtype, dtype):
            return super()._converted(x, dtype)
        name = "akg_to_float16" if dtype == FLOAT16 else "akg_from_float16"
        return self.builder.bind(tirx.call_pure_extern(held(dtype).name, name, x.tir), dtype)

    def _to_bfloat16(self, x: Value) -> Value:
        return self.builder.bind(tirx.call_pure_extern(UINT16.name, "akg_to_bfloat16", x.tir), BFLOAT16)

"""Primitives and casts as TIR, with NumPy's meaning where TVM's or LLVM's differs.

- A product is fenced, so LLVM contracts nothing: a value has the same bits wherever it is computed.
- Overflow, shifts by the width or more, and out-of-range conversions are undefined in LLVM, and
  integer division can trap. Each is steered round.
- TVM's ``Max``, ``Min`` and ``NE`` mishandle NaN.
"""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from tvm import tirx

from akgpy.codegen.builder import Builder, Tir, Value, integer, intrinsic, type_name
from akgpy.ir import dtypes
from akgpy.ir.affine import Loaded
from akgpy.ir.dtypes import BFLOAT16, BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, DType
from akgpy.ir.expr import Apply, Bitcast, Cast, Const, Expr, Select

_LLVM = {"sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "trunc": "trunc", "rint": "roundeven"}
_LLVM |= {"fma": "fma", "copysign": "copysign"}
_ARITHMETIC: dict[str, Callable[[Tir, Tir], Tir]] = {"add": tirx.Add, "sub": tirx.Sub, "mul": tirx.Mul}
_BITWISE = {"and": tirx.BitwiseAnd, "or": tirx.BitwiseOr, "xor": tirx.BitwiseXor}
_SCALE_INSTRUCTIONS = {(4, 64): "ps.512", (8, 64): "pd.512"}


def _signed(dtype: DType) -> DType:
    return np.dtype(f"i{dtype.itemsize}")


def _unsigned(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


class Arithmetic:
    def __init__(self, builder: Builder, features: Collection[str]) -> None:
        self.builder, self.features = builder, features

    def constant(self, number: Any, dtype: DType, lanes: int = 1) -> Value:
        scalar = np.asarray(number, dtype)
        if dtype == BOOL:
            tir = integer(int(scalar), "bool")
        elif dtype in (FLOAT32, FLOAT64) and math.isfinite(scalar):
            tir = tirx.FloatImm(dtype.name, float(scalar))
        elif not scalar.tobytes().strip(b"\0"):
            tir = tirx.const(0, type_name(dtype))
        else:  # by its bits, since TVM's immediates lack the largest unsigned values and a NaN's sign
            tir = integer(int(scalar.view(f"i{dtype.itemsize}")), f"int{8 * dtype.itemsize}")
            tir = tir if dtypes.kind(dtype) == "i" else tirx.reinterpret(type_name(dtype), tir)
        return self.spread(Value(tir, dtype), lanes)

    def spread(self, x: Value, lanes: int) -> Value:
        return x if x.lanes == lanes else Value(tirx.Broadcast(x.tir, lanes), x.dtype, lanes)

    def _like(self, x: Value, number: Any) -> Value:
        return self.constant(number, x.dtype, x.lanes)

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        lanes = max(condition.lanes, a.lanes, b.lanes)
        tirs = [self.spread(x, lanes).tir for x in (condition, a, b)]
        return self.builder.bind(tirx.Select(*tirs), a.dtype, lanes)

    def any_lane(self, x: Value) -> Tir:
        return x.tir if x.lanes == 1 else intrinsic("llvm.vector.reduce.or", "bool", x.tir)

    def bitcast(self, x: Value, dtype: DType) -> Value:
        name = type_name(dtype, x.lanes)
        if isinstance(x.tir, tirx.IntImm):  # TVM would take a literal zero for a null pointer
            x = self.builder.bind(x.tir, x.dtype)
        return Value(x.tir if name == x.type else tirx.reinterpret(name, x.tir), dtype, x.lanes)

    def apply(self, primitive: str, *operands: Value, known: Sequence[Any] = (None, None)) -> Value:
        """``known`` has the value of each operand that is a constant."""
        lanes = max(x.lanes for x in operands)
        args = [self.spread(x, lanes) for x in operands]
        if primitive in ("eq", "ne", "lt", "le"):
            return self.builder.bind(self._comparison(primitive, *args), BOOL, lanes)
        if primitive.startswith("libm."):
            tir = self._library_call(primitive.removeprefix("libm."), args)
        elif args[0].dtype == BOOL:
            tir = self._logical(primitive, [x.tir for x in args])
        elif dtypes.kind(args[0].dtype) == "f":
            tir = self._floating(primitive, args, known)
        else:
            tir = self._integral(primitive, args)
        return self.builder.bind(tir, args[0].dtype, lanes)

    def _comparison(self, primitive: str, a: Value, b: Value) -> Tir:
        if a.dtype == BOOL:
            a, b = self.cast(a, INT32), self.cast(b, INT32)
        if primitive == "ne":
            return tirx.Not(tirx.EQ(a.tir, b.tir))
        return {"eq": tirx.EQ, "lt": tirx.LT, "le": tirx.LE}[primitive](a.tir, b.tir)

    def _logical(self, primitive: str, args: list[Tir]) -> Tir:
        if primitive == "xor":
            return tirx.And(tirx.Or(*args), tirx.Not(tirx.And(*args)))
        return {"and": tirx.And, "min": tirx.And, "or": tirx.Or, "max": tirx.Or, "not": tirx.Not}[primitive](
            *args
        )

    def of_node(self, node: Expr, args: Sequence[Value]) -> Value:
        """For a node that needs nothing but the values of its args."""
        match node:
            case Apply():
                known = [arg.value if isinstance(arg, Const) else None for arg in node.args]
                return self.apply(node.primitive, *args, known=known)
            case Cast():
                return self.cast(args[0], node.dtype)
            case Bitcast():
                return self.bitcast(args[0], node.dtype)
            case Select():
                return self.select(*args)
        raise TypeError(type(node))

    def subscript(self, atom: Loaded, x: Value, live: Value | None = None) -> Value:
        """A loaded subscript, clamped into its range. A separate check reports what was outside.

        ``live`` is the value of its extent, if that is open.
        """
        zero = self.constant(0, x.dtype)
        last = (
            self.constant(atom.extent - 1, x.dtype)
            if live is None
            else self.apply("sub", live, self.constant(1, x.dtype))
        )
        if atom.wraps:
            from_end = self.apply("add", x, live or self.constant(atom.extent, x.dtype))
            x = self.select(self.apply("lt", x, zero), from_end, x)
        return self.apply("min", self.apply("max", x, zero), last)

    def _floating(self, primitive: str, args: list[Value], known: Sequence[Any]) -> Tir:
        x, tirs = args[0], [arg.tir for arg in args]
        match primitive:
            case "add" | "sub":
                return _ARITHMETIC[primitive](*tirs)
            case "mul":
                return intrinsic("llvm.arithmetic.fence", x.type, tirx.Mul(*tirs))
            case "div":
                return intrinsic("llvm.arithmetic.fence", x.type, tirx.Div(*tirs))
            case "neg":
                return tirx.Sub(self._like(x, -0.0).tir, x.tir)
            case "abs":
                return intrinsic("llvm.fabs", x.type, x.tir)
            case "min" | "max":
                # Both give their second operand if either is NaN, so a number that is known goes first.
                extreme = tirx.Min if primitive == "min" else tirx.Max
                for k in (0, 1):
                    if known[k] is not None and not math.isnan(known[k]):
                        return extreme(tirs[k], tirs[1 - k])
                # A NaN with all bits set takes only an "or" to choose.
                nan = self.bitcast(self.constant(-1, _signed(x.dtype), x.lanes), x.dtype)
                return tirx.Select(tirx.EQ(x.tir, x.tir), extreme(*tirs), nan.tir)
            case "scale":
                return self._scale(*args)
        return intrinsic(f"llvm.{_LLVM[primitive]}", x.type, *tirs)

    def _scale(self, x: Value, n: Value) -> Tir:
        form = _SCALE_INSTRUCTIONS.get((x.dtype.itemsize, x.dtype.itemsize * x.lanes))
        if form and "avx512f" in self.features:
            every_lane, rounding = integer(-1, f"int{x.lanes}"), integer(4, "int32")
            return intrinsic(
                f"llvm.x86.avx512.mask.scalef.{form}", x.type, x.tir, n.tir, x.tir, every_lane, rounding
            )
        # Two factors, each a normal power of two. The magic number leaves the sum of their biased
        # exponents in the low bits, and the shifts drop the rest.
        info, bits = np.finfo(x.dtype), _unsigned(x.dtype)
        magic = self._like(x, 1.5 * 2.0**info.nmant + 2 * (info.maxexp - 1))
        both = self.bitcast(self.apply("add", n, magic), bits)
        half = self.apply("shr", both, self.constant(1, bits))
        for biased in (half, self.apply("sub", both, half)):
            factor = self.apply("shl", biased, self.constant(info.nmant, bits))
            x = self.apply("mul", x, self.bitcast(factor, x.dtype))
        return x.tir

    def _integral(self, primitive: str, args: list[Value]) -> Tir:
        x, zero = args[0], self._like(args[0], 0)
        signed, tirs = dtypes.kind(x.dtype) == "i", [arg.tir for arg in args]
        match primitive:
            case "add" | "sub" | "mul":
                # TVM tells LLVM that nothing overflows, signed or not. That is true at twice the width,
                # and LLVM narrows the operation again.
                wide = f"int{16 * x.dtype.itemsize}" + f"x{x.lanes}" * (x.lanes > 1)
                a, b = (tirx.Cast(wide, self.bitcast(arg, _signed(x.dtype)).tir) for arg in args)
                return tirx.Cast(x.type, _ARITHMETIC[primitive](a, b))
            case "neg":
                return self._integral("sub", [zero, x])
            case "abs":
                return tirx.Max(x.tir, self._integral("neg", args)) if signed else x.tir
            case "min" | "max":
                return (tirx.Min if primitive == "min" else tirx.Max)(*tirs)
            case "and" | "or" | "xor":
                return _BITWISE[primitive](*tirs)
            case "not":
                return tirx.BitwiseNot(x.tir)
            case "shl" | "shr":
                count = self.bitcast(args[1], _unsigned(x.dtype))
                most = self._like(count, 8 * x.dtype.itemsize - 1)
                limited = self.bitcast(count._replace(tir=tirx.Min(count.tir, most.tir)), x.dtype)
                shifted = (tirx.LShift if primitive == "shl" else tirx.RShift)(x.tir, limited.tir)
                keeps_sign = signed and primitive == "shr"
                return shifted if keeps_sign else tirx.Select(tirx.LE(count.tir, most.tir), shifted, zero.tir)
        return self._division(primitive, *args)

    def _division(self, primitive: str, a: Value, b: Value) -> Tir:
        zero, signed = self._like(a, 0), dtypes.kind(a.dtype) == "i"
        by_zero = self.apply("eq", b, zero)
        by_minus_one = self.apply("eq", b, self._like(a, -1)) if signed else by_zero
        divisor = self.select(self.apply("or", by_zero, by_minus_one), self._like(a, 1), b)
        quotient = self.builder.bind(tirx.Div(a.tir, divisor.tir), a.dtype, a.lanes)
        rest = self.apply("sub", a, self.apply("mul", quotient, divisor))
        if signed:
            differ = self.apply("lt", self.apply("xor", rest, b), zero)
            floors = self.apply("and", differ, self.apply("ne", rest, zero))
            rest = self.select(floors, self.apply("add", rest, b), rest)
            quotient = self.apply("sub", quotient, self.cast(floors, a.dtype))
            quotient = self.select(by_minus_one, self.apply("neg", a), quotient)
        return rest.tir if primitive == "mod" else self.select(by_zero, zero, quotient).tir

    def _library_call(self, name: str, args: list[Value]) -> Tir:
        """A loop over the lanes: it is slow anyway, and this keeps its code small."""
        x, build = args[0], self.builder
        symbol = name + "f" * (x.dtype == FLOAT32)
        if x.lanes == 1:
            return tirx.call_pure_extern(x.type, symbol, *(arg.tir for arg in args))
        every = [tirx.Ramp(integer(0), integer(1), x.lanes)]
        slots = [build.registers(x.dtype, 1, x.lanes) for _ in args]
        for slot, arg in zip(slots, args, strict=True):
            build.emit(tirx.BufferStore(slot, arg.tir, every))
        with build.loop(integer(x.lanes)) as lane:
            result = tirx.call_pure_extern(
                x.dtype.name, symbol, *(tirx.BufferLoad(slot, [lane]) for slot in slots)
            )
            build.emit(tirx.BufferStore(slots[0], result, [lane]))
        return tirx.BufferLoad(slots[0], every)

    def _converted(self, x: Value, dtype: DType) -> Value:
        return (
            x
            if x.dtype == dtype
            else self.builder.bind(tirx.Cast(type_name(dtype, x.lanes), x.tir), dtype, x.lanes)
        )

    def cast(self, x: Value, dtype: DType) -> Value:
        if x.dtype == dtype:
            return x
        if x.dtype == BFLOAT16:
            bits = self._converted(self.bitcast(x, _unsigned(BFLOAT16)), _unsigned(FLOAT32))
            return self.cast(self.bitcast(self.apply("shl", bits, self._like(bits, 16)), FLOAT32), dtype)
        if x.dtype == FLOAT16:
            return self.cast(self._converted(x, FLOAT32), dtype)
        if dtype == BOOL:
            return self.apply("ne", x, self._like(x, 0))
        if x.dtype == BOOL and not dtypes.is_half(dtype):
            return self.select(x, self.constant(1, dtype), self.constant(0, dtype))
        if dtype == FLOAT16:
            return self._converted(
                self._rounded_to_odd(x) if x.dtype == FLOAT64 else self.cast(x, FLOAT32), dtype
            )
        if dtype == BFLOAT16:
            return self._to_bfloat16(self.cast(x, FLOAT32))
        if dtypes.kind(x.dtype) == "f" and dtypes.kind(dtype) != "f":
            return self._to_integer(x, dtype)
        return self._converted(x, dtype)

    def _rounded_to_odd(self, x: Value) -> Value:
        """The float32 that rounds to the same float16 as ``x``: if inexact, it is the odd neighbour."""
        near = self._converted(x, FLOAT32)
        back, bits = self._converted(near, FLOAT64), self.bitcast(near, INT32)
        beyond = self.apply("lt", self.apply("abs", x), self.apply("abs", back))
        odd = self.apply("or", self.apply("sub", bits, self.cast(beyond, INT32)), self._like(bits, 1))
        return self.bitcast(self.select(self.apply("eq", back, x), bits, odd), FLOAT32)

    def _to_bfloat16(self, x: Value) -> Value:
        bits = self.bitcast(x, _unsigned(FLOAT32))
        upper = self.apply("shr", bits, self._like(bits, 16))
        bias = self.apply("add", self.apply("and", upper, self._like(bits, 1)), self._like(bits, 0x7FFF))
        rounded = self.apply("shr", self.apply("add", bits, bias), self._like(bits, 16))
        kept = self.select(self.apply("eq", x, x), rounded, self.apply("or", upper, self._like(bits, 0x40)))
        return self.bitcast(self._converted(kept, _unsigned(BFLOAT16)), BFLOAT16)

    def _to_integer(self, x: Value, dtype: DType) -> Value:
        """Truncates. What a signed integer of 32 or 64 bits cannot hold becomes its lowest value, as on x86."""
        wide = INT64 if dtype.itemsize == 8 or dtype == np.uint32 else INT32
        limit = 2.0 ** (8 * wide.itemsize - 1)
        if dtype == np.uint64:
            high = self.apply("le", self._like(x, limit), x)
            x = self.select(high, self.apply("sub", x, self._like(x, 2 * limit)), x)
        fits = self.apply("lt", self.apply("abs", x), self._like(x, limit))
        return self._converted(self._converted(self.select(fits, x, self._like(x, -limit)), wide), dtype)

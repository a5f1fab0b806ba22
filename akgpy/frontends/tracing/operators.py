"""Python's operators and NumPy's dispatch protocols, for every kind of symbolic value."""

from __future__ import annotations

import operator
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from akgpy.errors import AkgError
from akgpy.frontends.tracing import dispatch
from akgpy.frontends.tracing.session import UntraceableError, operation
from akgpy.ir.dtypes import DType
from akgpy.ir.expr import Expr

_ARITHMETIC = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide,
    "mod": np.remainder, "pow": np.power, "matmul": np.matmul, "and": np.bitwise_and, "or": np.bitwise_or,
    "xor": np.bitwise_xor, "lshift": np.left_shift, "rshift": np.right_shift, "divmod": np.divmod,
}  # fmt: skip
_OTHERS = {
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "eq": np.equal,
    "ne": np.not_equal, "neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert,
}  # fmt: skip
_LOGICAL = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)


class Operand(dispatch.Symbolic):
    """In an operation on several kinds of operand, the kind with the highest ``precedence`` does the work."""

    precedence = 0
    scalar = False  # immutable, so that ``x += 1`` makes a new value
    weak = False  # a Python number, which takes the dtype of the array beside it
    dtype: DType

    def apply_ufunc(self, ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: Any) -> Any:
        return dispatch.RULES[method](ufunc, *inputs, **options)

    @abstractmethod
    def combine(self, function: Callable[..., Expr], operands: Sequence[Any], types: Sequence[DType]) -> Any:
        """``function`` of the operands' elements, each converted to its type first."""

    def overwritten(self, value: Any) -> Any:
        """Be the ``out=`` of an operation whose result is ``value``."""
        raise AkgError(f"{self!r} cannot be written to")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        found = list(dispatch.symbols((inputs, tuple(options.values()))))
        with operation(ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"):
            try:
                if method not in dispatch.RULES:
                    raise dispatch.unsupported(f"the method {method}")
                return leader(found).apply_ufunc(ufunc, method, inputs, options)
            except UntraceableError:
                if method == "at" or "out" in options or not all(symbol.known() for symbol in found):
                    raise
            return dispatch.fold(getattr(ufunc, method), inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return dispatch.call(function, args, kwargs)


def leader(values: Any) -> Operand:
    found = (value for value in dispatch.symbols(values) if isinstance(value, Operand))
    return max(found, key=operator.attrgetter("precedence"))


def combine(function: Callable[..., Expr], operands: Sequence[Any], types: Sequence[DType]) -> Any:
    return leader(operands).combine(function, operands, types)


def is_weak(value: Any) -> bool:
    return value.weak if isinstance(value, Operand) else type(value) in (bool, int, float, complex)


def weakened(value: Any) -> Any:
    """A new NumPy scalar, turned into the Python number."""
    if not isinstance(value, Operand):
        return value.item()
    value.weak = True
    return value


def _operate(ufunc: Any, *operands: Any) -> Any:
    """An operator. On Python numbers alone it gives a Python number, where the ufunc gives NumPy's."""
    if any(getattr(type(x), "__array_ufunc__", ufunc) is None for x in operands):  # it does the work itself
        return NotImplemented
    if ufunc in (np.equal, np.not_equal) and any(x is None or isinstance(x, str) for x in operands):
        array = leader(operands)
        return NotImplemented if array.scalar else np.full_like(array, ufunc is np.not_equal, bool)
    if ufunc is np.power and type(operands[1]) is int and operands[1] == 2 and not operands[0].scalar:
        return np.square(operands[0])  # as in NumPy, where that changes the dtype for an array of bool
    if not all(map(is_weak, operands)):
        return ufunc(*operands)
    if ufunc not in _LOGICAL:
        operands = tuple(np.add(x, 0) if getattr(x, "dtype", None) == np.bool else x for x in operands)
    value = ufunc(*operands)
    for part in dispatch.symbols(value):
        if isinstance(part, Operand):
            part.weak = True
    return value


def _forward(ufunc: Any) -> Callable[..., Any]:
    return lambda *operands: _operate(ufunc, *operands)


def _reflected(ufunc: Any) -> Callable[..., Any]:
    return lambda self, other: _operate(ufunc, other, self)


def _in_place(ufunc: Any) -> Callable[..., Any]:
    return lambda self, other: _operate(ufunc, self, other) if self.scalar else ufunc(self, other, out=self)


for _name, _ufunc in (_ARITHMETIC | _OTHERS).items():
    setattr(Operand, f"__{_name}__", _forward(_ufunc))
for _name, _ufunc in _ARITHMETIC.items():
    setattr(Operand, f"__r{_name}__", _reflected(_ufunc))
    setattr(Operand, f"__i{_name}__", _in_place(_ufunc))

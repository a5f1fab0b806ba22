"""Affine expressions as scalar TIR, with the values that only a call gives: symbols and pitches."""

import functools
import itertools
from collections.abc import Callable, Sequence

from tvm import tirx

from akgpy.codegen.builder import Builder, Tir, floor_divide, integer
from akgpy.fusion.layouts import PITCH, Pitches
from akgpy.ir.affine import Affine, Clamped, Iter, Loaded, Parameter, Quotient, Symbol


class Integers:
    """``symbols`` is the buffer with their values. A ``buffer`` elsewhere is the one that is addressed."""

    def __init__(self, builder: Builder, symbols: Tir | None, parameters: Sequence[Tir] = ()) -> None:
        self.builder, self.symbols, self.parameters = builder, symbols, parameters
        self.variables: dict[Iter, Tir] = {}
        self._pitches: dict[int, list[Tir]] = {}

    def set_pitches(self, buffer: Tir, pitches: Pitches) -> None:
        products = itertools.accumulate(map(self.scalar, pitches), tirx.Mul)
        self._pitches[id(buffer)] = [*map(self.builder.let, products)]

    def number(self, value: int, buffer: Tir | None = None) -> Tir:
        """A constant of an address. Its higher digits in the base ``PITCH`` count the buffer's pitches."""
        if abs(value) < PITCH // 2:
            return integer(value)
        terms = []
        for pitch in (integer(1), *self._pitches[id(buffer)]):
            value, digit = divmod(value + PITCH // 2, PITCH)
            terms += [tirx.Mul(pitch, integer(digit - PITCH // 2))] * (digit != PITCH // 2)
        assert not value
        return functools.reduce(tirx.Add, terms)

    def scalar(
        self, value: Affine, loaded: Callable[[Loaded], Tir] | None = None, buffer: Tir | None = None
    ) -> Tir:
        total = None
        for atom, k in value.terms:
            if isinstance(atom, Quotient):
                signed = atom.numerator.bounds()[0] < 0
                term = floor_divide(self.scalar(atom.numerator, loaded), atom.divisor, signed=signed)
            elif isinstance(atom, Parameter):
                term = self.parameters[atom.number]
            elif isinstance(atom, Symbol):
                term = tirx.BufferLoad(self.symbols, [integer(atom.number)])
            elif isinstance(atom, Clamped):
                term = tirx.Min(tirx.Max(self.scalar(atom.value), integer(0)), integer(atom.extent - 1))
            elif isinstance(atom, Loaded):
                assert loaded is not None
                term = loaded(atom)
            else:
                term = self.variables[atom]
            term = term if k == 1 else tirx.Mul(term, self.number(k, buffer))
            total = term if total is None else tirx.Add(total, term)
        if total is None:
            return self.number(value.constant, buffer)
        return tirx.Add(total, self.number(value.constant, buffer)) if value.constant else total

"""A core's code as text. docs/npu.md explains how to read it."""

import json
from collections.abc import Iterator, Sequence

from akgpy.ir.affine import Affine, Atom, Iter, Quotient
from akgpy.ir.dtypes import DType
from akgpy.ir.expr import Const
from akgpy.schedule.npu.instructions import (
    Compute,
    Copy,
    CoreCode,
    Instruction,
    Let,
    Loop,
    Matrix,
    Multiply,
    Operand,
    Ramp,
    Signal,
    Step,
)
from akgpy.schedule.npu.kernels import PipedKernel

_SHORT = {"bfloat": "bf", "float": "f", "uint": "u", "int": "i"}


def mnemonic(instruction: Instruction) -> str:
    match instruction:
        case Signal():
            return "wait" if instruction.waits else "set"
        case Multiply():
            return "mmad"
        case Compute():
            return "fold." * bool(instruction.folds) + instruction.operation
        case Copy(target=Matrix()):
            return "pack"
        case Copy(source=Matrix()):
            return "unpack"
    return "scatter" if instruction.is_ordered else "gather" if instruction.index else "copy"


def kernel_text(kernel: PipedKernel) -> str:
    texts = (
        f"launch {number}, nest {k}\n{core_text(stage.code)}"
        for number, launch in enumerate(kernel.launches)
        for k, stage in enumerate(launch)
    )
    return "\n\n".join(texts) + "\n"


def core_text(code: CoreCode) -> str:
    return "\n".join(_Listing(code).lines())


def instruction_text(instruction: Instruction, code: CoreCode) -> str:
    return _Listing(code).instruction(instruction)


def _shown(name: object) -> str:
    """A name from a hardware file stays on its line."""
    return str(name) if str(name).isprintable() else json.dumps(str(name))


def _short(dtype: DType) -> str:
    kind = dtype.name.rstrip("0123456789")
    return _SHORT.get(kind, kind) + dtype.name[len(kind) :]


class _Listing:
    def __init__(self, code: CoreCode) -> None:
        self.code = code

    def lines(self) -> Iterator[str]:
        for (unit, kind, dtype), count in self.code.arithmetic.items():
            yield f"  # {count:,} operations in {dtype} on {_shown(unit)}" + ", as scalar code" * (
                kind == "scalar"
            )
        for x in sorted(self.code.buffers, key=lambda x: (not x.tensor, x.memory, x.side, x.address)):
            place = "" if x.tensor else f"#{x.side}" * bool(x.side) + f" at {x.address}"
            turns = f" x {x.copies}, by {self.code.names[x.turn]}" if x.turn else ""
            yield f"  buffer {x.name}: {_shown(x.memory)}{place}, {x.nbytes} B{turns}"
        yield f"  on each core < {self.code.core.extent}:"
        yield from self._steps(self.code.steps, " " * 4)

    def _steps(self, steps: Sequence[Step], indent: str) -> Iterator[str]:
        for step in steps:
            if isinstance(step, Let):
                values = ", ".join(map(self._number, step.least_of))
                yield f"{indent}{self.code.names[step.variable]} = " + (
                    f"min({values})" if step.least_of[1:] else values
                )
            elif isinstance(step, Loop):
                turning = f", advancing {self.code.names[step.turn]}" if step.turn else ""
                yield f"{indent}for {self.code.names[step.variable]} < {self._number(step.trips)}{turning}:"
                yield from self._steps(step.body, indent + "  ")
            else:
                yield indent + self.instruction(step)

    def instruction(self, x: Instruction) -> str:
        head = f"{_shown(x.pipe)}: {mnemonic(x)}"
        if isinstance(x, Signal):
            other = f"from {_shown(x.flag.source)}" if x.waits else f"for {_shown(x.flag.target)}"
            return f"{head} flag {x.flag.number} {other}"
        text = f"{head} [{', '.join(map(self._number, x.shape))}] {self._operand(x.target)} <- "
        if isinstance(x, Multiply):
            adding = f", added if {self._number(x.earlier.start)} > 0" * bool(x.earlier.start.terms)
            return f"{text}{self._operand(x.left)}, {self._operand(x.right)}{adding}"
        if isinstance(x, Compute):
            return text + ", ".join(map(self._operand, x.sources)) + f" along {list(x.folds)}" * bool(x.folds)
        text += self._operand(x.source) + (f" indexed by {self._operand(x.index)}" if x.index else "")
        if x.bounds:
            text += f" where {' and '.join(f'{self._operand(b)} >= 0' for b in x.bounds)}"
            text += f", else {0 if x.fill is None else x.fill.value}" * (not x.keeps)
        return text + f", joined by {x.combiner}" * bool(x.combiner)

    def _operand(self, x: Operand) -> str:
        if isinstance(x, Const):
            return str(x.value)
        if isinstance(x, Ramp):
            return f"({self._number(x.start)} : {', '.join(map(str, x.steps))})"
        if isinstance(x, Matrix):
            start = f" at {self._number(x.offset)} B" * (x.offset != Affine())
            at = f"[{', '.join(map(self._operand, x.places))}]" * bool(x.places)
            shape, block = ("x".join(map(str, sides)) for sides in (x.shape, x.block))
            return f"{x.buffer.name}.{_short(x.dtype)}<{shape} in {block}{start}>{at}"
        steps = " : " * bool(x.strides) + ", ".join(map(str, x.strides))
        return f"{x.buffer.name}.{_short(x.dtype)}[{self._number(x.offset)}{steps}]"

    def _number(self, value: Affine) -> str:
        return value.text(self._atom).replace("- 1*", "- ")

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Quotient):
            inner = self._number(atom.numerator)
            return f"({inner if inner.isidentifier() else f'({inner})'} // {atom.divisor})"
        assert isinstance(atom, Iter)
        return self.code.names[atom]

"""Expressions as formulas, in which a tensor is zero outside its shape."""

import re
from collections.abc import Sequence

from akgpy.ir.affine import Affine, Atom, Iter, Quotient
from akgpy.rewrite.derivation.stages import EARLIER, Expression, Stage, copy_of

_KEPT, _SUMMED = "abcdefghijklmn", "pqrstuvwxyz"
RESULT = "out"


def formulas(expression: Expression, operands: Sequence[str]) -> str:
    """A line for each stage."""
    stages = list(expression.stages)
    if stages[-1] == copy_of(stages[-2].shape):
        stages.pop()
    names = ["", *(f"T{k}" for k in range(1, len(stages))), RESULT]
    return "\n".join(formula(stage, names[k + 1], names[k], operands) for k, stage in enumerate(stages))


def formula(stage: Stage, name: str, earlier: str, operands: Sequence[str]) -> str:
    letters = _letters(stage.kept, _KEPT) | _letters(stage.summed, _SUMMED)

    def atom_text(atom: Atom) -> str:
        if isinstance(atom, Quotient):
            inner = text(atom.numerator)
            return f"({inner if inner.isalnum() else f'({inner})'}//{atom.divisor})"
        assert isinstance(atom, Iter)
        return letters[atom]

    def text(value: Affine) -> str:
        for atom, k in value.terms:
            if isinstance(atom, Quotient) and k == -atom.divisor and value == atom.numerator % atom.divisor:
                return atom_text(atom)[1:-1].replace(f"//{atom.divisor}", f"%{atom.divisor}")
        whole = re.sub(r"(?<![\d])1\*", "", value.text(atom_text)).replace(" ", "")
        return whole[1:-1] if len(value.terms) == 1 and whole[0] + whole[-1] == "()" else whole

    def ranges(axes: Sequence[Iter]) -> str:
        return ", ".join(f"{letters[axis]}<{axis.extent}" for axis in axes)

    reads = (
        f"{earlier if f.source == EARLIER else operands[f.source]}[{', '.join(map(text, f.at))}]"
        for f in stage.factors
    )
    over = f"sum({ranges(stage.summed)}) " if stage.extents else ""
    where = " if " + " and ".join(f"{text(c)} >= 0" for c in stage.where) if stage.where else ""
    return f"{name}[{ranges(stage.kept)}] = {over}{' * '.join(reads)}{where}"


def _letters(axes: Sequence[Iter], alphabet: str) -> dict[Iter, str]:
    count = len(alphabet)
    return {axis: alphabet[k % count] + (str(k // count) if k >= count else "") for k, axis in enumerate(axes)}

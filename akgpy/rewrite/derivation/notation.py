"""Expressions as formulas, in which a tensor is zero outside its shape."""

from collections.abc import Iterator, Mapping, Sequence

from akgpy.ir.affine import Affine, Iter, Quotient, affine
from akgpy.rewrite.derivation.stages import EARLIER, Expression, Factor, Stage, copy_of

_KEPT, _SUMMED = "abcdefghijklmn", "pqrstuvwxyz"
_LONGEST_REMAINDER = 1024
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

    def ranges(axes: Sequence[Iter]) -> str:
        return ", ".join(f"{letters[axis]}<{axis.extent}" for axis in axes)

    def read(factor: Factor) -> str:
        source = earlier if factor.source == EARLIER else operands[factor.source]
        return f"{source}[{', '.join(_text(at, letters) for at in factor.at)}]"

    over = f"sum({ranges(stage.summed)}) " if stage.extents else ""
    where = " if " + " and ".join(f"{_text(c, letters)} >= 0" for c in stage.where) if stage.where else ""
    return f"{name}[{ranges(stage.kept)}] = {over}{' * '.join(map(read, stage.factors))}{where}"


def _text(value: Affine, letters: Mapping[Iter, str]) -> str:
    """Remainders are written as such, and what is subtracted comes last."""

    def grouped(inner: Affine) -> str:
        return text if (text := _text(inner, letters)).isalnum() else f"({text})"

    remainders = []
    for atom, k in reversed(value.terms):
        for whole, divisor in _remainders(value, atom) if isinstance(atom, Quotient) else ():
            value -= whole % divisor * (k // -divisor)
            remainders.append((k // -divisor, f"{grouped(whole)}%{divisor}"))
            break
    parts = []
    for atom, k in value.terms:
        assert isinstance(atom, Iter | Quotient)
        parts.append(
            (k, letters[atom] if isinstance(atom, Iter) else f"{grouped(atom.numerator)}//{atom.divisor}")
        )
    words = [
        (k < 0, word if abs(k) == 1 else f"{abs(k)}*{word if word.isalnum() else f'({word})'}")
        for k, word in parts + remainders
    ]
    words += [(value.constant < 0, str(abs(value.constant)))] * (bool(value.constant) or not words)
    words.sort(key=lambda word: word[0])
    words[:0] = [(False, "0")] * (words[0][0] and not words[0][1].isalnum())  # -a//2 would be (-a)//2
    return "".join(("-" if is_negative else "+") + word for is_negative, word in words).removeprefix("+")


def _remainders(value: Affine, quotient: Quotient) -> Iterator[tuple[Affine, int]]:
    """Each ``(x, n)`` for which ``value`` holds a multiple of ``x % n``, with the quotient as ``x // n``."""
    k, numerator, divisor = value.coefficient(quotient), quotient.numerator, quotient.divisor
    for n in (n for n in range(2, min(abs(k), divisor, _LONGEST_REMAINDER) + 1) if k % n == divisor % n == 0):
        whole = numerator // (divisor // n)
        is_held = all(value.coefficient(atom) * n == -j * k for atom, j in whole.terms)
        if is_held and whole // n == affine(quotient):
            yield whole, n


def _letters(axes: Sequence[Iter], alphabet: str) -> dict[Iter, str]:
    count = len(alphabet)
    return {axis: alphabet[k % count] + (str(k // count) if k >= count else "") for k, axis in enumerate(axes)}

"""The IR's affine expressions in isl's notation."""

from collections.abc import Iterable

from akgpy.ir.affine import Affine, Atom, Clamped, Iter, Loaded, Parameter, Quotient, Symbol


class Notation:
    """Writes affine expressions. A loaded subscript, parameter or symbol may have any value of its range."""

    def __init__(self, *, names_parameters: bool = False) -> None:
        """With ``names_parameters``, the caller declares them."""
        self._names_parameters = names_parameters
        self._unknown: dict[Loaded | Parameter | Symbol, str] = {}

    def __call__(self, value: Affine) -> str:
        return value.text(self._atom)

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Quotient):
            return f"floor(({self(atom.numerator)})/{atom.divisor})"
        if isinstance(atom, Clamped):
            return f"min(max({self(atom.value)}, 0), {atom.extent - 1})"
        if isinstance(atom, Parameter) and self._names_parameters:
            return str(atom)
        if isinstance(atom, Loaded | Parameter | Symbol):
            return self._unknown.setdefault(atom, f"u{len(self._unknown)}")
        return str(atom)

    def point(self, axes: Iterable[Iter | Parameter]) -> str:
        return f"[{', '.join(map(str, axes))}]"

    def where(self, axes: Iterable[Iter | Parameter], *conditions: str) -> str:
        """The constraints of a box and the conditions. Call it after writing all expressions."""
        ranges = [f"0 <= {axis} < {axis.extent}" for axis in axes]
        ranges += [f"0 <= {name} < {atom.extent}" for atom, name in self._unknown.items()]
        text = " and ".join([*ranges, *conditions]) or "true"
        return f"exists ({', '.join(self._unknown.values())}: {text})" if self._unknown else text

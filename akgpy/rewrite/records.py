"""What the algebraic passes did, as ``explain`` shows it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from akgpy.ir import walk
from akgpy.ir.graph import Compute, Scatter, Tensor
from akgpy.ir.printing import definition_text

_MOST_FORMULAS = 24


@dataclass(frozen=True, slots=True)
class Step:
    rule: str
    result: str  # formulas, one to a line
    seconds: float | None = None  # predicted for this form, if it was priced


@dataclass(frozen=True, slots=True)
class Derivation:
    """A part of the graph that gave way to a cheaper one."""

    origin: str  # the user's name for the operator
    start: str  # formulas, one to a line
    steps: tuple[Step, ...]
    before: float  # predicted seconds of the part, with as much around it as was priced
    after: float


@dataclass(frozen=True, slots=True)
class Effort:
    """How far one search went."""

    method: str
    states: int  # e-nodes, or expressions
    depth: int
    stopped_by: Literal["seconds", "nodes", "depth"] | None  # None: nothing was left to try
    remark: str = ""


Finding = Derivation | Effort


class Names:
    """Names tensors in the formulas of one derivation: inputs as the user does, and the others by number."""

    def __init__(self) -> None:
        self._names: dict[Tensor, str] = {}

    def __call__(self, tensor: Tensor) -> str:
        if tensor not in self._names:
            is_named = tensor.definition is None and tensor.origin and tensor.origin not in self._names.values()
            self._names[tensor] = tensor.origin if is_named else f"T{len(self._names)}"
        return self._names[tensor]

    def equate(self, new: Tensor, old: Tensor) -> None:
        self._names[new] = self(old)

    def formulas(self, results: Sequence[Tensor], sources: Collection[Tensor]) -> str:
        """A line for each tensor between the two."""
        return self.lines([(tensor, tensor) for tensor in between(results, sources)])

    def lines(self, definitions: Sequence[tuple[Tensor, Tensor]]) -> str:
        """Of each pair, the first gives the name and the second the formula."""
        shown = [pair for pair in definitions if isinstance(pair[1].definition, Compute | Scatter)]
        lines = []
        for target, tensor in shown[:_MOST_FORMULAS]:
            text = definition_text(tensor, self)
            lines.append(f"{self(target)}[{', '.join(f'{i} < {i.extent}' for i in tensor.axes)}] = {text}")
        return "\n".join(lines + [f"and {len(shown) - len(lines)} more"] * (len(shown) > len(lines)))


def between(results: Sequence[Tensor], sources: Collection[Tensor]) -> list[Tensor]:
    """The tensors that ``results`` need, back to ``sources`` and without those, each after its operands."""
    order = walk.postorder(results, lambda tensor: () if tensor in sources else tensor.operands)
    return [tensor for tensor in order if tensor not in sources]

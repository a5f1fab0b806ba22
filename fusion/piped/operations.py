"""What a core does with each tile of a nest, whatever its size."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from akgpy.ir.affine import Affine
from akgpy.ir.dtypes import DType
from akgpy.ir.expr import Const
from akgpy.ir.graph import Tensor
from akgpy.ir.statements import Statement
from akgpy.tiling.footprints import Operand


@dataclass(frozen=True, eq=False)
class Value:
    """A tile of elements in the scratchpad. One that a copy fills or empties ``is_staged``."""

    layout: Operand
    dtype: DType
    is_staged: bool = False


class Operation(NamedTuple):
    name: str
    axes: tuple[int, ...]  # the lanes lie along the last
    target: Value
    sources: tuple[Value | Const | Affine, ...]
    folds: frozenset[int] = frozenset()
    carries: bool = False  # it takes a reduction across steps, and is left out where there is only one


@dataclass(frozen=True)
class Transfer:
    """Between a value and ``tensor[address + index]``. A load reads only where all ``bounds`` are 0 or more."""

    value: Value
    tensor: Tensor
    address: Affine
    bounds: tuple[Affine, ...] = ()
    index: Value | None = None
    combiner: str | None = None
    is_ordered: bool = False  # its points may collide
    others: tuple["Transfer", ...] = ()  # loads of further pieces of the same value, each within its bounds

    @property
    def is_store(self) -> bool:
        return self.value.layout.written


class Factor(NamedTuple):
    """Of a matrix unit. Its load is padded with ``fill``."""

    load: Transfer
    padding: tuple[Affine, ...]
    fill: Const | None


Action = Operation | Transfer


@dataclass(frozen=True, eq=False)
class TileProgram:
    """``steps`` run for each step through the reduced axes, between ``before`` and ``after``."""

    before: tuple[Action, ...]
    steps: tuple[Action, ...]
    after: tuple[Action, ...]
    states: Mapping[Statement, tuple[Value, ...]]  # of each reduction, once all that carry it have run
    factors: tuple[Factor, ...] = ()  # left and right; a matrix unit then makes the one state

    @property
    def actions(self) -> tuple[Action, ...]:
        return *self.before, *self.steps, *self.after


def read_by(action: Action) -> list[Value]:
    if isinstance(action, Operation):
        return [source for source in action.sources if isinstance(source, Value)]
    return [*[action.value] * action.is_store, *filter(None, [action.index])]

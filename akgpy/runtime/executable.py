"""Machine code for one graph and one layout of its inputs, ready to call."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from akgpy.ir.dtypes import Array
from akgpy.runtime.arguments import exported


@dataclass(frozen=True, slots=True)
class Needs:
    """What a call must bring besides the inputs and the outputs."""

    constants: tuple[Array, ...]
    kept_bytes: int  # filled by ``setup``, and then the same for all calls with the same constant inputs
    arena_bytes: int
    cores: int
    has_checks: bool
    seconds: float = 0  # predicted


class Demand(NamedTuple):
    """What a graph takes as one program. It is known before there is any code."""

    nbytes: int  # what is kept, and the arena
    seconds: float  # predicted


@dataclass(frozen=True, slots=True)
class Executable:
    main: Callable[..., int]
    setup: Callable[..., int] | None  # there is one if anything is kept
    needs: Needs
    export: Callable[[Array], Any] = exported  # what both take for a read-only array, or one of bfloat16
    counts: Callable[[], Any] = lambda: None  # what a simulator counted in the latest call


def as_bytes(constant: Array) -> Array:
    return np.frombuffer(bytearray(constant.tobytes()), np.uint8)


def loaded(module: Any, needs: Needs) -> Executable:
    """The entry points of one of TVM's modules."""
    return Executable(module["main"], module["setup"] if needs.kept_bytes else None, needs)

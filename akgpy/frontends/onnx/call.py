"""What a rule sees of one node: its operands, its attributes, and the values that decide shapes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.onnx.folding import Folder
from akgpy.frontends.onnx.nodes import Body, Node, Schema, Value
from akgpy.ir import dtypes
from akgpy.ir.dtypes import Array, DType
from akgpy.ir.graph import Tensor
from akgpy.ops.movement import checked_axis

#: A list holds several results.
Rule = Callable[["Call"], Value | list[Value] | list[Tensor]]

MAX_LISTED = 2**16  # numbers in a list of extents, axes or sizes
MAX_STEPS = 1024  # of a loop, since each is written out


def steps(count: int) -> range:
    if count > MAX_STEPS:
        raise AkgError(f"it takes {count} steps, and each is written out; the limit is {MAX_STEPS}")
    return range(count)


def converted(x: Tensor, dtype: DType) -> Tensor:
    """Unlike ``ops.cast``, it does not round a half float that has the dtype already."""
    return x if x.dtype == dtype else ops.cast(x, dtype)


def widened(x: Tensor) -> Tensor:
    """Half floats as float32, so that sums do not overflow and attributes keep their digits."""
    return ops.cast(x, dtypes.FLOAT32) if dtypes.is_half(x.dtype) else x


@dataclass(frozen=True, slots=True)
class Call:
    """``call[name]`` is an attribute, its default, or None. The operands' types fit the schema."""

    node: Node
    schema: Schema
    operands: Sequence[Value]
    folder: Folder
    run: Callable[[Body, Sequence[Value]], list[Value]]  # a subgraph, which sees the values around the node

    def __getitem__(self, name: str) -> Any:
        return self.node.attributes.get(name)

    @property
    def x(self) -> Tensor:
        return self.tensor(0)

    @property
    def tensors(self) -> list[Tensor]:
        return [self.tensor(k) for k in range(len(self.operands))]

    def tensor(self, k: int, *, least_rank: int = 0, shape: Sequence[int | None] | None = None) -> Tensor:
        """Operand ``k``. In ``shape``, None stands for any extent."""
        x = self.operands[k] if k < len(self.operands) else None
        name = f"its input {self.schema.inputs[min(k, len(self.schema.inputs) - 1)].name}"
        if not isinstance(x, Tensor):
            raise AkgError(f"{name} must be a tensor")
        if x.ndim < least_rank:
            raise AkgError(f"{name} has the shape {list(x.shape)}, but needs at least {least_rank} axes")
        if shape is not None and (
            x.ndim != len(shape) or any(n not in (None, have) for n, have in zip(shape, x.shape, strict=True))
        ):
            wanted = ", ".join("any" if n is None else str(n) for n in shape)
            raise AkgError(f"{name} has the shape {list(x.shape)}, not [{wanted}]")
        return x

    def optional(self, k: int, *, shape: Sequence[int | None] | None = None) -> Tensor | None:
        return self.tensor(k, shape=shape) if k < len(self.operands) and self.operands[k] is not None else None

    def scalar(self, k: int) -> Tensor | None:
        """An optional operand of one element, without its axes."""
        x = self.optional(k)
        return x and (ops.reshape(x, ()) if x.size == 1 else self.tensor(k, shape=()))

    def wants(self, k: int) -> bool:
        """Whether the node names its output ``k``."""
        return k < len(self.node.outputs) and bool(self.node.outputs[k])

    def axis(self, rank: int) -> int:
        return checked_axis(self["axis"], rank)

    def choice(self, name: str, choices: Collection[Any]) -> Any:
        if self[name] not in choices:
            raise AkgError(f"its {name} is {self[name]!r}; use one of {', '.join(map(str, choices))}")
        return self[name]

    def values(self, name: str) -> Array | None:
        """The input of that name, which must be known now, or in older versions the attribute."""
        if name in self.schema.attributes:
            return None if self[name] is None else np.array(self[name])
        x = next((self.optional(k) for k, formal in enumerate(self.schema.inputs) if formal.name == name), None)
        if x is not None and x.size > MAX_LISTED:
            raise AkgError(f"its {name} has {x.size} numbers; the limit is {MAX_LISTED}")
        return None if x is None else self.folder.value(x, f"its {name}")

    def numbers(self, name: str, default: Sequence[Any] = (), *, count: int | None = None) -> list[Any]:
        values = self.values(name)
        found = list(default) if values is None else values.ravel().tolist()
        if count is not None and len(found) != count:
            raise AkgError(f"its {name} must have {count} numbers, not {len(found)}")
        return found

    def number(self, name: str, default: Any = None) -> Any:
        return self.numbers(name, [default], count=1)[0]

"""One call of a Relax operator, as its rule sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.ir.dtypes import DType
from akgpy.ir.graph import Shape, Tensor


@dataclass(frozen=True)
class Call:
    attribute: Callable[[str], Any]  # as numbers, strings and lists
    types: Sequence[tuple[Shape, DType]]  # of its results, as Relax has inferred them

    def __getitem__(self, name: str) -> Any:
        return self.attribute(name)

    @property
    def shape(self) -> Shape:
        return self.types[0][0]

    @property
    def dtype(self) -> DType:
        return self.types[0][1]

    def require(self, name: str, *allowed: object) -> Any:
        if (value := self[name]) not in allowed:
            raise AkgError(f"{name}={value!r} is not supported")
        return value

    def converted(self, x: Tensor) -> Tensor:
        """In the result's dtype."""
        return x if x.dtype == self.dtype else ops.cast(x, self.dtype)


#: Takes the call and then its arguments: tensors, numbers, and lists of those.
Rule = Callable[..., Tensor | Sequence[Tensor]]

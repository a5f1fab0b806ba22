"""The inputs of a trace: arrays and run-time scalars, passed or captured."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.tracing import overlap
from akgpy.frontends.tracing.array import Traced, check_array_type
from akgpy.frontends.tracing.rules.shapes import strided
from akgpy.frontends.tracing.script import Path, Script
from akgpy.frontends.tracing.session import current
from akgpy.ir.dtypes import Array
from akgpy.ir.graph import Tensor
from akgpy.runtime.arguments import as_array, is_dask


@dataclass(frozen=True, slots=True)
class Input:
    tensor: Tensor  # what it is before the call: a placeholder, or a snapshot
    traced: Traced
    source: str  # the script's variable
    is_argument: bool
    is_fixed: bool = False  # the array is akgpy's own, and never changes

    @property
    def is_written(self) -> bool:
        return self.traced.tensor is not self.tensor


class Inputs:
    def __init__(self, script: Script, snapshots: bool, spans: Sequence[overlap.Span]) -> None:
        """With ``snapshots``, captured arrays become constants. Arrays in ``spans`` become views."""
        self.all: list[Input] = []
        self.arrays: list[tuple[Array, Path, Traced]] = []  # numbered in the order that they were met
        self._script, self.snapshots, self._spans = script, snapshots, spans
        self._lines: dict[int, Traced] = {}

    def scalar(self, value: Any, path: Path) -> Traced:
        self._script.require_same(f"type({path.variable})", type(value))
        array = np.asarray(value)
        tensor = _placeholder(array, path)
        current().known[tensor] = array
        return self._add(tensor, Traced(tensor, scalar=True, weak=not isinstance(value, np.generic)), path)

    def array(self, value: Any, path: Path) -> Traced:
        script = self._script
        script.require_same(f"type({path.variable})", type(value))
        if isinstance(value, np.ndarray):
            check_array_type(value, f"the argument {path.label}")
        if is_dask(value):
            return self._lazy(value, path)
        if type(value) not in (np.ndarray, np.memmap):
            value = as_array(value, path.label)
            source = f"{script.constant(as_array)}({path.variable}, {path.label!r})"
            path = script.fetch(source, path.label, argument=path.argument)
        name, tensor = path.variable, _placeholder(value, path)
        script.require(f"{name}.shape == {value.shape} and {name}.dtype == {script.constant(value.dtype)}")
        steps = tuple(stride // value.itemsize for stride in value.strides)
        traced = self._view_of_span(value, path, steps)
        if traced is None:
            if not path.argument and self.snapshots:
                with ops.origin(path.label):
                    tensor = current().shared(ops.constant(value))
            elif not path.argument:
                current().known[tensor] = value
            traced = self._add(tensor, Traced(tensor, steps), path)
        traced.is_input = True
        self.arrays.append((value, path, traced))
        return traced

    def _lazy(self, value: Any, path: Path) -> Traced:
        """A Dask array, which has no memory to overlap another's."""
        if self.snapshots and not path.argument:
            raise AkgError(f"{path.label} is a Dask array that the function captures; pass it in, or use jit")
        if any(extent != extent for extent in value.shape):
            raise AkgError(f"the shape of {path.label} is unknown; call its compute_chunk_sizes() first")
        name, tensor = path.variable, _placeholder(value, path)
        self._script.require(
            f"{name}.shape == {tensor.shape} and {name}.dtype == {self._script.constant(value.dtype)}"
        )
        traced = self._add(tensor, Traced(tensor), path)
        traced.is_input = True
        return traced

    def fixed(self, array: Array, path: Path) -> Tensor:
        """An array that nothing can write to. The script has checked its shape and its dtype."""
        if self.snapshots:
            with ops.origin(path.label):
                return ops.constant(array)
        tensor = _placeholder(array, path)
        current().known[tensor] = array
        self.all.append(Input(tensor, Traced(tensor), path.variable, is_argument=False, is_fixed=True))
        return tensor

    def _view_of_span(self, value: Array, path: Path, steps: tuple[int, ...]) -> Traced | None:
        number = len(self.arrays)
        for k, span in enumerate(self._spans):
            if number in span.offsets:
                if k not in self._lines:
                    tensor = ops.placeholder([span.size], value.dtype, path.label)
                    self._lines[k] = self._add(tensor, Traced(tensor), Path(f"span{k}", path.label))
                return strided(self._lines[k], span.offsets[number], value.shape, steps)
        return None

    def _add(self, tensor: Tensor, traced: Traced, path: Path) -> Traced:
        self.all.append(Input(tensor, traced, path.variable, path.argument))
        return traced

    def written(self) -> list[int]:
        """The numbers of the arrays that have been written, in a trace without spans."""
        changed = {id(entry.traced) for entry in self.all if entry.is_written}
        return [k for k, (_, _, traced) in enumerate(self.arrays) if id(traced) in changed]

    def require_layout(self, written: list[int]) -> None:
        """Make the script check what the trace assumed about memory, and fetch the spans."""
        script, names = self._script, [path.variable for _, path, _ in self.arrays]
        if current().strides_matter:
            for array, path, _ in self.arrays:
                script.require(f"{path.variable}.strides == {array.strides}")
        if written and len(names) > 1:
            found = f"{script.constant(overlap.spans)}(({', '.join(names)}), {tuple(written)})"
            script.require(f"{found} == {script.constant(self._spans)}")
        for k, span in enumerate(self._spans):
            member = next(number for number in written if number in span.offsets)
            script.bind(
                f"span{k}",
                f"{script.constant(overlap.flat)}({names[member]}, {span.offsets[member]}, {span.size})",
            )


def _placeholder(array: Array, path: Path) -> Tensor:
    try:
        return ops.placeholder(array.shape, array.dtype, path.label)
    except AkgError as error:
        raise AkgError(f"the argument {path.label}: {error}") from None

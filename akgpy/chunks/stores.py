"""The arrays that chunks read and write a window at a time."""

import mmap
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from akgpy.chunks.route import Box
from akgpy.ir import dtypes
from akgpy.ir.dtypes import Array
from akgpy.runtime.arguments import is_addressable
from akgpy.runtime.gpu.callers import caller_of
from akgpy.runtime.gpu.tensors import device_tensor

Buffer = Callable[[], Array]  # gives dense memory of the window's shape


class Store(ABC):
    @abstractmethod
    def read(self, box: Box, buffer: Buffer) -> Any:
        """The window, as a program takes it without a copy."""

    def release(self) -> None:  # noqa: B027
        """Gives back the memory that the latest windows took."""


class Writable(Store):
    @abstractmethod
    def write(self, box: Box, values: Array) -> None: ...

    def place(self, box: Box) -> Array | None:
        """The window itself, if a program can write straight into it."""
        return None


class InMemory(Writable):
    def __init__(self, array: Array, *, releases: bool = False) -> None:
        self._array, self._mapping = array, shared_mapping(array) if releases else None

    def _window(self, box: Box) -> Array:
        """A complex number is a pair of reals along one more axis."""
        whole: Any = self._array
        if whole.dtype.kind == "c":
            whole = whole[..., None].view(whole.real.dtype)
        window: Array = whole[(*box, ...)]
        return window

    def read(self, box: Box, buffer: Buffer) -> Array:
        if is_dense(window := self._window(box)):
            return window
        (dense := buffer())[...] = window
        return dense

    def place(self, box: Box) -> Array | None:
        return window if is_dense(window := self._window(box)) else None

    def write(self, box: Box, values: Array) -> None:
        self._window(box)[...] = values

    def release(self) -> None:
        """The pages stay in the file and in the system's cache, but are no longer this process's."""
        if self._mapping is not None and hasattr(mmap, "MADV_DONTNEED"):
            self._mapping.madvise(mmap.MADV_DONTNEED)


class InDask(Store):
    def __init__(self, array: Any) -> None:
        self._array = array

    def lazy(self, box: Box) -> Any:
        """The window as a Dask array of one block."""
        if self._array.dtype.kind != "c":
            return self._array[box].rechunk(-1) if box else self._array
        whole = self._array[(*box[:-1], ..., None)].rechunk(-1)
        return whole.view(dtypes.real_part(whole.dtype))[..., box[-1]]

    def read(self, box: Box, buffer: Buffer) -> Array:
        (dense := buffer())[...] = self.lazy(box).compute()
        return dense


class OnDevice(Writable):
    """A tensor of PyTorch's or CuPy's. Results reach it by way of main memory, where the states are."""

    def __init__(self, tensor: Any, name: str) -> None:
        self._tensor, self._name = tensor, name

    def read(self, box: Box, buffer: Buffer) -> Any:
        return self._tensor[(*box, ...)]

    def write(self, box: Box, values: Array) -> None:
        caller = caller_of({self._name: self._tensor})
        with caller.selected(), caller.device.current():
            dense = caller.empty(values.shape, values.dtype)
            caller.device.upload(values, device_tensor(dense, self._name).address, caller.stream())
            self._tensor[(*box, ...)] = dense
            caller.device.wait(caller.stream())


def is_dense(array: Array) -> bool:
    return array.flags.c_contiguous and is_addressable(array, written=False)


def shared_mapping(array: Array) -> mmap.mmap | None:
    """That of an ``np.memmap``, unless it is copy-on-write: then its pages are the only copy of its changes."""
    base: Any = array
    while isinstance(base, np.ndarray) and not isinstance(base.base, mmap.mmap):
        base = base.base
    return (
        base.base
        if isinstance(base, np.memmap) and isinstance(base.base, mmap.mmap) and base.mode != "c"
        else None
    )

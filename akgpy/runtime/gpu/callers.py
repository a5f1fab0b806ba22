"""The library whose tensors a call has. Its current stream runs the kernels, and it lends the memory.

PyTorch and CuPy hand out freed memory again only on the same stream, so a call's temporaries may be dropped
as soon as its kernels are queued.
"""

import contextlib
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from akgpy.errors import AkgError
from akgpy.ir.dtypes import DType
from akgpy.ir.graph import Shape
from akgpy.runtime import allocator
from akgpy.runtime.arguments import cuda_ordinal
from akgpy.runtime.gpu import driver
from akgpy.runtime.gpu.driver import Block, Device

_BYTE = np.dtype(np.uint8)


class Caller(ABC):
    """All but ``selected`` need the device to be selected."""

    def __init__(self, library: Any, device: Device) -> None:
        self.library, self.device = library, device

    @abstractmethod
    def selected(self) -> contextlib.AbstractContextManager[object]: ...
    @abstractmethod
    def stream(self) -> int: ...
    @abstractmethod
    def empty(self, shape: Shape, dtype: DType) -> Any: ...
    @abstractmethod
    def block(self, nbytes: int) -> Block: ...


class _NumPy(Caller):
    def selected(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def stream(self) -> int:
        return 0

    def empty(self, shape: Shape, dtype: DType) -> Any:
        return allocator.empty(shape, dtype)

    def block(self, nbytes: int) -> Block:
        return self.device.block(nbytes)


class _Torch(Caller):
    def selected(self) -> Any:
        return self.library.cuda.device(self.device.ordinal)

    def stream(self) -> int:
        return int(self.library.cuda.current_stream().cuda_stream)

    def empty(self, shape: Shape, dtype: DType) -> Any:
        return self.library.empty(shape, dtype=getattr(self.library, dtype.name), device="cuda")

    def block(self, nbytes: int) -> Block:
        owner = self.empty((nbytes,), _BYTE)
        return Block(owner.data_ptr(), owner)


class _CuPy(Caller):
    def selected(self) -> Any:
        return self.library.cuda.Device(self.device.ordinal)

    def stream(self) -> int:
        return int(self.library.cuda.get_current_stream().ptr)

    def empty(self, shape: Shape, dtype: DType) -> Any:
        return self.library.empty(shape, dtype)

    def block(self, nbytes: int) -> Block:
        owner = self.empty((nbytes,), _BYTE)
        return Block(owner.data.ptr, owner)


_LIBRARIES: dict[str, tuple[str, type[Caller]]] = {"torch": ("Tensor", _Torch), "cupy": ("ndarray", _CuPy)}


def caller_of(arguments: Mapping[str, Any]) -> Caller:
    """For a call's arguments, by their names. Without any tensor on a device, the first device serves."""
    homes = {
        (_library(value, name), ordinal): name
        for name, value in arguments.items()
        if (ordinal := cuda_ordinal(value)) is not None
    }
    if len(homes) > 1:
        places = " and ".join(f"{name} is {library}'s on device {k}" for (library, k), name in homes.items())
        raise AkgError(f"{places}; a call takes the tensors of one library on one device")
    for library, ordinal in homes:
        return _LIBRARIES[library][1](sys.modules[library], driver.device(ordinal))
    return _NumPy(np, driver.device(0))


def _library(value: Any, name: str) -> str:
    for library, (tensor_type, _) in _LIBRARIES.items():
        if isinstance(value, getattr(sys.modules.get(library), tensor_type, ())):
            return library
    raise AkgError(
        f"{name}: a {type(value).__name__} has no stream that akgpy knows; "
        "wrap it with torch.from_dlpack or cupy.from_dlpack, which copy nothing"
    )

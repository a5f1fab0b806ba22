"""Where a DLPack tensor lies on a device."""

import ctypes
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np

from akgpy.errors import AkgError
from akgpy.ir import dtypes
from akgpy.ir.dtypes import Array, DType
from akgpy.ir.graph import Shape, row_major
from akgpy.runtime.arguments import overlapping
from akgpy.schedule.device import ALIGNMENT

_TYPE_NAMES = {0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 5: "complex{}", 6: "bool"}
_NO_WAITING = -1  # as DLPack's stream: the kernels run on the stream of the tensor's own library
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


@dataclass(frozen=True, slots=True)
class DeviceTensor:
    """Two are equal if they are the same memory."""

    address: int
    shape: Shape
    strides: tuple[int, ...]  # in elements
    dtype: DType
    value: Any = field(compare=False, repr=False)

    @property
    def is_usable(self) -> bool:
        """Whether a kernel can work on it where it is."""
        steps = zip(self.strides, row_major(self.shape), self.shape, strict=True)
        is_dense = all(stride == dense or extent == 1 for stride, dense, extent in steps)
        return not math.prod(self.shape) or (is_dense and self.address % ALIGNMENT == 0)


def device_tensor(value: Any, name: str) -> DeviceTensor:
    try:
        capsule = value.__dlpack__(stream=_NO_WAITING)
        found = _DLTensor.from_address(_pointer_in(capsule, b"dltensor"))
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise AkgError(f"{name}: the tensor cannot be shared through DLPack: {error}") from None
    try:
        dtype = dtypes.as_dtype(_TYPE_NAMES[found.code].format(found.bits))
    except (KeyError, AkgError):
        raise AkgError(f"{name}: the dtype {value.dtype} is not supported") from None
    shape = tuple(found.shape[k] for k in range(found.ndim))
    strides = tuple(found.strides[k] for k in range(found.ndim)) if found.strides else row_major(shape)
    return DeviceTensor(found.data + found.byte_offset, shape, strides, dtype, value)


def sharing(tensors: Sequence[DeviceTensor | Array], written: Sequence[int]) -> set[int]:
    """Like ``overlapping``. A device's addresses are apart from the host's, and none is followed here."""
    return overlapping([_outline(x) if isinstance(x, DeviceTensor) else x for x in tensors], written)


def _outline(tensor: DeviceTensor) -> Array:
    if not math.prod(tensor.shape):
        return np.empty(0)
    interface = {
        "version": 3,
        "typestr": f"|V{tensor.dtype.itemsize}",
        "shape": tensor.shape,
        "strides": tuple(stride * tensor.dtype.itemsize for stride in tensor.strides),
        "data": (tensor.address, True),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))

"""Takes in arguments without copying them, and says what is wrong with those that do not fit."""

import sys
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from akgpy.errors import AkgError
from akgpy.ir import dtypes, expr
from akgpy.ir.dtypes import Array, DType
from akgpy.ir.graph import Shape, Tensor

_DLPACK_CPU = 1
_DLPACK_CUDA = (2, 13)  # plain and managed
_OVERLAP_EFFORT: Any = 1000  # NumPy gives up after this many steps; the arrays then count as overlapping


def as_array(value: Any, name: str) -> Array:
    """A NumPy view of a NumPy array or scalar, or of a DLPack tensor in main memory."""
    if isinstance(value, np.ma.MaskedArray):
        raise AkgError(f"{name}: a masked array would lose its mask; pass its .filled(...) instead")
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value)
    if not hasattr(value, "__dlpack__"):
        raise AkgError(f"{name}: expected a NumPy array or a DLPack tensor, not a {type(value).__name__}")
    try:
        if value.__dlpack_device__()[0] != _DLPACK_CPU:
            raise AkgError(
                f"{name}: the tensor is on another device; move it to the CPU, "
                "or pass it to a program that akgpy.compile has made for that device"
            )
        if str(getattr(value, "dtype", "")).endswith("bfloat16"):
            return _bfloat16_view(value)
        return np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise AkgError(f"{name}: the tensor cannot be shared through DLPack: {error}") from None


def is_dask(value: Any) -> bool:
    """Whether it is a Dask array. Nobody has one before its module is imported."""
    return isinstance(value, getattr(sys.modules.get("dask.array"), "Array", ()))


def cuda_ordinal(value: Any) -> int | None:
    """The number of the CUDA device that holds a DLPack tensor; None for any other value."""
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__"):
        return None
    try:
        kind, ordinal = value.__dlpack_device__()
    except (BufferError, RuntimeError, TypeError, ValueError):
        return None  # as_array says what is wrong
    return int(ordinal) if kind in _DLPACK_CUDA else None


def shape_of(value: Any, name: str) -> Shape:
    if isinstance(value, int | float):
        return ()
    return tuple((value if is_dask(value) or cuda_ordinal(value) is not None else as_array(value, name)).shape)


def _bfloat16_view(value: Any) -> Array:
    """NumPy does not import this dtype, so the view is made from the tensor's address."""
    import tvm_ffi

    tensor = tvm_ffi.from_dlpack(value)
    interface = {
        "version": 3,
        "typestr": "=u2",
        "shape": tuple(tensor.shape),
        "strides": tuple(2 * stride for stride in tensor.strides),
        "data": (tensor.data_ptr(), False),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=tensor)).view(dtypes.BFLOAT16)


def accepted(value: Any, wanted: Tensor, name: str, *, written: bool = False) -> Array:
    """``value`` as an array of the wanted shape and dtype. One element may have the shape () or (1,)."""
    if (
        isinstance(value, bool | int | float | complex)
        and not isinstance(value, np.generic)
        and wanted.size == 1
    ):
        try:
            number = expr.as_expr(value, wanted.dtype)
        except AkgError:
            raise AkgError(f"{name}: expected {wanted.dtype}, which cannot hold {value!r}") from None
        assert isinstance(number, expr.Const)
        value = number.value.reshape(())[()]
    array = as_array(value, name)
    require_fit(array.shape, array.dtype, wanted, name)
    if written and (isinstance(value, np.generic) or not array.flags.writeable):
        raise AkgError(f"{name}: the program writes into it, but it is read-only; pass a writable array")
    return array.reshape(wanted.shape)


def require_fit(shape: Shape, dtype: DType, wanted: Tensor, name: str) -> None:
    if shape != wanted.shape and {shape, wanted.shape} != {(), (1,)}:
        raise AkgError(f"{name}: expected the shape {wanted.shape}, not {shape}")
    if dtype.name != wanted.dtype.name:
        raise AkgError(f"{name}: expected the dtype {wanted.dtype}, not {dtype}; convert it with astype")


def is_addressable(array: Array, *, written: bool) -> bool:
    """Whether a kernel can work on the array where it is."""
    if not array.dtype.isnative or any(stride % array.itemsize for stride in array.strides):
        return False
    reach = array.itemsize
    for stride, extent in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if written and extent > 1 and stride < reach:
            return False  # its elements may overlap each other
        reach += stride * (extent - 1)
    return True


def element_strides(array: Array) -> tuple[int, ...]:
    """The strides that code is compiled for. A complex number is a pair of reals along one more axis."""
    part = dtypes.real_part(dtypes.as_dtype(array.dtype)).itemsize
    strides = tuple(stride // part * (n > 1) for stride, n in zip(array.strides, array.shape, strict=True))
    return strides if part == array.itemsize else (*strides, 1)


def overlapping(arrays: Sequence[Array], written: Sequence[int]) -> set[int]:
    """The arrays that share memory with another, where one of the two is ``written``."""
    owners = [array if array.base is None else array.base for array in arrays]
    if len(set(map(id, owners))) == len(arrays) and all(
        type(x) is np.ndarray and x.flags.owndata for x in owners
    ):
        return set()
    found: set[int] = set()
    unfinished: list[tuple[int, int]] = []
    for (start, end), k in sorted((byte_bounds(array), k) for k, array in enumerate(arrays) if array.size):
        unfinished = [(stop, other) for stop, other in unfinished if stop > start]
        for _, other in unfinished:
            if (k in written or other in written) and np.may_share_memory(
                arrays[k], arrays[other], _OVERLAP_EFFORT
            ):
                found |= {k, other}
        unfinished.append((end, k))
    return found


def is_same(a: Array, b: Array) -> bool:
    """Whether two live arrays of one shape are the same memory. Single numbers need only be equal."""
    if a is b:
        return True
    if a.size == 1:
        return a.tobytes() == b.tobytes()
    return a.strides == b.strides and a.dtype == b.dtype and a.ctypes.data == b.ctypes.data


def exported(array: Array) -> Any:
    """What TVM takes for an array that plain DLPack refuses: a read-only one, or one of bfloat16."""
    import tvm_ffi

    plain = array.view(np.uint16) if array.dtype == dtypes.BFLOAT16 else array
    return plain if plain.flags.writeable else tvm_ffi.from_dlpack(plain.__dlpack__(max_version=(1, 0)))

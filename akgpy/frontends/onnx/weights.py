"""The tensors that a model stores, in its own file or in files beside it."""

import math
import os
import stat
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.ir import dtypes
from akgpy.ir.dtypes import Array, DType
from akgpy.ir.graph import Tensor
from akgpy.ops.core import checked_shape

MAX_SPARSE_ELEMENTS = 2**28  # a sparse tensor is held dense

_PLAIN = (
    "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 FLOAT DOUBLE COMPLEX64 COMPLEX128".split()  # noqa: SIM905
)
_DTYPES: dict[int, DType] = {
    **{code: helper.tensor_dtype_to_np_dtype(code) for code in map(TensorProto.DataType.Value, _PLAIN)},
    TensorProto.BFLOAT16: dtypes.BFLOAT16,
}
CODES = {dtype: code for code, dtype in _DTYPES.items()}


def dtype_of(code: int) -> DType:
    if code not in _DTYPES:
        name = TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else code
        raise AkgError(f"the element type {name} is not supported; use one of {', '.join(map(str, CODES))}")
    return _DTYPES[code]


def stored(proto: TensorProto | SparseTensorProto, model_path: str | None) -> Tensor:
    if isinstance(proto, TensorProto):
        return ops.constant(_array(proto, model_path))
    values, places = _array(proto.values, model_path), _array(proto.indices, model_path)
    shape = checked_shape(proto.dims)
    if math.prod(shape) > MAX_SPARSE_ELEMENTS:
        raise AkgError(f"a sparse tensor of shape {shape} has more than {MAX_SPARSE_ELEMENTS} elements")
    dense = np.zeros(shape, values.dtype)
    try:
        dense.reshape(-1)[places if places.ndim == 1 else np.ravel_multi_index(places.T, shape)] = values
    except (IndexError, TypeError, ValueError):
        raise AkgError(f"the indices of a sparse tensor do not fit its values and its shape {shape}") from None
    return ops.constant(dense)


def _array(proto: TensorProto, model_path: str | None) -> Array:
    dtype, shape = dtype_of(proto.data_type), checked_shape(proto.dims)
    nbytes = math.prod(shape) * dtype.itemsize
    if proto.data_location == TensorProto.EXTERNAL:
        raw = _external({entry.key: entry.value for entry in proto.external_data}, nbytes, model_path)
    elif proto.HasField("raw_data"):
        raw = proto.raw_data
    else:
        try:
            return numpy_helper.to_array(proto)
        except (TypeError, ValueError):
            raise AkgError(f"its data are not those of a whole {dtype}{list(shape)}") from None
    if len(raw) != nbytes:
        raise AkgError(f"it holds {len(raw)} bytes, but {dtype}{list(shape)} takes {nbytes}")
    if dtype == dtypes.BOOL:
        return np.frombuffer(raw, np.uint8).astype(dtype).reshape(shape)
    return np.frombuffer(raw, dtype if dtype == dtypes.BFLOAT16 else dtype.newbyteorder("<")).reshape(shape)


def _external(entries: dict[str, str], nbytes: int, model_path: str | None) -> bytes:
    location = entries.get("location", "")
    if model_path is None:
        raise AkgError(f"its data are in the file {location!r}; load them first, or give the model's path")
    try:
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", nbytes))
    except ValueError:
        offset = length = -1
    if offset < 0 or length != nbytes:
        raise AkgError(f"its external data need an offset of 0 or more and the length {nbytes}, not {entries}")
    try:
        path = _beside(Path(model_path), location)
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise AkgError(f"its external data {location!r} are not a plain file")
        if status.st_size < offset + length:
            raise AkgError(
                f"its external data {location!r} have {status.st_size} bytes, but it needs "
                f"{offset + length}; copy that file again"
            )
        with open(path, "rb") as file:
            file.seek(offset)
            return file.read(length)
    except (OSError, TypeError, ValueError) as error:
        raise AkgError(
            f"its external data {location!r} cannot be read: {getattr(error, 'strerror', error)}; "
            "that file belongs beside the model"
        ) from None


def _beside(model: Path, location: str) -> Path:
    """The file that ``location`` names, with links followed.

    A download cache keeps a model and its data as links into one other folder, which is then the model's too.
    """
    folder, real = (Path(os.path.realpath(path)) for path in (model.parent, model.parent / location))
    is_within = real.is_relative_to(folder) or real.parent == Path(os.path.realpath(model)).parent
    if not is_within or Path(location).anchor or ".." in Path(location).parts:
        raise AkgError(f"its external data {location!r} lead out of the model's folder; move them into it")
    return real

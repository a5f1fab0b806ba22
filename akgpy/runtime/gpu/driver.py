"""One CUDA device, through the driver API and in its primary context, which PyTorch and CuPy use too."""

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from akgpy.errors import AkgError
from akgpy.ir.dtypes import Array, as_dtype
from akgpy.runtime.gpu import nvrtc
from akgpy.schedule.device import GridLaunch

_SIMULATE = "to run the program on the CPU, compile it with simulate=True (for akgpy run: --simulate)"


class Block(NamedTuple):
    """Memory on a device, which lasts as long as its owner."""

    address: int
    owner: object


class _Owner:
    """Something that the driver has lent is given back when this dies."""


class Device:
    """Its methods need ``current``. A stream is given by its handle."""

    def __init__(self, api: Any, ordinal: int) -> None:
        self._api, self.ordinal = api, ordinal
        handle = self._call("cuDeviceGet", ordinal)
        self._context = self._call("cuDevicePrimaryCtxRetain", handle)
        major, minor, self.most_shared_bytes = (
            self._call(
                "cuDeviceGetAttribute", getattr(api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{x}"), handle
            )
            for x in (
                "COMPUTE_CAPABILITY_MAJOR",
                "COMPUTE_CAPABILITY_MINOR",
                "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
            )
        )
        self.arch = f"sm_{major}{minor}"

    def __str__(self) -> str:
        return f"CUDA device {self.ordinal}"

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        self._call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            self._api.cuCtxPopCurrent()

    def load(self, cubin: bytes, names: Sequence[str]) -> tuple[dict[str, Any], object]:
        """The functions, and what keeps them loaded."""
        module = self._call("cuModuleLoadData", cubin)
        owner = self._owner("cuModuleUnload", module)
        return {name: self._call("cuModuleGetFunction", module, name.encode()) for name in names}, owner

    def allow_dynamic_bytes(self, function: Any, nbytes: int) -> None:
        attribute = self._api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        self._call("cuFuncSetAttribute", function, attribute, nbytes)

    def launch(self, function: Any, launch: GridLaunch, addresses: tuple[int, ...], stream: int) -> None:
        sizes = launch.blocks, 1, 1, launch.threads, 1, 1, launch.dynamic_bytes
        parameters = addresses, (ctypes.c_void_p,) * len(addresses)
        self._call("cuLaunchKernel", function, *sizes, stream, parameters, 0)

    def block(self, nbytes: int) -> Block:
        """It is safe on any stream, since it is freed only once the device is idle."""
        if not nbytes:
            return Block(0, None)
        address = int(self._call("cuMemAlloc", nbytes))
        return Block(address, self._owner("cuMemFree", address))

    def upload(self, array: Array, address: int, stream: int) -> None:
        """The driver has read pageable memory by the time that it returns, and a fresh copy is pageable."""
        if array.nbytes:
            dense = array.astype(as_dtype(array.dtype), "C")
            self._call("cuMemcpyHtoDAsync", address, dense.ctypes.data, dense.nbytes, stream)

    def download(self, address: int, dense: Array, stream: int) -> None:
        """Waits for the stream."""
        if dense.nbytes:
            self._call("cuMemcpyDtoHAsync", dense.ctypes.data, address, dense.nbytes, stream)
        self.wait(stream)

    def wait(self, stream: int) -> None:
        self._call("cuStreamSynchronize", stream)

    def _owner(self, releaser: str, handle: Any) -> _Owner:
        owner = _Owner()
        weakref.finalize(owner, self._release, releaser, handle).atexit = False
        return owner

    def _release(self, releaser: str, handle: Any) -> None:
        with contextlib.suppress(AkgError), self.current():  # a broken context has nothing to give back
            self._call("cuCtxSynchronize")
            self._call(releaser, handle)

    def _call(self, name: str, *arguments: Any) -> Any:
        status, *results = getattr(self._api, name)(*arguments)
        if status:
            raise AkgError(f"{self}: {name} failed with {status.name}")
        return results[0] if results else None


@functools.cache
def device(ordinal: int) -> Device:
    try:
        api = nvrtc.bindings("driver")
    except AkgError as error:
        raise AkgError(f"no CUDA device can be used, since {error}; or, {_SIMULATE}") from None
    try:
        (status,) = api.cuInit(0)
    except (RuntimeError, OSError):
        raise AkgError(f"there is no CUDA device, since NVIDIA's driver is missing; {_SIMULATE}") from None
    if status:
        raise AkgError(f"there is no CUDA device: the driver reports {status.name}; {_SIMULATE}")
    return Device(api, ordinal)

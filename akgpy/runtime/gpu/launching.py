"""A program's code as it is loaded on one device, and its launches."""

from collections.abc import Sequence

import numpy as np

from akgpy.errors import AkgError, CompilerBugError
from akgpy.ir.graph import Check
from akgpy.runtime.gpu import nvrtc
from akgpy.runtime.gpu.driver import Device
from akgpy.schedule.device import DeviceCode, DeviceKernel

_SHARED_BYTES_UNASKED = 48 * 1024  # what a block may have unless its function's attribute says more
_ADVICE = "compile the graph with this device's own hardware file"


class Loaded:
    """The text is compiled for the device's own architecture, since a cubin runs on no other family."""

    def __init__(self, code: DeviceCode, device: Device, stream: int) -> None:
        self._device = device
        launches = [launch for kernel in code.setup + code.kernels for launch in kernel.launches]
        for launch in launches:
            if (nbytes := launch.static_bytes + launch.dynamic_bytes) > device.most_shared_bytes:
                raise AkgError(
                    f"{launch.function} needs {nbytes:,} bytes of shared memory, and {device} gives a block "
                    f"at most {device.most_shared_bytes:,}; {_ADVICE}"
                )
        self._functions, self._module = device.load(_cubin(code, device), list(code.functions))
        for launch in sorted(
            launches, key=lambda launch: launch.dynamic_bytes
        ):  # the largest has the last word
            if launch.static_bytes + launch.dynamic_bytes > _SHARED_BYTES_UNASKED:
                device.allow_dynamic_bytes(self._functions[launch.function], launch.dynamic_bytes)
        self.constants = [device.block(constant.nbytes) for constant in code.constants]
        for constant, block in zip(code.constants, self.constants, strict=True):
            device.upload(constant, block.address, stream)
        device.wait(stream)  # later calls may be on other streams

    def run(
        self, kernels: Sequence[DeviceKernel], addresses: Sequence[int], stream: int
    ) -> tuple[int, int] | None:
        """Gives the number and the witness of a check that failed. Only a check waits for the stream."""
        for kernel in kernels:
            for launch in kernel.launches:
                if launch.blocks:
                    pointers = tuple(addresses[p.argument] + p.offset for p in launch.pointers)
                    self._device.launch(self._functions[launch.function], launch, pointers, stream)
            for number, place in kernel.checks:
                witness = np.empty((), np.int64)
                self._device.download(addresses[place.argument] + place.offset, witness, stream)
                if witness != Check.PASSED:
                    return number, int(witness)
        return None


def _cubin(code: DeviceCode, device: Device) -> bytes:
    try:
        return nvrtc.compile_text(code.source, device.arch).cubin
    except CompilerBugError as error:
        if _generation(device.arch) >= _generation(code.arch):
            raise
        raise AkgError(
            f"the program is made for {code.arch}, and uses instructions that {device} ({device.arch}) "
            f"lacks; {_ADVICE}"
        ) from error


def _generation(arch: str) -> int:
    return int("".join(filter(str.isdigit, arch)))

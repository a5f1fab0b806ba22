"""A GPU's kernel as users look at it. Nothing is compiled until its usage or its assembly is asked for."""

import functools

from akgpy.runtime.gpu import nvrtc
from akgpy.runtime.gpu.disassembler import disassemble
from akgpy.runtime.program import Kernel
from akgpy.schedule.device import DeviceCode, DeviceKernel
from akgpy.tiling import TilePlan


def cuda_kernel(tiles: TilePlan, code: DeviceCode, kernel: DeviceKernel) -> Kernel:
    binary = functools.cache(lambda: nvrtc.compile_text(code.source_of(kernel), code.arch))
    return Kernel(
        tiles,
        lambda: code.source_of(kernel),
        lambda: disassemble(binary().cubin),
        kernel.launches,
        lambda: tuple(binary().usage[launch.function] for launch in kernel.launches),
    )

"""Wraps small CUDA texts as programs, and runs them on the simulator."""

from importlib.resources import files

import numpy as np
import pytest

from akgpy.runtime.simulator import Simulator
from akgpy.schedule.device import DeviceCode, DeviceKernel, GridLaunch, Pointer

PRELUDE = (files("akgpy.codegen.cuda") / "prelude.cuh").read_text()
C_TYPES = {
    "float32": "float",
    "float64": "double",
    "float16": "ushort",
    "bfloat16": "ushort",
    "uint8": "uchar",
    "uint16": "ushort",
    "int32": "int",
    "uint32": "uint",
    "int64": "int64_t",
}
both_modes = pytest.mark.parametrize("checking", [False, True], ids=["plain", "checking"])


def function(parameters, body, name="kernel"):
    return (
        f'extern "C" __global__ void __launch_bounds__(256) {name}({parameters}) {{\n'
        f"  int t = threadIdx.x, b = blockIdx.x;\n{body}\n}}"
    )


def program(functions, kernels, *, setup=(), arch="sm_80", prelude=PRELUDE):
    return DeviceCode(arch, prelude, functions, tuple(kernels), tuple(setup), (), 0, 0)


def run(
    body, *, checking=True, blocks=1, threads=32, static=0, dynamic=0, arch="sm_80", prelude=PRELUDE, **arrays
):
    """Arrays whose names start with "out" are written. Returns the counts, if it is checking."""
    parameters = ", ".join(f"{C_TYPES[x.dtype.name]}* __restrict__ {name}" for name, x in arrays.items())
    if static:
        body = f"__shared__ alignas(64) uchar shared[{static}]; float* s = (float*)shared;\n{body}"
    if dynamic:
        body = f"extern __shared__ __align__(16) uchar shared[]; float* s = (float*)shared;\n{body}"
    pointers = [Pointer(k, 0, x.nbytes, name.startswith("out")) for k, (name, x) in enumerate(arrays.items())]
    kernel = DeviceKernel((GridLaunch("kernel", blocks, threads, static, dynamic, tuple(pointers)),))
    code = program({"kernel": function(parameters, body)}, [kernel], arch=arch, prelude=prelude)
    simulator = Simulator(code, checking=checking)
    assert simulator.main(*arrays.values()) == 0
    return simulator.counts[0][0] if checking else None


def floats(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def each(expressions, dtype, **arguments):
    """A row for each expression, a column for each thread."""
    count = arguments.get("threads", 32) * arguments.get("blocks", 1)
    out = np.zeros((len(expressions), count), dtype)
    stores = [f"out[{k * count} + i] = {expression};" for k, expression in enumerate(expressions)]
    run("\n".join(["int i = b * blockDim.x + t;", *stores]), out=out, **arguments)
    return out

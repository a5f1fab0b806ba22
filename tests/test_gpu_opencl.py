"""The same kernels through TVM's OpenCL printer and PoCL, which share no code with the simulator."""

import re

import numpy as np
import pytest

import akgpy
import numpy_layers as layers
from akgpy.codegen.cuda.kernels import kernel_text
from akgpy.fusion import fuse
from akgpy.schedule.gpu.program import schedule_grids
from contraction_checks import normal, wide

cl = pytest.importorskip("pyopencl")

BUILT_INS = """
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL FP_CONTRACT OFF
#define __uint_as_float(x) as_float((uint)(x))
#define __float_as_uint(x) as_uint((float)(x))
#define __fmul_rn(a, b) ((a) * (b))
#define __fdiv_rn(a, b) ((a) / (b))
#define fmaf fma
#define sqrtf sqrt
#define akg_max(a, b) ((a) > (b) || isnan(a) ? (a) : (b))
#define akg_commit()
#define akg_wait(pending)
#define __shfl_xor_sync(mask, x, bits) from_lane(lanes, x, get_local_id(0) ^ (bits))
#define __shfl_sync(mask, x, lane) from_lane(lanes, x, get_local_id(0) / 32 * 32 + (lane))
float from_lane(__local float* lanes, float x, int other) {
  lanes[get_local_id(0)] = x;
  barrier(CLK_LOCAL_MEM_FENCE);
  x = lanes[other];
  barrier(CLK_LOCAL_MEM_FENCE);
  return x;
}
void akg_copy(int bytes, __local float* to, __global float* from, bool valid) {
  for (int k = 0; k < bytes / 4; ++k) to[k] = valid ? from[k] : 0.0f;
}
"""


def on_pocl(graph, inputs):
    try:
        context = cl.Context(next(p for p in cl.get_platforms() if "Portable" in p.name).get_devices()[:1])
    except (cl.Error, StopIteration):
        pytest.skip("PoCL is not installed")
    try:
        cl.Program(context, "__kernel void nothing() {}").build(cache_dir=False)
    except cl.Error:
        pytest.skip("PoCL builds no kernel at all here, as on a processor that is newer than its LLVM")
    queue, schedule = cl.CommandQueue(context), schedule_grids(fuse(graph, "a100"))
    outputs = [np.full(t.shape, np.nan, t.dtype) for t in graph.outputs]
    arrays = [*inputs, *outputs, np.zeros(max(1, schedule.arena_bytes), np.uint8)]
    buffers = [cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=x) for x in arrays]
    for kernel, pointers in (launch for group in schedule.groups for launch in group.launches):
        assert not kernel.dynamic_bytes
        text = re.sub(r"akg_copy<(\d+)>\(", r"akg_copy(\1, ", kernel_text(kernel, "work", "opencl"))
        text = re.sub(r"akg_wait<(\d+)>\(", r"akg_wait(\1", text)
        text = text.replace("{", "{ __local float lanes[1024];", 1)
        work = cl.Program(context, BUILT_INS + text).build(cache_dir=False).work
        given = [buffers[p.argument].get_sub_region(p.offset, p.nbytes) for p in pointers]
        work(queue, (kernel.blocks * kernel.threads,), (kernel.threads,), *given)
        queue.finish()
    for k, x in enumerate(outputs):
        cl.enqueue_copy(queue, x, buffers[len(inputs) + k])
    return outputs


CASES = {
    "elementwise": (lambda x, y: x * y + 1, [(333, 77), (77,)]),
    "transpose": (lambda x, y: x.T + y, [(130, 67), (67, 130)]),
    "row sums": (lambda x: x.sum(1), [(37, 1501)]),
    "column sums in two stages": (lambda x: x.sum(0), [(200_003, 12)]),
    "softmax": (layers.softmax, [(19, 777)]),
    "product": (lambda a, b, c: a @ b + c, [(100, 72), (72, 52), (52,)]),
    "transposed product": (lambda a, b: a.T @ b.T, [(45, 67), (33, 45)]),
    "convolution": (lambda x, w: layers.convolve(x, w, 1, 1), [(2, 5, 9, 11), (7, 5, 3, 3)]),
}


@pytest.mark.parametrize("name", CASES)
def test_pocl_gives_the_simulators_bits(name, tmp_path, monkeypatch):
    monkeypatch.setenv("POCL_CACHE_DIR", str(tmp_path))
    function, shapes = CASES[name]
    inputs = normal(*shapes)
    graph = akgpy.trace(function, *inputs)
    (theirs,), (ours,) = on_pocl(graph, inputs), akgpy.compile(graph, hardware="a100", simulate=True)(*inputs)
    np.testing.assert_allclose(theirs, function(*wide(inputs)), rtol=1e-4, atol=1e-3)
    np.testing.assert_array_equal(ours, theirs)

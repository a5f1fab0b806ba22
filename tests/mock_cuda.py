"""Stand-ins for NVIDIA's driver, CuPy and PyTorch, on main memory. The simulator runs their launches.

Work waits in its stream's queue until someone waits for that very stream, so work on a wrong stream gives
wrong numbers. Fresh memory is filled with NaN.
"""

import contextlib
import ctypes
import functools
import re
import shutil
import sys
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from akgpy.runtime.gpu import driver, nvrtc
from akgpy.runtime.simulator import Simulator
from akgpy.schedule.device import DeviceCode, DeviceKernel, GridLaunch, Pointer

if shutil.which("g++") is None:
    pytest.skip("the simulator needs g++", allow_module_level=True)
bindings = pytest.importorskip("cuda.bindings.driver", reason="the cuda extra is not installed")

OK = bindings.CUresult.CUDA_SUCCESS
UNASKED = 48 * 1024


class Gpu:
    def __init__(self):
        self.capability, self.most_shared_bytes = (8, 0), 163 * 1024
        self.blocks, self.queues, self.sources = [], defaultdict(list), {}
        self.stream, self.ordinal, self.seconds = 0, 0, 0.0
        self.launches = []  # the stream and the addresses of each

    def allocate(self, nbytes):
        raw = np.full(nbytes + 256, 0xFF, np.uint8)
        self.blocks.append(raw[-raw.ctypes.data % 256 :][:nbytes])
        return self.blocks[-1]

    def memory(self, address):
        """From there to the end of its block."""
        (found,) = [x[address - x.ctypes.data :] for x in self.blocks if 0 <= address - x.ctypes.data < x.size]
        return found

    def queue(self, stream, work, seconds=1e-6):
        def timed():
            work()
            self.seconds += seconds

        self.queues[stream].append(timed)

    def wait(self, *streams):
        for stream in streams:
            while self.queues[stream]:
                self.queues[stream].pop(0)()

    def compile(self, compile_text, source, arch):
        binary = compile_text(source, arch)
        self.sources[binary.cubin] = source, arch, binary.usage
        return binary

    def function(self, cubin, name):
        source, arch, usage = self.sources[cubin]
        assert arch == "sm_{}{}".format(*self.capability), "a device runs only its own cubins"
        prelude, *texts = re.split(r'(?=extern "C" __global__)', source)
        (text,) = [text for text in texts if re.search(rf"\b{name}\(", text)]
        return SimpleNamespace(
            name=name, texts=(arch, prelude, {name: text}), static=usage[name].static_bytes, allowed=0
        )

    def launch(self, function, blocks, threads, dynamic, addresses, stream):
        assert dynamic <= max(function.allowed, UNASKED - function.static), "too much dynamic shared memory"
        assert all(address % 8 == 0 for address in addresses)
        arrays = [self.memory(address) for address in addresses]
        pointers = tuple(Pointer(k, 0, x.size, True) for k, x in enumerate(arrays))
        kernel = DeviceKernel((GridLaunch(function.name, blocks, threads, function.static, dynamic, pointers),))
        simulator = Simulator(DeviceCode(*function.texts, (kernel,), (), (), 0, 0))
        self.launches.append((stream, addresses))
        self.queue(stream, lambda: simulator.main(*arrays), 1e-5)


class Driver:
    """The functions of cuda.bindings.driver that akgpy calls."""

    CUdevice_attribute, CUfunction_attribute = bindings.CUdevice_attribute, bindings.CUfunction_attribute

    def __init__(self, gpu):
        self.gpu, self.contexts, self.calls, self.failing = gpu, [], [], {}

    def __getattr__(self, name):
        assert hasattr(bindings, name)

        def call(*arguments):
            needs_context = not name.startswith(("cuInit", "cuDevice", "cuCtxPush"))
            assert self.contexts or not needs_context, f"{name} needs a current context"
            self.calls.append((name, *arguments))
            if name in self.failing:
                return getattr(bindings.CUresult, self.failing[name]), *[None] * (name != "cuInit")
            result = self._perform(name, *arguments)
            return (OK,) if result is None else (OK, result)

        return call

    def count(self, name):
        return sum(call[0] == name for call in self.calls)

    def _perform(self, *call):
        gpu, attributes = self.gpu, self.CUdevice_attribute
        match call:
            case ("cuInit", 0) | ("cuMemFree", _) | ("cuModuleUnload", _):
                return None
            case ("cuDeviceGet", same) | ("cuDevicePrimaryCtxRetain", same) | ("cuModuleLoadData", same):
                return same
            case "cuDeviceGetAttribute", attribute, _:
                return {
                    attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: gpu.capability[0],
                    attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: gpu.capability[1],
                    attributes.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: gpu.most_shared_bytes,
                }[attribute]
            case "cuCtxPushCurrent", context:
                self.contexts.append(context)
            case ("cuCtxPopCurrent",):
                return self.contexts.pop()
            case ("cuCtxSynchronize",):
                gpu.wait(*gpu.queues)
            case "cuStreamSynchronize", stream:
                gpu.wait(stream)
            case "cuModuleGetFunction", cubin, name:
                return gpu.function(cubin, name.decode())
            case "cuFuncSetAttribute", function, attribute, nbytes:
                assert attribute.name == "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES"
                function.allowed = nbytes
            case "cuLaunchKernel", function, blocks, 1, 1, threads, 1, 1, dynamic, stream, (addresses, _), 0:
                gpu.launch(function, blocks, threads, dynamic, addresses, stream)
            case "cuMemAlloc", nbytes if nbytes:
                return gpu.allocate(nbytes).ctypes.data
            case "cuMemcpyHtoDAsync", address, source, nbytes, stream:
                staged = np.frombuffer(ctypes.string_at(source, nbytes), np.uint8)
                gpu.queue(stream, lambda: np.copyto(gpu.memory(address)[:nbytes], staged))
            case "cuMemcpyDtoHAsync", target, address, nbytes, stream if gpu.memory(address).size >= nbytes:
                gpu.queue(stream, lambda: ctypes.memmove(target, address, nbytes))
            case _:
                raise AssertionError(f"the driver would refuse {call}")
        return None


class Tensor:
    """What both libraries' tensors have."""

    def __init__(self, gpu, array, ordinal=None):
        self.gpu, self.array, self.ordinal = gpu, array, gpu.ordinal if ordinal is None else ordinal
        self.shape, self.dtype, self.nbytes = array.shape, array.dtype, array.nbytes

    def like(self, array):
        return type(self)(self.gpu, array, self.ordinal)

    def __dlpack_device__(self):
        return 2, self.ordinal

    def __dlpack__(self, *, stream):
        assert self.ordinal == self.gpu.ordinal, "PyTorch exports only from the current device"
        if self.dtype.name != "bfloat16":
            return self.array.__dlpack__()
        capsule = self.array.view(np.uint16).__dlpack__()
        opened = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = opened(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_uint8.from_address(address + 20).value = 4  # the type code, as in dlpack.h
        return capsule

    def __getitem__(self, key):
        return self.like(self.array[key])

    def __setitem__(self, key, other):
        self.gpu.queue(self.gpu.stream, lambda: self.array.__setitem__(key, other.array))

    def get(self):
        self.gpu.wait(self.gpu.stream)
        return self.array.copy()


class CuPyArray(Tensor):
    @property
    def data(self):
        def copy(source, nbytes):
            self.gpu.queue(self.gpu.stream, lambda: ctypes.memmove(ptr, source.ptr, nbytes), nbytes / 5e11)

        return SimpleNamespace(ptr=(ptr := self.array.ctypes.data), copy_from_device_async=copy)

    def fill(self, value):
        self.gpu.queue(self.gpu.stream, lambda: self.array.fill(value))

    def copy(self):
        copy = _empty(type(self), self.gpu, self.shape, self.dtype)
        copy[...] = self
        return copy


class TorchTensor(Tensor):
    def data_ptr(self):
        return self.array.ctypes.data

    def view(self, dtype):
        return self.like(self.array.view(dtype))

    def reshape(self, shape):
        return self.like(self.array.reshape(shape))

    def cpu(self):
        return SimpleNamespace(numpy=self.get)


def _empty(kind, gpu, shape, dtype, device="cuda"):
    block = gpu.allocate(int(np.prod(shape)) * np.dtype(dtype).itemsize)
    return kind(gpu, block.view(dtype).reshape(shape))


def _library(gpu, kind):
    def asarray(array):
        tensor, staged = _empty(kind, gpu, array.shape, array.dtype), array.copy()
        gpu.queue(gpu.stream, lambda: np.copyto(tensor.array, staged))
        return tensor

    return SimpleNamespace(empty=functools.partial(_empty, kind, gpu), asarray=asarray)


@contextlib.contextmanager
def _selected(gpu, ordinal):
    before, gpu.ordinal = gpu.ordinal, ordinal
    try:
        yield
    finally:
        gpu.ordinal = before


def _torch(gpu):
    def matmul(a, b, out=None):
        out = out or torch.empty((*a.shape[:-1], b.shape[-1]), a.dtype)
        gpu.queue(gpu.stream, lambda: np.matmul(a.array, b.array, out.array, dtype="f"), 2e-5)
        return out

    torch = _library(gpu, TorchTensor)
    vars(torch).update(
        {name: np.dtype(name) for name in ("uint8", "int64", "float16", "bfloat16", "float32")},
        Tensor=TorchTensor,
        cuda=SimpleNamespace(
            device=functools.partial(_selected, gpu),
            current_stream=lambda: SimpleNamespace(cuda_stream=gpu.stream),
            is_available=lambda: True,
        ),
        backends=SimpleNamespace(cuda=SimpleNamespace(matmul=SimpleNamespace()), cudnn=SimpleNamespace()),
        nn=SimpleNamespace(functional=None),
        compiler=SimpleNamespace(reset=lambda: None),
        compile=lambda function, fullgraph, dynamic: function,
        from_dlpack=lambda x: TorchTensor(gpu, x.array),
        matmul=matmul,
        set_grad_enabled=lambda _: None,
        set_default_device=lambda _: None,
    )
    return torch


def _cupy(gpu):
    def device(ordinal=None):
        if ordinal is not None:
            return _selected(gpu, ordinal)
        return SimpleNamespace(id=0, compute_capability="80", synchronize=lambda: gpu.wait(*gpu.queues))

    def event():
        made = SimpleNamespace(record=lambda: gpu.queue(0, lambda: setattr(made, "at", gpu.seconds), 0))
        return made

    def compile_program(program, options):
        assert "--ftz=false" in options
        program.cubin = nvrtc.compile_text(program.source, options[0].partition("=")[2]).cubin

    class Kernel:
        max_dynamic_shared_size_bytes = 0

        def __init__(self, path, name):
            self.function = gpu.function(Path(path).read_bytes()[:-1], name)

        def __call__(self, grid, block, arguments, shared_mem):
            self.function.allowed = self.max_dynamic_shared_size_bytes
            gpu.launch(self.function, *grid, *block, shared_mem, [*map(int, arguments)], gpu.stream)

    cupy = _library(gpu, CuPyArray)
    cupy.ndarray = CuPyArray
    cupy.RawModule = lambda path: SimpleNamespace(get_function=functools.partial(Kernel, path))
    cupy.cuda = SimpleNamespace(
        Device=device,
        Event=event,
        get_current_stream=lambda: SimpleNamespace(ptr=gpu.stream),
        get_elapsed_time=lambda start, end: (end.at - start.at) * 1e3,
        runtime=SimpleNamespace(getDeviceProperties=lambda _: {"name": b"Mock GPU"}),
        nvrtc=SimpleNamespace(
            NVRTCError=LookupError,
            createProgram=lambda source, name, headers, names: SimpleNamespace(source=source),
            compileProgram=compile_program,
            getCUBIN=lambda program: program.cubin,
            destroyProgram=lambda _: None,
        ),
    )
    return cupy


@contextlib.contextmanager
def mock_gpu():
    """It has ``driver``, ``cupy`` and ``torch``, which imports find for as long as it lasts."""
    import tvm  # noqa: F401  (it would import the stand-in for PyTorch)

    gpu = Gpu()
    gpu.driver, gpu.cupy, gpu.torch = Driver(gpu), _cupy(gpu), _torch(gpu)
    with pytest.MonkeyPatch.context() as patch:
        real = nvrtc.bindings
        patch.setattr(nvrtc, "bindings", lambda name: gpu.driver if name == "driver" else real(name))
        patch.setattr(nvrtc, "compile_text", functools.partial(gpu.compile, nvrtc.compile_text))
        patch.setattr(driver, "device", functools.cache(driver.device.__wrapped__))
        for name in ("cupy", "torch"):
            patch.setitem(sys.modules, name, getattr(gpu, name))
        yield gpu

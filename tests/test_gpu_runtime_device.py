"""Calls on a CUDA device, with stand-ins for the driver, CuPy and PyTorch."""

import gc

import ml_dtypes
import numpy as np
import pytest

import akgpy
from akgpy import AkgError
from akgpy.runtime.gpu import driver
from akgpy.runtime.gpu.launching import Loaded
from akgpy.schedule.device import DeviceCode, DeviceKernel, GridLaunch, Pointer
from composite_files import kernel, operator, tensor, write
from mock_cuda import Tensor, mock_gpu

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.integers(-9, 9, (2, 6, 8)).astype(np.float32)
TABLE = RANDOM.integers(-9, 9, 8).astype(np.float32)
same = np.testing.assert_array_equal


@pytest.fixture
def gpu():
    with mock_gpu() as made:
        yield made
        assert made.driver.contexts == []


@pytest.fixture(params=["cupy", "torch"])
def put(request, gpu):
    return getattr(gpu, request.param).asarray


def compiled(function, *examples, **options):
    return akgpy.compile(akgpy.trace(function, *examples), hardware="a100", **options)


def scaled(x, y, factor):
    return x * factor + y + TABLE


def step(w, gradient):
    w -= gradient
    return w * 2


def centred(x):
    """A product cannot share a kernel with what reduces its factor, so this needs an arena."""
    return (x - x.max(0)) @ x.T


def test_numpy_arrays_go_there_and_back(gpu):
    program = compiled(scaled, X, Y, 2.0)
    (found,) = program(X, np.asfortranarray(Y).astype(">f4"), 3.0)
    same(found, scaled(X, Y, 3.0))
    out = np.zeros((8, 6), np.float32).T
    assert program(Y, X, 0.5, out=out)[0] is out
    same(out, scaled(Y, X, 0.5))
    assert gpu.driver.count("cuModuleLoadData") == 1


def test_all_memory_is_given_back(gpu):
    program = compiled(scaled, X, Y, 2.0)
    program(X, Y, 2.0)
    del program
    gc.collect()
    assert gpu.driver.count("cuMemFree") == gpu.driver.count("cuMemAlloc") > 0
    assert gpu.driver.count("cuModuleUnload") == 1


def test_tensors_are_used_in_place_on_the_callers_stream(gpu, put):
    program = compiled(scaled, X, Y, 2.0)
    program(put(X), put(Y), 1.0)
    gpu.stream, waits = 7, gpu.driver.count("cuStreamSynchronize")
    x, y = put(X), put(Y)
    (found,) = program(x, y, 3.0)
    stream, addresses = gpu.launches[-1]
    assert stream == 7 and {t.array.ctypes.data for t in (x, y, found)} <= set(addresses)
    assert gpu.driver.count("cuStreamSynchronize") == waits and np.isnan(found.array).all()
    assert type(found) is type(x)
    same(found.get(), scaled(X, Y, 3.0))


def test_the_context_is_that_of_the_tensors_device(gpu, put):
    gpu.ordinal = 1
    x, gpu.ordinal = put(X), 0
    (found,) = compiled(lambda x: x + 1, X)(x)
    assert {call[1] for call in gpu.driver.calls if call[0] == "cuCtxPushCurrent"} == {1}
    assert (found.ordinal, gpu.ordinal) == (1, 0)
    same(found.get(), X + 1)


def test_two_streams_share_no_arena(gpu, put):
    program, results = compiled(centred, X), []
    assert program.peak_bytes > 0
    for gpu.stream, x in ((1, X), (2, Y)):
        results += program(put(x))
    first, second = ({a for stream, found in gpu.launches if stream == s for a in found} for s in (1, 2))
    assert not first & second
    gpu.wait(2, 1)
    same([x.array for x in results], [centred(X), centred(Y)])


def test_strided_and_misaligned_tensors_are_copied(gpu, put):
    gpu.stream = 3
    wide, flat, spare = put(np.repeat(X, 2, 1)), put(np.append(Y[0, :1], Y)), put(np.zeros((6, 9), np.float32))
    gradient = flat.like(flat.array[1:].reshape(6, 8))
    out = spare[:, :8]
    assert compiled(step, X.copy(), Y)(wide[:, ::2], gradient, out=out)[0] is out
    same(wide.get(), np.stack([X - Y, X], -1).reshape(6, 16))
    same(spare.get(), np.pad(2 * (X - Y), [(0, 0), (0, 1)]))
    assert all(address % 16 == 0 for _, addresses in gpu.launches for address in addresses)


def test_an_output_may_be_an_input(gpu, put):
    x = put(X)
    compiled(lambda x: x[::-1, ::-1] + 1, X)(x, out=x)
    same(x.get(), X[::-1, ::-1] + 1)


def test_updates_must_not_overlap_but_may_interleave(gpu, put):
    def both(a, b):
        a += 1
        b *= 2

    program, x = compiled(both, X[:, :4].copy(), Y[:, :4].copy()), put(X)
    with pytest.raises(AkgError, match="a and b share memory"):
        program(x[:, :4], x[:, 2:6])
    program(x[:, :4], x[:, 4:])
    same(x.get(), np.hstack([X[:, :4] + 1, X[:, 4:] * 2]))


def test_a_numpy_array_is_updated_beside_tensors(gpu, put):
    w = X.copy()
    (found,) = compiled(step, w, Y)(w, put(Y))
    same([w, found.get()], [X - Y, 2 * (X - Y)])


def test_bfloat16_and_empty_tensors(gpu, put):
    x, none = X.astype(ml_dtypes.bfloat16), X[:0]
    doubled, still_none = compiled(lambda x, y: (x + x, y + 1), x, none)(put(x), put(none))
    assert (doubled.dtype, still_none.shape) == (x.dtype, (0, 8))
    same(doubled.get().astype(np.float32), 2 * X)


def test_constants_are_prepared_once(gpu, put):
    def function(x, w):
        return x * (w * w).sum(0)

    program, w = compiled(function, X, Y, constants="w"), put(Y)
    program(put(X), w)
    first, gpu.stream = len(gpu.launches), 5
    same(program(put(Y), w)[0].get(), function(Y, Y))
    assert len(gpu.launches) - first < first
    same(program(put(Y), put(X))[0].get(), function(Y, X))

    program = compiled(function, X, Y, constants={"w": Y})
    program(put(Y))
    uploads = gpu.driver.count("cuMemcpyHtoDAsync")
    same(program(put(X))[0].get(), function(X, Y))
    assert gpu.driver.count("cuMemcpyHtoDAsync") == uploads


def test_a_failed_check_writes_nothing(gpu, put):
    index = np.array([5, 0, -1])
    program, out = compiled(lambda x, i: x[i], X, index), put(Y[:3])
    with pytest.raises(AkgError, match="the index 6 is out of range; it must be from -6 to 5"):
        program(put(X), put(index + 1), out=out)
    same(out.get(), Y[:3])
    same(program(put(X), put(index), out=out)[0].get(), X[index])


def test_open_extents_come_from_tensors(gpu, put, tmp_path):
    x, y = tensor("x", [-1, 8]), tensor("y", [-1, 8])
    graph = akgpy.load(write(tmp_path / "k.json", kernel([x], [operator("Neg", [x], y)])))
    same(akgpy.compile(graph, hardware="a100")(put(X[:5]))[0].get(), -X[:5])


def test_bad_tensors_are_named(gpu):
    program, put = compiled(lambda x, y: x + y, X, Y), gpu.cupy.asarray
    elsewhere = put(Y)
    elsewhere.ordinal = 1
    for y, message in [
        (put(Y[:5]), r"argument 1 \(y\): expected the shape \(6, 8\), not \(5, 8\)"),
        (put(Y.astype(np.float16)), r"argument 1 \(y\): expected the dtype float32, not float16"),
        (gpu.torch.asarray(Y), r"\(x\) is cupy's on device 0 and .*\(y\) is torch's on device 0"),
        (elsewhere, r"\(y\) is cupy's on device 1"),
        (Tensor(gpu, Y), r"\(y\): a Tensor has no stream .* torch.from_dlpack"),
    ]:
        with pytest.raises(AkgError, match=message):
            program(put(X), y)
    with pytest.raises(AkgError, match="on another device"):
        compiled(lambda x: x + 1, X, simulate=True)(put(X))


@pytest.mark.parametrize(
    ("function", "status", "message"),
    [
        ("cuInit", "CUDA_ERROR_NO_DEVICE", "no CUDA device.*CUDA_ERROR_NO_DEVICE.*simulate=True"),
        ("cuMemAlloc", "CUDA_ERROR_OUT_OF_MEMORY", "device 0: cuMemAlloc failed with CUDA_ERROR_OUT_OF_MEMORY"),
    ],
)
def test_the_drivers_errors_are_passed_on(gpu, function, status, message):
    gpu.driver.failing[function] = status
    with pytest.raises(AkgError, match=message):
        compiled(lambda x: x + 1, X)(X)


def test_the_text_is_compiled_for_the_device_at_hand(gpu):
    gpu.capability = 9, 0
    same(compiled(lambda x: x + 1, X)(X)[0], X + 1)
    assert [arch for _, arch, _ in gpu.sources.values()] == ["sm_90"]


REVERSE = """extern "C" __global__ void reverse(float* x) {
  extern __shared__ float held[];
  for (int k = threadIdx.x; k < 16384; k += 64) held[k] = x[k];
  __syncthreads();
  for (int k = threadIdx.x; k < 16384; k += 64) x[k] = held[16383 - k];
}"""


def reversal(text=REVERSE):
    launch = GridLaunch("reverse", 1, 64, 0, 2**16, (Pointer(0, 0, 2**16, True),))
    return DeviceCode("sm_80", "", {"reverse": text}, (DeviceKernel((launch,)),), (), (), 0, 0)


def test_much_shared_memory_is_asked_for(gpu):
    code, x = reversal(), gpu.cupy.asarray(np.arange(16384, dtype=np.float32))
    with (device := driver.device(0)).current():
        Loaded(code, device, 0).run(code.kernels, [x.data.ptr], 0)
    same(x.get(), np.arange(16384)[::-1])


def test_a_lesser_device_is_refused(gpu):
    gpu.capability, gpu.most_shared_bytes = (7, 5), 60000
    with (device := driver.device(0)).current():
        with pytest.raises(AkgError, match=r"reverse needs 65,536 bytes .* at most 60,000"):
            Loaded(reversal(), device, 0)
        device.most_shared_bytes = 2**16
        with pytest.raises(AkgError, match=r"made for sm_80.* device 0 \(sm_75\) lacks"):
            Loaded(reversal(REVERSE.replace("__syncthreads()", 'asm("cp.async.commit_group;")')), device, 0)

"""The simulator runs small CUDA texts, finds what is wrong with them, and counts what they cost."""

import dataclasses
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files

import numpy as np
import pytest

from akgpy.errors import AkgError, CompilerBugError
from akgpy.ir.dtypes import BFLOAT16
from akgpy.ir.graph import Check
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


@pytest.fixture
def rng():
    return np.random.default_rng(0)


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


# Built-ins


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@both_modes
def test_float_functions(dtype, checking, rng):
    x, y = rng.uniform(0.1, 4, (2, 32)).astype(dtype)
    f, p = ("f", "f") if dtype == np.float32 else ("", "d")
    exact = {
        f"__{p}add_rn(x[i], y[i])": x + y,
        f"__{p}mul_rn(x[i], y[i])": x * y,
        f"__{p}div_rn(x[i], y[i])": x / y,
        f"__{p}sqrt_rn(x[i])": np.sqrt(x),
        f"__{p}rcp_rn(x[i])": 1 / x,
        "x[i] * y[i] - x[i] * y[i]": 0 * x,
        f"fma{f}(x[i], y[i], -(x[i] * y[i])) != 0": np.ones(32),
        f"fabs{f}(-x[i])": x,
        f"floor{f}(x[i])": np.floor(x),
        f"ceil{f}(x[i])": np.ceil(x),
        f"trunc{f}(-x[i])": np.trunc(-x),
        f"rint{f}(i * 0.5{f})": np.rint(np.arange(32) / 2),
        f"nearbyint{f}(x[i])": np.rint(x),
        f"fmod{f}(x[i], y[i])": np.fmod(x, y),
        f"copysign{f}(x[i], -y[i])": -x,
        "min(x[i], y[i])": np.minimum(x, y),
        "max(x[i], sqrt(-y[i]))": x,
    }
    close = {f"{name}{f}(x[i])": getattr(np, name)(x) for name in ("exp", "log", "log1p", "sin", "tanh")}
    out = each([*exact, *close], dtype, checking=checking, x=x, y=y)
    np.testing.assert_array_equal(out[: len(exact)], [*exact.values()])
    np.testing.assert_allclose(out[len(exact) :], [*close.values()], rtol=4 * np.finfo(dtype).eps)


@both_modes
def test_integers_and_bits(checking, rng):
    n = rng.integers(-(2**31), 2**31, 32).astype(np.int32)
    n[0], x = 0, rng.standard_normal(32).astype(np.float32)
    wide = n.astype(np.int64)
    expected = {
        "__ffs(n[i])": [(v & -v).bit_length() for v in n.tolist()],
        "__popc(n[i])": np.bitwise_count(n.view(np.uint32)),
        "min(n[i], 5)": np.minimum(n, 5),
        "max((uint)n[i], 5u)": np.maximum(n.view(np.uint32), 5),
        "max((int64_t)n[i] << 20, (int64_t)1)": np.maximum(wide << 20, 1),
        "n[i] + 2147483647": n + np.int32(2147483647),
        "__float_as_int(x[i])": x.view(np.int32),
        "__float_as_uint(x[i])": x.view(np.uint32),
        "__double_as_longlong(x[i])": x.astype(np.float64).view(np.int64),
        "__uint_as_float(0x40400000u) + __int_as_float(0x3F800000)": np.full(32, 4),
        "__longlong_as_double(0x4008000000000000)": np.full(32, 3),
    }
    out = each([*expected], np.int64, checking=checking, n=n, x=x)
    np.testing.assert_array_equal(out, [*expected.values()])


@both_modes
def test_shuffles_and_votes(checking, rng):
    x, i = rng.integers(-(2**62), 2**62, 64), np.arange(64)
    first, lane = i & 32, i % 32
    expected = {
        "__shfl_xor_sync(0xFFFFFFFF, x[i], 5)": x[i ^ 5],
        "__shfl_xor_sync(0xFFFFFFFF, (int)x[i], 16, 32)": x.astype(np.int32)[i ^ 16],
        "__shfl_xor_sync(0xFFFFFFFF, (float)i, 1)": i ^ 1,
        "__shfl_sync(0xFFFFFFFF, (double)i, 3)": first + 3,
        "__shfl_sync(0xFFFFFFFF, i, 9, 8)": i // 8 * 8 + 1,
        "__shfl_down_sync(0xFFFFFFFF, i, 2)": np.where(lane < 30, i + 2, i),
        "__shfl_up_sync(0xFFFFFFFF, i, 2)": np.where(lane >= 2, i - 2, i),
        "__ballot_sync(0xFFFFFFFF, x[i] > 0)": np.packbits(x > 0, bitorder="little").view(np.uint32)[i // 32],
    }
    out = each([*expected], np.int64, checking=checking, threads=64, x=x)
    np.testing.assert_array_equal(out, [*expected.values()])


@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
def test_half_floats(arch, rng):
    """Every float16, the ties between them, and the neighbours of those."""
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    size = {"checking": False, "arch": arch, "threads": 256}
    with np.errstate(all="ignore"):
        exact = halves.astype(np.float32)
        ties = np.append((exact[1:] + exact[:-1]) / 2, np.float32(65520))
        anything = rng.integers(0, 2**32, 2**16, dtype=np.uint32).view(np.float32)
        x = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties), anything])
        (widened,) = each(["akg_from_float16(x[i])"], np.float32, blocks=256, x=halves, **size)
        out = each(["akg_to_float16(x[i])", "akg_to_bfloat16(x[i])"], np.uint16, blocks=1280, x=x, **size)
        np.testing.assert_array_equal(widened, exact)
        for bits, dtype in zip(out, (np.float16, BFLOAT16), strict=True):
            np.testing.assert_array_equal(bits, np.where(np.isnan(x), 0x7FFF, x.astype(dtype).view(np.uint16)))


def test_other_scalar_instructions():
    x = np.resize(np.float32([np.nan, 1, -140, 3, -np.inf]), 32)
    out = each(["akg_max(x[i], 2)", "akg_min(2, x[i])", "akg_exp2(x[i])"], np.float32, x=x)
    np.testing.assert_array_equal(out, [np.maximum(x, 2), np.minimum(x, 2), np.where(x < -126, 0, np.exp2(x))])


def test_each_vector_is_one_access(rng):
    sizes = {"char2": 2, "uchar4": 4, "short2": 4, "ushort4": 8, "int2": 8, "uint4": 16, "float2": 8}
    sizes |= {"float4": 16, "longlong2": 16, "ulonglong2": 16, "double2": 16}
    x = rng.integers(0, 100, (len(sizes), 512), dtype=np.uint8)
    out, lines = np.zeros_like(x), []
    for k, name in enumerate(sizes):
        lanes = ", ".join(f"v.{lane}" for lane in "xyzw"[: int(name[-1])])
        lines.append(f"{{ {name} v = (({name}*)(x + {512 * k}))[t];")
        lines.append(f"  (({name}*)(out + {512 * k}))[t] = make_{name}({lanes}); }}")
    counts = run("\n".join(lines), x=x, out=out)
    np.testing.assert_array_equal(out, x * (np.arange(512) < 32 * np.array([*sizes.values()])[:, None]))
    assert counts.global_requests == 2 * len(sizes)
    assert counts.moved_bytes == 64 * sum(sizes.values())
    assert counts.wide_bytes == 64 * 16 * 5


@pytest.mark.parametrize(
    "body",
    [
        "((float4*)out)[t] = ((const float4*)x)[t];",
        "((float4*)out)[t] = t < 99 ? ((float4*)x)[t] : make_float4(0, 0, 0, 0);",
        "float4 v = ((float4*)x)[t]; ((float4*)out)[t] = make_float4(v.x, v.x, v.x, v.x);",
        "alignas(64) float r[8]; *(float4*)(r + 4) = ((float4*)x)[t]; ((float4*)out)[t] = *(float4*)(r + 4);",
    ],
)
def test_no_spelling_splits_a_vector(body):
    counts = run(body, x=floats(128), out=floats(128))
    assert (counts.global_requests, counts.wide_bytes, counts.moved_bytes) == (2, 1024, 1024)


# Tensor cores


@both_modes
def test_ldmatrix_layout(checking, rng):
    x, rows = np.arange(256, dtype=np.uint16).reshape(32, 8), rng.permutation(32).astype(np.int32)
    out = np.zeros((32, 12, 2), np.uint16)
    body = """
        ((uint4*)shared)[t] = ((uint4*)x)[t];
        __syncwarp();
        uint* own = (uint*)out + 12 * t;
        akg_matrices_4(own, shared + 16 * rows[t]);
        akg_matrices_4_transposed(own + 4, shared + 16 * rows[t]);
        akg_matrices_2(own + 8, shared + (t < 16 ? 16 * rows[t] : 9999));
        akg_matrices_2_transposed(own + 10, shared + 16 * rows[t]);"""
    run(body, checking=checking, static=512, x=x, rows=rows, out=out)
    matrices = x[rows].reshape(4, 8, 8)
    loaded = np.concatenate([matrices, matrices.mT, matrices[:2], matrices[:2].mT])
    np.testing.assert_array_equal(out.swapaxes(0, 1).reshape(12, 8, 8), loaded)  # lanes in reading order


def fragments(*quarters):
    """As the PTX manual draws them: a register holds an 8 x 8 matrix, two elements a lane in reading order."""
    return np.stack([quarter.reshape(32, 2) for quarter in quarters], axis=1)


@pytest.mark.parametrize("dtype", [np.dtype(np.float16), BFLOAT16], ids=str)
@both_modes
def test_mma_layout(dtype, checking, rng):
    a, b, c = (rng.integers(-9, 9, shape).astype(np.float32) for shape in ((16, 16), (16, 8), (16, 8)))
    left = fragments(a[:8, :8], a[8:, :8], a[:8, 8:], a[8:, 8:]).astype(dtype)
    right, out = fragments(b[:8].T, b[8:].T).astype(dtype), fragments(c[:8], c[8:])
    body = f"akg_mma_{dtype}(out + 4 * t, (uint*)left + 4 * t, (uint*)right + 2 * t);"
    run(body, checking=checking, left=left, right=right, out=out)
    np.testing.assert_array_equal(out, fragments(*np.split(a @ b + c, 2)))


def matmul(rng, *, row=24, change=("", ""), **options):
    """Each of 2 warps has 16 x 8 results. Two stages each hold 32 x 16 of x and 8 x 16 of y, in padded rows."""
    x, y = (rng.integers(-4, 4, (rows, 64)).astype(np.float16) for rows in (64, 8))
    body = f"""
        int lane = t % 32, warp = t / 32;
        ushort* tiles = (ushort*)shared;
        alignas(64) float sum[4] = {{}};
        alignas(64) uint left[4], right[2];
        for (int k = 0; k < 5; ++k) {{
          ushort* next = tiles + k % 2 * 40 * {row}, * now = tiles + (k + 1) % 2 * 40 * {row};
          if (k < 4) {{
            akg_copy<16>(next + lane * {row} + warp * 8, x + (b * 32 + lane) * 64 + k * 16 + warp * 8, true);
            if (lane < 8)
              akg_copy<16>(next + (32 + lane) * {row} + warp * 8, y + lane * 64 + k * 16 + warp * 8, true);
          }}
          akg_commit();
          if (k == 0) continue;
          akg_wait<1>(); __syncthreads();
          akg_matrices_4(left, now + (warp * 16 + lane % 16) * {row} + lane / 16 * 8);
          akg_matrices_2(right, now + (32 + lane % 8) * {row} + lane / 8 % 2 * 8);
          akg_mma_float16(sum, left, right);
          __syncthreads(); // before the stage is refilled
        }}
        s[t * 2] = 0;
        #pragma unroll
        for (int h = 0; h < 2; ++h)
          *(float2*)(out + (b * 32 + warp * 16 + h * 8) * 8 + lane * 2) = *(float2*)(sum + 2 * h);"""
    assert change[0] in body
    out = np.zeros((64, 8), np.float32)
    counts = run(body.replace(*change), blocks=2, threads=64, dynamic=160 * row, x=x, y=y, out=out, **options)
    return np.array_equal(out, x.astype(np.float32) @ y.T), counts


@both_modes
def test_pipelined_matmul(checking, rng):
    assert matmul(rng, checking=checking)[0]


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (("akg_wait<1>();", ""), r"read of byte \d+ of shared memory .* before thread \d+ has waited"),
        (("akg_wait<1>", "akg_wait<2>"), "has waited for its cp.async"),
        (("akg_commit();", ""), "has waited for its cp.async"),
        (("akg_wait<1>(); __syncthreads();", "__syncthreads(); akg_wait<1>();"), "has waited|race"),
        (("__syncthreads(); // before", "//"), "has waited|race"),
    ],
)
def test_broken_pipeline(change, complaint, rng):
    assert not matmul(rng, change=change, checking=False)[0]
    with pytest.raises(CompilerBugError, match=complaint):
        matmul(rng, change=change)


def test_main_loop_is_counted_apart(rng):
    padded, dense = matmul(rng)[1], matmul(rng, row=16)[1]
    assert (padded.mmas, padded.barriers) == (16, 16)
    assert (padded.main_loop_requests, padded.shared_requests) == (64, 68)
    assert (padded.main_loop_conflicts, padded.bank_conflicts) == (0, 4)
    assert dense.main_loop_conflicts == 16 * (4 + 1 + 4 + 2)  # rows of 32 bytes: two wavefronts for eight


@pytest.mark.parametrize("arch", ["sm_75", "sm_80"])
@pytest.mark.parametrize("size", [4, 16])
def test_invalid_copy_reads_nothing_and_writes_zeros(arch, size):
    n = size // 4
    x, out = floats(20 * n) + 1, floats(32 * n)
    body = f"""
        akg_copy<{size}>(s + {n} * t, x + {n} * t, t < 20);
        akg_commit(); akg_wait<0>();
        for (int k = 0; k < {n}; ++k) out[{n} * t + k] = s[{n} * t + k];"""
    run(body, arch=arch, static=32 * size, x=x, out=out)
    np.testing.assert_array_equal(out, np.pad(x, (0, 12 * n)))


def test_operands_go_by_their_order(rng):
    assert not matmul(rng, prelude=PRELUDE.replace("{%4, %5, %6, %7}", "{%4, %6, %5, %7}"))[0]
    assert not matmul(rng, prelude=PRELUDE.replace('"+f"', '"=f"'))[0]
    with pytest.raises(CompilerBugError, match=r"operands are \[l\],\[r\],n,r"):
        matmul(rng, prelude=PRELUDE.replace("[%0], [%1], 16", "[%1], [%0], 16"))


# What is found

FLIP = "s[t] = x[b * 64 + t]; BARRIER out[b * 64 + t] = s[63 - t];"


@both_modes
def test_barrier(checking):
    x, out = floats(3, 64), floats(3, 64)
    run(
        FLIP.replace("BARRIER", "__syncthreads();"),
        checking=checking,
        blocks=3,
        threads=64,
        static=256,
        x=x,
        out=out,
    )
    np.testing.assert_array_equal(out, x[:, ::-1])


def test_shared_memory_starts_spoilt_in_every_block():
    out = floats(3, 64)
    run(FLIP.replace("BARRIER", ""), checking=False, blocks=3, threads=64, static=256, x=out.copy(), out=out)
    assert np.isnan(out).sum(axis=1).tolist() == [32, 32, 32]


def test_blocks_do_not_ascend():
    out = np.zeros(6, np.int32)
    run("out[1 + b] = out[0]++;", checking=False, blocks=5, threads=1, out=out)
    assert sorted(out[1:]) == [*range(5)] != out[1:].tolist()


FILL = "s[t] = 1; __syncthreads();"
SHUFFLE = "__shfl_xor_sync(0xFFFFFFFF, t, 1);"


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("float v = x[t + 1];", r"kernel, block 1, thread 63: out-of-bounds read of 4 bytes at byte 256 of x"),
        ("float v = x[t - 1];", "thread 0: out-of-bounds read of 4 bytes at byte -4 of x"),
        ("float v = x[(int64_t)1 << 42];", "far from every parameter"),
        ("out[128] = 0;", "out-of-bounds write of 4 bytes at byte 512 of out"),
        ("x[t] = 0;", "of x .* read-only"),
        ("s[t + 1] = 0;", "thread 63: out-of-bounds write of 4 bytes at byte 256 of shared memory"),
        ("float r[4]; r[t] = 0;", "subscript of a local array"),
        ("float4 v = *(float4*)(x + 2);", "misaligned read of 16 bytes at byte 8 of x"),
        ("*(float2*)(s + 1) = make_float2(0, 0);", "misaligned write of 8 bytes at byte 4 of shared"),
        ("alignas(64) float r[8]; *(float4*)(r + 1) = *(float4*)x;", "misaligned write .* local"),
        ("akg_copy<16>(s, x + 64, true);", "out-of-bounds read of 16 bytes at byte 256 of x"),
        ("akg_copy<16>(s, x + 1, true);", "misaligned read of 16 bytes at byte 4 of x"),
        ("akg_copy<16>(s + 64, x, true);", "out-of-bounds cp.async"),
        ("akg_copy<16>(out, x, true);", "out-of-bounds cp.async"),
        ("akg_copy<4>(s + t, x, true); akg_commit(); akg_wait<0>(); if (t % 2) t = s[t - 1];", "race: read"),
        ("uint r[4]; akg_matrices_4(r, s + 1);", "misaligned ldmatrix"),
        ("if (b == 1) s[t] = 1; float v = s[t];", "block 0, thread 0: read of unwritten byte 0 of shared"),
        ("((ushort*)s)[2 * t] = 1; float v = s[t];", "unwritten byte 130 of shared"),
        (FILL + "s[t] = s[63 - t];", r"race: read of byte \d+ of shared memory .* wrote with no barrier"),
        (FILL + "float v = s[0]; if (t == 31) s[0] = v;", "race: write .* thread 32 read"),
        (FILL + f"if (t < 32) {{ float v = s[0]; {SHUFFLE} if (!t) s[0] = v; }}", "race: write .* read"),
        (f"s[t] = 1; {SHUFFLE} float v = s[t ^ 1];", "race: read"),
        (FILL + "s[t] = 2; __syncwarp(); float v = s[t ^ 32];", "race"),
        ("out[b * 64 + t / 2] = 1;", "race: write of byte 320 of out .* thread 32 wrote"),
        ("out[t] = 1;", "block 0, thread 0: race between blocks: write .* thread 0 of block 1 wrote"),
        ("if (b) out[t] = 1; __syncthreads(); float v = out[t];", "between blocks: read"),
        ("float v = out[t]; __syncthreads(); if (!b) out[t] = 1;", "between blocks: write .* block 1 read"),
        ("if (t < 32) __syncthreads();", "divergent __syncthreads: thread 32 has ended"),
        ("if (t % 2) __syncthreads(); else __syncthreads();", "waits at another __syncthreads"),
        (f"if (t != 5) {SHUFFLE}", "divergent shuffle: thread 5 has ended"),
        (f"if (t % 2) __syncwarp(); else {SHUFFLE}", "divergent shuffle: thread 33 waits at __syncwarp"),
        ("__syncwarp(0xFFFF);", "leaves out lanes"),
    ],
)
def test_fault_is_found(body, complaint):
    with pytest.raises(CompilerBugError, match=complaint):
        run(body, blocks=2, threads=64, static=256, x=floats(64), out=floats(128))


@pytest.mark.parametrize(
    "body",
    [
        "s[t] = 1; __syncwarp(); float v = s[t ^ 1]; __syncwarp(); s[t] = v;",
        "out[b * 64 + t] = 1; __syncthreads(); s[t] = out[b * 64 + 63 - t];",
        "((uchar*)out)[2 * t + b] = 1;",
        "float v = out[0]; if (b) out[1 + t] = v;",
        "static const float table[2] = {1, 2}; const float* at = table; s[t] = at[t % 2];",
    ],
)
def test_sound_kernel_passes(body):
    run(body, blocks=2, threads=64, static=256, out=floats(128))


@both_modes
def test_division_by_zero_does_not_end_the_process(checking):
    with pytest.raises(CompilerBugError, match="thread 3: integer division by zero"):
        run("out[t] = 7 / (t - 3);", checking=checking, out=floats(32))


def test_neighbours_in_the_arena_are_told_apart():
    def simulate(body, second):
        launch = GridLaunch("kernel", 1, 32, 0, 0, (Pointer(0, 0, 128, False), Pointer(0, second, 128, True)))
        code = program({"kernel": function("float* p, float* q", body)}, [DeviceKernel((launch,))])
        Simulator(code, checking=True).main(arena := floats(64))
        return arena

    with pytest.raises(CompilerBugError, match="out-of-bounds read of 4 bytes at byte 128 of p"):
        simulate("q[t] = p[t + 1];", 128)
    with pytest.raises(CompilerBugError, match="race"):
        simulate("q[t] = p[31 - t];", 0)
    np.testing.assert_array_equal(simulate("q[t] = 1; q[t] += p[t];", 0)[:32], 2)


# What is counted


@pytest.mark.parametrize(
    ("body", "requests", "per_request", "per_block"),
    [
        ("v = x[t];", 1, (128, 4), (128, 4)),
        ("v = x[t + 1];", 1, (128, 5), (128, 5)),
        ("v = x[0];", 1, (4, 1), (4, 1)),
        ("v = x[t]; v = x[t];", 2, (256, 8), (128, 4)),
        ("for (int k = 0; k < 8; ++k) v = x[8 * t + k];", 8, (1024, 256), (1024, 32)),
        ("for (int k = 0; k < 2; ++k) if (k || t % 2) v = x[32 * k + t];", 2, (192, 8), (192, 8)),
        ("while (t < 96) { v = x[t]; t += 32; }", 3, (384, 12), (384, 12)),
        ("if (t % 2) v = x[t]; else v = x[t];", 2, (128, 8), (128, 4)),
    ],
)
def test_sectors(body, requests, per_request, per_block):
    counts = run(f"float v; {body}", blocks=3, x=floats(256))
    assert counts.global_requests == 3 * requests
    assert (counts.used_bytes / 3, counts.sectors / 3) == per_request
    assert (counts.block_used_bytes / 3, counts.block_sectors / 3) == per_block
    assert counts.sector_use == per_request[0] / per_request[1] / 32


@pytest.mark.parametrize(
    ("element", "subscript", "conflicts"),
    [
        ("float", "t", 0),
        ("float", "0", 0),
        ("float", "2 * t", 1),
        ("float", "32 * t", 31),
        ("float", "33 * t", 0),
        ("ushort", "t", 0),
        ("float2", "t", 0),
        ("float2", "2 * t", 2),
        ("float4", "t", 0),
        ("float4", "8 * t", 28),
        ("float4", "9 * t", 0),
    ],
)
def test_bank_conflicts(element, subscript, conflicts):
    body = f"""
        for (int k = 0; k < 40; ++k) s[32 * k + t] = 0;
        __syncthreads();
        {element} v = (({element}*)shared)[{subscript}];"""
    counts = run(body, static=5120)
    assert (counts.shared_requests, counts.bank_conflicts, counts.barriers) == (41, conflicts, 1)
    assert counts.main_loop_requests == 0


# Programs


def increments(*, checks=()):
    """Arguments: x, out and the arena. Two kernels each add 1."""
    x, out, middle = Pointer(0, 0, 256, False), Pointer(1, 0, 256, True), Pointer(2, 16, 256, True)
    first, second = (GridLaunch("add", 1, 32, 0, 0, pointers) for pointers in ((x, middle), (middle, out)))
    text = function("int64_t* p, int64_t* q", "q[t] = p[t] + 1;", "add")
    kernels = [DeviceKernel((first,), checks), DeviceKernel((second,))]
    return program({"add": text}, kernels, setup=kernels[:1])


@both_modes
def test_main_and_setup_on_misaligned_arrays(checking):
    x, out, arena = (np.zeros(40, np.int64)[1:] for _ in range(3))
    x[:] = range(39)
    x.flags.writeable = False
    simulator = Simulator(increments(), checking=checking)
    assert simulator.setup(x, out, arena) == 0
    assert arena[2:34].tolist() == [*range(1, 33)] and not out.any()
    assert simulator.main(x, out, arena) == 0
    assert out[:32].tolist() == [*range(2, 34)]
    assert [len(launches) for launches in simulator.counts] == ([1, 1] if checking else [])


@both_modes
def test_failed_check_stops_the_program(checking):
    checks = ((0, Pointer(2, 16, 8, True)), (4, Pointer(2, 24, 8, True)))
    simulator = Simulator(increments(checks=checks), checking=checking)
    x, out, arena = np.full(32, 2**63 - 1), np.zeros(32, np.int64), np.zeros(34, np.int64)
    x[1] = 76
    assert (simulator.main(x, out, arena), arena[0], out.any()) == (5, 77, False)
    x[1] = x[0]
    assert (simulator.main(x, out, arena), out[0]) == (0, Check.PASSED + 1)


def test_threads_may_share_a_simulator():
    simulator = Simulator(increments(), checking=True)

    def call(k):
        simulator.main(np.full(32, k), out := np.zeros(32, np.int64), np.zeros(34, np.int64))
        return out[31]

    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(call, range(100))] == [*range(2, 102)]


@pytest.mark.parametrize(
    ("body", "options", "complaint"),
    [
        ('asm("bar.sync 0;");', {}, "does not know the PTX opcode bar.sync"),
        ("\nmissing();", {}, r"kernel:4:.*missing"),
        ("", {"threads": 512}, "1 to 256 threads, not 512"),
        ("", {"blocks": 0}, "0 blocks"),
        ("__shared__ float tile[4];", {}, "declares 16 bytes of shared memory, and the launch record 0"),
        ("__shared__ float tile[4];", {"static": 16}, "only one static array"),
    ],
)
def test_bad_text_or_record(body, options, complaint):
    with pytest.raises(CompilerBugError, match=complaint):
        run(body, **options)


def test_pointer_beyond_its_argument():
    with pytest.raises(CompilerBugError, match="does not lie within its argument of 256 bytes"):
        Simulator(increments()).main(*np.zeros((3, 32), np.int64))


def test_missing_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(AkgError, match=r"needs g\+\+"):
        Simulator(increments())


def test_cache(monkeypatch, tmp_path):
    def works(code):
        Simulator(code).main(np.zeros(32, np.int64), out := np.zeros(32, np.int64), np.zeros(34, np.int64))
        return (out == 2).all()

    assert works(increments())
    monkeypatch.setenv("AKGPY_CACHE_DIR", str(tmp_path))
    assert works(increments())
    (entry,) = tmp_path.iterdir()
    image, inode = entry.read_bytes(), entry.stat().st_ino
    assert works(increments()) and entry.stat().st_ino == inode

    entry.unlink()
    entry.write_bytes(image[:2000])
    assert works(increments()) and entry.stat().st_size == len(image)

    monkeypatch.setenv("AKGPY_CACHE_DIR", str(entry / "not a folder"))
    assert works(dataclasses.replace(increments(), arch="sm_90"))


def test_processes_fill_one_cache_at_once(tmp_path):
    script = "from test_simulator import *; run('out[t] = 5;', out=(out := floats(32))); assert out[9] == 5"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "AKGPY_CACHE_DIR": str(tmp_path)}
    children = [subprocess.Popen([sys.executable, "-c", script], env=environment) for _ in range(2)]
    assert [child.wait() for child in children] == [0, 0]

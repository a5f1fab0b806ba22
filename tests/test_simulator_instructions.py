"""The simulator gives built-ins, tensor cores and asynchronous copies their meaning."""

import numpy as np
import pytest

from akgpy.errors import CompilerBugError
from akgpy.ir.dtypes import BFLOAT16
from simulator_checks import PRELUDE, both_modes, each, floats, run


@pytest.fixture
def rng():
    return np.random.default_rng(0)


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

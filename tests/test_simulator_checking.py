"""The checking simulator finds what is wrong with small CUDA texts, and counts what they cost."""

import numpy as np
import pytest

from akgpy.errors import CompilerBugError
from akgpy.runtime.simulator import Simulator
from akgpy.schedule.device import DeviceKernel, GridLaunch, Pointer
from simulator_checks import both_modes, floats, function, program, run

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

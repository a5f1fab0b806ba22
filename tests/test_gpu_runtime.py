"""Compiling for a GPU: the options, the simulator behind a program, NVRTC's report, and explanations."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from click.testing import CliRunner

import akgpy
from akgpy import AkgError
from akgpy.cli import main
from akgpy.errors import CompilerBugError
from akgpy.runtime.gpu import disassembler, driver, nvrtc, records
from composite_files import kernel, operator, tensor, write

LAYER_NORM = Path(__file__).parents[1] / "examples" / "bias_layer_norm.json"
X, Y = np.random.default_rng(0).integers(-9, 9, (2, 16, 64)).astype(np.float32)
same = np.testing.assert_array_equal

simulates = pytest.mark.skipif(not shutil.which("g++"), reason="the simulator needs g++")
compiles = pytest.mark.skipif(not importlib.util.find_spec("cuda"), reason="the cuda extra is not installed")


def compiled(function, *examples, hardware="a100", **options):
    return akgpy.compile(akgpy.trace(function, *examples), hardware=hardware, **options)


def add(x, y):
    return x + y


@pytest.fixture
def no_extra(monkeypatch):
    for name in ("nvrtc", "driver"):
        monkeypatch.setitem(sys.modules, f"cuda.bindings.{name}", None)
    monkeypatch.setattr(nvrtc, "_release", nvrtc._release.__wrapped__)
    monkeypatch.setattr(driver, "device", driver.device.__wrapped__)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hardware": "avx2", "simulate": True}, "simulate: .* is a CPU"),
        *(({"simulate": bad}, "simulate must be False, True or 'check'") for bad in ("yes", 1, None, X)),
        ({"simulated": True}, "no option 'simulated'.* simulate,"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(AkgError, match=message):
        compiled(add, X, Y, **options)


@simulates
def test_any_layout_is_taken():
    def step(w, gradient):
        w -= gradient
        return w.sum(1)

    program = compiled(step, X.copy(), Y, simulate=True)
    w, gradient = np.asfortranarray(X), np.append(Y[0, :1], Y)[1:].reshape(Y.shape)
    gradient.flags.writeable = False
    same(program(w, gradient)[0], (X - Y).sum(1))
    same(w, X - Y)
    x = X.astype(ml_dtypes.bfloat16)
    same(compiled(add, x, x, simulate=True)(x, x[::-1])[0].astype(np.float32), X + X[::-1])


@simulates
def test_jit_with_constants_and_checks():
    @akgpy.jit(hardware="a100", simulate=True, constants="table")
    def look_up(table, index):
        return (table - table.max(0))[index] * Y[0]

    for table in (X, Y):
        same(look_up(table, np.array([3, -1])), (table - table.max(0))[[3, -1]] * Y[0])
    with pytest.raises(AkgError, match="the index 16 is out of range"):
        look_up(X, np.array([3, 16]))


@simulates
def test_open_extents(tmp_path):
    x, y = tensor("x", [-1, 64]), tensor("y", [-1, 64])
    graph = akgpy.load(write(tmp_path / "k.json", kernel([x], [operator("Neg", [x], y)])))
    program = akgpy.compile(graph, hardware="a100", simulate="check")
    for rows in (3, 16):
        same(program(X[:rows])[0], -X[:rows])
        assert program.counts[0][0].moved_bytes == 2 * X[:rows].nbytes


@simulates
def test_a_saved_plan(tmp_path):
    graph = akgpy.trace(add, X, Y)
    plan = akgpy.fusion.fuse(graph, "a100")
    plan.save(tmp_path / "plan.json")
    program = akgpy.compile(graph, hardware="a100", simulate=True, plan=tmp_path / "plan.json")
    assert program.kernels[0].tiles.levels == plan.groups[0].tiles.levels
    same(program(X, Y)[0], X + Y)


@simulates
def test_counts_need_a_checking_run():
    plain, checking = (compiled(add, X, Y, simulate=value) for value in (True, "check"))
    plain(X, Y)
    for program in (plain, checking, compiled(add, X, Y, hardware="host")):
        with pytest.raises(AkgError, match=r"add has no counts.*simulate='check'"):
            _ = program.counts
    checking(X, Y)
    ((counts,),) = checking.counts
    assert counts.moved_bytes == 3 * X.nbytes


def test_compiling_needs_no_tool(no_extra, monkeypatch):
    monkeypatch.setenv("PATH", "")
    program = compiled(lambda x: x * 17, X)
    ((launch,),) = [kernel.launches for kernel in program.kernels]
    assert f"{launch.function}(" in program.kernels[0].source
    assert sorted((p.argument, p.nbytes, p.written) for p in launch.pointers) == [
        (0, 4096, False),
        (1, 4096, True),
    ]
    with pytest.raises(AkgError, match=r"akgpy\[cuda\]"):
        _ = program.kernels[0].usage
    with pytest.raises(AkgError, match=r"no CUDA device.*akgpy\[cuda\].*simulate=True"):
        program(X)
    with pytest.raises(AkgError, match=r"needs g\+\+"):
        compiled(lambda x: x * 17, X, simulate=True)(X)


def test_without_a_device_the_command_points_to_the_simulator():
    command = [sys.executable, "-m", "akgpy", "run", LAYER_NORM, "--hardware", "a100"]
    done = subprocess.run(
        command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True, text=True
    )
    assert done.returncode == 2
    assert "no CUDA device" in done.stderr and "--simulate" in done.stderr and "Traceback" not in done.stderr


@simulates
def test_the_command_simulates(tmp_path):
    x, y = tensor("x", [5, 7]), tensor("y", [5, 7])
    path = write(tmp_path / "k.json", kernel([x], [operator("Exp", [x], y)]))
    arguments = ["run", str(path), "--hardware", "a100", "--simulate", "--check"]
    assert CliRunner().invoke(main, arguments).stdout.endswith(", simulated, results right\n")
    (report,) = json.loads(CliRunner().invoke(main, [*arguments, "--json"]).stdout)["files"]
    assert (report["status"], report["run_seconds"]) == ("right", None)


def test_the_code_is_cached_and_damage_is_noticed(tmp_path, monkeypatch):
    from akgpy.codegen.cuda import module

    made, generate = [], module.device_code
    monkeypatch.setenv("AKGPY_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(module, "device_code", lambda *stages: made.append(generate(*stages)) or made[-1])

    def code(**options):
        return compiled(lambda x, i: x[i] + Y[0], X, np.arange(3), **options)._code

    first, second = code(), code()
    assert len(made) == 1 and first.constants and any(kernel.checks for kernel in first.kernels)
    assert (second.source, second.kernels) == (first.source, first.kernels)
    assert records.encoded(second) == records.encoded(first)
    (entry,) = tmp_path.glob("*.json")
    entry.write_bytes(entry.read_bytes().replace(b'"threads": ', b'"threads": 1'))
    assert code().kernels == first.kernels and len(made) == 2
    assert code(hardware="h100").arch == "sm_90"


SPILLING = """
extern "C" __global__ void plain(float* x) { x[0] = x[1] * x[2] + x[3]; x[4] = __fmul_rn(x[5], x[6]) + x[7]; }
extern "C" __global__ void __launch_bounds__(1024) crowded(float* x) {
  __shared__ float held[96];
  float own[96];
  _Pragma("unroll") for (int k = 0; k < 96; ++k) own[k] = x[k * 1024 + threadIdx.x];
  held[threadIdx.x % 96] = own[0];
  __syncthreads();
  _Pragma("unroll") for (int k = 0; k < 96; ++k) x[k * 1024 + threadIdx.x] = own[95 - k] + held[k];
}
"""


@compiles
def test_the_report_is_read_for_each_function(monkeypatch):
    binary = nvrtc.compile_text(SPILLING, "sm_80")
    plain, crowded = binary.usage["plain"], binary.usage["crowded"]
    assert plain == nvrtc.Usage(plain.registers, 0, 0, 0, 0) and 0 < plain.registers < 32
    assert (crowded.static_bytes, crowded.registers <= 64) == (384, True)
    assert min(crowded.spill_store_bytes, crowded.spill_load_bytes, crowded.stack_bytes) >= 4 * (96 - 64)
    monkeypatch.delattr(nvrtc, "_compiled")
    assert nvrtc.compile_text(SPILLING, "sm_80") == binary


@compiles
def test_floats_contract_unless_forbidden_and_keep_subnormals():
    sass = disassembler.disassemble(nvrtc.compile_text(SPILLING.split("\n")[1], "sm_80").cubin)
    assert [sass.count(f" {name} ") for name in ("FFMA", "FMUL", "FADD")] == [1, 1, 1] and ".FTZ" not in sass


@compiles
def test_usage_and_assembly(monkeypatch):
    (one,) = akgpy.compile(akgpy.load(LAYER_NORM), hardware="a100").kernels
    assert [usage.static_bytes for usage in one.usage] == [launch.static_bytes for launch in one.launches]
    assert "sm_80" in one.assembly and "LDG.E" in one.assembly
    monkeypatch.setattr(disassembler, "_nvdisasm", lambda: None)
    with pytest.raises(AkgError, match="pip install nvidia-cuda-nvdisasm"):
        _ = compiled(add, X, Y).kernels[0].assembly
    (cpu,) = compiled(add, X, Y, hardware="host").kernels
    assert cpu.launches == cpu.usage == ()


@compiles
def test_bad_text_is_our_bug():
    with pytest.raises(CompilerBugError, match='"nothing" is undefined'):
        nvrtc.compile_text('extern "C" __global__ void f(int* x) { *x = nothing; }', "sm_80")


@compiles
def test_explain_shows_launches_and_the_report():
    graph = akgpy.load(LAYER_NORM)
    explanation, (one,) = akgpy.explain(graph, "a100"), akgpy.compile(graph, hardware="a100").kernels
    (launch,), (usage,), (record,) = one.launches, one.usage, explanation.to_dict()["kernels"]
    assert record["code"] in one.source and record["launches"][0]["usage"]["registers"] == usage.registers
    for shown in (str(explanation), explanation.html()):
        assert f"{launch.blocks} blocks of {launch.threads} threads" in shown
        assert (
            f"NVRTC reports {usage.registers} registers" in shown and "no spills" in shown and "CUDA" in shown
        )
    assert "NVRTC" not in str(akgpy.explain(graph, "a100", code=False))
    old = str(akgpy.explain(graph, "v100"))
    assert "does not compile for sm_70" in old and "CUDA of kernel 0" in old


def test_explain_says_what_is_missing(no_extra):
    graph = akgpy.trace(add, X, Y)
    text = str(akgpy.explain(graph, "a100"))
    assert "no report from the compiler" in text and "akgpy[cuda]" in text and "launch " in text
    wide = akgpy.hwmodels.changed(akgpy.hwmodels.load("a100"), {"threads.warp": 64})
    assert "There is no code: CUDA has warps of 32 threads" in str(akgpy.explain(graph, wide))

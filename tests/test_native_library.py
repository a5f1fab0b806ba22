"""Programs as C libraries."""

import ctypes
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import akgpy
from akgpy import AkgError
from akgpy.cli import main
from composite_files import kernel, operator, tensor, write
from contraction_checks import CHIP, seeds, some_hardware
from random_programs import RandomProgram

if (sys.platform, platform.machine()) != ("linux", "x86_64") or not shutil.which("cc"):
    pytest.skip("native libraries need cc and x86-64 Linux", allow_module_level=True)

EXAMPLES = Path(__file__).parents[1] / "examples"
X, W = np.random.default_rng(0).integers(-3, 4, (2, 200, 200)).astype(np.float32)
same = np.testing.assert_array_equal


class Opened:
    def __init__(self, folder):
        self.library, self.program = ctypes.CDLL(str(folder / "libown.so")), ctypes.c_void_p()
        self.library.own_open.restype = self.library.own_run.restype = ctypes.c_char_p
        self.error = self.library.own_open(ctypes.byref(self.program))

    def __enter__(self):
        assert self.error is None
        return lambda *arrays: self.library.own_run(
            self.program, *(ctypes.c_void_p(x.ctypes.data) for x in arrays)
        )

    def __exit__(self, *_):
        self.library.own_close(self.program)


@pytest.fixture
def exported(tmp_path):
    def export(graph, **options):
        akgpy.compile(graph, **options).export(tmp_path / "libown.so")
        return Opened(tmp_path)

    return export


def test_the_example_in_c(tmp_path):
    built = CliRunner().invoke(
        main, ["build", str(EXAMPLES / "bias_layer_norm.json"), "-o", f"{tmp_path}/liblayer_norm.so"]
    )
    assert built.exit_code == 0, built.output
    flags = ["-Wall", "-Werror", "-I.", "-L.", "-llayer_norm", "-Wl,-rpath,."]
    subprocess.run(["cc", EXAMPLES / "call_from_c.c", *flags], cwd=tmp_path, check=True)
    assert subprocess.check_output(["./a.out"], cwd=tmp_path, timeout=60) == b"mean 5.000, variance 4.000\n"


@pytest.mark.parametrize("seed", seeds(5))
def test_random_programs_agree_with_numpy(exported, seed):
    program = RandomProgram(seed + 6000)
    theirs, ours = ([np.array(x, order="C") for x in program.arguments()] for _ in range(2))
    expected = program.function(*theirs)
    results = [np.ones(x.shape, x.dtype) for x in expected]
    with exported(akgpy.trace(program.function, *ours), hardware=some_hardware(seed)) as run:
        assert run(*ours, *results) is None
    for got, want in zip([*results, *ours], [*expected, *theirs], strict=True):
        same(got, want)


def test_constants_are_built_in_or_prepared_when_they_change(exported, tmp_path):
    def function(x, w, scale):
        return (x @ (w * scale) + W[0]).T

    graph, out, scale = akgpy.trace(function, X, W, np.ones((), "f4")), np.empty_like(X), np.ones((), "f4")
    with exported(graph, constants=["w", "scale"]) as run:
        for w, scale[...] in [(W, 1), (W, 2), (X, 2)]:
            run(X, w, scale, out)
            same(out, function(X, w, scale))
    (tmp_path / "other").mkdir()
    akgpy.compile(graph, constants={"w": W.T}).export(tmp_path / "other" / "libown.so")
    with Opened(tmp_path / "other") as run:
        run(X, scale, out)
    same(out, function(X, W.T, scale))


def test_each_thread_opens_its_own(exported, tmp_path):
    def work(k):
        x, out = X + k, np.empty_like(X)
        with Opened(tmp_path) as run:
            for _ in range(100):
                out[...] = 0
                run(x, W, out)
                same(out, (X - X.max(0)) @ W)

    with (
        exported(akgpy.trace(lambda x, w: (x - x.max(0)) @ w, X, W), hardware=CHIP),
        ThreadPoolExecutor(3) as pool,
    ):
        assert len([*pool.map(work, range(3))]) == 3


def test_a_failed_check_is_text_whatever_the_names(exported, tmp_path):
    name = '*/ " %s {} \\\n#error é'
    x, index, y = tensor(name, [200, 200]), tensor(f"{name}1", [2], "int32"), tensor(f"{name}2", [2, 200])
    graph = akgpy.load(
        write(
            tmp_path / "k.json", kernel([x, index], [operator("Gather", [x, index], y, axis=0)]) | {"op": name}
        )
    )
    with pytest.raises(AkgError) as expected:
        akgpy.compile(graph)(X, rows := np.int32([1, 777]))
    with exported(graph) as run:
        assert run(X, rows, np.empty_like(X)).decode() == str(expected.value)
    assert "#error" not in (tmp_path / "own.h").read_text()


def test_a_processor_without_the_instructions_gets_an_error(exported):
    target = akgpy.hwmodels.Target(triple="x86_64-linux-gnu", cpu="bdver4")
    opened = exported(
        akgpy.trace(np.tanh, X), hardware=akgpy.hwmodels.load(CHIP).model_copy(update={"target": target})
    )
    assert opened.error.startswith(b"it is built for bdver4, and this processor lacks") and not opened.program


def test_what_cannot_be_exported_says_why(tmp_path, monkeypatch):
    graph, library = akgpy.trace(lambda x: (x - x.max(0)) @ (x @ x), X), tmp_path / "libown.so"
    (program := akgpy.compile(graph)).save(tmp_path / "saved")
    for mistake, message in [
        (lambda: program.export(tmp_path / "lib$(x).so"), "is called libNAME.so"),
        (lambda: program.export(tmp_path / "none" / "libown.so"), "cannot be written"),
        (lambda: akgpy.load_program(tmp_path / "saved").export(library), "linked already"),
        (lambda: akgpy.compile(graph, hardware="a100", simulate=True).export(library), "one CPU program"),
        (lambda: akgpy.compile(graph, memory_limit="100 KiB").export(library), "one CPU program"),
        (lambda: monkeypatch.setenv("PATH", "") or program.export(library), "needs a C compiler"),
    ]:
        with pytest.raises(AkgError, match=message):
            mistake()
    assert [x.name for x in tmp_path.iterdir()] == ["saved"]


def test_only_a_header_of_akgpys_is_replaced(tmp_path):
    program = akgpy.compile(akgpy.trace(np.negative, X))
    for _ in range(2):
        program.export(tmp_path / "libown.so")
    (tmp_path / "mine.h").write_text("// mine")
    with pytest.raises(AkgError, match=r"mine\.h: akgpy did not write this header"):
        program.export(tmp_path / "libmine.so")
    assert (tmp_path / "mine.h").read_text() == "// mine" and not (tmp_path / "libmine.so").exists()


def test_a_versioned_name_is_not_taken_for_a_saved_programs(tmp_path):
    arguments = ["build", str(EXAMPLES / "bias_layer_norm.json"), "-o", str(tmp_path / "libv.so.1")]
    assert "libNAME.so" in CliRunner().invoke(main, arguments).stderr and not list(tmp_path.iterdir())

"""The disk cache: what hits, what misses, and what happens when it is damaged."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import akgpy
from akgpy.codegen import module

CHIP = Path(__file__).parents[1] / "examples" / "quad_core.yaml"
X = np.linspace(0, 1, 50, dtype=np.float32)
TABLE = np.random.default_rng(0).random(50, np.float32)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("AKGPY_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def builds(monkeypatch):
    """Gains an item whenever LLVM compiles."""
    made, build = [], module.build
    monkeypatch.setattr(module, "build", lambda *args: made.append(1) or build(*args))
    return made


def compile_and_check(table=TABLE, factor=2, **options):
    program = akgpy.compile(akgpy.trace(lambda x: x * factor + table, X), **options)
    np.testing.assert_array_equal(program(X)[0], X * factor + table)
    return program


@pytest.mark.parametrize("has_c_compiler", [True, False])
def test_a_second_compile_is_a_hit(folder, builds, monkeypatch, has_c_compiler):
    if not has_c_compiler:
        monkeypatch.setenv("PATH", "")
    compile_and_check()
    assert len(compile_and_check().kernels) == 1
    assert len(builds) == len(list(folder.iterdir())) == 1


@pytest.mark.parametrize("change", [{"factor": 3}, {"table": TABLE[::-1]}, {"hardware": CHIP}, {"threads": 77}])
def test_any_change_is_a_miss(folder, builds, change):
    compile_and_check()
    compile_and_check(**change)
    assert len(builds) == 2


@pytest.mark.parametrize("name", ["code.*", "constants.bin", "entry.json"])
@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], lambda data: data[::-1], None])
def test_a_damaged_entry_is_rebuilt(folder, builds, name, damage):
    compile_and_check()
    (path,) = folder.glob(f"*/{name}")
    data = path.read_bytes()
    path.unlink()
    if damage:
        path.write_bytes(damage(data))
    compile_and_check()
    compile_and_check()
    assert len(builds) == 2


def test_a_cache_that_cannot_be_written_costs_only_time(folder, builds):
    folder.write_text("a file in the way")
    compile_and_check()
    compile_and_check()
    assert len(builds) == 2


def test_a_gpus_entries_have_the_same_names_in_every_process():
    code = (
        "import akgpy, numpy; g = akgpy.trace(abs, numpy.ones(9)); s = akgpy.compile(g, hardware='a100')._dense"
    )
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", f"{code}; print(s.cache_entries)"], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(outputs) == 1

"""The disk cache: what hits, what misses, and what happens when it is damaged, full or shared."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import akgpy
from akgpy import AkgError
from akgpy.cli import main
from akgpy.codegen import llvm
from akgpy.runtime import cache, storage
from children import in_child

CHIP = Path(__file__).parents[1] / "examples" / "quad_core.yaml"
X = np.linspace(0, 1, 50, dtype=np.float32)
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
TABLE = np.random.default_rng(0).random(50, np.float32)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("AKGPY_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def builds(monkeypatch):
    """Gains an item whenever LLVM compiles."""
    made, build = [], llvm.build
    monkeypatch.setattr(llvm, "build", lambda *args: made.append(1) or build(*args))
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
    assert len(builds) == len(storage.entries()) == 1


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


def test_a_file_in_an_entrys_place_gives_way(folder, builds):
    compile_and_check()
    (entry,) = storage.entries()
    storage.remove(entry.path)
    entry.path.write_text("rubbish")
    compile_and_check(), compile_and_check()
    assert len(builds) == 2


def test_damaged_entries_of_a_gpu_are_rebuilt(folder):
    compile_and_check(hardware="a100", simulate=True)
    whole = {entry.path: entry.path.read_bytes() for entry in storage.entries()}
    for path, content in whole.items():
        path.unlink()
        path.write_bytes(content[: len(content) // 2])
    compile_and_check(hardware="a100", simulate=True)
    (record,) = folder.glob("*.json")
    assert record.read_bytes() == whole[record]


@pytest.mark.parametrize("room", [0, 100, 6000])
def test_a_full_disk_costs_only_time(folder, room):
    """No file may grow beyond ``room``. LLVM would end the process if it met that itself."""
    resource = pytest.importorskip("resource")

    def work():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        compile_and_check()

    assert in_child(work)() == 0
    assert storage.entries() == []


def test_a_read_only_cache_is_still_read(folder, builds, monkeypatch):
    """Permissions do not stop root, so the calls themselves refuse."""

    def refuse(*_, **__):
        raise OSError(30, "Read-only file system")

    compile_and_check()
    for name in ("mkdir", "utime", "replace"):
        monkeypatch.setattr(os, name, refuse)
    compile_and_check(), compile_and_check(factor=3)
    assert (len(builds), len(storage.entries())) == (2, 1)


@pytest.mark.parametrize("step", ["write_bytes", "write_text", "replace"])
def test_a_kill_in_the_middle_of_a_write_loses_nothing(folder, builds, step):
    def work():
        setattr(Path, step, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        compile_and_check(factor=3)

    compile_and_check()
    assert in_child(work)() == -signal.SIGKILL
    compile_and_check(), compile_and_check(factor=3)
    assert len(builds) == len(storage.entries()) == 2
    (left,) = folder.glob("unfinished-*")
    os.utime(left, (0, 0))
    akgpy.clear_cache()
    assert not left.exists()


@pytest.mark.parametrize("limit", ["1 GiB", "60 KiB"])
def test_eight_processes_share_one_cache(folder, monkeypatch, limit):
    """Under the small limit they also remove each other's entries."""
    monkeypatch.setenv("AKGPY_CACHE_LIMIT", limit)
    children = [in_child(lambda: [compile_and_check(factor=k) for k in range(2, 6)]) for _ in range(8)]
    assert [wait() for wait in children] == [0] * 8
    assert all(cache.stored(entry.path.name) for entry in storage.entries())
    assert len(storage.entries()) in ([4] if limit == "1 GiB" else range(4))
    assert not list(folder.glob("unfinished-*"))


def test_the_size_is_bounded_and_what_is_in_use_stays(folder, monkeypatch):
    monkeypatch.setenv("AKGPY_CACHE_LIMIT", "200 KiB")
    folder.mkdir()
    (folder / "notes.txt").write_bytes(bytes(1 << 20))
    names = [f"{cache.key([str(k)])}.json" for k in range(200)]
    for k, name in enumerate(names):
        cache.store_bytes(name, bytes(5000))
        os.utime(folder / name, (k, k))
        assert cache.load_bytes(names[0]) == bytes(5000)
        assert sum(entry.nbytes for entry in storage.entries()) <= 200 << 10
    assert cache.load_bytes(names[-10]) and not cache.load_bytes(names[100])
    cache.store_bytes(names[1], bytes(1 << 20))
    assert cache.load_bytes(names[-10]) and not cache.load_bytes(names[1])
    assert (folder / "notes.txt").exists()


def test_a_limit_that_is_no_size_is_an_error(folder, monkeypatch):
    monkeypatch.setenv("AKGPY_CACHE_LIMIT", "plenty")
    with pytest.raises(AkgError, match="AKGPY_CACHE_LIMIT"):
        compile_and_check()


def test_clearing_spares_other_files_and_programs_in_use(folder):
    def shown(*options):
        return json.loads(CliRunner().invoke(main, ["cache", "--json", *options]).stdout)

    program = compile_and_check()
    mine = [folder / x for x in ("notes.txt", "a" * 64, f"{'b' * 64}/thesis.txt", "unfinished-chapters/1.txt")]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
        os.utime(path.parent, (0, 0))
    assert (shown()["entries"], shown("--clear")["entries"], shown()["bytes"]) == (1, 0, 0)
    assert all(path.read_text() == "mine" for path in mine)
    np.testing.assert_array_equal(program(X)[0], X * 2 + TABLE)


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

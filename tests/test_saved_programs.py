"""Programs as files: each kind comes back whole, and a file that cannot work says why."""

import json
import platform
import random
import subprocess
import sys
import zipfile
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from click.testing import CliRunner

import akgpy
import released_programs as released
from akgpy import AkgError
from akgpy.artefacts import archive
from akgpy.cli import main
from composite_files import kernel, operator, tensor, write
from contraction_checks import CHIP, targets
from random_programs import RandomProgram

X, W = np.random.default_rng(0).integers(-3, 4, (2, 200, 200)).astype(np.float32)
same = np.testing.assert_array_equal
on_x86 = pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="code for x86")


def centred(x, w):
    return (x - x.max(0)) @ w


@pytest.fixture
def again(tmp_path):
    def saved_and_loaded(program, **options):
        program.save(tmp_path / "p.akgpy")
        return akgpy.load_program(tmp_path / "p.akgpy", **options)

    return saved_and_loaded


@pytest.fixture
def saved(tmp_path):
    akgpy.compile(akgpy.trace(centred, X, W)).save(tmp_path / "p.akgpy")
    return tmp_path / "p.akgpy"


@pytest.fixture
def open_file(tmp_path):
    x, y, z = tensor("x", [-1, 200]), tensor("y", [-1, 200]), tensor("z", [-1])
    steps = [operator("Mul", [x, x], y), operator("ReduceSum", [y], z, axis=[1], keep_dims=False)]
    return write(tmp_path / "k.json", kernel([x], steps))


@pytest.mark.parametrize(("seed", "target"), targets(5, 2, 5))
def test_random_programs_come_back_whole(seed, target, again):
    random_program = RandomProgram(seed + 5000)
    theirs, ours = random_program.arguments(), random_program.arguments()
    program = akgpy.compile(akgpy.trace(random_program.function, *ours), **target)
    loaded, expected = again(program), random_program.function(*theirs)
    for got, want in zip([*loaded(*ours), *ours], [*expected, *theirs], strict=True):
        same(got, want, strict=True)
    assert loaded.peak_bytes == program.peak_bytes
    assert [(x.tiles, x.source) for x in loaded.kernels] == [(x.tiles, x.source) for x in program.kernels]


def test_all_kinds_load_in_a_process_without_isl(tmp_path, open_file):
    graph, opened = akgpy.trace(centred, X, W), akgpy.compile(akgpy.load(open_file), ranges=None)
    opened(X[:50]), opened(X[:60]), opened(X[:61])
    opened.save(tmp_path / "open")
    kinds = {"cpu": {}, "chunks": {"memory_limit": akgpy.compile(graph, constants={"w": W}).peak_bytes // 2}}
    kinds |= {name: {"hardware": name, "simulate": True} for name in ("a100", "ascend910")}
    for name, options in kinds.items():
        akgpy.compile(graph, constants={"w": W}, **options).save(tmp_path / name)
    np.save(tmp_path / "x.npy", X)
    script = f"""
import sys
sys.modules["islpy"] = sys.modules["akgpy.fusion"] = sys.modules["akgpy.rewrite"] = None
import akgpy, numpy as np
x = np.load("x.npy")
akgpy.load_program("a100")(x)
assert "tvm" not in sys.modules
products = [akgpy.load_program(name)(x)[0] for name in {[*kinds]}]
np.savez("results", *products, *akgpy.load_program("open")(x[:61]))
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    with np.load(tmp_path / "results.npz") as results:
        *products, sums = results.values()
    same(products, [centred(X, W)] * 4)
    same(sums, (X[:61] ** 2).sum(1))


@pytest.mark.parametrize("has_c_compiler", [True, False])
def test_a_loaded_program_saves_the_same_bytes_and_needs_no_cache(tmp_path, monkeypatch, again, has_c_compiler):
    (tmp_path / "cache").write_text("a file in the way")
    monkeypatch.setenv("AKGPY_CACHE_DIR", str(tmp_path / "cache"))
    if not has_c_compiler:
        monkeypatch.setenv("PATH", "")
    first = again(akgpy.compile(akgpy.trace(centred, X, W), constants="w"))
    second, content = again(first), (tmp_path / "p.akgpy").read_bytes()
    same(again(second)(X, W)[0], centred(X, W))
    assert (tmp_path / "p.akgpy").read_bytes() == content


def test_chunks_keep_their_limit_and_take_any_strides(again):
    def nearest(x, y):
        pairs = x[:, :8] @ y.T
        y += 1
        return (pairs - pairs.max(0)).argmax(1), pairs.sum(0)

    graph = akgpy.trace(nearest, X, (w := W[:, :8]).copy())
    program = akgpy.compile(graph, memory_limit=akgpy.compile(graph).peak_bytes * 2 // 3)
    loaded, y, out = again(program), w.T.copy().T, np.zeros(400, np.float32)[::2]
    assert "chunks" in str(loaded) and (str(loaded), loaded.peak_bytes) == (str(program), program.peak_bytes)
    same(loaded(X[::-1], y, out=(np.zeros(200, int), out)), nearest(X[::-1], w.copy()))
    same(y, w + 1)


def test_open_extents_serve_the_shapes_that_were_met(again, open_file):
    program, counts = akgpy.compile(akgpy.load(open_file)), (1, 70, 71, 90)
    for count in counts:
        program(X[:count])
    loaded = again(again(program))
    for count in counts:
        same(loaded(W[:count])[0], (W[:count] ** 2).sum(1))
    with pytest.raises(AkgError, match=r"saved for the shapes \(1, 200\); .* not for \(5, 200\)"):
        loaded(X[:5])


@pytest.mark.parametrize("hardware", ["host", "a100", "ascend910"])
def test_checks_and_all_kinds_of_number(again, hardware):
    table = X[:9, :5].astype(np.float16 if hardware == "ascend910" else ml_dtypes.bfloat16)
    index, z = np.array([8, -9]), X[0, :3] * np.complex64(1 + 2j)
    graph = akgpy.trace(lambda index, z: (table[index], z * z, index > 0), index, z)
    loaded = again(akgpy.compile(graph, hardware=hardware), simulate=hardware != "host")
    for got, want in zip(loaded(index, z), (table[index], z * z, index > 0), strict=True):
        same(got, want, strict=True)
    with pytest.raises(AkgError, match="the index 9 is out of range; it must be from -9 to 8"):
        loaded(index + 1, z)


def test_an_npus_timeline_comes_back(again):
    program = akgpy.compile(akgpy.trace(centred, *np.float16([X, W])), hardware="ascend910b")
    assert [x.timeline.cycles for x in again(program).kernels] == [x.timeline.cycles for x in program.kernels]


@on_x86
@pytest.mark.parametrize(
    ("triple", "cpu", "message"),
    [
        ("x86_64-linux-gnu", "bdver4", "this processor lacks .*xop"),
        ("aarch64-linux-gnu", "neoverse-n1", "aarch64"),
    ],
)
def test_code_for_another_processor_is_saved_and_refused_on_loading(again, triple, cpu, message):
    chip = akgpy.hwmodels.load(CHIP).model_copy(
        update={"target": akgpy.hwmodels.Target(triple=triple, cpu=cpu)}
    )
    with pytest.raises(AkgError, match=rf"p.akgpy: this program cannot run here: .*{message}"):
        again(akgpy.compile(akgpy.trace(np.tanh, X), hardware=chip))


@on_x86
def test_features_that_no_kernel_uses_are_not_asked_for():
    from akgpy.codegen import target

    host = target.host_processor()
    assert target.why_not_runnable(replace(host, features=host.features | {"lwp", "sgx", "pconfig"})) is None


def test_a_range_that_was_never_called_is_saved_for_a_shape_within_it(again, open_file):
    graph = akgpy.load(open_file)
    loaded = again(akgpy.compile(graph, ranges={"axis 0 of argument 0": (40, 64)}))
    same(loaded(X[:40])[0], akgpy.compile(graph)(X[:40])[0])


def test_what_only_jit_checks_is_not_shipped(tmp_path):
    def branching(x, a):
        return x * a if a > 0 else x - a

    def shifting(a, b):
        a += 1
        return b * 2

    x = X.copy()
    for program, message in (
        (akgpy.jit(branching).program(x, 2.0), "only while a keeps its value"),
        (akgpy.jit(shifting).program(x[1:], x[:-1]), "only while its arguments overlap"),
    ):
        for ship in (program.save, program.export):
            with pytest.raises(AkgError, match=message):
                ship(tmp_path / "libp.so")
    assert not list(tmp_path.iterdir())


def test_saving_over_a_file_keeps_its_permissions_and_takes_it_for_no_folder(saved):
    program = akgpy.load_program(saved)
    saved.chmod(0o600)
    program.save(saved)
    assert saved.stat().st_mode & 0o777 == 0o600
    with pytest.raises(AkgError, match="names a folder"):
        program.save(f"{saved}/")


def test_a_missing_temporary_folder_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("AKGPY_CACHE_DIR", str(tmp_path / "cache"))
    program = akgpy.compile(akgpy.trace(np.negative, X))
    akgpy.clear_cache()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "gone"))
    with pytest.raises(AkgError, match=r"gone.*No such file"):
        program.save(tmp_path / "p.akgpy")


def test_a_damaged_file_is_refused_or_right(saved):
    rng, whole, refused = random.Random(0), saved.read_bytes(), 0
    for _ in range(300):
        at = rng.choice([rng.randrange(len(whole)), rng.randrange(60), len(whole) - 1 - rng.randrange(150)])
        saved.write_bytes(
            whole[:at] + rng.choice([b"", bytes([whole[at] ^ 1 << rng.randrange(8)]) + whole[at + 1 :]])
        )
        try:
            same(akgpy.load_program(saved)(X, W)[0], centred(X, W))
        except AkgError as error:
            refused += 1
            assert str(error).startswith(str(saved))
    assert refused > 200


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.update(version=2), "saved as version 2, and this release reads version 1"),
        (lambda x: x.update(format="other"), "not a saved program"),
        (lambda x: x["rows"][0].update({"is": "os.system"}), "'os.system', which is unknown"),
        (lambda x: x["rows"].pop(), "its last row is no program"),
    ],
)
def test_a_manifest_that_cannot_work_is_named(saved, change, message):
    with zipfile.ZipFile(saved) as file:
        members = {name: file.read(name) for name in file.namelist()}
    change(manifest := json.loads(members["program.json"]))
    with zipfile.ZipFile(saved, "w") as file:
        for name, content in (members | {"program.json": json.dumps(manifest)}).items():
            file.writestr(name, content)
    with pytest.raises(AkgError, match=message):
        akgpy.load_program(saved)


def test_mistakes_name_the_cause_and_lose_nothing(saved, tmp_path, open_file, monkeypatch):
    loaded, content = akgpy.load_program(saved), saved.read_bytes()
    for mistake, message in [
        (lambda: akgpy.load_program(tmp_path / "none"), "none: cannot be read"),
        (lambda: akgpy.load_program(tmp_path), "this folder has no program.akgpy"),
        (lambda: akgpy.load_program(open_file), "not a saved program; akgpy.load reads"),
        (lambda: akgpy.load_program(3), "takes the path of a file"),
        (lambda: akgpy.load_program(saved, simulate=True), "only GPUs and NPUs are simulated"),
        (lambda: akgpy.load(saved), "akgpy.load_program"),
        (lambda: loaded.save(tmp_path), "cannot be written"),
        (lambda: loaded.kernels[0].assembly, "was loaded from a file"),
        (lambda: monkeypatch.setattr(archive, "MAX_MANIFEST_BYTES", 9) or loaded.save(saved), "at most"),
    ]:
        with pytest.raises(AkgError, match=message):
            mistake()
    assert saved.read_bytes() == content and sorted(tmp_path.iterdir()) == [open_file, saved]


@pytest.mark.parametrize("hardware", ["host", "a100", "ascend910"])
def test_the_command(tmp_path, open_file, hardware):
    def build(output):
        arguments = ["build", open_file, "-o", output, "--hardware", hardware, "--extents", 7, "--json"]
        return CliRunner().invoke(main, [*map(str, arguments)])

    assert json.loads(build(tmp_path / "built").stdout)["kernels"] == 1
    same(akgpy.load_program(tmp_path / "built", simulate=hardware != "host")(X[:7])[0], (X[:7] ** 2).sum(1))
    assert "this command reads that file" in build(open_file).stderr


@pytest.mark.parametrize(
    "path", sorted(released.FOLDER.glob("*/*.akgpy")), ids=lambda x: f"{x.parent.name}-{x.stem}"
)
@on_x86
def test_files_of_released_versions_still_run(path):
    same(akgpy.load_program(path)(*released.ARGUMENTS)[0], released.layer(*released.ARGUMENTS, released.W))


def test_no_stored_field_has_gone():
    stored = json.loads((released.FOLDER / f"version{archive.FORMAT_VERSION}" / "fields.json").read_text())
    assert all(set(names) <= set(released.fields()[kind]) for kind, names in stored.items())

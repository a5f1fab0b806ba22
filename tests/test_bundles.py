"""``akgpy build``, and the scripts that write and run bundles. CuPy and PyTorch are stand-ins."""

import ast
import json
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from click.testing import CliRunner

import akgpy
from akgpy.cli import bundling, main
from composite_files import constant, kernel, operator, tensor, write
from mock_cuda import mock_gpu

PERF = Path(__file__).parents[1] / "perf"
A100 = akgpy.hwmodels.load("a100")


@pytest.fixture(autouse=True)
def _scripts(monkeypatch):
    monkeypatch.syspath_prepend(PERF)


@pytest.fixture
def run(tmp_path, capsys):
    """Gives the exit status, the report of each bundle, and what was printed."""

    def running(*arguments):
        import run_bundle

        figures = tmp_path / "figures.json"
        with mock_gpu():
            status = run_bundle.main([*map(str, arguments), "--rounds=2", "--flush-mib=1", f"--json={figures}"])
        return status, [*json.loads(figures.read_text())["bundles"].values()], capsys.readouterr().out

    return running


@pytest.fixture
def step(tmp_path):
    """``w`` is halved in place, and its square root is the output."""
    w, scaled, stored, root = (tensor(name, [300, 301]) for name in ("w", "scaled", "stored", "root"))
    scaling = [operator("Mul", [w, constant(0.5)], scaled), operator("Assign", [w, scaled], stored)]
    return write(tmp_path / "step.info", kernel([w], [*scaling, operator("Sqrt", [stored], root)]))


def build(path, folder, *more, hardware="a100"):
    arguments = ["build", path, "--hardware", hardware, "-o", folder, *more]
    return CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)


def bundle_of(folder, function, *examples):
    bundling.write_bundle(folder, bundling.bundle(akgpy.trace(function, *examples), A100)[1])
    return folder


def edit(folder, change):
    record = json.loads((folder / "bundle.json").read_text())
    change(record)
    (folder / "bundle.json").write_text(json.dumps(record))


def test_a_bundle_is_built_checked_and_timed(step, tmp_path, run):
    folder = tmp_path / "new" / "step"
    printed = json.loads(build(step, folder, "--json").stdout)
    assert printed["files"] == ["bundle.json", "constants.npz", "program.akgpy", "program.cu", "reference.npz"]
    assert printed["files"] == sorted(path.name for path in folder.iterdir())
    (one,) = akgpy.compile(akgpy.load(step), hardware="a100").kernels
    assert (folder / "program.cu").read_text() == one.source
    record = json.loads((folder / "bundle.json").read_text())
    assert (record["version"], record["arch"], record["updated"]) == (1, "sm_80", [0])
    assert record["kernels"][0]["launches"][0]["blocks"] == one.launches[0].blocks

    status, (report,), text = run(tmp_path / "new", "--no-peers")
    assert (status, report["status"], report["argument_bytes"]) == (0, "right", 3 * 300 * 301 * 4)
    assert report["seconds"] == {"akgpy": pytest.approx(1e-5)}
    assert "a copy moves 1000 GB/s" in text and "right, 10.0 us, 11% of a copy's bandwidth" in text


def test_constants_checks_and_all_kinds_of_number(tmp_path, run):
    table = np.random.default_rng(0).random((9, 4), np.float32)

    def function(index, x, z):
        return table[index].sum(0), x * x, z * z, index > 3, index * 2**60

    folder = bundle_of(tmp_path / "b", function, np.arange(7), np.ones(5, ml_dtypes.bfloat16), np.ones(3, "F"))
    assert run(folder)[1][0]["status"] == "right"
    with np.load(folder / "reference.npz") as stored:
        np.savez(folder / "reference.npz", **dict(stored) | {"pattern0": np.array([9]).view(np.uint8)})
    assert "the index 9 is out of range" in run(folder)[1][0]["message"]


def test_wrong_and_unwritten_results_are_found(step, tmp_path, run):
    for name in "abcd":
        build(step, tmp_path / "all" / name, *["--no-reference"] * (name == "d"))
    a, b, c, _ = sorted((tmp_path / "all").iterdir())
    with np.load(a / "reference.npz") as stored:
        values = stored["values1"]
        values[-1] *= 1.0001
        np.savez(a / "reference.npz", **dict(stored) | {"values1": values})
    edit(b, lambda record: (x := record["kernels"][0]["launches"][0]).update(blocks=x["blocks"] - 1))
    edit(c, lambda record: record.update(version=2))
    status, reports, text = run(tmp_path / "all")
    assert (status, [report["status"] for report in reports]) == (1, ["wrong", "wrong", "failed", "ran"])
    assert "result 1: 1 of" in text and "element 90299 is" in text
    assert "result 0 differs between two runs" in text and "has version 2, and this script reads 1" in text


def test_a_bundle_replaces_only_a_bundle(step, tmp_path):
    folder = tmp_path / "b"
    assert build(step, folder).stdout.startswith(f"{folder}: 1 kernel for {A100.name}, ")
    (folder / "notes.txt").write_text("mine")
    assert build(step, folder, "--no-reference").exit_code == 0
    assert sorted(x.name for x in folder.iterdir()) == [
        "bundle.json",
        "constants.npz",
        "notes.txt",
        "program.akgpy",
        "program.cu",
    ]
    for result, message in [
        (build(step, tmp_path), "exists and is no bundle"),
        (build(step, step), "this command reads that file"),
        (build(step, step / "below"), "cannot be written"),
        (build(tmp_path / "missing.json", tmp_path / "c"), "missing.json"),
    ]:
        assert result.exit_code == 2 and message in result.stderr
    assert sorted(x.name for x in tmp_path.iterdir()) == ["b", "step.info"]


def test_a_users_names_stay_in_the_manifest(tmp_path):
    name = '*/ "\n#error x'
    x, y = tensor(name, [4]), tensor("y", [4])
    build(write(tmp_path / "k.json", kernel([x], [operator("Neg", [x], y)]) | {"op": name}), tmp_path / "b")
    assert "#error" not in (tmp_path / "b" / "program.cu").read_text()
    assert json.loads((tmp_path / "b" / "bundle.json").read_text())["inputs"][0]["name"] == name


def test_peers_are_checked_and_timed(tmp_path, run, monkeypatch):
    import gpu_bundles

    shapes = [(32, 64), (64, 48)]
    good = gpu_bundles.Case("good", np.matmul, shapes, "float16", "torch.matmul(x0, x1)", True)
    cases = [good, good._replace(name="other", torch="torch.matmul(x0[::-1], x1)", is_product=False)]
    monkeypatch.setattr(gpu_bundles, "SUITES", {"matmul": lambda: cases})
    assert gpu_bundles.main([str(tmp_path / "all"), "--data", str(tmp_path)]) == 0
    assert (tmp_path / "all" / "run_bundle.py").read_text() == (PERF / "run_bundle.py").read_text()
    status, (first, second), text = run(tmp_path / "all")
    assert status == 0 and set(first["seconds"]) == {"akgpy", "eager", "torch.compile", "cuBLAS"}
    ratio = 2e-5 / first["seconds"]["akgpy"]
    assert f"cuBLAS over 1 bundles: median {ratio:.2f}x" in text
    assert set(second["seconds"]) == {"akgpy"} and "stored answers are missed" in second["left_out"]["eager"]


def test_every_benchmark_traces_and_has_a_peer():
    import gpu_bundles

    for case in (case for suite in gpu_bundles.SUITES.values() for case in suite()):
        assert [x.dtype.name for x in case.graph().outputs] == [case.dtype], case.name
        compile(case.peer(), case.name, "exec")


def test_the_runner_stands_alone(step, tmp_path, monkeypatch, capsys):
    import run_bundle

    nodes = list(ast.walk(ast.parse((PERF / "run_bundle.py").read_text())))
    imported = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert imported - sys.stdlib_module_names == {"numpy"}
    monkeypatch.setitem(sys.modules, "cupy", None)
    for message in ("there is no bundle.json", "install CuPy"):
        with pytest.raises(SystemExit, match="2"):
            run_bundle.main([str(tmp_path)])
        assert message in capsys.readouterr().err
        build(step, tmp_path / "b", "--no-reference")

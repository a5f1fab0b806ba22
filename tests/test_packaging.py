"""The built wheel is complete, and works away from the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
LINKED = ("fusion", "hwmodels", "tiling")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a copy without the links, as from a clone on a system that has none."""
    copy = tmp_path_factory.mktemp("source")
    for name in ("akgpy", *LINKED):
        shutil.copytree(ROOT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__", *LINKED))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=copy, check=True)
    return next(copy.glob("dist/*.whl"))


def test_the_wheel_holds_every_source_file(wheel):
    wanted = {
        (Path(folder) / name).relative_to(ROOT).as_posix()
        for folder, _, names in os.walk(ROOT / "akgpy", followlinks=True)
        for name in names
        if not name.endswith(".pyc") and not name.startswith(".")
    }
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == wanted


def test_the_command_works_from_the_wheel(wheel, tmp_path):
    site = tmp_path / "site"
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-compile"]
    subprocess.run([*pip, "--target", site, wheel], check=True)
    example = shutil.copy(ROOT / "examples" / "bias_layer_norm.json", tmp_path)
    # With -S no .pth file is read, so an editable install cannot stand in for a missing module.
    search = [site, sysconfig.get_path("purelib"), sysconfig.get_path("platlib")]
    printed = subprocess.check_output(
        [sys.executable, "-S", site / "bin" / "akgpy", "run", example, "--check"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, search))},
        text=True,
    )
    assert "results right" in printed


@pytest.mark.parametrize("group", ["run", "cuda"])
def test_every_dependency_is_pinned_within_its_range(group):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = (ROOT / "requirements" / f"{group}.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if "==" in line)
    for needed in map(Requirement, {"run": project["dependencies"], **project["optional-dependencies"]}[group]):
        assert pins[canonicalize_name(needed.name)] in needed.specifier

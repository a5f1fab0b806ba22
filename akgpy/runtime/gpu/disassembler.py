"""From a cubin to SASS, by NVIDIA's nvdisasm."""

import importlib.metadata
import shutil
import subprocess
import tempfile
from pathlib import Path

from akgpy.errors import AkgError


def disassemble(cubin: bytes) -> str:
    tool = _nvdisasm()
    if tool is None:
        raise AkgError("showing SASS takes NVIDIA's disassembler; pip install nvidia-cuda-nvdisasm")
    with tempfile.TemporaryDirectory(prefix="akgpy-") as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(cubin)
        try:
            done = subprocess.run([tool, "--print-code", path], capture_output=True, text=True, check=False)
        except OSError as error:
            raise AkgError(f"{tool}: cannot be run: {error.strerror}") from None
    if done.returncode:
        raise AkgError(f"{tool}: {done.stderr.strip()}; it must be at least as new as NVRTC")
    return done.stdout


def _nvdisasm() -> str | None:
    """A wheel does not put it on the path."""
    for wheel in importlib.metadata.distributions(name="nvidia-cuda-nvdisasm"):
        for file in wheel.files or ():
            if file.stem == "nvdisasm":
                return str(file.locate())
    return shutil.which("nvdisasm")

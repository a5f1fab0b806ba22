"""akgpy: a polyhedral kernel generator that picks tile sizes by analysis.

Each name is imported at its first use, so that a tile query does not wait for the compiler.
"""

import importlib
from typing import TYPE_CHECKING

from akgpy.errors import AkgError

if TYPE_CHECKING:
    from akgpy import fusion, gnn, hwmodels, search, tiling
    from akgpy.artefacts.loading import load_program
    from akgpy.frontends.custom import compute
    from akgpy.frontends.files import load
    from akgpy.frontends.rules import Rule
    from akgpy.frontends.tracing import trace
    from akgpy.hosts.pytorch import torch_report
    from akgpy.hosts.relax import relax_pass
    from akgpy.ir.graph import Graph
    from akgpy.jitting import jit
    from akgpy.pipeline import compile
    from akgpy.report import explain, sweep
    from akgpy.rewrite.options import Search
    from akgpy.runtime.profiling import profile
    from akgpy.runtime.program import Kernel, Program
    from akgpy.runtime.storage import clear_cache

__version__ = "0.1.0"
__all__ = [
    "AkgError",
    "Graph",
    "Kernel",
    "Program",
    "Rule",
    "Search",
    "clear_cache",
    "compile",
    "compute",
    "explain",
    "fusion",
    "gnn",
    "hwmodels",
    "jit",
    "load",
    "load_program",
    "profile",
    "relax_pass",
    "search",
    "sweep",
    "tiling",
    "torch_report",
    "trace",
]

_PACKAGES = ("fusion", "gnn", "hwmodels", "onnx_backend", "search", "tiling")
_HOMES = {
    "Graph": "ir.graph",
    "Kernel": "runtime.program",
    "Program": "runtime.program",
    "Rule": "frontends.rules",
    "Search": "rewrite.options",
    "clear_cache": "runtime.storage",
    "compile": "pipeline",
    "compute": "frontends.custom",
    "explain": "report",
    "jit": "jitting",
    "load": "frontends.files",
    "load_program": "artefacts.loading",
    "profile": "runtime.profiling",
    "relax_pass": "hosts.relax",
    "sweep": "report",
    "torch_report": "hosts.pytorch",
    "trace": "frontends.tracing",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES and name not in _PACKAGES:
            raise AttributeError(f"module 'akgpy' has no attribute {name!r}")
        module = importlib.import_module(f"akgpy.{_HOMES.get(name, name)}")
        globals()[name] = found = getattr(module, name) if name in _HOMES else module
        return found

    def __dir__() -> list[str]:
        return __all__

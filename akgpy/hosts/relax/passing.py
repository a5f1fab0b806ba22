"""The pass, and its report."""

import logging
import os
from dataclasses import dataclass
from typing import Any, NamedTuple

import tvm
import tvm_ffi
from tvm import relax

from akgpy import hwmodels
from akgpy.errors import AkgError
from akgpy.hosts.relax.blocks import Rewriter
from akgpy.hosts.relax.library import Library
from akgpy.rewrite.options import Mode, Rewrite, as_mode
from akgpy.tiling.machine import machine
from akgpy.words import counted

tvm_ffi.register_error("AkgError", AkgError)  # or it would leave the pass as a RuntimeError


class Unsupported(NamedTuple):
    function: str
    operator: str
    reason: str
    calls: int

    def __str__(self) -> str:
        return f"{self.function}: {self.operator}{f' ({self.calls} times)' * (self.calls > 1)}: {self.reason}"


@dataclass(frozen=True)
class Report:
    operators: int = 0  # the calls that akgpy took
    kernels: int = 0
    unsupported: tuple[Unsupported, ...] = ()

    def __str__(self) -> str:
        title = f"{counted(self.operators, 'operator')} in {counted(self.kernels, 'kernel')} of akgpy's"
        return "\n".join([title, *(f"  left to Relax in {entry}" for entry in self.unsupported)])


class _Pass:
    def __init__(self, chip: hwmodels.Hardware, threads: int | None, strict: bool, rewrite: Mode) -> None:
        self.chip, self.machine, self.strict = chip, machine(chip, threads), strict
        self.rewrite = rewrite
        if self.machine.staging is not None:
            raise AkgError(f"relax_pass: {chip.name} is no CPU, and the pass makes code only for CPUs")
        self.report = Report()  # of the latest module

    def transform_module(self, module: tvm.IRModule, _: object) -> tvm.IRModule:
        external = list(module.attrs.get("external_mods", [])) if module.attrs else []
        library, result = Library(self.chip, self.machine, self.rewrite, str(len(external))), module.clone()
        taken, unsupported = 0, list[Unsupported]()
        for name, function in module.functions_items():
            if isinstance(function, relax.Function):
                rewriter = Rewriter(module, library)
                rewritten = rewriter.expression(function)
                result[name] = rewritten if rewriter.taken else function
                taken += rewriter.taken
                unsupported += (
                    Unsupported(name.name_hint, *key, n) for key, n in sorted(rewriter.left.items())
                )
        self.report = Report(taken, library.kernels, tuple(unsupported))
        if listing := "".join(f"\n  {entry}" for entry in unsupported):
            if self.strict:
                raise AkgError(
                    "the module has operators that akgpy cannot compile; "
                    f"without the option strict they stay with Relax:{listing}"
                )
            logging.getLogger("akgpy").warning("akgpy leaves to Relax:%s", listing)
        built = library.built()
        return result.with_attr("external_mods", external + built) if built else result


def relax_pass(
    *,
    hardware: str | os.PathLike[str] | hwmodels.Hardware = "host",
    threads: int | None = None,
    strict: bool = False,
    rewrite: Rewrite = "basic",
    **unknown: Any,
) -> Any:
    """A module pass that puts akgpy's kernels in the place of Relax's operators. Run it before ``LegalizeOps``.

    What it cannot compile stays with Relax and is listed in its ``report``, or with ``strict`` is an error.
    """
    if unknown:
        raise AkgError(
            f"there is no option {next(iter(unknown))!r}; the options are hardware, threads, strict and rewrite"
        )
    return tvm.transform.module_pass(_Pass, opt_level=0, name="akgpy")(
        hwmodels.load(hardware), threads, strict, as_mode(rewrite)
    )

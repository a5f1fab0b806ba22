"""Programs as functions that another runtime calls, with nothing of ours around them.

TVM checks each argument's shape, dtype and strides, and a failed check of a subscript raises an error.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import tvm
from tvm import tirx

from akgpy.codegen.builder import Tir, integer
from akgpy.codegen.llvm import build
from akgpy.codegen.module import Entry, RoutineKey, emit_routines, routine_names
from akgpy.codegen.target import Processor
from akgpy.ir.dtypes import as_dtype
from akgpy.ir.graph import Check
from akgpy.schedule.launches import Schedule


class Signature(NamedTuple):
    schedule: Schedule
    #: Shapes and dtypes in the order of the call, by the schedule's numbers. Unused ones may be missing.
    parameters: Mapping[int, tuple[Sequence[Tir], str]]
    checks: Sequence[Check]


def build_library(entries: Mapping[str, Signature], processor: Processor) -> tvm.runtime.Module:
    """A function for each name, which runs its schedule's launches but not its setup."""
    names = routine_names(launch for entry in entries.values() for launch in entry.schedule.launches)
    functions = emit_routines(names, processor)
    for name, entry in entries.items():
        body = _Checked(names, entry).emit(entry.schedule.launches)
        functions[tvm.ir.GlobalVar(name)] = body.with_attr("global_symbol", name)
    has_bfloat = any(dtype == "bfloat16" for x in entries.values() for _, dtype in x.parameters.values())
    lowering = [tirx.transform.prim_func_pass(_without_bfloat, opt_level=0)] * has_bfloat
    return build(tvm.IRModule(functions), processor, more_passes=lowering)


def _without_bfloat(function: Tir, *_: object) -> Tir:
    """LLVM's code generator has no type for it, not even behind a pointer. The routines have none anyway."""
    if "global_symbol" not in function.attrs:
        return function
    return tirx.transform.BF16StorageLegalize()(tvm.IRModule({"entry": function}))["entry"]


class _Checked(Entry):
    def __init__(self, callees: Mapping[RoutineKey, Tir], signature: Signature) -> None:
        super().__init__(callees, 0)
        self.checks = signature.checks
        self.addresses = [None] * signature.schedule.arguments
        for k, (shape, dtype) in signature.parameters.items():
            alignment = as_dtype(dtype).itemsize
            self.tensors.append(
                tirx.decl_buffer(shape, dtype, f"arg{k}", data_alignment=alignment, layout=None)
            )
            pointer = tirx.reinterpret("handle", tirx.buffer_data(self.tensors[-1]))
            self.addresses[k] = self.builder.let(pointer, "handle", "data")

    def _fail(self, number: int) -> None:
        check = self.checks[number]
        message = f"{check.witness.origin}: {check.subscript.complaint('of an element')}"
        never = integer(0, "bool")  # the condition comes first, whatever the names of TVM's parameters say
        self.builder.emit(tirx.AssertStmt(never, tvm.ir.StringImm("IndexError"), [tvm.ir.StringImm(message)]))

"""A whole program as one TVM module, whose ``main`` runs every launch with no Python between them.

``main`` takes a NumPy array per argument and reads only its address: the runtime has checked the
rest. It returns 0, or the number of a failed check plus one, having put its witness first in the arena.
``setup``, where there is one, takes the same arguments and fills the memory that is kept between calls.
"""

import os
import re
import threading
from collections.abc import Sequence

import tvm
from tvm import tirx

from akgpy.codegen.builder import Builder, Tir, all_of, flat_buffer, integer
from akgpy.codegen.loops import emit_loops
from akgpy.codegen.routines import emit_routine
from akgpy.codegen.target import Processor
from akgpy.ir.dtypes import INT64
from akgpy.ir.graph import Check
from akgpy.schedule.launches import Call, Launch, Location, Schedule
from akgpy.schedule.passes import Routine

_DATA_FIELD = 1  # of a DLTensor, as tvm_struct_get numbers them
_DEBUG_LINE = re.compile(r"^(\.Ltmp\d+:|\t\.(loc|file|cfi_\w+)\b.*)\n", re.MULTILINE)

#: TVM sets LLVM's options for the whole process while it generates code.
LLVM_LOCK = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=LLVM_LOCK.acquire, after_in_parent=LLVM_LOCK.release, after_in_child=LLVM_LOCK.release
    )


def emit_module(schedule: Schedule, processor: Processor) -> tvm.IRModule:
    routines = _Routines(processor)
    entries = {"main": schedule.launches} | ({"setup": schedule.setup} if schedule.setup else {})
    functions = {
        tvm.ir.GlobalVar(name): _Entry(routines, schedule.arguments)
        .emit(launches)
        .with_attr("global_symbol", name)
        for name, launches in entries.items()
    }
    return tvm.IRModule(routines.functions | functions)


def build(module: tvm.IRModule, processor: Processor, *, optimised: bool = True) -> tvm.runtime.Module:
    """TVM's usual passes rewrite float arithmetic, and nothing here needs them: only the entry is lowered."""
    target = processor.tvm_target(optimised=optimised)
    passes = [
        tirx.transform.BindTarget(target),
        tirx.transform.MakePackedAPI(),
        tirx.transform.LowerTVMBuiltin(),
    ]
    with LLVM_LOCK:
        return tvm.get_global_func("target.build.llvm")(tvm.ir.transform.Sequential(passes)(module), target)


def assembly(module: tvm.IRModule, processor: Processor) -> str:
    """The machine code as text, without its debugging information."""
    code = build(module, processor)
    with LLVM_LOCK:
        text = str(code.inspect_source("asm"))
    return _DEBUG_LINE.sub("", text.partition("\t.section\t.debug")[0])


class _Routines:
    """Emits each routine once."""

    def __init__(self, processor: Processor) -> None:
        self.features = processor.features
        self.names: dict[tuple[Routine, int], Tir] = {}
        self.functions: dict[Tir, Tir] = {}

    def name(self, routine: Routine, slice_rank: int) -> Tir:
        if (key := (routine, slice_rank)) not in self.names:
            name = self.names[key] = tvm.ir.GlobalVar(f"nest{len(self.names)}")
            self.functions[name] = emit_routine(routine, name.name_hint, self.features, slice_rank)
        return self.names[key]


class _Entry:
    def __init__(self, routines: _Routines, arguments: int) -> None:
        self.routines, self.builder = routines, Builder()
        self.tensors = [tirx.Var(f"arg{k}", "handle") for k in range(arguments)]
        self.addresses = [
            self.builder.let(tirx.tvm_struct_get(tensor, 0, _DATA_FIELD, "handle"), "handle", "data")
            for tensor in self.tensors
        ]

    def emit(self, launches: Sequence[Launch]) -> Tir:
        for launch in launches:
            if launch.cores == 1:
                for call in launch.calls:
                    self._call(call, self.addresses, integer(0))
            else:
                self._parallel(launch)
            for merge in launch.merges:
                self._call(merge, self.addresses, integer(0))
            for number, witness in launch.checks:
                self._check(number, witness)
        self.builder.emit(tirx.Return(integer(0)))
        return tirx.PrimFunc(self.tensors, self.builder.finish(), ret_type=tvm.ir.PrimType("int64"))

    def _call(self, call: Call, addresses: Sequence[Tir], task: Tir, coordinates: Sequence[Tir] = ()) -> None:
        pointers = [_address(location, addresses, task) for location in call.locations]
        if isinstance(call.routine, Routine):
            name = self.routines.name(call.routine, len(coordinates))
            self.builder.emit(tirx.Evaluate(tvm.ir.Call(name, [*pointers, task, *coordinates], ret_ty="int32")))
            return
        steps = call.routine.steps

        def leaf(number: int, coordinates: Sequence[Tir]) -> None:
            for inner in steps[number].calls:
                self._call(inner, [pointers[k] for k in steps[number].arguments], integer(0), coordinates)

        emit_loops(call.routine.loops, {"core": task}, self.builder, leaf)

    def _parallel(self, launch: Launch) -> None:
        with self.builder.loop(integer(launch.cores), parallel=True) as core:
            for call in launch.calls:
                end = call.first_core + call.tasks
                bounds = [tirx.GE(core, integer(call.first_core))] * (call.first_core > 0)
                with self.builder.when(all_of(bounds + [tirx.LT(core, integer(end))] * (end < launch.cores))):
                    self._call(call, self.addresses, tirx.Sub(core, integer(call.first_core)))

    def _check(self, number: int, witness: Location) -> None:
        arena = flat_buffer(f"check{number}", INT64, witness.offset // INT64.itemsize + 1)
        pointer = tirx.reinterpret(
            tvm.ir.PointerType(tvm.ir.PrimType("int64")), self.addresses[witness.argument]
        )
        self.builder.emit(tirx.DeclBuffer(arena, data=pointer))
        value = self.builder.let(tirx.BufferLoad(arena, [integer(witness.offset // INT64.itemsize)]))
        with self.builder.when(tirx.NE(value, integer(Check.PASSED))):
            self.builder.emit(tirx.BufferStore(arena, value, [integer(0)]))
            self.builder.emit(tirx.Return(integer(number + 1)))


def _address(location: Location, addresses: Sequence[Tir], task: Tir) -> Tir:
    offset = integer(location.offset)
    if location.per_task:
        offset = tirx.Add(offset, tirx.Mul(task, integer(location.per_task)))
    base = addresses[location.argument]
    return tirx.handle_add_byte_offset(base, offset) if location.offset or location.per_task else base

"""The machine code of all regions of a module, as one of TVM's external modules."""

import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import tvm
from tvm import relax

from akgpy.codegen import embedded, llvm, module, target
from akgpy.fusion.inlining import Given
from akgpy.fusion.plan import FusionPlan, plan_fusion
from akgpy.fusion.precedents import Precedents
from akgpy.hosts.relax.reading import Relax
from akgpy.hwmodels import Hardware
from akgpy.ir.dtypes import INT64, Array
from akgpy.ir.graph import Graph
from akgpy.rewrite.options import Mode
from akgpy.runtime.executable import as_bytes
from akgpy.runtime.threads import run_on_cores
from akgpy.schedule.launches import Schedule
from akgpy.schedule.nest import NestSchedule
from akgpy.schedule.program import build_schedule
from akgpy.tiling.machine import Machine

_BYTE = np.dtype("uint8")


@dataclass(frozen=True)
class _Region:
    name: str
    plan: FusionPlan
    schedule: Schedule
    processor: target.Processor

    @cached_property
    def setup(self) -> Relax:
        code = llvm.build(
            module.emit_module(replace(self.schedule, launches=()), self.processor), self.processor
        )
        with llvm.LLVM_LOCK:
            return code["setup"]


class Library:
    def __init__(self, chip: Hardware, machine: Machine, rewrite: Mode, salt: str) -> None:
        """``salt`` tells its names from those of the libraries that the module has already."""
        self.machine, self.processor, self.salt = machine, target.processor(chip.target), salt
        self.rewrite = rewrite
        self.kernels = 0  # over all calls
        self._regions: dict[str, _Region] = {}
        self._entries: dict[str, embedded.Signature] = {}
        self._precedents, self._nests = Precedents(), dict[Hashable, NestSchedule]()

    def call(self, graph: Graph, operands: Sequence[Relax], types: Sequence[Relax]) -> Relax:
        """Relax's call of ``graph``. After its outputs it may give an arena, whose memory Relax then plans."""
        can_fold = target.why_not_runnable(self.processor) is None
        fixed = {k: x for k, x in enumerate(operands) if can_fold and isinstance(x, tvm.ir.GenericConst)}
        region = self._region(graph, frozenset(fixed))
        schedule, first = region.schedule, len(graph.inputs) + len(graph.outputs)
        self.kernels += len(region.plan.groups)

        data = dict(enumerate(map(as_bytes, region.plan.program.constants), first))
        if schedule.kept_bytes:
            values = {k: as_bytes(x.value.numpy()) for k, x in fixed.items()} | data
            data[first + len(data)] = _kept(region, values)
        # A weight that was packed is needed no more.
        used = {at.argument for x in schedule.launches for call in x.calls + x.merges for at in call.locations}
        given = dict(enumerate(operands)) | {k: relax.const(array, "uint8") for k, array in data.items()}
        given = {k: operand for k, operand in given.items() if k in used}
        results = dict(enumerate(types, len(graph.inputs)))
        if schedule.arena_bytes:
            results[schedule.arguments - 1] = relax.TensorType(
                [schedule.arena_bytes // INT64.itemsize], "int64"
            )
        parameters = {k: operand.ty for k, operand in given.items()} | results
        self._entries[region.name] = embedded.Signature(
            schedule,
            {k: (tuple(x.shape.values), str(x.dtype)) for k, x in parameters.items()},
            region.plan.graph.checks,
        )
        wanted = list(results.values())
        return relax.call_dps_packed(region.name, relax.Tuple(list(given.values())), wanted)

    def _region(self, graph: Graph, fixed: frozenset[int]) -> _Region:
        """Equal regions are compiled once."""
        origins = [tensor.origin for tensor in graph.tensors]
        setting = f"{self.salt} {self.machine} {self.processor.identity} {self.rewrite}"
        key = f"{setting} {sorted(fixed)} {origins} {graph}"
        name = f"akgpy_{hashlib.sha256(key.encode()).hexdigest()[:24]}"
        if name not in self._regions:
            plan = plan_fusion(graph, self.machine, Given(constants=fixed), self.rewrite, self._precedents)
            self._regions[name] = _Region(name, plan, build_schedule(plan, self._nests), self.processor)
        return self._regions[name]

    def built(self) -> list[tvm.runtime.Module]:
        return [embedded.build_library(self._entries, self.processor)] if self._entries else []


def _kept(region: _Region, values: dict[int, Array]) -> Array:
    """Folds and packs the constants now. That reads no other input, and writes no output."""
    schedule = region.schedule
    sizes = [schedule.kept_bytes, *[schedule.arena_bytes] * bool(schedule.arena_bytes)]
    blocks = [np.zeros(size, _BYTE) for size in sizes]
    arguments = [values.get(k, np.zeros(1, _BYTE)) for k in range(schedule.arguments - len(blocks))]
    run_on_cores(region.setup, arguments + blocks, max(launch.cores for launch in schedule.setup))
    return blocks[0]

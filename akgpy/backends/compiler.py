"""The options of a compilation, and the back end that they lead to."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, replace

from akgpy import hwmodels, words
from akgpy.backends.cpu import CpuStages
from akgpy.backends.cuda import CudaStages
from akgpy.backends.npu import NpuStages
from akgpy.backends.stages import Request, Stages
from akgpy.fusion.plan import prepared_for_chunks
from akgpy.fusion.workloads import Workload
from akgpy.ir.graph import Graph
from akgpy.rewrite.options import Mode, Search
from akgpy.runtime import cache
from akgpy.runtime.database import Key
from akgpy.runtime.executable import Demand
from akgpy.runtime.program import Program, Simulate
from akgpy.schedule.gpu.target import for_cuda, runs_cuda
from akgpy.tiling.machine import Machine, machine


def backend_for(chip: hwmodels.Hardware, threads: int | None) -> tuple[type[Stages], Machine]:
    """The back end for a tree, and the machine that it plans with."""
    found = machine(chip, threads)
    if found.staging is None:
        return CpuStages, found
    if runs_cuda(found):
        return CudaStages, for_cuda(found)
    return NpuStages, found


@dataclass(frozen=True)
class Compiler:
    """The options that hold for a graph and for each of its pieces."""

    chip: hwmodels.Hardware
    threads: int | None
    simulate: Simulate
    rewrite: Mode

    @property
    def machine(self) -> Machine:
        return backend_for(self.chip, self.threads)[1]

    @property
    def is_for_gpu(self) -> bool:
        return runs_cuda(self.machine)

    @property
    def device_bytes(self) -> int | None:
        return None if self.machine.staging is None else self.chip.memory.capacity

    @property
    def for_merging(self) -> Compiler:
        """States of chunks lie in main memory, and merge there."""
        return self if self.machine.staging is None else Compiler(hwmodels.load("host"), 1, False, "basic")

    def tuning_key(self, workload: Workload) -> Key:
        processor = ""
        if self.machine.staging is None:
            from akgpy.codegen import target

            processor = target.processor(self.chip.target).identity
        hardware = hashlib.sha256(f"{words.steady(self.machine)} {processor}".encode()).hexdigest()
        return Key(workload.key, hardware[:32], cache.key([])[:32])

    def stages(self, request: Request) -> Stages:
        return backend_for(self.chip, self.threads)[0](request, {})

    def _of_piece(self, graph: Graph) -> Stages:
        """A search has had its turn with the whole graph."""
        own = replace(self, rewrite="basic") if isinstance(self.rewrite, Search) else self
        return own.stages(Request(graph, own))

    def prepared(self, graph: Graph) -> Graph:
        return prepared_for_chunks(graph, self.machine, self.rewrite)

    def demand(self, graph: Graph) -> Demand:
        """Choosing chunks asks for dozens, so another process finds them in the cache."""
        stages = self._of_piece(graph)
        if stored := cache.load_bytes(name := f"{stages.key('demand')}.json"):
            return Demand(*json.loads(stored))
        cache.store_bytes(name, json.dumps(stages.demand).encode())
        return stages.demand

    def program(self, graph: Graph) -> Program:
        return self._of_piece(graph).program(dense_only=True)

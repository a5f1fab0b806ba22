"""From a file to a program."""

import functools
import os
import tempfile
from pathlib import Path
from typing import NoReturn

from akgpy import writing
from akgpy.artefacts import archive
from akgpy.artefacts.records import Described, ForShapes, InChunks, InRange, Whole
from akgpy.chunks.program import ChunkedProgram
from akgpy.errors import AkgError
from akgpy.ranges.dispatch import Listed
from akgpy.ranges.restricted import Restricted
from akgpy.runtime import linking
from akgpy.runtime.executable import Demand, Executable
from akgpy.runtime.gpu import bundles
from akgpy.runtime.gpu.kernels import cuda_kernel
from akgpy.runtime.gpu.program import gpu_program
from akgpy.runtime.gpu.simulation import simulated
from akgpy.runtime.linking import CpuCode
from akgpy.runtime.npu import simulation as npu
from akgpy.runtime.profiling import Timed
from akgpy.runtime.program import Kernel, Program, Simulate, as_simulate
from akgpy.schedule.device import DeviceCode


def load_program(path: str | os.PathLike[str], *, simulate: Simulate | None = None) -> Program:
    """The program that ``program.save`` or ``akgpy build`` wrote. It holds code, so load only what you trust.

    ``simulate`` takes the place of the option that a GPU's or an NPU's program was compiled with.
    """
    name = writing.as_path(path, "load_program")
    if os.path.isdir(name) and not os.path.exists(name := os.path.join(name, bundles.PROGRAM)):
        raise AkgError(
            f"{path}: this folder has no {bundles.PROGRAM}; akgpy build writes one into a GPU's bundle"
        )
    saved, made = archive.read(name), dict[int, Program]()

    def program(record: Described) -> Program:
        match record:
            case ForShapes():
                return Listed(record.graph, [*map(program, record.members)])
            case InChunks():
                return ChunkedProgram(
                    record.graph, record.route, {g: program(x) for g, x in record.programs.items()}
                )
            case InRange():
                return Restricted(program(record.whole), record.graph, record.extras)
        if id(record) not in made:
            own = (
                record
                if simulate is None or isinstance(record.code, CpuCode)
                else record._replace(simulate=simulate)
            )
            made[id(record)] = _Loaded(own).program()
        return made[id(record)]

    try:
        found = program(saved.program)
        if simulate is not None:
            has_simulator = any(not isinstance(x._dense.code, CpuCode) for x in made.values())
            as_simulate(simulate, has_simulator=has_simulator, name="its hardware")
    except AkgError as error:
        raise AkgError(f"{name}: {error}") from None
    found._supplied = dict(saved.supplied)
    return found


class _Loaded:
    """Stands in for the stages that made the code."""

    cache_entries = ()

    def __init__(self, record: Whole) -> None:
        self._record, self.code, self.simulate, self.checks = (
            record,
            record.code,
            record.simulate,
            record.checks,
        )

    def program(self) -> Program:
        graph, constants = self._record.graph, self._record.constants
        if isinstance(self.code, DeviceCode):
            return gpu_program(graph, constants, self, self.code)
        return Program(graph, constants, lambda _: self, dense_only=True)

    @functools.cached_property
    def executable(self) -> Executable:
        if isinstance(self.code, CpuCode):
            return _machine_code(self.code)
        if isinstance(self.code, DeviceCode):
            return simulated(self.code, checking=self.simulate == "check")
        return npu.executable(self.code, simulate=bool(self.simulate))

    @functools.cached_property
    def kernels(self) -> tuple[Kernel, ...]:
        code, tiles = self.code, self._record.tiles
        if isinstance(code, CpuCode):
            assembly = functools.partial(self._lacks, "its assembly")
            return tuple(
                Kernel(x, text.__str__, assembly) for x, text in zip(tiles, self._record.sources, strict=True)
            )
        if isinstance(code, DeviceCode):
            return tuple(cuda_kernel(x, code, kernel) for x, kernel in zip(tiles, code.kernels, strict=True))
        pairs = zip(tiles, code.schedule.kernels, strict=True)
        return tuple(npu.piped_kernel(x, kernel, code.hardware) for x, kernel in pairs)

    @property
    def demand(self) -> Demand:
        needs = self.executable.needs
        return Demand(needs.kept_bytes + needs.arena_bytes, needs.seconds)

    @property
    def timed(self) -> Timed:
        self._lacks("a profile")

    def _lacks(self, what: str) -> NoReturn:
        raise AkgError(f"{self._record.graph.name} was loaded from a file; for {what}, compile its graph")


def _machine_code(code: CpuCode) -> Executable:
    from akgpy.codegen import target  # late, since it imports TVM

    if obstacle := target.why_not_runnable(target.Processor(code.triple, code.cpu, frozenset(code.features))):
        raise AkgError(
            f"this program cannot run here: {obstacle}; build it for this processor, or an older one"
        )
    try:
        with tempfile.TemporaryDirectory(prefix="akgpy-", ignore_cleanup_errors=True) as folder:
            Path(folder, code.image.name).write_bytes(code.image.content)
            return linking.load(Path(folder, code.image.name), code.needs)
    except (OSError, RuntimeError, ValueError) as error:
        raise AkgError(
            f"its code cannot be loaded: {error}; TMPDIR must name a folder that can be written and run from"
        ) from None

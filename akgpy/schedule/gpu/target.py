"""Which machines get CUDA, and which of their units it drives."""

from dataclasses import replace

from akgpy.errors import AkgError
from akgpy.tiling.machine import Machine
from akgpy.tiling.staging import Engine

WARP = 32
MMA_SHAPE = (16, 8, 16)
_MMA_DTYPES = ("float16", "bfloat16")
_FIRST_WITH_MMA = 80
_MOST_THREADS = 1024


def runs_cuda(machine: Machine) -> bool:
    return machine.threads is not None


def for_cuda(machine: Machine) -> Machine:
    """The machine to plan with: without the matrix units for which there is no instruction here."""
    assert machine.staging is not None
    threads = machine.staging.threads
    assert threads is not None
    if threads.warp != WARP or threads.per_block > _MOST_THREADS:
        raise AkgError(
            f"CUDA has warps of {WARP} threads and blocks of at most {_MOST_THREADS}, but this hardware has "
            f"{threads.warp} and {threads.per_block}; akgpy.fusion.fuse and akgpy.tiling.query give its plans"
        )
    has_mma = int(threads.arch.removeprefix("sm_").rstrip("af")) >= _FIRST_WITH_MMA
    engines: list[Engine] = []
    for engine in machine.staging.engines:
        if len(engine.stores) != 2 or not engine.home.is_registers:
            names = ", ".join(store.name for store in engine.stores)
            raise AkgError(
                f"CUDA has one scratchpad with registers below it, but the unit {engine.unit.name} has {names}"
            )
        dtypes = tuple(name for name in _MMA_DTYPES if name in (engine.unit.dtypes or _MMA_DTYPES))
        if engine.unit.kind != "matrix":
            engines.append(engine)
        elif has_mma and engine.unit.shape == MMA_SHAPE and dtypes:
            engines.append(replace(engine, unit=engine.unit.model_copy(update={"dtypes": dtypes})))
    return replace(machine, staging=replace(machine.staging, engines=tuple(engines)))

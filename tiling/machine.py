"""A hardware tree as one core sees it: the chain of memories from the root down to its registers."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from numbers import Integral

from akgpy.errors import AkgError
from akgpy.hwmodels import Hardware, Memory, Threads
from akgpy.tiling.limits import DoesNotFitError
from akgpy.tiling.staging import Path, Staging, instances, staging

MAX_THREADS = 1024
_REGISTERS_UNLESS_STATED = 16


@dataclass(frozen=True, slots=True)
class Level:
    name: str
    capacity: int  # bytes of one instance
    bandwidth: float  # of one instance, to all the cores under it
    port_bandwidth: float  # to one core
    latency: float
    line: int
    instances: int

    def sharers(self, cores: int) -> int:
        """How many of ``cores`` busy cores use one instance."""
        return -(-cores // self.instances)

    def share(self, cores: int) -> int:
        """The bytes that each busy core can count on."""
        return self.capacity // self.sharers(cores)

    def rate(self, cores: int) -> float:
        """The bytes per second that reach each busy core."""
        return min(self.port_bandwidth, self.bandwidth / self.sharers(cores))


@dataclass(frozen=True, slots=True)
class Machine:
    levels: tuple[Level, ...]  # main memory and the caches
    register_name: str
    registers: int
    vector_bytes: int
    unit: str
    rate: float  # vector instructions per second on one core
    in_flight: int  # independent multiply-adds that keep the pipes full
    cores: int
    launch: float
    staging: Staging | None = field(hash=False)  # all that lies below the caches, if that is scratchpads

    @property
    def working(self) -> int:
        """The outermost cache that a core has for itself, or else the innermost level."""
        own = (k for k, level in enumerate(self.levels) if k and level.instances == self.levels[-1].instances)
        return max(next(own, 0), self.pack_level)

    @property
    def threads(self) -> Threads | None:
        return self.staging.threads if self.staging else None

    @property
    def is_npu(self) -> bool:
        """Whether it has scratchpads and no threads."""
        return self.staging is not None and self.staging.threads is None

    @property
    def line(self) -> int:
        return max(level.line for level in self.levels)

    @property
    def pack_level(self) -> int:
        """The memory for packed panels and slices: the second cache from the inside, where there are two."""
        caches = len(self.levels) - 1
        return caches - 1 if caches > 1 else caches

    def lanes(self, itemsize: int) -> int:
        return min(64, max(1, self.vector_bytes // itemsize))

    def home(self, nbytes: int) -> Level:
        """The innermost memory that holds ``nbytes`` from one use to the next."""
        return next((level for level in reversed(self.levels) if nbytes <= level.capacity), self.levels[0])


def machine(
    hardware: Hardware, threads: int | None = None, reserved: Mapping[str, int] | None = None
) -> Machine:
    """The path to the widest unit of the tree. ``threads`` takes the place of the tree's count of cores.

    ``reserved`` has the bytes of each memory that tiles must leave free.
    """
    if threads is not None and (
        isinstance(threads, bool) or not isinstance(threads, Integral) or not 1 <= threads <= MAX_THREADS
    ):
        raise AkgError(f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")
    return _machine(hardware, threads and int(threads), tuple((reserved or {}).items()))


@functools.lru_cache(maxsize=64)
def _machine(hardware: Hardware, threads: int | None, reservations: tuple[tuple[str, int], ...]) -> Machine:
    reserved, paths = dict(reservations), dict(_paths((hardware.memory,)))
    choices = [(path, unit) for path in paths.values() for unit in path[-1].units]
    has_scratchpads = any(path[-1].kind == "scratchpad" for path in paths.values())
    path, unit = max(
        choices, key=lambda c: (c[1].kind != "matrix", c[1].kind == "vector", c[1].width * c[1].rate)
    )
    if unit.kind == "matrix" and not has_scratchpads:
        raise AkgError(f"the hardware {hardware.name!r} has no scalar or vector unit to run a kernel on")
    width = unit.width if unit.kind == "vector" else 1
    cores = threads or min(instances(path) * (1 if has_scratchpads else unit.count), MAX_THREADS)
    levels = []
    for k, memory in enumerate(itertools.takewhile(lambda memory: memory.kind != "scratchpad", path)):
        if memory.kind != "registers":
            figures = memory.bandwidth, memory.port_bandwidth, memory.latency, memory.alignment
            levels.append(Level(memory.name, _left(memory, reserved), *figures, instances(path[: k + 1])))
    stated = path[-1].kind == "registers"
    return Machine(
        levels=tuple(levels),
        register_name=path[-1].name if stated else unit.name,
        registers=max(1, _left(path[-1], reserved) // unit.width) if stated else _REGISTERS_UNLESS_STATED,
        vector_bytes=width,
        unit=unit.name,
        rate=unit.rate,
        in_flight=max(1, round(unit.rate * unit.latency)),
        cores=cores,
        launch=hardware.launch,
        staging=staging(hardware, paths, threads, reserved) if has_scratchpads else None,
    )


def _paths(path: Path) -> Iterator[tuple[str, Path]]:
    yield path[-1].name, path
    for child in path[-1].children:
        yield from _paths((*path, child))


def _left(memory: Memory, reserved: Mapping[str, int]) -> int:
    if (taken := reserved.get(memory.name, 0)) >= memory.capacity:
        raise DoesNotFitError(
            f"no tile fits {memory.name}: {taken} bytes are reserved of its {memory.capacity}"
        )
    return memory.capacity - taken

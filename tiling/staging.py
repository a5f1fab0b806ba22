"""A tree with scratchpads as its units see it: the memories through which their operands must be copied."""

from collections.abc import Mapping
from dataclasses import dataclass

from akgpy.errors import AkgError
from akgpy.hwmodels import Hardware, Memory, Threads, Unit
from akgpy.hwmodels import paths as copies

Path = tuple[Memory, ...]  # from the root down


@dataclass(frozen=True, slots=True)
class Store:
    """A memory that the program fills itself. The figures are for one core."""

    name: str
    capacity: int
    reserved: int  # by the user: per block or per thread on a machine with threads
    alignment: int
    bank_width: int  # 0 without banks
    is_registers: bool
    is_first: bool  # on its way from main memory
    roles: frozenset[str]  # of left, right and result: those that pass through it
    source: str
    supply: float  # bytes per second into it
    latency: float  # of the memory that supplies it


@dataclass(frozen=True, slots=True)
class Engine:
    unit: Unit
    rate: float  # instructions per second on one core
    cores: int
    stores: tuple[Store, ...]  # parents first
    home: Store  # of its results
    label: str  # which no other unit of the tree has

    def lanes(self, itemsize: int, threads: Threads | None) -> int:
        width = self.unit.width if self.unit.kind == "vector" else 0
        return max(1, width // (max(4, itemsize) if threads else itemsize))


@dataclass(frozen=True, slots=True)
class Staging:
    engines: tuple[Engine, ...]
    threads: Threads | None
    paths: tuple[copies.Path, ...]

    @property
    def matrix_dtypes(self) -> set[str]:
        return {name for e in self.engines if e.unit.kind == "matrix" for name in e.unit.dtypes}

    def matrix(self, dtype: str) -> Engine | None:
        able = [e for e in self.engines if e.unit.kind == "matrix" and dtype in (e.unit.dtypes or [dtype])]
        return max(
            able,
            key=lambda e: e.cores * e.rate * e.unit.shape[0] * e.unit.shape[1] * e.unit.shape[2],
            default=None,
        )

    def general(self, dtype: str) -> Engine | None:
        """The fastest vector or scalar unit. One that lists ``dtype`` goes before one that takes all."""
        able = [e for e in self.engines if e.unit.kind != "matrix"]
        if self.threads or dtype != "bool":  # an NPU's vector unit has masks
            able = [e for e in able if dtype in (e.unit.dtypes or [dtype])]
        return max(
            able,
            key=lambda e: (e.unit.kind == "vector", bool(e.unit.dtypes), e.cores * e.rate * e.unit.width),
            default=None,
        )


def staging(
    hardware: Hardware, paths: Mapping[str, Path], cores: int | None, reserved: Mapping[str, int]
) -> Staging:
    """``cores`` takes the place of the tree's count."""
    engines = []
    for path in paths.values():
        for unit in path[-1].units:
            if not any(memory.kind == "scratchpad" for memory in path):
                raise AkgError(
                    f"{hardware.name}: the unit {unit.name} has no scratchpad above it, as others do"
                )
            sources = [paths[name] for name in unit.reads] or [path]
            ways = {role: next((p for p in sources if _holds(p[-1], role)), path) for role in ("left", "right")}
            roles: dict[str, set[str]] = {}
            for role, way in (ways | {"result": path}).items():
                for memory in _managed(way):
                    if _holds(memory, role) or memory is way[-1]:
                        roles.setdefault(memory.name, set()).add(role)
            count = instances(path)
            stores = {
                name: _store(hardware, paths[name], count, frozenset(roles[name]), reserved.get(name, 0))
                for name in paths
                if name in roles
            }
            home, label = stores[path[-1].name], copies.unit_label(hardware, path[-1], unit)
            engines.append(
                Engine(unit, unit.rate * unit.count, cores or count, (*stores.values(),), home, label)
            )
    return Staging(tuple(engines), hardware.threads, copies.paths(hardware))


def instances(path: Path) -> int:
    return path[-1].count * (instances(path[:-1]) if len(path) > 1 else 1)


def _holds(memory: Memory, role: str) -> bool:
    return not memory.holds or role in memory.holds


def _managed(path: Path) -> Path:
    """The part of a path from its first scratchpad on."""
    return path[next((k for k, memory in enumerate(path) if memory.kind == "scratchpad"), len(path) - 1) :]


def _store(hardware: Hardware, path: Path, cores: int, roles: frozenset[str], reserved: int) -> Store:
    memory, parent = path[-1], path[-2]
    inward = [link.bandwidth for link in hardware.links if (link.start, link.end) == (parent.name, memory.name)]
    is_first = len(_managed(path)) == 1
    shared = parent.bandwidth if is_first else parent.bandwidth / -(-cores // instances(path[:-1]))
    return Store(
        name=memory.name,
        capacity=memory.capacity // -(-cores // instances(path)),
        reserved=reserved,
        alignment=memory.alignment,
        bank_width=memory.bank_width if memory.banks else 0,
        is_registers=memory.kind == "registers",
        is_first=is_first,
        roles=roles,
        source=parent.name,
        supply=inward[0] if inward else min(parent.port_bandwidth, shared),
        latency=parent.latency,
    )

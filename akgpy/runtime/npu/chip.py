"""What the simulator reads from a hardware tree."""

from collections.abc import Iterator

from akgpy.hwmodels import Hardware, Memory, Unit
from akgpy.hwmodels.paths import paths, unit_label
from akgpy.schedule.npu.instructions import CoreCode


class Chip:
    def __init__(self, hardware: Hardware) -> None:
        self.hardware, self.main = hardware, hardware.memory
        self.ways = {way[-1].name: way for way in _ways((hardware.memory,))}
        self.memories = {name: way[-1] for name, way in self.ways.items()}
        self.units = {
            unit_label(hardware, way[-1], unit): (unit, _worked_on(way, unit))
            for way in self.ways.values()
            for unit in way[-1].units
        }
        self._cores = {
            unit_label(hardware, memory, unit): self.instances(name)
            for name, memory in self.memories.items()
            for unit in memory.units
        }
        self.paths = {(path.start, path.end): path for path in paths(hardware)}
        self.clock = max(unit.rate for unit, _ in self.units.values())  # cycles per second
        self.line = max(m.alignment for name in self.memories for m in self.levels_above(name))

    def instances(self, name: str) -> int:
        way = self.ways[name]
        return way[-1].count * (self.instances(way[-2].name) if way[1:] else 1)

    def capacities(self, code: CoreCode) -> dict[str, int]:
        """What each of the code's cores has of each memory. Cores beyond the tree's bring their own."""
        cores = min(
            [code.core.extent, *(self._cores.get(x.pipe.name, code.core.extent) for x in code.instructions)]
        )
        return {name: x.capacity // -(-cores // self.instances(name)) for name, x in self.memories.items()}

    def levels_above(self, name: str) -> list[Memory]:
        """Main memory and the caches between it and the first scratchpad on the way to a memory."""
        way = self.ways[name]
        return list(way[: next((k for k, m in enumerate(way) if m.kind == "scratchpad"), len(way))])


def _worked_on(way: tuple[Memory, ...], unit: Unit) -> Memory:
    """A vector or scalar instruction streams its tile through the registers by itself."""
    return next(m for m in reversed(way) if unit.kind == "matrix" or m.kind != "registers")


def _ways(way: tuple[Memory, ...]) -> Iterator[tuple[Memory, ...]]:
    yield way
    for child in way[-1].children:
        yield from _ways((*way, child))

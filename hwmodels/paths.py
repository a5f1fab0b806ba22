"""The copies that a program may make on a machine with scratchpads.

Caches are not addressed: a copy that passes them starts or ends in main memory. Data goes down from a memory
to a child that may hold the same, up where both may hold results, along a link, or within one memory.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from akgpy.hwmodels.model import Hardware, Memory, Unit

_ROLES = ("left", "right", "result")
_LONGEST_GRAIN = 32  # a coarser alignment is that of a block of several rows, such as a matrix unit's


class Path(NamedTuple):
    """To and from main memory, the limits and the latency of that memory and its caches hold besides."""

    start: str
    end: str
    bandwidth: float  # for one core
    latency: float


def grain(alignment: int) -> int:
    """What each row of a tile starts at a multiple of, in a memory whose buffers have this alignment."""
    return math.gcd(alignment, _LONGEST_GRAIN)


def cores_under(memory: Memory) -> int:
    """Those that share one instance of it."""
    return max((child.count * cores_under(child) for child in memory.children), default=1)


def unit_label(hardware: Hardware, memory: Memory, unit: Unit) -> str:
    """Its name, and before that its memory's if another unit has the same."""
    namesakes = [other for own in hardware.memory.walk() for other in own.units if other.name == unit.name]
    return f"{memory.name}.{unit.name}" if namesakes[1:] else unit.name


def paths(hardware: Hardware) -> tuple[Path, ...]:
    main = hardware.memory.name
    found = {(path.start, path.end): path for path in _of_tree(hardware.memory, main, is_addressed=False)}
    addressed = {name: name for ends in found for name in ends}
    for link in hardware.links:
        ends = addressed.get(link.start, main), addressed.get(link.end, main)
        found[ends] = Path(*ends, link.bandwidth, link.latency)
    return tuple(path for path in found.values() if not path.start == path.end == main)


def _of_tree(memory: Memory, main: str, *, is_addressed: bool) -> Iterator[Path]:
    name = memory.name if is_addressed else main
    if is_addressed:
        yield Path(name, name, memory.port_bandwidth / 2, memory.latency)  # it is both read and written
    for child in memory.children:
        if is_managed := is_addressed or child.kind == "scratchpad":
            roles = set(memory.holds or _ROLES) & set(child.holds or _ROLES)
            speed = (
                min(memory.port_bandwidth, memory.bandwidth / (child.count * cores_under(child)))
                if is_addressed
                else math.inf
            )
            if roles:
                yield Path(name, child.name, speed, memory.latency * is_addressed)
            if "result" in roles:
                yield Path(child.name, name, speed, memory.latency * is_addressed)
        yield from _of_tree(child, main, is_addressed=is_managed)

"""What the solver answers: sizes and loop orders for every level, and the reasons for them."""

import os
from dataclasses import asdict, dataclass
from typing import Any

from akgpy.tiling.files import FORMAT_VERSION, write_plan
from akgpy.tiling.problem import Box, ceil_div
from akgpy.words import duration

#: The level of a pack that covers the whole problem and is made once, ahead of all calls.
AHEAD = -1


@dataclass(frozen=True, slots=True)
class RegisterTile:
    """How one sweep walks the innermost tile."""

    order: tuple[int, ...]  # its loops, outermost first
    steps: Box  # the points of each axis that one iteration covers
    lane: int | None  # the axis along which vectors lie
    lanes: int
    across: int | None  # operands contiguous along this axis are transposed in registers
    cost: float  # instructions per point


@dataclass(frozen=True, slots=True)
class Pack:
    """A factor of a contraction, computed once per tile into scratch in the order that it is read."""

    sweep: int
    factor: int
    level: int  # the position in ``TilePlan.tiles`` of the tile that it covers, or AHEAD
    layout: tuple[int, ...]  # its axes, outermost first
    panel: tuple[int, int] | None  # (axis, width): strips of this width of that axis lie innermost
    registers: RegisterTile


@dataclass(frozen=True, slots=True)
class Tile:
    """The box that one core works on in one memory."""

    memory: str
    sizes: Box
    order: tuple[int, ...]  # of the loops that step these tiles through the one above, outermost first


@dataclass(frozen=True, slots=True)
class LevelCost:
    level: str
    source: str  # the memory that fills it
    capacity_bytes: int  # one core's share, less what is reserved
    resident_bytes: int  # of the staged tensors, with their padding and buffers; never more than the capacity
    moved_bytes: int  # exchanged with the level above by the busiest core
    seconds: float  # that this takes
    staged: tuple[str, ...]  # the tensors whose part of this level's tile stays here
    buffers: int = 1  # 2: the next part is fetched while this one is used


@dataclass(frozen=True, slots=True)
class Effort:
    """The problem's place on the roofline, and the two losses that tiles of a fixed size bring."""

    unit: str
    operations: float  # a multiply-add is two
    peak: float  # operations per second of that unit, on all cores
    main_bytes: float  # exchanged with main memory, if nothing is in a cache beforehand
    filled: float  # the share of the points computed that are no padding
    balance: float  # the cores' mean load over the busiest one's


@dataclass(frozen=True, slots=True)
class Occupancy:
    """Of a machine that runs blocks of threads."""

    blocks: int
    threads: int  # per block
    registers_per_thread: int
    resident: int  # blocks on one core at a time
    limited_by: str  # what keeps it from holding more
    waves: float


@dataclass(frozen=True, slots=True)
class Piping:
    """Of an NPU. Several of these tiles may lie in one memory."""

    inner: Box  # what a matrix unit takes at a time
    side: Box  # the part of its results that leaves it at a time; empty without a matrix unit
    buffers: int  # for each tile that is copied
    result_buffers: int  # for a matrix unit's sums


@dataclass(frozen=True, slots=True)
class TilePlan:
    """Each tile is a whole number of the tiles below it, unless it covers its axis."""

    axes: tuple[str, ...]
    extents: Box
    tiles: tuple[Tile, ...]  # a share of main memory first: one core's, or on scratchpads one block's
    working: str  # the outermost memory that a core has for itself
    costs: tuple[LevelCost, ...]
    effort: Effort
    compute_seconds: float
    waiting_seconds: float  # for latencies that nothing hides
    seconds: float  # predicted
    occupancy: Occupancy | None = None
    # How a core with caches walks the innermost tile:
    register_name: str = ""
    registers: tuple[RegisterTile, ...] = ()  # one per sweep
    main: int = 0  # the sweep that does the most work
    packs: tuple[Pack, ...] = ()
    local_lane: int | None = None  # the axis along which values local to a tile are contiguous, if not the last
    piping: Piping | None = None

    @property
    def levels(self) -> dict[str, dict[str, int]]:
        """``{memory: {axis: size}}``, outermost first. A size above the extent includes padding."""
        boxes = {tile.memory: tile.sizes for tile in self.tiles}
        if self.registers:
            boxes[self.register_name] = self.registers[self.main].steps
        return {memory: dict(zip(self.axes, box, strict=True)) for memory, box in boxes.items()}

    @property
    def tile(self) -> dict[str, int]:
        """The sizes in the ``working`` memory. On a GPU that is the tile of one block."""
        return self.levels[self.working]

    @property
    def scratch_bytes(self) -> int:
        """What stays in the ``working`` memory. On a GPU that is the shared memory of one block."""
        return sum(cost.resident_bytes for cost in self.costs if cost.level == self.working)

    def box(self, level: int) -> Box:
        return self.extents if level == AHEAD else self.tiles[level].sizes

    def local_order(self, axes: tuple[int, ...]) -> tuple[int, ...]:
        """How a value that lives inside a tile lies in memory, outermost axis first."""
        return tuple(sorted(axes, key=lambda axis: axis == self.local_lane))

    @property
    def parts(self) -> Box:
        """Into how many shares each axis is cut."""
        return tuple(ceil_div(n, size) for n, size in zip(self.extents, self.tiles[0].sizes, strict=True))

    @property
    def bound_by(self) -> str:
        """``"compute"``, ``"latency"``, or the memory whose bandwidth is short."""
        times = [("compute", self.compute_seconds), *((cost.source, cost.seconds) for cost in self.costs)]
        return max([*times, ("latency", self.waiting_seconds)], key=lambda item: item[1])[0]

    def to_dict(self) -> dict[str, Any]:
        """As JSON's types. Only ``extents`` and ``levels`` are read back; the rest gives the reasons."""
        return {
            "version": FORMAT_VERSION,
            "extents": dict(zip(self.axes, self.extents, strict=True)),
            "levels": self.levels,
            "predicted": {
                "seconds": self.seconds,
                "bound_by": self.bound_by,
                "compute_seconds": self.compute_seconds,
                "waiting_seconds": self.waiting_seconds,
                "costs": [asdict(cost) | {"staged": list(cost.staged)} for cost in self.costs],
                "effort": asdict(self.effort),
                "occupancy": self.occupancy and asdict(self.occupancy),
            },
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        write_plan(path, self.to_dict())

    def __str__(self) -> str:
        costs, effort = {cost.level: cost for cost in self.costs}, self.effort
        lines = [f"predicted {duration(self.seconds)}, bound by {self.bound_by}"]
        for memory, sizes in self.levels.items():
            line = f"  {memory}: " + " ".join(f"{axis}={size}" for axis, size in sizes.items())
            if cost := costs.get(memory):
                held = (", ".join(cost.staged) or "operands") + f" in {cost.buffers} buffers" * (
                    cost.buffers > 1
                )
                held = f"holds {held}: {cost.resident_bytes} of {cost.capacity_bytes} B; " * bool(
                    cost.resident_bytes
                )
                line += f" ({held}moves {cost.moved_bytes} B)"
            lines.append(line)
        shared = [f"{axis} in {n}" for axis, n in zip(self.axes, self.parts, strict=True) if n > 1]
        lines.append(f"  cores share: {', '.join(shared) or 'nothing'}; balance {effort.balance:.0%}")
        lines.append(f"  {effort.unit}: {1 - effort.filled:.0%} of the points are padding")
        if at := self.occupancy:
            lines.append(
                f"  {at.blocks} blocks of {at.threads} threads with {at.registers_per_thread} registers; "
                f"{at.resident} per core, limited by {at.limited_by}; {at.waves:.3g} waves"
            )
        for pack in self.packs:
            when = "once" if pack.level == AHEAD else f"per tile of {self.tiles[pack.level].memory}"
            lines.append(f"  factor {pack.factor} is packed {when}")
        return "\n".join(lines)

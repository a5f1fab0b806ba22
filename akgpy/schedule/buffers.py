"""The memories that nests touch, and a place for each among a program's arguments."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

from akgpy.fusion import memory
from akgpy.fusion.nests import Nest
from akgpy.fusion.plan import FusionPlan
from akgpy.ir import walk
from akgpy.ir.graph import Tensor
from akgpy.ir.printing import expressions_text, statement_text
from akgpy.schedule.locations import Location
from akgpy.tiling.problem import ALIGNMENT


class Buffers(NamedTuple):
    """Of one part of a group. Its own come with their bytes."""

    outside: Sequence[Tensor]
    kept: Mapping[Tensor, int]  # from call to call
    passing: Mapping[Tensor, int]  # while the group runs


class Placed(NamedTuple):
    places: dict[Hashable, Location]  # by tensor; a part's own are found by the part and the tensor
    arguments: int
    kept_bytes: int
    arena_bytes: int


def place_buffers(plan: FusionPlan, buffers: Mapping[Hashable, Buffers]) -> Placed:
    arguments = plan.program.arguments
    kept: dict[Hashable, memory.Request] = {}
    arena: dict[Hashable, memory.Request] = {}
    end = len(plan.setup + plan.groups)
    for step, group in enumerate(plan.setup + plan.groups):
        for part in group.nests:
            own = buffers[part]
            for tensor in (tensor for tensor in own.outside if tensor not in arguments):
                if tensor in plan.program.fixed:  # what only the setup reads gives way to later constants
                    first = kept[tensor].first if tensor in kept else step
                    kept[tensor] = memory.Request(tensor.nbytes, first, step if step < len(plan.setup) else end)
                else:
                    first = arena[tensor].first if tensor in arena else step
                    arena[tensor] = memory.Request(tensor.nbytes, first, step)
            kept |= {(part, t): memory.Request(nbytes, 0, end) for t, nbytes in own.kept.items()}
            arena |= {(part, t): memory.Request(nbytes, step, step) for t, nbytes in own.passing.items()}

    count = len(plan.graph.inputs) + len(plan.graph.outputs) + len(plan.program.constants)
    places: dict[Hashable, Location] = {tensor: Location(k) for tensor, k in arguments.items()}
    sizes, alignment = [], math.lcm(ALIGNMENT, plan.machine.line if plan.machine.is_npu else 1)
    for requests in (kept, arena):
        offsets, nbytes = memory.place(list(requests.values()), alignment)
        places |= {key: Location(count, offset) for key, offset in zip(requests, offsets, strict=True)}
        sizes.append(nbytes)
        count += bool(nbytes)
    return Placed(places, count, *sizes)


def interface(nest: Nest, plan: FusionPlan) -> tuple[list[tuple[Tensor, ...]], Hashable]:
    """The memories outside the nest that it touches, and a key that nests with the same code share."""
    storage: dict[Hashable, list[Tensor]] = {}
    names: dict[Tensor, str] = {}
    for sweep in nest.all_sweeps:
        for tensor in [read.tensor for read in walk.reads(sweep.expressions)] + [
            s.target for s in sweep.statements
        ]:
            if tensor not in names:
                names[tensor] = f"{tensor.dtype}#{len(names)}"
                if tensor not in nest.local:
                    storage.setdefault(plan.program.arguments.get(tensor, tensor), []).append(tensor)
    code = tuple(
        (
            *(statement_text(s, names.__getitem__) for s in sweep.statements),
            str(expressions_text(sweep.shared, names.__getitem__)),
        )
        for sweep in nest.all_sweeps
    )
    outside = [tuple(same) for same in storage.values()]
    memories = tuple((plan.program.pitches.get(same[0]), *(names[t] for t in same)) for same in outside)
    return outside, (nest.problem, nest.axes, nest.tiles, code, memories)

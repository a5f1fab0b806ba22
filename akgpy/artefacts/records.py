"""What a saved program consists of.

The names in ``KINDS`` and the fields of their classes are the file format. A field may be added if it has a
default. Any other change needs a new version in ``archive``, and a migration.
"""

from collections.abc import Mapping
from typing import NamedTuple

from akgpy.chunks import route
from akgpy.ir import affine, graph
from akgpy.ir.dtypes import Array
from akgpy.ir.graph import Check, Graph
from akgpy.runtime.executable import Needs
from akgpy.runtime.linking import CpuCode, Image
from akgpy.runtime.program import Code, Simulate
from akgpy.schedule import device
from akgpy.schedule.locations import Location
from akgpy.schedule.npu import instructions as npu
from akgpy.schedule.npu import kernels
from akgpy.tiling import plan


class Whole(NamedTuple):
    graph: Graph
    constants: tuple[int, ...]
    code: Code
    simulate: Simulate
    checks: tuple[Check, ...]
    tiles: tuple[plan.TilePlan, ...]
    sources: tuple[str, ...]  # of a CPU's kernels; those of others follow from the code


class InRange(NamedTuple):
    graph: Graph
    whole: Whole
    extras: tuple[Array, ...]


class InChunks(NamedTuple):
    graph: Graph
    route: route.Route
    programs: Mapping[Graph, Whole]


class ForShapes(NamedTuple):
    graph: Graph
    members: tuple[Whole | InRange | InChunks, ...]


Described = Whole | InRange | InChunks | ForShapes


class Saved(NamedTuple):
    program: Described
    supplied: Mapping[int, Array]


def _named(family: str, *classes: type) -> dict[str, type]:
    return {f"{family}.{kind.__name__}": kind for kind in classes}


KINDS = {
    **_named("program", Saved, Whole, InRange, InChunks, ForShapes),
    **_named("graph", graph.Graph, graph.Tensor, graph.Check, graph.Window, affine.Loaded),
    **_named(
        "index", affine.Affine, affine.Iter, affine.Quotient, affine.Parameter, affine.Symbol, affine.Clamped
    ),
    **_named("tiles", plan.TilePlan, plan.Tile, plan.RegisterTile, plan.Pack, plan.Piping),
    **_named("tiles", plan.LevelCost, plan.Effort, plan.Occupancy),
    **_named("chunks", route.Route, route.Leg, route.Grid, route.Piece, route.Share, route.Part, route.Merging),
    **_named("cpu", CpuCode, Image, Needs),
    **_named("gpu", device.DeviceCode, device.DeviceKernel, device.GridLaunch, device.Pointer),
    **_named("npu", kernels.NpuCode, kernels.PipedSchedule, kernels.PipedKernel, kernels.Stage, Location),
    **_named("npu", npu.CoreCode, npu.Loop, npu.Let, npu.Copy, npu.Compute, npu.Multiply, npu.Signal),
    **_named("npu", npu.Flag, npu.Pipe, npu.Buffer, npu.Window, npu.Matrix, npu.Ramp),
}

#: Only compiling needs these fields. They are not stored, and come back with these values.
LEFT_OUT: Mapping[type, Mapping[str, object]] = {
    graph.Tensor: {"definition": None},
    affine.Loaded: {"value": None},
    route.Piece: {"twice": frozenset()},
    CpuCode: {"parts": None},
}

"""The code of one nest: its blocks, their tiles, and the steps of each through the reduced axes."""

import math
from collections import Counter
from collections.abc import Mapping

from akgpy.errors import AkgError
from akgpy.fusion.nests import Nest
from akgpy.fusion.piped.operations import Operation
from akgpy.fusion.piped.slots import needed_dtypes
from akgpy.fusion.splitting import Split
from akgpy.ir.affine import Affine, dot
from akgpy.ir.graph import Tensor, row_major
from akgpy.schedule.npu.core import Core
from akgpy.schedule.npu.flags import with_flags
from akgpy.schedule.npu.frames import Frame, blocks, tiles
from akgpy.schedule.npu.instructions import Copy, CoreCode
from akgpy.schedule.npu.products import Product
from akgpy.schedule.npu.vectors import Vectors
from akgpy.schedule.npu.windows import footprint
from akgpy.tiling.machine import Machine
from akgpy.tiling.piped.cycles import MOVES
from akgpy.tiling.problem import points


def core_code(nest: Nest, machine: Machine, split: Split | None, aliases: Mapping[Tensor, Tensor]) -> CoreCode:
    """``aliases`` gives one tensor for all that lie in the same memory."""
    core = Core(nest, machine)
    rec, mapping, plan, outer = core.rec, core.mapping, nest.tiles, tuple(nest.tiles.tile.values())
    _check_drivable(core)
    kept, reduced = mapping.order_of(mapping.kept), mapping.order_of(mapping.reduced)
    number = rec.variable("core", min(core.routes.cores, math.prod(plan.parts)))
    with blocks(rec, number, plan.extents, plan.tiles[0].sizes, (*reduced, *kept)) as (block, digits):
        part = dot([digits[axis] for axis in reduced], row_major([plan.parts[axis] for axis in reduced]))
        with tiles(rec, block, kept, outer) as frame:
            if mapping.is_matrix:
                partials = (
                    [(own[0], split.address(part)) for own in split.partials.values()] if split else [None]
                )
                Product(core, number).tile(frame, partials[0])
            else:
                _on_vectors(core, frame, split, part)
    return CoreCode(number, with_flags(rec.steps, aliases), rec.names, _arithmetic(core, split))


def _on_vectors(core: Core, frame: Frame, split: Split | None, part: Affine) -> None:
    program, vectors, outer = core.program, Vectors(core), tuple(core.nest.tiles.tile.values())
    reduced = core.mapping.order_of(core.mapping.reduced)
    is_stepped = any(outer[axis] < frame.most[axis] for axis in reduced)
    # Slots are sized by the first frame that uses them, and some hold a step's values later.
    one_step = frame._replace(most=tuple(map(min, frame.most, outer)))
    vectors.run(program.before, one_step, is_stepped=is_stepped)
    with tiles(core.rec, frame, reduced, outer) as step:
        vectors.run(program.steps, step, is_stepped=is_stepped)
    after = [x for x in program.after if not split or (isinstance(x, Operation) and x.carries)]
    vectors.run(after, one_step, is_stepped=is_stepped)
    for statement, tensors in split.partials.items() if split else ():
        for tensor, value in zip(tensors, program.states[statement], strict=True):
            assert split is not None
            *route, main = core.routes.outward
            held = core.relay(vectors.held[value]._replace(frame=one_step), route)
            target = core.linear(tensor, split.address(part), frame, core.mapping.order_of(value.layout.axes))
            pipe = core.pipe(route[-1], main)
            core.rec.emit(Copy(pipe, footprint(held.layout, frame), target, held.whole()))


def _arithmetic(core: Core, split: Split | None) -> dict[tuple[str, str, str], int]:
    """A multiply-add is two operations. What only carries a reduction across steps is not counted."""
    program, extents, found = core.program, core.nest.problem.extents, Counter[tuple[str, str, str]]()
    for factor in program.factors[:1]:
        found[core.mapping.engine.unit.name, "matrix", factor.load.value.dtype.name] = 2 * math.prod(extents)
    is_absent = split or core.routes.is_direct
    for x in (*program.steps, *(() if is_absent else program.after)):
        if isinstance(x, Operation) and not x.carries and x.name not in MOVES:
            unit = core.routes.unit_for(needed_dtypes(x)).unit
            typed = [source.dtype for source in x.sources if not isinstance(source, Affine)]
            dtype = typed[-1] if typed else x.target.dtype
            count = points(extents, x.axes) * (len(x.sources) if x.folds else 1)
            found[unit.name, unit.kind, dtype.name] += count
    return dict(found)


def _check_drivable(core: Core) -> None:
    mapping, plan = core.mapping, core.nest.tiles
    for engine in core.routes.units:
        if any(name not in (engine.home.name, core.routes.workspace.name) for name in engine.unit.reads):
            raise AkgError(
                f"the unit {engine.unit.name} reads {', '.join(engine.unit.reads)} and writes "
                f"{engine.home.name}; code is generated only for vector and scalar units with one memory"
            )
    if not mapping.is_matrix and core.piping.inner != tuple(plan.tile.values()):
        raise AkgError(
            f"{core.routes.workspace.name}: code is generated only where a vector unit's tile is the same as "
            f"that in {plan.working}; give the sizes for one of the two"
        )

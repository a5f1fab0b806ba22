"""The default space. The solver weighs a few candidates for each of these, or takes a closed form."""

from akgpy.search.subjects import LoopNest, Producer, Sliced, on_nests, on_producers, on_slices
from akgpy.tiling.wishes import register_shapes, ways_to_share


@on_producers
def places(producer: Producer) -> None:
    producer.compute_at(producer.choice("place", producer.places, weight=1.5))


@on_slices
def slice_shapes(slices: Sliced) -> None:
    for axis, (extent, size) in enumerate(zip(slices.extents, slices.shape, strict=True)):
        slices.set_side(axis, slices.size(f"side {axis}", extent, near=size, weight=4 / len(slices.shape)))


@on_nests
def register_tiles(nest: LoopNest) -> None:
    if nest.caches:
        nest.set_registers(nest.choice("registers", register_shapes(nest.problem, nest.machine), weight=3))


@on_nests
def packing(nest: LoopNest) -> None:
    for factor in range(nest.factors if nest.caches else 0):
        nest.set_packing(factor, nest.choice(f"factor {factor} packed", [False, True], weight=0.5))


@on_nests
def shares(nest: LoopNest) -> None:
    if nest.caches:
        nest.set_shares(nest.choice("shares", ways_to_share(nest.problem, nest.machine.cores)))


@on_nests
def cache_tiles(nest: LoopNest) -> None:
    """Those of the two innermost caches, which a core has for itself."""
    for memory in nest.caches[-2:]:
        for axis in nest.extents:
            nest.tile(memory, axis, weight=2 / len(nest.extents))


@on_nests
def loop_orders(nest: LoopNest) -> None:
    levels = nest.plan.levels
    for outer, memory in zip(levels, nest.caches, strict=False):
        cut = [
            axis
            for axis, extent in nest.extents.items()
            if levels[memory][axis] < min(extent, levels[outer][axis])
        ]
        if len(cut) > 1:
            nest.set_order(memory, nest.order(f"{memory} order", cut, weight=0.5))


@on_nests
def scratchpad_tiles(nest: LoopNest) -> None:
    if nest.machine.staging:
        nest.set_buffers(nest.choice("buffers", [1, 2], weight=0.5))
        for axis in nest.extents:
            nest.tile(nest.plan.working, axis, weight=4 / len(nest.extents))


DEFAULT_RULES = (
    places,
    slice_shapes,
    register_tiles,
    packing,
    shares,
    cache_tiles,
    loop_orders,
    scratchpad_tiles,
)

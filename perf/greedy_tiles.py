"""The greedy rule by which MindSpore's AKG tiles for an Ascend, written from a description of its r1.9 release.

It decides only the sizes and the buffers. The code, and whether cores share a reduction, are akgpy's.
"""

import math
from collections import Counter

from akgpy.fusion.piped.operations import Operation, read_by
from akgpy.tiling.limits import DoesNotFitError
from akgpy.tiling.problem import ceil_div, round_up


def greedy_plan(subject, buffers=None):
    """Double buffering goes with a matmul alone. Where a tile does not fit, the budget is halved."""
    is_matrix = subject.mapping.is_matrix
    buffers, budget = buffers or 1 + is_matrix, 1.0
    while True:
        try:
            return subject.plan((_for_cube if is_matrix else _for_vectors)(subject, budget, buffers), buffers)
        except DoesNotFitError:
            if budget < 2**-20:
                raise
            budget /= 2


def _live_buffers(program, buffers):
    """(axes, bytes for each point) of all that the rule keeps, and takes to be live at once."""
    actions = [x for x in program.actions if not (isinstance(x, Operation) and x.carries)]
    operations = [x for x in actions if isinstance(x, Operation)]
    consumers = Counter(value for action in actions for value in set(read_by(action)))
    kept = {value for value, count in consumers.items() if value.is_staged or count > 1}
    kept |= {x.target for x in operations if x.folds}
    largest = {}  # of the chain that ends in each value
    for x in operations:
        chain = [largest.pop(value) for value in read_by(x) if value in largest]
        chain += [x.target] * (x.target not in kept)
        chain.sort(key=lambda value: (len(value.layout.axes), value.dtype.itemsize))
        if chain and x.target not in kept:
            largest[x.target] = chain.pop()
        kept.update(chain)
    found = [(v.layout.axes, v.dtype.itemsize * (buffers if v.is_staged else 1)) for v in kept]
    for x in [x for x in operations if x.folds][-1:]:
        found += [
            (x.target.layout.axes, 8 * x.target.dtype.itemsize),
            (set(x.axes), x.target.dtype.itemsize / 64),
        ]
    return found


def _for_vectors(subject, budget, buffers):
    mapping, extents, units = subject.mapping, subject.extents, subject.mapping.units()
    live, room = _live_buffers(subject.nest.program, buffers), budget * mapping.routes.workspace.capacity
    order = mapping.order_of(range(len(extents)))
    tile = [n if axis in mapping.whole else min(n, units[axis]) for axis, n in enumerate(extents)]

    def largest(axis):
        sizes = [(axis in axes, size * math.prod(tile[a] for a in axes if a != axis)) for axes, size in live]
        free, each = room - sum(n for has, n in sizes if not has), sum(n for has, n in sizes if has)
        spread = round_up(ceil_div(extents[axis], mapping.routes.cores), units[axis])
        return max(1, int(free // max(each, 1))), spread if axis == order[0] else extents[axis]

    for is_second_pass in (False, True):
        for axis in (axis for axis in reversed(order) if axis not in mapping.whole):
            fitting, wanted = largest(axis)
            size = fitting // units[axis] * units[axis] if is_second_pass else 1 << fitting.bit_length() - 1
            tile[axis] = max(tile[axis], min(size, wanted, extents[axis]))
    return tile


def _for_cube(subject, budget, buffers):
    mapping, extents, units = subject.mapping, subject.extents, subject.mapping.units()
    tile = [1] * len(extents)

    def fill(group, most):
        """Divisors of the group's extents, from its innermost axis on."""
        for axis in group:
            padded = round_up(extents[axis], units[axis])
            sizes = (n for n in range(units[axis], padded + 1, units[axis]) if padded % n == 0 and n <= most)
            tile[axis] = max(sizes, default=units[axis])
            most //= tile[axis]
        return math.prod(tile[axis] for axis in group)

    stores, itemsize = mapping.routes.stores, mapping.code.factors[0].itemsize
    results = int(budget * mapping.engine.home.capacity) // mapping.sweep.reductions[0].state_bytes
    n = fill(mapping.columns, math.isqrt(results))
    others = math.prod(ceil_div(extents[axis], tile[axis]) for axis in (*mapping.columns, *mapping.batch))
    rows = math.prod(extents[axis] for axis in mapping.rows)
    m = fill(mapping.rows, min(results // n, rows // ceil_div(mapping.routes.cores, others)))
    left, right = (
        int(budget * stores[route[-1]].capacity) // (buffers * itemsize) for route in mapping.routes.factors
    )
    fill(mapping.depth, min(left // m, right // n))
    return tile

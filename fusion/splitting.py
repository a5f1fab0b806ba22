"""A nest whose blocks share a reduction, and the second nest that merges their states in order.

The second also takes over all sweeps that lack the reduced axes, since those may need the results.
"""

import math
from dataclasses import dataclass

from akgpy.fusion.nests import Nest, nest_of_sweeps
from akgpy.fusion.sweeps import Sweep
from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine, Iter, affine, dot
from akgpy.ir.graph import Tensor, row_major
from akgpy.ir.reducers import OfStates
from akgpy.ir.statements import Statement, buffer, substituted
from akgpy.tiling.limits import Limits, Rule
from akgpy.tiling.machine import Machine
from akgpy.tiling.problem import round_up


@dataclass(frozen=True, eq=False)
class Split:
    kept: tuple[Iter, ...]
    partials: dict[Statement, tuple[Tensor, ...]]  # for each part of a reduction's state
    merge: Nest
    row: int  # the states along the last axis take a multiple of this many elements

    def address(self, part: Affine) -> Affine:
        return _address(part, self.kept, self.row)


def _address(part: Affine, kept: tuple[Iter, ...], row: int) -> Affine:
    *outer, last = [axis.extent for axis in kept] or [1]
    return dot([part, *map(affine, kept)], row_major([1, *outer, round_up(last, row)])[: len(kept) + 1])


def split_of(nest: Nest, machine: Machine) -> Split | None:
    reductions = [s for sweep in nest.sweeps for s in sweep.statements if s.reducer]
    reduced = frozenset[Iter]().union(*(statement.reduced for statement in reductions))
    count = math.prod(nest.tiles.parts[axis.number] for axis in reduced)
    if count == 1:
        return None
    kept = tuple(axis for axis in nest.axes if axis not in reduced)
    part, *axes = (Iter(k, extent) for k, extent in enumerate([count, *(axis.extent for axis in kept)]))
    renamed = {old: affine(new) for old, new in zip(kept, axes, strict=True)}
    # An NPU's cores must not write into the same line.
    sizes = (n for sweep in nest.problem.sweeps for r in sweep.reductions for n in r.part_bytes)
    row = machine.line // math.gcd(machine.line, *sizes) if machine.is_npu else 1
    address, every = _address(affine(part), tuple(axes), row), frozenset([part, *axes])

    partials, merges = {}, []
    for statement in reductions:
        assert statement.reducer is not None
        identity = statement.reducer.identity(statement.values[0].dtype)
        partials[statement] = tuple(buffer(address.bounds()[1] + 1, x.dtype) for x in identity)
        states = tuple(expr.read(tensor, (address,)) for tensor in partials[statement])
        at = statement.address.replace(renamed)
        merges.append(
            Statement(statement.target, at, every, states, OfStates(statement.reducer), frozenset([part]))
        )
    sweeps = [Sweep(every, tuple(merges))]
    for sweep in (sweep for sweep in nest.sweeps if not sweep.axes & reduced):
        statements = substituted(sweep.statements, renamed)
        sweeps.append(Sweep(statements[0].axes, statements, walk.substitute(sweep.shared, renamed)))
    in_one_block = Limits(((machine.levels[0].name, part.number, Rule(least=count)),))
    merge = nest_of_sweeps((part, *axes), tuple(sweeps), set(nest.targets), machine, limits=in_one_block)
    return Split(kept, partials, merge, row)

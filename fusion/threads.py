"""Reshapes a nest for a machine that runs blocks of threads.

There a division by a constant is cheap, and a row that ends inside a warp's load is not. So axes are
joined even where some subscripts then have to take them apart again.
"""

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import replace

from akgpy.fusion.axes import Statements
from akgpy.fusion.describing import factors
from akgpy.fusion.sweeps import Sweep
from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine, Iter, affine
from akgpy.ir.expr import Expr
from akgpy.ir.graph import Tensor
from akgpy.ir.statements import Statement, buffer, substituted
from akgpy.tiling import TilePlan
from akgpy.tiling.machine import Machine
from akgpy.tiling.space import REGISTER_BYTES

_WARP_LOAD = 128  # bytes
_MOST_NESTS = 32  # in one launch, which bounds its code and its parameters


def flattened(statements: Statements, axes: tuple[Iter, ...]) -> tuple[Statements, tuple[Iter, ...]]:
    """A contraction gets one axis each for its batch, rows, columns and depth; others get long rows."""
    product = next((statement for statement in statements if factors(statement)), None)
    if product is not None and len(product.axes) == len(axes):
        return _joined(statements, _matrix_groups(product, axes))
    if any(statement.scatters for statement in statements):
        return statements, axes
    runs = [[axis] for axis in axes]
    while len(runs) > 1 and _is_worth_joining(statements, runs[-2][0], runs[-1]):
        runs[-2:] = [runs[-2] + runs[-1]]
    return _joined(statements, runs)


def matrix_factors(statement: Statement) -> tuple[Expr, ...]:
    """Those of a flattened contraction, if each is a matrix of only its rows or only its columns."""
    found, kept = factors(statement), sorted(statement.axes - statement.reduced)
    groups = _matrix_groups(statement, tuple(sorted(statement.axes))) if found else []
    sides = [axis for axis in kept if not all(axis in f.iters for f in found if f.iters & statement.reduced)]
    is_flat = all(len(group) == 1 for group in groups) and len(sides) == 2
    return found if is_flat and not any(factor.iters >= set(sides) for factor in found) else ()


def _matrix_groups(product: Statement, axes: tuple[Iter, ...]) -> list[list[Iter]]:
    """The columns go with the factors that have the innermost axis which some of them lack."""
    varying = [factor.iters for factor in factors(product) if factor.iters & product.reduced]
    kept = [axis for axis in axes if axis not in product.reduced]
    lead = next(axis for axis in reversed(kept) if 0 < sum(axis in own for own in varying) < len(varying))
    left, right = (
        frozenset[Iter]().union(*(x for x in varying if (lead in x) == has)) for has in (False, True)
    )
    batch = [axis for axis in kept if axis in left and axis in right]
    rows = [axis for axis in kept if axis not in right]
    columns = [axis for axis in kept if axis in right and axis not in left]
    depth = [axis for axis in axes if axis in product.reduced]
    return sorted(filter(None, (batch, rows, columns, depth)), key=lambda group: group[-1])


def _is_worth_joining(statements: Statements, outer: Iter, run: Sequence[Iter]) -> bool:
    """Whether rows are ragged, and follow each other in all that is written and in the largest that is read."""
    inner, length = run[-1], math.prod(axis.extent for axis in run)
    if any((outer in x) != (inner in x) for s in statements for x in (s.axes, s.reduced)):
        return False

    def continues(address: Affine) -> bool:
        step = address.stride(inner)
        return step is not None and address.stride(outer) == step * length

    reads = [(read.tensor, read.affines[0]) for statement in statements for read in statement.reads]
    writes = [(statement.target, statement.address) for statement in statements]
    streams = [
        tensor for tensor, address in reads + writes if address.stride(inner) == 1 and continues(address)
    ]
    return (
        any(length * tensor.dtype.itemsize % _WARP_LOAD for tensor in streams)
        and all(continues(address) for _, address in writes)
        and all(continues(address) or address.stride(inner) in (0, 1, -1, None) for _, address in reads)
    )


def _joined(statements: Statements, runs: Sequence[Sequence[Iter]]) -> tuple[Statements, tuple[Iter, ...]]:
    axes = tuple(Iter(k, math.prod(axis.extent for axis in run)) for k, run in enumerate(runs))
    digits: dict[Iter, Affine] = {}
    for run, new in zip(runs, axes, strict=True):
        rest = affine(new)
        for axis in reversed(run):
            digits[axis], rest = rest % axis.extent, rest // axis.extent
    is_same = all(value == affine(axis) for axis, value in digits.items())
    return statements if is_same else substituted(statements, digits), axes


def with_own_copies(sweeps: Sequence[Sweep], exported: Collection[Tensor]) -> tuple[Sweep, ...]:
    """Sweeps that never read what they export, since another thread may be the one that stores it."""
    read = {node.tensor for sweep in sweeps for node in walk.reads(sweep.expressions)}
    written = itertools.chain.from_iterable(sweep.statements for sweep in sweeps)
    copies = {
        s.target: buffer(s.target.size, s.target.dtype)
        for s in written
        if s.target in exported and s.target in read
    }

    def from_copy(node: Expr, _: object, at: tuple[Affine, ...]) -> Expr | None:
        return (
            expr.read(copies[node.tensor], at)
            if isinstance(node, expr.Read) and node.tensor in copies
            else None
        )

    done: list[Sweep] = []
    for old in sweeps:
        sweep = old.with_expressions(walk.transform(old.expressions, from_copy)) if copies else old
        own = [s for s in sweep.statements if s.target not in copies or s.reducer is None]
        own += [replace(s, target=copies[s.target]) for s in sweep.statements if s.target in copies]
        done.append(replace(sweep, statements=tuple(own)))
        for s in (s for s in sweep.statements if s.target in copies and s.reducer):
            value, kept = expr.read(copies[s.target], (s.address,)), s.axes - s.reduced
            done.append(Sweep(kept, (Statement(s.target, s.address, kept, (value,)),)))
    return tuple(done)


def can_share_launch(plans: Sequence[TilePlan], machine: Machine) -> bool:
    """All blocks of a launch take the most threads, registers and scratch that any of them needs.

    They may, if a core then still holds nearly as many of each nest's blocks as it would have run at once.
    """
    needs = [plan.occupancy for plan in plans if plan.occupancy]
    count, registers = max(need.threads for need in needs), max(need.registers_per_thread for need in needs)
    held = _blocks_held(machine, count, registers, max(plan.scratch_bytes for plan in plans))
    wanted = (min(need.resident, -(-need.blocks // machine.cores)) for need in needs)
    return len(plans) <= _MOST_NESTS and 4 * held >= 3 * max(wanted)


def _blocks_held(machine: Machine, threads: int, registers: int, scratch_bytes: int) -> int:
    """By one core at a time, where each thread has so many ``registers``."""
    assert machine.staging is not None
    assert machine.threads is not None
    limits, (scratch, file) = machine.threads, machine.staging.engines[0].stores[-2:]
    return min(
        limits.blocks_per_core,
        limits.per_core // threads,
        file.capacity // (threads * REGISTER_BYTES * registers),
        scratch.capacity // (scratch_bytes + max(1, limits.scratch_reserved)),
    )

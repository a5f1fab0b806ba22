"""Loop nests: statements on common axes, found legal by isl and priced by the tile solver."""

import functools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from akgpy.fusion import threads
from akgpy.fusion.axes import simplest_axes
from akgpy.fusion.describing import describe, factors
from akgpy.fusion.piped import matrices
from akgpy.fusion.piped.lowering import lower
from akgpy.fusion.piped.operations import TileProgram
from akgpy.fusion.piped.slots import summary
from akgpy.fusion.reasons import Cause
from akgpy.fusion.sweeps import Sweep, form_sweeps
from akgpy.ir import walk
from akgpy.ir.affine import Iter
from akgpy.ir.expr import Expr
from akgpy.ir.graph import Tensor
from akgpy.ir.printing import statement_text
from akgpy.ir.statements import Statement, buffer, renamed
from akgpy.poly import model
from akgpy.tiling import TilePlan
from akgpy.tiling.limits import NO_LIMITS, Limits
from akgpy.tiling.machine import Machine
from akgpy.tiling.mapping import Mapping
from akgpy.tiling.problem import Problem
from akgpy.tiling.solver import solve


@dataclass(frozen=True, eq=False)
class Nest:
    axes: tuple[Iter, ...]
    statements: tuple[
        Statement, ...
    ]  # as they came, each after those that it reads; their axes may be unjoined
    sweeps: tuple[Sweep, ...]  # as they run
    factors: tuple[Expr, ...]  # of its contraction, if it has one
    local: dict[Tensor, str]  # the buffers that exist only inside a tile, with their names in the problem
    names: dict[Tensor, str]  # of all its buffers in the problem
    problem: Problem
    tiles: TilePlan
    scores: Sweep | None = None  # the product of queries and keys inside an online softmax, with one more axis
    program: TileProgram | None = None  # on an NPU

    @property
    def all_sweeps(self) -> tuple[Sweep, ...]:
        return (self.scores, *self.sweeps) if self.scores else self.sweeps

    def seconds_among(self, nbytes: int, machine: Machine) -> float:
        """Its time when it takes turns with other nests, which with it touch ``nbytes``."""
        home = machine.home(max(nbytes, self.problem.nbytes))  # nothing else depends on the number
        if home is machine.home(self.problem.nbytes):
            return self.tiles.seconds
        return solve(replace(self.problem, context_bytes=home.capacity), machine).seconds

    def renamed(self, buffers: dict[Tensor, Tensor], machine: Machine) -> "Nest":
        """The same nest on other ``buffers``, with scratch of its own."""
        assert self.scores is None, "the scores are taken in after the nests are formed"
        new = {held: buffer(held.size, held.dtype) for held in self.names if held not in buffers} | buffers
        sweeps = tuple(
            Sweep(x.axes, renamed(x.statements, new), walk.rename(x.shared, new)) for x in self.sweeps
        )
        parts = walk.rename(self.factors, new)
        local, names = ({new[held]: name for held, name in own.items()} for own in (self.local, self.names))
        program = self.program and lower(
            self.axes, sweeps, parts, names, names.keys() - local, Mapping(self.problem, machine)
        )
        statements = renamed(self.statements, new)
        return replace(
            self, statements=statements, sweeps=sweeps, factors=parts, local=local, names=names, program=program
        )

    def lines(self, name: Callable[[Tensor], str]) -> Iterator[str]:
        yield "nest " + ", ".join(f"{axis} < {axis.extent!r}" for axis in self.axes)
        for k, sweep in enumerate(self.all_sweeps):
            yield from (f"  sweep {k}: {statement_text(s, name)}" for s in sweep.statements)
        yield from (f"  {line}" for line in str(self.tiles).splitlines())

    @property
    def tasks(self) -> int:
        return math.prod(self.tiles.parts)

    @functools.cached_property
    def targets(self) -> list[Tensor]:
        """The buffers outside the tile that it writes."""
        return [s.target for sweep in self.sweeps for s in sweep.statements if s.target not in self.local]

    @functools.cached_property
    def sources(self) -> list[Tensor]:
        """The buffers that it reads and does not write."""
        own = {statement.target for statement in self.statements}
        return list(dict.fromkeys(r.tensor for s in self.statements for r in s.reads if r.tensor not in own))


def form_nest(
    statements: Sequence[Statement], exported: Collection[Tensor], fixed: Collection[Tensor], machine: Machine
) -> Nest | Cause:
    """The statements as one nest, or why they cannot be one. A single statement always can.

    The solver raises ``DoesNotFitError`` if no tile of the nest fits a scratchpad.
    """
    statements, axes = simplest_axes(statements)
    if all(len(statement.axes) < len(axes) for statement in statements):
        return Cause.AXES
    if not _is_pointwise(statements):
        return Cause.DEPENDENCE
    given = statements
    find: Callable[[Statement], tuple[Expr, ...]] = factors
    if machine.threads:
        (statements, axes), find = threads.flattened(statements, axes), threads.matrix_factors
    elif machine.is_npu:
        statements = matrices.with_plain_factors(statements, machine)
        find = functools.partial(matrices.matrix_factors, machine=machine)
    products = [(statement, found) for statement in statements if (found := find(statement))]
    parts: tuple[Expr, ...] = ()
    if products:
        product, parts = products[0]
        targets = {statement.target for statement in statements}
        # Its factors are packed ahead of all sweeps, and its register tile has no room for other work.
        if any(read.tensor in targets for statement, _ in products for read in statement.reads):
            return Cause.PACKED
        others, kept = [s for s in statements if s is not product], product.axes - product.reduced
        if len(product.axes) < len(axes) or any(s.axes & product.reduced or find(s) for s in others):
            return Cause.REGISTERS
        if any(walk.has_ragged_loop(s.nodes) for s in others):
            return Cause.REGISTERS
        if machine.staging and any(s.reducer or s.axes != kept for s in others):
            return Cause.REGISTERS  # the results leave a thread or a matrix unit in parts of rows

    sweeps = form_sweeps(statements, exported)
    if machine.threads:
        sweeps = threads.with_own_copies(sweeps, exported)
    return replace(nest_of_sweeps(axes, sweeps, exported, machine, parts, fixed), statements=given)


def nest_of_sweeps(
    axes: tuple[Iter, ...],
    sweeps: tuple[Sweep, ...],
    exported: Collection[Tensor],
    machine: Machine,
    parts: tuple[Expr, ...] = (),
    fixed: Collection[Tensor] = (),
    *,
    limits: Limits = NO_LIMITS,
) -> Nest:
    statements = tuple(statement for sweep in sweeps for statement in sweep.statements)
    whole, serial = _uncuttable(statements)
    problem, names = describe(
        axes,
        sweeps,
        parts,
        exported,
        fixed,
        whole,
        serial,
        typical=bool(machine.threads),
        is_cached=machine.staging is None,
    )
    local = {s.target: names[s.target] for s in statements if s.target not in exported}
    program = None
    if machine.is_npu:
        program = lower(axes, sweeps, parts, names, exported, Mapping(problem, machine))
        problem = replace(problem, code=summary(program))
    tiles = solve(problem, machine, limits)
    return Nest(axes, statements, sweeps, parts, local, names, problem, tiles, program=program)


def _is_pointwise(statements: Sequence[Statement]) -> bool:
    """Whether each value made in the nest is read only where its writer's own axes have not moved."""
    writers = {statement.target: statement for statement in statements}
    addresses_agree = all(
        read.affines[0] == writers[read.tensor].address
        for statement in statements
        for read in statement.reads
        if read.tensor in writers
    )
    return addresses_agree and all(
        flow.still >= statements[writer].axes - statements[writer].reduced
        for writer, _, flow in model.flows(statements)
    )


def _uncuttable(statements: Sequence[Statement]) -> tuple[set[Iter], set[Iter]]:
    """The axes that a tile must hold whole, and those that one core must.

    A reader that runs along an axis on which its dependence is not still needs the value at every
    step, so that axis stays whole. An axis of the writer alone is reduced: tiles may cut it, and the
    reader runs in the last of them, but that must be on the same core.
    """
    whole: set[Iter] = set()
    serial: set[Iter] = set()
    for writer, reader, flow in model.flows(statements):
        whole |= statements[reader].axes - flow.still
        serial |= statements[writer].axes - flow.still
    for statement in statements:
        if statement.scatters:
            whole |= statement.axes - model.collisions(statement).still
    return whole, serial

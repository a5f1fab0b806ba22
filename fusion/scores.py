"""Attention for blocks of threads: one contraction whose left factor is a softmax, taken online.

First a softmax-weighted sum becomes a single reduction of its scores and weights. Once it has a nest, that
takes in the product which makes the scores, so that they never leave the registers.
"""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from akgpy.fusion.describing import narrowest_type
from akgpy.fusion.inlining import Inlined
from akgpy.fusion.nests import Nest
from akgpy.fusion.online import as_attention
from akgpy.fusion.reasons import Cause, Reason
from akgpy.fusion.sweeps import Sweep
from akgpy.ir import walk
from akgpy.ir.affine import Affine, Iter, affine
from akgpy.ir.expr import Apply, Expr, Read
from akgpy.ir.graph import Compute, Graph, Tensor
from akgpy.ir.reducers import SUM, SoftmaxSum
from akgpy.ir.statements import Statement
from akgpy.rewrite.mapping import is_formula, rewritten, spelt_out
from akgpy.tiling import problem as tiling
from akgpy.tiling.limits import DoesNotFitError
from akgpy.tiling.machine import Machine
from akgpy.tiling.mapping import Mapping
from akgpy.tiling.solver import solve

if TYPE_CHECKING:
    import networkx as nx

    from akgpy.fusion.slices import Part

_LEAST_QUERIES = 8  # with fewer, the scores are smaller than the keys


def with_softmax_sums(graph: Graph) -> Graph:
    def rule(tensor: Tensor) -> Tensor:
        attention = as_attention(tensor, through_rounding=True)
        if attention is None:
            return tensor
        score, weight, key = attention.score, attention.weight, attention.key
        queries = score.iters - weight.iters
        if math.prod(axis.extent for axis in queries) < _LEAST_QUERIES or weight.iters <= score.iters:
            return tensor
        score = spelt_out(score, lambda x: (key in x.iters and bool(queries & x.iters)) or is_formula(x.tensor))
        assert isinstance(tensor.definition, Compute)
        how = Compute((score, weight), tensor.definition.reduced, SoftmaxSum(attention.rounded))
        return replace(tensor, definition=how)

    return rewritten(graph, rule)


def absorb_scores(parts: "nx.DiGraph[Part]", program: Inlined, machine: Machine) -> dict[Tensor, Reason]:
    """Joins nests in ``parts``. Returns why each product that feeds an online softmax is or is not taken in."""
    reasons = {}
    for nest in [part for part in parts if isinstance(part, Nest) and part.problem.scores]:
        read = {node.tensor for node in walk.reads(nest.factors[:1])}
        for before in list(parts.predecessors(nest)):
            target = before.statements[0].target
            if len(before.statements) > 1 or before.statements[0].reducer != SUM or target not in read:
                continue
            if parts.out_degree(before) > 1 or target in program.arguments or target in program.fixed:
                reasons[target] = Reason(Cause.NEEDED_WHOLE)
            elif isinstance(joined := _joined(before.statements[0], nest, machine), Cause):
                reasons[target] = Reason(joined)
            else:
                apart = before.tiles.seconds + nest.tiles.seconds
                reasons[target] = Reason(Cause.ONLINE, joined.tiles.seconds, apart)
                parts.add_node(joined)
                earlier = [*parts.predecessors(before), *parts.predecessors(nest)]
                parts.add_edges_from((x, joined) for x in earlier if x is not before)
                parts.add_edges_from([(joined, x) for x in parts.successors(nest)])
                parts.remove_nodes_from((before, nest))
                break
    return reasons


def _joined(product: Statement, nest: Nest, machine: Machine) -> Nest | Cause:
    mapping, main = Mapping(nest.problem, machine), nest.sweeps[nest.problem.main]
    row, key, *batch = (nest.axes[k] for k in (*mapping.rows, *mapping.depth, *mapping.batch))
    everywhere = [x for sweep in nest.sweeps if sweep is not main for x in sweep.expressions] + [
        nest.factors[1]
    ]
    reads = [read for read in walk.reads(main.expressions) if read.tensor is product.target]
    (value,), depth = product.values, Iter(len(nest.axes), math.prod(axis.extent for axis in product.reduced))
    points = _points(product, reads[0], depth)
    if (
        points is None
        or len(reads) > 1
        or any(read.tensor is product.target for read in walk.reads(everywhere))
    ):
        return Cause.DEPENDENCE
    if not isinstance(value, Apply) or value.primitive != "mul":
        return Cause.REGISTERS
    queries, keys = sorted(walk.substitute(value.args, points), key=lambda x: key in x.iters)
    if key in queries.iters or row in keys.iters or depth not in queries.iters & keys.iters:
        return Cause.AXES
    if mapping.is_matrix and {narrowest_type(x).name for x in (queries, keys)} != {
        mapping.sweep.factors[0].dtype
    }:
        return Cause.REGISTERS

    axes = frozenset([*batch, row, key, depth])
    inner = Statement(product.target, reads[0].affines[0], axes, (queries * keys,), SUM, frozenset([depth]))
    problem = _with_product(nest, product.target, [(queries, row), (keys, key)], batch, depth)
    try:
        tiles = solve(problem, machine)
    except DoesNotFitError:
        return Cause.DOES_NOT_FIT
    return replace(
        nest,
        statements=(product, *nest.statements),
        local=nest.local | {product.target: nest.names[product.target]},
        problem=problem,
        tiles=tiles,
        scores=Sweep(axes, (inner,)),
    )


def _points(product: Statement, read: Read, depth: Iter) -> dict[Iter, Affine] | None:
    """The product's axes at the element that is read, if it writes a dense tensor."""
    kept = sorted(product.axes - product.reduced, key=product.address.coefficient)
    points, dense = {}, Affine()
    for axes, rest in ((kept, read.affines[0]), (sorted(product.reduced, reverse=True), affine(depth))):
        size = 1
        for axis in axes:
            points[axis] = rest // size % axis.extent
            dense += affine(axis) * size * (axes is kept)
            size *= axis.extent
    return points if dense == product.address and not read.operands else None


def _with_product(
    nest: Nest, scores: Tensor, factors: list[tuple[Expr, Iter]], batch: list[Iter], depth: Iter
) -> tiling.Problem:
    """In the traffic, each query and each key counts as one wide element."""
    problem, sweeps = nest.problem, list(nest.problem.sweeps)
    accesses = [access for access in sweeps[problem.main].accesses if access.tensor != nest.names[scores]]
    sides = []
    for name, (value, side) in zip(("queries", "keys"), factors, strict=True):
        itemsize = narrowest_type(value).itemsize
        strides = tuple(1 if axis == side else side.extent * (axis in batch) for axis in nest.axes)
        size = math.prod(axis.extent for axis in (side, *batch))
        accesses.append(tiling.Access(name, itemsize * depth.extent, size, strides))
        along, across = (
            min((abs(read.affines[0].coefficient(axis)) or math.inf for read in walk.reads([value])), default=0)
            for axis in (depth, side)
        )
        sides.append((itemsize, along <= across))
    sweeps[problem.main] = replace(sweeps[problem.main], accesses=tuple(accesses))
    return replace(problem, sweeps=tuple(sweeps), scores=tiling.Scores(depth.extent, tuple(sides)))

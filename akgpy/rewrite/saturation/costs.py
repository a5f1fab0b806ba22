"""What each node of an e-graph adds to the time of a call.

Whatever depends only on constants is folded, and free. A view is free too, since its reader is priced with the
view's subscripts. A formula is fused into its neighbour, so it costs its arithmetic and the other tensors that
it brings in. All else is a kernel, which the tile solver prices.
"""

import math
import time
from collections.abc import Hashable

from akgpy.ir import walk
from akgpy.ir.graph import Compute
from akgpy.rewrite.labels import forms
from akgpy.rewrite.products import points
from akgpy.rewrite.saturation.egraph import EGraph, Node
from akgpy.tiling.timing import NEST_SECONDS

_FOR_ANY_CHANGE = NEST_SECONDS / 100  # so that a tie goes to what is written


def node_costs(egraph: EGraph, deadline: float) -> dict[Node, float]:
    """Of the nodes that can be extracted. New ones are left out once time is up, or if they cannot pay."""
    known: dict[Hashable, float] = {}

    def cost(node: Node) -> float:
        key = node.template, tuple(map(egraph.pricer.is_fixed, node.tensor.operands))
        if key not in known:
            known[key] = _seconds(egraph, node) if time.monotonic() < deadline else math.inf
        return known[key]

    costs = {node: cost(node.twin or node) for node in egraph.written.values()}
    total, seen = sum(costs.values()), {egraph.form(node) for node in egraph.nodes if not node.source}
    if math.isinf(total):
        return {}
    for node in (node for node in egraph.nodes if node.source and egraph.form(node) not in seen):
        seen.add(egraph.form(node))
        least = egraph.pricer.arithmetic_seconds(points(node.tensor.domain), node.tensor.dtype.itemsize)
        if (least < total or egraph.is_fixed(node) or "view" in forms(node.tensor)) and cost(node) < total:
            costs[node] = 0 if egraph.is_fixed(node) else cost(node) + _FOR_ANY_CHANGE
    return costs


def _seconds(egraph: EGraph, node: Node) -> float:
    tensor, pricer, kinds = node.tensor, egraph.pricer, forms(node.tensor)
    if tensor.definition is None or egraph.is_fixed(node) or "view" in kinds:
        return 0
    if not isinstance(tensor.definition, Compute) or tensor.definition.reducer or "loop" in kinds:
        return pricer.seconds([tensor], tensor.operands)
    given = sum(min(read.tensor.size, points(read.iters)) * read.dtype.itemsize for read in tensor.reads)
    copied = 2 * tensor.nbytes if "concat" in kinds else max(0, given - tensor.nbytes)
    work = walk.work(tensor.expressions) * tensor.size
    return pricer.arithmetic_seconds(work, max(4, tensor.dtype.itemsize)) + pricer.streaming_seconds(copied)

"""Spells out reductions over a small sliding window, such as pooling and depthwise convolution.

Their few terms then stay in registers, and what follows them joins the same loop.
"""

import itertools
import math

from akgpy.ir import walk
from akgpy.ir.affine import Iter, affine
from akgpy.ir.expr import Read
from akgpy.ir.extents import is_open
from akgpy.ir.graph import Compute, Graph, Tensor
from akgpy.ir.reducers import SUM, Fold
from akgpy.rewrite.mapping import rewritten, through_views

_MOST_TERMS = 27


def unroll_windows(graph: Graph) -> Graph:
    return rewritten(graph, _unrolled)


def _unrolled(tensor: Tensor) -> Tensor:
    how = tensor.definition
    if not isinstance(how, Compute) or not isinstance(how.reducer, Fold):
        return tensor
    if math.prod(axis.extent for axis in how.reduced) > _MOST_TERMS or any(map(is_open, how.reduced)):
        return tensor
    values = through_views(how.values)
    reads, kept = walk.reads(values), {axis for axis in tensor.axes if axis.extent > 1}
    # A read that some axis of the result reuses is better served by a contraction's register tile.
    if not any(read.iters >= kept and _slides(read, how.reduced) for read in reads):
        return tensor
    total = how.reducer.identity(tensor.dtype) if how.reducer == SUM else None  # so that no sum is -0.0
    for tap in itertools.product(*(range(axis.extent) for axis in how.reduced)):
        term = walk.substitute(values, dict(zip(how.reduced, map(affine, tap), strict=True)))
        total = term if total is None else how.reducer.update(total, term)
    assert total is not None
    return Tensor(tensor.shape, tensor.dtype, Compute(total), tensor.origin)


def _slides(read: Read, taps: tuple[Iter, ...]) -> bool:
    return any(len(used := at.iters()) > 1 and not used.isdisjoint(taps) for at in read.affines)

"""``K @ K.T`` is symmetric, so little more than half of it needs computing."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import replace

from akgpy import ops
from akgpy.ir import walk
from akgpy.ir.affine import Affine, affine
from akgpy.ir.expr import Expr, where
from akgpy.ir.graph import Compute, Graph, Tensor
from akgpy.ir.reducers import SUM
from akgpy.rewrite.forms import with_cheaper_forms
from akgpy.rewrite.mapping import through_views
from akgpy.rewrite.pricing import Pricer, can_price
from akgpy.rewrite.products import points
from akgpy.rewrite.records import Derivation
from akgpy.rewrite.softmax import operands_of
from akgpy.tiling.problem import round_up

_PANELS = 4  # they take five eighths of the work; more would pack the factors too often
_FEWEST_ROWS, _FEWEST_TERMS = 256, 512  # with fewer, mirroring costs what was saved
_UNIT = 16


def halve_symmetric_products(graph: Graph, pricer: Pricer) -> tuple[Graph, list[Derivation]]:
    def propose(tensor: Tensor) -> tuple[set[Tensor], Callable[[], Tensor]] | None:
        sources = _sources(tensor) if pricer.machine.staging is None else None
        return (sources, functools.partial(_in_panels, tensor)) if sources else None

    return with_cheaper_forms(graph, pricer, "one side of a symmetric product", propose)


def _sources(tensor: Tensor) -> set[Tensor]:
    """What it reads, if it is a large product that is symmetric in its last two axes. Otherwise nothing."""
    how = tensor.definition
    if not isinstance(how, Compute) or how.reducer != SUM or tensor.ndim < 2:
        return set()
    i, j = tensor.axes[-2:]
    if (
        i.extent != j.extent
        or i.extent < _FEWEST_ROWS
        or points(how.reduced) < _FEWEST_TERMS
        or not can_price(tensor)
    ):
        return set()
    factors = operands_of(through_views(how.values)[0], "mul")
    is_symmetric = factors and walk.substitute(factors, {i: affine(j), j: affine(i)}) == factors[::-1]
    return {read.tensor for read in walk.reads(factors)} if is_symmetric else set()


def _in_panels(tensor: Tensor) -> Tensor:
    """Each panel has some rows, from the diagonal to the right."""
    (*batch, count, _), height = tensor.shape, round_up(-(-tensor.shape[-1] // _PANELS), _UNIT)
    *index, i, j = map(affine, tensor.axes)
    value: Expr | None = None
    for start, stop in reversed(list(itertools.pairwise([*range(0, count, height), count]))):

        def term(*at: Affine, start: int = start) -> Expr:
            moved = (x + start * (k in (len(batch), len(batch) + 1)) for k, x in enumerate(at))
            return walk.substitute(tensor.expressions, dict(zip(tensor.domain, moved, strict=True)))[0]

        terms = [axis.extent for axis in tensor.domain[tensor.ndim :]]
        panel = ops.reduction((*batch, stop - start, count - start), terms, SUM, term)
        above, below = panel[(*index, i - start, j - start)], panel[(*index, j - start, i - start)]
        value = above if value is None else where(i < stop, above, where(j < stop, below, value))
    assert value is not None
    return replace(tensor, definition=Compute((value,)))

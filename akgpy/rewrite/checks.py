"""Adds a run-time check for each loaded subscript.

Kernels clamp such subscripts, so they never reach outside a tensor. The checks turn what was clamped
into an error, and they run before any argument is changed.
"""

import itertools
from dataclasses import replace

from akgpy import ops
from akgpy.ir import expr, walk
from akgpy.ir.affine import Loaded
from akgpy.ir.dtypes import INT64
from akgpy.ir.expr import Expr, Position, Read
from akgpy.ir.extents import live
from akgpy.ir.graph import Check, Graph, Tensor
from akgpy.ir.reducers import MAX
from akgpy.rewrite.mapping import through_views
from akgpy.rewrite.ranks import is_ranked


def add_checks(graph: Graph) -> Graph:
    checks: dict[Expr, Check] = {}
    for tensor in () if graph.is_checked else graph.tensors:
        if not walk.has_loaded_subscript(tensor.expressions):
            continue
        for node, path in walk.guarded_nodes(tensor.expressions):
            for atom in itertools.filterfalse(_is_a_position_in_range, walk.checked_subscripts(node)):
                culprit = _culprit(atom, path)
                if culprit not in checks:
                    checks[culprit] = Check(_largest(culprit, tensor.origin), atom)
    return replace(graph, checks=tuple(checks.values())) if checks else graph


def _is_a_position_in_range(atom: Loaded) -> bool:
    """As those are that a sort gives. A check would need the whole sort, however few of them are used."""
    (value,) = through_views([atom.value])
    if not isinstance(value, Read) or not is_ranked(value.tensor):
        return False
    item = value.tensor.expressions[1]
    return (
        isinstance(item, Position)
        and 0 <= item.affines[0].bounds()[0] <= item.affines[0].bounds()[1] < atom.extent
    )


def _culprit(atom: Loaded, path: walk.Path) -> Expr:
    """The subscript where it is used and out of range, else ``Check.PASSED``."""
    passed = expr.const(Check.PASSED, INT64)
    extent = live(atom.extent)
    outside = (atom.value < -extent * atom.wraps) | (atom.value >= extent)
    culprit = expr.where(outside, expr.apply("max", atom.value, Check.PASSED + 1), passed)
    return walk.largest_along(path, culprit)


def _largest(value: Expr, origin: str) -> Tensor:
    axes = sorted(value.iters)
    with ops.origin(origin):
        return ops.reduction(
            (),
            [axis.extent for axis in axes],
            MAX,
            lambda *i: walk.substitute([value], dict(zip(axes, i, strict=True))),
        )

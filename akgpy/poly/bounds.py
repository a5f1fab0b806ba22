"""Proves that no affine subscript leaves its tensor."""

from collections.abc import Hashable, Sequence

import islpy as isl

from akgpy.errors import AkgError
from akgpy.ir import walk
from akgpy.ir.affine import Affine
from akgpy.ir.expr import Guard, Read
from akgpy.ir.graph import Graph, Scatter, Tensor
from akgpy.poly.notation import Notation


def check_bounds(graph: Graph) -> None:
    """Raise an error that names a point at which some operator reads or writes out of range."""
    proved: set[Hashable] = set()
    for tensor in graph.tensors:
        for node, path in walk.guarded_nodes(tensor.expressions):
            if isinstance(node, Read):
                _check(tensor, node.tensor, node.affines, walk.guards_on(path), proved)
        if isinstance(tensor.definition, Scatter):
            _check(tensor, tensor, tensor.definition.index, (), proved)


def _check(
    user: Tensor,
    used: Tensor,
    index: tuple[Affine, ...],
    guards: Sequence[tuple[Guard, bool]],
    proved: set[Hashable],
) -> None:
    for axis, (subscript, extent) in enumerate(zip(index, used.shape, strict=True)):
        low, high = subscript.bounds()
        if low >= 0 and high < extent:
            continue
        claim = subscript, extent, user.domain, *((guard.affines, inside) for guard, inside in guards)
        if claim in proved:
            continue
        proved.add(claim)  # or else all ends here
        write = Notation()
        conditions = [f"at = {write(subscript)}", f"(at < 0 or at >= {extent})"]
        for guard, inside in guards:
            holds = " and ".join(f"{write(constraint)} >= 0" for constraint in guard.affines)
            conditions.append(f"({holds})" if inside else f"(not ({holds}))")
        names = ", ".join(["at", *map(str, user.domain)])
        faults = isl.Set(f"{{ [{names}] : {write.where(user.domain, *conditions)} }}")
        if not faults.is_empty():
            sample = faults.sample_point()
            at, *point = (
                sample.get_coordinate_val(isl.dim_type.set, k).to_python() for k in range(len(user.domain) + 1)
            )
            raise AkgError(
                f"{user.origin or 'an operator'}: at the point {tuple(point)}, the subscript {at} is out of "
                f"range for axis {axis} of a tensor of shape {used.shape}; guard it with where(...)"
            )

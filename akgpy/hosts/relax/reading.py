"""From Relax's values and calls to tensor expressions."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import tvm
import tvm_ffi
from tvm import relax, tirx

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.hosts.relax.call import Call
from akgpy.hosts.relax.layers import LAYERS
from akgpy.hosts.relax.operators import OPERATORS
from akgpy.ir.dtypes import DType, as_dtype
from akgpy.ir.graph import Shape, Tensor

RULES = {f"relax.{name}": rule for name, rule in (OPERATORS | LAYERS).items()}

Relax = Any  # an expression, a type or a binding of TVM's


class Leaf(NamedTuple):
    """A value that is no tuple: a variable or a constant, or the field at ``path`` within a variable."""

    root: Relax
    path: tuple[int, ...] = ()

    @property
    def type(self) -> Relax:
        found = self.root.ty
        for k in self.path:
            found = found.fields[k]
        return found

    @property
    def is_constant(self) -> bool:
        return isinstance(self.root, tvm.ir.GenericConst)


Tree = Leaf | list["Tree"]


def unfolded(leaf: Leaf) -> Tree:
    if not isinstance(leaf.type, relax.TupleType):
        return leaf
    return [unfolded(Leaf(leaf.root, (*leaf.path, k))) for k in range(len(leaf.type.fields))]


def leaves(tree: Tree) -> Iterator[Leaf]:
    if isinstance(tree, Leaf):
        yield tree
    else:
        yield from (leaf for branch in tree for leaf in leaves(branch))


def tensor_type(type_: Relax) -> tuple[Shape, DType]:
    if not isinstance(type_, relax.TensorType) or not isinstance(type_.shape, relax.ShapeExpr):
        raise AkgError("a shape is unknown")
    if not all(isinstance(extent, tirx.IntImm) for extent in type_.shape.values):
        raise AkgError("a shape is symbolic")
    if type_.vdevice is not None and "cpu" not in type_.vdevice.target.keys:
        raise AkgError("a tensor is not on the CPU")
    if not all(shape := tuple(extent.value for extent in type_.shape.values)):
        raise AkgError("a tensor has no elements")
    return shape, as_dtype("unknown" if type_.dtype is None else str(type_.dtype))


def stand_in(leaf: Leaf) -> Tensor:
    """An input, or for a single constant number that number."""
    tensor = ops.placeholder(*tensor_type(leaf.type), "operand")
    return ops.constant(leaf.root.value.numpy()) if leaf.is_constant and tensor.size == 1 else tensor


def lowered(call: Relax, arguments: Sequence[Tree], tensor: Callable[[Leaf], Tensor]) -> list[Tensor]:
    """The results of ``call``. The error tells why it has to stay with Relax."""
    if not isinstance(call.op, tvm.ir.Op) or call.op.name not in RULES:
        raise AkgError("akgpy has no rule for it")

    def value(tree: Tree) -> Any:
        if isinstance(tree, list):
            return list(map(value, tree))
        if isinstance(tree.type, relax.ShapeType):  # the result's type tells it
            return None
        if isinstance(tree.type, tvm.ir.PrimType) and not isinstance(tree.root, tirx.IntImm | tirx.FloatImm):
            raise AkgError("a number among its operands is symbolic")
        return tree.root.value if isinstance(tree.type, tvm.ir.PrimType) else tensor(tree)

    types = list(map(tensor_type, call.ty.fields if isinstance(call.ty, relax.TupleType) else [call.ty]))
    made = RULES[call.op.name](
        Call(lambda name: _plain(getattr(call.attrs, name)), types), *map(value, arguments)
    )
    results = [made] if isinstance(made, Tensor) else list(made)
    if [(x.shape, x.dtype) for x in results] != types:
        raise AkgError("Relax gives its result another shape or dtype than akgpy's rule")
    return results


def _plain(value: Any) -> Any:
    if isinstance(value, tvm_ffi.Array):
        return list(map(_plain, value))
    return value.value if isinstance(value, tirx.IntImm | tirx.FloatImm) else value

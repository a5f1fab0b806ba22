"""PyTorch's tensors as the dense arrays that programs take, and back, without copies."""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch

from akgpy import ops
from akgpy.ir.affine import dot
from akgpy.ir.dtypes import BFLOAT16, Array, DType
from akgpy.ir.graph import Shape, Tensor

Order = tuple[int, ...]  # the axes, outermost in memory first


def order_of(shape: Sequence[int], strides: Sequence[int]) -> Order:
    """Axes of extent 1 stay where they are."""
    moving = iter(sorted((k for k, n in enumerate(shape) if n != 1), key=lambda k: -strides[k]))
    return tuple(k if n == 1 else next(moving) for k, n in enumerate(shape))


def dense_strides(shape: Sequence[int], order: Order) -> tuple[int, ...]:
    return tuple(math.prod(max(1, shape[j]) for j in order[order.index(k) + 1 :]) for k in range(len(shape)))


def agree(shape: Sequence[int], first: Sequence[int], second: Sequence[int]) -> bool:
    """Whether two sets of strides put each element in the same place."""
    return 0 in shape or all(n == 1 or a == b for n, a, b in zip(shape, first, second, strict=True))


class Layout(NamedTuple):
    """A dense array with the axes in this order, of which some may only be repeated; or a flat one."""

    order: Order
    repeated: frozenset[int] = frozenset()
    strides: tuple[int, ...] | None = None

    @staticmethod
    def of(shape: Sequence[int], strides: Sequence[int]) -> "Layout":
        repeated = frozenset(k for k, n in enumerate(shape) if n > 1 and strides[k] == 0)
        held = [1 if k in repeated else n for k, n in enumerate(shape)]
        order = order_of(held, strides)
        if 0 in shape:
            return Layout(tuple(range(len(shape))))
        return Layout(
            order, repeated, None if agree(held, strides, dense_strides(held, order)) else (*strides,)
        )

    @property
    def is_dense(self) -> bool:
        return not self.repeated and self.strides is None

    def array_shape(self, shape: Sequence[int]) -> Shape:
        if self.strides is not None:
            return (1 + sum((n - 1) * stride for n, stride in zip(shape, self.strides, strict=True)),)
        return tuple(1 if k in self.repeated else shape[k] for k in self.order)

    def seen(self, array: Tensor, shape: Shape) -> Tensor:
        """The tensor that lies in ``array``."""
        if (strides := self.strides) is not None:
            return ops.compute(shape, lambda *index: array[dot(index, strides)])
        return ops.broadcast_to(ops.transpose(array, [self.order.index(k) for k in range(len(shape))]), shape)


def materialised(tensor: Any) -> Any:
    """With its values in its memory. Autograd leaves signs and conjugations pending, and stores no zeros."""
    return tensor.clone() if tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor() else tensor


def array_at(address: int, shape: Shape, dtype: DType) -> Array:
    """It does not keep the memory alive. ``Tensor.numpy`` would, but it freezes the size of the storage."""
    if 0 in shape:
        return np.empty(shape, dtype)
    typestr = "=u2" if dtype == BFLOAT16 else dtype.str
    interface = {"version": 3, "typestr": typestr, "shape": shape, "data": (address, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface)).view(dtype)


def tensor_of(array: Array, shape: Shape, strides: tuple[int, ...]) -> Any:
    """A tensor that is no view of another, on the array's memory."""
    if array.dtype == BFLOAT16:
        flat = torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).detach()
    else:
        flat = torch.from_numpy(array)
    return flat if flat.stride() == strides and flat.shape == shape else flat.as_strided_(shape, strides)

"""Mutable arrays on top of immutable tensors.

A ``Storage`` holds the tensor that an array is now, and a write puts another in its place. A ``View``
knows how to get its tensor from its parent's, and how to put a new one back. Strides play no part in
that. They are kept only because they decide whether NumPy's ``reshape`` gives a view or a copy.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence

from akgpy.errors import AkgError
from akgpy.frontends.tracing.session import current
from akgpy.ir.graph import Shape, Tensor, row_major

Strides = tuple[int, ...]  # in elements

_READ_ONLY = "the array is read-only; write to a copy of it"


class Storage:
    def __init__(self, tensor: Tensor, *, writable: bool = True) -> None:
        self._session = current()
        self._tensor = self._session.shared(tensor)
        self.writable = writable

    def read(self) -> Tensor:
        if current() is not self._session:
            raise AkgError("the array belongs to another trace; pass it as an argument")
        return self._tensor

    def write(self, tensor: Tensor) -> None:
        if not self.writable:
            raise AkgError(_READ_ONLY)
        self._session.strides_matter = True
        self._tensor = self._session.shared(tensor)


class View:
    def __init__(
        self,
        parent: Storage | View,
        get: Callable[[Tensor], Tensor],
        put: Callable[[Tensor, Tensor], Tensor] | None,
        key: Hashable = None,
    ) -> None:
        """``put(whole, part)`` gives the new whole. Views of one parent with an equal ``key`` are the same."""
        self.parent, self.key = parent, key
        self.writable: bool = put is not None and parent.writable
        self._get, self._put = get, put
        self._storage: Storage = parent if isinstance(parent, Storage) else parent._storage
        self._part = current().shared(get(parent.read()))
        self._whole = self._storage.read()  # as it was when the part was taken

    def read(self) -> Tensor:
        """A chain of views may be longer than Python's stack is deep."""
        whole, stale = self._storage.read(), list[View]()
        place: Storage | View = self
        while isinstance(place, View) and place._whole is not whole:
            stale.append(place)
            place = place.parent
        part = place._part if isinstance(place, View) else whole
        for view in reversed(stale):
            part = current().shared(view._get(part))
            view._whole, view._part = whole, part
        return part

    def write(self, tensor: Tensor) -> None:
        place: Storage | View = self
        while isinstance(place, View):
            if place._put is None:
                raise AkgError(_READ_ONLY)
            tensor, place = place._put(place.parent.read(), tensor), place.parent
        place.write(tensor)


def axis_order(strides: Strides) -> list[int]:
    """The axes from the outermost in memory to the innermost."""
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def dense_strides(shape: Shape, order: Sequence[int]) -> Strides:
    strides = row_major([shape[axis] for axis in order])
    return tuple(strides[order.index(axis)] for axis in range(len(shape)))


def is_row_major(shape: Shape, strides: Strides) -> bool:
    return 0 in shape or all(n == 1 or a == b for n, a, b in zip(shape, strides, row_major(shape), strict=True))


def reshaped_strides(shape: Shape, strides: Strides, new: Shape) -> Strides | None:
    """The strides of the same memory under another shape, or None if only a copy can have that shape."""
    if math.prod(shape) <= 1:
        return row_major(new)
    runs: list[tuple[int, int]] = []  # (length, stride) of evenly spaced elements, outermost first
    for extent, stride in zip(shape, strides, strict=True):
        if extent > 1:
            outer = runs.pop()[0] if runs and runs[-1][1] == extent * stride else 1
            runs.append((outer * extent, stride))
    result = []
    length, stride = runs.pop()
    for extent in reversed(new):
        if length == 1 and runs:
            length, stride = runs.pop()
        if length % extent:
            return None
        result.append(stride)
        length, stride = length // extent, stride * extent
    return tuple(reversed(result))

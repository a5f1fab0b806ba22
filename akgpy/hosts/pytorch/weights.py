"""Tells when weights have changed, without reading them.

A tensor's version misses writes through ``.data``. So its storage is marked copy-on-write: PyTorch takes
the mark off whenever it hands out a pointer for writing, and with no other owner that copies nothing. Each
time that the mark is put back, the storage gets a new stamp.
"""

import weakref
from collections.abc import Sequence
from typing import Any

import torch

from akgpy.locks import Lock
from akgpy.runtime.kept import Unchanged

_is_marked = torch._C._is_cow_tensor
_marking = Lock()  # PyTorch leaves it to the caller that no two threads mark one storage


def stamp(tensor: Any) -> object | None:
    """The same object until the storage may have been written. None if writes could go unnoticed: NumPy or
    another process has the memory too.
    """
    storage = tensor.untyped_storage()
    known = getattr(storage, "_akgpy_stamp", None)
    if known is not None and _is_marked(tensor):
        return known  # type: ignore[no-any-return]
    if not storage.resizable() or storage.is_shared():
        return None
    try:
        with _marking:
            torch._lazy_clone(tensor.detach())
    except RuntimeError:  # the memory is not PyTorch's own
        return None
    storage._akgpy_stamp = known = object()
    return known


class Packings:
    """One for each set of weights, since Dynamo shares a graph between the modules of one class."""

    def __init__(self) -> None:
        self._held: dict[int, tuple[Any, list[Any], Unchanged]] = {}  # by the first weight

    def of(self, weights: Sequence[Any]) -> Unchanged:
        state = [(stamp(weight) or object(), weight.storage_offset()) for weight in weights]
        held, key = self._held, id(weights[0])
        found = held.get(key)
        if found is None or found[1] != state:
            found = held[key] = weakref.ref(weights[0], lambda _: held.pop(key, None)), state, Unchanged()
        return found[2]

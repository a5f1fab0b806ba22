"""Memory for results and temporaries.

Fresh pages from the system cost more than most kernels do, since each is zeroed at its first touch. So
a large block whose last view has died waits here for the next request of its size. A step of training
frees all that it has used, so how much may wait follows the most that was ever in use at once.
"""

import contextlib
import math
import weakref
from types import SimpleNamespace

import numpy as np

from akgpy.errors import AkgError
from akgpy.ir.dtypes import Array, DType

SMALLEST_KEPT = 1 << 15
IDLE_BYTES = 1 << 29, 1 << 32  # the limit is twice the greatest use, but within these
_MOST_IDLE_BLOCKS = 4096
_PAGE = 4096

# A block is released by whichever thread drops it, at any moment. So there is no lock, and each
# step on these dictionaries is a single atomic operation.
_idle: dict[tuple[int, int], memoryview] = {}  # by size and identity, oldest first
_keys: dict[int, list[tuple[int, int]]] = {}  # into that, by size; some may have gone
_lent: dict[int, tuple[weakref.ref[Array], memoryview]] = {}
_known = SimpleNamespace(nbytes=0, limit=IDLE_BYTES[0])  # the bytes of all blocks, or more


def empty(shape: tuple[int, ...], dtype: DType) -> Array:
    """Like ``numpy.empty``. A large array starts on a page."""
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes < SMALLEST_KEPT:
        return np.empty(shape, dtype)
    block = _block(nbytes)
    owner = np.frombuffer(block, np.uint8)  # every view of the result keeps this very object alive
    watcher = weakref.ref(owner, _release)
    _lent[id(watcher)] = watcher, block
    return np.ndarray(shape, dtype, owner)


def _block(nbytes: int) -> memoryview:
    keys = _keys.get(nbytes, [])
    with contextlib.suppress(IndexError):
        while keys:
            if (block := _idle.pop(keys.pop(), None)) is not None:
                return block
    try:
        fresh = np.empty(nbytes + _PAGE, np.uint8)
    except MemoryError:
        _idle.clear()
        raise AkgError(
            f"the program needs an array of {nbytes:,} bytes, and there is not that much memory"
        ) from None
    _known.nbytes += nbytes
    if 2 * _known.nbytes > _known.limit:
        _known.limit = max(_known.limit, min(2 * (nbytes + _lent_bytes()), IDLE_BYTES[1]))
    start = -fresh.ctypes.data % _PAGE
    return fresh[start : start + nbytes].data


def _lent_bytes() -> int:
    return sum([block.nbytes for _, block in list(_lent.values())])


def _release(watcher: "weakref.ref[Array]") -> None:
    _, block = _lent.pop(id(watcher))
    if block.nbytes <= _known.limit:
        _idle[key := (block.nbytes, id(block))] = block
        _keys.setdefault(block.nbytes, []).append(key)
    if _known.nbytes > _known.limit or max(len(_idle), len(_keys)) > _MOST_IDLE_BLOCKS:
        _trim()


def _trim() -> None:
    """Drops the oldest blocks, and so many that the next releases need not look again."""
    keys = list(_idle)
    total = sum([size for size, _ in keys])
    _keys.clear()
    for k, key in enumerate(keys):
        if total <= _known.limit * 3 // 4 and len(keys) - k <= _MOST_IDLE_BLOCKS * 3 // 4:
            _keys.setdefault(key[0], []).append(key)
        else:
            total -= key[0]
            _idle.pop(key, None)
    _known.nbytes = total + _lent_bytes()

"""Locks that survive a fork. A thread that held one at that moment does not exist in the child."""

import functools
import os
import sys
import threading
import weakref

_all: "weakref.WeakSet[Lock]" = weakref.WeakSet()


class Lock:
    """It is reentrant. What it guards must be whole at every step, since a child finds it as it was left."""

    def __init__(self) -> None:
        self.inner = threading.RLock()
        _all.add(self)

    def __enter__(self) -> None:
        self.inner.acquire()

    def __exit__(self, *_: object) -> None:
        self.inner.release()


def _usable(lock: "threading.RLock") -> "threading.RLock":
    """One that the forking thread holds stays, so that this can release it."""
    if not lock.acquire(blocking=False):
        return threading.RLock()
    lock.release()
    return lock


def _renew() -> None:
    for lock in _all:
        lock.inner = _usable(lock.inner)
    if sys.version_info < (3, 12):  # until then, each cached property has one lock for all objects
        for module in [x for name, x in sys.modules.items() if name.startswith("akgpy.") and x]:
            for kind in (x for x in vars(module).values() if isinstance(x, type)):
                for own in (vars(x) for x in vars(kind).values() if isinstance(x, functools.cached_property)):
                    own["lock"] = _usable(own["lock"])


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew)

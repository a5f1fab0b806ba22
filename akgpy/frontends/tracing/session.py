"""The state of one trace, and the labels that tie tensors and errors to the user's source."""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.ir.dtypes import Array
from akgpy.ir.graph import Compute, Graph, Tensor, reachable
from akgpy.ir.interpreter import interpret

MAX_OPERATORS = 200_000

_LIBRARIES = frozenset({"akgpy", "numpy", "scipy", "ml_dtypes", "opt_einsum", "torch", "pandas", "matplotlib"})
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")

active: ContextVar[Session | None] = ContextVar("session", default=None)


class UntraceableError(AkgError):
    """An operation that needs the values of its operands. If tracing knows them, NumPy can do it."""


@dataclass(eq=False)
class Session:
    #: Gives the stand-in for something that traced code reached without passing a stand-in.
    reflect: Callable[[Any], Any]
    #: The inputs whose values Python code may look at: scalars and captured arrays, never array arguments.
    known: dict[Tensor, Array] = field(default_factory=dict)
    #: The values that it did look at. The trace holds only while they stay the same.
    observed: dict[Tensor, Array] = field(default_factory=dict)
    #: Whether the strides of the inputs could change the result, by deciding between a view and a copy.
    strides_matter: bool = False
    #: The first error that an operation raised into the user's code, and how many operations are under way.
    refusal: AkgError | None = None
    depth: int = 0
    _made: dict[Hashable, Tensor] = field(default_factory=dict)

    def shared(self, tensor: Tensor) -> Tensor:
        """The first tensor of this trace that has the same definition."""
        how = tensor.definition
        if not isinstance(how, Compute):
            return tensor
        if len(self._made) >= MAX_OPERATORS:
            raise AkgError(f"a trace may have at most {MAX_OPERATORS:,} operators; jit one step of a long loop")
        return self._made.setdefault((tensor.shape, how.values, how.reduced, how.reducer), tensor)

    def knows(self, tensor: Tensor) -> bool:
        return all(source in self.known for source in sources([tensor]))

    def value(self, tensor: Tensor) -> Array:
        """The elements of a tensor that the session ``knows``."""
        if tensor not in self.observed:
            inputs = sources([tensor])
            (array,) = interpret(Graph(inputs, (tensor,)), [self.known[source] for source in inputs])
            array.flags.writeable = False
            self.observed[tensor] = array
        return self.observed[tensor]


def current() -> Session:
    session = active.get()
    if session is None:
        raise AkgError(
            f"{location()}: a traced array is used outside the call that is being traced; "
            "return it from the function, and do not hand it to another thread"
        )
    return session


def sources(tensors: list[Tensor]) -> tuple[Tensor, ...]:
    """The inputs that the tensors are computed from."""
    return tuple(tensor for tensor in reachable(tensors) if tensor.definition is None)


def is_library(namespace: Mapping[str, Any]) -> bool:
    """Whether a module, given by its globals, is one whose variables the user does not change."""
    package = str(namespace.get("__name__")).partition(".")[0]
    if package in sys.stdlib_module_names:  # unless it is the user's own wave.py or signal.py
        return (namespace.get("__file__") or _STANDARD_LIBRARY).startswith(_STANDARD_LIBRARY)
    return package in _LIBRARIES


def location() -> str:
    """The file and line that the user's code has reached."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and is_library(frame.f_globals):
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else "<unknown>"


@contextmanager
def _noting_refusal() -> Iterator[None]:
    session = active.get()
    if session is None:
        yield
        return
    session.depth += 1
    try:
        yield
    except AkgError as error:
        if session.depth == 1 and session.refusal is None:
            session.refusal = error
        raise
    finally:
        session.depth -= 1


@contextmanager
def operation(name: str) -> Iterator[None]:
    """One operation of the user's. Whatever NumPy would refuse in it becomes an ``AkgError``."""
    with _noting_refusal(), ops.origin(f"{location()}: {name}"):
        try:
            yield
        except (ValueError, TypeError, IndexError, OverflowError, ZeroDivisionError) as error:
            if isinstance(error, AkgError):
                raise
            if isinstance(error.__cause__, AkgError):
                raise error.__cause__ from None
            raise AkgError(str(error)) from error

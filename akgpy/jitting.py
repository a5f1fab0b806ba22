"""``jit``: trace and compile a NumPy function for each kind of call that it gets."""

import functools
import sys
import warnings
from collections.abc import Callable, Mapping
from types import MethodType
from typing import Any, overload

from akgpy.errors import AkgError
from akgpy.frontends.tracing.script import MISS, Runner
from akgpy.frontends.tracing.session import active
from akgpy.frontends.tracing.tracer import Specialisation, specialise
from akgpy.frontends.tracing.watching import Drift, Inlined
from akgpy.ir.constants import as_keys, is_within
from akgpy.locks import Lock
from akgpy.pipeline import compile
from akgpy.runtime.program import Program

#: How many programs one function keeps. The one that has gone unused for longest is dropped.
MOST_PROGRAMS = 64
_TOO_MANY = (
    "keeps compiling, since a shape, an int or something else that it reads keeps changing; "
    "keep a counter in a float or an np.int64, which are run-time values"
)


class Jitted(Inlined):
    """A function that runs as compiled kernels."""

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._options, self._drift, self._compilations = options, Drift(), 0
        self._runners: tuple[Runner, ...] = ()  # the latest first; replaced whole, so reading needs no lock
        self._lock = Lock()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        runners = self._runners
        if runners and (result := runners[0](args, kwargs)) is not MISS:
            return result
        session = active.get()
        if session is not None:
            return session.reflect(self.__wrapped__)(*args, **kwargs)
        return self._runner(args, kwargs)(args, kwargs, fresh=True)

    def program(self, /, *args: Any, **kwargs: Any) -> Program:
        """The program that a call with these arguments runs. For a method, pass the object too."""
        program: Program = self._runner(args, kwargs)(args, kwargs, fresh=True, look=True)
        return program

    def _runner(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Runner:
        runner = self._find(args, kwargs)
        if runner is None:
            with self._lock:
                runner = self._find(args, kwargs)  # another thread may have compiled it meanwhile
                if runner is None:
                    traced = specialise(self.__wrapped__, args, kwargs, self._drift)
                    program = compile(traced.graph, **self._options_for(traced, len(args)))
                    program._proviso, runner = traced.proviso, traced.runner(program)
                    self._runners = (runner, *self._runners[: MOST_PROGRAMS - 1])
                    self._compilations += 1
                    if self._compilations == MOST_PROGRAMS + 1:
                        warnings.warn(f"{self!r} {_TOO_MANY}", RuntimeWarning, stacklevel=3)
        return runner

    def _options_for(self, traced: Specialisation, count: int) -> dict[str, Any]:
        """``constants`` names the function's arguments here. One that the trace did not use is no mistake."""
        constants = self._options.get("constants")
        if isinstance(constants, Mapping):
            raise AkgError("constants: jit takes the names or the positions of arguments, not their values")
        names = []
        for key in as_keys(constants):
            if isinstance(key, int) and not -count <= key < count:
                raise AkgError(f"constants: there is no argument {key} in a call with {count} by position")
            name = key if isinstance(key, str) else traced.labels[key % count]
            if name not in traced.labels or any(is_within(t.origin, name) for t in traced.graph.inputs):
                names.append(name)
        return self._options | {"constants": [*names, *traced.fixed]}

    def _find(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Runner | None:
        runners = self._runners
        for k, runner in enumerate(runners):
            if runner(args, kwargs, look=True) is not MISS:
                if self._lock.inner.acquire(blocking=False):  # the order is only a hint, and not worth a wait
                    if self._runners is runners:
                        self._runners = (runner, *runners[:k], *runners[k + 1 :])
                    self._lock.inner.release()
                return runner
        return None

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Pickle by name where ``@jit`` took the function's name, and otherwise by the function."""
        found: Any = sys.modules.get(self.__module__)
        name = getattr(self, "__qualname__", "")
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (Jitted, (self.__wrapped__, self._options))

    def __repr__(self) -> str:
        return f"akgpy.jit({self.__wrapped__!r})"


@overload
def jit(function: Callable[..., Any], /, **options: Any) -> Jitted: ...
@overload
def jit(**options: Any) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Compile a NumPy function when it is called, once per set of shapes, dtypes and static values.

    Use it as ``@jit``, as ``@jit(**options)`` with the options of ``akgpy.compile``, or as ``jit(function)``.
    """
    if function is None:
        return functools.partial(jit, **options)
    if not callable(function):
        raise AkgError(f"jit needs a function, not a {type(function).__name__}; pass options by name")
    return Jitted(function, options)

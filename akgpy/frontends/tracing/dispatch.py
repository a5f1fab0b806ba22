"""What a call of a NumPy, SciPy or ``math`` function means while tracing.

The first of these that applies gives the result:

1. No argument is symbolic and the function creates no array: it is simply called.
2. The function has a rule.
3. NumPy wrote it in Python: that code is traced, down to functions that have rules.
4. Its arguments come from constants, scalars and captured arrays only: it is called on their values,
   and the trace holds for as long as those stay the same.

Traced code finds stand-ins under the names of these modules and functions. The modules stay as they are.
"""

from __future__ import annotations

import builtins
import functools
import itertools
import math
import operator
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from types import CellType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

import numpy as np

from akgpy.errors import AkgError
from akgpy.frontends.tracing.session import UntraceableError, active, operation
from akgpy.ir import dtypes

_Rule = TypeVar("_Rule", bound=Callable[..., Any])

RULES: dict[Hashable, Callable[..., Any]] = {}
#: What traced code gets when it calls a built-in function of that name.
BUILTINS: dict[str, Callable[..., Any]] = {}
_CREATORS: set[Hashable] = {np.indices, np.fromfunction, np.identity, np.logspace}
_PACKAGES = ("numpy", "scipy", "math", "random")
_IGNORED_KEYWORDS = ("subok", "like", "device")  # they choose an array type, and a trace has only one
_GRIDS = (type(np.mgrid), type(np.ogrid), type(np.r_), type(np.c_))


class Symbolic(ABC):
    """A value that exists only in a trace."""

    @abstractmethod
    def known(self) -> bool:
        """Whether ``concrete`` can tell the value."""

    @abstractmethod
    def concrete(self) -> Any:
        """The value as NumPy or Python would hold it."""


def rule(*functions: Any, creates: bool = False) -> Callable[[_Rule], _Rule]:
    """Register what some functions do. SciPy's go by ``"scipy.name"``, so that it need not be imported."""

    def register(implementation: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(functions, implementation))
        _CREATORS.update(functions if creates else ())
        return implementation

    return register


def symbols(value: Any) -> Iterator[Symbolic]:
    if isinstance(value, Symbolic):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from symbols(item)


def _map(function: Callable[[Any], Any], value: Any) -> Any:
    if type(value) is list:
        return [_map(function, item) for item in value]
    if isinstance(value, tuple):
        items = [_map(function, item) for item in value]
        return value if all(map(operator.is_, items, value)) else tuple.__new__(type(value), items)
    return function(value)


def concrete(value: Any) -> Any:
    """``value`` with real values in the place of symbolic ones, and real types in that of stand-ins."""

    def real(item: Any) -> Any:
        if isinstance(item, Symbolic):
            return item.concrete()
        return item.__wrapped__ if isinstance(item, ScalarType | _Ufunc) else item

    return _map(real, value)


def fold(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call the real function now. The arrays that it gives become constants of the trace."""

    def lift(item: Any) -> Any:
        is_array = type(item) is np.ndarray and is_supported(item.dtype)
        return RULES[np.array if is_array else "sparse"](item)

    return _map(lift, function(*concrete(args), **{name: concrete(x) for name, x in kwargs.items()}))


def is_supported(dtype: Any) -> bool:
    try:
        dtypes.as_dtype(dtype)
    except AkgError:
        return False
    return True


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], name: str = "") -> Any:
    package = _package(function)
    key = f"scipy.{function.__name__}" if package == "scipy" else _public(function)
    found = list(symbols((args, tuple(kwargs.values()))))
    if active.get() is None and not found:
        return function(*args, **kwargs)
    name = name or _name(function)
    with operation(name):
        if not found and key not in _CREATORS:
            return fold(function, args, kwargs)
        try:
            return _trace(function, key, name, args, kwargs)
        except Exception as error:
            in_numpy = key not in RULES  # its own code may fail in any way on what is not a real array
            if not (in_numpy or isinstance(error, UntraceableError)) or not all(x.known() for x in found):
                raise
        return fold(function, args, kwargs)


def _public(function: Any) -> Any:
    """NumPy's own code sometimes calls the implementation behind a public function."""
    public = vars(np).get(function.__name__)
    return public if getattr(public, "_implementation", None) is function else function


def _name(function: Any) -> str:
    module = ".".join(itertools.takewhile(lambda part: part[0] != "_", str(function.__module__).split(".")))
    return f"{module.replace('numpy', 'np')}.{function.__name__}"


def _trace(function: Any, key: Hashable, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if key in RULES:
        absent = vars(np)["_NoValue"]
        given = {k: x for k, x in kwargs.items() if x is not absent and k not in _IGNORED_KEYWORDS}
        return RULES[key](*args, **given)
    source = getattr(function, "_implementation", function)
    if not isinstance(source, FunctionType) or _package(function) != "numpy":
        raise unsupported(name)
    try:
        return _with_stand_ins(source)(*args, **kwargs)
    except AttributeError as error:
        raise unsupported(name) from error


def unsupported(name: str) -> UntraceableError:
    return UntraceableError(
        f"{name} is not supported on traced arrays; call it outside the function and pass the result in"
    )


def _package(thing: Any) -> str:
    name = thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", None)
    return str(name).partition(".")[0]


def with_globals(function: FunctionType, scope: Globals, closure: tuple[CellType, ...] | None) -> FunctionType:
    """A function with the same code that looks its global names up in ``scope``."""
    copy = FunctionType(function.__code__, scope, function.__name__, function.__defaults__, closure)
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
    return copy


@functools.cache
def _with_stand_ins(function: FunctionType) -> FunctionType:
    real = function.__globals__
    return with_globals(function, Globals(real, lambda name: stand_in(real[name])), function.__closure__)


class Globals(dict[str, Any]):
    """The globals of traced code. Python asks ``__missing__`` for them, so only assigned ones are held."""

    def __init__(self, real: dict[str, Any], look_up: Callable[[str], Any]) -> None:
        super().__init__({name: real[name] for name in ("__name__", "__package__", "__spec__") if name in real})
        self["__builtins__"] = vars(builtins) | {"__import__": _import}
        self.preset = frozenset(self)
        self._real, self._look_up = real, functools.cache(look_up)

    def __missing__(self, name: str) -> Any:
        if name in self._real:
            return self._look_up(name)
        if name in BUILTINS and _is_being_called(sys._getframe(1)):
            return BUILTINS[name]
        raise KeyError(name)


def _is_being_called(frame: FrameType) -> bool:
    """Tell ``float(x)`` from ``dtype=float``. The lowest bit of LOAD_GLOBAL's argument prepares a call."""
    return bool(frame.f_code.co_code[frame.f_lasti + 1] & 1)


def _import(*args: Any, **kwargs: Any) -> Any:
    """``import`` in traced code. C code that imports asks for no names with a list, and gets the module."""
    module = builtins.__import__(*args, **kwargs)
    session = active.get()
    return module if session is None or args[3:4] == ([],) else session.reflect(module)


class Namespace:
    """A module whose attributes are stand-ins."""

    def __init__(self, module: ModuleType) -> None:
        self.__wrapped__, self.__name__ = module, module.__name__

    def __getattr__(self, name: str) -> Any:
        return stand_in(getattr(self.__wrapped__, name))


class ScalarType(type):
    """A stand-in for a type such as ``np.float32``: as a dtype it is the same, and a call is a cast."""

    __wrapped__: type

    def __call__(cls, value: Any = 0) -> Any:
        if next(symbols(value), None) is None:
            return cls.__wrapped__(value)
        with operation(f"np.{cls.__name__}"):
            converted = RULES[np.asarray](value, cls.__wrapped__)
            return converted if converted.precedence else converted[()]

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls.__wrapped__)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(concrete(subclass), cls.__wrapped__)

    def __eq__(cls, other: object) -> bool:
        return other is cls or bool(other == cls.__wrapped__)

    def __hash__(cls) -> int:
        return hash(cls.__wrapped__)


class _Ufunc:
    """A stand-in for a ufunc. NumPy itself would not see symbolic values that are inside a list."""

    def __init__(self, real: np.ufunc) -> None:
        self.__wrapped__ = real

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._apply("__call__", *args, **kwargs)

    def _apply(self, method: str, *args: Any, **kwargs: Any) -> Any:
        function = getattr(self.__wrapped__, method)
        if active.get() is None:
            return function(*args, **kwargs)
        with operation(self.__name__ if method == "__call__" else f"{self.__name__}.{method}"):
            if next(symbols((args, tuple(kwargs.values()))), None) is None:
                return fold(function, args, kwargs)
            if kwargs.get("out") is ...:  # it asks for an array even where the result has no axes
                return RULES[np.asarray](self._apply(method, *args, **kwargs | {"out": None}))
            operands = [
                RULES[np.array](x)
                if isinstance(x, list | tuple) and (method, k) != ("at", 1) and [*symbols(x)]
                else x
                for k, x in enumerate(args)
            ]
            return function(*operands, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in ("reduce", "outer", "at", "accumulate", "reduceat"):
            return functools.partial(self._apply, name)
        return getattr(self.__wrapped__, name)


_ufunc = functools.cache(_Ufunc)


class _Grid:
    """A stand-in for ``np.mgrid``, ``np.ogrid``, ``np.r_`` or ``np.c_``."""

    def __init__(self, real: Any) -> None:
        self.__wrapped__ = real

    def __getitem__(self, key: Any) -> Any:
        with operation(f"np.{type(self.__wrapped__).__name__}"):
            return _with_stand_ins(type(self.__wrapped__).__getitem__)(self.__wrapped__, key)


class RandomSource:
    """A stand-in for a generator that outlives the call. Numbers drawn while tracing would never change."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def refuse(*args: Any, **kwargs: Any) -> Any:
            with operation(name):
                raise AkgError(
                    "random numbers would be drawn once and then repeated on every call; "
                    "draw them outside the function and pass them in"
                )

        return refuse


class _Distribution:
    """A stand-in for a distribution of ``scipy.stats``. Its rules go by ``"scipy.norm.cdf"`` and the like."""

    def __init__(self, real: Any) -> None:
        self.__wrapped__ = real

    def __call__(self, *args: Any, **kwargs: Any) -> _Distribution:
        with operation("scipy.stats"):
            return _Distribution(fold(self.__wrapped__, args, kwargs))

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.__wrapped__, name)
        if not callable(found):
            return found
        key = f"scipy.{getattr(self.__wrapped__, 'name', '')}.{name}"

        def method(*args: Any, **kwargs: Any) -> Any:
            if name == "rvs" and isinstance(kwargs.get("random_state"), RandomSource | None):
                return RandomSource().rvs()
            with operation(key):
                if key in RULES and [*symbols((args, tuple(kwargs.values())))]:
                    return RULES[key](*args, **kwargs)
                return fold(found, args, kwargs)

        return method


def stand_in(value: Any) -> Any:
    """What traced code gets for something of NumPy's, SciPy's or ``math``'s. Anything else is unchanged."""
    if isinstance(value, ModuleType):
        return Namespace(value) if _package(value) in _PACKAGES else value
    if isinstance(value, _GRIDS):
        return _Grid(value)
    if issubclass(type(value), type):
        return _scalar_type(value) if value in _SCALAR_TYPES else _function(value) if value in RULES else value
    if isinstance(value, np.ufunc):
        return _ufunc(value)
    if _package(type(value)) == "scipy" and type(value).__name__.endswith("_gen"):
        return _Distribution(value)
    if _is_generator(value):
        return RandomSource()
    owner = getattr(value, "__self__", None) if callable(value) else None
    if _is_generator(owner) or value is np.random.seed:
        return getattr(RandomSource(), value.__name__)
    plain = callable(value) and hasattr(value, "__name__") and not isinstance(value, MethodType)
    return _function(value) if plain and _package(value) in _PACKAGES else value


def _is_generator(value: Any) -> bool:
    return _package(type(value)) in _PACKAGES and type(value).__name__ in _GENERATORS


_GENERATORS = ("Generator", "RandomState", "Random", "SystemRandom")
_SCALAR_TYPES = frozenset(
    dtype.type for dtype in (dtypes.BFLOAT16, *map(np.dtype, np.typecodes["All"])) if is_supported(dtype)
)


@functools.cache
def _scalar_type(real: Any) -> ScalarType:
    return ScalarType(real.__name__, (), {"__wrapped__": real, "dtype": np.dtype(real)})


@functools.cache
def _function(real: Any) -> Any:
    if _package(real) == math.__name__ and real not in RULES:
        return real
    return functools.wraps(real, updated=())(lambda *args, **kwargs: call(real, args, kwargs))

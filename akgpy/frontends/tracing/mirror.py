"""Stand-ins for everything that a traced function can reach.

The function runs as a copy whose globals, closure and defaults are stand-ins, and so do the functions that
it calls. Making a stand-in also writes into the script how to find the real thing on a later call, and
what it must be like:

- an array becomes an input, whose shape and dtype must stay the same;
- plain data must stay equal, except that a float or NumPy scalar becomes an input if it was passed,
  or has changed since an earlier trace;
- a sparse matrix, or a graph of nodes and edges, gets one of the stand-ins in ``sparse``;
- a tuple, list or dict becomes one of stand-ins;
- an object, class or module of the user's gets a proxy, which does the same for each attribute read;
- anything else is used as it is, and must keep its fingerprint.

The function's assignments reach only the stand-ins. The script repeats them on the real things.
"""

from __future__ import annotations

import copy
import functools
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from akgpy.errors import AkgError
from akgpy.frontends.tracing import dispatch, proxies, sparse
from akgpy.frontends.tracing.inputs import Inputs
from akgpy.frontends.tracing.script import Path, Script
from akgpy.frontends.tracing.session import is_library
from akgpy.frontends.tracing.watching import Drift, Inlined, fingerprint, is_static, is_users, same
from akgpy.runtime.arguments import is_dask

#: Gives the script's source for a value that the function made.
Express = Callable[[Any], str]

_MOST_SCALAR_INPUTS = 64  # a longer list of floats is data, and static
_EMPTY = object()


class _Log(list[Any]):
    """A captured list of plain data. A function that only appends to it does not depend on it."""

    was_read = False


def _noting_read(name: str) -> Callable[..., Any]:
    def method(self: _Log, *args: Any, **kwargs: Any) -> Any:
        self.was_read = True
        return getattr(list, name)(self, *args, **kwargs)

    return method


for _name in vars(list).keys() - vars(object).keys() - {"append", "extend", "__class_getitem__"} | {"__eq__"}:
    setattr(_Log, _name, _noting_read(_name))


class Mirror:
    def __init__(self, script: Script, inputs: Inputs, drift: Drift | None) -> None:
        self.script, self.inputs, self._drift = script, inputs, drift
        #: The script's variable for the real thing, by the id of its stand-in.
        self.origins: dict[int, str] = {}
        #: After the call, each of these writes into the script what was assigned to one stand-in.
        self.replays: list[Callable[[Express], None]] = []
        self._met: dict[int, tuple[Any, Any, Path]] = {}
        self._scopes: dict[int, dispatch.Globals] = {}
        self._listed = functools.cache(functools.partial(sparse.listed, self))

    def reflect(self, value: Any, path: Path | None = None) -> Any:
        """The stand-in for ``value``. Without a path, later calls have this very object."""
        if type(value) is sparse.EdgeList:
            return self._listed(value)
        script = self.script
        path = path or Path(script.constant(value), getattr(value, "__name__", type(value).__name__))
        if isinstance(value, dispatch.Symbolic):
            raise AkgError(f"{path.label} is a traced array that is left from another trace; pass a real array")
        if _is_run_time_scalar(value) and (
            path.argument or (self._drift is not None and self._drift.has_changed(path.label, value))
        ):
            scalar = self.inputs.scalar(value, path)
            self.origins[id(scalar)] = path.variable
            return scalar
        if is_static(value) and not (path.argument and _has_run_time_scalars(value)):
            name = script.constant(value)
            script.require(f"{path.variable} is {name} or {script.constant(same)}({path.variable}, {name})")
            return value
        is_array = isinstance(value, np.ndarray) or hasattr(type(value), "__dlpack__")
        if id(value) in self._met and not self._is_example(path):
            _, stand_in, first = self._met[id(value)]
            script.require(f"{path.variable} is {first.variable}")
            return stand_in
        if (is_array and (path.argument or _is_plain_array(value))) or is_dask(value):
            return self._remember(value, self.inputs.array(value, path), path)
        if type(value) in (tuple, list) or _is_record(value):
            return self._sequence(value, path)
        if type(value) in (dict, OrderedDict, defaultdict):
            return self._dict(value, path)
        if sparse.can_stand_for(value):
            return self._remember(value, sparse.stand_in(self, value, path), path)
        if proxies.can_stand_for(value):
            return self._remember(value, proxies.Link(self, value, path).proxy, path)
        if callable(value) and (stand_in := self._callable(value, path)) is not None:
            return stand_in
        return self._foreign(value, path)

    def _is_example(self, path: Path) -> bool:
        """An argument of ``trace`` stands for any other, so it means nothing that it is also met elsewhere."""
        return self.inputs.snapshots and path.argument

    def _remember(self, value: Any, stand_in: Any, path: Path) -> Any:
        if not self._is_example(path):
            self._met.setdefault(id(value), (value, stand_in, path))
        self.origins[id(stand_in)] = path.variable
        return stand_in

    def _part(self, value: Any, path: Path, name: str) -> Any:
        return self.reflect(getattr(value, name), self.script.attribute(path, name))

    def _sequence(self, value: Any, path: Path) -> Any:
        script, name = self.script, path.variable
        if (
            type(value) is list
            and is_static(tuple(value))
            and not (path.argument and _has_run_time_scalars(value))
        ):
            return self._log(value, path)
        script.require(f"type({name}) is {script.constant(type(value))} and len({name}) == {len(value)}")
        items = (self.reflect(item, script.item(path, k)) for k, item in enumerate(value))
        if isinstance(value, tuple):
            if type(value) is not tuple:
                self.reflect(type(value))  # its methods run as they are, so they have to be watched
            return tuple.__new__(type(value), items)
        stand_in: list[Any] = self._remember(value, [], path)
        stand_in.extend(items)
        before = stand_in.copy()

        def replay(express: Express) -> None:
            if list(map(id, stand_in)) != list(map(id, before)):
                script.then(f"{name}[:] = {express(stand_in.copy())}")

        self.replays.append(replay)
        return stand_in

    def _log(self, value: list[Any], path: Path) -> Any:
        script, before = self.script, value.copy()
        log: _Log = self._remember(value, _Log(value), path)
        script.require_same(f"type({path.variable})", list)

        def replay(express: Express) -> None:
            after = list.copy(log)
            added = after[len(before) :]
            if log.was_read or not added:
                script.require(f"{script.constant(same)}({path.variable}, {script.constant(before)})")
                if not same(after, before):
                    script.then(f"{path.variable}[:] = {express(after)}")
            else:  # a note of plain data is made while tracing only, like a print
                when = "if fresh: " if is_static(tuple(added)) else ""
                script.then(f"{when}{path.variable}.extend({express(added)})")

        self.replays.append(replay)
        return log

    def _dict(self, value: dict[Any, Any], path: Path) -> Any:
        script, name = self.script, path.variable
        script.require(
            f"type({name}) is {script.constant(type(value))} and [*{name}] == {script.constant([*value])}"
        )
        stand_in = self._remember(value, copy.copy(value), path)
        before = {key: self.reflect(item, script.item(path, key)) for key, item in value.items()}
        stand_in.update(before)

        def replay(express: Express) -> None:
            for key in before.keys() - stand_in.keys():
                script.then(f"del {name}[{script.constant(key)}]")
            for key, item in stand_in.items():
                if before.get(key, _EMPTY) is not item:
                    script.then(f"{name}[{express(key)}] = {express(item)}")

        self.replays.append(replay)
        return stand_in

    def _callable(self, value: Any, path: Path) -> Any:
        if isinstance(value, Inlined):
            return self._part(value, path, "__wrapped__")
        if isinstance(value, FunctionType) and not is_library(value.__globals__):
            return self._function(value, path)
        if type(value) is functools.partial:
            function, args, keywords = (self._part(value, path, name) for name in ("func", "args", "keywords"))
            return self._remember(value, functools.partial(function, *args, **keywords), path)
        if isinstance(value, MethodType) and isinstance(value.__func__, FunctionType | Inlined):
            if dispatch.stand_in(value) is value:
                return MethodType(self._part(value, path, "__func__"), self._part(value, path, "__self__"))
        elif isinstance(value, MethodType | BuiltinMethodType) and not isinstance(
            value.__self__, ModuleType | None
        ):
            return getattr(self._part(value, path, "__self__"), self._part(value, path, "__name__"))
        return None

    def _function(self, function: FunctionType, path: Path) -> FunctionType:
        script = self.script
        script.require_same(f"{path.variable}.__code__", function.__code__)
        script.require_same(f"{path.variable}.__globals__", function.__globals__)
        cells = function.__closure__ or ()
        new = [cell for cell in cells if id(cell) not in self._met]
        places = [script.fetch(f"{path.variable}.__closure__[{k}]", "") for k in range(len(cells))]
        for cell, place in zip(cells, places, strict=True):
            if id(cell) in self._met:
                script.require(f"{place.variable} is {self._met[id(cell)][2].variable}")
            else:
                self._remember(cell, CellType(), place)
        closure = tuple(self._met[id(cell)][1] for cell in cells)
        twin = dispatch.with_globals(function, self._scope(function.__globals__), closure or None)
        self._remember(function, twin, path)
        for name, cell, place in zip(function.__code__.co_freevars, cells, places, strict=True):
            if any(cell is fresh for fresh in new):
                self._fill(cell, Path(place.variable, name))
        for name in ("__defaults__", "__kwdefaults__", "__dict__"):
            if getattr(function, name):
                setattr(twin, name, self._part(function, path, name))
        return twin

    def _fill(self, cell: CellType, path: Path) -> None:
        script, twin, before = self.script, self._met[id(cell)][1], _contents(cell)
        if before is not _EMPTY:
            before = twin.cell_contents = self.reflect(
                before, script.fetch(f"{path.variable}.cell_contents", path.label)
            )

        def replay(express: Express) -> None:
            if _contents(twin) is not before and _contents(twin) is not _EMPTY:
                script.then(f"{path.variable}.cell_contents = {express(twin.cell_contents)}")

        self.replays.append(replay)

    def _scope(self, real: dict[str, Any]) -> dispatch.Globals:
        if id(real) in self._scopes:
            return self._scopes[id(real)]
        script, table = self.script, self.script.constant(real)
        scope = dispatch.Globals(
            real, lambda name: self.reflect(real[name], script.fetch(f"{table}[{name!r}]", name))
        )

        def replay(express: Express) -> None:
            for name, value in scope.items():
                if name not in scope.preset and name != "__warningregistry__":
                    script.then(f"{table}[{name!r}] = {express(value)}")

        self.replays.append(replay)
        return self._scopes.setdefault(id(real), scope)

    def _foreign(self, value: Any, path: Path) -> Any:
        script, stand_in = self.script, dispatch.stand_in(value)
        if path.argument and hasattr(type(value), "__array__"):
            raise AkgError(f"the argument {path.label} is a {type(value).__name__}; convert it with np.asarray")
        if stand_in is not value or _is_inert(value):
            script.require_same(path.variable, value)
        else:
            script.require(
                f"{script.constant(fingerprint)}({path.variable}) == {script.constant(fingerprint(value))}"
            )
        return self._remember(value, stand_in, path)


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _EMPTY


def _is_run_time_scalar(value: Any) -> bool:
    return type(value) in (float, complex) or (
        isinstance(value, np.generic) and dispatch.is_supported(value.dtype)
    )


def _has_run_time_scalars(value: Any) -> bool:
    if not isinstance(value, tuple | list):
        return _is_run_time_scalar(value)
    return len(value) <= _MOST_SCALAR_INPUTS and any(map(_has_run_time_scalars, value))


def _is_plain_array(value: Any) -> bool:
    return type(value) in (np.ndarray, np.memmap) and dispatch.is_supported(value.dtype)


def _has_users_code(cls: type) -> bool:
    members = (member for base in cls.__mro__ if is_users(base) for member in vars(base).values())
    functions = (getattr(member, "fget", None) or getattr(member, "__func__", member) for member in members)
    written = (f for f in functions if isinstance(f, FunctionType) and f.__name__ != "__new__")
    return any(not is_library(f.__globals__) for f in written)


def _is_record(value: Any) -> bool:
    """Whether ``value`` is a named tuple."""
    return isinstance(value, tuple) and hasattr(value, "_fields")


def _is_inert(value: Any) -> bool:
    """Whether being the same object means that it behaves the same."""
    if isinstance(value, type):
        return not is_users(value) or (issubclass(value, BaseException | tuple) and not _has_users_code(value))
    return isinstance(value, ModuleType | np.ufunc | BuiltinMethodType)

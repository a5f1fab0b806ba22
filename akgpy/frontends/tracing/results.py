"""From what a traced function gave back to the outputs of its graph, and back again on each call."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from akgpy.errors import AkgError
from akgpy.frontends.tracing.array import Traced, tensor_of
from akgpy.frontends.tracing.dispatch import Symbolic, concrete
from akgpy.frontends.tracing.mirror import Mirror
from akgpy.frontends.tracing.proxies import link_of
from akgpy.frontends.tracing.sparse import TracedGraph
from akgpy.frontends.tracing.watching import is_static, is_users
from akgpy.ir.graph import Tensor


def _fields(value: Any) -> tuple[type, dict[str, Any]] | None:
    """The class and the attributes of a simple object that the function made."""
    if (link := link_of(value)) is not None:
        return link.cls, link.assigned
    simple = type(value) is SimpleNamespace or all(map(is_users, type(value).__mro__[:-1]))
    return (type(value), vars(value)) if simple and hasattr(value, "__dict__") else None


def _rebuilt(cls: Any, fields: dict[str, Any]) -> Any:
    made = cls.__new__(cls)
    for name, value in fields.items():
        object.__setattr__(made, name, value)
    return made


def leaves(value: Any) -> Iterator[Tensor]:
    """The arrays and numbers in a result, in order."""
    if isinstance(value, Symbolic | np.ndarray | np.generic | int | float | complex):
        yield tensor_of(value)
    elif isinstance(value, tuple | list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    elif fields := _fields(value):
        yield from leaves(fields[1])


class Results:
    def __init__(self, mirror: Mirror) -> None:
        self.outputs: list[Tensor] = []
        self._script, self._origins = mirror.script, mirror.origins
        self._made: dict[int, tuple[Any, str]] = {}

    def express(self, value: Any) -> str:
        """The script's name for the real value. What is one object here is one object there."""
        if id(value) in self._origins:
            return self._origins[id(value)]
        if is_static(value):
            return self._script.constant(value)
        if id(value) not in self._made:
            self._made[id(value)] = value, self._script.let(self._source(value))
        return self._made[id(value)][1]

    def _source(self, value: Any) -> str:
        constant, cls = self._script.constant, type(value)
        if isinstance(value, Traced):
            self.outputs.append(value.tensor)
            return f"outputs[{len(self.outputs) - 1}]" + (".item()" if value.weak else "[()]" * value.scalar)
        if isinstance(value, np.ndarray):
            return f"{constant(value.copy())}.copy()"
        if cls in (dict, OrderedDict, defaultdict):
            items = "{" + ", ".join(f"{self.express(k)}: {self.express(x)}" for k, x in value.items()) + "}"
            factory = f"{self.express(value.default_factory)}, " if cls is defaultdict else ""
            return items if cls is dict else f"{constant(cls)}({factory}{items})"
        if cls is list or isinstance(value, tuple):
            items = "(" + "".join(f"{self.express(item)}, " for item in value) + ")"
            return (
                items
                if cls is tuple
                else f"[*{items}]"
                if cls is list
                else f"tuple.__new__({constant(cls)}, {items})"
            )
        if isinstance(value, TracedGraph):
            raise AkgError("the function gives back or stores a graph; call gnn.graph outside it")
        if isinstance(value, Symbolic | type):
            return constant(concrete(value))
        if not isinstance(value, FunctionType) and (fields := _fields(value)):
            return f"{constant(_rebuilt)}({constant(fields[0])}, {self.express(dict(fields[1]))})"
        raise AkgError(
            f"the function gives back or stores a {cls.__name__}, which cannot be rebuilt on each call; "
            "use arrays, numbers, strings, and tuples, lists, dicts or dataclasses of them"
        )

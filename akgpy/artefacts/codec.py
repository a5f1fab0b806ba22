"""Records as a flat table of JSON objects, and blocks of bytes.

A row refers to earlier ones by ``{"row": number}``, so what was one object comes back as one. Reading builds
only the plain classes that ``records`` lists, and imports or calls nothing that a file names.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from akgpy.artefacts.records import KINDS, LEFT_OUT
from akgpy.errors import CompilerBugError
from akgpy.hwmodels import Hardware, reader, writer
from akgpy.ir import expr
from akgpy.ir.dtypes import Array, as_dtype
from akgpy.ir.extents import Open

Row = dict[str, Any]

_NAMES = {kind: name for name, kind in KINDS.items()}


def stored_fields(kind: Any) -> list[str]:
    names = (
        [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else kind._fields
    )
    return [name for name in names if name not in LEFT_OUT.get(kind, ())]


class Encoded:
    """The last row is that of ``record``."""

    def __init__(self, record: object) -> None:
        self.rows: list[Row] = []
        self.blocks: list[Array] = []  # of bytes
        self._known: dict[int, tuple[int, object]] = {}  # holding the object keeps its id its own
        self._value(record)

    def _value(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if value is None or (isinstance(value, int | float | str) and not isinstance(value, Open)):
            return value
        if type(value) in (tuple, list):
            return [*map(self._value, value)]
        if isinstance(value, Mapping):
            return {"pairs": [[self._value(key), self._value(item)] for key, item in value.items()]}
        if isinstance(value, np.dtype):
            return {"dtype": value.name}
        if id(value) not in self._known:
            name, fields = self._parts(value)
            self.rows.append({"is": name} | {key: self._value(item) for key, item in fields.items()})
            self._known[id(value)] = len(self.rows) - 1, value
        return {"row": self._known[id(value)][0]}

    def _parts(self, value: Any) -> tuple[str, Row]:
        match value:
            case _ if type(value) in _NAMES:
                return _NAMES[type(value)], {name: getattr(value, name) for name in stored_fields(type(value))}
            case np.ndarray():
                dense = np.ascontiguousarray(value, as_dtype(value.dtype))
                self.blocks.append(dense.reshape(-1).view(np.uint8))
                return "array", {"dtype": dense.dtype, "shape": value.shape, "block": len(self.blocks) - 1}
            case bytes():
                return "bytes", {"array": np.frombuffer(value, np.uint8)}
            case expr.Const():
                return "number", {"dtype": value.dtype, "bits": value.value.tobytes().hex()}
            case Open():
                return "open extent", {"capacity": int(value), "live": value.live}
            case Hardware():
                return "hardware", {"text": writer.to_yaml(value)}
        raise CompilerBugError(f"the format of programs has no place for a {type(value).__name__}")


def decoded(rows: Sequence[Row], block: Callable[[int], Array]) -> Any:
    """The record of the last row."""
    made: list[Any] = []
    makers: Mapping[str, Callable[..., Any]] = {
        "array": lambda dtype, shape, **at: block(at["block"]).view(dtype).reshape(shape),
        "bytes": lambda array: array.tobytes(),
        "number": lambda dtype, bits: expr.const(np.frombuffer(bytes.fromhex(bits), dtype)[0], dtype),
        "open extent": Open,
        "hardware": lambda text: reader.parsed(text.encode(), "its hardware"),
        **KINDS,
    }

    def value(item: Any) -> Any:
        match item:
            case list():
                return tuple(map(value, item))
            case {"row": number}:
                return made[number]
            case {"pairs": pairs}:
                return dict(value(pairs))
            case {"dtype": name}:
                return as_dtype(name)
        return item

    for row in rows:
        make: Any = makers[row["is"]]
        made.append(
            make(**{key: value(item) for key, item in row.items() if key != "is"}, **LEFT_OUT.get(make, {}))
        )
    return made[-1]

"""A model once it has been read and checked. It holds each weight once, and serves every set of shapes."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import onnx

from akgpy.ir.graph import Tensor

#: A tensor, a sequence of tensors, or nothing: an input that is left out, or an empty optional.
Value = Tensor | tuple[Tensor, ...] | None
#: Versions by domain. The standard domain is "".
Opsets = Mapping[str, int]


@dataclass(frozen=True, slots=True)
class Formal:
    """An input of an operator."""

    name: str
    is_required: bool
    group: str | None  # inputs of one group have one type
    types: frozenset[str]  # such as "tensor(float)"


@dataclass(frozen=True, slots=True)
class Schema:
    """One version of a standard operator. The fields of ``onnx``'s own are built anew at each access."""

    source: Any
    version: int
    inputs: tuple[Formal, ...]  # the last one may repeat
    attributes: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Node:
    kind: str
    label: str
    inputs: tuple[str, ...]  # "" for one that is left out
    outputs: tuple[str, ...]
    opset: int
    schema: Schema | None  # None for a function of the model's own
    attributes: Mapping[str, Any]  # with the defaults; tensors as Tensor, and graphs as Body
    proto: onnx.NodeProto | None  # only if it is expanded into a function


@dataclass(frozen=True, eq=False)
class Body:
    """A graph or a function. Each node comes after those that it reads."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    weights: Mapping[str, Tensor]
    nodes: tuple[Node, ...]
    captured: frozenset[str]  # the names that it reads from the graphs around it


@functools.lru_cache(maxsize=4096)
def schema_of(domain: str, kind: str, opset: int) -> Schema | None:
    try:
        found: Any = onnx.defs.get_schema(kind, opset, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None
    options = onnx.defs.OpSchema.FormalParameterOption
    inputs = tuple(
        Formal(
            x.name, x.option != options.Optional, x.type_str if x.is_homogeneous else None, frozenset(x.types)
        )
        for x in found.inputs
    )
    return Schema(found, found.since_version, inputs, found.attributes)

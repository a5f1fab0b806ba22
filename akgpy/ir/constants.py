"""The ``constants`` option: which inputs of a graph a user's names and positions mean."""

import operator
from collections.abc import Iterable
from typing import Any

from akgpy.errors import AkgError
from akgpy.ir.extents import any_open
from akgpy.ir.graph import Graph


def as_keys(constants: Any) -> list[int | str]:
    """One name or position stands for a list of it."""
    keys = [] if constants is None else constants if isinstance(constants, Iterable) else [constants]
    try:
        return (
            [constants]
            if isinstance(constants, str)
            else [k if isinstance(k, str) else operator.index(k) for k in keys]
        )
    except TypeError:
        raise AkgError("constants: give the names or the positions of inputs, not their values") from None


def is_within(label: str, name: str) -> bool:
    """Whether an input such as ``params['w']`` is ``name`` or a part of it."""
    return label == name or label.startswith((f"{name}[", f"{name}."))


def constant_inputs(graph: Graph, constants: object) -> frozenset[int]:
    found, own = set[int](), graph.inputs[: graph.symbols]
    for key in as_keys(constants):
        if isinstance(key, str):
            named = [k for k, tensor in enumerate(own) if is_within(tensor.origin, key)]
        else:
            named = [key % len(own)] if -len(own) <= key < len(own) else []
        if not named:
            inputs = ", ".join(tensor.origin for tensor in own)
            raise AkgError(f"constants: {graph.name} has no input {key!r}; its inputs are {inputs}")
        found.update(named)
    fixed = {graph.inputs[k] for k in found}
    for target, _ in graph.updates:
        if target in fixed:
            raise AkgError(f"constants: {graph.name} writes into {target.origin}, so that is no constant")
    return frozenset(k for k in found if not any_open(own[k].shape))

"""Runs the rules over the nodes of a graph."""

import operator
from typing import Any

import torch

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.aten.rules import RULES, Call, Type, converted, dtype_of
from akgpy.frontends.aten.symbols import SYMBOLIC, Values
from akgpy.ir.dtypes import INT64
from akgpy.ir.graph import Tensor


class Lowering:
    """``tensors`` has the value of each node so far. The caller puts in those that come from outside."""

    def __init__(self, values: Values) -> None:
        self.values = values
        self.tensors: dict[Any, Any] = {}
        self.seed = ops.placeholder((), INT64, "the seed")
        self.streams = 0

    def type_of(self, example: Any) -> Type:
        if not isinstance(example, torch.Tensor):
            raise AkgError(f"it takes or gives a {type(example).__name__}")
        if example.device.type != "cpu" or example.layout != torch.strided or example.is_nested:
            raise AkgError(f"it has a tensor that is not dense or not on the CPU, but {example.device}")
        if example.is_conj() or example.is_neg():
            raise AkgError("it has a tensor whose sign or conjugation is pending")
        return Type(self.values.shape(example.shape), dtype_of(example.dtype))

    def add(self, node: Any) -> None:
        if node.target is operator.getitem:
            self.tensors[node] = self.tensors[node.args[0]][node.args[1]]
            return
        if node.target not in RULES:
            raise AkgError("akgpy does not have this operator")
        example = node.meta.get("val")
        several = isinstance(example, tuple | list)
        wanted = tuple(None if x is None else self.type_of(x) for x in (example if several else [example]))
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), self._argument)
        with ops.origin(node.name):
            results = RULES[node.target](Call(node, wanted, self._random, self.values), *args, **kwargs)
            fitted = [*map(_fitted, results if several else [results], wanted)]
        self.tensors[node] = fitted if several else fitted[0]

    def _argument(self, node: Any) -> Any:
        example = node.meta.get("val")
        is_number = isinstance(example, (*SYMBOLIC, int, float))
        return self.values.of(example) if is_number else self.tensors[node]

    def _random(self) -> tuple[Tensor, int]:
        self.streams += 1
        return self.seed, self.streams


def _fitted(result: Tensor | None, wanted: Type | None) -> Tensor | None:
    """A rule may leave the last conversion, and axes of extent 1, to this."""
    if result is None or wanted is None:
        return None
    if result.shape != wanted.shape:
        if result.size and [n for n in result.shape if n != 1] != [n for n in wanted.shape if n != 1]:
            raise AkgError(f"its result would have the shape {result.shape}, not {wanted.shape}")
        result = ops.reshape(result, wanted.shape)
    return converted(result, wanted.dtype)


def obstacle(node: Any, hints: Values) -> str | None:
    """Why a node cannot be translated, if it cannot. This is found by trying."""
    trial = Lowering(hints)
    try:
        for source in node.all_input_nodes if node.target in RULES else ():
            if not isinstance(example := source.meta.get("val"), (*SYMBOLIC, int, float)):
                trial.tensors[source] = ops.placeholder(*trial.type_of(example), source.name)
        trial.add(node)
        results = trial.tensors[node]
        if isinstance(results, list) and any(
            results[user.args[1]] is None for user in node.users if user.users
        ):
            return "akgpy does not compute one of its results"
    except AkgError as error:
        return str(error).removeprefix(f"{node.name}: ")
    return None

"""A compiled graph as AOTAutograd calls it."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.node import map_arg

from akgpy.errors import AkgError
from akgpy.frontends.aten.symbols import Symbols, Values
from akgpy.hosts.pytorch.memory import agree
from akgpy.hosts.pytorch.region import Region
from akgpy.hosts.pytorch.stages import Node, Partition, Settings, is_update, is_view


class Runner:
    def __init__(self, module: Any, settings: Settings) -> None:
        self._boxed_call = True  # it takes one list, and empties it so that saved tensors die when they can
        self.kind, self.nodes = settings.kind, list(module.graph.nodes)
        self._placeholders = [node for node in self.nodes if node.op == "placeholder"]
        self._symbols = Symbols(self._placeholders)
        self._attributes = {n: operator.attrgetter(n.target)(module) for n in self.nodes if n.op == "get_attr"}
        self._numbers = [
            node
            for node in self.nodes
            if node.op == "call_function" and self._symbols.give(node.meta.get("val"))
        ]
        self._results = self.nodes[-1].args[0]
        partition = Partition(self.nodes, self._symbols)
        self.obstacles = partition.obstacles

        theirs = {node for stage in partition.stages for node in stage.steps}
        visible = {*self._results[: settings.visible]}
        written = {node.args[0] for node in self.nodes if is_update(node)}
        # A forward graph saves images with their channels innermost, which PyTorch's steps do not expect.
        self._saved = {*self._placeholders} - written if self.kind == "backward" else set()
        constant = {self._placeholders[k] for k in settings.weights}.union(self._attributes) - written
        needed, fixed = (
            {*self._results},
            set(visible),
        )  # by later stages; and with the strides that PyTorch expects
        self._stages: list[tuple[Region | None, Sequence[Node], list[Node]]] = []
        for stage in reversed(partition.stages):
            later = set(needed)
            read = {source for node in stage.steps for source in node.all_input_nodes}
            needed, fixed = needed | read, fixed | read
            region = None
            if stage.region or stage.updates:
                wanted = needed - theirs
                region = Region(stage, wanted, wanted - fixed, constant, self._symbols, settings)
                needed.update(region.inputs)
            held = [*(region.inputs + region.outputs if region else ()), *read, *stage.steps]
            self._stages.insert(0, (region, stage.steps, [node for node in {*held} if node not in later]))

    @property
    def regions(self) -> list[Region]:
        return [region for region, _, _ in self._stages if region]

    def __call__(self, arguments: list[Any]) -> list[Any]:
        symbols = self._symbols.read(arguments)
        known = dict(zip(self._placeholders, arguments, strict=True)) | self._attributes
        arguments.clear()
        values = Values(symbols)
        known.update((node, values.of(node.meta["val"])) for node in self._numbers)

        for region, steps, dying in self._stages:
            if region:
                results = region(symbols, [known[node] for node in region.inputs])
                known.update(zip(region.outputs, results, strict=True))
                known.update((node, known[node.args[0]]) for node in region.updates)
                del results
            for node in steps:
                for source in node.all_input_nodes:
                    if source in self._saved or is_view(node):
                        known[source] = _with_expected_strides(known[source], source.meta.get("val"), values)
                args, kwargs = map_arg((node.args, node.kwargs), known.get)
                known[node] = node.target(*args, **kwargs)
            for node in dying:
                known.pop(node, None)
        return [known[node] if isinstance(node, torch.fx.Node) else node for node in self._results]


def _with_expected_strides(value: Any, example: Any, values: Values) -> Any:
    """A step was traced for certain strides. For others a view may not exist, and an operator may misread."""
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
        return value
    try:
        shape, strides = values.shape(example.shape), values.shape(example.stride())
    except AkgError:  # they depend on the data
        return value
    if shape != value.shape or agree(shape, value.stride(), strides):  # a workspace's size is not traced
        return value
    reach = 1 + sum((n - 1) * stride for n, stride in zip(value.shape, strides, strict=True))
    copy = value.new_empty(reach).as_strided(value.shape, strides)
    once = tuple(slice(None) if stride else slice(1) for stride in strides)
    copy[once] = value[once]
    return copy

"""A part of a graph that akgpy runs. It is compiled at its first call, for the layouts that it then meets."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from akgpy import ops
from akgpy.frontends.aten import Lowering
from akgpy.frontends.aten.rules import dtype_of
from akgpy.frontends.aten.symbols import Symbols, Values, names_in
from akgpy.hosts.pytorch import weights
from akgpy.hosts.pytorch.memory import Layout, Order, array_at, dense_strides, materialised, order_of, tensor_of
from akgpy.hosts.pytorch.stages import Node, Settings, Stage, is_view
from akgpy.ir.dtypes import Array, DType
from akgpy.ir.graph import Graph, Shape
from akgpy.pipeline import compile_family
from akgpy.ranges.family import Family
from akgpy.runtime.kept import keeper

_MOST_CALLS = 256  # remembered by their extents and strides
_SEEDS = 2**63 - 1


class _Form(NamedTuple):
    """What a family of programs is compiled for."""

    layouts: tuple[Layout, ...]
    constants: tuple[int, ...]


@dataclass(slots=True)
class _Input:
    shape: Shape
    dtype: DType
    is_written: bool
    is_copied: bool  # to make it dense
    latest: tuple[int, Array] | None = None  # an address, and the array there

    def array(self, tensor: Any) -> Array:
        address = tensor.data_ptr() if self.is_written else tensor.const_data_ptr()
        latest = self.latest
        if latest is None or latest[0] != address:
            latest = self.latest = address, array_at(address, self.shape, self.dtype)
        return latest[1]


@dataclass(frozen=True, slots=True)
class _Call:
    program: Any
    inputs: list[_Input]
    results: list[tuple[Shape, tuple[int, ...]]]
    constants: tuple[int, ...]
    copied: list[int] = field(default_factory=list)


class Region:
    """``region(symbols, tensors)`` takes the values of ``inputs`` and gives those of ``outputs``."""

    def __init__(
        self,
        stage: Stage,
        wanted: Collection[Node],
        free: Collection[Node],
        constant: Collection[Node],
        symbols: Symbols,
        settings: Settings,
    ) -> None:
        """``wanted`` are the nodes that later stages read. Those that are ``free`` may have any strides."""
        self.nodes, self.updates, self.settings = stage.region, stage.updates, settings
        every = [*self.nodes, *self.updates]
        inside = set(every)
        sources = dict.fromkeys(source for node in every for source in node.all_input_nodes)
        self.inputs = [n for n in sources if n not in inside and isinstance(n.meta.get("val"), torch.Tensor)]
        self.outputs = [node for node in self.nodes if node in wanted]
        self._written = [self.inputs.index(node.args[0]) for node in self.updates]
        self._weights = [k for k, node in enumerate(self.inputs) if node in constant]
        self._unguarded = [  # Dynamo has not seen these
            k for k, node in enumerate(self.inputs) if settings.kind == "backward" or node.op != "placeholder"
        ]
        names = set[str]().union(*(names_in(node.meta.get("val")) for node in (*sources, *every)))
        self._limits = {name: symbols.limits[name] for name in sorted(names)}
        images = _images(self.nodes).intersection(free)
        self._orders = [_order(node, node in images, symbols.hints) for node in self.outputs]
        self._is_random = False
        self.families: dict[_Form, Family] = {}
        self._calls: dict[tuple[Any, ...], _Call] = {}
        self._packings = weights.Packings()

    def _graph(self, layouts: Sequence[Layout], symbols: Mapping[str, int]) -> Graph:
        lowering, inputs = Lowering(Values(symbols)), []
        for node, layout in zip(self.inputs, layouts, strict=True):
            shape, dtype = lowering.type_of(node.meta["val"])
            inputs.append(ops.placeholder(layout.array_shape(shape), dtype, node.name))
            lowering.tensors[node] = layout.seen(inputs[-1], shape)
        for node in (*self.nodes, *self.updates):
            lowering.add(node)
        self._is_random = lowering.streams > 0
        return Graph(
            (*inputs, *[lowering.seed] * self._is_random),
            tuple(map(ops.transpose, map(lowering.tensors.__getitem__, self.outputs), self._orders)),
            tuple(
                (inputs[k], ops.transpose(lowering.tensors[node], layouts[k].order))
                for k, node in zip(self._written, self.updates, strict=True)
            ),
            f"the {self.settings.kind} graph",
        )

    def _prepared(self, symbols: Mapping[str, int], tensors: Sequence[Any]) -> _Call:
        values, layouts, inputs = Values(symbols), [], []
        for k, (node, tensor) in enumerate(zip(self.inputs, tensors, strict=True)):
            layout, is_written = Layout.of(tensor.shape, tensor.stride()), k in self._written
            is_copied = not layout.is_dense if is_written else bool(layout.strides and self._limits)
            layouts.append(Layout(tuple(range(tensor.ndim))) if is_copied else layout)
            shape = layouts[-1].array_shape(values.shape(node.meta["val"].shape))
            inputs.append(_Input(shape, dtype_of(tensor.dtype), is_written, is_copied))
        constants = tuple(k for k in self._weights if not inputs[k].is_copied and weights.stamp(tensors[k]))
        form = _Form(tuple(layouts), constants)
        if form not in self.families:
            build = functools.partial(self._graph, layouts)
            self.families[form] = compile_family(
                build, self._limits, constants=constants, **self.settings.options
            )
        results = []
        for node, order in zip(self.outputs, self._orders, strict=True):
            example = node.meta["val"]
            shape, strides = values.shape(example.shape), values.shape(example.stride())
            is_as_asked = Layout.of(shape, strides).is_dense and order == order_of(shape, strides)
            results.append((shape, strides if is_as_asked else dense_strides(shape, order)))
        program = self.families[form].program({name: symbols[name] for name in self._limits})
        return _Call(program, inputs, results, constants, [k for k, x in enumerate(inputs) if x.is_copied])

    def __call__(self, symbols: Mapping[str, int], tensors: list[Any]) -> list[Any]:
        for k in self._unguarded:
            tensors[k] = materialised(tensors[k])
        key = (*symbols.values(), *map(torch.Tensor.stride, tensors))
        call = self._calls.get(key)
        if call is None:
            if len(self._calls) >= _MOST_CALLS:
                self._calls = {}
            call = self._calls[key] = self._prepared(symbols, tensors)
        originals = {k: tensors[k] for k in call.copied}
        for k, tensor in originals.items():
            tensors[k] = tensor.clone(memory_format=torch.contiguous_format)
        arrays = [*map(_Input.array, call.inputs, tensors)]
        if self._is_random:
            arrays.append(np.array(int(torch.randint(_SEEDS, (), device="cpu"))))
        token = keeper.set(self._packings.of([tensors[k] for k in call.constants]) if call.constants else None)
        try:
            results = call.program(*arrays)
        finally:
            keeper.reset(token)
        for k, tensor in originals.items():
            if call.inputs[k].is_written:
                tensor.detach().copy_(tensors[k])
        return [tensor_of(array, *layout) for array, layout in zip(results, call.results, strict=True)]


def _images(nodes: Sequence[Node]) -> set[Node]:
    """The results of convolutions, and what follows from them without a change of axes."""
    found: set[Node] = set()
    for node in nodes:
        is_convolution = node.target is torch.ops.aten.convolution.default
        if is_convolution or (not is_view(node) and not found.isdisjoint(node.all_input_nodes)):
            found.add(node)
    return found


def _order(node: Node, is_free_image: bool, hints: Values) -> Order:
    """An image whose strides nobody sees keeps its channels innermost, as between two convolutions."""
    example = node.meta["val"]
    if is_free_image and example.ndim > 2:
        return (0, *range(2, example.ndim), 1)
    return order_of(hints.shape(example.shape), hints.shape(example.stride()))

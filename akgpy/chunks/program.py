"""A program that runs in chunks."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from akgpy.chunks.route import Route
from akgpy.chunks.running import Here, Run, Site
from akgpy.chunks.stores import InDask, InMemory, OnDevice, Store, is_dense
from akgpy.errors import AkgError
from akgpy.ir.graph import Graph, Tensor
from akgpy.runtime import allocator
from akgpy.runtime.arguments import accepted, as_array, cuda_ordinal, is_dask, require_fit
from akgpy.runtime.gpu.callers import caller_of
from akgpy.runtime.gpu.program import DeviceProgram
from akgpy.runtime.gpu.tensors import device_tensor, sharing
from akgpy.runtime.program import Kernel, Program
from akgpy.runtime.simulator import Counts


class ChunkedProgram(Program):
    """``kernels`` are those of its pieces. ``str(program)`` lists the stages."""

    def __init__(
        self,
        graph: Graph,
        route: Route,
        programs: Mapping[Graph, Program],
        brought: Collection[int] = (),
        cluster: Site | None = None,
    ) -> None:
        """The route has room for the windows of the arguments at the positions ``brought``."""
        self._declare(graph)
        self._route, self._programs, self._brought = route, programs, brought
        self._pieces = list(dict.fromkeys(programs[piece.graph] for piece in route.pieces))
        self._is_on_device = cluster is None and any(isinstance(x, DeviceProgram) for x in self._pieces)
        self._site = cluster or Here(programs)

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        return tuple(kernel for program in self._pieces for kernel in program.kernels)

    @property
    def peak_bytes(self) -> int:
        return self._route.nbytes

    @property
    def counts(self) -> tuple[tuple[Counts, ...], ...]:
        """Of the latest chunk of each shape."""
        return tuple(counts for program in self._pieces for counts in program.counts)

    def __call__(self, *inputs: Any, out: Any = None) -> tuple[Any, ...]:
        if len(inputs) != len(self._inputs):
            inputs = self._completed(inputs)
        graph, count, destinations = self._graph, len(inputs), self._destinations(out)
        if self._detour and (other := self._detour(self, (*inputs, *destinations))):
            return other(*inputs, out=out)
        named = dict(zip(self._names, (*inputs, *destinations), strict=False))
        tensors, written = graph.inputs + graph.outputs, [*self._written, *range(count, len(self._names))]
        given = [
            self._taken(x, tensor, name, written=k in written, is_brought=k in self._brought)
            for k, ((name, x), tensor) in enumerate(zip(named.items(), tensors, strict=False))
        ]
        given += self._empty(graph.outputs[len(destinations) :], named)
        loose = (k for k, x in enumerate(given) if isinstance(x, np.ndarray) and not is_dense(x))
        copied = self._tangled(given, written).union(k for k in loose if k not in self._brought)
        arrays = [self._copy(x, tensors[k], named) if k in copied else x for k, x in enumerate(given)]
        Run(self._route, self._programs, self._site, [*map(self._store, range(len(arrays)), arrays)]).run()
        for k in sorted(copied.intersection(written)):
            given[k][...] = arrays[k]
        return tuple(
            as_array(x, "out") if cuda_ordinal(x) is None else x for x in destinations or given[count:]
        )

    def _taken(self, value: Any, wanted: Tensor, name: str, *, written: bool, is_brought: bool) -> Any:
        if is_brought and is_dask(value):
            if written:
                raise AkgError(f"{name}: the program writes into it, but it is a Dask array; pass an np.memmap")
            as_array(value._meta, name)  # refuses blocks that have masks, or are no arrays
            require_fit(value.shape, value.dtype, wanted, name)
            return value.reshape(wanted.shape)
        if self._is_on_device and cuda_ordinal(value) is not None:
            tensor = device_tensor(value, name)
            require_fit(tensor.shape, tensor.dtype, wanted, name)
            if wanted.dtype.kind == "c":
                raise AkgError(f"{name}: chunks take no complex tensor on a device; pass it in main memory")
            return value if tensor.shape == wanted.shape else value.reshape(wanted.shape)
        return accepted(value, wanted, name, written=written)

    def _empty(self, tensors: Iterable[Tensor], arguments: dict[str, Any]) -> list[Any]:
        if not self._is_on_device:
            return [allocator.empty(t.shape, t.dtype) for t in tensors]
        with (caller := caller_of(arguments)).selected():
            return [caller.empty(t.shape, t.dtype) for t in tensors]

    def _copy(self, array: Any, tensor: Tensor, arguments: dict[str, Any]) -> Any:
        is_here = isinstance(array, np.ndarray)
        (copy,) = [np.empty(tensor.shape, tensor.dtype)] if is_here else self._empty([tensor], arguments)
        copy[...] = array
        return copy

    def _tangled(self, given: Sequence[Any], written: Sequence[int]) -> set[int]:
        """What is written and overlaps another argument, and so must go through a copy."""
        places = [
            np.empty(0) if is_dask(x) else x if isinstance(x, np.ndarray) else device_tensor(x, name)
            for x, name in zip(given, self._names, strict=True)
        ]
        self._refuse_shared_updates(sharing([places[k] for k in self._written], range(len(self._written))))
        return sharing(places, written).intersection(written)

    def _store(self, position: int, array: Any) -> Store:
        if isinstance(array, np.ndarray):
            return InMemory(array, releases=position in self._brought)
        return InDask(array) if is_dask(array) else OnDevice(array, self._names[position])

    def __str__(self) -> str:
        return f"{self._graph.name} in chunks: {self._route.summary}"

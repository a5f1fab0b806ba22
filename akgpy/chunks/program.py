"""The program of a chunk plan, and the choice among a graph's programs at each call."""

import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np

from akgpy import progress
from akgpy.chunks.cluster import Cluster, Shipment, worker_bytes
from akgpy.chunks.plan import ChunkPlan
from akgpy.chunks.policy import Compiler, Policy
from akgpy.chunks.running import Here, Run, Site
from akgpy.chunks.stages import Arrival
from akgpy.chunks.stores import InDask, InMemory, OnDevice, Store, is_dense, shared_mapping
from akgpy.errors import AkgError, OverLimitError
from akgpy.ir.graph import Graph, Tensor
from akgpy.runtime import allocator
from akgpy.runtime.arguments import accepted, as_array, cuda_ordinal, is_dask, require_fit
from akgpy.runtime.executable import Demand
from akgpy.runtime.gpu.callers import caller_of
from akgpy.runtime.gpu.program import DeviceProgram
from akgpy.runtime.gpu.tensors import device_tensor, sharing
from akgpy.runtime.program import Kernel, Program
from akgpy.runtime.simulator import Counts

_Brought = tuple[tuple[int, Arrival], ...]  # by the arguments' positions


class Chooser:
    """Gives a graph's program for arrays in memory, and others for arguments that must come in by windows."""

    def __init__(self, graph: Graph, whole: Demand, compiler: Compiler, limit: int | None, client: Any) -> None:
        self.policy = Policy(graph, whole, compiler, limit, None if client is None else worker_bytes(client))
        self.client, self._lock = client, threading.Lock()
        self._streaming: dict[_Brought, Program | None] = {}

    def program(self, whole: Callable[[], Program]) -> Program:
        plan = self.policy.plan({})
        program = whole() if plan is None else ChunkedProgram(plan, self, ())
        program._detour = self.detour
        return program

    def detour(self, program: Program, arguments: Sequence[Any]) -> Program | None:
        """Files, and arrays that need a copy, stay with the program while there is room for them."""
        odd = {
            k: x for k, x in enumerate(arguments) if is_dask(x) or (isinstance(x, np.ndarray) and _is_odd(x))
        }
        if not odd:
            return None
        is_whole = not isinstance(program, ChunkedProgram)
        mapped = {k for k, x in odd.items() if not is_dask(x) and shared_mapping(x) is not None}
        loose = {k for k, x in odd.items() if is_dask(x) or not is_dense(x)}
        if is_whole and not any(map(is_dask, odd.values())):
            counted = mapped if self.policy.limit is None else odd
            if self.policy.fits(sum(odd[k].nbytes for k in counted)):
                return None
        elif self.policy.has_room(program.peak_bytes + sum(odd[k].nbytes for k in mapped)):
            mapped = set()
        return self._bringing(
            tuple((k, _arrival(odd[k], is_streamed=k in mapped)) for k in sorted(mapped | loose)),
            tuple((k, _arrival(odd[k], is_streamed=False)) for k in sorted(loose)),
        )

    def _bringing(self, wanted: _Brought, needed: _Brought) -> Program | None:
        """A file that cannot be taken by windows is left to the system, which pages it as it needs to."""
        with self._lock:
            for brought in dict.fromkeys((wanted, needed)):
                if brought and brought not in self._streaming:
                    try:
                        plan = self.policy.plan(dict(brought))
                    except OverLimitError:
                        if brought == needed:
                            raise
                        plan = None
                    self._streaming[brought] = ChunkedProgram(plan, self, dict(brought)) if plan else None
                if found := self._streaming.get(brought):
                    return found
        return None


def _arrival(array: Any, *, is_streamed: bool) -> Arrival:
    return Arrival(blocks=array.chunksize) if is_dask(array) else Arrival(array.strides if is_streamed else ())


def _is_odd(array: np.ndarray[Any, Any]) -> bool:
    return not is_dense(array) or (array.base is not None and shared_mapping(array) is not None)


class ChunkedProgram(Program):
    """``kernels`` are those of its pieces. ``str(program)`` lists the stages."""

    def __init__(self, plan: ChunkPlan, chooser: Chooser, brought: Collection[int]) -> None:
        self._declare(chooser.policy.graph)
        self._plan, self._brought, compiler = plan, brought, chooser.policy.compiler
        pieces = [piece for stage in plan.solution.stages for piece in stage.pieces]
        with progress.shown(self._graph.name):
            own = _compiled([piece.graph for piece in pieces], compiler)
            self._programs = own | _compiled(
                [x for piece in pieces for x in piece.graphs], compiler.for_merging
            )
        self._pieces = list(dict.fromkeys(own.values()))
        self._is_on_device = chooser.client is None and any(isinstance(x, DeviceProgram) for x in self._pieces)
        self._site: Site = (
            Here(own) if chooser.client is None else Cluster(chooser.client, Shipment(own, compiler))
        )

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        return tuple(kernel for program in self._pieces for kernel in program.kernels)

    @property
    def peak_bytes(self) -> int:
        return self._plan.solution.nbytes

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
            self._taken(x, tensor, name, written=k in written)
            for k, ((name, x), tensor) in enumerate(zip(named.items(), tensors, strict=False))
        ]
        given += self._empty(graph.outputs[len(destinations) :], named)
        tangled = self._tangled(given, written)
        arrays = [self._copy(x, tensors[k], named) if k in tangled else x for k, x in enumerate(given)]
        Run(self._plan, self._programs, self._site, [*map(self._store, range(len(arrays)), arrays)]).run()
        for k in sorted(tangled):
            given[k][...] = arrays[k]
        return tuple(
            as_array(x, "out") if cuda_ordinal(x) is None else x for x in destinations or given[count:]
        )

    def _taken(self, value: Any, wanted: Tensor, name: str, *, written: bool) -> Any:
        if is_dask(value):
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
        (copy,) = [np.empty_like(array)] if isinstance(array, np.ndarray) else self._empty([tensor], arguments)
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
        return f"{self._graph.name} in chunks: {self._plan}"


def _compiled(graphs: Sequence[Graph], compiler: Compiler) -> dict[Graph, Program]:
    """Graphs that are alike share a program."""
    texts = {graph: str(graph) for graph in graphs}
    programs = {text: compiler.program(graph) for text, graph in {t: g for g, t in texts.items()}.items()}
    return {graph: programs[text] for graph, text in texts.items()}

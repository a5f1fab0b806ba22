"""The choice among a graph's programs at each call."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from akgpy import progress
from akgpy.chunks.cluster import Cluster, Shipment, worker_bytes
from akgpy.chunks.plan import ChunkPlan
from akgpy.chunks.policy import Compiler, Policy
from akgpy.chunks.program import ChunkedProgram
from akgpy.chunks.stages import Arrival
from akgpy.chunks.stores import is_dense, shared_mapping
from akgpy.errors import OverLimitError
from akgpy.ir.graph import Graph
from akgpy.locks import Lock
from akgpy.runtime.arguments import is_dask
from akgpy.runtime.executable import Demand
from akgpy.runtime.program import Program

_Brought = tuple[tuple[int, Arrival], ...]  # by the arguments' positions


class Chooser:
    """Gives a graph's program for arrays in memory, and others for arguments that must come in by windows."""

    def __init__(self, graph: Graph, whole: Demand, compiler: Compiler, limit: int | None, client: Any) -> None:
        self.policy = Policy(graph, whole, compiler, limit, None if client is None else worker_bytes(client))
        self.client, self._lock = client, Lock()
        self._streaming: dict[_Brought, Program | None] = {}

    def program(self, whole: Callable[[], Program]) -> Program:
        plan = self.policy.plan({})
        program = whole() if plan is None else self._chunked(plan, ())
        program._detour = self.detour
        return program

    def _chunked(self, plan: ChunkPlan, brought: Collection[int]) -> Program:
        route, compiler = plan.route, self.policy.compiler
        with progress.shown(route.graph.name):
            own = _compiled([piece.graph for piece in route.pieces], compiler)
            merging = _compiled([x for piece in route.pieces for x in piece.graphs], compiler.for_merging)
        site = None if self.client is None else Cluster(self.client, Shipment(own, compiler))
        return ChunkedProgram(self.policy.graph, route, own | merging, brought, site)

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
                    self._streaming[brought] = self._chunked(plan, dict(brought)) if plan else None
                if found := self._streaming.get(brought):
                    return found
        return None


def _arrival(array: Any, *, is_streamed: bool) -> Arrival:
    return Arrival(blocks=array.chunksize) if is_dask(array) else Arrival(array.strides if is_streamed else ())


def _is_odd(array: np.ndarray[Any, Any]) -> bool:
    return not is_dense(array) or (array.base is not None and shared_mapping(array) is not None)


def _compiled(graphs: Sequence[Graph], compiler: Compiler) -> dict[Graph, Program]:
    """Graphs that are alike share a program."""
    texts = {graph: str(graph) for graph in graphs}
    programs = {text: compiler.program(graph) for text, graph in {t: g for g, t in texts.items()}.items()}
    return {graph: programs[text] for graph, text in texts.items()}

"""Says when a graph runs in chunks, and within how much memory."""

import functools
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Protocol

from akgpy import words
from akgpy.chunks.plan import ChunkPlan, Planner, culprit
from akgpy.chunks.search import Goal
from akgpy.chunks.stages import Arrival
from akgpy.errors import OverLimitError
from akgpy.hwmodels.available import available_memory
from akgpy.hwmodels.quantities import byte_count
from akgpy.ir.graph import Graph
from akgpy.runtime.executable import Demand
from akgpy.runtime.program import Program

_ALWAYS_AVAILABLE = 1 << 24  # so little is not worth asking the system about
_LEAST_BLOWN_UP, _BLOW_UP = 1 << 26, 8  # temporaries of more bytes, and of more times the arguments
_COMFORTABLE, _COMFORTABLE_SHARE = 48 << 20, 2  # then get so many bytes, or so many times the arguments
_COMFORT_COST, _BLOW_UP_COST = 1.15, 1.5  # of the predicted time, at most
_MARGIN, _MARGIN_SHARE, _LEAST_WITH_MARGIN = 1 << 21, 4, 1 << 22  # left for code and stacks, where that can be
_LEAST_EFFORT, _EFFORT = 2000, 3  # tensors, and times those of the graph, that chunks are worth planning
_LONG_RUN = 2.0  # predicted seconds, beyond which a call should show progress and heed Ctrl-C
_CHUNK_SECONDS = 0.3


class Compiler(Protocol):
    """The pipeline with all options but the limit and the client. It can be pickled."""

    @property
    def device_bytes(self) -> int | None:
        """The main memory of a GPU or an NPU, and None for a CPU."""

    @property
    def is_for_gpu(self) -> bool: ...
    @property
    def for_merging(self) -> "Compiler": ...
    def prepared(self, graph: Graph) -> Graph: ...
    def demand(self, graph: Graph) -> Demand: ...
    def program(self, graph: Graph) -> Program: ...


def as_limit(value: object) -> int | None:
    return None if value is None else byte_count(value, "memory_limit")


class Policy:
    """``whole`` is what the graph needs as one program. ``worker_bytes`` is None unless it is for a cluster."""

    def __init__(
        self, graph: Graph, whole: Demand, compiler: Compiler, limit: int | None, worker_bytes: float | None
    ) -> None:
        self.graph, self.whole, self.compiler = graph, whole, compiler
        self.limit, self._worker_bytes = limit, worker_bytes
        self._arguments = sum(tensor.nbytes for tensor in (*graph.inputs, *graph.outputs))

    def fits(self, more: int = 0) -> bool:
        """Whether the graph fits as one program, beside so many more bytes."""
        return self.has_room(self.whole.nbytes + more)

    def has_room(self, nbytes: int) -> bool:
        is_asked = self.limit is None and self.compiler.device_bytes is None
        return (is_asked and nbytes <= _ALWAYS_AVAILABLE) or nbytes <= self._most()

    def _most(self) -> int:
        if self.limit is not None:
            return self.limit
        if (device := self.compiler.device_bytes) is not None:
            return device - self._arguments if self._arguments <= device else device
        free, outputs = available_memory(), sum(tensor.nbytes for tensor in self.graph.outputs)
        return int(min(free - outputs if outputs < free else free, self._worker_bytes or math.inf))

    def require_fit(self, reason: str) -> None:
        if not self.fits():
            needed = f"{self.whole.nbytes:,} bytes ({words.size(self.whole.nbytes)})"
            raise OverLimitError(f"{self._complaint()}: {reason}, and then needs {needed}")

    def plan(self, brought: Mapping[int, Arrival]) -> ChunkPlan | None:
        """None if one program is better. ``brought`` has the positions of arguments that come in by windows."""
        whole, is_cpu, is_remote = (
            self.whole,
            self.compiler.device_bytes is None,
            self._worker_bytes is not None,
        )
        if self._arguments > (self.compiler.device_bytes or math.inf):
            brought = dict.fromkeys(range(len(self.graph.inputs + self.graph.outputs)), Arrival()) | dict(
                brought
            )
        is_needed = is_remote or bool(brought) or not self.fits()
        is_blown_up = is_cpu and whole.nbytes > max(_LEAST_BLOWN_UP, _BLOW_UP * self._arguments)
        if not is_needed and not is_blown_up and not (is_cpu and whole.seconds > _LONG_RUN):
            return None
        allowance = _Allowance(math.inf if is_needed else _LEAST_EFFORT + _EFFORT * len(self.graph.tensors))
        demands = (_remembering(own.demand, allowance) for own in (self.compiler, self.compiler.for_merging))
        planner = Planner(self.compiler.prepared(self.graph), *demands, brought=brought, is_remote=is_remote)
        goal = Goal(self._most(), _CHUNK_SECONDS if is_cpu else math.inf, impatience=0.05)
        try:
            if (
                is_cpu
                and (is_blown_up or is_needed)
                and (nbytes := self._comfortable(brought)) < goal.nbytes // 2
            ):
                found = planner.plan(goal._replace(nbytes=nbytes))
                if (
                    found
                    and found.solution.seconds
                    <= (_BLOW_UP_COST if is_blown_up else _COMFORT_COST) * whole.seconds
                ):
                    return found
            found = planner.plan(goal._replace(nbytes=self._with_margin(goal.nbytes)))
        except _TooLongError:
            return None
        if not is_needed:
            return found if found and found.solution.score < goal.score(whole.seconds, whole.seconds) else None
        found = found or planner.plan(goal)
        if found is None:
            tensor, least = culprit(planner.stuck), planner.smallest(goal)
            least = min(least, whole.nbytes) if not is_remote and not brought else least
            raise OverLimitError(
                f"{self._complaint()}: there is no way to compute {tensor.origin or 'a tensor'} "
                f"({tensor.dtype}{list(tensor.shape)}) within it. The smallest limit that works is "
                f"{least} bytes ({words.size(least)})"
            )
        return found

    def _comfortable(self, brought: Collection[int]) -> int:
        """A limit that is kept to if that costs little."""
        arguments = (*self.graph.inputs, *self.graph.outputs)
        resident = sum(tensor.nbytes for k, tensor in enumerate(arguments) if k not in brought)
        return max(_COMFORTABLE, _COMFORTABLE_SHARE * resident)

    def _with_margin(self, nbytes: int) -> int:
        """Code and stacks take some memory too. Of what is only available, others want a good part."""
        if self.limit is None and self.compiler.device_bytes is None:
            return 1 << (nbytes // 2).bit_length() >> 1  # a power of two, so that the plan seldom changes
        return nbytes - min(_MARGIN, nbytes // _MARGIN_SHARE) * (nbytes >= _LEAST_WITH_MARGIN)

    def _complaint(self) -> str:
        size = words.size(self._most())
        given = f"the {size} of memory that is available" if self.limit is None else f"a memory_limit of {size}"
        return f"{given} is too little for {self.graph.name}"


class _TooLongError(Exception):
    pass


@dataclass
class _Allowance:
    """The tensors that may still be planned in a search for chunks which are not needed."""

    left: float


def _remembering(demand: Callable[[Graph], Demand], allowance: _Allowance) -> Callable[[Graph], Demand]:
    known: dict[str, Demand] = {}

    @functools.cache
    def remembered(graph: Graph) -> Demand:
        if (text := str(graph)) not in known:
            allowance.left -= len(graph.tensors)
            if allowance.left < 0:
                raise _TooLongError
            known[text] = demand(graph)
        return known[text]

    return remembered

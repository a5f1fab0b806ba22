"""What an explanation holds. The fields are the keys of its JSON. All but a usage is predicted or simulated."""

from dataclasses import dataclass
from typing import Literal

from akgpy.fusion.edges import Outcome
from akgpy.rewrite.records import Derivation, Effort
from akgpy.runtime.gpu.nvrtc import Usage
from akgpy.runtime.npu.timeline import Span
from akgpy.tiling import TilePlan

Role = Literal["input", "constant", "output", "update", "check", "temporary"]


@dataclass(frozen=True, slots=True)
class Node:
    """A tensor of the graph as it is compiled."""

    name: str
    origin: str  # the user's name for the argument or the operator
    role: Role
    dtype: str
    shape: tuple[int, ...]
    definition: str
    parts: tuple[str, ...]  # those that compute it


@dataclass(frozen=True, slots=True)
class Why:
    cause: str
    text: str
    fused_seconds: float | None
    apart_seconds: float | None


@dataclass(frozen=True, slots=True)
class Link:
    """An edge of the graph."""

    source: str
    reader: str
    outcome: Outcome
    reasons: tuple[Why, ...]
    parts: tuple[str, ...]  # those in which the reader gets the source so


@dataclass(frozen=True, slots=True)
class Fill:
    """One memory of the tree, as one nest uses it."""

    name: str
    kind: str
    depth: int  # in the tree, whose memories are listed parents first
    count: int
    units: tuple[str, ...]
    tile: dict[str, int] | None  # None: the nest does not use this memory
    room_bytes: int | None  # what one core or block may take; None: the solver keeps no account here
    resident_bytes: int | None
    holds: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Load:
    """A part's place on the roofline."""

    unit: str
    operations: float
    main_bytes: float
    peak: float  # operations per second


@dataclass(frozen=True, slots=True)
class Polyhedra:
    """In isl's notation. A statement is a sweep, and a tensor's one subscript is an address in elements."""

    domains: tuple[str, ...]
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    dependences: tuple[str, ...]
    schedule: tuple[str, ...]
    loops: str  # isl's AST, as C


@dataclass(frozen=True, slots=True)
class NestPart:
    kind: Literal["nest"]
    name: str
    seconds: float
    load: Load
    statements: tuple[str, ...]
    tiles: TilePlan
    memories: tuple[Fill, ...]
    isl: Polyhedra


@dataclass(frozen=True, slots=True)
class SliceStep:
    domain: str  # the slices at which it runs
    runs: int
    nests: tuple[NestPart, ...]  # each planned for one core and one run
    setup: tuple[NestPart, ...]


@dataclass(frozen=True, slots=True)
class SlicedPart:
    kind: Literal["slices"]
    name: str
    seconds: float
    load: Load
    shape: tuple[int, ...]
    cores: int
    loops: str
    steps: tuple[SliceStep, ...]


@dataclass(frozen=True, slots=True)
class LaunchRecord:
    """One launch on a GPU."""

    function: str
    blocks: int
    threads: int
    static_bytes: int  # of shared memory, as planned
    dynamic_bytes: int
    usage: Usage | None  # as NVRTC reports it


@dataclass(frozen=True, slots=True)
class TimelineRecord:
    """Of an NPU's kernel on the simulator."""

    cycles: int
    busy: dict[str, int]  # for each pipe, on the core where that is most
    spans: tuple[Span, ...]  # of core 0, as far as ``shown_cycles``
    shown_cycles: int


@dataclass(frozen=True, slots=True)
class KernelRecord:
    name: str
    is_setup: bool  # it runs once for all calls
    seconds: float
    parts: tuple[NestPart | SlicedPart, ...]
    code: str | None
    launches: tuple[LaunchRecord, ...]
    timeline: TimelineRecord | None


@dataclass(frozen=True, slots=True)
class Record:
    graph: str
    hardware: str
    cores: int
    seconds: float  # of one call
    bandwidths: dict[str, float]  # from main memory and each cache to all cores
    tensors: tuple[Node, ...]
    edges: tuple[Link, ...]
    kernels: tuple[KernelRecord, ...]  # in the order in which they run
    no_code: str | None  # why the kernels have none
    language: Literal["TIR", "CUDA", "instructions"]  # of their code
    no_usage: str | None  # why their launches have none, or they have no timeline
    derivations: tuple[Derivation, ...]  # which led from the graph as written to ``tensors``
    searches: tuple[Effort, ...]

"""A program for a GPU as it ships: CUDA text, and a record of each launch.

Arguments are numbered as on a CPU: the inputs, the outputs, the constants, the kept block and the arena, the
last two only if they are not empty. Each is dense, and starts at a multiple of ``ALIGNMENT``.
"""

from dataclasses import dataclass

from akgpy.ir.dtypes import Array

ALIGNMENT = 16  # bytes


@dataclass(frozen=True, slots=True)
class Pointer:
    """One parameter of a kernel, which may touch ``nbytes`` from there on."""

    argument: int
    offset: int  # in bytes
    nbytes: int
    written: bool


@dataclass(frozen=True, slots=True)
class GridLaunch:
    """Grids and blocks have one dimension."""

    function: str
    blocks: int
    threads: int
    static_bytes: int  # of shared memory, as the text declares it
    dynamic_bytes: int  # of shared memory, as the launch asks for it
    pointers: tuple[Pointer, ...]


@dataclass(frozen=True, slots=True)
class DeviceKernel:
    """One group of a fusion plan. A second launch, if there is one, merges what blocks have reduced apart."""

    launches: tuple[GridLaunch, ...]
    #: The checks that it decides: their numbers and their int64 witnesses. Nothing may follow a failed one.
    checks: tuple[tuple[int, Pointer], ...] = ()


@dataclass(frozen=True, eq=False)
class DeviceCode:
    arch: str  # such as sm_80
    prelude: str
    functions: dict[str, str]  # the text of each, by its name; launches that are alike share one
    kernels: tuple[DeviceKernel, ...]
    setup: tuple[DeviceKernel, ...]  # these fill the kept block, from constants alone
    constants: tuple[Array, ...]
    kept_bytes: int
    arena_bytes: int
    seconds: float = 0  # predicted

    @property
    def source(self) -> str:
        return "\n".join([self.prelude, *self.functions.values()])

    def source_of(self, kernel: DeviceKernel) -> str:
        """A text that compiles by itself."""
        names = dict.fromkeys(launch.function for launch in kernel.launches)
        return "\n".join([self.prelude, *(self.functions[name] for name in names)])

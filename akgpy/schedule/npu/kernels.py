"""A program for an NPU as it ships: the code of each nest, and where its tensors are."""

from collections.abc import Mapping
from typing import NamedTuple

from akgpy.hwmodels import Hardware
from akgpy.ir.dtypes import Array
from akgpy.ir.graph import Tensor
from akgpy.schedule.locations import Location
from akgpy.schedule.npu.instructions import CoreCode


class Stage(NamedTuple):
    """One nest. It starts when all cores have finished the one before."""

    code: CoreCode
    places: Mapping[Tensor, Location]


class PipedKernel(NamedTuple):
    launches: tuple[tuple[Stage, ...], ...]  # a second one merges the states of shared reductions
    checks: tuple[tuple[int, Location], ...]


class PipedSchedule(NamedTuple):
    kernels: tuple[PipedKernel, ...]
    setup: tuple[PipedKernel, ...]
    kept_bytes: int
    arena_bytes: int


class NpuCode(NamedTuple):
    hardware: Hardware
    schedule: PipedSchedule
    constants: tuple[Array, ...]
    inputs: int
    outputs: int

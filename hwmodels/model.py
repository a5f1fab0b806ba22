"""The hardware tree, from main memory down to compute units. Figures are bytes and seconds."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from akgpy.hwmodels.quantities import Bytes, BytesOrZero, BytesPerSecond, Count, PerSecond, Seconds
from akgpy.hwmodels.structure import suggestion, tree_faults, unit_lacks

Name = Annotated[str, Field(min_length=1, max_length=100)]

# Not taken from akgpy.ir.dtypes, whose import of ml_dtypes costs a second.
_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_DTYPES = ("float16", "bfloat16", "float32", "float64", *_INTEGERS, "bool")


def _dtype_name(name: str) -> str:
    """A unit whose dtype is misspelt would never be used."""
    if name not in _DTYPES:
        raise ValueError(f'unknown dtype "{name}"; {suggestion(name, _DTYPES)}')
    return name


class Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Target(Part):
    """The processor to generate code for, in LLVM's names."""

    triple: Name
    cpu: Name


class Unit(Part):
    """Something that computes on the contents of the memory that lists it."""

    name: Name
    kind: Literal["scalar", "vector", "matrix"]
    width: Bytes = 8  # of one vector
    shape: tuple[Count, ...] = ()  # m, n and k of one matrix instruction
    dtypes: tuple[Annotated[Name, AfterValidator(_dtype_name)], ...] = ()  # empty: all
    reads: tuple[Name, ...] = ()  # where its operands come from, if not the memory that lists it
    rate: PerSecond  # instructions, on all pipes together
    latency: Seconds = 0  # of one multiply-add
    count: Count = 1
    source: str = "estimate"

    @model_validator(mode="after")
    def _has_what_its_kind_needs(self) -> Self:
        if lack := unit_lacks(self.model_dump(exclude_unset=True)):
            raise ValueError(lack)
        return self

    @field_validator("width")
    @classmethod
    def _power_of_two(cls, width: int) -> int:
        if width & (width - 1):
            raise ValueError(f"{width} bytes is not a power of two")
        return width


class Memory(Part):
    """One level of the tree. Every figure describes one of its ``count`` instances."""

    name: Name
    kind: Literal["main", "cache", "scratchpad", "registers"]
    capacity: Bytes
    bandwidth: BytesPerSecond  # to all its children together
    port_bandwidth: BytesPerSecond = Field(default_factory=lambda known: known.get("bandwidth"))  # to one core
    latency: Seconds = 0
    alignment: Bytes = 1  # the size of a line
    banks: Count | None = None
    bank_width: Bytes = 4
    count: Count = 1  # instances under each instance of the parent
    holds: tuple[Literal["left", "right", "result"], ...] = ()  # operands of a contraction; empty: anything
    children: tuple[Memory, ...] = ()
    units: tuple[Unit, ...] = ()
    source: str = "estimate"

    def walk(self) -> Iterator[Memory]:
        """This memory and all below it, parents first."""
        yield self
        for child in self.children:
            yield from child.walk()


class Link(Part):
    """A one-way path between two memories. From a parent to its child, it overrides ``port_bandwidth``."""

    start: Name
    end: Name
    bandwidth: BytesPerSecond
    latency: Seconds = 0
    source: str = "estimate"


class Threads(Part):
    """The limits of a machine that runs blocks of threads. A core is one instance of its scratchpad."""

    warp: Count = 32
    per_core: Count = 2048
    per_block: Count = 1024
    blocks_per_core: Count = 32
    registers_per_thread: Count = 255  # of 4 bytes
    scratch_per_block: Bytes | None = None  # None: all of the scratchpad
    scratch_reserved: BytesOrZero = 0  # what each block takes besides
    arch: str = "sm_80"  # the instruction set, in CUDA's name
    source: str = "estimate"

    @field_validator("arch")
    @classmethod
    def _is_an_architecture(cls, arch: str) -> str:
        if not re.fullmatch(r"sm_[1-9][0-9]{1,2}[af]?", arch):
            raise ValueError(f'"{arch}" is no CUDA architecture; write it as, for example, "sm_80"')
        return arch


class Hardware(Part):
    """A machine."""

    name: Name
    memory: Memory  # the root
    links: tuple[Link, ...] = ()
    threads: Threads | None = None
    target: Target | None = None  # None: the processor that we run on
    launch: Seconds = 3e-6  # to start work on all cores
    source: str = "estimate"  # of launch

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        faults = [f"{'.'.join(map(str, at))}: {fault}" for at, fault in tree_faults(self.model_dump())]
        if faults:
            raise ValueError("; ".join(faults))
        return self

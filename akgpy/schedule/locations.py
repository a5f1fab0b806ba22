"""Where a buffer lives in main memory."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Location:
    argument: int  # among the inputs, the outputs, the constants, the kept block and the arena
    offset: int = 0  # in bytes
    per_task: int = 0

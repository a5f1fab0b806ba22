"""Where a buffer lives in main memory."""

from dataclasses import dataclass

#: Bytes left between what two cores keep writing. Prefetchers run many lines ahead, and would take a nearer
#: core's lines away from it.
BETWEEN_CORES = 2048


@dataclass(frozen=True, slots=True)
class Location:
    argument: int  # among the inputs, the outputs, the constants, the kept block and the arena
    offset: int = 0  # in bytes
    per_task: int = 0

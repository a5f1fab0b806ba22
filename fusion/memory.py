"""Places temporaries in one block of memory, so that a dead one's bytes are used again."""

from collections.abc import Sequence
from typing import NamedTuple

from akgpy.tiling.problem import ALIGNMENT, round_up


class Request(NamedTuple):
    nbytes: int
    first: int  # the first and the last kernel that touch it
    last: int


def place(requests: Sequence[Request], alignment: int = ALIGNMENT) -> tuple[list[int], int]:
    """An offset for each request, and the size of the block. Each takes the lowest gap that holds it."""
    offsets = [0] * len(requests)
    live: list[tuple[int, int, int]] = []  # start, end, last
    peak = 0
    for k in sorted(range(len(requests)), key=lambda k: (requests[k].first, -requests[k].nbytes)):
        size = round_up(requests[k].nbytes, alignment)
        live = sorted(block for block in live if block[2] >= requests[k].first)
        for start, end, _ in live:
            if start - offsets[k] >= size:
                break
            offsets[k] = end
        live.append((offsets[k], offsets[k] + size, requests[k].last))
        peak = max(peak, offsets[k] + size)
    return offsets, peak

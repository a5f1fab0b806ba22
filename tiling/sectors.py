"""How well threads use the sectors of main memory that they touch, for each candidate."""

import math
from typing import Any, NamedTuple

import numpy as np

from akgpy.tiling.crew import WIDEST_LOAD, Crew
from akgpy.tiling.footprints import Operand
from akgpy.tiling.sizes import padded_to, product


class SectorUse(NamedTuple):
    block_waste: Any  # the bytes of the sectors that a block touches, over those that it uses
    request_waste: Any  # the bytes that its warps ask for, over its footprint in whole sectors
    accesses: Any  # of one thread


def sector_use(x: Operand, crew: Crew, runs: Any, nbytes: Any, sector: int, *, is_direct: bool) -> SectorUse:
    """For a tile with ``nbytes`` in so many ``runs``. A direct operand goes straight to the threads."""
    lane, extents = crew.mapping.lane, crew.mapping.problem.extents
    accesses = product(crew.own, x.axes) if is_direct else 0
    if not x.dims or x.dims[0].stride != x.itemsize or x.is_windowed:
        return SectorUse(1, 1, accesses)
    # A row that starts inside a sector touches one more, as a rule.
    grain = math.gcd(sector, *(dim.stride for dim in x.dims[1:]))
    used = product(crew.outer, x.axes) * x.itemsize
    touched = np.maximum(nbytes, used + runs * (sector - grain))
    if not is_direct or lane is None or x.strides[lane] not in (1, -1):
        return SectorUse(touched / used, touched / nbytes, accesses)
    width = np.minimum(crew.own[lane] * x.itemsize, max(x.itemsize, min(grain, WIDEST_LOAD)))
    piece = np.minimum(crew.workers[lane], crew.warp) * width
    asked = np.maximum(padded_to(piece, sector), piece + (sector - grain)) / piece * used
    asked = np.where(piece >= extents[lane] * x.itemsize, touched, np.maximum(asked, touched))
    return SectorUse(touched / used, asked / nbytes, accesses * x.itemsize / width)

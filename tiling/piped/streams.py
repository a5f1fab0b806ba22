"""What the copies between main memory and one of an NPU's cores take in one step."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from akgpy.hwmodels.paths import grain
from akgpy.tiling.footprints import Operand
from akgpy.tiling.piped.blocks import Blocks
from akgpy.tiling.piped.routes import Route
from akgpy.tiling.sizes import product


class Stream:
    """Its time is ``alone`` where only its ports limit it, and ``shared`` while all cores do the same.

    It is ``cold`` in the first round of blocks, when no cache holds anything, and ``first`` in the first step,
    which also loads the tiles that never change.
    """

    def __init__(self, blocks: Blocks, operands: Sequence[Operand], route: Route) -> None:
        routes, levels = blocks.space.routes, blocks.space.mapping.machine.levels
        self.nbytes: Any = 0
        self.once: Any = 0  # the bytes of the tiles that never change
        self.main_bytes: Any = 0  # of all cores in all steps
        self._missed: Any = 0  # the bytes that no cache serves
        self._awaited: Any = 0  # and with them those that a cache is still getting for another core
        alignment = routes.stores[route[1] if route[0] == routes.main else route[-2]].alignment
        for x in operands:
            self._add(x, blocks, alignment)

        paths = routes.along(route)
        own, nbytes = min(path.bandwidth for path in paths), self.nbytes
        self.latency: Any = sum(
            max(x.latency, levels[0].latency * (routes.main in (x.start, x.end))) for x in paths
        )
        self.latency = self.latency + nbytes / own if paths[1:] else self.latency
        port = min(own, *(level.port_bandwidth for level in levels))
        far = np.minimum(port, min(level.bandwidth * level.instances for level in levels) / blocks.active)
        if not any(_is_reused(x, blocks) for x in operands):
            self.alone = nbytes / port
            self.shared = self.cold = self.first = nbytes / far if operands else 0
            return
        near = np.minimum(
            min(own, levels[-1].port_bandwidth), levels[-1].bandwidth * levels[-1].instances / blocks.active
        )
        awaited = np.maximum(self._awaited, self._missed * (blocks.rounds == 1)) if levels[1:] else self._missed
        self.alone = awaited / port + (nbytes - awaited) / near
        self.shared = np.maximum(self.alone, self._missed / far + (nbytes - self._missed) / near)
        self.cold = np.maximum(self.shared, nbytes / port)
        self.first = self.cold + self.once / port

    def _add(self, x: Operand, blocks: Blocks, alignment: int) -> None:
        space, box = blocks.space, blocks.live
        line = space.mapping.machine.levels[-1].line
        runs, nbytes = x.footprint(box, line)
        if slack := line - math.gcd(line, *(dim.stride for dim in x.dims[1:])):  # rows start inside lines
            nbytes = nbytes + runs * slack
        nbytes = np.maximum(nbytes * (len(x.names) * x.copies), x.packed_bytes(box, grain(alignment)))
        whole = nbytes * math.prod(space.extents[axis] / box[axis] for axis in x.axes)
        missed = awaited = nbytes
        from_main = whole
        if _is_reused(x, blocks):
            tiles = product(space.counts, x.axes)
            from_main = blocks.shares.from_main(x, whole, whole / tiles)
            self.once, nbytes = self.once + nbytes * (tiles == 1), nbytes * (tiles > 1)
            missed = np.minimum(nbytes, from_main / blocks.all_steps)
            awaited = nbytes * blocks.cold_share(x.axes)
        self.nbytes, self.main_bytes = self.nbytes + nbytes, self.main_bytes + from_main
        self._missed, self._awaited = self._missed + missed, self._awaited + awaited


def _is_reused(x: Operand, blocks: Blocks) -> bool:
    return len(x.axes) < len(blocks.live) and not x.written

"""What a block of threads needs and does beyond a plain product, where its left factor is an online softmax.

Quantities are for one step, and are numbers or arrays over the grid of candidates.
"""

import math
from typing import Any

from akgpy.tiling.crew import Crew
from akgpy.tiling.sizes import product

_WORD = 4  # bytes
_SOFTMAX_WORK = {True: 7, False: 18}  # instructions per score, by whether a quick exponential will do
_ROW_WORK = 24  # of each thread for each of its rows, to find the top score and the new scale


def keeps_rows_in_warps(crew: Crew) -> Any:
    return product(crew.workers, crew.mapping.columns) <= (1 if crew.mapping.is_matrix else crew.warp)


def scratch_bytes(crew: Crew, buffers: Any) -> Any:
    """The queries stay, keys and values pass, and the weights may have to go from lane to lane."""
    weights, values = map(crew.factor_tile, crew.mapping.sweep.factors)
    nbytes = values.nbytes * buffers + (0 if crew.mapping.is_matrix else weights.nbytes)
    return nbytes + sum(tile.nbytes * (buffers if tile.is_right else 1) for tile in crew.score_tiles())


def _of_thread(crew: Crew) -> tuple[Any, Any, Any]:
    """Its rows, and its scores and results in each."""
    mapping = crew.mapping
    rows, columns = product(crew.own, mapping.rows), product(crew.own, mapping.columns)
    return (rows / 8, crew.keys_each / 4, columns / 4) if mapping.is_matrix else (rows, crew.keys_each, columns)


def registers(crew: Crew) -> Any:
    """The scores, three numbers for each row, and the operands of one instruction for each score."""
    rows, keys, _ = _of_thread(crew)
    words = crew.mapping.sweep.itemsize / _WORD
    return words * (rows * (keys + 3) + (4 * rows + keys if crew.mapping.is_matrix else 4 * keys))


def compute_seconds(crew: Crew) -> Any:
    mapping, (rows, keys, columns) = crew.mapping, _of_thread(crew)
    assert mapping.problem.scores is not None
    work = _SOFTMAX_WORK[mapping.is_matrix] + mapping.sweep.factors[0].work
    threads, lanes = crew.warps * crew.warp, mapping.general.lanes(mapping.sweep.itemsize, mapping.threads)
    softmax = threads * rows * (keys * work + columns + _ROW_WORK) / (lanes * mapping.general.rate)
    at_once = math.prod(mapping.engine.unit.shape) if mapping.is_matrix else lanes
    return softmax + threads * rows * keys * (mapping.problem.scores.depth / (at_once * mapping.engine.rate))


def taken_bytes(crew: Crew) -> Any:
    """From the scratchpad by all workers. Threads that share a wide load go in pairs."""
    mapping = crew.mapping
    assert mapping.problem.scores is not None
    rows, depth = product(crew.own, mapping.rows), mapping.problem.scores.depth
    if mapping.is_matrix:
        return crew.warps * (rows + crew.keys_each) * (depth * mapping.sweep.factors[0].stored_bytes)
    elements = (rows + crew.keys_each) * depth + rows * product(crew.outer, mapping.depth)
    return crew.warps * crew.warp * elements * (mapping.sweep.itemsize / 2)

"""The operations of vector and scalar units, and the cycles that each takes."""

from akgpy.ir.primitives import PRIMITIVES
from akgpy.tiling.piped.code import SHUFFLE_CYCLES

#: The operations that are no primitives, with their cycles for each vector.
OTHERS = {"copy": 1, "shuffle": SHUFFLE_CYCLES, "cast": 1, "bitcast": 1, "select": 1, "iota": 1}
#: These only move bits, so every unit has them for every dtype.
MOVES = ("copy", "shuffle")


def cycles(operation: str) -> float:
    return OTHERS.get(operation) or PRIMITIVES[operation].work

"""The box of a tensor that one tile touches."""

from collections.abc import Mapping, Sequence

import islpy as isl

from akgpy.ir.affine import Iter


def tile_footprint(dimensions: Sequence[Sequence[tuple[int, Iter]]], sizes: Mapping[Iter, int]) -> list[int]:
    """Its sides, where each dimension's subscript is a sum of multiples of axes and a tile has ``sizes``."""
    subscripts = ", ".join(" + ".join(f"{k}{axis}" for k, axis in terms) for terms in dimensions)
    inside = " and ".join(f"0 <= {axis} < {size}" for axis, size in sizes.items())
    touched = isl.Map(f"{{ [{', '.join(map(str, sizes))}] -> [{subscripts}] : {inside} }}").range()
    return [
        touched.dim_max_val(k).to_python() - touched.dim_min_val(k).to_python() + 1
        for k in range(len(dimensions))
    ]

"""How far an expression is from what the machine runs well, as a rough time. It only ranks states.

The machine runs well a sum in which one factor fills the lanes, while rows of the other reuse it. Whatever
else a stage is costs loads for every term. Stored stages are taken to have the best layout.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from akgpy.ir.affine import Affine, Iter, dot
from akgpy.ir.graph import row_major
from akgpy.rewrite.derivation.stages import Expression, Factor, Stage, plain_terms, span
from akgpy.tiling.machine import Machine
from akgpy.tiling.timing import NEST_SECONDS

_LOAD = 0.25  # of an instruction's time, while the load ports have room
_VECTORS, _ROWS = 4, 12  # of a register tile, at most
_PLAIN_TERM = 2  # instructions for each factor of a term that is in no register tile
_TEST = 2  # for a constraint
_PACKING = 6  # for a vector of a factor
_STORING = 4
_SAMPLES, _MOST_SAMPLED = 64, 3


def rough_seconds(expression: Expression, machine: Machine) -> float:
    itemsize, seconds = expression.dtype.itemsize, 0.0
    lanes = machine.lanes(itemsize)
    for number, stage in enumerate(expression.stages):
        is_last = number == len(expression.stages) - 1
        instructions = _tiled(stage, expression, machine) or _plain(stage, expression, lanes)
        touched = sum(_footprint(factor) for factor in stage.factors if factor.source in expression.fixed)
        if not is_last or math.prod(stage.factors[0].shape) > math.prod(stage.shape):
            nbytes = (touched + math.prod(stage.shape)) * itemsize
            moving = nbytes / machine.home(max(nbytes, machine.levels[-1].capacity + 1)).rate(machine.cores)
            seconds += (instructions / machine.rate + moving / 2) / machine.cores + NEST_SECONDS
    return seconds


def least_seconds(stage: Stage, itemsize: int, machine: Machine) -> float:
    """For the terms that meet no padding, if the machine did nothing but multiply and add."""
    terms = float(stage.points)
    for factor in stage.factors:
        for at, extent in zip(factor.at, factor.shape, strict=True):
            low, high = span(at)
            if low < 0 or high >= extent:
                terms *= _share_inside(at, extent)
    return terms / (machine.lanes(itemsize) * machine.rate * machine.cores)


def _share_inside(at: Affine, extent: int) -> float:
    """Of the points, those at which a subscript is in range. Evenly spaced steps stand for a long axis."""
    values = np.array([at.constant])
    for axis, step in plain_terms(at)[:_MOST_SAMPLED]:
        values = np.add.outer(values, np.arange(0, axis.extent, -(-axis.extent // _SAMPLES)) * step)
    return float(np.mean((values >= 0) & (values < extent)))


def _vectors(extent: int, lanes: int) -> int:
    return -(-extent // lanes)


def _plain(stage: Stage, expression: Expression, lanes: int) -> float:
    """Instructions with the lanes along the longest axis that needs no gather from a changing factor."""
    longest = max(stage.shape + stage.extents, default=1)
    if len(stage.factors) > 1:
        addresses = [_address(factor) for factor in stage.factors if factor.source not in expression.fixed]
        even = [
            axis for axis in stage.kept + stage.summed if all(at.stride(axis) in (0, 1, -1) for at in addresses)
        ]
        longest = max((axis.extent for axis in even), default=1)
    each = _PLAIN_TERM * len(stage.factors) + _TEST * len(stage.constraints()) / 2
    return (stage.points * each + math.prod(stage.shape) * _STORING) * _vectors(longest, lanes) / longest


def _tiled(stage: Stage, expression: Expression, machine: Machine) -> float | None:
    """Instructions with the best register tile, if the stage has one."""
    is_even = all(at.is_linear for at in stage.subscripts)
    if len(stage.factors) != 2 or not stage.extents or stage.where or not is_even:
        return None
    lanes, costs = machine.lanes(expression.dtype.itemsize), []
    for panel, strip in (stage.factors, stage.factors[::-1]):
        widths, heights = (
            _runs(own, set(stage.kept) - other.iters) for own, other in ((panel, strip), (strip, panel))
        )
        if not widths or not heights:
            return None
        for width in widths:
            vectors = min(_vectors(width, lanes), _VECTORS)
            rows = min(max(heights), _ROWS, machine.registers // vectors)
            step = max(rows * vectors, rows + vectors, machine.in_flight) + _LOAD * (rows + vectors)
            filled = width / _vectors(width, lanes)
            packed = 0 if panel.source in expression.fixed else math.prod(axis.extent for axis in panel.iters)
            each = (
                stage.points * step / (rows * vectors) + math.prod(stage.shape) * _STORING + packed * _PACKING
            )
            costs.append(each / filled)
    padded = (f for f in stage.factors if f.source not in expression.fixed and f.borders())
    return min(costs) + sum(map(_footprint, padded)) * _PACKING / lanes


def _address(factor: Factor) -> Affine:
    """In the factor's tensor with its padding."""
    return dot(factor.at, row_major(_padded_shape(factor.at, factor.shape)))


def _padded_shape(index: Sequence[Affine], shape: Sequence[int]) -> list[int]:
    return [max(high + 1, n) - min(low, 0) for (low, high), n in zip(map(span, index), shape, strict=True)]


def _footprint(factor: Factor) -> int:
    """The elements that are read. Packing repeats those that several points share."""
    return math.prod(axis.extent for axis in factor.iters)


def _runs(factor: Factor, axes: Iterable[Iter]) -> list[int]:
    """The lengths of the runs of axes that are one axis to the factor."""
    address, runs = _address(factor), dict[int, int]()  # by the stride that would continue each
    lengths = []
    for step, axis in sorted((abs(address.coefficient(axis)), axis) for axis in axes):
        lengths.append(runs.pop(step, 1) * axis.extent)
        runs[step * axis.extent] = lengths[-1]
    return lengths

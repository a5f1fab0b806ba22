"""What a core does with one tile, as far as its size matters: buffers and instructions."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from akgpy.tiling.footprints import Dimension, Operand, operands
from akgpy.tiling.problem import Problem

#: Cycles for each vector that is put together from elements that lie apart, or at no aligned place.
SHUFFLE_CYCLES = 4


@dataclass(frozen=True, slots=True)
class Work:
    """Instructions over the same axes."""

    axes: tuple[int, ...]  # the lanes lie along the last
    dtypes: frozenset[str]  # that the unit must have
    itemsize: int  # of the widest
    cycles: float  # of all together, for each vector
    count: int = 1
    folded: frozenset[int] = frozenset()  # the axes that they reduce
    in_steps: bool = False  # they run in each step through the reduced axes
    carries: bool = False  # they take a reduction across steps, and are left out where there is one step


@dataclass(frozen=True, slots=True)
class Code:
    transfers: tuple[Operand, ...]  # each has a buffer of its own
    slots: tuple[Operand, ...]  # the other buffers, which values take in turn
    work: tuple[Work, ...]
    held: float = 1  # the share of a step's work for which a loaded tile is needed
    factors: tuple[Operand, ...] = ()  # left and right, for a matrix unit; the rest is then its epilogue
    product: Operand | None = None  # where the epilogue finds the sums, unless that is one of the transfers
    is_plain: bool = False  # the epilogue only stores the sums, perhaps rounded


def dense(axes: Sequence[int], itemsize: int, count: int = 1) -> Operand:
    """Buffers for a value at each point of ``axes``, the outermost first."""
    dims = tuple(Dimension(0, ((1, axis),), 0) for axis in reversed(axes))
    return Operand(("",), itemsize, 0, dims, frozenset(axes), (), 1, count, False)


def assumed_code(
    problem: Problem, order: Sequence[int], stepped: Collection[int], columns: Collection[int] | None
) -> Code:
    """For a problem that comes without its expressions. ``columns`` is given for a matrix unit."""

    def ordered(axes: Collection[int]) -> tuple[int, ...]:
        return tuple(axis for axis in order if axis in axes)

    main = problem.sweeps[problem.main]
    slots = [dense(ordered(slot.axes), slot.itemsize) for slot in dict.fromkeys(problem.slots().values())]
    work = []
    for sweep in (sweep for sweep in problem.sweeps if columns is None or sweep is not main):
        axes, dtypes = ordered(sweep.axes), frozenset([sweep.dtype])
        in_steps = any(axis in stepped for axis in axes)
        own = sweep.work - (bool(sweep.reductions) and sweep.work >= 1)  # a sum takes a product as it is
        if own > 0 or not sweep.reductions:
            work.append(Work(axes, dtypes, sweep.itemsize, max(1, own), in_steps=in_steps))
        for reduction in sweep.reductions:
            work.append(Work(axes, dtypes, sweep.itemsize, 1, 1, reduction.axes, in_steps))
            slots.append(dense(ordered(set(axes) - reduction.axes), reduction.state_bytes))
    if columns is None:
        return Code(tuple(operands(problem.outside, problem.extents)), tuple(slots), tuple(work))

    factored = [factor.accesses for factor in main.factors]
    sides = sorted(operands(factored, problem.extents), key=lambda x: not x.axes.isdisjoint(columns))
    others = [[a for a in group if not any(a in own for own in factored)] for group in problem.outside]
    (reduction,) = main.reductions
    return Code(
        tuple(operands(others, problem.extents)),
        tuple(slots),
        tuple(work),
        factors=tuple(sides),
        product=dense(ordered(set(main.axes) - reduction.axes), reduction.state_bytes),
        is_plain=len(problem.sweeps) == 1,
    )

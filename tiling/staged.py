"""Tiles for a machine with scratchpads: the fastest of the candidates that fit, with their reasons."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from akgpy.tiling import pricing, space, threaded
from akgpy.tiling.candidates import Candidates
from akgpy.tiling.grid import Point
from akgpy.tiling.limits import DoesNotFitError, Limits, impossible
from akgpy.tiling.machine import Machine
from akgpy.tiling.mapping import Mapping
from akgpy.tiling.piped import plans as piped_plans
from akgpy.tiling.piped import pricing as piped_pricing
from akgpy.tiling.piped import space as piped_space
from akgpy.tiling.plan import TilePlan
from akgpy.tiling.problem import Problem


def staged_plans(problem: Problem, machine: Machine, limits: Limits) -> Iterator[TilePlan]:
    """The fastest first, each with another outer tile."""
    grid = Candidates(Mapping(problem, machine), limits)
    priced, plan_at, refusal = _priced(grid)
    seconds = np.atleast_1d(priced)
    if seconds.min() == np.inf:
        raise refusal(seconds.shape)
    while seconds.flat[best := seconds.argmin()] < np.inf:
        plan = plan_at(at := Point(seconds.shape, int(best)))
        if broken := limits.broken_by(plan.levels, plan.axes):
            raise impossible(*broken, "the solver finds no tile with that and the other sizes")
        yield plan
        seconds = np.where(math.prod([sizes == at(sizes) for sizes in grid.outer]), np.inf, seconds)


def _priced(
    grid: Candidates,
) -> tuple[Any, Callable[[Point], TilePlan], Callable[[tuple[int, ...]], DoesNotFitError]]:
    """Each candidate's time, infinite where it does not fit, and the ways to a plan and to an error."""
    if grid.mapping.threads:
        gpu = pricing.Pricing(space.Space(grid.mapping, grid))
        seconds = np.where(gpu.space.fits() & gpu.lawful, gpu.seconds, np.inf)
        return seconds, lambda at: threaded.Choice(gpu, at).plan(), functools.partial(threaded.refusal, gpu)
    npu = piped_pricing.priced(piped_space.Space(grid.mapping, grid))
    seconds = np.where(npu.space.fits() & npu.blocks.lawful, npu.seconds, np.inf)
    return seconds, lambda at: piped_plans.Choice(npu, at).plan(), functools.partial(piped_plans.refusal, npu)

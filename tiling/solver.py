"""The analytic solver: from a problem and a machine to plans, without running anything.

Every machine has the same ``Problem``, ``Limits``, footprints and ``TilePlan``. What differs is who decides
what a memory holds:

- A cache decides for itself, and overflowing it only costs time. ``cached`` builds one plan from closed
  forms (``registers``, ``contraction``, ``blocks``), moves it within the user's limits (``bounding``) and
  prices it (``traffic``).
- A scratchpad holds what the program puts there, and a tile fits or does not run. ``mapping`` gives each
  axis and tensor its part, ``candidates`` lays out a bounded grid of aligned tiles, ``pricing`` finds what
  all of them need and take at once (on an NPU, ``piped`` does), and ``staged`` makes plans of the fastest
  that fit.
"""

import contextlib
import functools
import itertools
from collections.abc import Iterator

from akgpy.tiling.cached import cached_plan
from akgpy.tiling.limits import NO_LIMITS, DoesNotFitError, Limits, Rule
from akgpy.tiling.machine import Machine
from akgpy.tiling.mapping import Mapping
from akgpy.tiling.plan import TilePlan
from akgpy.tiling.problem import Problem
from akgpy.tiling.staged import staged_plans
from akgpy.tiling.wishes import NO_WISH, Wish

_TIE = 0.05  # a plan must be predicted this much faster to go before the one from closed forms


@functools.lru_cache(maxsize=4096)
def solve(problem: Problem, machine: Machine, limits: Limits = NO_LIMITS, wish: Wish = NO_WISH) -> TilePlan:
    if machine.staging:
        return next(staged_plans(problem, machine, limits))
    if wish is not NO_WISH:
        wish.require_fit(problem, machine)
    if (
        limits.rules
        and wish == NO_WISH
        and not limits.broken_by((free := solve(problem, machine)).levels, problem.names)
    ):
        return free
    return cached_plan(problem, machine, limits, wish)


def ranked(problem: Problem, machine: Machine, limits: Limits, count: int) -> list[TilePlan]:
    """Up to ``count`` plans, the fastest first, each with another tile in the working memory."""
    if count == 1:
        return [solve(problem, machine, limits)]
    if machine.staging:
        return list(itertools.islice(staged_plans(problem, machine, limits), count))
    first = solve(problem, machine, limits)
    found, pending = {tuple(first.tile.values()): first}, [first]
    while pending and len(found) < 2 * count - 1:
        for plan in _neighbours(pending.pop(0), problem, machine, limits):
            is_tied = (1 - _TIE) * first.seconds < plan.seconds < first.seconds
            if not is_tied and (tile := tuple(plan.tile.values())) not in found:
                found[tile] = plan
                pending.append(plan)
    return sorted(found.values(), key=lambda plan: plan.seconds)[:count]


def memories(problem: Problem, machine: Machine) -> tuple[list[str], str]:
    """The memories for which a plan has sizes, and the working one among them."""
    names = [level.name for level in machine.levels]
    if machine.staging is None:
        return [*names, machine.register_name], names[machine.working]
    mapping = Mapping(problem, machine)
    return names + [store.name for store in mapping.stores], mapping.first.name


def _neighbours(plan: TilePlan, problem: Problem, machine: Machine, limits: Limits) -> Iterator[TilePlan]:
    """The plans in which one side of the working tile is about halved or doubled, and no other grows."""
    sizes, steps = list(plan.tile.values()), plan.registers[plan.main].steps
    for axis, (size, extent, step) in enumerate(zip(sizes, plan.extents, steps, strict=True)):
        for other in {size // 2 // step * step, min(2 * size, extent)} - {0, size}:
            rules = (Rule(other, other) if k == axis else Rule(most=n) for k, n in enumerate(sizes))
            with contextlib.suppress(DoesNotFitError):
                yield solve(
                    problem, machine, limits & Limits(tuple((plan.working, *r) for r in enumerate(rules)))
                )

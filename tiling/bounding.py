"""A user's limits on a machine with caches: the register tiles that they leave, and the nearest boxes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from akgpy.tiling.limits import FREE, UNBOUNDED, DoesNotFitError, Limits, Rule, impossible, overflow
from akgpy.tiling.machine import Machine
from akgpy.tiling.plan import RegisterTile
from akgpy.tiling.problem import Box, Problem, Sweep, ceil_div, prime_factors, resized
from akgpy.tiling.registers import register_tile

_ANY_POWER_OF_TWO = 1 << 40


class Steps:
    """A register tile's step must obey its own rule, and divide a size that each cache's rule allows."""

    def __init__(
        self, problem: Problem, machine: Machine, own: Sequence[Rule], above: Sequence[Sequence[Rule]]
    ) -> None:
        self.problem, self.machine, self.own = problem, machine, own
        self.is_free = all(rule is FREE for rules in (own, *above) for rule in rules)
        self.divided = [
            math.gcd(*[_divided(rule, n) for rule in rules if rule is not FREE])
            for rules, n in zip(above, problem.extents, strict=True)
        ]
        #: For ``register_tile``, whose steps are powers of two.
        self.within = tuple(
            min(d & -d, n) if d else n for d, n in zip(self.divided, problem.extents, strict=True)
        )

    def admits(self, axis: int, step: int) -> bool:
        rule = self.own[axis]
        return self.divided[axis] % step == 0 and (rule is FREE or rule.nearest(step) == step)

    def choices(self, axis: int, usual: Sequence[int]) -> Sequence[int]:
        if self.is_free:
            return usual
        pinned = self.own[axis].pinned
        return [step for step in ([pinned] if pinned else usual) if self.admits(axis, step)]

    def lanes(self, axis: int) -> int:
        """The most that a vector along ``axis`` may have."""
        size = math.gcd(self.divided[axis], _divided(self.own[axis], UNBOUNDED))
        return size & -size or UNBOUNDED

    def refusal(self, sweep: Sweep) -> DoesNotFitError:
        machine, names = self.machine, self.problem.names
        wanted = ", ".join(
            f"{name} is {rule}" for name, rule in zip(names, self.own, strict=True) if rule != FREE
        )
        needed = math.prod(rule.least for rule in self.own) * sweep.itemsize
        return DoesNotFitError(
            f"no tile fits {machine.register_name} where {wanted}: that needs {needed} bytes and room for the "
            f"operands, of {machine.registers * machine.vector_bytes}. A register tile must also divide the "
            "tiles above it, and in a product step only along one axis of each factor"
        )


def _divided(rule: Rule, extent: int) -> int:
    """An allowed size that is rich in factors of two, or 0 if any step will do."""
    if rule.most >= extent:
        return _ANY_POWER_OF_TWO if rule.power_of_two and rule.least < extent else 0
    sizes = ((rule & Rule(multiple=1 << k)).nearest(rule.most) for k in range(rule.most.bit_length(), -1, -1))
    return next(filter(None, sizes), 1)


class Bounds:
    def __init__(self, problem: Problem, machine: Machine, limits: Limits) -> None:
        self.problem, self.machine, self.is_free = problem, machine, not limits.rules
        axes = range(len(problem.extents))
        self.rules = [[limits.of(level.name, axis) for level in machine.levels] for axis in axes]
        self.steps = Steps(
            problem, machine, [limits.of(machine.register_name, axis) for axis in axes], self.rules
        )
        for axis in () if self.is_free else axes:
            for k, (level, rule) in enumerate(zip(machine.levels, self.rules[axis], strict=True)):
                is_whole = axis in problem.whole or (k == 0 and axis in problem.serial)
                if is_whole and rule.most < problem.extents[axis]:
                    reason = f"a dependence keeps all {problem.extents[axis]} together"
                    raise impossible(level.name, problem.names[axis], rule, reason)

    def register_tile(self, sweep: Sweep, is_main: bool) -> RegisterTile:
        """For a sweep that is no contraction. The user's rules for the registers are the main sweep's."""
        steps, extents, machine = self.steps, self.problem.extents, self.machine
        if not is_main or all(rule is FREE for rule in steps.own):
            return register_tile(sweep, extents, machine, None if self.is_free else steps.within)
        limits = tuple(min(steps.lanes(axis), _ANY_POWER_OF_TWO) for axis in range(len(extents)))
        tile = register_tile(sweep, extents, machine, limits=limits)
        # Only unrolling can be added, and none to a transposed block, which is loaded once for all copies.
        wanted = tuple(
            (rule & Rule(multiple=step)).nearest(step) or 0
            for rule, step in zip(steps.own, tile.steps, strict=True)
        )
        fixed = sweep.ordered if tile.across is None else range(len(extents))
        if (
            not all(size and steps.admits(axis, size) for axis, size in enumerate(wanted))
            or any(size != tile.steps[axis] for axis, size in enumerate(wanted) if axis in fixed)
            or math.prod(wanted) > max(math.prod(tile.steps), machine.registers * tile.lanes)
        ):
            raise steps.refusal(sweep)
        return replace(tile, steps=wanted)

    def share(self, task: Box, least: Box) -> Box:
        """One core's box, made whole along the axes that the solver cut where the user cuts others."""
        if all(rules[0] is FREE for rules in self.rules):
            return task
        extents = self.problem.extents
        task = tuple(
            min(n, rules[0].nearest(size) or size)
            for n, size, rules in zip(extents, task, self.rules, strict=True)
        )
        for axis, rules in enumerate(self.rules):
            if math.prod(map(ceil_div, extents, task)) > self.machine.cores and rules[0].most >= extents[axis]:
                task = resized(task, axis, extents[axis])
        return task

    def fitted(self, boxes: list[Box], least: Box, needed: Callable[[int, Box], int]) -> list[Box]:
        """The nearest boxes that obey the rules. Where one then overflows its cache, its free sides shrink."""
        if self.is_free:
            return boxes
        problem, levels = self.problem, self.machine.levels
        boxes = self._ruled(boxes, least)
        cores = math.prod(map(ceil_div, problem.extents, boxes[0]))
        if cores > self.machine.cores:
            raise DoesNotFitError(
                f"{levels[0].name}: the sizes make {cores} shares, for {self.machine.cores} cores"
            )
        for k in range(len(levels) - 1, 0, -1):
            room = max(
                levels[k].share(cores), needed(k, least)
            )  # a cache may overflow where nothing is smaller
            while (nbytes := needed(k, boxes[k])) > room:
                halves = (self._halved(boxes, k, axis, least) for axis in range(len(least)))
                smaller = min(halves, key=lambda other: needed(k, other[k]))
                if needed(k, smaller[k]) >= nbytes:
                    sizes = dict(zip(problem.names, boxes[k], strict=True))
                    raise overflow(levels[k].name, nbytes, levels[k].share(cores), sizes)
                boxes = smaller
        return boxes

    def _halved(self, boxes: list[Box], level: int, axis: int, least: Box) -> list[Box]:
        half = ceil_div(boxes[level][axis], 2)
        return self._ruled(
            [resized(b, axis, min(b[axis], half)) if k >= level else b for k, b in enumerate(boxes)], least
        )

    def _ruled(self, boxes: list[Box], least: Box) -> list[Box]:
        columns = [
            self._column(axis, sizes, least[axis]) for axis, sizes in enumerate(zip(*boxes, strict=True))
        ]
        return [tuple(column[k] for column in columns) for k in range(len(boxes))]

    def _column(self, axis: int, wanted: Sequence[int], unit: int) -> list[int]:
        """The sizes of one axis, outermost first. Each is a multiple of the innermost, or covers the axis."""
        rules, extent, divided = self.rules[axis], self.problem.extents[axis], self.steps.divided[axis]
        sizes: list[int] = []
        for k in reversed(range(len(rules))):
            most = min(rule.most for rule in rules[: k + 1])
            rule = rules[k] & Rule(least=min(sizes[-1], extent) if sizes else 1, most=most)
            aligned = rule & Rule(multiple=sizes[0] if sizes else unit)
            if not sizes and divided:
                allowed = [size for size in _divisors(divided) if aligned.nearest(size) == size]
                size = max((size for size in allowed if size <= wanted[k]), default=min(allowed, default=None))
            else:  # a share that shrank would need more cores
                size = (aligned & Rule(least=wanted[k] if k == 0 else 1)).nearest(wanted[k]) or aligned.nearest(
                    wanted[k]
                )
            covering = (rule & Rule(least=extent)).nearest(extent)
            if covering and (size is None or wanted[k] >= extent or size >= extent):
                size = covering
            if size is None:
                grain = sizes[0] if sizes else unit
                reason = f"be a multiple of {grain} and " * (grain > 1)
                reason = f"it must {reason}fit between the tiles above and below"
                raise impossible(self.machine.levels[k].name, self.problem.names[axis], rules[k] & rule, reason)
            sizes.append(size)
        return sizes[::-1]


def _divisors(number: int) -> set[int]:
    found = {1}
    for prime in prime_factors(number):
        found |= {divisor * prime for divisor in found}
    return found

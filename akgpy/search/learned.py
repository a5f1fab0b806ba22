"""A correction of the analytic model, learned from one workload's trials."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from akgpy.fusion.plan import FusionPlan
from akgpy.fusion.steering import nests_of
from akgpy.tiling import TilePlan

FEWEST_TRIALS = 12  # before there is anything to learn
_NESTS, _AXES, _LEVELS = 2, 6, 3  # the longest nests, and their innermost axes and levels
_SLOWEST = 4  # how much slower a candidate is beyond this factor teaches nothing
_SETTINGS = {"max_depth": 4, "eta": 0.15, "min_child_weight": 2, "base_score": 0, "nthread": 1, "verbosity": 0}
_ROUNDS = 40


def features(plan: FusionPlan, *, analytic: bool) -> list[float]:
    """As many for every plan. Without ``analytic`` they hold counts in the place of predictions."""
    nests = sorted(nests_of(plan), key=lambda own: -own[0].problem.operations * own[2] / own[0].tiles.seconds)
    found = [len(plan.groups), len(nests), *([math.log(plan.seconds)] if analytic else _totals(plan))]
    for tiles in (nest.tiles for nest, _, _ in nests[:_NESTS]):
        own: list[float] = [
            len(tiles.packs),
            sum(1 << pack.factor for pack in tiles.packs),
            math.prod(tiles.parts),
        ]
        own += [tiles.piping.buffers if tiles.piping else 0, math.log(tiles.compute_seconds) * analytic]
        steps = tiles.registers[tiles.main].steps if tiles.registers else ()
        own += [
            math.prod(steps),
            *_fixed(steps, _AXES),
            *_fixed(tiles.parts, _AXES),
            *_fixed(tiles.extents, _AXES),
        ]
        own += _fixed([cost.moved_bytes * analytic for cost in tiles.costs], _LEVELS)
        own += _fixed([cost.resident_bytes * analytic for cost in tiles.costs], _LEVELS)
        levels = [
            x for t in tiles.tiles for x in (*_fixed(t.sizes, _AXES), *_fixed(t.order, 3), math.prod(t.sizes))
        ]
        found += own + _fixed(levels, _LEVELS * (_AXES + 4))
    each = 6 + 3 * _AXES + _LEVELS * (_AXES + 6)
    return found + [0] * (each * max(0, _NESTS - len(nests)))


def _totals(plan: FusionPlan) -> list[float]:
    """Over all nests: the points, those of the busiest core, the register tiles, and each level's tiles."""

    def counts(tiles: TilePlan) -> list[float]:
        points, steps = math.prod(tiles.extents), tiles.registers[tiles.main].steps if tiles.registers else ()
        boxes = _fixed([points / math.prod(tile.sizes) for tile in tiles.tiles], _LEVELS)
        return [points, points / math.prod(tiles.parts), points / math.prod(steps), *boxes]

    return [*map(sum, zip(*(counts(nest.tiles) for nest, _, _ in nests_of(plan)), strict=True))]


def _fixed(values: Sequence[float], count: int) -> list[float]:
    return [0] * (count - len(values)) + [*values[-count:]]


class Model:
    """Predicts the logarithm of a plan's time over the analytic plan's."""

    def __init__(self, reference: FusionPlan, *, analytic: bool) -> None:
        self._reference, self._analytic = reference.seconds, analytic
        self._rows, self._guesses, self._logs = list[list[float]](), list[float](), list[float]()
        self._trees: Any = None

    def _guess(self, plan: FusionPlan) -> float:
        return min(math.log(plan.seconds / self._reference), math.log(_SLOWEST)) if self._analytic else 0

    def learn(self, plan: FusionPlan, share: float | None) -> None:
        """None for a plan that did not run."""
        self._rows.append(features(plan, analytic=self._analytic))
        self._guesses.append(self._guess(plan))
        self._logs.append(math.log(share or math.inf))
        self._trees = None

    def predict(self, plans: Sequence[FusionPlan]) -> list[float]:
        guesses = np.array([*map(self._guess, plans)], float)
        if plans and len(self._rows) >= FEWEST_TRIALS:
            import xgboost

            if self._trees is None:
                self._trees = xgboost.train(
                    _SETTINGS, xgboost.DMatrix(self._rows, self._errors(), nthread=1), _ROUNDS
                )
            rows = [features(plan, analytic=self._analytic) for plan in plans]
            guesses += self._trees.inplace_predict(np.array(rows, float))
        return [*map(float, guesses)]

    def _errors(self) -> Any:
        """From random plans nearly all are several times slower than the analytic one, so the median counts."""
        middle = 0 if self._analytic else float(np.median([x for x in self._logs if x < math.inf] or [0]))
        return np.minimum(np.array(self._logs) - middle, math.log(_SLOWEST)) - self._guesses

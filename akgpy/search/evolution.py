"""Proposes the candidates to measure next: mutations of the best so far, ranked by a model."""

import contextlib
import math
import random
from collections.abc import Iterator, Sequence

from akgpy.runtime.database import Trial
from akgpy.search.learned import FEWEST_TRIALS, Model
from akgpy.search.space import Candidate, Space, fingerprint
from akgpy.search.subjects import Site, Trace, kind_of
from akgpy.tiling.limits import DoesNotFitError

_PARENTS = 6  # the best measured traces
_POPULATION, _GENERATIONS = 32, 2
_GENERATIONS_FROM_RANDOM = 4  # it has further to go
_ATTEMPTS = 4  # for each member of the population
_EXPLORING = 0.25  # the share of a batch that is picked without regard to the ranking
_DOUBT = 0.03  # noise on the predicted logarithms, so that ties do not always fall one way
_SECOND_CHANGE = 0.3  # the chance of each further change in one mutation
_SPREADING = 0.15  # from random plans, the chance that a change goes to all draws of its kind
_CROSSING = 0.2  # and that a child has two parents
_WHOLE = 0.25  # and that a size becomes all of its axis, as long runs are seldom drawn
_FORGETTING = 0.15  # the chance that a change hands a draw back to the solver
_REACH = 1.5  # factors of two, over which a size's chance falls to about a third


class Evolution:
    """Without ``analytic``, it starts from random plans, draws everything, and ranks by measurements."""

    def __init__(self, space: Space, seed: str, *, analytic: bool = True) -> None:
        self.space, self.seed, self._analytic = space, seed, analytic
        self.trials: list[Trial] = []
        self._model = Model(space.analytic, analytic=analytic)
        self._seen = {fingerprint(space.analytic)} if analytic else set()
        self._timed: list[tuple[float, Trace]] = [(1, {})] if analytic else []
        if analytic:
            self._model.learn(space.analytic, 1)

    def learn(self, trial: Trial) -> None:
        self.trials.append(trial)
        self._seen.add(fingerprint(plan := self.space.plan(trial.steering)))
        self._model.learn(plan, trial.share)
        if trial.share is not None:
            self._timed.append((trial.share, trial.trace))

    def propose(self, count: int) -> list[Candidate]:
        """They depend only on the seed and on the trials so far. There are fewer if the space runs out."""
        rng = random.Random(f"{self.seed} {len(self.trials)}")
        best = sorted(self._timed, key=lambda own: own[0])[:_PARENTS]
        parents = [x for _, trace in best for x in self._run(trace, rng)]
        if not self._analytic and len(self.trials) < FEWEST_TRIALS:
            parents = []
        scored: dict[str, tuple[float, Candidate]] = {}
        for _ in range(_GENERATIONS if self._analytic else _GENERATIONS_FROM_RANDOM):
            children = self._children(parents, scored, rng) or self._children([], scored, rng)
            for child, score in zip(children, self._model.predict([x.plan for x in children]), strict=True):
                scored[child.fingerprint] = score + rng.gauss(0, _DOUBT), child
            ranked = [child for _, child in sorted(scored.values(), key=lambda own: own[0])]
            parents = [*parents[: _PARENTS // 2], *ranked[: _PARENTS // 2]] if parents else []
        sure = count - int(count * _EXPLORING)
        return ranked[:sure] + rng.sample(ranked[sure:], min(count - sure, len(ranked[sure:])))

    def _children(
        self, parents: Sequence[Candidate], known: dict[str, tuple[float, Candidate]], rng: random.Random
    ) -> list[Candidate]:
        """New ones. Without parents they are random."""
        found: dict[str, Candidate] = {}
        for _ in range(_ATTEMPTS * _POPULATION):
            if parents:
                children = self._run(self._bred(parents, rng), rng)
            else:
                children = self._run({}, rng, at_random=True)
            for child in children:
                if child.fingerprint not in self._seen and child.fingerprint not in known:
                    found.setdefault(child.fingerprint, child)
            if len(found) == _POPULATION:
                break
        return list(found.values())

    def _run(self, trace: Trace, rng: random.Random, *, at_random: bool = False) -> Iterator[Candidate]:
        with contextlib.suppress(DoesNotFitError):
            yield self.space.run(trace, rng if at_random or not self._analytic else None)

    def _bred(self, parents: Sequence[Candidate], rng: random.Random) -> Trace:
        (parent,) = rng.choices(parents, [1 / (1 + rank) for rank in range(len(parents))])
        if self._analytic or rng.random() >= _CROSSING:
            return self._mutated(parent, rng)
        other = rng.choice(parents).trace
        return {**other, **parent.trace} | {name: value for name, value in other.items() if rng.random() < 0.5}

    def _mutated(self, parent: Candidate, rng: random.Random) -> Trace:
        trace, sites = dict(parent.trace), [site for site in parent.sites if site.options and site.weight > 0]
        while sites:
            (site,) = rng.choices(sites, [site.weight for site in sites])
            if self._analytic and site.name in trace and rng.random() < _FORGETTING:
                del trace[site.name]
            else:
                is_whole = not self._analytic and site.now is not None and rng.random() < _WHOLE
                value = site.options[-1] if is_whole else _other(site, trace.get(site.name), rng)
                trace[site.name] = value
                if not self._analytic and rng.random() < _SPREADING:
                    trace |= {
                        x.name: value for x in sites if kind_of(x.name) == kind_of(site.name) and x.takes(value)
                    }
            if rng.random() >= _SECOND_CHANGE:
                break
        return trace


def _other(site: Site, value: object, rng: random.Random) -> object:
    if site.now is None:
        return rng.choice([option for option in site.options if option != value] or site.options)
    now = value if isinstance(value, int) else site.now
    chances = [math.exp(-abs(math.log2(size / now)) / _REACH) * (size != now) + 1e-9 for size in site.options]
    return rng.choices(site.options, chances)[0]

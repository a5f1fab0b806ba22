"""Tunes a graph: shares the budget among its workloads, records each trial, and confirms the winners."""

import contextlib
import importlib.util
import math
import os
import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any, NamedTuple

from akgpy import hwmodels, progress
from akgpy.backends import Compiler, Request
from akgpy.chunks.cluster import worker_bytes
from akgpy.errors import AkgError
from akgpy.fusion.inlining import Given
from akgpy.fusion.plan import plan_fusion
from akgpy.fusion.steering import Steering
from akgpy.fusion.workloads import Use, steered, uses_in
from akgpy.ir.constants import constant_inputs
from akgpy.ir.graph import Graph
from akgpy.report.explanation import closed_graph
from akgpy.rewrite.options import Rewrite, as_mode
from akgpy.runtime.database import Database, Trial, Winner
from akgpy.runtime.program import Program
from akgpy.search.bench import Result, Subject
from akgpy.search.evolution import Evolution
from akgpy.search.measuring import Here, Job, OnWorkers
from akgpy.search.rules import DEFAULT_RULES
from akgpy.search.space import Candidate, Space
from akgpy.search.subjects import Rule, Trace
from akgpy.search.values import Values

_TRIALS = 128  # without a budget
_BATCH = 8
_FINALISTS = 4
_LEAST_GAIN, _LEAST_WON = 0.02, 0.8  # of the time, and of the rounds, to replace the analytic plan

_Hardware = str | os.PathLike[str] | hwmodels.Hardware


@dataclass(frozen=True)
class Outcome:
    """Of one workload. Shares are times over the analytic plan's."""

    workload: str  # its key
    title: str
    weight: float  # its share of the graph's predicted time
    trials: Sequence[Trial]  # all that the database has, in order
    retimed: float | None  # the least share of this search's finalists when they were timed again
    winner: Winner | None  # what ``compile`` will use; None leaves the analytic plan

    @property
    def best_shares(self) -> list[float]:
        """After each trial, as first timed. A single timing may be lucky."""
        best, found = 1.0, []
        for trial in self.trials:
            found.append(best := min(best, trial.share or 1))
        return found


def tune(
    graph: Graph,
    database: str | os.PathLike[str],
    *,
    trials: int | None = None,
    seconds: float | None = None,
    rules: Iterable[Rule] = DEFAULT_RULES,
    seed: int = 0,
    timeout: float = 30,
    analytic: bool = True,
    client: Any = None,
    inputs: Sequence[Any] | None = None,
    hardware: _Hardware = "host",
    threads: int | None = None,
    constants: Iterable[int | str] = (),
    rewrite: Rewrite = "basic",
) -> list[Outcome]:
    """Searches until ``database`` has ``trials`` for the graph, or for ``seconds``.

    The last four options are those of ``compile``, which must be given the same. ``timeout`` is in seconds for
    each candidate. ``client`` is a Dask client whose workers measure. With ``analytic=False`` the search starts
    from random plans and ranks without the analytic model, which is for judging the search. ``inputs`` are
    arguments to measure on, in the place of random ones.
    """
    _check_budget(trials, seconds, seed, timeout)
    if not importlib.util.find_spec("xgboost"):
        raise AkgError("tuning needs XGBoost; install it with pip install 'akgpy[search]'")
    graph, compiler, rules = closed_graph(graph, "tune"), _compiler(hardware, threads, rewrite), _listed(rules)
    if compiler.is_for_gpu:
        raise AkgError(
            f"tune: {compiler.chip.name} is a GPU, and only the host and NPU simulators are measured"
        )
    if client is not None:
        worker_bytes(client)  # refuses what is no client
    deadline, most = time.monotonic() + (seconds or math.inf), trials or (math.inf if seconds else _TRIALS)
    given = Given(constants=constant_inputs(graph, constants))
    plan = plan_fusion(graph, compiler.machine, given, compiler.rewrite)
    uses, values = list(uses_in(plan, given)), Values(graph, plan, inputs)
    with (
        contextlib.closing(Database(database, writes=True)) as records,
        contextlib.closing(Here() if client is None else OnWorkers(client)) as site,
        progress.shown(graph.name),
    ):
        setting = _Setting(compiler, records, site.results, values, rules, seed, timeout, analytic)
        tasks = [_Task(use, weight, setting) for use, weight in _weighted(uses)]
        _search(tasks, most, deadline, seconds)
        return [task.finish() for task in tasks]


def _search(tasks: Sequence["_Task"], most: float, deadline: float, seconds: float | None) -> None:
    """Each batch goes to the workload that has had least for its weight: of the time if that is the budget."""
    left = list(tasks)
    while left and (done := sum(len(task.trials) for task in tasks)) < most and time.monotonic() < deadline:
        task = min(left, key=lambda x: (x.spent if math.isinf(most) else len(x.trials) + _BATCH / 2) / x.weight)
        count = 0
        for count, _ in enumerate(task.batch(int(min(_BATCH - len(task.trials) % _BATCH, most - done))), 1):
            if seconds and math.isinf(most):
                progress.report("tuning", round(seconds - max(0, deadline - time.monotonic())), round(seconds))
            else:
                progress.report("tuning", done + count, int(most))
            if time.monotonic() >= deadline:
                break
        if not count:
            left.remove(task)


def _weighted(uses: Sequence[Use]) -> list[tuple[Use, float]]:
    """Each workload once, the heaviest first."""
    total, found = sum(use.seconds for use in uses), dict[str, tuple[Use, float]]()
    for use in uses:
        first, weight = found.get(use.workload.key, (use, 0))
        found[use.workload.key] = first, weight + use.seconds / total
    return sorted(found.values(), key=lambda own: -own[1])


class _Setting(NamedTuple):
    compiler: Compiler
    records: Database
    measure: Callable[[Sequence[Job]], Iterator[Result]]
    values: Values
    rules: Sequence[Rule]
    seed: int
    timeout: float
    analytic: bool


class _Task:
    def __init__(self, use: Use, weight: float, setting: _Setting) -> None:
        self.use, self.weight, self.spent, self._setting = use, weight, 0.0, setting
        self._key, self._records = setting.compiler.tuning_key(use.workload), setting.records
        self.trials = self._records.trials(self._key)

    @cached_property
    def _evolution(self) -> Evolution:
        setting = self._setting
        space = Space(self.use.workload, setting.compiler.machine, setting.rules)
        return Evolution(space, f"{setting.seed} {self._key.workload}", analytic=setting.analytic)

    @cached_property
    def _subject(self) -> Subject:
        return Subject.of(self.use.workload, self._setting.compiler, self._setting.values.of(self.use))

    def _measured(self, steerings: Iterable[Steering], *, confirming: bool) -> Iterator[Result]:
        jobs = [Job(repr(self._key), self._subject, x, confirming, self._setting.timeout) for x in steerings]
        return self._setting.measure(jobs)

    def _proposed(self) -> list[Candidate]:
        """What is left of the batch at hand. So a search that is resumed goes the same way."""
        evolution = self._evolution
        if len(stored := self._records.trials(self._key)) > len(self.trials):  # another tuner is at work
            self.trials, evolution.seed = stored, secrets.token_hex()
        for known in (len(self.trials) // _BATCH * _BATCH, len(self.trials)):
            for trial in self.trials[len(evolution.trials) : known]:
                evolution.learn(trial)
            done = [trial.trace for trial in self.trials[known:]]
            if (left := [x for x in evolution.propose(_BATCH) if x.trace not in done]) or not done:
                break
        return left

    def batch(self, count: int) -> Iterator[Trial]:
        """Each is in the database before it is given."""
        start = time.monotonic()
        candidates = self._proposed()[:count]
        results = self._measured((x.steering for x in candidates), confirming=False)
        for candidate, result in zip(candidates, results, strict=True):
            trial = Trial(
                candidate.trace, candidate.steering, result.status, result.share, result.seconds, result.note
            )
            self._records.add(self._key, trial)
            self.trials.append(trial)
            self.spent, start = self.spent + time.monotonic() - start, time.monotonic()
            yield trial

    def finish(self) -> Outcome:
        """The best of many timings is partly luck. So finalists are timed again, and must win most rounds.

        An earlier winner must prove itself anew among them.
        """
        timed = sorted((trial for trial in self.trials if trial.share), key=lambda trial: trial.share or 0)
        finalists: list[Trial | Winner] = [*timed[:_FINALISTS]]
        earlier, shares, verdict = self._records.winner(self._key), [], Winner({}, Steering(), 1)
        if earlier and all(x.steering != earlier.steering for x in finalists):
            finalists.append(earlier)
        results = self._measured((x.steering for x in finalists), confirming=True)
        for finalist, result in zip(finalists, results, strict=True):
            if (share := result.share) is not None:
                shares.append(share)
                won = sum(own < 1 for own in result.shares) / len(result.shares)
                if share <= 1 - _LEAST_GAIN and won >= _LEAST_WON and share < verdict.share:
                    verdict = Winner(finalist.trace, finalist.steering, share)
        if earlier or verdict.steering:
            self._records.add(self._key, verdict)
        winner = self._records.winner(self._key)
        return Outcome(
            self._key.workload, self.use.title, self.weight, self.trials, min(shares, default=None), winner
        )


def replay(
    graph: Graph,
    traces: Mapping[str, Trace],
    *,
    rules: Iterable[Rule] = DEFAULT_RULES,
    hardware: _Hardware = "host",
    threads: int | None = None,
    constants: Iterable[int | str] = (),
    rewrite: Rewrite = "basic",
) -> Program:
    """The program that ``rules`` give with these traces, by their workloads' keys. An NPU's is simulated."""
    graph, compiler, rules = (
        closed_graph(graph, "replay"),
        _compiler(hardware, threads, rewrite),
        _listed(rules),
    )
    if not isinstance(traces, Mapping) or not all(isinstance(trace, Mapping) for trace in traces.values()):
        raise AkgError("replay: traces must map the keys of workloads to traces, which are mappings too")
    given, steering = Given(constants=constant_inputs(graph, constants)), Steering()
    plan = plan_fusion(graph, compiler.machine, given, compiler.rewrite)
    uses = [use for use in uses_in(plan, given) if use.workload.key in traces]
    for key in traces.keys() - {use.workload.key for use in uses}:
        raise AkgError(f"replay: {graph.name} has no workload {key!r} with these options")
    for use in uses:
        trace = traces[use.workload.key]
        candidate = Space(use.workload, compiler.machine, rules).run(trace)
        for name in trace.keys() - candidate.trace.keys():
            raise AkgError(f"replay: these rules make no draw {name!r} with the value {trace[name]!r}")
        steering |= use.lifted(candidate.steering)
    request = Request(graph, compiler, given.constants, planned=steered(plan, given, steering))
    return compiler.stages(request).program(dense_only=True)


def _listed(rules: Iterable[Rule]) -> list[Rule]:
    if isinstance(rules, Rule) or not isinstance(rules, Iterable):
        raise AkgError(f"rules must be a list such as [*DEFAULT_RULES, my_rule], not a {type(rules).__name__}")
    return list(rules)


def _compiler(hardware: _Hardware, threads: int | None, rewrite: Rewrite) -> Compiler:
    plain = Compiler(hwmodels.load(hardware), threads, False, as_mode(rewrite))
    return Compiler(plain.chip, threads, plain.machine.is_npu, plain.rewrite)


def _check_budget(trials: object, seconds: object, seed: object, timeout: object) -> None:
    for name, value in (("trials", 1 if trials is None else trials), ("seed", seed)):
        if isinstance(value, bool) or not isinstance(value, Integral) or (name == "trials" and int(value) < 1):
            raise AkgError(f"{name} must be a{' positive' * (name == 'trials')} whole number, not {value!r}")
    for name, value in (("seconds", 1 if seconds is None else seconds), ("timeout", timeout)):
        if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
            raise AkgError(f"{name} must be a positive number, not {value!r}")

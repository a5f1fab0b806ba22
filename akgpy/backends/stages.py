"""The stages that all back ends share, up to the fusion plan. Each is a function of the one before.

Stages are computed on demand: after a hit in the disk cache none runs until someone asks for the
kernels. ``AKGPY_DEBUG=1`` skips the cache and prints every stage.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from akgpy import words
from akgpy.errors import AkgError
from akgpy.fusion.inlining import Given
from akgpy.fusion.layouts import Layout
from akgpy.fusion.plan import FusionPlan, plan_fusion
from akgpy.fusion.saved import plan_dict, with_tiles
from akgpy.fusion.steering import Steering
from akgpy.fusion.workloads import steered, uses_in
from akgpy.ir.graph import Check, Graph
from akgpy.rewrite.options import Search
from akgpy.runtime import cache
from akgpy.runtime.database import Database
from akgpy.runtime.executable import Demand
from akgpy.runtime.profiling import Timed
from akgpy.runtime.program import Program, Simulate

if TYPE_CHECKING:
    from akgpy.backends.compiler import Compiler

_T = TypeVar("_T")
_STALE = "%s has plans for %d kernels of %s, but for other hardware, threads or releases; tune it again"


@dataclass(frozen=True, slots=True)
class Request:
    graph: Graph
    compiler: Compiler
    constants: frozenset[int] = frozenset()
    saved: tuple[Mapping[str, Any], str] | None = None  # a plan, and where it is from
    database: str | os.PathLike[str] | None = None
    planned: FusionPlan | None = None  # by a search, whose many candidates stay out of the cache


class Stages(ABC):
    """TVM is imported inside the methods, since that takes seconds and planning does not need it."""

    has_simulator: ClassVar[bool]

    def __init__(self, request: Request, strides: Mapping[int, tuple[int, ...]]) -> None:
        self.request, self.compiler, self.strides = request, request.compiler, strides
        shown("graph", request.graph)

    @abstractmethod
    def program(self, *, dense_only: bool) -> Program: ...

    @property
    @abstractmethod
    def demand(self) -> Demand: ...

    @property
    def cache_entries(self) -> Sequence[str]:
        return ()

    @property
    def simulate(self) -> Simulate:
        return self.compiler.simulate

    @functools.cached_property
    def _given(self) -> Given:
        return Given({k: Layout(steps) for k, steps in self.strides.items()}, self.request.constants)

    @functools.cached_property
    def _analytic(self) -> FusionPlan:
        return plan_fusion(self.request.graph, self.compiler.machine, self._given, self.compiler.rewrite)

    @functools.cached_property
    def steering(self) -> Steering:
        """What the database has for the graph's workloads."""
        found, stale = Steering(), 0
        if self.request.database is not None:
            with contextlib.closing(Database(self.request.database)) as database:
                for use in uses_in(self._analytic, self._given):
                    if winner := database.winner(key := self.compiler.tuning_key(use.workload)):
                        found |= use.lifted(winner.steering)
                    else:
                        stale += database.has_other_winners(key)
            if stale:
                logging.getLogger("akgpy").warning(_STALE, database.name, stale, self.request.graph.name)
        return found

    @functools.cached_property
    def plan(self) -> FusionPlan:
        request = self.request
        plan = request.planned or self._analytic
        plan = steered(plan, self._given, self.steering) if self.steering else plan
        return shown("fusion plan", with_tiles(plan, *request.saved) if request.saved else plan)

    @property
    def _is_cached(self) -> bool:
        return not debugging() and self.request.planned is None

    @property
    def checks(self) -> tuple[Check, ...]:
        return self.plan.graph.checks

    @functools.cached_property
    def timed(self) -> Timed:
        raise AkgError(
            f"profile: {self.request.graph.name} is not for a CPU, and only a CPU's kernels are timed"
        )

    def key(self, target: str) -> str:
        """No text stands for a user's rule, and a search that runs out of time may end elsewhere next time.

        So the rewritten graph is in the key where there are such rules, or the code must match the plan.
        """
        request, mode, target_machine = self.request, self.compiler.rewrite, self.compiler.machine
        is_unsure = isinstance(mode, Search) and (mode.rules or target_machine.staging or request.saved)
        return cache.key(
            [
                str(request.graph),
                str(self.plan.graph) if is_unsure else repr(mode),
                repr([sorted(self.strides.items()), sorted(request.constants), request.graph.is_checked]),
                words.steady(target_machine),
                repr(request.saved and plan_dict(self.plan)),
                repr(self.steering),
                target,
            ]
        )


def debugging() -> bool:
    return os.environ.get("AKGPY_DEBUG", "0") not in ("", "0")


def shown(title: str, stage: _T) -> _T:
    if debugging():
        print(f"==== {title}\n{stage}", file=sys.stderr)
    return stage

"""Measured tuning, for the last few percent, and as the judge of the analytic solver.

A schedule ``space`` is a few small Python functions, its ``rules``, which draw values from their ``subjects``
and turn them into wishes for a plan. The values drawn are a *trace*. A draw that a trace lacks is left to the
solver, so the empty trace is the analytic plan. ``evolution`` mutates the best traces and ranks them, by the
analytic model and then also by a ``learned`` one. ``measuring`` has a process of its own, the ``bench``, check
and time each candidate in turns with the analytic plan. ``tuning`` shares the budget among a graph's workloads,
and fills the database.
"""

from akgpy.search.rules import DEFAULT_RULES
from akgpy.search.subjects import on_nests, on_producers, on_slices
from akgpy.search.tuning import Outcome, replay, tune

__all__ = ["DEFAULT_RULES", "Outcome", "on_nests", "on_producers", "on_slices", "replay", "tune"]

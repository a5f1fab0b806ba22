"""Passes from a graph to an equal graph that is simpler to compile, or cheaper to run."""

import importlib.util
import time
from collections.abc import Callable, Sequence

from akgpy.errors import AkgError
from akgpy.ir.graph import Graph
from akgpy.rewrite.chains import reorder_chains
from akgpy.rewrite.checks import add_checks
from akgpy.rewrite.cleanup import clean_up
from akgpy.rewrite.complex_pairs import split_complex
from akgpy.rewrite.derivation import derive
from akgpy.rewrite.distances import expand_distances
from akgpy.rewrite.graphs import choose_graph_forms, sort_edges
from akgpy.rewrite.halves import widen_halves
from akgpy.rewrite.options import Mode, Search
from akgpy.rewrite.pricing import Predict, Pricer
from akgpy.rewrite.records import Finding
from akgpy.rewrite.softmax import use_softmax_ranges
from akgpy.rewrite.unrolling import unroll_windows
from akgpy.tiling.machine import Machine

_Rewritten = tuple[Graph, Sequence[Finding]]
_BASIC: tuple[Callable[[Graph, Pricer], _Rewritten], ...] = (reorder_chains, expand_distances)


def prepare(
    graph: Graph, constants: frozenset[int], machine: Machine, mode: Mode, predict: Predict
) -> _Rewritten:
    """``graph`` in real numbers of at least 32 bits, with its subscripts checked, and in its cheapest form.

    Subscripts are checked as the user wrote them, whatever becomes of their readers.
    """
    factor_dtypes = machine.staging.matrix_dtypes if machine.staging else ()
    graph = clean_up(add_checks(widen_halves(split_complex(graph), factor_dtypes)))
    pricer = Pricer(
        machine, lambda part, fixed: predict(_finished(part), fixed), [graph.inputs[k] for k in constants]
    )
    findings: list[Finding] = []
    has_graph_rules = not isinstance(mode, Search) or "graphs" not in mode.without
    for rewrite in (sort_edges, choose_graph_forms) * has_graph_rules + _BASIC if mode != "none" else ():
        graph, found = rewrite(graph, pricer)
        findings += found
    if isinstance(mode, Search):
        graph, found = _searched(graph, pricer, mode)
        findings += found
    return _finished(clean_up(graph) if findings else graph), findings


def _searched(graph: Graph, pricer: Pricer, search: Search) -> _Rewritten:
    """Each search gets an equal share of the time that is left. Deadlines are on ``time.monotonic``."""
    if not all(map(importlib.util.find_spec, ("egglog", "scipy"))):
        raise AkgError("rewrite='search' needs egglog and SciPy; install them with pip install 'akgpy[search]'")
    from akgpy.rewrite.saturation import saturate

    searches: list[Callable[[Graph, Pricer, Search, float], _Rewritten]] = [saturate, derive]
    end, findings = time.monotonic() + search.seconds, list[Finding]()
    for done, run in enumerate(searches):
        now = time.monotonic()
        graph, found = run(graph, pricer, search, now + (end - now) / (len(searches) - done))
        findings += found
    return graph, findings


def _finished(graph: Graph) -> Graph:
    return unroll_windows(use_softmax_ranges(graph))

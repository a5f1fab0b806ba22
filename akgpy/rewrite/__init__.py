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
from akgpy.rewrite.ranks import narrow_sorts
from akgpy.rewrite.records import Finding
from akgpy.rewrite.repeating import repeat_for_gathers
from akgpy.rewrite.selecting import spell_out_sorts
from akgpy.rewrite.softmax import use_softmax_ranges
from akgpy.rewrite.symmetry import halve_symmetric_products
from akgpy.rewrite.unrolling import unroll_windows
from akgpy.tiling.machine import Machine

_Rewritten = tuple[Graph, Sequence[Finding]]


def prepare(
    graph: Graph, constants: frozenset[int], machine: Machine, mode: Mode, predict: Predict
) -> _Rewritten:
    """``graph`` in real numbers of at least 32 bits, with its subscripts checked, and in its cheapest form."""
    graph, pricer, findings = _in_order(graph, constants, machine, mode, predict)
    graph = spell_out_sorts(graph, by_runs=not machine.is_npu)
    for rewrite in (expand_distances, halve_symmetric_products) if mode != "none" else ():
        graph, derivations = rewrite(graph, pricer)
        findings += derivations
    if isinstance(mode, Search):
        graph, found = _searched(graph, pricer, mode)
        findings += found
    return _finished(clean_up(graph) if findings else graph), findings


def prepare_for_chunks(graph: Graph, machine: Machine, mode: Mode, predict: Predict) -> Graph:
    """As far as ``prepare`` decides which tensors there are. The rest is better done in each chunk."""
    graph, pricer, _ = _in_order(graph, frozenset(), machine, mode, predict)
    return clean_up(_searched(graph, pricer, mode)[0] if isinstance(mode, Search) else graph)


def _in_order(
    graph: Graph, constants: frozenset[int], machine: Machine, mode: Mode, predict: Predict
) -> tuple[Graph, Pricer, list[Finding]]:
    """Subscripts are checked as the user wrote them, whatever becomes of their readers."""
    factor_dtypes = machine.staging.matrix_dtypes if machine.staging else ()
    graph = clean_up(add_checks(widen_halves(split_complex(graph), factor_dtypes)))
    graph = repeat_for_gathers(narrow_sorts(graph))

    def priced(part: Graph, fixed: frozenset[int]) -> float:
        return predict(_finished(spell_out_sorts(part, by_runs=not machine.is_npu)), fixed)

    pricer, findings = Pricer(machine, priced, [graph.inputs[k] for k in constants]), list[Finding]()
    has_graph_rules = not isinstance(mode, Search) or "graphs" not in mode.without
    passes: list[Callable[[Graph, Pricer], _Rewritten]] = [sort_edges, choose_graph_forms] * has_graph_rules
    for rewrite in (*passes, reorder_chains) if mode != "none" else ():
        graph, found = rewrite(graph, pricer)
        findings += found
    return graph, pricer, findings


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

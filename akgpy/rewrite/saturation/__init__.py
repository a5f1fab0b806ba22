"""Equality saturation.

``egraph`` holds many equal forms of a graph at once, and in ``matching`` egglog finds patterns among them.
``growth`` applies the laws in ``algebra``, ``movement`` and ``siblings``. ``costs`` prices each node, and
``extraction`` chooses nodes, greedily and by integer programs (``refining``). ``changes`` keeps the parts that
the fusion pass confirms. While that gains something, the result starts a new and smaller e-graph.
"""

import time
from collections import Counter
from collections.abc import Mapping

from akgpy.ir.graph import Graph
from akgpy.rewrite.cleanup import clean_up
from akgpy.rewrite.graphs.laws import LAWS as GRAPH_LAWS
from akgpy.rewrite.mapping import replaced, results_of
from akgpy.rewrite.options import Search
from akgpy.rewrite.pricing import Pricer
from akgpy.rewrite.records import Effort, Finding
from akgpy.rewrite.saturation import algebra, movement
from akgpy.rewrite.saturation.changes import Change, Judge, derivation
from akgpy.rewrite.saturation.costs import node_costs
from akgpy.rewrite.saturation.egraph import EGraph, Node
from akgpy.rewrite.saturation.extraction import Extractor, Option, cost_of
from akgpy.rewrite.saturation.growth import Growth
from akgpy.rewrite.saturation.refining import refined
from akgpy.words import counted, duration

LAWS = (*algebra.LAWS, *movement.LAWS, *GRAPH_LAWS)
_MOST_EGRAPHS, _MOST_SOLVING_SECONDS = 4, 3
# The shares of the time that is left by which growing, pricing nodes and the integer program must end.
_GROWING, _PRICING, _SOLVING = 0.3, 0.55, 0.75


def saturate(graph: Graph, pricer: Pricer, search: Search, deadline: float) -> tuple[Graph, list[Finding]]:
    laws = [*(law for law in LAWS if law.family not in search.without), *search.rules]
    findings: list[Finding] = []
    for _ in range(_MOST_EGRAPHS):
        start = time.monotonic()
        if start >= deadline:
            return graph, [*findings, Effort("e-graph", 0, 0, "seconds")]
        growing, pricing, solving = (start + x * (deadline - start) for x in (_GROWING, _PRICING, _SOLVING))
        growth = Growth(graph, pricer, laws, search)
        limit, egraph = growth.run(growing), growth.egraph
        changes, remark = list[Change](), ""
        if _offers_a_choice(egraph):
            costs = node_costs(egraph, pricing)
            limit = "seconds" if time.monotonic() > pricing else limit
            changes, remark = _extracted(graph, egraph, costs, solving, deadline) if costs else ([], "")
        limit = "seconds" if time.monotonic() > deadline else limit
        findings.append(Effort("e-graph", len(egraph.nodes), growth.rounds, limit, remark))
        if not changes:
            break
        findings += (derivation(egraph, change) for change in changes)
        graph = clean_up(replaced(graph, {old: new for x in changes for old, new in x.substitutes.items()}))
    return graph, findings


def _offers_a_choice(egraph: EGraph) -> bool:
    is_merged = any(egraph.leader(node.home) != node.home for node in egraph.nodes)
    return is_merged or egraph.nodes[-1].source is not None


def _extracted(
    graph: Graph, egraph: EGraph, costs: Mapping[Node, float], solving: float, deadline: float
) -> tuple[list[Change], str]:
    """The changes of the better extraction, and how the two compare."""
    options: dict[int, list[Option]] = {}
    for node, cost in costs.items():
        option = Option(node.number, frozenset(map(egraph.leader, node.operands)), cost)
        options.setdefault(egraph.leader(node.home), []).append(option)
    roots = dict.fromkeys(egraph.leader(egraph.written[tensor].home) for tensor in results_of(graph))
    uses = Counter(egraph.leader(x) for node in egraph.written.values() for x in node.operands)
    greedy, judge = Extractor(options, roots).greedy(uses), Judge(graph, egraph, costs)
    optimal, is_proved = refined(options, roots, greedy, min(solving, time.monotonic() + _MOST_SOLVING_SECONDS))
    choices = {"greedy extraction": greedy, "the ILP" if is_proved else "the unfinished ILP": optimal}
    ordered = sorted(choices, key=lambda name: cost_of(choices[name]))
    kept = {name: judge.paying(choices[name], deadline) for name in ordered}
    gains = {name: sum(change.before - change.after for change in kept[name]) for name in choices}
    compared = " and ".join(f"{name} gains {duration(gain)}" for name, gain in gains.items())
    return kept[max(ordered, key=gains.__getitem__)], f"{counted(len(options), 'tensor')}; {compared}"

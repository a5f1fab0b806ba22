"""Rewrites of gathers, scatters and loops over edges, as graph networks have them.

``aggregations`` reads a loop over a node's edges and a scatter into nodes as one thing, and ``rules`` has what
holds for it. The e-graph gets those rules as ``laws``, and ``choosing`` applies them one by one in the basic
mode. ``sorting`` turns scatters along constant edges into loops.
"""

from akgpy.rewrite.graphs.choosing import choose_graph_forms
from akgpy.rewrite.graphs.sorting import sort_edges

__all__ = ["choose_graph_forms", "sort_edges"]

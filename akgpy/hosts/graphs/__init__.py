"""Fusion for another compiler's graph, in terms of its own nodes.

``nodes`` reads the graph, ``regions`` turns what lies between its opaque nodes into graphs of tensor
expressions, and ``planning`` translates their fusion plans back into the ``steps`` that the caller gets.
"""

from akgpy.hosts.graphs.planning import plan_nodes
from akgpy.hosts.graphs.steps import Decision, Loops, NodePlan, Region, Step

__all__ = ["Decision", "Loops", "NodePlan", "Region", "Step", "plan_nodes"]

"""Graphs as bytes, for the workers of one cluster. It is no format to store."""

import pickle

from akgpy.ir import walk
from akgpy.ir.graph import Graph


def dumps(graph: Graph) -> bytes:
    """Each node goes ahead of those that refer to it, so pickle never recurses far."""
    ahead = [x for tensor in graph.tensors for x in (*walk.nodes(tensor.expressions), tensor)]
    return pickle.dumps((ahead, graph))


def loads(content: bytes) -> Graph:
    graph: Graph = pickle.loads(content)[1]
    return graph

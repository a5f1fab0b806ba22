"""PyTorch's ATen operators, as AOTAutograd leaves them in a functional FX graph.

``rules`` is the table from operators onto ``akgpy.ops``, and the other files fill it. ``decompositions``
has PyTorch spell out what the table lacks. ``lowering`` runs the rules over nodes, for values of ``symbols``.
"""

from akgpy.frontends.aten import (
    attention,
    creation,
    embeddings,
    indexing,
    layers,
    norms,
    ordering,
    pointwise,
    randomness,
    reductions,
    shapes,
    windows,
)
from akgpy.frontends.aten.decompositions import decompositions
from akgpy.frontends.aten.lowering import Lowering, obstacle

__all__ = [
    "Lowering",
    "attention",
    "creation",
    "decompositions",
    "embeddings",
    "indexing",
    "layers",
    "norms",
    "obstacle",
    "ordering",
    "pointwise",
    "randomness",
    "reductions",
    "shapes",
    "windows",
]

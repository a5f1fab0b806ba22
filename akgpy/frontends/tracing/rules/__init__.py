"""What NumPy's functions mean on traced arrays. Importing a module here registers its rules."""

from akgpy.frontends.tracing.rules import (
    choices,
    creation,
    indexing,
    ordering,
    products,
    python,
    randomness,
    reductions,
    searching,
    shapes,
    special,
    ufuncs,
)

__all__ = [
    "choices",
    "creation",
    "indexing",
    "ordering",
    "products",
    "python",
    "randomness",
    "reductions",
    "searching",
    "shapes",
    "special",
    "ufuncs",
]

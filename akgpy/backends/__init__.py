"""The way from a graph to code. ``stages`` has what all back ends share, and each adds the rest in its file."""

from akgpy.backends.compiler import Compiler, backend_for
from akgpy.backends.stages import Request

__all__ = ["Compiler", "Request", "backend_for"]

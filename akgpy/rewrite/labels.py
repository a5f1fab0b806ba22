"""The labels by which patterns find tensors. They follow from a definition, never from an operator's name."""

from akgpy.ir import walk
from akgpy.ir.expr import Apply, Guard, Loop, Read
from akgpy.ir.graph import Compute, Scatter, Tensor
from akgpy.rewrite.products import factors_of, is_ring


def forms(tensor: Tensor) -> list[str]:
    """A *product* is a sum, a multiplication or both. A *view* picks elements, and a *map* computes them."""
    how = tensor.definition
    if not isinstance(how, Compute):
        return ["scatter"] * isinstance(how, Scatter)
    value = how.values[0]
    primitive = value.primitive if isinstance(value, Apply) else None
    is_loop = any(isinstance(node, Loop) for node in walk.nodes(how.values))
    is_product = bool(how.reducer) or len(factors_of(value)) > 1 or primitive == "div"
    holds = {
        "product": is_ring(tensor) and is_product and not is_loop,
        "addition": is_ring(tensor) and not how.reducer and primitive in ("add", "sub") and not is_loop,
        "view": not how.reducer and isinstance(value, Read),
        "concat": not how.reducer and isinstance(value, Guard),
        "map": not how.reducer and not isinstance(value, Read | Guard) and not is_loop,
        "loop": is_loop,
    }
    return [label for label, does in holds.items() if does]


def signature(tensor: Tensor) -> str:
    """What an operator computes, whatever its shapes. Users' rules match by this."""
    primitives = sorted({node.primitive for node in walk.nodes(tensor.expressions) if isinstance(node, Apply)})
    return f"{getattr(tensor.definition, 'reducer', None)} of {primitives}"

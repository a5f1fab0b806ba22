"""The IR as text. A graph's text holds all that decides its results, so it also keys the cache."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence

from akgpy.ir import expr, walk
from akgpy.ir.affine import Atom, Loaded, Quotient, Symbol
from akgpy.ir.expr import Apply, Bitcast, Cast, Const, Expr, Guard, Position, Read, Select, Variable
from akgpy.ir.graph import Compute, Data, Graph, Scatter, Tensor
from akgpy.ir.statements import Statement

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_LONGEST_UNNAMED = 60


def expressions_text(roots: Sequence[Expr], name: Callable[[Tensor], str]) -> tuple[list[str], str]:
    """The text of each root, and a ``where`` clause for the shared and the long parts."""
    order = walk.nodes(roots)
    uses = Counter(operand for node in order for operand in node.operands)
    texts: dict[Expr, str] = {}
    named: list[str] = []

    def atom_text(atom: Atom) -> str:
        if isinstance(atom, Loaded):
            kind = ("wrapped" if atom.wraps else "loaded") + "_unchecked" * (not atom.checked)
            return f"{kind}({texts[atom.value]}, {atom.extent!r})"
        if isinstance(atom, Quotient):
            return f"(({atom.numerator.text(atom_text)}) // {atom.divisor})"
        return f"{atom}:{atom.extent}" if isinstance(atom, Symbol) else str(atom)

    for node in order:
        text = _node_text(node, [texts[x] for x in node.args], [a.text(atom_text) for a in node.affines], name)
        if node.operands and uses[node] and (uses[node] > 1 or len(text) > _LONGEST_UNNAMED):
            named.append(f"v{len(named)} = {text}")
            text = f"v{len(named) - 1}"
        texts[node] = text
    return [texts[root] for root in roots], f" where {'; '.join(named)}" if named else ""


def _node_text(node: Expr, args: list[str], affines: list[str], name: Callable[[Tensor], str]) -> str:
    match node:
        case Const():
            value = node.value.item()
            return (
                f"{node.dtype}({value!r})"
                if value == value
                else f"{node.dtype}(nan:{node.value.tobytes().hex()})"
            )
        case Variable():
            return node.name
        case Read():
            return f"{name(node.tensor)}[{', '.join(affines)}]"
        case Position():
            return f"int64({affines[0]})"
        case Apply() if node.primitive in _INFIX:
            return f"({args[0]} {_INFIX[node.primitive]} {args[1]})"
        case Apply():
            return f"{node.primitive}({', '.join(args)})"
        case Cast():
            return f"{node.dtype}({args[0]})"
        case Bitcast():
            return f"bits_as_{node.dtype}({args[0]})"
        case Select():
            return f"select({', '.join(args)})"
        case expr.LoopCounter():
            return f"counter{node.level}({', '.join(args)}, {node.extent!r}, about {node.trips!r})"
        case expr.Loop():
            return f"({node.primitive} over {args[0]} of {args[1]})"
        case Guard():
            return f"({args[0]} if {' and '.join(f'{a} >= 0' for a in affines)} else {args[1]})"
    raise TypeError(type(node))


def expression_text(root: Expr) -> str:
    (text,), clause = expressions_text([root], repr)
    return text + clause


def definition_text(tensor: Tensor, name: Callable[[Tensor], str]) -> str:
    texts, clause = expressions_text(tensor.expressions, name)
    match tensor.definition:
        case Compute(reducer=None):
            return texts[0] + clause
        case Compute(reduced=axes, reducer=reducer):
            ranges = ", ".join(f"{axis} < {axis.extent!r}" for axis in axes)
            return f"{reducer} over {ranges} of {', '.join(texts)}{clause}"
        case Scatter(base=base, axes=axes, combiner=combiner):
            ranges = ", ".join(f"{axis} < {axis.extent!r}" for axis in axes)
            change = f"[{', '.join(texts[1:])}] {combiner or ''}= {texts[0]}"
            return f"{name(base)} with {change} for {ranges}{clause}"
        case Data(array=array):
            return f"data {hashlib.sha256(array.tobytes()).hexdigest()[:32]}"
    return "input"


def graph_text(graph: Graph) -> str:
    names = {tensor: f"t{number}" for number, tensor in enumerate(graph.tensors)}
    lines = [
        f"{names[t]}: {t.dtype}{list(t.shape)} = {definition_text(t, names.__getitem__)}" for t in graph.tensors
    ]
    lines += [f"{names[target]} <- {names[value]}" for target, value in graph.updates]
    lines.append("return " + ", ".join(names[tensor] for tensor in graph.outputs))
    return "\n".join(lines)


def statement_text(statement: Statement, name: Callable[[Tensor], str]) -> str:
    texts, clause = expressions_text((expr.position(statement.address), *statement.values), name)
    target = f"{name(statement.target)}[{texts[0] if statement.scatters else statement.address}]"
    over = (
        f"{statement.reducer} over {', '.join(map(str, sorted(statement.reduced)))} of "
        if statement.reducer
        else ""
    )
    return f"{target} {statement.combiner or ''}= {over}{', '.join(texts[1:])}{clause}"

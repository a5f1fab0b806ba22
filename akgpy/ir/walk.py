"""Traversing and rebuilding expressions. Nothing here recurses, so depth is no limit."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from akgpy.ir import expr
from akgpy.ir.affine import Affine, Iter, Loaded, affine
from akgpy.ir.expr import Apply, Bitcast, Cast, Expr, Guard, Position, Read, Select
from akgpy.ir.primitives import PRIMITIVES

if TYPE_CHECKING:
    from akgpy.ir.graph import Tensor

_T = TypeVar("_T", bound=Hashable)
_SUBSCRIPT_WORK = 5  # of wrapping, clamping and scaling a loaded subscript

#: Given a node with its new args and affine expressions, the node to put there, or None for the usual.
Rule = Callable[[Expr, tuple[Expr, ...], tuple[Affine, ...]], Expr | None]


def postorder(roots: Iterable[_T], children: Callable[[_T], Iterable[_T]]) -> list[_T]:
    """Every node that the roots reach, once, with children before their parents."""
    order: list[_T] = []
    seen: set[_T] = set()
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        stack = [(root, iter(children(root)))]
        while stack:
            node, pending = stack[-1]
            for child in pending:
                if child not in seen:
                    seen.add(child)
                    stack.append((child, iter(children(child))))
                    break
            else:
                order.append(node)
                stack.pop()
    return order


def nodes(roots: Iterable[Expr]) -> list[Expr]:
    """``postorder`` over operands, written out since every pass spends its time here."""
    seen: dict[Expr, None] = {}
    stack, pending = [], iter(roots)
    while True:
        for node in pending:
            if node not in seen:
                if node.operands:
                    stack.append((node, pending))
                    pending = iter(node.operands)
                    break
                seen[node] = None
        else:
            if not stack:
                return list(seen)
            node, pending = stack.pop()
            seen[node] = None


def reads(roots: Iterable[Expr]) -> list[Read]:
    return [node for node in nodes(roots) if isinstance(node, Read)]


def rebuild(node: Expr, args: tuple[Expr, ...], affines: tuple[Affine, ...]) -> Expr:
    """A node like ``node`` with other children."""
    if args == node.args and affines == node.affines:
        return node
    match node:
        case Apply():
            return expr.reapply(node, args)
        case Read():
            return expr.read(node.tensor, affines)
        case Cast():
            return expr.cast(args[0], node.dtype)
        case Bitcast():
            return expr.bitcast(args[0], node.dtype)
        case Select():
            return expr.where(*args, rare=node.rare)
        case Guard():
            return expr.guard(affines, *args)
        case Position():
            return expr.position(affines[0])
    return node


def transform(
    roots: Sequence[Expr], rule: Rule | None = None, iters: Mapping[Iter, Affine] | None = None
) -> tuple[Expr, ...]:
    """Rebuild expressions from the leaves up, replacing ``iters`` and asking ``rule`` at each node."""
    new: dict[Expr, Expr] = {}

    def reload(atom: Loaded) -> Affine:
        return affine(replace(atom, value=new[atom.value]))

    for node in nodes(roots):
        args = tuple([new[arg] for arg in node.args])
        affines = node.affines
        if affines and (iters or len(node.operands) > len(args)):
            affines = tuple([a.replace(iters or {}, reload) for a in affines])
        chosen = rule(node, args, affines) if rule else None
        new[node] = rebuild(node, args, affines) if chosen is None else chosen
    return tuple(new[root] for root in roots)


def substitute(roots: Sequence[Expr], iters: Mapping[Iter, Affine]) -> tuple[Expr, ...]:
    """Put affine expressions in the place of iterators."""
    changed = {
        axis: value
        for axis, value in iters.items()
        if value.constant or value.terms != (((axis, 1),) if axis.extent != 1 else ())
    }
    return transform(roots, iters=changed) if changed else tuple(roots)


def exchange(roots: Sequence[Expr], replacements: Mapping[Expr, Expr]) -> tuple[Expr, ...]:
    """Put expressions in the place of others."""
    return transform(roots, lambda node, *_: replacements.get(node)) if replacements else tuple(roots)


def rename(roots: Sequence[Expr], new: Mapping["Tensor", "Tensor"]) -> tuple[Expr, ...]:
    """Read other tensors."""
    return transform(
        roots, lambda node, _, at: expr.read(new[node.tensor], at) if isinstance(node, Read) else None
    )


def has_loaded_subscript(roots: Iterable[Expr]) -> bool:
    return any(len(node.operands) > len(node.args) for node in nodes(roots))


def checked_subscripts(node: Expr) -> list[Loaded]:
    """The node's own loaded subscripts that must be tested when the program runs."""
    return [a for index in node.affines for a in index.atoms() if isinstance(a, Loaded) and a.checked]


def unguarded_nodes(roots: Iterable[Expr]) -> list[Expr]:
    """The nodes that are evaluated at every point, and so may be evaluated elsewhere or earlier."""
    return postorder(roots, lambda node: node.operands[2:] if isinstance(node, Guard) else node.operands)


def guarded_nodes(roots: Iterable[Expr]) -> list[tuple[Expr, tuple[tuple[Guard, bool], ...]]]:
    """Each node with the guards around it, and for each guard whether the node is on its inside."""
    Path = tuple[Expr, tuple[tuple[Guard, bool], ...]]  # noqa: N806

    def children(item: Path) -> list[Path]:
        node, path = item
        if isinstance(node, Guard):
            inside, outside, *loads = node.operands
            sides = [(inside, (*path, (node, True))), (outside, (*path, (node, False)))]
            return sides + [(load, path) for load in loads]
        return [(operand, path) for operand in node.operands]

    start: list[Path] = [(root, ()) for root in roots]
    return postorder(start, children)


def node_work(node: Expr) -> float:
    """Roughly the vector instructions that one node costs, loads aside."""
    if isinstance(node, Apply):
        return PRIMITIVES[node.primitive].work
    if isinstance(node, Read):
        return _SUBSCRIPT_WORK * len(node.operands)
    return 1 if isinstance(node, Cast | Select | Guard | Position) else 0


def work(roots: Iterable[Expr]) -> float:
    return sum(node_work(node) for node in nodes(roots))

"""Traversing and rebuilding expressions. Nothing here recurses, so depth is no limit."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from akgpy.ir import dtypes, expr
from akgpy.ir.affine import Affine, Iter, Loaded, affine
from akgpy.ir.expr import Apply, Bitcast, Cast, Expr, Guard, Loop, LoopCounter, Position, Read, Select
from akgpy.ir.primitives import PRIMITIVES

if TYPE_CHECKING:
    from akgpy.ir.graph import Tensor

_T = TypeVar("_T", bound=Hashable)
_SUBSCRIPT_WORK = 5  # of wrapping, clamping and scaling a loaded subscript

#: The guards and loops around a node, outermost first. Under a guard, whether the node is on its inside.
Path = tuple[tuple[Guard | Loop, bool], ...]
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
        case LoopCounter():
            return expr.loop_counter(args[0], args[1], node.extent, node.level, node.trips)
        case Loop():
            assert isinstance(args[0], LoopCounter)
            return expr.folded(node.primitive, args[0], args[1])
    return node


def transform(
    roots: Sequence[Expr], rule: Rule | None = None, iters: Mapping[Iter, Affine] | None = None
) -> tuple[Expr, ...]:
    """Rebuild expressions from the leaves up, replacing ``iters`` and asking ``rule`` at each node."""
    new: dict[Expr, Expr] = {}

    def reload(atom: Loaded) -> Affine:
        return affine(replace(atom, value=new[atom.value]))

    if iters:
        roots = _clear_of(roots, iters.values())
    for node in nodes(roots):
        args = tuple([new[arg] for arg in node.args])
        affines = node.affines
        if affines and (iters or len(node.operands) > len(args)):
            affines = tuple([a.replace(iters or {}, reload) for a in affines])
        chosen = rule(node, args, affines) if rule else None
        new[node] = rebuild(node, args, affines) if chosen is None else chosen
    return tuple(new[root] for root in roots)


def _clear_of(roots: Sequence[Expr], subscripts: Iterable[Affine]) -> Sequence[Expr]:
    """The same values, with loops that do not take the counters in ``subscripts`` for their own."""
    outer = [
        counter
        for index in subscripts
        for atom, _ in index.terms
        if not isinstance(atom, Iter)
        for counter in expr.position(affine(atom)).counters
    ]
    if not outer or not (inner := [node for node in nodes(roots) if isinstance(node, LoopCounter)]):
        return roots
    shift = 1 + max(counter.level for counter in (*outer, *inner))

    def moved(node: Expr, args: tuple[Expr, ...], _: tuple[Affine, ...]) -> Expr | None:
        if not isinstance(node, Loop):
            return None
        old = node.counter
        new = expr.loop_counter(args[0].args[0], args[0].args[1], old.extent, old.level + shift, old.trips)
        return expr.folded(node.primitive, new, *exchange(args[1:], {args[0]: new}))

    return transform(roots, moved)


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


def has_loop(roots: Iterable[Expr]) -> bool:
    return any(isinstance(node, Loop) for node in nodes(roots))


def has_ragged_loop(nodes: Iterable[Expr]) -> bool:
    """Whether one of the nodes is the counter of a loop whose bounds differ from point to point."""
    return any(isinstance(node, LoopCounter) and node.iters for node in nodes)


def is_gathered(node: Expr) -> bool:
    """Whether it is a read in a loop, whose address is computed from other reads there."""
    return isinstance(node, Read) and any(x.counters and not isinstance(x, LoopCounter) for x in node.operands)


def checked_subscripts(node: Expr) -> list[Loaded]:
    """The node's own loaded subscripts that must be tested when the program runs."""
    return [a for index in node.affines for a in index.atoms() if isinstance(a, Loaded) and a.checked]


def unguarded_nodes(roots: Iterable[Expr]) -> list[Expr]:
    """The nodes that are evaluated at every point, and so may be evaluated elsewhere or earlier."""
    found = postorder(roots, lambda node: node.operands[2:] if isinstance(node, Guard) else node.operands)
    return [node for node in found if not node.counters]


def switch_of(roots: Iterable[Expr]) -> Expr | None:
    """The first condition that is seldom true, and is the same at all points. Code for a tile tests it once."""
    choices = (node for node in unguarded_nodes(roots) if isinstance(node, Select) and node.rare and node.iters)
    return next((node.args[0] for node in choices if not node.args[0].iters), None)


def switched(roots: Sequence[Expr], condition: Expr, *, holds: bool) -> tuple[Expr, ...]:
    return exchange(roots, {condition: expr.const(holds, condition.dtype)})


def always_needed(node: Expr) -> Sequence[Expr]:
    """What code computes ahead of a node: not the sides of its branches, nor what changes in its loop."""
    if isinstance(node, Guard):
        return node.operands[2:]
    if isinstance(node, LoopCounter):
        return ()
    if isinstance(node, Loop):
        return [*node.counter.args, *(x for x in term_nodes(node) if node.counter not in x.counters)]
    return node.args[::2] if isinstance(node, Select) and node.rare else node.operands


def term_nodes(loop: Loop) -> list[Expr]:
    """What each trip computes, and the largest parts of the term that are the same in all."""
    return postorder([loop.term], lambda node: always_needed(node) if loop.counter in node.counters else ())


def guarded_nodes(roots: Iterable[Expr]) -> list[tuple[Expr, Path]]:
    """Each node, once for each path that leads to it."""

    def children(item: tuple[Expr, Path]) -> list[tuple[Expr, Path]]:
        node, path = item
        if isinstance(node, Loop):
            return [(node.counter, path), (node.term, (*path, (node, True)))]
        if isinstance(node, LoopCounter) and any(around.args[0] is node for around, _ in path):
            return []  # its bounds are evaluated outside its loop
        if isinstance(node, Guard):
            inside, outside, *loads = node.operands
            sides = [(inside, (*path, (node, True))), (outside, (*path, (node, False)))]
            return sides + [(load, path) for load in loads]
        return [(operand, path) for operand in node.operands]

    start: list[tuple[Expr, Path]] = [(root, ()) for root in roots]
    return postorder(start, children)


def guards_on(path: Path) -> list[tuple[Guard, bool]]:
    return [(around, inside) for around, inside in path if isinstance(around, Guard)]


def largest_along(path: Path, value: Expr) -> Expr:
    """The largest that an integer is at the end of a path, or the lowest number if that is not reached."""
    lowest = expr.const(dtypes.extremes(value.dtype)[0], value.dtype)
    for around, inside in reversed(path):
        if isinstance(around, Loop):
            value = expr.folded("max", around.counter, value)
        else:
            value = expr.guard(around.affines, *((value, lowest) if inside else (lowest, value)))
    return value


def trips(node: Expr) -> float:
    """How often a node is expected to be evaluated at one point."""
    return math.prod(sorted(counter.trips for counter in node.counters)) if node.counters else 1


def node_work(node: Expr) -> float:
    """Roughly the vector instructions that one node costs at a point, loads aside."""
    if isinstance(node, Loop):
        return trips(node.counter)
    return single_work(node) * trips(node) if node.counters else single_work(node)


def single_work(node: Expr) -> float:
    """Of one evaluation, or of one term of a loop."""
    if isinstance(node, Apply):
        return PRIMITIVES[node.primitive].work
    if isinstance(node, Read):
        return _SUBSCRIPT_WORK * sum(not isinstance(x, LoopCounter) for x in node.operands)
    return 1 if isinstance(node, Cast | Select | Guard | Position | Loop) else 0


def work(roots: Iterable[Expr]) -> float:
    return sum(node_work(node) for node in nodes(roots))

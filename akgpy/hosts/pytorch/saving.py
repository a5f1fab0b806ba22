"""What a forward graph saves for its backward graph, and what that computes again."""

import operator
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx.experimental.symbolic_shapes import optimization_hint
from torch.utils.checkpoint import CheckpointPolicy

from akgpy.hosts.pytorch.stages import Node, is_update

aten = torch.ops.aten

_GATHERS = (aten.index_select.default, aten.gather.default, aten.index.Tensor)
_SCATTERS = (aten.scatter_add.default, aten.scatter_reduce.two, aten.index_add.default, aten.index_put.default)
_COMPARISONS = (aten.eq.Tensor, aten.ne.Tensor, aten.lt.Tensor, aten.le.Tensor, aten.gt.Tensor, aten.ge.Tensor)
_LIMIT_SHARE = 8  # no tensor is saved that takes more than one part in so many of the memory limit
_LEAST_BLOWN_UP, _BLOW_UP = 1 << 26, 64  # nor one of more bytes, and of more times all arguments


def partition(limit: int | None, joint: Any, *arguments: Any, **options: Any) -> Any:
    _read_copies_of_what_is_written(joint)
    nodes = list(joint.graph.nodes)
    given = sum(_bytes(node) for node in nodes if node.op == "placeholder")
    most = max(_LEAST_BLOWN_UP, _BLOW_UP * given)
    large = _too_large(nodes, most if limit is None else min(most, limit // _LIMIT_SHARE))
    for node in (*_repeating_rows(nodes), *large, *_compared_with(large, nodes)):
        if _can_repeat(node):
            node.meta.setdefault("recompute", CheckpointPolicy.PREFER_RECOMPUTE)
    return min_cut_rematerialization_partition(joint, *arguments, **options)


def _read_copies_of_what_is_written(joint: Any) -> None:
    """A view of such an input would have its new values by the time that the backward graph reads it."""
    first = next(node for node in joint.graph.nodes if node.op != "placeholder")
    for old in dict.fromkeys(node.args[0] for node in joint.graph.nodes if is_update(node)):
        if readers := [user for user in old.users if not (is_update(user) and user.args[0] is old)]:
            with joint.graph.inserting_before(first):
                copy = joint.graph.call_function(aten.clone.default, (old,))
            with old.meta["val"].fake_mode:
                copy.meta = {"val": old.meta["val"].clone(), "recompute": CheckpointPolicy.MUST_SAVE}
            copy.meta["partitioner_tag"] = "is_forward"
            for reader in readers:
                reader.replace_input_with(old, copy)
    joint.recompile()


def _repeating_rows(nodes: Sequence[Node]) -> set[Node]:
    """Gathers that repeat rows, as the edges of a graph do, fuse into their readers.

    So do the zeros that a scatter starts from, and comparisons of such gathers.
    """
    again: set[Node] = set()
    for node in nodes:
        sources = node.all_input_nodes
        if node.target in _GATHERS:
            is_free = _bytes(node) > _bytes(sources[0])
        elif node.target is aten.full.default:
            is_free = any(user.target in _SCATTERS and user.args[0] is node for user in node.users)
        else:
            is_free = node.target is aten.eq.Tensor and again.issuperset(sources)
        if is_free and "recompute" not in node.meta:
            again.add(node)
    return again


def _too_large(nodes: Sequence[Node], most: int) -> set[Node]:
    return {node for node in nodes if _can_repeat(node) and _bytes(node) > most}


def _compared_with(large: Collection[Node], nodes: Sequence[Node]) -> Iterator[Node]:
    """The gradient of a maximum looks for equal values, so both must come from one copy of a large tensor."""
    comparisons = {node for node in large if node.target in _COMPARISONS}
    before, after = set(comparisons), set(large)
    for node in reversed(nodes):
        before.update(node.all_input_nodes if node in before else ())
    for node in nodes:
        after.update(node.users if node in after else ())
    yield from before & after
    yield from (user for node in comparisons for user in node.users)


def _can_repeat(node: Node) -> bool:
    if node.target is operator.getitem:
        return _can_repeat(node.args[0])
    is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return node.op == "call_function" and not is_random and not node.is_impure()


def _bytes(node: Node) -> int:
    """Of its largest result, in the call that is being compiled. It adds no guard."""
    value = node.meta.get("val")
    tensors = (
        x for x in (value if isinstance(value, tuple | list) else [value]) if isinstance(x, torch.Tensor)
    )
    return max((int(optimization_hint(x.numel(), fallback=0)) * x.element_size() for x in tensors), default=0)

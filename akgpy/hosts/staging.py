"""Cuts a graph into as few regions as its opaque nodes allow."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Generic, NamedTuple, TypeVar

_Node = TypeVar("_Node", bound=Hashable)


class Stage(NamedTuple, Generic[_Node]):
    """A region, and then some opaque nodes. Either may be empty, and both keep the graph's order."""

    region: list[_Node]
    opaque: list[_Node]


def staged(operands: Mapping[_Node, Iterable[_Node]], opaque: Collection[_Node]) -> list[Stage[_Node]]:
    """``operands`` has each node after those that it reads. An operand that is no key is there from the start.

    A path through an opaque node leads to a later stage, so no fusion inside a region can close a cycle.
    """
    level: dict[_Node, int] = {}
    for node, own in operands.items():
        level[node] = max(
            (level[x] + (x in opaque and node not in opaque) for x in own if x in level), default=0
        )
    # A node waits for its first reader, with which it may then be fused.
    wanted: dict[_Node, int] = {}
    for node in reversed(level):
        if node not in opaque:
            level[node] = wanted.get(node, level[node])
        for operand in operands[node]:
            wanted[operand] = min(level[node], wanted.get(operand, level[node]))
    stages: list[Stage[_Node]] = [Stage([], []) for _ in range(max(level.values(), default=-1) + 1)]
    for node, number in level.items():
        (stages[number].opaque if node in opaque else stages[number].region).append(node)
    return stages

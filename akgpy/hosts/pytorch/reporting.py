"""What ran in akgpy's kernels, and what stayed with PyTorch."""

import logging
import math
import weakref
from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

from akgpy.errors import AkgError
from akgpy.frontends.aten.symbols import SYMBOLIC
from akgpy.hosts.pytorch.running import Runner
from akgpy.hosts.pytorch.stages import Node, is_view
from akgpy.words import counted

_runners: "weakref.WeakKeyDictionary[Runner, None]" = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class Unsupported:
    operator: str
    reason: str
    count: int

    def __str__(self) -> str:
        return f"{self.operator}{f' ({self.count} times)' * (self.count > 1)}: {self.reason}"


@dataclass(frozen=True)
class GraphReport:
    kind: str  # inference, forward or backward
    unsupported: tuple[Unsupported, ...]
    arithmetic: int  # counted as by torch.utils.flop_counter; any other operator counts once per element
    arithmetic_in_kernels: int
    compilations: int

    def __str__(self) -> str:
        share = self.arithmetic_in_kernels / self.arithmetic if self.arithmetic else 1
        title = f"{self.kind} graph: {share:.1%} of its arithmetic in akgpy's kernels"
        title += f", {counted(self.compilations, 'compilation')}"
        return "\n".join([title, *(f"  left to PyTorch: {entry}" for entry in self.unsupported)])


class Report(tuple[GraphReport, ...]):
    def __str__(self) -> str:
        return "\n".join(map(str, self))


def torch_report() -> Report:
    """One entry for each graph that is still in memory, oldest first."""
    return Report(map(_described, list(_runners)))


def add(runner: Runner, *, strict: bool) -> None:
    if unsupported := "".join(f"\n  {entry}" for entry in _unsupported(runner)):
        if strict:
            raise AkgError(
                f"the {runner.kind} graph has operators that akgpy cannot compile; "
                f"without the option strict they stay with PyTorch:{unsupported}"
            )
        logging.getLogger("akgpy").warning(
            "akgpy leaves to PyTorch, in the %s graph:%s", runner.kind, unsupported
        )
    _runners[runner] = None


def _unsupported(runner: Runner) -> tuple[Unsupported, ...]:
    counts = Counter((_name(node.target), reason) for node, reason in runner.obstacles.items())
    return tuple(Unsupported(*key, count) for key, count in counts.items())


def _name(target: Any) -> str:
    return (
        str(target) if isinstance(target, torch._ops.OperatorBase) else getattr(target, "__name__", str(target))
    )


def _described(runner: Runner) -> GraphReport:
    work = {node: _arithmetic(node) for node in runner.nodes if hasattr(node.target, "overloadpacket")}
    total = sum(work.values())
    compilations = sum(family.compilations for region in runner.regions for family in region.families.values())
    ours = total - sum(work.get(node, 0) for node in runner.obstacles)
    return GraphReport(runner.kind, _unsupported(runner), total, ours, compilations)


def _arithmetic(node: Node) -> int:
    """At the extents that the graph was traced with."""
    if is_view(node):
        return 0
    values = [node.meta.get("val"), *(source.meta.get("val") for source in node.all_input_nodes)]
    args, kwargs = torch.fx.node.map_arg(
        (node.args, node.kwargs), lambda source: _shaped(source.meta.get("val"))
    )
    if formula := flop_registry.get(node.target.overloadpacket):
        return int(formula(*args, **kwargs, out_val=_shaped(values[0])))
    tensors = (x for x in torch.utils._pytree.tree_leaves(_shaped(values)) if isinstance(x, torch.Tensor))
    return max((math.prod(x.shape) for x in tensors), default=0)


def _shaped(value: Any) -> Any:
    """With numbers for symbols, so that counting adds no guard."""
    if isinstance(value, tuple | list):
        return [_shaped(x) for x in value]
    if isinstance(value, torch.Tensor):
        return torch.empty(_shaped(value.shape), device="meta")
    return (value.node.hint or 0) if isinstance(value, SYMBOLIC) else value

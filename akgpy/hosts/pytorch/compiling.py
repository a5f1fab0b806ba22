"""What Dynamo calls for each graph that it has captured."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx.experimental.symbolic_shapes import optimization_hint
from torch.utils.checkpoint import CheckpointPolicy

from akgpy.errors import AkgError
from akgpy.frontends.aten import decompositions
from akgpy.hosts.pytorch import reporting
from akgpy.hosts.pytorch.running import Runner
from akgpy.hosts.pytorch.stages import Kind, Settings, is_update
from akgpy.pipeline import runs_on_host

aten = torch.ops.aten

_GATHERS = (aten.index_select.default, aten.gather.default, aten.index.Tensor)
_SCATTERS = (aten.scatter_add.default, aten.scatter_reduce.two, aten.index_add.default, aten.index_put.default)
_OWN_OPTIONS = {"strict": False, "freeze": True}
_PASSED_OPTIONS = ("hardware", "threads", "simulate", "rewrite")


def backend(
    module: Any, examples: Sequence[Any], *, options: Mapping[str, Any] | None = None, mode: str | None = None
) -> Any:
    """Every ``mode`` means the same, since nothing is tuned."""
    own, passed = _checked(options or {})
    freeze = runs_on_host(**passed) and own["freeze"]
    compiler = functools.partial(_compiled, strict=own["strict"], freeze=freeze, options=passed)
    return aot_autograd(
        inference_compiler=functools.partial(compiler, "inference"),
        fw_compiler=functools.partial(compiler, "forward"),
        bw_compiler=functools.partial(compiler, "backward"),
        partition_fn=_partition,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )(module, examples)


def _partition(joint: Any, *arguments: Any, **options: Any) -> Any:
    """Gathers that repeat rows, as the edges of a graph do, are made again for the backward graph, where they
    fuse into their readers. So are the zeros that a scatter starts from, and comparisons of such gathers.
    """
    again: set[Any] = set()
    written = {node.args[0] for node in joint.graph.nodes if is_update(node)}
    for node in joint.graph.nodes:
        sources = node.all_input_nodes
        if node.target in _GATHERS:
            is_free = _elements(node) > _elements(sources[0]) and written.isdisjoint(sources)
        elif node.target is aten.full.default:
            is_free = any(user.target in _SCATTERS and user.args[0] is node for user in node.users)
        else:
            is_free = node.target is aten.eq.Tensor and again.issuperset(sources)
        if is_free and "recompute" not in node.meta:
            again.add(node)
            node.meta["recompute"] = CheckpointPolicy.PREFER_RECOMPUTE
    return min_cut_rematerialization_partition(joint, *arguments, **options)


def _elements(node: Any) -> int:
    """In the call that is being compiled. It adds no guard."""
    return int(optimization_hint(node.meta["val"].numel(), fallback=0))


def _checked(options: Mapping[str, Any]) -> tuple[dict[str, bool], dict[str, Any]]:
    for name, value in options.items():
        if name not in (*_OWN_OPTIONS, *_PASSED_OPTIONS):
            known = ", ".join((*_OWN_OPTIONS, *_PASSED_OPTIONS))
            raise AkgError(f"torch.compile: akgpy has no option {name!r}; its options are {known}")
        if name in _OWN_OPTIONS and not isinstance(value, bool):
            raise AkgError(f"torch.compile: {name} must be True or False, not {value!r}")
    passed = {name: options[name] for name in _PASSED_OPTIONS if name in options}
    if passed.get("threads") is None and passed.get("hardware", "host") == "host":
        passed["threads"] = min(torch.get_num_threads(), os.cpu_count() or 1)
    return {name: options.get(name, default) for name, default in _OWN_OPTIONS.items()}, passed


def _compiled(
    kind: Kind, module: Any, _: Sequence[Any], *, strict: bool, freeze: bool, options: Mapping[str, Any]
) -> Callable[[list[Any]], Any]:
    context = torch._guards.TracingContext.try_get()
    known = context and context.fw_metadata
    weights = known.static_input_indices if known and freeze and kind == "inference" else ()
    visible = known.num_forward if known and kind == "forward" else None
    runner = Runner(module, Settings(kind, frozenset(weights), visible, options))
    reporting.add(runner, strict=strict)
    return runner

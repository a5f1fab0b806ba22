"""What Dynamo calls for each graph that it has captured."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd

from akgpy.chunks.policy import as_limit
from akgpy.errors import AkgError
from akgpy.frontends.aten import decompositions
from akgpy.hosts.pytorch import reporting, saving
from akgpy.hosts.pytorch.running import Runner
from akgpy.hosts.pytorch.stages import Kind, Settings
from akgpy.pipeline import runs_on_host

_OWN_OPTIONS = {"strict": False, "freeze": True}
_PASSED_OPTIONS = ("hardware", "threads", "simulate", "rewrite", "memory_limit", "client")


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
        partition_fn=functools.partial(saving.partition, as_limit(passed.get("memory_limit"))),
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )(module, examples)


def _checked(options: Mapping[str, Any]) -> tuple[dict[str, bool], dict[str, Any]]:
    for name, value in options.items():
        if name not in (*_OWN_OPTIONS, *_PASSED_OPTIONS):
            known = ", ".join((*_OWN_OPTIONS, *_PASSED_OPTIONS))
            raise AkgError(f"torch.compile: akgpy has no option {name!r}; its options are {known}")
        if name in _OWN_OPTIONS and not isinstance(value, bool):
            raise AkgError(f"torch.compile: {name} must be True or False, not {value!r}")
    passed = {name: options[name] for name in _PASSED_OPTIONS if name in options}
    if (
        passed.get("threads") is None
        and passed.get("hardware", "host") == "host"
        and passed.get("client") is None
    ):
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

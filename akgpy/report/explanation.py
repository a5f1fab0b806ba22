"""``akgpy.explain``, and the forms that its answer takes."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from akgpy import hwmodels
from akgpy.errors import AkgError
from akgpy.fusion.inlining import Given
from akgpy.fusion.plan import plan_fusion
from akgpy.ir.constants import constant_inputs
from akgpy.ir.graph import Graph, OpenGraph
from akgpy.rewrite.options import Rewrite, as_mode
from akgpy.schedule.gpu.target import for_cuda, runs_cuda
from akgpy.tiling import TilePlan
from akgpy.tiling.machine import machine

if TYPE_CHECKING:
    from akgpy.report.records import Record
    from akgpy.runtime.npu.timeline import Timeline

FORMAT_VERSION = 1


class Explanation:
    """Why a graph is fused and tiled as it is. ``str`` gives it as text."""

    def __init__(self, record: Record, timelines: Sequence[Timeline] | None = None) -> None:
        self._record, self._timelines = record, timelines

    def __str__(self) -> str:
        from akgpy.report.text import as_text

        return as_text(self._record)

    def html(self) -> str:
        """One page that needs no other file and has no script."""
        from akgpy.report.page import as_page

        return as_page(self._record)

    def to_dict(self) -> dict[str, Any]:
        """As JSON's types."""
        return {"version": FORMAT_VERSION, **_plain(self._record)}

    def trace(self) -> dict[str, Any]:
        """The simulated timelines of one call on an NPU, in Chrome's trace format."""
        from akgpy.runtime.npu.timeline import chrome_trace

        if self._timelines is None:
            reason = self._record.no_code or self._record.no_usage or f"{self._record.hardware} is no NPU."
            raise AkgError(f"trace: only an NPU's code has a timeline. {reason}")
        return chrome_trace(self._timelines)


def explain(
    graph: Graph,
    hardware: str | os.PathLike[str] | hwmodels.Hardware = "host",
    *,
    threads: int | None = None,
    constants: Iterable[int | str] = (),
    rewrite: Rewrite = "basic",
    code: bool = True,
) -> Explanation:
    """What ``compile`` decides with these options, and why. Nothing is run.

    ``code=False`` leaves out the kernels' code, a GPU's launches and an NPU's timelines, and with them the
    seconds that importing TVM, compiling CUDA and simulating take.
    """
    from akgpy.report.gathering import gather
    from akgpy.report.listings import list_code

    chip = hwmodels.load(hardware)
    graph, target = closed_graph(graph, "explain"), machine(chip, threads)
    if runs_cuda(target):
        with contextlib.suppress(AkgError):  # it is planned as it is, and the record says why there is no code
            target = for_cuda(target)
    plan = plan_fusion(graph, target, Given(constants=constant_inputs(graph, constants)), as_mode(rewrite))
    listing = list_code(plan, chip, wanted=code)
    is_timed = target.is_npu and all(group in listing.timelines for group in plan.groups)
    timelines = [listing.timelines[group] for group in plan.groups] if is_timed else None
    return Explanation(gather(plan, chip, listing), timelines)


def closed_graph(graph: object, taker: str) -> Graph:
    if isinstance(graph, OpenGraph):
        raise AkgError(f"{taker} needs every extent; pass graph.bind(shapes) with the shapes of the arguments")
    if not isinstance(graph, Graph):
        raise AkgError(f"{taker} takes a graph from akgpy.trace or akgpy.load, not a {type(graph).__name__}")
    return graph


def _plain(value: Any) -> Any:
    if isinstance(value, TilePlan):
        return value.to_dict()
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return dict(value) if isinstance(value, dict) else value

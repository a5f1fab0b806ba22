"""``akgpy.explain``, and the forms that its answer takes."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from akgpy import hwmodels
from akgpy.errors import AkgError
from akgpy.fusion.inlining import Given
from akgpy.fusion.plan import plan_fusion
from akgpy.ir.constants import constant_inputs
from akgpy.ir.graph import Graph, OpenGraph
from akgpy.schedule.gpu.target import for_cuda, runs_cuda
from akgpy.tiling import TilePlan
from akgpy.tiling.machine import machine

if TYPE_CHECKING:
    from akgpy.report.records import Record

FORMAT_VERSION = 1


class Explanation:
    """Why a graph is fused and tiled as it is. ``str`` gives it as text."""

    def __init__(self, record: Record) -> None:
        self._record = record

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


def explain(
    graph: Graph,
    hardware: str | os.PathLike[str] | hwmodels.Hardware = "host",
    *,
    threads: int | None = None,
    constants: Iterable[int | str] = (),
    code: bool = True,
) -> Explanation:
    """What ``compile`` decides with these options, and why. Nothing is run.

    ``code=False`` leaves out the kernels' code and a GPU's launches, and with them the seconds that importing
    TVM and compiling CUDA take.
    """
    from akgpy.report.gathering import gather

    chip = hwmodels.load(hardware)
    graph, target = closed_graph(graph, "explain"), machine(chip, threads)
    if runs_cuda(target):
        with contextlib.suppress(AkgError):  # it is planned as it is, and the record says why there is no code
            target = for_cuda(target)
    plan = plan_fusion(graph, target, Given(constants=constant_inputs(graph, constants)))
    return Explanation(gather(plan, chip, code=code))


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

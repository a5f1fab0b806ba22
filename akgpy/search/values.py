"""The arguments on which workloads are measured, where random ones would not do."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from akgpy.errors import AkgError
from akgpy.fusion.plan import FusionPlan
from akgpy.fusion.workloads import Use
from akgpy.ir import dtypes
from akgpy.ir.dtypes import Array
from akgpy.ir.graph import Graph
from akgpy.ir.interpreter import interpret
from akgpy.ir.samples import sample_inputs
from akgpy.runtime.arguments import accepted


class Values:
    """``inputs`` are the user's arguments for ``graph``, if there are any."""

    def __init__(self, graph: Graph, plan: FusionPlan, inputs: Sequence[Any] | None) -> None:
        self._graph, self._given = plan.program.graph, list[Array]()
        if inputs is not None:
            if not isinstance(inputs, list | tuple) or len(inputs) != len(graph.inputs):
                raise AkgError(f"inputs must be a list of the {len(graph.inputs)} arguments of {graph.name}")
            for k, (x, tensor, real) in enumerate(zip(inputs, graph.inputs, self._graph.inputs, strict=True)):
                dense = np.array(accepted(x, tensor, f"inputs[{k}]"), tensor.dtype, order="C")
                self._given.append(dense.reshape(-1).view(real.dtype).reshape(real.shape))

    @cached_property
    def _arguments(self) -> Sequence[Array]:
        return self._given or sample_inputs(self._graph)

    def of(self, use: Use) -> dict[int, Array]:
        """A kernel gets the integers that it would get in the graph, since they may be subscripts or bounds."""
        if use.numbers is None:
            return dict(enumerate(self._given))
        wanted = [k for k, tensor in enumerate(use.workload.graph.inputs) if dtypes.kind(tensor.dtype) in "iu"]
        if not wanted:
            return {}
        sources = Graph(self._graph.inputs, tuple(self._graph.tensors[use.numbers[k]] for k in wanted))
        try:
            return dict(zip(wanted, interpret(sources, self._arguments), strict=True))
        except AkgError as error:
            raise AkgError(f"tune: {error}; give tune inputs= on which the graph runs") from None

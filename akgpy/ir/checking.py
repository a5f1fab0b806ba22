"""Tells a wrong result from a rounded one, by comparison with the interpreter in float64.

An element passes if it is within a few roundings of its own size plus the result's typical size.
Failing that, it passes if the graph is ill-conditioned there: if moving the inputs by a rounding error,
or evaluating in the declared precision, moves that element about as far. That covers cancellation, and
comparisons that sit on their threshold.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from akgpy.ir import dtypes
from akgpy.ir.dtypes import Array
from akgpy.ir.graph import Graph, Tensor, reachable
from akgpy.ir.interpreter import interpret

_TRIALS = 3
_SLACK = 8


def mismatch(graph: Graph, inputs: Sequence[Array], results: Sequence[Array]) -> str | None:
    """Describe the first wrong one of ``results``: the outputs, then the updated inputs' new values."""
    tensors = [*graph.outputs, *(value for _, value in graph.updates)]
    names = [f"output {k}" for k in range(len(graph.outputs))]
    names += [f'the updated input "{x.origin}"' for x, _ in graph.updates]
    exact = interpret(graph, inputs, exact=True)
    for name, tensor, have, want in zip(names, tensors, results, exact, strict=True):
        if have.dtype != tensor.dtype or (have.shape or (1,)) != (tensor.shape or (1,)):
            return f"{name} is {have.dtype}{list(have.shape)}, not {tensor.dtype}{list(tensor.shape)}"
        have, want = have.ravel(), want.ravel()
        with np.errstate(all="ignore"):
            excess = _distance(have, want) - _tolerance(tensor, want)
            suspects = np.flatnonzero((excess > 0) & (have != want.astype(have.dtype)))
            others = _plausible_results(Graph(graph.inputs, (tensor,)), inputs)
            while suspects.size and (other := next(others, None)) is not None:
                moved = _distance(other.ravel()[suspects], want[suspects])
                suspects = suspects[excess[suspects] > _SLACK * moved]
        if suspects.size:
            worst = suspects[excess[suspects].argmax()]
            at = [int(i) for i in np.unravel_index(worst, tensor.shape)]
            return (
                f"{name}: {suspects.size} of {want.size} elements are wrong; "
                f"at {at} it is {have[worst]}, not {want[worst]}"
            )
    return None


def allowance(graph: Graph, inputs: Sequence[Array], places: Array, want: Array) -> Array:
    """How far ``mismatch`` lets a graph's one output be from ``want``, at these places of it."""
    tensor = graph.outputs[0]
    with np.errstate(all="ignore"):
        moved = np.zeros(want.shape)
        for other in _plausible_results(graph, inputs):
            moved = np.maximum(moved, _distance(other.ravel()[places], want))
        allowed: Array = _tolerance(tensor, want) + _SLACK * moved
    return allowed


def _distance(a: Array, b: Array) -> Array:
    """Zero between equal infinities and between NaNs, and infinite between those and anything else."""
    a = a.astype(b.dtype)
    if b.dtype.kind not in "fc":  # the larger less the smaller is exact modulo 2**64
        return (np.maximum(a, b).astype(np.uint64) - np.minimum(a, b).astype(np.uint64)).astype(np.float64)
    distance: Array = np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf)
    distance[(a == b) | (np.isnan(a) & np.isnan(b))] = 0
    return distance


def _rounding(tensor: Tensor) -> float:
    """The relative error to expect of one step on the way to ``tensor``, in its narrowest float.

    Half floats round only when stored. Wider ones round at every operation, so they are allowed more.
    """
    floats = {dtypes.real_part(x.dtype) for x in reachable([tensor]) if dtypes.kind(x.dtype) in "fc"}
    return max((float(_limits(d).eps) * (1 if dtypes.is_half(d) else 16) for d in floats), default=0)


def _limits(dtype: dtypes.DType) -> Any:
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def _tolerance(tensor: Tensor, want: Array) -> Array | float:
    if want.dtype.kind not in "fc":
        return 0
    sizes = np.nan_to_num(np.abs(want), nan=0, posinf=0)
    nonzero = sizes[sizes > 0]
    typical = np.quantile(nonzero[:: nonzero.size // 10_000 | 1], 0.25) if nonzero.size else 0
    smallest = float(_limits(dtypes.real_part(tensor.dtype)).smallest_subnormal)
    tolerance: Array = 2 * _rounding(tensor) * (sizes + typical) + smallest
    return tolerance


def _plausible_results(graph: Graph, inputs: Sequence[Array]) -> Iterator[Array]:
    """Other values of a graph's one output that rounding could explain.

    Each nudge is tried in both directions, so that one of the two crosses a threshold that is near.
    """
    yield interpret(graph, inputs)[0]
    step = _rounding(graph.outputs[0])
    for seed in range(_TRIALS):
        for direction in (step, -step):
            random = np.random.default_rng(seed)
            nudged = [
                x * (1 + direction * random.uniform(-1, 1, x.shape)) if dtypes.kind(x.dtype) in "fc" else x
                for x in inputs
            ]
            yield interpret(graph, nudged, exact=True)[0]

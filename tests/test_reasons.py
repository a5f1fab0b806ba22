"""The reasons that fusion notes for each edge, against what the plan then does."""

import random
from pathlib import Path

import numpy as np
import pytest

import akgpy
from akgpy import hwmodels
from akgpy.fusion import fuse
from akgpy.fusion.nests import Nest
from akgpy.fusion.reasons import Cause
from akgpy.fusion.slices import Slices
from akgpy.tiling.limits import DoesNotFitError
from numpy_layers import attention, convolve, softmax
from random_programs import RandomProgram, random_hardware

ROOT = Path(__file__).parents[1]
CHIP = ROOT / "examples" / "quad_core.yaml"


def traced(function, *shapes):
    return akgpy.trace(function, *(np.broadcast_to(np.float32(0), shape) for shape in shapes))


def edges_from(plan, operator):
    return [edge for edge in plan.flow.edges if edge.source.origin.endswith(operator)]


def outer(y):
    return y[:, None] * y[None, :]


def many_results(x):
    results = [np.exp(x)]
    for k in range(40):
        results.append(np.exp(results[-1] + k))
    return results


def long_chain(x):
    for k in range(150):
        x = np.maximum(x, k + 0.5)
    return x


def scattered(x):
    y = np.zeros_like(x)
    np.add.at(y, np.argmax(x, 1), x)
    return y * 2


def two_convolutions(x, w):
    return convolve(np.maximum(convolve(x, w, padding=1), 0), w, padding=1)


SQUARE = (64, 64)
CASES = {
    "used once": (lambda x: np.exp(x) + 1, [SQUARE], "exp", "inlined", Cause.USED_ONCE),
    "cheap": (lambda x: outer(x + 1), [(2000,)], "add", "recomputed", Cause.RECOMPUTING_PAYS),
    "costly": (lambda x: outer(np.tanh(np.exp(x))), [(2000,)], "tanh", "apart", Cause.STORING_PAYS),
    "softmax": (softmax, [(512, 1000)], "np.max", "joined", Cause.NEST_PAYS),
    "turned": (lambda x: x.sum(1) * x.sum(1)[::-1], [SQUARE], "np.sum", "apart", Cause.DEPENDENCE),
    "two products": (lambda x, w: x @ w @ w, [SQUARE] * 2, "matmul", "apart", Cause.PACKED),
    "axes": (lambda x, y: x.sum(1)[:, None] * y, [(64, 7), (64, 9)], "np.sum", "apart", Cause.AXES),
    "many results": (many_results, [SQUARE], "exp", "apart", Cause.NEST_SIZE),
    "long": (long_chain, [SQUARE], "maximum", "joined", Cause.LONG_EXPRESSION),
    "scatter": (scattered, [SQUARE], "at", "apart", Cause.ALONE),
    "attention": (attention, [(4, 1024, 64)] * 3, "divide", "sliced", Cause.ONLINE),
    "convolutions": (two_convolutions, [(8, 16, 224, 224), (16, 16, 3, 3)], "", "sliced", Cause.SLICES_PAY),
    "small products": (lambda x, w: x @ w @ w, [SQUARE] * 2, "matmul", "apart", Cause.IN_CACHE),
}


@pytest.mark.parametrize("name", CASES)
def test_known_cases(name):
    function, shapes, operator, outcome, cause = CASES[name]
    edges = edges_from(fuse(traced(function, *shapes), CHIP), operator)
    assert (outcome, cause) in {(edge.outcome, reason.cause) for edge in edges for reason in edge.reasons}


def test_what_follows_from_constants_is_kept_apart():
    plan = fuse(traced(lambda x, w: x * np.tanh(w), SQUARE, SQUARE), CHIP, constants=[1])
    (edge,) = edges_from(plan, "tanh")
    assert [reason.cause for reason in edge.reasons][:2] == [Cause.CONSTANT, Cause.SETUP]
    assert plan.seconds == plan.groups[0].tiles.seconds and plan.setup


def test_an_operand_that_a_slice_leaves_out_is_unused():
    plan = fuse(traced(lambda x, y: np.concatenate([x.sum(0), y])[64:] + 1, SQUARE, (9,)), CHIP)
    assert [edge.outcome for edge in edges_from(plan, "np.sum")] == ["unused"]


def test_the_noted_times_are_those_of_the_two_plans():
    together = fuse(traced(lambda x: x / x.sum(1, keepdims=True), (300, 500)), CHIP)
    first = fuse(traced(lambda x: x.sum(1), (300, 500)), CHIP)
    second = fuse(traced(lambda x, s: x / s, (300, 500), (300, 1)), CHIP)
    (edge,) = edges_from(together, "np.sum")
    assert edge.reasons[1].fused_seconds == together.seconds
    assert edge.reasons[1].apart_seconds == pytest.approx(first.seconds + second.seconds)


def test_a_join_that_does_not_fit_is_not_made():
    graph = traced(lambda x: x / x.sum(1, keepdims=True), (64, 1 << 20))
    plan = fuse(graph, "ascend910")
    (edge,) = edges_from(plan, "np.sum")
    assert (edge.outcome, edge.reasons[-1].cause, len(plan.groups)) == ("apart", Cause.DOES_NOT_FIT, 2)
    assert "no tile fits ub" in edge.reasons[-1].detail
    with pytest.raises(DoesNotFitError, match="no tile fits ub"):
        fuse(graph, hwmodels.changed(hwmodels.load("ascend910"), {"ub.capacity": "32 B"}))


def test_no_slices_on_scratchpads():
    plan = fuse(traced(attention, *[(4, 1024, 64)] * 3), "a100")
    assert all(isinstance(part, Nest) for group in plan.groups for part in group.nests)


@pytest.mark.parametrize("seed", range(60))
def test_outcomes_agree_with_the_plan(seed):
    program = RandomProgram(seed)
    plan = fuse(akgpy.trace(program.function, *program.arguments()), random_hardware(random.Random(seed)))
    parts = [part for group in plan.setup + plan.groups for part in group.nests]
    pairs = {(source, reader) for reader in plan.program.graph.tensors for source in reader.operands}
    assert {(edge.source, edge.reader) for edge in plan.flow.edges} == pairs
    assert {part for found in plan.flow.parts.values() for part in found} == set(parts)
    for edge in plan.flow.edges:
        held = plan.program.buffers.get(edge.source)
        for part in edge.parts if edge.outcome in ("joined", "sliced", "apart") else ():
            is_own = any(statement.target is held for statement in part.statements)
            assert is_own == (edge.outcome != "apart")
            assert edge.outcome != "sliced" or isinstance(part, Slices)
        for reason in edge.reasons:
            if reason.cause in (Cause.NEST_PAYS, Cause.RECOMPUTING_PAYS, Cause.SLICES_PAY):
                assert reason.fused_seconds <= reason.apart_seconds
            if reason.cause in (Cause.NEST_SLOWER, Cause.STORING_PAYS):
                assert reason.fused_seconds > reason.apart_seconds


def test_the_manual_lists_every_cause():
    manual = (ROOT / "docs" / "explain.md").read_text(encoding="utf-8")
    assert [cause for cause in Cause if f"`{cause.name.lower()}`" not in manual] == []

"""Branches and loops. A graph has neither, so a loop is written out, and a branch is chosen or selected."""

import contextlib
from collections.abc import Sequence

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.onnx.call import MAX_STEPS, Call, Rule, steps
from akgpy.frontends.onnx.nodes import Value
from akgpy.frontends.onnx.sequences import tensor
from akgpy.frontends.onnx.shapes import along, unsqueezed
from akgpy.ir import walk
from akgpy.ir.dtypes import BOOL, INT64
from akgpy.ir.graph import Tensor
from akgpy.ops.movement import checked_axis


def _holds(call: Call, condition: Value) -> bool:
    if not isinstance(condition, Tensor) or condition.size != 1:
        raise AkgError("its condition must be one boolean")
    return bool(call.folder.value(condition, "its condition").item())


def _branch(call: Call) -> list[Value]:
    if not call.folder.is_constant(call.x):
        with contextlib.suppress(AkgError):  # it may lie in the branch that is not taken
            if (selected := _selected(call)) is not None:
                return selected
    return call.run(call["then_branch" if _holds(call, call.x) else "else_branch"], [])


def _selected(call: Call) -> list[Value] | None:
    """Both branches and a choice by element, if their results look alike and neither can fail as it runs."""
    bodies, condition = (call["then_branch"], call["else_branch"]), ops.reshape(call.x, ())
    yes, no = ([*map(tensor, call.run(body, []))] for body in bodies)
    if [(x.shape, x.dtype) for x in yes] != [(x.shape, x.dtype) for x in no]:
        return None
    own = ops.full((), 0, BOOL).origin  # that of all tensors which are made for this node
    made = walk.postorder([*yes, *no], lambda x: x.operands if x.origin == own else ())
    if any(walk.has_loaded_subscript(x.expressions) for x in made if x.origin == own):
        return None
    return [ops.where(condition, a, b) for a, b in zip(yes, no, strict=True)]


def stacked(items: Sequence[Value], axis: int = 0) -> Tensor:
    if not items:
        raise AkgError("it takes no step, so the shape of what it collects is unknown")
    return ops.concat([unsqueezed(tensor(x), [axis]) for x in items], axis)


def _loop(call: Call) -> list[Value]:
    body, most, condition = call["body"], call.number("M"), call.optional(1)
    state, collected = list(call.operands[2:]), list[list[Value]]()
    if len(body.outputs) < 1 + len(state):
        raise AkgError(f"its body gives {len(body.outputs)} outputs for a condition and {len(state)} values")
    going: Value = condition or ops.full((), True, BOOL)
    while (most is None or len(collected) < most) and (condition is None or _holds(call, going)):
        if len(collected) == MAX_STEPS:
            raise AkgError(f"it does not end within {MAX_STEPS} steps, and each is written out")
        going, *results = call.run(body, [ops.full((), len(collected), INT64), going, *state])
        collected.append(results[len(state) :])
        state = results[: len(state)]
    return [
        *state,
        *(stacked([row[k] for row in collected]) for k in range(len(body.outputs) - 1 - len(state))),
    ]


def _scan(call: Call) -> list[Value]:
    body, count = call["body"], call["num_scan_inputs"]
    if call.schema.version < 9:
        raise AkgError("its version 8 is not supported; convert the model to a later opset")
    carried = len(call.operands) - count
    if count < 1 or not 0 <= carried <= len(body.outputs):
        raise AkgError(f"its num_scan_inputs {count} does not fit its inputs and its body")

    def settings(side: str, n: int) -> list[tuple[int, int]]:
        axes, backwards = (
            call.numbers(f"scan_{side}_{name}", [0] * n, count=n) for name in ("axes", "directions")
        )
        return list(zip(axes, backwards, strict=True))

    sources = [
        (x, checked_axis(axis, x.ndim), back)
        for x, (axis, back) in zip(call.tensors[carried:], settings("input", count), strict=True)
    ]
    length, *others = {x.shape[axis] for x, axis, _ in sources}
    if others:
        raise AkgError("the axes that it scans differ in length")
    state, collected = list(call.operands[:carried]), []
    for k in steps(length):
        results = call.run(
            body, [*state, *(along(x, axis, length - 1 - k if back else k) for x, axis, back in sources)]
        )
        state = results[:carried]
        collected.append(results[carried:])
    return state + [
        stacked([row[k] for row in (collected[::-1] if back else collected)], axis)
        for k, (axis, back) in enumerate(settings("output", len(body.outputs) - carried))
    ]


RULES: dict[str, Rule] = {"If": _branch, "Loop": _loop, "Scan": _scan}

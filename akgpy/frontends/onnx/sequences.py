"""Sequences and optionals. Their lengths are known while compiling, so they are tuples and None."""

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.onnx.call import Call, Rule, steps
from akgpy.frontends.onnx.nodes import Value
from akgpy.frontends.onnx.shapes import along, pieces, unsqueezed
from akgpy.ir.dtypes import BOOL, INT64
from akgpy.ir.graph import Tensor


def _sequence(call: Call) -> tuple[Tensor, ...]:
    if not isinstance(items := call.operands[0], tuple):
        raise AkgError("its first input must be a sequence")
    return items


def _position(call: Call, default: int, *, past_end: bool = False) -> int:
    at, length = int(call.number("position", default)), len(_sequence(call))
    if not -length <= at < length + past_end:
        raise AkgError(f"a sequence of {length} tensors has no position {at}")
    return at + length * (at < 0)


def _insert(call: Call) -> Value:
    items = _sequence(call)
    at = _position(call, len(items), past_end=True)
    return (*items[:at], call.tensor(1), *items[at:])


def _erase(call: Call) -> Value:
    items, at = _sequence(call), _position(call, -1)
    return items[:at] + items[at + 1 :]


def _split(call: Call) -> Value:
    x, given = call.x, call.optional(1)
    axis = call.axis(x.ndim)
    extent = x.shape[axis]
    if given is None:
        return tuple(along(x, axis, range(k, k + 1) if call["keepdims"] else k) for k in steps(extent))
    if given.ndim:
        return tuple(pieces(x, axis, call.numbers("split")))
    if (size := call.number("split")) < 1:
        raise AkgError(f"its split {size} must be positive")
    return tuple(along(x, axis, range(extent)[k * size : (k + 1) * size]) for k in steps(-(-extent // size)))


def _join(call: Call) -> Tensor:
    return ops.concat(
        [unsqueezed(x, [call["axis"]] * bool(call["new_axis"])) for x in _sequence(call)], call["axis"]
    )


def _map(call: Call) -> list[Value]:
    count = len(_sequence(call))
    if any(isinstance(x, tuple) and len(x) != count for x in call.operands):
        raise AkgError("its sequences differ in length")
    rows = [
        call.run(call["body"], [x[k] if isinstance(x, tuple) else x for x in call.operands])
        for k in steps(count)
    ]
    return [tuple(tensor(row[k]) for row in rows) for k in range(len(call["body"].outputs))]


def tensor(value: Value) -> Tensor:
    if not isinstance(value, Tensor):
        raise AkgError("its subgraph gives a sequence or nothing where a tensor is needed")
    return value


def _content(call: Call) -> Value:
    return call.operands[0] if call.operands else None


def _element(call: Call) -> Value:
    if _content(call) is None:
        raise AkgError("its optional is empty")
    return _content(call)


RULES: dict[str, Rule] = {
    "ConcatFromSequence": _join,
    "Optional": _content,
    "OptionalGetElement": _element,
    "OptionalHasElement": lambda call: ops.full((), _content(call) is not None, BOOL),
    "SequenceAt": lambda call: _sequence(call)[_position(call, 0)],
    "SequenceConstruct": lambda call: tuple(call.tensors),
    "SequenceEmpty": lambda _: (),
    "SequenceErase": _erase,
    "SequenceInsert": _insert,
    "SequenceLength": lambda call: ops.full((), len(_sequence(call)), INT64),
    "SequenceMap": _map,
    "SplitToSequence": _split,
}

"""RNN, GRU and LSTM. The inputs of all steps are projected in one product, and the steps are written out."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.onnx import pointwise
from akgpy.frontends.onnx.call import Call, Rule, steps, widened
from akgpy.frontends.onnx.control import stacked
from akgpy.frontends.onnx.shapes import along, pieces, unsqueezed
from akgpy.ir.expr import Expr, apply, where
from akgpy.ir.graph import Tensor

Activation = Callable[[Expr], Expr]

#: Each with the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Expr], tuple[float, ...]]] = {
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1, 0)),
    "elu": (pointwise.elu, (1,)),
    "hardsigmoid": (pointwise.hard_sigmoid, (0.2, 0.5)),
    "leakyrelu": (pointwise.leaky_relu, (0.01,)),
    "relu": (lambda x: apply("max", 0, x), ()),
    "scaledtanh": (lambda x, alpha, beta: apply("tanh", x * beta) * alpha, (1, 1)),
    "sigmoid": (functools.partial(apply, "sigmoid"), ()),
    "softplus": (pointwise.softplus, ()),
    "softsign": (lambda x: x / (1 + abs(x)), ()),
    "tanh": (functools.partial(apply, "tanh"), ()),
    "thresholdedrelu": (lambda x, alpha: where(x > alpha, x, 0), (1,)),
}


@dataclass(frozen=True, slots=True)
class _Direction:
    call: Call
    weights: Tensor  # of the hidden state, [gates * hidden, hidden]
    bias: Tensor
    peepholes: Tensor | None
    activations: Sequence[Activation]

    def recurred(self, hidden: Tensor, first: int, last: int) -> list[Tensor]:
        """What the hidden state gives to the gates from ``first`` up to ``last``."""
        size = hidden.shape[1]
        weights, bias = (along(x, 0, range(first * size, last * size)) for x in (self.weights, self.bias))
        return pieces(_projected(hidden, weights, bias), 1, [size] * (last - first))

    def gate(self, k: int, *terms: Tensor) -> Tensor:
        limit = self.call["clip"]

        def element(first: Expr, *others: Expr) -> Expr:
            total = sum(others, first)
            return self.activations[k](
                total if limit is None else apply("max", -limit, apply("min", limit, total))
            )

        return ops.pointwise(element, *terms)


#: From the inputs' share of each gate and the states, to the next states.
Cell = Callable[[_Direction, Sequence[Tensor], Sequence[Tensor]], list[Tensor]]


def _projected(x: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    return ops.elementwise("add", ops.matmul(x, ops.transpose(weights, (1, 0))), bias)


def _times(a: Tensor, b: Tensor) -> Tensor:
    return ops.elementwise("mul", a, b)


def _plain(own: _Direction, given: Sequence[Tensor], state: Sequence[Tensor]) -> list[Tensor]:
    return [own.gate(0, *given, *own.recurred(state[0], 0, 1))]


def _gated(own: _Direction, given: Sequence[Tensor], state: Sequence[Tensor]) -> list[Tensor]:
    hidden, resets_last = state[0], bool(own.call["linear_before_reset"])
    recurred = own.recurred(hidden, 0, 2 + resets_last)
    update, reset = (own.gate(0, given[k], recurred[k]) for k in range(2))
    past = _times(reset, recurred[2]) if resets_last else own.recurred(_times(reset, hidden), 2, 3)[0]
    return [
        ops.pointwise(lambda z, new, old: (1 - z) * new + z * old, update, own.gate(1, given[2], past), hidden)
    ]


def _long_short(own: _Direction, given: Sequence[Tensor], state: Sequence[Tensor]) -> list[Tensor]:
    hidden, cell = state
    recurred = own.recurred(hidden, 0, 4)

    def gate(k: int, seen: Tensor) -> Tensor:
        size = seen.shape[1]
        peep = [_times(along(own.peepholes, 0, range(k * size, (k + 1) * size)), seen)] if own.peepholes else []
        return own.gate(0, given[k], recurred[k], *peep)

    admit = gate(0, cell)
    keep = ops.pointwise(lambda i: 1 - i, admit) if own.call["input_forget"] else gate(2, cell)
    cell = ops.elementwise("add", _times(keep, cell), _times(admit, own.gate(1, given[3], recurred[3])))
    return [_times(gate(1, cell), ops.pointwise(own.activations[2], cell)), cell]


def _activations(call: Call, names: Sequence[str]) -> list[Activation]:
    given, found = [iter(call[f"activation_{name}"] or ()) for name in ("alpha", "beta")], list[Activation]()
    for name in names:
        if name.lower() not in _ACTIVATIONS:
            raise AkgError(f"there is no activation {name!r}; use one of {', '.join(_ACTIVATIONS)}")
        function, defaults = _ACTIVATIONS[name.lower()]
        values = [next(numbers, default) for numbers, default in zip(given, defaults, strict=False)]
        found.append(functools.partial(lambda function, values, x: function(x, *values), function, values))
    return found


def _recurrence(cell: Cell, gates: int, states: int, defaults: Sequence[str], call: Call) -> list[Tensor]:
    ways = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    backwards, batch_first = ways[call.choice("direction", ways)], bool(call["layout"])
    order = (1, 0, 2) if batch_first else (0, 1, 2)
    x = ops.transpose(widened(call.tensor(0, shape=[None] * 3)), order)
    (length, batch, width), count = x.shape, len(backwards)
    size = call["hidden_size"] or call.tensor(2, least_rank=1).shape[-1]

    def operand(k: int, *shape: int) -> Tensor:
        return widened(call.optional(k, shape=shape) or ops.full(shape, 0, x.dtype))

    inward, around = operand(1, count, gates * size, width), operand(2, count, gates * size, size)
    biases, lengths = operand(3, count, 2 * gates * size), call.optional(4, shape=[batch])
    starts = [
        ops.transpose(operand(5 + k, *((count, batch, size)[a] for a in order)), order) for k in range(states)
    ]
    peepholes = call.optional(7) and operand(7, count, 3 * size)
    functions = _activations(call, call["activations"] or [*defaults] * count)
    if len(functions) < count * len(defaults):
        raise AkgError(f"it needs {count * len(defaults)} activations, not {len(functions)}")

    def within(time: int, new: Tensor, old: Tensor) -> Tensor:
        if lengths is None:
            return new
        return ops.pointwise(lambda n, new, old: where(n > time, new, old), unsqueezed(lengths, [1]), new, old)

    outputs, finals, nothing = [], [], ops.full((), 0, x.dtype)
    for way, back in enumerate(backwards):
        bias, own_bias = pieces(along(biases, 0, way), 0, [gates * size] * 2)
        given, peeps = _projected(x, along(inward, 0, way), bias), peepholes and along(peepholes, 0, way)
        own = _Direction(call, along(around, 0, way), own_bias, peeps, functions[way * len(defaults) :])
        state, seen = [along(start, 0, way) for start in starts], {}
        for time in steps(length)[:: -1 if back else 1]:
            new = cell(own, pieces(along(given, 0, time), 1, [size] * gates), state)
            state = [within(time, *pair) for pair in zip(new, state, strict=True)]
            seen[time] = within(time, new[0], nothing)
        outputs.append(stacked([seen[time] for time in range(length)], batch_first))
        finals.append([within(0, last, nothing) for last in state])
    results = [
        stacked(outputs, 1 + batch_first),
        *(stacked(row, batch_first) for row in zip(*finals, strict=True)),
    ]
    return [ops.cast(result, call.x.dtype) for result in results]


RULES: dict[str, Rule] = {
    "GRU": functools.partial(_recurrence, _gated, 3, 1, ("sigmoid", "tanh")),
    "LSTM": functools.partial(_recurrence, _long_short, 4, 2, ("sigmoid", "tanh", "tanh")),
    "RNN": functools.partial(_recurrence, _plain, 1, 1, ("tanh",)),
}

"""A user's rule for the e-graph, as two NumPy functions that give the same result.

The first function's trace on some examples gives a pattern. At each match both are traced again with the
shapes found there, and the rule applies only if the first gives exactly what was matched.
"""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends.tracing import trace
from akgpy.ir.dtypes import Array, DType
from akgpy.ir.graph import Data, Graph, Shape, Tensor
from akgpy.ir.interpreter import interpret
from akgpy.rewrite.cleanup import clean_up
from akgpy.rewrite.labels import signature
from akgpy.rewrite.laws import IsFixed, Law, Pattern
from akgpy.rewrite.mapping import replaced_inputs

MOST_OPERATORS = 32
_TOLERANCE = 1e-5  # of the largest element, with both sides in float64
_Types = tuple[tuple[Shape, DType], ...]


class Rule(Law):
    """``after(*arrays)`` equals ``before(*arrays)``, and the search may use it where that is faster.

    ``examples`` are arguments on which the two are compared now; the default is 4 x 4 in float32. ``when`` gets
    arrays with the shapes and dtypes of a match, but not its values, and tells whether the rule holds there.
    """

    def __init__(
        self,
        before: Callable[..., Any],
        after: Callable[..., Any],
        *,
        name: str = "your rule",
        examples: Sequence[Any] | None = None,
        when: Callable[..., bool] | None = None,
    ) -> None:
        with ops.origin(f"Rule {name!r}"):
            if not all(map(callable, (before, after, when or callable))):
                raise AkgError("before, after and when must be functions")
            if not isinstance(examples, list | tuple | None):
                raise AkgError(f"examples must be a list of arguments, not a {type(examples).__name__}")
            arrays = _default_examples(before) if examples is None else list(map(np.asarray, examples))
            graphs = [clean_up(trace(function, *arrays)) for function in (before, after)]
            _check(graphs[0], graphs[1], arrays)
            if when:
                _check_condition(when, arrays)
        sides = _Sides(before, after, when, graphs[0])
        super().__init__(str(name), "own", (_pattern(graphs[0].outputs[0]),), sides.equals)

    def __repr__(self) -> str:
        return f"<Rule {self.name!r}>"


def _default_examples(function: Callable[..., Any]) -> list[Array]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        raise AkgError("the arguments of before are not known; give examples") from None
    count = sum(x.default is x.empty for x in parameters)
    return list(np.random.default_rng(0).uniform(0.25, 1, (count, 4, 4)).astype(np.float32))


def _check(before: Graph, after: Graph, arrays: Sequence[Array]) -> None:
    for graph, which in ((before, "before"), (after, "after")):
        if len(graph.outputs) != 1 or graph.updates:
            raise AkgError(f"{which} must return one array, and write to no argument")
    if not before.outputs[0].operands or any(isinstance(t.definition, Data) for t in before.tensors):
        raise AkgError("before must compute its result from its arguments and from numbers alone")
    read = {operand for tensor in before.tensors for operand in tensor.operands}
    if unread := [tensor.origin for tensor in before.inputs if tensor not in read]:
        raise AkgError(f"before does not use its argument {unread[0]}")
    sizes = dict.fromkeys(before.inputs, 0)
    for tensor in before.tensors[len(sizes) :]:
        sizes[tensor] = 1 + sum(sizes[operand] for operand in tensor.operands)
    if max(sizes.values()) > MOST_OPERATORS:
        raise AkgError(f"before has more than {MOST_OPERATORS} operators")
    (old,), (new,) = before.outputs, after.outputs
    if (old.shape, old.dtype) != (new.shape, new.dtype):
        raise AkgError(f"before gives {old.dtype}{list(old.shape)}, and after {new.dtype}{list(new.shape)}")
    (want,), (got,) = (interpret(graph, arrays, exact=True) for graph in (before, after))
    scale = np.abs(want[np.isfinite(want)]).max(initial=0) if want.dtype.kind in "fc" else 0
    if not np.allclose(got, want, rtol=0, atol=_TOLERANCE * scale, equal_nan=True):
        raise AkgError("before and after give different values on the examples")


def _check_condition(when: Callable[..., bool], arrays: Sequence[Array]) -> None:
    try:
        bool(when(*arrays))
    except (TypeError, ValueError) as error:
        raise AkgError(f"when must take the arguments of before, and give True or False: {error}") from error


def _pattern(tensor: Tensor, at: int | None = None) -> Pattern:
    operands = tuple(_pattern(x, k) for k, x in enumerate(tensor.operands) if x.definition)
    return Pattern(signature(tensor), operands, at)


class _Sides:
    def __init__(
        self,
        before: Callable[..., Any],
        after: Callable[..., Any],
        when: Callable[..., bool] | None,
        model: Graph,
    ) -> None:
        self._functions, self._when, self._model = (before, after), when, model
        self._traced = functools.lru_cache(maxsize=256)(self._trace)

    def equals(self, tensor: Tensor, _: IsFixed) -> Iterator[Tensor]:
        arguments = self._arguments(tensor)
        if arguments and (graphs := self._traced(tuple((x.shape, x.dtype) for x in arguments))):
            (old,), (new,) = (replaced_inputs(graph, arguments) for graph in graphs)
            matched, traced = clean_up(Graph((), (tensor, old))).outputs
            if matched is traced and (new.shape, new.dtype) == (tensor.shape, tensor.dtype):
                yield new

    def _arguments(self, tensor: Tensor) -> list[Tensor] | None:
        """What stands in the places of the function's arguments."""
        bound, pending = dict[Tensor, Tensor](), [(self._model.outputs[0], tensor)]
        while pending:
            model, found = pending.pop()
            if model.definition is None:
                bound[model] = found
            elif len(model.operands) != len(found.operands):
                return None
            else:
                pending += zip(model.operands, found.operands, strict=True)
        return [bound[argument] for argument in self._model.inputs]

    def _trace(self, types: _Types) -> list[Graph] | None:
        arrays = [np.broadcast_to(np.zeros((), dtype), shape) for shape, dtype in types]
        if self._when and not self._when(*arrays):
            return None
        try:
            return [clean_up(trace(function, *arrays)) for function in self._functions]
        except Exception:  # both ran on the examples, so these shapes do not fit one side
            return None

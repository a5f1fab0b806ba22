"""Running a function on stand-ins."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from akgpy.errors import AkgError
from akgpy.frontends.tracing import overlap
from akgpy.frontends.tracing.inputs import Input, Inputs
from akgpy.frontends.tracing.mirror import Mirror
from akgpy.frontends.tracing.results import Results, leaves
from akgpy.frontends.tracing.script import Runner, Script
from akgpy.frontends.tracing.session import Session, active, current, sources
from akgpy.frontends.tracing.watching import Drift, Probe
from akgpy.ir.graph import Graph, Tensor

Function = Callable[..., Any]


@dataclass(frozen=True)
class Specialisation:
    """A function, traced for calls that are like one call."""

    graph: Graph
    script: Script
    arguments: list[str]  # the script's variables for the inputs of the graph
    labels: list[str]  # the names of the call's arguments, the positional ones first
    fixed: list[int]  # the inputs of the graph that are constants, whatever the user says
    proviso: str | None  # what the graph assumes of its inputs, and only the script checks

    def runner(self, program: Function) -> Runner:
        return self.script.build(program, self.arguments)


def trace(function: Function, /, *example_args: Any, **example_kwargs: Any) -> Graph:
    """The graph of what ``function`` does with arguments of these shapes and dtypes.

    Its inputs are the arrays, NumPy scalars and Python floats among the arguments, in order. Its outputs
    are the arrays and numbers in the result, in order. Other arrays that the function reads, such as
    globals, are copied into the graph as they are now.
    """
    with _traced(function, example_args, example_kwargs, None) as (returned, _, inputs):
        with _blaming(function):
            outputs = list(leaves(returned))
            if any(entry.is_written and entry.tensor.definition for entry in inputs.all):
                raise AkgError("it writes to an array that is not an argument; pass that array in, or use jit")
            if fixed := Probe(current().observed).inputs:
                raise AkgError(
                    f"Python code needs the value of {fixed[0].origin}, which is an input of the graph; "
                    "fix it with functools.partial, or use jit"
                )
        return _graph(function, [entry for entry in inputs.all if not entry.tensor.definition], outputs)


def specialise(
    function: Function, args: Sequence[Any], kwargs: Mapping[str, Any], drift: Drift
) -> Specialisation:
    """Trace ``function`` with captured arrays as hidden inputs, and write the script that calls it."""
    with _traced(function, args, kwargs, drift) as (returned, mirror, inputs):
        written = inputs.written()
        with _blaming(function):
            spans = overlap.spans([array for array, _, _ in inputs.arrays], written)
        labels = [*_labels(function, args, kwargs)[: len(args)], *kwargs]
        if not spans:
            return _finish(function, returned, mirror, inputs, written, labels)
    with _traced(function, args, kwargs, drift, spans) as (returned, mirror, inputs):
        traced = _finish(function, returned, mirror, inputs, written, labels)
        return replace(traced, proviso="its arguments overlap as they did; pass separate arrays")


@contextmanager
def _traced(
    function: Function,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    drift: Drift | None,
    spans: list[overlap.Span] | None = None,
) -> Iterator[tuple[Any, Mirror, Inputs]]:
    """Without ``drift`` there is no later call, so all that the function captures is taken as it is now."""
    if not callable(function):
        raise AkgError(f"a function is needed for tracing, not a {type(function).__name__}")
    script = Script()
    inputs = Inputs(script, drift is None, spans or [])
    mirror = Mirror(script, inputs, drift)
    script.require(f"len(args) == {len(args)} and " + (f"[*kwargs] == {[*kwargs]}" if kwargs else "not kwargs"))
    token = active.set(Session(mirror.reflect))
    try:
        with _blaming(function):
            labels = _labels(function, args, kwargs)
            positional = [
                mirror.reflect(value, script.fetch(f"args[{k}]", labels[k], argument=True))
                for k, value in enumerate(args)
            ]
            named = {
                name: mirror.reflect(value, script.fetch(f"kwargs[{name!r}]", name, argument=True))
                for name, value in kwargs.items()
            }
            twin = mirror.reflect(function)
        yield _call(twin, positional, named), mirror, inputs
    finally:
        active.reset(token)


def _call(function: Function, args: list[Any], kwargs: dict[str, Any]) -> Any:
    try:
        returned = function(*args, **kwargs)
    except (ValueError, TypeError) as error:  # NumPy puts its own error around one from __float__
        if isinstance(error.__cause__, AkgError):
            raise error.__cause__ from None
        raise
    if refusal := current().refusal:  # NumPy might not have failed, and then the handler gives a wrong result
        raise AkgError(f"{refusal} (the function caught this error, which cannot be traced)") from refusal
    return returned


def _name(function: Function) -> str:
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


@contextmanager
def _blaming(function: Function) -> Iterator[None]:
    try:
        yield
    except AkgError as error:
        error.args = (f"{_name(function)}: {error}",)
        raise
    except RecursionError:
        raise AkgError(
            f"{_name(function)}: an argument or a result is nested too deeply for Python's stack; flatten it"
        ) from None


def _labels(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[str]:
    """The names of the positional arguments."""
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except ValueError:
        signature = inspect.signature(lambda *args, **kwargs: None)
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise AkgError(f"the arguments do not fit {signature}: {error}") from None
    names = [name for name, p in signature.parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return names + [f"args[{k}]" for k in range(len(names), len(args))]


def _graph(function: Function, inputs: list[Input], outputs: list[Tensor]) -> Graph:
    updates = tuple((entry.tensor, entry.traced.tensor) for entry in inputs if entry.is_written)
    return Graph(tuple(entry.tensor for entry in inputs), tuple(outputs), updates, _name(function))


def _finish(
    function: Function, returned: Any, mirror: Mirror, inputs: Inputs, written: list[int], labels: list[str]
) -> Specialisation:
    script, results = mirror.script, Results(mirror)
    with _blaming(function):
        for replay in mirror.replays:
            replay(results.express)
        script.then(f"return {results.express(returned)}")
    inputs.require_layout(written)
    probe, variables = Probe(current().observed), {entry.tensor: entry.source for entry in inputs.all}
    if probe.inputs:
        script.require(f"{script.constant(probe)}({', '.join(variables[tensor] for tensor in probe.inputs)})")
    needed = set(sources(results.outputs + [entry.traced.tensor for entry in inputs.all if entry.is_written]))
    used = [entry for entry in inputs.all if entry.tensor in needed or entry.is_written or entry.is_argument]
    graph, fixed = (
        _graph(function, used, results.outputs),
        [k for k, entry in enumerate(used) if entry.is_fixed],
    )
    provisos = (f"{x.origin} keeps its value, which Python code needed; use akgpy.trace" for x in probe.inputs)
    return Specialisation(graph, script, [entry.source for entry in used], labels, fixed, next(provisos, None))

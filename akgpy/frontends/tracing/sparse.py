"""Stand-ins for graphs of nodes and edges, and for SciPy's sparse matrices.

The arrays of an adjacency are hidden inputs. They never change, so they count as constants of the program. A
matrix or an edge list may change, so the script finds its adjacency through a ``Watcher`` in each call.
"""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import MethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from akgpy import ops
from akgpy.errors import AkgError
from akgpy.frontends import adjacency
from akgpy.frontends.adjacency import Adjacency, Watcher
from akgpy.frontends.tracing import dispatch
from akgpy.frontends.tracing.array import Traced, tensor_of
from akgpy.frontends.tracing.script import Path
from akgpy.frontends.tracing.session import current, operation, sources
from akgpy.frontends.tracing.watching import fingerprint
from akgpy.ir import dtypes
from akgpy.ir.graph import Tensor
from akgpy.ops import graphs

if TYPE_CHECKING:
    from akgpy.frontends.tracing.mirror import Mirror

_ARITHMETIC = ("add", "sub", "mul", "truediv", "pow", "matmul")
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_OTHERS = ("neg", "abs", "getitem", "setitem", "iadd", "isub", "imul", "itruediv")


@dataclass(frozen=True, eq=False)
class TracedGraph:
    """What traced code holds in the place of an ``Adjacency``."""

    links: graphs.Edges
    values: Tensor | None  # the weights
    #: Gives what ``graphs.with_self_loops`` does.
    with_self_loops: Callable[[], tuple[graphs.Edges, Tensor]]

    @property
    def shape(self) -> tuple[int, int]:
        return self.links.shape

    @property
    def edges(self) -> Any:
        return np.stack([Traced(self.links.sources), Traced(self.links.targets)]).astype(np.int64)

    @property
    def weights(self) -> Traced | None:
        return None if self.values is None else Traced(self.values)


@dataclass(frozen=True)
class EdgeList:
    """Reflecting it gives a ``TracedGraph``."""

    ends: Tensor
    nodes: int | None


def can_stand_for(value: Any) -> bool:
    return isinstance(value, Adjacency) or (adjacency.is_matrix(value) and value.ndim == 2)


def stand_in(mirror: Mirror, value: Any, path: Path) -> TracedGraph | TracedMatrix:
    script, name = mirror.script, path.variable
    script.require_same(f"type({name})", type(value))
    if isinstance(value, Adjacency):
        return _prepared(mirror, value, path)
    script.require(f"({name}.shape, {name}.dtype) == {script.constant((value.shape, value.dtype))}")
    return TracedMatrix(value, (mirror, path))


def listed(mirror: Mirror, edges: EdgeList) -> TracedGraph:
    """A list that the caller has is sorted before the call. One that the program computes is not."""
    ends, inputs = edges.ends, mirror.inputs
    adjacency.check_edge_list(ends.shape, ends.dtype)
    if not sources([ends]):
        graph: TracedGraph = mirror.reflect(adjacency.from_edges(current().value(ends), None, edges.nodes))
        return graph
    if ends.definition is None and not inputs.snapshots:
        for array, path, traced in inputs.arrays:
            if traced.tensor is ends:
                return _watched(mirror, array, path, edges.nodes)
    if edges.nodes is None:
        raise AkgError("the number of nodes depends on the data; pass gnn.graph(edges, nodes=...) in its place")
    links = graphs.edge_list(ends, edges.nodes)
    return TracedGraph(links, None, functools.cache(functools.partial(graphs.with_self_loops, links)))


def _prepared(mirror: Mirror, graph: Adjacency, path: Path) -> TracedGraph:
    mirror.script.require(f"{path.variable}._form == {mirror.script.constant(graph._form)}")

    def opened(real: Adjacency, source: str) -> tuple[graphs.Edges, dict[str, Tensor]]:
        parts = {
            name: mirror.inputs.fixed(array, Path(f"{source}._arrays[{name!r}]", f"{path.label}.{name}"))
            for name, array in real._arrays.items()
        }
        known = {parts[name]: parts[f"sorted_{name}"] for name in ("sources", "targets") if "order" in parts}
        rows = graphs.Rows(parts["pointers"], parts.get("order"), known.get)
        return graphs.Edges(parts["sources"], parts["targets"], real.shape, rows), parts

    def with_self_loops() -> tuple[graphs.Edges, Tensor]:
        edges, parts = opened(graph._looped, f"{path.variable}._looped")
        return edges, parts["numbers"]

    edges, parts = opened(graph, path.variable)
    return TracedGraph(edges, parts.get("weights"), functools.cache(with_self_loops))


def _watched(mirror: Mirror, value: Any, path: Path, nodes: int | None = None) -> TracedGraph:
    watcher = Watcher(nodes)
    graph = watcher(value)

    def replay(_: Any) -> None:
        if watcher(value) is not graph:
            raise AkgError(f"it changes {path.label} after using it; change it outside the function")

    mirror.replays.append(replay)
    found = mirror.script.fetch(f"{mirror.script.constant(watcher)}({path.variable})", path.label)
    return _prepared(mirror, graph, found)


class TracedMatrix(dispatch.Symbolic):
    """A product with an array is traced. All else goes to the real matrix, which must then stay as it is."""

    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, real: Any, place: tuple[Mirror, Path] | None = None) -> None:
        """A matrix without a ``place`` was made while tracing."""
        vars(self).update(_real=real, _place=place, _is_pinned=place is None, _graph=None)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._real)

    def known(self) -> bool:
        return True

    def concrete(self) -> Any:
        if not self._is_pinned:
            script, path = self._place[0].script, self._place[1]
            mark = script.constant(fingerprint(self._real))
            script.require(f"{script.constant(fingerprint)}({path.variable}) == {mark}")
        vars(self).update(_is_pinned=True, _graph=None)  # whoever gets it may change it
        return self._real

    def traced_graph(self) -> TracedGraph:
        if self._graph is None and self._place is None:
            vars(self)["_graph"] = current().reflect(adjacency.from_matrix(self._real))
        elif self._graph is None:
            vars(self)["_graph"] = _watched(self._place[0], self._real, self._place[1])
        graph: TracedGraph = self._graph
        return graph

    @property
    def T(self) -> TracedMatrix:  # noqa: N802
        with operation("T"):
            if self._place is None:
                return TracedMatrix(self._real.T)
            mirror, path = self._place
            return TracedMatrix(self._real.T, (mirror, Path(f"{path.variable}.T", f"{path.label}.T")))

    def dot(self, other: Any) -> Any:
        return _operate("matmul" if np.ndim(other) else "mul", self, other)

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "dtype", "format"):
            return getattr(self._real, name)
        found = getattr(self.concrete(), name)
        if not isinstance(found, MethodType):
            return _wrapped(found)
        return lambda *args, **kwargs: _forwarded(getattr(self.concrete(), name), *args, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        _forwarded(setattr, self, name, value)

    def __iter__(self) -> Iterator[Any]:
        return map(_wrapped, self.concrete())

    def __repr__(self) -> str:
        return f"<traced {type(self._real).__name__}{list(self._real.shape)}>"


@dispatch.rule("sparse")
def _wrapped(value: Any) -> Any:
    return TracedMatrix(value) if adjacency.is_matrix(value) and value.ndim == 2 else value


def _forwarded(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with operation("scipy.sparse"):
        real = dispatch.concrete(args)
        made = function(*real, **{name: dispatch.concrete(x) for name, x in kwargs.items()})
        return args[0] if real and made is real[0] else _wrapped(made)


def _product(matrix: TracedMatrix, other: Traced) -> Traced:
    with operation("matmul"):
        if other.ndim not in (1, 2) or len(other) != matrix.shape[1]:
            raise AkgError(f"a sparse matrix {matrix.shape} and an array {other.shape} do not fit a product")
        graph = matrix.traced_graph()
        assert graph.values is not None
        dtype = np.result_type(graph.values.dtype, other.dtype)
        counted = dtypes.INT64 if dtype == dtypes.BOOL else dtype
        total = graphs.aggregate(graph.links, tensor_of(other, counted), "sum", ops.cast(graph.values, counted))
        return Traced(ops.cast(total, dtype))


def _operate(name: str, left: Any, right: Any) -> Any:
    matrix, other = (left, right) if isinstance(left, TracedMatrix) else (right, left)
    is_product = name == "matmul" or (name == "mul" and sys.modules["scipy.sparse"].isspmatrix(matrix._real))
    if not is_product or not isinstance(other, Traced) or not other.ndim:
        return _forwarded(getattr(operator, name), left, right)
    return _product(matrix, other) if matrix is left else _product(matrix.T, other.T).T


def _method(function: Callable[..., Any], first: Any, *, reflected: bool = False) -> Callable[..., Any]:
    return lambda *operands: function(first, *operands[:: -1 if reflected else 1])


for _name in (*_ARITHMETIC, *_COMPARISONS):
    setattr(TracedMatrix, f"__{_name}__", _method(_operate, _name))
for _name in _ARITHMETIC:
    setattr(TracedMatrix, f"__r{_name}__", _method(_operate, _name, reflected=True))
for _name in _OTHERS:
    setattr(TracedMatrix, f"__{_name}__", _method(_forwarded, getattr(operator, _name)))

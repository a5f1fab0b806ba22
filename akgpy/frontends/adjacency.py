"""Graphs of nodes and edges as users give them: checked, copied, and sorted by target."""

import operator
import sys
from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np

from akgpy.errors import AkgError
from akgpy.ir.dtypes import Array
from akgpy.ir.graph import Shape
from akgpy.runtime.arguments import as_array

MOST_NODES = MOST_EDGES = 2**31 - 1


class Adjacency:
    """A graph that never changes. Make one with ``gnn.graph`` or ``gnn.from_csr``."""

    def __init__(self, shape: tuple[int, int], arrays: dict[str, Array]) -> None:
        """``arrays`` has pointers, sources and targets, and may have weights and numbers.

        Unless the edges are sorted, it has their order too, and their sorted_sources and sorted_targets.
        """
        self._shape, self._arrays = shape, arrays
        #: All that a program depends on.
        self._form: Hashable = shape, tuple((name, x.shape, x.dtype) for name, x in arrays.items())

    @property
    def shape(self) -> tuple[int, int]:
        """The number of targets and of sources."""
        return self._shape

    @property
    def edges(self) -> Array:
        """The sources and the targets, as two rows. Values per edge are in this order."""
        return np.stack([self._arrays["sources"], self._arrays["targets"]], dtype=np.int64)

    @property
    def weights(self) -> Array | None:
        return self._arrays["weights"].copy() if "weights" in self._arrays else None

    @cached_property
    def _looped(self) -> "Adjacency":
        """With exactly one edge from each node to itself. Its numbers are as in ``graphs.with_self_loops``.

        Edges that belong to no row fill it up, so that its shapes do not depend on how many loops there were.
        """
        sources, targets, nodes = self._arrays["sources"], self._arrays["targets"], self._shape[0]
        _check_count(len(sources) + nodes, MOST_EDGES, "edges with the self loops")
        is_loop, own = sources == targets, np.arange(nodes, dtype=np.int32)
        order = self._arrays.get("order", np.arange(len(sources), dtype=np.int32))
        kept, loops = order[~is_loop[order]], np.flatnonzero(is_loop).astype(np.int32)
        last = np.full(nodes, -1, np.int32)
        np.maximum.at(last, targets[loops], loops)
        ends = _pointers(targets[kept], nodes)

        def joined(old: Array, new: Array) -> Array:
            return np.concatenate([np.insert(old, ends[1:], new), np.zeros(len(loops), np.int32)])

        arrays = {"sources": joined(sources[kept], own), "targets": joined(targets[kept], own)}
        pointers = ends + np.arange(nodes + 1, dtype=np.int32)
        return Adjacency(self._shape, arrays | {"pointers": pointers, "numbers": joined(kept, last)})

    def __repr__(self) -> str:
        targets, sources = self._shape
        nodes = f"{targets} nodes" if targets == sources else f"{targets} targets, {sources} sources"
        return f"<Adjacency: {nodes}, {len(self._arrays['sources'])} edges>"


def is_matrix(value: Any) -> bool:
    """Whether it is a sparse matrix or array of SciPy's, which is not imported for this."""
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and bool(sparse.issparse(value))


def from_edges(edges: Any, weights: Any = None, nodes: int | None = None) -> Adjacency:
    ends = _array(edges, "the edge list")
    check_edge_list(ends.shape, ends.dtype)
    count = (
        min(int(ends.max(initial=0)) + 1, MOST_NODES) * bool(ends.size) if nodes is None else node_count(nodes)
    )
    return _from_ends(ends[0], ends[1], weights, (count, count))


def check_edge_list(shape: Shape, dtype: np.dtype[Any]) -> None:
    if len(shape) != 2 or shape[0] != 2:
        advice = "; transpose it" if shape[1:] == (2,) else ""
        raise AkgError(f"an edge list has two rows, of sources and of targets, not the shape {shape}{advice}")
    if dtype.kind not in "iu" and shape[1]:
        raise AkgError(f"an edge list holds integers, not {dtype}")


def node_count(nodes: Any) -> int:
    if not hasattr(nodes, "__index__") or isinstance(nodes, bool) or nodes < 0:
        raise AkgError(f"the number of nodes must be an integer of 0 or more, not {nodes!r}")
    return _check_count(operator.index(nodes), MOST_NODES, "nodes")


def from_csr(pointers: Any, indices: Any, weights: Any = None, columns: int | None = None) -> Adjacency:
    rows, found, count = _expanded(pointers, indices, None)
    return _from_ends(found, rows, weights, (count, count if columns is None else node_count(columns)))


def from_matrix(matrix: Any) -> Adjacency:
    """The entry in row ``i`` and column ``j`` is an edge from ``j`` to ``i``."""
    if len(matrix.shape) != 2:
        raise AkgError(f"a graph's matrix has two axes, not the shape {matrix.shape}")
    shape = node_count(matrix.shape[0]), node_count(matrix.shape[1])
    first, second, weights = _parts(matrix)
    if matrix.format == "csr":
        rows, columns, _ = _expanded(first, second, shape[0])
    elif matrix.format == "csc":
        columns, rows, _ = _expanded(first, second, shape[1])
    else:
        rows, columns = _integers(first, "the rows"), _integers(second, "the columns")
        if len(rows) != len(columns):
            raise AkgError(f"the matrix has {len(rows)} row indices, but {len(columns)} column indices")
    return _from_ends(columns, rows, weights, shape)


class Watcher:
    """Gives the adjacency of a matrix or of an edge list, and makes it again only if that has changed."""

    def __init__(self, nodes: int | None = None) -> None:
        self._nodes = nodes
        self._latest: tuple[list[Array], Adjacency] | None = None  # replaced whole, so threads may share it

    def __call__(self, value: Any) -> Adjacency:
        """All values have one type and shape."""
        is_list, latest = isinstance(value, np.ndarray), self._latest
        parts = [value] if is_list else [np.asarray(part) for part in _parts(value)]
        if latest is None or not all(map(_has_same_bits, latest[0], parts)):
            made = from_edges(value, None, self._nodes) if is_list else from_matrix(value)
            latest = self._latest = [part.copy(order="K") for part in parts], made
        return latest[1]


def _has_same_bits(a: Array, b: Array) -> bool:
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    bits = np.dtype(f"u{a.itemsize}" if a.itemsize <= 8 else f"V{a.itemsize}")
    return bool((a.view(bits) == b.view(bits)).all())


def _parts(matrix: Any) -> tuple[Any, Any, Any]:
    """SciPy's own conversions trust the pointers, so they are avoided where they could go astray."""
    if matrix.format in ("csr", "csc"):
        return matrix.indptr, matrix.indices, matrix.data
    try:
        entries = matrix.tocoo(copy=False)
    except (ValueError, TypeError, IndexError) as error:
        raise AkgError(f"the {matrix.format} matrix is malformed: {error}") from None
    return entries.row, entries.col, entries.data


def _array(value: Any, name: str) -> Array:
    if not isinstance(value, list | tuple | range):
        return as_array(value, name)
    try:
        return np.array(value)
    except ValueError:
        raise AkgError(f"{name}: its rows differ in length") from None


def _integers(value: Any, name: str) -> Array:
    array = _array(value, name)
    if array.ndim != 1 or (array.dtype.kind not in "iu" and array.size):
        raise AkgError(f"{name} must be a vector of integers, not {array.dtype}{list(array.shape)}")
    return array


def _check_count(count: int, most: int, noun: str) -> int:
    if count > most:
        raise AkgError(f"the graph has {count} {noun}; the limit is {most}")
    return count


def _expanded(pointers: Any, indices: Any, lines: int | None) -> tuple[Array, Array, int]:
    """For each entry of a compressed matrix its line and its index there, and the number of lines."""
    starts, found = _integers(pointers, "the pointers"), _integers(indices, "the indices")
    wanted = max(len(starts), 1) if lines is None else lines + 1
    if len(starts) != wanted:
        raise AkgError(f"there are {len(starts)} pointers, but {wanted} are needed: one more than the nodes")
    if starts[0] != 0:
        raise AkgError(f"pointer 0 is {starts[0]}, but the pointers must start at 0")
    if len(falls := np.flatnonzero(starts[1:] < starts[:-1])):
        k = falls[0]
        raise AkgError(f"the pointers fall from {starts[k]} to {starts[k + 1]} at pointer {k + 1}")
    if starts[-1] != len(found):
        raise AkgError(f"the last pointer is {starts[-1]}, but there are {len(found)} indices")
    numbers = np.arange(node_count(wanted - 1), dtype=np.int32)
    return np.repeat(numbers, np.diff(starts).astype(np.int64)), found, wanted - 1


def _pointers(targets: Array, nodes: int) -> Array:
    """Of sorted targets."""
    return np.searchsorted(targets, np.arange(nodes + 1, dtype=np.int32)).astype(np.int32)


def _from_ends(sources: Array, targets: Array, weights: Any, shape: tuple[int, int]) -> Adjacency:
    _check_count(len(sources), MOST_EDGES, "edges")
    for ends, nodes, noun in ((sources, shape[1], "source"), (targets, shape[0], "target")):
        if ends.size and not 0 <= int(ends.min()) <= int(ends.max()) < nodes:
            k = int(np.argmax((ends < 0) | (ends >= nodes)))
            allowed = f"it must be from 0 to {nodes - 1}" if nodes else "there are no nodes"
            raise AkgError(
                f"the {noun} {ends[k]} of edge {k}, {sources[k]} -> {targets[k]}, is out of range; {allowed}"
            )
    sources, targets = sources.astype(np.int32), targets.astype(np.int32)
    arrays = {"sources": sources, "targets": targets}
    if weights is not None:
        values = _array(weights, "the weights")
        check_weights(values.shape, values.dtype, len(sources))
        arrays["weights"] = values.astype(values.dtype.newbyteorder("="), order="C")
    if (targets[1:] < targets[:-1]).any():
        keys = np.sort(targets.astype(np.int64) << 32 | np.arange(len(targets)))  # quicker than a stable sort
        order, targets = keys.astype(np.int32), (keys >> 32).astype(np.int32)
        arrays |= {"order": order, "sorted_sources": sources[order], "sorted_targets": targets}
    return Adjacency(shape, arrays | {"pointers": _pointers(targets, shape[0])})


def check_weights(shape: Shape, dtype: np.dtype[Any], edges: int) -> None:
    if shape != (edges,) or dtype.kind in "OSUMm":
        raise AkgError(f"the weights must be {edges} numbers, one for each edge, not {dtype}{list(shape)}")

"""A graph taken apart into its form, and the numbers that may differ between graphs of one form."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from akgpy.ir import walk
from akgpy.ir.affine import Affine, Atom, Iter, Loaded, Quotient, affine
from akgpy.ir.dtypes import Array, DType
from akgpy.ir.expr import Const, Expr, Read
from akgpy.ir.graph import Compute, Data, Graph, Scatter, Tensor
from akgpy.ir.reducers import Reducer

Hole = int  # a position among the numbers


class Scalar(NamedTuple):
    dtype: DType
    bits: Hole


Reference = int | Scalar  # to an earlier node of the same tensor; each use of a constant stands for itself


class Sum(NamedTuple):
    constant: Hole
    terms: tuple[tuple["int | Divided | Fetched", Hole], ...]  # an iterator is given by its number


class Divided(NamedTuple):
    numerator: Sum
    divisor: Hole


class Fetched(NamedTuple):
    value: Reference
    extent: Hole
    manner: tuple[bool, str, bool]  # the other fields of ``Loaded``


class Node(NamedTuple):
    kind: type[Expr]
    dtype: DType
    args: tuple[Reference, ...]
    affines: tuple[Sum, ...]
    fields: tuple[Any, ...]  # a tensor is given by its number


class Entry(NamedTuple):
    """A tensor."""

    kind: type  # of its definition
    dtype: DType
    shape: tuple[Hole, ...]
    domain: tuple[Hole, ...]
    nodes: tuple[Node, ...]
    values: tuple[Reference, ...]
    reducer: Reducer | None = None
    scatter: tuple[int, tuple[Sum, ...], str | None] | None = None  # its base, index and combiner


class Form(NamedTuple):
    entries: tuple[Entry, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    updates: tuple[tuple[int, ...], ...]


class Outline:
    """Form, numbers and arrays together hold all that decides the graph's results."""

    def __init__(self, graph: Graph) -> None:
        self.numbers: list[Any] = []  # integers, and the bytes of scalars
        self.arrays: dict[int, Array] = {}  # by their tensors' numbers
        self.parts: list[tuple[Hole, Hole]] = []  # extents, each with a stride or a divisor used along it
        roots = [*graph.inputs, *graph.outputs, *(new for _, new in graph.updates)]
        tensors = walk.postorder(roots, _operands)
        self._numbers = {tensor: k for k, tensor in enumerate(tensors)}
        self._entries: list[Entry] = []
        for tensor in tensors:
            self._entries.append(self._entry(tensor))

        def numbered(chosen: Iterable[Tensor]) -> tuple[int, ...]:
            return tuple(map(self._numbers.__getitem__, chosen))

        self.form = Form(
            tuple(self._entries),
            numbered(graph.inputs),
            numbered(graph.outputs),
            tuple(map(numbered, graph.updates)),
        )
        self.name, self.origins = graph.name, [tensor.origin for tensor in tensors]
        self.nbytes = [0 if _is_view(tensor) else tensor.nbytes for tensor in tensors]

    def _hole(self, number: Hashable) -> Hole:
        self.numbers.append(number)
        return len(self.numbers) - 1

    def _entry(self, tensor: Tensor) -> Entry:
        how, shape = tensor.definition, tuple(map(self._hole, tensor.shape))
        self._domain = domain = tuple(self._hole(axis.extent) for axis in tensor.domain)
        self._places: dict[Expr, int] = {}
        if isinstance(how, Data):
            self.arrays[len(self._entries)] = how.array
        nodes = tuple(self._node(x) for x in walk.nodes(tensor.expressions) if not isinstance(x, Const))
        entry = Entry(type(how), tensor.dtype, shape, domain, nodes, ())
        if isinstance(how, Scatter):
            scatter = self._numbers[how.base], tuple(map(self._sum, how.index)), how.combiner
            return entry._replace(values=(self._reference(how.value),), scatter=scatter)
        if isinstance(how, Compute):
            return entry._replace(values=tuple(map(self._reference, how.values)), reducer=how.reducer)
        return entry

    def _reference(self, node: Expr) -> Reference:
        if isinstance(node, Const):
            return Scalar(node.dtype, self._hole(node.value.tobytes()))
        return self._places[node]

    def _node(self, node: Expr) -> Node:
        self._places[node] = len(self._places)
        args, affines = tuple(map(self._reference, node.args)), tuple(map(self._sum, node.affines))
        if not isinstance(node, Read):
            return Node(type(node), node.dtype, args, affines, tuple(getattr(node, k) for k in node.__slots__))
        source = self._numbers[_source(node.tensor)]
        for extent, index in zip(self._entries[source].shape, affines, strict=True):
            self.parts += [(extent, stride) for _, stride in index.terms if self.numbers[stride] > 1]
        return Node(Read, node.dtype, args, affines, (source,))

    def _sum(self, value: Affine) -> Sum:
        return Sum(self._hole(value.constant), tuple((self._atom(a), self._hole(k)) for a, k in value.terms))

    def _atom(self, atom: Atom) -> int | Divided | Fetched:
        if isinstance(atom, Quotient):
            divided = Divided(self._sum(atom.numerator), self._hole(atom.divisor))
            axes = (axis for axis, _ in divided.numerator.terms if isinstance(axis, int))
            self.parts += [(self._domain[axis], divided.divisor) for axis in axes]
            return divided
        if isinstance(atom, Loaded):
            manner = atom.wraps, atom.noun, atom.checked
            return Fetched(self._reference(atom.value), self._hole(atom.extent), manner)
        assert isinstance(atom, Iter), "only the compiler makes parameters"
        return atom.number


def _is_view(tensor: Tensor) -> bool:
    how = tensor.definition
    return isinstance(how, Compute) and how.reducer is None and isinstance(how.values[0], Read)


def _source(tensor: Tensor) -> Tensor:
    """Past copies of a tensor's first elements, which a front end leaves out when they are all of it."""
    while _is_view(tensor) and (read := tensor.expressions[0]).affines == tuple(map(affine, tensor.axes)):
        assert isinstance(read, Read)
        tensor = read.tensor
    return tensor


def _operands(tensor: Tensor) -> list[Tensor]:
    base = [tensor.definition.base] if isinstance(tensor.definition, Scatter) else []
    return base + [_source(read.tensor) for read in walk.reads(tensor.expressions)]

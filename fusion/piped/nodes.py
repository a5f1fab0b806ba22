"""Operations for expressions: one for each node, over only the axes that it has."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from akgpy.fusion.piped import subscripts
from akgpy.fusion.piped.operations import Action, Operation, Transfer, Value
from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine, Iter
from akgpy.ir.dtypes import DType
from akgpy.ir.expr import Apply, Bitcast, Cast, Const, Expr, Guard, Position, Read, Select
from akgpy.ir.graph import Tensor
from akgpy.tiling import mapping as tiling
from akgpy.tiling.footprints import operands
from akgpy.tiling.piped.code import dense
from akgpy.tiling.problem import Access

Source = Value | Const

_NAMES = {Cast: "cast", Bitcast: "bitcast", Select: "select"}


class Nodes:
    """It adds to ``section``."""

    def __init__(self, axes: Sequence[Iter], names: Mapping[Tensor, str], mapping: tiling.Mapping) -> None:
        self.axes, self.names, self.mapping = axes, names, mapping
        self.section, self.carries = list[Action](), False
        self.known: dict[Expr, Source] = {}  # in this section
        self.bound: dict[Expr | Tensor, Source] = {}  # variables, and the tensors that the nest writes
        self.wanted: dict[Expr, Value] = {}  # where a node had best be put
        self.bounds: dict[Read, tuple[Affine, ...]] = {}
        self._numbers = itertools.count()

    def temporary(self, axes: Iterable[int], dtype: DType) -> Value:
        return Value(dense(self.mapping.order_of(axes), dtype.itemsize), dtype)

    def variable(self, source: Source) -> Expr:
        variable = expr.variable(f"v{next(self._numbers)}", source.dtype)
        self.bound[variable] = source
        return variable

    def is_in_order(self, value: Value) -> bool:
        """Whether its rows lie along the lanes of an operation on it."""
        layout = value.layout
        if not layout.dims:
            return True
        lane = self.mapping.order_of(layout.axes)[-1]
        return layout.dims[0].terms == ((1, lane),) and (layout.strides[lane] or 0) >= 0

    def emit(self, name: str, target: Value, *sources: Source | Affine, over: Iterable[int] = ()) -> Value:
        """An operation ``over`` more axes than its target has folds them."""
        folds = frozenset(over) - target.layout.axes
        own = tuple(dim.terms[0][1] for dim in reversed(target.layout.dims))
        axes = own if name == "shuffle" else self.mapping.order_of(target.layout.axes | folds)
        self.section.append(Operation(name, axes, target, sources, folds, self.carries))
        return target

    def _operands(self, node: Expr) -> tuple[Expr, ...]:
        if node in self.known or (isinstance(node, Read) and node.tensor in self.bound):
            return ()
        if isinstance(node, Guard):
            return () if self._pieced(node) else (subscripts.as_choice(node),)
        if isinstance(node, Read | Position) and not node.affines[0].is_linear:
            whole = node.affines[0]
            return (subscripts.computed(subscripts.parted(whole)[1] if isinstance(node, Read) else whole),)
        return () if _is_ramp(node) else node.args

    def evaluate(self, root: Expr) -> Source:
        children: dict[Expr, tuple[Expr, ...]] = {}
        for node in walk.postorder([root], lambda node: children.setdefault(node, self._operands(node))):
            if node not in self.known:
                self.known[node] = self._node(node, [self.known[child] for child in children[node]])
        return self.known[root]

    def _node(self, node: Expr, sources: Sequence[Source]) -> Source:
        if isinstance(node, Const):
            return node
        if (key := node.tensor if isinstance(node, Read) else node) in self.bound:
            return self.bound[key]
        if isinstance(node, Read):
            return self._taken(node, self.load(node, *map(self.held, sources)))
        if isinstance(node, Guard):
            load = None if sources else self._pieced(node)
            return self._taken(node, load) if load else sources[0]
        if _is_ramp(node):
            ramp = (node.args[0] if node.args else node).affines[0]
            return self.emit("iota", self._target(node, {axis.number for axis in ramp.iters()}), ramp)
        axes = set[int]().union(*(source.layout.axes for source in sources if isinstance(source, Value)))
        name = node.primitive if isinstance(node, Apply) else _NAMES.get(type(node), "cast")
        return self.emit(name, self._target(node, axes), *sources)

    def _target(self, node: Expr, axes: set[int]) -> Value:
        wanted = self.wanted.pop(node, None)
        return wanted if wanted and wanted.layout.axes == axes else self.temporary(axes, node.dtype)

    # Loads

    def strides(self, address: Affine) -> tuple[int | None, ...]:
        return tuple(address.stride(axis) for axis in self.axes)

    def staged(self, tensor: Tensor, strides: tuple[int | None, ...], *, is_written: bool) -> Value:
        name, itemsize = self.names[tensor], tensor.dtype.itemsize
        access = Access(name, itemsize, tensor.size, strides, "write" if is_written else "read")
        (layout,) = operands([[access]], self.mapping.problem.extents)
        return Value(layout, tensor.dtype, is_staged=True)

    def load(self, node: Read, index: Value | None = None) -> Transfer:
        address, bounds = subscripts.parted(node.affines[0])[0], self.bounds.get(node, ())
        if index is None:
            bounds += tuple(c for c in (address, node.tensor.size - 1 - address) if c.bounds()[0] < 0)
        return Transfer(
            self.staged(node.tensor, self.strides(node.affines[0]), is_written=False),
            node.tensor,
            address,
            bounds,
            index,
        )

    def _pieced(self, guard: Guard) -> Transfer | None:
        """Loads that put a concatenation together in one buffer, if its pieces are read alike."""
        loads = []
        for node, path in subscripts.pieces_of(guard):
            read = node.args[0] if isinstance(node, Cast) else node
            if not isinstance(read, Read) or not read.affines[0].is_linear or read.tensor in self.bound:
                return None
            load = self.load(read)
            loads.append(replace(load, bounds=tuple(dict.fromkeys(load.bounds + path))))
        first = max(loads, key=lambda load: load.tensor.size)
        # An axis that only chooses the piece, as in a stack, gets a dimension of its own.
        strides = tuple(first.address.coefficient(a) or (None if a in guard.iters else 0) for a in self.axes)
        value = self.staged(first.tensor, strides, is_written=False)
        value = replace(value, layout=replace(value.layout, size=sum(load.tensor.size for load in loads)))
        dims = value.layout.dims
        lane = self.axes[dims[0].terms[0][1]]
        is_plain = all(len(dim.terms) == 1 for dim in dims) and all((stride or 0) >= 0 for stride in strides)
        if not is_plain or any(
            x.tensor.dtype != value.dtype
            or x.address.coefficient(lane) not in (0, first.address.coefficient(lane))
            for x in loads
        ):
            return None
        return replace(
            first, value=value, others=tuple(replace(x, value=value) for x in loads if x is not first)
        )

    def _taken(self, node: Expr, load: Transfer) -> Value:
        self.section.append(load)
        value, axes = load.value, set(load.value.layout.axes)
        is_cast = value.dtype != node.dtype
        if not self.is_in_order(value):
            value = self.emit(
                "shuffle", self.temporary(axes, value.dtype) if is_cast else self._target(node, axes), value
            )
        return self.emit("cast", self._target(node, axes), value) if is_cast else value

    def held(self, source: Source) -> Value:
        return (
            source if isinstance(source, Value) else self.emit("copy", self.temporary((), source.dtype), source)
        )


def _is_ramp(node: Expr) -> bool:
    """Whether it is a linear position, as it is or converted."""
    inner = node.args[0] if isinstance(node, Cast) else node
    return isinstance(inner, Position) and inner.affines[0].is_linear

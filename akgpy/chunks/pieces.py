"""The graph that all chunks of one shape run."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from akgpy.chunks import merging
from akgpy.chunks.cuts import Cut, Motion, motion_of, moving_axes, operand_motions
from akgpy.chunks.route import Part, Piece, Share
from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine, Atom, Clamped, Iter, Loaded, Parameter, Quotient, affine
from akgpy.ir.dtypes import INT64
from akgpy.ir.expr import Expr, Read
from akgpy.ir.graph import Graph, Scatter, Tensor, Window, reachable
from akgpy.rewrite.mapping import redefined, rewritten
from akgpy.rewrite.windows import Windows, as_tensor, axis_places


def cut_piece(
    roots: Sequence[Tensor], inside: Sequence[Tensor], spans: Mapping[Cut, tuple[Affine, int]], name: str
) -> Piece:
    """``spans`` has a chunk's first point and its size along each cut. Cut k is the parameter k."""
    parts: dict[Tensor, list[Tensor]] = {}
    windows: dict[Tensor, Window] = {}
    wanted: list[tuple[Tensor, Window]] = []
    for root in roots:
        own, places = (
            {cut.axes[root]: span for cut, span in spans.items() if root in cut.axes},
            axis_places(root),
        )
        reduced = {axis: span for axis, span in own.items() if axis not in places}
        kept = {places[axis]: span for axis, span in own.items() if axis in places}
        parts[root] = merging.parts_of(root, reduced) if reduced else [root]
        windows[root] = _window(root, kept)
        wanted += [(part, _window(part, kept)) for part in parts[root]]
    seeds = [expr.read(part, window.points) for part, window in wanted]
    known = {*inside, *(operand for tensor in inside for operand in tensor.operands)}
    added = walk.postorder((x for own in parts.values() for x in own), lambda t: set(t.operands) - known)
    copies = _Copies(seeds, [*inside, *(tensor for tensor in added if tensor not in known)])
    cut_out = Windows(copies.seeds, copies.inside)
    inputs = {t: Tensor(cut_out.of[t].shape, t.dtype, None, t.origin) for t in cut_out.sources}
    values = zip(cut_out.cut_out({}, inputs), wanted, strict=True)
    outputs = [as_tensor(value, window.shape) for value, (_, window) in values]
    graph = _with_point(Graph(tuple(inputs.values()), tuple(outputs), name=name, is_checked=True), len(spans))
    sources = tuple(Part(copies.originals[t], cut_out.of[t]) for t in inputs)
    return Piece(graph, sources, _shares(parts, windows, outputs, list(spans)), copies.twice)


def _window(tensor: Tensor, spans: Mapping[int, tuple[Affine, int]]) -> Window:
    sides = [spans.get(k, (Affine(), extent)) for k, extent in enumerate(tensor.shape)]
    return Window(tuple(start for start, _ in sides), tuple(size for _, size in sides))


def _shares(
    parts: Mapping[Tensor, Sequence[Tensor]],
    windows: Mapping[Tensor, Window],
    outputs: Sequence[Tensor],
    cuts: Sequence[Cut],
) -> tuple[Share, ...]:
    alike: dict[tuple[tuple[int, ...], tuple[int, ...]], dict[Tensor, range]] = defaultdict(dict)
    first = 0
    for root, own in parts.items():
        reduced = tuple(k for k, cut in enumerate(cuts) if cut.reduces(root))
        kept = tuple(k for k, cut in enumerate(cuts) if root in cut.axes and k not in reduced)
        alike[kept, reduced][root] = range(first, first := first + len(own))
    return tuple(
        Share(
            tuple(Part(root, windows[root]) for root in roots),
            tuple(k for numbers in roots.values() for k in numbers),
            kept,
            reduced,
            tuple(k for k in range(len(cuts)) if k not in kept + reduced),
            merging.merging({r: (windows[r].shape, [outputs[k] for k in ks]) for r, ks in roots.items()})
            if reduced
            else None,
        )
        for (kept, reduced), roots in alike.items()
    )


class _Copies:
    """A copy of each tensor for each way in which its window moves.

    In ``K @ K.T`` one window of ``K`` moves with the rows and another with the columns. A single window that
    held both would be all of ``K``.
    """

    def __init__(self, seeds: Sequence[Expr], inside: Sequence[Tensor]) -> None:
        motions: dict[Tensor, dict[Motion, None]] = defaultdict(dict)
        for read in walk.reads(seeds):
            motions[read.tensor][motion_of(read.affines, {})] = None
        for tensor in reversed(inside):
            for motion in motions.get(tensor, ()):
                for operand, moved in operand_motions(tensor, motion):
                    motions[operand][moved] = None
        own = set(inside)
        self._copies = {
            (t, m): replace(t, definition=None) for t in motions if t not in own for m in motions[t]
        }
        self.originals = {copy: tensor for (tensor, _), copy in self._copies.items()}
        self.inside = [self._copy(tensor, motion) for tensor in inside for motion in motions.get(tensor, ())]
        self.seeds = self._redirected(seeds, {})
        self.twice = frozenset(tensor for tensor in inside if len(motions.get(tensor, ())) > 1)

    def _copy(self, tensor: Tensor, motion: Motion) -> Tensor:
        moving, how = moving_axes(tensor, motion), tensor.definition
        base = {how.base: self._copies[how.base, motion]} if isinstance(how, Scatter) else {}
        copy = self._copies[tensor, motion] = replace(
            redefined(tensor, self._redirected(tensor.expressions, moving), base)
        )
        return copy

    def _redirected(self, values: Sequence[Expr], moving: Mapping[Iter, frozenset[int]]) -> tuple[Expr, ...]:
        def own(node: Expr, _: tuple[Expr, ...], index: tuple[Affine, ...]) -> Expr | None:
            if not isinstance(node, Read):
                return None
            return expr.read(self._copies[node.tensor, motion_of(node.affines, moving)], index)

        return walk.transform(values, own)


def _with_point(graph: Graph, count: int) -> Graph:
    """``graph`` loading its parameters from one more input, if it has any left."""
    point = Tensor((count,), INT64, None, "the chunk's point")

    def loaded(index: Affine) -> Affine:
        return sum((atom_value(atom) * k for atom, k in index.terms), affine(index.constant))

    def atom_value(atom: Atom) -> Affine:
        if isinstance(atom, Parameter):
            return affine(Loaded(point[atom.number], atom.extent, checked=False))
        if isinstance(atom, Clamped):
            return affine(Loaded(expr.position(loaded(atom.value)), atom.extent, checked=False))
        return loaded(atom.numerator) // atom.divisor if isinstance(atom, Quotient) else affine(atom)

    def rule(node: Expr, args: tuple[Expr, ...], affines: tuple[Affine, ...]) -> Expr | None:
        return (
            walk.rebuild(node, args, tuple(map(loaded, affines)))
            if any(a.has_parameters for a in affines)
            else None
        )

    def without_parameters(tensor: Tensor) -> Tensor:
        values = walk.transform(tensor.expressions, rule)
        return (
            tensor
            if values == tensor.expressions
            else redefined(tensor, values, {x: x for x in tensor.operands})
        )

    graph = rewritten(graph, without_parameters)
    return replace(graph, inputs=(*graph.inputs, point)) if point in reachable(graph.outputs) else graph

"""Fusion after tiling: the part of each producer that one slice of a consumer needs, halo included.

A slice is named by parameters. Going from readers to what they read, each tensor gets a *window*: an
origin that is affine in the parameters, and a constant shape. isl gives the shape, as the image of the
readers' windows. A window that would stick out of its tensor is moved back inside, so one shape serves
all slices. The windows then make a small graph that computes a slice from the tensors outside.
"""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from akgpy import ops
from akgpy.ir import expr, walk
from akgpy.ir.affine import Affine, Clamped, Iter, Loaded, Parameter, affine
from akgpy.ir.expr import Expr, Read
from akgpy.ir.extents import Open, pieces
from akgpy.ir.graph import Compute, Scatter, Shape, Tensor, Window, iterators, own_point
from akgpy.poly.slices import reach

_Wanted = tuple[Affine, ...] | Window  # subscripts, or the window of a reader that is read at its own points


class Windows:
    """All that ``seeds`` need. The tensors of ``inside``, each after those that it reads, are recomputed."""

    def __init__(self, seeds: Sequence[Expr], inside: Sequence[Tensor]) -> None:
        self.seeds = seeds
        self.of: dict[Tensor, Window] = {}  # for the tensors inside, and for those that they read
        self._inside: list[Tensor] = []  # those that are needed, the last first
        self._wanted: dict[Tensor, list[_Wanted]] = defaultdict(list)
        self._want(seeds)
        for tensor in reversed(inside):
            if tensor in self._wanted:
                window = self.of[tensor] = _covering(tensor, self._wanted.pop(tensor))
                self._inside.append(tensor)
                if isinstance(tensor.definition, Scatter):
                    self._wanted[tensor.definition.base].append(window.points)
                    self._want(self._values(tensor))
                elif all(_only_reads(node) for node in walk.nodes(tensor.expressions) if node.affines):
                    for read in tensor.reads:
                        is_alike = read.tensor.shape == tensor.shape and read.affines == own_point(tensor.shape)
                        self._wanted[read.tensor].append(
                            window if is_alike else _moved(read.affines, tensor.shape, window)
                        )
                else:  # a guard that holds in all the window takes its other reads away
                    self._want(self._values(tensor))
        self.sources = list(self._wanted)
        self.of |= {tensor: _covering(tensor, subscripts) for tensor, subscripts in self._wanted.items()}

    def _values(self, tensor: Tensor) -> tuple[Expr, ...]:
        (origin, shape), places = self.of[tensor], axis_places(tensor)
        points = {axis: origin[k] + affine(Iter(axis.number, shape[k])) for axis, k in places.items()}
        return walk.substitute(tensor.expressions, points)

    def _want(self, values: Sequence[Expr]) -> None:
        for read in walk.reads(values):
            self._wanted[read.tensor].append(read.affines)

    def cut_out(self, whole: Mapping[Tensor, Tensor], cut: Mapping[Tensor, Tensor]) -> tuple[Expr, ...]:
        """The seeds, reading windows. Each source has a stand-in: for all of it, or for its window."""
        cut = dict(cut)

        def redirected(node: Expr, _: tuple[Expr, ...], index: tuple[Affine, ...]) -> Expr | None:
            if not isinstance(node, Read):
                return None
            if node.tensor not in cut:
                return expr.read(whole[node.tensor], index)
            origin = self.of[node.tensor].origin
            return expr.read(cut[node.tensor], [at - start for at, start in zip(index, origin, strict=True)])

        for tensor in reversed(self._inside):
            how, window, values = (
                tensor.definition,
                self.of[tensor],
                walk.transform(self._values(tensor), redirected),
            )
            if isinstance(how, Scatter):
                (base,) = walk.transform([expr.read(how.base, window.points)], redirected)
                cut[tensor] = _scattered_into(tensor, window, as_tensor(base, window.shape), values)
                continue
            assert isinstance(how, Compute)
            how = Compute(values, how.reduced, how.reducer)
            cut[tensor] = Tensor(window.shape, tensor.dtype, how, tensor.origin)
        return walk.transform(self.seeds, redirected)


def as_tensor(value: Expr, shape: Shape) -> Tensor:
    """The tensor that has ``value`` at each point of ``shape``, which may be the one that it reads."""
    if isinstance(value, Read) and value.tensor.shape == shape and value.affines == own_point(shape):
        return value.tensor
    return Tensor(shape, value.dtype, Compute((value,)))


def axis_places(tensor: Tensor) -> dict[Iter, int]:
    """The iterators that run along one of the tensor's axes, each with the number of that."""
    if not isinstance(how := tensor.definition, Scatter):
        return {axis: axis.number for axis in tensor.axes}
    sides = enumerate(zip(how.index, tensor.shape, strict=True))
    return {a: k for k, (at, n) in sides for a in how.axes if at == affine(a) and a.extent == n > 1}


def _scattered_into(tensor: Tensor, window: Window, base: Tensor, values: Sequence[Expr]) -> Tensor:
    """A point that may fall anywhere along an axis, and misses the window, lands in a spare slot beyond it."""
    how, places = tensor.definition, axis_places(tensor)
    assert isinstance(how, Scatter)
    index, widths = [], []
    for k, (value, start, size) in enumerate(zip(values[1:], *window, strict=True)):
        at, may_miss = expr.as_index(value) - start, size < tensor.shape[k] and k not in places.values()
        if may_miss:
            at = expr.loaded(
                expr.where(expr.position(at) < 0, size, expr.position(at)), size + 1, checked=False
            )
        index.append(at)
        widths.append((0, int(may_miss)))
    axes = tuple(Iter(a.number, window.shape[places[a]] if a in places else a.extent) for a in how.axes)
    padded = ops.pad(base, widths, 0) if any(map(any, widths)) else base
    whole = replace(
        tensor, shape=padded.shape, definition=Scatter(padded, axes, tuple(index), values[0], how.combiner)
    )
    return as_tensor(expr.read(whole, own_point(window.shape)), window.shape)


def open_piece(number: int, extent: Open, size: int) -> tuple[Affine, int]:
    """The start and the size of the piece of an open axis that the parameter of that number names."""
    start = affine(Parameter(number, pieces(extent, size))) * size
    return start, Open(size, affine(Clamped(extent.live - start, size + 1))) if size > 1 else 1


def _only_reads(node: Expr) -> bool:
    return isinstance(node, Read) and not node.operands


@functools.lru_cache(maxsize=4096)
def _moved(index: tuple[Affine, ...], shape: Shape, window: Window) -> tuple[Affine, ...]:
    points = dict(zip(iterators(shape), window.points, strict=True))
    return tuple(subscript.replace(points) for subscript in index)


def _covering(tensor: Tensor, wanted: Sequence[_Wanted]) -> Window:
    if isinstance(wanted[0], Window) and all(other is wanted[0] for other in wanted):
        return wanted[0]
    reads = [x.points if isinstance(x, Window) else x for x in dict.fromkeys(wanted)]
    sides = [_side([index[k] for index in reads], extent) for k, extent in enumerate(tensor.shape)]
    return Window(tuple(start for start, _ in sides), tuple(size for _, size in sides))


def _side(subscripts: Sequence[Affine], extent: int) -> tuple[Affine, int]:
    """The start and the size of a run that holds those values of the subscripts that are in range."""
    if any(isinstance(atom, Loaded) for subscript in subscripts for atom in subscript.atoms()):
        return Affine(), extent
    return _affine_side(tuple(dict.fromkeys(subscripts)), extent)


@functools.lru_cache(maxsize=4096)
def _affine_side(subscripts: tuple[Affine, ...], extent: int) -> tuple[Affine, int]:
    base = subscripts[0].replace(dict.fromkeys(subscripts[0].iters(), Affine()))
    if isinstance(extent, Open):
        return _open_side(subscripts, base, extent)
    ends = [end for subscript in subscripts for end in reach(subscript - base)]
    start, size = base + min(ends), max(ends) - min(ends) + 1
    if size >= extent:
        return Affine(), extent
    if not start.terms:
        return affine(min(max(start.constant, 0), extent - size)), size
    low, high = reach(start)
    return start if low >= 0 and high + size <= extent else affine(Clamped(start, extent - size + 1)), size


def _open_side(subscripts: Sequence[Affine], base: Affine, extent: Open) -> tuple[Affine, int]:
    """A slice's own piece of the axis, or else all of it: any other run might reach past the live extent."""
    for atom, size in base.terms:
        if isinstance(atom, Parameter) and 0 < size < extent:
            start, length = open_piece(atom.number, extent, size)
            steps = [
                affine(axis) for subscript in subscripts for axis in subscript.iters() if axis.extent == length
            ]
            if all(subscript - start in (Affine(), *steps) for subscript in subscripts):
                return start, length
    return Affine(), extent

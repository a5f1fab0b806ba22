"""Reading and writing parts of a tensor, by slices and by tensors of indices."""

from collections.abc import Callable, Sequence
from functools import partial

from akgpy.errors import AkgError
from akgpy.ir import expr
from akgpy.ir.affine import Affine, Region, affine
from akgpy.ir.dtypes import INT64
from akgpy.ir.expr import Const, Expr, Position
from akgpy.ir.graph import Compute, Shape, Tensor
from akgpy.ops import scalars
from akgpy.ops.core import compute, full, scatter
from akgpy.ops.elements import broadcast_read, broadcast_shapes

#: Per axis, one position or a range of them, all in bounds. A None stands for a new axis of extent 1.
Window = Sequence[int | range | None]
#: Per axis, a tensor of positions, or None for the whole axis.
Indices = Sequence[Tensor | None]


def window_shape(window: Window) -> Shape:
    return tuple(1 if part is None else len(part) for part in window if not isinstance(part, int))


def subscript(x: Tensor, window: Window) -> Tensor:
    """``x[window]``."""
    if list(window) == [range(extent) for extent in x.shape]:
        return x

    def element(*index: Affine) -> Expr:
        steps = iter(index)
        at: list[Affine | int] = []
        for part in window:
            if isinstance(part, int):
                at.append(part)
            elif part is None:
                next(steps)
            else:
                at.append(next(steps) * part.step + part.start)
        return x[tuple(at)]

    return compute(window_shape(window), element)


def assign(x: Tensor, window: Window, value: Tensor) -> Tensor:
    """A copy of ``x`` after ``x[window] = value``. It is pointwise: affine guards choose the source."""
    shape = window_shape(window)
    _check_fit(value, shape)
    if 0 in shape:
        return x
    if value.shape == x.shape and list(window) == [range(extent) for extent in x.shape]:
        return value

    def element(*index: Affine) -> Expr:
        positions = iter(index)
        inside, source = Region(()), []
        for part in window:
            if part is None:
                source.append(affine(0))
            elif isinstance(part, int):
                inside &= next(positions).equals(part)
            else:
                step = abs(part.step)
                distance = (next(positions) - part.start) * (part.step // step)
                inside &= (distance >= 0) & (distance <= (len(part) - 1) * step) & (distance % step <= 0)
                source.append(distance // step)
        return expr.where(inside, broadcast_read(value, source), x[index])

    return compute(x.shape, element)


def gather(x: Tensor, indices: Indices, *, leading: bool = False) -> Tensor:
    """NumPy's advanced indexing. The index tensors broadcast together. Their axes take the place of the
    indexed ones if those are neighbours, and come first if they are not, or if ``leading`` says so.
    """
    shape, source = _addressing(x, indices, leading)
    return compute(shape, lambda *index: expr.read(x, source(index)))


def put(
    x: Tensor, indices: Indices, value: Tensor, combiner: str | None = None, *, leading: bool = False
) -> Tensor:
    """A copy of ``x`` with ``value`` written, or combined, at the places that ``gather`` reads."""
    shape, target = _addressing(x, indices, leading)
    _check_fit(value, shape)
    return scatter(x, shape, lambda *index: (target(index), broadcast_read(value, index)), combiner)


def take_along_axis(x: Tensor, positions: Tensor, axis: int) -> Tensor:
    """``out[..., j, ...] = x[..., positions[..., j, ...], ...]``; the other axes broadcast."""
    if positions.ndim != x.ndim:
        raise AkgError(f"the indices {positions.shape} need as many axes as the tensor {x.shape}")

    def element(*index: Affine) -> Expr:
        at = [affine(0) if extent == 1 else i for i, extent in zip(index, x.shape, strict=True)]
        at[axis] = _looked_up(positions, index, x.shape[axis])
        return expr.read(x, at)

    return compute(broadcast_shapes((*x.shape[:axis], 1, *x.shape[axis + 1 :]), positions.shape), element)


def search(table: Tensor, values: Tensor, *, right: bool = False) -> Tensor:
    """How many elements of the sorted ``table`` are below each value, or with ``right`` not above it.

    It is a binary search without branches, one tensor per halving. NaN sorts last. A table with
    several axes is a stack of tables, one for each row of values.
    """
    length = table.shape[-1]

    def below(a: Expr, b: Expr) -> Expr:
        return (a < b) | (scalars.isnan(b) & ~scalars.isnan(a))

    def advance(step: int, counts: Tensor, *index: Affine) -> Expr:
        count, value = counts[index], values[index]
        entry = table[(*index[: table.ndim - 1], expr.loaded(count + (step - 1), length, checked=False))]
        return expr.where(~below(value, entry) if right else below(entry, value), count + step, count)

    counts, remaining = full(values.shape, 0, INT64), length
    while remaining:  # the answer is from counts to counts + remaining
        step = (remaining + 1) // 2
        counts, remaining = compute(values.shape, partial(advance, step, counts)), remaining - step
    return counts


def _check_fit(value: Tensor, shape: Shape) -> None:
    if value.ndim > len(shape) or any(
        extent not in (1, wanted) for extent, wanted in zip(value.shape[::-1], shape[::-1], strict=False)
    ):
        raise AkgError(f"a value of shape {value.shape} cannot be written to a part of shape {shape}")


def _addressing(
    x: Tensor, indices: Indices, leading: bool
) -> tuple[Shape, Callable[[Sequence[Affine]], list[Affine]]]:
    """The shape of ``x[indices]``, and the map from a subscript of that to one of ``x``."""
    indexed = [axis for axis, positions in enumerate(indices) if positions is not None]
    common = broadcast_shapes(*(positions.shape for positions in indices if positions is not None))
    first = 0 if leading or indexed[-1] - indexed[0] >= len(indexed) else indexed[0]
    last = first + len(common)
    whole = [extent for extent, positions in zip(x.shape, indices, strict=True) if positions is None]

    def address(index: Sequence[Affine]) -> list[Affine]:
        others = iter((*index[:first], *index[last:]))
        return [
            next(others) if positions is None else _looked_up(positions, index[first:last], extent)
            for positions, extent in zip(indices, x.shape, strict=True)
        ]

    return (*whole[:first], *common, *whole[first:]), address


def _looked_up(positions: Tensor, index: Sequence[Affine], extent: int) -> Affine:
    """An element of an index tensor as a subscript. One that counts, as ``arange`` does, stays affine."""
    element = broadcast_read(positions, index)
    definition = positions.definition
    if isinstance(definition, Compute) and definition.reducer is None and positions.size:
        (value,) = definition.values
        if isinstance(value, Const):
            return expr.loaded(value, extent, wraps=True)
        if isinstance(value, Position) and value.affines[0].is_linear:
            at = value.affines[0].replace(dict(zip(positions.axes, element.affines, strict=True)))
            low, high = at.bounds()
            if low >= 0 and high < extent:
                return at
    return expr.loaded(element, extent, wraps=True)

"""Convolutions with channels first, and their two adjoints. Each is a plain sum of products."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from akgpy.errors import AkgError
from akgpy.ir.affine import Affine
from akgpy.ir.expr import Expr
from akgpy.ir.graph import Shape, Tensor
from akgpy.ir.reducers import SUM
from akgpy.ops.core import compute, full, reduction
from akgpy.ops.indexing import assign
from akgpy.ops.movement import concat, reshape
from akgpy.ops.sliding import Pads, Sliding, framed


def convolve(
    x: Tensor, w: Tensor, strides: Sequence[int], pads: Pads, dilations: Sequence[int], groups: int = 1
) -> Tensor:
    """``[n, c, *space]`` with ``[f, c / groups, *window]`` to ``[n, f, *places]``."""
    _check(x, w, groups, channels=w.shape[1] * groups if w.ndim > 1 else 0)
    sliding = Sliding.over(x.shape[2:], w.shape[2:], strides, pads, dilations)
    rank, features, channels = x.ndim - 2, w.shape[0] // groups, w.shape[1]
    shape = (x.shape[0], w.shape[0], *sliding.places)
    if not x.size or not w.size:
        return full(shape, 0, x.dtype)
    padded = sliding.padded(x, 0)

    def element(n: Affine, g: Affine, f: Affine, *index: Affine) -> Expr:
        place, taps, c = index[:rank], index[rank:-1], index[-1]
        return padded[(n, g * channels + c, *sliding.at(place, taps))] * w[(g * features + f, c, *taps)]

    grouped = (x.shape[0], groups, features, *sliding.places)
    return reshape(reduction(grouped, (*w.shape[2:], channels), SUM, element), shape)


def weight_gradient(
    x: Tensor,
    gradient: Tensor,
    window: Sequence[int],
    strides: Sequence[int],
    pads: Pads,
    dilations: Sequence[int],
    groups: int = 1,
) -> Tensor:
    """The adjoint of ``convolve(x, w, ...)`` in ``w``, applied to ``gradient``."""
    sliding = Sliding.over(x.shape[2:], window, strides, pads, dilations, places=gradient.shape[2:])
    rank, features, channels = x.ndim - 2, gradient.shape[1] // groups, x.shape[1] // groups
    shape = (gradient.shape[1], channels, *window)
    if not x.size or not gradient.size:
        return full(shape, 0, x.dtype)
    padded = sliding.padded(x, 0)

    def element(g: Affine, f: Affine, c: Affine, *index: Affine) -> Expr:
        taps, n, place = index[:rank], index[rank], index[rank + 1 :]
        return gradient[(n, g * features + f, *place)] * padded[(n, g * channels + c, *sliding.at(place, taps))]

    grouped = (groups, features, channels, *window)
    return reshape(reduction(grouped, (x.shape[0], *sliding.places), SUM, element), shape)


class _Phases(NamedTuple):
    """Neighbouring remainders of a result's position by the stride, which meet equally many taps."""

    number: int
    first_tap: int  # of the first of them
    taps: int
    shift: int  # from a position's quotient to the place that meets its first tap


def _phases(size: int, stride: int, before: int) -> list[_Phases]:
    def kind(phase: int) -> tuple[int, int]:
        shift, tap = divmod(phase + before, stride)
        return len(range(tap, size, stride)), shift

    runs = ((key, list(run)) for key, run in itertools.groupby(range(stride), kind))
    return [_Phases(len(run), (run[0] + before) % stride, *key) for key, run in runs]


def convolve_transposed(
    x: Tensor, w: Tensor, strides: Sequence[int], pads: Pads, dilations: Sequence[int], groups: int = 1
) -> Tensor:
    """The adjoint of ``convolve`` in its image: ``[n, c, *places]`` with ``[c, f / groups, *window]``.

    ``pads`` are cut from the result, and a negative one adds zeros. Positions with one remainder by the
    stride meet the same taps, so they form a convolution of their own and no product with a gap is made.
    """
    _check(x, w, groups, channels=w.shape[0] if w.ndim else 0)
    Sliding.check(x.ndim - 2, w.shape[2:], strides, pads, dilations)
    space = tuple(
        (n - 1) * stride + (size - 1) * dilation + 1 - sum(pad)
        for n, size, stride, pad, dilation in zip(
            x.shape[2:], w.shape[2:], strides, pads, dilations, strict=True
        )
    )
    if min(space, default=0) < 0:
        raise AkgError(f"the padding {list(pads)} is larger than the result")
    shape = (x.shape[0], w.shape[1] * groups, *space)
    if not x.size or not w.size or 0 in shape:
        return full(shape, 0, x.dtype)
    # With a dilation too, the taps of a remainder are uneven. Such an axis gets zeros between its places.
    gaps = [stride if dilation > 1 else 1 for stride, dilation in zip(strides, dilations, strict=True)]
    if max(gaps, default=1) > 1:
        lengths = [(n - 1) * gap + 1 for n, gap in zip(x.shape[2:], gaps, strict=True)]
        window = [*map(range, x.shape[:2]), *(range(0, n, gap) for n, gap in zip(lengths, gaps, strict=True))]
        x = assign(full((*x.shape[:2], *lengths), 0, x.dtype), window, x)
        strides = [stride // gap for stride, gap in zip(strides, gaps, strict=True)]
    by_phase = _by_phase(x, w, space, strides, [before for before, _ in pads], dilations, groups)

    def element(n: Affine, f: Affine, *place: Affine) -> Expr:
        split = (
            part for at, stride in zip(place, strides, strict=True) for part in (at // stride, at % stride)
        )
        return by_phase[(n, f // w.shape[1], f % w.shape[1], *split)]

    return compute(shape, element)


def _by_phase(
    x: Tensor,
    w: Tensor,
    space: Shape,
    strides: Sequence[int],
    befores: Sequence[int],
    dilations: Sequence[int],
    groups: int,
) -> Tensor:
    """The result as ``[n, groups, f, quotient, remainder, quotient, remainder, ...]``."""
    rank, channels = len(space), w.shape[0] // groups
    runs = [_phases(*sizes) for sizes in zip(w.shape[2:], strides, befores, strict=True)]
    quotients = [-(-n // stride) for n, stride in zip(space, strides, strict=True)]
    lowest = [min(r.shift - (r.taps - 1) * dilations[k] for r in runs[k] if r.taps) for k in range(rank)]
    ends = [quotients[k] + max(r.shift for r in runs[k] if r.taps) for k in range(rank)]
    padded = framed(x, [(-lowest[k], ends[k] - x.shape[2 + k]) for k in range(rank)], 0)

    def block(chosen: Sequence[_Phases]) -> Tensor:
        def element(n: Affine, g: Affine, f: Affine, *index: Affine) -> Expr:
            c, places, taps = g * channels + index[-1], [], []
            for k, run in enumerate(chosen):
                back = run.taps - 1 - index[2 * rank + k]  # so that the places ascend
                places.append(index[2 * k] + run.shift - lowest[k] - back * dilations[k])
                taps.append(index[2 * k + 1] + run.first_tap + back * strides[k])
            return padded[(n, c, *places)] * w[(c, f, *taps)]

        split = (size for count, run in zip(quotients, chosen, strict=True) for size in (count, run.number))
        shape = (x.shape[0], groups, w.shape[1], *split)
        return reduction(shape, (*(run.taps for run in chosen), channels), SUM, element)

    def joined(chosen: tuple[_Phases, ...]) -> Tensor:
        if len(chosen) == rank:
            return block(chosen)
        parts = [joined((*chosen, run)) for run in runs[len(chosen)]]
        return concat(parts, 4 + 2 * len(chosen)) if len(parts) > 1 else parts[0]

    return joined(())


def _check(x: Tensor, w: Tensor, groups: int, channels: int) -> None:
    if x.ndim < 2 or w.ndim != x.ndim or groups < 1 or w.shape[0] % groups or x.shape[1] != channels:
        raise AkgError(
            f"the image {x.shape} and the weights {w.shape} do not fit a convolution in {groups} groups"
        )

"""Several loop nests run one slice at a time, so that what passes between them stays in a core's cache.

A slice is a box of the last nest's result. Each *step* is a small graph with a plan of its own, made
for one core. Where a size does not divide its axis, the last slice has steps of its own.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import islpy as isl

from akgpy.fusion.inlining import Given, Inlined
from akgpy.fusion.layouts import Layout
from akgpy.fusion.nests import Nest
from akgpy.fusion.online import Attention, OnlineState
from akgpy.ir import expr, extents, walk
from akgpy.ir.affine import Affine, Iter, Parameter, affine, dot
from akgpy.ir.expr import Read
from akgpy.ir.graph import Graph, Shape, Tensor, Window, reachable
from akgpy.ir.statements import Statement, buffer
from akgpy.poly.masks import unmasked_slices
from akgpy.poly.slices import Sharing, slice_loops
from akgpy.rewrite.mapping import spelt_out
from akgpy.rewrite.windows import Windows, as_tensor, open_piece
from akgpy.tiling import TilePlan, slicing
from akgpy.tiling.machine import Machine
from akgpy.tiling.problem import Problem, ceil_div

if TYPE_CHECKING:
    from akgpy.fusion.plan import FusionPlan

Planner = Callable[[Graph, Given], "FusionPlan"]

_QUARTERS = 4


@dataclass(frozen=True, eq=False)
class Step:
    plan: FusionPlan
    buffers: tuple[Tensor, ...]  # what its inputs and its output are
    domain: isl.Set  # the coordinates at which it runs
    counts: tuple[int, ...]  # those that are open bound their coordinates further


@dataclass(frozen=True, eq=False)
class Slices:
    statements: tuple[Statement, ...]  # those that it stands for
    sources: tuple[Tensor, ...]
    targets: tuple[Tensor, ...]
    shape: Shape  # of a slice; an online softmax adds its number of keys
    states: tuple[Tensor, ...]  # of an online softmax; each core has its own
    steps: tuple[Step, ...]
    sharing: Sharing
    tiles: TilePlan  # of its longest nest, with the time of the whole
    extents: Shape  # that ``shape`` cuts
    recut: Callable[[Shape], Slices]  # the same nests in slices of another shape

    @property
    def tasks(self) -> int:
        return self.sharing.cores

    @property
    def problem(self) -> Problem:
        """That of its longest nest."""
        return max(inner_nests(self.steps), key=lambda pair: pair[0] * pair[1].tiles.compute_seconds)[1].problem

    def loops(self) -> isl.AstNode:
        """Those of one core."""
        return slice_loops([s.domain for s in self.steps], [s.counts for s in self.steps], self.sharing)

    def renamed(self, buffers: dict[Tensor, Tensor], nests: Sequence[Nest]) -> Slices:
        """The same slices on other ``buffers``, in the place of ``nests``, of which the last comes first."""
        new = buffers | {state: buffer(state.size, state.dtype) for state in self.states}

        def own(old: Sequence[Tensor]) -> tuple[Tensor, ...]:
            return tuple(new.get(held, held) for held in old)  # all share the symbols

        return replace(
            self,
            statements=tuple(statement for nest in reversed(nests) for statement in nest.statements),
            sources=own(self.sources),
            targets=own(self.targets),
            states=own(self.states),
            steps=tuple(replace(step, buffers=own(step.buffers)) for step in self.steps),
            recut=lambda shape: self.recut(shape).renamed(buffers, nests),
        )

    def with_plans(self, plans: Sequence[FusionPlan]) -> Slices:
        """With other tiles in its steps."""
        steps = tuple(replace(step, plan=plan) for step, plan in zip(self.steps, plans, strict=True))
        before, after = ([(runs, nest.tiles) for runs, nest in inner_nests(own)] for own in (self.steps, steps))
        old, new = (sum(runs * slicing.core_seconds(tiles) for runs, tiles in own) for own in (before, after))
        longest = max(after, key=lambda pair: pair[0] * pair[1].compute_seconds)[1]
        return replace(self, steps=steps, tiles=replace(longest, seconds=self.tiles.seconds * (new / old)))

    def lines(self, name: Callable[[Tensor], str]) -> Iterator[str]:
        yield f"slices of {self.shape} on {self.tasks} cores, predicted {self.tiles.seconds * 1e6:.3g} us"
        for step in self.steps:
            yield f"  at {step.domain}, with " + ", ".join(map(name, step.buffers))
            yield from (f"    {line}" for line in str(step.plan).splitlines())


Part = Nest | Slices


def inner_nests(steps: Sequence[Step]) -> list[tuple[int, Nest]]:
    """The nests of all steps, each with the number of times that it runs."""
    return [
        (step.domain.count_val().to_python(), nest)
        for step in steps
        for group in step.plan.groups
        for nest in group.nests
        if isinstance(nest, Nest)
    ]


class Result(NamedTuple):
    """The tensor that is sliced. Its axes may be split into several here."""

    tensor: Tensor
    extents: Shape
    places: tuple[tuple[int, int], ...]  # for each of these axes, the tensor's axis and the step along that
    strides: tuple[int, ...]

    def read(self, window: Window) -> Read:
        index = [Affine()] * self.tensor.ndim
        for at, (axis, step) in zip(window.points, self.places, strict=True):
            index[axis] += at * step
        return expr.read(self.tensor, index)


class _Piece(NamedTuple):
    """The slices along one axis that have the same size."""

    start: Affine
    size: int
    first: int
    number: int  # of slices


def _pieces(number: int, extent: int, size: int) -> list[_Piece]:
    if isinstance(extent, extents.Open):
        if size >= extent:
            return [_Piece(Affine(), extent, 0, 1)]
        return [_Piece(*open_piece(number, extent, size), 0, extents.pieces(extent, size))]
    whole, rest = divmod(extent, size)
    pieces = [_Piece(affine(Parameter(number, whole)) * size, size, 0, whole)]
    return pieces + [_Piece(affine(whole * size), rest, whole, 1)] * bool(rest)


def first_window(result: Result, shape: Shape) -> Window:
    """The slices that have the full shape."""
    sides = enumerate(zip(result.extents, shape, strict=True))
    pieces = [_pieces(k, extent, size)[0] for k, (extent, size) in sides]
    return Window(tuple(piece.start for piece in pieces), tuple(piece.size for piece in pieces))


def online_shape(
    attention: Attention, result: Result, inside: Sequence[Tensor], machine: Machine
) -> tuple[Shape, int] | None:
    """A slice's shape and its keys per block, or None if slices of the result do not cut the scores."""
    probe = Windows([result.read(first_window(result, (1,) * len(result.extents)))], inside).of
    if attention.result not in probe:
        return None
    moving = {
        axis: sorted({atom.number for atom in start.atoms() if isinstance(atom, Parameter)})
        for axis, start in zip(attention.result.axes, probe[attention.result].origin, strict=True)
    }
    if any(axis.extent > 1 and not moving[axis] for axis in moving.keys() & attention.score.iters):
        return None
    sliced = {k for axis, ks in moving.items() if axis in attention.score.iters for k in ks}
    queries = [k for axis, ks in moving.items() if axis not in attention.weight.iters for k in ks]
    query, itemsize = queries[-1] if queries else None, attention.result.dtype.itemsize
    return slicing.online_shape(
        result.extents, sliced, query, attention.key.extent, itemsize, machine, is_masked=_is_masked(attention)
    )


def _is_masked(attention: Attention) -> bool:
    """Whether a mask hides a part of the queries from a part of the keys, so that blocks can be skipped."""
    score, queries = spelt_out(attention.score), attention.score.iters - attention.weight.iters
    axes = [axis for axis in (attention.key, *sorted(queries)[-1:]) if axis.extent >= _QUARTERS]
    corners = [Parameter(k, _QUARTERS) for k in range(len(axes))]
    parts = {
        axis: affine(corner) * (axis.extent // _QUARTERS) + affine(Iter(axis.number, axis.extent // _QUARTERS))
        for axis, corner in zip(axes, corners, strict=True)
    }
    live = unmasked_slices(walk.substitute([score], parts)[0], corners)
    return len(axes) == 2 and live.count_val().to_python() < _QUARTERS**2


class Cutter:
    """Makes the steps that compute ``result``, recomputing the tensors of ``inside``."""

    def __init__(self, result: Result, inside: Sequence[Tensor], program: Inlined, planner: Planner) -> None:
        self.result, self.inside, self.program, self.planner = result, inside, program, planner
        self.steps: list[Step] = []
        self.states: list[Tensor] = []
        self._whole = _StandIns()

    def cut(self, shape: Shape, attention: Attention | None, keys: int) -> None:
        """With ``attention``, a last coordinate steps through its keys, that many at a time."""
        sides = enumerate(zip(self.result.extents, shape, strict=True))
        for pieces in itertools.product(*(_pieces(k, extent, size) for k, (extent, size) in sides)):
            window = Window(tuple(piece.start for piece in pieces), tuple(piece.size for piece in pieces))
            if attention is None:
                self._finish(window, Windows([self.result.read(window)], self.inside), None, pieces)
            else:
                self._online(window, attention, keys, pieces)

    def _online(self, window: Window, attention: Attention, keys: int, pieces: Sequence[_Piece]) -> None:
        after = Windows([self.result.read(window)], [t for t in self.inside if t is not attention.result])
        state = OnlineState(attention, after.of[attention.result])
        self.states = self.states or [buffer(t.size, t.dtype) for t in state.tensors]  # the first is largest
        self._add(state.started(), state, [*pieces, _Piece(Affine(), 1, 0, 1)])
        for piece in _pieces(len(pieces), attention.key.extent, keys):
            every = [*pieces, piece]
            terms = Windows(state.terms(piece.start, piece.size), self.inside)
            coordinates = [Parameter(k, p.first + p.number) for k, p in enumerate(every)]
            live = _box(every) & unmasked_slices(spelt_out(terms.seeds[0]), coordinates)
            if not live.is_empty():
                score, weight = terms.cut_out(self._whole, {})
                self._add(state.merged(score, weight, piece.size), state, every, live)
        last = ceil_div(attention.key.extent, keys) - 1
        self._finish(window, after, state, [*pieces, _Piece(Affine(), 1, last, 1)])

    def _finish(
        self, window: Window, needs: Windows, state: OnlineState | None, pieces: Sequence[_Piece]
    ) -> None:
        (value,) = needs.cut_out(self._whole, {state.attention.result: state.finished()} if state else {})
        output = as_tensor(value, window.shape)
        pitches = self.program.pitches.get(self.program.buffers[self.result.tensor], ())
        layout = Layout(self.result.strides, dot(window.origin, self.result.strides), pitches)
        self._add(Graph((), (output,)), state, pieces, layout=layout)

    def _add(
        self,
        graph: Graph,
        state: OnlineState | None,
        pieces: Sequence[_Piece],
        domain: isl.Set | None = None,
        layout: Layout | None = None,
    ) -> None:
        """``graph`` gets as its inputs the states, and the stand-ins that it reads."""
        used = set(reachable([*graph.outputs, *(new for _, new in graph.updates)]))
        sources = [source for source, stand_in in self._whole.items() if stand_in in used]
        symbols = self.program.graph.symbols
        if symbols is not None:
            sources, symbols = [*sources, self.program.graph.inputs[symbols]], len(sources)
        inputs = (*(self._whole[source] for source in sources), *(state.tensors if state else ()))
        buffers = [*(self.program.buffers[source] for source in sources), *(self.states if state else ())]
        layouts = {k: self.program.layouts[t] for k, t in enumerate(sources) if t in self.program.layouts}
        constants = frozenset(k for k, held in enumerate(buffers) if held in self.program.fixed)
        if layout is not None:
            layouts[len(inputs)] = layout
            buffers.append(self.program.buffers[self.result.tensor])
        plan = self.planner(
            Graph(inputs, graph.outputs, graph.updates, symbols=symbols), Given(layouts, constants)
        )
        domain = _box(pieces) if domain is None else domain
        self.steps.append(Step(plan, tuple(buffers), domain, tuple(piece.number for piece in pieces)))


class _StandIns(dict[Tensor, Tensor]):
    """An input for each tensor outside."""

    def __missing__(self, tensor: Tensor) -> Tensor:
        return self.setdefault(tensor, Tensor(tensor.shape, tensor.dtype, None, tensor.origin))


def _box(pieces: Sequence[_Piece]) -> isl.Set:
    ranges = " and ".join(f"{p.first} <= p{k} < {p.first + p.number}" for k, p in enumerate(pieces))
    return isl.Set(f"{{ [{', '.join(f'p{k}' for k in range(len(pieces)))}] : {ranges} }}")

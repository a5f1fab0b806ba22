"""Searches one region for the nests that run in slices, and for the shape of a slice.

One probe per axis tells how each window shrinks with the slice, so all candidates are priced by arithmetic.
Only the best is planned, and it stands if it is still predicted to be faster.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from akgpy.fusion.inlining import Given, Inlined
from akgpy.fusion.nests import Nest
from akgpy.fusion.online import Attention
from akgpy.fusion.precedents import Precedents
from akgpy.fusion.reasons import Cause, Reason
from akgpy.fusion.slices import Cutter, Result, Slices, first_window, inner_nests, online_shape
from akgpy.ir import walk
from akgpy.ir.extents import any_open, pieces
from akgpy.ir.graph import Compute, Graph, Shape, Tensor
from akgpy.poly.slices import Sharing
from akgpy.rewrite.windows import Windows
from akgpy.tiling import slicing
from akgpy.tiling.machine import Machine

if TYPE_CHECKING:
    from akgpy.fusion.plan import FusionPlan

Planner = Callable[[Graph, Machine, Given, Precedents], "FusionPlan"]
Found = tuple[Sequence[Nest], Slices] | None

_LEAST_GAIN = 0.03  # more code to compile must buy at least this share of the time
_MEMORY_LOSS = 0.5  # slices that spare a blown-up tensor stand even if predicted this much slower


@dataclasses.dataclass
class Setting:
    """What all regions of a program share."""

    program: Inlined
    attentions: Mapping[Tensor, Attention]  # by the buffers of their results
    machine: Machine
    known: Precedents
    planner: Planner

    def __post_init__(self) -> None:
        program = self.program
        self.tensors = {held: tensor for tensor, held in program.buffers.items()}
        self.unsliceable = {*program.alone, *program.fixed, *(update.new for update in program.updates)}
        # Slices are dealt out evenly, which rows of any length must not be.
        self.unsliceable.update(s.target for s in program.statements if walk.has_ragged_loop(s.nodes))

    def inside(self, nests: Sequence[Nest]) -> list[Tensor]:
        """What slices compute: all that the nests did, and whatever depends on no data at all."""
        own = {self.tensors[statement.target] for nest in nests for statement in nest.statements}

        def is_inside(tensor: Tensor) -> bool:
            return tensor in own or tensor not in self.program.buffers or tensor in self.program.formulas

        root = self.tensors[nests[0].targets[0]]
        return walk.postorder([root], lambda tensor: filter(is_inside, tensor.operands))


def is_pointwise(tensor: Tensor) -> bool:
    return isinstance(tensor.definition, Compute) and tensor.definition.reducer is None


class Search:
    """``nests`` has the last nest first, and each other after all that read it."""

    def __init__(self, nests: Sequence[Nest], setting: Setting) -> None:
        self.nests, self.setting = list(nests), setting
        self.program, self.tensors, self.machine = setting.program, setting.tensors, setting.machine
        self.notes: list[tuple[int, Reason]] = []  # by the positions of the nests

    def _note(self, nests: Sequence[Nest], reason: Reason) -> None:
        self.notes += [(self.nests.index(nest), reason) for nest in nests]

    def plain(self, result: Result) -> Found:
        growth = self._growth(result, self.setting.inside(self.nests))
        priced, bounded = [], []
        for count in range(2, len(self.nests) + 1):
            nests = self.nests[:count]
            chain, apart = self._problem(nests, result, growth), self._apart(nests)
            shape, seconds = slicing.choose_shape(chain, self.machine)
            priced.append((seconds - apart, count, shape, apart))
            if slicing.saves_memory(chain, shape, self.machine):
                bounded.append((-chain.scratch_bytes(result.extents), seconds - apart, count))
        if any_open(result.extents) and not bounded:  # a call may have too few slices for the cores
            self._note(self.nests[1:], Reason(Cause.OPEN))
            return None
        gain = _LEAST_GAIN
        loss, count, shape, apart = min(priced)
        if bounded:  # the fastest chain that holds nearly all that is blown up
            most = min(bounded)[0]
            count = min((more, length) for saved, more, length in bounded if saved <= 0.9 * most)[1]
            (loss, count, shape, apart), gain = priced[count - 2], -_MEMORY_LOSS
        for more, length, _, alone in priced[count - 1 :]:  # each longer chain, against the best choice
            self._note(
                [self.nests[length - 1]], Reason(Cause.SLICES_SLOWER, alone + more, alone + min(0, loss))
            )
        nests = self.nests[:count]
        if shape == result.extents:
            self._note(self.nests[1:], Reason(Cause.UNCUT))
            return None
        if loss > -gain * apart:
            self._note(nests[1:], Reason(Cause.SLICES_SLOWER, apart + loss, apart))
            return None
        slices = self._sliced(nests, result, shape, growth)
        pays = slices.tiles.seconds < (1 - gain) * apart
        self._note(
            nests[1:], Reason(Cause.SLICES_PAY if pays else Cause.SLICES_SLOWER, slices.tiles.seconds, apart)
        )
        return (nests, slices) if pays else None

    def _apart(self, nests: Sequence[Nest]) -> float:
        nbytes = sum(held.nbytes for held in {t for nest in nests for t in (*nest.sources, *nest.targets)})
        return sum(nest.seconds_among(nbytes, self.machine) for nest in nests)

    def _growth(self, result: Result, inside: Sequence[Tensor]) -> dict[Tensor, slicing.Growth]:
        def shapes(shape: Shape) -> dict[Tensor, Shape]:
            windows = Windows([result.read(first_window(result, shape))], inside).of
            return {self.program.buffers[t]: w.shape for t, w in windows.items() if t in self.program.buffers}

        whole = shapes(result.extents)
        halved = [shapes(shape) for shape in slicing.probes(result.extents)]
        return {
            held: slicing.Growth(held.dtype.itemsize, shape, tuple(probe.get(held, shape) for probe in halved))
            for held, shape in whole.items()
        }

    def _problem(
        self, nests: Sequence[Nest], result: Result, growth: dict[Tensor, slicing.Growth]
    ) -> slicing.Chain:
        made = [target for nest in nests for target in nest.targets]
        sources = dict.fromkeys(source for nest in nests for source in nest.sources if source not in made)
        stages = (
            slicing.Stage(
                nest.tiles.compute_seconds * nest.tasks, tuple(growth[t] for t in nest.targets if t in growth)
            )
            for nest in nests
        )
        return slicing.Chain(result.extents, tuple(stages), tuple(growth[t] for t in sources if t in growth))

    def online(self, result: Result, attention: Attention) -> Found:
        """The region is the softmax and what makes its scores, but nothing that many scores share."""
        nests, upstream = self.nests[:1], attention.upstream(set(self.setting.inside(self.nests)))
        for nest in self.nests[1:]:
            others = (other for other in self.nests if other not in nests)
            is_read_outside = any(not set(nest.targets).isdisjoint(other.sources) for other in others)
            if not is_read_outside and all(attention.includes(self.tensors[t], upstream) for t in nest.targets):
                nests.append(nest)
        inside = self.setting.inside(nests)
        found = online_shape(attention, result, inside, self.machine)
        if found is None or not attention.is_made_by(inside):
            return None
        shape, keys = found
        slices = self._sliced(nests, result, shape, self._growth(result, inside), attention, keys)
        apart = self._apart(nests)
        if slices.tiles.seconds >= (1 + _MEMORY_LOSS) * apart:
            return None
        self._note(self.nests[1:], Reason(Cause.SHARED))
        self._note(nests[1:], Reason(Cause.ONLINE, slices.tiles.seconds, apart))
        return nests, slices

    def _sliced(
        self,
        nests: Sequence[Nest],
        result: Result,
        shape: Shape,
        growth: dict[Tensor, slicing.Growth],
        attention: Attention | None = None,
        keys: int = 1,
    ) -> Slices:
        one_core, setting = dataclasses.replace(self.machine, cores=1), self.setting
        cutter = Cutter(
            result,
            self.setting.inside(nests),
            self.program,
            lambda graph, given: setting.planner(graph, one_core, given, setting.known),
        )
        cutter.cut(shape, attention, keys)
        inner = [(runs, nest.tiles) for runs, nest in inner_nests(cutter.steps)]
        compute = sum(runs * slicing.core_seconds(tiles) for runs, tiles in inner)
        seconds, cores = slicing.seconds(self._problem(nests, result, growth), shape, self.machine, compute)
        _, longest = max(inner, key=lambda item: item[0] * item[1].compute_seconds)
        counts = tuple(
            pieces(n, size) if size < n else 1 for n, size in zip(result.extents, shape, strict=True)
        )
        # A mask makes slices uneven along the queries, the one cut axis on which they are longer than 1. So
        # runs of them are fair only if each core gets the same number of whole sequences.
        ahead = next((k for k, size in enumerate(shape) if 1 < size < result.extents[k]), len(shape))
        sequences = math.prod(counts[:ahead])
        targets = tuple(nests[0].targets)
        used = dict.fromkeys(held for step in cutter.steps for held in step.buffers)
        return Slices(
            tuple(statement for nest in reversed(nests) for statement in nest.statements),
            tuple(held for held in used if held not in (*targets, *cutter.states)),
            targets,
            shape + (keys,) * bool(attention),
            tuple(cutter.states),
            tuple(cutter.steps),
            Sharing(counts, cores, in_turns=attention is not None and sequences % cores != 0),
            dataclasses.replace(longest, seconds=seconds),
            result.extents + ((attention.key.extent,) if attention else ()),
            lambda other: self._sliced(nests, result, other[: len(shape)], growth, attention, other[-1]),
        )

"""Chooses which nests run in slices, and the shape of a slice.

From the last nest backwards, a region grows by the nests that only it reads from. One probe per axis
tells how each window shrinks with the slice, so all candidates are priced by arithmetic. Only the best
is planned, and it stands if it is still predicted to be faster.
"""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import networkx as nx

from akgpy.errors import CompilerBugError
from akgpy.fusion.inlining import Given, Inlined
from akgpy.fusion.nests import Nest
from akgpy.fusion.online import Attention, as_attention
from akgpy.fusion.precedents import Outline, Precedents, other_fields
from akgpy.fusion.reasons import Cause, Reason
from akgpy.fusion.slices import Cutter, Part, Result, Slices, first_window, inner_nests, online_shape
from akgpy.fusion.windows import Windows
from akgpy.ir import walk
from akgpy.ir.extents import any_open, grain, pieces
from akgpy.ir.graph import Compute, Data, Graph, Shape, Tensor, row_major
from akgpy.poly.slices import Sharing
from akgpy.tiling import slicing
from akgpy.tiling.machine import Machine

if TYPE_CHECKING:
    from akgpy.fusion.plan import FusionPlan

Planner = Callable[[Graph, Machine, Given, Precedents], "FusionPlan"]
_Found = tuple[Sequence[Nest], Slices] | None

_MOST_NESTS = 10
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
        self.formulas: set[Tensor] = set()  # these follow from their subscripts alone, as a causal mask does
        for tensor in program.graph.tensors:
            if _is_pointwise(tensor) and self.formulas.issuperset(tensor.operands):
                self.formulas.add(tensor)


def _is_pointwise(tensor: Tensor) -> bool:
    return isinstance(tensor.definition, Compute) and tensor.definition.reducer is None


def attentions_of(program: Inlined) -> dict[Tensor, Attention]:
    return {held: found for tensor, held in program.buffers.items() if (found := as_attention(tensor))}


def fuse_in_slices(parts: "nx.DiGraph[Part]", setting: Setting) -> dict[Tensor, Reason]:
    """Replaces regions of ``parts`` by slices. Returns why each buffer does or does not stay in a slice."""
    reasons: dict[Tensor, Reason] = {}
    position = {statement.target: k for k, statement in enumerate(setting.program.statements)}
    writers: dict[Tensor, list[Part]] = defaultdict(list)
    for part in parts:
        for target in part.targets:
            writers[target].append(part)
    nests = sorted(parts, key=lambda part: -position[part.statements[-1].target])
    weighted = [nest for nest in nests if any(s.target in setting.attentions for s in nest.statements)]
    # Attention goes first, or what follows it would take its nests into plain slices.
    for ends, search in ((weighted, _Region.online), (nests, _Region.best)):
        for last in ends:
            if last in parts and isinstance(last, Nest):
                region = _Region(last, parts, setting, reasons)
                if len(region.nests) > 1 and (found := search(region)):
                    _replace(parts, *found, setting.program, writers)
    return reasons


def hindered_attention(
    parts: "nx.DiGraph[Part]", attentions: Mapping[Tensor, Attention], machine: Machine
) -> set[Tensor]:
    """The results of large attentions that are not online, and have other statements in their nests."""
    crowded = (part for part in parts if isinstance(part, Nest) or not part.states)
    return {
        statement.target
        for part in crowded
        for statement in part.statements
        if len(part.statements) > 1 and (attention := attentions.get(statement.target))
        if attention.points * attention.result.dtype.itemsize > slicing.budget(machine)
    }


def _replace(
    parts: "nx.DiGraph[Part]",
    nests: Sequence[Nest],
    slices: Slices,
    program: Inlined,
    writers: dict[Tensor, list[Part]],
) -> None:
    earlier = {before for nest in nests for before in parts.predecessors(nest)}.difference(nests)
    parts.add_node(slices)
    parts.add_edges_from([(slices, after) for after in parts.successors(nests[0])])
    parts.remove_nodes_from(nests)
    for source in slices.sources:
        stored = [before for before in writers[source] if before in parts]
        if source.size and not stored and source not in program.arguments:
            raise CompilerBugError("slices read a tensor that is never stored")
        parts.add_edges_from((before, slices) for before in stored)
    writers.update((target, [slices]) for target in slices.targets)
    for before in earlier:  # a mask that all its readers now compute for themselves
        is_result = any(t in program.arguments or t in program.witnesses for t in before.targets)
        if not parts.out_degree(before) and not is_result:
            parts.remove_node(before)


class _Search(NamedTuple):
    """What came of one region. Nests are given by their positions in it."""

    buffers: Sequence[Tensor | None]  # of the tensors of its outline
    notes: Sequence[tuple[int, Reason]]
    chosen: Sequence[int]
    slices: Slices | None


class _Region:
    """``nests`` has the last nest first, and each other after all that read it."""

    def __init__(
        self, last: Nest, parts: "nx.DiGraph[Part]", setting: Setting, reasons: dict[Tensor, Reason]
    ) -> None:
        self.setting, self.reasons = setting, reasons
        self.program, self.tensors, self.machine = setting.program, setting.tensors, setting.machine
        self.nests = [last]
        self.notes: list[tuple[int, Reason]] = []
        can_end = len(last.targets) == 1 and self._can_join(last)
        for nest in self.nests:
            for before in parts.predecessors(nest):
                if not isinstance(before, Nest) or before in self.nests:
                    continue
                if cause := self._obstacle(before, parts) if can_end else Cause.UNSLICEABLE:
                    for target in before.targets:  # a region that did take it in has said more
                        reasons.setdefault(target, Reason(cause))
                else:
                    self.nests.append(before)

    def _obstacle(self, nest: Nest, parts: "nx.DiGraph[Part]") -> Cause | None:
        if not self._can_join(nest):
            return Cause.UNSLICEABLE
        is_result = any(target in self.program.arguments for target in nest.targets)
        if is_result or not all(after in self.nests for after in parts.successors(nest)):
            return Cause.NEEDED_WHOLE
        return Cause.CHAIN_SIZE if len(self.nests) >= _MOST_NESTS else None

    def _note(self, nests: Sequence[Nest], reason: Reason) -> None:
        self.notes += [(self.nests.index(nest), reason) for nest in nests]
        self.reasons.update((target, reason) for nest in nests for target in nest.targets)

    def _can_join(self, nest: Nest) -> bool:
        return self.setting.unsliceable.isdisjoint(statement.target for statement in nest.statements)

    def _inside(self, nests: Sequence[Nest]) -> list[Tensor]:
        """What slices compute: all that the nests did, and whatever depends on no data at all."""
        own = {self.tensors[statement.target] for nest in nests for statement in nest.statements}

        def is_inside(tensor: Tensor) -> bool:
            return tensor in own or tensor not in self.program.buffers or tensor in self.setting.formulas

        root = self.tensors[nests[0].targets[0]]
        return walk.postorder([root], lambda tensor: filter(is_inside, tensor.operands))

    def online(self) -> _Found:
        result = _result(self.nests[0], self.tensors[self.nests[0].targets[0]], self.program)
        attentions = (self.setting.attentions.get(statement.target) for statement in self.nests[0].statements)
        tried = (self._recalled(result, attention) for attention in attentions if attention and result.extents)
        return next(filter(None, tried), None)

    def best(self) -> _Found:
        result = _result(self.nests[0], self.tensors[self.nests[0].targets[0]], self.program)
        if not result.extents:
            self._note(self.nests[1:], Reason(Cause.UNCUT))
            return None
        passed = sum(target.nbytes for nest in self.nests[1:] for target in nest.targets)
        if passed <= slicing.budget(self.machine):
            self._note(self.nests[1:], Reason(Cause.IN_CACHE))
            return None
        return self._recalled(result, None)

    def _recalled(self, result: Result, attention: Attention | None) -> _Found:
        """The search is made for the first region of each outline. The others share its steps' plans."""
        outline = Outline()
        key = self._outlined(outline, result, attention)
        buffers = [self.program.buffers.get(tensor) for tensor in outline.tensors]

        def searched() -> _Search:
            self.notes = []
            nests, slices = (self._online(result, attention) if attention else self._plain(result)) or (
                (),
                None,
            )
            return _Search(buffers, self.notes[:], list(map(self.nests.index, nests)), slices)

        first = self.setting.known.recall(key, searched)
        for k, reason in first.notes:
            self._note([self.nests[k]], reason)
        if first.slices is None:
            return None
        nests = [self.nests[k] for k in first.chosen]
        own = {old: new for old, new in zip(first.buffers, buffers, strict=True) if old and new}
        return nests, first.slices.renamed(own, nests)

    def _outlined(self, outline: Outline, result: Result, attention: Attention | None) -> Hashable:
        program, inside = self.program, self._inside(self.nests)

        def numbers(buffers: Iterable[Tensor]) -> tuple[int, ...]:
            return outline.numbers(map(self.tensors.__getitem__, buffers))

        key: list[Hashable] = [outline.number(result.tensor), result[1:]]
        key += [
            (outline.number(t), outline.expressions(t.expressions), other_fields(t.definition, "values"))
            for t in inside
        ]
        key += [
            (
                nest.problem,
                numbers(nest.sources),
                numbers(nest.targets),
                numbers(s.target for s in nest.statements),
            )
            for nest in self.nests
        ]
        if attention:
            terms = outline.expressions([attention.score, attention.weight, attention.probability])
            # The blocks that a mask empties follow from its definition, also if that lies outside.
            read = (node.tensor for node in walk.reads([attention.score]))
            spelt = walk.postorder(read, lambda t: t.operands if t in inside and _is_pointwise(t) else ())
            masks = (
                t for t in spelt if t not in inside and (_is_pointwise(t) or isinstance(t.definition, Data))
            )
            key += [
                outline.number(attention.result),
                attention.key,
                terms,
                *((outline.number(t), t) for t in masks),
            ]
        for tensor in outline.tensors:
            held = program.buffers.get(tensor)
            key.append(
                (tensor.shape, tensor.dtype, program.layouts.get(tensor), held and held in program.fixed)
            )
        return tuple(key)

    def _plain(self, result: Result) -> _Found:
        growth = self._growth(result, self._inside(self.nests))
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

    def _online(self, result: Result, attention: Attention) -> _Found:
        """The region is the softmax and what makes its scores, but nothing that many scores share."""
        nests, upstream = self.nests[:1], attention.upstream(set(self._inside(self.nests)))
        for nest in self.nests[1:]:
            others = (other for other in self.nests if other not in nests)
            is_read_outside = any(not set(nest.targets).isdisjoint(other.sources) for other in others)
            if not is_read_outside and all(attention.includes(self.tensors[t], upstream) for t in nest.targets):
                nests.append(nest)
        inside = self._inside(nests)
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
            self._inside(nests),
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
        )


def _result(nest: Nest, tensor: Tensor, program: Inlined) -> Result:
    """The tensor's axes, outermost in memory first, split wherever the nest has split them."""
    layout = program.layouts.get(tensor)
    (address,) = (s.address for s in nest.statements if s.target is nest.targets[0])
    axes = []
    for axis, stride in enumerate(layout.strides if layout else row_major(tensor.shape)):
        left = tensor.shape[axis]  # the outermost part stays open
        end = stride * left
        for cut in sorted({stride, *(k for _, k in address.terms)}, reverse=True):
            if stride <= cut < end and cut % stride == 0 and grain(left) % (step := cut // stride) == 0:
                axes.append((cut, pieces(left, step), (axis, step)))
                left, end = step, cut
    axes.sort(reverse=True)
    return Result(tensor, tuple(a[1] for a in axes), tuple(a[2] for a in axes), tuple(a[0] for a in axes))

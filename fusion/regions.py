"""Chooses which nests run in slices.

From the last nest backwards, a region grows by the nests that only it reads from. ``shaping`` searches it.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import networkx as nx

from akgpy import progress
from akgpy.errors import CompilerBugError
from akgpy.fusion.inlining import Inlined
from akgpy.fusion.nests import Nest
from akgpy.fusion.online import Attention, as_attention
from akgpy.fusion.precedents import Outline, other_fields
from akgpy.fusion.reasons import Cause, Reason
from akgpy.fusion.shaping import Found, Search, Setting, is_pointwise
from akgpy.fusion.slices import Part, Result, Slices
from akgpy.ir import walk
from akgpy.ir.extents import grain, pieces
from akgpy.ir.graph import Data, Tensor, row_major
from akgpy.tiling import slicing
from akgpy.tiling.machine import Machine

_MOST_NESTS = 10
_MOST_NODES = 300  # so much work hides the traffic that slices save, and all of it would be planned twice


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
        for done, last in enumerate(ends):
            progress.report("planning", done, len(ends))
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


class _Outcome(NamedTuple):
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
        is_long = sum(len(s.nodes) for x in (nest, *self.nests) for s in x.statements) > _MOST_NODES
        saves_memory = any(target.size > self.nests[0].targets[0].size for target in nest.targets)
        return Cause.CHAIN_SIZE if len(self.nests) >= _MOST_NESTS or (is_long and not saves_memory) else None

    def _note(self, nests: Sequence[Nest], reason: Reason) -> None:
        self.reasons.update((target, reason) for nest in nests for target in nest.targets)

    def _can_join(self, nest: Nest) -> bool:
        return self.setting.unsliceable.isdisjoint(statement.target for statement in nest.statements)

    def online(self) -> Found:
        result = _result(self.nests[0], self.tensors[self.nests[0].targets[0]], self.program)
        attentions = (self.setting.attentions.get(statement.target) for statement in self.nests[0].statements)
        tried = (self._recalled(result, attention) for attention in attentions if attention and result.extents)
        return next(filter(None, tried), None)

    def best(self) -> Found:
        result = _result(self.nests[0], self.tensors[self.nests[0].targets[0]], self.program)
        if not result.extents:
            self._note(self.nests[1:], Reason(Cause.UNCUT))
            return None
        passed = sum(target.nbytes for nest in self.nests[1:] for target in nest.targets)
        if passed <= slicing.budget(self.machine):
            self._note(self.nests[1:], Reason(Cause.IN_CACHE))
            return None
        return self._recalled(result, None)

    def _recalled(self, result: Result, attention: Attention | None) -> Found:
        """The search is made for the first region of each outline. The others share its steps' plans."""
        outline = Outline()
        key = self._outlined(outline, result, attention)
        buffers = [self.program.buffers.get(tensor) for tensor in outline.tensors]

        def searched() -> _Outcome:
            search = Search(self.nests, self.setting)
            found = search.online(result, attention) if attention else search.plain(result)
            nests, slices = found or ((), None)
            return _Outcome(buffers, search.notes, list(map(self.nests.index, nests)), slices)

        first = self.setting.known.recall(key, searched)
        for k, reason in first.notes:
            self._note([self.nests[k]], reason)
        if first.slices is None:
            return None
        nests = [self.nests[k] for k in first.chosen]
        own = {old: new for old, new in zip(first.buffers, buffers, strict=True) if old and new}
        return nests, first.slices.renamed(own, nests)

    def _outlined(self, outline: Outline, result: Result, attention: Attention | None) -> Hashable:
        program, inside = self.program, self.setting.inside(self.nests)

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
            spelt = walk.postorder(read, lambda t: t.operands if t in inside and is_pointwise(t) else ())
            masks = (
                t for t in spelt if t not in inside and (is_pointwise(t) or isinstance(t.definition, Data))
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

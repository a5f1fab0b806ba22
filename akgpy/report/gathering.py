"""From a fusion plan to the records of its explanation."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from akgpy.fusion.edges import Edge
from akgpy.fusion.nests import Nest
from akgpy.fusion.plan import FusionPlan, Group
from akgpy.fusion.reasons import Reason
from akgpy.fusion.slices import Part, Slices, Step
from akgpy.hwmodels import Hardware, Memory
from akgpy.ir.graph import Data, Graph, Tensor
from akgpy.ir.printing import expressions_text, statement_text
from akgpy.report import records
from akgpy.report.listings import Listing
from akgpy.report.polyhedra import pack_levels, polyhedra
from akgpy.rewrite.records import Derivation, Effort
from akgpy.runtime.npu.timeline import Timeline
from akgpy.schedule.gpu.target import runs_cuda
from akgpy.tiling.plan import TilePlan
from akgpy.words import duration

_Namer = Callable[[Tensor], str]
_MOST_SPANS = 600  # that are drawn for a kernel


def gather(plan: FusionPlan, chip: Hardware, listing: Listing) -> records.Record:
    machine, graph = plan.machine, plan.program.graph
    groups = {f"setup {k}": group for k, group in enumerate(plan.setup)}
    groups |= {f"kernel {k}": group for k, group in enumerate(plan.groups)}
    gatherer = _Gatherer(plan, chip, groups)
    return records.Record(
        graph.name,
        chip.name,
        machine.cores,
        plan.seconds,
        {level.name: level.rate(machine.cores) * machine.cores for level in machine.levels},
        tuple(gatherer.nodes()),
        tuple(map(gatherer.link, plan.flow.edges)),
        tuple(
            records.KernelRecord(
                name,
                group in plan.setup,
                group.seconds,
                tuple(map(gatherer.part, group.nests)),
                listing.texts.get(group),
                listing.launches.get(group, ()),
                _timeline(listing.timelines[group]) if group in listing.timelines else None,
            )
            for name, group in groups.items()
        ),
        listing.no_code,
        "CUDA" if runs_cuda(machine) else "instructions" if machine.is_npu else "TIR",
        listing.no_usage,
        tuple(found for found in plan.findings if isinstance(found, Derivation)),
        tuple(found for found in plan.findings if isinstance(found, Effort)),
    )


class _Gatherer:
    def __init__(self, plan: FusionPlan, chip: Hardware, groups: dict[str, Group]) -> None:
        self.plan, self.chip = plan, chip
        self.tensors = {tensor: f"t{k}" for k, tensor in enumerate(plan.program.graph.tensors)}
        self.buffers = {held: self.tensors[tensor] for tensor, held in plan.program.buffers.items()}
        self.scratch = (f"s{k}" for k in itertools.count())
        self.parts = {
            part: f"{name}.{k}" if len(group.nests) > 1 else name
            for name, group in groups.items()
            for k, part in enumerate(group.nests)
        }

    def _name(self, held: Tensor) -> str:
        """A buffer that is no tensor of the graph is scratch."""
        if held not in self.buffers:
            self.buffers[held] = next(self.scratch)
        return self.buffers[held]

    def nodes(self) -> Iterator[records.Node]:
        graph = self.plan.program.graph
        roles = _roles(graph)
        for (tensor, name), line in zip(self.tensors.items(), str(graph).splitlines(), strict=False):
            role = roles.get(tensor, "constant" if isinstance(tensor.definition, Data) else "temporary")
            parts = tuple(self.parts[part] for part in self.plan.flow.parts[tensor])
            definition = line.partition(" = ")[2]
            yield records.Node(name, tensor.origin, role, tensor.dtype.name, tensor.shape, definition, parts)

    def link(self, edge: Edge) -> records.Link:
        return records.Link(
            self.tensors[edge.source],
            self.tensors[edge.reader],
            edge.outcome,
            tuple(map(why, edge.reasons)),
            tuple(self.parts[part] for part in edge.parts),
        )

    def part(self, part: Part) -> records.NestPart | records.SlicedPart:
        if isinstance(part, Nest):
            return self._nest(part, self.parts[part], self._name)
        steps = tuple(self._step(step, k) for k, step in enumerate(part.steps))
        operations = sum(step.runs * nest.load.operations for step in steps for nest in step.nests)
        main_bytes = sum(held.nbytes for held in (*part.sources, *part.targets))
        effort = part.tiles.effort  # of a nest that was planned for one core
        return records.SlicedPart(
            "slices",
            self.parts[part],
            part.tiles.seconds,
            records.Load(effort.unit, operations, main_bytes, effort.peak * self.plan.machine.cores),
            part.shape,
            part.tasks,
            part.loops().to_C_str(),
            steps,
        )

    def _step(self, step: Step, number: int) -> records.SliceStep:
        outer = {
            held: step.buffers[k] for held, k in step.plan.program.arguments.items() if k < len(step.buffers)
        }

        def nests(groups: Sequence[Group], title: str) -> tuple[records.NestPart, ...]:
            found = (nest for group in groups for nest in group.nests if not isinstance(nest, Slices))
            return tuple(
                self._nest(nest, f"S{number}, {title} {k}", lambda held: self._name(outer.get(held, held)))
                for k, nest in enumerate(found)
            )

        return records.SliceStep(
            str(step.domain.set_tuple_name(f"S{number}")),
            step.domain.count_val().to_python(),
            nests(step.plan.groups, "nest"),
            nests(step.plan.setup, "setup"),
        )

    def _nest(self, nest: Nest, title: str, name: _Namer) -> records.NestPart:
        statements = tuple(_statements(nest, name))
        renamed = {own: name(held) for held, own in nest.names.items()}
        costs = (replace(c, staged=tuple(renamed.get(x, x) for x in c.staged)) for c in nest.tiles.costs)
        tiles, effort = replace(nest.tiles, costs=tuple(costs)), nest.tiles.effort
        return records.NestPart(
            "nest",
            title,
            tiles.seconds,
            records.Load(effort.unit, effort.operations, effort.main_bytes, effort.peak),
            statements,
            tiles,
            tuple(_fills(self.chip.memory, 0, tiles)),
            polyhedra(nest, self.plan.machine, name),
        )


def _timeline(timeline: Timeline) -> records.TimelineRecord:
    spans = sorted(timeline.spans([0]), key=lambda span: span.start)
    shown = round(spans[_MOST_SPANS].start) if len(spans) > _MOST_SPANS else timeline.cycles
    kept = (replace(span, end=min(span.end, shown)) for span in spans[:_MOST_SPANS])
    return records.TimelineRecord(timeline.cycles, timeline.busy, tuple(kept), shown)


def _roles(graph: Graph) -> dict[Tensor, records.Role]:
    roles: dict[Tensor, records.Role] = dict.fromkeys(graph.inputs, "input")
    roles.update((check.witness, "check") for check in graph.checks)
    roles.update((tensor, "output") for tensor in graph.outputs)
    roles.update((new, "update") for _, new in graph.updates)
    return roles


def why(reason: Reason) -> records.Why:
    text = reason.cause.value + f" ({reason.detail})" * bool(reason.detail)
    if reason.fused_seconds is not None and reason.apart_seconds is not None:
        text += f" ({duration(reason.fused_seconds)} against {duration(reason.apart_seconds)})"
    return records.Why(reason.cause.name.lower(), text, reason.fused_seconds, reason.apart_seconds)


def _statements(nest: Nest, name: _Namer) -> Iterator[str]:
    packs = pack_levels(nest)
    for k, (factor, level) in enumerate(packs):
        (text,), clause = expressions_text([nest.factors[factor]], name)
        yield f"S{k}: per tile of {nest.tiles.tiles[level].memory}, pack {text}{clause}"
    for statement in nest.scores.statements if nest.scores else ():
        yield f"per tile of scores: {statement_text(statement, name)}"
    for k, sweep in enumerate(nest.sweeps, len(packs)):
        yield from (f"S{k}: {statement_text(statement, name)}" for statement in sweep.statements)


def _fills(memory: Memory, depth: int, tiles: TilePlan) -> Iterator[records.Fill]:
    cost = next((cost for cost in tiles.costs if cost.level == memory.name), None)
    yield records.Fill(
        memory.name,
        memory.kind,
        depth,
        memory.count,
        tuple(unit.name for unit in memory.units),
        tiles.levels.get(memory.name),
        cost.capacity_bytes if cost else None,
        cost.resident_bytes if cost else None,
        cost.staged if cost else (),
    )
    for child in memory.children:
        yield from _fills(child, depth + 1, tiles)

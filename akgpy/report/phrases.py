"""The sentences that the text and the page share."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping

from akgpy.fusion.edges import Outcome
from akgpy.report.records import Fill, LaunchRecord, Link, NestPart, Node, Polyhedra, Record, SlicedPart
from akgpy.rewrite.records import Derivation, Effort
from akgpy.words import counted, duration, number, per_second, size

OUTCOMES: dict[Outcome, str] = {
    "apart": "kept apart",
    "sliced": "run in slices",
    "joined": "joined in one nest",
    "recomputed": "recomputed",
    "inlined": "inlined",
    "unused": "never read",
    "input": "read from an argument",
}


def summary(record: Record) -> str:
    setup = sum(kernel.is_setup for kernel in record.kernels)
    return (
        f"{counted(len(record.kernels) - setup, 'kernel')}{f' and {setup} of setup' * bool(setup)} "
        f"on {record.hardware} with {counted(record.cores, 'core')}, "
        f"predicted {duration(record.seconds)} per call"
    )


def launch(record: LaunchRecord) -> Iterator[str]:
    planned = f"{size(record.static_bytes)} static and {size(record.dynamic_bytes)} dynamic shared memory"
    yield (
        f"launch {record.function}: {counted(record.blocks, 'block')} of {counted(record.threads, 'thread')}, "
        + (planned if record.static_bytes or record.dynamic_bytes else "no shared memory")
    )
    if usage := record.usage:
        spills = f"spills of {size(usage.spill_store_bytes)} stored and {size(usage.spill_load_bytes)} loaded"
        yield (
            f"NVRTC reports {counted(usage.registers, 'register')}, {size(usage.static_bytes)} of static "
            f"shared memory, {size(usage.stack_bytes)} of stack and "
            + (spills if usage.spill_store_bytes or usage.spill_load_bytes else "no spills")
        )


def tally(record: Record) -> str:
    counts = Counter(edge.outcome for edge in record.edges)
    return ", ".join(f"{counts[outcome]} {words}" for outcome, words in OUTCOMES.items() if counts[outcome])


def tensor_type(node: Node) -> str:
    return f"{node.dtype}{list(node.shape)}" + f", {node.role}" * (node.role != "temporary")


def where(edge: Link, nodes: Mapping[str, Node]) -> str:
    """Nothing, unless the reader is also computed elsewhere."""
    return f" in {', '.join(edge.parts)}" * (0 < len(edge.parts) < len(nodes[edge.reader].parts))


def because(edge: Link) -> list[str]:
    """A sentence for each decision, with the one that settled the outcome first."""
    if edge.outcome == "unused":
        return ["No result needs an element through this edge."]
    if len(edge.reasons) < 2:
        return [_sentence(why.text) for why in edge.reasons]
    storing, joining, *slicing = (why.text for why in edge.reasons)
    if edge.outcome == "joined":
        return [_sentence(joining), f"Not inlined: {storing}."]
    refusals = [f"Not one nest: {joining}.", f"Not inlined: {storing}."]
    if edge.outcome == "sliced":
        return [*map(_sentence, slicing), *refusals]
    return [refusals[0], *(f"Not in slices: {text}." for text in slicing), refusals[1]]


def _sentence(words: str) -> str:
    return f"{words[0].upper()}{words[1:]}."


def headline(part: NestPart | SlicedPart) -> str:
    if isinstance(part, SlicedPart):
        return f"of {list(part.shape)} on {counted(part.cores, 'core')}, predicted {duration(part.seconds)}"
    ranges = ", ".join(f"{axis} < {n}" for axis, n in zip(part.tiles.axes, part.tiles.extents, strict=True))
    return f"over {ranges or 'one point'}, predicted {duration(part.seconds)}, bound by {part.tiles.bound_by}"


def roofline(part: NestPart | SlicedPart, record: Record) -> str:
    load, (memory, bandwidth) = part.load, next(iter(record.bandwidths.items()))
    if not load.operations or not load.main_bytes:
        return (
            f"not on the roofline: {number(load.operations)} operations on {size(load.main_bytes)} of {memory}"
        )
    intensity, rate = load.operations / load.main_bytes, load.operations / part.seconds
    roof, name = min((load.peak, load.unit), (intensity * bandwidth, memory))
    return (
        f"{number(intensity)} operations per byte of {memory}; predicted {per_second(rate, 'OP')}, "
        f"{rate / roof:.0%} of the roof of {name} ({per_second(roof, 'OP')})"
        + ", since operands stay in a cache between calls"
        * (rate > roof and name == memory)
    )


def sharing(nest: NestPart) -> str:
    tiles = nest.tiles
    cuts = ", ".join(f"{axis} in {n}" for axis, n in zip(tiles.axes, tiles.parts, strict=True) if n > 1)
    words = f"cores share {cuts or 'nothing'}; balance {tiles.effort.balance:.0%}"
    words += f"; {1 - tiles.effort.filled:.0%} of the points on {tiles.effort.unit} are padding"
    if at := tiles.occupancy:
        words += f"; {counted(at.blocks, 'block')} of {at.threads} threads, {at.resident} per core"
        words += f", limited by {at.limited_by}"
    return words


def memory_name(fill: Fill) -> str:
    units = f" ({', '.join(fill.units)})" * bool(fill.units)
    return f"{fill.count} x " * (fill.count > 1) + fill.name + units


def fullness(fill: Fill) -> tuple[float, str] | None:
    """None for a memory in which the plan keeps nothing, so that data only passes through."""
    if not fill.resident_bytes or not fill.room_bytes:
        return None
    share = fill.resident_bytes / fill.room_bytes
    return share, f"{share:.0%}: {size(fill.resident_bytes)} of {size(fill.room_bytes)}"


def isl_sections(isl: Polyhedra) -> Iterator[tuple[str, list[str]]]:
    for field in dataclasses.fields(isl):
        lines = getattr(isl, field.name)
        if lines:
            yield field.name, lines.splitlines() if isinstance(lines, str) else list(lines)


def effort(search: Effort) -> str:
    end = f"stopped by the budget of {search.stopped_by}" if search.stopped_by else "with nothing left to try"
    remark = f"; {search.remark}" if search.remark else ""
    return f"{search.method}: {counted(search.states, 'form')} to depth {search.depth}, {end}{remark}"


def gain(derivation: Derivation) -> str:
    before, after = duration(derivation.before), duration(derivation.after)
    saved = duration(derivation.before - derivation.after)
    return f"rewritten {derivation.origin or 'operator'}: predicted {before} to {after}, a gain of {saved}"


def derivation_steps(derivation: Derivation) -> list[tuple[str, list[str]]]:
    """Each form's title and its formulas."""
    return [("as given", derivation.start.splitlines())] + [
        (
            step.rule + (f", predicted {duration(step.seconds)}" if step.seconds else ""),
            step.result.splitlines(),
        )
        for step in derivation.steps
    ]

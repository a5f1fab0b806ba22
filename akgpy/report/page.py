"""An explanation as one HTML page. It has no script, and its policy lets it load nothing."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib import resources
from xml.etree.ElementTree import Element, tostring

from akgpy.report import phrases, pipes
from akgpy.report.flowchart import anchor, flowchart
from akgpy.report.markup import Content, tag
from akgpy.report.records import Fill, KernelRecord, Link, NestPart, Node, Record, SlicedPart
from akgpy.report.roofline import roofline
from akgpy.words import box, counted, duration

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_PREDICTED = (
    "Every time and count of bytes is predicted or simulated from the hardware tree, unless NVRTC reports it."
)
# Longer lists start folded, so that a large graph's page opens on its overview.
_MOST_OPEN_EDGES, _MOST_OPEN_KERNELS = 16, 4


def as_page(record: Record) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{record.graph} on {record.hardware}"),
        tag("style", resources.files(__package__).joinpath("page.css").read_text(encoding="utf-8")),
    )
    shown = {edge.outcome for edge in record.edges} - {"unused"}
    legend = (
        tag("li", words, class_=outcome) for outcome, words in phrases.OUTCOMES.items() if outcome in shown
    )
    graph = tag("div", flowchart(record), class_="scrolls", tabindex=0)
    slowest = max((kernel.seconds for kernel in record.kernels), default=0)
    body = tag(
        "body",
        tag("h1", record.graph),
        tag("p", f"{phrases.summary(record)}.", class_="lead"),
        tag("p", _PREDICTED, class_="faint"),
        _rewriting(record),
        tag(
            "div",
            tag("section", tag("h2", "The graph and its groups"), tag("ul", legend, class_="legend"), graph),
            tag("section", tag("h2", "Why each edge is fused or not"), _edges(record)),
            class_="pair",
        ),
        tag("h2", "Kernels"),
        (tag("p", missing) for missing in (record.no_code, record.no_usage) if missing),
        (_kernel(kernel, record, slowest) for kernel in record.kernels),
    )
    return (
        f"<!DOCTYPE html>\n{tostring(tag('html', head, body, lang='en'), encoding='unicode', method='html')}\n"
    )


def _folded(title: Content, *content: Content, is_open: bool = False, **attributes: str) -> Element:
    return tag("details", tag("summary", title), content, open="" if is_open else None, **attributes)


def _listing(lines: Iterable[str]) -> Element:
    return tag("pre", "\n".join(lines), tabindex=0)


def _formulas(lines: Iterable[str]) -> Element:
    """Unlike those of a listing, long lines are broken."""
    return tag("div", (tag("div", line) for line in lines), class_="formulas")


def _gauge(share: float) -> Element:
    return tag("span", tag("span", style=f"width:{share:.1%}"), class_="gauge")


def _rewriting(record: Record) -> Iterator[Element]:
    if record.searches or record.derivations:
        yield tag("h2", "Rewriting")
    yield from (tag("p", phrases.effort(effort)) for effort in record.searches)
    for derivation in record.derivations:
        steps = (tag("li", title, _formulas(lines)) for title, lines in phrases.derivation_steps(derivation))
        is_open = len(record.derivations) <= _MOST_OPEN_KERNELS
        yield _folded(phrases.gain(derivation), tag("ol", steps, start=0), is_open=is_open)


def _edges(record: Record) -> Iterator[Element]:
    nodes = {node.name: node for node in record.tensors}
    if all(edge.outcome == "input" for edge in record.edges):
        yield tag("p", "No operator reads another's result, so there is nothing to fuse.")
    for outcome, words in phrases.OUTCOMES.items():
        items = [_edge(k, e, nodes) for k, e in enumerate(record.edges) if e.outcome == outcome != "input"]
        if items:
            title = f"{counted(len(items), 'edge')} {words}"
            is_open = len(items) <= _MOST_OPEN_EDGES
            yield _folded(title, tag("ul", items), is_open=is_open, class_=f"edges {outcome}")


def _edge(number: int, edge: Link, nodes: Mapping[str, Node]) -> Element:
    source, reader = (
        (tag("a", name, href=f"#{name}"), " ", tag("span", nodes[name].origin, class_="faint"))
        for name in (edge.source, edge.reader)
    )
    ends = tag("div", source, " \N{RIGHTWARDS ARROW} ", reader, phrases.where(edge, nodes), class_="ends")
    first, *others = phrases.because(edge)
    return tag(
        "li", ends, first, (tag("div", sentence, class_="faint") for sentence in others), id=f"edge-{number}"
    )


def _kernel(kernel: KernelRecord, record: Record, slowest: float) -> Element:
    when = ", once for all calls" * kernel.is_setup
    title: Content = [
        tag("b", kernel.name),
        f" predicted {duration(kernel.seconds)}{when}",
        _gauge(kernel.seconds / slowest),
    ]
    is_open, is_single = len(kernel.parts) <= _MOST_OPEN_KERNELS, len(kernel.parts) == 1
    parts = (
        _part(part, part.kind if is_single else f"{part.name}: {part.kind}", is_open=is_open)
        for part in kernel.parts
    )
    chart = roofline(kernel, record.bandwidths)
    places = (
        tag("p", f"{part.name}: {phrases.roofline(part, record)}.", class_="faint") for part in kernel.parts
    )
    code = None if kernel.code is None else kernel.code.splitlines()
    return _folded(
        title,
        tag(
            "div",
            tag("div", parts),
            tag("div", chart.element() if chart else None, places),
            class_="pair wide-left",
            id=anchor(kernel.name),
        ),
        (tag("p", f"{'; '.join(phrases.launch(launch))}.") for launch in kernel.launches),
        _timeline(kernel),
        code and _folded(f"Code: {counted(len(code), 'line')} of {record.language}", _listing(code)),
        is_open=len(record.kernels) <= _MOST_OPEN_KERNELS,
        class_="kernel",
    )


def _timeline(kernel: KernelRecord) -> Iterator[Element]:
    if kernel.timeline:
        yield tag("h3", pipes.headline(kernel.timeline))
        yield tag("div", pipes.as_drawing(kernel.timeline), class_="scrolls", tabindex=0)


def _part(part: NestPart | SlicedPart, title: str, *, is_open: bool) -> Element:
    content = _nest(part) if isinstance(part, NestPart) else _slices(part)
    return _folded([tag("b", title), f" {phrases.headline(part)}"], content, is_open=is_open, class_="part")


def _slices(part: SlicedPart) -> Iterator[Element]:
    yield tag("h3", "Loops over slices")
    yield _listing(part.loops.splitlines())
    slowest = max((nest for step in part.steps for nest in step.nests), key=lambda nest: nest.seconds)
    for step in part.steps:
        yield tag("h3", f"{counted(step.runs, 'run')} at ", tag("code", step.domain))
        yield from (_part(nest, nest.name, is_open=nest is slowest) for nest in step.setup + step.nests)


def _nest(nest: NestPart) -> Iterator[Element]:
    yield _formulas(nest.statements)
    yield tag("h3", "Predicted use of the memories")
    yield tag("ul", _tree(nest.memories), class_="tree")
    yield tag("p", f"{phrases.sharing(nest)}.", class_="faint")
    sections = (
        [tag("h3", title.capitalize()), (_listing if title == "loops" else _formulas)(lines)]
        for title, lines in phrases.isl_sections(nest.isl)
    )
    yield _folded("The isl sets and the schedule", sections)


def _tree(fills: Sequence[Fill]) -> Element:
    """The first memory, with all the others below it."""
    fill = fills[0]
    starts = [k for k, other in enumerate(fills) if other.depth == fill.depth + 1]
    children = [_tree(fills[start:end]) for start, end in zip(starts, [*starts[1:], None], strict=False)]
    tile = tag("span", "not used", class_="faint") if fill.tile is None else tag("code", box(fill.tile))
    use = None
    if full := phrases.fullness(fill):
        holds = f", for {', '.join(fill.holds)}" * bool(fill.holds)
        use = tag("div", _gauge(full[0]), tag("span", full[1] + holds, class_="faint"), class_="use")
    below = tag("ul", children) if children else None
    return tag("li", tag("b", phrases.memory_name(fill)), " ", tile, use, below)

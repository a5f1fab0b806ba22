"""The simulated timeline of an NPU's kernel, drawn with a row for each pipe of one core."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from akgpy.report.markup import tag
from akgpy.report.records import TimelineRecord
from akgpy.words import columns

_CELLS = 64  # characters
_WIDTH, _LEFT, _ROW = 900, 110, 20


def headline(timeline: TimelineRecord) -> str:
    cut = f", up to cycle {timeline.shown_cycles:,}" * (timeline.shown_cycles < timeline.cycles)
    return f"{timeline.cycles:,} simulated, uncalibrated cycles; the pipes of core 0{cut}"


def _share(timeline: TimelineRecord, pipe: str) -> str:
    return f"{timeline.busy[pipe] / max(1, timeline.cycles):.0%}"


def as_lines(timeline: TimelineRecord) -> Iterator[str]:
    """``#`` marks a stretch in which the pipe is mostly busy, and ``+`` one in which it is a little."""
    each, busy = max(1, timeline.shown_cycles) / _CELLS, {pipe: [0.0] * _CELLS for pipe in timeline.busy}
    for span in timeline.spans:
        for k in range(int(span.start / each), min(_CELLS, int(span.end / each) + 1)):
            busy[span.pipe][k] += max(0, min(span.end, (k + 1) * each) - max(span.start, k * each))
    bars = {pipe: "".join(".+#"[(x > 0) + (2 * x > each)] for x in cells) for pipe, cells in busy.items()}
    yield from columns([(pipe, bar, f"at most {_share(timeline, pipe)} busy") for pipe, bar in bars.items()])


def as_drawing(timeline: TimelineRecord) -> Element:
    rows = {pipe: k * _ROW for k, pipe in enumerate(timeline.busy)}
    scale, bottom = (_WIDTH - _LEFT - 40) / max(1, timeline.shown_cycles), len(rows) * _ROW + 14
    labels = (
        [
            tag("text", pipe, x=0, y=y + 14),
            tag("text", _share(timeline, pipe), x=_WIDTH, y=y + 14, text_anchor="end"),
        ]
        for pipe, y in rows.items()
    )
    bars = (
        tag(
            "rect",
            tag("title", f"{span.name}: cycles {span.start:,.0f} to {span.end:,.0f}"),
            x=_LEFT + span.start * scale,
            y=rows[span.pipe] + 3,
            width=max(0.5, (span.end - span.start) * scale),
            height=_ROW - 5,
            class_="copies" if ">" in span.pipe else "computes",
        )
        for span in timeline.spans
    )
    ends = (
        tag("text", "0", x=_LEFT, y=bottom, class_="faint"),
        tag(
            "text",
            f"{timeline.shown_cycles:,} cycles",
            x=_WIDTH - 40,
            y=bottom,
            text_anchor="end",
            class_="faint",
        ),
    )
    size = {"viewBox": f"0 0 {_WIDTH} {bottom + 4}", "role": "img", "aria_label": headline(timeline)}
    return tag("svg", labels, bars, ends, class_="pipes", **size)

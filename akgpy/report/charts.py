"""A small chart as SVG: points with labels and lines, on logarithmic or linear axes."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal
from xml.etree.ElementTree import Element, tostring

from akgpy.report.markup import Content, tag
from akgpy.words import number

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 420, 84, 406, 34, 264  # of the whole, and the edges of the frame
_LINE, _LETTER = 16, 6.8  # the height of a line of text, and the mean width of a letter
_MOST_TICKS = 6
_COLOURS = ("#2b7de9", "#d9730d", "#1f9d68", "#b455d6", "#d6455d", "#8a8f98")  # legible on white and on black
_STYLE = (
    "svg{color:#1c2128;background:#fff}@media(prefers-color-scheme:dark){svg{color:#e1e5ea;background:#14171c}}"
)

_Box = tuple[float, float, float, float]  # left, top, right, bottom


@dataclass(frozen=True, slots=True)
class Axis:
    title: str
    text: Callable[[float], str] = number  # of a tick
    log: bool = True
    ticks: Sequence[float] = ()  # empty: round numbers


@dataclass(frozen=True, slots=True)
class Point:
    x: float
    y: float
    label: str = ""  # written beside it, where there is room
    note: str = ""  # shown under the pointer


@dataclass(frozen=True, slots=True)
class Series:
    name: str  # in the legend, unless it is empty
    points: Sequence[Point]
    style: Literal["points", "line", "dashed", "both"] = "points"


@dataclass(frozen=True, slots=True)
class Chart:
    """The axes span all points, and each series has a colour of its own."""

    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]

    def svg(self) -> str:
        return as_file(self.element())

    def element(self) -> Element:
        """For a page, from which it takes the colour of its text."""
        points = [point for series in self.series for point in series.points]
        x = _Scale(self.x, [point.x for point in points], _LEFT, _RIGHT)
        y = _Scale(self.y, [point.y for point in points], _BOTTOM, _TOP)
        coloured = list(zip(self.series, itertools.cycle(_COLOURS), strict=False))
        legend, height = _legend(coloured)
        return drawing(
            self.title,
            _WIDTH,
            height,
            _frame(x, y),
            (_marks(series, colour, x, y) for series, colour in coloured),
            _labels([(x(point.x), y(point.y), point.label) for point in points if point.label]),
            legend,
        )


def drawing(title: str, width: int, height: int, *content: Content) -> Element:
    return tag(
        "svg",
        tag("title", title),
        _centred(title, width / 2, 20, font_weight="600"),
        content,
        viewBox=f"0 0 {width} {height}",
        width=width,
        height=height,
        role="img",
        fill="currentColor",
        font_family="system-ui, sans-serif",
        font_size=12,
        class_="chart",
    )


def as_file(svg: Element) -> str:
    """It follows the reader's choice of light or dark."""
    svg.set("xmlns", "http://www.w3.org/2000/svg")
    svg.insert(1, tag("style", _STYLE))
    return tostring(svg, encoding="unicode") + "\n"


class _Scale:
    """From values to places between ``start`` and ``end``."""

    def __init__(self, axis: Axis, values: Sequence[float], start: float, end: float) -> None:
        if not all(math.isfinite(value) and (value > 0 or not axis.log) for value in values):
            raise ValueError(f"{axis.title}: values must be finite, and positive on a logarithmic axis")
        self.axis, self.start, self.end = axis, start, end
        spread = [self._spread(value) for value in (*values, *axis.ticks)]
        low, high = min(spread, default=0), max(spread, default=0)
        # A range narrower than a factor of about three would make small differences look large.
        margin = max(0.06 * (high - low), 0.25 - (high - low) / 2 if axis.log else 0) or abs(high) / 2 or 1
        self.low, self.high = low - margin, high + margin

    def _spread(self, value: float) -> float:
        return math.log10(value) if self.axis.log else value

    def __call__(self, value: float) -> float:
        return self.start + (self.end - self.start) * (self._spread(value) - self.low) / (self.high - self.low)

    def ticks(self) -> list[float]:
        if self.axis.ticks:
            return sorted(self.axis.ticks)
        if not self.axis.log:
            least = (self.high - self.low) / _MOST_TICKS
            step = next(s for k in (1, 2, 5, 10) if (s := k * 10.0 ** math.floor(math.log10(least))) >= least)
            return [k * step for k in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]
        decades = range(math.floor(self.low), math.ceil(self.high) + 1)
        for digits in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
            every = (digit * 10.0**decade for decade in decades for digit in digits)
            found = [value for value in every if self.low <= math.log10(value) <= self.high]
            if len(found) <= _MOST_TICKS:
                break
        return found[:: math.ceil(len(found) / _MOST_TICKS)]


def _centred(text: str, x: float, y: float, **attributes: str) -> Element:
    """A text that would stick out of the chart is squeezed."""
    squeezed = 2 * min(x, _WIDTH - x) - 4
    length = squeezed if len(text) * _LETTER > squeezed else None
    fitting = {"textLength": length, "lengthAdjust": "spacingAndGlyphs" if length else None}
    return tag("text", text, x=x, y=y, text_anchor="middle", **fitting, **attributes)


def _frame(x: _Scale, y: _Scale) -> Iterator[Element]:
    grid = [f"M{x(at):.1f} {_TOP}V{_BOTTOM}" for at in x.ticks()]
    grid += [f"M{_LEFT} {y(at):.1f}H{_RIGHT}" for at in y.ticks()]
    yield tag("path", d="".join(grid), stroke="currentColor", opacity=".12")
    yield tag("path", d=f"M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}", stroke="currentColor", fill="none", opacity=".6")
    free = -math.inf
    for at in x.ticks():
        half = len(text := x.axis.text(at)) * _LETTER / 2
        if (middle := min(x(at), _WIDTH - half - 4)) - half > free:
            yield _centred(text, middle, _BOTTOM + _LINE)
            free = middle + half + 4
    for at in y.ticks():
        yield tag("text", y.axis.text(at), x=_LEFT - 6, y=y(at) + 4, text_anchor="end")
    yield _centred(x.axis.title, (_LEFT + _RIGHT) / 2, _BOTTOM + 2.2 * _LINE)
    turn = f"translate(13 {(_TOP + _BOTTOM) / 2}) rotate(-90)"
    yield tag("text", y.axis.title, transform=turn, text_anchor="middle")


def _marks(series: Series, colour: str, x: _Scale, y: _Scale) -> Iterator[Element]:
    if series.style != "points":
        yield _line([(x(point.x), y(point.y)) for point in series.points], series, colour)
    for point in series.points if series.style in ("points", "both") else ():
        note = point.note or point.label
        yield tag(
            "circle", tag("title", note) if note else None, cx=x(point.x), cy=y(point.y), r=4, fill=colour
        )


def _line(places: Sequence[tuple[float, float]], series: Series, colour: str) -> Element:
    return tag(
        "polyline",
        points=" ".join(f"{x:.1f},{y:.1f}" for x, y in places),
        fill="none",
        stroke=colour,
        stroke_width=1.2 if series.style == "dashed" else 2,
        stroke_dasharray="5 4" if series.style == "dashed" else None,
    )


def _labels(labelled: Sequence[tuple[float, float, str]]) -> Iterator[Element]:
    """Each takes the first corner of its point that is inside the frame and clear of the others."""
    taken: list[_Box] = [(x - 4, y - 4, x + 4, y + 4) for x, y, _ in labelled]
    for x, y, label in labelled:
        width = len(label) * _LETTER
        for left, top in itertools.product((x + 6, x - 6 - width), (y - _LINE - 1, y + 5)):
            right, bottom = left + width, top + _LINE - 4
            is_inside = left >= _LEFT and right <= _WIDTH and top >= _TOP - 8 and bottom <= _BOTTOM
            if is_inside and not any(left < c and a < right and top < d and b < bottom for a, b, c, d in taken):
                taken.append((left, top, right, bottom))
                yield tag("text", label, x=left, y=bottom - 1)
                break


def _legend(coloured: Sequence[tuple[Series, str]]) -> tuple[list[Element], int]:
    """The legend, and the height of the chart with it."""
    elements, named = [], [(series, colour) for series, colour in coloured if series.name]
    x, y = 12.0, _BOTTOM + 4 * _LINE - 4
    for series, colour in named:
        width = 36 + len(series.name) * _LETTER
        if x > 12 and x + width > _WIDTH:
            x, y = 12, y + _LINE + 2
        if series.style != "points":
            elements.append(_line([(x, y - 4), (x + 18, y - 4)], series, colour))
        if series.style in ("points", "both"):
            elements.append(tag("circle", cx=x + 9, cy=y - 4, r=4, fill=colour))
        elements.append(tag("text", series.name, x=x + 24, y=y))
        x += width
    return elements, y + 10 if named else _BOTTOM + 3 * _LINE

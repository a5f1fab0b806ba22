"""Draws the README's table of speeds as bars, and prints the SVG. It measures nothing."""

import math
import re
from pathlib import Path

from akgpy.report.charts import as_file, drawing
from akgpy.report.markup import tag

README = Path(__file__).parents[1] / "README.md"
ROW = re.compile(r"^\| ([^|]+) \| [^|]+ \| ([\d.]+) \|", re.MULTILINE)
TITLE = "akgpy's speed over its peer's, on a logarithmic axis"
WIDTH, TOP, PITCH, BAR = 640, 34, 22, 14
LABELS, PARITY, DOUBLING = 250, 300, 80  # where the labels end, where 1 lies, and the length of a factor of 2


def bar(name, ratio, top):
    length, line = DOUBLING * math.log2(float(ratio)), top + BAR - 3
    colour = "#2b7de9" if length >= 0 else "#d9730d"
    yield tag("text", name, x=LABELS, y=line, text_anchor="end")
    yield tag("rect", x=PARITY + min(0, length), y=top, width=abs(length), height=BAR, fill=colour)
    yield tag("text", f"{ratio}x", x=PARITY + max(0, length) + 6, y=line)


def chart():
    rows = ROW.findall(README.read_text(encoding="utf-8"))
    height = TOP + PITCH * len(rows) + 6
    bars = (bar(name, ratio, TOP + PITCH * k) for k, (name, ratio) in enumerate(rows))
    parity = tag("path", d=f"M{PARITY} {TOP - 4}V{height - 8}", stroke="currentColor")
    return drawing(TITLE, WIDTH, height, bars, parity)


if __name__ == "__main__":
    print(as_file(chart()), end="")

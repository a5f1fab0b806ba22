"""The Python examples in the documentation run, and its links lead somewhere."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    """A page's blocks share one namespace, and run in a scratch folder that has examples/ in it."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "example"}
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("```python"), "a block is indented or not closed"
    for block in blocks:
        lines_above = "\n" * text.count("\n", 0, block.start(1))  # so that errors give the page's line numbers
        exec(compile(lines_above + block[1], page, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\(([^):#]+)(?:#[^)]*)?\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_chart_shows_the_readmes_figures(capsys):
    """After a change to its table, run python perf/headlines.py > docs/headlines.svg."""
    runpy.run_path(str(ROOT / "perf" / "headlines.py"), run_name="__main__")
    drawn = capsys.readouterr().out
    assert "<rect" in drawn and drawn == (ROOT / "docs" / "headlines.svg").read_text(encoding="utf-8")

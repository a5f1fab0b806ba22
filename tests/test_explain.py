"""Explanations: their facts against independent answers, the page, and the command."""

import itertools
import json
import os
import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import islpy as isl
import numpy as np
import pytest
from click.testing import CliRunner

import akgpy
from akgpy.cli import main
from akgpy.schedule.program import build_schedule
from composite_files import kernel, operator, tensor, write
from numpy_layers import attention, softmax

EXAMPLES = Path(__file__).parents[1] / "examples"
CHIP, LAYER_NORM = EXAMPLES / "quad_core.yaml", EXAMPLES / "bias_layer_norm.json"


def traced(function, *shapes, dtype=np.float32):
    return akgpy.trace(function, *(np.broadcast_to(dtype(0), shape) for shape in shapes))


def facts(graph, hardware=CHIP, **options):
    return akgpy.explain(graph, hardware, code=False, **options).to_dict()


def only_part(graph, hardware=CHIP):
    ((part,),) = (kernel["parts"] for kernel in facts(graph, hardware)["kernels"])
    return part


def command(*arguments):
    return CliRunner().invoke(main, ["explain", *map(str, arguments)], catch_exceptions=False)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, name, attributes):
        self.tags.append((name, dict(attributes)))

    def handle_data(self, text):
        self.text += text

    def values(self, key):
        return [attributes[key] for _, attributes in self.tags if key in attributes]


def test_a_product_on_the_roofline():
    record = facts(traced(np.matmul, (300, 200), (200, 100)))
    load = record["kernels"][0]["parts"][0]["load"]
    assert load["operations"] == 2 * 300 * 200 * 100
    assert load["main_bytes"] >= 4 * (300 * 200 + 200 * 100 + 300 * 100)
    assert load["peak"] == 4 * 6e9 * 8 * 2  # cores, instructions, lanes, and two for a multiply-add
    assert record["bandwidths"] == {"dram": 40e9, "l3": 80e9, "l2": 4 * 96e9, "l1": 4 * 192e9}
    assert json.loads(json.dumps(record)) == record and record["version"] == 1


def test_the_reads_are_the_elements_that_numpy_picks():
    part = only_part(traced(lambda x: x[1::2, ::-1].T + 1, (6, 5)))
    (read,), (written,) = (map(isl.Map, part["isl"][key]) for key in ("reads", "writes"))
    pairs = {}
    written.reverse().apply_range(read).wrap().foreach_point(
        lambda point: pairs.update(
            [[point.get_coordinate_val(isl.dim_type.set, k).to_python() for k in (0, 1)]]
        )
    )
    assert [pairs[k] for k in range(15)] == list(np.arange(30).reshape(6, 5)[1::2, ::-1].T.flat)
    assert read.get_tuple_name(isl.dim_type.out) == "t0"


@pytest.mark.parametrize("hardware", [CHIP, "a100", "ascend910"])
def test_the_schedule_shown_keeps_the_dependences_shown(hardware):
    sets = only_part(traced(softmax, (96, 500)), hardware)["isl"]
    times = {m.get_tuple_name(isl.dim_type.in_): m for m in map(isl.Map, sets["schedule"])}
    assert len(sets["dependences"]) >= 2
    for flow in map(isl.Map, sets["dependences"]):
        first, second = (times[flow.get_tuple_name(end)] for end in (isl.dim_type.in_, isl.dim_type.out))
        assert flow.is_subset(first.lex_lt_map(second))


def test_loops_and_code_are_those_that_compile_makes():
    graph = traced(lambda x, w: softmax(x @ (w @ w)), (200, 300), (300, 300))
    kernels = akgpy.explain(graph, CHIP, constants=[1]).to_dict()["kernels"]
    assert [kernel["is_setup"] for kernel in kernels[:2]] == [True, False]
    program = akgpy.compile(graph, hardware=CHIP, constants=[1])
    assert [kernel["code"] for kernel in kernels[1:]] == [kernel.source for kernel in program.kernels]
    assert "fma" in kernels[0]["code"] or "fmuladd" in kernels[0]["code"]  # the product, not its packing
    launches = build_schedule(akgpy.fusion.fuse(graph, CHIP, constants=[1])).launches
    loops = [call.routine.loops.to_C_str() for launch in launches for call in launch.calls]
    assert [part["isl"]["loops"] for kernel in kernels[1:] for part in kernel["parts"]] == loops


def test_the_tree_has_every_memory_and_the_graphs_names():
    part = only_part(traced(np.matmul, (1024, 512), (512, 1024), dtype=np.float16), "ascend910")
    memories = {memory["name"]: memory for memory in part["memories"]}
    assert list(memories) == [memory.name for memory in akgpy.hwmodels.load("ascend910").memory.walk()]
    assert sorted([memories["l0a"]["holds"], memories["l0b"]["holds"]]) == [["t0"], ["t1"]]
    assert 0 < memories["l0a"]["resident_bytes"] <= memories["l0a"]["room_bytes"] == 64 * 1024


def test_nests_inside_slices():
    graph = traced(attention, *[(4, 1024, 64)] * 3)
    part = only_part(graph)
    assert part["load"]["operations"] == pytest.approx(2 * 2 * 4 * 1024 * 1024 * 64, rel=0.25)
    reads = " ".join(read for step in part["steps"] for nest in step["nests"] for read in nest["isl"]["reads"])
    assert all(f"-> t{k}[" in reads for k in range(3))
    explanation = akgpy.explain(graph, CHIP, code=False)
    for shown in (str(explanation), Page(explanation.html()).text):
        assert all(s in shown for step in part["steps"] for nest in step["nests"] for s in nest["statements"])


def in_place(x, index):
    x[index] += 1


ODD_GRAPHS = {
    "identity": lambda: traced(lambda x: x, (5,)),
    "no result": lambda: traced(lambda x: (), (5,)),
    "empty": lambda: traced(lambda x: (x + 1, x.sum(0)), (0, 3)),
    "rank 0": lambda: traced(lambda x, unused: x * 2, (), (3,)),
    "no input": lambda: traced(lambda: np.arange(7) * 2),
    "scatter": lambda: akgpy.trace(in_place, np.zeros(9), np.zeros(4, int)),
    "complex": lambda: traced(lambda x: x * x, (7,), dtype=np.complex64),
}


@pytest.mark.parametrize("name", ODD_GRAPHS)
def test_odd_graphs(name):
    explanation = akgpy.explain(ODD_GRAPHS[name](), CHIP)
    record, page = explanation.to_dict(), Page(explanation.html())
    assert {node["name"] for node in record["tensors"]} <= set(page.values("id"))
    assert all(f"TIR of {kernel['name']}" in str(explanation) for kernel in record["kernels"])


def test_a_large_page_is_whole_and_self_contained():
    def function(x, w):
        for _ in range(40):
            x = softmax(np.tanh(x @ w) + x)
        return x

    explanation = akgpy.explain(traced(function, (32, 32), (32, 32)), CHIP, code=False)
    record, html = explanation.to_dict(), explanation.html()
    page = Page(html)
    assert len(record["tensors"]) > 300 and len(html) < 2**21
    names = page.values("id")
    assert len(names) == len(set(names)) and {f"#{name}" for name in names} >= set(page.values("href"))
    assert not page.values("src") and not re.search(r"url\(|@import|<script|<link|https?:", html)
    heights = [float(a["cy"]) for _, a in page.tags if a.get("class", "").startswith("is-")]
    row = dict(zip((name for name in names if re.fullmatch(r"t\d+", name)), heights, strict=True))
    assert all(row[edge["source"]] < row[edge["reader"]] for edge in record["edges"])
    assert all(b - a >= 30 for a, b in itertools.pairwise(heights))


def test_names_stay_text(tmp_path):
    name = '</title></style><img src=x>"&lt;[red]\x1b[2J\n\ud800'
    x, y, z = (tensor(f"{letter}{name}", [8, 8]) for letter in "xyz")
    document = kernel([x], [operator("Exp", [x], y), operator("Neg", [y], z)]) | {"op": name}
    chip = tmp_path / "chip.yaml"
    chip.write_text(CHIP.read_text().replace("name: l2", 'name: "<u>"').replace("quad-core", '"<i>"'))
    options = [write(tmp_path / "k.json", document), "--hardware", chip, "--no-code"]
    assert command(*options, "--html", tmp_path / "page.html").exit_code == 0
    page = Page((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert not {"img", "u", "i"} & {name for name, _ in page.tags}
    assert '</title></style><img src=x>"&lt;[red]\\x1b[2J' in page.text and "4 x <u>" in page.text
    text = command(*options).stdout
    assert "[red]\\x1b[2J\\n\\ud800" in text and "\x1b" not in text
    assert json.loads(command(*options, "--json").stdout)["tensors"][0]["origin"] == f"x{name}"


def test_without_code_tvm_is_not_needed(tmp_path):
    script = (
        "import sys, akgpy; assert not {'rich', 'akgpy.report.page'} & set(sys.modules);"
        f"e = akgpy.explain(akgpy.load({str(LAYER_NORM)!r}), 'ascend910', code=False); e.html(); print(e);"
        "assert 'tvm' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "The code was not asked for." in done.stdout


def test_extents_and_threads(tmp_path):
    x, y = tensor("x", [-1, 8]), tensor("y", [-1, 8])
    path = write(tmp_path / "open.json", kernel([x], [operator("Exp", [x], y)]))
    record = json.loads(command(path, "--extents", 77, "--threads", 3, "--json", "--no-code").stdout)
    assert (record["tensors"][0]["shape"], record["cores"]) == ([77, 8], 3)
    with pytest.raises(akgpy.AkgError, match="explain needs every extent"):
        akgpy.explain(akgpy.load(path))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.json", "--html", "old.html"], "missing.json: cannot be read"),
        (["k.json", "--hardware", "a1000", "--html", "old.html"], "a1000"),
        (["k.json", "--threads", "99999"], "threads must be"),
        (["k.json", "--html", "nowhere/page.html"], "nowhere/page.html: cannot be written"),
        (["k.json", "--html", "."], "cannot be written"),
        (["k.json", "--html", "./k.json"], "this command reads that file"),
    ],
)
def test_bad_input_changes_no_file(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {"k.json": LAYER_NORM.read_text(), "old.html": "old"}
    for name, text in files.items():
        Path(name).write_text(text)
    result = command(*arguments, "--no-code")
    assert (result.exit_code, result.stdout) == (2, "") and message in result.stderr
    assert {name: Path(name).read_text() for name in os.listdir()} == files

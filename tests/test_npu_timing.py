"""The NPU simulator's cycles, against counts by hand, and its timelines."""

import itertools
import json

import numpy as np
import pytest
from click.testing import CliRunner

import akgpy
from akgpy import hwmodels
from akgpy.cli import main
from akgpy.fusion import fuse
from contraction_checks import CHIP

EXAMPLE = CHIP.with_name("bias_layer_norm.json")


def zeros(function, *shapes, dtype="f4"):
    return akgpy.trace(function, *(np.broadcast_to(np.zeros((), dtype), shape) for shape in shapes))


def kernel_of(graph, hardware="ascend910", levels=None, **options):
    plan = fuse(graph, hardware, **options).to_dict()
    if levels:
        plan["kernels"][0][0]["levels"] = levels
    (kernel,) = akgpy.compile(graph, hardware=hardware, plan=plan, **options).kernels
    return kernel


@pytest.mark.parametrize(("cores", "rate"), [(1, 64), (16, 64), (32, 1200 / 32)])
def test_one_tile_on_each_core(cores, rate):
    """A load, an addition and a store, one after another. Beyond 18 cores main memory is what is short."""
    timeline = kernel_of(zeros(lambda x: x + 1, cores * 8192), levels={"ub": {"i0": 8192}}).timeline
    copy, addition = 8192 * 4 / rate, 8192 * 4 / 256 + 10
    assert timeline.cycles == round(2 * (copy + 600) + addition)
    assert timeline.busy == {"gm>ub": round(copy), "vector": addition, "ub>gm": round(copy)}
    assert timeline.main_bytes == 2 * cores * 8192 * 4
    assert timeline.seconds == pytest.approx(timeline.cycles * 1e-9 + 5e-6, rel=1e-3)


def test_two_buffers_hide_all_but_the_first_load_and_the_last_store():
    kernel = kernel_of(zeros(np.exp, 10 * 8192), levels={"ub": {"i0": 8192}}, threads=1)
    assert kernel.tiles.costs[-1].buffers == 2
    assert kernel.timeline.cycles == 2 * (512 + 600) + 10 * (128 * 19 + 10)


def test_a_product_takes_a_cycle_for_each_block():
    timeline = kernel_of(zeros(np.matmul, (100, 1000), (1000, 48), dtype="f2"), threads=1).timeline
    assert timeline.busy["cube"] == 7 * 63 * 3


def test_scalar_code_takes_a_cycle_for_each_element():
    kernel = kernel_of(zeros(lambda x: x + 1, 1000, dtype="i8"), levels={"ub": {"i0": 1000}})
    assert kernel.timeline.busy["scalar"] == 1000 + 4


def test_rows_are_moved_in_whole_lines():
    kernel = kernel_of(zeros(lambda x: x[:, :3] + 1, (64, 128)), levels={"ub": {"i0": 64, "i1": 3}})
    assert kernel.timeline.main_bytes == 2 * 64 * 32


def test_a_cache_serves_what_several_cores_read():
    graph, size = zeros(np.matmul, (1024, 1024), (1024, 1024), dtype="f2"), 2 * 1024 * 1024
    levels = {"l1": {"i0": 128, "i1": 128, "i2": 128}}
    cached = kernel_of(graph, levels=levels).timeline
    uncached = kernel_of(
        graph, hwmodels.changed(hwmodels.load("ascend910"), {"l2.capacity": 32}), levels
    ).timeline
    assert (cached.main_bytes, uncached.main_bytes) == (3 * size, (8 + 8 + 1) * size)
    assert uncached.cycles > uncached.main_bytes / 1200 > cached.cycles


@pytest.mark.parametrize("hardware", ["ascend910", "ascend910b", CHIP.with_name("systolic.yaml")])
def test_predictions_are_near_the_simulator(hardware):
    product = zeros(lambda a, b: np.tanh(a @ b), (2048, 1024), (1024, 1024), dtype="f2")
    for graph in (akgpy.load(EXAMPLE), product, zeros(lambda x: x.T.max(1), (3000, 2000))):
        kernel = kernel_of(graph, hardware)
        assert kernel.tiles.seconds == pytest.approx(kernel.timeline.seconds, rel=0.25)


def test_the_trace_has_each_pipe_of_each_core(tmp_path):
    timeline = kernel_of(akgpy.load(EXAMPLE)).timeline
    timeline.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    pipes = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert sorted(pipes.values()) == sorted(["gm>ub", "vector", "ub>gm"] * 32)
    for lane, pipe in pipes.items():
        spans = sorted((e["ts"], e["dur"]) for e in events if e["ph"] == "X" and (e["pid"], e["tid"]) == lane)
        assert all(start + length <= after + 1e-9 for (start, length), (after, _) in itertools.pairwise(spans))
        assert 0 < sum(length for _, length in spans) * 1000 <= timeline.busy[pipe] + 1
        assert 5 - 1e-3 <= spans[0][0] < sum(spans[-1]) <= timeline.seconds * 1e6


def test_explain_draws_and_writes_the_timeline(tmp_path):
    options = ["explain", str(EXAMPLE), "--hardware", "ascend910"]
    kernel, run = kernel_of(akgpy.load(EXAMPLE)), CliRunner().invoke
    text = run(main, [*options, "--trace", str(tmp_path / "trace.json")]).stdout
    assert f"{kernel.timeline.cycles:,} simulated, uncalibrated cycles" in text and "gm>ub   ####" in text
    assert json.loads((tmp_path / "trace.json").read_text()) == kernel.timeline.to_dict()
    (record,) = json.loads(run(main, [*options, "--json"]).stdout)["kernels"]
    assert record["code"] == kernel.source and record["timeline"]["busy"] == kernel.timeline.busy
    page = akgpy.explain(akgpy.load(EXAMPLE), "ascend910").html()
    assert page.count('class="copies"') + page.count('class="computes"') == len(record["timeline"]["spans"]) > 0
    for others in (["--no-code"], ["--hardware", "avx2", "--no-code"]):
        refused = run(main, [*options, *others, "--trace", str(tmp_path / "none.json")])
        assert refused.exit_code == 2 and "only an NPU's code has a timeline" in refused.stderr


def test_what_has_no_timeline():
    huge = zeros(lambda x: x + 1, 2**40)
    with pytest.raises(akgpy.AkgError, match="the simulator takes 20,000,000"):
        _ = kernel_of(huge).timeline
    assert "has no timeline here" in str(akgpy.explain(huge, "ascend910"))
    with pytest.raises(akgpy.AkgError, match="only an NPU's kernel has a timeline"):
        _ = akgpy.compile(zeros(np.exp, 8)).kernels[0].timeline


@pytest.mark.parametrize("counts", [(8, 1), (1, 8), (2, 4)])
def test_cores_share_a_scratchpads_bandwidth_wherever_they_fan_out(counts):
    memory = {"units": [{"name": "vector", "kind": "vector", "width": 256, "rate": 1e9}]}
    for name, count, speed in (("l1", counts[1], 1e12), ("l2", counts[0], 1e12), ("l3", 1, 2e10)):
        own = {"name": name, "kind": "scratchpad", "count": count, "capacity": 1 << 20, "bandwidth": speed}
        memory = {"children": [own | memory]}
    main = {"name": "main", "kind": "main", "capacity": 1 << 30, "bandwidth": 1e13}
    chip = hwmodels.Hardware.model_validate({"name": "deep", "memory": main | memory})
    assert kernel_of(zeros(lambda x: x + 1, 1 << 20), chip).timeline.busy["l3>l2"] == pytest.approx(
        4 * 2**20 / 20, rel=0.01
    )

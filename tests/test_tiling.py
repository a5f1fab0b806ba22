"""Plans fit their hardware, and follow it."""

import math
import random
from pathlib import Path

import numpy as np
import pytest

import akgpy
from akgpy import hwmodels
from akgpy.tiling.cached import _nested
from random_programs import RandomProgram, random_hardware

CHIP = Path(__file__).parents[1] / "examples" / "quad_core.yaml"


def plan(function, *shapes, hardware=CHIP, threads=None):
    graph = akgpy.trace(function, *(np.broadcast_to(np.float32(0), shape) for shape in shapes))
    (group,) = akgpy.fusion.fuse(graph, hardware, threads=threads).groups
    return group.tiles


@pytest.mark.parametrize("seed", range(5000, 5060))
def test_tiles_nest_and_fit(seed):
    program, hardware = RandomProgram(seed), random_hardware(random.Random(seed))
    fused = akgpy.fusion.fuse(akgpy.trace(program.function, *program.arguments()), hardware)
    for tiles in (nest.tiles for group in fused.groups for nest in group.nests):
        assert math.prod(tiles.parts) <= fused.machine.cores
        assert 0 < tiles.seconds < 1
        assert all(cost.resident_bytes <= cost.capacity_bytes for cost in tiles.costs)
        for axis, extent in enumerate(tiles.extents):
            sizes = [tile.sizes[axis] for tile in tiles.tiles]
            assert [extent, *sizes] == sorted([extent, *sizes], reverse=True)
            assert all(size == extent or size % sizes[-1] == 0 for size in sizes)


def test_an_evened_share_is_a_whole_number_of_tiles():
    assert _nested([(144,), (96,)], (16,), (257,)) == [(144,), (48,)]


def test_levels_are_named_after_the_tree():
    levels = plan(np.matmul, (500, 600), (600, 700)).levels
    assert list(levels) == [memory.name for memory in hwmodels.load(CHIP).memory.walk()]


def test_only_large_work_wakes_the_other_cores():
    assert plan(np.exp, (100,)).parts == (1,)
    assert plan(np.exp, (10**6,)).parts == (4,)
    assert plan(np.exp, (10**6,), threads=3).parts == (3,)


def test_cores_share_a_sum_of_everything():
    assert plan(np.sum, (300, 70, 50)).parts == (4,)


def test_a_product_fills_the_registers_without_spilling():
    tiles = plan(np.matmul, (1024, 1024), (1024, 1024))
    registers = list(hwmodels.load(CHIP).memory.walk())[-1]
    count, lanes = registers.capacity // registers.units[0].width, registers.units[0].width // 4
    assert count / 2 < math.prod(tiles.levels[registers.name].values()) / lanes < count
    assert tiles.packs


@pytest.mark.parametrize(("rows", "terms"), [(49, 320), (49, 2048), (25, 1000), (101, 777)])
def test_the_lines_of_a_strip_read_in_place_stay_in_the_first_cache(rows, terms):
    graph = akgpy.trace(lambda x, w: x.T @ w, np.zeros((terms, rows), "f"), np.zeros((terms, 1280), "f"))
    (group,) = akgpy.fusion.fuse(graph, "avx2", threads=2, constants=(1,)).groups
    sides = dict(zip(group.tiles.extents, group.tiles.levels["l1"].values(), strict=True))
    height, depth = sides[rows], sides[terms]
    lines = {(term * rows + row) * 4 // 64 for term in range(depth) for row in range(height)}
    assert [pack.factor for pack in group.tiles.packs] == [1]
    is_reused = sides[1280] > max(group.tiles.registers[0].steps)  # else each strip is read once, and may pass
    assert len(lines) * 64 <= 32 * 1024 * (0.5 if is_reused else 2)


def test_a_large_product_is_predicted_near_the_peak():
    tiles = plan(np.matmul, (1024, 1024), (1024, 1024), threads=1)
    (unit,) = list(hwmodels.load(CHIP).memory.walk())[-1].units
    least = 1024**3 / (unit.rate * unit.width / 4)
    assert tiles.bound_by == "compute"
    assert least < tiles.seconds < 1.5 * least


def test_a_large_sum_is_predicted_near_the_bandwidth():
    tiles, main = plan(np.sum, (10**8,)), hwmodels.load(CHIP).memory
    least = 4e8 / min(main.bandwidth, 4 * main.port_bandwidth)
    assert least <= tiles.seconds < 1.5 * least


def test_tiles_grow_with_the_cache(tmp_path):
    def tile_points(text):
        (tmp_path / "chip.yaml").write_text(text)
        tiles = plan(lambda x, y: x + y.T, (3000, 3000), (3000, 3000), hardware=tmp_path / "chip.yaml")
        return math.prod(tiles.tiles[-1].sizes)

    text = CHIP.read_text()
    assert tile_points(text.replace("32 KiB", "4 KiB")) < tile_points(text)

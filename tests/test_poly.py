"""Dependences, the check of loop orders, and isl's loops over tiles."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest

import akgpy
from akgpy.errors import CompilerBugError
from akgpy.fusion import nests
from akgpy.ir.affine import Iter, affine
from akgpy.poly import model
from akgpy.poly.tiles import Placement, Tiling, check_order, tile_loops
from akgpy.schedule import nest

CHIP = Path(__file__).parents[1] / "examples" / "quad_core.yaml"
ROW, COLUMN = Iter(0, 10), Iter(1, 12)
BOTH = frozenset((ROW, COLUMN))


def tiling(share, tile, order=(0, 1)):
    return Tiling((ROW, COLUMN), (share, tile), ((0, 1), order))


def test_axes_along_which_a_dependence_is_still():
    dense = affine(ROW) * 12 + affine(COLUMN)
    assert model.dependence(BOTH, dense, BOTH, dense).still == BOTH
    assert model.dependence(BOTH, affine(ROW), BOTH, affine(ROW)).still == {ROW}
    assert model.dependence(BOTH, dense, BOTH, affine(ROW) * 12 + 11 - affine(COLUMN)).still == {ROW}


@pytest.mark.parametrize(
    ("tiles", "ranks"),
    [
        (tiling((5, 12), (2, 12)), (1, 0)),  # the reader first
        (tiling((5, 12), (2, 4)), (0, 1)),  # the reader before the sum is finished
        (tiling((10, 6), (2, 6)), (0, 1)),  # a row on two cores
    ],
)
def test_a_row_sum_must_come_before_its_readers(tiles, ranks):
    flow = model.dependence(BOTH, affine(ROW), BOTH, affine(ROW))
    check_order(tiling((5, 12), (2, 12)), flow, Placement(1, 0), Placement(1, 1))
    with pytest.raises(CompilerBugError, match="breaks a dependence"):
        check_order(tiles, flow, *(Placement(1, rank) for rank in ranks))


def test_interchanging_loops_breaks_a_diagonal_dependence():
    diagonal = affine(ROW) + affine(COLUMN)
    pairs = model.dependence(BOTH, diagonal, BOTH, diagonal).pairs
    later = model.Dependence(
        (ROW, COLUMN), (ROW, COLUMN), pairs & pairs.lex_lt(pairs.domain().space), frozenset()
    )
    whole, rows_first, columns_first = tiling((10, 12), (10, 12)), (0, 1), (1, 0)
    check_order(whole, later, *[Placement(1, 0, order=rows_first)] * 2)
    with pytest.raises(CompilerBugError, match="breaks a dependence"):
        check_order(whole, later, *[Placement(1, 0, order=columns_first)] * 2)


def test_an_illegal_plan_is_never_compiled(monkeypatch):
    """The solver is made to forget that a row must stay in one tile."""
    solve = nests.solve
    monkeypatch.setattr(
        nests,
        "solve",
        lambda problem, machine, _: solve(dataclasses.replace(problem, whole=frozenset()), machine),
    )
    graph = akgpy.trace(lambda x: x / x.sum(1, keepdims=True), np.ones((8, 40_000), np.float32))
    with pytest.raises(CompilerBugError, match="breaks a dependence"):
        akgpy.compile(graph, hardware=CHIP)


def test_kernels_run_the_loops_that_isl_gives(monkeypatch):
    """With a statement left out of isl's schedule, its result is not written."""
    monkeypatch.setenv("AKGPY_DEBUG", "1")  # no cache
    monkeypatch.setattr(nest, "tile_loops", lambda tiles, placements: tile_loops(tiles, placements[:1]))
    monkeypatch.setattr("akgpy.runtime.cache.key", lambda parts: "crippled")
    x, out = np.ones((64, 64), np.float32), np.zeros((64, 64), np.float32)
    akgpy.compile(akgpy.trace(lambda x: x / x.sum(1, keepdims=True), x), hardware=CHIP)(x, out=out)
    assert not out.any()


def test_the_loops_of_a_core():
    loops = tile_loops(
        tiling((10, 12), (4, 6), order=(1, 0)), [Placement(1, 0), Placement(1, 1, frozenset([1]))]
    )
    assert " ".join(loops.to_C_str().split()) == (
        "for (int c1 = 0; c1 <= 1; c1 += 1) for (int c2 = 0; c2 <= 2; c2 += 1) "
        "{ S0(c1, c2); if (c1 == 1) S1(1, c2); }"
    )

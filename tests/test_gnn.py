"""The operators and layers of akgpy.gnn, against plain loops."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import akgpy
import graph_checks as loops
from akgpy import AkgError, gnn
from akgpy.ir.interpreter import interpret
from graph_checks import GRAPHS, random_edges, small_integers
from tracing_checks import backend, check, sample  # noqa: F401

interpreting = pytest.mark.usefixtures("backend")
EDGES = GRAPHS["awkward"][1]


def as_matrix(edges, nodes, weights=None):
    weights = np.ones(edges.shape[1]) if weights is None else weights
    return sparse.coo_array((weights, edges[::-1]), (nodes, nodes))


def run(form, function, edges, nodes, weights, *arrays):
    """``function(graph, *arrays)``, with the graph in one of the forms that take different ways."""
    if form == "prepared":
        return akgpy.jit(function)(gnn.graph(edges, weights, nodes), *arrays)
    if form == "matrix":
        return akgpy.jit(function)(as_matrix(edges, nodes, weights), *arrays)

    def from_list(edges, weights, *arrays):
        return function(gnn.graph(edges if form == "list" else edges[::-1], weights, nodes), *arrays)

    return akgpy.jit(from_list)(edges if form == "list" else edges[::-1].copy(), weights, *arrays)


FORMS = ["prepared", "matrix", "list", "computed list"]


@interpreting
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", GRAPHS)
def test_operators(name, form):
    nodes, edges = GRAPHS[name]
    (sources, targets), count = edges, edges.shape[1]
    x, weights, by_head = small_integers(nodes, 2, 3), small_integers(count, seed=1), small_integers(count, 2)

    def operators(graph, x, by_head):
        differences = gnn.map_edges(graph, lambda source, target: source - 2 * target, x)
        return (
            *(gnn.aggregate(graph, x, reduce) for reduce in ("sum", "mean", "max", "min")),
            gnn.aggregate(graph, x, weights=by_head),
            differences,
            gnn.collect(graph, differences * by_head[..., None], "max"),
            gnn.edge_softmax(graph, 500 * by_head),
        )

    differences = x[sources] - 2 * x[targets]
    expected = (
        *(
            loops.collected(targets, weights[:, None, None] * x[sources], nodes, r)
            for r in gnn.graphs.REDUCTIONS
        ),
        loops.collected(targets, by_head[..., None] * x[sources], nodes),
        differences,
        loops.collected(targets, differences * by_head[..., None], nodes, "max"),
        loops.softmax(targets, 500 * by_head),
    )
    for got, wanted in zip(run(form, operators, edges, nodes, weights, x, by_head), expected, strict=True):
        assert_allclose(got, wanted, rtol=1e-14, strict=True)


def layers(graph, x, weight, root, source, target, bias):
    return (
        gnn.gcn(graph, x, weight, bias),
        gnn.gat(graph, x, weight, source, target, bias),
        gnn.gat(graph, x, weight, source, target, concat=False),
        gnn.sage(graph, x, weight, root, bias),
        gnn.sage(graph, x, weight, root, reduce="max"),
    )


def check_layers(name, form, dtype, tolerance):
    nodes, edges = GRAPHS[name]
    weights = np.abs(small_integers(edges.shape[1]))
    shapes = (nodes, 11), (11, 6), (11, 6), (2, 3), (2, 3), (6,)
    x, weight, root, source, target, bias = arrays = [sample(s, dtype, k) for k, s in enumerate(shapes)]
    expected = (
        loops.gcn(edges, x, weight, bias, weights),
        loops.gat(edges, x, weight, source, target, bias),
        loops.gat(edges, x, weight, source, target, concat=False),
        loops.sage(edges, x, weight, root, bias),
        loops.sage(edges, x, weight, root, reduce="max"),
    )
    for got, wanted in zip(run(form, layers, edges, nodes, weights, *arrays), expected, strict=True):
        assert_allclose(got, wanted.astype(dtype), rtol=tolerance, atol=tolerance, strict=True)


@interpreting
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", GRAPHS)
def test_layers(name, form):
    check_layers(name, form, "f8", 1e-12)


@pytest.mark.parametrize("form", ["prepared", "computed list"])
def test_compiled_layers(form):
    check_layers("awkward", form, "f4", 2e-5)


@interpreting
def test_an_infinity_at_a_node_with_a_loop_stays_one():
    x = np.where(np.arange(9) == 2, np.inf, 1)[:, None]
    for form in FORMS:
        got = run(form, lambda graph, x: gnn.gcn(graph, x, np.ones((1, 1))), EDGES, 9, None, x)
        assert_allclose(got, loops.gcn(EDGES, x, np.ones((1, 1))))


@interpreting
@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"])
def test_a_matrix_of_any_format_aggregates_as_it_multiplies(format, kind):
    dense = small_integers(4, 6) * (small_integers(4, 6, seed=1) > 0)
    matrix, x = getattr(sparse, f"{format}_{kind}")(dense), small_integers(6, 3)
    assert_array_equal(akgpy.jit(gnn.aggregate)(matrix, x), dense @ x)
    check(lambda x: (matrix @ x, matrix.dot(x[:, 0]), x.T @ matrix.T, x[:4, 0] @ matrix), x)


@interpreting
def test_what_else_is_done_to_a_matrix_happens_while_tracing():
    matrix, old = as_matrix(EDGES, 9).tocsr(), sparse.csr_matrix(as_matrix(EDGES, 9).astype(bool))

    def smoothed(x):
        looped = matrix + sparse.eye_array(9)
        scales = sparse.diags_array(looped.sum(axis=1) ** -0.5)
        return scales @ (2 * looped) @ scales @ x, matrix.toarray() @ x, old * x, old @ (x > 0), matrix.nnz

    x, jitted = sample((9, 2)), akgpy.jit(smoothed)
    for _ in range(2):
        for got, expected in zip(jitted(x), smoothed(x), strict=True):
            assert_allclose(got, expected, rtol=1e-6, atol=1e-6, strict=True)
        matrix.data[0] += 1

    def spoiling(x):
        y = matrix @ x
        matrix.data[:] *= 2
        return y

    with pytest.raises(AkgError, match="changes matrix after using it"):
        akgpy.jit(spoiling)(x)


def test_a_changed_graph_is_noticed_and_needs_no_new_program():
    edges, x, weight = EDGES.copy(), small_integers(9, 2), small_integers(2, 2)
    matrix, held = as_matrix(edges, 9).tocsr(), {"graph": gnn.graph(edges, nodes=9)}
    model = akgpy.jit(lambda x: [gnn.gcn(graph, x, weight) for graph in (edges, matrix, held["graph"])])
    program, before = model.program(x), model(x)
    assert_allclose(before[0], loops.gcn(edges, x, weight), atol=1e-12)

    edges[:, 1], matrix.indices[0], matrix.data[1] = (8, 0), 8, 5
    assert_array_equal(model(x)[2], before[2])  # a prepared graph is a copy
    held["graph"] = gnn.graph(edges, nodes=9)
    entries = matrix.tocoo()
    weighted = loops.gcn(np.array(entries.coords[::-1]), x, weight, 0, entries.data)
    assert_allclose(model(x), [loops.gcn(edges, x, weight), weighted, loops.gcn(edges, x, weight)], atol=1e-12)
    assert model.program(x) is program

    edges[1, 4] = 9
    with pytest.raises(AkgError, match="the target 9 of edge 4"):
        model(x)


def test_plain_arrays_need_no_jit():
    x = np.array([1, 2, 4], np.int32)
    assert_array_equal(gnn.aggregate(np.array([[0, 1], [2, 2]]), x), np.int32([0, 0, 3]), strict=True)
    assert_array_equal(gnn.aggregate(np.array([[2, 1], [0, 2]]), x), [4, 0, 2])


def test_edge_lists_need_no_scipy():
    script = """
import sys
sys.modules["scipy"] = None
import akgpy, numpy
akgpy.trace(akgpy.gnn.aggregate, akgpy.gnn.graph([[0, 1], [2, 2]]), numpy.ones(3))
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@interpreting
def test_a_graph_gives_back_its_edges_and_survives_copies():
    graph = gnn.graph(EDGES.tolist(), np.arange(23))
    for same in (graph, copy.deepcopy(graph), pickle.loads(pickle.dumps(graph))):
        assert same.shape == (8, 8)
        assert_array_equal(same.edges, EDGES, strict=True)
        assert_array_equal(akgpy.jit(lambda g: g.edges * g.weights)(same), EDGES * np.arange(23))
    rows = gnn.from_csr([0, 2, 2], [4, 0], [1.0, 10.0], columns=5)
    assert_array_equal(akgpy.jit(gnn.aggregate)(rows, np.arange(1, 6)), [15.0, 0], strict=True)


def test_trace_takes_a_list_as_an_input_and_a_graph_as_a_constant():
    x, other = small_integers(9, 2), random_edges(9, 23, seed=5)
    (got,) = interpret(akgpy.trace(gnn.aggregate, EDGES, x), [other, x])
    assert_array_equal(got, loops.collected(other[1], x[other[0]], 9))
    (got,) = interpret(akgpy.trace(gnn.aggregate, as_matrix(other, 9), x), [x])
    assert_array_equal(got, loops.collected(other[1], x[other[0]], 9))


def spoilt(**parts):
    matrix = sparse.csr_array(([1.0, 2, 3], [0, 2, 1], [0, 2, 2, 3]))
    vars(matrix).update({name: np.array(part) for name, part in parts.items()})
    return matrix


@interpreting
@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (spoilt(indptr=[0, 3, 2, 3]), "the pointers fall from 3 to 2 at pointer 2"),
        (spoilt(indptr=[0, 2, 3]), "there are 3 pointers, but 4 are needed"),
        (spoilt(indptr=[1, 2, 2, 3]), "pointer 0 is 1"),
        (spoilt(indptr=[0, 2, 2, 7]), "the last pointer is 7, but there are 3 indices"),
        (spoilt(indices=[0.0, 2, 1]), "the indices must be a vector of integers, not float64"),
        (spoilt(indices=[0, 3, 1]), "the source 3 of edge 1, 3 -> 0, is out of range; it must be from 0 to 2"),
        (spoilt(indices=[0, 2, -1]), "the source -1 of edge 2"),
        (spoilt(data=[1.0]), "the weights must be 3 numbers"),
        (np.array([[0, 1], [1, 2**32]]), "the target 4294967296 of edge 1"),
        (np.array([[0, -1], [1, 2]]), "the source -1 of edge 1"),
        (np.zeros((3, 2), int), r"not the shape \(3, 2\); transpose it"),
        (np.zeros((2, 3)), "holds integers, not float64"),
        ([[0, 1], [1]], "rows differ in length"),
        (None, "not a NoneType"),
        (gnn.graph([[0], [1]]), r"the graph has 2 nodes, but their features have the shape \(3, 2\)"),
    ],
)
def test_a_malformed_graph_is_refused(graph, message):
    with pytest.raises(AkgError, match=rf"test_gnn.py:\d+: gnn.aggregate: .*{message}"):
        gnn.aggregate(graph, np.ones((3, 2)))


@interpreting
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: gnn.aggregate(EDGES, x, "median"), "not one of sum, mean, max, min"),
        (lambda x: gnn.aggregate(EDGES, x, weights=x), r"it must be \(23,\) or \(23, 2\)"),
        (lambda x: gnn.edge_softmax(EDGES, x), "the graph has 23 edges"),
        (lambda x: gnn.gcn(EDGES, x, x), "weight features by outputs"),
        (lambda x: gnn.gcn(EDGES, x, x.T, x[0]), r"bias must have the shape \(9,\)"),
        (lambda x: gnn.gcn(sparse.eye_array(3, 9), x, x.T), "needs a square matrix"),
        (lambda x: gnn.gat(EDGES, x, x.T, x[:2], x[:2]), "weight has 9 columns, but source and target have 4"),
        (lambda x: gnn.graph(EDGES, nodes=-1), "must be an integer of 0 or more"),
        (lambda x: gnn.graph([[0], [2**40]]), "out of range"),
        (lambda x: gnn.from_csr([], []), "there are 0 pointers"),
        (lambda x: gnn.collect(x.T.astype(int), x), "the number of nodes depends on the data"),
        (lambda x: gnn.aggregate(-x.T.astype(int), x), "node -1 is out of range"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(call, message):
    with pytest.raises(AkgError, match=message):
        akgpy.jit(call)(np.ones((9, 2)))


def test_half_floats_take_degrees_and_weights_that_they_cannot_hold():
    star, x = np.repeat([[1], [0]], 70000, 1), np.ones((2, 1), np.float16)
    weighted = gnn.graph([[1], [0]], np.float32([1e-8]))

    def layers(x):
        return gnn.aggregate(star, x, "mean"), gnn.gcn(star, x, x[:1]), gnn.aggregate(weighted, 1e4 * x)

    want = np.float16([[[1], [0]], [[70000**0.5], [1]], [[1e-4], [0]]])
    assert_allclose(akgpy.jit(layers)(x), want, rtol=2e-3, strict=True)


@interpreting
@pytest.mark.parametrize("convert", [np.asarray, np.array, np.ascontiguousarray])
def test_the_sums_of_a_matrix_become_a_plain_array(convert):
    def normalised(matrix, x):
        return (matrix @ x) * convert(matrix.sum(1))

    matrix, x = sparse.csr_matrix(as_matrix(EDGES, 9)), small_integers(9, 3)
    assert_array_equal(akgpy.jit(normalised)(matrix, x), normalised(matrix, x), strict=True)


def test_a_graph_is_no_result():
    with pytest.raises(akgpy.AkgError, match=r"call gnn\.graph outside it"):
        akgpy.jit(lambda edges: gnn.graph(edges, nodes=3))(np.array([[0, 1], [1, 2]]))

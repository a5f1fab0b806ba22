"""The search finds the known derivations by itself, and whole programs keep their values."""

import math
from collections import Counter

import numpy as np
import pytest

import akgpy
from akgpy import hwmodels, ops
from akgpy.ir.graph import Graph
from akgpy.ir.interpreter import interpret
from akgpy.ops.convolution import convolve, convolve_transposed
from akgpy.rewrite import derivation
from akgpy.rewrite.cleanup import clean_up
from akgpy.rewrite.derivation.lifting import lift
from akgpy.rewrite.derivation.lowering import lower
from akgpy.rewrite.records import Derivation, Effort
from akgpy.tiling.machine import machine
from numpy_layers import convolve as numpy_convolve
from numpy_layers import convolve_transposed as numpy_transposed
from numpy_layers import windows

HARDWARE = "examples/quad_core.yaml"
ALONE = akgpy.Search(seconds=600, nodes=200, without=set(akgpy.rewrite.options.FAMILIES) - {"derivations"})


def integers(*shapes, dtype=np.float32):
    numbers = np.random.default_rng(0)
    return [numbers.integers(-3, 4, shape).astype(dtype) for shape in shapes]


def library_graph(operator, arrays, stride, padding, dilation=1, groups=1):
    """As PyTorch, ONNX and Relax give it."""
    x, w = (ops.placeholder(a.shape, a.dtype, name) for a, name in zip(arrays, "xw", strict=True))
    rank = x.ndim - 2
    return Graph(
        (x, w), (operator(x, w, [stride] * rank, [(padding, padding)] * rank, [dilation] * rank, groups),)
    )


def band(a, b, reach=8, dilation=4):
    return np.einsum(
        "bmk,bmkw->bmw", a, windows(b, [2 * reach + 1], 1, reach * dilation, dilation, channels_last=True)
    )


class Searched:
    def __init__(self, graph, search=ALONE):
        self.graph = graph = clean_up(graph)
        readers = Counter(operand for tensor in graph.tensors for operand in tensor.operands)
        self.lifted = lift(graph.outputs[0], readers, lambda tensor: False)
        target = machine(hwmodels.load(HARDWARE))
        self.states = list(derivation.explore(self.lifted, target, search, math.inf).states.values())

    def value(self, state, arrays):
        return interpret(Graph(self.graph.inputs, (lower(state.expression, self.lifted.operands),)), arrays)[0]

    def reaching(self, is_wanted):
        found = [state for state in self.states if is_wanted(*state.expression.stages)]
        assert found, f"none of {len(self.states)} states has the form"
        return found[0]


def is_matmul(stage):
    """No subscript follows two iterators, nothing is padded, and one iterator is summed."""
    is_plain = all(len(at.terms) <= 1 for at in stage.subscripts) and not stage.constraints()
    return is_plain and len(stage.extents) == 1


def sliding(stage):
    """The coefficients of the subscripts that follow several iterators."""
    return [sorted(abs(k) for _, k in at.terms) for at in stage.subscripts if len(at.terms) > 1]


@pytest.mark.parametrize("front_end", ["library", "numpy"])
def test_a_convolution_becomes_a_matmul_and_an_offset_add(front_end):
    arrays = integers((1, 24, 7, 7), (20, 24, 3, 3))
    traced = akgpy.trace(lambda x, w: numpy_convolve(x, w, padding=1), *arrays)
    search = Searched(library_graph(convolve, arrays, 1, 1) if front_end == "library" else traced)

    def is_wanted(product, adding, *_):
        is_whole = is_matmul(product) and sorted(product.shape) == [3, 3, 7, 7, 20] and product.extents == (24,)
        return is_whole and adding.extents == (3, 3) and sliding(adding) == [[1, 1], [1, 1]]

    np.testing.assert_array_equal(
        search.value(search.reaching(is_wanted), arrays), numpy_convolve(*arrays, padding=1)
    )


@pytest.mark.parametrize("front_end", ["library", "numpy"])
def test_a_transposed_convolution_becomes_a_matmul_and_a_selective_add(front_end):
    arrays = integers((2, 24, 5, 6), (24, 3, 4, 4))
    traced = akgpy.trace(lambda x, w: numpy_transposed(x, w, 2, 1), *arrays)
    search = Searched(library_graph(convolve_transposed, arrays, 2, 1) if front_end == "library" else traced)
    assert len(search.lifted.written) == (4 if front_end == "library" else 1)

    def is_wanted(product, adding, *_):
        is_whole = (
            is_matmul(product) and sorted(product.shape) == [2, 3, 4, 4, 5, 6] and product.extents == (24,)
        )
        return is_whole and 1 < math.prod(adding.extents) <= 16

    np.testing.assert_array_equal(
        search.value(search.reaching(is_wanted), arrays), numpy_transposed(*arrays, 2, 1)
    )


def is_in_four_windows(product, adding, *_):
    is_convolution = sorted(product.extents) == [3, 3, 8] and sliding(product)[:2] == [[1, 1], [1, 1]]
    return (
        is_convolution
        and product.shape.count(2) == 2
        and adding.extents == (2, 2)
        and sliding(adding) == [[1, 3]] * 2
    )


def test_a_window_of_five_becomes_four_windows_of_three():
    arrays = integers((1, 8, 24, 24), (1, 8, 5, 5), dtype=np.int32)
    search = Searched(library_graph(convolve, arrays, 1, 2))
    state = search.reaching(is_in_four_windows)
    assert not state.expression.stages[0].where
    assert {"widen ranges", "split an iterator", "split a sum"} <= {rule for rule, _ in state.steps}
    np.testing.assert_array_equal(search.value(state, arrays), numpy_convolve(*arrays, padding=2))


def test_a_widened_tap_makes_no_nan_of_an_infinite_pixel():
    x, w = integers((1, 8, 24, 24), (1, 8, 5, 5))
    x[0, 3, 11, 12] = np.inf
    search = Searched(library_graph(convolve, [x, w], 1, 2))
    with np.errstate(invalid="ignore"):
        expected = numpy_convolve(x, w, padding=2)
    assert np.isfinite(expected).sum() == 24 * 24 - 25
    np.testing.assert_array_equal(search.value(search.reaching(is_in_four_windows), [x, w]), expected)


def test_a_dilated_band_becomes_a_batch_of_plain_bands_and_then_dense_blocks():
    arrays = integers((2, 256, 12), (2, 256, 12))
    search = Searched(akgpy.trace(band, *arrays))

    def is_undilated(product, *_):
        """The remainder is a batch axis, and along the rest a place and a tap take equal steps."""
        return product.shape == (2, 64, 4, 17) and sliding(product) == [[1, 4], [1, 4, 4]]

    def is_dense(product, *_):
        a, b = (factor.iters for factor in product.factors)
        return a - b and b - a and product.points <= 2 * (2 * 256 * 17 * 12)

    for is_wanted in (is_undilated, is_dense):
        np.testing.assert_array_equal(search.value(search.reaching(is_wanted), arrays), band(*arrays))


@pytest.mark.parametrize(
    ("operator", "shapes", "settings"),
    [
        (convolve, [(2, 4, 2, 3), (3, 4, 3, 3)], (1, 1)),
        (convolve, [(1, 6, 11), (4, 3, 5)], (2, 3, 2, 2)),
        (convolve_transposed, [(2, 3, 1, 1), (3, 2, 4, 4)], (1, 0)),
        (convolve_transposed, [(1, 4, 5), (4, 3, 9)], (4, 3, 1, 2)),
        (convolve_transposed, [(1, 3, 4, 3), (3, 2, 4, 4)], (3, 0)),
        (convolve_transposed, [(2, 3, 5), (3, 2, 3)], (2, 1, 2)),
    ],
)
def test_every_state_of_an_awkward_layer_has_its_value(operator, shapes, settings):
    arrays = integers(*shapes)
    search = Searched(library_graph(operator, arrays, *settings), akgpy.Search(nodes=25))
    expected = (numpy_convolve if operator is convolve else numpy_transposed)(*arrays, *settings)
    assert len(search.states) > 2
    for state in search.states:
        np.testing.assert_array_equal(search.value(state, arrays), expected)


def planned(function, arrays, rewrite=ALONE, **options):
    plan = akgpy.fusion.fuse(
        akgpy.trace(function, *arrays), **{"hardware": HARDWARE, "rewrite": rewrite} | options
    )
    np.testing.assert_array_equal(interpret(plan.graph, arrays)[0], function(*arrays))
    efforts = [x for x in plan.findings if isinstance(x, Effort) and x.method == "derivations"]
    return plan, [x for x in plan.findings if isinstance(x, Derivation)], efforts


def narrow(x, w):
    return numpy_convolve(x + 1, w, padding=2)


NARROW = integers((1, 32, 20, 48), (1, 32, 5, 5))


def test_a_derivation_is_recorded_and_repeats_itself():
    plan, (record,), (effort,) = planned(narrow, NARROW, constants=[1])
    assert record.after < record.before
    assert "split a sum" in [step.rule for step in record.steps]
    assert record.start.count("sum(") == 1
    assert record.steps[-1].result.count("sum(") == 2
    assert effort.stopped_by != "seconds"
    assert planned(narrow, NARROW, constants=[1])[0].findings == plan.findings


def test_equal_layers_are_searched_once():
    shallow = akgpy.Search(depth=3, seconds=600, without=ALONE.without)
    _, records, efforts = planned(lambda x, w: narrow(x, w) * narrow(x + 1, w), NARROW, shallow)
    assert len(records) == 2
    assert efforts == planned(narrow, NARROW, shallow)[2]


@pytest.mark.parametrize(("budget", "size"), [("seconds", 0), ("nodes", 3), ("depth", 1)])
def test_an_exhausted_budget_leaves_a_right_graph(budget, size):
    _, _, (effort,) = planned(
        narrow, NARROW, akgpy.Search(**{"seconds": 600, budget: size}, without=ALONE.without)
    )
    assert effort.stopped_by == budget
    assert {"seconds": effort.states, "nodes": effort.states, "depth": effort.depth}[budget] <= size


@pytest.mark.parametrize(
    ("hardware", "dtype"), [(HARDWARE, np.int32), (HARDWARE, np.float16), ("a100", np.float16)]
)
def test_taps_that_only_meet_padding_are_dropped(hardware, dtype):
    arrays = [np.sign(x) for x in integers((4, 128, 6, 6), (128, 128, 3, 3), dtype=dtype)]
    _, (record,), _ = planned(lambda x, w: numpy_convolve(x, w, 1, 6, 6), arrays, hardware=hardware)
    assert record.steps[0].rule == "tighten ranges"
    assert "sum(p<128) X[" in record.steps[-1].result


def test_what_runs_well_stays_as_it_is():
    arrays = integers((1, 64, 28, 28), (64, 64, 3, 3))
    assert not planned(lambda x, w: numpy_convolve(x, w, padding=1), arrays, constants=[1])[1]


def test_derivations_can_be_turned_off():
    assert not planned(narrow, NARROW, akgpy.Search(without="derivations"))[1]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: numpy_convolve(np.pad(x, [(0, 0), (0, 0), (2, 2), (2, 2)], constant_values=1), w),
        lambda x, w: numpy_convolve(x[:, :, 3:-4], w, padding=2),
        lambda x, w: numpy_convolve(x.reshape(1, 32, 48, 20), w, padding=2)[..., ::2, 1:],
        lambda x, w: (
            windows(x, (5, 5), padding=2).transpose(0, 2, 3, 1, 4, 5).reshape(-1, 800) @ w.reshape(800)
        ),
        lambda x, w: (windows(x, (5, 5), padding=2) * w[:, :, None, None]).sum((1, 4, 5)),
    ],
    ids=["padded with ones", "cut and padded", "reshaped and strided", "unfolded", "broadcast"],
)
def test_other_spellings_are_derived_too(function):
    assert planned(function, NARROW, akgpy.Search(nodes=60, seconds=600, without=ALONE.without))[1]


def test_a_compiled_band_of_the_users_own_formula():
    def own(a, b):
        def term(m, w, k):
            at = m + 3 * (w - 20)
            return a[m, k] * np.where((at >= 0) & (at < 301), b[at, k], 0)

        return akgpy.compute((301, 41), term, over=48)

    a, b = integers((301, 48), (301, 48))
    graph = akgpy.trace(own, a, b)
    assert "substitute iterators" in str(akgpy.explain(graph, hardware=HARDWARE, rewrite=ALONE))
    np.testing.assert_array_equal(
        akgpy.compile(graph, rewrite="search")(a, b)[0], band(a[None], b[None], 20, 3)[0]
    )


def test_a_compiled_generator_from_pytorch():
    torch = pytest.importorskip("torch")
    nn = torch.nn
    model = nn.Sequential(nn.ConvTranspose2d(9, 40, 4), nn.ReLU(), nn.ConvTranspose2d(40, 1, 9, 4, 3, 1))
    x, *weights = map(torch.from_numpy, integers((3, 9, 1, 1), *(p.shape for p in model.parameters())))
    with torch.no_grad():
        for parameter, values in zip(model.parameters(), weights, strict=True):
            parameter.copy_(values)
        fast = torch.compile(model, backend="akgpy", options={"rewrite": "search"})
        assert torch.equal(fast(x), model(x))

"""Every rule of derivations keeps the value of random expressions, exactly on small integers."""

import itertools
import random

import numpy as np
import pytest

from akgpy import ops
from akgpy.ir.affine import Affine, Quotient, affine
from akgpy.ir.graph import Graph, iterators
from akgpy.ir.interpreter import interpret
from akgpy.poly.bounds import check_bounds
from akgpy.rewrite.derivation import moves, rules
from akgpy.rewrite.derivation.fingerprints import Seen, fingerprint
from akgpy.rewrite.derivation.joining import joined
from akgpy.rewrite.derivation.lowering import lower
from akgpy.rewrite.derivation.notation import formula, formulas
from akgpy.rewrite.derivation.stages import EARLIER, Expression, Factor, Stage, copy_of, span
from akgpy.rewrite.derivation.tightening import tidied

CASES = 40


def value_of(index, grid):
    terms = (
        k
        * (value_of(atom.numerator, grid) // atom.divisor if isinstance(atom, Quotient) else grid[atom.number])
        for atom, k in index.terms
    )
    return sum(terms, np.full(grid.shape[1:], index.constant))


def evaluated(expression, arrays):
    """By the definition, term by term."""
    earlier = None
    for stage in expression.stages:
        grid = np.indices(stage.shape + stage.extents)
        terms = np.ones(grid.shape[1:], expression.dtype)
        for factor in stage.factors:
            array = earlier if factor.source == EARLIER else arrays[factor.source]
            assert array.shape == factor.shape
            index = [value_of(at, grid) for at in factor.at]
            inside = np.all([(at >= 0) & (at < n) for at, n in zip(index, array.shape, strict=True)], 0)
            read = array[tuple(at % n for at, n in zip(index, array.shape, strict=True))]
            with np.errstate(invalid="ignore"):
                terms = terms * np.where(inside, read, 0)
        exists = np.all([value_of(c, grid) >= 0 for c in stage.where], 0)
        earlier = np.asarray(np.where(exists, terms, 0).reshape(*stage.shape, -1).sum(-1))
    return earlier


def random_index(draw, axes, divided=0.1):
    chosen = draw.sample(axes, draw.randint(1, min(2, len(axes))))
    index = sum((affine(axis) * draw.choice([1, 1, 1, -1, 2, 3]) for axis in chosen), Affine())
    index = index // 2 if draw.random() < divided else index
    return index - index.bounds()[0] - draw.choice([0, 0, 1, 2])


def random_stage(draw, sources, shapes=None):
    shape, extents = (tuple(draw.choice([2, 3, 4, 6]) for _ in range(n)) for n in (draw.randint(1, 3), 2))
    axes, factors = list(iterators(shape + extents)), []
    for source in sources:
        index = tuple(random_index(draw, axes) for _ in shapes or range(draw.randint(1, 3)))
        own = shapes or tuple(max(1, at.bounds()[1] + 1 - draw.choice([0, 0, 1, 2])) for at in index)
        factors.append(Factor(source, own, index))
    where = [random_index(draw, axes)] * (draw.random() < 0.3)
    where += [-(random_index(draw, axes, 0) % 2)] * (draw.random() < 0.15)
    return Stage(shape, extents, tuple(factors), tuple(where))


def random_expression(draw):
    stages = [random_stage(draw, range(draw.choice([2, 2, 2, 3])))]
    if draw.random() < 0.3:
        stages.append(random_stage(draw, [EARLIER], stages[0].shape))
    return Expression((*stages, copy_of(stages[-1].shape)), np.dtype(draw.choice(["f8", "i8"])), frozenset())


def some(draw, axes):
    return draw.sample(axes, draw.randint(1, len(axes)))


def split_sum(draw, expression, number, stage):
    return rules.split_sum(expression, number, some(draw, stage.summed))


def merge_stages(draw, expression, number, stage):
    return rules.merge_stages(expression, number)


def substitute(draw, expression, number, stage):
    axis = draw.choice(stage.kept + stage.summed)
    others = [a for a in (stage.kept if axis in stage.kept else stage.kept + stage.summed) if a != axis]
    return rules.substitute(expression, number, {axis: random_index(draw, others) if others else affine(1)})


def widen_ranges(draw, expression, number, stage):
    axes = some(draw, stage.kept + stage.summed)
    wider = {axis: range(-draw.randint(0, 1), axis.extent + draw.randint(0, 2)) for axis in axes}
    return rules.change_ranges(expression, number, wider)


def split_iterators(draw, expression, number, stage):
    axes = some(draw, stage.kept + stage.summed)
    sizes = {a: draw.choice([n for n in range(1, a.extent + 1) if a.extent % n == 0]) for a in axes}
    return rules.split_iterators(expression, number, sizes)


def change_layout(draw, expression, number, stage):
    return rules.change_layout(expression, number, draw.sample(stage.kept, len(stage.kept)))


def tighten(draw, expression, number, stage):
    return [expression, *(new for _, new in tidied(expression))][-1]


def join(draw, expression, number, stage):
    """The product is cut in two along an axis, and each half gets iterators of its own."""
    product = expression.stages[0]
    border = affine(product.kept[0]) - 1
    halves = (
        expression.spliced(0, 1, product._replace(where=(*product.where, c))) for c in (border, -1 - border)
    )
    pieces = [
        rules.substitute(e, 0, {product.summed[0]: random_index(draw, product.kept)}).stages[0] for e in halves
    ]
    whole = joined(pieces)
    return expression.spliced(0, 1, whole) if whole else expression


def search_moves(draw, expression, number, stage):
    for _ in range(3):
        expression = tighten(draw, expression, 0, None)
        options = [*moves.opening(expression, 2), *moves.closing(expression), *moves.layouts(expression)]
        small = [move for move in options if all(s.points < 20_000 for s in move[-1][1].stages)]
        expression = draw.choice(small)[-1][1] if small else expression
    return expression


RULES = [
    split_sum,
    merge_stages,
    substitute,
    widen_ranges,
    split_iterators,
    change_layout,
    tighten,
    join,
    search_moves,
]


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_keeps_the_value_and_makes_no_nan(rule):
    changed = nonzero = 0
    for seed in range(CASES):
        draw, numbers = random.Random(seed), np.random.default_rng(seed)
        old = random_expression(draw)
        number = draw.randrange(len(old.stages) - 1)
        new = rule(draw, old, number, old.stages[number])
        arrays = [numbers.integers(-3, 4, factor.shape).astype(old.dtype) for factor in old.stages[0].factors]
        expected, names = evaluated(old, arrays), "XYZ"
        story = f"{formulas(old, names)}\nbecame\n{formulas(new, names)}"
        np.testing.assert_array_equal(evaluated(new, arrays), expected, story)

        inputs = tuple(ops.placeholder(x.shape, x.dtype, "x") for x in arrays)
        graph = Graph(inputs, (lower(new, inputs),))
        check_bounds(graph)
        np.testing.assert_array_equal(interpret(graph, arrays)[0], expected, story)
        changed, nonzero = changed + (new != old), nonzero + expected.any()

        if old.dtype.kind == "f":
            spoilt = draw.choice(arrays)
            spoilt.flat[draw.randrange(spoilt.size)] = np.inf
            with np.errstate(invalid="ignore"):
                expected = evaluated(old, arrays)
            known = ~np.isnan(expected)
            np.testing.assert_array_equal(interpret(graph, arrays)[0][known], expected[known], story)
    assert changed >= CASES // 8
    assert nonzero >= CASES // 2


def test_spans_hold_every_value_and_know_remainders():
    draw, axes = random.Random(0), list(iterators((7, 12, 5)))
    grid = np.indices((7, 12, 5))
    for _ in range(200):
        index = random_index(draw, axes, 0.5) % draw.randint(2, 5) - random_index(draw, axes, 0.5) // 3
        (low, high), values = span(index), value_of(index, grid)
        assert low <= values.min() <= values.max() <= high
    assert span(affine(iterators((1024,))[0]) // 4 % 32) == (0, 31)


def test_formulas_say_what_their_subscripts_are():
    draw, axes = random.Random(0), list(iterators((7, 12, 5)))
    grid = np.indices((7, 12, 5))

    def text(index):
        return formula(Stage((7, 12, 5), (), (Factor(0, (9,), (index,)),)), "", "", "X").partition("X")[2][1:-1]

    for _ in range(200):
        index = random_index(draw, axes, 0.5) % 3 * draw.choice([1, -1, 2]) - random_index(draw, axes, 0.5)
        np.testing.assert_array_equal(
            eval(text(index), dict(zip("abc", grid, strict=True))), value_of(index, grid)
        )
    assert text(affine(axes[1]) // 2 % 3 - affine(axes[0])) == "(b//2)%3-a"


def window(order=(0, 1), turned=False, reversed_factors=False):
    """A sum over two iterators of one extent, whose subscripts only constraints tell apart."""
    h, w, *taps = map(affine, iterators((5, 5, 3, 3)))
    r, s = (taps[k] for k in order)
    factors = Factor(0, (7, 7), (h + r + s, w)), Factor(1, (5,), (r + s,))
    stage = Stage(
        (5, 5), (3, 3), factors[::-1] if reversed_factors else factors, (r - 1, h - (r if turned else s))
    )
    return Expression((stage, copy_of((5, 5))), np.dtype("f4"), frozenset())


def test_fingerprints_ignore_names_and_the_order_of_factors():
    seen, first = Seen(), window()
    assert seen.first(first) is first
    for order, flag in itertools.product([(0, 1), (1, 0)], [False, True]):
        assert seen.first(window(order, reversed_factors=flag)) is first


def test_equal_fingerprints_are_confirmed():
    seen, first, other = Seen(), window(), window(turned=True)
    assert fingerprint(first) == fingerprint(other)
    assert (seen.first(first), seen.first(other)) == (first, other)

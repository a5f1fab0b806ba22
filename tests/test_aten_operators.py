"""PyTorch's operators under torch.compile, where they differ from NumPy's and where other compilers failed."""

import math
import random
import runpy
from pathlib import Path

import pytest

from akgpy import AkgError
from aten_checks import agrees, compiled, functional, seeded, torch  # noqa: F401

NAN, INF = math.nan, math.inf


def test_a_sample_of_the_opinfo_operators():
    sweep = runpy.run_path(str(Path(__file__).parent.parent / "perf" / "opinfo.py"))
    listed = sweep["PASSED"].read_text().split()
    assert len(listed) >= 300
    assert set(listed) <= set(sweep["OPERATORS"])
    names = random.Random(0).sample(listed, 8)
    outcomes = {name: sweep["check"](name, most=3)[:2] for name in names}
    assert outcomes == dict.fromkeys(names, ("passed", ""))


def test_integers_and_promotion():
    def arithmetic(a, b, small, half):
        return [
            *(a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc"), a / b, a**b, a << b, a >> b, a.sign()),
            *(
                small + 200,
                small == -1,
                small * 0.5,
                small.sum(),
                small.cumsum(0),
                small + a,
                (a > 0) + (b > 0),
            ),
            *(half + a, half * a.double()[0], half % 0.1, half == 0.1, half.to(torch.uint8), half.cumsum(0)),
        ]

    a, b = torch.tensor([7, -7, 7, -1, 1, 0]), torch.tensor([2, 2, -2, -3, 70, 5])
    small = torch.tensor([255, 100, 0, 56, 3, 128], dtype=torch.uint8)
    agrees(arithmetic, a, b, small, torch.tensor([0.1, 300.5, -2.5, 7, 1.3, 99], dtype=torch.float16))


def test_nan_infinities_and_ties():
    def order(x):
        return [
            *(
                x.sort(),
                x.sort(descending=True),
                x.max(1),
                x.min(1),
                x.cummax(1),
                x.median(1),
                x.nanmedian(1)[0],
            ),
            *(x.sign(), x.round(), x.clamp(0, 1), x.fmax(x.flip(1)), x % 2, x // 0.1, x.norm(INF, 1), x.bool()),
            functional.adaptive_max_pool1d(x, 3, return_indices=True),
        ]

    rows = [[0.5, NAN, 2.5, -INF, NAN, 2.5, 1], [1.5, -0.0, 0, INF, -2.5, 1.5, 1.5], [NAN] * 7]
    agrees(order, torch.tensor(rows))


def test_special_functions_in_float64():
    def special(x, p):
        return x.lgamma(), x.digamma(), torch.special.erfcx(x), (2 * p - 1).erfinv(), torch.special.ndtri(p)

    x = torch.tensor([0, -0.0, 1, 2, -3, 1e-200, 1e200, INF, NAN], dtype=torch.float64)
    p = torch.tensor([0, 1, 0.5, 0.5 + 1e-12, 1e-300, -1, 2, NAN], dtype=torch.float64)
    x, p = torch.cat([x, torch.randn(200).double() * 12]), torch.cat([p, torch.rand(200).double() ** 3])
    agrees(special, x, p, rtol=1e-11, atol=1e-14)


def test_where_indices_may_be_negative():
    agrees(lambda x, i: (x[i], x.index_fill(0, i, 5), x.take(i)), torch.randn(4), torch.tensor([-4, 2, -1]))


@pytest.mark.parametrize(
    ("function", "bad", "message"),
    [
        (lambda x, i: functional.embedding(i, x), -1, "index -1 is out of range"),
        (lambda x, i: functional.nll_loss(x, i), 3, "index 3 is out of range"),
        (lambda x, i: x.index_add_(0, i, x * 2), -1, "index -1 is out of range"),
        (lambda x, i: functional.embedding_bag(i * 0, x, i - 1), 9, "offsets must rise"),
        (lambda x, i: 6 // i, 0, "divided by zero"),
    ],
)
def test_bad_integers_raise_and_change_nothing(function, bad, message):
    x, run = torch.ones(3, 3), compiled(function)
    with pytest.raises(AkgError, match=message):
        run(x, torch.tensor([1, bad, 2]))
    assert (x == 1).all()
    torch.testing.assert_close(run(x.clone(), torch.tensor([1, 2, 2])), function(x, torch.tensor([1, 2, 2])))


def test_a_bound_that_does_not_fit_is_not_wrapped():
    with pytest.raises(RuntimeError, match="overflow"):
        compiled(lambda x: x.clamp(max=1000), strict=False)(torch.ones(3, dtype=torch.int8))


def test_faults_of_other_back_ends():
    def faults(x, y, small, logits, ones, large, line, matrix):
        return [
            (x * y.transpose(1, 2)).sum(-1),
            (small.min(), (-small).max(), small.argmin(), torch.cat([logits, logits * NAN]).argmax()),
            (logits * -1.7197e14).softmax(0),
            logits.masked_fill(logits < 9, -1e9).softmax(0),
            ones.sum(),
            large.half().float(),
            line.copy_(line.flip(0)),
            matrix.add_(line[:13]),
        ]

    agrees(
        faults,
        *(torch.ones(3, 66, 17), torch.ones(3, 17, 66), torch.arange(5, 72, dtype=torch.int8)),
        *(torch.tensor([0.3, 1.7, -2.1]), torch.ones(60_000).half(), torch.tensor([2049.0, 4097])),
        *(torch.arange(67.0), torch.zeros(13, 19).T),
    )
    assert compiled(torch.mean)(torch.tensor(0.1).expand(2**25)) == pytest.approx(0.1)


def test_evenly_spaced_integers():
    agrees(lambda x: x + torch.linspace(0, 2**25 + 3, 50, dtype=torch.int64), torch.arange(50), strict=False)

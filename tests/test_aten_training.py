"""What training needs of torch.compile: embeddings, losses, random numbers, mutation and optimisers."""

import copy
import gc
import math

import pytest

import akgpy
from aten_checks import agrees, compiled, functional, seeded, torch  # noqa: F401


def test_embeddings_and_their_gradients():
    def embed(table, ids, offsets, weights):
        rows = ids.view(3, 4)
        return [
            functional.embedding(rows, table, padding_idx=2),
            *(functional.embedding_bag(rows, table, mode=mode) for mode in ("sum", "max")),
            *(functional.embedding_bag(ids, table, offsets, mode=m, padding_idx=2) for m in ("mean", "max")),
            functional.embedding_bag(ids, table, offsets, mode="sum", per_sample_weights=weights),
        ]

    ids = torch.tensor([2, 2, 0, 6, 6, 1, 2, 5, 5, 5, 3, 0])
    table, weights = torch.randn(7, 19, requires_grad=True), torch.randn(12, requires_grad=True)
    agrees(embed, table, ids, torch.tensor([0, 2, 2, 7, 12]), weights)


def test_losses_and_their_gradients():
    def losses(x, classes, weights, truth):
        return [
            functional.cross_entropy(x, classes),
            functional.cross_entropy(x, classes, weights, label_smoothing=0.1),
            functional.nll_loss(x, classes, weights, reduction="none"),
            functional.cross_entropy(x.T[None, :, None], classes[None, None], reduction="sum"),
            functional.binary_cross_entropy_with_logits(x, truth),
            functional.binary_cross_entropy(x.sigmoid(), truth),
            functional.mse_loss(x, truth),
        ]

    x = torch.randn(5, 21, requires_grad=True)
    agrees(losses, x, torch.tensor([20, -100, 0, 3, 3]), torch.rand(21), torch.rand(5, 21))


def test_gradients_of_indexing_sorting_and_resizing():
    def moves(x, at):
        return [
            x[:, 1, ::2],
            x[:, at],
            x.gather(2, at.expand(2, 3, 4)),
            x.cumsum(1),
            x.sort(-1).values,
            x.topk(2, 1).values,
            x.max(2).values,
            functional.pad(x, (2, -1), "reflect"),
            functional.pad(x, (1, 2), "replicate"),
            functional.interpolate(x[None], scale_factor=2),
            functional.interpolate(x[None], size=(4, 9), mode="bilinear"),
        ]

    agrees(moves, torch.randn(2, 3, 7, requires_grad=True), torch.tensor([2, 0, 2, 1]))


def test_dropout_is_seeded_fresh_and_the_same_backwards():
    drop = compiled(lambda x: (functional.dropout(x, 0.25), functional.dropout(x, 0.25)))
    x = torch.ones(200, 101, requires_grad=True)
    torch.manual_seed(5)
    first, second = drop(x)
    (first + 2 * second).sum().backward()
    assert first.unique().tolist() == [0, pytest.approx(4 / 3)]
    assert (first == 0).float().mean() == pytest.approx(0.25, abs=0.015)
    assert (first == second).float().mean() == pytest.approx(0.625, abs=0.015)
    torch.testing.assert_close(x.grad, (first + 2 * second).detach())
    assert not torch.equal(drop(x)[0], first)
    torch.manual_seed(5)
    assert torch.equal(drop(x)[0], first)


def test_equal_draws_in_a_training_graph_are_independent():
    def noise(x):
        draws = (
            torch.randn_like,
            lambda x: torch.randint_like(x, 1000),
            lambda x: torch.empty_like(x).uniform_(),
        )
        return [x * (draw(x) - draw(x)) for draw in draws]

    for difference in compiled(noise)(torch.ones(1000, requires_grad=True)):
        assert (difference != 0).float().mean() > 0.98


def test_distributions():
    def draw(x, weights):
        return [
            torch.rand_like(x),
            torch.normal(x + 2, 3.0),
            x.clone().exponential_(4),
            x.clone().geometric_(0.25),
            x.clone().bernoulli_(0.1),
            torch.bernoulli(x + 0.7),
            torch.randint(-3, 4, x.shape),
            torch.multinomial(weights, len(x), replacement=True),
            torch.multinomial(weights.expand(len(x), 4), 2)[:, 0],
        ], torch.randperm(50)

    draws, order = compiled(draw)(torch.zeros(20_000), torch.tensor([1.0, 0, 3, 0]))
    moments = [(0.5, 1 / 12), (2, 9), (0.25, 1 / 16), (4, 12), (0.1, 0.09), (0.7, 0.21), (0, 4)]
    for drawn, (mean, variance) in zip(draws, moments + [(1.5, 0.75)] * 2, strict=True):
        assert drawn.double().mean() == pytest.approx(mean, abs=4 * math.sqrt(variance / len(drawn)))
        assert drawn.double().var() == pytest.approx(variance, rel=0.08)
    assert draws[-1].unique().tolist() == draws[-2].unique().tolist() == [0, 2]
    assert sorted(order.tolist()) == list(range(50)) != order.tolist()


def test_writes_through_views():
    def change(x, y, at):
        x[1:, ::2] += x[:-1, ::2] * 2
        x.diagonal().mul_(3)
        x[x > 1] = 0.5
        y.T[at] = x[:2, :3]
        z = x * 2
        z.view(-1)[3::5].neg_()
        z.as_strided((2, 2), (7, 2), 1).add_(1)
        return x[2], z, y.index_add_(1, at, x[:3, :2], alpha=2)

    agrees(change, torch.randn(5, 6), torch.randn(4, 3).T, torch.tensor([3, 0]))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (torch.optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1, "foreach": True}),
        (torch.optim.Adam, {"weight_decay": 0.1}),
        (torch.optim.AdamW, {"amsgrad": True, "foreach": True}),
    ],
)
def test_optimiser_steps_under_a_changing_rate(kind, options):
    ours = torch.nn.Linear(5, 3)
    theirs = copy.deepcopy(ours)
    optimisers = [kind(model.parameters(), lr=0.1, **options) for model in (ours, theirs)]
    steps = compiled(optimisers[0].step, fullgraph=False), optimisers[1].step
    for number in range(5):
        x = torch.randn(4, 5)
        for model, optimiser, step in zip((ours, theirs), optimisers, steps, strict=True):
            optimiser.param_groups[0]["lr"] = 0.1 / (1 + number)
            optimiser.zero_grad()
            model(x).square().sum().backward()
            step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    assert akgpy.torch_report()


def test_a_changing_float_is_an_argument():
    gc.collect()  # the graphs of earlier tests
    before = sum(graph.compilations for graph in akgpy.torch_report())
    scale = compiled(lambda x, factor: x * factor + 1, fullgraph=False)
    x = torch.randn(9)
    for factor in (0.1, 0.2, 0.3, 0.4, 0.5):
        torch.testing.assert_close(scale(x, factor), x * factor + 1)
    assert sum(graph.compilations for graph in akgpy.torch_report()) == before + 2


def test_checkpointed_dropout_draws_its_mask_again():
    def drop(x):
        return torch.utils.checkpoint.checkpoint(functional.dropout, x * 3, use_reentrant=False)

    x = torch.ones(300, requires_grad=True)
    y = compiled(drop, strict=False)(x)
    y.sum().backward()
    assert 0 < y.count_nonzero() < 300
    torch.testing.assert_close(x.grad, y.detach())

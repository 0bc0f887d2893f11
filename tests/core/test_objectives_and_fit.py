"""Objectives against their formula, and the training loop."""

import copy
import math
from fractions import Fraction

import pytest
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torch.testing import assert_close

import bnn_core as bnn
from bnn_core import losses
from bnn_core.likelihoods import categorical, gaussian

PRIOR = bnn.priors.Normal(0.5)


def problem():
    torch.manual_seed(0)
    return bnn.BayesianLinear(3, 2, init_sigma=0.2), torch.randn(10, 3), torch.arange(10) % 2


def test_likelihoods_match_torch():
    torch.manual_seed(0)
    z, soft = torch.randn(6, 4), torch.randn(6, 4).softmax(1)
    for y in (soft, soft.argmax(1)):
        assert_close(categorical(z, y), cross_entropy(z, y, reduction="none"))
    y = torch.arange(6) % 2
    binary = binary_cross_entropy_with_logits(z[:, 0], y.float(), reduction="none")
    for outputs in (z[:, 0], z[:, :1]):
        for labels in (y, y.bool(), y.float(), y[:, None], y.float()[:, None]):
            assert_close(categorical(outputs, labels), binary)
    normal = torch.distributions.Normal(z[:, :2], z[:, 2:].exp())
    assert_close(gaussian(z, soft[:, :2]), -normal.log_prob(soft[:, :2]).sum(1))


def test_kl_is_not_divided_by_the_batch_size():
    model, x, y = problem()
    objective = bnn.ELBO(PRIOR, num_data=10)
    with bnn.one_draw(model):
        parts = [len(b) * objective(model, a, b) for a, b in zip(x.split(4), y.split(4), strict=True)]
        assert_close(sum(parts) / 10, objective(model, x, y))
        assert_close(sum(parts) / 10, cross_entropy(model(x), y) + bnn.kl_divergence(model, PRIOR) / 10)


@pytest.mark.parametrize("batches", [1, 3, 469, 2000])
def test_geometric_batch_weights_do_not_overflow(batches):
    weights = [losses.batch_weight(i, batches) for i in range(1, batches + 1)]
    assert math.fsum(weights) == pytest.approx(1, abs=1e-12)
    exact = [float(Fraction(2 ** (batches - i), 2**batches - 1)) for i in range(1, batches + 1)]
    assert weights == pytest.approx(exact, rel=1e-12, abs=1e-300)


@pytest.mark.parametrize("loss", [bnn.ELBO, bnn.MMDLoss])
@pytest.mark.parametrize(("schedule", "share"), [("uniform", 1 / 3), ("geometric", 2 / 7)])
def test_the_loss_is_its_formula_with_one_draw_for_likelihood_and_penalty(loss, schedule, share):
    model, x, y = problem()
    objective = loss(bnn.priors.ScaleMixture(3, 2), 50, weight=7, schedule=schedule, draws=3)
    with bnn.seeded(1):
        ours = objective(model, x, y, batch=(2, 3))
    plain = []
    with bnn.seeded(1):
        for _ in range(3):
            with bnn.one_draw(model):
                plain.append(cross_entropy(model(x), y) + 7 * 3 * share * objective.penalty(model) / 50)
    assert len({value.item() for value in plain}) == 3
    assert_close(ours, sum(plain) / 3)


@pytest.mark.parametrize("loss", [bnn.ELBO, bnn.MMDLoss])
@pytest.mark.parametrize("index", [1, 30, 32, 33, 45, 50, 469])
def test_skipping_a_negligible_geometric_penalty_changes_nothing(loss, index):
    model, x, y = problem()
    objective, results = loss(PRIOR, 60_000, weight=128, schedule="geometric"), []
    for negligible in (loss.negligible, 0.0):
        objective.negligible = negligible
        with bnn.seeded(0):
            value = objective(model, x, y, batch=(index, 469))
        results.append((value, *torch.autograd.grad(value, list(model.parameters()))))
    assert_close(*results, rtol=2e-7, atol=1e-12)


def test_a_negligible_geometric_penalty_is_not_computed():
    model, x, y = problem()
    objective, calls = bnn.ELBO(PRIOR, 60_000, schedule="geometric"), []
    objective.penalty = lambda model: calls.append(1) or 0
    for index in range(1, 101):
        objective(model, x, y, batch=(index, 100))
    assert 30 < len(calls) < 50


def test_the_elbos_optimum_is_the_conjugate_posterior():
    """With orthogonal features the exact posterior is factorised, so the expected gradient vanishes there."""
    x, y = torch.eye(2).repeat(5, 1), torch.linspace(-1, 2, 10)
    precision = 5 / 0.7**2 + 1 / 0.5**2
    copies = 20_000  # each output unit is a draw of its own
    layer = bnn.BayesianLinear(2, copies, bias=False, init_sigma=precision**-0.5)
    layer.weight_posterior.mu.data[:] = x.T @ y / 0.7**2 / precision
    model = nn.Sequential(layer, bnn.ConstantNoise(0.7, learn=False))
    torch.manual_seed(0)
    bnn.ELBO(PRIOR, 10, likelihood="gaussian")(model, x, y[:, None].expand(-1, copies)).backward()
    for p in layer.parameters():
        assert (p.grad.mean(0).abs() < 5 * p.grad.std(0) / copies**0.5).all()


def test_fit_is_reproducible_and_leaves_modes_and_random_state_alone():
    model, x, y = problem()
    models, state = [copy.deepcopy(model).eval() for _ in range(3)], torch.get_rng_state()
    histories = [
        bnn.fit(m, (x, y), bnn.ELBO(PRIOR, 10), 3, batch_size=4, seed=seed, validation=validation)
        for m, seed, validation in zip(models, (0, 0, 1), (None, (x, y), None), strict=True)
    ]
    assert histories[0].loss == histories[1].loss != histories[2].loss
    assert_close(models[0].state_dict(), models[1].state_dict(), atol=0, rtol=0)
    assert torch.equal(torch.get_rng_state(), state)
    assert not models[0].training


def test_fit_visits_each_row_once_an_epoch_and_numbers_the_batches():
    steps, places, rows = [], [], torch.arange(10)

    def objective(model, x, y, batch):
        places.append(batch)
        return 0 * model(x).sum() + x.mean()

    history = bnn.fit(
        nn.Linear(1, 1), (rows[:, None].float(), rows), objective, steps=7, batch_size=4, on_step=steps.append, seed=0
    )
    assert places == [(1, 3), (2, 3), (3, 3)] * 2 + [(1, 3)]
    assert [(step.number, step.epoch) for step in steps] == [(i + 1, i // 3 + 1) for i in range(7)]
    assert all(torch.equal(step.x[:, 0].long(), step.y) for step in steps)
    first, second = (torch.cat([step.y for step in steps[i : i + 3]]).tolist() for i in (0, 3))
    assert first != second and sorted(first) == sorted(second) == rows.tolist()
    assert history.loss[:2] == pytest.approx([4.5, 4.5])


def test_early_stopping_restores_the_best_weights():
    _, x, _ = problem()
    net, y = nn.Linear(3, 2), (x[:, 0] > 0).long()
    nn.init.zeros_(net.weight)
    nn.init.zeros_(net.bias)
    history = bnn.fit(net, (x, y), epochs=50, validation=(x, 1 - y), patience=3)
    assert (history.best_epoch, len(history.loss)) == (1, 4)
    assert cross_entropy(net(x), 1 - y).item() == pytest.approx(history.validation_nll[0])


@pytest.mark.parametrize(
    "objective",
    [bnn.NLL(), bnn.ELBO(PRIOR, 10), bnn.MMDLoss(PRIOR, 10), bnn.MMDLoss(PRIOR, 10, points="weights")],
    ids=["nll", "elbo", "mmd-units", "mmd-weights"],
)
def test_a_diverged_run_is_reported_as_diverged(objective):
    model, x, y = problem()
    with pytest.raises(bnn.DivergenceError, match=r"step \d+.*learning rate"):
        optimizer = torch.optim.SGD(model.parameters(), 1e7, weight_decay=1.0)
        bnn.fit(model, (x, y), objective, 100, batch_size=2, optimizer=optimizer, seed=0)

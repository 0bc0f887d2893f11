"""Entropies, covariances and BCU, against scipy, determinants and arbitrary precision."""

import math

import mpmath
import numpy as np
import pytest
import torch
from scipy import stats
from torch.testing import assert_close

import bnn_core as bnn
from bnn_core import uncertainty


def random_probs(*shape, spread=2.0):
    torch.manual_seed(0)
    return (spread * torch.randn(shape, dtype=torch.float64)).softmax(-1)


def test_entropies_match_scipy():
    probs = random_probs(6, 9, 4)
    total, noise = stats.entropy(probs.mean(0), axis=-1), stats.entropy(probs, axis=-1).mean(0)
    np.testing.assert_allclose(uncertainty.predictive_entropy(probs), total)
    np.testing.assert_allclose(uncertainty.entropy(probs.mean(0)), total)
    np.testing.assert_allclose(uncertainty.expected_entropy(probs), noise)
    np.testing.assert_allclose(uncertainty.mutual_information(probs), total - noise)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_bald_of_a_deterministic_network_is_exactly_zero(dtype):
    for rows in (random_probs(200, 10), torch.eye(4)):
        information = uncertainty.mutual_information(rows.to(dtype).expand(10, -1, -1))
        assert torch.equal(information, torch.zeros(len(rows), dtype=dtype))


def test_bald_of_one_hot_draws_that_disagree_is_log_classes():
    assert uncertainty.mutual_information(torch.eye(4)[:, None]).item() == pytest.approx(math.log(4))


@pytest.mark.parametrize("measure", ["predictive_entropy", "expected_entropy", "mutual_information", "bcu"])
def test_measures_accept_bfloat16_probabilities(measure):
    probs, measure = random_probs(5, 50, 4), getattr(uncertainty, measure)
    assert_close(measure(probs.bfloat16()).double(), measure(probs), atol=0.03, rtol=0)


def test_summary_does_not_alias_a_reused_buffer():
    summary, buffer = uncertainty.Summary(), torch.empty(1, 2, dtype=torch.float64)
    for draw in torch.eye(2):
        summary.update(buffer.copy_(draw))
    assert summary.probs.tolist() == [[0.5, 0.5]]


def test_covariances_are_equation_8():
    probs = random_probs(6, 3, 4)
    aleatoric, epistemic = uncertainty.covariances(probs)
    for row in range(3):
        p = probs[:, row].numpy()
        np.testing.assert_allclose(aleatoric[row], np.mean([np.diag(q) - np.outer(q, q) for q in p], 0))
        np.testing.assert_allclose(epistemic[row], np.cov(p.T, bias=True))


def test_binary_variances_are_the_diagonal_of_the_covariances():
    probs = random_probs(6, 5, 2)
    assert_close(uncertainty.binary_variances(probs), tuple(c[:, 1, 1] for c in uncertainty.covariances(probs)))


@pytest.mark.parametrize("classes", [2, 3, 10, 50])
def test_bcu_is_the_normalised_determinant(classes):
    probs = random_probs(5, 8, classes, spread=1.0)
    determinant = torch.linalg.det(sum(uncertainty.covariances(probs)) + torch.eye(classes).double() / classes)
    low = float(classes) ** -classes
    assert_close(uncertainty.bcu(probs), (determinant - low) / (low * 2 ** (classes - 1) - low), rtol=1e-8, atol=0)


@pytest.mark.parametrize("classes", [2, 3, 10, 100, 1000, 4000])
@pytest.mark.parametrize("lead", [0, 10, 40, 300])
def test_log_bcu_is_exact_on_confident_rows(classes, lead):
    torch.manual_seed(0)
    logits = torch.randn(classes, dtype=torch.float64)
    logits[classes // 2] += lead
    probs = logits.softmax(0)
    with mpmath.workdps(200):
        p = [mpmath.mpf(value) for value in probs.tolist()]
        total = mpmath.fsum(p)
        p = [value / total for value in p]
        top = mpmath.fprod(1 + classes * q for q in p) * mpmath.fsum(q / (1 + classes * q) for q in p) - 1
        exact = float(mpmath.log(top / (mpmath.mpf(2) ** (classes - 1) - 1)))
    assert uncertainty.log_bcu(probs[None, None]).item() == pytest.approx(exact, abs=1e-9)


@pytest.mark.parametrize("classes", [2, 10, 200, 5000])
def test_bcu_runs_from_zero_to_one(classes):
    probs = torch.stack([(torch.arange(classes) == 1).float(), torch.full((classes,), 1 / classes)])[None]
    assert uncertainty.bcu(probs).tolist() == [0, pytest.approx(1)]
    assert uncertainty.log_bcu(probs)[0] == -math.inf


def test_gaussian_moments_are_those_of_the_mixture():
    outputs = torch.tensor([[[1.0, math.log(2)]], [[3.0, math.log(4)]]])
    assert [value.item() for value in uncertainty.gaussian(outputs)] == pytest.approx([2, 10, 1])
    assert [value.shape for value in uncertainty.gaussian(torch.zeros(3, 5, 4))] == [(5, 2)] * 3


def test_regression_intervals_include_the_noise():
    torch.manual_seed(0)
    x = torch.rand(4000, 1) * 4 - 2
    y = 2 * x[:, 0] + 1 + 0.5 * torch.randn(4000)
    model = torch.nn.Sequential(bnn.BayesianLinear(1, 1, init_sigma=0.02), bnn.ConstantNoise())
    objective = bnn.ELBO(bnn.priors.Normal(10), 2000, likelihood="gaussian")
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 300)
    bnn.fit(model, (x[:2000], y[:2000]), objective, 300, batch_size=2000, optimizer=optimizer, scheduler=scheduler)
    outputs = bnn.predict(model, x[2000:], seed=0)
    _, noise_var, model_var = uncertainty.gaussian(outputs)
    assert noise_var.mean().item() == pytest.approx(0.25, abs=0.04)
    assert 0 < model_var.mean() < 0.01
    assert bnn.metrics.interval_coverage(outputs, y[2000:], 0.9) == pytest.approx(0.9, abs=0.04)
    assert bnn.metrics.rmse(outputs, y[2000:]) == pytest.approx(0.5, abs=0.04)

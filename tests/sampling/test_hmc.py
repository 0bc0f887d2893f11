"""HMC against posteriors known in closed form or by quadrature. Tolerances are five Monte Carlo errors."""

import copy
import itertools
import math
from functools import partial

import pandas as pd
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

import bnn_core as bnn
from bnn_core import priors
from bnn_core.posthoc.laplace import fit_laplace
from bnn_core.sampling import adaptation, hmc
from bnn_core.sampling import target as targets
from bnn_core.sampling.hmc import run_hmc
from bnn_core.sampling.report import MixingWarning
from bnn_core.sampling.target import Target

with bnn.seeded(0):
    X = torch.randn(30, 2) @ torch.tensor([[1.0, 0.5], [0.0, 1.0]])
    TARGETS = X @ torch.tensor([1.0, -2.0]) + 0.3 + 0.5 * torch.randn(30)
    LABELS = torch.bernoulli((X @ torch.tensor([2.0, -1.0])).sigmoid()).long()
BRIEF = {"samples": 5, "chains": 2, "warmup": 10, "leapfrog": 2, "thin": 1, "start_steps": 2, "seed": 0}
CHAINS = 200
unmixed = pytest.mark.filterwarnings("ignore::bnn_core.sampling.report.MixingWarning")


def vectors(posterior):
    return torch.stack([nn.utils.parameters_to_vector(net.parameters()).detach() for net in posterior.members]).double()


def independent(net, data, likelihood, **options):
    """One sample of each of many chains."""
    settings = {"warmup": 40, "leapfrog": 5, "thin": 1, "start_steps": 20, "seed": 0}
    with bnn.seeded(0):
        for w in net.parameters():
            nn.init.normal_(w, std=0.1)
    return vectors(run_hmc(net, data, likelihood=likelihood, samples=CHAINS, chains=CHAINS, **settings, **options))


def assert_moments(samples, mean, covariance):
    white = torch.linalg.solve(torch.linalg.cholesky(covariance), (samples - mean).T)
    assert white.mean(1).abs().max() < 5 / math.sqrt(len(samples))
    assert (white.cov() - torch.eye(len(mean))).abs().max() < 5 * math.sqrt(2 / len(samples))


def linear_posterior(x, prior_variances):
    phi = torch.cat([x, torch.ones(len(x), 1)], 1).double()
    covariance = torch.linalg.inv(phi.T @ phi / 0.25 + torch.diag(1 / torch.tensor(prior_variances)))
    return covariance @ phi.T @ TARGETS.double() / 0.25, covariance


def line():
    with bnn.seeded(0):
        return nn.Sequential(nn.Linear(2, 1), bnn.ConstantNoise(0.5, learn=False))


def quadrature(log_p, low, high):
    """The mean and covariance of a density on a square."""
    axis = low + (high - low) * (torch.arange(200).double() + 0.5) / 200
    grid = torch.cartesian_prod(axis, axis)
    mass = log_p(grid).softmax(0)
    return mass @ grid, grid.T.cov(correction=0, aweights=mass)


def logistic(w):
    return nn.functional.logsigmoid(w @ X.double().T * (2 * LABELS - 1)).sum(1)


@pytest.mark.filterwarnings("error::bnn_core.sampling.report.MixingWarning")
def test_linear_regression_on_badly_scaled_inputs_needs_no_step_size():
    x = X * 30
    posterior = run_hmc(line(), (x, TARGETS), likelihood="gaussian", samples=400, seed=0, leapfrog=5, start_steps=50)
    found = posterior.diagnostics
    assert len(posterior) == 400 and not found.problems and found.divergences == 0
    assert 0.7 < found.acceptance < 0.95 and found.r_hat < 1.05 and found.ess > 200
    assert_moments(vectors(posterior)[::2], *linear_posterior(x, [2 / 2, 2 / 2, 1.0]))


def test_the_accept_test_removes_the_error_of_a_large_step():
    """Unadjusted, this step would make the narrowest direction's variance more than twice too large."""
    mean, covariance = linear_posterior(X, [0.01] * 3)
    target = Target(line(), (X, TARGETS), bnn.likelihoods.gaussian, priors.Normal(0.1))
    source, q = torch.Generator().manual_seed(0), mean.float().repeat(5000, 1)
    state = hmc.State(q, target.log_p(q), target.gradient(q))
    eps = torch.full_like(q, 1.6 * math.sqrt(torch.linalg.eigvalsh(covariance)[0]))
    for _ in range(30):
        state, _ = hmc.transition(target, state, *adaptation.jittered(eps, 2, source), source)
    assert_moments(state.q.double(), mean, covariance)


@unmixed
@pytest.mark.parametrize(
    ("prior", "reach"),
    [(priors.FanIn(0.5), 4), (priors.Laplace(0.5), 6), (priors.Uniform(0.7), 0.7), (priors.ScaleMixture(1, 0.4), 5)],
    ids=str,
)
def test_logistic_regression_against_quadrature(prior, reach):
    samples = independent(nn.Linear(2, 1, bias=False), (X, LABELS), "categorical", prior=prior)
    assert_moments(samples, *quadrature(lambda w: logistic(w) + prior.log_prob(w).sum(1), -reach, reach))
    assert samples.abs().max() <= reach


def test_laplace_is_the_mode_and_curvature_of_logistic_regression():
    def energy(w):
        return (w.square().sum() / 2 - logistic(w[None])[0]).double()

    w, net = torch.zeros(2).double(), nn.Linear(2, 1, bias=False).double()
    for _ in range(10):
        w = w - torch.linalg.solve(hessian := torch.autograd.functional.hessian(energy, w), torch.func.grad(energy)(w))
    net.weight.data = w[None]
    posterior = fit_laplace(net, (X.double(), LABELS), prior_precision=1)
    assert_close(posterior.left * (posterior.eigenvalues.T + 1) @ posterior.left.T, hessian)
    axis = torch.linspace(-5, 5, 201).double()
    grid = torch.cartesian_prod(axis, axis)
    evidence = (logistic(grid) + priors.Normal().log_prob(grid).sum(1)).logsumexp(0) + 2 * math.log(0.05)
    assert posterior.log_marginal_likelihood == pytest.approx(float(evidence), abs=1 / len(X))  # its order of error


@unmixed
def test_the_noise_has_a_prior_of_its_own():
    net, x, y = nn.Sequential(nn.Linear(1, 1, bias=False), bnn.ConstantNoise()), X[:6, :1], TARGETS[:6]

    def log_p(grid):
        w, log_sd = grid[:, :1], grid[:, 1:]
        fit = torch.distributions.Normal(w * x.T, log_sd.exp()).log_prob(y).sum(1)
        return fit + priors.Laplace(0.3).log_prob(w)[:, 0] - ((log_sd[:, 0] - 2) / 0.2).square() / 2

    samples = independent(net, (x, y), "gaussian", prior=priors.Laplace(0.3), noise_prior=(2, 0.2))
    assert_moments(samples, *quadrature(log_p, -4, 4))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(1, 2, batch_first=True), nn.Linear(2, 2)

    def forward(self, series):
        return {"logits": self.head(self.lstm(series[..., None])[0][:, -1])}


def tied():
    net = nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 2))
    net[2].weight = net[0].weight
    net[0].bias.requires_grad_(False)
    return net


@pytest.mark.parametrize("make", [tied, Recurrent, lambda: nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 2)).eval()])
def test_the_gradient_is_autograds_on_all_the_rows(make, monkeypatch):
    monkeypatch.setattr(targets, "BATCH", 16)
    with bnn.seeded(0):
        loader = [{"series": x, "labels": y} for x, y in zip(X.split(7), LABELS.split(7), strict=True)]
        target = Target(make(), loader, bnn.likelihoods.categorical, priors.FanIn())
        q = torch.randn(3, len(target.centre))
    assert [len(y) for _, y in target.data] == [14, 16]
    expected = []
    for w, gradient in zip(q, target.gradient(q), strict=True):
        net = target.flat.network(w)
        trainable = [p for p in net.parameters() if p.requires_grad]
        nll = nn.functional.cross_entropy(bnn._support.calls.call(net, X), LABELS, reduction="sum")
        expected.append(sum(priors.FanIn().log_prob(p).sum() for p in trainable) - nll)
        assert_close(gradient, torch.cat([g.flatten() for g in torch.autograd.grad(expected[-1], trainable)]))
    assert_close(target.log_p(q).diff(), torch.stack(expected).diff().double(), rtol=0, atol=1e-4)


def test_a_short_run_warns_and_its_diagnostics_are_saved(tmp_path, capsys):
    net, random_state = line(), torch.get_rng_state()
    before = copy.deepcopy(net.state_dict())
    with pytest.warns(MixingWarning, match="fewer than 100 effective"), torch.no_grad():
        posterior = run_hmc(net, (X, TARGETS), "gaussian", progress=True, **BRIEF)
    assert "/18" in capsys.readouterr().err and len(posterior) == 5
    assert torch.equal(torch.get_rng_state(), random_state) and net.training
    assert_close(net.state_dict(), before, rtol=0, atol=0)
    bnn.save(posterior, tmp_path / "hmc")
    assert bnn.load(tmp_path / "hmc", net).diagnostics == posterior.diagnostics


@unmixed
def test_the_seed_decides_the_samples_and_a_loader_changes_nothing():
    def run(data, seed):
        return vectors(run_hmc(line(), data, "gaussian", **BRIEF | {"seed": seed}))

    assert torch.equal(run((X, TARGETS), 0), run(DataLoader(TensorDataset(X, TARGETS), 4), 0))
    assert not torch.equal(run((X, TARGETS), 0), run((X, TARGETS), 1))


@unmixed
@pytest.mark.parametrize("method", [partial(run_hmc, **BRIEF), fit_laplace, partial(fit_laplace, weights="all")])
def test_frames_in_their_own_units_give_the_posterior_of_unit_scales(method):
    x, y = ((values - values.mean(0)) / values.std(0, correction=0) for values in (X.double(), TARGETS.double()))
    frame, series = pd.DataFrame(100 * x.numpy() + 7, columns=["a", "b"]), pd.Series(50 * y.numpy() - 900)
    expected = bnn.predict(method(line().double(), (x, y), "gaussian"), x, 3, seed=0)
    posterior = method(bnn.standardised(line().double(), (frame, series)), (frame[["b", "a"]], series), "gaussian")
    found = bnn.predict(posterior, frame, 3, seed=0)
    assert_close(found[..., 0], 50 * expected[..., 0] - 900)
    assert_close(found[..., 1], expected[..., 1] + math.log(50))


@unmixed
def test_it_refuses_scales_that_its_prior_does_not_suit():
    with pytest.raises(ValueError, match="standardised"):
        run_hmc(line(), (X, TARGETS * 1000), "gaussian", **BRIEF)


def test_divergences_are_counted_and_never_accepted(monkeypatch):
    monkeypatch.setattr(hmc, "jittered", lambda eps, steps, source: (torch.full_like(eps, 1e9), 5))
    with pytest.warns(MixingWarning, match="accepts only 0%.*diverged.*not mixed"):
        posterior = run_hmc(line(), (X, TARGETS), "gaussian", **BRIEF)
    assert posterior.diagnostics.divergences == 16 and vectors(posterior).abs().max() < 10
    assert posterior.diagnostics.gradients == 2 * (2 + 1 + 18 * 5)


class Functional(nn.Module):
    def __init__(self, always):
        super().__init__()
        self.always = always

    def forward(self, x):
        return nn.functional.dropout(x, 0.5, self.always or self.training)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.Dropout(), r"'1' has dropout.*net\.eval"),
        (nn.BatchNorm1d(2), r"'1' has dropout or batch statistics.*net\.eval"),
        (nn.BatchNorm1d(2, track_running_stats=False).eval(), "always uses batch statistics"),
        (bnn.MCDropout().eval(), "always on"),
        (Functional(always=False), r"on in train\(\)"),
        (Functional(always=True), "random, even in eval"),
        (bnn.BayesianLinear(2, 2), "already is a posterior"),
    ],
)
def test_it_refuses_a_network_that_is_not_a_fixed_function(layer, message):
    with pytest.raises(ValueError, match=message):
        run_hmc(nn.Sequential(nn.Linear(2, 2), layer), (X, LABELS))


@pytest.mark.parametrize(
    ("net", "data", "options", "message"),
    [
        (nn.Linear(2, 40_000), (X, LABELS), {}, "at most 100,000 trainable weights, got 120,000"),
        (nn.Linear(2, 30_000), itertools.repeat((X, LABELS)), {}, "that is 2,222 rows. Raise max_size"),
        (nn.Linear(2, 30_000), (X, LABELS), {"samples": 10_000}, "3.4 GiB"),
        (nn.Linear(2, 2), (X, TARGETS), {}, "likelihood='gaussian'"),
        (nn.Linear(2, 1), (X, TARGETS), {"likelihood": "gaussian"}, "ConstantNoise"),
        (nn.Linear(2, 2), (X / 0, LABELS), {}, "finite"),
        (line(), (X, TARGETS * 1e30), {"likelihood": "gaussian", "start_steps": 1}, "standardise"),
        (nn.Sequential(nn.Linear(2, 2), nn.Softmax(1)), (X, LABELS), {}, "ends in Softmax"),
        (nn.Linear(2, 2), iter([]), {}, "no rows"),
        (nn.Linear(2, 2), (X, LABELS), {"chains": 0}, "chains must be"),
        (nn.Linear(2, 2).bfloat16(), (X.bfloat16(), LABELS), {}, "half-precision"),
    ],
)
def test_bad_input(net, data, options, message):
    with pytest.raises(ValueError, match=message):
        run_hmc(net, data, **options)


def test_the_fan_in_prior_serves_variational_inference_too():
    model, prior = bnn.BayesianConv1d(4, 3, 2), priors.FanIn(2, bias_scale=3)
    expected = priors.Normal(0.5).kl(model.weight_posterior) + priors.Normal(3).kl(model.bias_posterior)
    assert_close(bnn.kl_divergence(model, prior), expected)
    with bnn.seeded(0):
        assert prior.sample((1000, 4, 2)).var() == pytest.approx(0.25, rel=5 * math.sqrt(2 / 8000))
    with pytest.raises(ValueError, match="no fan-in"):
        bnn.mmd.penalty(model, prior, points="weights")

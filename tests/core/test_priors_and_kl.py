"""Priors, posteriors and KL divergences, against scipy and torch.distributions."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from scipy import integrate, stats
from torch.distributions import Normal, kl_divergence
from torch.testing import assert_close

import bnn_core as bnn
from bnn_core._fast.kl import FusedGaussianKL
from bnn_core._fast.noise import TABLE_FROM
from bnn_core._fast.softplus import FAST_FROM, Series, by_series
from bnn_core._support.randomness import derive, standard_normal
from bnn_core.posteriors import VARIANCE_FLOOR, gaussians, softplus
from bnn_core.priors import InfiniteKL


def mixture(what, w):
    return 0.3 * getattr(stats.norm(0, 1.0), what)(w) + 0.7 * getattr(stats.norm(0, 0.1), what)(w)


LAWS = {
    "normal": (bnn.priors.Normal(0.3), stats.norm(0, 0.3).pdf, stats.norm(0, 0.3).cdf),
    "laplace": (bnn.priors.Laplace(0.3), stats.laplace(0, 0.3).pdf, stats.laplace(0, 0.3).cdf),
    "uniform": (bnn.priors.Uniform(0.2), stats.uniform(-0.2, 0.4).pdf, stats.uniform(-0.2, 0.4).cdf),
    "mixture": (bnn.priors.ScaleMixture(1.0, 0.1, 0.3), partial(mixture, "pdf"), partial(mixture, "cdf")),
}
FINITE = ["normal", "laplace", "mixture"]


def filled(mu, shape=(3, 2), rho=None, **options):
    layer = bnn.BayesianLinear(*shape, dtype=options.pop("dtype", torch.float32), **options)
    for q in gaussians(layer):
        q.mu.data.fill_(mu)
        if rho is not None:
            q.rho.data.fill_(rho)
    return layer


def kl_by_quadrature(mu, sigma, pdf):
    q, w = stats.norm(mu, sigma), np.linspace(mu - 9 * sigma, mu + 9 * sigma, 100_001)
    return integrate.trapezoid(q.pdf(w) * (q.logpdf(w) - np.log(pdf(w))), w)


@pytest.mark.parametrize("name", LAWS)
def test_density_matches_scipy(name):
    prior, pdf, _ = LAWS[name]
    w = torch.linspace(-1.5, 1.5, 40, dtype=torch.float64)
    np.testing.assert_allclose(prior.log_prob(w).exp(), pdf(w.numpy()), rtol=1e-10)


@pytest.mark.parametrize("size", [5_000, 50_000])
@pytest.mark.parametrize("name", LAWS)
def test_samples_follow_the_distribution(name, size):
    prior, _, cdf = LAWS[name]
    torch.manual_seed(0)
    assert stats.kstest(prior.sample(size).numpy(), cdf).pvalue > 1e-6


def test_kl_is_summed_not_averaged_per_tensor_or_layer():
    layer, prior = filled(1.0, init_sigma=1.0), bnn.priors.Normal(1.0)
    assert bnn.kl_divergence(layer, prior).item() == pytest.approx(4.0, abs=1e-5)
    two = torch.nn.Sequential(layer, filled(1.0, (2, 1), init_sigma=1.0))
    assert bnn.kl_divergence(two, prior).item() == pytest.approx(5.5, abs=1e-5)


@pytest.mark.parametrize("name", ["normal", "laplace"])
@pytest.mark.parametrize(("mu", "sigma"), [(0.0, 0.3), (0.4, 0.2), (-1.0, 0.01), (0.05, 1.0)])
def test_closed_form_kl_matches_quadrature(name, mu, sigma):
    prior, pdf, _ = LAWS[name]
    layer = filled(mu, init_sigma=sigma, dtype=torch.float64)
    expected = 8 * kl_by_quadrature(mu, sigma, pdf)
    assert bnn.kl_divergence(layer, prior).item() == pytest.approx(expected, abs=1e-5)


def test_monte_carlo_kl_is_unbiased():
    torch.manual_seed(0)
    prior, pdf, _ = LAWS["mixture"]
    layer = filled(0.2, (400, 250), init_sigma=0.3, bias=False)
    error = prior.log_prob(0.2 + 0.3 * torch.randn(10_000)).std() / math.sqrt(100_000)
    found = bnn.kl_divergence(layer, prior).item() / 100_000
    assert abs(found - kl_by_quadrature(0.2, 0.3, pdf)) < 5 * error


@pytest.mark.parametrize("posterior", ["weight", "neuron"])
@pytest.mark.parametrize("name", FINITE)
def test_kl_gradient_matches_finite_differences(name, posterior):
    torch.manual_seed(0)
    layer = bnn.BayesianLinear(3, 2, posterior=posterior, init_sigma=0.4).double()

    def kl(*_):  # gradcheck perturbs the parameters in place
        with bnn.seeded(1):
            return bnn.kl_divergence(layer, LAWS[name][0])

    assert torch.autograd.gradcheck(kl, tuple(layer.parameters()))


@pytest.mark.parametrize("scale", [0.3, torch.linspace(0.1, 2, 12, dtype=torch.float64).view(3, 4)])
def test_fused_kl_matches_the_plain_formula(scale):
    torch.manual_seed(0)
    offset = torch.randn(3, 4, dtype=torch.float64, requires_grad=True)
    sigma = (torch.rand(3, 4, dtype=torch.float64) + 0.1).requires_grad_()
    plain = kl_divergence(Normal(offset, sigma), Normal(torch.zeros_like(offset), scale)).sum()
    fused = FusedGaussianKL.apply(offset, sigma, scale)
    assert_close(fused, plain)
    assert_close(torch.autograd.grad(3 * fused, (offset, sigma)), torch.autograd.grad(3 * plain, (offset, sigma)))
    assert torch.autograd.gradcheck(FusedGaussianKL.apply, (offset, sigma, scale))
    assert torch.autograd.gradgradcheck(FusedGaussianKL.apply, (offset, sigma, scale))


@pytest.mark.parametrize("rho", [-3.0, -60.0])
def test_a_models_kl_and_its_gradient_are_torchs(rho):
    torch.manual_seed(0)
    layers = bnn.BayesianLinear(200, 100), bnn.BayesianLinear(100, 5), bnn.BayesianLinear(5, 3, posterior="neuron")
    model = torch.nn.Sequential(*layers).double()
    torch.nn.init.constant_(layers[1].bias_posterior.rho, rho)
    found = bnn.kl_divergence(model, bnn.priors.Normal(0.25))
    plain = sum(kl_divergence(Normal(q.mu, q.sigma), Normal(0.0, 0.25)).sum() for q in gaussians(model))
    assert_close(found, plain)
    assert_close(*(torch.autograd.grad(kl, list(model.parameters())) for kl in (found, plain)))


def test_posteriors_come_in_torchs_order_and_a_shared_one_once():
    shared, other = bnn.BayesianLinear(3, 3), bnn.BayesianLinear(3, 3)
    model = torch.nn.Sequential(torch.nn.Sequential(torch.nn.Sequential(shared), other), shared)
    model.register_module("absent", None)
    assert gaussians(model) == [module for module in model.modules() if hasattr(module, "rho")]
    assert len(gaussians(model)) == 4


def test_float32_kl_of_a_large_layer_is_accurate():
    torch.manual_seed(0)
    layer, prior = bnn.BayesianLinear(784, 400), bnn.priors.Normal(0.1)
    exact = sum(kl_divergence(Normal(q.mu.double(), q.sigma.double()), Normal(0, 0.1)).sum() for q in gaussians(layer))
    assert bnn.kl_divergence(layer, prior).item() == pytest.approx(exact.item(), rel=1e-5)


def test_mixture_prior_does_not_underflow():
    w = torch.tensor(1.5, requires_grad=True)
    log_p = bnn.priors.ScaleMixture(0.1, 0.001, 0.5).log_prob(w)
    assert log_p.item() == pytest.approx(math.log(0.5) + stats.norm(0, 0.1).logpdf(1.5), rel=1e-5)
    assert torch.autograd.grad(log_p, w)[0].item() == pytest.approx(-150, rel=1e-4)


def test_mixture_samples_come_from_one_component_or_the_other():
    torch.manual_seed(0)
    narrow = (bnn.priors.ScaleMixture(0.1, 0.001, 0.5).sample(10_000).abs() < 0.005).double().mean()
    assert abs(narrow - (0.5 + stats.norm.cdf(0.05) - 0.5)) < 5 * 0.005


@pytest.mark.parametrize(("rho", "log_sigma"), [(100.0, math.log(100)), (-100.0, -100.0), (-200.0, -200.0)])
@pytest.mark.parametrize("name", FINITE)
def test_softplus_is_finite_at_extreme_rho(name, rho, log_sigma):
    layer = filled(0.5, rho=rho)
    assert layer.weight_posterior.sigma.isfinite().all()
    assert_close(layer.weight_posterior.log_sigma, torch.full((2, 3), log_sigma))
    kl = bnn.kl_divergence(layer, LAWS[name][0])
    assert all(t.isfinite().all() for t in (kl, *torch.autograd.grad(kl, list(layer.parameters()))))


@pytest.mark.parametrize("name", FINITE)
def test_neuron_posterior_with_a_zero_mean_has_finite_kl_and_gradients(name):
    layer = filled(0.0, posterior="neuron")
    assert_close(layer.weight_posterior.sigma, torch.full((2, 3), VARIANCE_FLOOR**0.5), atol=0, rtol=1e-5)
    loss = bnn.kl_divergence(layer, LAWS[name][0]) + layer(torch.ones(1, 3)).sum()
    assert all(t.isfinite().all() for t in (loss, *torch.autograd.grad(loss, list(layer.parameters()))))


def test_kl_to_a_uniform_prior_is_refused_as_infinite():
    with pytest.raises(InfiniteKL, match="infinite"):
        bnn.kl_divergence(filled(0.0), bnn.priors.Uniform(1))
    with pytest.raises(InfiniteKL, match="infinite"):
        bnn.ELBO(bnn.priors.Uniform(1), 10)


def test_table_noise_is_standard_normal_and_uncorrelated():
    n = 1_000_003
    noise = standard_normal(torch.empty(n), seed=0).double()
    assert abs(noise.mean()) < 5 / n**0.5
    assert abs(noise.var() - 1) < 5 * (2 / n) ** 0.5
    assert abs(noise.pow(4).mean() - 3) < 5 * (96 / n) ** 0.5
    assert stats.kstest(noise[:200_000].numpy(), "norm").pvalue > 1e-6
    for lag in (1, 2, 3, 4):
        assert abs((noise[lag:] * noise[:-lag]).mean()) < 5 / n**0.5
    assert abs((noise * standard_normal(torch.empty(n), seed=1)).mean()) < 5 / n**0.5


def test_table_noise_takes_the_normal_quantiles():
    values = standard_normal(torch.empty(2**21), seed=0).numpy()
    values = np.unique(values)  # 32 draws for each entry: all appear
    assert len(values) == 2**16
    assert np.abs(stats.norm.cdf(values.astype(float)) - (np.arange(2**16) + 0.5) / 2**16).max() < 1e-5


@pytest.mark.parametrize("size", [TABLE_FROM - 1, TABLE_FROM, TABLE_FROM + 1])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_noise_obeys_both_kinds_of_seed(size, dtype):
    like = torch.empty(size, 1, dtype=dtype)
    torch.manual_seed(0)
    first, second = standard_normal(like), standard_normal(like)
    torch.manual_seed(0)
    assert torch.equal(standard_normal(like, 5), standard_normal(like, 5))
    assert_close(standard_normal(like), first, atol=0, rtol=0)
    assert (first.shape, first.dtype) == (like.shape, dtype)
    assert not torch.equal(first, second)


def test_seeded_restores_the_state_after_an_exception():
    state = torch.get_rng_state()
    with pytest.raises(ZeroDivisionError), bnn.seeded(3):
        torch.rand(1).item() / 0
    assert torch.equal(torch.get_rng_state(), state)
    assert len({derive(seed, key) for seed in range(20) for key in range(20)}) == 400


@pytest.mark.parametrize("highest", [-30, -4.6, -3.25, -2, -1, 0, 0.99])
def test_the_series_is_the_softplus(highest):
    rho = torch.nn.Parameter(torch.linspace(-39, highest, FAST_FROM))
    sigma = by_series(rho)
    assert ((sigma / rho.double().exp().log1p() - 1).abs() < 1.2e-7 * (2 + rho.abs())).all()  # rho is no more exact
    assert_close(torch.autograd.grad(2 * sigma.sum(), rho)[0] / rho.sigmoid(), torch.full_like(rho, 2))
    small = rho[-5:].detach().double().requires_grad_()
    assert torch.autograd.gradcheck(Series.apply, (small, highest))
    assert torch.autograd.gradgradcheck(Series.apply, (small, highest))


@pytest.mark.parametrize("extreme", [-41.0, 1.5, math.nan])
def test_the_series_leaves_extreme_values_to_torch(extreme):
    rho = torch.nn.Parameter(torch.tensor([extreme] + [0.0] * FAST_FROM))
    assert_close(softplus(rho), torch.nn.functional.softplus(rho), rtol=0, atol=0, equal_nan=True)


def test_a_large_layer_works_under_torch_func():
    layer, x = bnn.BayesianLinear(200, 100), torch.ones(200)
    with bnn.seeded(0):
        found = torch.func.grad(lambda x: layer(x).sum())(x)
    with bnn.seeded(0):
        assert_close(found, layer.weight.sum(0))

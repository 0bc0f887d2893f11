"""Bayesian layers: their distributions, and all that one does with an ordinary module."""

import copy
import pickle

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import bnn_core as bnn

PRIOR = bnn.priors.Normal(0.5)
objectives = pytest.mark.parametrize(
    "objective",
    [bnn.ELBO(PRIOR, 8), bnn.MMDLoss(PRIOR, 8), bnn.MMDLoss(PRIOR, 8, points="weights")],
    ids=["elbo", "mmd-units", "mmd-weights"],
)


def problem(**options):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), bnn.MCDropout(0.2), nn.Linear(4, 3, bias=False))
    return bnn.to_bayesian(net, 0.1, **options), torch.randn(8, 4), torch.arange(8) % 3


def test_the_papers_initialisation_is_there_for_the_asking():
    torch.manual_seed(0)
    q = bnn.BayesianLinear(200, 100, init_sigma=None).weight_posterior
    assert -10 <= q.rho.min() < -9.9 and -6.1 < q.rho.max() <= -6
    assert q.mu.std().item() == pytest.approx((2 / 200) ** 0.5, rel=0.03)


@pytest.mark.parametrize("sigma", [1e-6, 1e-3, 1.0, 50.0])
def test_init_sigma_is_absolute_for_weights_and_relative_for_neurons(sigma):
    q = bnn.BayesianConv1d(2, 3, 2, init_sigma=sigma).weight_posterior
    assert_close(q.sigma, torch.full((3, 2, 2), sigma), atol=0, rtol=1e-4)
    q = bnn.BayesianConv1d(2, 3, 2, init_sigma=sigma, posterior="neuron").weight_posterior
    assert q.rho.numel() == 3
    assert_close(q.sigma, sigma * q.mu.abs(), atol=2e-8, rtol=1e-4)


@pytest.mark.parametrize("posterior", ["weight", "neuron"])
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("local", [True, False])
@torch.no_grad()
def test_outputs_have_the_exact_moments_with_and_without_local_reparameterisation(posterior, bias, local):
    torch.manual_seed(0)
    layer = bnn.BayesianLinear(3, 20_000, bias, posterior=posterior, init_sigma=0.3, local=local)
    x, w = torch.tensor([[1.0, -2.0, 0.5]]).expand(2, -1), layer.weight_posterior
    mean, variance = x @ w.mu.T, x**2 @ w.sigma.T**2
    if bias:
        mean, variance = mean + layer.bias_posterior.mu, variance + layer.bias_posterior.sigma**2
    z = (layer(x) - mean) / variance.sqrt()
    assert abs(z[0].mean()) < 5 / 20_000**0.5
    assert abs(z[0].var() - 1) < 5 * (2 / 20_000) ** 0.5
    assert abs(z.corrcoef()[0, 1] - (0 if local else 1)) < 5 / 20_000**0.5


def test_local_reparameterisation_keeps_one_network_for_the_positions_of_a_row():
    """Otherwise pooling averages the noise away, and the loss is no longer the ELBO."""
    torch.manual_seed(0)
    layer = bnn.BayesianLinear(1, 5000, bias=False, init_sigma=1.0, local=True)
    pooled = layer(torch.ones(1, 16, 1)).mean(1) - layer.weight_posterior.mu.T
    assert pooled.var().item() == pytest.approx(1, abs=0.1)


def test_local_reparameterisation_has_finite_gradients_at_a_zero_input():
    layer = bnn.BayesianLinear(3, 2, bias=False, local=True)
    layer(torch.zeros(2, 3)).sum().backward()
    assert all(p.grad.isfinite().all() for p in layer.parameters())


def test_eval_is_not_confused_with_sampling():
    model, x, _ = problem()
    model.eval()
    assert len(torch.stack([model(x) for _ in range(20)]).unique(dim=0)) == 20
    model.train()
    with bnn.posterior_mean(model):
        assert torch.equal(model(x), model(x))
    assert not torch.equal(model(x), model(x))


def test_mc_dropout_stays_on_and_keeps_the_mean():
    torch.manual_seed(0)
    outputs = bnn.MCDropout(0.75).eval()(torch.ones(100, 100))
    assert outputs.unique().tolist() == [0, 4]
    assert abs(outputs.mean() - 1) < 5 * 3**0.5 / 100
    assert not torch.equal(outputs[0], outputs[1])


@pytest.mark.parametrize("to", [torch.float64, torch.bfloat16, "meta"])
@pytest.mark.parametrize("posterior", ["weight", "neuron"])
def test_no_hidden_tensors_stay_behind(to, posterior):
    model, x, _ = problem(posterior=posterior, prior_mean=True)
    model(x)
    model, x = model.to(to), x.to(to)
    with bnn.posterior_mean(model):
        mean = model(x)
    for outputs in (mean, model(x)):
        assert (outputs.shape, outputs.dtype, outputs.device) == ((8, 3), x.dtype, x.device)
    assert bnn.kl_divergence(model, PRIOR).device == x.device


@objectives
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))], ids=["deepcopy", "pickle"])
def test_modules_keep_no_graph_tensors_and_copy_at_any_point_in_training(objective, clone):
    model, x, y = problem()
    with bnn.one_draw(model):
        loss = objective(model, x, y)
        copies = [clone(model)]
    copies.append(clone(model))
    loss.backward()
    copies.append(clone(model))
    for other in copies:
        assert torch.equal(bnn.predict(other, x, 2, seed=0), bnn.predict(model, x, 2, seed=0))
        assert not torch.equal(other[0](x), other[0](x))
        objective(other, x, y).backward()
        assert all(p.grad is not None for p in other.parameters())


def test_state_dict_restores_the_posterior_and_the_priors_centre():
    model, x, _ = problem(prior_mean=True)
    other = copy.deepcopy(model).to("meta").to_empty(device="cpu")
    other.load_state_dict(model.state_dict())
    assert torch.equal(bnn.predict(other, x, 2, seed=0), bnn.predict(model, x, 2, seed=0))
    assert bnn.kl_divergence(other, PRIOR) == bnn.kl_divergence(model, PRIOR)


def test_printing_uses_no_random_numbers():
    model, _, _ = problem()
    state = torch.get_rng_state()
    assert "BayesianLinear" in repr(model)
    assert torch.equal(torch.get_rng_state(), state)


@objectives
@pytest.mark.parametrize("local", [False, True])
def test_autocast_keeps_the_penalty_in_float32(objective, local):
    model, x, y = problem(local=local)
    with bnn.seeded(0):
        plain = objective.penalty(model)
    with bnn.seeded(0), torch.autocast("cpu"):
        assert_close(objective.penalty(model), plain)
        assert model(x).dtype == torch.bfloat16
        loss = objective(model, x, y)
    loss.backward()
    assert loss.dtype == torch.float32
    assert all(p.grad.isfinite().all() for p in model.parameters())


class Checkpointed(nn.Module):
    def __init__(self, width, shared):
        super().__init__()
        first = nn.Linear(width, width)
        self.layers, self.reentrant = nn.ModuleList([first, first if shared else nn.Linear(width, width)]), None

    def forward(self, x):
        for layer in self.layers:
            x = (layer(x) if self.reentrant is None else checkpoint(layer, x, use_reentrant=self.reentrant)).tanh()
        return x


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize(("width", "shared"), [(4, False), (130, False), (4, True)])
def test_gradient_checkpointing_gives_the_same_gradients_or_refuses(width, shared, reentrant):
    torch.manual_seed(0)
    model = bnn.to_bayesian(Checkpointed(width, shared), 0.3)
    x, gradients = torch.randn(8, width, requires_grad=True), []
    for model.reentrant in (None, reentrant):
        model.zero_grad()
        with bnn.seeded(0):
            loss = bnn.ELBO(bnn.priors.ScaleMixture(1, 0.1), 100)(model, x, torch.arange(8) % 3)
        if shared and model.reentrant is not None:
            with pytest.raises(RuntimeError, match="shared and tied Bayesian layers outside"):
                loss.backward()
            return
        loss.backward()
        gradients.append([p.grad for p in model.parameters()])
    assert_close(*gradients)


@pytest.mark.parametrize("learn", [True, False])
def test_constant_noise_appends_its_log_sd(learn):
    noise = bnn.ConstantNoise(0.5, learn=learn, targets=2)
    assert_close(noise(torch.ones(3, 2))[:, 2:].exp(), torch.full((3, 2), 0.5))
    assert len(list(noise.parameters())) == learn


def test_a_frozen_part_in_eval_mode_keeps_its_statistics():
    net = nn.Sequential(nn.BatchNorm1d(3).requires_grad_(False), nn.Linear(3, 3), nn.BatchNorm1d(3)).eval()
    model = bnn.to_bayesian(net)
    bnn.fit(model, (torch.randn(8, 3) + 5, torch.arange(8) % 3), epochs=1)
    assert not model[0].running_mean.any()
    assert model[2].running_mean.any()


def test_local_reparameterisation_refuses_a_layer_called_twice():
    layer = bnn.BayesianLinear(2, 2, local=True)
    with bnn.one_draw(layer), pytest.raises(ValueError, match="uses twice"):
        layer(layer(torch.ones(1, 2)))

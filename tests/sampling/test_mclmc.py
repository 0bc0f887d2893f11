"""MCLMC has no test to accept a step, so its bias is measured: against a closed form, and against HMC."""

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp
from torch import nn

import bnn_core as bnn
from bnn_core.sampling.mclmc import turn

pytestmark = pytest.mark.filterwarnings("ignore::bnn_core.sampling.report.MixingWarning")


def test_a_turn_solves_the_equation_of_motion():
    u, g = np.array([0.6, 0.0, -0.8]), np.array([1.0, -2.0, 0.5])

    def slope(_, state):
        return [*((g - state[:3] * (state[:3] @ g)) / 2), state[:3] @ g]

    expected = solve_ivp(slope, (0, 0.7), [*u, 0], rtol=1e-10, atol=1e-12).y[:, -1]
    turned, gain = turn(torch.tensor(u)[None], torch.tensor(g)[None], torch.tensor([[0.7]], dtype=torch.float64))
    assert [*turned[0].tolist(), gain.item()] == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize(("inputs", "energy_error"), [(3, 1e-3), (40, 1e-3), (40, 0.03)])
def test_it_finds_the_posterior_of_a_linear_model(inputs, energy_error):
    torch.manual_seed(0)
    x = torch.randn(200, inputs) * torch.logspace(-0.5, 0.5, inputs)
    y = x @ torch.randn(inputs) / 2 + 0.3 * torch.randn(200)
    covariance = torch.linalg.inv(x.T @ x / 0.09 + torch.eye(inputs))
    mean, sd = covariance @ x.T @ y / 0.09, covariance.diag().sqrt()
    net = nn.Sequential(nn.Linear(inputs, 1, bias=False), bnn.ConstantNoise(0.3, learn=False))
    options = {"samples": 1600, "chains": 8, "steps": 2000, "energy_error": energy_error, "seed": 0}
    w = bnn.predict(bnn.run_mclmc(net, (x, y), prior=bnn.priors.Normal(1.0), **options), torch.eye(inputs))[..., 0]
    assert ((w.mean(0) - mean) / sd).abs().max() < 0.2
    assert (w.std(0) / sd).mean() == pytest.approx(1, abs=0.05)


def test_it_agrees_with_hmc_on_a_network():
    torch.manual_seed(0)
    x, new = torch.rand(30, 1) * 2 - 1, torch.linspace(-2, 2, 21)[:, None]
    data = x, torch.sin(3 * x[:, 0]) + 0.2 * torch.randn(30)
    net = nn.Sequential(nn.Linear(1, 8), nn.Tanh(), nn.Linear(8, 1), bnn.ConstantNoise(0.2, learn=False))
    exact = bnn.predict(bnn.run_hmc(net, data, samples=800, chains=16, leapfrog=40, seed=0), new)[..., 0]
    ours = bnn.predict(bnn.run_mclmc(net, data, samples=800, chains=16, steps=3000, seed=0), new)[..., 0]
    assert ((ours.mean(0) - exact.mean(0)) / exact.std(0)).abs().max() < 0.3
    assert (ours.std(0) / exact.std(0)).tolist() == pytest.approx([1] * 21, abs=0.2)


def test_a_seed_fixes_it_and_the_network_is_not_changed():
    torch.manual_seed(0)
    net, data = nn.Linear(2, 2), (torch.randn(20, 2), torch.arange(20) % 2)
    before = net.weight.clone()
    runs = [bnn.run_mclmc(net, data, samples=32, steps=40, start_steps=5, seed=seed) for seed in (0, 0, 1)]
    first, again, other = (bnn.predict(run, data[0]) for run in runs)
    assert torch.equal(first, again) and not torch.equal(first, other) and torch.equal(before, net.weight)


def test_a_run_too_short_to_mix_says_so():
    torch.manual_seed(0)
    with pytest.warns(bnn.MixingWarning, match="MCLMC"):
        bnn.run_mclmc(nn.Linear(2, 2), (torch.randn(200, 2), torch.arange(200) % 2), samples=32, steps=16, seed=0)

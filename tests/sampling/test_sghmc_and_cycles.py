"""SGHMC's update, and the stages of the cyclical schedule."""

import math

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import bnn_core as bnn
from bnn_core.sampling.sghmc import SGHMC

CYCLES = {"schedule": "cosine", "decay_steps": 10, "explore": 0.7, "seed": 0}


def path(sampler, steps, **options):
    w, visited = torch.ones(3, dtype=torch.float64, requires_grad=True), []
    moves = sampler([w], lr=0.01, num_data=10, prior_precision=2.0, **options)
    for _ in range(steps):
        w.grad = w.detach() - 3
        moves.step()
        visited.append(w.detach().clone())
    return torch.stack(visited)


def test_at_zero_temperature_it_is_the_stated_update():
    w, v = 1.0, 0.0
    for found in path(SGHMC, 5, temperature=0.0, friction=0.1):
        v = 0.9 * v + 0.01 / 2 * (-2 * w - 10 * (w - 3))
        w += v
        assert found.tolist() == pytest.approx([w] * 3)


def test_with_full_friction_it_is_sgld():
    assert_close(path(SGHMC, 5, friction=1, seed=0), path(bnn.SGLD, 5, seed=0))


@pytest.mark.parametrize("sampler", [bnn.SGLD, SGHMC])
def test_a_cycle_explores_without_noise_and_shows_only_its_samples(sampler):
    hot, cold = path(sampler, 10, **CYCLES), path(sampler, 10, temperature=0.0, **CYCLES)
    assert (hot == cold).all(1).tolist() == [True] * 7 + [False] * 3

    class Sizes(list):
        def observe(self, net, x, y):
            self.append(moves.step_size())

    net, sizes = nn.Linear(1, 2), Sizes()
    moves = sampler(net.parameters(), 0.01, 4, **CYCLES)
    bnn.run_chain(net, (torch.ones(4, 1), torch.arange(4) % 2), moves, [sizes], steps=20, burn_in=0, seed=0)
    assert sizes == pytest.approx([0.01 * (1 + math.cos(math.pi * t)) / 2 for t in (0.8, 0.9, 0) * 2])


def test_a_run_that_would_keep_nothing_is_refused():
    net, data = nn.Linear(1, 2), (torch.ones(4, 1), torch.arange(4) % 2)
    with pytest.raises(ValueError, match="explores on all steps"):
        bnn.run_chain(net, data, SGHMC(net.parameters(), 0.01, 4, **CYCLES), steps=7)
    with pytest.raises(ValueError, match="would stay empty"):
        bnn.run_chain(net, data, SGHMC(net.parameters(), 0.01, 4, **CYCLES), [bnn.SampleBank(thin=4)], steps=10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"friction": 0}, "friction must be"),
        ({"friction": 1.5}, "friction must be"),
        ({"explore": 0.5}, "needs schedule='cosine'"),
        ({"explore": 1, "schedule": "cosine"}, "explore must lie"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        path(SGHMC, 1, **options)

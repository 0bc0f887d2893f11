import copy

import pytest
import torch
from torch import nn

import bnn_core as bnn
from bnn_core._fast import critic as fast
from bnn_core.distill import APD, apd


def problem(activation, scale):
    with bnn.seeded(0):
        critic = nn.Sequential(nn.Linear(50, 7), activation(), nn.Linear(7, 7), activation(), nn.Linear(7, 1)).double()
        critic[0].weight.data *= scale
        return critic, (*torch.randn(2, 5, 50).double(), torch.rand(5, 1).double(), 10.0)


@pytest.mark.parametrize("activation", [nn.LeakyReLU, nn.Tanh])
@pytest.mark.parametrize("scale", [0, 1, 30])
def test_the_loss_and_gradients_are_autograds(activation, scale, monkeypatch):
    monkeypatch.setattr(fast, "COLUMNS", 16)
    ours, arguments = problem(activation, scale)
    theirs = copy.deepcopy(ours)
    torch.testing.assert_close(fast.backward(ours, *arguments), apd.critic_backward.__wrapped__(theirs, *arguments))
    for found, expected in zip(ours.parameters(), theirs.parameters(), strict=True):
        torch.testing.assert_close(found.grad, expected.grad)


def test_it_declines_to_overwrite_a_gradient():
    critic, arguments = problem(nn.Tanh, 1)
    apd.critic_backward(critic, *arguments)
    once = critic[0].weight.grad.clone()
    apd.critic_backward(critic, *arguments)
    torch.testing.assert_close(critic[0].weight.grad, 2 * once)


def test_apd_learns_the_same_generator_without_it(monkeypatch):
    def trained():
        with bnn.seeded(0):
            bank = bnn.Ensemble(nn.Linear(6, 3).double() for _ in range(8))
        return APD(bank.members[0], hidden=10, batch_size=4, seed=0).fit(bank, 10).state_dict()

    ours = trained()
    monkeypatch.setenv("BNN_FAST_PATHS", "0")
    torch.testing.assert_close(ours, trained())

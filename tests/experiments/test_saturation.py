"""Leaving the saturated rows out changes neither the loss nor the chain."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import bnn_core as bnn
from bnn_core.experiments import distillation, saturation


def problem(gain, wrong):
    with bnn.seeded(0):
        net, x = nn.Sequential(nn.Flatten(), nn.Linear(20, 16), nn.ReLU(), nn.Linear(16, 4)), torch.randn(60, 4, 5)
    net[-1].weight.data *= gain
    y = net(x).argmax(1)
    y[:wrong] = (y[:wrong] + 1) % 4
    return net, x, y


@pytest.mark.parametrize(
    ("gain", "wrong", "rows"), [(1, 0, [60]), (300, 3, range(4, 50)), (1e6, 3, [3]), (1e6, 0, [0])]
)
def test_the_loss_and_its_gradient_are_the_cross_entropys(gain, wrong, rows, monkeypatch):
    monkeypatch.delenv("BNN_FAST_PATHS", raising=False)
    (net, x, y), seen = problem(gain, wrong), []
    net.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    losses = saturation.mean_nll(net, x, y), nn.functional.cross_entropy(net(x), y)
    assert seen[1] in rows
    found = ((loss, *torch.autograd.grad(loss, list(net.parameters()))) for loss in losses)
    for fast, plain in zip(*found, strict=True):
        assert (fast - plain).abs().max() <= 1e-4 * plain.abs().max()


def test_a_row_that_is_not_a_number_is_not_left_out():
    net, x, y = problem(1e6, 0)
    x[7] = torch.nan
    assert saturation.mean_nll(net, x, y).isnan()


def test_a_chain_takes_the_same_steps():
    net, x, y = problem(300, 3)
    ends, calls = [], []

    def counted(*args, **kwargs):
        calls.append(1)
        return saturation.mean_nll(*args, **kwargs)

    for objective in (None, counted):
        ends.append(walker := copy.deepcopy(net))
        sampler = bnn.SGLD(walker.parameters(), 1e-6, len(y), seed=0)
        bnn.run_chain(walker, (x, y), sampler, steps=20, batch_size=20, objective=objective, seed=0, progress=False)
    assert len(calls) == 20
    assert_close(*(end.state_dict() for end in ends))


def test_only_the_long_chain_saturates():
    arms = distillation.arms("paper", "mnist")
    assert [arm.settings.chain.saturates for arm in arms] == [
        arm.variant in ("long chain", "long chain slow GAN") for arm in arms
    ]

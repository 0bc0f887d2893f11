"""Winograd's convolutions against torch's, in float64."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import bnn_core as bnn
from bnn_core.experiments import winograd
from bnn_core.experiments.networks import CIFAR10_CNN


@pytest.fixture(autouse=True)
def switched_on(monkeypatch):
    monkeypatch.delenv("BNN_FAST_PATHS", raising=False)


def block(pool=None, **conv):
    with bnn.seeded(0):
        return nn.Sequential(nn.Conv2d(64, 8, **{"kernel_size": 3, "bias": False} | conv), pool or nn.MaxPool2d(2))


def images(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("side", [6, 7, 15])
def test_the_outputs_and_both_gradients_are_a_convolutions(side, layout):
    x, w = images(3, 64, side, side).to(memory_format=layout), images(32, 64, 3, 3)
    tiles, found = (side - 2) // 4, []
    for dtype in (torch.float32, torch.float64):
        a, b = x.to(dtype).requires_grad_(), w.to(dtype).requires_grad_()
        y = winograd.convolve(a, b, tiles) if dtype == torch.float32 else nn.functional.conv2d(a, b)
        y = y[..., : 4 * tiles, : 4 * tiles]
        found.append((y, *torch.autograd.grad(y, (a, b), images(*y.shape).to(dtype))))
    for fast, exact in zip(*found, strict=True):
        assert (fast - exact).abs().max() < 1e-4 * exact.std()


@pytest.mark.parametrize("shape", [(2, 64, side, side) for side in range(4, 17)] + [(2, 64, 6, 10), (0, 64, 6, 6)])
def test_a_block_gives_the_same_at_every_size(shape):
    assert_close(winograd.speed_up(block())(images(*shape)), block()(images(*shape)), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "options",
    [
        *({"padding": 1}, {"stride": 2}, {"dilation": 2}, {"groups": 2}, {"kernel_size": 5}, {"bias": True}),
        *({"pool": nn.MaxPool2d(2, ceil_mode=True)}, {"pool": nn.MaxPool2d(2, 1)}, {"pool": nn.Identity()}),
    ],
)
def test_other_blocks_are_left_to_torch(options):
    x = images(2, 64, 15, 15)
    assert torch.equal(winograd.speed_up(block(**options))(x), block(**options)(x))


@pytest.mark.parametrize("kind", ["plain", "dropout", "bayesian"])
def test_the_papers_network_gives_the_same_draws_and_the_switch_turns_it_off(kind, monkeypatch):
    net = CIFAR10_CNN.build((3, 32, 32), 10, dropout=0.1 * (kind == "dropout"), seed=0)
    net = bnn.to_bayesian(net, 0.01) if kind == "bayesian" else net
    fast, x = copy.deepcopy(winograd.speed_up(copy.deepcopy(net))), images(4, 3, 32, 32)
    found, plain = (bnn.predict(model, x, 2, seed=0) for model in (fast, net))
    assert not torch.equal(found, plain)
    assert (found - plain).abs().max() < 1e-4 * plain.std()
    monkeypatch.setenv("BNN_FAST_PATHS", "0")
    assert torch.equal(bnn.predict(fast, x, 2, seed=0), bnn.predict(net, x, 2, seed=0))

"""With the switch off, or on a torch without its private calls, the plain formulas give the same results."""

from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import bnn_core as bnn
from bnn_core._fast import guard, private

PRIOR = bnn.priors.Normal(0.1)
OBJECTIVES = {
    "kl": bnn.ELBO(PRIOR, 100),
    "inverse multiquadric": bnn.MMDLoss(PRIOR, 1, kernel=bnn.mmd.InverseMultiquadric()),
    "rbf": bnn.MMDLoss(PRIOR, 1, unbiased=False),
}


def step(objective):
    with bnn.seeded(0):
        model = bnn.to_bayesian(nn.Sequential(nn.Linear(256, 128), nn.Tanh(), nn.Linear(128, 3)), 0.05)
        loss = objective(model, torch.randn(128, 256), torch.arange(128) % 3)
    return loss, *torch.autograd.grad(loss, list(model.parameters()))


@pytest.mark.parametrize("cause", ["switch", "missing call"])
@pytest.mark.parametrize("path", OBJECTIVES)
def test_the_plain_formulas_take_over_and_agree(path, cause, monkeypatch):
    monkeypatch.delenv("BNN_FAST_PATHS", raising=False)
    fast = step(OBJECTIVES[path])
    assert guard.allowed()
    if cause == "switch":
        monkeypatch.setenv("BNN_FAST_PATHS", "0")
    else:
        monkeypatch.setattr(private, "torch", SimpleNamespace(_C=None, backends=torch.backends, mps=None))
    assert not guard.allowed()
    assert_close(step(OBJECTIVES[path]), fast, atol=1e-5, rtol=1e-4)


def test_the_other_private_calls_have_a_fallback(monkeypatch):
    monkeypatch.setattr(private, "torch", SimpleNamespace(_C=None, backends=torch.backends, mps=None))
    assert (private.in_backward(), private.mps_generators()) == (False, [])
    with pytest.raises(ValueError, match="out of range"):
        private.require(torch.tensor(False), "out of range")

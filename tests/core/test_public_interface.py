"""The public calls, spelled as the book spells them, and what importing the package does."""

import subprocess
import sys

import pytest
import torch
from torch import nn

import bnn_core as bnn

IMPORT = """
import logging, os, random, sys, warnings
import numpy, torch

def state():
    return (
        torch.get_rng_state().tolist(), numpy.random.get_state()[1].tolist(), random.getstate(), numpy.geterr(),
        torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled(), torch.cuda.is_initialized(),
        torch.are_deterministic_algorithms_enabled(), torch.get_float32_matmul_precision(),
        torch.backends.cudnn.benchmark, (torch.tensor(1e-40) * 1).item(),
        list(warnings.filters), dict(os.environ), list(logging.root.handlers), list(sys.path),
    )

before, loaded = state(), set(sys.modules)
import bnn_core
assert state() == before
new = {name.split(".")[0] for name in set(sys.modules) - loaded}
assert new <= {"bnn_core", "torch", "numpy", *sys.stdlib_module_names}, new
assert "torch._dynamo" not in set(sys.modules) - loaded
"""


def test_import_loads_nothing_heavier_than_torch_and_changes_no_global_state():
    result = subprocess.run([sys.executable, "-c", IMPORT], capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr


def test_every_exported_name_exists():
    assert [name for name in bnn.__all__ if not hasattr(bnn, name)] == []


def test_the_public_calls_work_as_written():
    torch.manual_seed(0)
    x = torch.rand(64, 784)
    y = (x[:, 0] > 0.5).long()
    for posterior in ("weight", "neuron"):
        assert bnn.MCDropout(0.5)(bnn.BayesianLinear(784, 400, posterior=posterior)(x)).shape == (64, 400)
    net = nn.Linear(784, 2)
    model = bnn.to_bayesian(net, init_sigma=1e-3)
    with bnn.posterior_mean(model):
        assert torch.equal(model(x), net(x))

    prior = bnn.priors.Normal(0.1)
    for other in (bnn.priors.Laplace(0.1), bnn.priors.Uniform(0.2), bnn.priors.ScaleMixture(1.0, 0.1, 0.5)):
        assert bnn.MMDLoss(other, num_data=len(x))(model, x, y) > 0
    assert bnn.kl_divergence(model, prior) > 0
    assert bnn.mmd2(x[:5], x[5:], bnn.mmd.RBF((0.5, 1, 2)), unbiased=True).shape == ()
    assert bnn.MMDLoss(prior, num_data=len(x)).kernel == bnn.mmd.RBF((0.5, 1, 2, 4, 8, 16))
    for objective in (bnn.ELBO(prior, num_data=len(x)), bnn.MMDLoss(prior, num_data=len(x)), bnn.NLL()):
        assert objective(model, x, y).shape == ()
        history = bnn.fit(model, (x, y), objective, epochs=20, seed=0)
        assert len(history.loss) == 20 and history.loss[-1] < history.loss[0]

    sampler = bnn.SGLD(net.parameters(), lr=4e-6, num_data=len(x), prior_precision=1.0, temperature=1.0)
    assert isinstance(sampler, torch.optim.Optimizer)

    outputs = bnn.predict(model, x, samples=100, batch_size=512, seed=0)
    probs = bnn.probabilities(outputs)
    assert outputs.shape == probs.shape == (100, 64, 2)
    for name in ("bcu", "log_bcu", "predictive_entropy", "expected_entropy", "mutual_information"):
        assert getattr(bnn.uncertainty, name)(probs).shape == (64,)
    assert [part.shape for part in bnn.uncertainty.covariances(probs)] == [(64, 2, 2)] * 2
    assert [part.shape for part in bnn.uncertainty.gaussian(outputs)] == [(64,)] * 3
    assert type(bnn.metrics.ece(probs.mean(0), y, bins=15)) is float
    for metric in (bnn.metrics.accuracy, bnn.metrics.nll, bnn.metrics.brier):
        assert type(metric(probs.mean(0), y)) is float

    scores = torch.linspace(0, 1, 1001)
    assert bnn.rejection.quartile_threshold(scores, gamma=1.5) == pytest.approx(1.5)
    assert 0.75 < bnn.rejection.risk_threshold(scores, scores < 0.8, max_error=0.02, confidence=0.95) < 0.82
    assert (bnn.attacks.fgsm(model, x, y, epsilon=0.05) - x).abs().max().item() == pytest.approx(0.05, abs=1e-6)

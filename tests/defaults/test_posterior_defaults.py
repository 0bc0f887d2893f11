"""Laplace and variational posteriors, with nothing chosen for them."""

import copy
import pickle

import pytest
import torch
from problems import line, scores, trained
from torch import nn
from torch.testing import assert_close

import bnn_core as bnn

pytestmark = pytest.mark.filterwarnings("ignore:.*collapsed")
X = torch.randn(60, 5, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("rows", [100, 300, 900])
def test_laplace_keeps_an_overfitted_classifiers_accuracy_nll_and_labels(rows):
    net, train, new = trained("digits", 400, rows)
    posterior = bnn.fit_laplace(net, train)
    ours, plain = scores(posterior, new), scores(net, new)
    assert ours["accuracy"] > plain["accuracy"] - 0.01 and ours["nll"] < 1.1 * plain["nll"]
    first, second = (bnn.summarize(posterior, new[0], seed=seed) for seed in (0, 1))
    assert (first.probs.argmax(1) != second.probs.argmax(1)).double().mean() < 0.015
    assert first.mutual_information.mean() > 0.005


@pytest.mark.parametrize(("name", "steps"), [("diabetes", 200), ("diabetes", 1500), ("smooth", 1500), ("cars", 600)])
def test_laplace_estimates_the_noise_of_a_network_trained_on_squared_error(name, steps):
    net, train, new = trained(name, steps, squared_error=True)
    found = scores(bnn.fit_laplace(net, train), new)
    assert 0.6 < found["noise_sd"] / found["rmse"] < 1.6 and found["coverage"] > 0.78
    assert bnn.fit_laplace(net, train, keep_noise=True).net.net[3].log_sd == 0


class Heads(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.mean, self.noise = nn.Linear(5, 5), nn.Linear(5, 1), nn.Linear(5, 1)

    def forward(self, x):
        hidden = self.body(self.body(x).tanh())
        return torch.cat([self.mean(hidden), self.noise(hidden)], 1)


def test_laplace_takes_the_head_of_the_mean_and_refuses_one_that_is_called_twice():
    posterior = bnn.fit_laplace(Heads(), (X, X[:, 0]), "gaussian")
    assert posterior.weights == "mean" and bnn.Regressor(posterior).predict(X).model_sd.min() > 0
    with pytest.raises(ValueError, match="more than once"):
        bnn.fit_laplace(Heads(), (X, X[:, 0]), "gaussian", layer="body")


@pytest.mark.parametrize("weights", ["last-layer", "all"])
def test_to_plain_of_laplace_is_the_original_network(weights):
    net = nn.Sequential(nn.Linear(5, 4).requires_grad_(False), nn.Linear(4, 3))
    plain = bnn.to_plain(bnn.fit_laplace(net, (X, X[:, :3].argmax(1)), weights=weights))
    assert_close(plain.state_dict(), net.state_dict(), rtol=0, atol=0)
    assert [w.requires_grad for w in plain.parameters()] == [False, False, True, True]
    assert b"bnn_core" not in pickle.dumps(plain)


def test_the_starting_width_is_near_a_known_posteriors_and_keeps_a_trained_networks_answers():
    net, train, _, sd = line(100)
    model = bnn.to_bayesian(net)
    bnn.fit(model, train, bnn.ELBO(bnn.priors.Normal()), seed=0)
    assert 0.5 < (model[0].weight_posterior.sigma / sd).mean() < 2
    net, _, new = trained("digits")
    assert scores(bnn.to_bayesian(net), new)["accuracy"] > scores(net, new)["accuracy"] - 0.01


def test_each_layer_starts_at_a_width_of_its_own():
    model = bnn.to_bayesian(nn.Sequential(nn.Linear(4, 400), nn.Linear(400, 4)))
    first, second = (layer.weight_posterior.sigma.mean().item() for layer in model)
    assert first / second == pytest.approx(10, rel=0.1)


def test_a_bayesian_model_with_no_objective_gets_the_elbo():
    model, data = bnn.to_bayesian(nn.Linear(5, 3)), (X, X[:, :3].argmax(1))
    losses = [bnn.fit(copy.deepcopy(model), data, o, 2, seed=0).loss for o in (None, bnn.ELBO(bnn.priors.FanIn(8)))]
    assert losses[0] == losses[1] > bnn.fit(model, data, bnn.NLL(), 2, seed=0).loss


@pytest.mark.parametrize(("even", "expected"), [(True, [139, 138]), (False, [256, 21])])
def test_an_epochs_batches_are_of_nearly_equal_size(even, expected):
    (net, train, *_), sizes = line(277), []
    bnn.fit(net, train, epochs=1, batch_size=256, even_batches=even, on_step=lambda step: sizes.append(len(step.y)))
    assert sizes == expected

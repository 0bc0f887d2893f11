"""One prediction path for every posterior, and the attacks that use it."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

import bnn_core as bnn


def mlp(middle=None):
    return nn.Sequential(nn.Linear(4, 16), middle or nn.Tanh(), nn.Linear(16, 3))


def generator():
    model = bnn.distill.WeightGenerator(mlp(), hidden=4)
    model.scale.fill_(1.0)
    return model


POSTERIORS = {
    "variational": (lambda: bnn.to_bayesian(mlp(), 0.1), 30),
    "local": (lambda: bnn.to_bayesian(mlp(), 0.1, local=True), 30),
    "dropout": (lambda: mlp(nn.Sequential(bnn.MCDropout(0.3), bnn.MCDropout(0.3))), 30),
    "ensemble": (lambda: bnn.Ensemble([mlp() for _ in range(3)]), 3),
    "generator": (generator, 30),
    "plain": (lambda: mlp(nn.Dropout()), 1),
}


@pytest.mark.parametrize("kind", POSTERIORS)
def test_a_draw_is_one_network_for_all_rows_whatever_the_batch_size(kind):
    torch.manual_seed(0)
    make, samples = POSTERIORS[kind]
    model, x = make(), torch.randn(4, 4).repeat(2, 1)
    state = torch.get_rng_state()
    outputs = bnn.predict(model, x, seed=0)
    assert torch.equal(torch.get_rng_state(), state)
    assert outputs.shape == (samples, 8, 3) and not outputs.requires_grad
    assert len(outputs.unique(dim=0)) > samples / 2
    assert_close(outputs[:, :4], outputs[:, 4:])
    assert_close(bnn.predict(model, x, batch_size=3, seed=0), outputs)
    assert_close(bnn.predict(model, DataLoader(TensorDataset(x, x[:, 0]), 5), seed=0), outputs)
    assert_close(bnn.predict(model, x[:1].numpy(), seed=0), outputs[:, :1])
    summary, probs = bnn.summarize(model, x, seed=0), outputs.double().softmax(-1)
    assert_close(summary.probs, probs.mean(0))
    assert_close(summary.mutual_information, bnn.uncertainty.mutual_information(probs))


@pytest.mark.parametrize("fail", [False, True])
def test_predict_leaves_modes_and_buffers_even_after_an_exception(fail):
    model = bnn.to_bayesian(mlp(nn.BatchNorm1d(16)), 0.1)
    model[2].eval()
    modes, state = [m.training for m in model.modules()], copy.deepcopy(model.state_dict())
    if fail:
        with pytest.raises(RuntimeError):
            bnn.predict(model, torch.ones(5, 7))
    else:
        bnn.predict(model, torch.randn(5, 4))
    assert [m.training for m in model.modules()] == modes
    assert_close(model.state_dict(), state, atol=0, rtol=0)
    assert torch.is_grad_enabled()
    assert not torch.equal(model[0].weight, model[0].weight)


def test_predict_inside_posterior_mean_is_the_original_network():
    net, x = mlp(), torch.randn(5, 4)
    model = bnn.to_bayesian(net, 1.0)
    with bnn.posterior_mean(model):
        assert_close(bnn.predict(model, x, 2), net(x).expand(2, -1, -1))


@pytest.mark.parametrize(
    ("samples", "members"), [(None, [0, 1, 2, 3]), (2, [1, 3]), (8, [0, 0, 1, 1, 2, 2, 3, 3])], ids=str
)
def test_an_ensemble_spreads_draws_over_its_members(samples, members):
    ensemble, x = bnn.Ensemble([mlp() for _ in range(4)]), torch.randn(2, 4)
    assert_close(bnn.predict(ensemble, x, samples), torch.stack([ensemble.members[i](x) for i in members]))
    assert bnn.stored_bytes(ensemble) == 4 * 4 * (5 * 16 + 17 * 3)


def test_dict_entries_reach_a_forward_that_takes_keywords():
    class Masked(nn.Module):
        def forward(self, x, **options):
            return x * options.get("mask", 1)

    assert not bnn.predict(Masked(), {"x": torch.ones(2, 3), "mask": torch.zeros(2, 3)}).any()


def test_fgsm_is_the_sign_of_the_gradient_clipped_to_pixels():
    torch.manual_seed(0)
    net, x, y = mlp(), torch.rand(20, 4, requires_grad=True), torch.arange(20) % 3
    (gradient,) = torch.autograd.grad(cross_entropy(net(x), y), x)
    with torch.no_grad():
        assert_close(bnn.attacks.fgsm(net, x, y, 0.2, batch_size=7), (x + 0.2 * gradient.sign()).clamp(0, 1))
    assert all(p.grad is None for p in net.parameters())


@pytest.mark.parametrize("kind", POSTERIORS)
def test_the_input_gradient_is_that_of_predicts_draws(kind):
    torch.manual_seed(0)
    model, x, y = POSTERIORS[kind][0]().double(), torch.rand(5, 4).double(), torch.arange(5) % 3
    step = 1e-6 * torch.randn_like(x)
    up, down = (-bnn.predict(model, x + s, 3, seed=0).log_softmax(-1)[:, range(5), y].mean(0) for s in (step, -step))
    gradient = bnn.attacks.input_gradient(model, x, y, samples=3, batch_size=2, seed=0)
    assert_close((gradient * step).sum(1), (up - down) / 2, atol=1e-12, rtol=1e-4)


def test_the_margin_attack_survives_a_saturated_softmax():
    net, x, y = nn.Linear(1, 2, bias=False), torch.full((1, 1), 0.5), torch.tensor([1])
    net.weight.data = torch.tensor([[0.0], [1000.0]])
    assert bnn.attacks.fgsm(net, x, y, 0.25).item() == 0.5
    assert bnn.attacks.fgsm(net, x, y, 0.25, loss="margin").item() == 0.25


def test_input_noise_has_the_stated_sd_and_stays_in_range():
    x = torch.full((100, 100), 0.5)
    assert bnn.attacks.add_noise(x, 0.05, seed=0).std().item() == pytest.approx(0.05, rel=0.04)
    assert [end.item() for end in bnn.attacks.add_noise(x, 2, seed=0).aminmax()] == [0, 1]

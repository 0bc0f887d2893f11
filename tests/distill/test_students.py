"""The students of a chain."""

import copy
import gc

import pytest
import torch
from torch import nn
from torch.distributions import Normal, kl_divergence
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

import bnn_core as bnn
from bnn_core.distill import APD, BDK, BDPK, EVBE, VBDK


def problem():
    torch.manual_seed(0)
    x = torch.randn(40, 2)
    return nn.Linear(2, 3), x, (x[:, 0] > 0).long()


def students(net):
    return {
        "bdk": BDK(copy.deepcopy(net), seed=1),
        "v-bdk": VBDK(bnn.to_bayesian(net), 40, seed=2, decay_steps=5),
        "bdpk": BDPK(bnn.to_bayesian(net), 40, seed=3),
        "evbe": EVBE(),
        "apd": APD(net, hidden=4, batch_size=4, critic_steps=1, thin=2, seed=4),
    }


def wander(net, *observers, steps=20):
    """Show random samples to the observers, and return each parameter's history."""
    history = []
    for _ in range(steps):
        for p in net.parameters():
            p.data += 0.1 * torch.randn_like(p)
        history.append(copy.deepcopy(net.state_dict()))
        for observer in observers:
            observer.observe(net)
    return {name: torch.stack([state[name] for state in history]) for name in history[0]}


def test_moments_match_the_two_pass_formula_far_from_zero():
    net, moments = problem()[0], bnn.Moments()
    net.weight.data += 1000
    for name, values in wander(net, moments, steps=100).items():
        assert_close(moments.mean[name].double(), values.double().mean(0), atol=1e-5, rtol=2e-6)
        assert_close(moments.sd(name).double(), values.double().std(0, correction=0), atol=0, rtol=5e-3)


def test_evbe_is_the_chains_moments():
    net, evbe = problem()[0], EVBE()
    for name, values in wander(net, evbe).items():
        q = getattr(evbe.model, f"{name}_posterior")
        assert_close((q.mu, q.sigma), (values.mean(0), values.std(0, correction=0)))
        assert_close(getattr(evbe.mean_network, name), values.mean(0))


def tied_embedding():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5, bias=False))
    net[1].weight = net[0].weight
    return net


@pytest.mark.filterwarnings("ignore:left deterministic")
def test_evbe_gives_a_head_tied_to_an_embedding_the_chains_spread():
    net, evbe = tied_embedding(), EVBE()
    values = wander(net, evbe)["1.weight"]
    assert_close(evbe.model[1].weight_posterior.sigma, values.std(0, correction=0))


@pytest.mark.filterwarnings("ignore:left deterministic")
def test_bdpk_accepts_a_head_tied_to_an_embedding():
    net = tied_embedding()
    student = BDPK(bnn.to_bayesian(net), 5)
    assert student.loss(net, torch.arange(5), torch.arange(5)).isfinite()


def test_bdpk_loss_is_equations_10_and_11():
    net, x, y = problem()
    student = BDPK(bnn.to_bayesian(net, 0.05), 100, gamma=0.15, weight=2)
    history, kl = wander(net, student.moments), 0
    for name, values in history.items():
        q, values = getattr(student.model, f"{name}_posterior"), torch.cat([values, values[-1:]])
        prior = Normal(values.mean(0), values.std(0, correction=0).clamp(min=0.15))
        kl = kl + kl_divergence(Normal(q.mu, q.sigma), prior).sum()
    with bnn.one_draw(student.model):
        assert_close(student.loss(net, x, y), cross_entropy(student.model(x), y) + 2 * kl / 100)


def test_vbdk_loss_is_equation_9_on_the_same_noisy_inputs_as_its_teacher():
    net, x, y = problem()
    student, seen = VBDK(bnn.to_bayesian(net, 0.3), 100, input_noise=0.5), []
    net.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    x = x.repeat(50, 1)
    with bnn.one_draw(student.model):
        loss, noisy = student.loss(net, x, y.repeat(50)), seen[0]
        kl = bnn.kl_divergence(student.model, bnn.priors.Normal(1))
        assert_close(loss, cross_entropy(student.model(noisy), net(noisy).softmax(1)) + kl / 100)
    assert (noisy - x).std().item() == pytest.approx(0.5, rel=0.06)


def test_regression_bdk_loss_is_the_cross_entropy_of_two_gaussians():
    _, x, _ = problem()
    net, student = nn.Linear(2, 2), BDK(nn.Linear(2, 2), input_noise=0, likelihood="gaussian")
    p, q = (Normal(model(x)[:, 0], model(x)[:, 1].exp()) for model in (net, student.model))
    assert_close(student.loss(net, x, x[:, 0]), (kl_divergence(p, q) + p.entropy()).mean())


def test_bdk_does_not_take_one_softmax_across_the_positions_of_a_sequence():
    net, x, y = problem()
    x, student = x.view(10, 4, 2), BDK(nn.Linear(2, 3), input_noise=0)
    each = -(net(x).softmax(-1) * student.model(x).log_softmax(-1)).sum(-1)
    assert student.loss(net, x, y.view(10, 4)).item() in (
        pytest.approx(each.mean().item()),
        pytest.approx(each.sum(1).mean().item()),
    )


def test_a_categorical_student_refuses_a_regression_chain():
    _, x, _ = problem()
    net = nn.Linear(2, 2)
    sampler, student = bnn.SGLD(net.parameters(), 1e-4, 40), VBDK(bnn.to_bayesian(net), 40)
    with pytest.raises(ValueError, match="gaussian"):
        bnn.run_chain(net, (x, 5 * x[:, 0]), sampler, [student], steps=3, likelihood="gaussian")


@pytest.mark.parametrize("name", ["bdk", "v-bdk", "bdpk", "evbe", "apd"])
def test_neither_a_student_nor_the_chain_depends_on_the_other_observers(name):
    def run(names):
        net, x, y = problem()
        net = nn.Sequential(net, nn.BatchNorm1d(3), nn.Dropout(0.2))
        everyone = students(net)
        loader = torch.utils.data.DataLoader(list(zip(x, y, strict=True)), 10, shuffle=True)
        sampler = bnn.SGLD(net.parameters(), 1e-3, 40)
        bnn.run_chain(net, loader, sampler, [everyone[n] for n in names], steps=12, burn_in=2, seed=0)
        return net.state_dict(), bnn.predict(everyone[name].model, x, 2, seed=0) if names else None

    alone, together = run([name]), run(["apd", "bdpk", "v-bdk", "evbe", "bdk"])
    assert_close(alone, together, atol=0, rtol=0)
    assert_close(run([])[0], together[0], atol=0, rtol=0)


def test_live_tensor_memory_of_distillation_does_not_grow_with_steps():
    class Census:
        steps, sizes = 0, []

        def observe(self, *_):
            self.steps += 1
            if self.steps in (20, 100):
                gc.collect()
                live = [t for t in gc.get_objects() if type(t) in (torch.Tensor, torch.nn.Parameter) and t.ndim]
                self.sizes.append(sum(t.nbytes for t in live))

    net, x, y = problem()
    observers = [*students(net).values(), bnn.RunningAverage({"x": x}), bnn.SampleBank(capacity=2), Census()]
    options = {"steps": 100, "burn_in": 0, "batch_size": 10, "seed": 0}
    # The check keeps ten looks at the samples, which fill up over a chain of any length.
    bnn.run_chain(net, (x, y), bnn.SGLD(net.parameters(), 1e-3, 40), observers, check=False, **options)
    early, late = observers[-1].sizes
    assert late <= early


def test_apd_learns_the_spread_and_correlation_that_its_centre_lacks():
    torch.manual_seed(0)
    net, bank = nn.Linear(1, 1), bnn.SampleBank()
    for z in torch.randn(100):
        net.weight.data.fill_(3 + z)
        net.bias.data.fill_(-1 - z)
        bank.add(net)
    apd = APD(net, hidden=32, batch_size=64, critic_steps=3, lr=1e-3, gradient_penalty=0.1, seed=0)
    with bnn.seeded(0):
        assert apd.model.deviations(500).std(0).max() < 0.3
    apd.fit(bank, 250)
    with bnn.seeded(0):
        deviations = apd.model.deviations(500)
    assert ((deviations.std(0) > 0.5) & (deviations.std(0) < 2)).all()
    assert deviations.T.corrcoef()[0, 1] < -0.7
    assert bnn.predict(apd.model, torch.ones(1, 1), seed=0).mean().item() == pytest.approx(2, abs=0.7)


def test_apd_refuses_past_its_limit_and_gives_the_size():
    with pytest.raises(MemoryError, match=r"need about 2\d\.\d GiB"):
        APD(nn.Linear(5742, 1000, device="meta"))


def test_apd_takes_a_channels_last_network():
    net = nn.Conv2d(2, 2, 2).to(memory_format=torch.channels_last)
    apd = APD(net, hidden=4, batch_size=2, critic_steps=1)
    history = wander(net, apd, steps=2)
    assert_close(apd.model.mean_network.weight, history["weight"].mean(0))

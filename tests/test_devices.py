"""Every method on a stand-in for a GPU. A posterior gets these tests by being listed in `test_contract.py`."""

from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
from common import noise
from stand_in import DEVICE, Generator, StandIn
from test_contract import POSTERIORS, PRIOR, X, Y, mlp
from torch import nn
from torch.testing import assert_close

import bnn_core as bnn
from bnn_core.harness import checkpoints, runner
from bnn_core.harness.protocol import Job
from bnn_core.harness.registry import get_experiment
from bnn_core.sampling.hmc import run_hmc

CPU_ONLY = "own source of noise", "own noisy layer"  # these users' layers draw on the CPU wherever they are


@pytest.fixture(autouse=True)
def stand_in():
    with StandIn(), bnn.seeded(0):
        yield


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda x: x + torch.ones(3), "both the device and the CPU"),
        (lambda x: torch.ones(3)[x.long()], "both the device and the CPU"),
        (lambda x: nn.Linear(3, 1)(x), "both the device and the CPU"),
        (lambda x: torch.autograd.grad(x.sum(), x)[0] * torch.ones(3), "both the device and the CPU"),
        (lambda x: torch.vmap(lambda row: row * torch.ones(3))(x[None]), "both the device and the CPU"),
        (lambda x: x.double(), "float64"),
        (lambda x: torch.ones(3).double().to(x.device), "float64"),
        (lambda x: torch.zeros(3, dtype=torch.float64, device=x.device), "float64"),
        (lambda x: torch.rand(3, device=x.device, generator=torch.Generator()), "generator"),
        (lambda x: x.detach().numpy(), "numpy"),
    ],
)
def test_the_stand_in_catches(fault, cause):
    x = torch.ones(3, device=DEVICE, requires_grad=True)
    with pytest.raises((RuntimeError, TypeError), match=cause):
        fault(x)


@pytest.mark.filterwarnings("ignore:nn.Dropout is off")
@pytest.mark.parametrize("kind", [kind for kind in POSTERIORS if kind not in CPU_ONLY])
def test_a_posterior_trains_resumes_predicts_and_is_saved(kind, tmp_path, monkeypatch):
    save = checkpoints.CheckpointFile.save

    def save_and_stop(*arguments):
        save(*arguments)
        monkeypatch.setattr(checkpoints.CheckpointFile, "save", lambda *_: None)
        raise KeyboardInterrupt

    def train():
        def file(observers):
            return checkpoints.Checkpoints(tmp_path, DEVICE).file("run", observers)

        return POSTERIORS[kind].train(POSTERIORS[kind].net().to(DEVICE), file)

    monkeypatch.setattr(checkpoints, "EVERY", 0)
    monkeypatch.setattr(checkpoints.CheckpointFile, "save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        train()
    model, x, y = train(), X.to(DEVICE), Y.to(DEVICE)
    here, there = (bnn.predict(model, rows, 2, seed=1) for rows in (X, x))
    assert here.is_cpu and there.is_mps and torch.equal(here, there.cpu())
    predictor = bnn.Predictor(model, 2, rule=bnn.rejection.Coverage(0.5)).calibrate((-x, y), temperature_share=0)
    bnn.save(predictor, tmp_path / "saved.safetensors")
    loaded = bnn.load(tmp_path / "saved.safetensors", POSTERIORS[kind].net().to(DEVICE))
    assert list(loaded.decide(x)) == list(predictor.decide(X))
    on_the_cpu = bnn.load(tmp_path / "saved.safetensors", POSTERIORS[kind].net())
    assert_close(on_the_cpu.probs(X), predictor.probs(X))


def test_a_seed_gives_the_same_large_draws_on_every_device():
    with bnn.seeded(0):
        model = bnn.to_bayesian(mlp(bnn.MCDropout(0.3), width=2048), 0.1)
    here = bnn.predict(model, X, 3, seed=0)
    with patch("torch.Generator", lambda device="cpu": Generator(device) if str(device) == "cpu" else 1 / 0):
        assert_close(bnn.predict(model.to(DEVICE), X, 3, seed=0), here)


@pytest.mark.parametrize("loader", [False, True])
def test_a_label_out_of_range_is_named_before_the_data_move(loader):
    y = Y.index_fill(0, torch.tensor(23), 7)
    data = [(X[:12], Y[:12])] * 9 + [(X[12:], y[12:])] if loader else (X, y)
    for call in (bnn.fit, bnn.fit_laplace, run_hmc):
        with pytest.raises(ValueError, match="label 7 is out of range"):
            call(mlp().to(DEVICE).eval(), data)


@pytest.mark.parametrize("points", bnn.mmd.POINTS)
def test_mmd_is_as_on_the_cpu_and_trains(points):
    on_device = bnn.mmd.binned_mmd2(X[:, 0].to(DEVICE), X[:, 1].to(DEVICE))
    assert on_device.is_mps and on_device.cpu() == bnn.mmd.binned_mmd2(X[:, 0], X[:, 1])
    model = bnn.to_bayesian(mlp(), 0.1).to(DEVICE)
    bnn.MMDLoss(PRIOR, 24, points=points)(model, X.to(DEVICE), Y.to(DEVICE)).backward()
    assert all(p.grad.is_mps and p.grad.isfinite().all() for p in model.parameters())


def test_what_is_read_from_predictions_is_as_on_the_cpu():
    def read(outputs, y):
        probs, m, u = bnn.probabilities(outputs), bnn.metrics, bnn.uncertainty
        scores = [score(probs.mean(0), y) for score in (m.accuracy, m.nll, m.brier, m.ece)]
        doubt, right = u.predictive_entropy(probs), probs.mean(0).argmax(1) == y
        scores += [m.auroc(doubt[right], doubt[~right]), m.total_variation(*probs[:2]), m.agreement(*probs[:2])]
        scores += [bnn.calibration.fit_temperature(outputs, y), bnn.rejection.quartile_threshold(doubt)]
        return scores, [measure(probs).cpu() for measure in (u.mutual_information, u.bcu)]

    outputs = torch.randn(4, 24, 3)
    assert_close(read(outputs.to(DEVICE), Y.to(DEVICE)), read(outputs, Y))


def test_validation_assessment_and_attacks_take_data_on_the_device():
    model, data = bnn.to_bayesian(mlp(), 0.1), (X.sigmoid().to(DEVICE), Y.to(DEVICE))
    history = bnn.fit(model, data, bnn.ELBO(PRIOR, 24), 1, validation=data, validation_samples=2, device="mps")
    assert len(history.validation_nll) == 1
    predictor = bnn.Predictor(model, 2).calibrate((-data[0], data[1]))
    assert str(bnn.assess(predictor, data)) == str(bnn.assess(predictor, tuple(part.cpu() for part in data)))
    assert bnn.attacks.fgsm(model, *data, samples=2).is_mps


@pytest.mark.filterwarnings("ignore")  # that so short a run has not mixed
@pytest.mark.parametrize("method", ["bbb", "laplace", "linearised", "hmc"])
def test_regression_in_the_datas_units_gives_intervals(method, tmp_path):
    def plain():
        return nn.Sequential(nn.Linear(8, 3), nn.Tanh(), nn.Linear(3, 1), bnn.ConstantNoise()).to(DEVICE)

    data = X.to(DEVICE), 10 * X[:, 0].to(DEVICE)
    model = bnn.standardised(plain(), data)
    if method == "bbb":
        bnn.fit(model := bnn.to_bayesian(model, 0.1), data, bnn.ELBO(PRIOR, 24, likelihood="gaussian"), 1)
    elif method == "hmc":
        model = run_hmc(model, data, "gaussian", samples=4, chains=1, warmup=10, leapfrog=1, thin=1, start_steps=1)
    else:
        model = bnn.fit_laplace(model, data, "gaussian", "all" if method == "linearised" else "last-layer")
    regressor = bnn.Regressor(model, samples=2, coverage=0.5).calibrate((-data[0], -data[1]))
    bnn.save(regressor, tmp_path / "saved.safetensors")
    answer, again = regressor.predict(data[0]), bnn.load(tmp_path / "saved.safetensors", plain()).predict(X)
    assert (answer.lower < answer.upper).all() and torch.equal(answer.upper.cpu(), again.upper)
    assert "rmse" in str(bnn.assess(regressor, data)).lower()


@pytest.mark.parametrize(
    ("likelihood", "y"),
    [
        (bnn.likelihoods.Categorical(weight=[1.0, 2.0, 3.0], ignore_index=2), Y),
        ("categorical", X[:, :3].softmax(1)),
        ("bernoulli", (X[:, :3] > 0).float()),
    ],
    ids=["weighted", "soft", "bernoulli"],
)
def test_other_likelihoods_score_as_on_the_cpu(likelihood, y):
    def history(device):
        with bnn.seeded(0):
            data = X.to(device), y.to(device)
            found = bnn.fit(mlp().to(device), data, bnn.NLL(likelihood), 1, validation=data)
        return found.loss + found.validation_nll

    assert history(DEVICE) == pytest.approx(history("cpu"), rel=1e-3)


def brief(s):
    """An experiment's settings, with next to no work in them."""
    least = {"epochs": 1, "samples": 2, "test_samples": 2, "apd_steps": 1, "apd_batch_size": 2, "sgd_steps": 1}
    least |= {"members": 2, "average_thin": 1, "steps": 1, "start": 10, "per_round": 1, "budget": 11, "thin": 1}
    s = replace(s, **{name: value for name, value in least.items() if hasattr(s, name)})
    s = replace(s, network=replace(s.network, channels=(1,) * len(s.network.channels), dense=(2,)))
    return replace(s, chain=replace(s.chain, steps=6, burn_in=2)) if hasattr(s, "chain") else s


@pytest.mark.parametrize(
    ("name", "methods"),
    [
        ("regression", "mmd-weight"),
        ("classification", "mmd-neuron"),
        ("distillation", "sgd sgld-all sgld-spread bdpk"),
        ("active-learning", "bdk mc-dropout"),
    ],
)
def test_an_experiment_runs_and_scores(name, methods):
    experiment = get_experiment(name)
    dataset = experiment.default_datasets[0]
    arms = [
        replace(a, settings=brief(a.settings)) for a in runner.select(experiment, "quick", dataset, methods, "main")
    ]
    data = noise(dataset, 20) if dataset == "mnist" else experiment.load(arms[0].settings, dataset, None)
    found = runner.run_arms(experiment, arms, "quick", dataset, data, Job(0, DEVICE), None)
    assert [(r.status, r.environment["device"]) for r, _ in found] == [("ok", "mps")] * len(arms)

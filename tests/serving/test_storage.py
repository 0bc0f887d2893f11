import copy
import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

import outside
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

import bnn_core as bnn
from bnn_core.serving import storage

FIXTURES = Path(__file__).parents[1] / "fixtures"
pytestmark = pytest.mark.filterwarnings("ignore::bnn_core.convert.DeterministicLayersWarning")


def mlp(hidden=6, activation=nn.ReLU):
    return nn.Sequential(nn.Linear(4, hidden), nn.BatchNorm1d(hidden), activation(), nn.Linear(hidden, 3))


def dropout_net(p=0.5):
    return nn.Sequential(nn.Linear(4, 6), bnn.MCDropout(p), nn.Linear(6, 3))


def native():
    return nn.Sequential(bnn.BayesianLinear(4, 6, posterior="neuron"), nn.ReLU(), bnn.BayesianLinear(6, 3, bias=False))


def shared_and_tied():
    twice, tied = nn.Linear(4, 4), nn.Linear(4, 4)
    tied.weight = twice.weight
    return nn.Sequential(twice, nn.Tanh(), twice, tied)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def chain():
    net, bank, x, y = mlp(), bnn.SampleBank(thin=2, capacity=5), torch.randn(20, 4), torch.randint(3, (20,))
    bnn.run_chain(net, (x, y), bnn.SGLD(net.parameters(), 1e-3, 20), [bank], steps=13, burn_in=0, batch_size=10)
    return bank


KINDS = {
    "plain": (mlp, mlp),
    "variational": (lambda: bnn.to_bayesian(mlp(), 0.1), mlp),
    "into a converted net": (lambda: bnn.to_bayesian(mlp(), 0.1), lambda: bnn.to_bayesian(mlp())),
    "neuron-wise last layer": (lambda: bnn.to_bayesian(mlp(), 0.1, posterior="neuron", only="3"), mlp),
    "local": (lambda: bnn.to_bayesian(mlp(), 0.1, local=True), mlp),
    "one layer": (lambda: bnn.to_bayesian(nn.Linear(4, 2), 0.1), lambda: nn.Linear(4, 2)),
    "native layers": (native, native),
    "shared and tied": (lambda: bnn.to_bayesian(shared_and_tied(), 0.1), shared_and_tied),
    "dropout": (lambda: dropout_net(0.3), dropout_net),
    "ensemble": (lambda: bnn.Ensemble([mlp(), bnn.to_bayesian(mlp(), 0.1)]), mlp),
    "mixed ensemble": (lambda: bnn.Ensemble([mlp(), mlp(8)]), lambda: bnn.Ensemble([mlp(), mlp(8)])),
    "bank": (chain, mlp),
    "generator": (lambda: bnn.distill.APD(mlp(), hidden=4, batch_size=2).fit(chain(), 2), mlp),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_posterior_predicts_the_same_after_loading(kind, path):
    model, net, x = KINDS[kind][0](), KINDS[kind][1](), torch.randn(7, 4)
    before = copy.deepcopy(net.state_dict())
    bnn.save(model, path)
    loaded = bnn.load(path, net)
    assert type(loaded) is type(model)
    assert torch.equal(bnn.predict(loaded, x, seed=1), bnn.predict(model, x, seed=1))
    assert bnn.stored_bytes(loaded) == bnn.stored_bytes(model)
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)


def test_a_saved_model_keeps_its_prior_mean_dtype_and_frozen_parts(path):
    net = mlp().double()
    net[0].bias.requires_grad_(False)
    model = bnn.to_bayesian(net, 0.1, prior_mean=True)
    bnn.fit(model, (torch.randn(8, 4).double(), torch.randint(3, (8,))), epochs=3)
    bnn.save(model, path)
    loaded, prior = bnn.load(path, mlp()), bnn.priors.Normal(0.01)
    assert torch.equal(bnn.kl_divergence(loaded, prior), bnn.kl_divergence(model, prior))
    assert bnn.deterministic_parts(loaded) == bnn.deterministic_parts(model)
    assert {p.dtype for p in loaded.parameters()} == {torch.float64}


def test_a_loaded_bank_goes_on_collecting(path):
    bnn.save(chain(), path)
    bank, newest = bnn.load(path, mlp()), mlp()
    bank.observe(newest)  # step 14, which is due
    assert len(bank) == 5
    assert torch.equal(bank.members[-1][0].weight, newest[0].weight)


def calibrated():
    x = torch.randn(600, 4)
    y, model = x[:, :3].argmax(1), bnn.to_bayesian(mlp(), 0.05)
    bnn.fit(model, (x[300:], y[300:]), bnn.NLL(), epochs=20, optimizer=lambda p: torch.optim.Adam(p, 0.02), seed=0)
    predictor = bnn.Predictor(model, samples=5, seed=3, rule=bnn.rejection.Coverage(0.7), classes=["a", "b", "ç"])
    return predictor.calibrate((x[:300], y[:300])), x[:40]


def test_a_new_process_makes_the_same_decisions(path):
    predictor, x = calibrated()
    bnn.save(predictor, path)
    code = (
        "import json, sys, torch, bnn_core as bnn; from torch import nn;"
        "net = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Linear(6, 3));"
        "print(json.dumps(list(bnn.load(sys.argv[1], net).decide(torch.tensor(json.load(sys.stdin))))))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, path], input=json.dumps(x.tolist()), text=True)
    assert [tuple(row) for row in json.loads(printed)] == list(predictor.decide(x))
    assert bnn.load(path, mlp()).rule == bnn.rejection.Coverage(0.7)


def test_every_released_format_has_a_fixture_that_opens():
    for version in range(1, storage.FORMAT_VERSION + 1):
        predictor = bnn.load(FIXTURES / f"predictor-v{version}.safetensors", mlp())
        expected = json.loads((FIXTURES / f"predictor-v{version}.json").read_text())
        with bnn.posterior_mean(predictor.model):  # torch's random numbers may change between releases
            torch.testing.assert_close(predictor.probs(torch.tensor(expected["x"])), torch.tensor(expected["probs"]))
        assert (predictor.threshold, list(predictor.classes)) == (expected["threshold"], expected["classes"])


@pytest.mark.parametrize("keep", [0, 5, 200, -1])
def test_a_truncated_file_is_named(path, keep):
    bnn.save(mlp(), path)
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(ValueError, match="model.safetensors is truncated"):
        bnn.load(path, mlp())


def test_other_files_are_named(path):
    with pytest.raises(FileNotFoundError, match="no saved model"):
        bnn.load(path, mlp())
    save_file(mlp().state_dict(), path)
    with pytest.raises(ValueError, match="bnn.save did not write it"):
        bnn.load(path, mlp())
    bnn.save(mlp(), path)
    content = bytearray(path.read_bytes())
    content[-3] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match="checksum"):
        bnn.load(path, mlp())


def test_a_newer_version_is_refused(path):
    bnn.save(mlp(), path)
    with safe_open(path, "pt") as file:
        description = json.loads(file.metadata()["bnn_core"]) | {"version": 99}
    newer = path.with_name("newer")
    save_file(load_file(path), newer, {"bnn_core": json.dumps(description)})
    with pytest.raises(ValueError, match="version 99, newer"):
        bnn.load(newer, mlp())


@pytest.mark.parametrize(
    ("saved", "net", "cause"),
    [
        (mlp, lambda: mlp(7), r"has shape \(6,.*has shape \(7,"),
        (mlp, lambda: mlp(activation=nn.Tanh), "ReLU.*Tanh"),
        (mlp, lambda: mlp()[:3], "absent"),
        (lambda: nn.Conv1d(1, 1, 3), lambda: nn.Conv1d(1, 1, 3, stride=2), "stride"),
        (lambda: nn.Linear(2, 2), lambda: nn.Linear(2, 2, bias=False), "bias"),
    ],
)
def test_another_architecture_is_refused(path, saved, net, cause):
    bnn.save(bnn.to_bayesian(saved()), path)
    with pytest.raises(ValueError, match=f"another architecture.*{cause}"):
        bnn.load(path, net())


def test_a_failed_write_keeps_the_old_file(path, monkeypatch):
    bnn.save(mlp(), path)
    old = path.read_bytes()

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        bnn.save(mlp(), path)
    assert path.read_bytes() == old
    assert list(path.parent.iterdir()) == [path]


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(11, 8)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2)
        self.head = nn.Linear(8, 3)

    def forward(self, tokens):
        return self.head(self.encoder(self.embed(tokens)).mean(1))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(4, 8, batch_first=True), nn.Linear(8, 3)

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])


def resnet18():
    import torchvision

    return torchvision.models.resnet18(num_classes=3)


@pytest.mark.parametrize(
    ("make", "inputs"),
    [
        (resnet18, lambda: torch.rand(8, 3, 32, 32)),
        (Encoder, lambda: torch.randint(11, (8, 5))),
        (Recurrent, lambda: torch.randn(8, 5, 4)),
    ],
)
def test_real_architectures_convert_train_predict_save_and_load(make, inputs, path):
    net, x, y = make().eval(), inputs(), torch.randint(3, (8,))
    with warnings.catch_warnings(record=True) as listed:
        warnings.simplefilter("always")
        model = bnn.to_bayesian(net, 1e-3, prior_mean=True)
    assert any("left deterministic" in str(w.message) for w in listed) == (make is not resnet18)
    with bnn.posterior_mean(model):
        torch.testing.assert_close(bnn.predict(model, x, 1), bnn.predict(net, x))
    before = copy.deepcopy(model)
    bnn.fit(model, (x, y), bnn.ELBO(bnn.priors.Normal(0.1)), epochs=2, seed=0)
    assert all(not torch.equal(a, b) for a, b in zip(model.parameters(), before.parameters(), strict=True))
    outputs = bnn.predict(model, x, 2, seed=0)
    assert not torch.equal(outputs[0], outputs[1])
    bnn.save(model, path)
    assert torch.equal(bnn.predict(bnn.load(path, make()), x, 2, seed=0), outputs)


def test_an_unknown_kind_says_what_to_import(path, monkeypatch):
    bnn.save(bnn.Ensemble([outside.Cloud(mlp(), 0.1)]), path)
    assert bnn.load(path, mlp()).members[0].sd == 0.1
    monkeypatch.delitem(bnn.ensembles.SAVED_KINDS, "cloud")
    with pytest.raises(ValueError, match="unknown kind 'cloud': first import"):
        bnn.load(path, mlp())


def test_a_posterior_is_never_saved_as_another_kind(path):
    class First(bnn.Ensemble):
        def network(self, draw, samples):
            return self.members[0]

    with pytest.raises(TypeError, match="rebuild a First.*saved_as"):
        bnn.save(First([mlp()]), path)
    with pytest.raises(ValueError, match="'bank' is taken"):
        type("Mine", (bnn.Ensemble,), {}, saved_as="bank")

"""Writes the fixtures of saved model 1 that hold a calibration. Run it with commit 3b78cc1 first on PYTHONPATH."""

import copy
import json
import warnings
from pathlib import Path

import torch
from torch import nn

import bnn_core as bnn

FOLDER = Path(__file__).parents[1] / "fixtures" / "served-v1"
X = torch.arange(480.0).view(120, 4).square().sin()
LABELS, TARGETS = (X[:, :3] + X.flip(0)[:, :3] / 2).argmax(1), 50 + 10 * X[:, 0] + X.flip(0)[:, 1]


def classifier():
    return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3))


def regression():
    return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 1), bnn.ConstantNoise())


def answers(served):
    x = X[:12] / 2
    if isinstance(served, bnn.Regressor):
        return {name: column.tolist() for name, column in served.predict(x)._asdict().items()}
    return {"probs": served.probs(x).tolist(), "accepted": served.decide(x).accepted.tolist()}


def main():
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    train, held = (X[:60], LABELS[:60]), (X[60:], LABELS[60:])
    table, table_held = (X[:60], TARGETS[:60]), (X[60:], TARGETS[60:])
    net, scaled = classifier(), bnn.standardised(regression(), table)
    bnn.fit(net, train, steps=200, optimizer=torch.optim.Adam(net.parameters(), 0.02))
    walker, bank, swag = copy.deepcopy(net), bnn.SampleBank(thin=5), bnn.SWAG(rank=3)
    bnn.run_chain(walker, train, bnn.SGLD(walker.parameters(), 5e-3, 60), [bank, swag], steps=40)
    hmc = bnn.run_hmc(scaled, table, "gaussian", samples=8, chains=2, warmup=10, leapfrog=5)
    models = {
        "bbb": (bnn.to_bayesian(net, 0.3), 30),
        "part of a bank": (bank, 3),
        "swag": (swag.model, 5),
        "laplace": (bnn.fit_laplace(net, train), None),
        "compiled": (bnn.to_bayesian(torch.compile(net, backend="eager"), 0.3), 5),
    }
    served = {
        name: bnn.Predictor(model, samples, rule=bnn.rejection.Coverage(0.5)).calibrate(held)
        for name, (model, samples) in models.items()
    }
    served["regressor"] = bnn.Regressor(hmc, 3).calibrate(table_held)
    served["regressor, not calibrated"] = bnn.Regressor(bnn.fit_laplace(scaled, table, "gaussian"), coverage=0.8)
    FOLDER.mkdir(exist_ok=True)
    for name, value in served.items():
        bnn.save(value, FOLDER / f"{name.replace(',', '').replace(' ', '-')}.safetensors")
    found = {name.replace(",", "").replace(" ", "-"): answers(value) for name, value in served.items()}
    (FOLDER / "answers.json").write_text(json.dumps(found) + "\n")


if __name__ == "__main__":
    main()

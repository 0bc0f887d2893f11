"""What release 0.1.0 wrote, and how: `main` ran with that release first on PYTHONPATH."""

import copy
import json
from pathlib import Path

import torch
from torch import nn

import bnn_core as bnn
from bnn_core.experiments.sgld import Track
from bnn_core.experiments.teaching import Isolated
from bnn_core.harness import checkpoints

FOLDER = Path(__file__).parents[1] / "fixtures" / "release-0.1.0"


def small():
    return nn.Sequential(nn.Linear(8, 4), nn.BatchNorm1d(4), nn.Linear(4, 3))


class Jitter(nn.Module):
    """A user's layer that draws from torch's global generator."""

    def forward(self, x):
        return x + torch.randn(x.shape[1:])


NETWORKS = {
    "table": lambda: nn.Sequential(nn.Linear(8, 2048), nn.Tanh(), nn.Linear(2048, 3)),  # 16,384 weights in a layer
    "dropout": lambda: nn.Sequential(nn.Linear(8, 16), bnn.MCDropout(0.3), nn.Linear(16, 3), bnn.MCDropout(0.1)),
    "mixed": lambda: nn.Sequential(nn.Linear(8, 16), Jitter(), bnn.MCDropout(0.3), Jitter(), nn.Linear(16, 3)),
    "bank": small,
    "generator": small,
}


def data():
    x = torch.arange(480.0).view(60, 8).square().sin()
    return x, x[:, :3].argmax(1)


def chain(folder=None, steps=12):
    """Every kind of observer after a short chain, which resumes from a checkpoint if `folder` has one."""
    with bnn.seeded(0):
        net, (x, y), d = small(), data(), bnn.distill
        observers = {
            "bank": bnn.SampleBank(thin=2, capacity=4),
            "average": bnn.RunningAverage({"x": x[:4]}),
            "track": Track(x[:4], thin=2),
            "moments": bnn.Moments(),
            "evbe": d.EVBE(),
            "bdk": Isolated(d.BDK(copy.deepcopy(net), decay_steps=12)),
            "vbdk": d.VBDK(bnn.to_bayesian(net, 1e-3), 60),
            "bdpk": d.BDPK(bnn.to_bayesian(net, 1e-3), 60),
            "apd": d.APD(net, hidden=2, batch_size=2, critic_steps=1, lr=1e-4, keep_spread=False),
        }
    file = folder and checkpoints.Checkpoints(folder, torch.device("cpu")).file("chain", observers)
    sampler = bnn.SGLD(net.parameters(), 1e-4, 60, precondition=True, seed=0)
    bnn.run_chain(
        net, (x, y), sampler, observers.values(), steps=steps, burn_in=0, batch_size=20, seed=0, checkpoint=file
    )
    return observers


def main():
    FOLDER.mkdir(exist_ok=True)
    observers, answers = chain(), {}
    torch.manual_seed(0)
    models = {name: bnn.to_bayesian(NETWORKS[name](), 0.05, only="0") for name in ("table", "mixed")}
    models |= {"dropout": NETWORKS["dropout"](), "bank": observers["bank"], "generator": observers["apd"].model}
    for name, model in models.items():
        predictor = bnn.Predictor(model, 4, seed=3, rule=bnn.rejection.Coverage(0.675))
        bnn.save(predictor.calibrate(data(), temperature_share=0), FOLDER / f"{name}.safetensors")
        x = data()[0][:12] / 2
        answers[name] = {"probs": predictor.probs(x).tolist(), "accepted": predictor.decide(x).accepted.tolist()}
    (FOLDER / "answers.json").write_text(json.dumps(answers) + "\n")
    checkpoints.EVERY = 0
    (FOLDER / "chain.pt").unlink(missing_ok=True)
    chain(FOLDER, steps=6)


if __name__ == "__main__":
    main()

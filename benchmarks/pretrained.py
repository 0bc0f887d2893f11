"""Last-layer Laplace on a pretrained ResNet-18 and CIFAR5, beside the plain network, a temperature and laplace-torch.

`python -m benchmarks.pretrained` rewrites the record and its tables. It needs the extras `pretrained` and `bench`.
"""

import argparse
import copy
import json
import warnings
from collections.abc import Callable
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

import bnn_core as bnn
from bnn_core._support.files import write_atomically
from bnn_core.harness.records import environment
from bnn_core.paths import ROOT

from . import features
from .features import BATCH, Rows
from .pretrained_page import render

SEEDS, CLASSES, UNSEEN = 5, 5, ("other classes", "SVHN")
EPOCHS, PATIENCE, WATCHED = 300, 10, 500  # the first `WATCHED` validation rows stop training; the rest calibrate
DEFAULT_DRAWS, DRAWS, RULE = 100, 300, bnn.rejection.Risk(0.05)  # chapter 11's recipe has the last two

Labelled = tuple[Tensor, Tensor]
Scores = dict[str, float]


def trained_head(rows: Rows, seed: int, stop_early: bool) -> nn.Sequential:
    """The identity stands for the body, since laplace-torch refuses a network of one module."""
    with bnn.seeded(seed):
        head = nn.Sequential(nn.Identity(), nn.Linear(rows.x["train"].shape[1], CLASSES))
    watched = rows.x["validation"][:WATCHED], rows.y["validation"][:WATCHED]
    stopping: dict[str, Any] = {"validation": watched, "patience": PATIENCE} if stop_early else {}
    bnn.fit(head, (rows.x["train"], rows.y["train"]), epochs=EPOCHS, seed=seed, progress=False, **stopping)
    return head.eval()


def peer(net: nn.Module, train: Labelled) -> Any:
    """laplace-torch at its defaults: the last layer, Kronecker factors, and one prior by the marginal likelihood."""
    from laplace import Laplace

    net = copy.deepcopy(net)
    for weights in net.parameters():
        weights.data = weights.data.contiguous()  # it cannot take the faster layout that the body has
    posterior: Any = Laplace(net, "classification")
    posterior.fit(DataLoader(TensorDataset(*train), 500))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "By default `link_approx`")
        posterior.optimize_prior_precision()
    return posterior


def _peer_draws(posterior: Any, seed: int, x: Tensor) -> Tensor:
    """Its rows share their noise within a call. Other noise for the unseen rows would shift them all together."""
    return posterior.predictive_samples(x, n_samples=DRAWS, generator=torch.Generator().manual_seed(seed))


def scores(probabilities: Callable[[Tensor], Tensor], rows: Rows, chunk: int = 500) -> Scores:
    """Every method is scored by this one function, from its probabilities alone."""
    probs = {n: torch.cat([probabilities(x) for x in rows.x[n].split(chunk)], -2) for n in ("test", *UNSEEN)}
    found: Scores = {}
    for name in UNSEEN:
        assessed = bnn.assess_probabilities(probs["test"], rows.y["test"], unseen=probs[name]).scores["model"]
        found |= {metric.replace("unseen", name): value for metric, value in assessed.items()}
    return found


def _served(predictor: bnn.Predictor, rows: Rows) -> Scores:
    def probabilities(x: Tensor) -> Tensor:
        outputs = bnn.predict(predictor.model, x, predictor.samples, len(x), seed=predictor.seed)
        return bnn.probabilities(outputs.double(), temperature=predictor.temperature)

    found = scores(probabilities, rows, chunk=2500)
    if predictor.rule is not None:
        decided = {name: predictor.decide(rows.x[name]) for name in ("test", *UNSEEN)}
        found |= {f"{name}_answered": float(d.accepted.double().mean()) for name, d in decided.items()}
        wrong = (decided["test"].label != rows.y["test"])[decided["test"].accepted]
        found |= {"answered_error": float(wrong.double().mean()), "temperature": predictor.temperature}
    return found


def compare(head: nn.Module, rows: Rows, seed: int) -> dict[str, Scores]:
    train = rows.x["train"], rows.y["train"]
    held = rows.x["validation"][WATCHED:], rows.y["validation"][WATCHED:]
    ours, theirs = bnn.fit_laplace(head, train), peer(head, train)
    return {
        "plain": _served(bnn.Predictor(head), rows),
        "temperature": _served(bnn.Predictor(head, seed=seed, rule=RULE).calibrate(held), rows),
        "ours, default": _served(bnn.Predictor(ours, DEFAULT_DRAWS, seed), rows),
        "ours": _served(bnn.Predictor(ours, DRAWS, seed), rows) | {"prior_precision": ours.prior_precision},
        "ours, calibrated": _served(bnn.Predictor(ours, DRAWS, seed, rule=RULE).calibrate(held), rows),
        "laplace-torch": scores(theirs, rows) | {"prior_precision": float(theirs.prior_precision)},
        "laplace-torch, draws": scores(partial(_peer_draws, theirs, seed), rows),
    }


def check_sharing(body: Any, head: nn.Sequential, images: Rows, rows: Rows) -> Scores:
    """On one batch, the largest differences between working on the whole network and on the shared features."""
    net, y = copy.deepcopy(body), images.y["train"][:BATCH]
    net.fc = head[1]
    x = [features.prepared(images.x[name][:BATCH], body) for name in ("train", "test")]
    phi = [bnn.predict(body, part)[0] for part in x]

    def ours(model: nn.Module, train: Tensor, test: Tensor) -> Tensor:
        return bnn.summarize(bnn.fit_laplace(model, (train, y), prior_precision=10), test, seed=0).probs

    pairs = {
        "features": (phi[1], rows.x["test"][:BATCH]),
        "ours": (ours(net, *x), ours(head, *phi)),
        "laplace-torch": (peer(net, (x[0], y))(x[1]), peer(head, (phi[0], y))(phi[1])),
    }
    gaps = {name: float((a - b).abs().max()) for name, (a, b) in pairs.items()}
    if max(gaps.values()) > 1e-4:
        raise RuntimeError(f"the shared features do not give the whole network's answers: {gaps}")
    return gaps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, help="holds CIFAR-10 and SVHN's test images; by default, download")
    parser.add_argument("--cache", type=Path, help="a folder in which to keep the features for the next run")
    arguments = parser.parse_args()
    libraries = {name: metadata.version(name) for name in ("timm", "laplace-torch")}
    body, images = features.pretrained(), features.images(arguments.data_dir)
    rows = features.features(images, body, arguments.cache)
    record: dict[str, Any] = {"format_version": 1, "environment": environment(torch.device("cpu"))}
    record["environment"]["libraries"] |= libraries
    record["method"] = {
        "model": features.MODEL,
        "side": features.SIDE,
        "rows": {name: len(x) for name, x in rows.x.items()},
        "sha256": features.digest(images, body),
        "epochs": EPOCHS,
        "patience": PATIENCE,
        "watched": WATCHED,
        "draws": DRAWS,
        "default_draws": DEFAULT_DRAWS,
        "max_error": RULE.max_error,
        "checked_rows": BATCH,
    }
    record["sharing"] = check_sharing(body, trained_head(rows, 0, stop_early=True), images, rows)
    record["heads"] = {"overfitted": [], "stopped early": []}
    for name, runs in record["heads"].items():
        for seed in range(SEEDS):
            print(f"Head: {name}, seed {seed}", flush=True)
            found = compare(trained_head(rows, seed, stop_early=name == "stopped early"), rows, seed)
            runs.append({method: {k: round(v, 5) for k, v in values.items()} for method, values in found.items()})
    folder = ROOT / "data" / "benchmarks"
    write_atomically(folder / "pretrained.json", (json.dumps(record) + "\n").encode())
    write_atomically(folder / "pretrained.md", render(record).encode())
    print(render(record))


if __name__ == "__main__":
    main()

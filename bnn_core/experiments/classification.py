"""Pomponi et al. on images: Tables 1 and 3, Figs. 3 to 6, and the controls of claims A2, A3 and A5 to A7."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from .. import mmd
from .._support.randomness import derive, seeded
from ..convert import to_bayesian
from ..datasets import ImageData
from ..harness.methods import Method, plugged, same
from ..harness.notation import parse_prior
from ..harness.protocol import Arm, Experiment, ImageSettings, Job, Outcome
from ..losses import ELBO, NLL, MMDLoss
from ..prediction import draw_seeds, drawn
from ..training import History, adam, fit
from . import evaluation, networks, winograd
from .as_released import DetachedELBO, NormDecay

KERNELS = {"imq": mmd.InverseMultiquadric(), "rbf": mmd.RBF()}


@dataclass(frozen=True, kw_only=True)
class Classification(ImageSettings):
    """The defaults are the paper's protocol. Attacks and noise are in pixel units."""

    network: networks.Architecture
    epochs: int = 20
    patience: int = 5
    batch_size: int = 128
    lr: float = 1e-3
    weight_decay: float = 0.0
    dropout: float = 0.0
    posterior: str | None = None  # "weight" or "neuron"; None for a plain network
    init_sigma: float | None = None  # None draws rho from U(-10, -6)
    penalty: str | None = None  # "kl" or "mmd"; or, from the released code, "detached kl" or "norms"
    prior: str = "N(0, 1)"
    weight: float = 1.0
    schedule: str = "geometric"
    kernel: str = "imq"
    points: str = "units"
    test_samples: int = 10
    validation_samples: int = 1
    epsilons: tuple[float, ...]
    noise_sds: tuple[float, ...]


DEPARTURES = (
    "10% of the training rows are held out for early stopping, on accuracy from one draw; the paper gives no split",
    "the initial weights are torch's default, as in the authors' code (searches start-mnist and start-cifar10)",
    "MMD follows the authors' code: a point is a unit, the kernel is inverse multiquadric, and its weight is 128",
    "BBB minimises the ELBO; the released code's weighting of the KL is the variant weight=128",
    "the attack is in pixel units",
)
DROPOUT_DEPARTURES = (
    "the dropout rate of 0.1 was the best of four on the reduced networks, which may favour a low rate "
    "(searches dropout-mnist, from He et al.'s weights, and dropout-cifar10), and is not retuned for CIFAR-100",
    "dropout's weight decay is ours",
)


def settings(scale: str, dataset: str) -> Classification:
    """The plain network's settings, from which every other row differs in a few fields."""
    if dataset == "mnist":
        guess = "the 5x5 kernel and the 100 hidden units are our guess"
        paper = Classification(network=networks.MNIST_CNN, epsilons=(0.05, 0.1), noise_sds=(0.4,))
    else:
        guess = "inputs are standardised alike in all channels"
        network = networks.CIFAR10_CNN if dataset == "cifar10" else networks.CIFAR100_CNN
        paper = Classification(network=network, epsilons=(0.00025, 0.00125, 0.005), noise_sds=(0.05,))
    paper = replace(paper, network=paper.network.starting("torch"), departures=(guess, *DEPARTURES))
    if scale == "paper":
        return paper
    channels = paper.network.channels
    if scale == "reduced":
        narrow = replace(paper.network, channels=tuple(c // 4 for c in channels))
        # On a subset of CIFAR-100, validation accuracy is still climbing after ten epochs.
        return replace(paper, network=narrow, epochs=paper.epochs if dataset == "cifar100" else 10)
    small = replace(paper.network, channels=tuple(c // 8 for c in channels), dense=(64,)).starting("he")
    return replace(paper, network=small, epochs=8, lr=3e-3, quick_data=True, validation=0.125, unseen=True)


def bbb(base: Classification, posterior: str) -> Classification:
    return replace(base, posterior=posterior, penalty="kl")


def with_mmd(base: Classification, posterior: str) -> Classification:
    # N(0, 0.01) is the row of Table 2 whose weight-wise accuracy Table 1 repeats.
    return replace(base, posterior=posterior, penalty="mmd", prior="N(0, 0.01)", weight=128.0)


def wide(s: Classification) -> Classification:
    """A posterior that starts wide and, if there is a penalty, one that acts on every batch."""
    note = "the wide rows were chosen on the quick MNIST (search wide-mmd-quick), and are not retuned elsewhere"
    s = replace(s, init_sigma=0.03, departures=(*s.departures, note))
    return s if s.penalty is None else replace(s, prior="N(0, 0.1)", schedule="uniform", weight=2048.0)


def tuned(s: Classification) -> Classification:
    """The best weight-wise BBB. The same search left the neuron-wise one as it is."""
    note = "the tuned BBB was chosen on the quick MNIST (search bbb-quick), and is not retuned elsewhere"
    return replace(s, schedule="uniform", departures=(*s.departures, note))


def as_printed(s: Classification) -> Classification:
    """MMD as the paper's text has it."""
    note = "the row 'as printed' follows the text instead: a point is a weight, the kernel is RBF, and its weight is 1"
    return replace(s, points="weights", kernel="rbf", weight=1.0, departures=(*s.departures, note))


def released_bbb(s: Classification) -> Classification:
    """The variant weight=128, and one switch more."""
    note = "BBB 'as released' is weight=128 with the mean detached in log q; its initial rho is the text's"
    return replace(s, penalty="detached kl", weight=128.0, departures=(*s.departures, note))


def released_dropout(s: Classification) -> Classification:
    note = "dropout 'as released' also drops input pixels, and has the code's weight decay; its rate is not retuned"
    network = replace(s.network, drop_inputs=True)
    return replace(s, network=network, penalty="norms", weight=1e-5, departures=(*s.departures, note))


def arms(scale: str, dataset: str) -> list[Arm[Classification]]:
    base = settings(scale, dataset)
    free, notes = replace(base, posterior="weight"), (*base.departures, *DROPOUT_DEPARTURES)
    dropping = replace(base, dropout=0.1, departures=notes)
    return [
        Arm("dnn", base),
        Arm("mc-dropout", replace(dropping, weight_decay=1e-4)),
        Arm("mc-dropout", released_dropout(dropping), "as released"),
        Arm("mc-dropout-no-decay", dropping),
        Arm("bbb-weight", bbb(base, "weight")),
        Arm("bbb-weight", replace(bbb(base, "weight"), weight=128.0), "weight=128"),
        Arm("bbb-weight", released_bbb(bbb(base, "weight")), "as released"),
        Arm("bbb-weight", tuned(bbb(base, "weight")), "tuned"),
        Arm("bbb-neuron", bbb(base, "neuron")),
        Arm("mmd-weight", with_mmd(base, "weight")),
        Arm("mmd-weight", as_printed(with_mmd(base, "weight")), "as printed"),
        Arm("mmd-weight", wide(with_mmd(base, "weight")), "wide"),
        Arm("mmd-neuron", with_mmd(base, "neuron")),
        Arm("no-regulariser", free),
        Arm("no-regulariser", wide(free), "wide"),
    ]


def objective(s: Classification, num_data: int) -> NLL:
    if s.penalty is None:
        return NLL()
    if s.penalty == "norms":
        return NormDecay(s.weight)
    prior = parse_prior(s.prior)
    shares: dict[str, Any] = {"weight": s.weight, "schedule": s.schedule}
    if s.penalty != "mmd":
        return {"kl": ELBO, "detached kl": DetachedELBO}[s.penalty](prior, num_data, **shares)
    return MMDLoss(prior, num_data, kernel=KERNELS[s.kernel], points=s.points, **shares)


def build(s: Classification, data: ImageData, seed: int) -> nn.Module:
    """The untrained model. Every method of a seed starts from the same means."""
    net = s.network.for_data(data, seed, dropout=s.dropout)
    with seeded(derive(seed, "rho")):
        net = net if s.posterior is None else to_bayesian(net, s.init_sigma, posterior=s.posterior)
        return winograd.speed_up(plugged(s).built(net, s, data, seed))


def train(s: Classification, data: ImageData, job: Job) -> tuple[nn.Module, History]:
    """The model at its best epoch."""
    method = replace(METHOD, **plugged(s).parts)
    loss, model = method.objective(s, len(data.train.y)), build(s, data, job.seed).to(job.device)
    history = fit(
        model,
        data.train,
        loss,
        epochs=s.epochs,
        batch_size=s.batch_size,
        optimizer=adam(model, s.lr, weight_decay=s.weight_decay),
        validation=data.validation,
        validation_samples=s.validation_samples,
        monitor="accuracy",
        patience=s.patience,
        **job.training,
        checkpoint=job.checkpoint("model"),
    )
    return method.finished(model, s, data, job.seed), history


def weight_histograms(model: nn.Module, seed: int) -> list[dict[str, Any]]:
    """Fig. 3: one draw of each layer's weights, in 60 bins over their central 99.8%."""
    found = []
    with torch.no_grad(), drawn(model, 0, draw_seeds(model, 1, seed)):
        for layer in model.modules():
            if isinstance(layer, nn.Linear | nn.Conv2d):
                w = layer.weight.flatten().cpu()
                reach = float(w.abs().kthvalue(max(1, int(0.998 * len(w)))).values)
                density, edges = torch.histogram(w, 60, range=(-reach, reach), density=True)
                found.append({"shape": layer.weight.shape, "sd": w.std(), "edges": edges, "density": density})
    return found


def measure(model: nn.Module, history: History, s: Classification, data: ImageData, seed: int) -> Outcome:
    samples = evaluation.draws(model, s, s.test_samples)
    outcome = evaluation.evaluate(model, data, samples, seed)
    if s.epsilons or s.noise_sds:
        evaluation.add_rejection(outcome, model, data, s.epsilons, s.noise_sds, samples, seed)
    outcome.metrics["best_epoch"] = history.best_epoch or 0
    outcome.curves["history"] = {
        "loss": history.loss,
        "validation_accuracy": [100 * a for a in history.validation_accuracy],
    }
    outcome.curves["weights"] = weight_histograms(model, seed)
    start, end = evaluation.sigmas(build(s, data, seed)), evaluation.sigmas(model)
    if start is not None and end is not None:
        outcome.metrics["median_sigma_initial"] = float(start.median())
        levels = evaluation.LEVELS.numpy()
        outcome.curves["sigma"] = {
            "level": levels,
            "initial": np.quantile(start, levels),
            "final": np.quantile(end, levels),
        }
    return outcome


# The methods differ only in their settings.
METHOD = Method(objective=objective, build=same, finish=same)
METHODS = {arm.method: METHOD for arm in arms("paper", "mnist")}


def run(group: list[Arm[Classification]], data: ImageData, job: Job) -> Iterator[tuple[Arm[Classification], Outcome]]:
    for arm in group:
        yield arm, measure(*train(arm.settings, data, job), arm.settings, data, job.seed)


EXPERIMENT = Experiment(
    name="classification",
    summary="MMD against BBB, dropout and a plain network: accuracy, calibration and rejection",
    datasets=("mnist", "cifar10", "cifar100"),
    headline=("accuracy", "ece", "nll", "median_sigma"),
    arms=arms,
    run=run,
    methods=METHODS,
)

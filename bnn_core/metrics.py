"""Scores of predictions. `probs` is (rows, classes) and `y` holds integer labels; shares are fractions."""

from typing import NamedTuple

import torch
from torch import Tensor

from . import likelihoods
from ._support import checks
from ._support.inputs import on_arrays, tensor


def _checked(probs: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    checks.probabilities(probs, "rows", "classes")
    y = torch.as_tensor(y).cpu()
    checks.labels(y, *probs.shape)
    return probs.detach().cpu(), y.long()


@on_arrays
def accuracy(probs: Tensor, y: Tensor) -> float:
    probs, y = _checked(probs, y)
    return float((probs.argmax(1) == y).double().mean())


@on_arrays
def nll(probs: Tensor, y: Tensor) -> float:
    """Mean -log p(y) in nats. A probability that underflowed counts as its dtype's smallest normal number."""
    probs, y = _checked(probs, y)
    return float(-probs.gather(1, y[:, None]).double().clamp(min=torch.finfo(probs.dtype).tiny).log().mean())


@on_arrays
def brier(probs: Tensor, y: Tensor) -> float:
    """Mean squared distance from the one-hot label, between 0 and 2."""
    probs, y = _checked(probs, y)
    return float((probs.double() - torch.nn.functional.one_hot(y, probs.shape[1])).square().sum(1).mean())


def _paired(p: Tensor, q: Tensor) -> tuple[Tensor, Tensor]:
    for probs in (p, q):
        checks.probabilities(probs, "rows", "classes")
    if p.shape != q.shape:
        raise ValueError(f"p and q must have the same rows and classes, got {tuple(p.shape)} and {tuple(q.shape)}")
    return p.detach().cpu().double(), q.detach().cpu().double()


@on_arrays
def agreement(p: Tensor, q: Tensor) -> float:
    """The share of rows on which two predictions have the same top class. Of tied classes the first counts."""
    p, q = _paired(p, q)
    return float((p.argmax(1) == q.argmax(1)).double().mean())


@on_arrays
def total_variation(p: Tensor, q: Tensor) -> float:
    """Half the L1 distance between two predictions, averaged over rows: 0 if they are equal, and 1 if disjoint."""
    p, q = _paired(p, q)
    return float((p - q).abs().sum(1).mean() / 2)


class Reliability(NamedTuple):
    """For each bin: its number of rows, their mean confidence and their accuracy (NaN if it is empty)."""

    counts: Tensor
    confidence: Tensor
    accuracy: Tensor


@on_arrays
def reliability(probs: Tensor, y: Tensor, bins: int = 15) -> Reliability:
    """Eq. 17 of Pomponi et al.: bin m of M holds the confidences in ((m - 1) / M, m / M]."""
    checks.count("bins", bins)
    probs, y = _checked(probs, y)
    confidence, predicted = probs.max(1)
    edges = (torch.arange(1, bins, dtype=torch.float64) / bins).to(probs.dtype)
    index = torch.bucketize(confidence, edges)
    counts = index.bincount(minlength=bins)
    means = (index.bincount(values.double(), minlength=bins) / counts for values in (confidence, predicted == y))
    return Reliability(counts, *means)


@on_arrays
def ece(probs: Tensor, y: Tensor, bins: int = 15) -> float:
    """Expected calibration error (Eq. 18): the gap between accuracy and confidence, weighted over bins."""
    counts, confidence, right = reliability(probs, y, bins)
    return float((counts * (right - confidence).abs()).nansum() / counts.sum())


def as_scores(scores: Tensor, name: str = "scores") -> Tensor:
    """One float64 uncertainty per row, on the CPU. Infinities are allowed, since `log_bcu` gives them."""
    scores = tensor(scores, torch.float64).detach().cpu().double()
    checks.shape(name, scores, "rows")
    if scores.isnan().any():
        raise ValueError(f"{name} must not contain NaN")
    return scores


def auroc(negatives: Tensor, positives: Tensor) -> float:
    """The chance that a row of `positives` scores above a row of `negatives`. A tie counts as half."""
    negatives, positives = as_scores(negatives, "negatives").sort().values, as_scores(positives, "positives")
    below, up_to = (torch.searchsorted(negatives, positives.contiguous(), right=side) for side in (False, True))
    return float((below + up_to).double().mean() / (2 * len(negatives)))


class RiskCoverage(NamedTuple):
    """For each distinct threshold, rising: the share of rows at or under it, and the error among those."""

    thresholds: Tensor
    coverage: Tensor
    risk: Tensor

    @property
    def area(self) -> float:
        """The risk averaged over coverage (AURC); lower is better."""
        return float(self.risk @ self.coverage.diff(prepend=self.coverage.new_zeros(1)))


def risk_coverage(scores: Tensor, correct: Tensor) -> RiskCoverage:
    """What accepting the least uncertain rows gives. Tied rows are accepted together."""
    scores, correct = as_scores(scores), as_scores(correct, "correct")
    if correct.shape != scores.shape or not ((correct == 0) | (correct == 1)).all():
        raise ValueError(f"correct must hold True or False for each of the {len(scores)} scores")
    scores, order = scores.sort()
    thresholds, ties = scores.unique_consecutive(return_counts=True)
    accepted = ties.cumsum(0)
    errors = (1 - correct[order]).cumsum(0)[accepted - 1]
    return RiskCoverage(thresholds, accepted.double() / len(scores), errors / accepted)


@on_arrays
def predictive_nll(outputs: Tensor, y: Tensor, likelihood: likelihoods.LikelihoodLike = "categorical") -> float:
    """Mean -log of the likelihood averaged over draws, from raw outputs (samples, rows, ...)."""
    return likelihoods.Likelihood.scores(likelihoods.resolve(likelihood), outputs, y)["nll"]


def _regression(outputs: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Each draw's residuals and noise sd, both (samples, rows, targets)."""
    checks.shape("outputs", outputs, "samples", "rows", "mean and log sd")
    checks.finite("outputs", outputs)
    checks.finite("the targets", y)
    likelihoods.gaussian(outputs[0], y.to(outputs.device))  # checks the shapes
    mean, log_sd = likelihoods.mean_and_log_sd(outputs.detach().cpu().double())
    return y.cpu().reshape(mean.shape[1:]) - mean, log_sd.exp()


@on_arrays
def rmse(outputs: Tensor, y: Tensor) -> float:
    """Root mean squared error of the predictive mean, from a regression's outputs (samples, rows, 2)."""
    return float(_regression(outputs, y)[0].mean(0).square().mean().sqrt())


@on_arrays
def interval_coverage(outputs: Tensor, y: Tensor, level: float = 0.9) -> float:
    """The share of targets inside the central interval of the predictive mixture, noise included."""
    checks.fraction("level", level)
    return float(((quantiles(outputs, y) - 0.5).abs() <= level / 2).double().mean())


@on_arrays
def quantiles(outputs: Tensor, y: Tensor) -> Tensor:
    """The share of the predictive mixture that lies under each target, (rows, targets)."""
    residuals, sd = _regression(outputs, y)
    return torch.special.ndtr(residuals / sd).mean(0)

"""Thresholds on an uncertainty score, fitted on held-out rows. A row is accepted where score <= threshold."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from ._support import checks
from .metrics import as_scores, risk_coverage

MAX_THRESHOLDS = 50


def quartile_threshold(scores: Tensor, gamma: float = 1.5) -> float:
    """Eq. 15 of Pomponi et al., Q3 + gamma (Q3 - Q1), from the scores of the correctly classified rows."""
    scores = as_scores(scores)
    checks.finite("scores", scores)
    checks.positive("gamma", gamma, or_zero=True)
    q1, q3 = scores.quantile(scores.new_tensor([0.25, 0.75])).tolist()
    return q3 + gamma * (q3 - q1)


def coverage_threshold(scores: Tensor, coverage: float) -> float:
    """The lowest threshold that accepts at least the share `coverage` of these rows."""
    if not 0 < coverage <= 1:
        raise ValueError(f"coverage must be in (0, 1], got {coverage}")
    scores = as_scores(scores)
    return float(scores.kthvalue(max(1, math.ceil(coverage * len(scores) - 1e-9))).values)


def rows_needed(max_error: float, confidence: float = 0.95, *, thresholds: int = 1) -> int:
    """The fewest accepted rows, all of them right, from which `risk_threshold` can give its guarantee."""
    checks.fraction("max_error", max_error)
    checks.fraction("confidence", confidence)
    return math.ceil(math.log((1 - confidence) / thresholds) / math.log1p(-max_error)) + 1


def risk_threshold(scores: Tensor, correct: Tensor, max_error: float = 0.02, confidence: float = 0.95) -> float:
    """A threshold under which, with probability `confidence`, the true error is at most `max_error`.

    The guarantee assumes that these rows and future ones are independent draws from one distribution, and
    that these played no part in training the model or fitting its temperature.

    The candidates are the scores at up to 50 ranks, fixed by the number of rows alone. Each gets an exact
    binomial (Clopper-Pearson) bound on its error at level (1 - confidence) / candidates, so that all the
    bounds hold together, and the highest that passes is returned. The row that sets a threshold is no random
    draw from below it, so it is not counted as a success. Raises `ValueError` if none passes.
    """
    from scipy.special import betaincinv

    curve, rows, least = risk_coverage(scores, correct), len(scores), rows_needed(max_error, confidence)
    if rows < least:
        raise ValueError(
            f"too few calibration rows: an error of at most {max_error:g} with confidence {confidence:g} needs "
            f"at least {least} rows even if all are right, got {rows}"
        )
    tries = min(MAX_THRESHOLDS, 2 * (rows // least) - 1)
    first = min(rows, rows_needed(max_error, confidence, thresholds=tries))
    ranks = torch.linspace(rows, first, tries, dtype=torch.float64).round()
    index = torch.searchsorted((curve.coverage * rows).round(), ranks)
    accepted = (curve.coverage[index] * rows).round()
    errors = (curve.risk[index] * accepted).round()
    successes = accepted - errors - 1
    upper = betaincinv((errors + 1).numpy(), successes.clamp(min=1).numpy(), 1 - (1 - confidence) / tries)
    bounds = torch.from_numpy(upper).where(successes > 0, 1.0)
    if not (bounds <= max_error).any():
        raise ValueError(
            f"no threshold can guarantee an error of at most {max_error:g} with confidence {confidence:g}: the "
            f"lowest bound that these {rows} rows support is {bounds.min():.3g}. Allow more error, or bring "
            "more calibration rows or a better model"
        )
    return float(curve.thresholds[index][bounds <= max_error].max())


def _untied(scores: Tensor, threshold: float, share: float) -> float:
    """`threshold`, unless so many rows tie at it that it accepts far more than that `share`."""
    if (accepted := int((as_scores(scores) <= threshold).sum())) > (share + 0.1) * len(scores) + 2:
        raise ValueError(
            f"the measure cannot rank these rows: so many have the same score that {accepted / len(scores):.0%} would "
            "be accepted. A plain network's mutual information is always 0: use measure='predictive_entropy'"
        )
    return threshold


@dataclass(frozen=True)
class Rule(ABC):
    """How a `Predictor` chooses its threshold."""

    @abstractmethod
    def fit(self, scores: Tensor, correct: Tensor) -> float:
        """The threshold, given each held-out row's uncertainty and whether its prediction was right."""


@dataclass(frozen=True)
class Quartile(Rule):
    """Eq. 15: see `quartile_threshold`."""

    gamma: float = 1.5

    def fit(self, scores: Tensor, correct: Tensor) -> float:
        if not correct.any():
            raise ValueError("the quartile rule needs correctly classified rows, and there are none")
        if len(scores) > 2 and scores.amin() == scores.amax():
            _untied(scores, math.inf, 0)
        return quartile_threshold(scores[correct], self.gamma)


@dataclass(frozen=True)
class Coverage(Rule):
    """Answer about this share of the rows: see `coverage_threshold`."""

    coverage: float = 0.9

    def fit(self, scores: Tensor, correct: Tensor) -> float:
        return _untied(scores, coverage_threshold(scores, self.coverage), self.coverage)


@dataclass(frozen=True)
class Risk(Rule):
    """Bound the error among the accepted rows: see `risk_threshold`."""

    max_error: float = 0.02
    confidence: float = 0.95

    def __post_init__(self) -> None:
        rows_needed(self.max_error, self.confidence)  # checks both

    def fit(self, scores: Tensor, correct: Tensor) -> float:
        return risk_threshold(scores, correct, self.max_error, self.confidence)


@dataclass(frozen=True)
class Threshold(Rule):
    """A threshold that is already known."""

    value: float

    def __post_init__(self) -> None:
        if math.isnan(self.value):
            raise ValueError("the threshold must not be NaN")

    def fit(self, scores: Tensor, correct: Tensor) -> float:
        return self.value


RULES = {rule.__name__: rule for rule in (Quartile, Coverage, Risk, Threshold)}

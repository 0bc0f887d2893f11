"""What is measured of a trained classifier before it is discarded. Accuracy and ECE are in percent."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .. import attacks, metrics, rejection
from .._support.randomness import derive
from ..calibration import fit_temperature
from ..datasets import ImageData, Split
from ..ensembles import Ensemble, NetworkSource, stored_bytes
from ..harness.protocol import Outcome, Settings
from ..likelihoods import probabilities
from ..noise import sources
from ..posteriors import GaussianPosterior
from ..prediction import predict, summarize
from ..uncertainty import Summary

MEASURES = ("bcu", "expected_entropy", "predictive_entropy")
GAMMAS = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 5.0, 10.0, 30.0, 100.0)
COVERAGES = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1.0)
LEVELS = torch.linspace(0, 1, 51, dtype=torch.float64)


def score(test: Summary, y: Tensor, unseen: Summary | None = None) -> Outcome:
    """Accuracy, calibration and entropy on the test rows, and entropy (in nats and bits) on unseen ones."""
    found = {
        "accuracy": 100 * metrics.accuracy(test.probs, y),
        "nll": metrics.nll(test.probs, y),
        "brier": metrics.brier(test.probs, y),
        "ece": 100 * metrics.ece(test.probs, y),
        "entropy": float(test.predictive_entropy.mean()),
        "mutual_information": float(test.mutual_information.mean()),
    }
    curves: dict[str, Any] = {"reliability": metrics.reliability(test.probs, y)._asdict()}
    if unseen is not None:
        entropy = unseen.predictive_entropy
        found["ood_entropy"] = float(entropy.mean())
        found["ood_entropy_bits"] = found["ood_entropy"] / math.log(2)
        found["ood_mutual_information"] = float(unseen.mutual_information.mean())
        found["ood_auroc"] = metrics.auroc(test.predictive_entropy, entropy)
        curves["entropy_cdf"] = {
            "level": LEVELS,
            "test": test.predictive_entropy.quantile(LEVELS),
            "unseen": entropy.quantile(LEVELS),
        }
    return Outcome(found, curves)


def is_plain(model: nn.Module) -> bool:
    return not sources(model) and not isinstance(model, NetworkSource)


def draws(model: nn.Module, s: Settings, most: int) -> int:
    """How many draws to score. A plug-in's own layers may be noisy, so only the book's networks count as plain."""
    return len(model) if isinstance(model, Ensemble) else 1 if is_plain(model) and not s.plugin else most


def evaluate(model: nn.Module, data: ImageData, samples: int | None, seed: int, *, rescale: bool = True) -> Outcome:
    """`score`, the model's size, and with `rescale` its ECE and NLL at a temperature fitted on validation rows."""
    seed = derive(seed, "test")
    test = summarize(model, data.test.x, samples, seed=seed)
    outcome = score(
        test, data.test.y, None if data.unseen is None else summarize(model, data.unseen, samples, seed=seed)
    )
    outcome.metrics["stored_bytes"] = stored_bytes(model)
    if rescale:
        outputs = predict(model, data.validation.x, samples, seed=seed)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "no row is misclassified")  # then the recorded temperature is 1
            temperature = fit_temperature(outputs, data.validation.y, cautious=False)
        scaled = summarize(model, data.test.x, samples, seed=seed, temperature=temperature).probs
        outcome.metrics.update(
            validation_accuracy=100 * metrics.accuracy(probabilities(outputs).mean(0), data.validation.y),
            fitted_temperature=temperature,
            ece_scaled=100 * metrics.ece(scaled, data.test.y),
            nll_scaled=metrics.nll(scaled, data.test.y),
        )
        outcome.curves["reliability_scaled"] = metrics.reliability(scaled, data.test.y)._asdict()
    if (sigma := sigmas(model)) is not None:
        outcome.metrics["median_sigma"] = float(sigma.median())
    return outcome


def sigmas(model: nn.Module) -> Tensor | None:
    """Every weight's posterior standard deviation in one vector, or None if the model has none."""
    found = [q.sigma.detach().flatten().cpu() for q in sources(model) if isinstance(q, GaussianPosterior)]
    return torch.cat(found) if found else None


def rejection_curves(summary: Summary, y: Tensor, reference: Summary, reference_y: Tensor) -> dict[str, Any]:
    """For each measure of uncertainty: Eq. 15's rule, fitted on `reference`, and rejection at fixed coverage."""
    correct, reference_correct = summary.probs.argmax(1) == y, reference.probs.argmax(1) == reference_y
    curves: dict[str, Any] = {"accuracy": 100 * correct.double().mean(), "gamma": GAMMAS, "coverage": COVERAGES}
    for measure in MEASURES:
        scores, known = getattr(summary, measure), getattr(reference, measure)[reference_correct]
        by_rule = [scores <= rejection.quartile_threshold(known, gamma) for gamma in GAMMAS]
        by_share = [scores <= rejection.coverage_threshold(scores, share) for share in COVERAGES]
        mixed = correct.any() and not correct.all()
        curves[measure] = {
            "discarded": [100 * (~kept).double().mean() for kept in by_rule],
            "accuracy": [100 * correct[kept].double().mean() for kept in by_rule],
            "accuracy_at_coverage": [100 * correct[kept].double().mean() for kept in by_share],
            "error_auroc": metrics.auroc(scores[correct], scores[~correct]) if mixed else math.nan,
        }
    return curves


def add_rejection(
    outcome: Outcome,
    model: nn.Module,
    data: ImageData,
    epsilons: Sequence[float],
    noise_sds: Sequence[float],
    samples: int | None,
    seed: int,
) -> None:
    """Figs. 4-5 of Pomponi et al. on clean, attacked and noisy test rows. The attack sees one other draw."""
    (x, y), test_seed = data.test, derive(seed, "test")
    reference = summarize(model, data.validation.x, samples, seed=test_seed)
    if not (reference.probs.argmax(1) == data.validation.y).any():
        return  # Eq. 15 is fitted on correctly classified rows
    signs = attacks.input_gradient(model, x, y, samples=1, seed=derive(seed, "attack")).sign()
    inputs = {"clean": x}
    inputs |= {f"fgsm_{epsilon:g}": attacks.perturb(x, signs, epsilon) for epsilon in epsilons}
    inputs |= {f"noise_{sd:g}": attacks.add_noise(x, sd, seed=derive(seed, "noise")) for sd in noise_sds}
    outcome.curves["rejection"] = {}
    for name, images in inputs.items():
        curves = rejection_curves(summarize(model, images, samples, seed=test_seed), y, reference, data.validation.y)
        outcome.curves["rejection"][name] = curves
        if name != "clean":
            outcome.metrics[f"accuracy_{name}"] = float(curves["accuracy"])
        outcome.metrics.update({f"error_auroc_{m}_{name}": curves[m]["error_auroc"] for m in MEASURES})


def add_attacks(
    outcome: Outcome, model: nn.Module, rows: Split, epsilons: Sequence[float], samples: int | None, seed: int
) -> None:
    """Fig. 2 of Shen et al., by FGSM on the NLL and on the logit margin, each averaged over the draws.

    A variational model is attacked through other draws than it is then tested with; a bank has no others.
    """
    x, y = rows
    if isinstance(model, Ensemble):
        model.last_of_each = True  # the attack and the test must meet the same members
    curves: dict[str, Any] = {"epsilon": epsilons}
    for loss, name in (("nll", "fgsm"), ("margin", "margin")):
        gradient = attacks.input_gradient(model, x, y, loss=loss, samples=samples, seed=derive(seed, "attack"))
        attacked = torch.cat([attacks.perturb(x, gradient.sign(), epsilon) for epsilon in epsilons])
        summary = summarize(model, attacked, samples, seed=derive(seed, "test"))
        accuracy = [100 * metrics.accuracy(probs, y) for probs in summary.probs.split(len(y))]
        curves[name] = {"accuracy": accuracy, "entropy": summary.predictive_entropy.view(-1, len(y)).mean(1)}
        outcome.metrics[f"accuracy_{name}_{epsilons[-1]:g}"] = accuracy[-1]
        zero = gradient.flatten(1) == 0
        outcome.metrics[f"zero_gradient_percent_{name}"] = 100 * float(zero.all(1).double().mean())
        outcome.metrics[f"zero_gradient_entries_percent_{name}"] = 100 * float(zero.double().mean())
    outcome.curves["attacks"] = curves

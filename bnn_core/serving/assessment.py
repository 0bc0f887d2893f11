"""One call that compares models on held-out data: a table, and the standard plots."""

import copy
import html
import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from .. import metrics, uncertainty
from .._support import batches, checks, inputs, intake
from ..likelihoods import Classification, Gaussian, Items, LikelihoodLike, categorical, resolve
from ..prediction import blocks, draw_seeds, predict
from ..uncertainty import Summary
from .predictor import Predictor
from .regressor import Intervals, Regressor, wreckage

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

COLLAPSED = 0.01  # the draws' share of the predictive entropy or variance under which they count as agreeing
LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
PERCENT = ("accuracy", "ece", "accepted", "accepted_error", "coverage", "interval_coverage")
HEADINGS = {
    "nll": "NLL",
    "ece": "ECE",
    "rmse": "RMSE",
    "error_auroc": "AUROC, errors",
    "unseen_auroc": "AUROC, unseen",
    "accepted_error": "error if accepted",
    "coverage": "90% interval covers",
    "interval_coverage": "its own interval covers",
    "interval_width": "its mean width",
}
# Beside the predictive entropy (or model variance), the measures that get an AUROC, and their names in the table.
OTHER_MEASURES = {
    "confidence": "confidence",
    "expected_entropy": "expected entropy",
    "mutual_information": "mutual information",
    "log_bcu": "BCU",
    "noise_sd": "noise sd",
    "total_sd": "total sd",
}
HEADINGS |= {
    f"{task}_auroc_{measure}": f"{HEADINGS[f'{task}_auroc']}, by {name}"
    for task in ("error", "unseen")
    for measure, name in OTHER_MEASURES.items()
}


class CollapsedPosteriorWarning(UserWarning):
    """The draws of a posterior all but agree, so it behaves like one plain network."""


@dataclass
class Assessment:
    """`scores[model][metric]` holds the numbers, with shares as fractions. Print it for a table.

    `first | second` has the models of both.
    """

    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    curves: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def table(self) -> "pd.DataFrame":
        """One row per model."""
        import pandas as pd

        return pd.DataFrame.from_dict(self.scores, orient="index")

    def __or__(self, other: "Assessment") -> "Assessment":
        if twice := self.scores.keys() & other.scores.keys():
            raise ValueError(f"both assessments have a model named {sorted(twice)}; name them, as in {{'ours': model}}")
        return Assessment(self.scores | other.scores, self.curves | other.curves)

    def plot(self) -> "Figure":
        """Classifiers: reliability, risk against coverage, and entropy. Regressions: interval coverage and fit."""
        from .plots import standard_plots

        if not all(self.curves.values()):
            raise ValueError("there are standard plots only for the categorical, Bernoulli and Gaussian likelihoods")
        return standard_plots(self.curves)

    def _lines(self) -> list[list[str]]:
        """One line per metric and a column per model, which stays narrow."""

        def text(metric: str, value: float) -> str:
            return "-" if math.isnan(value) else f"{value:.1%}" if metric in PERCENT else f"{value:.3g}"

        names = dict.fromkeys(metric for scores in self.scores.values() for metric in scores)
        return [["", *self.scores]] + [
            [HEADINGS.get(m, m.replace("_", " ")), *(text(m, s.get(m, math.nan)) for s in self.scores.values())]
            for m in names
        ]

    def __repr__(self) -> str:
        lines = self._lines()
        first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
        return "\n".join(
            line[0].ljust(first) + "".join(map(str.rjust, line[1:], (w + 2 for w in widths))) for line in lines
        )

    def _repr_html_(self) -> str:
        def row(cells: list[str], tag: str) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        header, *body = self._lines()
        rows = "".join(row(line, "td") for line in body)
        return f'<table class="dataframe"><thead>{row(header, "th")}</thead><tbody>{rows}</tbody></table>'


Served = nn.Module | Predictor | Regressor
Judged = tuple[dict[str, float], dict[str, Any], float]  # scores, curves, the draws' share of the uncertainty


def assess(
    models: Served | Mapping[str, Served],
    data: Any,
    *,
    unseen: Any = None,
    likelihood: LikelihoodLike | None = None,
    samples: int | None = None,
    batch_size: int = 512,
    seed: int = 0,
) -> Assessment:
    """Score one model, or several by name, on `(x, y)` or a DataLoader. Warns of a collapsed posterior.

    `unseen` holds inputs unlike the training data. An AUROC says how well a measure of uncertainty tells errors from
    right answers, or unseen rows from these. "error_auroc" and "unseen_auroc" are those of the predictive entropy
    (for a regression, the model variance), and each other measure has its own, such as "unseen_auroc_log_bcu".

    The `likelihood` is as for `NLL`. Use "bernoulli" or a `Categorical` for several labels to a row,
    which are then scored one by one. Class weights count in the NLL alone. Any other likelihood gives its own
    `scores`, and no plots. A `Predictor` or `Regressor` brings its own draws, likelihood and calibration.
    """
    named, result = _named(models), Assessment()
    labelled, others = _again(data, batch_size), _again(unseen, batch_size)
    for name, given in named.items():
        model = given.model if isinstance(given, Predictor | Regressor) else given
        own = (given.samples, given.seed) if isinstance(given, Predictor | Regressor) else (samples, seed)
        draw_seeds(model, *own)  # checks all three
        strange = None if unseen is None else intake.inputs_of(others(), batch_size, model=model)
        chosen = resolve("gaussian" if isinstance(given, Regressor) else likelihood, model)
        if isinstance(chosen, Classification):
            predictor = copy.copy(given) if isinstance(given, Predictor) else Predictor(model, *own)
            predictor.likelihood = predictor.likelihood if chosen is categorical else chosen
            judged = _classifier(predictor, *predictor.labelled(labelled(), batch_size)[:2], strange)
        else:
            x, y = intake.pairs(labelled(), batch_size, model=model)
            if isinstance(chosen, Gaussian):
                judged = _regression(name, model, draw_seeds(model, *own), chosen, x, y, strange)
            else:
                judged = chosen.scores(predict(model, x, own[0], seed=own[1]).cpu(), torch.cat(y).cpu()), {}, math.nan
            if isinstance(given, Regressor) and isinstance(answer := given.predict(x), Intervals):
                judged[0].update(_intervals(answer, torch.cat(y).cpu()))
        result.scores[name], result.curves[name], disagreement = judged
        if disagreement < COLLAPSED and len(draw_seeds(model, None, 0)) > 1:
            warnings.warn(
                f"the posterior of {name!r} has collapsed: its draws agree, and their spread is {disagreement:.2%} of "
                "its uncertainty. Try a larger init_sigma or step size, a stronger penalty, or longer training",
                CollapsedPosteriorWarning,
                stacklevel=2,
            )
    return result


def assess_probabilities(probs: Any, y: Any, *, unseen: Any = None) -> Assessment:
    """`assess` for any library's probabilities: (rows, classes), or (samples, rows, classes), against labels (rows,).

    For several models, give `probs` as a mapping by name. `unseen` holds, in the same form, their probabilities on
    inputs unlike the training data.
    """

    def summary(values: Any) -> Summary:
        values, found = inputs.tensor(values, torch.float64).detach().cpu(), Summary()
        for draw in values[None] if values.ndim < 3 else values:
            checks.probabilities(draw, "rows", "classes")
            found.update(draw / draw.sum(1, keepdim=True, dtype=torch.float64) if draw.itemsize < 4 else draw)
        checks.count("the number of draws", found.samples)
        return found

    named, others, result = _named(probs), None if unseen is None else _named(unseen), Assessment()
    if others is not None and others.keys() != named.keys():
        raise ValueError(f"unseen must have the names of probs, {list(named)}, but has {list(others)}")
    for name, values in named.items():
        found = summary(values)
        tally = _Tally([(found, categorical.items(inputs.targets(y).cpu(), found.probs))])
        strange = None if others is None else _measures([summary(others[name])])
        result.scores[name], result.curves[name], _ = tally.judged(strange)
    return result


def _named(models: Any) -> dict[str, Any]:
    named = {str(name): model for name, model in models.items()} if isinstance(models, Mapping) else {"model": models}
    checks.count("the number of models", len(named))
    return named


def _again(data: Any, batch_size: int) -> Callable[[], Any]:
    """A function that gives `data` to each model alike: a loader is read once."""
    if data is None or isinstance(data, batches.Batched) or intake.in_memory(data):
        return lambda: data
    return list(intake.loader(data, batch_size)).__iter__


def _measures(summaries: Iterable[Summary]) -> dict[str, Tensor]:
    """Each measure of uncertainty, for each row."""
    names = ("predictive_entropy", "expected_entropy", "mutual_information", "log_bcu")
    parts = [{"confidence": -s.probs.amax(1)} | {name: getattr(s, name) for name in names} for s in summaries]
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def _aurocs(task: str, low: dict[str, Tensor], high: dict[str, Tensor], main: str) -> dict[str, float]:
    def auroc(name: str) -> float:
        return metrics.auroc(low[name], high[name]) if len(low[name]) and len(high[name]) else math.nan

    return {f"{task}_auroc": auroc(main)} | {f"{task}_auroc_{name}": auroc(name) for name in low if name != main}


class _Tally:
    """A few numbers for each label that counts, taken from the summaries of a few batches at a time."""

    def __init__(self, parts: Iterable[tuple[Summary, Items]]) -> None:
        measures, columns = [], []
        for summary, (labels, weights, where) in parts:
            measures.append({name: values[where.flatten()] for name, values in _measures([summary]).items()})
            probs = summary.probs[where.flatten()]
            columns.append((probs.argmax(1) == labels, probs.gather(1, labels[:, None])[:, 0], weights.double()))
        self.right, self.p_true, self.weights = map(torch.cat, zip(*columns, strict=True))
        self.measures = {name: torch.cat([part[name] for part in measures]) for name in measures[0]}
        if not len(self.right):
            raise ValueError("there is nothing to assess: every label is ignored")

    def judged(self, unseen: dict[str, Tensor] | None) -> Judged:
        right, entropy, confidence = self.right, self.measures["predictive_entropy"], -self.measures["confidence"]
        log_p = self.p_true.clamp(min=torch.finfo(torch.float64).tiny).log()
        counts, stated, accuracy = _reliability(confidence, right, 15)
        scores = {
            "accuracy": float(right.double().mean()),
            "nll": float(-(self.weights * log_p).sum() / self.weights.sum()),
            "ece": float((counts * (accuracy - stated).abs()).nansum() / counts.sum()),
        }
        sides = ({name: values[side] for name, values in self.measures.items()} for side in (right, ~right))
        scores |= _aurocs("error", next(sides), next(sides), "predictive_entropy")
        curves = {
            "reliability": _reliability(confidence, right, 10),
            "risk": metrics.risk_coverage(entropy, right),
            "entropy": entropy,
        }
        if unseen is not None:
            scores |= _aurocs("unseen", self.measures, unseen, "predictive_entropy")
            curves["unseen"] = unseen["predictive_entropy"]
        scores["mutual_information"] = float(self.measures["mutual_information"].mean())
        return scores, curves, scores["mutual_information"] / (float(entropy.mean()) or 1)


def _reliability(confidence: Tensor, right: Tensor, bins: int) -> metrics.Reliability:
    """`metrics.reliability`, from all that it needs of the probabilities."""
    index = torch.bucketize(confidence, torch.arange(1, bins, dtype=torch.float64) / bins)
    counts = index.bincount(minlength=bins)
    means = (index.bincount(values.double(), minlength=bins) / counts for values in (confidence, right))
    return metrics.Reliability(counts, *means)


def _classifier(predictor: Predictor, x: batches.Batched, y: list[Tensor], unseen: Any) -> Judged:
    tally = _Tally(
        (summary, predictor.likelihood.items(torch.cat(y[some]), summary.probs.view(*shape, -1)))
        for some, summary, shape in predictor.summaries(x)
    )
    scores, curves, disagreement = tally.judged(unseen and _measures(s for _, s, _ in predictor.summaries(unseen)))
    if predictor.threshold is not None:
        bcu = {"bcu": tally.measures["log_bcu"].exp()}
        accepted = (tally.measures | bcu)[predictor.measure] <= predictor.threshold
        scores["accepted"] = float(accepted.double().mean())
        scores["accepted_error"] = float((~tally.right[accepted]).double().mean())
    return scores, curves, disagreement


def _regression(
    name: str, model: nn.Module, seeds: list[int], likelihood: Gaussian, x: Any, y: list[Tensor], unseen: Any
) -> Judged:
    moments, sums, inside, targets = (
        [],
        defaultdict[str, float](float),
        torch.zeros(len(LEVELS), dtype=torch.long),
        torch.cat(y).cpu(),
    )
    for block in blocks(model, x, seeds):
        outputs, some = torch.cat(list(block.draws)).cpu(), torch.cat(y[block.batches]).cpu()
        distance = (metrics.quantiles(outputs, some) - 0.5).abs()
        inside += torch.stack([(distance <= level / 2).sum() for level in LEVELS])
        for metric, value in likelihood.scores(outputs, some).items():
            sums[metric] += (value * value if metric == "rmse" else value) * len(some) / len(targets)
        moments.append(uncertainty.gaussian(outputs.double()))
    mean, noise_var, model_var = (torch.cat(parts).reshape(len(targets), -1) for parts in zip(*moments, strict=True))
    coverage = dict(zip(LEVELS, (inside.double() / targets.numel()).tolist(), strict=True))
    scores = dict(sums) | {
        "rmse": math.sqrt(sums["rmse"]),
        "coverage": coverage[0.9],
        "noise_sd": float(noise_var.mean().sqrt()),
        "model_sd": float(model_var.mean().sqrt()),
    }
    if unseen is not None:
        others = [uncertainty.gaussian(torch.cat(list(b.draws)).cpu().double()) for b in blocks(model, unseen, seeds)]
        scores |= _aurocs("unseen", _variances(moments), _variances(others), "model_sd")
    curves = {"coverage": coverage, "mean": mean.flatten(), "target": targets.flatten()}
    if fault := wreckage(targets.reshape(mean.shape), mean, noise_var + model_var):
        warnings.warn(f"{name!r} is no fit: {fault}", stacklevel=3)
    return scores, curves, math.nan if fault else float(model_var.mean() / (model_var + noise_var).mean())


def _variances(moments: list[tuple[Tensor, Tensor, Tensor]]) -> dict[str, Tensor]:
    """Summed over the targets. They rank rows as the sds do."""
    noise, model = (torch.cat([part[k].reshape(len(part[k]), -1).sum(1) for part in moments]) for k in (1, 2))
    return {"model_sd": model, "noise_sd": noise, "total_sd": model + noise}


def _intervals(answer: Intervals, y: Tensor) -> dict[str, float]:
    lower, upper, y = answer.lower, answer.upper, y.reshape(answer.lower.shape)
    inside = (lower <= y) & (y <= upper)
    return {"interval_coverage": float(inside.double().mean()), "interval_width": float((upper - lower).mean())}

"""The record of `benchmarks.pretrained` as Markdown, which chapter 11 shows."""

from typing import Any

import numpy as np
from scipy import stats

from bnn_core.evidence.report import markdown_table

Runs = list[dict[str, dict[str, float]]]  # for each seed, each method's scores

METHODS = {
    "plain": "plain network",
    "temperature": "temperature",
    "ours, default": "our Laplace, 100 draws",
    "ours": "our Laplace, 300 draws",
    "ours, calibrated": "the same, with a temperature",
    "laplace-torch": "laplace-torch",
    "laplace-torch, draws": "laplace-torch, 300 draws",
}
PAIRS = (("ours, default", "laplace-torch"), ("ours", "laplace-torch"), ("ours", "laplace-torch, draws"))
TASKS = {"error": "errors", "other classes": "other classes", "SVHN": "SVHN"}
MEASURES = {
    "": "entropy",
    "_confidence": "confidence",
    "_expected_entropy": "expected entropy",
    "_mutual_information": "mutual information",
    "_log_bcu": "BCU",
}
HEADLINE = {"nll": "NLL (nats)"} | {f"{task}_auroc": f"AUROC, {name}" for task, name in TASKS.items()}
PERCENT = {
    "accuracy": "accuracy (%)",
    "ece": "ECE (%)",
    "test_answered": "test images answered (%)",
    "answered_error": "error among them (%)",
    "other classes_answered": "other classes answered (%)",
    "SVHN_answered": "SVHN answered (%)",
}
EVERY = PERCENT | {
    f"{task}_auroc{measure}": f"AUROC, {name}, by {by}"
    for task, name in TASKS.items()
    for measure, by in MEASURES.items()
}


def _cell(runs: Runs, method: str, metric: str) -> str:
    if metric not in runs[0][method]:
        return ""
    scale, digits = (100, 1) if metric in PERCENT else (1, 3)
    values = scale * np.array([run[method][metric] for run in runs])
    return f"{values.mean():.{digits}f} ± {values.std(ddof=1):.{digits}f}"


def lead(runs: Runs, metric: str, ours: str, peer: str) -> str:
    """Ours minus the peer's, paired by seed, and the side of zero on which its 95% t interval lies."""
    gaps = np.array([run[ours][metric] - run[peer][metric] for run in runs])
    mean, margin = gaps.mean(), stats.t.ppf(0.975, len(gaps) - 1) * stats.sem(gaps)
    verdict = "undecided" if abs(mean) <= margin else "better" if (mean < 0) == (metric == "nll") else "worse"
    middle, low, high = (f"{round(value, 3) + 0.0:+.3f}" for value in (mean, mean - margin, mean + margin))
    return f"{verdict}: {middle} ({low} to {high})"


def _folded(title: str, *parts: str) -> str:
    return "\n".join([f"<details><summary>{title}</summary>\n", *parts, "</details>\n"])


def _method(record: dict[str, Any]) -> str:
    method, rows = record["method"], record["method"]["rows"]
    version = record["environment"]["libraries"]["laplace-torch"]
    return f"""\
- **Images.** {rows["train"]:,} to train, {rows["validation"]:,} to validate and {rows["test"]:,} to test. \
Unseen: {rows["other classes"]:,} of the other classes and {rows["SVHN"]:,} of SVHN. \
All are enlarged to {method["side"]} pixels a side.
- **Heads.** The body of `{method["model"]}` is frozen, and Adam trains a new last layer: for {method["epochs"]} \
epochs (overfitted), or until the NLL of {method["watched"]} validation images has not fallen for \
{method["patience"]} (stopped early). A seed sets its first weights, its batches, the draws and the split in \
`calibrate`. All seeds share the images.
- **Calibration.** The other validation images set the temperature, and the threshold for an error of at most \
{method["max_error"]:.0%}.
- **Laplace.** Both libraries fit at their defaults, with Kronecker factors. laplace-torch takes the prior of the \
highest marginal likelihood, and ours one that is no wider than the trained weights. \
By default ours averages {method["default_draws"]} draws, and laplace-torch {version} approximates that \
average by a formula (the probit), which leaves no mutual information. The recipe's {method["draws"]} draws were \
chosen on the validation images and on other images of SVHN, after fewer had trailed on its test images.
- **Shared features.** The body runs once for all methods. On {method["checked_rows"]} images, fitting and predicting \
with the whole network changed no probability or feature by more than {max(*record["sharing"].values(), 1e-6):.6f}.
- **To rerun,** install the extras `pretrained` and `bench`, and type `python -m benchmarks.pretrained` in a clone. \
`--data-dir` names a folder of data files.
"""


def render(record: dict[str, Any]) -> str:
    heads: dict[str, Runs] = record["heads"]
    shown = ("plain", "temperature", "ours, default", "ours", "laplace-torch")
    headline = [
        [head, METHODS[method], *(_cell(runs, method, metric) for metric in HEADLINE)]
        for head, runs in heads.items()
        for method in shown
    ]
    leads = [
        [head, METHODS[ours], METHODS[peer], *(lead(runs, metric, ours, peer) for metric in HEADLINE)]
        for head, runs in heads.items()
        for ours, peer in PAIRS
    ]
    every = [
        markdown_table(
            [f"{head} head", *METHODS.values()],
            [
                [name, *(_cell(runs, m, metric) for m in METHODS)]
                for metric, name in ({"nll": HEADLINE["nll"]} | EVERY).items()
            ],
        )
        for head, runs in heads.items()
    ]
    seeds = len(next(iter(heads.values())))
    return "\n".join(
        [
            markdown_table(["head", "method", *HEADLINE.values()], headline),
            f"*CIFAR5. Mean ± standard deviation over {seeds} seeds. Each AUROC ranks the images by entropy.*\n",
            _folded(
                "Our Laplace minus laplace-torch, with 95% intervals over the seeds",
                markdown_table(["head", "ours", "theirs", *HEADLINE.values()], leads),
            ),
            _folded("Every measure of uncertainty, and abstention", *every),
            _folded("Data and settings", _method(record)),
        ]
    )

"""Measures of uncertainty, perturbed images, and what rejecting by a measure achieves."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from torch import Tensor

from ..harness.records import Record
from ..metrics import risk_coverage
from .style import figure

MEASURES: dict[str, dict[str, Any]] = {
    "bcu": {"label": "BCU", "color": "#332288", "linestyle": "-", "marker": "o"},
    "expected_entropy": {"label": "mean of the entropies", "color": "#CC6677", "linestyle": "--", "marker": "s"},
    "predictive_entropy": {"label": "entropy of the mean", "color": "#44AA99", "linestyle": ":", "marker": "^"},
}
Rows = Mapping[str, Sequence[Record]]  # a title, and that row's runs


def curve(runs: Sequence[Record], inputs: str, measure: str, key: str) -> np.ndarray:
    """One of the runs' rejection results, with the seeds along the first axis."""
    return np.array([run.curves["rejection"][inputs][measure][key] for run in runs], dtype=float)


def describe(inputs: str) -> str:
    """A record's name for a set of inputs, such as "fgsm_0.05", in words."""
    kind, _, size = inputs.partition("_")
    return {"fgsm": f"FGSM, ε = {size}", "noise": f"noise, sd {size}"}.get(kind, kind)


def draws_and_mean(cases: Mapping[str, Tensor]) -> Figure:
    """For each case, (draws, classes): the draws as stacked bars, and then their mean."""
    fig, axes = figure(1, len(cases), height=2.5, sharey=True, squeeze=False)
    for ax, (title, probs) in zip(axes[0], cases.items(), strict=True):
        bars = np.vstack([probs.numpy(), probs.mean(0).numpy()])
        places = [*range(len(probs)), len(probs) + 0.5]
        for k, bottom in enumerate((bars.cumsum(1) - bars).T):
            ax.bar(places, bars[:, k], bottom=bottom, label=f"class {k}")
        ax.set_xticks(places, [*map(str, range(1, len(probs) + 1)), "mean"])
        ax.set(title=title, xlabel="draw")
    axes[0, 0].set_ylabel("probability")
    fig.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return fig


def images(inputs: Mapping[str, Tensor], probs: Mapping[str, Tensor], y: Tensor, columns: int = 7) -> Figure:
    """The first images of each set, each under its predicted class and confidence. A cross marks an error."""
    fig, axes = figure(len(inputs), columns, height=1.2, squeeze=False)
    for row, (name, x) in zip(axes, inputs.items(), strict=True):
        for ax, image, p, label in zip(row, x, probs[name], y, strict=False):
            ax.imshow(image.permute(1, 2, 0).squeeze(-1).cpu().numpy(), cmap="gray", vmin=0, vmax=1)
            wrong = bool(p.argmax() != label)
            title = f"{int(p.argmax())}: {float(p.max()):.0%}" + " ✗" * wrong
            ax.set_title(title, color="#B2182B" if wrong else "black", fontsize=9)
            ax.set(xticks=[], yticks=[])
        row[0].set_ylabel(describe(name).replace(", ", "\n"))
    return fig


def thresholds(scores: Mapping[str, Tensor], limits: Mapping[str, Mapping[float, float]]) -> Figure:
    """A histogram of each score, with Eq. 15's threshold for each gamma."""
    fig, axes = figure(1, len(scores), height=2.6, sharey=True, squeeze=False)
    for ax, (name, values) in zip(axes[0], scores.items(), strict=True):
        ax.hist(values.numpy(), 40, color="0.65", linewidth=0, log=True)
        for i, (gamma, limit) in enumerate(limits[name].items()):
            ax.axvline(limit, color="black", linestyle=("-", "--", ":")[i % 3], label=f"γ = {gamma:g}")
        ax.set_xlabel(name)
        ax.locator_params(axis="x", nbins=5)
    axes[0, 0].set_ylabel("images")
    fig.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return fig


def cut(scores: Mapping[str, Tensor], correct: Mapping[str, Tensor], limit: float, label: str) -> Figure:
    """For each set of inputs, the scores of the right and the wrong answers, and what a threshold leaves."""
    fig, axes = figure(1, len(scores), height=2.7, sharex=True, sharey=True, squeeze=False)
    edges = np.linspace(0, max(float(values.max()) for values in scores.values()), 31)
    for ax, (name, values) in zip(axes[0], scores.items(), strict=True):
        right, kept = correct[name], values <= limit
        ax.hist(values[right].numpy(), edges, color="0.7", linewidth=0, log=True, label="right")
        ax.hist(values[~right].numpy(), edges, color="#B2182B", histtype="step", linewidth=1.3, label="wrong")
        ax.axvspan(limit, 2 * edges[-1], facecolor="black", alpha=0.12, linewidth=0, label="rejected")
        wrong = (~right[kept]).double().mean().nan_to_num()
        title = f"{describe(name)}\nkeeps {kept.double().mean():.0%}, of which {wrong:.1%} are wrong"
        ax.set(title=title, xlabel=label, xlim=(0, edges[-1]))
    axes[0, 0].set_ylabel("images")
    fig.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return fig


def errors_kept(scores: Mapping[str, Tensor], correct: Tensor, title: str) -> Figure:
    """The error among the rows kept, against the share kept, for each of `MEASURES` in `scores`."""
    fig, ax = figure(height=3.1)
    ax.axhline(100 * float((~correct).double().mean()), color="0.4", linestyle="-.", label="rejecting at random")
    for measure, values in scores.items():
        found = risk_coverage(values, correct)
        ax.plot(100 * found.coverage, 100 * found.risk, **MEASURES[measure] | {"marker": ""})
    ax.set(title=title, xlabel="share kept (%)", ylabel="errors among those kept (%)", xlim=(30, 100))
    ax.legend(loc="center left")
    return fig


def by_rule(rows: Rows, inputs: Mapping[str, str]) -> Figure:
    """Figs. 4-5 of Pomponi et al.: Eq. 15's rule as gamma grows. `inputs` names each row's set of inputs."""
    fig, axes = figure(len(rows), 3, height=2.4 + 0.7 / len(rows), sharex=True, squeeze=False)
    for (left, middle, right), (title, runs) in zip(axes, rows.items(), strict=True):
        name = inputs[title]
        gammas = runs[0].curves["rejection"][name]["gamma"]
        for measure in MEASURES:
            accuracy = curve(runs, name, measure, "accuracy")
            _band(left, gammas, curve(runs, name, measure, "discarded"), measure)
            _band(middle, gammas, accuracy, measure)
            if measure != "bcu":
                _band(right, gammas, curve(runs, name, "bcu", "accuracy") - accuracy, measure)
        right.axhline(0, color="0.3", linewidth=0.8)
        left.set_ylabel("rejected (%)")
        middle.set(ylabel="accuracy when kept (%)", title=f"{title}; {describe(name)}")
        right.set_ylabel("BCU's lead (points)")
    for ax in axes[-1]:
        ax.set_xscale("symlog", linthresh=1, linscale=0.5)
        ax.set_xticks([0, 1, 10, 100], ["0", "1", "10", "100"])
        ax.set(xlabel="γ", xlim=(0, None))
    fig.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return fig


def by_coverage(rows: Rows, inputs: Mapping[str, Sequence[str]]) -> Figure:
    """Accuracy against the share of rows kept: lines at fixed coverage, and markers where Eq. 15's rule lands."""
    columns = max(map(len, inputs.values()))
    fig, axes = figure(len(rows), columns, height=2.4 + 0.9 / len(rows), sharex=True, squeeze=False)
    for row, (title, runs) in zip(axes, rows.items(), strict=True):
        for ax, name in zip(row, inputs[title], strict=True):
            coverage = 100 * np.array(runs[0].curves["rejection"][name]["coverage"])
            for measure, style in MEASURES.items():
                _band(ax, coverage, curve(runs, name, measure, "accuracy_at_coverage"), measure)
                kept = 100 - curve(runs, name, measure, "discarded").mean(0)
                accuracy = curve(runs, name, measure, "accuracy").mean(0)
                points = {"linestyle": "none", "fillstyle": "none"}
                ax.plot(kept, accuracy, **style | points, markersize=5, markeredgewidth=1)
            ax.set_title(f"{title}\n{describe(name)}")
        row[0].set_ylabel("accuracy when kept (%)")
    for ax in axes[-1]:
        ax.set_xlabel("share kept (%)")
    handles = [Line2D([], [], **style, fillstyle="none", markeredgewidth=1) for style in MEASURES.values()]
    fig.legend(handles=handles, loc="outside lower center", ncols=3)
    return fig


def _band(ax: Axes, x: Any, values: np.ndarray, measure: str) -> None:
    """The mean over seeds, and their range."""
    style = MEASURES[measure]
    ax.plot(x, values.mean(0), **style)[0].set_marker("")
    if len(values) > 1:
        ax.fill_between(x, values.min(0), values.max(0), color=style["color"], alpha=0.15, linewidth=0)

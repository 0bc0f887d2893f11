"""Pictures of priors, of penalties, and of the weights that training leaves."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from ..harness.notation import parse_prior
from ..harness.records import Record
from .style import colour, figure, line

FAMILIES = {"N": "normal", "Laplace": "Laplace", "U": "uniform", "SN": "scale mixture"}
DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))


def witness(x: Tensor, y: Tensor, grid: Tensor, curves: Mapping[str, Tensor]) -> Figure:
    """Two samples of scalars, above their witness functions on `grid`."""
    fig, (top, bottom) = figure(2, height=2.1, sharex=True)
    bins = np.linspace(float(grid[0]), float(grid[-1]), 61)
    top.hist(x.flatten(), bins, density=True, color=colour("mmd-weight"), alpha=0.7, label="weights")
    top.hist(y.flatten(), bins, density=True, color="black", histtype="step", label="draws of the prior")
    top.set(ylabel="density")
    for (name, values), dashes in zip(curves.items(), DASHES, strict=False):
        bottom.plot(grid, values, linestyle=dashes, label=name)
    bottom.set(xlabel="value of a weight", ylabel="witness")
    top.legend()
    bottom.legend()
    return fig


def estimates(found: Mapping[str, Tensor]) -> Figure:
    """Histograms of repeated estimates of a squared MMD whose true value is zero."""
    fig, ax = figure(height=2.6)
    bins = np.histogram_bin_edges(torch.cat(list(found.values())), 40)
    for name, values in found.items():
        ax.hist(values, bins.tolist(), alpha=0.6, label=name)
    ax.axvline(0, color="black", linestyle="--", label="true value")
    ax.set(xlabel="estimate of the squared MMD", ylabel="count")
    ax.legend()
    return fig


def pulls(ratios: Mapping[str, Tensor]) -> Figure:
    """The penalty's gradient over the likelihood's, through the first batches of an epoch."""
    fig, ax = figure()
    for (name, values), marker in zip(ratios.items(), "os^", strict=False):
        ax.semilogy(np.arange(1, len(values[:30]) + 1), values[:30], marker=marker, markersize=4, label=name)
    ax.axhline(0.01, color="black", linestyle=":", label="one hundredth")
    ax.set(xlabel="batch within the epoch", ylabel="penalty's gradient /\nlikelihood's gradient")
    ax.legend(loc="lower left")
    return fig


def accuracies(records: Sequence[Record]) -> Figure:
    """One dot per run, with the standard error that the size of the test set implies."""
    good = [r for r in records if r.status == "ok"]
    labels = list(dict.fromkeys(r.label for r in good))
    fig, ax = figure(height=0.9 + 0.27 * len(labels))
    for label in labels:
        runs = [r for r in good if r.label == label]
        for r, shift in zip(runs, np.linspace(-0.4, 0.4, len(runs) + 2)[1:-1], strict=True):
            a = r.metrics["accuracy"]
            error = np.sqrt(a * (100 - a) / r.data["sizes"]["test"])
            ax.errorbar(a, labels.index(label) + shift, xerr=error, fmt="o", color=colour(r.method))
    ax.set_yticks(range(len(labels)), labels)
    ax.set(xlabel="test accuracy (%), ± one standard error", ylim=(len(labels) - 0.5, -0.5))
    return fig


def priors(names: Sequence[str]) -> Figure:
    """Each prior's density against |w|, on logarithmic axes, with a panel to a family."""
    fig, axes = figure(2, 2, height=2.9, sharex=True, sharey=True)
    w = torch.logspace(-4, 1, 500, dtype=torch.float64)
    for ax, (family, title) in zip(axes.flat, FAMILIES.items(), strict=True):
        for name, dashes in zip((n for n in names if n.startswith(f"{family}(")), DASHES, strict=False):
            ax.loglog(w, parse_prior(name).log_prob(w).exp().clamp(min=1e-9), linestyle=dashes, label=name)
        ax.set(title=title, ylim=(1e-6, 1e3), xlabel="size of a weight, |w|", ylabel="density")
        ax.legend(loc="lower left", fontsize=8, frameon=True, framealpha=0.9, edgecolor="white")
        ax.label_outer()
    return fig


def histograms(records: Sequence[Record], *, titles: Sequence[str] | None = None, columns: int = 2) -> Figure:
    """Fig. 3 of Pomponi et al.: one draw of each layer's weights, with a panel to a run."""
    columns, titles = min(columns, len(records)), titles or [record.label for record in records]
    fig, axes = figure(-(-len(records) // columns), columns, height=2.5, squeeze=False)
    for ax, record, title in zip(axes.flat, records, titles, strict=False):
        for number, (layer, dashes) in enumerate(zip(record.curves["weights"], DASHES * 9, strict=False), 1):
            edges, density = np.array(layer["edges"]), np.array(layer["density"])
            if np.prod(layer["shape"]) < 5000:  # too few weights for so many bins
                edges, density = edges[::3], density.reshape(-1, 3).mean(1)
            ax.plot((edges[1:] + edges[:-1]) / 2, density, linestyle=dashes, label=f"layer {number}")
        ax.set(title=title, xlabel="value of a weight", ylim=(0, None))
    for ax in axes[:, 0]:
        ax.set_ylabel("density")
    for ax in axes.flat[len(records) :]:
        ax.set_visible(False)
    fig.legend(*axes.flat[0].get_legend_handles_labels(), loc="outside upper center", ncols=6)
    return fig


def sigmas(rows: Sequence[Sequence[Record]]) -> Figure:
    """The distribution of sigma over the weights, before and after training: a panel to a row, a line to a seed."""
    columns = min(2, len(rows))
    fig, axes = figure(-(-len(rows) // columns), columns, height=2.4, squeeze=False, sharex=True, sharey=True)
    for ax, runs in zip(axes.flat, rows, strict=False):
        for r in runs:
            curve, inner = r.curves["sigma"], slice(1, -1)
            share = 100 * np.array(curve["level"])[inner]
            ax.semilogx(curve["initial"][inner], share, color="0.75", linewidth=5, label="at the start")
            ax.semilogx(curve["final"][inner], share, color=colour(r.method), label="trained")
        ax.set(title=runs[0].label, xlabel="σ", ylabel="weights below (%)")
        ax.legend(ax.lines[:2], ["at the start", "trained"])
        ax.tick_params(labelbottom=True)  # a panel may have none below it
    for ax in axes.flat[len(rows) :]:
        ax.set_visible(False)
    return fig


def strengths(scales: Sequence[float], gradients: Mapping[str, Sequence[float]]) -> Figure:
    """The length of each method's penalty gradient against the width of a normal prior."""
    fig, ax = figure()
    for method, values in gradients.items():
        ax.loglog(scales, values, marker="o", **line(method))
    ax.set(xlabel="the prior's standard deviation, s", ylabel="length of the penalty's gradient")
    ax.legend()
    return fig


def across_priors(
    panels: Mapping[str, Mapping[str, Mapping[str, Sequence[float] | str]]],
    order: Sequence[str],
    names: Mapping[str, str],
    controls: Mapping[str, float],
) -> Figure:
    """Table 2 of Pomponi et al. as a picture: a line for each prior in `order`, and a mark for each run.

    `panels[title][method][prior]` is the runs' accuracies, or a word on why there are none.
    `controls[title]`, if there is one, is the accuracy with no penalty.
    """
    fig, axes = figure(1, len(panels), height=1.6 + 0.22 * len(order), sharex=True, sharey=True, squeeze=False)
    for ax, (title, methods) in zip(axes.flat, panels.items(), strict=True):
        for (method, cells), marker in zip(methods.items(), "so|^v", strict=False):
            for prior, values in cells.items():
                y, shade = order.index(prior), colour(method)
                if isinstance(values, str):
                    ax.text(3, y, values, color=shade, fontsize=9, va="center")
                else:
                    size = 10 if marker == "|" else 6
                    look: dict[str, Any] = {
                        "color": shade,
                        "markersize": size,
                        "markeredgewidth": 1.5,
                        "label": names[method],
                    }
                    ax.plot(values, [y] * len(values), marker, **look)
        if title in controls:
            ax.axvline(controls[title], **line("no-regulariser") | {"label": names["no-regulariser"]})
        ax.set(title=title, xlabel="test accuracy (%)", xlim=(0, 100), ylim=(len(order) - 0.5, -0.5))
    axes[0, 0].set_yticks(range(len(order)), order)
    entries = {label: mark for ax in axes.flat for mark, label in zip(*ax.get_legend_handles_labels(), strict=True)}
    fig.legend(entries.values(), entries, loc="outside lower center", ncols=4)
    return fig


def landscapes(spread: Tensor, sigma: Tensor, penalties: Mapping[str, Tensor], s: float) -> Figure:
    """Penalties over a grid of the means' spread and sigma. The first is least at the prior, the second on an arc."""
    fig, axes = figure(1, 2, height=3.3, sharey=True)
    for ax, (name, values) in zip(axes, penalties.items(), strict=True):
        shades = ax.contourf(spread, sigma, values.clamp(min=0), 14, cmap="Blues")
        fig.colorbar(shades, ax=ax, ticks=shades.levels[::3])
        ax.set(title=name, xlabel="spread of the means, m")
        ax.grid(False)
    angle = np.linspace(0, np.pi / 2)
    axes[0].plot(0, s, "o", color="#D55E00", markersize=9, clip_on=False)
    axes[1].plot(s * np.cos(angle), s * np.sin(angle), color="#D55E00", linewidth=2.5)
    axes[0].set(ylabel="σ")
    return fig

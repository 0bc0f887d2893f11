"""Regression on tables: each row's interval, and methods side by side."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from .style import colour, figure


def errors(intervals: Mapping[str, tuple[str, Tensor, Tensor, Tensor]], unit: str) -> Figure:
    """A panel for each title: a method, the targets, its means and its intervals' half-widths."""
    fig, axes = figure(1, len(intervals), sharey=True, squeeze=False)
    for ax, (title, (method, y, mean, half)) in zip(axes[0], intervals.items(), strict=True):
        order = half.round(decimals=3).argsort(stable=True)  # equal widths keep their order
        error, reach, rank = (y - mean)[order].numpy(), half[order].numpy(), np.arange(len(y))
        missed = np.abs(error) > reach
        ax.fill_between(rank, -reach, reach, color=colour(method), alpha=0.2, linewidth=0, label="interval")
        ax.plot(rank[~missed], error[~missed], ".", color="0.25", markersize=4, label="inside")
        ax.plot(rank[missed], error[missed], "x", color="#D55E00", markersize=4, label="missed")
        ax.set(title=f"{title}: {1 - missed.mean():.0%} inside", xlabel="test rows, by width of interval")
    axes[0, 0].set_ylabel(f"truth minus prediction ({unit})")
    fig.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return fig


def side_by_side(
    panels: Mapping[str, Mapping[str, tuple[float, float]]],
    published: Mapping[str, Mapping[str, float]],
    names: Mapping[str, str],
    label: str,
) -> Figure:
    """A panel for each table, and a line for each method of `names`: our mean and its half-width, and the published."""
    fig, axes = figure(2, 3, height=3.3, sharey=True)
    for ax, (title, ours) in zip(axes.flat, panels.items(), strict=False):
        for row, method in enumerate(names):
            if method in ours:
                ax.errorbar(ours[method][0], row, xerr=ours[method][1], fmt="o", color="#0072B2", markersize=4)
            if method in published[title]:
                ax.plot(published[title][method], row, "D", color="#D55E00", markerfacecolor="none")
        ax.set(title=title, xlabel=label, yticks=range(len(names)), yticklabels=names.values())
        ax.locator_params(axis="x", nbins=4)
    axes[0, 0].invert_yaxis()
    for ax in axes.flat[len(panels) :]:
        ax.axis("off")
    spare = axes.flat[-1]
    spare.errorbar(
        [], [], xerr=[], fmt="o", color="#0072B2", markersize=4, label="ours, with a 95%\ninterval over splits"
    )
    spare.plot([], [], "D", color="#D55E00", markerfacecolor="none", label="published")
    spare.legend(loc="center")
    return fig

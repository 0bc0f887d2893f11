"""The plots of `bnn.assess`, for any models. They leave the user's matplotlib style as it is."""

from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#000000", "#999933")
STYLE: Any = {"axes.grid": True, "axes.axisbelow": True, "grid.color": "0.92", "legend.frameon": False, "font.size": 9}


def standard_plots(curves: dict[str, dict[str, Any]]) -> Figure:
    colours = dict(zip(curves, cycle(PALETTE), strict=False))
    regression = "coverage" in next(iter(curves.values()))
    with plt.rc_context(STYLE):
        size = (7 if regression else 8.5, 3.2)
        fig, axes = plt.subplots(1, 2 if regression else 3, figsize=size, layout="constrained")
        axes[0].plot([0, 100], [0, 100], color="0.6", linewidth=0.8)
        lines = [(_regression if regression else _classifier)(axes, curves[name], colours[name]) for name in curves]
        names = [name.replace("$", r"\$") for name in curves]
        fig.legend(lines, names, loc="outside lower center", ncols=min(len(names), 4))
    return fig


def _classifier(axes: Any, curves: dict[str, Any], colour: Any) -> Any:
    (counts, confidence, accuracy), risk = curves["reliability"], curves["risk"]
    shown = counts >= min(5, counts.max())  # a bin of a few rows is only noise
    axes[0].plot(100 * confidence[shown], 100 * accuracy[shown], "o-", color=colour, markersize=3)
    axes[0].set(xlabel="confidence (%)", ylabel="accuracy (%)", title="Reliability")
    (line,) = axes[1].plot(100 * risk.coverage, 100 * risk.risk, color=colour)
    axes[1].set(xlabel="rows accepted (%)", ylabel="error among them (%)", title="Abstaining")
    axes[2].ecdf(curves["entropy"].numpy(), color=colour)
    if "unseen" in curves:
        axes[2].ecdf(curves["unseen"].numpy(), color=colour, linestyle="--")
    title = "Entropy (dashed: unseen)" if "unseen" in curves else "Entropy"
    axes[2].set(xlabel="predictive entropy (nats)", ylabel="share of rows below", title=title)
    return line


def _regression(axes: Any, curves: dict[str, Any], colour: Any) -> Any:
    levels, covered = zip(*((100 * level, 100 * share) for level, share in curves["coverage"].items()), strict=True)
    (line,) = axes[0].plot(levels, covered, "o-", color=colour, markersize=3)
    axes[0].set(xlabel="interval's level (%)", ylabel="targets inside it (%)", title="Coverage")
    axes[1].scatter(curves["mean"], curves["target"], s=8, color=colour, alpha=0.6, linewidths=0)
    centre = float(curves["mean"].mean())
    axes[1].axline((centre, centre), slope=1, color="0.6", linewidth=0.8)
    axes[1].set(xlabel="predicted mean", ylabel="target", title="Fit")
    return line

"""Approximations beside HMC: their bands, and their distance from it against their cost."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from ..harness.records import Record, Records
from .style import colour, figure

Band = tuple[Tensor, Tensor]  # the mean and the standard deviation at each x
MARKERS = {"mmd-weight": "v", "bbb-weight": "v", "mc-dropout": "v", "bdk": "s", "v-bdk": "s", "bdpk": "s"}
MARKERS |= {"laplace": "D", "swag": "D", "dnn": "P", "ensemble": "P", "sghmc": "X", "hmc-again": "*"}


def bands(
    x: Tensor,
    methods: Mapping[str, Band],
    train: tuple[Tensor, Tensor],
    *,
    truth: Tensor | None = None,
    reference: Band | None = None,
    columns: int = 2,
    names: Mapping[str, str] | None = None,
) -> Figure:
    """A panel for each method: its mean and two sds to each side, with the `reference`'s band as dotted lines."""
    rows, x = -(-len(methods) // columns), x.flatten()
    fig, axes = figure(rows, columns, height=2.6 if rows == 1 else 2.0, sharex=True, sharey=True, squeeze=False)
    for ax, (method, (mean, sd)) in zip(axes.flat, methods.items(), strict=False):
        ax.fill_between(x, mean - 2 * sd, mean + 2 * sd, color=colour(method), alpha=0.25, linewidth=0)
        ax.plot(x, mean, color=colour(method))
        ax.plot(train[0].flatten(), train[1], ".", color="black", markersize=3)
        if truth is not None:
            ax.plot(x, truth, "--", color="#D55E00", label="true curve")
        if reference is not None:
            for sign, label in ((-2, "HMC's band"), (2, None)):
                ax.plot(x, reference[0] + sign * reference[1], ":", color="black", linewidth=1, label=label)
        ax.set(title=(names or {}).get(method, method), xlabel="x", ylabel="y", ylim=(-3.5, 3.5))
        ax.label_outer()
    for ax in axes.flat[len(methods) :]:
        ax.remove()
    if truth is not None or reference is not None:
        axes[0, 0].legend(loc="lower left", ncols=2)
    return fig


def against_cost(panels: Mapping[str, tuple[Sequence[Record], str, str]]) -> Figure:
    """For each title, (records, metric, its name): a point at each row's mean, and a line over its seeds' range."""
    fig, axes = figure(1, len(panels), height=4.4, squeeze=False)
    for ax, (title, (records, metric, name)) in zip(axes.flat, panels.items(), strict=True):
        _points(ax, Records(records).where(status="ok"), metric)
        ax.set(title=title, xscale="log", xlabel="cost (passes over the data)", ylabel=name)
        ax.set_ylim(bottom=0)
    entries = {label: mark for ax in axes.flat for mark, label in zip(*ax.get_legend_handles_labels(), strict=True)}
    fig.legend(entries.values(), entries, loc="outside lower center", ncols=5)
    return fig


def named_against_cost(panels: Mapping[str, tuple[Sequence[Record], str, str]], names: Mapping[str, str]) -> Figure:
    """`against_cost` with each point named beside it. Cost is in plain trainings, so each panel needs `dnn`."""
    fig, axes = figure(1, len(panels), height=4.6, squeeze=False)
    for ax, (title, (records, metric, name)) in zip(axes.flat, panels.items(), strict=True):
        runs = Records(records).where(status="ok")
        places = _points(ax, runs, metric, float(np.mean(runs.row("dnn").values("passes"))))
        ax.set(title=title, xscale="log", xlabel="cost (plain training = 1)", ylabel=name, xlim=(0.0018, 1200))
        ax.set_xticks([1, 10, 100], ["1", "10", "100"])
        ax.set_ylim(bottom=0)
        for label, shift in (("hmc-again", (0, -14)), ("mclmc", (24, 1))):  # far from the rest, so named in place
            if alone := places.pop(label, None):
                ax.annotate(names.get(label, label), alone, shift, textcoords="offset points", ha="center", fontsize=9)
        cheap = {label: place for label, place in places.items() if place[0] < 3}
        dear = {label: place for label, place in places.items() if label not in cheap}
        for group, x, side in ((cheap, 0.5, "right"), (dear, 13, "left")):  # two columns, so that no leaders cross
            labels = sorted(group, key=lambda label: places[label][1])
            heights = _apart([places[label][1] for label in labels], 0.042 * ax.get_ylim()[1]) if labels else ()
            for label, height in zip(labels, heights, strict=True):
                shade, start = colour(runs.row(label)[0].method), (float(side == "right"), 0.5)
                leader = {"arrowstyle": "-", "color": shade, "linewidth": 0.6, "relpos": start, "shrinkB": 5}
                text, place = names.get(label, label), places[label]
                ax.annotate(text, place, (x, height), ha=side, va="center", fontsize=9, arrowprops=leader, zorder=1.9)
    return fig


def _apart(heights: Sequence[float], gap: float) -> np.ndarray:
    """The nearest heights, in least squares, that keep their rising order and lie `gap` apart."""
    from sklearn.isotonic import IsotonicRegression

    steps = gap * np.arange(len(heights))
    return IsotonicRegression().fit_transform(steps, heights - steps) + steps


def _points(ax: Axes, runs: Records, metric: str, unit: float = 1.0) -> dict[str, tuple[float, float]]:
    """Draw each row, and return where it lies. `unit` is the passes that count as a cost of 1."""
    places = {}
    for label in dict.fromkeys(r.label for r in runs if r.method != "hmc"):
        row = runs.row(label)
        cost, values, method = float(np.mean(row.values("passes"))) / unit, row.values(metric), row[0].method
        shade, marker = colour(method), MARKERS.get(method, "o")
        ax.vlines(cost, values.min(), values.max(), color=shade, linewidth=1)
        face, size = "none" if row[0].variant else shade, 11 if marker == "*" else 7
        ax.plot(cost, values.mean(), marker, color=shade, markerfacecolor=face, markersize=size, label=label)
        if method == "hmc-again":
            ax.axhline(values.mean(), color=shade, linestyle=":", linewidth=1)
        places[label] = cost, float(values.mean())
    return places

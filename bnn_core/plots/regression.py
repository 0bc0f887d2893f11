"""Pictures of regressions: a line's posterior (chapter 1), and the bands of networks (chapter 2)."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend_handler import HandlerTuple
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from torch import Tensor
from torch.distributions import MultivariateNormal

from .._support.randomness import seeded
from ..datasets import gp
from ..datasets.gp import LEVEL, Z
from ..harness.records import Record, Records
from .style import colour, figure, line

LOAD, READING = "load (kg)", "reading (cm)"
SLOPE, OFFSET = "slope (cm per kg)", "offset (cm)"
NAMES = {
    "exact": "exact posterior",
    "hmc": "sampled network (HMC)",
    "dnn": "plain network",
    "mc-dropout": "MC dropout",
    "bbb-weight": "Bayes by Backprop",
    "mmd-weight": "MMD",
    "no-regulariser": "control: no penalty",
}
Band = tuple[Tensor, Tensor]  # the predictive mean and standard deviation at each x


def _ellipses(ax: Axes, belief: MultivariateNormal, method: str, label: str) -> None:
    """The curves that hold 50% and 90% of a Gaussian in two dimensions."""
    angle = np.linspace(0, 2 * np.pi, 200)
    circle = belief.scale_tril.numpy() @ np.stack([np.cos(angle), np.sin(angle)])
    for mass, name in ((0.5, None), (0.9, label)):
        points = belief.mean.numpy()[:, None] + np.sqrt(-2 * np.log(1 - mass)) * circle
        ax.plot(*points, **line(method))[0].set_label(name or "_")


def updating(beliefs: Mapping[int, MultivariateNormal], x: Tensor, y: Tensor, truth: Tensor) -> Figure:
    """For each number of rows seen, the belief about (slope, offset), and lines drawn from it."""
    fig, axes = figure(2, len(beliefs), height=2.3, sharex="row", sharey="row")
    ends = torch.tensor([0.0, 6.0])
    for (above, below), (seen, belief) in zip(axes.T, beliefs.items(), strict=True):
        _ellipses(above, belief, "exact", "")
        above.plot(*truth.tolist(), "*", color="#D55E00", markersize=9)
        above.set(title=f"after {seen} readings" if seen else "prior", xlabel=SLOPE)
        with seeded(0):
            slope, offset = belief.sample((25,)).T
        below.plot(ends, ends[:, None] * slope + offset, color="0.3", alpha=0.3, linewidth=0.8)
        below.plot(x[:seen], y[:seen], "o", color="#D55E00", markersize=3.5)
        below.set(xlabel=LOAD, ylim=(-3, 7))
    axes[0, 0].set_ylabel(OFFSET)
    axes[1, 0].set_ylabel(READING)
    return fig


def mean_field(exact: MultivariateNormal, approximate: MultivariateNormal, x: Tensor) -> Figure:
    """Two beliefs about (slope, offset), and the model sd that each gives along the line."""
    fig, (left, right) = figure(1, 2)
    loads = torch.linspace(0, 6, 121)
    features = torch.stack([loads, torch.ones_like(loads)], 1)
    right.axvspan(float(x.min()), float(x.max()), color="0.92", label="loads tried")
    for belief, method, label in ((exact, "exact", "exact"), (approximate, "bbb", "Bayes by Backprop")):
        _ellipses(left, belief, method, label)
        right.plot(loads, (features @ belief.scale_tril).norm(dim=1), **line(method) | {"label": label})
    left.set(xlabel=SLOPE, ylabel=OFFSET)
    right.set(xlabel=LOAD, ylabel="model sd (cm)", ylim=(0, None))
    right.legend()
    return fig


def gap(
    x: Tensor, plain: Band, sampled: Band, train: tuple[Tensor, Tensor], truth: Tensor, *, draws: Tensor | None = None
) -> Figure:
    """Two networks between two clusters, in type large enough for a phone. `draws` are curves, (draws, rows)."""
    fig, axes = figure(1, 2, height=3.7, sharex=True, sharey=True)
    x = x.flatten()
    for ax, title, (mean, sd) in zip(axes, ("Plain network", "Bayesian network"), (plain, sampled), strict=True):
        ax.plot(train[0].flatten(), train[1], "o", color="black", markersize=3.5, zorder=4, label="data")
        ax.plot(x, truth, "--", color="#D55E00", linewidth=2.2, zorder=3, label="truth")
        ax.plot(x, mean, color="C0", linewidth=2.2, label="prediction")
        ax.fill_between(x, mean - Z * sd, mean + Z * sd, color="C0", alpha=0.25, lw=0, label=f"{LEVEL:.0%} interval")
        edge = truth.clamp(mean - Z * sd, mean + Z * sd)
        ax.fill_between(x, edge, truth, color="#D55E00", alpha=0.55, lw=0)  # by how much the interval misses
        ax.set_title(title, fontsize=17, fontweight="bold")
        ax.set(xlabel="x", xlim=(-2.05, 2.05), ylim=(-2.2, 2.6))
        ax.grid(False)
    if draws is not None:
        axes[1].plot(x, draws.T, color="C0", alpha=0.5, linewidth=0.6)
    axes[0].set_ylabel("y")
    spacing = {"columnspacing": 1.0, "handlelength": 1.5, "handletextpad": 0.4, "markerscale": 1.5}
    fig.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, fontsize=15, **spacing)
    return fig


def _points(ax: Axes, draw: gp.Draw) -> None:
    ax.axvspan(-1, 1, color="0.94", zorder=0)
    ax.plot(*draw.train, ".", color="0.1", markersize=2.5, label="training")
    ax.plot(*draw.outside, "x", color="#882255", markersize=3, markeredgewidth=0.6, label="test, outside")


def _noise(dataset: str) -> str:
    return dataset.removeprefix("gp-") + " noise"


def _bands(ax: Axes, curves: Sequence[np.ndarray], draw: gp.Draw, shade: str) -> None:
    """`curves` are x, the mean, the noise sd and the model sd."""
    (x, mean, noise_sd, model_sd), (low, high) = curves, _limits(draw)
    for sd, alpha in ((np.hypot(noise_sd, model_sd), 0.2), (model_sd, 0.4)):
        edges = np.clip([mean - Z * sd, mean + Z * sd], low - 1e3, high + 1e3)
        ax.fill_between(x, *edges, color=shade, alpha=alpha, linewidth=0)
    ax.plot(x, mean, color=shade, linewidth=1)


def _limits(draw: gp.Draw) -> tuple[float, float]:
    low, high = (float(end) for end in draw.curve.y.aminmax())
    return low - 0.4 * (high - low) - 2, high + 0.4 * (high - low) + 2


def exact(process: gp.GaussianProcess, draw: gp.Draw, title: str) -> Figure:
    """The posterior that `process` gives for a draw, which need not be one of its own."""
    fig, ax = figure(height=2.7)
    mean, *variances = process.posterior(draw, draw.curve.x)
    _points(ax, draw)
    curves = [draw.curve.x[:, 0], mean, *(variance.sqrt() for variance in variances)]
    _bands(ax, [values.numpy() for values in curves], draw, colour("exact"))
    ax.set(title=title, xlabel="x", ylabel="y", xlim=(-2, 2), ylim=_limits(draw))
    ax.legend(loc="upper center", ncols=2, markerscale=2)
    return fig


def problems(draws: Mapping[str, gp.Draw]) -> Figure:
    """The training points and the test points outside them, for each data set."""
    fig, axes = figure(1, len(draws), height=2.7, sharey=True, squeeze=False)
    for ax, (name, draw) in zip(axes[0], draws.items(), strict=True):
        _points(ax, draw)
        ax.set(title=name, xlabel="x")
    axes[0, 0].set_ylabel("y")
    axes[0, 0].legend(markerscale=2)
    return fig


def _curves(record: Record) -> list[np.ndarray]:
    return [np.array(record.curves[key], dtype=float) for key in ("x", "mean", "noise_sd", "model_sd")]


def intervals(records: Sequence[Record], *, columns: int = 2, in_words: bool = False) -> Figure:
    """Figs. 1 and 2: a panel for each run, with the model's part of the interval darker than the whole.

    `in_words` names the methods, where otherwise the titles are the rows' labels.
    """
    fig, axes = figure(-(-len(records) // columns), columns, height=2.2, sharex=True, squeeze=False)
    several = len({record.dataset for record in records}) > 1
    for ax, record in zip(axes.flat, records, strict=False):
        draw = gp.load(record.dataset).draw(record.seed)
        _points(ax, draw)
        title = NAMES.get(record.method, record.method) if in_words else record.label
        if several:
            title += f"\n{_noise(record.dataset)}"
        if record.status != "ok":
            title += f": {record.status}"
        ax.set(title=title, xlim=(-2, 2), ylim=_limits(draw))
        if record.status == "ok":
            _bands(ax, _curves(record), draw, colour(record.method))
    for ax in axes.flat[len(records) :]:
        ax.set_visible(False)
    for ax in axes[-1]:
        ax.set_xlabel("x")
    for ax in axes[:, 0]:
        ax.set_ylabel("y")
    marks, labels = axes[0, 0].get_legend_handles_labels()
    shades = dict.fromkeys(colour(record.method) for record in records)  # a band's key has a stripe of each
    keys: list[Any] = [tuple(Patch(color=shade, alpha=alpha, linewidth=0) for shade in shades) for alpha in (0.52, 0.2)]
    labels += [f"{LEVEL:.0%}, dark: model alone", f"{LEVEL:.0%}, pale: with noise"]
    shown = "; ".join([_noise(records[0].dataset), *sorted({f"settings: {r.variant}" for r in records if r.variant})])
    fig.legend(
        [*marks, *keys],
        labels,
        handler_map={tuple: HandlerTuple(ndivide=None, pad=0)},
        loc="outside upper center",
        ncols=4,
        columnspacing=1.2,
        markerscale=2,
        title=None if several else shown,
    )
    return fig


def uncertainties(records: Sequence[Record]) -> Figure:
    """Each run's noise sd and model sd along x, on one logarithmic axis."""
    fig, axes = figure(1, 2, height=3.3, sharey=True)
    for record in records:
        if record.status == "ok":
            x, _, *sds = _curves(record)
            for ax, sd in zip(axes, sds, strict=True):
                if sd.any():
                    ax.semilogy(x, sd, **line(record.method))
    for ax, title in zip(axes, ("noise sd", "model sd"), strict=True):
        ax.axvspan(-1, 1, color="0.94", zorder=0)
        ax.set(title=title, xlabel="x", xlim=(-2, 2))
    axes[0].set(ylabel="standard deviation (units of y)", ylim=(1e-3, min(axes[0].get_ylim()[1], 1e4)))
    fig.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return fig


def over_draws(records: Sequence[Record], rows: Sequence[tuple[str, str]], *, in_words: bool = False) -> Figure:
    """Coverage and NLL outside the training range: a dot for each draw of the data, and a diamond at their centre.

    That is the mean for coverage. For the NLL it is the median, since one bad draw would decide a mean.
    """
    diamond: dict[str, Any] = {"marker": "D", "color": "black", "markerfacecolor": "white", "markersize": 6}
    names = list(dict.fromkeys(record.dataset for record in records))
    fig, axes = figure(len(names), 2, height=2.9, sharex="col", sharey=True, squeeze=False)
    for pair, name in zip(axes, names, strict=True):
        for ax, metric in zip(pair, ("coverage_outside", "nll_outside"), strict=True):
            for place, row in enumerate(rows):
                runs = Records(records).where(dataset=name, method=row[0], variant=row[1])
                if len(values := runs.values(metric).clip(max=1e5)):
                    heights = place + np.linspace(-0.2, 0.2, len(values) + 2)[1:-1]
                    ax.plot(values, heights, "o", color=colour(row[0]), alpha=0.7, markersize=4)
                    ax.plot(np.median(values) if metric == "nll_outside" else values.mean(), place, **diamond)
            ax.set_title(_noise(name))
        pair[0].axvline(100 * LEVEL, color="0.4", linestyle=":")
        pair[1].set_xscale("symlog", linthresh=1)
        pair[1].set_xticks([0, 10, 1e3, 1e5], ["0", "10", "1,000", "≥ $10^5$"])
    labels = [f"{method} ({variant})" if variant else method for method, variant in rows]
    if in_words:
        labels = [NAMES.get(method, method) for method, _ in rows]
    axes[0, 0].set(yticks=range(len(rows)), yticklabels=labels, ylim=(len(rows) - 0.5, -0.5), xlim=(-4, 104))
    axes[-1, 0].set_xlabel("interval coverage outside (%)")
    axes[-1, 1].set_xlabel("NLL outside (nats)")
    handles = [
        Line2D([], [], color="0.4", marker="o", linestyle="", label="one curve"),
        Line2D([], [], linestyle="", label="mean coverage, or median NLL", **diamond),
        Line2D([], [], color="0.4", linestyle=":", label="promised coverage"),
    ]
    fig.legend(handles=handles, loc="outside upper center", ncols=3)
    return fig

"""Learning curves of active learning (Fig. 4 of Shen et al.), and the images that a rule picks."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

from ..harness.records import Record, Records
from ._captions import name, source
from .style import colour, figure, line

RULES = {
    "bald": ("BALD", "#332288", "-"),
    "power": ("power BALD", "#56B4E9", "-."),
    "entropy": ("entropy", "#E69F00", "--"),
    "margin": ("margin", "#009E73", "--"),
    "random": ("random", "0.4", ":"),
}
METHODS = ("sgld-spread", "bdk", "v-bdk", "bdpk")  # of Fig. 4


def _model(method: str) -> str:
    return "SGLD" if method == "sgld-spread" else name(method)


def _curve(ax: Axes, runs: Sequence[Record], **style: object) -> None:
    """The mean accuracy, and one standard deviation either side if there are several seeds."""
    if not runs:
        return
    labels, values = runs[0].curves["labels"], np.array([r.curves["accuracy"] for r in runs])
    (drawn,) = ax.plot(labels, values.mean(0), **style)  # type: ignore[arg-type]
    if len(runs) > 1:
        mean, sd = values.mean(0), values.std(0, ddof=1)
        ax.fill_between(labels, mean - sd, mean + sd, color=drawn.get_color(), alpha=0.15, linewidth=0)


def by_method(records: Sequence[Record]) -> Figure:
    """Fig. 4: each method with the rule that the paper gives it."""
    fig, ax = figure(width=5.5, height=3.4)
    for method in METHODS:
        if runs := Records(records).row(method).alike():
            _curve(ax, runs, **line(method) | {"label": f"{_model(method)}, by {RULES[runs[0].settings['rule']][0]}"})
    ax.set(title=source(Records(records).where(label=METHODS)), xlabel="labelled images", ylabel="test accuracy (%)")
    if ax.lines:
        ax.legend(loc="lower right")
    return fig


def by_rule(records: Sequence[Record], methods: Sequence[str] = METHODS) -> Figure:
    """One panel for each method, and one line for each rule."""
    rows, columns = (len(methods) + 1) // 2, min(2, len(methods))
    fig, axes = figure(rows, columns, height=2.5 if rows > 1 else 3.4, sharex=True, sharey=True, squeeze=False)
    for ax, method in zip(axes.flat, methods, strict=False):
        for rule, (label, shade, dashes) in RULES.items():
            runs = Records(records).where(method=method, status="ok", settings={"rule": rule}).alike()
            _curve(ax, runs, color=shade, linestyle=dashes, label=label)
        ax.set(title=_model(method), xlabel="labelled images", ylabel="test accuracy (%)")
        ax.label_outer()
        if ax.lines:
            ax.legend(loc="lower right")
    fig.suptitle(source(Records(records).where(method=tuple(methods))), fontsize="medium")
    return fig


def first_crossings(ax: Axes, records: Sequence[Record]) -> None:
    """On a panel of `by_rule`, a dot where each run first reaches 95%. A run that never does has none."""
    for rule, (_, shade, _) in RULES.items():
        needed = Records(records).where(status="ok", settings={"rule": rule}).values("labels_to_95")
        ax.scatter(needed, np.full(len(needed), 95), s=36, color=shade, edgecolors="white", zorder=3)
    ax.scatter([], [], s=36, color="0.2", edgecolors="white", label="one seed first reaches 95%")
    ax.legend(loc="lower right")


def scores(entropy: Tensor, bald: Tensor, picks: Mapping[str, Tensor]) -> Figure:
    """Both scores of every row of the pool, with the rows that each rule picks."""
    fig, ax = figure(width=5.5, height=3.4)
    ax.scatter(entropy, bald, s=3, color=colour("sgld-100"), alpha=0.5, linewidths=0, label="pool")
    for (rule, rows), marker in zip(picks.items(), "o^s", strict=False):
        label, shade, _ = RULES[rule]
        ax.scatter(entropy[rows], bald[rows], s=34, marker=marker, facecolors="none", edgecolors=shade, label=label)
    ax.set(xlabel="predictive entropy (nats)", ylabel="BALD score (nats)")
    ax.legend(loc="upper left")
    return fig


def digits(x: Tensor, y: Tensor, picks: Mapping[str, Tensor]) -> Figure:
    """For each rule, a strip of the grey images that it picks, each above its label."""
    fig, axes = figure(len(picks), 1, height=1.0, squeeze=False)
    for ax, (rule, rows) in zip(axes[:, 0], picks.items(), strict=True):
        ax.imshow(np.hstack(list(x[rows, 0].numpy())), cmap="gray_r", vmin=0, vmax=1)
        ax.set_xticks((np.arange(len(rows)) + 0.5) * x.shape[-1], map(str, y[rows].tolist()))
        ax.set(yticks=[], ylabel=RULES[rule][0])
        ax.tick_params(pad=0)
        ax.grid(False)
    return fig

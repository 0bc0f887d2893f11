"""Reliability diagrams, from `bnn.metrics.reliability` or from the curve that a record stores."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import binom

from ..harness.records import Record, Records
from ..metrics import Reliability
from .style import STYLES, figure

Curve = Reliability | Mapping[str, Any]
COLUMNS = 3


def bins_of(curve: Curve) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each bin's rows, mean confidence and accuracy. The last two are fractions, and NaN in an empty bin."""
    fields = curve._asdict() if isinstance(curve, Reliability) else curve
    counts, confidence, accuracy = (np.asarray(fields[name], dtype=float) for name in Reliability._fields)
    return counts, confidence, accuracy


def draw_reliability(ax: Axes, curves: Curve | Sequence[Curve], colour: str = "black") -> None:
    """Accuracy against confidence, one set of points for each run.

    A grey bar spans the central 90% of the accuracies that a calibrated model would show on that bin's rows.
    """
    runs = _runs(curves)
    counts, confidence, _ = runs.transpose(1, 0, 2)
    total = counts.sum(0)
    used = total > 0
    rows = np.ceil(total[used] / len(runs))
    centre = (np.nansum(counts * confidence, axis=0)[used] / total[used]).clip(0, 1)
    low, high = 100 * binom.ppf([[0.05], [0.95]], rows, centre) / rows
    ax.bar(100 * centre, high - low, 70 / len(total), low, color="0.85", linewidth=0, label="calibrated: 90% range")
    ax.plot([0, 100], [0, 100], color="0.3", linestyle="--", linewidth=0.8)
    for _, x, y in runs:
        ax.vlines(100 * x, 100 * x, 100 * y, color=colour, linewidth=1, alpha=len(runs) ** -0.5)
        ax.plot(100 * x, 100 * y, "o", color=colour, markersize=4, alpha=len(runs) ** -0.5)
    ax.set(xlim=(0, 104), ylim=(-4, 104))


def reliability_diagrams(
    panels: Mapping[str, Curve | Sequence[Curve]], colours: Sequence[str] | str | None = None
) -> Figure:
    """A titled diagram for each entry, above its rows per bin. An entry is one curve, or one for each seed.

    By default a title that starts with a method's name takes that method's colour.
    """
    if not panels:
        raise ValueError("there are no curves to draw")
    if colours is None:
        colours = [STYLES.get(title.partition(" ")[0], ("black",))[0] for title in panels]
    elif isinstance(colours, str):
        colours = [colours] * len(panels)
    rows, columns = math.ceil(len(panels) / COLUMNS), min(len(panels), COLUMNS)
    layout: dict[str, Any] = {"height_ratios": [3, 1] * rows, "sharex": True, "sharey": "row", "squeeze": False}
    fig, axes = figure(2 * rows, columns, width=4.2 if columns == 1 else 7.0, height=1.9, **layout)
    tops, bottoms = axes[::2].ravel(), axes[1::2].ravel()
    for i, ((title, curves), colour) in enumerate(zip(panels.items(), colours, strict=True)):
        counts, confidence, accuracy = _runs(curves).transpose(1, 0, 2)
        ece = 100 * np.nansum(counts * abs(accuracy - confidence), axis=1) / counts.sum(1)
        draw_reliability(tops[i], curves, colour)
        tops[i].set_title(f"{title}\nECE {ece.mean():.2f}%")
        width = 100 / counts.shape[1]
        bottoms[i].bar(width * (np.arange(counts.shape[1]) + 0.5), counts.mean(0), width, color=colour, log=True)
        bottoms[i].set_xlabel("confidence (%)")
        bottoms[i].tick_params(labelbottom=True)
        if i % columns == 0:
            tops[i].set_ylabel("accuracy (%)")
            bottoms[i].set_ylabel("rows")
    most = max(_runs(curves)[:, 0].max() for curves in panels.values())
    for ax in bottoms:
        ax.set_ylim(0.5, 2 * most)
        ax.set_yticks([tick for tick in (1, 100, 10_000) if tick < 2 * most])
        ax.yaxis.set_major_formatter("{x:,.0f}")
        ax.minorticks_off()
    for ax in (*tops[len(panels) :], *bottoms[len(panels) :]):
        ax.remove()
    fig.legend(*tops[0].get_legend_handles_labels(), loc="outside lower center")
    return fig


def sampling_floor(rows: Sequence[int], simulated: np.ndarray) -> Figure:
    """The ECE in percent of a calibrated model. `simulated` is (test-set sizes, repeats)."""
    fig, ax = figure(width=5.0)
    low, high = np.quantile(simulated, [0.05, 0.95], axis=1)
    ax.fill_between(rows, low, high, color="0.85", label="90% of test sets")
    ax.loglog(rows, simulated.mean(1), "o-", color="black", label="mean")
    ax.set(xlabel="test rows", ylabel="ECE of a calibrated model (%)")
    ax.set_xticks(rows, [f"{size:,}" for size in rows])
    ticks = [tick for tick in (0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20) if low.min() <= tick <= high.max()]
    ax.set_yticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.minorticks_off()
    ax.legend()
    return fig


def against_published(
    panels: Mapping[str, tuple[Mapping[str, float], Sequence[Record]]], names: Mapping[str, str]
) -> Figure:
    """Table 3 of Pomponi et al. as a picture. For each title, (each method's published ECE, our runs).

    Each method in `names` has a line, with a mark for each of our seeds before and after temperature scaling.
    """
    fig, axes = figure(1, len(panels), height=1.4 + 0.42 * len(names), sharey=True, squeeze=False)
    for ax, (title, (published, records)) in zip(axes.flat, panels.items(), strict=True):
        for y, method in enumerate(names):
            runs = Records(records).where(method=method, variant="", status="ok")
            ax.plot(published.get(method, math.nan), y - 0.22, "D", color="black", fillstyle="none", label="published")
            ax.plot(runs.values("ece"), [y] * len(runs), "o", color="#D55E00", alpha=0.7, label="ours")
            scaled = runs.values("ece_scaled")
            ax.plot(scaled, [y + 0.22] * len(runs), "x", color="#0072B2", mew=1.2, label="ours, temperature scaled")
            ax.axhline(y + 0.5, color="0.8", linewidth=0.6)
        ax.set(title=title, xlabel="ECE (%)", xlim=(0, 1.05 * ax.get_xlim()[1]), ylim=(len(names) - 0.5, -0.5))
        ax.grid(False, axis="y")
    axes[0, 0].set_yticks(range(len(names)), names.values())
    fig.legend(handles=axes[0, 0].lines[:3], loc="outside lower center", ncols=3)
    return fig


def _runs(curves: Curve | Sequence[Curve]) -> np.ndarray:
    """(runs, the three fields, bins)."""
    several = [curves] if isinstance(curves, Reliability | Mapping) else curves
    if not several:
        raise ValueError("there are no curves to draw")
    return np.array([bins_of(curve) for curve in several])

"""A search's records as figures. Their scores are on validation rows."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from ..harness.records import Record, Records
from ._captions import name
from .style import colour, figure

SETTINGS = {
    "kl_weight": "KL weight",
    "gamma": r"$\sigma_{\min}$",
    "student_lr": "learning rate",
    "input_noise": "input noise",
}
SCORES = {
    "accuracy": "validation accuracy (%)",
    "nll": "validation NLL (nats)",
    "ece": "validation ECE (%)",
    "ood_entropy": "entropy on letters (nats)",
    "ood_auroc": "AUROC on letters",
    "entropy": "entropy on digits (nats)",
}
MARKS = (("o", "-"), ("s", "--"), ("^", ":"))


def _curves(records: Records, setting: str) -> dict[str, Records]:
    """One method's candidates that differ in `setting` alone, in its order, under what tells them from the others."""
    varied = [key for key in SETTINGS if key != setting and len({r.settings[key] for r in records}) > 1]
    curves: dict[str, Records] = {}
    for r in sorted(records, key=lambda r: [r.settings[key] for key in (*varied, setting)]):
        label = ", ".join([name(r.method), *(f"{SETTINGS[key]} {r.settings[key]:g}" for key in varied)])
        curves.setdefault(label, Records()).append(r)
    return {label: curve for label, curve in curves.items() if len(curve) > 1}


def against_setting(records: Sequence[Record], setting: str, teacher: Record | None = None) -> Figure:
    """Scores of the students of one search against one of `SETTINGS`. A line holds the other settings fixed.

    The `teacher`'s scores are drawn as levels.
    """
    fig, axes = figure(3, 2, height=2.4, sharex=True)
    finished = Records(records).where(status="ok")
    for method in dict.fromkeys(r.method for r in finished):
        for k, (label, curve) in enumerate(_curves(finished.where(method=method), setting).items()):
            x, (marker, dashes) = [r.settings[setting] for r in curve], MARKS[k % len(MARKS)]
            for ax, score in zip(axes.flat, SCORES, strict=True):
                ax.plot(x, curve.values(score), dashes, marker=marker, color=colour(method), label=label)
    for ax, (score, label) in zip(axes.flat, SCORES.items(), strict=True):
        if teacher is not None:
            ax.axhline(teacher.metrics[score], color=colour(teacher.method), linewidth=1, label="the teacher")
        ax.set(xscale="log", ylabel=label)
    for ax in axes[-1]:
        ax.set_xlabel(SETTINGS[setting])
    fig.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return fig

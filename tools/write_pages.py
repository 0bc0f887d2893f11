"""Rewrite from the records what the README and the pages show of them: the marked tables, and the cover figure.

A marked table lies between `<!-- generated: NAME -->` and `<!-- end -->`.
"""

import base64
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from bnn_core.experiments import Record, get_experiment, programme, read_records, report, scorecard
from bnn_core.experiments.verdicts import current

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "book").glob("*.md"))]
COVER = ROOT / "book" / "cover.png"
CONVOLUTIONAL = ("dnn", "mc-dropout", "bbb-weight", "mmd-weight", "no-regulariser")
DISTILLED = ("sgd", "bbb", "sgld-all", "bdk", "v-bdk", "bdpk", "ensemble")
HEADLINE = {
    "MMD on MNIST": ("classification", "mnist", CONVOLUTIONAL),
    "MMD on CIFAR-10": ("classification", "cifar10", CONVOLUTIONAL),
    "Distillation on MNIST": ("distillation", "mnist", DISTILLED),
}


def headline(records: Sequence[Record]) -> str:
    parts = []
    for title, (experiment, dataset, methods) in HEADLINE.items():
        runs = [r for r in current(records, experiment, dataset, "paper") if r.label in methods]
        parts += [f"**{title}**\n", report.table(runs, ["accuracy"])]
    return "\n".join(parts)


def progress(records: Sequence[Record]) -> str:
    """How many of each stage's runs are recorded."""
    lines = []
    for part in programme.PARTS:
        have = {(r.label, r.seed) for r in current(records, part.experiment, part.dataset, part.scale)}
        wanted = {(str(arm), seed) for arm in part.arms for seed in range(part.seeds(arm))}
        done = f"{len(have & wanted)} of {len(wanted)}"
        lines.append([str(part.stage), part.experiment, part.dataset, part.scale, done])
    return report.markdown_table(["stage", "experiment", "data", "scale", "runs recorded"], lines)


def tables(records: Sequence[Record]) -> str:
    """The main metrics of every stage, and the command for the rows that it lacks at the paper's scale."""
    parts = []
    for part in programme.PARTS:
        experiment, key = get_experiment(part.experiment), (part.experiment, part.dataset)
        parts.append(f"## {part.experiment} on {part.dataset}\n")
        found = {
            scale: [r for r in records if (r.experiment, r.dataset, r.scale) == (*key, scale)]
            for scale in ("paper", "reduced")
        }
        for scale, runs in found.items():
            if runs:
                parts += [f"At `{scale}` scale:\n", report.table(runs, experiment.headline), report.folded_notes(runs)]
        rows = [str(arm) for arm in experiment.arms("paper", part.dataset)]
        if missing := [row for row in rows if row not in {r.label for r in found["paper"]}]:
            parts.append(report.not_run(*key, "paper", missing))
    return "\n".join(parts)


GENERATED: dict[str, Callable[[Sequence[Record]], str]] = {
    "headline": headline,
    "progress": progress,
    "tables": tables,
    "targets": scorecard.targets,
    "verdicts": scorecard.summary,
    "evidence": scorecard.details,
    "findings": lambda records: scorecard.findings(records, "scorecard.md"),
}


def refreshed(text: str, records: Sequence[Record]) -> str:
    def replace(found: re.Match[str]) -> str:
        return f"<!-- generated: {found[1]} -->\n\n{GENERATED[found[1]](records)}\n<!-- end -->"

    return re.sub(r"<!-- generated: (\w+) -->.*?<!-- end -->", replace, text, flags=re.S)


def cover(records: Sequence[Record]) -> bytes:
    """The first of the recorded data sets."""
    from bnn_core.plots import regression, style

    titles = {
        "exact": "the exact posterior",
        "bbb-weight": "Bayes by Backprop",
        "bbb-weight (wide)": "the same, started wide",
        "no-regulariser": "control: no penalty",
        "mmd-weight": "MMD",
        "mmd-weight (wide)": "the same, started wide",
    }
    runs = {r.label: r for r in current(records, "regression", "gp-homoscedastic", "paper") if r.seed == 0}
    fig = regression.intervals([runs[label] for label in titles], columns=3)
    for ax, title in zip(fig.axes, titles.values(), strict=True):
        ax.set_title(title)
    return base64.b64decode(style.png(fig))


def main() -> None:
    records = read_records()
    for page in PAGES:
        page.write_text(refreshed(page.read_text(encoding="utf-8"), records), encoding="utf-8")
    COVER.write_bytes(cover(records))


if __name__ == "__main__":
    main()

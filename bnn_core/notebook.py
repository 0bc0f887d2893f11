"""What every chapter does alike: check its parameters, run an experiment, show tables, state conclusions."""

import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from . import checks
from .experiments import Record, get_experiment, read_records, report, reproduce
from .experiments.protocol import SCALES, Job
from .experiments.runner import Seeds, parse_seeds, select


def say(text: str) -> None:
    """Show Markdown, so that a sentence can hold computed numbers."""
    from IPython.display import Markdown, display

    display(Markdown(text))


def say_table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> None:
    say(report.markdown_table(header, lines))


def pick(records: Iterable[Record], method: str, variant: str = "") -> list[Record]:
    """One row's finished runs."""
    return [r for r in records if (r.method, r.variant, r.status) == (method, variant, "ok")]


def mean(records: Iterable[Record], method: str, metric: str, variant: str = "") -> float:
    """A metric's mean over one row's seeds; NaN if no run gave it."""
    values = [r.metrics[metric] for r in pick(records, method, variant) if metric in r.metrics]
    return float(np.mean(values)) if values else float("nan")


class Chapter:
    """A chapter's parameters. `default_dataset` is the one for which its conclusions were written."""

    def __init__(
        self,
        scale: str,
        device: str,
        seeds: Seeds,
        dataset: str | None,
        data_dir: str | Path | None,
        out_dir: str | Path | None,
        *,
        default_dataset: str | None = "mnist",
    ) -> None:
        checks.choice("scale", scale, SCALES)
        self.scale, self.device, self.seeds, self.dataset = scale, checks.device(device), parse_seeds(seeds), dataset
        self.data_dir, self.out_dir = (None if folder is None else str(folder) for folder in (data_dir, out_dir))
        self.binding = scale == "quick" and dataset == default_dataset
        self.job = Job(self.seeds[0], self.device, progress=scale != "quick")

    def settings(self, experiment: str, method: str, variant: str = "") -> Any:
        """One row's settings at this chapter's scale."""
        chosen = get_experiment(experiment)
        return select(chosen, self.scale, self.dataset or chosen.default_datasets[0], [method], [variant])[0].settings

    def data(self, experiment: str) -> Any:
        """The data on which `experiment` runs here."""
        chosen = get_experiment(experiment)
        dataset = self.dataset or chosen.default_datasets[0]
        return chosen.load(select(chosen, self.scale, dataset)[0].settings, dataset, self.data_dir)

    def run(
        self, experiment: str, methods: Sequence[str] | None = None, variants: Sequence[str] | None = None
    ) -> list[Record]:
        """Run those rows (all by default) for every seed, reusing any that are already in `out_dir`."""
        return reproduce(
            experiment,
            scale=self.scale,
            dataset=self.dataset,
            methods=methods,
            variants=variants,
            seeds=self.seeds,
            device=str(self.device),
            data_dir=self.data_dir,
            out=self.out_dir,
            progress=self.job.progress,
        )

    def holds(self, condition: Any, conclusion: str) -> bool:
        """Show a conclusion about the live run, as in `assert chapter.holds(a > b, "...")`.

        At the default scale and data set the assert binds. In any other rerun the cell says whether the
        conclusion held, and goes on.
        """
        held = bool(condition)
        if held and self.binding:
            say(conclusion)
        else:
            say(f"**This {'held' if held else 'did not hold'} in this run:** {conclusion}")
        return held or not self.binding


def show_table(records: Sequence[Record], metrics: Sequence[str]) -> None:
    """Mean ± sd over seeds, with the data and the settings that differ from the paper's folded underneath."""
    notes = "".join(f"- {report.escape(note)}\n" for note in report.notes(records))
    say(f"{report.table(records, metrics)}\n<details><summary>Data and settings</summary>\n\n{notes}\n</details>")


def show_recorded(
    experiment: str, dataset: str, metrics: Sequence[str], rows: Sequence[str | tuple[str, str]] | None = None
) -> list[Record]:
    """Show and return the book's `paper`-scale records, and give the command for rows that were not run.

    `rows` are methods or (method, variant) pairs; by default, all.
    """
    arms = get_experiment(experiment).arms("paper", dataset)
    wanted = (
        [(a.method, a.variant) for a in arms] if rows is None else [(r, "") if isinstance(r, str) else r for r in rows]
    )
    found = read_records(experiment=experiment, dataset=dataset, scale="paper")
    found = [r for r in found if (r.method, r.variant) in wanted]
    if found:
        show_table(found, metrics)
    if missing := [row for row in wanted if row not in {(r.method, r.variant) for r in found}]:
        names = [f"`{method}`" + f" ({variant})" * bool(variant) for method, variant in missing]
        listed = ", ".join(names) if len(names) <= 8 else f"{len(names)} rows"
        methods = ",".join(dict.fromkeys(method for method, _ in missing))
        command = f"bnn reproduce {experiment} --scale paper --dataset {dataset} --methods {methods}"
        if len(variants := dict.fromkeys(variant or "main" for _, variant in missing)) <= 4:
            command += "".join(f" --variant {shlex.quote(variant)}" for variant in variants)
        say(f"Not run at `paper` scale on {dataset}: {listed}. The command is\n\n```text\n{command}\n```")
    return found
